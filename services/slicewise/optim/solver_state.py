"""The base class of solver states, and their stored form."""

from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

#: A Python float on the CPU. On a GPU it may be a 0-d tensor, which avoids a synchronization.
type Scalar = float | Tensor


@dataclass(frozen=True, kw_only=True)
class SolverState:
    """Everything that the next step depends on, apart from the step number, which seeds its RNG.

    A field is stored under its name, unless `stored_keys` maps it to another key, or to None to
    omit it. A key must not change, because jobs resume from checkpoints of earlier releases.
    A field that defaults to None is optional in a checkpoint, and is omitted while it is None.
    """

    value: Scalar  # of the objective

    stored_keys: ClassVar[Mapping[str, str | None]] = {}

    @classmethod
    def _list_stored_fields(cls) -> list[tuple[Field[Any], str]]:
        keys = [(field, cls.stored_keys.get(field.name, field.name)) for field in fields(cls)]
        return [(field, key) for field, key in keys if key]

    def to_checkpoint(self) -> dict[str, Any]:
        """Return the fields as NumPy arrays and JSON values, under their stored keys."""
        return {
            key: value.numpy(force=True) if isinstance(value, Tensor) else value
            for field, key in self._list_stored_fields()
            if (value := getattr(self, field.name)) is not None or field.default is not None
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any], device: str | torch.device) -> Self:
        """Invert `to_checkpoint`, and put the tensors on `device`."""
        values: dict[str, Any] = {}
        for field, key in cls._list_stored_fields():
            if isinstance(checkpoint.get(key), np.ndarray):
                values[field.name] = torch.tensor(checkpoint[key], device=device)
            elif key in checkpoint:
                values[field.name] = checkpoint[key]
        return cls(**values)

    def map_fields(self, function: Callable[[Any], Any]) -> Self:
        """Return a copy with `function` applied to the value of each field."""
        return type(self)(**{name: function(value) for name, value in vars(self).items()})

    @property
    def nbytes(self) -> int:
        """The total size of the tensors."""
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, Tensor))
