"""Generates `catalogue.json`: the route and the fields of each operation."""

import json
from typing import Any

from slicewise_api.codegen.schemas import Schema, SchemaIndex, get_reference_name, list_choices
from slicewise_service.operations.operation import Operation
from slicewise_service.operations.registry import OPERATIONS

type Field = dict[str, Any]

# Optional inputs that are positional arguments nevertheless.
_POSITIONAL_TYPES = ("measure", "measures", "Document")
_POSITIONAL_NAMES = ("x", "y", "measures", "documents")


def render_catalogue(index: SchemaIndex) -> str:
    operations = {
        name: {
            "route": operation.route or name,
            "summary": operation.summary,
            "has_plot": operation.plot is not None,
            "fields": list_request_fields(index, operation),
        }
        for name, operation in OPERATIONS.items()
    }
    options = {name: _list_fields(index, name) for name in index.option_names}
    text = json.dumps({"operations": operations, "options": options}, ensure_ascii=False)
    # One field per line keeps diffs readable.
    return text.replace('{"name": ', '\n  {"name": ').replace(" \n", "\n") + "\n"


def list_request_fields(index: SchemaIndex, operation: Operation) -> list[Field]:
    """List the required fields first, then other positional ones, and then the options."""
    fields = _list_fields(index, operation.request_schema.__name__)
    for field in fields:
        if f"{{{field['name']}}}" in (operation.route or ""):
            field |= {"required": True, "default": None, "help": f"The {field['name']} ID."}
        is_input = field["name"] in _POSITIONAL_NAMES and field["type"] in _POSITIONAL_TYPES
        field["positional"] = field["required"] or is_input
    return sorted(fields, key=lambda field: (not field["required"], not field["positional"]))


def _list_fields(index: SchemaIndex, model_name: str) -> list[Field]:
    return [
        {
            "name": name,
            **_describe_type(index, schema),
            "required": index.is_required(model_name, name),
            "help": schema.get("description", ""),
            "default": _get_scalar_default(schema),
        }
        for name, schema in index.get_properties(model_name).items()
    ]


def _get_scalar_default(schema: Schema) -> float | str | None:
    default = schema.get("default")
    return default if isinstance(default, int | float | str) else None


def _describe_type(index: SchemaIndex, schema: Schema) -> Field:
    """Return a field's `type` and, where they apply, `choices`, `alternatives` and `repeated`.

    The type is a data type, the name of an option model, or a JSON scalar type.
    """
    data_type, members = index.split_union(schema)
    members = [member for member in members if member.get("type") != "null"]
    model_names = list(filter(None, map(get_reference_name, members)))
    choices = [choice for member in members for choice in list_choices(member)]
    field: Field = {"choices": choices} if choices else {}
    if data_type:
        return field | {"type": data_type} | ({"alternatives": model_names} if model_names else {})
    if model_names:
        return field | {"type": model_names[0]}
    if members[0]["type"] == "array":
        return _describe_type(index, members[0]["items"]) | {"repeated": True}
    return field | {"type": members[0]["type"]}
