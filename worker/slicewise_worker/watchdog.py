"""Supervises one work item: renews its lease, and enforces cancellation and time limits."""

import contextlib
import os
import threading
import time
from typing import NoReturn, Self

import structlog

from slicewise_service.errors import LimitExceededError, ServiceError, StorageUnavailableError
from slicewise_service.jobs.leases import LeaseHandle, revoke_leases

_CHECK_INTERVAL_SECONDS = 0.25
_GRACE_PERIOD_SECONDS = 1.5  # for the computation to reach its next progress report and stop

log = structlog.get_logger()


class LeaseLostError(Exception):
    """The job was cancelled, or the lease was revoked."""


class Watchdog:
    """A context manager that supervises a work item from a background thread.

    It stops the computation by raising from `report_progress`. If the computation does not report
    within the grace period, it exits the process, which is then restarted.
    """

    def __init__(self, lease: LeaseHandle) -> None:
        #: Cleared before the commit, which releases the lease and must not count as losing it.
        self.is_computing = True
        self._lease, self._settings = lease, lease.jobs.settings
        self._start_time = self._last_report_time = self._last_renewal_time = time.monotonic()
        self._progress, self._is_lease_lost = 0.0, False
        self._stop_request_time: float | None = None
        self._exit_event = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run_loop, name="watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_event.set()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def report_progress(self, progress: float) -> None:
        """Record progress, and raise if the computation must stop."""
        self._last_report_time, self._progress = time.monotonic(), max(self._progress, progress)
        if self.is_computing and (error := self._get_stop_error()):
            raise error

    def _get_stop_error(self) -> Exception | None:
        if self._is_lease_lost:
            return LeaseLostError()
        max_seconds = self._settings.max_job_seconds
        if self._lease.job.work_seconds + self.elapsed_seconds > max_seconds:
            return LimitExceededError(
                f"the job exceeded max_job_seconds ({max_seconds:g}); send a smaller request"
            )
        return None

    def _run_loop(self) -> None:
        while not self._exit_event.wait(_CHECK_INTERVAL_SECONDS):
            # The computation continues through an outage. Its commit then checks the lease.
            with contextlib.suppress(StorageUnavailableError):
                self._refresh_lease()
                self._enforce_timeouts()

    def _refresh_lease(self) -> None:
        now = time.monotonic()
        # All tiles of a job share one record, so they mostly read it, and renew less often.
        is_step = self._lease.tile_index is None
        renewal_interval = 0 if is_step else min(2, self._settings.lease_seconds / 5)
        if now - self._last_renewal_time < renewal_interval:
            self._is_lease_lost = not self._lease.is_lease_valid()
        else:
            self._is_lease_lost = not self._lease.renew_lease(self._progress)
            self._last_renewal_time = now

    def _enforce_timeouts(self) -> None:
        now, lease, stall_seconds = time.monotonic(), self._lease, self._settings.stall_seconds
        if self._exit_event.is_set():
            return
        if self.is_computing and (error := self._get_stop_error()):
            self._stop_request_time = self._stop_request_time or now
            if now - self._stop_request_time > _GRACE_PERIOD_SECONDS:
                if isinstance(error, ServiceError):
                    lease.fail_job(error)
                self._exit_process("did not stop within the grace period")
        elif now - self._last_report_time > stall_seconds:
            reason, name = f"made no progress for {stall_seconds:g} s", lease.worker_name
            revoke_leases(
                lease.jobs, lease.job.id, lambda other, _: other.worker_name == name, reason
            )
            self._exit_process(reason)

    def _exit_process(self, reason: str) -> NoReturn:
        log.error("worker terminated by watchdog", job=self._lease.job.id, cause=reason)
        os._exit(1)
