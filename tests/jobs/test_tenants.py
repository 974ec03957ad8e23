"""Scheduling, usage, events and filters by tenant, on each job store."""

import numpy as np
import pytest

from slicewise_service.datasets.store import DatasetRepository
from slicewise_service.errors import NotFoundError
from slicewise_service.jobs.leases import acquire_next_lease
from slicewise_service.jobs.lifecycle import JobQuery
from slicewise_service.jobs.reaper import run_reaper_pass
from slicewise_service.jobs.stores.interface import FIRST_EVENT_ID, SortedSet
from slicewise_service.jobs.worker_registry import DeviceInfo, register_worker
from slicewise_service.readers.dataset import Dataset
from slicewise_service.storage.pins import add_pin, remove_expired_pins
from slicewise_service.tasks.task import Checkpoint
from slicewise_worker.runner import Runner

REQUEST = {"x": np.zeros(1), "y": np.ones(1)}


def submit_job(jobs, tenant, **fields):
    return jobs.submit_job(tenant, "distance", REQUEST, None, None, **fields)


def run_step(jobs, seconds=0):
    """Run a work item of a job that never finishes, and return its job."""
    lease = acquire_next_lease(jobs, "worker")
    lease.commit_checkpoint(Checkpoint("state", 0, (0, 1)), seconds)
    lease.charge_tenant(seconds)
    return lease.job


def test_new_tenant_is_served_next_however_many_jobs_are_queued(jobs):
    busy_ids = [submit_job(jobs, "busy").id for _ in range(120)]
    assert run_step(jobs).id == busy_ids[0]
    quiet_id = submit_job(jobs, "quiet").id
    assert [run_step(jobs).id for _ in range(4)] == [quiet_id, busy_ids[1], quiet_id, busy_ids[2]]


def test_long_work_item_delays_the_next_turn_of_its_tenant(jobs):
    submit_job(jobs, "long")
    submit_job(jobs, "short")
    tenant = run_step(jobs, 1000).tenant
    assert tenant not in {run_step(jobs).tenant for _ in range(3)}


def test_job_of_an_unregistered_tenant_does_not_starve(jobs):
    old_id = submit_job(jobs, "old").id
    jobs.store.remove_member(SortedSet.TENANTS, "old")
    for tenant in ("a", "b"):
        submit_job(jobs, tenant)
    run_reaper_pass(jobs)
    assert old_id in {run_step(jobs).id for _ in range(3)}


def test_usage_events_and_state_filter_follow_the_jobs(jobs):
    first, second, cancelled = (submit_job(jobs, "lab") for _ in range(3))
    jobs.cancel_job("lab", cancelled.id)
    for _ in range(2):
        Runner(jobs, "worker").run_next_work_item()
    jobs.cancel_job("other", submit_job(jobs, "other").id)

    def list_ids(**query):
        return [job.id for job in jobs.list_jobs("lab", JobQuery(**query))]

    assert list_ids(state="succeeded") == [second.id, first.id]
    assert list_ids(state="succeeded", offset=1) == [first.id]
    assert list_ids(state="failed") == []
    events = jobs.store.list_events("lab", FIRST_EVENT_ID, 9)
    assert [event.job.id for event in events] == [cancelled.id, first.id, second.id]
    assert jobs.store.list_events("lab", events[0].id, 1) == events[1:2]
    assert jobs.store.get_last_event_id("lab") == events[-1].id

    jobs.delete_job("lab", second.id)
    sizes = jobs.blobs.list_sizes(first.blob_prefix) | jobs.blobs.list_sizes(cancelled.blob_prefix)
    expected_bytes = sum(size for key, size in sizes.items() if "/record" not in key)
    assert jobs.quota.measure_usage("lab")["job_bytes"] == expected_bytes


def add_dataset(jobs, keep_seconds=None):
    datasets = DatasetRepository(jobs.blobs, jobs.store)
    info = datasets.add_dataset("lab", Dataset(np.zeros(200_000)), keep_seconds)
    return datasets.get_parts_prefix("lab", info.id)


def test_expired_dataset_stays_until_its_last_job_is_deleted(jobs):
    prefix = add_dataset(jobs, keep_seconds=1e-6)
    records = [submit_job(jobs, "lab", pinned_prefixes=[prefix]) for _ in range(2)]
    run_reaper_pass(jobs)
    with pytest.raises(NotFoundError, match="deleted during the request"):
        submit_job(jobs, "lab", pinned_prefixes=[prefix])
    remove_expired_pins(jobs.blobs, 0)
    for record in records:
        assert jobs.blobs.list_keys(prefix)
        jobs.delete_job("lab", record.id)
    assert not list(jobs.blobs.root.rglob("*.safetensors"))


def test_sweep_deletes_the_parts_that_killed_processes_left(jobs):
    uploading, deleting, intact = (add_dataset(jobs) for _ in range(3))
    add_pin(jobs.blobs, uploading, "upload", None)
    for prefix in (uploading, deleting):
        jobs.blobs.delete_blob(f"datasets/lab/{prefix.rpartition('/')[2]}.safetensors")
    run_reaper_pass(jobs)
    assert [bool(jobs.blobs.list_keys(p)) for p in (uploading, deleting)] == [True, False]
    remove_expired_pins(jobs.blobs, 0)
    assert list(jobs.blobs.list_sizes("dataset-parts")) == [f"{intact}/content.safetensors"]


def test_job_that_a_worker_validates_moves_to_the_gpu_queue(jobs):
    register_worker(jobs.store, "gpu", DeviceInfo(device="cuda:0"), jobs.store.get_time() + 999)
    submit_job(jobs, "lab", needs_validation=True)
    assert not acquire_next_lease(jobs, "cpu").complete_validation(benefits_from_gpu=True)
    assert acquire_next_lease(jobs, "cpu") is None
    job = acquire_next_lease(jobs, "gpu", "cuda:0").job
    assert (job.device, job.attempts, job.needs_validation) == ("cuda:0", 1, False)
