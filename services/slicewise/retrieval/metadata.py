"""The metadata of a document: a flat mapping from field names to scalars."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from slicewise.core.errors import InputError

Scalar = str | int | float | bool
Metadata = dict[str, Scalar]

LABEL_FIELD = "label"
_MAX_FIELD_COUNT = 256
_MAX_NAME_LENGTH = 512
_RESERVED_PREFIXES = "$\0"  # they mark arrays in stored JSON
_MAX_INTEGER = 2**53  # protobuf's Struct and JavaScript hold every number as a float64


def validate_scalar(value: Any, field: str) -> Scalar | None:
    """Return `value` as a built-in type."""
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Integral):
        if abs(int(value)) >= _MAX_INTEGER:
            raise InputError(field, "is an integer of magnitude 2**53 or more; pass it as a string")
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise InputError(field, f"is {value!r:.40}; expected a string, a finite number or a boolean")


def validate_field_names(mapping: Any, field: str) -> Mapping[str, Any]:
    if not isinstance(mapping, Mapping):
        raise InputError(field, f"must map field names to values; got {type(mapping).__name__}")
    if len(mapping) > _MAX_FIELD_COUNT:
        raise InputError(field, f"has {len(mapping):,} fields; the limit is {_MAX_FIELD_COUNT}")
    for name in mapping:
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_LENGTH):
            expected = f"a string of 1 to {_MAX_NAME_LENGTH} characters"
            raise InputError(field, f"has the field name {name!r:.40}; expected {expected}")
        if name[0] in _RESERVED_PREFIXES:
            raise InputError(
                field, f"has the field name {name!r:.40}; no name may start with {name[0]!r}"
            )
    return mapping


def validate_metadata(metadata: Any, field: str) -> Metadata | None:
    """Return a copy without the fields that are None, or None if no field remains."""
    if metadata is None:
        return None
    if LABEL_FIELD in validate_field_names(metadata, field):
        message = "is reserved, because a filter on `label` selects the document's own; rename it"
        raise InputError(f"{field}.{LABEL_FIELD}", message)
    values = {name: validate_scalar(value, f"{field}.{name}") for name, value in metadata.items()}
    return {str(name): value for name, value in values.items() if value is not None} or None
