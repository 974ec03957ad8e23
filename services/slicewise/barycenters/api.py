"""The `barycenter` function, and its choice of solver."""

from typing import Any

from slicewise.barycenters.fixed_support import FixedSupportSolver
from slicewise.barycenters.free_support import FreeSupportSolver
from slicewise.barycenters.problem import Barycenter, BarycenterProblem
from slicewise.barycenters.quantile_1d import QuantileSolver
from slicewise.core.inference_mode import exit_inference_mode
from slicewise.core.progress import Progress
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.optim.iterative_solver import IterativeSolver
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
from slicewise.spaces import Space, as_space
from slicewise.spaces.directions import Sampling
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import PointClouds, PointCloudWeights, validate_measure_set

__all__ = ["Barycenter", "barycenter", "create_barycenter_solver"]


def create_barycenter_solver(problem: BarycenterProblem) -> IterativeSolver[Any, Barycenter]:
    if problem.is_exact:
        return QuantileSolver(problem)
    return FreeSupportSolver(problem) if problem.support is None else FixedSupportSolver(problem)


@exit_inference_mode
@document_shared_options
def barycenter(
    measures: PointClouds,
    *,
    measure_weights: PointCloudWeights | None = None,
    weights: Array | None = None,
    support: Array | None = None,
    n_points: int | None = None,
    steps: int | None = None,
    unbalanced: Unbalanced | None = None,
    space: Space | str = DEFAULT_SPACE,
    p: float = DEFAULT_P,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    progress: Progress | None = None,
) -> Barycenter:
    """Compute the sliced Wasserstein barycenter of several measures.

        argmin_ν  Σₖ weights[k] · SWₚᵖ(measures[k], ν)

    A balanced barycenter on the line is exact, unless `n_points` is given. Otherwise the solver
    optimizes either the weights on a fixed support, or the positions of equally weighted points.
    With neither `support` nor `n_points`, a `SharedSupport` keeps its support, and other inputs get
    as many free points as the largest of them has.

    Free points reach a local minimum. If the spreads of the columns differ by more than a factor
    of 8, they minimize the cost in rescaled columns, unless `directions` are given.

    Args:
        measures: K point clouds, each of shape (nₖ, *point_shape), or a `SharedSupport`.
        measure_weights: The weights of the points of each cloud, each of shape (nₖ,). Equal by
            default.
        weights: The weight of each measure, shape (K,). They are normalized to sum to 1, and equal
            by default.
        support: Fixed points whose weights are optimized, shape (n, *point_shape).
        n_points: The number of free points. It cannot be combined with `support`.
        steps: The number of steps. The default is 500 on a fixed support, and 200 on free points.
        unbalanced: Options for unbalanced transport, in which x is each input and y is the
            barycenter. By default, the marginal of the barycenter is a hard constraint.

    Returns:
        A `Barycenter` with its points, its weights and the objective after each step.

    Raises:
        InputError: If an argument is invalid, or the costs overflow.

    Examples:
        >>> result = sw.barycenter([[0.0, 2.0], [8.0, 10.0]], weights=[3, 1])
        >>> result.points.flatten().tolist(), result.weights.tolist()
        ([2.0, 4.0], [0.5, 0.5])
    """
    options = SlicedOptions(
        space=as_space(space),
        p=p,
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
        unbalanced=unbalanced,
    )
    alignment = FrameAlignment(options.space)
    measures = alignment.align_point_clouds(measures, "measures")
    support = alignment.align_points(support, "support")
    fields = "measures", "measure_weights"
    inputs = validate_measure_set(measures, measure_weights, fields, options.space, options.dtype)
    problem = BarycenterProblem(
        inputs, options, weights=weights, support=support, n_points=n_points, steps=steps
    )
    return create_barycenter_solver(problem).solve(progress)
