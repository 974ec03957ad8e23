"""The balanced potentials of many slices: the linear oracle of the unbalanced solvers."""

from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import inline, kernel, routine
from slicewise.backends.cpu.simd import get_pointer, reinterpret
from slicewise.backends.cpu.unbalanced.slice_workspace import (
    SliceProblem,
    gather_weights,
    open_slice,
    scatter_add,
    solve_slice,
)
from slicewise.backends.cpu.unbalanced.softmin import pad_length
from slicewise.backends.cpu.unbalanced.solver_1d import compute_ground_cost
from slicewise.backends.interface import FIXED_POINT_SCALE

_CDF_SENTINEL = (1 << 63) - 1


@inline
def _compute_cdf(fixed_point_weights: Any, order: Any, n: int, cdf: Any) -> None:
    level = 0
    for i in range(n - 1):
        level += fixed_point_weights[np.uint32(order[i])]
        cdf[i] = level
    cdf[n - 1] = _CDF_SENTINEL


@inline
def _advance_cursor(cdf: Any, partners: Any, cursor: tuple[int, int]) -> tuple[int, int]:
    i, j = cursor
    u_mask = (cdf[i] - cdf[j]) >> 63  # -1 if u advances, else 0; it avoids a branch
    partners[i], partners[j] = j, i
    return i - u_mask, j + 1 + u_mask


@routine
def _merge_cdfs(cdf: Any, partners: Any, n: int, size: int) -> None:
    """Find the other measure's index at the end of each point's mass.

    Four slices are interleaved, to hide the latency of a step.
    """
    a, b, c, d = (0, n), (size, size + n), (2 * size, 2 * size + n), (3 * size, 3 * size + n)
    for _ in range(size - 2):
        a, b = _advance_cursor(cdf, partners, a), _advance_cursor(cdf, partners, b)
        c, d = _advance_cursor(cdf, partners, c), _advance_cursor(cdf, partners, d)


@inline
def _integrate_potentials(
    measure: tuple[Any, Any, int],
    other_values: Any,
    cdf: Any,
    partners: Any,
    p: float,
    f: float,
    out: Any,
) -> float:
    """Add one measure's potentials to `out`, starting from `f`. Return their weighted mean."""
    (values, order, n), mean, value = measure, f * FIXED_POINT_SCALE, measure[0][0]
    out[order[0]] += f
    for i in range(n - 1):
        other, next_value = other_values[partners[i]], values[i + 1]
        increment = compute_ground_cost(next_value - other, p) - compute_ground_cost(
            value - other, p
        )
        f, value = f + increment, next_value
        mean += increment * ((1 << 62) - cdf[i])
        out[np.uint32(order[i + 1])] += f
    return mean / FIXED_POINT_SCALE


@inline
def _get_slice_row(projections: Any, index: int) -> tuple[Any, Any, int]:
    start = index * projections.values.shape[1] + projections.start
    return (
        get_pointer(projections.values, start),
        get_pointer(projections.order, start),
        projections.size,
    )


@inline
def _add_line_potentials(
    problem: SliceProblem,
    p: float,
    slice_range: tuple[int, int],
    weights: Any,
    workspace: Any,
    out: Any,
    costs: Any,
) -> None:
    n, size, y_start = problem.x.size, problem.x.size + problem.y.size, pad_length(problem.x.size)
    fixed_point_weights = reinterpret(get_pointer(workspace, 0), np.int64)
    cdf = get_pointer(fixed_point_weights, len(weights))
    partners = reinterpret(get_pointer(cdf, 4 * size), np.int32)
    for k in range(len(weights)):
        fixed_point_weights[k] = int(weights[k] * FIXED_POINT_SCALE)
    for first in range(slice_range[0], slice_range[1], 4):
        for lane in range(4):
            index, lane_cdf = min(first + lane, slice_range[1] - 1), get_pointer(cdf, lane * size)
            _compute_cdf(fixed_point_weights, _get_slice_row(problem.x, index)[1], n, lane_cdf)
            _compute_cdf(
                get_pointer(fixed_point_weights, y_start),
                _get_slice_row(problem.y, index)[1],
                size - n,
                get_pointer(lane_cdf, n),
            )
        _merge_cdfs(cdf, partners, n, size)
        for index in range(first, min(first + 4, slice_range[1])):
            u = _get_slice_row(problem.x, index)
            v = _get_slice_row(problem.y, index)
            i = (index - first) * size
            j, first_cost = i + n, compute_ground_cost(u[0][0] - v[0][0], p)
            cost = _integrate_potentials(
                u,
                get_pointer(v[0], -j),
                get_pointer(cdf, i),
                get_pointer(partners, i),
                p,
                first_cost,
                get_pointer(out, 0),
            )
            cost += _integrate_potentials(
                v,
                get_pointer(u[0], -i),
                get_pointer(cdf, j),
                get_pointer(partners, j),
                p,
                0.0,
                get_pointer(out, y_start),
            )
            costs[index] = cost


@kernel
def add_potentials(
    problem: SliceProblem,
    slice_range: tuple[int, int],
    weights: Any,
    resolve_ties: bool,
    workspace: Any,
    out: Any,
    costs: Any,
) -> None:
    """Add the potentials of the slices in `slice_range` to `out`, and write their `costs`.

    `resolve_ties` takes three times as long, and selects the smallest potentials that ties allow.
    """
    if problem.is_circular or resolve_ties:
        for index in range(slice_range[0], slice_range[1]):
            state = open_slice(problem, index, (0.0, 0.0), workspace)
            gather_weights(state, weights)
            costs[index] = solve_slice(problem, index, state, 0.0)
            scatter_add(state, state.u.potentials, 1.0, out)
    elif problem.p == 2:
        _add_line_potentials(problem, 2.0, slice_range, weights, workspace, out, costs)
    else:
        _add_line_potentials(problem, problem.p, slice_range, weights, workspace, out, costs)
