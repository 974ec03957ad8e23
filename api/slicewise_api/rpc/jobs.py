"""The job methods."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from slicewise.v1 import flows_pb2, jobs_pb2, service_pb2
from slicewise_api.rpc.call import Call, MethodTable, require_id, stream_chunks
from slicewise_api.rpc.converters import to_message_fields, to_payload
from slicewise_api.rpc.streaming import MAX_REPLY_BYTES, Fragment, count_bytes, split_message
from slicewise_service.errors import LimitExceededError, UnavailableError
from slicewise_service.gateway.job_watcher import EventQuery
from slicewise_service.jobs.lifecycle import JobQuery
from slicewise_service.jobs.record import JobRecord
from slicewise_service.jobs.snapshots import JobSnapshots


def _bind_job_id(call: Call, request: Any) -> str:
    """Return the request's job ID, and attach it to the call's log event."""
    call.job_id = require_id(request)
    return call.job_id


async def _wait_for_job(call: Call, request: jobs_pb2.WaitRequest) -> JobRecord:
    job_id = _bind_job_id(call, request)
    return await call.gateway.watcher.wait_for_job(
        call.tenant, job_id, call.get_wait_seconds(request)
    )


async def _get_snapshots(call: Call, request: Any) -> JobSnapshots:
    job_id = _bind_job_id(call, request)
    return await asyncio.to_thread(call.gateway.get_snapshots, call.tenant, job_id)


async def get_job(call: Call, request: jobs_pb2.WaitRequest) -> Any:
    return (await _wait_for_job(call, request)).to_public_job().model_dump()


async def list_jobs(call: Call, request: jobs_pb2.ListJobsRequest) -> Any:
    query = JobQuery(**to_payload(request))
    jobs = await asyncio.to_thread(call.gateway.jobs.list_jobs, call.tenant, query)
    return {"jobs": [job.model_dump() for job in jobs]}


async def watch_job(call: Call, request: jobs_pb2.JobRequest) -> AsyncIterator[Any]:
    async for job in call.gateway.watcher.watch_job(call.tenant, _bind_job_id(call, request)):
        yield job.model_dump()
    if not job.is_finished:
        raise UnavailableError("the gateway is shutting down; the job continues, so watch it again")


async def watch_events(call: Call, request: jobs_pb2.WatchEventsRequest) -> AsyncIterator[Any]:
    query = EventQuery(**to_payload(request))
    async for event in call.gateway.watcher.watch_events(call.tenant, query):
        yield event.model_dump()
    raise UnavailableError("the gateway is shutting down; resume after the last event's id")


async def _split_result(call: Call, request: jobs_pb2.WaitRequest) -> list[Fragment]:
    record, descriptor = await _wait_for_job(call, request), service_pb2.Result.DESCRIPTOR

    def split_result() -> list[Fragment]:
        result = {record.operation.replace("-", "_"): call.gateway.jobs.read_result(record, "lazy")}
        return split_message(to_message_fields(result, descriptor), descriptor)

    return await call.run_in_thread(split_result)


async def get_result(call: Call, request: jobs_pb2.WaitRequest) -> bytes:
    fragments = await _split_result(call, request)
    if (byte_count := count_bytes(fragments)) > MAX_REPLY_BYTES:
        raise LimitExceededError(
            f"the result has {byte_count:,} bytes, over the limit of {MAX_REPLY_BYTES:,} for one "
            "message; call DownloadResult"
        )
    return await call.join_fragments(fragments)


async def download_result(call: Call, request: jobs_pb2.WaitRequest) -> AsyncIterator[Any]:
    fragments = await _split_result(call, request)
    async with call.gateway.admission.admit_download(call.tenant):
        async for chunk in stream_chunks(fragments):
            yield chunk


async def list_snapshots(call: Call, request: jobs_pb2.JobRequest) -> Any:
    snapshots = await _get_snapshots(call, request)
    snapshot_list = await asyncio.to_thread(snapshots.list_snapshots)
    return to_message_fields(snapshot_list.model_dump(), flows_pb2.SnapshotList.DESCRIPTOR)


async def get_snapshot(call: Call, request: flows_pb2.SnapshotRequest) -> Any:
    snapshots = await _get_snapshots(call, request)
    snapshot = await asyncio.to_thread(snapshots.read_snapshot, to_payload(request).get("step"))
    return to_message_fields(snapshot, flows_pb2.Snapshot.DESCRIPTOR)


async def cancel_job(call: Call, request: jobs_pb2.JobRequest) -> Any:
    job_id = _bind_job_id(call, request)
    record = await asyncio.to_thread(call.gateway.jobs.cancel_job, call.tenant, job_id)
    return record.to_public_job().model_dump()


async def delete_job(call: Call, request: jobs_pb2.JobRequest) -> Any:
    await asyncio.to_thread(call.gateway.jobs.delete_job, call.tenant, _bind_job_id(call, request))
    return {}


METHODS: MethodTable = {
    "GetJob": get_job,
    "ListJobs": list_jobs,
    "WatchJob": watch_job,
    "WatchEvents": watch_events,
    "GetResult": get_result,
    "DownloadResult": download_result,
    "ListSnapshots": list_snapshots,
    "GetSnapshot": get_snapshot,
    "CancelJob": cancel_job,
    "DeleteJob": delete_job,
}
