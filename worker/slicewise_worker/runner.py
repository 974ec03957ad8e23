"""Runs one work item at a time: acquires its lease, computes it, and commits its output."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, Self, cast

import structlog
import torch
from opentelemetry.trace import SpanKind, StatusCode

import slicewise
from slicewise import InputError
from slicewise_service.collections.store import CollectionRepository
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.cpu_quota import apply_cpu_quota
from slicewise_service.errors import (
    InternalError,
    ServiceError,
    to_service_error,
)
from slicewise_service.jobs.inputs import restore_input
from slicewise_service.jobs.leases import LeaseHandle, acquire_next_lease, requeue_worker_items
from slicewise_service.jobs.lifecycle import JobManager
from slicewise_service.jobs.record import JobRecord
from slicewise_service.jobs.snapshots import JobSnapshots
from slicewise_service.jobs.worker_registry import DeviceInfo
from slicewise_service.observability.tracing import configure_tracing, continue_trace
from slicewise_service.operations.operation import prepare_task
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.model_repository import ModelRepository
from slicewise_service.tasks.task import Checkpoint, ExecutionContext, StepContext, Task
from slicewise_worker import gpu
from slicewise_worker.heartbeat import start_heartbeat
from slicewise_worker.retries import RetryingBlobStore, retry_on_outage
from slicewise_worker.watchdog import LeaseLostError, Watchdog

_MAX_CONCURRENT_READS = 8

#: Commits a work item's output, given the seconds that the item took.
type _Commit = Callable[[float], None]

log = structlog.get_logger()


@dataclass
class _CachedTask:
    """The task of the most recent job, whose next work item usually goes to the same worker."""

    blob_prefix: str
    device: str
    task: Task
    checkpoint_lease_id: int | None = None
    state: Any = None


class _StaleRecordError(Exception):
    """The record refers to a deleted checkpoint or tile, as after a rollback of the job store."""


class Runner:
    def __init__(self, jobs: JobManager, name: str) -> None:
        self.jobs, self.name = jobs, name
        self.gpu: DeviceInfo | None = None
        self._cached_task: _CachedTask | None = None
        self._retrying_blobs = RetryingBlobStore(jobs.blobs)
        self._blobs = cast(BlobStore, self._retrying_blobs)
        self._collections = CollectionRepository(self._blobs, jobs.settings)

    def initialize_process(self, thread_count: int | None, device: str) -> Self:
        """Set up this process's threads, kernels and device, and register it as a worker."""
        apply_cpu_quota()
        configure_tracing()
        if thread_count:
            torch.set_num_threads(thread_count)
        structlog.contextvars.bind_contextvars(worker=self.name)
        slicewise.warm_up()  # so that no job uses a fallback kernel, which rounds differently
        self.gpu = gpu.open_gpu(device)
        start_heartbeat(self.jobs, self.name, self.gpu)
        device = device if self.gpu else "cpu"
        log.info("worker ready", pid=os.getpid(), device=device, threads=torch.get_num_threads())
        return self

    def run_next_work_item(self) -> bool:
        """Run the next work item in the queue. Return False if there is none."""
        lease = acquire_next_lease(self.jobs, self.name, self.gpu.device if self.gpu else None)
        if lease is None:
            return False
        job = lease.job
        with continue_trace(
            f"{job.operation} work item", job.trace_headers, SpanKind.CONSUMER
        ) as span:
            span.set_attributes({"slicewise.job": job.id, "slicewise.worker": self.name})
            if not self._run_work_item(lease):
                span.set_status(StatusCode.ERROR)
        return True

    def _run_work_item(self, lease: LeaseHandle) -> bool:
        """Return False if the item has failed its job."""
        job = lease.job
        item_log = log.bind(
            job=job.id, request=job.request_id, operation=job.operation, tile=lease.tile_index
        )
        # If storage refuses to record the outcome, the lease expires, and the item runs again.
        with Watchdog(lease) as watchdog, suppress(InternalError):
            try:
                commit = self._compute_with_cpu_fallback(lease, watchdog)
                watchdog.is_computing = False
                retry_on_outage(partial(commit, watchdog.elapsed_seconds), watchdog)
                item_log.info("work item completed", seconds=round(watchdog.elapsed_seconds, 4))
            except LeaseLostError:
                self._cached_task = None
                item_log.info("work item dropped: job cancelled or lease revoked")
            except _StaleRecordError:
                self._cached_task, watchdog.is_computing = None, False
                item_log.warning("job restarted: its record is older than its blobs")
                retry_on_outage(lease.restart_job, watchdog)
            except Exception as error:  # noqa: BLE001  (any exception must fail the job)
                self._cached_task, watchdog.is_computing = None, False
                job_error = to_service_error(error)
                item_log.warning("work item failed", cause=str(error), exc_info=job_error is None)
                job_error = job_error or InternalError(
                    f"the job failed with {type(error).__name__}; see the worker's log for details"
                )
                retry_on_outage(partial(lease.fail_job, job_error), watchdog)
                del job_error  # its traceback refers to this frame, and so to the task's memory
                return False
            finally:
                lease.charge_tenant(watchdog.elapsed_seconds)
        return True

    def _compute_with_cpu_fallback(self, lease: LeaseHandle, watchdog: Watchdog) -> _Commit:
        """Compute on the job's device. A GPU failure never fails the job."""
        if (device := lease.job.device or "cpu") != "cpu":
            try:
                return self._compute_work_item(lease, watchdog, device)
            except (LeaseLostError, _StaleRecordError, InputError, ServiceError):
                raise
            except Exception:
                log.exception("work item failed on the GPU", job=lease.job.id, device=device)
            self._cached_task = None
            if not gpu.is_device_responsive(device):
                requeue_worker_items(self.jobs, self.name, "had an unresponsive GPU")
                os._exit(1)  # only a new process gets a new CUDA context
            retry_on_outage(lease.fall_back_to_cpu, watchdog)
        return self._compute_work_item(lease, watchdog, "cpu")

    def _compute_work_item(self, lease: LeaseHandle, watchdog: Watchdog, device: str) -> _Commit:
        self._retrying_blobs.watchdog = watchdog
        job = lease.job
        cached = self._load_task(lease, watchdog, device)
        if lease.tile_index is not None:
            output = cached.task.run_tile(cached.state, lease.tile_index, watchdog.report_progress)
            return partial(lease.commit_tile, output)
        context = StepContext(
            watchdog.report_progress,
            lease.report_value,
            snapshots := JobSnapshots(self._blobs, job),
            partial(self._save_model, job),
            accepts_lazy_arrays=True,
        )
        tiles = _TileOutputs(job, partial(self._read_work_blob, watchdog=watchdog))
        outcome = cached.task.run_step(cached.state, tiles, context)
        lease.snapshot_bytes = snapshots.written_bytes
        if isinstance(outcome, Checkpoint):
            return partial(lease.commit_checkpoint, outcome)
        self._cached_task = None
        return partial(lease.commit_result, outcome.model_dump())

    def _load_task(self, lease: LeaseHandle, watchdog: Watchdog, device: str) -> _CachedTask:
        """Return the job's task and its current checkpoint, from the cache if possible."""
        job = lease.job
        cached, checkpoint_lease_id = self._cached_task, job.stage.checkpoint_lease_id
        if (
            cached is None
            or checkpoint_lease_id is None
            or (cached.blob_prefix, cached.device) != (job.blob_prefix, device)
        ):
            self._cached_task = cached = None  # frees the previous input before the next is read
            task = self._create_task(lease, watchdog, device)
            self._cached_task = cached = _CachedTask(job.blob_prefix, device, task)
        if checkpoint_lease_id is not None and cached.checkpoint_lease_id != checkpoint_lease_id:
            state = self._read_work_blob(job.get_checkpoint_key(checkpoint_lease_id), watchdog)
            cached.checkpoint_lease_id, cached.state = checkpoint_lease_id, state
        return cached

    def _create_task(self, lease: LeaseHandle, watchdog: Watchdog, device: str) -> Task:
        job, settings = lease.job, self.jobs.settings
        collections = TenantCollections(
            self._collections, job.tenant, job.work_prefix, job.reserved_serial
        )
        context, operation = (
            ExecutionContext(settings, device, collections),
            OPERATIONS[job.operation],
        )
        max_bytes = settings.max_memory_bytes if job.needs_validation else sys.maxsize
        payload, resolver = restore_input(self._blobs, self._read_input(job), operation, max_bytes)
        task = prepare_task(
            operation, payload, context, resolver, check_limits=job.needs_validation
        ).task
        if job.needs_validation:
            benefits = task.workload.benefits_from_gpu
            complete = partial(lease.complete_validation, benefits_from_gpu=benefits)
            if not retry_on_outage(complete, watchdog):
                raise LeaseLostError
        return task

    def _read_input(self, job: JobRecord) -> Any:
        try:
            return self._blobs.read_blob(job.input_key)
        except FileNotFoundError:
            raise InternalError(
                "a worker cannot find the job's input; "
                "every process must have the same data_dir, or the same s3_url"
            ) from None

    def _read_work_blob(self, key: str, watchdog: Watchdog) -> Any:
        """Read a checkpoint or a tile."""
        try:
            return retry_on_outage(partial(self.jobs.blobs.read_blob, key), watchdog)
        except FileNotFoundError:
            raise _StaleRecordError from None

    def _save_model(self, job: JobRecord, content: Any) -> str:
        # The id is derived from the job, so that a repeated step does not store a second model.
        models = ModelRepository(self._blobs)
        return models.add_model(job.tenant, job.nonce, job.operation, job.id, content, job.inputs)


class _TileOutputs(Sequence[Any]):
    """Reads each tile when it is needed, so that a step never holds all of them."""

    def __init__(self, job: JobRecord, read_blob: Callable[[str], Any]) -> None:
        self._keys, self._read_blob = (
            list(map(job.get_tile_key, job.stage.tile_lease_ids)),
            read_blob,
        )

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        return self._read_blob(self._keys[index])

    def __iter__(self) -> Iterator[Any]:
        # A thousand sequential reads from S3 would take longer than the job itself.
        with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as executor:
            for keys in batched(self._keys, 2 * _MAX_CONCURRENT_READS):
                yield from executor.map(self._read_blob, keys)
