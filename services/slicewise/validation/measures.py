"""Validation of user-supplied points and weights into `Measures`, which solvers never recheck."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.masked import MaskedTensor

from slicewise.backends.deferred_checks import defer_check, is_deferring
from slicewise.backends.devices import copy_to_device
from slicewise.backends.layout import get_layout
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.validation.arrays import (
    MAX_MAGNITUDE,
    Array,
    as_tensor,
    check_finite,
    find_first_entry,
)


@dataclass(frozen=True)
class SharedSupport:
    """M measures on the same n points, such as histograms or images.

    Any function that takes a list of point clouds accepts it instead. It is faster, because the
    points are projected and sorted once for all measures.

    Attributes:
        support: The points, of shape (n, d), or (n,) on a line.
        weights: Non-negative weights of shape (M, n), with one row for each measure.

    Examples:
        >>> histograms = sw.SharedSupport(support=[0, 1, 2], weights=[[1, 0, 0], [0, 1, 1]])
        >>> sw.distance_matrix(histograms, p=1).distances.numpy().round(3).tolist()
        [[0.0, 1.5], [1.5, 0.0]]
    """

    support: Array
    weights: Array


PointClouds = Sequence[Array] | Array | SharedSupport
PointCloudWeights = Sequence[Array | None] | Array


class MeasureInput(NamedTuple):
    """One measure before validation, with the field names that error messages use."""

    points: Array
    weights: Array | None
    points_field: str
    weights_field: str


class PointValidator(Protocol):
    """The members of `Space` that validation uses. `spaces` itself depends on this subpackage."""

    kind: ClassVar[str]
    is_circular: ClassVar[bool]

    def validate_points(self, points: Tensor, field: str) -> Tensor: ...

    def widen_points(self, points: Tensor) -> Tensor: ...


def widen_half_precision(points: Any, space: PointValidator) -> Any:
    """Convert a half-precision tensor to float32, and return any other value unchanged."""
    return space.widen_points(points) if _is_half_precision(points) else points


def _is_half_precision(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def validate_measures(
    inputs: Sequence[MeasureInput], space: PointValidator, dtype: torch.dtype | None
) -> Measures:
    """Validate and concatenate measures. `dtype` is the requested precision, if any."""
    points = [_validate_points(measure, space, dtype) for measure in inputs]
    for measure, other_points in zip(inputs[1:], points[1:], strict=True):
        check_compatible_points(
            points[0], inputs[0].points_field, other_points, measure.points_field
        )
    starts = np.array([0, *accumulate(cloud.shape[0] for cloud in points)])
    if all(measure.weights is None for measure in inputs):
        return Measures(_concatenate_tensors(points), None, starts)
    weights, totals = zip(*map(_validate_weights, inputs, points), strict=True)
    return Measures(
        _concatenate_tensors(points),
        _concatenate_tensors(weights),
        starts,
        _concatenate_tensors(totals),
    )


def validate_measure_pair(
    x: MeasureInput, y: MeasureInput, space: PointValidator, dtype: torch.dtype | None
) -> tuple[Measures, Measures]:
    x_measure, y_measure = (
        validate_measures([x], space, dtype),
        validate_measures([y], space, dtype),
    )
    check_compatible_points(x_measure.points, "x", y_measure.points, "y")
    return x_measure, y_measure


def validate_shared_support(
    measures: MeasureInput, space: PointValidator, dtype: torch.dtype | None
) -> Measures:
    """Validate a support of n points with weights of shape (M, n)."""
    points, field = _validate_points(measures, space, dtype), measures.weights_field
    weights = as_tensor(measures.weights, field)  # type: ignore[arg-type]
    if weights.ndim != 2 or weights.shape[1] != len(points) or not len(weights):
        raise InputError(
            field,
            f"has shape {tuple(weights.shape)}; expected one row per measure, with a weight for "
            f"each of the {len(points)} points of {measures.points_field}",
        )
    starts = np.arange(len(weights) + 1) * len(points)
    weights, totals = _normalize_weights(_move_to_device(weights, points), field)
    return Measures(points, weights, starts, totals)


def validate_measure_set(
    clouds: PointClouds,
    weights: PointCloudWeights | None,
    fields: tuple[str, str],
    space: PointValidator,
    dtype: torch.dtype | None,
) -> Measures:
    """Validate any form of `PointClouds`. `fields` names the arguments `clouds` and `weights`."""
    field, weights_field = fields
    if isinstance(clouds, SharedSupport):
        if weights is not None:
            message = "cannot be given with a SharedSupport, which has its own weights; omit it"
            raise InputError(weights_field, message)
        shared = MeasureInput(
            clouds.support, clouds.weights, f"{field}.support", f"{field}.weights"
        )
        return validate_shared_support(shared, space, dtype)
    if measures := validate_batch(clouds, weights, space, dtype):
        return measures
    cloud_list = _list_entries(clouds, field)
    weight_list = (
        [None] * len(cloud_list) if weights is None else _list_entries(weights, weights_field)
    )
    if len(weight_list) != len(cloud_list):
        message = f"has {len(weight_list)} entries but {field} has {len(cloud_list)} measures"
        raise InputError(weights_field, f"{message}; pass weights or None for each measure")
    inputs = [
        MeasureInput(points, point_weights, f"{field}[{index}]", f"{weights_field}[{index}]")
        for index, (points, point_weights) in enumerate(zip(cloud_list, weight_list, strict=True))
    ]
    return validate_measures(inputs, space, dtype)


def validate_measure_sets(
    xs: PointClouds,
    x_weights: PointCloudWeights | None,
    ys: PointClouds | None,
    y_weights: PointCloudWeights | None,
    space: PointValidator,
    dtype: torch.dtype | None,
) -> tuple[Measures, Measures | None]:
    """Validate the rows and the optional columns of a matrix operation."""
    x = validate_measure_set(xs, x_weights, ("xs", "x_weights"), space, dtype)
    if ys is None:
        if y_weights is not None:
            raise InputError("y_weights", "cannot be given without ys; pass ys, or omit it")
        return x, None
    y = validate_measure_set(ys, y_weights, ("ys", "y_weights"), space, dtype)
    check_compatible_points(x.points, "xs", y.points, "ys")
    return x, y


def validate_weight_vector(weights: Array | None, count: int, field: str, noun: str) -> Tensor:
    """Return `count` normalized weights, equal by default. `noun` names the weighted items."""
    vector = torch.ones(count) if weights is None else as_tensor(weights, field).detach().cpu()
    if vector.shape != (count,):
        message = f"has shape {tuple(vector.shape)}; expected one weight for each of {count} {noun}"
        raise InputError(field, message)
    return _normalize_weights(vector, field)[0]


def check_compatible_points(
    first: Tensor, first_field: str, second: Tensor, second_field: str
) -> None:
    """Check that two point clouds have the same dimension and are on the same device."""
    if first.shape[1:] != second.shape[1:]:
        expected, actual = ("x".join(map(str, points.shape[1:])) for points in (first, second))
        raise InputError(
            second_field,
            f"has dimension {actual} but {first_field} has dimension {expected}; "
            "all points must have the same number of columns",
        )
    if first.device != second.device:
        message = f"is on {second.device} but {first_field} is on {first.device}"
        raise InputError(second_field, f"{message}; move them to the same device")


def create_uniform_measure(x: Measures, name: str, space: PointValidator) -> Measures:
    """Validate the string `name` given as y. Backends represent "uniform" by zero points."""
    if name != "uniform":
        raise InputError("y", f"must be points or 'uniform', got {name[:40]!r}")
    if not space.is_circular:
        message = f"can be 'uniform' only on the circle or sphere, not in {space.kind} space"
        raise InputError("y", f"{message}; pass points instead")
    return Measures.from_points(x.points.detach()[:0])


def _validate_points(
    measure: MeasureInput, space: PointValidator, dtype: torch.dtype | None
) -> Tensor:
    field = measure.points_field
    points = as_tensor(widen_half_precision(measure.points, space), field)
    if points.ndim == 0:
        raise InputError(field, "is a single number; expected an array of points")
    if points.numel() == 0:
        raise InputError(
            field, "is empty; expected at least one point with one or more coordinates"
        )
    check_finite(points, field, dtype)
    if points.dtype != dtype == torch.float32:
        max_magnitude = points.detach().abs().max()
        underflows = (max_magnitude > 0) & (max_magnitude < 1 / MAX_MAGNITUDE[dtype])
        if not defer_check(points, lambda: underflows) and underflows:
            message = f"has magnitude {float(max_magnitude):.3g}, which underflows in float32"
            raise InputError(field, f"{message}; rescale the data, or use float64")
    return space.validate_points(points, field)


def _validate_weights(measure: MeasureInput, points: Tensor) -> tuple[Tensor, Tensor]:
    if measure.weights is None:
        return Measures.from_points(points).get_weights(), points.new_ones(1, dtype=torch.float64)
    weights = as_tensor(measure.weights, measure.weights_field)
    if weights.shape != (len(points),):
        raise InputError(
            measure.weights_field,
            f"has shape {tuple(weights.shape)} but {measure.points_field} has {len(points)} "
            f"points; expected shape ({len(points)},), with one weight per point",
        )
    return _normalize_weights(_move_to_device(weights, points), measure.weights_field)


def _normalize_weights(weights: Tensor, field: str) -> tuple[Tensor, Tensor]:
    """Validate weights, and return them normalized along the last axis, with their totals."""
    check_finite(weights, field)
    weights = weights.double()
    totals = weights.sum(-1, keepdim=True)
    if defer_check(weights, lambda: _has_invalid_weights(weights, totals)):
        return weights / totals, totals.flatten()
    values = weights.numpy(force=True) if weights.is_cpu else weights.detach()
    if values.min() < 0:
        index_text, value = find_first_entry(weights < 0, weights)
        raise InputError(field + index_text, f"is {value:g}; weights must not be negative")
    sums = totals.numpy(force=True) if totals.is_cpu else totals.detach()
    if not (sums.min() > 0 and sums.max() < math.inf):
        is_valid = (totals > 0) & totals.isfinite()
        index_text, total = find_first_entry(~is_valid[..., 0], totals[..., 0])
        if total:
            raise InputError(field + index_text, "have a sum that overflows float64; rescale them")
        raise InputError(field + index_text, "are all zero; at least one must be positive")
    return weights / totals, totals.flatten()


def _has_invalid_weights(weights: Tensor, totals: Tensor) -> Tensor:
    """Whether `_normalize_weights` may reject these finite weights, as a 0-d tensor."""
    return ~((weights.detach().amin() >= 0) & ((totals > 0) & totals.isfinite()).all())


def _move_to_device(weights: Tensor, points: Tensor) -> Tensor:
    return copy_to_device(weights, points) if weights.is_cpu else weights.to(points.device)


def _concatenate_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, without copying a single tensor."""
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))


def validate_batch(
    clouds: Any, weights: Any, space: PointValidator, dtype: torch.dtype | None
) -> Measures | None:
    """Validate point clouds as one tensor, which saves several operations per cloud.

    None means that the caller must validate them one by one, which also names an invalid one.
    """
    if weights is not None and not is_deferring():  # weights are batched only on a GPU
        return None
    points, point_counts = _flatten_batch(widen_half_precision(clouds, space))
    if points is None or (dtype == torch.float32 != points.dtype):
        return None
    starts = np.array([0, *accumulate(point_counts)])
    masses, mass_counts = (None, point_counts) if weights is None else _flatten_batch(weights)
    if mass_counts != point_counts or (masses is not None and (masses.ndim != 1 or points.is_cpu)):
        return None
    try:
        points = _validate_points(MeasureInput(points, None, "", ""), space, dtype)
        if masses is None:
            return Measures(points, None, starts)
    except InputError:
        return None
    masses, layout = _move_to_device(masses, points).double(), get_layout(starts, points)
    totals = layout.reduce(masses)
    check_finite(masses, "")
    defer_check(masses, lambda: _has_invalid_weights(masses, totals))
    return Measures(points, masses / totals[layout.segment_indices], starts, totals)


def _flatten_batch(batch: Any) -> tuple[Tensor | None, list[int]]:
    """Concatenate non-empty arrays of one dtype, device and trailing shape, and list their sizes.

    Returns (None, []) for any other input.
    """
    if _is_dense_array(batch) and batch.ndim > 1 and 0 not in batch.shape:
        return as_tensor(batch, "").flatten(0, 1), [batch.shape[1]] * len(batch)
    if not isinstance(batch, list | tuple) or not all(map(_is_dense_array, batch)):
        return None, []
    shapes = [item.shape for item in batch]
    signatures = {
        (type(item), item.dtype, item.device, shape[1:])
        for item, shape in zip(batch, shapes, strict=True)
    }
    if len(signatures) != 1 or not all(shape and shape[0] for shape in shapes):
        return None, []
    concatenate: Any = torch.cat if isinstance(batch[0], Tensor) else np.concatenate
    return as_tensor(concatenate(list(batch)), ""), [shape[0] for shape in shapes]


def _is_dense_array(value: Any) -> bool:
    """Whether `value` has real numbers and no mask, and needs no conversion by its space."""
    if type(value) is np.ndarray:
        return value.dtype.kind in "fiub"
    is_plain = isinstance(value, Tensor) and not isinstance(value, MaskedTensor)
    is_plain = is_plain and not _is_half_precision(value)
    return (
        is_plain and value.layout == torch.strided and not (value.is_nested or value.is_complex())
    )


def _list_entries(values: Any, field: str) -> list[Any]:
    try:
        entries = list(values)
    except TypeError:
        message = f"must be a list with one entry per measure, got {type(values).__name__}"
        raise InputError(field, message) from None
    if not entries:
        raise InputError(field, "is empty; expected at least one measure")
    return entries
