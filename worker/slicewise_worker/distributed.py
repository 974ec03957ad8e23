"""Distributed mode: `slicewise worker`, a Celery worker whose one child process runs the jobs."""

import os
import secrets
import socket
import threading
from functools import cache
from typing import Any

import structlog
from billiard.exceptions import WorkerLostError
from billiard.util import get_logger
from celery import shared_task, signals

import slicewise
from slicewise_service.errors import StorageUnavailableError
from slicewise_service.jobs.celery_dispatch import CELERY_TASK_NAME, create_celery_app
from slicewise_service.jobs.leases import requeue_worker_items
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.jobs.reaper import Reaper
from slicewise_service.observability.logging import configure_logging
from slicewise_service.settings import Settings
from slicewise_worker.gpu import select_device
from slicewise_worker.runner import Runner

# The child is a new interpreter, and receives the parent's name and flags in its environment.
_NAME_VARIABLE = "SLICEWISE_WORKER_NAME"

log = structlog.get_logger()


@cache
def _get_runner() -> Runner:
    settings = Settings()
    configure_logging(settings.log_level)
    runner = Runner(open_job_manager(settings), os.environ[_NAME_VARIABLE])
    return runner.initialize_process(settings.threads, select_device(settings.device))


@shared_task(name=CELERY_TASK_NAME)  # type: ignore[untyped-decorator]
def _run_next_work_item() -> None:
    try:
        _get_runner().run_next_work_item()
    except StorageUnavailableError as error:
        log.warning("cannot acquire a lease; the reaper will notify again", cause=str(error))


@signals.setup_logging.connect  # type: ignore[untyped-decorator]
def _preserve_logging(**_: Any) -> None:
    """Celery does not configure logging if this signal has a receiver."""
    # Its process pool has a separate logger, which would write plain text.
    get_logger().handlers, get_logger().propagate = [], True


@signals.worker_process_init.connect  # type: ignore[untyped-decorator]
def _initialize_child(**_: Any) -> None:
    _get_runner()


def run_worker(settings: Settings) -> int:
    """Run jobs until a signal stops the worker, and return the exit status."""
    assert settings.redis_url is not None
    name = f"{secrets.token_hex(4)}@{socket.gethostname()}"
    os.environ[_NAME_VARIABLE] = name
    for flag in ("data_dir", "device", "threads"):
        os.environ[f"SLICEWISE_{flag.upper()}"] = str(getattr(settings, flag) or "")
    jobs = open_job_manager(settings)
    slicewise.warm_up()  # in the parent, so that a cold cache cannot time out the child's start

    def requeue_in_background(crash_reason: str | None) -> None:
        # Celery calls this from its event loop or a signal handler, which must not block on Redis.
        threading.Thread(target=requeue_worker_items, args=(jobs, name, crash_reason)).start()

    def handle_task_failure(exception: BaseException, **_: Any) -> None:
        if isinstance(exception, WorkerLostError):
            exit_reason = str(exception).partition(": ")[2].partition(" Job:")[0]
            requeue_in_background(f"exited with: {exit_reason}")

    # Celery waits for the child, which drops its work item when it finds its lease revoked.
    signals.worker_shutting_down.connect(lambda **_: requeue_in_background(None), weak=False)
    signals.task_failure.connect(handle_task_failure, weak=False)
    app = create_celery_app(settings.redis_url.get_secret_value())
    app.conf.imports = (__name__,)
    worker = app.Worker(
        hostname=name,
        queues=["cpu"] if select_device(settings.device) == "cpu" else ["gpu", "cpu"],
        pool_cls="prefork",
        concurrency=1,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    with Reaper(jobs):
        worker.start()
    return int(worker.exitcode or 0)
