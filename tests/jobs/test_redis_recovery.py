"""Recovery after Redis is killed, and restarts empty or from an old snapshot."""

import numpy as np
import pytest

from slicewise_service.datasets.store import DatasetRepository
from slicewise_service.errors import NotFoundError
from slicewise_service.jobs.leases import acquire_next_lease
from slicewise_service.jobs.lifecycle import JobQuery, open_job_manager
from slicewise_service.jobs.reaper import run_reaper_pass
from slicewise_service.jobs.stores.interface import SortedSet
from slicewise_service.readers.dataset import Dataset
from slicewise_service.settings import Settings
from slicewise_service.storage.repository import ResourcePage
from slicewise_service.tasks.task import Checkpoint
from slicewise_worker.runner import Runner
from tests.support.processes import RedisServer
from tests.support.tasks import run_operation

DISTANCE_REQUEST = {"x": [0], "y": [3]}


@pytest.fixture
def redis(tmp_path):
    server = RedisServer(tmp_path, "--appendonly", "no", "--save", "")
    yield server
    server.kill()


@pytest.fixture
def jobs(redis, tmp_path):
    manager = open_job_manager(Settings(data_dir=tmp_path / "data", redis_url=redis.url))
    run_reaper_pass(manager)
    return manager


def restart_redis(redis):
    redis.kill()
    redis.start()


def submit_job(jobs, request=DISTANCE_REQUEST, operation="distance", idempotency_key=None):
    return jobs.submit_job("lab", operation, request, idempotency_key, None).id


def run_queued_jobs(jobs):
    runner = Runner(jobs, "worker")
    while runner.run_next_work_item():
        pass


def get_job_states(jobs):
    return {job.id: job.state for job in jobs.list_jobs("lab", JobQuery())}


def read_result(jobs, job_id):
    return jobs.read_result(jobs.get_job("lab", job_id))


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_reaper_restores_all_jobs_except_deleted_ones(jobs, redis, has_snapshot):
    succeeded_id, cancelled_id = submit_job(jobs), submit_job(jobs)
    if has_snapshot:
        redis.client.save()
    deleted_id = submit_job(jobs)
    jobs.cancel_job("lab", cancelled_id)
    run_queued_jobs(jobs)
    jobs.delete_job("lab", deleted_id)
    queued_id = submit_job(jobs)
    restart_redis(redis)

    run_reaper_pass(jobs)
    expected = {succeeded_id: "succeeded", cancelled_id: "cancelled", queued_id: "queued"}
    assert get_job_states(jobs) == expected
    assert jobs.store.count_open_jobs("lab") == 1
    run_queued_jobs(jobs)
    assert [read_result(jobs, job_id)["distance"] for job_id in (succeeded_id, queued_id)] == [3, 3]
    assert len(jobs.blobs.list_keys("receipts")) == 3


def test_lookup_restores_job_without_reaper(jobs, redis):
    job_id = submit_job(jobs, idempotency_key="once")
    restart_redis(redis)
    with pytest.raises(NotFoundError, match="there is no job"):
        jobs.get_job("other", job_id)
    assert jobs.get_job("lab", job_id).state == "queued"
    restart_redis(redis)
    assert submit_job(jobs, idempotency_key="once") == job_id
    assert len(jobs.blobs.list_keys("jobs")) == 1


def test_lease_from_before_rollback_cannot_commit(jobs, redis):
    job_id = submit_job(jobs)
    redis.client.save()
    old_lease = acquire_next_lease(jobs, "old")
    restart_redis(redis)
    new_lease = acquire_next_lease(jobs, "new")
    assert new_lease.lease_id == old_lease.lease_id
    old_lease.commit_checkpoint(Checkpoint({}, tile_count=2, progress=(0, 1)), 0)
    assert new_lease.is_lease_valid()
    new_lease.commit_result({"distance": 3}, 0)
    assert read_result(jobs, job_id) == {"distance": 3}


def test_finished_job_does_not_run_or_finish_again_after_rollback(jobs, redis):
    cancelled_id, succeeded_id = submit_job(jobs), submit_job(jobs)
    redis.client.save()
    jobs.cancel_job("lab", cancelled_id)
    run_queued_jobs(jobs)
    restart_redis(redis)
    assert jobs.cancel_job("lab", succeeded_id).state == "succeeded"
    assert acquire_next_lease(jobs, "worker") is None
    assert get_job_states(jobs) == {cancelled_id: "cancelled", succeeded_id: "succeeded"}


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_job_restarts_if_its_checkpoint_is_lost(jobs, redis, monkeypatch, has_snapshot):
    monkeypatch.setattr("slicewise_service.tasks.iterative.WORK_ITEM_SECONDS", 0)
    term = {"kind": "sliced_wasserstein", "target": [[3, 1], [4, 2]]}
    request = {"initial": [[0, 0], [1, 2]], "functional": [term], "steps": 8}
    job_id, runner = submit_job(jobs, request, "flow"), Runner(jobs, "first")
    runner.run_next_work_item()
    if has_snapshot:
        redis.client.save()
    runner.run_next_work_item()
    runner.run_next_work_item()
    restart_redis(redis)
    run_reaper_pass(jobs)
    work_item_count = sum(iter(runner.run_next_work_item, False))
    assert jobs.get_job("lab", job_id).state == "succeeded"
    assert work_item_count >= 8
    expected = run_operation("flow", request)["points"]
    np.testing.assert_array_equal(read_result(jobs, job_id)["points"], expected)


def test_job_id_cannot_traverse_paths(jobs):
    job_id = submit_job(jobs)
    assert jobs.store.get_record(f"../receipts/{job_id}") is None


def test_dataset_expires_after_data_loss(jobs, redis):
    datasets, dataset = DatasetRepository(jobs.blobs, jobs.store), Dataset(np.ones((1, 1)))
    _, unexpired_id, permanent_id = (
        datasets.add_dataset("lab", dataset, keep_seconds).id for keep_seconds in (1e-3, 999, None)
    )
    restart_redis(redis)
    run_reaper_pass(jobs)
    assert {info.id for info in datasets.list_resources("lab", ResourcePage())} == {
        unexpired_id,
        permanent_id,
    }
    assert len(jobs.blobs.list_keys("reminders")) == 1
    assert jobs.store.count_members(SortedSet.EXPIRING_BLOBS, 0) == 1


def test_job_deleted_during_final_backup_leaves_no_blobs(jobs, monkeypatch, tmp_path):
    job_id, write_blob = submit_job(jobs), jobs.blobs.write_blob

    def delete_job_before_backup(key, data):
        if key.endswith("record.safetensors"):
            monkeypatch.undo()  # the deletion reads the job, and so also writes this backup
            jobs.delete_job("lab", job_id)
        write_blob(key, data)

    monkeypatch.setattr(jobs.blobs, "write_blob", delete_job_before_backup)
    run_queued_jobs(jobs)
    assert get_job_states(jobs) == {}
    assert not list((tmp_path / "data").glob("*/*"))
