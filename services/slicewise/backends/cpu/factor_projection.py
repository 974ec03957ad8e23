"""Projects points of a sum of `ProjectionFactor`s, and pulls gradients back to their features.

`Space.project` is the specification. It takes dozens of small torch operations, which hold the GIL
for longer than they compute.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cpu.buffers import allocate_aligned
from slicewise.backends.cpu.jit import inline, kernel, limit_interpretation
from slicewise.backends.cpu.log_pivots import (
    ROW_GROUP_SIZE,
    add_pivot_moments,
    get_workspace_size,
    sum_log_pivots,
)
from slicewise.backends.cpu.manifold_projection import compute_hyperbolic_coordinate
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    allocate_on_stack,
    broadcast,
    convert,
    get_pointer,
    load,
    maximum,
    multiply_add,
    pack_panels,
    reduce_max,
    reduce_sum,
    store,
)
from slicewise.backends.cpu.threads import run_tasks, split_range
from slicewise.backends.interface import (
    GEODESIC,
    LINEAR,
    LOG_PIVOTS,
    NEAR_AXIS_THRESHOLD,
    ProjectionFactor,
)
from slicewise.backends.log_pivots import convert_moments_to_gradient

_MAX_VECTOR_SIZE = 48  # beyond it, BLAS computes the inner products faster
_TASK_PRODUCTS = 1 << 22


class FactorProjection:
    """The kernels' view of some features and directions. A method returns None near an axis."""

    def __init__(
        self, factors: Sequence[ProjectionFactor], features: np.ndarray, directions: np.ndarray
    ) -> None:
        self._factors, self._features = factors, features
        self._direction_count = len(directions)
        padded = np.concatenate([directions, directions[:, :1].repeat(ROW_GROUP_SIZE, 1)], 1)
        self._panels = pack_panels(padded).astype(features.dtype, copy=False)
        self._table = np.array(factors, np.float64)
        sizes = [factor.size for factor in factors if factor.kind == LOG_PIVOTS]
        self._workspace_size = get_workspace_size(max(sizes, default=0))
        products = len(directions) * (20 * len(factors) + sum(size**3 for size in sizes))
        self._task_rows = max(1, _TASK_PRODUCTS // products)

    @staticmethod
    def accepts_factors(factors: Sequence[ProjectionFactor]) -> bool:
        vector_size = sum(factor.size for factor in factors if factor.kind != LOG_PIVOTS)
        return bool(factors) and vector_size <= _MAX_VECTOR_SIZE

    def _run_kernel(
        self, coordinates: np.ndarray, gradients: np.ndarray, thread_count: int
    ) -> bool:
        row_count, successes = len(self._features), []

        def process_rows(rows: range, _: int) -> None:
            workspace = allocate_aligned((self._workspace_size,), self._features.dtype)
            workspace.fill(0)
            sums = np.empty(gradients.shape[1] * LANES)
            arrays = self._features, self._table, self._panels, coordinates, gradients
            successes.append(_process_points(*arrays, (rows.start, rows.stop), workspace, sums))

        run_tasks(process_rows, split_range(row_count, self._task_rows), thread_count)
        return all(successes)

    def compute_coordinates(self, thread_count: int = 1) -> np.ndarray | None:
        """Return the float64 coordinates, with shape (directions, points)."""
        coordinates = allocate_aligned((self._direction_count, len(self._features)), np.float64)
        return (
            coordinates if self._run_kernel(coordinates, np.empty((0, 0)), thread_count) else None
        )

    def compute_moments(self, grad_coordinates: np.ndarray) -> Tensor | None:
        """Like `pull_back`, with a lower triangle of moments in place of each Cholesky factor."""
        gradients = np.empty(self._features.shape)
        grad_coordinates = np.ascontiguousarray(grad_coordinates, np.float64)
        is_accurate = self._run_kernel(grad_coordinates, gradients, torch.get_num_threads())
        return torch.from_numpy(gradients) if is_accurate else None

    def pull_back(self, grad_coordinates: np.ndarray) -> Tensor | None:
        """Return the gradient in the features, from the gradient in their coordinates."""
        if (gradients := self.compute_moments(grad_coordinates)) is None:
            return None
        features = torch.from_numpy(self._features)
        for kind, size, start, *_ in self._factors:
            if kind == LOG_PIVOTS:
                matrices, moments = (
                    rows[:, start : start + size * size].unflatten(1, (size, size))
                    for rows in (features, gradients)
                )
                moments.copy_(convert_moments_to_gradient(matrices, _mirror_triangle(moments)))
        return gradients.to(features.dtype)


def _mirror_triangle(lower: Tensor) -> Tensor:
    return lower + lower.tril(-1).mT


def _create_pivot_projection(factors: Tensor, bases: Tensor, weights: Tensor) -> FactorProjection:
    features = torch.nn.functional.pad(factors.flatten(1), (0, 1))  # at a scale of 1
    directions = torch.cat([weights, bases.flatten(1)], 1)
    factor = ProjectionFactor(LOG_PIVOTS, factors.shape[1])
    return FactorProjection([factor], features.contiguous().numpy(), directions.numpy())


def compute_weighted_log_pivots(factors: Tensor, bases: Tensor, weights: Tensor) -> Tensor:
    """See `LogPivotKernels.compute_values`."""
    projection = _create_pivot_projection(factors, bases, weights)
    return torch.from_numpy(projection.compute_coordinates(torch.get_num_threads()))


def sum_pivot_moments(
    factors: Tensor, bases: Tensor, weights: Tensor, grad_output: Tensor
) -> Tensor:
    """See `LogPivotKernels.compute_moments`."""
    projection = _create_pivot_projection(factors, bases, weights)
    moments = projection.compute_moments(grad_output.numpy())
    assert moments is not None
    return _mirror_triangle(moments[:, :-1].reshape(factors.shape))


@inline
def _compute_inner_product(point: Any, size: int, direction: Any) -> Any:
    even_sum = odd_sum = broadcast(0.0)
    for k in range(size):
        column = convert(load(direction, k * LANES), np.float64)
        even_sum, odd_sum = odd_sum, multiply_add(column, point[k], even_sum)
    return even_sum + odd_sum


@inline
def _sum_vectors(vectors: Any, count: int) -> Any:
    result = broadcast(0.0)
    for k in range(count):
        result = result + convert(load(vectors, k * LANES), np.float64)
    return result


@inline
def _add_vector(sums: Any, index: int, vector: Any) -> None:
    store(sums, index * LANES, load(sums, index * LANES) + vector)


@inline
def _project_factor(factor: Any, point: Any, direction: Any, workspace: Any) -> tuple[Any, Any]:
    """Return the factor's coordinate, and its cosine if it is hyperbolic."""
    kind, size, zero = int(factor[0]), int(factor[1]), broadcast(0.0)
    if kind == LOG_PIVOTS:
        scale_term = _sum_vectors(direction, size) * point[size * size]
        return sum_log_pivots(point, size, direction, workspace) + scale_term, zero
    product = _compute_inner_product(point, size, direction)
    if kind == LINEAR:
        return product, zero
    return compute_hyperbolic_coordinate(kind, product, point[size], factor[5])


@inline
def _pull_back_factor(
    factor: Any, point: Any, direction: Any, workspace: Any, weight: Any, sums: Any
) -> Any:
    """Add `weight` times the gradient of the factor's coordinate. Return its cosine, as above."""
    kind, size, cosine = int(factor[0]), int(factor[1]), broadcast(0.0)
    if kind == LOG_PIVOTS:
        add_pivot_moments(point, size, direction, workspace, weight, sums)
        _add_vector(sums, size * size, _sum_vectors(direction, size) * weight)
        return cosine
    if kind != LINEAR:
        cosine, weight = _compute_inner_product(point, size, direction), weight * factor[5]
        if kind == GEODESIC:
            cosine, weight = absolute(cosine), weight / (1 - cosine * cosine)
        else:
            _add_vector(sums, size, 0 - weight)
            weight = weight / (1 - cosine)
    for k in range(size):
        _add_vector(sums, k, convert(load(direction, k * LANES), np.float64) * weight)
    return cosine


@limit_interpretation(1 << 15)
@kernel
def _process_points(
    features: Any,
    factors: Any,
    panels: Any,
    coordinates: Any,
    gradients: Any,
    row_range: tuple[int, int],
    workspace: Any,
    sums: Any,
) -> bool:
    """Fill `coordinates`, or pull it back as a gradient into nonempty `gradients`.

    Returns:
        False if a hyperbolic cosine is too close to 1 to be accurate.
    """
    (direction_count, row_count), feature_count = coordinates.shape, features.shape[1]
    lanes, max_cosine = allocate_on_stack(np.float64, LANES), broadcast(0.0)
    for row in range(row_range[0], row_range[1]):
        for k in range(0, len(sums), LANES):
            store(sums, k, 0)
        for panel in range(len(panels)):
            lane_count = min(LANES, direction_count - panel * LANES)
            entries = get_pointer(coordinates, panel * LANES * row_count + row)
            columns, total = get_pointer(panels, panel * panels.shape[1] * LANES), broadcast(0.0)
            if gradients.size:
                for lane in range(LANES):
                    lanes[lane] = entries[lane * row_count] if lane < lane_count else 0
            for index in range(len(factors)):
                factor = get_pointer(factors, index * factors.shape[1])
                point = get_pointer(features, row * feature_count + int(factor[2]))
                direction = get_pointer(columns, int(factor[3]) * LANES)
                speed = (
                    convert(load(direction, -LANES), np.float64) if factor[4] else broadcast(1.0)
                )
                if gradients.size:
                    out, weight = get_pointer(sums, int(factor[2]) * LANES), load(lanes, 0) * speed
                    cosine = _pull_back_factor(
                        factor, point, direction, get_pointer(workspace, 0), weight, out
                    )
                else:
                    coordinate, cosine = _project_factor(
                        factor, point, direction, get_pointer(workspace, 0)
                    )
                    total = multiply_add(speed, coordinate, total)
                max_cosine = maximum(max_cosine, cosine)
            store(lanes, 0, total)
            for lane in range(0 if gradients.size else lane_count):
                entries[lane * row_count] = lanes[lane]
        for k in range(gradients.shape[1]):
            gradients[row, k] = reduce_sum(load(sums, k * LANES))
    return bool(reduce_max(max_cosine) <= 1 - NEAR_AXIS_THRESHOLD)
