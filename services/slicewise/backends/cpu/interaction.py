"""Attraction and repulsion between all pairs of Euclidean points. See `flows/interaction.py`."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cpu.jit import inline, kernel
from slicewise.backends.cpu.power import log2, power
from slicewise.backends.cpu.simd import (
    LANES,
    broadcast,
    get_pointer,
    load,
    multiply_add,
    pack_panels,
    reduce_sum,
    select_if_less,
    store,
)
from slicewise.backends.cpu.threads import run_tasks
from slicewise.core.progress import Progress

_TASK_ENTRIES = 1 << 19
_MIN_SQUARED_DISTANCE = 1e-300  # closer points are treated as coincident


@inline
def _evaluate_power_law(squared_distance: Any, exponent: float) -> tuple[Any, Any]:
    """Return r^e and r^e / e for the exponent e. At e = 0, the second is log r."""
    if exponent == 0:
        return broadcast(1.0), log2(squared_distance) * (math.log(2) / 2)
    powers = power(squared_distance, exponent / 2)
    return powers, powers * (1 / exponent)


@inline
def _sum_point_interactions(
    point: Any,
    panels: Any,
    weights: Any,
    attraction_exponent: float,
    repulsion_exponent: float,
    gradient_sums: Any,
) -> float:
    d, potential = panels.shape[1], broadcast(0.0)
    for panel in range(len(panels)):
        other_points, squared_distance = get_pointer(panels, panel * d * LANES), broadcast(0.0)
        for k in range(d):
            difference = point[k] - load(other_points, k * LANES)
            squared_distance = multiply_add(difference, difference, squared_distance)
        weight = select_if_less(
            _MIN_SQUARED_DISTANCE, squared_distance, load(weights, panel * LANES), 0
        )
        squared_distance = select_if_less(
            _MIN_SQUARED_DISTANCE, squared_distance, squared_distance, 1
        )
        attraction_power, attraction = _evaluate_power_law(squared_distance, attraction_exponent)
        repulsion_power, repulsion = _evaluate_power_law(squared_distance, repulsion_exponent)
        potential = multiply_add(weight, attraction - repulsion, potential)
        factor = weight * (attraction_power - repulsion_power) / squared_distance
        for k in range(d):
            difference = point[k] - load(other_points, k * LANES)
            store(
                gradient_sums,
                k * LANES,
                multiply_add(factor, difference, load(gradient_sums, k * LANES)),
            )
    return float(reduce_sum(potential))


@kernel
def _fill_interaction_sums(
    points: Any,
    panels: Any,
    weights: Any,
    row_range: tuple[int, int],
    exponents: Any,
    gradient_sums: Any,
    out: Any,
) -> None:
    d = points.shape[1]
    for i in range(row_range[0], row_range[1]):
        for k in range(d):
            store(gradient_sums, k * LANES, 0)
        # The default exponents get a specialized copy without branches.
        if exponents[0] == 4 and exponents[1] == 2:
            out[i, d] = _sum_point_interactions(
                get_pointer(points, i * d), panels, weights, 4.0, 2.0, gradient_sums
            )
        else:
            out[i, d] = _sum_point_interactions(
                get_pointer(points, i * d),
                panels,
                weights,
                exponents[0],
                exponents[1],
                gradient_sums,
            )
        for k in range(d):
            out[i, k] = reduce_sum(load(gradient_sums, k * LANES))


def compute_interaction_sums(
    points: Tensor, weights: Tensor, exponents: tuple[float, float], progress: Progress | None
) -> tuple[Tensor, Tensor]:
    """Return Σⱼ wⱼ W(xᵢ - xⱼ) for each i, and its gradient with respect to xᵢ."""
    rows = np.ascontiguousarray(points.numpy(force=True), np.float64)
    (n, d), panels = rows.shape, pack_panels(rows)
    padded_weights = np.pad(weights.numpy(force=True), (0, -n % LANES))
    out, rows_per_task = np.empty((n, d + 1)), max(1, _TASK_ENTRIES // rows.size)

    def run_task(start: int, _: int) -> None:
        _fill_interaction_sums(
            rows,
            panels,
            padded_weights,
            (start, min(start + rows_per_task, n)),
            exponents,
            np.empty(d * LANES),
            out,
        )

    run_tasks(run_task, range(0, n, rows_per_task), torch.get_num_threads(), progress)
    return torch.from_numpy(out[:, d]), torch.from_numpy(out[:, :d])
