"""Optimal transport on the circle, between sorted slices of angles in turns.

With G⁻¹ extended periodically, W_p^p is the minimum over shifts α of ∫ |F⁻¹(t) - G⁻¹(t + α)|^p dt
(Delon, Salomon and Sobolevski, 2010). That is convex in α, so a *probe*, which has its value and
slope at one shift, gives a lower bound everywhere. The search stops when the bounds meet the best
value. At p = 1 the slope measures the arc on which F - G exceeds α, so the best shift is the level
median. A measure without points denotes the uniform distribution.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.circle_uniform_weights import MAX_UNIFORM_POINTS, find_best_shift
from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.power import power, scalar_power
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    allocate_on_stack,
    broadcast,
    get_pointer,
    is_float32,
    load,
    maximum,
    multiply_add,
    reduce_max,
    reduce_sum,
    select_if_less,
    store,
)
from slicewise.backends.cpu.transport_1d import PanelView
from slicewise.backends.interface import NEGLIGIBLE_MASS

_CHUNK_SIZE = 512
_PADDED_CHUNK_SIZE = _CHUNK_SIZE + 2 * LANES
# Above this p, costs at different shifts have no common scale, so only the slopes' signs are used.
_MAX_UNSCALED_P = 16
_MAX_PROBE_COUNT = 200


class PanelPair(NamedTuple):
    """Two measures' panels, or one lane of each."""

    u: PanelView
    v: PanelView
    width: int
    p: float


class PotentialOutputs(NamedTuple):
    """The outputs for the gradients with respect to u's and v's weights."""

    u: Any
    v: Any
    u_needs_grad: bool
    v_needs_grad: bool


class Probe(NamedTuple):
    """The cost and its derivative at one shift."""

    shift: float
    cost: float
    slope: float
    unit: float  # of the displacements, in both `cost` and `slope`


@inline
def _create_cursor(v: PanelView, width: int, shift: float) -> Any:
    """Return the initial cursor of a merge at `shift`.

    A cursor has u's and v's indices, the index where v next wraps or stops, the index where v
    started, and the offsets to add to v's CDF and to its values.
    """
    turns = np.floor(shift)
    low, high = 0, v.n - 1
    while low < high:
        middle = (low + high) >> 1
        if v.cdf[middle * width] > shift - turns:
            high = middle
        else:
            low = middle + 1
    return 0, low * width, v.n * width, low * width, turns - shift, turns


@inline
def _advance_cursor(pair: PanelPair, cursor: Any) -> Any:
    """Return the plan entry at `cursor`, followed by the next cursor.

    An entry has the CDF level at which it ends, its displacement, and whether v ends it.
    """
    u, v, width, _ = pair
    i, j, stop, first, cdf_offset, turns = cursor
    a, b = u.cdf[i], v.cdf[j] + cdf_offset
    displacement = np.float64(u.values[i]) - np.float64(v.values[j]) - turns
    v_advances = np.int64(b <= a)
    step = -v_advances & width
    i, j = i + (step ^ width), j + step
    if j == stop:
        if stop != first:
            j, stop, cdf_offset, turns = 0, first, cdf_offset + 1, turns + 1
        if j == first:  # v has completed a turn, so only u advances from here on
            stop, cdf_offset = -1, 9.0
    return min(a, b), displacement, v_advances, (i, j, stop, first, cdf_offset, turns)


@routine
def _integrate_discrete(pair: PanelPair, shift: float, unit: float) -> tuple[float, float, float]:
    """Return the cost, its slope and the largest displacement.

    The slope is the sum of the cost's jumps at the steps of v.
    """
    ends = get_pointer(allocate_on_stack(np.float64, _PADDED_CHUNK_SIZE), 1)
    displacements = allocate_on_stack(np.float64, _PADDED_CHUNK_SIZE)
    v_steps = get_pointer(allocate_on_stack(np.float64, _PADDED_CHUNK_SIZE), 1)
    ends[-1] = v_steps[-1] = 0
    cost_sums = slope_sums = max_displacement = broadcast(0.0)
    cursor, count = _create_cursor(pair.v, pair.width, shift), pair.u.n + pair.v.n
    for chunk_start in range(0, count, _CHUNK_SIZE):
        size = min(_CHUNK_SIZE, count - chunk_start)
        for k in range(size):
            ends[k], displacements[k], v_steps[k], cursor = _advance_cursor(pair, cursor)
        store(ends, size, ends[size - 1])
        store(displacements, size, 0)
        store(v_steps, size, 0)
        for k in range(0, size, LANES):
            distance, mass = absolute(load(displacements, k)), load(ends, k) - load(ends, k - 1)
            cost = select_if_less(0, distance, power(distance * (1 / unit), pair.p), 0)
            cost_sums = multiply_add(
                select_if_less(NEGLIGIBLE_MASS, mass, mass, 0), cost, cost_sums
            )
            slope_sums = multiply_add(load(v_steps, k - 1) - load(v_steps, k), cost, slope_sums)
            max_displacement = maximum(
                max_displacement, select_if_less(NEGLIGIBLE_MASS, mass, distance, 0)
            )
        ends[-1], v_steps[-1] = ends[size - 1], v_steps[size - 1]
    return reduce_sum(cost_sums), reduce_sum(slope_sums), reduce_max(max_displacement)


@routine
def _integrate_uniform(pair: PanelPair, shift: float, unit: float) -> tuple[float, float, float]:
    """Like `_integrate_discrete`. Each point maps to an interval of the uniform distribution."""
    u, _, width, p = pair
    cost = slope = max_displacement = level = 0.0
    for i in range(0, u.n * width, width):
        start_displacement, level = u.values[i] - shift - level, min(u.cdf[i], 1.0)
        end_displacement = u.values[i] - shift - level
        start_cost = scalar_power(abs(start_displacement) / unit, p)
        end_cost = scalar_power(abs(end_displacement) / unit, p)
        cost += start_displacement * start_cost - end_displacement * end_cost
        slope += end_cost - start_cost
        max_displacement = max(max_displacement, abs(start_displacement), abs(end_displacement))
    return cost / (p + 1), slope, max_displacement


@inline
def _integrate_cost(pair: PanelPair, shift: float, unit: float) -> tuple[float, float, float]:
    return (
        _integrate_discrete(pair, shift, unit)
        if pair.v.n
        else _integrate_uniform(pair, shift, unit)
    )


@routine
def _probe_shift(pair: PanelPair, shift: float) -> Probe:
    unit = max(_integrate_cost(pair, shift, 1.0)[2], 1e-300) if pair.p > _MAX_UNSCALED_P else 1.0
    cost, slope, _ = _integrate_cost(pair, shift, unit)
    return Probe(shift, cost, slope, unit)


@inline
def _get_distance(probe: Probe, p: float) -> float:
    return probe.unit * scalar_power(probe.cost, 1 / p)


@inline
def _compute_mean(view: PanelView, width: int) -> float:
    mean = level = 0.0
    for i in range(0, view.n * width, width):
        mean += (view.cdf[i] - level) * view.values[i]
        level = view.cdf[i]
    return mean if view.n else 0.5


@routine
def _bracket_best_shift(pair: PanelPair, tolerance: float) -> tuple[Probe, Probe]:
    """Return probes on both sides of the best shift. The better one is within `tolerance`."""
    u, v, width, p = pair
    previous = latest = _probe_shift(pair, _compute_mean(u, width) - _compute_mean(v, width))
    if latest.cost == 0 or latest.slope == 0:
        return latest, latest
    # Newton's step if the measures were evenly spread, plus 20% to pass the minimum.
    step = 1.2 * abs(latest.slope) * _get_distance(latest, p) ** 2 / (p * latest.cost)
    step = -math.copysign(min(max(step, 1.5 / (u.n + v.n)), 0.25), latest.slope)
    while latest.slope * step < 0:
        previous, latest = latest, _probe_shift(pair, latest.shift + step)
        step *= 3
    low, high = (previous, latest) if step > 0 else (latest, previous)
    for iteration in range(_MAX_PROBE_COUNT):
        bracket_width = high.shift - low.shift
        if bracket_width < 2.0**-53 or latest.slope == 0 or latest.cost == 0:
            break
        shift = low.shift + bracket_width / 2
        if p <= _MAX_UNSCALED_P:
            crossing = (low.cost - high.cost + high.slope * bracket_width) / (
                high.slope - low.slope
            )
            best_cost = min(low.cost, high.cost)
            if best_cost - (low.cost + low.slope * crossing) <= tolerance * best_cost:
                break
            # Secant steps converge fast at first, and the tangents intersect exactly at the kink.
            inverse_curvature = (latest.shift - previous.shift) / (latest.slope - previous.slope)
            secant = latest.shift - latest.slope * inverse_curvature
            if low.shift < secant < high.shift and iteration % 6 < 4:
                shift = secant
            elif iteration % 12 != 11:
                shift = low.shift + crossing
        if not low.shift < shift < high.shift:
            break
        previous, latest = latest, _probe_shift(pair, shift)
        low, high = (latest, high) if latest.slope < 0 else (low, latest)
    return low, high


@routine
def _add_coordinate_gradients(pair: PanelPair, shift: float, unit: float, factor: float) -> None:
    u, v, width, p = pair
    level = 0.0
    if not v.n:
        for i in range(0, u.n * width, width):
            start_displacement, level = u.values[i] - shift - level, min(u.cdf[i], 1.0)
            cost_difference = scalar_power(abs(start_displacement) / unit, p)
            cost_difference -= scalar_power(abs(u.values[i] - shift - level) / unit, p)
            u.grad_coordinates[u.order[i]] += factor * unit / p * cost_difference
        return
    cursor = _create_cursor(v, width, shift)
    for _ in range(u.n + v.n):
        i, j, start = cursor[0], cursor[1], level
        level, displacement, _, cursor = _advance_cursor(pair, cursor)
        if level - start > NEGLIGIBLE_MASS and displacement != 0:
            slope = factor * math.copysign(
                (level - start) * scalar_power(abs(displacement) / unit, p - 1), displacement
            )
            if u.stride:
                u.grad_coordinates[u.order[i]] += slope
            if v.stride:
                v.grad_coordinates[v.order[j]] -= slope


@routine
def _add_potentials(pair: PanelPair, probe: Probe, scale: float, out: PotentialOutputs) -> None:
    """Add the dual potentials at one shift. Each jumps with the cost where its measure steps.

    Over one turn, v's jumps sum to the slope. That sum is subtracted at v's rank 0, so that
    potentials for different shifts can be combined.
    """
    (u, v, width, p), (shift, _, slope, unit) = pair, probe
    f = g = 0.0
    if not v.n:
        for i in range(0, (u.n - 1) * width, width):
            partner = u.cdf[i] + shift
            f += scalar_power(abs(u.values[i + width] - partner) / unit, p)
            f -= scalar_power(abs(u.values[i] - partner) / unit, p)
            out.u[u.order[i + width]] += scale * f
        return
    _, displacement, v_advances, cursor = _advance_cursor(pair, _create_cursor(v, width, shift))
    cost = scalar_power(abs(displacement) / unit, p)
    for _ in range(u.n + v.n - 1):
        i, j, v_advanced, previous_cost = cursor[0], cursor[1], v_advances, cost
        _, displacement, v_advances, cursor = _advance_cursor(pair, cursor)
        cost = scalar_power(abs(displacement) / unit, p)
        if v_advanced:
            g += cost - previous_cost - (slope if j == 0 else 0.0)
            if out.v_needs_grad and j != cursor[3]:
                out.v[v.order[j]] += scale * g
        else:
            f += cost - previous_cost
            if out.u_needs_grad:
                out.u[u.order[i]] += scale * f


@inline
def _select_lane(view: PanelView, index: int) -> PanelView:
    values = get_pointer(view.values, index)
    cdf = get_pointer(view.cdf, index)
    order = get_pointer(view.order, index)
    return PanelView(
        view.n,
        values,
        cdf,
        order,
        get_pointer(view.grad_coordinates, index * view.stride),
        view.stride,
    )


@routine
def solve_circle(
    panels: PanelPair,
    lane_count: int,
    is_weighted: bool,
    unit: float,
    factor: float,
    out: PotentialOutputs,
    scratch: Any,
) -> tuple[Any, float]:
    """Return (W_p / scale)^p for the first `lane_count` lanes, and the scale.

    `unit` and `factor` are as in `transport_1d.integrate_cost`, and `scratch` is for
    `find_best_shift`.
    """
    u, v, width, p = panels
    needs_potentials = factor != 0 and (out.u_needs_grad or out.v_needs_grad)
    has_uniform_weights = (
        not (is_weighted or needs_potentials)
        and p <= _MAX_UNSCALED_P
        and v.n > 0
        and u.n + v.n < MAX_UNIFORM_POINTS
    )
    tolerance = 1e-8 if is_float32(u.values) and factor == 0 else 4e-15
    distances = allocate_on_stack(np.float64, LANES)
    store(distances, 0, 0)
    for lane in range(lane_count):
        pair = PanelPair(_select_lane(u, lane), _select_lane(v, lane), width, p)
        if has_uniform_weights:
            shift, cost = find_best_shift(pair.u, pair.v, width, p, scratch)
            low = high = Probe(shift, cost, 0.0, 1.0)
        else:
            low, high = _bracket_best_shift(pair, tolerance)
        best = low if _get_distance(low, p) <= _get_distance(high, p) else high
        distances[lane] = _get_distance(best, p)
        if factor != 0 and (u.stride or v.stride):
            _add_coordinate_gradients(pair, best.shift, unit, factor)
        if needs_potentials and best.cost > 0:
            # The best shift is a kink. The potentials on its two sides, combined so that their
            # slopes cancel, are periodic.
            low_slope = _integrate_cost(pair, low.shift, unit)[1]
            high_slope = _integrate_cost(pair, high.shift, unit)[1]
            low_fraction = high_slope / (high_slope - low_slope) if high_slope != low_slope else 1.0
            scale = factor * unit / p
            _add_potentials(pair, Probe(low.shift, 0.0, low_slope, unit), scale * low_fraction, out)
            _add_potentials(
                pair, Probe(high.shift, 0.0, high_slope, unit), scale * (1 - low_fraction), out
            )
    lane_distances = load(distances, 0)
    scale = max(reduce_max(lane_distances), 1e-300) if p > _MAX_UNSCALED_P else 1.0
    return select_if_less(0, lane_distances, power(lane_distances * (1 / scale), p), 0), scale
