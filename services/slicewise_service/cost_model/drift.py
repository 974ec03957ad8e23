"""Time and memory estimates for drift monitoring, from times measured on two cores."""

from slicewise.drift import DriftProblem, ReferenceProblem, get_max_rows
from slicewise_service.cost_model.workload import Workload

_JOINT_SLICE_COUNT = 220  # at most
_BYTES_PER_FEATURE = 32  # four float64 copies


def _estimate_memory(cell_count: int, row_count: int, feature_count: int) -> int:
    return 24 * cell_count + _BYTES_PER_FEATURE * row_count * (feature_count + _JOINT_SLICE_COUNT)


def estimate_reference_workload(problem: ReferenceProblem) -> Workload:
    feature_count, column_count = problem.feature_count, len(problem.columns)
    row_count = min(problem.row_count, get_max_rows(feature_count))
    width_factor = 1 + feature_count / 100
    seconds = 0.3 + 4e-3 * column_count + 2e-5 * row_count * width_factor
    seconds += 2e-3 * problem.options.n_projections * width_factor
    memory_bytes = _estimate_memory(problem.row_count * column_count, row_count, feature_count)
    memory_bytes += 10**8 + 10**5 * problem.options.n_projections
    return Workload(seconds, memory_bytes, "data", requires_job=True)


def estimate_drift_workload(problem: DriftProblem) -> Workload:
    feature_count, batch_count = problem.model.encoding.feature_count, len(problem.groups)
    sizes = [min(len(rows), get_max_rows(feature_count)) for rows in problem.groups.values()]
    width_factor = 1 + feature_count / 60 + problem.model.n_projections / 500
    seconds = (3e-3 * batch_count + 3e-6 * sum(sizes)) * width_factor
    if problem.with_row_scores:
        seconds += (0.02 * batch_count + 2e-5 * problem.row_count) * width_factor
    cell_count = problem.row_count * len(problem.model.columns)
    memory_bytes = _estimate_memory(cell_count, max(sizes), feature_count)
    return Workload(seconds, memory_bytes + 1000 * batch_count * len(problem.model.columns), "x")
