"""`slicewise serve`: runs both protocols, the reaper, and any embedded workers."""

import asyncio
import contextlib
import gc
import signal
import socket
import sys

import structlog
import uvicorn

import slicewise
from slicewise.backends import compile_in_background
from slicewise_api.rest.app import create_app
from slicewise_api.rpc.server import RpcServer
from slicewise_api.sockets import format_address
from slicewise_api.telemetry import Telemetry
from slicewise_service.cpu_quota import apply_cpu_quota
from slicewise_service.gateway.allocator import configure_allocators
from slicewise_service.gateway.gateway import Gateway
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.jobs.reaper import Reaper
from slicewise_service.observability.tracing import configure_tracing
from slicewise_service.settings import Settings
from slicewise_worker.embedded import EmbeddedWorkers

_SHUTDOWN_GRACE_SECONDS = 3

log = structlog.get_logger()


class _Server(uvicorn.Server):
    """uvicorn owns the event loop and the signals. The gRPC server starts and stops with it."""

    def __init__(self, gateway: Gateway, http_address: str, grpc_address: str) -> None:
        self._gateway, self._telemetry = gateway, Telemetry(gateway.jobs.store)
        self._http_address, self._grpc_address = http_address, grpc_address
        config = uvicorn.Config(
            create_app(gateway, self._telemetry),
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
            timeout_keep_alive=gateway.settings.keep_alive_seconds,
            ssl_certfile=gateway.settings.tls_cert,
            ssl_keyfile=gateway.settings.tls_key,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._rpc = RpcServer(self._gateway, self._telemetry, self._grpc_address)
        await self._rpc.start_server()
        await super().startup(sockets)
        # Parsing JSON triggers full garbage collections, each of which would traverse all of torch.
        gc.freeze()
        # The event loop releases the GIL at each read and write, and by default waits up to 5 ms
        # to reacquire it.
        sys.setswitchinterval(2e-4)
        settings = self._gateway.settings
        url = f"{'https' if settings.tls_cert else 'http'}://{self._http_address}"
        log.info(
            "slicewise is ready",
            url=url,
            docs=f"{url}/docs",
            grpc=self._grpc_address,
            data=settings.s3_url or str(settings.data_dir),
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gateway.watcher.is_closing = True
        await asyncio.gather(
            super().shutdown(sockets), self._rpc.stop_server(_SHUTDOWN_GRACE_SECONDS)
        )


def run_server(settings: Settings, listener: socket.socket, grpc_address: str) -> None:
    configure_allocators()
    apply_cpu_quota()
    configure_tracing()
    # uvicorn re-raises the signal after it has stopped. Exit through the context managers, so that
    # the workers requeue their work items.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        if settings.redis_url is None:
            jobs = stack.enter_context(EmbeddedWorkers(settings)).jobs
        else:
            jobs = open_job_manager(settings)
        stack.enter_context(Reaper(jobs))
        server = _Server(Gateway(jobs), format_address(listener), grpc_address)
        stack.enter_context(compile_in_background(slicewise.warm_up))
        server.run([listener])
