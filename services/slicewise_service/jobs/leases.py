"""The worker's side of a job: acquiring leases, and committing under them.

Every update by a worker is fenced: it applies only while the worker still holds its lease. A
duplicate notification, or a worker that resumes after its lease has expired, is therefore harmless,
and exactly one result is committed.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import structlog

from slicewise_service.errors import ServiceError, StorageUnavailableError
from slicewise_service.jobs.lifecycle import JobManager
from slicewise_service.jobs.metrics import build_retry_increments
from slicewise_service.jobs.record import JobRecord, Lease, Stage
from slicewise_service.jobs.scheduling import charge_tenant, iterate_candidates, list_tenants
from slicewise_service.jobs.stores.interface import NO_LIMIT, skip_unreadable_record
from slicewise_service.jobs.worker_registry import count_gpu_workers, unregister_worker
from slicewise_service.problem_details import to_problem
from slicewise_service.storage.serialization import BlobStream
from slicewise_service.tasks.task import Checkpoint

_MIN_CHARGED_RESULT_BYTES = 1 << 20  # a smaller result is stored even over the quota

#: Modifies a record in place, given the current time.
type _Transition = Callable[[JobRecord, float], None]

log = structlog.get_logger()


@dataclass
class LeaseHandle:
    """A worker's lease on one work item."""

    jobs: JobManager
    job: JobRecord  # as of the acquisition of the lease
    latest_value: float | None = None  # stored with the next update of the record
    snapshot_bytes: int = 0  # written during this work item
    has_other_tenants: bool = False

    def charge_tenant(self, work_seconds: float) -> None:
        if self.has_other_tenants:
            with contextlib.suppress(StorageUnavailableError):  # it only affects the order of jobs
                charge_tenant(self.jobs.store, self.job.tenant, work_seconds)

    def report_value(self, value: float) -> None:
        self.latest_value = value

    @property
    def lease_id(self) -> int:
        return self.job.last_lease_id

    @property
    def tile_index(self) -> int | None:
        return self.job.leases[self.lease_id].tile_index

    @property
    def worker_name(self) -> str:
        return self.job.leases[self.lease_id].worker_name

    def is_lease_valid(self) -> bool:
        """Return False once the job has been cancelled or the lease revoked."""
        return self._is_leased_in(self.jobs.store.get_record(self.job.id))

    def renew_lease(self, progress: float) -> bool:
        """Extend the lease and store `progress`. Return False if the lease was lost."""

        def extend_lease(job: JobRecord, now: float) -> None:
            lease = job.leases[self.lease_id]
            lease.expiry_time, lease.progress = now + self.jobs.settings.lease_seconds, progress

        return self._update_if_leased(extend_lease) is not None

    def commit_tile(self, output: Any, work_seconds: float) -> None:
        def complete_tile(job: JobRecord, _: float) -> None:
            assert self.tile_index is not None
            job.stage.tile_lease_ids[self.tile_index] = self.lease_id

        key = self.job.get_tile_key(self.lease_id)
        self._commit_blob(key, BlobStream(output), work_seconds, complete_tile)

    def commit_checkpoint(self, checkpoint: Checkpoint, work_seconds: float) -> None:
        def start_stage(job: JobRecord, _: float) -> None:
            job.stage = Stage(
                checkpoint_lease_id=self.lease_id,
                progress_range=checkpoint.progress,
                tile_lease_ids=[None] * checkpoint.tile_count,
            )

        key = self.job.get_checkpoint_key(self.lease_id)
        previous_lease_id = self.job.stage.checkpoint_lease_id
        is_committed = self._commit_blob(
            key, BlobStream(checkpoint.state), work_seconds, start_stage
        )
        if is_committed and previous_lease_id is not None:
            self.jobs.blobs.delete_prefix(self.job.get_stage_prefix(previous_lease_id))

    def commit_result(self, result: Any, work_seconds: float) -> None:
        stream = BlobStream(result)
        if len(stream) >= _MIN_CHARGED_RESULT_BYTES:
            self.jobs.quota.charge_bytes(self.job.tenant, len(stream), "result")

        def mark_succeeded(job: JobRecord, now: float) -> None:
            job.result_lease_id, job.stored_bytes = self.lease_id, job.stored_bytes + len(stream)
            job.mark_finished("succeeded", now)

        key = self.job.get_result_key(self.lease_id)
        self._commit_blob(key, stream, work_seconds, mark_succeeded)

    def complete_validation(self, *, benefits_from_gpu: bool) -> bool:
        """Record that the request is valid. Return False if the job has moved to the GPU queue."""
        moves_to_gpu = benefits_from_gpu and count_gpu_workers(self.jobs.store) > 0

        def mark_validated(job: JobRecord, _: float) -> None:
            job.needs_validation = False
            if moves_to_gpu:
                job.benefits_from_gpu, job.queue = True, "gpu"
                del job.leases[self.lease_id]

        if self._update_if_leased(mark_validated) and moves_to_gpu:
            self.jobs.notifier.notify_worker("gpu")
        return not moves_to_gpu

    def fall_back_to_cpu(self) -> None:
        """Run the rest of the job on CPUs."""

        def disable_gpu(job: JobRecord, _: float) -> None:
            job.benefits_from_gpu, job.queue, job.device = False, "cpu", "cpu"

        self._update_if_leased(disable_gpu)

    def restart_job(self) -> None:
        if record := self._update_if_leased(JobRecord.discard_progress):
            self.jobs.notifier.notify_worker(record.queue)

    def fail_job(self, error: ServiceError) -> None:
        self._update_if_leased(lambda job, now: job.mark_finished("failed", now, to_problem(error)))

    def _commit_blob(
        self, key: str, stream: BlobStream, work_seconds: float, transition: _Transition
    ) -> bool:
        """Write a blob, then atomically release the lease and apply `transition`.

        This is idempotent, because a storage outage can hide that an earlier call succeeded.

        Returns:
            Whether the blob is committed. If it is not, it has been deleted.
        """
        was_queued = False

        def release_lease(job: JobRecord, now: float) -> None:
            nonlocal was_queued
            was_queued = job.queue_score is not None
            del job.leases[self.lease_id]
            job.work_seconds += work_seconds
            job.stored_bytes += self.snapshot_bytes
            job.queue_score = None  # moves it behind the jobs that were queued in the meantime
            transition(job, now)

        if self.is_lease_valid():
            self.jobs.blobs.write_blob(key, stream)
            if record := self._update_if_leased(release_lease):
                if record.queue_score is not None and not was_queued:
                    self.jobs.notifier.notify_worker(record.queue)
                return True
        job = self.jobs.store.get_record(self.job.id)
        if job is None or job.blob_prefix != self.job.blob_prefix:
            self.jobs.blobs.delete_prefix(self.job.blob_prefix)
            return False
        stage = job.stage
        if self.lease_id in (job.result_lease_id, stage.checkpoint_lease_id, *stage.tile_lease_ids):
            return True
        self.jobs.blobs.delete_blob(key)
        return False

    def _is_leased_in(self, job: JobRecord | None) -> bool:
        # An idempotency key can reuse a job id, and a store that lost data can reuse a lease id.
        if job is None or job.blob_prefix != self.job.blob_prefix:
            return False
        lease = job.leases.get(self.lease_id)
        return lease is not None and lease.worker_name == self.worker_name

    def _update_if_leased(self, transition: _Transition) -> JobRecord | None:
        def apply_if_leased(job: JobRecord, now: float) -> bool:
            if is_leased := self._is_leased_in(job):
                job.value = job.value if self.latest_value is None else self.latest_value
                transition(job, now)
            return is_leased

        return self.jobs.update_job(self.job.id, apply_if_leased)


def acquire_next_lease(
    jobs: JobManager, worker_name: str, gpu_device: str | None = None
) -> LeaseHandle | None:
    """Lease a work item of the job whose turn it is. Return None if there is no work."""

    def acquire_lease(job: JobRecord, now: float) -> bool:
        return job.acquire_lease(worker_name, now, now + jobs.settings.lease_seconds, gpu_device)

    tenants = list_tenants(jobs.store)
    for job_id in iterate_candidates(jobs.store, tenants, has_gpu=bool(gpu_device)):
        with skip_unreadable_record(job_id):
            if record := jobs.update_job(job_id, acquire_lease):
                if record.queue_score is not None:
                    jobs.notifier.notify_worker(record.queue)
                lease = LeaseHandle(jobs, record, has_other_tenants=tenants != [record.tenant])
                lease.charge_tenant(0)
                return lease
    return None


def requeue_worker_items(jobs: JobManager, worker_name: str, crash_reason: str | None) -> None:
    """Revoke a worker's leases before they expire. `crash_reason` is None for a clean stop."""
    try:
        for job_id in jobs.store.list_ids_in_state("running", math.inf, NO_LIMIT):
            with skip_unreadable_record(job_id):
                revoke_leases(
                    jobs, job_id, lambda lease, _: lease.worker_name == worker_name, crash_reason
                )
        unregister_worker(jobs.store, worker_name, is_clean_stop=crash_reason is None)
    except StorageUnavailableError as error:
        log.warning("cannot revoke leases; they will expire", worker=worker_name, cause=str(error))


def revoke_leases(
    jobs: JobManager,
    job_id: str,
    predicate: Callable[[Lease, float], bool],
    crash_reason: str | None,
) -> None:
    """Requeue each work item of a job for which `predicate(lease, now)` is true."""

    def requeue_items(job: JobRecord, now: float) -> bool:
        lease_ids = [lease_id for lease_id, lease in job.leases.items() if predicate(lease, now)]
        for lease_id in lease_ids:
            if not job.is_finished:
                job.requeue_work_item(lease_id, crash_reason, now)
        return bool(lease_ids)

    if record := jobs.update_job(job_id, requeue_items):
        log.warning(
            "lease revoked", job=job_id, request=record.request_id, worker_crash=crash_reason
        )
        if not record.is_finished:
            jobs.notifier.notify_worker(record.queue)
            jobs.store.increment_counters(build_retry_increments(crashed=crash_reason is not None))
