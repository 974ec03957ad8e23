"""Runs two tenants' jobs on real processes, while it kills and pauses them in a seeded order.

    python -m tests.faults [--mode MODE] [--seed N] [--jobs 200] [--rounds 3] [--lease 15]

Every job must return exactly the result of a single process without faults.
"""

import argparse
import contextlib
import os
import random
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
import httpx
import numpy as np
import orjson
import torch

from slicewise.v1.distances_pb2 import DistanceMatrixRequest, DistanceRequest
from slicewise_api.rest.json_encoding import build_result_response
from slicewise_service.errors import StorageUnavailableError
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.jobs.stores.interface import FIRST_EVENT_ID
from slicewise_service.settings import Settings
from tests.support.files import write_npy
from tests.support.messages import pack_array
from tests.support.processes import Deployment, is_running, wait_until
from tests.support.tasks import prepare_operation, run_operation

WORKER_COUNT = 2
TENANTS = ("first", "second")  # each name is also its API key
LONG_JOB_SECONDS = 1.5


def generate_request(rng, is_long):
    """Return a random operation name and request. A long request has many tiles."""
    dimension = int(rng.integers(2, 6))

    def generate_measure(max_size):
        points = rng.normal(size=(rng.integers(max_size // 2, max_size), dimension))
        weights = {"weights": rng.random(len(points))} if rng.random() < 0.3 else {}
        return {"points": points} | weights

    options = {"seed": int(rng.integers(99)), "p": float(rng.choice([1, 1.5, 2]))}
    if is_long:
        pair = {"x": generate_measure(20_000), "y": generate_measure(20_000), "gradients": ["x"]}
        clouds = {"x": [generate_measure(300) for _ in range(50)]}
        name, inputs = ("distance", pair) if rng.random() < 0.5 else ("distance-matrix", clouds)
        request = options | inputs
        seconds = prepare_operation(name, request | {"n_projections": 1000}).workload.seconds
        return name, request | {"n_projections": int(1000 * LONG_JOB_SECONDS / seconds)}
    options |= [{}, {"tolerance": 0.02}, {"standardize": True}][rng.integers(3)]
    if rng.random() < 0.5:
        return "distance", options | {"x": generate_measure(3000), "y": generate_measure(3000)}
    return "distance-matrix", options | {"x": [generate_measure(80) for _ in range(12)]}


def build_headers(tenant, **headers):
    return {"Authorization": f"Bearer {tenant}", **headers}


def generate_dataset_request(rng):
    """Return a request whose x is over `max_body_bytes`, so that its job refers to a dataset."""
    x, y = (rng.random((count, 256), np.float32) for count in (8000, 10))
    return "distance", {"x": x, "y": y.astype(float), "seed": int(rng.integers(99))}


def upload_array(deployment, tenant, array, idempotency_key):
    headers = build_headers(tenant, **{"Idempotency-Key": idempotency_key})
    response = deployment.http.post("/v1/datasets", content=write_npy(array), headers=headers)
    assert response.status_code in (201, 503), response.text
    return response.json().get("id")


def delete_dataset(deployment, tenant, dataset_id):
    response = deployment.http.delete(f"/v1/datasets/{dataset_id}", headers=build_headers(tenant))
    return response.status_code in (204, 404)


def submit_request(deployment, index, name, request):
    """Return the job's id. A dataset is deleted as soon as its job has been accepted."""
    tenant, key = get_tenant(index), f"job {index}"
    if not isinstance(request["x"], np.ndarray):
        submit = (submit_by_rest, submit_by_grpc)[index % 2]
        return call_with_retries(submit, deployment, tenant, name, request, key)
    dataset_id = call_with_retries(upload_array, deployment, tenant, request["x"], key)
    request = request | {"x": {"dataset": dataset_id}}
    job_id = call_with_retries(submit_by_rest, deployment, tenant, name, request, key)
    call_with_retries(delete_dataset, deployment, tenant, dataset_id)
    return job_id


def get_tenant(job_index):
    return TENANTS[job_index // 2 % len(TENANTS)]


def submit_by_rest(deployment, tenant, name, request, idempotency_key):
    body = orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = build_headers(tenant, Prefer="respond-async", **{"Idempotency-Key": idempotency_key})
    response = deployment.http.post(f"/v1/{name}", content=body, headers=headers)
    assert response.status_code in (202, 503), response.text
    return response.json().get("id")


def submit_by_grpc(deployment, tenant, name, request, idempotency_key):
    def pack_measure(measure):
        return {field: pack_array(array) for field, array in measure.items()}

    fields = request | {"wait_seconds": 0, "idempotency_key": idempotency_key}
    metadata = [("authorization", f"Bearer {tenant}")]
    if name == "distance":
        fields |= {field: pack_measure(request[field]) for field in "xy"}
        return deployment.rpc.Distance(DistanceRequest(**fields), metadata=metadata).job.id
    fields["x"] = {"measures": list(map(pack_measure, request["x"]))}
    return deployment.rpc.DistanceMatrix(DistanceMatrixRequest(**fields), metadata=metadata).job.id


def call_with_retries(function, *args):
    """Retry while the service is unavailable, and return the first truthy result."""

    def try_call():
        try:
            return function(*args)
        except httpx.TransportError:
            return None
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE, error  # noqa: PT017
            return None

    return wait_until(try_call)


class FaultInjector:
    """Injects each fault while a worker holds a lease, and waits until the job runs again.

    A fault takes the worker's pid and its `LoggedProcess`, and may return a cleanup function.
    """

    def __init__(self, deployment, lease_seconds, seed):
        self.deployment, self.lease_seconds = deployment, lease_seconds
        self.rng = random.Random(seed)
        self.store = open_job_manager(Settings(**deployment.settings)).store
        self.recovery_seconds = {}  # lists, by the fault's name

    def shuffle_faults(self):
        faults = [self.kill_child, self.pause_worker, self.kill_gateway]
        faults += [self.kill_worker, self.kill_redis] if self.deployment.redis else []
        return self.rng.sample(faults, len(faults))

    def wait_for_workers(self):
        wait_until(lambda: len(self._find_live_workers()) == WORKER_COUNT)

    def inject_fault(self, fault):
        job_id, lease_id, worker_name = wait_until(self._find_new_tile_lease)
        pid, parent = self._find_live_workers()[worker_name]
        attempt_count, start_time = self.store.get_record(job_id).attempts, time.monotonic()
        cleanup = fault(pid, parent)

        def get_recovered_job():
            job = self.store.get_record(job_id)
            return lease_id not in job.leases and not job.requeued_items and job

        if wait_until(get_recovered_job).attempts > attempt_count:
            elapsed = time.monotonic() - start_time
            self.recovery_seconds.setdefault(fault.__name__, []).append(elapsed)
        if cleanup:
            cleanup()

    def _find_live_workers(self):
        return {
            event["worker"]: (event["pid"], parent)
            for parent in self.deployment.processes
            if parent.process.poll() is None
            for event in parent.read_events("worker ready")
            if is_running(event["pid"])
        }

    def _find_new_tile_lease(self):
        """Find a tile that has just been leased, so that it cannot finish before the fault."""
        with contextlib.suppress(StorageUnavailableError):
            for job_id in self.store.list_ids_in_state("running", np.inf, 99):
                for lease_id, lease in self.store.get_record(job_id).leases.items():
                    is_new = lease.expiry_time - self.store.get_time() > self.lease_seconds - 0.05
                    if is_new and lease.tile_index is not None and not lease.crash_count:
                        return job_id, lease_id, lease.worker_name
        return None

    def kill_child(self, pid, _):
        os.kill(pid, signal.SIGKILL)

    def pause_worker(self, pid, _):
        os.kill(pid, signal.SIGSTOP)
        return partial(os.kill, pid, signal.SIGCONT)

    def kill_worker(self, _, parent):
        parent.process.kill()
        self.deployment.start_process("worker")

    def kill_gateway(self, *_):
        deployment = self.deployment
        deployment.gateway.process.kill()
        deployment.gateway = deployment.start_process("serve", "--port", "0", "--grpc-port", "0")
        deployment.connect_clients()

    def kill_redis(self, *_):
        self.deployment.redis.kill()
        time.sleep(self.rng.uniform(0.1, 1.2) * self.lease_seconds)
        self.deployment.redis.start()


def run_jobs_with_faults(directory, mode, *, seed, job_count, round_count, lease_seconds):
    """Assert that every job finishes once, with the expected result. Return the recovery times."""
    settings = {"lease_seconds": lease_seconds, "workers": WORKER_COUNT, "threads": 1}
    settings |= {"api_keys": ",".join(f"{t}:{t}" for t in TENANTS), "max_body_bytes": 6 << 20}
    with Deployment(directory, mode, **settings) as deployment, ThreadPoolExecutor(1) as executor:
        if deployment.redis:
            deployment.start_process("worker")
        injector, rng = FaultInjector(deployment, lease_seconds, seed), np.random.default_rng(seed)
        schedule = [fault for _ in range(round_count) for fault in injector.shuffle_faults()]
        batches = np.array_split(range(job_count), len(schedule))
        requests = [
            generate_dataset_request(rng)
            if i % 8 == 1 and i != batch[0]
            else generate_request(rng, i == batch[0])
            for batch in batches
            for i in batch
        ]
        job_ids = []

        def submit_batch(batch, recovery_event):
            for index in batch:
                job_ids.append(submit_request(deployment, index, *requests[index]))
                recovery_event.wait(0.1)

        for fault, batch in zip(schedule, batches, strict=True):
            injector.wait_for_workers()
            recovery_event = threading.Event()
            submission = executor.submit(submit_batch, batch, recovery_event)
            injector.inject_fault(fault)
            recovery_event.set()
            submission.result()

        for index, (job_id, (name, request)) in enumerate(zip(job_ids, requests, strict=True)):
            deployment.http.headers.update(build_headers(get_tenant(index)))
            actual = deployment.get_result(job_id).content
            expected = build_result_response(run_operation(name, request), "lists").body
            assert actual == expected, actual[:300]
        jobs = []
        for tenant in TENANTS:
            response = deployment.http.get("/v1/jobs?limit=1000", headers=build_headers(tenant))
            jobs += response.json()["jobs"]
            events = injector.store.list_events(tenant, FIRST_EVENT_ID, 1000)
            assert {event.job.id for event in events} == {
                job["id"] for job in response.json()["jobs"]
            }
        assert sorted(job["id"] for job in jobs) == sorted(set(job_ids))
        assert len(jobs) == job_count
        finished_ids = [event["job"] for event in deployment.read_events("job ended")]
        assert len(finished_ids) == len(set(finished_ids))
        return injector.recovery_seconds


def main():
    parser = argparse.ArgumentParser(description="Run jobs while killing and pausing processes.")
    parser.add_argument("--mode", choices=["embedded", "distributed"], help="both by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", dest="job_count", type=int, default=200)
    parser.add_argument("--rounds", dest="round_count", type=int, default=3)
    parser.add_argument("--lease", dest="lease_seconds", type=int, default=15)
    options = vars(parser.parse_args())
    torch.set_num_threads(1)  # as in the workers, because LAPACK's rounding depends on it
    selected_mode = options.pop("mode")
    for mode in [selected_mode] if selected_mode else ["embedded", "distributed"]:
        with tempfile.TemporaryDirectory() as directory:
            recovery_seconds = run_jobs_with_faults(Path(directory), mode, **options)
        print(f"{mode}: all {options['job_count']} jobs returned the expected result")
        for fault, seconds in sorted(recovery_seconds.items()):
            print(f"  {fault}, {len(seconds)} times: recovered within {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
