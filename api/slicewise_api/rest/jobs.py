"""The job routes."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from slicewise_api.rest import openapi
from slicewise_api.rest.downloads import limit_download
from slicewise_api.rest.http_codec import (
    authenticate_request,
    build_error_response,
    get_gateway,
    parse_array_encoding,
    parse_wait_seconds,
)
from slicewise_api.rest.json_encoding import ArrayEncoding, build_result_response
from slicewise_service.errors import InvalidArgumentError, ServiceError, StorageUnavailableError
from slicewise_service.gateway.gateway import Gateway
from slicewise_service.jobs.lifecycle import JobQuery
from slicewise_service.jobs.record import Job, JobRecord
from slicewise_service.jobs.snapshots import SnapshotList
from slicewise_service.tasks.iterative import Snapshot

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


class JobList(BaseModel):
    jobs: list[Job]


def get_job_url(job_id: str) -> str:
    return f"/v1/jobs/{job_id}"


async def build_job_result_response(
    gateway: Gateway, record: JobRecord, encoding: ArrayEncoding
) -> Response:
    """Return the job's result or its error. Content-Location marks either as the job's."""
    try:
        response = await gateway.threads.run_for_tenant(
            record.tenant,
            lambda: build_result_response(gateway.jobs.read_result(record, "lazy"), encoding),
        )
    except StorageUnavailableError:
        raise
    except ServiceError as error:
        response = build_error_response(error)
    response.headers["Content-Location"] = f"{get_job_url(record.id)}/result"
    return limit_download(response, gateway, record.tenant)


async def wait_for_job(request: Request, job_id: str) -> JobRecord:
    """Return the job once it has finished, or once the Prefer header's wait has elapsed."""
    gateway, tenant = authenticate_request(request)
    return await gateway.watcher.wait_for_job(tenant, job_id, parse_wait_seconds(request))


@router.get("", summary="List the jobs, newest first")
def list_jobs(request: Request, query: Annotated[JobQuery, Query()]) -> JobList:
    gateway, tenant = authenticate_request(request)
    return JobList(jobs=gateway.jobs.list_jobs(tenant, query))


@router.get("/{job_id}", summary="Get a job", openapi_extra={"parameters": [openapi.PREFER_HEADER]})
async def get_job(request: Request, job_id: str) -> Job:
    return (await wait_for_job(request, job_id)).to_public_job()


@router.get(
    "/{job_id}/result",
    summary="Get a job's result, or the error that it failed with",
    openapi_extra={"parameters": [openapi.PREFER_HEADER, openapi.ARRAYS_PARAMETER]},
)
async def get_result(request: Request, job_id: str) -> Response:
    encoding, record = parse_array_encoding(request), await wait_for_job(request, job_id)
    return await build_job_result_response(get_gateway(request), record, encoding)


@router.get(
    "/{job_id}/snapshots",
    summary="List the snapshot steps and the objective values of a flow or a barycenter",
    openapi_extra=openapi.describe_array_response(SnapshotList),
)
def list_snapshots(request: Request, job_id: str) -> Response:
    gateway, tenant = authenticate_request(request)
    snapshot_list = gateway.get_snapshots(tenant, job_id).list_snapshots()
    return build_result_response(snapshot_list.model_dump(), parse_array_encoding(request))


@router.get(
    "/{job_id}/snapshots/{step}",
    summary="Get the snapshot at a step, or the latest",
    openapi_extra=openapi.describe_array_response(Snapshot),
)
def get_snapshot(request: Request, job_id: str, step: str) -> Response:
    if step != "latest" and not re.fullmatch("[0-9]{1,12}", step):
        reason = f"must be a step number or 'latest', got {step[:64]!r}"
        raise InvalidArgumentError.for_field("step", reason)
    gateway, tenant = authenticate_request(request)
    snapshots = gateway.get_snapshots(tenant, job_id)
    snapshot = snapshots.read_snapshot(None if step == "latest" else int(step))
    return build_result_response(snapshot, parse_array_encoding(request))


@router.post("/{job_id}/cancel", summary="Cancel a job, unless it has finished")
def cancel_job(request: Request, job_id: str) -> Job:
    gateway, tenant = authenticate_request(request)
    return gateway.jobs.cancel_job(tenant, job_id).to_public_job()


@router.delete("/{job_id}", status_code=204, summary="Cancel a job, and delete it with its result")
def delete_job(request: Request, job_id: str) -> None:
    gateway, tenant = authenticate_request(request)
    gateway.jobs.delete_job(tenant, job_id)
