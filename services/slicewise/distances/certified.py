"""Unsliced distances with a certified gap, for a pair, a batch of pairs or a matrix."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import copy_to_device
from slicewise.backends.first_order import mark_first_order
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.exact.certified import CertifiedState
from slicewise.exact.certified_pair import CertifiedPair
from slicewise.exact.solver import compute_plan_distance
from slicewise.exact.work import PairSeconds
from slicewise.sliced.estimator import Estimate, SlicedEstimator
from slicewise.sliced.options import DEFAULT_GAP_TOLERANCE

#: The relative rounding error of a distance on a line or a circle.
_SORTING_ERRORS = {torch.float32: 1e-6, torch.float64: 1e-11}


#: Distances, and their lower bounds.
type _Results = tuple[Tensor, np.ndarray]


def _concatenate_results(results: Sequence[_Results]) -> _Results:
    distances, bounds = zip(*results, strict=True)
    return torch.cat(distances), np.concatenate(bounds)


def _compute_gaps(distances: np.ndarray, lower_distances: np.ndarray, p: float) -> np.ndarray:
    """Return (cost - lower bound) / cost from their p-th roots, and 0 where the cost is 0."""
    gaps: np.ndarray = 1 - (lower_distances / np.where(distances > 0, distances, 1)) ** p
    return np.where(distances > 0, np.maximum(gaps, 0), 0)


def compute_lower_bounds(estimate: Estimate, p: float, dtype: torch.dtype) -> Tensor:
    """Return the (M, K) bounds on the costs. They hold after rounding to `dtype`."""
    assert estimate.error_estimates is not None
    lower_distances = copy_to_device(estimate.error_estimates[..., 1], estimate.distances)
    limits = torch.finfo(dtype)
    bounds = (lower_distances * (1 - 2 * limits.eps)).pow(p).clamp(max=limits.max)
    return (bounds * (bounds >= limits.tiny)).to(dtype)


class CertifiedEstimator:
    """Solves the pairs of `estimator` one by one.

    In an `Estimate`, each interval reaches from the p-th root of the lower bound to the distance.
    """

    def __init__(self, estimator: SlicedEstimator) -> None:
        self.estimator, options = estimator, estimator.options
        self.tolerance = options.tolerance or DEFAULT_GAP_TOLERANCE
        self.pair_seconds = PairSeconds.from_space(options.space, estimator.x.points, options.p)

    @cached_property
    def pair_indices(self) -> np.ndarray:
        """The positions in the result to solve, of shape (count, 2). Symmetry gives the others."""
        is_solved = np.ones(self.estimator.shape, bool)
        return np.argwhere(is_solved if self.estimator.y else np.triu(is_solved, 1))

    @cached_property
    def _features(self) -> tuple[list[Measures], list[Measures]]:
        evaluator = self.estimator.evaluator
        return evaluator.x.split_measures(), (evaluator.y or evaluator.x).split_measures()

    def create_pair(self, index: int = 0) -> CertifiedPair:
        (row, column), options = self.pair_indices[index], self.estimator.options
        x, y = (
            self._features[0][row],
            self._features[1][row if self.estimator.is_paired else column],
        )
        return CertifiedPair(
            x, y, options.space, float(options.p), self.tolerance, self.pair_seconds
        )

    def finish_pair(
        self, pair: CertifiedPair, state: CertifiedState, progress: Progress | None
    ) -> _Results:
        """Return the differentiable distance and its lower bound, each of shape (1,)."""
        options, plan = self.estimator.options, pair.build_plan(state, progress)
        distance = compute_plan_distance(*pair.measures, options.space, options.p, plan)
        return mark_first_order(distance)[None], np.array([pair.get_lower_distance(state)])

    def solve_pairs(self, indices: range, progress: Progress | None) -> _Results:
        """Return the distances and their lower bounds for a range of `pair_indices`."""
        results = [(self.estimator.x.points.new_empty(0, dtype=torch.float64), np.empty(0))]
        for count, index in enumerate(indices):
            pair = self.create_pair(index)
            pair_progress = scale_progress(progress, count / len(indices), 1 / len(indices))
            state = pair.solve_to_tolerance(pair_progress)
            results.append(self.finish_pair(pair, state, pair_progress))
        return _concatenate_results(results)

    def build_estimate(self, results: Sequence[_Results]) -> Estimate:
        """`results` are those of consecutive ranges that cover `pair_indices`."""
        values, bounds = _concatenate_results(results)
        shape, indices = self.estimator.shape, self.pair_indices.T
        distances = values.new_zeros(shape).index_put(
            tuple(copy_to_device(indices, values)), values
        )
        lower_distances = np.zeros(shape)
        lower_distances[tuple(indices)] = bounds
        if not self.estimator.y:
            distances, lower_distances = (
                distances + distances.T,
                lower_distances + lower_distances.T,
            )
        return self.attach_bounds(distances, lower_distances)

    def run(self, progress: Progress | None) -> Estimate:
        if not self.estimator.is_one_dimensional:
            return self.build_estimate([self.solve_pairs(range(len(self.pair_indices)), progress)])
        return self.attach_bounds(self.estimator.run(progress).distances, None)

    def attach_bounds(self, distances: Tensor, lower_distances: np.ndarray | None) -> Estimate:
        """`lower_distances` is None for data on a line or a circle, where sorting is optimal."""
        values = distances.numpy(force=True)
        if lower_distances is None:
            lower_distances = values * (1 - _SORTING_ERRORS[self.estimator.dtype])
        lower_distances = np.minimum(lower_distances, values)
        gap = float(_compute_gaps(values, lower_distances, self.estimator.options.p).max())
        errors = np.stack([np.zeros_like(values), lower_distances, values], -1)
        standardization = self.estimator.evaluator.standardization
        return Estimate(distances, errors, 0, gap <= self.tolerance, standardization, gap=gap)
