"""Parses headers and query parameters, and builds error responses."""

import re
from collections.abc import Mapping
from urllib.request import parse_http_list

from fastapi import Request, Response

from slicewise_api.rest.json_encoding import ArrayEncoding
from slicewise_service.errors import (
    AuthenticationError,
    InvalidArgumentError,
    ServiceError,
)
from slicewise_service.gateway.gateway import Gateway
from slicewise_service.problem_details import Problem, to_problem

_SECONDS_PATTERN = re.compile(r"[0-9]+(\.[0-9]+)?")  # a fraction extends RFC 7240


def get_gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


def authenticate_request(request: Request) -> tuple[Gateway, str]:
    """Return the gateway, and the tenant that the request's API key belongs to."""
    gateway = get_gateway(request)
    return gateway, gateway.authenticate_tenant(request.headers.get("authorization"))


def get_declared_size(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def parse_wait_seconds(request: Request, default: float = 0) -> float:
    """Return the wait in the Prefer header. `respond-async` alone means 0.

    As RFC 7240 requires, only a preference's first instance counts, and an invalid one is ignored.
    """
    preferences: dict[str, str] = {}
    for item in parse_http_list(",".join(request.headers.getlist("prefer")).lower()):
        name, _, value = item.partition(";")[0].partition("=")
        preferences.setdefault(name.strip(), value.strip(' \t"'))
    if not _SECONDS_PATTERN.fullmatch(wait := preferences.get("wait", "")):
        return 0 if "respond-async" in preferences else default
    return min(float(wait), get_gateway(request).settings.max_wait_seconds)


def parse_array_encoding(request: Request) -> ArrayEncoding:
    """Return the `arrays` query parameter, and reject any other."""
    if not request.scope["query_string"]:
        return "lists"
    for name, value in request.query_params.multi_items():
        if name != "arrays":
            reason = "is not a query parameter; pass options in the body"
            raise InvalidArgumentError.for_field(name[:64], reason)
        if value not in ("lists", "base64"):
            reason = f"must be 'lists' or 'base64', got {value[:64]!r}"
            raise InvalidArgumentError.for_field("arrays", reason)
    return "base64" if request.query_params.get("arrays") == "base64" else "lists"


def build_error_response(error: ServiceError) -> Response:
    """Map a service error to its HTTP status, headers and RFC 9457 body."""
    headers = {}
    if isinstance(error, AuthenticationError):
        headers["WWW-Authenticate"] = "Bearer"
    if error.retry_after_seconds:
        headers["Retry-After"] = str(error.retry_after_seconds)
    return build_problem_response(to_problem(error), headers)


def build_problem_response(problem: Problem, headers: Mapping[str, str] | None) -> Response:
    return Response(problem.model_dump_json(), problem.status, headers, "application/problem+json")
