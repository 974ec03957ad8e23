"""ASGI middleware: telemetry, error responses, and Host and Origin checks."""

import ipaddress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from slicewise_api.rest.http_codec import build_error_response
from slicewise_api.telemetry import REQUEST_ID_HEADER, Telemetry
from slicewise_service.errors import PermissionDeniedError, to_public_error

_UNRECORDED_PATHS = ("/healthz", "/readyz", "/metrics")
_TELEMETRY_HEADERS = {REQUEST_ID_HEADER.encode(), b"traceparent", b"tracestate"}
_CLIENT_CLOSED_REQUEST = 499  # nginx's convention; it is logged, but never sent


class TelemetryMiddleware:
    """Assigns each request an ID, and records its log event and metrics."""

    def __init__(self, app: ASGIApp, telemetry: Telemetry) -> None:
        self._app, self._telemetry = app, telemetry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        is_recorded = scope["path"] not in _UNRECORDED_PATHS
        headers = {
            name.decode(): value.decode("latin-1")
            for name, value in scope["headers"]
            if name in _TELEMETRY_HEADERS
        }
        with self._telemetry.record_request("rest", headers, is_recorded=is_recorded) as request:
            request.status = str(_CLIENT_CLOSED_REQUEST)

            async def send_with_request_id(message: Message) -> None:
                if message["type"] == "http.response.start":
                    request.status = str(message["status"])
                    header = (REQUEST_ID_HEADER.encode(), request.request_id.encode())
                    message["headers"] = [*message["headers"], header]
                await send(message)

            await self._app(scope, receive, send_with_request_id)
            # Label by the route's pattern: the actual paths have unbounded cardinality.
            if route := scope.get("route"):
                request.route = f"{min(route.methods)} {route.path}"
            request.job_id = scope.get("path_params", {}).get("job_id")


class ErrorMiddleware:
    """Converts an exception to a problem response, unless the response has already started."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        has_started = False

        async def send_and_track(message: Message) -> None:
            nonlocal has_started
            has_started = True
            await send(message)

        try:
            await self._app(scope, receive, send_and_track)
        except ClientDisconnect:
            pass
        except Exception as error:  # noqa: BLE001  (to_public_error logs an unexpected one)
            response = build_error_response(to_public_error(error))
            if not has_started:
                await response(scope, receive, send)


class LocalOriginMiddleware:
    """Rejects cross-origin requests, and DNS rebinding, for a service without API keys.

    Otherwise any page in a browser on this machine could call the service.
    """

    def __init__(self, app: ASGIApp, bind_host: str) -> None:
        self._app, self._local_hostnames = app, {"localhost", bind_host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            self._check_headers(Headers(scope=scope))
        await self._app(scope, receive, send)

    def _check_headers(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        if not self._is_local_host(host):
            reason = "must be localhost, unless the service has API keys"
            raise PermissionDeniedError.for_field("Host", reason)
        origin = headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] != host:
            reason = "must match Host; cross-origin requests are not allowed"
            raise PermissionDeniedError.for_field("Origin", reason)

    def _is_local_host(self, host: str) -> bool:
        hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        try:
            return hostname in self._local_hostnames or ipaddress.ip_address(hostname).is_loopback
        except ValueError:
            return False
