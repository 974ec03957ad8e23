"""Generates the client's `types.py` and `operations.py` from the Jinja templates."""

import pprint
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from slicewise_api.codegen.catalogue import Field, list_request_fields
from slicewise_api.codegen.schemas import Schema, SchemaIndex, get_reference_name, list_choices
from slicewise_service.operations.operation import Operation
from slicewise_service.operations.registry import OPERATIONS

_DIRECTORY = Path(__file__).parent
_SCALAR_ANNOTATIONS = {
    "number": "float",
    "integer": "int",
    "boolean": "bool",
    "string": "str",
    "null": "None",
}
_DATA_ANNOTATIONS = {
    "measures": "Measures",
    "measure": "Measure",
    "values": "Values",
    "table": "Array",
    "array": "Array",
    "result_values": "np.ndarray | list[str]",
    "result_array": "np.ndarray",
}
# For a field that has no description.
_DATA_DESCRIPTIONS = {
    "measures": "A list of measures, or a `Table` with `group_by` or `histogram_by`.",
    "measure": "Points of shape (n, d), a dict of `points` and `weights`, or a `Table`.",
}
# The annotation and description of the client's `x_weights` and `y_weights` arguments.
_WEIGHT_PARAMETERS = {
    "measure": ("Array", "The weights of `{}`, of shape (n,)."),
    "measures": ("Sequence[Array | None]", "One array of weights, or None, per measure of `{}`."),
}
_EXAMPLES = tomllib.loads((_DIRECTORY / "examples.toml").read_text("utf-8"))
_EXAMPLE_WIDTH = 80


@dataclass(frozen=True)
class _Parameter:
    """A parameter of a method, or an attribute of a class."""

    name: str
    annotation: str
    description: str
    required: bool
    default: Any = None
    positional: bool = False


def render_types(index: SchemaIndex) -> str:
    def list_classes(names: list[str], *, is_input: bool) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "summary": index.definitions[name].get("description", "").partition("\n\n")[0],
                "attributes": _list_attributes(index, name, is_input=is_input),
                "example": _EXAMPLES.get(name),
            }
            for name in names
        ]

    return _render_template(
        "types.py.jinja",
        options=list_classes(index.option_names, is_input=True),
        responses=list_classes(index.response_names, is_input=False),
        result_names=index.result_names,
    )


def render_operations(index: SchemaIndex) -> str:
    methods = [
        {
            "name": name.replace("-", "_"),
            "operation": operation,
            "parameters": _list_parameters(index, operation),
            "example": _EXAMPLES.get(name) or _format_example(operation),
        }
        for name, operation in OPERATIONS.items()
    ]
    type_names = index.option_names + index.result_names
    return _render_template("operations.py.jinja", methods=methods, type_names=type_names)


def _render_template(name: str, **variables: Any) -> str:
    """Render a template. `make client` then removes unused imports and formats it with ruff."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_DIRECTORY / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["repr"] = repr
    return environment.get_template(name).render(variables)


def _list_attributes(index: SchemaIndex, model_name: str, *, is_input: bool) -> list[_Parameter]:
    return [
        _Parameter(
            name,
            _format_annotation(index, schema, is_input=is_input),
            _get_description(index, name, schema),
            index.is_required(model_name, name),
        )
        for name, schema in index.get_properties(model_name).items()
    ]


def _list_parameters(index: SchemaIndex, operation: Operation) -> list[_Parameter]:
    schemas = index.get_properties(operation.request_schema.__name__)
    parameters = []
    for field in list_request_fields(index, operation):
        name, required, default = field["name"], field["required"], field["default"]
        annotation = _format_annotation(index, schemas[name], is_input=True)
        if not required and default is None and not annotation.endswith("| None"):
            annotation += " | None"
        description = field["help"] or _get_description(index, name, schemas[name])
        parameters.append(
            _Parameter(name, annotation, description, required, default, field["positional"])
        )
        if _accepts_weights(operation, field):
            annotation, description = _WEIGHT_PARAMETERS[field["type"]]
            parameters.append(
                _Parameter(
                    f"{name}_weights", f"{annotation} | None", description.format(name), False
                )
            )
    return sorted(parameters, key=lambda parameter: not parameter.positional)


def _accepts_weights(operation: Operation, field: Field) -> bool:
    """Whether the method has an `x_weights` or `y_weights` argument for this field."""
    is_model_action = "{model}" in (operation.route or "")
    return (
        field["name"] in ("x", "y") and field["type"] in _WEIGHT_PARAMETERS and not is_model_action
    )


def _get_description(index: SchemaIndex, name: str, schema: Schema) -> str:
    """Return a field's description. Without one, describe its type, or else repeat its name."""
    if "description" in schema:
        return str(schema["description"])
    data_type, members = index.split_union(schema)
    if data_type in _DATA_DESCRIPTIONS:
        return _DATA_DESCRIPTIONS[data_type]
    for model_name in filter(None, map(get_reference_name, members)):
        if description := index.definitions[model_name].get("description"):
            return str(description).partition("\n\n")[0]
    if choices := [choice for member in members for choice in list_choices(member)]:
        return f"One of {', '.join(map(repr, choices))}."
    return f"{name.replace('_', ' ').capitalize()}."


def _format_annotation(index: SchemaIndex, schema: Schema, *, is_input: bool) -> str:
    """Return the Python type of an argument if `is_input`, and otherwise of a response field."""
    data_type, members = index.split_union(schema)
    annotations = [_DATA_ANNOTATIONS[data_type]] if data_type else []
    annotations += [_format_member(index, member, is_input=is_input) for member in members]
    return " | ".join(dict.fromkeys(annotations))


def _format_member(index: SchemaIndex, schema: Schema, *, is_input: bool) -> str:
    # The client also accepts a text or a `Table` as a document, and as a list of documents.
    if name := get_reference_name(schema):
        return "Document | str | Table" if name == "Document" else name
    if choices := list_choices(schema):
        return f"Literal{choices}"
    match schema:
        case {"prefixItems": items}:
            annotations = (_format_annotation(index, item, is_input=is_input) for item in items)
            return f"tuple[{', '.join(annotations)}]"
        case {"items": item} if is_input:
            sequence = f"Sequence[{_format_annotation(index, item, is_input=True)}]"
            is_document = get_reference_name(item) == "Document"
            return f"{sequence} | str | Table" if is_document else sequence
        case {"items": item}:
            return f"list[{_format_annotation(index, item, is_input=False)}]"
        case {"additionalProperties": True}:
            return "Mapping[str, Any]" if is_input else "dict[str, Any]"
        case {"additionalProperties": value}:
            return f"dict[str, {_format_annotation(index, value, is_input=is_input)}]"
        case {"format": "date-time"}:
            return "datetime"
    return _SCALAR_ANNOTATIONS[schema["type"]]


def _format_example(operation: Operation) -> str:
    """Format the operation's first example request as a doctest."""
    if not operation.examples:
        return ""
    lines = [f">>> result = client.{operation.name.replace('-', '_')}("]
    for name, value in next(iter(operation.examples.values())).items():
        width = _EXAMPLE_WIDTH - len(name) - 2
        literal = pprint.pformat(value, width=width, compact=True, sort_dicts=False)
        literal = literal.replace("\n", "\n" + " " * (len(name) + 1))
        lines += [f"...     {line}" for line in f"{name}={literal},".splitlines()]
    return "\n".join([*lines, "... )"])
