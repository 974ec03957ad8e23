"""Stores a request that does not run inline as a job."""

import contextlib
from typing import Any, NamedTuple

import structlog
from pydantic import BaseModel

from slicewise_service.collections.store import CollectionRepository
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.cost_model.workload import Workload
from slicewise_service.errors import StorageUnavailableError
from slicewise_service.gateway.admission import MemoryReservation
from slicewise_service.gateway.references import ReferenceLoader
from slicewise_service.jobs.inputs import build_referring_input, describe_inputs, digest_payload
from slicewise_service.jobs.lifecycle import JobManager, derive_job_id
from slicewise_service.jobs.record import JobRecord
from slicewise_service.observability.tracing import get_trace_headers
from slicewise_service.operations.operation import Operation

log = structlog.get_logger()


class CallContext(NamedTuple):
    """Everything about a call to an operation, except its request."""

    tenant: str
    operation: Operation
    request_bytes: int
    reservation: MemoryReservation
    wait_seconds: float
    idempotency_key: str | None
    cancel_on_disconnect: bool = False  # whether cancelling the call also cancels its job


class Submission(NamedTuple):
    """What a job needs of its request. It omits the task, so that the task's memory is freed."""

    #: The validated request. None if the job stores `payload`, which refers to large datasets.
    request: BaseModel | None
    #: None if a worker must validate the request.
    workload: Workload | None
    dataset_bytes: int = 0  # the size of the datasets that `request` holds
    #: Both are None unless the job must survive the deletion of a resource that it names.
    payload: Any = None
    loader: ReferenceLoader | None = None

    def add_references(
        self, operation: Operation, payload: Any, loader: ReferenceLoader
    ) -> "Submission":
        references, submission = loader.references, self._replace(payload=payload, loader=loader)
        if operation.has_side_effects:  # it keeps a copy, which later writes may read
            return submission if references.datasets else self
        if references.part_bytes:
            return submission._replace(request=None, dataset_bytes=0)
        return submission if references else self


def find_identical_job(jobs: JobManager, call: CallContext, payload: Any) -> JobRecord | None:
    """Return the job of the call's idempotency key, if it was created by exactly this request."""
    if call.idempotency_key is None:
        return None
    with contextlib.suppress(StorageUnavailableError):
        job = jobs.store.get_record(derive_job_id(call.tenant, call.idempotency_key))
        if job and job.operation == call.operation.name:
            return job if job.payload_digest == digest_payload(payload) else None
    return None


def store_job(
    jobs: JobManager, collections: CollectionRepository, call: CallContext, submission: Submission
) -> JobRecord:
    tenant, operation, key = call.tenant, call.operation, call.idempotency_key
    request, workload, _, payload, loader = submission

    def reserve_write(job: JobRecord) -> None:
        if operation.describe_write:
            scope = TenantCollections(collections, tenant, job.work_prefix)
            collection_id, added_ids = operation.describe_write(request)
            job.reserved_serial = scope.reserve_write(collection_id, added_ids, job.input_key)

    if request is None:
        assert loader
        job_input = build_referring_input(payload, loader.references)
        request_digest = key and digest_payload(payload, loader.references)
    else:
        job_input, request_digest = request.model_dump(), None
    prefixes = loader.list_pinned_prefixes() if loader and not operation.has_side_effects else []
    entries = loader.references.datasets if loader else {}
    names = {dataset_id: entry["name"] for dataset_id, entry in entries.items()}
    job = jobs.submit_job(
        tenant,
        operation.name,
        job_input,
        key,
        structlog.contextvars.get_contextvars().get("request"),
        request_digest=request_digest,
        checks_quota=not operation.frees_storage,
        before_enqueue=reserve_write,
        benefits_from_gpu=workload is not None and workload.benefits_from_gpu,
        needs_validation=workload is None,
        pinned_prefixes=prefixes,
        payload_digest=digest_payload(payload) if loader and key else None,
        inputs=describe_inputs(payload, names) if any(names.values()) else {},
        trace_headers=get_trace_headers(),
    )
    log.info("job accepted", job=job.id, operation=operation.name, tenant=tenant)
    return job
