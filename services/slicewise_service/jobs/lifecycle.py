"""The caller's side of a job: submitting, reading, cancelling and deleting it."""

import contextlib
import hashlib
import secrets
from collections.abc import Callable
from typing import Any

import structlog
from pydantic import Field

from slicewise_service.errors import (
    ConflictError,
    InvalidArgumentError,
    NotFoundError,
    StorageUnavailableError,
    TooManyJobsError,
)
from slicewise_service.jobs.metrics import build_finish_increments
from slicewise_service.jobs.notifier import LocalNotifier, WorkerNotifier
from slicewise_service.jobs.quota import StorageQuota
from slicewise_service.jobs.record import Job, JobRecord, JobState, to_datetime
from slicewise_service.jobs.scheduling import register_tenant
from slicewise_service.jobs.stores.interface import JobStore, SortedSet
from slicewise_service.jobs.stores.recoverable_redis import RecoverableRedisStore
from slicewise_service.jobs.stores.sqlite import SqliteStore
from slicewise_service.jobs.worker_registry import count_gpu_workers
from slicewise_service.problem_details import to_error
from slicewise_service.settings import Settings
from slicewise_service.storage.blobs import BlobStore, open_blob_store
from slicewise_service.storage.pins import add_pin, has_resource, remove_pin
from slicewise_service.storage.repository import Page
from slicewise_service.storage.serialization import ArrayMode, BlobStream, compute_digest

IDEMPOTENCY_KEY_FIELD = "Idempotency-Key"
_MAX_BLOB_WRITE_SECONDS = 3600

log = structlog.get_logger()


class JobQuery(Page):
    state: JobState | None = Field(None, description="List only the jobs in this state.")


def derive_job_id(tenant: str, idempotency_key: str) -> str:
    return hashlib.sha256(f"{tenant}:{idempotency_key}".encode()).hexdigest()[:32]


def require_job(record: JobRecord | None, tenant: str, job_id: str) -> JobRecord:
    if record is None or record.tenant != tenant:
        raise NotFoundError(f"there is no job {job_id[:64]!r}; finished jobs expire")
    return record


class JobManager:
    """Implements the job lifecycle on any job store."""

    def __init__(
        self, store: JobStore, blobs: BlobStore, notifier: WorkerNotifier, settings: Settings
    ) -> None:
        self.store, self.blobs, self.notifier, self.settings = store, blobs, notifier, settings
        self.quota = StorageQuota(store, blobs, settings.max_storage_bytes)

    def submit_job(
        self,
        tenant: str,
        operation: str,
        job_input: Any,
        idempotency_key: str | None,
        request_id: str | None,
        *,
        request_digest: str | None = None,
        checks_quota: bool = True,
        before_enqueue: Callable[[JobRecord], None] = lambda _: None,
        **record_fields: Any,
    ) -> JobRecord:
        """Create a job, or return the existing job of `idempotency_key`.

        The job and its input are durable when this returns.

        Args:
            tenant: The job's owner.
            operation: The operation's name.
            job_input: The content of the job's input blob.
            idempotency_key: The caller's key, if it sent one.
            request_id: The id of the request, for the log.
            request_digest: What a retry must match. By default, a digest of `job_input`.
            checks_quota: Whether the input counts against `max_storage_bytes`.
            before_enqueue: May modify a new record. It is not called for an existing job.
            **record_fields: Further fields of a new `JobRecord`.

        Raises:
            TooManyJobsError: If the tenant already has `max_open_jobs` unfinished jobs.
            LimitExceededError: If the input would exceed the tenant's quota.
            NotFoundError: If a resource in `pinned_prefixes` has been deleted.
            InvalidArgumentError: If `idempotency_key` was used for a different request.
        """
        job_id = nonce = secrets.token_hex(16)
        fingerprint = record = None
        if idempotency_key is not None:
            job_id = derive_job_id(tenant, idempotency_key)
            digest = request_digest or compute_digest(_canonicalize_request(job_input))
            fingerprint, record = f"{operation}:{digest}", self.store.get_record(job_id)
        if record is None:
            if self.store.count_open_jobs(tenant) >= (limit := self.settings.max_open_jobs):
                raise TooManyJobsError(
                    f"{limit} jobs are queued or running (max_open_jobs); wait for some to finish"
                )
            stream, now = BlobStream(job_input), self.store.get_time()
            if checks_quota:
                self.quota.charge_bytes(tenant, len(stream))
            record = JobRecord(
                id=job_id,
                operation=operation,
                tenant=tenant,
                blob_prefix=f"jobs/{nonce}",
                fingerprint=fingerprint,
                request_id=request_id,
                stored_bytes=len(stream),
                created_at=to_datetime(now),
                queue_score=now,
                **record_fields,
            )
            record = self._enqueue_job(record, stream, before_enqueue)
        if not (fingerprint or "").startswith(record.fingerprint or ""):
            reason = "was already used for a different request"
            raise InvalidArgumentError.for_field(IDEMPOTENCY_KEY_FIELD, reason)
        return record

    def _enqueue_job(
        self, record: JobRecord, stream: BlobStream, before_enqueue: Callable[[JobRecord], None]
    ) -> JobRecord:
        """Store a new job, or return that of a concurrent request with the same idempotency key."""
        record.queue = (
            "gpu" if record.benefits_from_gpu and count_gpu_workers(self.store) else "cpu"
        )
        self._schedule_orphan_check(record, record.created_at.timestamp())
        register_tenant(self.store, record.tenant)
        self.blobs.write_blob(record.input_key, stream)
        for prefix in record.pinned_prefixes:
            add_pin(self.blobs, prefix, record.nonce, record.input_key)
            if not has_resource(self.blobs, prefix):
                self._delete_blobs(record)
                raise NotFoundError(f"{prefix.rpartition('/')[2]!r} was deleted during the request")
        before_enqueue(record)
        stored = self.store.update_record(record.id, lambda old, _: None if old else record)
        stored = stored or self.get_job(record.tenant, record.id)
        if stored.blob_prefix == record.blob_prefix:
            self.notifier.notify_worker(stored.queue)
        else:
            self._delete_blobs(record)
        return stored

    def _delete_blobs(self, record: JobRecord) -> None:
        self.blobs.delete_prefix(record.blob_prefix)
        for prefix in record.pinned_prefixes:
            remove_pin(self.blobs, prefix, record.nonce)

    def get_job(self, tenant: str, job_id: str) -> JobRecord:
        return require_job(self.store.get_record(job_id), tenant, job_id)

    def list_jobs(self, tenant: str, query: JobQuery) -> list[Job]:
        """Return one page of a tenant's jobs, newest first."""
        records = self.store.list_records(tenant, query.offset, query.limit, query.state)
        return [record.to_public_job() for record in records]

    def read_result(self, record: JobRecord, arrays: ArrayMode = "load") -> Any:
        """Return a job's result, or raise the error with which it failed."""
        if record.error is not None:
            raise to_error(record.error)
        if record.state != "succeeded":
            raise ConflictError(f"job {record.id} is {record.state}, so it has no result")
        try:
            return self.blobs.read_blob(
                record.get_result_key(record.result_lease_id), arrays=arrays
            )
        except FileNotFoundError:
            raise NotFoundError(f"the result of job {record.id} has been deleted") from None

    def cancel_job(self, tenant: str, job_id: str) -> JobRecord:
        """Cancel a job unless it has finished. Its workers stop at their next lease check."""

        def mark_cancelled(job: JobRecord, now: float) -> bool:
            job.mark_finished("cancelled", now)
            return True

        record = self.get_job(tenant, job_id)
        if record.is_finished:
            return record
        return self.update_job(job_id, mark_cancelled) or self.get_job(tenant, job_id)

    def delete_job(self, tenant: str, job_id: str) -> None:
        self.delete_finished_job(self.cancel_job(tenant, job_id))

    def delete_finished_job(self, record: JobRecord) -> None:
        # Blobs are deleted first, because the job store cannot be written while the disk is full.
        self._delete_blobs(record)
        self._schedule_orphan_check(record, self.store.get_time())
        self.store.delete_record(record)

    def update_job(
        self, job_id: str, transition: Callable[[JobRecord, float], bool]
    ) -> JobRecord | None:
        """Atomically apply `transition(record, now)` to an unfinished job.

        Returns:
            The stored record, or None if the job is missing or finished, or `transition` returned
            False to say that it changed nothing.
        """

        def apply_transition(job: JobRecord | None, now: float) -> JobRecord | None:
            if job is None or job.is_finished or not transition(job, now):
                return None
            job.update_derived_fields(now, self.settings.job_retention_seconds)
            return job

        record = self.store.update_record(job_id, apply_transition)
        if record is not None and record.is_finished:
            log.info("job ended", job=job_id, request=record.request_id, state=record.state)
            with contextlib.suppress(StorageUnavailableError):  # the record is already stored
                self.store.increment_counters(build_finish_increments(record))
                if record.last_lease_id > 1 or record.result_lease_id is None:
                    self.blobs.delete_prefix(record.work_prefix)
                for prefix in record.pinned_prefixes:
                    if prefix.startswith("collection"):  # the job's plot still needs its datasets
                        remove_pin(self.blobs, prefix, record.nonce)
        return record

    def _schedule_orphan_check(self, record: JobRecord, now: float) -> None:
        """Have the reaper delete the record's blobs later, if no job owns them by then.

        Blobs are orphaned when a writer is killed before it stores the record, or writes after
        the job was deleted.
        """
        member = f"{record.id} {record.blob_prefix}"
        self.store.add_member(SortedSet.ORPHAN_CHECKS, member, now + _MAX_BLOB_WRITE_SECONDS)


def _canonicalize_request(value: Any) -> Any:
    """Sort keys and drop nulls, so that adding an optional field preserves old fingerprints."""
    if isinstance(value, dict):
        keys = (key for key in sorted(value) if value[key] is not None)
        return {key: _canonicalize_request(value[key]) for key in keys}
    return list(map(_canonicalize_request, value)) if isinstance(value, list) else value


def open_job_manager(settings: Settings, notifier: LocalNotifier | None = None) -> JobManager:
    """Open Redis and Celery if `settings.redis_url` is set, and otherwise SQLite."""
    blobs = open_blob_store(settings)
    if settings.redis_url is None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        store = SqliteStore(settings.data_dir / "jobs.sqlite")
        return JobManager(store, blobs, notifier or LocalNotifier(), settings)
    from slicewise_service.jobs.celery_dispatch import CeleryNotifier  # only this mode needs Celery

    url = settings.redis_url.get_secret_value()
    return JobManager(RecoverableRedisStore(url, blobs), blobs, CeleryNotifier(url), settings)
