"""Solves one slice on the line or the circle, balanced or unbalanced, in a preallocated workspace.

On the circle, y is cut at a fractional rank t: the point ⌊t⌋ comes both first and last, with its
weight split between the two copies. The last copy's potential exceeds the first's by a *drift*,
which increases with t and is 0 at the optimal cut. Extended periodically, any cut's potentials are
feasible. A combination of two cuts with no drift therefore gives a lower bound, while each cut's
plan gives an upper bound.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.simd import LANES, get_pointer, reinterpret
from slicewise.backends.cpu.unbalanced.softmin import compute_dot, compute_softmin, pad_length
from slicewise.backends.cpu.unbalanced.solver_1d import (
    SliceMeasure,
    solve_balanced,
    solve_unbalanced,
)
from slicewise.backends.cpu.unbalanced.sorted_projections import SortedProjections

_ARRAY_COUNT = 12
_CUT_EPSILON = 2.0**-26  # how far below an integer a cut is tried
_MAX_CUT_ITERATIONS = 120


class SliceProblem(NamedTuple):
    """The sorted slices of two measures, and the parameters that all slices share."""

    x: SortedProjections
    y: SortedProjections
    p: float
    is_circular: bool
    inverse_rho: tuple[float, float]  # 1 / ρ for each marginal
    accuracy: float  # the relative gap at which a slice counts as solved
    cuts: np.ndarray  # each slice's last cut, where its next search starts


class SliceWorkspace(NamedTuple):
    """Pointers into a workspace for one slice. In each array, u's entries precede v's."""

    u: SliceMeasure
    v: SliceMeasure
    unrolled_v: SliceMeasure  # on the line it is v; on the circle, v after the cut
    u_order: Any
    v_order: Any
    plan_indices: Any
    masses: Any
    marginals: Any
    scratch: Any
    stride: int


def allocate_workspace(n: int, m: int) -> np.ndarray:
    return np.zeros(_ARRAY_COUNT * (n + m + 3 * LANES))


@inline
def _get_row_pointer(array: Any, projections: SortedProjections, index: int) -> Any:
    return get_pointer(array, index * array.shape[1] + projections.start)


@routine
def open_slice(
    problem: SliceProblem, index: int, inverse_rho: tuple[float, float], workspace: Any
) -> SliceWorkspace:
    """Lay out slice `index` in `workspace`. The caller fills in the weights.

    If both entries of `inverse_rho` are 0, the slice is balanced.
    """
    x, y, (n, m) = problem.x, problem.y, (problem.x.size, problem.y.size)
    stride, y_start = pad_length(n) + pad_length(m + 1), pad_length(n)
    u = SliceMeasure(
        n,
        _get_row_pointer(x.values, x, index),
        get_pointer(workspace, 0),
        get_pointer(workspace, stride),
        inverse_rho[0],
    )
    v = SliceMeasure(
        m,
        _get_row_pointer(y.values, y, index),
        get_pointer(workspace, y_start),
        get_pointer(workspace, stride + y_start),
        inverse_rho[1],
    )
    unrolled = SliceMeasure(
        m + 1,
        get_pointer(workspace, 2 * stride),
        get_pointer(workspace, 3 * stride),
        get_pointer(workspace, 4 * stride),
        inverse_rho[1],
    )
    return SliceWorkspace(
        u,
        v,
        unrolled if problem.is_circular else v,
        _get_row_pointer(x.order, x, index),
        _get_row_pointer(y.order, y, index),
        reinterpret(get_pointer(workspace, 5 * stride), np.int32),
        get_pointer(workspace, 6 * stride),
        get_pointer(workspace, 7 * stride),
        get_pointer(workspace, 8 * stride),
        stride,
    )


@routine
def gather_weights(state: SliceWorkspace, vector: Any) -> None:
    """Copy `vector` into the slice's weights, in sorted order."""
    y_start = pad_length(state.u.size)
    for i in range(state.u.size):
        state.u.weights[i] = vector[state.u_order[i]]
    for j in range(state.v.size):
        state.v.weights[j] = vector[y_start + state.v_order[j]]


@routine
def scatter_add(state: SliceWorkspace, sorted_vector: Any, factor: float, out: Any) -> None:
    """Add `factor * sorted_vector` to `out`, in the points' original order."""
    y_start = pad_length(state.u.size)
    for i in range(state.u.size):
        out[state.u_order[i]] += factor * sorted_vector[i]
    for j in range(state.v.size):
        out[y_start + state.v_order[j]] += factor * sorted_vector[y_start + j]


@inline
def _is_unbalanced(state: SliceWorkspace) -> bool:
    return state.u.inverse_rho + state.v.inverse_rho > 0


@routine
def compute_dual_value(state: SliceWorkspace, v: SliceMeasure) -> float:
    """Return the dual value of the potentials. If unbalanced, also write their marginals."""
    value, u = 0.0, state.u
    for measure, out in (
        (u, state.marginals),
        (v, get_pointer(state.marginals, pad_length(u.size))),
    ):
        if _is_unbalanced(state):
            value += compute_softmin(
                measure.weights, measure.potentials, measure.size, measure.inverse_rho, out
            )
        else:
            for k in range(measure.size):
                value += measure.weights[k] * measure.potentials[k]
    return value


@routine
def _unroll_circle(state: SliceWorkspace, cut: float) -> None:
    v, unrolled_v, first_rank = state.v, state.unrolled_v, math.floor(cut)
    turns, j = divmod(first_rank, v.size)
    for k in range(v.size + 1):
        unrolled_v.values[k], unrolled_v.weights[k] = v.values[j] + turns, v.weights[j]
        turns, j = (turns, j + 1) if j + 1 < v.size else (turns + 1, 0)
    for k, fraction in ((0, 1 - (cut - first_rank)), (v.size, cut - first_rank)):
        if _is_unbalanced(state):
            unrolled_v.weights[k] += math.log(fraction) if fraction > 0 else -1e200
        else:
            unrolled_v.weights[k] *= fraction


@routine
def _solve_line(state: SliceWorkspace, p: float, initial_potential: float) -> float:
    if not _is_unbalanced(state):
        return solve_balanced(state.u, state.unrolled_v, p, state.plan_indices, state.masses)
    solve_unbalanced(state.u, state.unrolled_v, p, initial_potential)
    return 0.0


@inline
def _store_circle_potentials(state: SliceWorkspace, cut: float, drift: float, out: Any) -> None:
    """Write the potentials of `cut` into `out`, for the circle's points in sorted order."""
    y_start, (turns, j) = pad_length(state.u.size), divmod(math.floor(cut), state.v.size)
    for i in range(state.u.size):
        out[i] = state.u.potentials[i]
    for k in range(state.v.size):
        out[y_start + j] = state.unrolled_v.potentials[k] - turns * drift
        turns, j = (turns, j + 1) if j + 1 < state.v.size else (turns + 1, 0)


@inline
def _choose_next_cut(low: float, high: float, fraction: float) -> float:
    """Interpolate in the bracket. The drift can jump at integers, so those are tried first."""
    cut = low + fraction * (high - low)
    if math.floor(low) + 1 < high:
        return float(min(max(round(cut), math.floor(low) + 1), math.ceil(high) - 1))
    return high - _CUT_EPSILON if high == math.floor(high) and low < high - _CUT_EPSILON else cut


@routine
def solve_slice(
    problem: SliceProblem, index: int, state: SliceWorkspace, initial_potential: float
) -> float:
    """Compute feasible potentials from a guess of u's first one. If balanced, return the cost."""
    if not problem.is_circular:
        return _solve_line(state, problem.p, initial_potential)
    low_potentials, high_potentials = state.scratch, get_pointer(state.scratch, state.stride)
    low, high, low_drift, high_drift = -np.inf, np.inf, 0.0, 0.0
    cut, step, best, bias = problem.cuts[index], 0.0, np.inf, 1.0
    for _ in range(_MAX_CUT_ITERATIONS):
        _unroll_circle(state, cut)
        value = _solve_line(state, problem.p, initial_potential)
        value = compute_dual_value(state, state.unrolled_v) if _is_unbalanced(state) else value
        initial_potential = state.u.potentials[0]
        if value < best:
            best, problem.cuts[index] = value, cut
        drift = state.unrolled_v.potentials[state.v.size] - state.unrolled_v.potentials[0]
        _store_circle_potentials(
            state, cut, drift, low_potentials if drift < 0 else high_potentials
        )
        if drift < 0:
            low, low_drift, bias = cut, drift, max(2 * bias, 1)
        else:
            high, high_drift, bias = cut, drift, min(bias / 2, 1)
        if high - low == np.inf and drift != 0:
            step = max(1.0, 3 * step, 0.6 * state.v.size * min(abs(drift), 1))
            cut = float(round(cut + (step if drift < 0 else -step)))
            continue
        fraction = low_drift / (low_drift - high_drift) if drift != 0 else 1.0
        for k in range(state.stride):
            state.u.potentials[k] = (
                low_potentials[k] + fraction * (high_potentials[k] - low_potentials[k])
                if fraction < 1
                else high_potentials[k]
            )
        if (
            drift == 0
            or best - compute_dual_value(state, state.v) <= problem.accuracy * best
            or best == 0
        ):
            break
        # A secant step, biased further towards an end of the bracket while that end stays fixed.
        cut = _choose_next_cut(low, high, fraction * bias / (fraction * bias + 1 - fraction))
        if not low < cut < high:
            break
    return best


@routine
def compute_plan(problem: SliceProblem, index: int, state: SliceWorkspace) -> float:
    """Compute the plan after `solve_slice`. Return its cost, including the penalties."""
    if problem.is_circular:
        _unroll_circle(state, problem.cuts[index])
        _solve_line(state, problem.p, state.u.potentials[0])
    if not _is_unbalanced(state):
        return solve_balanced(
            state.u, state.unrolled_v, problem.p, state.plan_indices, state.masses
        )
    value = compute_dual_value(state, state.unrolled_v)
    u = state.u
    v = state.unrolled_v
    y_start = pad_length(state.u.size)
    v_marginals = get_pointer(state.marginals, y_start)
    value -= compute_dot(state.marginals, u.potentials, y_start) + compute_dot(
        v_marginals, v.potentials, pad_length(v.size)
    )
    cost = solve_balanced(
        SliceMeasure(u.size, u.values, state.marginals, state.scratch, 0.0),
        SliceMeasure(v.size, v.values, v_marginals, get_pointer(state.scratch, y_start), 0.0),
        problem.p,
        state.plan_indices,
        state.masses,
    )
    return cost + max(value, 0.0)


@inline
def get_plan_entry(
    problem: SliceProblem, index: int, state: SliceWorkspace, k: int
) -> tuple[int, int, float]:
    """Return the two point indices of the plan's entry k, and their displacement."""
    i, j = state.plan_indices[2 * k], state.plan_indices[2 * k + 1]
    rank = (j + math.floor(problem.cuts[index])) % state.v.size if problem.is_circular else j
    return state.u_order[i], state.v_order[rank], state.u.values[i] - state.unrolled_v.values[j]
