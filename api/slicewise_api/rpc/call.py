"""The state of one gRPC call, which the interceptors and the method share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor

from slicewise_api.rpc.streaming import Fragment, count_bytes, iterate_chunks
from slicewise_service.errors import InvalidArgumentError
from slicewise_service.gateway.admission import MemoryReservation
from slicewise_service.gateway.gateway import Gateway

#: Implementations by method name. Each takes a `Call` and the request, or an iterator of requests.
#: It returns the reply as a dict of fields or as serialized bytes, or yields such replies.
type MethodTable = dict[str, Callable[..., Any]]


@dataclass
class Call:
    gateway: Gateway
    method: MethodDescriptor
    metadata: dict[str, Any]
    request_stream: AsyncIterator[bytes]
    context: grpc.aio.ServicerContext[bytes, bytes]
    #: Set by the authentication interceptor.
    tenant: str = field(init=False)
    #: Set by the admission interceptor. The last two apply to a method with a single request.
    reservation: MemoryReservation = field(init=False)
    serialized_request: bytes = b""
    request_bytes: int = 0
    #: For the log. The error interceptor sets the status of a call that is not cancelled.
    status_code: grpc.StatusCode = grpc.StatusCode.CANCELLED
    job_id: str | None = None

    async def run_in_thread[Result](self, function: Callable[[], Result]) -> Result:
        return await self.gateway.threads.run_for_tenant(self.tenant, function)

    async def join_fragments(self, fragments: list[Fragment]) -> bytes:
        """Load a reply that is sent as one message, within the gateway's memory budget."""
        await self.reservation.wait_for_reservation(count_bytes(fragments))
        return await self.run_in_thread(lambda: b"".join(iterate_chunks(fragments)))

    def get_wait_seconds(self, request: Any, default: float = 0) -> float:
        """Return how long to wait for a job: the request's `wait_seconds`, within the deadline."""
        seconds = request.wait_seconds if request.HasField("wait_seconds") else default
        if not seconds >= 0:
            reason = f"must be at least 0, got {seconds}"
            raise InvalidArgumentError.for_field("wait_seconds", reason)
        return self.clamp_to_deadline(seconds)

    def clamp_to_deadline(self, wait_seconds: float) -> float:
        """Shorten a wait, so that the reply can be sent before the call's deadline."""
        if (remaining := self.context.time_remaining()) is not None:
            wait_seconds = min(wait_seconds, max(0.8 * remaining, remaining - 1, 0))
        return float(min(wait_seconds, self.gateway.settings.max_wait_seconds))


def require_id(request: Any) -> str:
    if not request.id:
        raise InvalidArgumentError.for_field("id", "is required")
    return str(request.id)


async def stream_chunks(fragments: list[Fragment]) -> AsyncIterator[dict[str, bytes]]:
    """Yield `Chunk` messages, each read from storage when the previous one has been sent."""
    chunks = iterate_chunks(fragments)
    while data := await asyncio.to_thread(next, chunks, b""):
        yield {"data": data}
