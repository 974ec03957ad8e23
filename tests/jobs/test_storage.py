"""Jobs on a real S3 server, and on a disk that fills up."""

import http.server
import io
import subprocess
import threading

import numpy as np
import pytest

from examples.nearest_neighbours import encode_array
from slicewise_service.errors import StorageRejectedError
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.settings import Settings
from slicewise_service.storage.blobs.s3 import S3BlobStore
from slicewise_service.storage.lazy_array import LazyArray
from slicewise_service.storage.serialization import BlobStream
from slicewise_worker.runner import Runner
from tests.api.test_problems import assert_problem
from tests.jobs.test_contract import MEDIUM_REQUEST, SMALL_REQUEST
from tests.support.files import write_npy
from tests.support.processes import (
    SLICEWISE_COMMAND,
    Deployment,
    S3Server,
    require_executable,
    wait_until,
)
from tests.support.proxy import TcpProxy
from tests.support.tasks import run_operation


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        server.start_frontend()
        yield server


@pytest.fixture(scope="module")
def deployment(s3, tmp_path_factory):
    settings = {"s3_url": "s3://bucket/some/prefix", "environment": s3.environment}
    with Deployment(tmp_path_factory.mktemp("deployment"), "distributed", **settings) as deployment:
        yield deployment


def list_object_names(s3):
    entries = s3.bucket.list("some/prefix").collect()
    return sorted(entry["path"].rpartition("/")[2] for entry in entries)


def test_datasets_and_jobs_are_stored_in_s3(deployment, s3):
    dataset = deployment.http.post("/v1/datasets", content="g,x\na,0\nb,3\n").json()
    assert deployment.http.get("/v1/datasets").json() == {"datasets": [dataset]}
    assert list_object_names(s3) == [f"{dataset['id']}.safetensors"]
    job_id = deployment.submit_job(
        "distance-matrix", {"x": {"dataset": dataset["id"], "group_by": "g"}}
    )
    assert deployment.get_result(job_id).json()["distances"] == [[0, 3], [3, 0]]
    for path in (f"/v1/datasets/{dataset['id']}", f"/v1/jobs/{job_id}"):
        assert deployment.http.delete(path).status_code == 204
        assert_problem(deployment.http.get(path), 404)
    wait_until(lambda: not list_object_names(s3))  # the worker may still be writing
    assert not list(deployment.data_directory.iterdir())


def test_tiled_job_survives_s3_outage(deployment, s3):
    job_id = deployment.submit_job("distance-matrix", MEDIUM_REQUEST)
    deployment.wait_for_progress(job_id)
    s3.kill_frontend()
    wait_until(lambda: deployment.worker.read_events("S3 failed"))
    assert_problem(deployment.http.get("/readyz"), 503, message="S3")
    assert_problem(
        deployment.http.post("/v1/distance-matrix", json=MEDIUM_REQUEST), 503, message="S3"
    )
    assert deployment.http.post("/v1/distance-matrix", json=SMALL_REQUEST).status_code == 200
    s3.start_frontend()
    expected = run_operation("distance-matrix", MEDIUM_REQUEST)["distances"].tolist()
    assert deployment.get_result(job_id).json()["distances"] == expected
    assert deployment.get_job(job_id)["attempts"] == 1
    wait_until(lambda: len(list_object_names(s3)) == 4)  # the input, the result and two records


def test_wrong_secret_is_a_rejection(s3, monkeypatch, tmp_path):
    for name, value in (s3.environment | {"AWS_SECRET_ACCESS_KEY": "wrong"}).items():
        monkeypatch.setenv(name, value)
    blobs = S3BlobStore("s3://bucket", tmp_path, 0)
    for request in (lambda: blobs.list_keys("ready"), lambda: blobs.write_blob("name", b"")):
        with pytest.raises(StorageRejectedError, match="S3"):
            request()


def open_s3_jobs(s3, monkeypatch, tmp_path, **variables):
    for name, value in ({"AWS_READ_TIMEOUT": "30s"} | s3.environment | variables).items():
        monkeypatch.setenv(name, value)
    return open_job_manager(Settings(data_dir=tmp_path, s3_url=f"s3://bucket/{tmp_path.name}"))


def test_large_dataset_and_result_are_streamed_through_s3(deployment, s3, rng):
    earlier_names = list_object_names(s3)
    points = rng.random((30_000, 50))
    response = deployment.http.post("/v1/datasets", content=write_npy(points))
    request = {"x": {"dataset": response.json()["id"]}, "y": [[0] * 50], "gradients": ["x"]}
    job_id = deployment.submit_job("distance", request)
    deployment.http.delete(response.headers["location"])
    expected = run_operation("distance", request | {"x": points})["gradients"]["x"]
    np.testing.assert_allclose(
        deployment.get_result(job_id).json()["gradients"]["x"], expected, atol=1e-15
    )
    assert list_object_names(s3).count("content.safetensors") == 1
    deployment.http.delete(f"/v1/jobs/{job_id}")
    wait_until(lambda: list_object_names(s3) == earlier_names)


@pytest.mark.slow
def test_write_may_take_longer_than_the_read_timeout(s3, monkeypatch, tmp_path):
    with TcpProxy(s3.ports["s3"][0], bytes_per_second=2 << 20) as proxy:
        url = f"http://127.0.0.1:{proxy.port}"
        blobs = open_s3_jobs(s3, monkeypatch, tmp_path, AWS_ENDPOINT_URL=url).blobs
        blobs.write_blob("name", BlobStream(array := np.arange(10 << 20)))  # 40 s
        np.testing.assert_array_equal(blobs.map_blob("name"), array)


def test_error_in_a_stream_aborts_its_write(s3, monkeypatch, tmp_path):
    def read_rows(start, stop):
        return np.zeros(stop - start) if start < 1 << 20 else {}["missing"]

    blobs = open_s3_jobs(s3, monkeypatch, tmp_path).blobs
    with pytest.raises(KeyError, match="missing"):
        blobs.write_blob("name", BlobStream(LazyArray(np.dtype(float), (2 << 20,), read_rows)))
    assert not blobs.has_blob("name")


class FailingS3(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(f"<Error><Code>{self.server.code}</Code></Error>".encode())


@pytest.mark.parametrize(
    ("status", "code", "is_permanent"),
    [
        (400, "InvalidArgument", True),
        (403, "AccessDenied", True),
        (400, "RequestTimeout", False),
        (503, "SlowDown", False),
    ],
)
def test_only_a_permanent_s3_error_fails_the_job(
    s3, monkeypatch, tmp_path, status, code, is_permanent
):
    monkeypatch.setattr("slicewise_worker.retries._MAX_REJECTION_COUNT", 2)
    jobs = open_s3_jobs(s3, monkeypatch, tmp_path)
    job_id = jobs.submit_job("lab", "distance", {"x": [0], "y": [3]}, None, None).id
    with http.server.HTTPServer(("127.0.0.1", 0), FailingS3) as server:
        server.status, server.code = status, code
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        failing_blobs = open_s3_jobs(s3, monkeypatch, tmp_path, AWS_ENDPOINT_URL=url).blobs
        writers = iter([failing_blobs.write_blob] * 3 + [jobs.blobs.write_blob])
        monkeypatch.setattr(jobs.blobs, "write_blob", lambda *args: next(writers)(*args))
        Runner(jobs, "worker").run_next_work_item()
        server.shutdown()
    job = jobs.get_job("lab", job_id)
    assert job.state == ("failed" if is_permanent else "succeeded")
    assert not is_permanent or "rejected the request" in job.error.detail


@pytest.fixture
def small_disk_launcher(tmp_path):
    """A launcher whose processes have a private 8 MB file system at tmp_path/data."""
    (tmp_path / "data").mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && exec cat'
    command = [
        require_executable("unshare"),
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        tmp_path / "data",
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as namespace_owner:
        if not namespace_owner.stdout.readline():
            pytest.skip("unprivileged mount namespaces are not available")
        nsenter_command = [
            "nsenter",
            "--user",
            "--mount",
            "--preserve-credentials",
            f"--target={namespace_owner.pid}",
        ]
        yield (*nsenter_command, *SLICEWISE_COMMAND)


@pytest.mark.parametrize("mode", ["embedded", "distributed"])
def test_full_disk_returns_507_and_preserves_data(tmp_path, small_disk_launcher, mode, rng):
    def upload_zeros(size):
        np.save(file := io.BytesIO(), np.zeros(size))
        return deployment.http.post("/v1/datasets", content=file.getvalue())

    with Deployment(tmp_path, mode, launcher=small_disk_launcher) as deployment:
        earlier_id = deployment.submit_job("distance-matrix", SMALL_REQUEST)
        result = deployment.get_result(earlier_id).json()
        large_id = deployment.submit_job(
            "distance-matrix", {"x": encode_array(rng.random((1600, 1, 1)))}
        )
        assert_problem(deployment.get_result(large_id), 507, message="No space left")

        dataset_ids = []
        for size in (100_000, 5000, 1):
            while (response := upload_zeros(size)).status_code == 201:
                dataset_ids.append(response.json()["id"])
            assert_problem(response, 507, message="No space left")
        response = deployment.http.post("/v1/distance-matrix", json=MEDIUM_REQUEST)
        assert_problem(response, 507)
        assert deployment.http.post("/v1/distance-matrix", json=SMALL_REQUEST).json() == result
        assert deployment.get_result(earlier_id).json() == result
        assert len(deployment.http.get("/v1/datasets").json()["datasets"]) == len(dataset_ids)

        for dataset_id in dataset_ids:
            assert deployment.http.delete(f"/v1/datasets/{dataset_id}").status_code == 204
        assert deployment.run_job("distance-matrix", SMALL_REQUEST).json() == result
        assert len(deployment.http.get("/v1/jobs").json()["jobs"]) == 3
