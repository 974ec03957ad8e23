"""Validation and standardization of feature rows, and label encoding."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.core.column_scales import is_rounding_noise
from slicewise.core.errors import InputError
from slicewise.core.standardization import find_varying_coordinates
from slicewise.validation.arrays import (
    Array,
    as_tensor,
    check_finite,
    check_magnitude,
    check_unmasked,
)

Label = str | int | float
Labels = Sequence[Label] | Array


def validate_rows(value: Array, field: str, point_shape: Sequence[int] | None = None) -> Tensor:
    """Validate one point in each row. Points may have a model's `point_shape`, or be flattened."""
    rows = as_tensor(value, field).detach()
    if not rows.ndim or not rows.numel():
        raise InputError(field, "is empty; it needs one point in each row")
    check_finite(rows, field)
    check_magnitude(np.array([rows.abs().max().item()]), field)
    if point_shape is not None and rows[0].numel() != np.prod(point_shape):
        hint = f"the model expects one point of shape {tuple(point_shape)} in each row"
        raise InputError(field, f"has shape {tuple(rows.shape)}; {hint}")
    return rows


def compute_mean_and_scale(rows: Tensor, *, per_feature: bool) -> tuple[Tensor, Tensor]:
    """Return the mean of flat rows, and their standard deviation, per feature or pooled."""
    variances, mean = torch.var_mean(rows.double(), 0, correction=0)
    variances = torch.where(is_rounding_noise(variances.sqrt(), rows), 0, variances)
    if per_feature:
        is_varying = find_varying_coordinates(variances.sqrt(), mean, [rows.dtype])
    else:
        variances = variances.mean().expand_as(mean)
        is_varying = variances > 0
    return mean, torch.where(is_varying, variances, 1).sqrt()


def standardize_rows(rows: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """Flatten and standardize rows. Extreme outliers are clamped, so float32 cannot overflow."""
    flat_rows = rows.reshape(len(rows), -1).to(mean.device)
    return ((flat_rows - mean) / scale).clamp(-1e6, 1e6).float()


def encode_labels(labels: Labels, row_count: int, field: str) -> tuple[list[Label], np.ndarray]:
    """Return the sorted classes, and the class index of each row."""
    check_unmasked(labels, field)
    raw_labels: Any = labels.numpy(force=True) if isinstance(labels, Tensor) else labels
    array = np.asarray(raw_labels, dtype=object)
    if array.shape not in ((row_count,), (row_count, 1)):
        hint = f"it needs one label for each of {row_count} rows"
        raise InputError(field, f"has shape {array.shape}; {hint}")
    values = [value.item() if isinstance(value, np.generic) else value for value in array.ravel()]
    for index, value in enumerate(values):
        if not isinstance(value, Label) or (isinstance(value, float) and not np.isfinite(value)):
            message = f"is {value!r}; a label must be a string or a finite number"
            raise InputError(f"{field}[{index}]", message)
    if any(isinstance(value, str) for value in values):
        values = [unicodedata.normalize("NFC", str(value)) for value in values]
    elif all(value % 1 == 0 and abs(value) < 2**53 for value in values):
        values = list(map(int, values))
    index_by_class = {label: index for index, label in enumerate(sorted(set(values)))}
    if len(index_by_class) < 2:
        raise InputError(field, "has one class; it needs at least two")
    return list(index_by_class), np.array([index_by_class[value] for value in values])
