"""Routing to GPU workers, and recovery when one fails or stops."""

import sys

import numpy as np
import pytest
import torch
from google.protobuf.empty_pb2 import Empty

from slicewise.backends.cuda import self_test
from slicewise_service.jobs import worker_registry
from slicewise_service.jobs.leases import acquire_next_lease, requeue_worker_items
from slicewise_service.jobs.reaper import run_reaper_pass
from slicewise_service.jobs.worker_registry import DeviceInfo, list_worker_groups
from slicewise_worker import gpu
from tests.jobs.test_lifecycle import REQUEST
from tests.support import fake_gpu_worker
from tests.support.processes import Deployment, wait_until
from tests.support.tasks import run_operation

GPU = DeviceInfo(device="cuda:0", name="Test GPU", kernels=("merge",))
X, Y = np.random.default_rng(0).normal(size=(2, 300, 2)).round(3).tolist()
# The cost estimate assumes max_projections, although the first few directions meet the tolerance.
GPU_REQUEST = {"x": X, "y": Y, "tolerance": 0.9, "max_projections": 900_000}


def submit_job(jobs, *, for_gpu):
    return jobs.submit_job("lab", "distance", REQUEST, None, None, benefits_from_gpu=for_gpu)


def register_worker(jobs, name, device, ttl_seconds=99):
    worker_registry.register_worker(jobs.store, name, device, jobs.store.get_time() + ttl_seconds)


def test_job_uses_gpu_queue_only_if_it_benefits_and_gpu_worker_is_alive(jobs):
    register_worker(jobs, "expired", GPU, -1)
    assert submit_job(jobs, for_gpu=True).queue == "cpu"
    acquire_next_lease(jobs, "cpu-worker")
    register_worker(jobs, "gpu-worker", GPU)
    register_worker(jobs, "cpu-worker", None)
    cpu_job, gpu_job = submit_job(jobs, for_gpu=False), submit_job(jobs, for_gpu=True)
    assert (cpu_job.queue, gpu_job.queue) == ("cpu", "gpu")
    records = [acquire_next_lease(jobs, "gpu-worker", "cuda:0").job for _ in range(2)]
    expected = [(gpu_job.id, "cuda:0"), (cpu_job.id, "cpu")]
    assert [(record.id, record.device) for record in records] == expected
    submit_job(jobs, for_gpu=True)
    assert acquire_next_lease(jobs, "cpu-worker") is None
    groups = {(group.device, group.workers) for group in list_worker_groups(jobs.store)}
    assert groups == {("cpu", 1), ("cuda:0", 1)}


def test_sole_gpu_worker_serves_both_queues_by_age(jobs):
    register_worker(jobs, "gpu-worker", GPU)
    cpu_job, _ = submit_job(jobs, for_gpu=False), submit_job(jobs, for_gpu=True)
    assert acquire_next_lease(jobs, "gpu-worker", "cuda:0").job.id == cpu_job.id


@pytest.mark.parametrize("crash_reason", [None, "was killed"])
def test_jobs_move_to_cpu_queue_when_last_gpu_worker_exits(jobs, crash_reason):
    register_worker(jobs, "gpu-worker", GPU)
    job_ids = {submit_job(jobs, for_gpu=True).id for _ in range(2)}
    acquire_next_lease(jobs, "gpu-worker", "cuda:0")
    requeue_worker_items(jobs, "gpu-worker", crash_reason)
    run_reaper_pass(jobs)
    if crash_reason:
        assert acquire_next_lease(jobs, "cpu-worker") is None
        register_worker(jobs, "gpu-worker", GPU, -1)
        run_reaper_pass(jobs)
    assert {acquire_next_lease(jobs, "cpu-worker").job.id for _ in range(2)} == job_ids


def test_gpu_worker_is_never_listed_as_cpu_worker(jobs, monkeypatch):
    add_member, observed_devices = jobs.store.add_member, []

    def add_member_and_observe(*args):
        add_member(*args)
        observed_devices.extend(group.device for group in list_worker_groups(jobs.store))

    monkeypatch.setattr(jobs.store, "add_member", add_member_and_observe)
    register_worker(jobs, "gpu-worker", GPU)
    assert observed_devices == ["cuda:0"]


def test_workers_do_not_share_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [gpu.select_device("auto", index) for index in range(3)] == ["cuda:0", "cuda:1", "cpu"]
    assert [gpu.select_device("cuda:1", index) for index in range(2)] == ["cuda:1", "cpu"]
    assert (gpu.select_device("cuda"), gpu.select_device("cpu")) == ("cuda:0", "cpu")


@pytest.mark.slow
def test_gpu_worker_reports_kernels_that_passed_self_tests(device, monkeypatch):
    monkeypatch.setattr(self_test, "KERNEL_NAMES", ("merge", "sort"))
    monkeypatch.setattr(self_test, "get_failure", lambda name, _: "mismatch" * (name == "sort"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: GPU.name)
    assert gpu.open_gpu(str(device)) == GPU.model_copy(update={"device": str(device)})
    monkeypatch.setattr(gpu, "is_device_responsive", lambda _: False)
    assert gpu.open_gpu(str(device)) is None


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["embedded", "distributed"])
@pytest.mark.slow_in("distributed")
def test_jobs_succeed_despite_gpu_failures(tmp_path, mode):
    pytest.importorskip("triton")
    launcher = (sys.executable, fake_gpu_worker.__file__)
    settings = {"device": "auto", "lease_seconds": 60}
    with Deployment(tmp_path, mode, launcher=launcher, **settings) as deployment:
        (group,) = wait_until(lambda: deployment.http.get("/v1/info").json()["devices"])
        assert group == {"device": "meta", "name": "Fake GPU", "kernels": [], "workers": 1}
        assert deployment.rpc.GetInfo(Empty()).devices[0].name == "Fake GPU"

        def wait_for_success(job_id):
            # Two workers restart in sequence, which can take longer than `get_result` waits.
            wait_until(lambda: deployment.get_job(job_id, wait=10)["state"] == "succeeded", 300)
            return deployment.get_job(job_id)

        for seed, expected_device, expected_attempts in (
            (0, "meta", 1),
            (fake_gpu_worker.OUT_OF_MEMORY_SEED, "cpu", 1),
            (fake_gpu_worker.DEVICE_FAULT_SEED, "cpu", 3),
        ):
            job_id = deployment.submit_job("distance", request := GPU_REQUEST | {"seed": seed})
            expected = run_operation("distance", request)["distance"]
            job = wait_for_success(job_id)
            assert deployment.get_result(job_id).json()["distance"] == pytest.approx(expected)
            assert (job["device"], job["attempts"]) == (expected_device, expected_attempts)
        assert len({event["pid"] for event in deployment.read_events("worker ready")}) == 3
