"""The job store of distributed mode. It holds only records: arrays stay in the blob store."""

import random
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from slicewise_service.errors import StorageRejectedError, StorageUnavailableError
from slicewise_service.jobs.record import Job, JobEvent, JobRecord, JobState, Queue
from slicewise_service.jobs.stores.interface import (
    FIRST_EVENT_ID,
    QUEUE_SETS,
    RecordUpdate,
    SortedSet,
    get_bytes_counter,
)

TIMEOUT_SECONDS = 2
_FAIL_FAST_SECONDS = 0.5
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.004, 0.25
_COMMIT_MARKER_TTL_SECONDS = 120  # much longer than a reconnection can take


def _build_key(kind: str, name: str) -> str:
    return f"slicewise:{kind}:{name}"


def _build_set_key(sorted_set: SortedSet) -> str:
    return _build_key("roll", sorted_set)


_COUNTERS_KEY = _build_key("tallies", "jobs")


def _read_clock(client: Any) -> float:
    seconds, microseconds = client.time()
    return float(seconds + microseconds / 1e6)


def _append_event(pipeline: Any, record: JobRecord, now: float) -> None:
    assert record.finished_at
    retention_seconds = record.due_time - record.finished_at.timestamp()
    fields = {"job": record.to_public_job().model_dump_json()}
    min_id = max(0, int(1000 * (now - retention_seconds)))
    pipeline.xadd(_build_key("events", record.tenant), fields, minid=min_id)


def _build_unavailable_error(reason: str) -> StorageUnavailableError:
    return StorageUnavailableError(f"the job store (Redis) is unavailable: {reason}")


class RedisStore:
    """Job records in Redis. `RecoverableRedisStore` adds recovery from data loss.

    The keys, each with the prefix "slicewise:", are:

        job:ID         the record, as JSON
        state:STATE    job ids, scored by `due_time`
        tenant:NAME    job ids, scored by creation time
        open:NAME      the ids of a tenant's unfinished jobs
        events:NAME    a stream of a tenant's finished jobs
        roll:NAME      a `SortedSet`
        tallies:jobs   the counters
        commit:NONCE   marks a transaction as applied
    """

    def __init__(self, url: str) -> None:
        self._redis = redis.Redis.from_url(
            url,
            decode_responses=True,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            max_connections=10_000,  # one per thread; calls beyond the default of 100 would fail
            retry=Retry(NoBackoff(), 0),
        )
        self._fail_fast_deadline = 0.0
        self._probe_connection: Any = None

    @contextmanager
    def _use_client(self) -> Iterator[Any]:
        # After a timeout, calls fail immediately for a while, instead of each timing out in turn.
        if time.monotonic() < self._fail_fast_deadline:
            raise _build_unavailable_error("TimeoutError")
        try:
            yield self._redis
        except redis.RedisError as error:
            if isinstance(error, redis.TimeoutError):
                self._fail_fast_deadline = time.monotonic() + _FAIL_FAST_SECONDS
            # After a failover, open connections still lead to the former primary.
            if isinstance(error, redis.ReadOnlyError):
                self._redis.connection_pool.disconnect(inuse_connections=False)
                self._probe_connection = None
            # The error's message would reveal the server's address.
            raise _build_unavailable_error(type(error).__name__) from error

    def get_time(self) -> float:
        with self._use_client() as client:
            return _read_clock(client)

    def get_record(self, job_id: str) -> JobRecord | None:
        return self._read_records([job_id])[0]

    def _read_records(self, job_ids: Sequence[str]) -> list[JobRecord | None]:
        keys = [_build_key("job", job_id) for job_id in job_ids]
        with self._use_client() as client:
            texts = client.mget(keys) if keys else []
        return [text and JobRecord.from_json(text) for text in texts]

    def update_record(self, job_id: str, update: RecordUpdate) -> JobRecord | None:
        return self._update_record_and_sets(job_id, update, {})

    def _update_record_and_sets(
        self, job_id: str, update: RecordUpdate, new_members: Mapping[SortedSet, str]
    ) -> JobRecord | None:
        """Apply `update` and add `new_members`, which `update` may modify, in one transaction."""

        def queue_commands(pipeline: Any, text: str | None, now: float) -> JobRecord | None:
            old_record = None if text is None else JobRecord.from_json(text)
            old_state = old_record and old_record.state  # `update` may modify the record in place
            old_bytes = old_record.stored_bytes if old_record else 0
            record = update(old_record, now)
            if record is None:
                return None
            for sorted_set, member in new_members.items():
                pipeline.zadd(_build_set_key(sorted_set), {member: now})
            if added_bytes := record.stored_bytes - old_bytes:
                pipeline.hincrbyfloat(_COUNTERS_KEY, get_bytes_counter(record.tenant), added_bytes)
            if old_state != record.state:
                if record.is_finished:
                    _append_event(pipeline, record, now)
                if old_state:
                    pipeline.zrem(_build_key("state", old_state), job_id)
                created_time = record.created_at.timestamp()
                pipeline.zadd(_build_key("tenant", record.tenant), {job_id: created_time})
                update_open_jobs = pipeline.srem if record.is_finished else pipeline.sadd
                update_open_jobs(_build_key("open", record.tenant), job_id)
            pipeline.set(_build_key("job", job_id), record.to_json())
            pipeline.zadd(_build_key("state", record.state), {job_id: record.due_time})
            for queue, sorted_set in QUEUE_SETS.items():
                if record.queue_score is None or queue != record.queue:
                    pipeline.zrem(_build_set_key(sorted_set), job_id)
                else:
                    pipeline.zadd(_build_set_key(sorted_set), {job_id: record.queue_score})
            return record

        return self._run_transaction(job_id, queue_commands)

    def delete_record(self, record: JobRecord) -> None:
        def queue_commands(pipeline: Any, text: str | None, _: float) -> None:
            # An idempotency key can reuse the id for a newer job, which must not be deleted.
            if text is not None and JobRecord.from_json(text).blob_prefix == record.blob_prefix:
                pipeline.delete(_build_key("job", record.id))
                pipeline.zrem(_build_key("state", record.state), record.id)
                pipeline.zrem(_build_key("tenant", record.tenant), record.id)
                counter = get_bytes_counter(record.tenant)
                pipeline.hincrbyfloat(_COUNTERS_KEY, counter, -record.stored_bytes)

        self._run_transaction(record.id, queue_commands)

    def _run_transaction(
        self, job_id: str, queue_commands: Callable[[Any, str | None, float], JobRecord | None]
    ) -> JobRecord | None:
        """Run `queue_commands(pipeline, record_json, now)` under WATCH, retrying on conflict.

        redis-py also raises WatchError if the connection breaks, even after EXEC was applied. Each
        attempt therefore sets a marker to its index, and a retry that finds it applies nothing.
        """
        job_key, marker_key = _build_key("job", job_id), _build_key("commit", secrets.token_hex(16))
        backoff_seconds = _INITIAL_BACKOFF_SECONDS
        results: list[JobRecord | None] = []
        with self._use_client() as client, client.pipeline() as pipeline:
            while True:
                now = _read_clock(client)
                pipeline.watch(job_key)
                text, committed_index = pipeline.mget(job_key, marker_key)
                if committed_index is not None:
                    return results[int(committed_index)]
                pipeline.multi()
                results.append(queue_commands(pipeline, text, now))
                if len(pipeline):
                    pipeline.set(marker_key, len(results) - 1, ex=_COMMIT_MARKER_TTL_SECONDS)
                try:
                    pipeline.execute()
                except redis.WatchError:
                    # All of a job's workers write its record, so immediate retries would thrash.
                    time.sleep(random.uniform(0, backoff_seconds))
                    backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
                else:
                    return results[-1]

    def list_ids_in_state(self, state: JobState, max_due_time: float, limit: int) -> list[str]:
        key = _build_key("state", state)
        with self._use_client() as client:
            return list(client.zrangebyscore(key, "-inf", max_due_time, 0, limit))

    def list_records(
        self, tenant: str, offset: int, limit: int, state: JobState | None = None
    ) -> list[JobRecord]:
        key = _build_key("tenant", tenant)
        with self._use_client() as client:
            if state is None:
                job_ids = client.zrevrange(key, offset, offset + limit - 1)
            else:  # the weights keep the creation time as the score
                job_ids = client.zinter({key: -1, _build_key("state", state): 0})[offset:][:limit]
        return list(filter(None, self._read_records(job_ids)))

    def list_queued_jobs(self, queue: Queue, tenant: str, limit: int) -> dict[str, float]:
        weights = {_build_set_key(QUEUE_SETS[queue]): 1, _build_key("open", tenant): 0}
        with self._use_client() as client:
            return dict(client.zinter(weights, withscores=True)[:limit])

    def list_events(self, tenant: str, after_id: str, limit: int) -> list[JobEvent]:
        with self._use_client() as client:
            entries = client.xrange(_build_key("events", tenant), f"({after_id}", count=limit)
        return [
            JobEvent(id=event_id, job=Job.model_validate_json(fields["job"]))
            for event_id, fields in entries
        ]

    def get_last_event_id(self, tenant: str) -> str:
        with self._use_client() as client:
            entries = client.xrevrange(_build_key("events", tenant), count=1)
        return str(entries[0][0]) if entries else FIRST_EVENT_ID

    def count_open_jobs(self, tenant: str) -> int:
        with self._use_client() as client:
            return int(client.scard(_build_key("open", tenant)))

    def count_in_state(self, state: JobState) -> int:
        with self._use_client() as client:
            return int(client.zcard(_build_key("state", state)))

    def add_member(self, sorted_set: SortedSet, member: str, score: float) -> None:
        with self._use_client() as client:
            client.zadd(_build_set_key(sorted_set), {member: score})

    def remove_member(self, sorted_set: SortedSet, member: str) -> None:
        with self._use_client() as client:
            client.zrem(_build_set_key(sorted_set), member)

    def list_members(self, sorted_set: SortedSet, max_score: float, limit: int) -> dict[str, float]:
        key = _build_set_key(sorted_set)
        with self._use_client() as client:
            return dict(client.zrangebyscore(key, "-inf", max_score, 0, limit, withscores=True))

    def _check_membership(self, sorted_set: SortedSet, members: list[str]) -> list[bool]:
        with self._use_client() as client, client.pipeline(transaction=False) as pipeline:
            for member in members:
                pipeline.zscore(_build_set_key(sorted_set), member)
            return [score is not None for score in pipeline.execute()]

    def count_members(self, sorted_set: SortedSet, min_score: float) -> int:
        with self._use_client() as client:
            return int(client.zcount(_build_set_key(sorted_set), min_score, "+inf"))

    def increment_counters(self, increments: Mapping[str, float]) -> None:
        with self._use_client() as client, client.pipeline() as pipeline:
            for name, increment in increments.items():
                pipeline.hincrbyfloat(_COUNTERS_KEY, name, increment)
            pipeline.execute()

    def get_counters(self) -> dict[str, float]:
        with self._use_client() as client:
            return {name: float(value) for name, value in client.hgetall(_COUNTERS_KEY).items()}

    def _check_writable(self) -> None:
        with self._use_client() as client:
            client.delete(_build_key("probe", "write"))  # a replica refuses even this empty write

    def check_ready(self) -> None:
        self._check_writable()
        self.check_eviction_policy()

    def check_eviction_policy(self) -> None:
        """Only commit markers expire, so a `volatile` policy evicts no job."""
        # Managed services disable CONFIG, and an ACL may forbid INFO as well.
        with self._use_client() as client, suppress(redis.ResponseError):
            memory = client.info("memory")
            policy = memory.get("maxmemory_policy", "")
            if policy.startswith("allkeys") and memory.get("maxmemory"):
                raise StorageRejectedError(
                    f"the job store (Redis) has maxmemory-policy {policy}, which can evict jobs; "
                    "set it to noeviction"
                )

    def _detect_restart(self) -> bool:
        """Return whether Redis may have restarted or failed over since the previous call.

        Either event breaks a connection that is held open for this purpose, or makes writes fail.
        """
        self._check_writable()
        connection, self._probe_connection = self._probe_connection, None
        with self._use_client() as client:
            with suppress(redis.ConnectionError):
                self._probe_connection = connection if connection and connection.ping() else None
            was_disconnected = self._probe_connection is None
            self._probe_connection = self._probe_connection or client.client()
        return was_disconnected
