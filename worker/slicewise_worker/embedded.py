"""Embedded mode: worker processes that `slicewise serve` starts, supervises and restarts."""

import multiprocessing
import os
import secrets
import signal
import threading
import time
from multiprocessing.process import BaseProcess
from typing import Self

import structlog
import torch

from slicewise_service.errors import StorageUnavailableError
from slicewise_service.jobs.leases import requeue_worker_items
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.jobs.notifier import LocalNotifier
from slicewise_service.observability.logging import configure_logging
from slicewise_service.settings import Settings
from slicewise_worker.gpu import select_device
from slicewise_worker.runner import Runner

_SPAWN_CONTEXT = multiprocessing.get_context("spawn")  # neither threads nor CUDA survive a fork
_POLL_INTERVAL_SECONDS = 1

log = structlog.get_logger()


class EmbeddedWorkers:
    """A context manager that keeps `settings.workers` worker processes running."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._notifier = LocalNotifier()
        self.jobs = open_job_manager(settings, self._notifier)
        self._stop_event = threading.Event()
        self._processes: list[BaseProcess] = []
        self._supervisor = threading.Thread(target=self._supervise_processes, daemon=True)

    def __enter__(self) -> Self:
        self._processes = [self._start_process(index) for index in range(self.settings.workers)]
        self._supervisor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._supervisor.join()
        for process in self._processes:
            process.kill()  # safe, because all of a job's state is in storage
            process.join()
            requeue_worker_items(self.jobs, process.name, None)

    def _start_process(self, index: int) -> BaseProcess:
        settings = self.settings
        thread_count = settings.threads or max(1, torch.get_num_threads() // settings.workers)
        process = _SPAWN_CONTEXT.Process(
            target=_run_worker_process,
            args=(settings, self._notifier, thread_count, select_device(settings.device, index)),
            name=f"embedded-{secrets.token_hex(4)}",
            daemon=True,
        )
        process.start()
        return process

    def _supervise_processes(self) -> None:
        while not self._stop_event.wait(0.2):
            for index, process in enumerate(self._processes):
                if (code := process.exitcode) is not None:
                    reason = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                    log.warning("worker died", worker=process.name, cause=reason)
                    requeue_worker_items(self.jobs, process.name, f"exited with: {reason}")
                    self._processes[index] = self._start_process(index)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_worker_process(
    settings: Settings, notifier: LocalNotifier, thread_count: int, device: str
) -> None:
    # Ctrl-C and service managers signal the whole process group. Only the supervisor must react.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_logging(settings.log_level)
    runner = Runner(open_job_manager(settings, notifier), multiprocessing.current_process().name)
    runner.initialize_process(thread_count, device)
    while True:
        try:
            if not runner.run_next_work_item():
                # A GPU worker polls more often, since a CPU worker may consume its notification.
                notifier.wait_for_notification(_POLL_INTERVAL_SECONDS / (20 if runner.gpu else 1))
        except StorageUnavailableError as error:
            log.warning("worker waiting for storage", cause=str(error))
            time.sleep(_POLL_INTERVAL_SECONDS)
