"""Time and memory estimates for flows, barycenters and sampling."""

import math
from collections.abc import Sequence

from slicewise import Distribution, LogisticPosterior, Mixture, Potential, SlicedWasserstein, Space
from slicewise.barycenters import BarycenterProblem
from slicewise.distributions import SampleProblem
from slicewise.flows import (
    DEFAULT_N_POINTS,
    MIN_TARGET_SAMPLE_SIZE,
    FlowOptions,
    FlowProblem,
    Term,
    get_initial_sample_size,
    resolve_grid,
)
from slicewise.validation import MeasureInput
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.cost_model.workload import Workload

_BYTES_PER_COORDINATE = 8 * 16  # a point that is sampled or moved has about 16 float64 copies
_EVALUATIONS_PER_JKO_STEP = {"particles": 15, "grid": 40, "neural": 25}
_EVALUATIONS_PER_EXPLICIT_STEP = 1.3
_BYTES_PER_RESULT_NUMBER = 50  # several copies in memory, and about 20 bytes of JSON


def estimate_sample_workload(problem: SampleProblem) -> Workload:
    distribution, n = problem.distribution, problem.n
    size = distribution.get_point_size(problem.space)
    count = 1 + (len(distribution.components) if isinstance(distribution, Mixture) else 0)
    seconds = count * (5e-4 + 1e-10 * size**2) + n * size * (2e-7 + 1e-9 * size**0.5)
    return Workload(seconds, _BYTES_PER_COORDINATE * (n + count) * size, "n")


def estimate_flow_setup_workload(
    initial: MeasureInput | Distribution, terms: Sequence[Term], space: Space, options: FlowOptions
) -> Workload:
    """Estimate the memory for constructing a `FlowProblem`, which a small request can make huge."""
    if isinstance(initial, MeasureInput):
        point_count, *point_shape = initial.points.shape or [1]  # type: ignore[union-attr]
        size = math.prod(point_shape)
    else:
        point_count, size = DEFAULT_N_POINTS, initial.get_point_size(space)
    point_count, field = max(point_count, options.n_points or 0), "n_points"
    if options.grid:
        point_count, field = math.prod(resolve_grid(options.grid, size).shape), "grid.resolution"
    elif options.parameterization == "neural":
        point_count = max(point_count, get_initial_sample_size(size))
    entry_count = point_count * size * (2**size if options.grid else 1)
    for term in terms:
        if isinstance(term, SlicedWasserstein) and isinstance(term.target, Distribution):
            sample_size = max(point_count, MIN_TARGET_SAMPLE_SIZE)
            entry_count += sample_size * term.target.get_point_size(space)
        elif isinstance(term, Potential):
            has_curvature_matrix = isinstance(term.distribution, LogisticPosterior)
            entry_count += term.distribution.get_point_size(space) ** (1 + has_curvature_matrix)
    return Workload(0, _BYTES_PER_COORDINATE * entry_count, field)


def estimate_flow_workload(problem: FlowProblem) -> Workload:
    functional, options, steps = problem.functional, problem.options, problem.steps
    space, points, is_jko = functional.space, functional.template.points, problem.scheme == "jko"
    n, size, space_cost = len(points), points[0].numel(), space.estimate_cost(points)
    estimators = [estimator for _, estimator in functional.transport_terms]
    estimators += [functional.proximal_estimator] * is_jko
    distances = [
        ComparisonCostModel(estimator, with_gradients=True).estimate_distance_workload()
        for estimator in estimators
    ]
    density_seconds = [n * density.seconds_per_point for _, density in functional.potential_terms]
    is_flat = space.is_linear and not space.is_circular
    pair_seconds = 4e-10 * (1 + size / 3) if is_flat else 3e-8 + 3 * space_cost.distance_seconds
    evaluation_seconds = (
        2e-4
        + n * (1e-8 * size + 4 * space_cost.feature_seconds)
        + sum(distance.seconds for distance in distances)
        + sum(1e-4 + seconds for seconds in density_seconds)
        + functional.interaction_count * (2e-7 * n if options.grid else n * n * pair_seconds)
    )
    solver_bytes = (
        sum(distance.memory_bytes for distance in distances)
        + 3 * _BYTES_PER_COORDINATE * n * size
        + sum(seconds * 2e9 for seconds in density_seconds)  # the autograd graph
    )
    is_neural = options.parameterization == "neural"
    output_count = problem.n_points if is_neural else n
    if is_neural:
        evaluation_seconds += 4e-3 + 2e-9 * n * size**2
        solver_bytes += 8 * (40 * output_count * max(size, 32) + 600 * size**2)
    if options.grid:
        solver_bytes += 48 * n * functional.proximal_estimator.initial_projection_count

    evaluation_count = (steps + 1) * (
        _EVALUATIONS_PER_JKO_STEP[options.parameterization]
        if is_jko
        else _EVALUATIONS_PER_EXPLICIT_STEP
    )
    snapshot_count = steps / options.snapshot_every + 2 if options.snapshot_every else 0
    snapshot_size = output_count * (1 if options.grid else size) + 20
    result_bytes = _BYTES_PER_RESULT_NUMBER * (snapshot_count * snapshot_size + steps)
    seconds = evaluation_count * evaluation_seconds + 1e-9 * result_bytes
    if result_bytes + 1e6 * seconds <= solver_bytes:
        field = "initial"
    elif snapshot_count and result_bytes > max(solver_bytes, 1e9):
        field = "snapshot_every"
    else:
        field = "steps"
    gpu_seconds_saved = evaluation_count * sum(distance.gpu_seconds_saved for distance in distances)
    return Workload(
        seconds,
        solver_bytes + result_bytes,
        field,
        requires_job=is_neural,
        is_open_ended=True,
        gpu_seconds_saved=0 if options.grid else gpu_seconds_saved,
    )


def estimate_barycenter_workload(problem: BarycenterProblem) -> Workload:
    """For free points, this is only the memory for constructing their flow."""
    inputs, options, steps = problem.inputs, problem.options, problem.steps
    input_count, point_count = len(inputs), int(inputs.starts[-1])
    if problem.is_exact:
        has_equal_cdfs = inputs.weights is None and point_count == input_count * problem.n_points
        breakpoint_count = problem.n_points if has_equal_cdfs else point_count
        seconds = input_count * (1e-4 + breakpoint_count * (3e-8 if options.p == 2 else 1e-6))
        return Workload(seconds + 3e-7 * point_count, 200 * point_count, "measures")
    if problem.support is None:
        return Workload(0, 200 * problem.n_points * inputs.points[0].numel(), "n_points")
    cost_model = ComparisonCostModel(problem.estimator, with_gradients=False)
    sorting = cost_model.estimate_per_measure_workload(0)
    support_size, slice_count = len(problem.support), problem.estimator.initial_projection_count
    entry_count, is_circular = point_count + input_count * support_size, options.space.is_circular
    slowdown = (12 if is_circular else 1) * (1 if options.p in (1, 2) else 6)
    step_seconds = 3e-4 * (input_count + 1) + entry_count * (4e-8 + 2e-9 * slice_count * slowdown)
    memory_bytes = (
        12 * slice_count * (len(inputs.points) + support_size)
        + 200 * (entry_count + problem.support.numel())
        + 50 * steps
    )
    gpu_transport_seconds = 0 if is_circular else 2e-9 * entry_count * slice_count * slowdown
    return Workload(
        sorting.seconds + steps * step_seconds,
        sorting.memory_bytes + memory_bytes,
        "measures",
        gpu_seconds_saved=steps * (gpu_transport_seconds - 1e-3 * input_count),
    )
