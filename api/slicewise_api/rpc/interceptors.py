"""The interceptors of every call: telemetry, errors, authentication and admission.

Each wraps a handler of `Call`. A `grpc.aio.ServerInterceptor` would need context variables to pass
the tenant and the reservation to a method, and would also apply to health checks and reflection.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import grpc

from slicewise_api.rpc.call import Call
from slicewise_api.rpc.message_reader import MessageReader
from slicewise_api.rpc.status import to_grpc_status
from slicewise_api.telemetry import REQUEST_ID_HEADER, Telemetry
from slicewise_service.errors import to_public_error

#: Returns the serialized reply, or None after it has written a stream of replies.
type Handler = Callable[[Call], Awaitable[bytes | None]]


def apply_interceptors(handler: Handler, telemetry: Telemetry, tenant_count: int) -> Handler:
    outermost_first = (
        partial(record_telemetry, telemetry),
        translate_errors,
        authenticate_call,
        partial(admit_request, defaultdict(partial(MessageReader, tenant_count))),
    )
    for interceptor in reversed(outermost_first):
        handler = partial(interceptor, handler)
    return handler


async def record_telemetry(telemetry: Telemetry, handler: Handler, call: Call) -> bytes | None:
    """Assign the call an ID, and record its log event and metrics."""
    with telemetry.record_request("grpc", call.metadata) as request:
        try:
            call.context.set_trailing_metadata(((REQUEST_ID_HEADER, request.request_id),))
            return await handler(call)
        finally:
            request.route, request.status = call.method.name, call.status_code.name
            request.job_id = call.job_id


async def translate_errors(handler: Handler, call: Call) -> bytes | None:
    """Convert an exception to a gRPC status."""
    try:
        reply = await handler(call)
    except grpc.aio.BaseError:  # the caller disconnected while a reply was being written
        return None
    except Exception as error:  # noqa: BLE001  (to_public_error logs an unexpected one)
        status = to_grpc_status(to_public_error(error))
    else:
        call.status_code = grpc.StatusCode.OK
        return reply
    # gRPC retains the exception that `abort` raises. Inside the except block, that exception would
    # in turn retain the original error, and through its traceback the request.
    call.status_code = status.code
    metadata = (*status.trailing_metadata, *call.context.trailing_metadata())
    await call.context.abort(status.code, status.details, metadata)
    return None


async def authenticate_call(handler: Handler, call: Call) -> bytes | None:
    """Identify the tenant, before any of the request is read."""
    call.tenant = call.gateway.authenticate_tenant(call.metadata.get("authorization"))
    return await handler(call)


async def admit_request(
    readers: Mapping[str, MessageReader], handler: Handler, call: Call
) -> bytes | None:
    """Read a single request, and reserve memory for it. An upload reserves once it is on disk."""
    with call.gateway.create_reservation(call.tenant) as call.reservation:
        try:
            if not call.method.client_streaming:
                call.serialized_request = await readers[call.tenant].read_message(call)
                call.request_bytes = len(call.serialized_request)
                call.reservation.reserve_bytes(call.request_bytes)
            return await handler(call)
        finally:
            call.serialized_request = b""  # the traceback of an aborted call retains `call`
