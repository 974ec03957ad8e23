"""The interface of a job store."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Protocol

import structlog

from slicewise_service.errors import ServiceError, StorageUnavailableError
from slicewise_service.jobs.record import JobEvent, JobRecord, JobState, Queue

NO_LIMIT = 1 << 30

#: Maps the stored record (None if absent) and the current time to the record to store, or to None
#: to store nothing.
type RecordUpdate = Callable[[JobRecord | None, float], JobRecord | None]

log = structlog.get_logger()


class SortedSet(StrEnum):
    """The sets of strings, each scored by a timestamp, in a job store. Values are stored keys."""

    CPU_QUEUE = "queue"  # job ids by `queue_score`, maintained by `update_record`
    GPU_QUEUE = "gpu-queue"
    WORKERS = "workers"  # worker names, by the expiry of their registration
    GPU_WORKERS = "cards"  # JSON of [worker name, device], likewise
    ORPHAN_CHECKS = "litter"  # "<job id> <blob prefix>", by when to check that the job exists
    EXPIRING_BLOBS = "expiring"  # blob keys, by when to delete them
    PENDING_BACKUPS = "backups"  # records that are not yet copied to the blob store
    TENANTS = "tenants"  # tenant names, by their turn for a worker
    SCHEDULE = "schedule"  # the names of periodic tasks, by their next run


QUEUE_SETS: dict[Queue, SortedSet] = {"cpu": SortedSet.CPU_QUEUE, "gpu": SortedSet.GPU_QUEUE}

#: An event id is two integers and a hyphen, as in a Redis stream. This one precedes every event.
FIRST_EVENT_ID = "0-0"


def get_bytes_counter(tenant: str) -> str:
    """Return the counter that a store keeps equal to the `stored_bytes` of the tenant's jobs."""
    return f"bytes {tenant}"


class JobStore(Protocol):
    """Durable job records with an atomic read-modify-write, plus sorted sets and counters.

    Every method raises `StorageUnavailableError` if the store cannot be reached.
    """

    def get_time(self) -> float:
        """Return the timestamp of the clock that all machines share."""

    def get_record(self, job_id: str) -> JobRecord | None: ...

    def get_records(self, job_ids: Sequence[str]) -> list[JobRecord | None]: ...

    def update_record(self, job_id: str, update: RecordUpdate) -> JobRecord | None:
        """Apply `update` atomically and return what it stored. It may be called more than once.

        The transaction that finishes a job also appends an event, which expires with the job.
        """

    def delete_record(self, record: JobRecord) -> None:
        """Delete the record of a finished job."""

    def list_ids_in_state(self, state: JobState, max_due_time: float, limit: int) -> list[str]: ...

    def list_records(
        self, tenant: str, offset: int, limit: int, state: JobState | None = None
    ) -> list[JobRecord]:
        """Return a tenant's records, newest first."""

    def list_queued_jobs(self, queue: Queue, tenant: str, limit: int) -> dict[str, float]:
        """As `list_members` of the queue's sorted set, for one tenant's jobs."""

    def list_events(self, tenant: str, after_id: str, limit: int) -> list[JobEvent]:
        """Return the tenant's events that follow `after_id`, oldest first."""

    def get_last_event_id(self, tenant: str) -> str: ...

    def count_open_jobs(self, tenant: str) -> int:
        """Count a tenant's queued and running jobs."""

    def count_in_state(self, state: JobState) -> int: ...

    def add_member(self, sorted_set: SortedSet, member: str, score: float) -> None: ...

    def remove_member(self, sorted_set: SortedSet, member: str) -> None: ...

    def list_members(self, sorted_set: SortedSet, max_score: float, limit: int) -> dict[str, float]:
        """Return members with their scores, in ascending order of score."""

    def count_members(self, sorted_set: SortedSet, min_score: float) -> int: ...

    def schedule_blob_expiry(self, key: str, ttl_seconds: float) -> None:
        """Have the reaper delete a blob after `ttl_seconds`."""
        self.add_member(SortedSet.EXPIRING_BLOBS, key, self.get_time() + ttl_seconds)

    def increment_counters(self, increments: Mapping[str, float]) -> None:
        """Add to the counters that all processes share."""

    def get_counters(self) -> dict[str, float]: ...

    def check_ready(self) -> None:
        """Raise `StorageUnavailableError` unless the store can safely accept a job."""

    def recover_lost_jobs(self) -> None:
        """Restore any jobs that the store has lost. Every reaper pass calls this."""


@contextlib.contextmanager
def skip_unreadable_record(job_id: str) -> Iterator[None]:
    """Log and skip a record that this version cannot read, so that it does not block others."""
    try:
        yield
    except StorageUnavailableError:
        raise
    except ServiceError as error:
        log.warning("job skipped", job=job_id, cause=str(error))
