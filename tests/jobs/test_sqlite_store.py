"""SQLite up to 3.51.2 can corrupt its file if a write overlaps a WAL checkpoint."""

import pytest
from filelock import FileLock

from slicewise_service.errors import StorageUnavailableError
from slicewise_service.jobs.stores import sqlite
from slicewise_service.jobs.stores.interface import SortedSet


def test_writes_wait_for_file_lock_and_reads_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_TIMEOUT_SECONDS", 0.01)
    store = sqlite.SqliteStore(tmp_path / "jobs.sqlite")
    store.increment_counters({"count": 1})
    writes = [
        lambda: store.increment_counters({"count": 1}),
        lambda: store.update_record("id", lambda *_: None),
        lambda: store.add_member(SortedSet.WORKERS, "name", 0),
        lambda: store.remove_member(SortedSet.WORKERS, "name"),
    ]
    with FileLock(tmp_path / "jobs.lock"):
        for write in writes:
            with pytest.raises(StorageUnavailableError, match="job store"):
                write()
        assert store.get_counters() == {"count": 1}
