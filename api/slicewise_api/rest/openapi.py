"""The parts of the OpenAPI document that FastAPI cannot infer, since routes parse their bodies."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from slicewise_service.collections.documents import StoredDocument
from slicewise_service.jobs.snapshots import SnapshotList
from slicewise_service.operations.operation import Operation
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.problem_details import Problem

_REF_TEMPLATE = "#/components/schemas/{model}"


def _describe_parameter(
    name: str, location: str, description: str, **schema: Any
) -> dict[str, Any]:
    return {
        "name": name,
        "in": location,
        "description": description,
        "schema": {"type": "string", **schema},
    }


PREFER_HEADER = _describe_parameter(
    "Prefer", "header", "`wait=N` waits N seconds for the result. `respond-async` does not wait."
)
ARRAYS_PARAMETER = _describe_parameter(
    "arrays", "query", "The encoding of the arrays in the response.", enum=["lists", "base64"]
)
LAST_EVENT_ID_HEADER = _describe_parameter(
    "Last-Event-ID", "header", "The same as `after`, over which it takes precedence."
)
_IDEMPOTENCY_KEY_HEADER = _describe_parameter(
    "Idempotency-Key", "header", "A retry with the same key returns the same job."
)

BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}
FILE_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "text/csv": {"example": "x,y\n0,0\n1,2\n3,1\n"} | BINARY_CONTENT,
            "application/octet-stream": BINARY_CONTENT,
        },
    }
}


def _reference_schema(model: type[BaseModel]) -> dict[str, Any]:
    return {"schema": {"$ref": _REF_TEMPLATE.format(model=model.__name__)}}


def describe_array_response(result_schema: type[BaseModel]) -> dict[str, Any]:
    """Describe a JSON response whose array encoding the `arrays` parameter selects."""
    content = {"application/json": _reference_schema(result_schema)}
    responses = {"200": {"description": "The result", "content": content}}
    return {"parameters": [ARRAYS_PARAMETER], "responses": responses}


def describe_operation(operation: Operation) -> dict[str, Any]:
    examples = {name: {"value": value} for name, value in operation.examples.items()}
    body = _reference_schema(operation.request_schema) | {"examples": examples}
    path_parameters = [
        _describe_parameter(name, "path", f"The {name} ID.") | {"required": True}
        for name in re.findall(r"{(\w+)}", operation.route or "")
    ]
    return describe_array_response(operation.result_schema) | {
        "parameters": [*path_parameters, PREFER_HEADER, _IDEMPOTENCY_KEY_HEADER, ARRAYS_PARAMETER],
        "requestBody": {"required": True, "content": {"application/json": body}},
    }


def extend_document(app: FastAPI, *, requires_api_key: bool) -> None:
    """Extend the document on its first request, because that takes a large part of a second."""
    app.openapi = cache(partial(_build_document, app.openapi, requires_api_key))  # type: ignore[method-assign]


def _build_document(
    build_base_document: Callable[[], dict[str, Any]], requires_api_key: bool
) -> dict[str, Any]:
    """Add the operations' schemas, and declare every error response as an RFC 9457 problem."""
    document = build_base_document()
    models: list[type[BaseModel]] = [Problem, SnapshotList, StoredDocument]
    for operation in OPERATIONS.values():
        models += [operation.request_schema, operation.result_schema]
    _, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template=_REF_TEMPLATE
    )
    schemas = document["components"]["schemas"]
    schemas.update(definitions["$defs"])
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            # openapi-python-client drops each operation that has an object as a default.
            if isinstance(field.get("default"), dict):
                del field["default"]
    for unused_name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused_name, None)
    error_response = {
        "description": "An error, as an RFC 9457 problem",
        "content": {"application/problem+json": _reference_schema(Problem)},
    }
    for methods in document["paths"].values():
        for route in methods.values():
            route["responses"].pop("422", None)
            route["responses"]["default"] = error_response
    if requires_api_key:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    return document
