"""The service starts with an empty kernel cache, in Kubernetes, and under a CPU quota."""

import subprocess
from pathlib import Path

import pytest
from pydantic import ValidationError

from slicewise_service.settings import Settings
from tests.support.processes import SLICEWISE_COMMAND, Deployment, build_environment

PAIR = {"x": [[0, 0], [1, 2], [3, 1]], "y": [[4, 4], [5, 1], [2, 6]]}


def test_gateway_responds_and_stops_before_kernels_are_compiled(tmp_path, service):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    with Deployment(tmp_path, environment=environment, workers=0) as deployment:
        actual = deployment.http.post("/v1/distance", json=PAIR).json()
        assert deployment.stop() == [0]
    assert list(tmp_path.rglob("*compare_slices*")) == []
    expected = service.http.post("/v1/distance", json=PAIR).json()
    assert actual["interval"] == pytest.approx(expected["interval"])


@pytest.mark.slow
def test_job_on_an_empty_cache_is_bit_identical(tmp_path, service):
    with Deployment(
        tmp_path, environment={"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    ) as deployment:
        job_id = deployment.submit_job("distance", PAIR)
        assert deployment.get_job(job_id, wait=300)["state"] == "succeeded"
        actual = deployment.get_result(job_id).json()
    assert actual == service.get_result(service.submit_job("distance", PAIR)).json()


def test_small_command_compiles_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n0,0\n1,2\n")
    (tmp_path / "b.csv").write_text("x,y\n1,1\n2,3\n")
    environment = build_environment(data_dir=tmp_path) | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [*SLICEWISE_COMMAND, "distance", tmp_path / "a.csv", tmp_path / "b.csv"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    # A translation by v costs |v|² / d.
    assert float(process.stdout.split()[1]) == pytest.approx(1)
    assert list(tmp_path.rglob("*.nbc")) == []


def test_kubernetes_service_links_are_ignored(monkeypatch):
    monkeypatch.setenv("SLICEWISE_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("SLICEWISE_GRPC_PORT", "tcp://127.0.0.1:81")
    settings = Settings()
    assert (settings.port, settings.grpc_port) == (8000, 50051)
    assert "grpc_port" not in settings.model_fields_set
    assert Settings(port=9000).port == 9000


def test_other_invalid_port_is_rejected(monkeypatch):
    monkeypatch.setenv("SLICEWISE_PORT", "eighty")
    with pytest.raises(ValidationError, match="port"):
        Settings()


def test_settings_load_for_a_uid_without_a_home(monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert Settings().data_dir == Path("/.slicewise")


@pytest.mark.slow
def test_worker_threads_follow_the_cpu_quota(tmp_path):
    # joblib applies this variable as it does a cgroup's quota, which a test cannot set.
    environment = {"LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "2"}
    with Deployment(tmp_path, environment=environment) as deployment:
        assert deployment.worker.wait_for_event("worker ready")["threads"] == 1
