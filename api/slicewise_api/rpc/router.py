"""Routes each call through the interceptors to its method, and serializes its messages."""

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from slicewise_api.rpc import datasets, jobs, operations, resources
from slicewise_api.rpc.call import Call, MethodTable
from slicewise_api.rpc.interceptors import apply_interceptors
from slicewise_api.telemetry import Telemetry
from slicewise_service.errors import MalformedRequestError
from slicewise_service.gateway.gateway import Gateway


async def _get_info(call: Call, _: object) -> Any:
    return (await asyncio.to_thread(call.gateway.get_info)).model_dump()


async def _get_usage(call: Call, _: object) -> Any:
    return (await asyncio.to_thread(call.gateway.get_usage, call.tenant)).model_dump()


METHODS: MethodTable = {
    **operations.METHODS,
    **jobs.METHODS,
    **datasets.METHODS,
    **resources.METHODS,
    "GetInfo": _get_info,
    "GetUsage": _get_usage,
}


class Router(grpc.GenericRpcHandler):
    def __init__(self, gateway: Gateway, telemetry: Telemetry) -> None:
        tenant_count = len(set(gateway.settings.tenant_by_key.values()))
        self._gateway, self._handler = (
            gateway,
            apply_interceptors(_invoke_method, telemetry, tenant_count),
        )
        service = operations.SERVICE
        self._methods = {f"/{service.full_name}/{m.name}": m for m in service.methods}

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        if (method := self._methods.get(handler_call_details.method)) is None:
            return None
        metadata = dict(handler_call_details.invocation_metadata)
        handle: Any = partial(self._handle_call, method, metadata)
        # Every method is registered as client-streaming. gRPC reads a unary request before it
        # calls the handler, which would be before authentication and admission.
        if method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(handle)
        return grpc.stream_unary_rpc_method_handler(handle)

    async def _handle_call(
        self, method: MethodDescriptor, metadata: dict[str, Any], request_stream: Any, context: Any
    ) -> bytes | None:
        return await self._handler(Call(self._gateway, method, metadata, request_stream, context))


async def _invoke_method(call: Call) -> bytes | None:
    method, implementation = call.method, METHODS[call.method.name]
    if method.client_streaming:
        requests = (_parse_request(method, data) async for data in call.request_stream)
        return _serialize_reply(method, await implementation(call, requests))
    if not method.server_streaming:
        return _serialize_reply(method, await implementation(call, _pop_request(call)))
    async with aclosing(implementation(call, _pop_request(call))) as replies:
        async for reply in replies:
            await call.context.write(_serialize_reply(method, reply))
    return None


def _pop_request(call: Call) -> Any:
    """Leave the method with the only reference, so that it can free the request while it waits."""
    data, call.serialized_request = call.serialized_request, b""
    return _parse_request(call.method, data)


def _parse_request(method: MethodDescriptor, data: bytes) -> Any:
    try:
        return GetMessageClass(method.input_type).FromString(data)
    except DecodeError:
        reason = f"is not a valid {method.input_type.name}"
        raise MalformedRequestError.for_field("request", reason) from None


def _serialize_reply(method: MethodDescriptor, reply: bytes | dict[str, Any]) -> bytes:
    if isinstance(reply, bytes):
        return reply
    return GetMessageClass(method.output_type)(**reply).SerializeToString()
