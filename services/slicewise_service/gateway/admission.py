"""Admission control: bounds the gateway's memory by the total size of the requests it holds."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, AsyncIterator
from typing import Self

from slicewise_service.errors import LimitExceededError, RequestTimeoutError, UnavailableError
from slicewise_service.gateway.allocator import release_free_memory
from slicewise_service.settings import Settings

_MAX_UNRESERVED_BYTES = 1 << 20  # a request up to this size never waits
_ADMISSION_TIMEOUT_SECONDS = 30
_MAX_LAG_SECONDS = 60  # how far a sender may fall behind `min_upload_rate`
_MAX_DOWNLOADS = 16  # per tenant; each holds a few blocks of its result until they are read
_TRIM_DELAY_SECONDS = 1
_OVERLOAD_MESSAGE = "the gateway holds too many large requests (max_held_bytes); retry later"


async def limit_body(
    chunks: AsyncIterable[bytes], declared_size: int, settings: Settings, limit_name: str
) -> AsyncIterator[bytes]:
    """Yield `chunks`, until the body is known to exceed the setting `limit_name`, or is too slow.

    Only the time spent waiting for the sender counts towards its rate.
    """
    max_bytes, min_rate = getattr(settings, limit_name), settings.min_upload_rate
    stream, loop = aiter(chunks), asyncio.get_running_loop()
    received_bytes, timeout_seconds = 0, float(_MAX_LAG_SECONDS)
    while declared_size <= max_bytes:
        deadline = loop.time() + timeout_seconds
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(stream)
        except StopAsyncIteration:
            return
        except TimeoutError:
            reason = (
                f"timed out: it fell {_MAX_LAG_SECONDS} s behind {min_rate:,} bytes per second "
                "(min_upload_rate)"
            )
            raise RequestTimeoutError.for_field("body", reason) from None
        timeout_seconds = min(deadline - loop.time() + len(chunk) / min_rate, _MAX_LAG_SECONDS)
        if (received_bytes := received_bytes + len(chunk)) > max_bytes:
            break
        yield chunk
    reason = f"is over the limit of {max_bytes:,} bytes ({limit_name})"
    raise LimitExceededError.for_field("body", reason)


class AdmissionController:
    """The gateway's budget of `max_held_bytes`. Use it only from the event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held_bytes = Counter[str]()  # by tenant
        #: Each admits one tenant's waiting requests in order of arrival.
        self.waiter_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._download_slots = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_MAX_DOWNLOADS)
        )
        self.release_event = asyncio.Event()
        self._next_trim_time = 0.0

    def has_capacity(self, tenant: str, reserved_bytes: int, total_bytes: int) -> bool:
        """Whether a request's reservation may grow from `reserved_bytes` to `total_bytes`.

        A tenant's only large request may exceed the budget, so that any size can be admitted. It is
        refused only while other tenants hold two budgets, which no single one can.
        """
        max_bytes = self.settings.max_held_bytes
        if self.held_bytes[tenant] > reserved_bytes:
            return self.held_bytes.total() - reserved_bytes + total_bytes <= max_bytes
        other_counts = (count for name, count in self.held_bytes.items() if name != tenant)
        return sum(min(count, max_bytes) for count in other_counts) < 2 * max_bytes

    @contextlib.asynccontextmanager
    async def admit_download(self, tenant: str) -> AsyncIterator[None]:
        slots = self._download_slots[tenant]
        try:
            await asyncio.wait_for(slots.acquire(), _ADMISSION_TIMEOUT_SECONDS)
        except TimeoutError:
            message = f"the tenant has {_MAX_DOWNLOADS} downloads in progress; retry later"
            raise UnavailableError(message) from None
        try:
            yield
        finally:
            slots.release()

    def release_bytes(self, tenant: str, byte_count: int) -> None:
        self.held_bytes[tenant] -= byte_count
        self.release_event.set()
        loop = asyncio.get_running_loop()
        if loop.time() >= self._next_trim_time:
            self._next_trim_time = loop.time() + _TRIM_DELAY_SECONDS
            loop.call_at(self._next_trim_time, loop.run_in_executor, None, release_free_memory)


class MemoryReservation:
    """One request's part of the budget, which is released when its context exits."""

    def __init__(self, controller: AdmissionController, tenant: str) -> None:
        self._controller, self._tenant, self._reserved_bytes = controller, tenant, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._reserved_bytes:
            self._controller.release_bytes(self._tenant, self._reserved_bytes)
            self._reserved_bytes = 0

    def _try_reserve(self, total_bytes: int) -> bool:
        if total_bytes > max(_MAX_UNRESERVED_BYTES, self._reserved_bytes):
            if not self._controller.has_capacity(self._tenant, self._reserved_bytes, total_bytes):
                return False
            self._controller.held_bytes[self._tenant] += total_bytes - self._reserved_bytes
            self._reserved_bytes = total_bytes
        return True

    def reserve_bytes(self, total_bytes: int) -> None:
        """Reserve without waiting, for data that is already in memory and would only accumulate."""
        if not self._try_reserve(total_bytes):
            raise UnavailableError(_OVERLOAD_MESSAGE)

    async def wait_for_reservation(self, total_bytes: int) -> None:
        if total_bytes <= max(_MAX_UNRESERVED_BYTES, self._reserved_bytes):
            return
        waiter_lock = self._controller.waiter_locks[self._tenant]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ADMISSION_TIMEOUT_SECONDS), waiter_lock:
                while not self._try_reserve(total_bytes):
                    self._controller.release_event.clear()
                    await self._controller.release_event.wait()
                return
        raise UnavailableError(_OVERLOAD_MESSAGE)

    async def receive_body(self, chunks: AsyncIterable[bytes], declared_size: int) -> bytearray:
        """Read a request body into memory, within `max_body_bytes`."""
        body, settings = bytearray(), self._controller.settings
        async for chunk in limit_body(chunks, declared_size, settings, "max_body_bytes"):
            body += chunk
            if len(body) > _MAX_UNRESERVED_BYTES:
                is_declared = declared_size >= len(body)
                await self.wait_for_reservation(
                    declared_size if is_declared else settings.max_body_bytes
                )
        return body
