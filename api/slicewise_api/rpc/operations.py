"""One gRPC method per operation."""

import contextlib
from functools import partial
from typing import Any

from google.protobuf.message_factory import GetMessageClass

from slicewise.v1 import service_pb2
from slicewise_api.rpc.call import Call, MethodTable
from slicewise_api.rpc.converters import to_message_fields, to_payload
from slicewise_api.rpc.streaming import MAX_REPLY_BYTES, Fragment, count_bytes, split_message
from slicewise_service.errors import StorageUnavailableError, UnavailableError
from slicewise_service.gateway.gateway import DEFAULT_WAIT_SECONDS
from slicewise_service.gateway.submission import CallContext
from slicewise_service.operations.operation import Operation
from slicewise_service.operations.registry import OPERATIONS

SERVICE = service_pb2.DESCRIPTOR.services_by_name["Slicewise"]
#: The request fields that control the call, and are not part of the operation's request schema.
CALL_FIELDS = ("wait_seconds", "idempotency_key", "max_reply_bytes")
_DEFAULT_MAX_REPLY_BYTES = 4 << 20


def get_method_name(operation: Operation) -> str:
    return operation.name.title().replace("-", "")


async def _run_operation(operation: Operation, call: Call, request: Any) -> bytes:
    gateway = call.gateway
    descriptor = call.method.output_type
    reply_type: Any = GetMessageClass(descriptor)
    wait_seconds = call.get_wait_seconds(request, DEFAULT_WAIT_SECONDS)
    key = request.idempotency_key or None
    max_reply_bytes = request.max_reply_bytes or _DEFAULT_MAX_REPLY_BYTES

    def decode_request() -> Any:
        nonlocal request
        payload, request = to_payload(request), None
        return {name: value for name, value in payload.items() if name not in CALL_FIELDS}

    def split_reply(result: Any) -> list[Fragment]:
        fields = {"result": result, "job_id": call.job_id}
        return split_message(to_message_fields(fields, descriptor), descriptor)

    def encode_result(result: Any) -> bytes | None:
        """Return None for an oversized reply, so that the caller receives a job instead."""
        reply: bytes = reply_type(
            **to_message_fields({"result": result}, descriptor)
        ).SerializeToString()
        # A job would run the operation a second time, which must not happen to a write.
        return reply if len(reply) <= max_reply_bytes or operation.has_side_effects else None

    context = CallContext(
        call.tenant,
        operation,
        call.request_bytes,
        call.reservation,
        wait_seconds,
        key,
        cancel_on_disconnect=not key,
    )
    with call.reservation:  # released here, before a wait that may be long
        reply_or_job = await gateway.execute_operation(context, decode_request, encode_result)
    if isinstance(reply_or_job, bytes):
        return reply_or_job
    record = await gateway.wait_for_submitted_job(
        reply_or_job,
        call.clamp_to_deadline(wait_seconds),
        cancel_on_disconnect=context.cancel_on_disconnect,
    )
    call.job_id, reply = record.id, None
    if wait_seconds and record.is_finished:
        # During an outage, the caller must still receive the job's ID.
        with contextlib.suppress(StorageUnavailableError):
            fragments = await call.run_in_thread(
                lambda: split_reply(gateway.jobs.read_result(record, "lazy"))
            )
            if count_bytes(fragments) <= min(max_reply_bytes, MAX_REPLY_BYTES):
                with contextlib.suppress(UnavailableError):  # also under overload
                    reply = await call.join_fragments(fragments)
    return reply or reply_type(job=record.to_public_job().model_dump()).SerializeToString()


METHODS: MethodTable = {
    get_method_name(operation): partial(_run_operation, operation)
    for operation in OPERATIONS.values()
}
