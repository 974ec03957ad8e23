"""The best shift on the circle between measures with uniform weights. See `circle` for the problem.

Every CDF level is then a multiple of 1 / lcm(n, m), so levels and shifts are counted in that unit.
The cost is convex, and linear between consecutive shifts. The best shift is therefore the first
integer at which the slope is not negative. A slope needs no merge, and only one term for each point
of the smaller measure.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.power import power
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    allocate_on_stack,
    broadcast,
    get_pointer,
    load,
    minimum,
    reduce_sum,
    select_if_less,
    store,
)
from slicewise.backends.cpu.transport_1d import PanelView

_CHUNK_SIZE = 512
_FRACTION_BITS = 36
#: Below this size, the rounding of a chunk's fixed-point positions never changes an index.
MAX_UNIFORM_POINTS = (1 << _FRACTION_BITS) // (2 * _CHUNK_SIZE)


class _Quantiles(NamedTuple):
    """One lane's quantile function over two turns, contiguous and in float64."""

    values: Any
    n: int
    point_mass: int


def get_scratch_size(point_count: int) -> int:
    """Return the float64 numbers that `find_best_shift` needs for two measures together."""
    return 2 * (point_count + 2 * LANES)


@inline
def _get_lane_indices() -> Any:
    indices = allocate_on_stack(np.float64, LANES)
    for lane in range(LANES):
        indices[lane] = lane
    return load(indices, 0)


@routine
def _copy_lane(view: PanelView, width: int, values: Any) -> float:
    """Write two turns of the values, and return the mean of the first."""
    n, sums = view.n, broadcast(0.0)
    for k in range(n):
        values[k] = view.values[k * width]
    store(values, n, 0)
    for k in range(0, n, LANES):
        sums = sums + load(values, k)
    for k in range(n & -LANES, n):
        values[n + k] = values[k] + 1
    for k in range(0, n & -LANES, LANES):
        store(values, n + k, load(values, k) + 1)
    return float(reduce_sum(sums) / n)


@inline
def _sample_quantiles(source: _Quantiles, level: int, step: int, size: int, buffer: Any) -> Any:
    """Return a pointer to the values at `size` levels, `step` apart."""
    values = get_pointer(source.values, level // source.point_mass)
    if step == source.point_mass:
        return values
    position = (level % source.point_mass << _FRACTION_BITS) // source.point_mass + 1
    increment = (step << _FRACTION_BITS) // source.point_mass + 1
    for k in range(size):
        buffer[k] = values[position >> _FRACTION_BITS]
        position += increment
    return buffer


@inline
def _compute_ground_cost(displacement: Any, p: float) -> Any:
    if p == 2:
        return displacement * displacement
    distance = absolute(displacement)
    return select_if_less(0, distance, power(distance, p), 0)


@inline
def _compute_jumps(partners: Any, values: Any, k: int, turns: int, p: float) -> Any:
    partner = load(partners, k) + turns
    after = _compute_ground_cost(partner - load(values, k + 1), p)
    return after - _compute_ground_cost(partner - load(values, k), p)


@inline
def _sum_jumps(u: _Quantiles, v: _Quantiles, shift: int, p: float) -> float:
    buffer, sums = allocate_on_stack(np.float64, _CHUNK_SIZE), broadcast(0.0)
    turns, first_level = divmod(v.point_mass - shift - 1, u.n * u.point_mass)
    for start in range(0, v.n, _CHUNK_SIZE):
        size, level = min(_CHUNK_SIZE, v.n - start), first_level + start * v.point_mass
        partners = _sample_quantiles(u, level, v.point_mass, size, buffer)
        values, last = get_pointer(v.values, start), (size - 1) & -LANES
        for k in range(0, last, LANES):
            sums = sums + _compute_jumps(partners, values, k, turns, p)
        jumps = _compute_jumps(partners, values, last, turns, p)
        sums = sums + select_if_less(_get_lane_indices(), size - last, jumps, 0)
    return float(reduce_sum(sums))


@routine
def _compute_slope(u: _Quantiles, v: _Quantiles, shift: int, p: float) -> float:
    """Return the slope between `shift` and the next: the sum of the cost's jumps where v steps."""
    return _sum_jumps(u, v, shift, 2.0) if p == 2 else _sum_jumps(u, v, shift, p)


@routine
def _compute_cost(u: _Quantiles, v: _Quantiles, shift: int, p: float) -> float:
    """Each point of u, the larger measure, is matched with at most two points of v."""
    first_buffer = allocate_on_stack(np.float64, _CHUNK_SIZE)
    second_buffer = allocate_on_stack(np.float64, _CHUNK_SIZE)
    remaining = allocate_on_stack(np.float64, LANES)
    mass, sums = u.point_mass, broadcast(0.0)
    turns, first_level = divmod(shift, u.n * mass)
    remaining[0] = v.point_mass - first_level % v.point_mass
    for lane in range(1, LANES):
        difference = remaining[lane - 1] - mass
        remaining[lane] = difference if difference > 0 else difference + v.point_mass
    # The mass that each lane's first partner has left.
    available, decrement = load(remaining, 0), LANES * mass % v.point_mass
    for start in range(0, u.n, _CHUNK_SIZE):
        size, level = min(_CHUNK_SIZE, u.n - start), first_level + start * mass
        first = _sample_quantiles(v, level, mass, size, first_buffer)
        second = _sample_quantiles(v, level + mass - 1, mass, size, second_buffer)
        for k in range(0, size, LANES):
            values, first_mass = load(u.values, start + k) - turns, minimum(available, mass)
            costs = first_mass * _compute_ground_cost(values - load(first, k), p)
            if mass > 1:
                second_costs = _compute_ground_cost(values - load(second, k), p)
                costs = costs + (mass - first_mass) * second_costs
                available = available - decrement
                available = select_if_less(0, available, available, available + v.point_mass)
            if k + LANES > size:
                costs = select_if_less(_get_lane_indices(), size - k, costs, 0)
            sums = sums + costs
    return float(reduce_sum(sums) / (u.n * mass))


@inline
def _search_shift(u: _Quantiles, v: _Quantiles, mean_difference: float, p: float) -> int:
    """Bracket the sign change of the slope, and then shrink the bracket by the Illinois method."""
    total_mass = u.n * u.point_mass
    previous = latest = int(np.floor(mean_difference * total_mass))
    previous_slope = slope = _compute_slope(u, v, latest, p)
    # At p = 2 this is a little more than Newton's step for evenly spread measures.
    distance = min(0.6 * abs(slope), 0.25) if p == 2 else 0.25 / math.sqrt(v.n)
    step = (u.point_mass + int(distance * total_mass)) * (1 if slope < 0 else -1)
    while (slope < 0) == (step > 0) and slope != 0:
        previous, previous_slope, latest = latest, slope, latest + step
        slope, step = _compute_slope(u, v, latest, p), 3 * step
    # The bracket's ends are `latest` and `previous`, in either order.
    max_width = abs(latest - previous) * 4
    while abs(latest - previous) > 1 and slope != 0:
        width, max_width = abs(latest - previous), max_width * 2 // 3
        fraction = slope / (slope - previous_slope) if width <= max_width else 0.5
        offset = min(max(int(fraction * width + 0.5), 1), width - 1)
        shift = latest + (offset if previous > latest else -offset)
        new_slope = _compute_slope(u, v, shift, p)
        if (new_slope < 0) == (slope < 0):
            previous_slope /= 2
        else:
            previous, previous_slope = latest, slope
        latest, slope = shift, new_slope
    return latest if slope >= 0 else previous


@routine
def find_best_shift(
    u: PanelView, v: PanelView, width: int, p: float, scratch: Any
) -> tuple[float, float]:
    """Return the best shift, in turns, and its cost, for one lane."""
    larger, smaller = (u, v) if u.n >= v.n else (v, u)
    divisor = math.gcd(u.n, v.n)
    first = _Quantiles(scratch, larger.n, smaller.n // divisor)
    second_values = get_pointer(scratch, 2 * (larger.n + LANES))
    second = _Quantiles(second_values, smaller.n, larger.n // divisor)
    difference = _copy_lane(larger, width, first.values) - _copy_lane(smaller, width, second.values)
    shift = _search_shift(first, second, difference, p)
    cost = _compute_cost(first, second, shift, p)
    return (shift if u.n >= v.n else -shift) / (first.n * first.point_mass), cost
