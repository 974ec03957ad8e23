"""Wakes idle workers.

A notification only says that work is available, and the job store decides which work item is next.
Notifications may therefore be duplicated or lost, and a requeued item can go to the queue's front.
"""

import multiprocessing
from typing import Protocol

from slicewise_service.jobs.record import Queue


class WorkerNotifier(Protocol):
    def notify_worker(self, queue: Queue = "cpu") -> None: ...

    def resend_missing_notifications(self, queue: Queue, queued_job_count: int) -> None:
        """Ensure that at least `queued_job_count` notifications are pending."""


class LocalNotifier:
    """The notifier of embedded mode.

    It uses a semaphore, because a process that is killed can leave a queue's lock held forever.
    """

    def __init__(self) -> None:
        self._semaphore = multiprocessing.get_context("spawn").Semaphore(0)

    def notify_worker(self, queue: Queue = "cpu") -> None:
        self._semaphore.release()

    def resend_missing_notifications(self, queue: Queue, queued_job_count: int) -> None:
        """Do nothing: `wait_for_notification` times out, so embedded workers also poll."""

    def wait_for_notification(self, timeout_seconds: float) -> None:
        self._semaphore.acquire(timeout=timeout_seconds)
