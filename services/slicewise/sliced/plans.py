"""Transport plans between two measures from one-dimensional slices."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_host_backend
from slicewise.backends.host import (
    fill_squared_distances,
    get_direction_batch_size,
    get_padded_length,
    run_tasks,
)
from slicewise.backends.presorted import SliceOptions
from slicewise.core.progress import Progress, scale_progress
from slicewise.exact.ground_cost import compute_pair_distances
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.spaces import Space

_BLOCK_ENTRIES = 1 << 20
_TASK_ENTRIES = 1 << 14  # enough to amortize torch's call overhead, and few enough for the cache

#: Row indices, column indices and masses. For several plans, each array has one row per plan.
_SparsePlan = tuple[np.ndarray, np.ndarray, np.ndarray]


def _iterate_slice_plans(
    estimator: SlicedEstimator, progress: Progress | None
) -> Iterator[_SparsePlan]:
    """Yield the one-dimensional plans of each batch of directions."""
    (x, y), directions = estimator.evaluator.operands, estimator.get_host_directions()
    a, b = (measure.get_weights().numpy(force=True) for measure in (x, y))
    batch_size = get_direction_batch_size(_BLOCK_ENTRIES // (len(a) + len(b)))
    for start in range(0, len(directions), batch_size):
        problem = estimator.evaluator.build_problem(
            directions[start : start + batch_size],
            progress=scale_progress(progress, start / len(directions), 0),
        )
        create_pair = get_host_backend().presort_pairs(problem, x, y, SliceOptions())
        pair = create_pair(0, 0).on_host
        yield pair.compute_plans(pair.layout.join(a, b))


def average_slice_plans(estimator: SlicedEstimator, progress: Progress | None) -> _SparsePlan:
    nonzero_entries, plan_count = [], 0
    for rows, columns, masses in _iterate_slice_plans(estimator, progress):
        nonzero_entries.append([array[masses > 0] for array in (rows, columns, masses)])
        plan_count += len(masses)
    rows, columns, masses = map(np.concatenate, zip(*nonzero_entries, strict=True))
    return rows, columns, masses / plan_count


def _create_squared_distance_function(
    x: Tensor, y: Tensor, space: Space
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a map from (rows, columns) to the squared distances, up to a constant factor."""

    def compute_with_space(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        indices = (torch.from_numpy(array).to(x.device) for array in (rows, columns))
        distances = compute_pair_distances(space, x.detach(), y.detach(), *indices)
        return distances.square().numpy(force=True)

    if not space.is_linear or space.is_circular:
        return compute_with_space
    padding = ((0, 0), (0, get_padded_length(x.shape[1]) - x.shape[1]))
    padded = [np.pad(points.double().numpy(force=True), padding) for points in (x, y)]
    exponent = np.frexp(max(np.abs(points).max() for points in padded))[1]
    for points in padded:  # so that squares neither overflow nor underflow
        np.ldexp(points, -exponent, out=points)

    def compute_euclidean(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        squares = np.empty(len(rows))
        fill_squared_distances(padded[0], padded[1], rows, columns, squares)
        return squares

    return compute_euclidean


@torch.no_grad()
def select_best_slice_plan(estimator: SlicedEstimator, progress: Progress | None) -> _SparsePlan:
    """Return the plan with the lowest cost. A tie goes to the first, for any thread count."""
    x, y = (measure.points for measure in estimator.evaluator.operands)
    compute_squared_distances = _create_squared_distance_function(x, y, estimator.options.space)
    p = estimator.options.p
    candidates: list[tuple[float, int, _SparsePlan]] = []

    def add_candidate(task: tuple[int, _SparsePlan], _: int) -> None:
        offset, (rows, columns, masses) = task
        is_nonzero, squares = masses > 0, np.zeros(masses.shape)
        squares[is_nonzero] = compute_squared_distances(rows[is_nonzero], columns[is_nonzero])
        scales = np.maximum(squares.max(1), 1e-300)
        scores = scales * (masses * (squares / scales[:, None]) ** (p / 2)).sum(1) ** (2 / p)
        index = int(scores.argmin())
        entries = index, is_nonzero[index]
        candidate = rows[entries], columns[entries], masses[entries]
        candidates.append((scores[index], offset + index, candidate))

    for rows, columns, masses in _iterate_slice_plans(estimator, progress):
        size = max(1, _TASK_ENTRIES // rows.shape[1])
        tasks = [
            (i, (rows[i : i + size], columns[i : i + size], masses[i : i + size]))
            for i in range(0, len(rows), size)
        ]
        run_tasks(add_candidate, tasks, torch.get_num_threads() if x.is_cpu else 1)
        best_score, _, best_plan = min(candidates, key=lambda candidate: candidate[:2])
        candidates[:] = [(best_score, -1, best_plan)]
    return best_plan
