"""The job lifecycle on each store, with a simulated clock."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from slicewise_service.errors import (
    InsufficientStorageError,
    InternalError,
    StorageUnavailableError,
)
from slicewise_service.jobs.leases import acquire_next_lease, requeue_worker_items
from slicewise_service.jobs.reaper import run_reaper_pass
from slicewise_service.jobs.record import JobRecord
from slicewise_service.tasks.task import Checkpoint
from slicewise_worker.runner import Runner

REQUEST = {"x": np.zeros(1), "y": np.ones(1)}


@pytest.fixture
def reap_after(jobs, monkeypatch):
    """A function that runs a reaper pass with the clock advanced by some seconds."""

    def run_pass(seconds):
        get_time, update_record = jobs.store.get_time, jobs.store.update_record

        def update_record_later(job_id, update):
            return update_record(job_id, lambda job, _: update(job, get_time() + seconds))

        with monkeypatch.context() as patch:
            patch.setattr(jobs.store, "get_time", lambda: get_time() + seconds)
            patch.setattr(jobs.store, "update_record", update_record_later)
            run_reaper_pass(jobs)

    return run_pass


def submit_job(jobs, idempotency_key=None):
    return jobs.submit_job("lab", "distance", REQUEST, idempotency_key, None).id


def submit_tiled_job(jobs, tile_count):
    job_id = submit_job(jobs)
    checkpoint = Checkpoint("state", tile_count, (0, 1))
    acquire_next_lease(jobs, "planner").commit_checkpoint(checkpoint, 0)
    return job_id


def acquire_leases_concurrently(jobs):
    with ThreadPoolExecutor(8) as executor:
        leases = executor.map(lambda worker: acquire_next_lease(jobs, worker), "abcdefgh")
        return list(filter(None, leases))


def list_job_files(jobs):
    paths = (jobs.blobs.root / "jobs").rglob("*.safetensors")
    return sorted(path.stem for path in paths if path.stem != "record")


def test_concurrent_workers_acquire_one_lease(jobs):
    submit_job(jobs)
    assert len(acquire_leases_concurrently(jobs)) == 1


def test_concurrent_retries_create_one_job(jobs):
    with ThreadPoolExecutor(8) as executor:
        assert len(set(executor.map(lambda _: submit_job(jobs, "key"), range(8)))) == 1
    assert len(list_job_files(jobs)) == 1


def test_submission_applied_twice_keeps_its_input(jobs, monkeypatch):
    update = jobs.store.update_record
    monkeypatch.setattr(jobs.store, "update_record", lambda *args: update(*args) and update(*args))
    assert jobs.blobs.read_blob(jobs.get_job("lab", submit_job(jobs)).input_key)["y"] == 1


def test_each_tile_is_leased_once_and_step_waits_for_all_tiles(jobs):
    job_id = submit_tiled_job(jobs, 5)
    leases = acquire_leases_concurrently(jobs)
    assert sorted(lease.tile_index for lease in leases) == [0, 1, 2, 3, 4]
    for completed_count, lease in enumerate(leases):
        assert acquire_next_lease(jobs, "idle") is None
        assert jobs.get_job("lab", job_id).progress == pytest.approx(completed_count / 5)
        lease.commit_tile(lease.tile_index, 2)
    step_lease = acquire_next_lease(jobs, "idle")
    tile_keys = map(step_lease.job.get_tile_key, step_lease.job.stage.tile_lease_ids)
    assert list(map(jobs.blobs.read_blob, tile_keys)) == [0, 1, 2, 3, 4]
    step_lease.commit_result("done", 1)
    job = jobs.get_job("lab", job_id)
    assert (job.state, job.attempts, job.work_seconds) == ("succeeded", 1, 11)
    assert list_job_files(jobs) == ["input", "result-7"]


def test_queue_order_is_requeued_tile_then_waiting_job_then_next_tile(jobs):
    long_id = submit_tiled_job(jobs, 9)
    first_lease, _ = acquire_next_lease(jobs, "a"), acquire_next_lease(jobs, "b")
    short_id = submit_job(jobs)
    first_lease.commit_tile(None, 0)
    requeue_worker_items(jobs, "b", "was killed")
    leases = [acquire_next_lease(jobs, worker) for worker in "cde"]
    actual = [(lease.job.id, lease.tile_index) for lease in leases]
    assert actual == [(long_id, 1), (short_id, None), (long_id, 2)]


def test_expired_lease_cannot_commit(jobs, reap_after):
    job_id = submit_job(jobs)
    stale_lease = acquire_next_lease(jobs, "paused")
    reap_after(14)
    assert stale_lease.renew_lease(0.5)
    reap_after(16)
    current_lease = acquire_next_lease(jobs, "next")
    assert not stale_lease.is_lease_valid()
    assert not stale_lease.renew_lease(0.9)
    stale_lease.commit_result("stale", 0)
    stale_lease.commit_checkpoint(Checkpoint("stale", 3, (0, 1)), 0)
    current_lease.commit_result("current", 0)
    current_lease.commit_result("current", 0)  # a retry after a lost reply
    stale_lease.fail_job(InternalError("late"))
    assert jobs.read_result(jobs.get_job("lab", job_id)) == "current"
    assert list_job_files(jobs) == ["input", "result-2"]


def test_repeated_commit_keeps_its_tile_and_checkpoint(jobs):
    submit_job(jobs)
    step_lease = acquire_next_lease(jobs, "a")
    for _ in range(2):
        step_lease.commit_checkpoint(Checkpoint("state", 1, (0, 1)), 0)
    tile_lease = acquire_next_lease(jobs, "a")
    for _ in range(2):
        tile_lease.commit_tile("output", 0)
    assert list_job_files(jobs) == ["checkpoint", "input", "tile-2"]
    acquire_next_lease(jobs, "a").commit_checkpoint(Checkpoint("next", 0, (1, 1)), 0)
    assert list_job_files(jobs) == ["checkpoint", "input"]


def test_three_crashes_fail_job_and_clean_stops_do_not_count(jobs):
    job_id = submit_job(jobs)
    for crash_reason in (None, "was killed", None, "was killed", None, "ran out of memory"):
        assert acquire_next_lease(jobs, "worker")
        requeue_worker_items(jobs, "another", "was killed")
        requeue_worker_items(jobs, "worker", crash_reason)
    job = jobs.get_job("lab", job_id)
    assert (job.state, job.attempts) == ("failed", 6)
    assert "ran out of memory" in job.error.detail
    assert jobs.store.count_open_jobs("lab") == 0


def test_crashes_are_counted_per_work_item(jobs, reap_after):
    job_id = submit_tiled_job(jobs, 4)
    for _ in range(2):  # a machine with four workers fails twice
        assert all(acquire_next_lease(jobs, worker) for worker in "abcd")
        reap_after(16)
    for worker in "abcd":
        acquire_next_lease(jobs, worker).commit_tile(None, 0)
    assert acquire_next_lease(jobs, "a").tile_index is None
    reap_after(16)
    assert jobs.get_job("lab", job_id).state == "queued"


def test_finished_job_and_its_blobs_expire(jobs, reap_after):
    job_id = submit_job(jobs)
    acquire_next_lease(jobs, "worker").commit_result("done", 0)
    reap_after(6.9 * 86400)
    assert jobs.read_result(jobs.cancel_job("lab", job_id)) == "done"
    reap_after(7.1 * 86400)
    assert jobs.store.get_record(job_id) is None
    assert jobs.store.list_records("lab", 0, 9) == list_job_files(jobs) == []


def test_cancellation_deletes_intermediate_blobs(jobs):
    job_id = submit_tiled_job(jobs, 3)
    early_lease, late_lease = acquire_next_lease(jobs, "a"), acquire_next_lease(jobs, "b")
    early_lease.commit_tile(None, 0)
    jobs.cancel_job("lab", job_id)
    late_lease.commit_tile(None, 0)
    assert acquire_next_lease(jobs, "a") is None
    assert list_job_files(jobs) == ["input"]


def test_result_committed_after_deletion_is_discarded(jobs):
    submit_job(jobs, "key")
    lease = acquire_next_lease(jobs, "worker")
    jobs.delete_job("lab", lease.job.id)
    assert submit_job(jobs, "key") == lease.job.id
    assert acquire_next_lease(jobs, "another").lease_id == lease.lease_id
    lease.commit_result("late", 0)
    assert jobs.get_job("lab", lease.job.id).state == "running"
    assert list_job_files(jobs) == ["input"]


def test_reaper_deletes_input_of_unrecorded_job(jobs, reap_after, monkeypatch):
    def fail_update(*_):
        raise StorageUnavailableError("unavailable")

    submit_job(jobs)
    with monkeypatch.context() as patch:
        patch.setattr(jobs.store, "update_record", fail_update)
        with pytest.raises(StorageUnavailableError):
            submit_job(jobs)
    reap_after(60)
    assert len(list_job_files(jobs)) == 2
    reap_after(4000)
    assert len(list_job_files(jobs)) == 1
    assert jobs.blobs.read_blob(acquire_next_lease(jobs, "worker").job.input_key)


def test_unwritable_data_directory_rejects_job(jobs):
    jobs.blobs.root.mkdir(exist_ok=True)
    (jobs.blobs.root / "jobs").touch()
    with pytest.raises(InsufficientStorageError, match="cannot be written"):
        submit_job(jobs)
    assert jobs.store.list_records("lab", 0, 9) == []


def test_missing_input_error_names_data_dir(jobs):
    job_id = submit_job(jobs)
    jobs.blobs.delete_prefix("jobs")
    Runner(jobs, "worker").run_next_work_item()
    assert "data_dir" in jobs.get_job("lab", job_id).error.detail


def test_time_limit_applies_to_sum_of_work_items(jobs):
    job_id = submit_tiled_job(jobs, 2)
    acquire_next_lease(jobs, "a").commit_tile(None, 3601)
    Runner(jobs, "b").run_next_work_item()
    assert "max_job_seconds" in jobs.get_job("lab", job_id).error.detail


def test_record_in_newer_format_is_rejected_and_does_not_block_queue(jobs):
    job_id, next_id = submit_job(jobs), submit_job(jobs)
    jobs.store.update_record(job_id, lambda job, _: job.model_copy(update={"format_version": 3}))
    with pytest.raises(InternalError, match="format 3"):
        jobs.get_job("lab", job_id)
    assert acquire_next_lease(jobs, "worker").job.id == next_id


def test_record_round_trip_preserves_every_stored_key():
    timestamp = "2027-01-01T00:00:00Z"
    field_errors = [{"field": "p", "message": "p overflows"}]
    stored = {
        "id": "a", "operation": "flow", "state": "failed", "progress": 0.5, "value": 1.5,
        "attempts": 2, "queue": "gpu", "device": "cuda:0", "inputs": {"initial": "a.csv"},
        "error": {"type": "about:blank", "title": "t", "status": 422, "detail": "d",
                  "errors": field_errors},
        "created_at": timestamp, "started_at": timestamp, "finished_at": timestamp,
        "format": 2, "tenant": "lab", "folder": "jobs/f", "fingerprint": "flow:00",
        "payload_digest": "11", "trace": {"traceparent": "00"}, "pins": ["dataset-parts/lab/d"],
        "needs_validation": True, "bytes": 9,
        "request_id": "r", "suits_card": True, "reserved_serial": 3,
        "stage": {"checkpoint": 1, "progress": [0.1, 0.9], "tiles": [2, None], "handed_out": 2},
        "claims": 4, "returned": [{"tile": 1, "crashes": 2}], "result": 4,
        "leases": {"4": {"tile": 1, "crashes": 1, "worker": "w", "until": 5.0, "progress": 0.2}},
        "spent": 6.0, "turn": 7.0, "due": 8.0,
    }  # fmt: skip
    assert json.loads(JobRecord.from_json(json.dumps(stored)).to_json()) == stored
