"""The base class of trained models, and model format 1.

A model has two stored forms with the same keys. The service stores a dict of NumPy arrays and JSON
values. A file is safetensors, with the JSON values in its header.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.spaces import Space, deserialize_space, serialize_space
from slicewise.validation.data_frames import FrameAlignment

FORMAT_VERSION = 1
_HEADER_KEY = "slicewise-model"
_MODEL_TYPES: dict[str, type["Model"]] = {}


class Model:
    """Base class of trained models, which `save` writes and `load_model` reads.

    A subclass is a frozen dataclass. Each field is a tensor, a list of tensors, a space or a JSON
    value, or a dataclass of NumPy arrays and JSON values, which is stored as "field/name".

    Attributes:
        model_kind: The name of the subclass in the stored format, such as "adaptation".
        stored_keys: The key in the stored format of each field that is not stored under its name.
            A field may be renamed, but its key must not change.
        column_orders: The column names of the data frames that the model was trained on.

    Examples:
        >>> model = sw.adapt([[0], [1]], [[5], [6]], steps=0).model
        >>> isinstance(model, sw.Model), model.model_kind, model.actions
        (True, 'adaptation', ['transform'])
    """

    model_kind: ClassVar[str]
    stored_keys: ClassVar[Mapping[str, str]] = {}
    # Not a dataclass field, because solvers construct models from tensors without column names.
    column_orders: Sequence[Sequence[str]] = ()

    def __init_subclass__(cls) -> None:
        _MODEL_TYPES[cls.model_kind] = cls

    @property
    def actions(self) -> list[str]:
        """The supported methods, by their names in the service, such as "log-density"."""
        raise NotImplementedError

    def record_columns(self, alignment: FrameAlignment) -> None:
        """Set `column_orders`. The training functions call this.

        Args:
            alignment: The alignment that processed the training data.
        """
        object.__setattr__(self, "column_orders", alignment.orders)  # subclasses are frozen

    def create_alignment(self) -> FrameAlignment:
        """Create the alignment that the model's methods apply to data frames.

        Returns:
            An alignment that puts columns in the order of the training data.
        """
        return FrameAlignment(getattr(self, "space", None), self.column_orders)

    def to_dict(self) -> dict[str, Any]:
        """Convert the model to the form that the service stores.

        Returns:
            NumPy arrays and JSON values under the stored keys, with "kind" and "actions".
        """
        values = {key: getattr(self, name) for name, key in _list_stored_keys(type(self))}
        for name in _list_component_types(type(self)):
            values |= {f"{name}/{key}": value for key, value in vars(values.pop(name)).items()}
        if self.column_orders:
            values["column_orders"] = self.column_orders
        metadata = {"kind": self.model_kind, "actions": self.actions}
        return metadata | {key: _serialize_value(value) for key, value in values.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a safetensors file, which `load_model` reads.

        Args:
            path: The file to create or overwrite.

        Raises:
            OSError: If the file cannot be written.
        """
        Path(path).write_bytes(encode_model_file(self.to_dict()))


def _list_stored_keys(model_type: Any) -> list[tuple[str, str]]:
    """Return the name and the stored key of each field."""
    names = [field.name for field in fields(model_type)]
    return [(name, model_type.stored_keys.get(name, name)) for name in names]


def _list_component_types(model_type: Any) -> dict[str, Any]:
    """A space may be a dataclass too, but has a stored form of its own."""
    types = {field.name: field.type for field in fields(model_type) if field.name != "space"}
    return {name: field_type for name, field_type in types.items() if is_dataclass(field_type)}


def _serialize_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_serialize_value, value))
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    return serialize_space(value) if isinstance(value, Space) else value


def _deserialize_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_deserialize_value, value))
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def deserialize_model(model_dict: dict[str, Any]) -> Any:
    """Invert `Model.to_dict`. A field that is newer than the stored model takes its default."""
    model_type = _MODEL_TYPES[model_dict["kind"]]
    values = {
        name: (deserialize_space if key == "space" else _deserialize_value)(model_dict[key])
        for name, key in _list_stored_keys(model_type)
        if key in model_dict
    }
    for name, component_type in _list_component_types(model_type).items():
        keys = (field.name for field in fields(component_type))
        values[name] = component_type(*(model_dict[f"{name}/{key}"] for key in keys))
    model = model_type(**values)
    # The service stores the column names of the training table under "names".
    names = model_dict.get("names")
    orders = [names] if names else model_dict.get("column_orders", ())
    model.record_columns(FrameAlignment(orders=orders))
    return model


def encode_model_file(model_dict: dict[str, Any]) -> bytes:
    """Encode the result of `Model.to_dict` as safetensors. Array i of a list is named "key.i"."""
    arrays, header = {}, {"format": FORMAT_VERSION}
    for key, value in model_dict.items():
        if isinstance(value, np.ndarray):
            arrays[key] = np.require(value, requirements="C")
        elif isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            for index, array in enumerate(value):
                arrays[f"{key}.{index}"] = np.require(array, requirements="C")
        else:
            header[key] = value
    return safetensors.numpy.save(arrays, {_HEADER_KEY: json.dumps(header)})


def load_model(path: str | os.PathLike[str]) -> Any:
    """Load a model that `Model.save` wrote, or that was downloaded from the service.

    Args:
        path: A safetensors file. Nothing in it is unpickled or executed.

    Returns:
        An instance of the `Model` subclass that was saved, with its tensors on the CPU.

    Raises:
        InputError: If the file contains no slicewise model, or requires a newer version.
        OSError: If the file cannot be read.

    Examples:
        >>> import tempfile
        >>> model = sw.adapt([[0], [1]], [[5], [6]], steps=0).model
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     model.save(f"{directory}/model.safetensors")
        ...     loaded_model = sw.load_model(f"{directory}/model.safetensors")
        >>> loaded_model.transform([[2]]).round().tolist()
        [[7.0]]
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:
            model_dict = json.loads((file.metadata() or {})[_HEADER_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (KeyError, safetensors.SafetensorError):
        message = "contains no slicewise model; expected a file that Model.save wrote"
        raise InputError("path", f"{os.fspath(path)!r} {message}") from None
    version, kind = model_dict["format"], model_dict.get("kind")
    if version != FORMAT_VERSION or kind not in _MODEL_TYPES:
        message = f"has the unknown format {version} or kind {kind!r}; upgrade slicewise"
        raise InputError("path", f"{os.fspath(path)!r} {message}")
    for name in sorted(arrays, key=lambda name: (len(name), name)):  # "key.9" before "key.10"
        key, is_list_item, _ = name.partition(".")
        model_dict[key] = [*model_dict.get(key, []), arrays[name]] if is_list_item else arrays[name]
    return deserialize_model(model_dict)
