"""The time and memory of Busemann functions, PCA and matching."""

import math

from slicewise import PCAModel
from slicewise.distributions import GaussianParameters
from slicewise.geodesics import BusemannProblem, MeasureSet, PCAProblem
from slicewise.gromov import MatchProblem, ValidatedMesh
from slicewise_service.cost_model.workload import Workload


def estimate_quantile_seconds(measures: MeasureSet) -> float:
    """Estimate one pass over all quantile functions, or over all covariance factors."""
    if isinstance(members := measures.members, GaussianParameters):
        return len(measures) * (2e-5 + 3e-9 * measures.dimension**3)
    return 5e-5 * len(measures) + 6e-8 * int(members.starts[-1])


def estimate_busemann_workload(problem: BusemannProblem) -> Workload:
    measures = problem.measures
    value_count = len(measures) * problem.geodesic.values_per_measure * problem.with_projections
    seconds = estimate_quantile_seconds(measures) + 2e-8 * value_count
    dominant_field = "projections" if problem.with_projections else measures.field
    return Workload(seconds, 50 * value_count, dominant_field)


def estimate_pca_workload(problem: PCAProblem) -> Workload:
    row_count, column_count = len(problem.measures), problem.block_count or 2
    smaller, larger = sorted((row_count, column_count))
    svd_seconds = column_count * smaller * (2e-6 + 1e-9 * larger)
    seconds = 0.03 + estimate_quantile_seconds(problem.measures) + svd_seconds
    memory_bytes = column_count * (50 * row_count + 300 * (problem.n_components or 2))
    dominant_field = "n_quantiles" if column_count > row_count else problem.measures.field
    return Workload(seconds, memory_bytes, dominant_field, requires_job=True)


def estimate_pca_transform_workload(model: PCAModel, measures: MeasureSet) -> Workload:
    memory_bytes = 30 * len(measures) * len(model.origin)
    return Workload(estimate_quantile_seconds(measures), memory_bytes, "x")


def _estimate_gromov_wasserstein(n: int, m: int) -> tuple[float, float]:
    """Return the seconds and bytes of the full problem between n and m points."""
    return 0.02 + n * m * (6e-6 + 4e-9 * (n + m)), 8 * (14 * n * m + 4 * n * n + 4 * m * m)


def estimate_match_workload(problem: MatchProblem) -> Workload:
    x, y, options = problem.x, problem.y, problem.options
    if isinstance(x, GaussianParameters) or isinstance(y, GaussianParameters):
        return Workload(1e-3, 0, "x")
    (n, p), (m, q) = x.points.shape, y.points.shape
    seconds, memory_bytes = (n + m) * (7e-8 + 3e-9 * (p + q)), (n + m) * (100 + 30.0 * (p + q))
    if options.method == "gromov_wasserstein":
        seconds, memory_bytes = _estimate_gromov_wasserstein(n, m)
    elif isinstance(x, ValidatedMesh):
        seconds, memory_bytes = 1e-6 * (n + m) * math.log2(n + m), 3000 * (n + m)
    elif options.method == "hadamard" and p > 1:
        seconds, memory_bytes = 2 ** min(p, 4) * n * m * (6e-7 + 2e-9 * p), 80 * n * m
    elif clouds := problem.disintegrations:
        if max(len(cloud.basis) for cloud in clouds) > 1:
            fiber_counts = (len(cloud.fiber_sizes) for cloud in clouds)
            seconds, memory_bytes = _estimate_gromov_wasserstein(*fiber_counts)
        max_sizes = [int(cloud.fiber_sizes.max()) for cloud in clouds]
        complements = {cloud.complement_dimension for cloud in clouds}
        # Each point is coupled with about one fiber of the other cloud.
        entry_count = min(n * m, 2 * (n * max_sizes[1] + m * max_sizes[0]))
        if min(max_sizes) > 1 and options.coupling_kind == "monge_knothe" and 0 not in complements:
            fiber_seconds, fiber_bytes = (
                (3e-4, 0.0) if complements == {1} else _estimate_gromov_wasserstein(*max_sizes)
            )
            seconds += sum(int((cloud.fiber_sizes > 1).sum()) for cloud in clouds) * fiber_seconds
            memory_bytes, entry_count = memory_bytes + fiber_bytes, 4 * (n + m)
        seconds, memory_bytes = seconds + 1e-7 * entry_count, memory_bytes + 120 * entry_count
    is_open_ended = options.method != "inner_gw_1d"
    return Workload(3e-4 + seconds, memory_bytes, "x", is_open_ended=is_open_ended)
