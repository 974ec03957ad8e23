"""Protocol-independent request handling: validate a request, then run it inline or as a job."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NoReturn

from pydantic import BaseModel, Field, ValidationError

import slicewise
from slicewise import InputError
from slicewise.backends import is_compiling_in_background
from slicewise.spaces import SPACES
from slicewise_service.collections.store import CollectionRepository
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.datasets.store import DatasetRepository
from slicewise_service.errors import NotFoundError, StorageUnavailableError
from slicewise_service.gateway.admission import AdmissionController, MemoryReservation
from slicewise_service.gateway.auth import Authenticator
from slicewise_service.gateway.job_watcher import JobWatcher
from slicewise_service.gateway.references import ReferenceLoader, ValidationDeferredError
from slicewise_service.gateway.submission import (
    CallContext,
    Submission,
    find_identical_job,
    store_job,
)
from slicewise_service.gateway.thread_pools import ThreadPools
from slicewise_service.gateway.uploads import UploadReceiver
from slicewise_service.jobs.lifecycle import JobManager
from slicewise_service.jobs.quota import Usage
from slicewise_service.jobs.record import JobRecord
from slicewise_service.jobs.snapshots import JobSnapshots
from slicewise_service.jobs.worker_registry import Crew, list_worker_groups
from slicewise_service.operations.operation import prepare_task
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.schemas.resolver import ReferenceResolver
from slicewise_service.settings import Limits
from slicewise_service.storage.model_repository import ModelRepository
from slicewise_service.tasks.task import ExecutionContext, StepContext, Task, run_in_process

DEFAULT_WAIT_SECONDS = 10.0
# A request within both limits runs on the event loop. A thread would add a third to its latency.
_MAX_EVENT_LOOP_BYTES, _MAX_EVENT_LOOP_SECONDS = 16 << 10, 1e-3


class Info(BaseModel):
    """The service's version, capabilities and limits."""

    version: str = Field(description="The version of slicewise.")
    mode: Literal["embedded", "distributed"] = Field(description="How the service runs jobs.")
    operations: list[str] = Field(description="The names of the operations.")
    spaces: list[str] = Field(description="The kinds of space.")
    text_models: list[str] = Field(description="The allowed text models; the first is the default.")
    sentence_models: list[str] = Field(description="The allowed sentence models.")
    devices: list[Crew] = Field(
        description="The live workers, by device. Empty while the job store is unavailable."
    )
    limits: Limits = Field(description="The limits on each request and tenant.")


class _WouldBlockError(Exception):
    """The request refers to a stored resource, which must not be loaded on the event loop."""


def _raise_would_block(_: str) -> NoReturn:
    raise _WouldBlockError


class _DeadlineExceededError(Exception):
    """An inline task has far exceeded its estimate, and must restart as a job."""


def _check_deadline(deadline: float, _: float) -> None:
    if time.monotonic() > deadline:
        raise _DeadlineExceededError


class Gateway:
    def __init__(self, jobs: JobManager) -> None:
        self.jobs = jobs
        self.settings = jobs.settings
        self.datasets = DatasetRepository(jobs.blobs, jobs.store)
        self.models = ModelRepository(jobs.blobs)
        self.collections = CollectionRepository(jobs.blobs, jobs.settings)
        self.watcher, self.threads = JobWatcher(jobs), ThreadPools()
        self.uploads = UploadReceiver(jobs, self.threads)
        self.admission = AdmissionController(jobs.settings)
        self._authenticator = Authenticator(jobs.settings.tenant_by_key)

    def get_info(self) -> Info:
        devices = []
        with contextlib.suppress(StorageUnavailableError):
            devices = list_worker_groups(self.jobs.store)
        return Info(
            devices=devices,
            version=slicewise.__version__,
            mode="embedded" if self.settings.redis_url is None else "distributed",
            operations=list(OPERATIONS),
            spaces=list(SPACES),
            text_models=list(self.settings.text_model_by_name),
            sentence_models=list(self.settings.sentence_model_by_name),
            limits=Limits(**self.settings.model_dump(include=set(Limits.model_fields))),
        )

    def check_ready(self) -> None:
        """Raise StorageUnavailableError unless the job store and the blob store can take a job."""
        self.jobs.store.check_ready()
        self.jobs.blobs.list_keys("ready")

    def authenticate_tenant(self, authorization: str | None) -> str:
        return self._authenticator.authenticate_tenant(authorization)

    def get_usage(self, tenant: str) -> Usage:
        return Usage(
            **self.jobs.quota.measure_usage(tenant),
            max_storage_bytes=self.settings.max_storage_bytes,
            open_jobs=self.jobs.store.count_open_jobs(tenant),
            max_open_jobs=self.settings.max_open_jobs,
        )

    def create_reservation(self, tenant: str) -> MemoryReservation:
        return MemoryReservation(self.admission, tenant)

    async def execute_operation[Response](
        self, call: CallContext, decode: Callable[[], Any], encode: Callable[[Any], Response | None]
    ) -> Response | JobRecord:
        """Run a request inline if it is cheap, and otherwise submit it as a job.

        Args:
            call: The tenant, the operation and the call's options.
            decode: Returns the request's payload. It is called once, and should free the encoded
                request.
            encode: Converts a result to a response, or returns None if the result is too large to
                return inline.

        Returns:
            The response, or the record of the job.
        """
        outcome: Response | JobRecord | Submission | None = None
        # While kernels are compiling, the estimate does not bound how long the loop would block.
        if (
            call.request_bytes <= _MAX_EVENT_LOOP_BYTES
            and not call.operation.has_side_effects
            and not is_compiling_in_background()
        ):
            decode = cache(decode)  # a thread may have to validate the payload again
            with contextlib.suppress(_WouldBlockError):
                validated, task = self._validate_request(call, decode(), None)
                run_inline = partial(self._try_run_inline, call, encode, validated, task)
                workload = task.workload
                if workload.seconds <= _MAX_EVENT_LOOP_SECONDS and not workload.is_open_ended:
                    outcome = run_inline()
                else:
                    outcome = await self.threads.run_for_tenant(call.tenant, run_inline)
        if outcome is None:
            process = partial(self._process_request, call, decode, encode)
            outcome = await self.threads.run_for_tenant(call.tenant, process)
        if isinstance(outcome, Submission):
            return await self._submit_job(call, outcome)
        return outcome

    def _process_request[Response](
        self, call: CallContext, decode: Callable[[], Any], encode: Callable[[Any], Response | None]
    ) -> Response | JobRecord | Submission:
        operation, settings, payload = call.operation, self.settings, decode()
        # The gateway orders a write among others by its documents, so it must read them.
        max_part_bytes = math.inf if operation.has_side_effects else settings.max_body_bytes
        loader = ReferenceLoader(
            call.tenant, self.datasets, self.models, self.collections, max_part_bytes
        )
        try:
            try:
                validated, task = self._validate_request(call, payload, loader)
            except ValidationDeferredError:
                loader.record_all(operation, payload, settings.max_memory_bytes)
                return Submission(None, None, 0, payload, loader)
        except (ValidationError, InputError, NotFoundError):
            # A resource that the request names may have been deleted since its first attempt.
            if job := find_identical_job(self.jobs, call, payload):
                return job
            raise
        validated = validated.add_references(operation, payload, loader)
        del payload  # decoded JSON can be several times larger than the validated arrays
        return self._try_run_inline(call, encode, validated, task)

    def _validate_request(
        self, call: CallContext, payload: Any, loader: ReferenceLoader | None
    ) -> tuple[Submission, Task]:
        """Without a `loader`, a reference to a stored resource raises `_WouldBlockError`."""
        resolver = ReferenceResolver(
            self.settings.max_memory_bytes,
            loader.load_dataset if loader else _raise_would_block,
            loader.load_model if loader else _raise_would_block,
            loader.describe_collection if loader else _raise_would_block,
        )
        collections = TenantCollections(self.collections, call.tenant)
        context = ExecutionContext(self.settings, "cpu", collections)
        request, task = prepare_task(call.operation, payload, context, resolver)
        return Submission(request, task.workload, resolver.loaded_bytes), task

    def _try_run_inline[Response](
        self,
        call: CallContext,
        encode: Callable[[Any], Response | None],
        validated: Submission,
        task: Task,
    ) -> Response | Submission:
        """Return the response, or `validated` if the request must run as a job."""
        workload, operation = task.workload, call.operation
        max_seconds = min(call.wait_seconds, self.settings.inline_seconds)
        # Only a job records its idempotency key.
        is_idempotent_write = call.idempotency_key and operation.has_side_effects
        if workload.seconds > max_seconds or workload.requires_job or is_idempotent_write:
            return validated
        if operation.has_side_effects and not operation.frees_storage:
            self.jobs.quota.charge_bytes(call.tenant, call.request_bytes + validated.dataset_bytes)
        on_progress = None
        if workload.is_open_ended:
            on_progress = partial(_check_deadline, time.monotonic() + 4 * max_seconds)
        try:
            response = encode(run_in_process(task, StepContext(on_progress)).model_dump())
        except _DeadlineExceededError:
            return validated
        return validated if response is None else response

    async def _submit_job(self, call: CallContext, validated: Submission) -> JobRecord:
        call.reservation.reserve_bytes(call.request_bytes + validated.dataset_bytes)

        def cancel_if_submitted(future: asyncio.Future[JobRecord]) -> None:
            if not future.cancelled() and not future.exception():
                self._cancel_abandoned_job(future.result())

        store = partial(store_job, self.jobs, self.collections, call, validated)
        submission = asyncio.create_task(asyncio.to_thread(store))
        try:
            return await asyncio.shield(submission)
        except asyncio.CancelledError:
            if call.cancel_on_disconnect:
                submission.add_done_callback(cancel_if_submitted)
            raise

    async def wait_for_submitted_job(
        self, job: JobRecord, timeout_seconds: float, *, cancel_on_disconnect: bool
    ) -> JobRecord:
        """Wait for a new job. If the store fails, return `job`, so that the caller has its id."""
        if not timeout_seconds:
            return job
        try:
            return await self.watcher.wait_for_job(job.tenant, job.id, timeout_seconds)
        except StorageUnavailableError:
            return job
        except asyncio.CancelledError:
            if cancel_on_disconnect:
                self._cancel_abandoned_job(job)
            raise

    def _cancel_abandoned_job(self, job: JobRecord) -> None:
        if not self.watcher.is_closing:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, self.jobs.cancel_job, job.tenant, job.id)

    def get_snapshots(self, tenant: str, job_id: str) -> JobSnapshots:
        return JobSnapshots(self.jobs.blobs, self.jobs.get_job(tenant, job_id))
