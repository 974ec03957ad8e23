"""Worker notification through Celery, for distributed mode. Embedded mode never imports it.

A message names no job: the worker that receives it takes the next work item from the job store.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

import structlog
from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError
from redis.connection import parse_url

from slicewise_service.jobs.record import Queue
from slicewise_service.jobs.stores.redis import TIMEOUT_SECONDS

CELERY_TASK_NAME = "slicewise.take_turn"  # shared with running workers of earlier versions

log = structlog.get_logger()


def _build_broker_url(url: str, options: dict[str, Any]) -> str:
    """Return the URL without a query, whose options kombu would take as its own arguments."""
    parts = urlsplit(url)
    credentials = ":".join(
        quote(options.get(name, ""), safe="") for name in ("username", "password")
    )
    return (
        f"{parts.scheme}://{credentials}@{parts.netloc.rpartition('@')[2]}/{options.get('db', 0)}"
    )


def create_celery_app(url: str) -> Any:
    app = Celery("slicewise", set_as_current=False)
    options, tls_options = parse_url(url), None
    if url.startswith("rediss://"):
        # By default kombu verifies no certificate, and would send the password to any server.
        overrides = {key: value for key, value in options.items() if key.startswith("ssl_")}
        tls_options = {"ssl_cert_reqs": "required"} | overrides
    url = _build_broker_url(url, options)
    app.conf.update(
        broker_url=url,
        broker_read_url=url,  # unlike broker_url, these two take precedence over CELERY_BROKER_URL
        broker_write_url=url,
        broker_use_ssl=tls_options,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,  # or READONLY, after a failover, would stop the worker
        broker_connection_max_retries=None,
        broker_transport_options={
            "global_keyprefix": "slicewise:celery:",
            "socket_connect_timeout": TIMEOUT_SECONDS,
        },
        task_default_queue="cpu",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        # A busy worker must not prefetch messages that an idle worker could handle.
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_pool_start_method="spawn",  # a CUDA context does not survive a fork
        worker_proc_alive_timeout=300,  # a child process with a GPU first compiles its kernels
    )
    return app


class CeleryNotifier:
    """A `WorkerNotifier` that sends one Celery message per notification."""

    def __init__(self, url: str) -> None:
        self._app = create_celery_app(url)
        self._app.conf.broker_transport_options |= {
            "socket_timeout": TIMEOUT_SECONDS,
            "max_retries": 0,
        }

    @contextmanager
    def _use_connection(self) -> Iterator[Any]:
        with self._app.pool.acquire(block=True) as connection:
            try:
                yield connection
            except (KombuError, RedisError):
                connection.collect()  # after a failover, it would lead to the former primary
                raise

    def notify_worker(self, queue: Queue = "cpu") -> None:
        try:
            with self._use_connection() as connection:
                self._app.send_task(
                    CELERY_TASK_NAME, queue=queue, ignore_result=True, connection=connection
                )
        except (KombuError, RedisError) as error:
            log.warning("worker notification failed; the reaper will resend it", cause=str(error))

    def resend_missing_notifications(self, queue: Queue, queued_job_count: int) -> None:
        if not queued_job_count:
            return
        try:
            with self._use_connection() as connection:
                message_count = connection.default_channel.queue_declare(queue).message_count
        except (KombuError, RedisError) as error:
            log.warning("cannot count pending notifications", cause=str(error))
            return
        for _ in range(queued_job_count - message_count):
            self.notify_worker(queue)
