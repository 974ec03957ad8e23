"""Aligning the columns of pandas, polars and Arrow tables by name."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from slicewise.validation.arrays import as_numpy
from slicewise.validation.column_alignment import ColumnAlignment, find_latitude_longitude
from slicewise.validation.measures import MeasureInput, SharedSupport

_MISMATCH_HINT = "must have matching column names, or be an array to be compared by position"


def get_column_names(value: Any) -> list[str] | None:
    """Return the column names, or None if `value` is not a data frame."""
    # Checks the type, because pandas also exposes each column as an attribute of the instance.
    for attribute in ("column_names", "columns"):
        if hasattr(type(value), attribute):
            return [str(name) for name in getattr(value, attribute)]
    return None


class FrameAlignment(ColumnAlignment):
    """Aligns the data frames among the arguments of one call. Other values pass unchanged."""

    def __init__(self, space: object = None, orders: Sequence[Sequence[str]] = ()) -> None:
        super().__init__(orders)
        self._is_lat_lon = getattr(space, "coordinates", None) == "lat_lon"

    def find_order(self, names: list[str], field: str) -> list[int]:
        """Return the indices of a data frame's columns, in their aligned order."""
        order = find_latitude_longitude(names) if self._is_lat_lon else None
        return order or self.align_columns(names, field, _MISMATCH_HINT)

    def align_points(self, points: Any, field: str) -> Any:
        if isinstance(points, Tensor) or (names := get_column_names(points)) is None:
            return points
        order = self.find_order(names, field)
        return points if order == sorted(order) else as_numpy(points, field)[:, order]

    def align_point_clouds(self, clouds: Any, field: str) -> Any:
        """Align each of a sequence of point clouds, or the support of a `SharedSupport`."""
        if isinstance(clouds, SharedSupport):
            support = self.align_points(clouds.support, f"{field}.support")
            return SharedSupport(support, clouds.weights)
        if get_column_names(clouds) is not None:
            return as_numpy(clouds, field)  # iterating over it would give the column names
        if isinstance(clouds, list | tuple) and set(map(type, clouds)) <= {Tensor}:
            return clouds
        is_numeric = getattr(clouds, "dtype", object) != object  # noqa: E721  (dtypes use ==)
        if is_numeric or isinstance(clouds, str | Mapping) or not hasattr(clouds, "__iter__"):
            return clouds
        return [self.align_points(cloud, f"{field}[{i}]") for i, cloud in enumerate(clouds)]


def align_pair(x: Any, y: Any, space: object = None) -> tuple[Any, Any]:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return x, y
    alignment = FrameAlignment(space)
    return alignment.align_points(x, "x"), alignment.align_points(y, "y")


def create_pair_inputs(
    x: Any, y: Any, x_weights: Any, y_weights: Any, space: object
) -> tuple[MeasureInput, MeasureInput]:
    """Align the columns of `x` and `y`, and attach their weights and argument names."""
    x, y = align_pair(x, y, space)
    return MeasureInput(x, x_weights, "x", "x_weights"), MeasureInput(
        y, y_weights, "y", "y_weights"
    )


def align_measure_sets(xs: Any, ys: Any, space: object) -> tuple[Any, Any]:
    alignment = FrameAlignment(space)
    return alignment.align_point_clouds(xs, "xs"), alignment.align_point_clouds(ys, "ys")
