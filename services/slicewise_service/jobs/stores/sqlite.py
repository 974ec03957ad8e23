"""The job store of embedded mode."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock

from slicewise_service.errors import JobStoreFullError, StorageUnavailableError
from slicewise_service.jobs.record import Job, JobEvent, JobRecord, JobState, Queue
from slicewise_service.jobs.stores.interface import (
    QUEUE_SETS,
    JobStore,
    RecordUpdate,
    SortedSet,
    get_bytes_counter,
)

# These names are stored data. `rolls` holds the sorted sets, and `tallies` the counters.
_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY, tenant TEXT, state TEXT, created REAL, due REAL, record TEXT
);
CREATE INDEX IF NOT EXISTS jobs_by_state ON jobs (state, due);
CREATE INDEX IF NOT EXISTS jobs_by_tenant ON jobs (tenant, created);
CREATE TABLE IF NOT EXISTS rolls (roll TEXT, name TEXT, time REAL, PRIMARY KEY (roll, name));
CREATE INDEX IF NOT EXISTS rolls_by_time ON rolls (roll, time);
CREATE TABLE IF NOT EXISTS tallies (name TEXT PRIMARY KEY, amount REAL);
CREATE TABLE IF NOT EXISTS events (
    tenant TEXT, id INTEGER, due REAL, job TEXT, PRIMARY KEY (tenant, id)
);
CREATE INDEX IF NOT EXISTS events_by_due ON events (due);
"""
_BUSY_TIMEOUT_SECONDS = 10
_ADD_MEMBER = "INSERT OR REPLACE INTO rolls VALUES (?, ?, ?)"
_REMOVE_MEMBER = "DELETE FROM rolls WHERE roll = ? AND name = ?"
_INCREMENT_COUNTER = (
    "INSERT INTO tallies VALUES (?, ?) ON CONFLICT DO UPDATE SET amount = amount + excluded.amount"
)
_LAST_EVENT_ID = "SELECT coalesce(max(id), 0) FROM events WHERE tenant = ?"


class SqliteStore(JobStore):
    def __init__(self, path: Path) -> None:
        self._thread_lock = threading.Lock()
        self._write_lock = FileLock(path.with_suffix(".lock"), poll_interval=0.001)
        self._db = sqlite3.connect(
            path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        # Switching to WAL ignores the busy timeout, and fails if another process is switching.
        with self._write_lock:
            self._db.executescript(_SCHEMA)
        self._db.execute("PRAGMA synchronous = FULL")

    @contextmanager
    def _use_connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._thread_lock, self._db:
                yield self._db
        except sqlite3.OperationalError as error:
            is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            error_type = JobStoreFullError if is_full else StorageUnavailableError
            raise error_type(f"the job store is unavailable: {error}") from error

    @contextmanager
    def _begin_write(self) -> Iterator[sqlite3.Connection]:
        """Hold the file lock through the commit, and so through any WAL checkpoint that it starts.

        SQLite up to 3.51.2, which Debian ships, can corrupt the database when one connection
        checkpoints the WAL while another writes. Its own write lock does not cover a checkpoint.
        """
        try:
            lock = self._write_lock.acquire(_BUSY_TIMEOUT_SECONDS)
        except OSError as error:  # includes filelock's Timeout
            raise StorageUnavailableError(f"the job store is unavailable: {error}") from error
        with lock, self._use_connection() as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _execute_write(self, statement: str, *parameters: Any) -> None:
        with self._begin_write() as db:
            db.execute(statement, parameters)

    def _select_column(self, query: str, *parameters: Any) -> list[Any]:
        with self._use_connection() as db:
            return [row[0] for row in db.execute(query, parameters)]

    def get_time(self) -> float:
        return time.time()

    def get_record(self, job_id: str) -> JobRecord | None:
        texts = self._select_column("SELECT record FROM jobs WHERE id = ?", job_id)
        return JobRecord.from_json(texts[0]) if texts else None

    def get_records(self, job_ids: Sequence[str]) -> list[JobRecord | None]:
        query = "SELECT record FROM json_each(?) LEFT JOIN jobs ON jobs.id = value ORDER BY key"
        texts = self._select_column(query, orjson.dumps(job_ids).decode())
        return [text and JobRecord.from_json(text) for text in texts]

    def update_record(self, job_id: str, update: RecordUpdate) -> JobRecord | None:
        with self._begin_write() as db:
            row = db.execute("SELECT record FROM jobs WHERE id = ?", (job_id,)).fetchone()
            old_record = JobRecord.from_json(row[0]) if row else None
            old_bytes = old_record.stored_bytes if old_record else 0  # `update` may modify it
            was_finished = old_record and old_record.is_finished
            if (record := update(old_record, now := self.get_time())) is not None:
                if added_bytes := record.stored_bytes - old_bytes:
                    db.execute(_INCREMENT_COUNTER, (get_bytes_counter(record.tenant), added_bytes))
                if record.is_finished and not was_finished:
                    _append_event(db, record, now)
                created_time, text = record.created_at.timestamp(), record.to_json()
                db.execute(
                    "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)",
                    (job_id, record.tenant, record.state, created_time, record.due_time, text),
                )
                db.executemany(_REMOVE_MEMBER, [(queue, job_id) for queue in QUEUE_SETS.values()])
                if record.queue_score is not None:
                    db.execute(_ADD_MEMBER, (QUEUE_SETS[record.queue], job_id, record.queue_score))
            return record

    def delete_record(self, record: JobRecord) -> None:
        # An idempotency key can reuse the id for a newer job, which must not be deleted.
        statement = "DELETE FROM jobs WHERE id = ? AND created = ?"
        with self._begin_write() as db:
            if db.execute(statement, (record.id, record.created_at.timestamp())).rowcount:
                counter = get_bytes_counter(record.tenant)
                db.execute(_INCREMENT_COUNTER, (counter, -record.stored_bytes))

    def list_ids_in_state(self, state: JobState, max_due_time: float, limit: int) -> list[str]:
        query = "SELECT id FROM jobs WHERE state = ? AND due <= ? ORDER BY due LIMIT ?"
        return self._select_column(query, state, max_due_time, limit)

    def list_records(
        self, tenant: str, offset: int, limit: int, state: JobState | None = None
    ) -> list[JobRecord]:
        query = (
            "SELECT record FROM jobs WHERE tenant = ? AND state = coalesce(?, state) "
            "ORDER BY created DESC LIMIT ? OFFSET ?"
        )
        texts = self._select_column(query, tenant, state, limit, offset)
        return list(map(JobRecord.from_json, texts))

    def list_queued_jobs(self, queue: Queue, tenant: str, limit: int) -> dict[str, float]:
        # CROSS JOIN makes SQLite search the queue, instead of all of the tenant's jobs.
        query = (
            "SELECT name, time FROM rolls CROSS JOIN jobs ON id = name "
            "WHERE roll = ? AND +tenant = ? ORDER BY time LIMIT ?"
        )
        with self._use_connection() as db:
            return dict(db.execute(query, (QUEUE_SETS[queue], tenant, limit)).fetchall())

    def list_events(self, tenant: str, after_id: str, limit: int) -> list[JobEvent]:
        query = "SELECT id, job FROM events WHERE tenant = ? AND id > ? ORDER BY id LIMIT ?"
        with self._use_connection() as db:
            rows = db.execute(query, (tenant, int(after_id.partition("-")[0]), limit)).fetchall()
        return [JobEvent(id=f"{row[0]}-0", job=Job.model_validate_json(row[1])) for row in rows]

    def get_last_event_id(self, tenant: str) -> str:
        return f"{self._select_column(_LAST_EVENT_ID, tenant)[0]}-0"

    def count_open_jobs(self, tenant: str) -> int:
        # The unary + makes SQLite search by state, instead of through all of the tenant's jobs.
        query = "SELECT count(*) FROM jobs WHERE state IN ('queued', 'running') AND +tenant = ?"
        return int(self._select_column(query, tenant)[0])

    def count_in_state(self, state: JobState) -> int:
        return int(self._select_column("SELECT count(*) FROM jobs WHERE state = ?", state)[0])

    def add_member(self, sorted_set: SortedSet, member: str, score: float) -> None:
        self._execute_write(_ADD_MEMBER, sorted_set, member, score)

    def remove_member(self, sorted_set: SortedSet, member: str) -> None:
        self._execute_write(_REMOVE_MEMBER, sorted_set, member)

    def list_members(self, sorted_set: SortedSet, max_score: float, limit: int) -> dict[str, float]:
        query = "SELECT name, time FROM rolls WHERE roll = ? AND time <= ? ORDER BY time LIMIT ?"
        with self._use_connection() as db:
            return dict(db.execute(query, (sorted_set, max_score, limit)).fetchall())

    def count_members(self, sorted_set: SortedSet, min_score: float) -> int:
        query = "SELECT count(*) FROM rolls WHERE roll = ? AND time >= ?"
        return int(self._select_column(query, sorted_set, min_score)[0])

    def increment_counters(self, increments: Mapping[str, float]) -> None:
        with self._begin_write() as db:
            db.executemany(_INCREMENT_COUNTER, increments.items())

    def get_counters(self) -> dict[str, float]:
        with self._use_connection() as db:
            return dict(db.execute("SELECT name, amount FROM tallies").fetchall())

    def check_ready(self) -> None:
        self.count_in_state("running")

    def recover_lost_jobs(self) -> None:
        """Do nothing: every transaction is synced to disk, so no job is lost."""


def _append_event(db: sqlite3.Connection, record: JobRecord, now: float) -> None:
    """An id is a time in microseconds, so that ids keep increasing after all events expire."""
    event_id = max(db.execute(_LAST_EVENT_ID, (record.tenant,)).fetchone()[0] + 1, int(1e6 * now))
    row = (record.tenant, event_id, record.due_time, record.to_public_job().model_dump_json())
    db.execute("DELETE FROM events WHERE due < ?", (now,))
    db.execute("INSERT INTO events VALUES (?, ?, ?, ?)", row)
