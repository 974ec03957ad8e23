"""`plan`, and its validated problem."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
from scipy.sparse import coo_array

from slicewise.backends.devices import copy_to_device
from slicewise.core.errors import InputError, check_choice, warn_if_unconverged
from slicewise.core.progress import Progress, scale_progress
from slicewise.distances.certified import CertifiedEstimator, compute_lower_bounds
from slicewise.exact.certified import CertifiedState
from slicewise.exact.certified_pair import CertifiedPair
from slicewise.exact.solver import OptimalPlan, compute_plan_distance, solve_optimal_plan
from slicewise.plans.result import Plan, PlanPoints
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import (
    DEFAULT_N_PROJECTIONS,
    DEFAULT_P,
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    Precision,
    SlicedOptions,
    document_shared_options,
)
from slicewise.sliced.plans import average_slice_plans, select_best_slice_plan
from slicewise.spaces import Sampling, Space, as_space
from slicewise.validation.arrays import Array, as_tensor
from slicewise.validation.data_frames import create_pair_inputs
from slicewise.validation.measures import MeasureInput, validate_measure_pair, widen_half_precision

PlanMethod = Literal["certified", "exact", "best", "expected"]


@document_shared_options
def plan(
    x: Array,
    y: Array,
    *,
    x_weights: Array | None = None,
    y_weights: Array | None = None,
    method: PlanMethod | None = None,
    tolerance: float | None = None,
    space: Space | str = DEFAULT_SPACE,
    p: float = DEFAULT_P,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    standardize: bool = False,
    progress: Progress | None = None,
) -> Plan:
    """Compute a sparse transport plan π, whose marginals are the normalized weights of x and y.

    Its cost is measured with the geodesic distance d of the space:

        cost = Σ_ij π_ij · d(x_i, y_j)^p

    By default, that cost is provably within 1% of the smallest possible one, W_p^p.

    Args:
        x: The source points, of shape (n, d), in any form that `distance` accepts.
        y: The target points, of shape (m, d).
        x_weights: Non-negative weights of shape (n,); uniform by default.
        y_weights: The same for `y`, of shape (m,).
        method: "certified" finds a plan whose cost is within `tolerance` of a lower bound, in
            linear memory. "exact" computes the optimal plan, which needs memory for every pair of
            points. "best" sorts both measures along each direction, and selects the plan with the
            lowest cost. "expected" averages those plans. The default is "certified", or "best" if
            `directions` is given.
        tolerance: For "certified", the relative gap at which to stop; 0.01 by default.

    Returns:
        The nonzero entries of the plan, its cost and, if it is certified, a lower bound.

    Raises:
        InputError: If the cost overflows, or a measure or an option is invalid, as in `distance`.

    Examples:
        >>> result = sw.plan([[0, 0], [10, 0]], [[10, 2], [0, 2]])
        >>> result.rows.tolist(), result.columns.tolist(), result.mass.tolist()
        ([0, 1], [1, 0], [0.5, 0.5])
        >>> round(result.distance.item(), 3)
        2.0
    """
    options = SlicedOptions(
        space=as_space(space),
        p=p,
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
        standardize=standardize,
    )
    inputs = create_pair_inputs(x, y, x_weights, y_weights, options.space)
    result = PlanProblem(*inputs, options, method, tolerance).solve(progress)
    return warn_if_unconverged(result, limit=None)


class PlanProblem:
    """A validated pair of measures to couple.

    A caller that stores checkpoints runs the pair of `certified` itself, and then calls
    `build_certified_plan`.
    """

    def __init__(
        self,
        x: MeasureInput,
        y: MeasureInput,
        options: SlicedOptions,
        method: PlanMethod | None,
        tolerance: float | None,
    ) -> None:
        if method is None:
            method = "certified" if options.directions is None else "best"
        check_choice("method", method, get_args(PlanMethod))
        if tolerance is not None and method != "certified":
            raise InputError("tolerance", f"applies only to method='certified', not {method!r}")
        if method == "certified" or method == "exact":
            options = replace(options, method=method, tolerance=tolerance)
        points = as_tensor(widen_half_precision(x.points, options.space), x.points_field)
        x = x._replace(points=points)
        measures = validate_measure_pair(x, y, options.space, options.dtype)
        self.estimator = SlicedEstimator(*measures, options, compute_intervals=False)
        self.method = method
        self.certified = CertifiedEstimator(self.estimator) if method == "certified" else None
        x_points, y_points = (measure.points.to(self.estimator.dtype) for measure in measures)
        self._points = PlanPoints(options.space, x_points, y_points, points.shape[1:])

    def solve(self, progress: Progress | None = None) -> Plan:
        estimator, options = self.estimator, self.estimator.options
        if not estimator.is_unsliced:
            compute = average_slice_plans if self.method == "expected" else select_best_slice_plan
            return self._build_result(*compute(estimator, progress))
        if self.certified:
            pair = self.certified.create_pair()
            return self.build_certified_plan(pair, pair.solve_to_tolerance(progress))
        x, y = estimator.evaluator.operands
        optimal = solve_optimal_plan(x, y, options.space, options.p, scale_progress(progress, 0, 0))
        return self._build_result(optimal.rows, optimal.columns, optimal.masses)

    def build_certified_plan(self, pair: CertifiedPair, state: CertifiedState) -> Plan:
        return self._build_result(*pair.build_coupling(state), pair.get_lower_distance(state))

    def _build_result(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        masses: np.ndarray,
        lower_distance: float | None = None,
    ) -> Plan:
        estimator, p = self.estimator, float(self.estimator.options.p)
        x, y = estimator.evaluator.operands
        matrix = coo_array((masses, (rows, columns)), (len(x.points), len(y.points)))
        matrix = matrix.tocsr().tocoo()  # sorts, and sums duplicates
        matrix.eliminate_zeros()
        rows, columns = (indices.astype(np.int64) for indices in matrix.coords)
        entries = OptimalPlan(rows, columns, matrix.data, None, 1)
        distance = compute_plan_distance(x, y, estimator.options.space, p, entries)
        if not (cost := distance**p).isfinite():
            message = f"= {p:g} makes the cost overflow at a distance of {distance.item():.3g}"
            raise InputError("p", f"{message}; rescale the points or reduce p")
        lower_bound = gap = converged = None
        if self.certified:
            bounds = None if lower_distance is None else np.full((1, 1), lower_distance)
            estimate = self.certified.attach_bounds(distance.view(1, 1), bounds)
            lower_bound = compute_lower_bounds(estimate, p, estimator.dtype).item()
            gap, converged = estimate.gap, estimate.converged
        return Plan(
            copy_to_device(rows, x.points),
            copy_to_device(columns, x.points),
            copy_to_device(matrix.data, x.points),
            cost.to(estimator.dtype),
            distance.to(estimator.dtype),
            lower_bound,
            gap,
            converged,
            self._points,
        )
