"""Conversion of a request's measure sets to the library's validated `Measures`."""

from typing import Any

import torch
from pydantic import BaseModel, Field

from slicewise import Space
from slicewise.core import Measures
from slicewise.sliced import SlicedOptions
from slicewise.validation import (
    MeasureInput,
    check_compatible_points,
    validate_batch,
    validate_measures,
    validate_shared_support,
)
from slicewise_service.errors import LimitExceededError
from slicewise_service.schemas.measure_sets import (
    Groups,
    MeasureSetInput,
    SharedSupport,
    get_measure_labels,
    list_measures,
)
from slicewise_service.schemas.sliced import to_measure_input
from slicewise_service.settings import Limits


class MatrixLabels(BaseModel):
    x_labels: list[str] | None = Field(description="The label of each row, if x has labels.")
    y_labels: list[str] | None = Field(
        description="The label of each column, if its measures have labels."
    )


def get_matrix_labels(x: MeasureSetInput, y: MeasureSetInput | None) -> dict[str, Any]:
    return {"x_labels": get_measure_labels(x), "y_labels": get_measure_labels(y or x)}


def _count_measures(measures: MeasureSetInput) -> int:
    if isinstance(measures, SharedSupport):
        return len(measures.weights) if measures.weights.ndim == 2 else 1
    return len(measures.measures if isinstance(measures, Groups) else measures)


def convert_measure_set(
    measures: MeasureSetInput, field: str, options: SlicedOptions, device: str
) -> Measures:
    return convert_measure_set_in_space(measures, field, options.space, options.dtype, device)


def convert_measure_set_in_space(
    measures: MeasureSetInput,
    field: str,
    space: Space,
    dtype: torch.dtype | None = None,
    device: str = "cpu",
) -> Measures:
    if isinstance(measures, SharedSupport):
        support = torch.as_tensor(measures.support, device=device)
        shared = MeasureInput(support, measures.weights, f"{field}.support", f"{field}.weights")
        return validate_shared_support(shared, space, dtype)
    # On the host, because on a GPU each measure would need a copy and several synchronizations.
    items, stacked = list_measures(measures), None
    if all(item.weights is None for item in items):
        stacked = validate_batch([item.points for item in items], None, space, dtype)
    if stacked is None:
        keys = map(repr, measures.labels if isinstance(measures, Groups) else range(len(items)))
        inputs = [
            to_measure_input(item, f"{field}[{key}]", "cpu")
            for key, item in zip(keys, items, strict=True)
        ]
        stacked = validate_measures(inputs, space, dtype)
    points, weights, totals = (
        None if tensor is None else tensor.to(device)
        for tensor in (stacked.points, stacked.weights, stacked.total_masses)
    )
    assert points is not None
    return Measures(points, weights, stacked.starts, totals)


def convert_matrix_operands(
    x: MeasureSetInput,
    y: MeasureSetInput | None,
    options: SlicedOptions,
    limits: Limits,
    device: str,
) -> tuple[Measures, Measures | None]:
    """Check the size of the matrix, and validate the measures of its rows and its columns."""
    rows, columns = _count_measures(x), _count_measures(y or x)
    if rows * columns > limits.max_matrix_entries:
        raise LimitExceededError.for_field(
            "x",
            f"makes a matrix of {rows:,} by {columns:,}, over the limit of "
            f"{limits.max_matrix_entries:,} entries (max_matrix_entries); "
            "request it in blocks of rows",
        )
    x_measures = convert_measure_set(x, "x", options, device)
    if y is None:
        return x_measures, None
    y_measures = convert_measure_set(y, "y", options, device)
    check_compatible_points(x_measures.points, "x", y_measures.points, "y")
    return x_measures, y_measures
