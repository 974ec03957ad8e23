"""Revokes expired leases and deletes expired data.

Every gateway and worker runs a reaper. Concurrent passes are safe.
"""

import math
import threading

import structlog

from slicewise_service.errors import StorageUnavailableError
from slicewise_service.jobs.leases import revoke_leases
from slicewise_service.jobs.lifecycle import JobManager
from slicewise_service.jobs.record import FINISHED_STATES, NEVER, JobRecord, Lease
from slicewise_service.jobs.scheduling import register_tenant
from slicewise_service.jobs.stores.interface import (
    QUEUE_SETS,
    JobStore,
    SortedSet,
    skip_unreadable_record,
)
from slicewise_service.jobs.worker_registry import count_gpu_workers
from slicewise_service.storage.pins import delete_resource_blob, remove_expired_pins

_BATCH_SIZE = 1000
_SWEEP_INTERVAL_SECONDS = 3600
_MAX_UPLOAD_SECONDS = 6 * 3600  # to copy a received file to the blob store

log = structlog.get_logger()


def run_reaper_pass(jobs: JobManager) -> None:
    store, now = jobs.store, jobs.store.get_time()
    for job_id in store.list_ids_in_state("running", now, _BATCH_SIZE):
        with skip_unreadable_record(job_id):
            revoke_leases(jobs, job_id, _is_expired, "did not renew its lease")
    # Only a record in format 1 has a due time while queued. Rewriting it sets its `queue_score`.
    for job_id in store.list_ids_in_state("queued", NEVER / 2, _BATCH_SIZE):
        with skip_unreadable_record(job_id):
            jobs.update_job(job_id, lambda *_: True)
    if not count_gpu_workers(store):
        for job_id in store.list_members(SortedSet.GPU_QUEUE, math.inf, _BATCH_SIZE):
            with skip_unreadable_record(job_id):
                jobs.update_job(job_id, _move_to_cpu_queue)
    for queue, sorted_set in QUEUE_SETS.items():
        jobs.notifier.resend_missing_notifications(queue, store.count_members(sorted_set, 0))
    for sorted_set in (SortedSet.WORKERS, SortedSet.GPU_WORKERS):
        for member in store.list_members(sorted_set, now, _BATCH_SIZE):
            store.remove_member(sorted_set, member)
    store.recover_lost_jobs()
    _register_waiting_tenants(store)
    _delete_expired_data(jobs, now)
    _sweep_storage(jobs, now)


def _is_expired(lease: Lease, now: float) -> bool:
    return lease.expiry_time <= now


def _move_to_cpu_queue(job: JobRecord, _: float) -> bool:
    job.queue = "cpu"
    return True


def _delete_expired_data(jobs: JobManager, now: float) -> None:
    """Delete finished jobs past their retention, orphaned job blobs, and expired datasets."""
    store = jobs.store
    for state in FINISHED_STATES:
        for job_id in store.list_ids_in_state(state, now, _BATCH_SIZE):
            with skip_unreadable_record(job_id):
                record = store.get_record(job_id)
                if record and record.is_finished and record.due_time <= now:
                    jobs.delete_finished_job(record)
    for member in store.list_members(SortedSet.ORPHAN_CHECKS, now, _BATCH_SIZE):
        job_id, blob_prefix = member.split()
        with skip_unreadable_record(job_id):
            if (record := store.get_record(job_id)) is None or record.blob_prefix != blob_prefix:
                jobs.blobs.delete_prefix(blob_prefix)
            store.remove_member(SortedSet.ORPHAN_CHECKS, member)
    for key in store.list_members(SortedSet.EXPIRING_BLOBS, now, _BATCH_SIZE):
        delete_resource_blob(jobs.blobs, key)
        store.remove_member(SortedSet.EXPIRING_BLOBS, key)


def _sweep_storage(jobs: JobManager, now: float) -> None:
    """Delete what killed writers have left. One reaper does so in each interval."""
    if not jobs.store.count_members(SortedSet.SCHEDULE, now):
        jobs.store.add_member(SortedSet.SCHEDULE, "sweep", now + _SWEEP_INTERVAL_SECONDS)
        jobs.blobs.delete_temporary_files(_SWEEP_INTERVAL_SECONDS)
        remove_expired_pins(jobs.blobs, _MAX_UPLOAD_SECONDS)


def _register_waiting_tenants(store: JobStore) -> None:
    """A job that was restored, or that an earlier version accepted, may have an unknown tenant."""
    for sorted_set in QUEUE_SETS.values():
        for job_id in store.list_members(sorted_set, math.inf, 1):
            with skip_unreadable_record(job_id):
                if record := store.get_record(job_id):
                    register_tenant(store, record.tenant)


class Reaper:
    """A context manager that runs reaper passes in a background thread."""

    def __init__(self, jobs: JobManager) -> None:
        self._jobs, self._stop_event = jobs, threading.Event()

    def __enter__(self) -> None:
        threading.Thread(target=self._run_loop, name="reaper", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()

    def _run_loop(self) -> None:
        was_available = True
        while not self._stop_event.wait(min(1, self._jobs.settings.lease_seconds / 4)):
            try:
                self._jobs.store.get_time()
            except StorageUnavailableError as error:
                if was_available:
                    log.warning("reaper waiting for storage", cause=str(error))
                was_available = False
                continue
            # Leases cannot be renewed during an outage, so the first pass after one is skipped.
            if was_available:
                self._run_pass()
            was_available = True

    def _run_pass(self) -> None:
        try:
            run_reaper_pass(self._jobs)
        except StorageUnavailableError as error:
            log.warning("reaper waiting for storage", cause=str(error))
        except Exception:
            log.exception("reaper pass failed")
