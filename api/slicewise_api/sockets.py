"""Port binding and TLS checks, which run before the slow imports so that errors appear early."""

import ipaddress
import socket
import ssl

import structlog

from slicewise_service.settings import Settings

log = structlog.get_logger()


class StartupError(Exception):
    """The configuration prevents the service from starting. The message is for the operator."""


def check_remote_access(settings: Settings) -> None:
    if not settings.tenant_by_key:
        raise StartupError(
            f"{settings.host} is reachable from other machines, so it requires "
            "SLICEWISE_API_KEYS (comma-separated tenant:key entries)"
        )
    is_published_locally = settings.published_host and settings.published_host.is_loopback
    if not (settings.tls_cert or settings.tls_proxy or is_published_locally):
        raise StartupError(
            f"{settings.published_host or settings.host} is reachable from other machines, so it "
            "requires TLS; set SLICEWISE_TLS_CERT and SLICEWISE_TLS_KEY, or "
            "SLICEWISE_TLS_PROXY=true if a proxy provides it"
        )


def bind_socket(settings: Settings, port: int) -> socket.socket:
    """Bind a port. No connection is accepted until the socket starts listening."""
    try:
        candidates = socket.getaddrinfo(settings.host, port, type=socket.SOCK_STREAM)
        family, socket_type, protocol, _, address = min(candidates, key=lambda entry: entry[0])
        if not ipaddress.ip_address(address[0]).is_loopback:
            check_remote_access(settings)
        listener = socket.socket(family, socket_type, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        message = f"cannot listen on {settings.host} port {port}: {error.strerror}"
        raise StartupError(message) from error
    return listener


def format_address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def select_grpc_address(settings: Settings) -> str:
    """Return an available address. gRPC opens its own socket, so this only probes the port."""
    if settings.grpc_port == settings.port != 0:
        raise StartupError(f"port and grpc_port are both {settings.port}; they must differ")
    try:
        probe = bind_socket(settings, settings.grpc_port)
    except StartupError as error:
        # A user who did not configure gRPC may be running a second gateway or another gRPC server.
        if "grpc_port" in settings.model_fields_set:
            raise
        log.warning("gRPC is using an ephemeral port; set one with --grpc-port", cause=str(error))
        probe = bind_socket(settings, 0)
    with probe:
        return format_address(probe)


def check_tls(settings: Settings) -> None:
    if settings.tls_cert is None and settings.tls_key is None:
        return
    if settings.tls_cert is None or settings.tls_key is None:
        raise StartupError("TLS requires both tls_cert and tls_key")
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise StartupError(
            f"tls_cert and tls_key must be a PEM certificate and its unencrypted key: {error}"
        ) from error
