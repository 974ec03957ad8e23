"""Reports that a worker process is alive, whether or not it has work."""

import contextlib
import faulthandler
import sys
import threading
import time

from slicewise_service.errors import StorageUnavailableError
from slicewise_service.jobs.lifecycle import JobManager
from slicewise_service.jobs.worker_registry import DeviceInfo, register_worker


def start_heartbeat(jobs: JobManager, worker_name: str, gpu: DeviceInfo | None) -> None:
    """Renew the worker's registration in a background thread until the process exits."""
    threading.Thread(
        target=_send_heartbeats, args=(jobs, worker_name, gpu), name="heartbeat", daemon=True
    ).start()


def _send_heartbeats(jobs: JobManager, worker_name: str, gpu: DeviceInfo | None) -> None:
    settings = jobs.settings
    while True:
        # Native code that hangs while holding the GIL blocks the watchdog, but not this timer.
        timeout_seconds = settings.stall_seconds + settings.lease_seconds
        faulthandler.dump_traceback_later(timeout_seconds, file=sys.__stderr__ or 2, exit=True)
        with contextlib.suppress(StorageUnavailableError, OSError):
            expiry_time = jobs.store.get_time() + settings.lease_seconds
            register_worker(jobs.store, worker_name, gpu, expiry_time)
            if settings.alive_file:
                settings.alive_file.touch()
        time.sleep(settings.lease_seconds / 3)
