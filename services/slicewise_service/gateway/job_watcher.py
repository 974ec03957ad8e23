"""Waits for jobs and streams their changes. Concurrent callers share their reads of the store."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence

from pydantic import BaseModel, Field

from slicewise_service.errors import StorageUnavailableError
from slicewise_service.jobs.lifecycle import JobManager, require_job
from slicewise_service.jobs.record import Job, JobEvent, JobRecord

_KEEPALIVE_SECONDS = 15  # proxies close idle streams
_MAX_POLL_SECONDS = 0.25
_MIN_WAIT_POLL_SECONDS, _MIN_STREAM_POLL_SECONDS = 0.002, 0.1
_EVENT_PAGE_SIZE = 200


class EventQuery(BaseModel):
    after: str | None = Field(
        None,
        pattern=r"^[0-9]{1,18}-[0-9]{1,18}$",
        description="The id of the last event that was received, or `0-0` for all retained events. "
        "By default, the stream starts now.",
    )


class _BatchedReader[Value]:
    """Serves the keys that are requested during one read with a single further read."""

    def __init__(self, read_values: Callable[[Sequence[str]], Sequence[Value]]) -> None:
        self._read_values = read_values
        self._waiters: list[tuple[str, asyncio.Future[Value]]] = []
        self._task: asyncio.Task[None] | None = None

    def read_value(self, key: str) -> asyncio.Future[Value]:
        self._waiters.append((key, future := asyncio.get_running_loop().create_future()))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._serve_waiters())
        return future

    async def _serve_waiters(self) -> None:
        while waiters := self._waiters:
            self._waiters = []
            outcomes = await asyncio.to_thread(self._read_batch, list(dict(waiters)))
            for key, future in waiters:
                if future.cancelled():
                    continue
                if isinstance(outcome := outcomes[key], Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    def _read_batch(self, keys: list[str]) -> dict[str, Value | Exception]:
        try:
            return dict(zip(keys, self._read_values(keys), strict=True))
        except Exception as error:  # noqa: BLE001  (each waiter raises it)
            if len(keys) == 1 or isinstance(error, StorageUnavailableError):
                return dict.fromkeys(keys, error)
        return {key: self._read_batch([key])[key] for key in keys}  # isolates an unreadable record


class JobWatcher:
    def __init__(self, jobs: JobManager) -> None:
        self._jobs = jobs
        self._records = _BatchedReader(jobs.store.get_records)
        self._last_event_ids = _BatchedReader(
            lambda tenants: list(map(jobs.store.get_last_event_id, tenants))
        )
        #: Once set, every wait returns immediately, so that each caller receives its job's id.
        self.is_closing = False

    async def _poll_job(
        self, tenant: str, job_id: str, timeout_seconds: float, min_interval: float
    ) -> AsyncIterator[JobRecord]:
        """Yield the record until the job finishes, the timeout elapses or the gateway closes."""
        start_time = time.monotonic()
        # Not batched, because the lookup of an unknown id reads the blob store.
        record = await asyncio.to_thread(self._jobs.get_job, tenant, job_id)
        while True:
            yield record
            elapsed = time.monotonic() - start_time
            if record.is_finished or elapsed >= timeout_seconds or self.is_closing:
                return
            # An interval of 5% of the elapsed time adds at most 5% to the latency.
            interval = min(max(elapsed / 20, min_interval), _MAX_POLL_SECONDS)
            await asyncio.sleep(min(interval, timeout_seconds - elapsed))
            record = require_job(await self._records.read_value(job_id), tenant, job_id)

    async def wait_for_job(self, tenant: str, job_id: str, timeout_seconds: float) -> JobRecord:
        async for record in self._poll_job(tenant, job_id, timeout_seconds, _MIN_WAIT_POLL_SECONDS):
            latest_record = record
        return latest_record

    async def watch_job(self, tenant: str, job_id: str) -> AsyncIterator[Job]:
        """Yield the job whenever it changes, and at least every `_KEEPALIVE_SECONDS`."""
        last_job, last_sent_time = None, 0.0
        async for record in self._poll_job(tenant, job_id, math.inf, _MIN_STREAM_POLL_SECONDS):
            job = record.to_public_job()
            if job != last_job or time.monotonic() - last_sent_time > _KEEPALIVE_SECONDS:
                last_job, last_sent_time = job, time.monotonic()
                yield job

    async def watch_events(self, tenant: str, query: EventQuery) -> AsyncIterator[JobEvent]:
        """Yield the starting position, then each job that finishes, until the gateway closes."""
        position = query.after or await self._last_event_ids.read_value(tenant)
        last_sent_time = -math.inf
        while not self.is_closing:
            if time.monotonic() - last_sent_time > _KEEPALIVE_SECONDS:
                last_sent_time = time.monotonic()
                yield JobEvent(id=position, job=None)
            events = []
            if await self._last_event_ids.read_value(tenant) != position:
                list_events = self._jobs.store.list_events
                events = await asyncio.to_thread(list_events, tenant, position, _EVENT_PAGE_SIZE)
            for event in events:
                position = event.id
                yield event
            if len(events) < _EVENT_PAGE_SIZE:
                await asyncio.sleep(_MAX_POLL_SECONDS)
