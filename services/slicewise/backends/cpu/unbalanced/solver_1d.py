"""The exact solver for one slice on the line, balanced or with KL penalties on its marginals.

A monotone plan is a staircase of entries (i, j), along which fᵢ + gⱼ equals the cost. With
penalties, the masses are a exp(-f / ρ₁) and b exp(-g / ρ₂), so the first potential determines the
whole staircase: advance the measure with less cumulative mass. That is one *shot* of a shooting
method. The log of the ratio of the two total masses decreases in the first potential, with a slope
of magnitude at least 1, and the solution is its root.

The root can be at a jump: a *tie*, where both cumulative masses are equal. The plan then splits
into two components, and the second one starts between the potentials that the two possible steps
would give it. The solver therefore makes a single pass, keeps a bracket on the current component's
translation, and shoots only when the bracket does not determine a step. A shot stops early once its
sign is certain.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.power import scalar_power
from slicewise.backends.interface import FIXED_POINT_SCALE

_MIN_ENTRY_MASS = 1 << 12  # in fixed point; a smaller plan entry is a rounding error


class SliceMeasure(NamedTuple):
    """Pointers to one measure on a slice, in ascending order."""

    size: int
    values: Any
    weights: Any  # they sum to 1; for `solve_unbalanced`, their logarithms
    potentials: Any
    inverse_rho: float


@inline
def compute_ground_cost(displacement: float, p: float) -> float:
    return displacement * displacement if p == 2 else scalar_power(abs(displacement), p)


@routine
def solve_balanced(
    u: SliceMeasure, v: SliceMeasure, p: float, plan_indices: Any, masses: Any
) -> float:
    """Return the balanced cost. Entry k has indices plan_indices[2k : 2k + 2] and masses[k]."""
    i = j = level = 0
    a, b = int(u.weights[0] * FIXED_POINT_SCALE), int(v.weights[0] * FIXED_POINT_SCALE)
    cost = u.potentials[0] = 0.0
    last, u_advances, last_tie = u.size + v.size - 2, False, -3
    for k in range(last + 1):
        c = compute_ground_cost(u.values[i] - v.values[j], p)
        if not u_advances:
            v.potentials[j] = c - u.potentials[i]
        elif k == last_tie + 2 and plan_indices[2 * k - 3] < j:
            # A tie leaves a choice. Small potentials certify this plan for a large ρ too.
            max_potential = (
                compute_ground_cost(u.values[i] - v.values[j - 1], p) - v.potentials[j - 1]
            )
            u.potentials[i] = max(min(c / 2, max_potential), c - v.potentials[j])
            v.potentials[j] = c - u.potentials[i]
        else:
            u.potentials[i] = c - v.potentials[j]
        last_tie = k if a == b else last_tie
        mass = min(a, b) - level
        level += mass
        plan_indices[2 * k], plan_indices[2 * k + 1] = i, j
        masses[k] = mass * (mass > _MIN_ENTRY_MASS) / FIXED_POINT_SCALE
        cost += masses[k] * c
        u_advances = j == v.size - 1 or (a < b and i < u.size - 1)
        if k == last:
            break
        if u_advances:
            i += 1
            a += int(u.weights[i] * FIXED_POINT_SCALE)
        else:
            j += 1
            b += int(v.weights[j] * FIXED_POINT_SCALE)
    return cost


class _Cursor(NamedTuple):
    i: int
    j: int
    f: float
    g: float
    a: float  # the log of u's cumulative mass, including point i
    b: float


@inline
def _start_component(
    u: SliceMeasure, v: SliceMeasure, p: float, i: int, j: int, f: float
) -> _Cursor:
    g = compute_ground_cost(u.values[i] - v.values[j], p) - f
    return _Cursor(i, j, f, g, u.weights[i] - u.inverse_rho * f, v.weights[j] - v.inverse_rho * g)


@routine
def _compute_log_ratio(
    u: SliceMeasure, v: SliceMeasure, p: float, log_mass_bounds: tuple[float, float], start: _Cursor
) -> float:
    """Return log(u's total mass / v's), or an infinity if only its sign was computed."""
    i, j, f, g, a, b = start
    scale = max(a, b)
    a, b = math.exp(a - scale), math.exp(b - scale)
    for _ in range(u.size + v.size - 2 - i - j):
        u_advances = j == v.size - 1 or (a < b and i < u.size - 1)
        if u_advances:
            i += 1
            displacement = u.values[i] - v.values[j]
            f = compute_ground_cost(displacement, p) - g
            log_mass = u.weights[i] - u.inverse_rho * f - scale
            if i & 7 == 0 and i + 16 < u.size:
                remaining_log_mass = (
                    log_mass_bounds[0] - u.inverse_rho * (f if displacement >= 0 else -g) - scale
                )
                if remaining_log_mass < 40 and math.exp(remaining_log_mass) < b - a:
                    return -np.inf
        else:
            j += 1
            displacement = v.values[j] - u.values[i]
            g = compute_ground_cost(displacement, p) - f
            log_mass = v.weights[j] - v.inverse_rho * g - scale
            if j & 7 == 0 and j + 16 < v.size:
                remaining_log_mass = (
                    log_mass_bounds[1] - v.inverse_rho * (g if displacement >= 0 else -f) - scale
                )
                if remaining_log_mass < 40 and math.exp(remaining_log_mass) < a - b:
                    return np.inf
        if log_mass > 30:
            a = a * math.exp(-log_mass)
            b = b * math.exp(-log_mass)
            scale = scale + log_mass
            log_mass = 0.0
        mass = math.exp(log_mass)
        a, b = a + mass * u_advances, b + mass * (not u_advances)
    log_ratio = float(np.log(a / b))
    # Beyond 600, the smaller mass has underflowed.
    return log_ratio if abs(log_ratio) < 600 else log_ratio * np.inf


@inline
def _bound_log_mass(measure: SliceMeasure) -> float:
    """Return an upper bound on the log of the measure's total weight."""
    max_log_weight = measure.weights[0]
    for index in range(measure.size):
        max_log_weight = max(max_log_weight, measure.weights[index])
    return float(max_log_weight + math.log(measure.size))


@inline
def _log_add_exp(log_total: float, log_mass: float) -> float:
    return max(log_total, log_mass) + math.log1p(math.exp(-abs(log_total - log_mass)))


@inline
def _clamp_to_bracket(guess: float, low: float, high: float) -> float:
    if low < guess < high:
        return guess
    if high - low < np.inf:
        return (low + high) / 2
    return low + 1 + 2 * abs(low) if high == np.inf else high - 1 - 2 * abs(high)


@routine
def solve_unbalanced(u: SliceMeasure, v: SliceMeasure, p: float, initial_potential: float) -> None:
    """Compute the optimal potentials, from a guess of u's first one.

    A component's translation t adds t * unit to f, subtracts it from g, and subtracts t from the
    log ratio.
    """
    unit = 1 / (u.inverse_rho + v.inverse_rho)
    log_mass_bounds = (_bound_log_mass(u), _bound_log_mass(v))
    i, j, f, g, a, b = _start_component(u, v, p, 0, 0, initial_potential)
    low, high, guess, shot_budget = -np.inf, np.inf, 0.0, 5
    u_start = v_start = 0  # where the current component starts
    previous_t = previous_log_ratio = np.nan
    while True:
        u.potentials[i], v.potentials[j] = f, g
        tie_translation = a - b
        tolerance = 2e-14 * (1 + abs(a) + abs(b) + (abs(f) + abs(g)) / unit)
        is_last = i == u.size - 1 and j == v.size - 1
        u_advances = j == v.size - 1 or (i < u.size - 1 and tie_translation < low)
        is_tie, min_potential, max_potential = is_last, 0.0, 0.0
        if (
            i < u.size - 1
            and j < v.size - 1
            and low - tolerance <= tie_translation <= high + tolerance
        ):
            if shot_budget and high - low > tolerance:
                t = _clamp_to_bracket(guess, low, high)
                d = t * unit
                cursor = _Cursor(i, j, f + d, g - d, a - d * u.inverse_rho, b + d * v.inverse_rho)
                log_ratio = _compute_log_ratio(u, v, p, log_mass_bounds, cursor)
                root_bound = t + log_ratio * (1 + 1e-9)
                low, high = (
                    (t, min(high, root_bound)) if log_ratio > 0 else (max(low, root_bound), t)
                )
                guess = t - log_ratio * (t - previous_t) / (log_ratio - previous_log_ratio)
                guess = guess if low < guess < high else t + 0.9 * log_ratio
                previous_t, previous_log_ratio, shot_budget = t, log_ratio, shot_budget - 1
                continue
            x, y, d = u.values[i + 1], v.values[j + 1], tie_translation * unit
            min_potential = (
                compute_ground_cost(x - y, p) - compute_ground_cost(u.values[i] - y, p) + (f + d)
            )
            max_potential = max(min_potential, compute_ground_cost(x - v.values[j], p) - (g - d))
            u_advances = (
                _compute_log_ratio(
                    u, v, p, log_mass_bounds, _start_component(u, v, p, i + 1, j + 1, max_potential)
                )
                > 0
            )
            is_tie = (
                not u_advances
                and _compute_log_ratio(
                    u, v, p, log_mass_bounds, _start_component(u, v, p, i + 1, j + 1, min_potential)
                )
                >= 0
            )
            clamped, shot_budget = min(max(tie_translation, low), high), shot_budget + 1
            low, high = (clamped, high) if u_advances else (low, clamped)
        if is_tie:
            d = (min(max(tie_translation, low), high) if is_last else tie_translation) * unit
            for k in range(u_start, i + 1):
                u.potentials[k] += d
            for k in range(v_start, j + 1):
                v.potentials[k] -= d
            if is_last:
                return
            u_start, v_start = i + 1, j + 1
            i, j, f, g, a, b = _start_component(u, v, p, u_start, v_start, min_potential)
            low = 0.0
            high = (max_potential - min_potential) / unit
            shot_budget = 0
            guess = np.nan
            previous_t = np.nan
        elif u_advances:
            i += 1
            f = compute_ground_cost(u.values[i] - v.values[j], p) - g
            a = _log_add_exp(a, u.weights[i] - u.inverse_rho * f)
        else:
            j += 1
            g = compute_ground_cost(u.values[i] - v.values[j], p) - f
            b = _log_add_exp(b, v.weights[j] - v.inverse_rho * g)
