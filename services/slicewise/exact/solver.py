"""The unsliced Wasserstein distance for a space's geodesic metric, by POT's network simplex.

Every function takes measures whose points are the space's features.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import copy_to_device
from slicewise.backends.first_order import mark_first_order
from slicewise.backends.interface import NEGLIGIBLE_MASS
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.exact.ground_cost import compute_pair_distances
from slicewise.spaces import Space

_BLOCK_ENTRIES = 1 << 20
_MIN_RELATIVE_COST = 1e-5


class OptimalPlan(NamedTuple):
    """Entry k moves `masses[k]` from `rows[k]` to `columns[k]`."""

    rows: np.ndarray
    columns: np.ndarray
    masses: np.ndarray
    potentials: tuple[np.ndarray, np.ndarray] | None
    distance_scale: float  # the potentials are for the cost (distance / distance_scale)^p


def compute_exact_distances(
    x: Measures,
    y: Measures | None,
    space: Space,
    p: float,
    progress: Progress | None,
    is_paired: bool = False,
) -> Tensor:
    """Return the (M, K) matrix of W_p. `y` and `is_paired` are as in `Problem`."""
    rows, columns = x.split_measures(), (y or x).split_measures()
    column_count = 1 if is_paired else len(columns)
    pairs = [(i, j) for i in range(len(rows)) for j in range(column_count) if y or i < j]
    distances = x.points.new_zeros(len(rows), column_count, dtype=torch.float64)
    for index, (i, j) in enumerate(pairs):
        pair_progress = scale_progress(progress, index / len(pairs), 0)
        distances[i, j] = compute_wasserstein(
            rows[i], columns[i if is_paired else j], space, p, pair_progress
        )
    return distances if y else distances + distances.T


def compute_distance_table(x: Tensor, y: Tensor, space: Space, progress: Progress | None) -> Tensor:
    """Return the (n, m) distances between points, on the CPU."""
    blocks = []
    for block in x.split(max(1, _BLOCK_ENTRIES // y.numel())):
        if progress:
            progress(0)  # lets the caller cancel
        blocks.append(space.compute_feature_distance(block[:, None], y).cpu())
    return torch.cat(blocks)


def solve_optimal_plan(
    x: Measures, y: Measures, space: Space, p: float, progress: Progress | None
) -> OptimalPlan:
    import ot  # it takes a second to import, and few calls need it

    weights = [measure.get_weights().numpy(force=True) for measure in (x, y)]
    x_features, y_features = x.points.detach().double(), y.points.detach().double()
    distances = compute_distance_table(x_features, y_features, space, progress).numpy()
    # The simplex resolves costs only to 1e-15 of the largest. If the plan uses far smaller costs,
    # the problem is solved again at their scale, with the larger costs clipped.
    scale, max_ratio = max(float(distances.max()), 1e-300), _MIN_RELATIVE_COST ** (-1 / p)
    while True:
        costs = np.minimum(distances / scale, max_ratio) ** p
        masses, log = ot.emd(*weights, costs, numItermax=2**62, log=True)
        rows, columns = (masses > NEGLIGIBLE_MASS).nonzero()
        max_distance = distances[rows, columns].max()
        if max_distance == 0 or max_distance * max_ratio >= scale:
            return OptimalPlan(rows, columns, masses[rows, columns], (log["u"], log["v"]), scale)
        scale = max_distance


def compute_plan_distance(
    x: Measures, y: Measures, space: Space, p: float, plan: OptimalPlan
) -> Tensor:
    """Return the p-th root of the plan's cost, differentiable in the features and the weights."""
    # By the envelope theorem, the plan and the potentials are constants for differentiation.
    indices = (copy_to_device(array, x.points).long() for array in (plan.rows, plan.columns))
    distances = compute_pair_distances(space, x.points, y.points, *indices)
    scale = float(distances.detach().max())
    cost = (distances / (scale or 1)) ** p @ distances.new_tensor(plan.masses)
    if scale == 0:
        return cost
    for measure, potential in zip((x, y), plan.potentials or (), strict=False):
        weights = measure.get_weights()
        weight_term = (weights - weights.detach()) @ distances.new_tensor(potential)
        cost = cost + weight_term * (plan.distance_scale / scale) ** p
    return cost ** (1 / p) * (scale * space.length_unit)


def compute_wasserstein(
    x: Measures, y: Measures, space: Space, p: float, progress: Progress | None
) -> Tensor:
    """Return W_p between two single measures."""
    plan = solve_optimal_plan(x, y, space, p, progress)
    return mark_first_order(compute_plan_distance(x, y, space, p, plan))
