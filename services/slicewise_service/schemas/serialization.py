"""Conversion of the library's results and solver states to JSON-compatible data with arrays."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor

from slicewise import Model

_SCALAR_TYPES = {type(None), bool, int, float, str}


def to_serializable(value: Any, save_model: Callable[[Any], str] | None = None) -> Any:
    """Convert recursively. A `Model` is stored with `save_model`, and replaced by its id."""
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    if isinstance(value, Model):
        assert save_model
        return save_model(value.to_dict())
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: to_serializable(item, save_model) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_serializable(item, save_model) for item in value]
    return value
