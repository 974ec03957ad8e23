"""Redis applies a transaction, but the connection breaks before the reply arrives."""

import contextlib

import pytest

from slicewise_service.errors import InternalError, StorageUnavailableError
from slicewise_service.jobs.leases import acquire_next_lease
from slicewise_service.jobs.lifecycle import JobQuery, open_job_manager
from slicewise_service.jobs.reaper import run_reaper_pass
from slicewise_service.jobs.stores.interface import SortedSet
from slicewise_service.settings import Settings
from tests.jobs.test_redis_recovery import redis, restart_redis, submit_job  # noqa: F401
from tests.support.proxy import ProxyConnection, TcpProxy


class LossyConnection(ProxyConnection):
    drops_reply = False

    def accept_request(self, data):
        if b"\r\nEXEC\r\n" in data and b"\r\nSET\r\n" in data and self.server.is_armed:
            self.server.is_armed, self.drops_reply = False, True
        return not self.server.is_down

    def accept_reply(self, data):
        if self.drops_reply and b"*" in data:  # the array that EXEC returns
            self.server.is_down = self.server.starts_outage
            self.server.dropped_count += 1
            return False
        return True


class LossyProxy(TcpProxy):
    connection_type = LossyConnection
    is_armed = is_down = starts_outage = False
    dropped_count = 0

    @contextlib.contextmanager
    def drop_reply(self, *, starts_outage=False):
        self.is_armed, self.starts_outage, self.dropped_count = True, starts_outage, 0
        with pytest.raises(StorageUnavailableError) if starts_outage else contextlib.nullcontext():
            yield
        self.is_down = False
        assert self.dropped_count == 1


@pytest.fixture
def proxy(redis):  # noqa: F811
    with LossyProxy(redis.port) as server:
        server.lose_data = lambda: restart_redis(redis)
        yield server


@pytest.fixture
def jobs(proxy, tmp_path):
    url = f"redis://127.0.0.1:{proxy.port}/0"
    manager = open_job_manager(Settings(data_dir=tmp_path / "data", redis_url=url))
    run_reaper_pass(manager)
    return manager


def get_state_after_data_loss(jobs, proxy, job_id):
    proxy.lose_data()
    return open_job_manager(jobs.settings).get_job("lab", job_id).state


def test_accepted_job_survives_data_loss(jobs, proxy):
    with proxy.drop_reply():
        job_id = submit_job(jobs)
    assert get_state_after_data_loss(jobs, proxy, job_id) == "queued"


def test_job_accepted_by_retry_after_outage_survives_data_loss(jobs, proxy):
    with proxy.drop_reply(starts_outage=True):
        submit_job(jobs, idempotency_key="once")
    assert (
        get_state_after_data_loss(jobs, proxy, submit_job(jobs, idempotency_key="once")) == "queued"
    )


@pytest.mark.parametrize("state", ["succeeded", "failed", "cancelled"])
def test_finished_job_does_not_run_again(jobs, proxy, state):
    job_id, lease = submit_job(jobs), acquire_next_lease(jobs, "worker")
    finish_by_state = {
        "succeeded": lambda: lease.commit_result({"distance": 3}, 0),
        "failed": lambda: lease.fail_job(InternalError("failure")),
        "cancelled": lambda: jobs.cancel_job("lab", job_id),
    }
    with proxy.drop_reply():
        finish_by_state[state]()
    assert jobs.store.get_counters()
    assert get_state_after_data_loss(jobs, proxy, job_id) == state


@pytest.mark.parametrize("reader", ["get", "list", "reaper"])
def test_next_reader_writes_backup_that_outage_prevented(jobs, proxy, reader):
    job_id, lease = submit_job(jobs), acquire_next_lease(jobs, "worker")
    with proxy.drop_reply(starts_outage=True):
        lease.commit_result({"distance": 3}, 0)
    read_by_name = {
        "get": lambda: jobs.get_job("lab", job_id),
        "list": lambda: jobs.list_jobs("lab", JobQuery()),
        "reaper": lambda: run_reaper_pass(jobs),
    }
    read_by_name[reader]()
    assert get_state_after_data_loss(jobs, proxy, job_id) == "succeeded"


def test_worker_receives_lease_whose_reply_was_lost(jobs, proxy):
    job_id = submit_job(jobs)
    with proxy.drop_reply():
        lease = acquire_next_lease(jobs, "worker")
    assert list(jobs.get_job("lab", job_id).leases) == [lease.lease_id]


def test_failed_backup_is_retried(jobs, proxy, monkeypatch):
    job_id = submit_job(jobs)

    def fail_write(*_):
        raise StorageUnavailableError("unavailable")

    with monkeypatch.context() as patch:
        patch.setattr(jobs.blobs, "write_blob", fail_write)
        assert jobs.cancel_job("lab", job_id).state == "cancelled"
    run_reaper_pass(jobs)
    assert jobs.store.count_members(SortedSet.PENDING_BACKUPS, 0) == 0
    assert get_state_after_data_loss(jobs, proxy, job_id) == "cancelled"
