"""Limits a tenant's concurrent reads, because a message's size is unknown until it is in memory."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

from slicewise_api.rpc.call import Call
from slicewise_service.errors import MalformedRequestError

_TOTAL_SLOTS, _MIN_TENANT_SLOTS = 4, 2
_SLOT_TIMEOUT_SECONDS = 2
_LARGE_MESSAGE_BYTES = 16 << 20
_SERIAL_SECONDS = 5  # for this long after a large message, messages are read one at a time


class MessageReader:
    def __init__(self, tenant_count: int) -> None:
        slot_count = max(_TOTAL_SLOTS // max(tenant_count, 1), _MIN_TENANT_SLOTS)
        self._slots, self._serial_slot = (
            asyncio.Semaphore(slot_count),
            asyncio.Semaphore(),
        )
        self._serial_deadline = 0.0

    async def read_message(self, call: Call) -> bytes:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(_hold_slot(self._slots))
            if time.monotonic() < self._serial_deadline:
                await stack.enter_async_context(_hold_slot(self._serial_slot))
            data = await call.context.read()
        if not isinstance(data, bytes):
            raise MalformedRequestError.for_field("request", "is missing")
        if len(data) >= _LARGE_MESSAGE_BYTES:
            self._serial_deadline = time.monotonic() + _SERIAL_SECONDS
        return data


@asynccontextmanager
async def _hold_slot(slots: asyncio.Semaphore) -> AsyncIterator[None]:
    """Release the slot after a timeout, so that a slow sender cannot block others for long."""
    await slots.acquire()
    release_once = cache(slots.release)
    timer = asyncio.get_running_loop().call_later(_SLOT_TIMEOUT_SECONDS, release_once)
    try:
        yield
    finally:
        timer.cancel()
        release_once()
