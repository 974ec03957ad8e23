"""Rejects unknown query parameters, which FastAPI would ignore."""

from collections.abc import Iterator
from typing import get_type_hints

from fastapi import Request, Response
from fastapi.routing import APIRoute

from slicewise.core import format_suggestion
from slicewise_service.errors import InvalidArgumentError


def _iterate_parameter_names(route: APIRoute) -> Iterator[str]:
    for name, hint in get_type_hints(route.endpoint).items():
        if name not in ("return", *route.param_convertors) and hint not in (Request, Response):
            yield from getattr(hint, "model_fields", [name])
    described = (route.openapi_extra or {}).get("parameters", ())
    yield from (parameter["name"] for parameter in described if parameter["in"] == "query")


async def reject_unknown_parameters(request: Request) -> None:
    """A dependency, for routes whose endpoints take no headers or bodies as arguments."""
    if not request.scope["query_string"]:
        return
    names = list(_iterate_parameter_names(request.scope["route"]))
    for name in request.query_params:
        if name not in names:
            hint = format_suggestion(name, names) if names else "this route takes none"
            raise InvalidArgumentError.for_field(name[:64], f"is not a query parameter; {hint}")
