"""The validated problem and the result of `compare_pairs`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.deferred_checks import resolve_checks
from slicewise.backends.devices import copy_to_device, is_on_host
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, make_monotonic, scale_progress
from slicewise.core.standardization import Standardization, fit_standardization
from slicewise.distances.problems import compute_estimate, find_lower_bounds
from slicewise.sliced.estimator import Estimate, SlicedEstimator
from slicewise.sliced.evaluator import get_max_table_pairs
from slicewise.sliced.importance.sampler import ImportanceSampler
from slicewise.sliced.options import SlicedOptions
from slicewise.unbalanced import UnbalancedSolver

_BLOCK_POINTS = 1 << 18  # on the CPU, so that the sorted panels of a block stay in the cache


@dataclass(frozen=True)
class PairComparison:
    """The result of `compare_pairs`, for B pairs.

    Attributes:
        distances: SW_p for each pair, of shape (B,).
        costs: SW_p^p for each pair, of shape (B,).
        standard_errors: The Monte Carlo standard error of each distance, of shape (B,). None
            without `intervals` or `tolerance`, and where `Distance.standard_error` is None.
        intervals: The 95% confidence interval of each distance, of shape (B, 2), or None where
            `standard_errors` is.
        n_projections: The largest number of directions that a pair used; 0 for unsliced distances.
        converged: Whether every pair met `tolerance` or `unbalanced.tolerance`. None without
            either.
        standardization: The mean and scale fitted to all measures. None without `standardize`.
        gap: The largest relative duality gap of certified or unbalanced transport, or None.
        iterations: The largest number of iterations of the unbalanced solver, or None.
        rho: The marginal penalties of unbalanced transport, for `xs` and for `ys`, or None. An
            entry is None where that marginal is enforced exactly.
        lower_bound: With `method="certified"`, a lower bound on each W_p^p, of shape (B,).
            Otherwise None.

    Examples:
        >>> result = sw.compare_pairs([[0, 1], [0, 1]], [[2, 3], [5, 6]])
        >>> result.distances.numpy().round(3).tolist(), result.costs.numpy().round(3).tolist()
        ([2.0, 5.0], [4.0, 25.0])
    """

    distances: Tensor
    costs: Tensor
    standard_errors: Tensor | None = None
    intervals: Tensor | None = None
    n_projections: int = 0
    converged: bool | None = None
    standardization: Standardization | None = None
    gap: float | None = None
    iterations: int | None = None
    rho: tuple[float | None, float | None] | None = None
    lower_bound: Tensor | None = None


class PairsProblem:
    """Each validated measure of `x` with the measure of `y` at the same index.

    `y` may instead be the uniform distribution on a circle. A caller that distributes the work
    calls `solve_rows` for disjoint ranges, and passes the results to `build_result`.
    """

    def __init__(
        self,
        x: Measures,
        y: Measures,
        options: SlicedOptions,
        *,
        intervals: bool,
        importance_sampling: bool = True,
        fields: tuple[str, str] = ("xs", "ys"),
    ) -> None:
        is_paired = y.points.shape[0] > 0
        if is_paired and len(x) != len(y):
            message = f"has {len(y)} measures but {fields[0]} has {len(x)}"
            raise InputError(fields[1], f"{message}; pass one measure for each pair")
        x, y, self.standardization = x.to_stacked(), y.to_stacked(), None
        if options.standardize:  # fitted here, so that every block of pairs shares it
            self.standardization = fit_standardization([x, y])
            x, y = map(self.standardization.transform_measures, (x, y))
            options = replace(options, standardize=False)
        compute_intervals = intervals or options.tolerance is not None
        self.estimator = SlicedEstimator(
            x, y, options, compute_intervals=compute_intervals, is_paired=is_paired and len(x) > 1
        )
        self._importance_sampling = importance_sampling and self.estimator.can_weight_directions

    @cached_property
    def _resolved_estimator(self) -> SlicedEstimator:
        """The estimator with an explicit ρ, whose default depends on all pairs."""
        options = self.estimator.options
        if not options.unbalanced:
            return self.estimator
        unbalanced = replace(options.unbalanced, rho=UnbalancedSolver(self.estimator).rho)
        rows = range(len(self.estimator.x))
        return self.estimator.select_pairs(rows, replace(options, unbalanced=unbalanced))

    def _list_blocks(self, rows: range) -> list[range]:
        """Split `rows` into ranges that are each solved at once."""
        x, y = self.estimator.x, self.estimator.y
        assert y is not None
        indices = np.arange(rows.start, rows.stop)
        keys = indices // get_max_table_pairs(self.estimator.max_projection_count)
        if is_on_host(x.points):
            keys += (x.starts[indices] + y.starts[np.minimum(indices, len(y))]) // _BLOCK_POINTS
        bounds = [rows.start, *indices[1:][np.diff(keys) > 0].tolist(), rows.stop]
        return [range(*bound) for bound in pairwise(bounds)]

    def solve(self, progress: Progress | None = None) -> PairComparison:
        return self.build_result([self.solve_rows(range(len(self.estimator.x)), progress)])

    def solve_rows(self, rows: range, progress: Progress | None) -> Estimate:
        """Return the estimate for `rows`, with distances of shape (len(rows), 1)."""
        progress, estimates = make_monotonic(progress), []
        for block in self._list_blocks(rows):
            fractions = (block.start - rows.start) / len(rows), len(block) / len(rows)
            estimates.append(self._solve_block(block, scale_progress(progress, *fractions)))
        return _concatenate_estimates(estimates)

    def _solve_block(self, rows: range, progress: Progress | None) -> Estimate:
        """Solve all pairs together, but for those that need directions of their own."""
        estimator = self._resolved_estimator.select_pairs(rows)
        indices = self._find_separate_pairs(estimator)
        estimates = []
        if len(indices) < len(rows):
            fraction = 1 - len(indices) / len(rows)
            estimates.append(compute_estimate(estimator, scale_progress(progress, 0, fraction)))
        for count, index in enumerate(indices, len(rows) - len(indices)):
            pair = estimator.select_pairs(range(index, index + 1))
            pair = SlicedEstimator(
                *(pair.x, pair.y, pair.options),
                compute_intervals=pair.compute_intervals,
                importance_sampling=self._importance_sampling,
            )
            pair_progress = scale_progress(progress, count / len(rows), 1 / len(rows))
            estimates.append(compute_estimate(pair, pair_progress))
        estimate = _concatenate_estimates(estimates)
        if len(indices) in (0, len(rows)):
            return estimate
        order = np.arange(len(rows))
        order[indices] = len(rows) + np.arange(len(indices))
        errors = estimate.error_estimates
        return replace(
            estimate,
            distances=estimate.distances[copy_to_device(order, estimate.distances)],
            error_estimates=None if errors is None else errors[order],
        )

    def _find_separate_pairs(self, estimator: SlicedEstimator) -> list[int]:
        """Return the pairs whose directions `distance` would maximize or sample by importance."""
        options, indices = estimator.options, list(range(len(estimator.x)))
        sampler = None
        if self._importance_sampling:
            sampler = ImportanceSampler.from_options(options, estimator.point_shape)
        if options.aggregate == "max" or (sampler and sampler.allows_gaussian):
            resolve_checks()
            return indices
        if sampler is None:
            return []
        resolve_checks()
        x, y = (_copy_to_host(measures) for measures in estimator.evaluator.operands)
        evaluator = replace(estimator.evaluator, x=x, y=y)
        return [
            index
            for index in indices
            if sampler.may_be_concentrated(
                evaluator.select_block(range(index, index + 1), range(1))
            )
        ]

    def build_result(self, estimates: Sequence[Estimate]) -> PairComparison:
        """`estimates` are those of consecutive ranges that cover all pairs."""
        estimate, dtype = _concatenate_estimates(estimates), self.estimator.dtype
        distances, standard_errors, intervals = estimate.distances[:, 0], None, None
        lower_bounds = find_lower_bounds(self.estimator, estimate, dtype)
        if estimate.error_estimates is not None and self.estimator.compute_intervals:
            errors = copy_to_device(estimate.error_estimates[:, 0], distances).to(dtype)
            standard_errors, intervals = errors[:, 0].contiguous(), errors[:, 1:].contiguous()
        return PairComparison(
            distances=distances.to(dtype),
            costs=distances.pow(float(self.estimator.options.p)).to(dtype),
            standard_errors=standard_errors,
            intervals=intervals,
            n_projections=estimate.n_projections,
            converged=estimate.converged,
            standardization=self.standardization,
            gap=estimate.gap,
            iterations=estimate.iterations,
            rho=estimate.rho,
            lower_bound=None if lower_bounds is None else lower_bounds[:, 0],
        )


def _copy_to_host(measures: Measures) -> Measures:
    weights = None if measures.weights is None else measures.weights.detach().cpu()
    return Measures(measures.points.detach().cpu(), weights, measures.starts)


def _concatenate_estimates(estimates: Sequence[Estimate]) -> Estimate:
    first = estimates[0]
    if len(estimates) == 1:
        return first
    errors = [e.error_estimates for e in estimates if e.error_estimates is not None]
    return Estimate(
        torch.cat([estimate.distances for estimate in estimates]),
        np.concatenate(errors) if len(errors) == len(estimates) else None,
        max(estimate.n_projections for estimate in estimates),
        None if first.converged is None else all(estimate.converged for estimate in estimates),
        None,
        gap=max((e.gap for e in estimates if e.gap is not None), default=None),
        iterations=max((e.iterations for e in estimates if e.iterations is not None), default=None),
        rho=first.rho,
    )
