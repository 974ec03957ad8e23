"""The gRPC server, with the standard health and reflection services."""

import asyncio

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from slicewise_api.rpc.operations import SERVICE
from slicewise_api.rpc.router import Router
from slicewise_api.telemetry import Telemetry
from slicewise_service.errors import StorageUnavailableError
from slicewise_service.gateway.gateway import Gateway

_MAX_MESSAGE_BYTES = 2**31 - 1
_HEALTH_CHECK_INTERVAL_SECONDS = 5


class RpcServer:
    """Must be created on the event loop that will run it."""

    def __init__(self, gateway: Gateway, telemetry: Telemetry, address: str) -> None:
        self._gateway, settings = gateway, gateway.settings
        options = {
            "grpc.max_receive_message_length": min(settings.max_body_bytes, _MAX_MESSAGE_BYTES),
            # BDP probing would grow the flow-control window until it buffers whole messages.
            "grpc.http2.bdp_probe": 0,
            # Keeps an upload's throughput high on a link with high latency.
            "grpc.http2.lookahead_bytes": 2 << 20,
            "grpc.so_reuseport": 0,  # by default, a port that is in use is silently shared
            # Allow keepalive pings during WatchJob. By default, pings less than five minutes apart
            # close the connection.
            "grpc.http2.min_ping_interval_without_data_ms": 5000,
            "grpc.keepalive_permit_without_calls": 1,
        }
        handlers = [Router(gateway, telemetry)]
        self._server = grpc.aio.server(handlers=handlers, options=list(options.items()))
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        service_names = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(service_names, self._server)
        if settings.tls_cert and settings.tls_key:
            key_and_chain = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            self._server.add_secure_port(address, grpc.ssl_server_credentials([key_and_chain]))
        else:
            self._server.add_insecure_port(address)

    async def start_server(self) -> None:
        await self._update_health()
        self._health_task = asyncio.create_task(self._poll_health())
        await self._server.start()

    async def stop_server(self, grace_seconds: float) -> None:
        self._health_task.cancel()
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)

    async def _update_health(self) -> None:
        """The service's name corresponds to /readyz, and the empty name to /healthz."""
        try:
            await asyncio.to_thread(self._gateway.check_ready)
            await self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        except StorageUnavailableError:
            await self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.NOT_SERVING)

    async def _poll_health(self) -> None:
        while True:
            await asyncio.sleep(_HEALTH_CHECK_INTERVAL_SECONDS)
            await self._update_health()
