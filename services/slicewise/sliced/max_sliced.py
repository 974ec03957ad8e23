"""The direction along which two measures differ most (max-sliced: Deshpande et al., 2019).

The objective is not concave. L-BFGS therefore first optimizes the best few sampled directions
together, and then the best of those alone. The result is a lower bound on the global maximum.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.optim.lbfgs import iterate_lbfgs
from slicewise.sliced.evaluator import SliceEvaluator
from slicewise.spaces.base import Shape

MAX_SLICED_START_COUNT = 8
MAX_SLICED_EVALUATION_LIMIT = 100  # in each of the two stages
_TOLERANCE = 1e-7  # a stage stops when two iterations increase the distance by a smaller fraction


@torch.inference_mode(False)
@torch.enable_grad()
def find_max_direction(
    evaluator: SliceEvaluator,
    point_shape: Shape,
    candidates: np.ndarray,
    *,
    optimize: bool,
    progress: Progress | None,
) -> np.ndarray:
    """Return the best of `candidates` as one row, improved by L-BFGS if `optimize` is set."""
    assert evaluator.y is not None
    evaluator = replace(evaluator, x=_clone_measures(evaluator.x), y=_clone_measures(evaluator.y))
    _, table = evaluator.compute_distances(candidates, True, scale_progress(progress, 0, 0.2))
    assert table is not None
    distances = table.distances[0, 0]
    best_indices = np.argsort(-distances, kind="stable")[:MAX_SLICED_START_COUNT]
    vectors, distances = candidates[best_indices], distances[best_indices]
    if optimize and distances[0] > 0:
        for progress_start in (0.2, 0.7):
            stage_progress = scale_progress(progress, progress_start, 0.25)
            _optimize_directions(evaluator, point_shape, vectors, distances, stage_progress)
            best_indices = distances.argmax(keepdims=True)
            vectors, distances = vectors[best_indices], distances[best_indices]
    return vectors[:1]


def _clone_measures(measures: Measures) -> Measures:
    """Detach and copy, because autograd cannot use tensors created in inference mode."""
    weights = None if measures.weights is None else measures.weights.detach().clone()
    return Measures(measures.points.detach().clone(), weights, measures.starts)


def _optimize_directions(
    evaluator: SliceEvaluator,
    point_shape: Shape,
    vectors: np.ndarray,
    distances: np.ndarray,
    progress: Progress | None,
) -> None:
    """Overwrite each of `vectors`, and its entry of `distances`, with its best evaluated value."""
    space, evaluation_count = evaluator.options.space, 0
    start = space.export_directions(torch.tensor(vectors), point_shape)

    def compute_objective(parameters: Tensor) -> Tensor:
        nonlocal evaluation_count
        if progress:
            progress(min(evaluation_count / MAX_SLICED_EVALUATION_LIMIT, 1))
        evaluation_count += 1
        # A non-finite gradient in one direction must not stop the others.
        parameters.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
        directions = space.validate_directions(parameters.view(start.shape), point_shape)
        distance, table = evaluator.compute_distances(directions, True, None)
        assert table is not None
        is_improved = table.distances[0, 0] > distances
        vectors[is_improved] = directions.numpy(force=True)[is_improved]
        distances[is_improved] = table.distances[0, 0, is_improved]
        return -distance.view(()).clamp(min=1e-300).log() * len(start)

    values = []
    for _, value in iterate_lbfgs(compute_objective, start.flatten(), None):
        values.append(value)
        has_converged = len(values) > 2 and values[-3] - value <= _TOLERANCE * len(start)
        if has_converged or evaluation_count >= MAX_SLICED_EVALUATION_LIMIT:
            break
