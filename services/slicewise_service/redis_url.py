"""Validation of `redis_url`. redis-py would reject a bad option only at its first command."""

from urllib.parse import parse_qs, urlsplit

_OPTIONS = {
    *("db", "username", "password", "client_name", "health_check_interval", "max_connections"),
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "retry_on_timeout"),
}
_TLS_OPTIONS = {
    *("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data", "ssl_cert_reqs", "ssl_check_hostname"),
    *("ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_ciphers", "ssl_min_version"),
}


def check_redis_url(url: str) -> None:
    """Raise a ValueError, whose message never quotes the URL, because it may hold a password."""
    from redis.connection import parse_url  # embedded mode never imports redis

    if not url.startswith(("redis://", "rediss://")):
        raise ValueError("must start with redis:// or rediss://")
    try:
        parts, _ = urlsplit(url), parse_url(url)
    except ValueError:
        raise ValueError(
            "has an invalid port or option value; percent-encode a password's special characters"
        ) from None
    if parts.path.strip("/") and not parts.path.strip("/").isdecimal():
        raise ValueError("must have a database number as its path, as in redis://host:6379/0")
    allowed_names = _OPTIONS | _TLS_OPTIONS if parts.scheme == "rediss" else _OPTIONS
    if not allowed_names.issuperset(parse_qs(parts.query)):
        raise ValueError(
            f"has an unsupported option; {parts.scheme}:// supports "
            + ", ".join(sorted(allowed_names))
        )
