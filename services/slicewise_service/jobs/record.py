"""A job's public view, its stored record, and its state transitions.

A job is a sequence of stages. Each stage has a checkpoint, any number of tiles, and then one step,
which produces the next checkpoint or the result. A tile or a step is a work item, and a worker
leases one item at a time. Each blob's key includes the id of the lease that wrote it, so a worker
that has lost its lease cannot overwrite anything.

The aliases in this module are the stored keys. Changing one requires a new format and a migration
in `storage/migrations.py`.
"""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

import orjson
from pydantic import BaseModel, Field

from slicewise_service.errors import InternalError
from slicewise_service.problem_details import Problem, to_problem
from slicewise_service.storage.migrations import JOB_RECORD_FORMAT, migrate_job_record

MAX_CRASH_COUNT = 3
NEVER = 1e18  # a timestamp; JSON cannot represent infinity

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Queue = Literal["cpu", "gpu"]
FINISHED_STATES: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")


def to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


class Job(BaseModel):
    """The status of an operation that runs in the background."""

    id: str = Field(description="The job's id.")
    operation: str = Field(description="The name of the operation that the job runs.")
    inputs: dict[str, str] = Field(
        default_factory=dict, description="The names of the datasets in each request field."
    )
    state: JobState = Field("queued", description="The job's current state.")
    progress: float = Field(0, description="The completed fraction, from 0 to 1.")
    value: float | None = Field(
        None, description="The latest value of the objective, if the job minimizes one."
    )
    attempts: int = Field(
        0, description="1 once the job has started, plus 1 for each time that it has resumed."
    )
    queue: Queue = Field("cpu", description="The kind of worker that the job waits for.")
    device: str | None = Field(None, description="The device of the job's latest work item.")
    error: Problem | None = Field(None, description="Why the job failed, if it did.")
    created_at: datetime = Field(description="When the job was accepted.")
    started_at: datetime | None = Field(None, description="When a worker first started the job.")
    finished_at: datetime | None = Field(None, description="When the job reached its final state.")

    @property
    def is_finished(self) -> bool:
        return self.state in FINISHED_STATES


class JobEvent(BaseModel):
    """An entry of a tenant's stream of finished jobs."""

    id: str = Field(description="The position in the stream, from which a caller can resume.")
    job: Job | None = Field(
        description="The finished job. Null if the event only keeps the stream open."
    )


class WorkItem(BaseModel, validate_by_name=True):
    #: None for the stage's step.
    tile_index: Annotated[int | None, Field(alias="tile")] = None
    #: How many workers have crashed while they held this item.
    crash_count: Annotated[int, Field(alias="crashes")] = 0


class Lease(WorkItem):
    worker_name: Annotated[str, Field(alias="worker")]
    expiry_time: Annotated[float, Field(alias="until")]
    progress: Annotated[float, Field(alias="progress")] = 0


class Stage(BaseModel, validate_by_name=True):
    #: The lease that committed the checkpoint. None in the first stage.
    checkpoint_lease_id: Annotated[int | None, Field(alias="checkpoint")] = None
    #: The job's progress before and after the tiles.
    progress_range: Annotated[tuple[float, float], Field(alias="progress")] = (0, 0)
    #: For each tile, the lease that committed it, or None while it is incomplete.
    tile_lease_ids: Annotated[list[int | None], Field(alias="tiles")] = Field(default_factory=list)
    #: How many tiles have been leased at least once.
    started_tile_count: Annotated[int, Field(alias="handed_out")] = 0


class JobRecord(Job, validate_by_name=True):
    """A job as it is stored. The fields of `Job` are stored under their public names.

    All timestamps come from the job store's clock.
    """

    format_version: Annotated[int, Field(alias="format")] = JOB_RECORD_FORMAT
    tenant: Annotated[str, Field(alias="tenant")]
    #: The prefix of the job's blob keys. Unlike `id`, it is never reused.
    blob_prefix: Annotated[str, Field(alias="folder")]
    #: With an idempotency key, the prefix that the fingerprint of a retry must have.
    fingerprint: Annotated[str | None, Field(alias="fingerprint")]
    request_id: Annotated[str | None, Field(alias="request_id")] = None
    #: With an idempotency key, the digest of a request that names stored resources, as it was sent.
    payload_digest: Annotated[str | None, Field(alias="payload_digest")] = None
    #: The W3C trace context of the request.
    trace_headers: Annotated[dict[str, str], Field(alias="trace")] = Field(default_factory=dict)
    #: The parts of the datasets and the collection that the job reads.
    pinned_prefixes: Annotated[list[str], Field(alias="pins")] = Field(default_factory=list)
    #: Whether the request's datasets were too large for the gateway, so a worker must check it.
    needs_validation: Annotated[bool, Field(alias="needs_validation")] = False
    #: The size of the job's input, snapshots and result.
    stored_bytes: Annotated[int, Field(alias="bytes")] = 0
    benefits_from_gpu: Annotated[bool, Field(alias="suits_card")] = False
    #: The job's position among the writes to a collection.
    reserved_serial: Annotated[int | None, Field(alias="reserved_serial")] = None
    stage: Annotated[Stage, Field(alias="stage")] = Field(default_factory=Stage)
    last_lease_id: Annotated[int, Field(alias="claims")] = 0
    #: The active leases, by id.
    leases: Annotated[dict[int, Lease], Field(alias="leases")] = Field(default_factory=dict)
    requeued_items: Annotated[list[WorkItem], Field(alias="returned")] = Field(default_factory=list)
    result_lease_id: Annotated[int | None, Field(alias="result")] = None
    #: The total time of the committed work items.
    work_seconds: Annotated[float, Field(alias="spent")] = 0
    #: The timestamp that orders the job in its queue. None while no work item is available.
    queue_score: Annotated[float | None, Field(alias="turn")] = None
    #: When the reaper must revoke a lease or, once the job has finished, delete it.
    due_time: Annotated[float, Field(alias="due")] = NEVER

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse a stored record of any supported format."""
        stored = migrate_job_record(orjson.loads(text))
        return cls.model_validate(stored, by_alias=True, by_name=False)

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True)

    def to_public_job(self) -> Job:
        return Job.model_construct(**{name: getattr(self, name) for name in Job.model_fields})

    # Blob keys

    @property
    def nonce(self) -> str:
        return self.blob_prefix.rpartition("/")[2]

    @property
    def input_key(self) -> str:
        return f"{self.blob_prefix}/input.safetensors"

    @property
    def final_record_key(self) -> str:
        return f"{self.blob_prefix}/record.safetensors"

    @property
    def work_prefix(self) -> str:
        return f"{self.blob_prefix}/work"

    def get_stage_prefix(self, checkpoint_lease_id: int | None) -> str:
        return f"{self.work_prefix}/{checkpoint_lease_id}"

    def get_checkpoint_key(self, lease_id: int) -> str:
        return f"{self.get_stage_prefix(lease_id)}/checkpoint.safetensors"

    def get_tile_key(self, lease_id: int | None) -> str:
        stage_prefix = self.get_stage_prefix(self.stage.checkpoint_lease_id)
        return f"{stage_prefix}/tile-{lease_id}.safetensors"

    def get_result_key(self, lease_id: int | None) -> str:
        return f"{self.blob_prefix}/result-{lease_id}.safetensors"

    # State transitions, which a job store applies atomically

    def _find_next_work_item(self) -> WorkItem | None:
        if self.is_finished:
            return None
        if self.requeued_items:
            return self.requeued_items[0]
        if self.stage.started_tile_count < len(self.stage.tile_lease_ids):
            return WorkItem(tile_index=self.stage.started_tile_count)
        return None if self.leases else WorkItem()

    def acquire_lease(
        self, worker_name: str, now: float, expiry_time: float, gpu_device: str | None = None
    ) -> bool:
        """Lease the next work item as `last_lease_id`. Return False if none is available."""
        if (item := self._find_next_work_item()) is None:
            return False
        # An item's last attempt runs on the CPU, in case the GPU causes the crashes.
        self.benefits_from_gpu &= item.crash_count < MAX_CRASH_COUNT - 1
        self.device = gpu_device if gpu_device and self.benefits_from_gpu else "cpu"
        self.queue = "cpu" if self.device == "cpu" else "gpu"
        if self.requeued_items or not self.attempts:
            self.attempts += 1
            self.requeued_items = self.requeued_items[1:]
        elif item.tile_index is not None:
            self.stage.started_tile_count += 1
        self.last_lease_id += 1
        lease = Lease(**vars(item), worker_name=worker_name, expiry_time=expiry_time)
        self.leases[self.last_lease_id] = lease
        self.state, self.queue_score = "running", None
        self.started_at = self.started_at or to_datetime(now)
        return True

    def requeue_work_item(self, lease_id: int, crash_reason: str | None, now: float) -> None:
        """Revoke a lease and make its item available. `crash_reason` is None for a clean stop."""
        lease = self.leases.pop(lease_id)
        crash_count = lease.crash_count + (crash_reason is not None)
        self.requeued_items.append(WorkItem(tile_index=lease.tile_index, crash_count=crash_count))
        self.state = "running" if self.leases else "queued"
        if crash_count >= MAX_CRASH_COUNT:
            error = InternalError(
                f"the job's worker crashed {crash_count} times in a row; "
                f"the last worker {crash_reason}"
            )
            self.mark_finished("failed", now, to_problem(error))

    def discard_progress(self, now: float) -> None:
        """Restart the job from its input, because this record is older than the job's blobs.

        Lease ids jump ahead, past any that were issued after this record was stored.
        """
        self.leases, self.requeued_items, self.stage = {}, [WorkItem()], Stage()
        self.state, self.due_time = "queued", NEVER
        self.last_lease_id = max(self.last_lease_id, int(1000 * now))

    def mark_finished(self, state: JobState, now: float, error: Problem | None = None) -> None:
        self.state, self.finished_at, self.error = state, to_datetime(now), error
        self.leases, self.requeued_items, self.stage = {}, [], Stage()

    def update_derived_fields(self, now: float, retention_seconds: float) -> None:
        """Recompute `queue_score`, `due_time` and `progress` after a transition."""
        if self._find_next_work_item() is None:
            self.queue_score = None
        elif self.requeued_items:  # these have already waited once
            self.queue_score = self.created_at.timestamp()
        elif self.queue_score is None:
            self.queue_score = now
        if self.finished_at is not None:
            self.due_time = self.finished_at.timestamp() + retention_seconds
            self.progress = 1 if self.state == "succeeded" else self.progress
        else:
            expiry_times = (lease.expiry_time for lease in self.leases.values())
            self.due_time = min(expiry_times, default=NEVER)
            self.progress = max(self.progress, min(self._compute_progress(), 0.99))

    def _compute_progress(self) -> float:
        (start, end), lease_ids = self.stage.progress_range, self.stage.tile_lease_ids
        leased_progress = sum(lease.progress for lease in self.leases.values())
        if None not in lease_ids:  # a step reports the progress of the whole job
            return max(end, leased_progress)
        completed_count = len(lease_ids) - lease_ids.count(None)
        return start + (end - start) * (completed_count + leased_progress) / len(lease_ids)
