"""Server-sent events: the changes of one job, and all of a tenant's finished jobs."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from slicewise_api.rest import openapi
from slicewise_api.rest.http_codec import authenticate_request
from slicewise_service.errors import ServiceError
from slicewise_service.gateway.job_watcher import EventQuery
from slicewise_service.problem_details import to_problem

router = APIRouter(prefix="/v1", tags=["jobs"])

_ROUTE_OPTIONS: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {200: {"content": {"text/event-stream": {}}}},
}


async def _start_stream(events: AsyncIterator[str]) -> Response:
    first_event = await anext(events, "")  # so that an unknown job or an outage has its HTTP status

    async def iterate_events() -> AsyncIterator[str]:
        yield first_event
        try:
            async for event in events:
                yield event
        except ServiceError as error:
            yield f"event: problem\ndata: {to_problem(error).model_dump_json()}\n\n"

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(iterate_events(), media_type="text/event-stream", headers=headers)


@router.get(
    "/jobs/{job_id}/events",
    summary="Stream the job's changes as server-sent events, until it has finished",
    **_ROUTE_OPTIONS,
)
async def watch_job(request: Request, job_id: str) -> Response:
    gateway, tenant = authenticate_request(request)
    jobs = gateway.watcher.watch_job(tenant, job_id)
    return await _start_stream(f"data: {job.model_dump_json()}\n\n" async for job in jobs)


@router.get(
    "/events",
    summary="Stream each of the tenant's jobs as a server-sent event when it finishes",
    openapi_extra={"parameters": [openapi.LAST_EVENT_ID_HEADER]},
    **_ROUTE_OPTIONS,
)
async def watch_events(request: Request, query: Annotated[EventQuery, Query()]) -> Response:
    gateway, tenant = authenticate_request(request)
    # A browser that reconnects sends the same URL, with its position in the header.
    query = EventQuery(after=request.headers.get("last-event-id") or query.after)
    # An event without data sets the position, and is not delivered to a listener.
    return await _start_stream(
        f"id: {event.id}\n" + (f"data: {event.job.model_dump_json()}\n\n" if event.job else "\n")
        async for event in gateway.watcher.watch_events(tenant, query)
    )
