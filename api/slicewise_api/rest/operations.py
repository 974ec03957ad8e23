"""One POST route per operation."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from slicewise_api.rest import http_codec, openapi
from slicewise_api.rest.jobs import build_job_result_response, get_job_url
from slicewise_api.rest.json_decoding import decode_json
from slicewise_api.rest.json_encoding import build_result_response
from slicewise_service.errors import InvalidArgumentError, StorageUnavailableError
from slicewise_service.gateway.gateway import (
    DEFAULT_WAIT_SECONDS,
)
from slicewise_service.gateway.submission import CallContext
from slicewise_service.jobs.record import Job
from slicewise_service.operations.operation import Operation
from slicewise_service.operations.registry import OPERATIONS

router = APIRouter(prefix="/v1", tags=["operations"])


def _decode_request(body: bytearray, path_parameters: dict[str, str]) -> Any:
    """Decode the JSON body, and merge the path parameters into it."""
    payload = decode_json(body)
    body.clear()
    for name, value in path_parameters.items() if isinstance(payload, dict) else ():
        if payload.setdefault(name, value) != value:
            reason = f"differs from {value[:64]!r} in the path; omit it from the body"
            raise InvalidArgumentError.for_field(name, reason)
    return payload


def _create_endpoint(operation: Operation) -> Callable[[Request], Awaitable[Response]]:
    # FastAPI's body parsing takes four times as long on arrays, and blocks the event loop.
    async def handle_request(request: Request) -> Response:
        gateway, tenant = http_codec.authenticate_request(request)
        wait_seconds = http_codec.parse_wait_seconds(request, DEFAULT_WAIT_SECONDS)
        encoding = http_codec.parse_array_encoding(request)
        key = request.headers.get("idempotency-key") or None
        with gateway.create_reservation(tenant) as reservation:
            body = await reservation.receive_body(
                request.stream(), http_codec.get_declared_size(request)
            )
            response_or_job = await gateway.execute_operation(
                CallContext(tenant, operation, len(body), reservation, wait_seconds, key),
                partial(_decode_request, body, request.path_params),
                partial(build_result_response, encoding=encoding),
            )
        if isinstance(response_or_job, Response):
            return response_or_job
        record = await gateway.wait_for_submitted_job(
            response_or_job, wait_seconds, cancel_on_disconnect=False
        )
        if wait_seconds and record.is_finished:
            # During an outage, the caller must still receive the job's ID.
            with contextlib.suppress(StorageUnavailableError):
                return await build_job_result_response(gateway, record, encoding)
        headers = {"Location": get_job_url(record.id)}
        return Response(record.to_public_job().model_dump_json(), 202, headers, "application/json")

    return handle_request


def add_fast_path(app: FastAPI) -> ASGIApp:
    """Dispatch the operations without path parameters directly, and all else to `app`.

    Operations need none of FastAPI's layers, which would add 20% to a small request's latency.
    """
    static_routes = {
        route.path: route
        for route in router.routes
        if isinstance(route, APIRoute) and not route.param_convertors
    }

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (route := static_routes.get(scope["path"])):
            scope.update(app=app, route=route)
            response = await route.endpoint(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch_request


for _operation in OPERATIONS.values():
    router.add_api_route(
        f"/{_operation.route or _operation.name}",
        _create_endpoint(_operation),
        methods=["POST"],
        name=_operation.name,
        operation_id=_operation.name.replace("-", "_"),
        summary=_operation.summary,
        responses={202: {"model": Job, "description": "The job, if the wait elapsed first"}},
        openapi_extra=openapi.describe_operation(_operation),
    )
