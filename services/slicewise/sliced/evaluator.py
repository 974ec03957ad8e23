"""Evaluates distances and their error estimates for given directions, in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.interface import Problem, Projection, SliceTable, SortCache
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.core.standardization import Standardization
from slicewise.exact.solver import compute_exact_distances
from slicewise.sliced.confidence_intervals import compute_error_estimates
from slicewise.sliced.device_directions import DeviceDirections
from slicewise.sliced.importance.tail_bound import TailBound
from slicewise.sliced.importance.weighted_slices import (
    compute_circular_distances,
    compute_scaled_distances,
)
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces.directions import Directions
from slicewise.spaces.singularities import SingularFactor

_TABLE_ENTRIES = 1 << 21  # the maximum number of per-slice distances in memory
_COORDINATE_ENTRIES = 1 << 24  # the same for coordinates, when directions have a gradient
_UNCENTERED_PROJECTION = Projection(
    lambda points, axes: axes @ points.T,
    lambda _, axes, grad_coordinates: grad_coordinates.T @ axes,
    2e-9,
)

#: The distances over some directions, their slice table if requested, and the direction count.
PartialResult = tuple[Tensor, SliceTable | None, int]


def get_max_table_pairs(count: int) -> int:
    """Return the maximum number of pairs in a slice table of `count` directions."""
    return max(1, _TABLE_ENTRIES // count)


@dataclass(frozen=True)
class SliceEvaluator:
    """Passes measures of features to the backend. `y` is None if `x` is compared with itself."""

    x: Measures
    y: Measures | None
    options: SlicedOptions
    use_float32: bool
    standardization: Standardization | None  # already applied to `x` and `y`
    projection: Projection | None
    #: If not empty, intervals include the bound of `importance.tail_bound` for these factors.
    tail_factors: Sequence[SingularFactor] = ()
    sort_cache: SortCache | None = None
    is_paired: bool = False  # as in `Problem`

    @property
    def operands(self) -> list[Measures]:
        return [self.x] if self.y is None else [self.x, self.y]

    def select_block(self, rows: range, columns: range) -> "SliceEvaluator":
        """Restrict to a block of pairs. A diagonal block of a symmetric matrix stays symmetric."""
        x = self.x.slice_measures(rows.start, rows.stop)
        if self.y is None and rows == columns:
            return replace(self, x=x)
        columns = rows if self.is_paired else columns
        return replace(self, x=x, y=(self.y or self.x).slice_measures(columns.start, columns.stop))

    def estimate_errors(
        self,
        table: SliceTable,
        directions: Directions | DeviceDirections,
        tail_bound: TailBound | None = None,
    ) -> np.ndarray:
        """Passing `tail_bound` saves the synchronization that creating it here would need."""
        p, is_linear = float(self.options.p), self.options.space.is_linear
        errors = compute_error_estimates(
            table, directions, p, use_float32=self.use_float32, is_linear=is_linear
        )
        if tail_bound := tail_bound or self.create_tail_bound(directions):
            errors[..., 2] *= tail_bound.compute_multipliers(p)
        return errors

    def create_tail_bound(
        self, directions: Directions | DeviceDirections, *, non_blocking: bool = False
    ) -> TailBound | None:
        if not self.tail_factors:
            return None
        return TailBound.from_measures(
            self.tail_factors, self.operands, directions, non_blocking=non_blocking
        )

    def build_problem(
        self,
        directions: np.ndarray | Tensor,
        *,
        return_slices: bool = False,
        progress: Progress | None = None,
    ) -> Problem:
        return Problem(
            *(self.x, self.y, directions, float(self.options.p), self.use_float32),
            with_slice_table=return_slices,
            progress=progress,
            projection=self.projection,
            circular=self.options.space.is_circular,
            sort_cache=self.sort_cache,
            is_paired=self.is_paired,
        )

    def compute_distances(
        self, directions: np.ndarray | Tensor, return_slices: bool, progress: Progress | None
    ) -> tuple[Tensor, SliceTable | None]:
        """Return the (M, K) distances over `directions`, and optionally each slice's distance."""
        if isinstance(directions, Tensor) and directions.requires_grad:
            return self._compute_with_direction_gradient(directions, return_slices, progress)
        problem = self.build_problem(directions, return_slices=return_slices, progress=progress)
        distances, table = _call_backend(problem)
        unit = self.options.space.length_unit
        return distances if unit == 1 else distances * unit, table

    def compute_sampled_distances(
        self,
        directions: Directions | DeviceDirections,
        indices: slice,
        return_slices: bool,
        progress: Progress | None,
    ) -> tuple[Tensor, SliceTable | None]:
        """Apply `compute_distances` to `indices` of sampled directions, which may have weights."""
        vectors = directions.vectors[indices]
        if isinstance(directions, Directions) or directions.weight_roots is None:
            return self.compute_distances(vectors, return_slices, progress)
        problem = self.build_problem(vectors, return_slices=return_slices, progress=progress)
        weight_roots = directions.weight_roots[indices]
        if problem.circular:
            distances, table = self._compute_circular_blocks(problem, weight_roots)
        else:
            distances, table = compute_scaled_distances(problem, weight_roots)
        return distances * self.options.space.length_unit, table

    def _compute_circular_blocks(
        self, problem: Problem, weight_roots: Tensor
    ) -> tuple[Tensor, SliceTable | None]:
        """Weights on the circle need a slice table, so bound its size with blocks of directions."""
        count, pair_count = len(weight_roots), len(self.x) * len(self.y or self.x)
        block_size = max(1, _TABLE_ENTRIES // pair_count // 8) * 8
        results: list[PartialResult] = []
        for start in range(0, count, block_size):
            stop = min(start + block_size, count)
            progress = scale_progress(problem.progress, start / count, (stop - start) / count)
            block = replace(problem, directions=problem.directions[start:stop], progress=progress)
            distances, table = compute_circular_distances(block, weight_roots[start:stop])
            results.append((distances, table if problem.with_slice_table else None, stop - start))
            results = [(*merge_partial_results(results, problem.p), stop)]
        return results[0][:2]

    def _compute_with_direction_gradient(
        self, directions: Tensor, return_slices: bool, progress: Progress | None
    ) -> tuple[Tensor, SliceTable | None]:
        """Project with autograd, and pass the coordinates as points with identity directions."""
        space, operands = self.options.space, self.operands
        point_count = sum(len(measures.points) for measures in operands)
        block_size = max(8, min(64, _COORDINATE_ENTRIES // point_count))
        blocks = torch.as_tensor(directions, device=self.x.points.device).split(block_size)
        float64_features = [measures.points.double() for measures in operands]
        results = []
        for index, block in enumerate(blocks):
            projected = [
                replace(measures, points=space.project(features, block).T)
                for measures, features in zip(operands, float64_features, strict=True)
            ]
            problem = self.build_problem(
                np.eye(len(block)),
                return_slices=return_slices,
                progress=scale_progress(progress, index / len(blocks), 1 / len(blocks)),
            )
            problem = replace(
                problem,
                x=projected[0],
                y=None if self.y is None else projected[1],
                # Without a projection the backend centers the points, which is wrong for angles.
                projection=_UNCENTERED_PROJECTION if space.is_circular else None,
            )
            results.append((*_call_backend(problem), len(block)))
        return merge_partial_results(results, float(self.options.p))

    def compute_with_errors(
        self,
        directions: Directions | DeviceDirections,
        previous: PartialResult | None,
        progress: Progress | None,
    ) -> tuple[Tensor, np.ndarray, PartialResult | None]:
        """Return the distances, their error estimates, and `previous` for a later round.

        `previous` is the result for a prefix of `directions`, which is not evaluated again.
        """
        count, p = len(directions.vectors), float(self.options.p)
        # A batch of pairs is split by its caller.
        if len(self.x) * len(self.y or self.x) > get_max_table_pairs(count) and not self.is_paired:
            return *self._compute_in_halves(directions, progress), None
        start = previous[2] if previous else 0
        tail_bound = self.create_tail_bound(directions, non_blocking=True)
        distances, table = self.compute_sampled_distances(
            directions, slice(start, None), True, progress
        )
        if previous:
            results = [previous, (distances, table, count - start)]
            distances, table = merge_partial_results(results, p)
        assert table is not None
        return (
            distances,
            self.estimate_errors(table, directions, tail_bound),
            (distances, table, count),
        )

    def _compute_in_halves(
        self, directions: Directions | DeviceDirections, progress: Progress | None
    ) -> tuple[Tensor, np.ndarray]:
        """Split a matrix whose slice table is too large, since errors need all of its slices."""

        def compute_block(x: Measures, y: Measures | None, start: float, fraction: float) -> Tensor:
            distances, errors, _ = replace(self, x=x, y=y).compute_with_errors(
                directions, None, scale_progress(progress, start, fraction)
            )
            return torch.cat([distances[..., None], distances.new_tensor(errors)], -1)

        x, y = self.x, self.y
        if y is None:
            top, bottom = _split_in_half(x)
            top_left = compute_block(top, None, 0, 0.25)
            top_right = compute_block(top, bottom, 0.25, 0.5)
            bottom_right = compute_block(bottom, None, 0.75, 0.25)
            rows = [(top_left, top_right), (top_right.transpose(0, 1), bottom_right)]
            matrix = torch.cat([torch.cat(row, 1) for row in rows])
        elif len(x) >= len(y):
            top, bottom = _split_in_half(x)
            matrix = torch.cat([compute_block(top, y, 0, 0.5), compute_block(bottom, y, 0.5, 0.5)])
        else:
            left, right = _split_in_half(y)
            blocks = [compute_block(x, left, 0, 0.5), compute_block(x, right, 0.5, 0.5)]
            matrix = torch.cat(blocks, 1)
        return matrix[..., 0].contiguous(), matrix[..., 1:].numpy(force=True)


@dataclass(frozen=True)
class UnslicedEvaluator(SliceEvaluator):
    """The evaluator for `method="exact"`."""

    def compute_distances(
        self, directions: np.ndarray | Tensor, return_slices: bool, progress: Progress | None
    ) -> tuple[Tensor, SliceTable | None]:
        """Return the unsliced distances. `directions` is ignored, and there is no slice table."""
        space, p = self.options.space, self.options.p
        return compute_exact_distances(self.x, self.y, space, p, progress, self.is_paired), None


def _call_backend(problem: Problem) -> tuple[Tensor, SliceTable | None]:
    return get_backend(problem.x.points).compute_distances(problem)


def _split_in_half(measures: Measures) -> tuple[Measures, Measures]:
    middle = len(measures) // 2
    return measures.slice_measures(0, middle), measures.slice_measures(middle, len(measures))


def merge_partial_results(
    results: Sequence[PartialResult], p: float
) -> tuple[Tensor, SliceTable | None]:
    """Combine the results of disjoint sets of directions, weighted by their direction counts."""
    distances, _, count = results[0]
    for other_distances, _, other_count in results[1:]:
        scale = torch.maximum(distances, other_distances).detach()
        is_nonzero = scale > 0
        scale = torch.where(is_nonzero, scale, 1)
        total = count * (distances / scale) ** p + other_count * (other_distances / scale) ** p
        count += other_count
        distances = torch.where(is_nonzero, total / count, 1) ** (1 / p) * scale * is_nonzero
    tables = [vars(table).values() for _, table, _ in results if table is not None]
    fields = [np.concatenate(arrays, -1) for arrays in zip(*tables, strict=True)]
    return distances, SliceTable(*fields) if tables else None
