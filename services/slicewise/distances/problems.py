"""The validated problems and the results of `distance` and `distance_matrix`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from slicewise.backends.devices import copy_to_device
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.standardization import Standardization
from slicewise.distances.certified import CertifiedEstimator, compute_lower_bounds
from slicewise.sliced.estimator import Estimate, SlicedEstimator
from slicewise.sliced.options import SlicedOptions
from slicewise.unbalanced import UnbalancedSolver
from slicewise.validation.measures import (
    MeasureInput,
    create_uniform_measure,
    validate_measure_pair,
    validate_measures,
)


@dataclass(frozen=True)
class Distance:
    """The result of `distance`.

    Attributes:
        distance: SW_p, a 0-d tensor in the units of the points. Its gradient is 0 where it is 0.
        cost: SW_p^p, the mean over directions of W_p^p, a 0-d tensor.
        standard_error: The Monte Carlo standard error of `distance`, due to sampling finitely many
            directions. It is 0 for an exact result, and None with explicit `directions`, a single
            direction or `aggregate="max"`.
        interval: A 95% confidence interval for the distance over all directions, or None where
            `standard_error` is. It treats the points as fixed, so it does not test whether two
            samples have the same distribution; `two_sample_test` does. For a certified distance,
            it is the range that must contain W_p.
        n_projections: The number of directions that were used; 0 for an unsliced distance.
        converged: Whether `tolerance` or `unbalanced.tolerance` was met, if either applies.
        standardization: The fitted mean and scale. None without `standardize`.
        direction: With `aggregate="max"`, the direction with the largest cost. Otherwise None.
        gap: The relative duality gap of certified or unbalanced transport. Otherwise None, as it
            is for the stochastic solver.
        iterations: The number of iterations of the unbalanced solver, or None.
        rho: The marginal penalties of unbalanced transport, for x and for y, or None. An entry is
            None where that marginal is enforced exactly.
        x_weights: The mass that unbalanced transport moved from each point of x, of shape (n,).
            For an outlier it is far below the input weight. None for balanced transport, and
            where each slice has its own marginals (SUOT).
        y_weights: The same for y, of shape (m,).
        lower_bound: With `method="certified"`, a lower bound on W_p^p, of which `cost` is an upper
            bound. Otherwise None.

    Examples:
        >>> x, y = np.random.default_rng(0).normal(size=(2, 50, 3))
        >>> result = sw.distance(x, y + 1, tolerance=0.05)
        >>> low, high = result.interval
        >>> result.converged, low < result.distance.item() < high
        (True, True)
    """

    distance: Tensor
    cost: Tensor
    standard_error: float | None = None
    interval: tuple[float, float] | None = None
    n_projections: int = 0
    converged: bool | None = None
    standardization: Standardization | None = None
    direction: Tensor | None = None
    gap: float | None = None
    iterations: int | None = None
    rho: tuple[float | None, float | None] | None = None
    x_weights: Tensor | None = None
    y_weights: Tensor | None = None
    lower_bound: float | None = None


@dataclass(frozen=True)
class DistanceMatrix:
    """The result of `distance_matrix`, for M measures in `xs` and K in `ys`.

    Attributes:
        distances: SW_p for each pair, of shape (M, K).
        standard_errors: The Monte Carlo standard error of each entry, of shape (M, K). None
            without `intervals` or `tolerance`, and where `Distance.standard_error` is None.
        intervals: The 95% confidence interval of each entry, of shape (M, K, 2), or None where
            `standard_errors` is.
        n_projections: The number of directions that were used; 0 for unsliced distances.
        converged: Whether every entry met `tolerance` or `unbalanced.tolerance`. None without
            either.
        standardization: The mean and scale fitted to all measures. None without `standardize`.
        gap: The largest relative duality gap of certified or unbalanced transport, or None.
        iterations: The largest number of iterations of the unbalanced solver, or None.
        rho: The marginal penalties of unbalanced transport, for `xs` and for `ys`, or None. An
            entry is None where that marginal is enforced exactly.
        lower_bound: With `method="certified"`, a lower bound on each W_p^p, of shape (M, K).
            Otherwise None.

    Examples:
        >>> result = sw.distance_matrix([[0, 1]], [[2, 3], [5, 6]])
        >>> result.distances.numpy().round(3).tolist(), result.intervals
        ([[2.0, 5.0]], None)
    """

    distances: Tensor
    standard_errors: Tensor | None
    intervals: Tensor | None
    n_projections: int
    converged: bool | None
    standardization: Standardization | None
    gap: float | None
    iterations: int | None
    rho: tuple[float | None, float | None] | None
    lower_bound: Tensor | None


class DistanceProblem:
    """A validated pair of measures. `y.points` may be the string "uniform".

    A caller that distributes the work runs `estimator` itself, and then calls `build_result`.
    """

    def __init__(
        self,
        x: MeasureInput,
        y: MeasureInput,
        options: SlicedOptions,
        *,
        compute_intervals: bool = True,
        importance_sampling: bool = True,
    ) -> None:
        if not isinstance(y.points, str):
            x_measure, y_measure = validate_measure_pair(x, y, options.space, options.dtype)
        elif y.weights is None:
            x_measure = validate_measures([x], options.space, options.dtype)
            y_measure = create_uniform_measure(x_measure, y.points, options.space)
        else:
            message = "cannot be given with y='uniform', which has no points; omit it"
            raise InputError(y.weights_field, message)
        self.estimator = SlicedEstimator(
            x_measure,
            y_measure,
            options,
            compute_intervals=compute_intervals,
            importance_sampling=importance_sampling,
        )

    def solve(self, progress: Progress | None = None) -> Distance:
        return self.build_result(compute_estimate(self.estimator, progress), self.estimator.dtype)

    def build_result(self, estimate: Estimate, dtype: torch.dtype) -> Distance:
        """`dtype` is the type of the result's `distance` and `cost`."""
        distance = estimate.distances.view(())
        standard_error, interval = estimate.get_pair_errors()
        lower_bounds = find_lower_bounds(self.estimator, estimate, dtype)
        return Distance(
            distance=distance.to(dtype=dtype),
            cost=distance.pow(float(self.estimator.options.p)).to(dtype=dtype),
            standard_error=standard_error,
            interval=interval,
            n_projections=estimate.n_projections,
            converged=estimate.converged,
            standardization=estimate.standardization,
            direction=estimate.direction,
            gap=estimate.gap,
            iterations=estimate.iterations,
            rho=estimate.rho,
            x_weights=estimate.marginals[0],
            y_weights=estimate.marginals[1],
            lower_bound=None if lower_bounds is None else lower_bounds.item(),
        )


class DistanceMatrixProblem:
    """All pairs of two validated measure sets. If `y` is None, `x` is compared with itself.

    A caller that distributes the work runs `estimator` itself, and then calls `build_result`.
    """

    def __init__(
        self,
        x: Measures,
        y: Measures | None,
        options: SlicedOptions,
        *,
        intervals: bool,
        importance_sampling: bool = True,
    ) -> None:
        compute_intervals = intervals or options.tolerance is not None
        self.estimator = SlicedEstimator(
            x,
            y,
            options,
            compute_intervals=compute_intervals,
            importance_sampling=importance_sampling,
        )

    def solve(self, progress: Progress | None = None) -> DistanceMatrix:
        return self.build_result(compute_estimate(self.estimator, progress))

    def build_result(self, estimate: Estimate) -> DistanceMatrix:
        distances = estimate.distances.to(self.estimator.dtype)
        standard_errors = intervals = None
        if estimate.error_estimates is not None and self.estimator.compute_intervals:
            errors = copy_to_device(estimate.error_estimates, distances).to(distances.dtype)
            standard_errors, intervals = errors[..., 0].contiguous(), errors[..., 1:].contiguous()
        return DistanceMatrix(
            distances=distances,
            standard_errors=standard_errors,
            intervals=intervals,
            n_projections=estimate.n_projections,
            converged=estimate.converged,
            standardization=estimate.standardization,
            gap=estimate.gap,
            iterations=estimate.iterations,
            rho=estimate.rho,
            lower_bound=find_lower_bounds(self.estimator, estimate, distances.dtype),
        )


def find_lower_bounds(
    estimator: SlicedEstimator, estimate: Estimate, dtype: torch.dtype
) -> Tensor | None:
    """Return the bounds on the costs, if the estimate is certified."""
    if estimator.options.method != "certified":
        return None
    return compute_lower_bounds(estimate, float(estimator.options.p), dtype)


def compute_estimate(estimator: SlicedEstimator, progress: Progress | None) -> Estimate:
    if estimator.options.method == "certified":
        return CertifiedEstimator(estimator).run(progress)
    solver = UnbalancedSolver(estimator) if estimator.options.unbalanced else estimator
    return solver.run(progress)
