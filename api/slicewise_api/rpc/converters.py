"""Converts protobuf messages to request payloads, and results to messages, by field name."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict, SerializeToJsonError
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct
from google.protobuf.unknown_fields import UnknownFieldSet

from slicewise import InputError
from slicewise_service.storage.lazy_array import LazyArray, iterate_bytes

_MAX_ARRAY_RANK = 8


def to_payload(message: Message, path: str = "") -> Any:
    """Return the fields that are set, in REST's JSON structure, except that bytes stay bytes."""
    # Protobuf would ignore an unknown field, and the result would silently lack that option.
    if unknown_fields := UnknownFieldSet(message):
        raise InputError(
            path or "request",
            f"has the unknown field number {unknown_fields[0].field_number}; "
            "the caller's .proto files differ from the server's",
        )
    if isinstance(message, Struct):
        try:
            return _convert_json_value(MessageToDict(message))
        except (ValueError, SerializeToJsonError):
            raise InputError(path, "has a number that is not finite") from None
    payload = {}
    for field, value in message.ListFields():
        name = field.name
        if field.message_type is None:
            to_sequence = np.asarray if field.type == field.TYPE_DOUBLE else list
            payload[name] = to_sequence(value) if field.is_repeated else value
            continue
        field_path = f"{path}.{name}" if path else name
        if field.is_repeated:
            payload[name] = [to_payload(item, f"{field_path}[{i}]") for i, item in enumerate(value)]
        else:
            payload[name] = to_payload(value, field_path)
    convert_union = _UNION_CONVERTERS.get(message.DESCRIPTOR.name)
    return convert_union(payload, path) if convert_union else payload


def _convert_json_value(value: Any) -> Any:
    """A Struct holds every number as a double, so a whole one is taken to be an integer."""
    if isinstance(value, dict):  # sorted, so that equal requests have equal digests
        return {name: _convert_json_value(value[name]) for name in sorted(value)}
    if isinstance(value, list):
        return list(map(_convert_json_value, value))
    is_integer = isinstance(value, float) and value.is_integer() and abs(value) < 2**64
    return int(value) if is_integer else value


def _convert_array(fields: dict[str, Any], path: str) -> Any:
    if "values" not in fields:
        return fields
    _check_exclusive(fields, "values", path, "shape")
    values = fields["values"]
    shape = fields.get("shape", values.shape)
    if len(shape) > _MAX_ARRAY_RANK or math.prod(shape) != len(values):
        reason = f"has {len(values)} numbers, but the shape is {shape[: _MAX_ARRAY_RANK + 1]}"
        raise InputError(f"{path}.values", reason)
    return values.reshape(shape)


def _convert_measure(fields: dict[str, Any], path: str) -> Any:
    if fields.pop("uniform", False):
        _check_exclusive(fields, "uniform", path)
        return "uniform"
    if "points" not in fields:
        raise InputError(f"{path}.points", "is required")
    return fields


def _convert_measure_or_distribution(fields: dict[str, Any], path: str) -> Any:
    if "distribution" not in fields:
        return _convert_measure(fields, path)
    _check_exclusive(fields, "distribution", path)
    return {"kind": None} | fields["distribution"]


def _convert_values(fields: dict[str, Any], path: str) -> Any:
    if "names" not in fields:
        return _convert_array(fields, path)
    _check_exclusive(fields, "names", path)
    return fields["names"]


def _convert_measures(fields: dict[str, Any], path: str) -> Any:
    if fields.pop("uniform", False):
        _check_exclusive(fields, "uniform", path)
        return "uniform"
    if {"measures", "labels"} == fields.keys():
        return fields
    for variant in ("measures", "stacked", "groups", "points"):
        if variant in fields:
            _check_exclusive(fields, variant, path)
            return {"group_by": None} | fields[variant] if variant == "groups" else fields[variant]
    return fields or []


def _convert_table(fields: dict[str, Any], path: str) -> Any:
    if "array" in fields:
        _check_exclusive(fields, "array", path)
        return fields["array"]
    columns = {}
    for index, column in enumerate(fields.get("columns", ())):
        column_path, name = f"{path}.columns[{index}]", column.get("name", "")
        if name in columns:
            raise InputError(f"{column_path}.name", f"repeats {name[:64]!r}; names must be unique")
        if "texts" in column:
            _check_exclusive(column, "texts", column_path, "name")
        columns[name] = column.get("texts") or column.get("numbers", [])
    return columns


def _check_exclusive(fields: dict[str, Any], name: str, path: str, *allowed_names: str) -> None:
    for other_name in fields.keys() - {name, *allowed_names}:
        raise InputError(f"{path}.{other_name}", f"cannot be set together with {name}")


# JSON distinguishes the members of a union by their type, but a message needs a field for each.
_UNION_CONVERTERS: dict[str, Callable[[dict[str, Any], str], Any]] = {
    "Array": _convert_array,
    "Measure": _convert_measure,
    "MeasureOrDistribution": _convert_measure_or_distribution,
    "Measures": _convert_measures,
    "Shape": _convert_measure_or_distribution,
    "Table": _convert_table,
    "Values": _convert_values,
}


def to_message_fields(value: Any, descriptor: Any) -> Any:
    """Convert a result to the arguments of a message's constructor, which accepts datetimes."""
    if isinstance(value, np.ndarray | LazyArray):
        # `split_message` streams a lazy array.
        data = value if isinstance(value, LazyArray) else b"".join(iterate_bytes(value))
        return {"dtype": value.dtype.name, "shape": value.shape, "data": data}
    if isinstance(value, list):  # protobuf has no nested lists, so a message wraps each inner one
        value = {descriptor.fields[0].name: value}
    if not isinstance(value, dict) or descriptor is Struct.DESCRIPTOR:
        return value
    fields = descriptor.fields_by_name
    return {
        name: _convert_field(item, fields[name]) for name, item in value.items() if item is not None
    }


def _convert_field(value: Any, field: Any) -> Any:
    if not field.is_repeated:
        return _convert_item(value, field)
    if isinstance(value, LazyArray):
        value = np.asarray(value)
    if isinstance(value, dict):
        value_field = field.message_type.fields[1]
        return {key: _convert_item(item, value_field) for key, item in value.items()}
    if field.name == "range" and value[0] is None:
        value = [-math.inf, value[1]]
    return [_convert_item(item, field) for item in value]


def _convert_item(value: Any, field: Any) -> Any:
    """A repeated field cannot hold None, which becomes infinity or an empty string."""
    if field.message_type:
        return to_message_fields(value, field.message_type)
    if field.type == field.TYPE_STRING:
        return "" if value is None else str(value)
    return math.inf if value is None else value
