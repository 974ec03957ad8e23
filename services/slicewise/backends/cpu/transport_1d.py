"""Optimal transport on the line, between two sorted panels.

W_p^p is the integral over t in [0, 1] of |F⁻¹(t) - G⁻¹(t)|^p. Both quantile functions are step
functions, so it is a sum over the *plan entries*: the intervals of t on which both are constant. A
merge of the two CDFs lists the entries one chunk at a time, and vector code then computes their
costs and gradients.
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
    convert,
    copy_sign,
    get_pointer,
    load,
    maximum,
    multiply_add,
    reinterpret,
    select_if_less,
    store,
)
from slicewise.backends.interface import NEGLIGIBLE_MASS

_CHUNK_SIZE = 64 * LANES  # a chunk of plan entries fits the L1 cache
_PADDED_CHUNK_SIZE = _CHUNK_SIZE + LANES
_CURSOR_SIZE = 2 * LANES  # an index into each of the two panels, for each lane


class PanelView(NamedTuple):
    """Pointers to one measure's panel, and to its gradient output."""

    n: int
    values: Any
    cdf: Any
    order: Any
    grad_coordinates: Any  # one row for each lane, `stride` apart, in the points' original order
    stride: int  # 0 if the points need no gradient


class PlanEntries(NamedTuple):
    """A chunk of the nonzero entries of the monotone transport plan."""

    ends: Any  # the CDF level at which each entry ends
    displacements: Any
    u_indices: Any  # each entry's two points, as rows of their measures
    v_indices: Any


@inline
def _merge_entry(
    u: PanelView,
    v: PanelView,
    cursor: Any,
    width: int,
    entries: PlanEntries,
    k: int,
    with_indices: bool,
) -> Any:
    """Write the plan entry at `cursor`, and advance the measure whose point ends there."""
    i, j = cursor
    # Positive floats order as their bits do. Integers have a third of the latency, and a mask
    # avoids an unpredictable branch.
    a, b = reinterpret(u.cdf, np.int64)[i], reinterpret(v.cdf, np.int64)[j]
    u_step = ((a - b) >> 63) & width
    reinterpret(entries.ends, np.int64)[k] = min(a, b)
    entries.displacements[k] = u.values[i] - v.values[j]
    if with_indices:
        entries.u_indices[k], entries.v_indices[k] = u.order[i], v.order[j]
    return i + u_step, j + (u_step ^ width)


@inline
def _merge_weighted(
    u: PanelView,
    v: PanelView,
    width: int,
    cursors: Any,
    size: int,
    entries: PlanEntries,
    with_indices: bool,
) -> None:
    """Merge the two CDFs. Each step depends on the previous one, so four lanes are interleaved.

    A CDF ends with `CDF_SENTINEL`, so neither index can pass the end of its measure.
    """
    if width == 1:
        a = (cursors[0], cursors[1])
        for k in range(size):
            a = _merge_entry(u, v, a, 1, entries, k, with_indices)
        cursors[0], cursors[1] = a
        return
    for first_lane in range(0, LANES, 4):
        group = get_pointer(cursors, 2 * first_lane)
        a = (group[0], group[1])
        b = (group[2], group[3])
        c = (group[4], group[5])
        d = (group[6], group[7])
        for k in range(first_lane, size, LANES):
            a = _merge_entry(u, v, a, LANES, entries, k, with_indices)
            b = _merge_entry(u, v, b, LANES, entries, k + 1, with_indices)
            c = _merge_entry(u, v, c, LANES, entries, k + 2, with_indices)
            d = _merge_entry(u, v, d, LANES, entries, k + 3, with_indices)
        group[0], group[1], group[2], group[3], group[4], group[5], group[6], group[7] = (
            a + b + c + d
        )


@routine
def _merge_without_indices(
    u: PanelView, v: PanelView, width: int, cursors: Any, size: int, entries: PlanEntries
) -> None:
    """The hottest loop of a distance matrix. As a separate function, it has all registers."""
    _merge_weighted(u, v, width, cursors, size, entries, False)


@inline
def _merge_uniform(
    u: PanelView, v: PanelView, cursors: Any, size: int, entries: PlanEntries, with_indices: bool
) -> None:
    """Merge uniform CDFs, in units of 1 / (n m). All lanes have the same entries."""
    i, j = cursors[0], cursors[1]
    mass_unit = 1 / (u.n * v.n)
    for k in range(0, size, LANES):
        a, b = (i + 1) * v.n, (j + 1) * u.n
        store(entries.ends, k, min(a, b) * mass_unit)
        store(entries.displacements, k, load(u.values, i * LANES) - load(v.values, j * LANES))
        if with_indices:
            store(entries.u_indices, k, load(u.order, i * LANES))
            store(entries.v_indices, k, load(v.order, j * LANES))
        i += a <= b
        j += b <= a
    cursors[0], cursors[1] = i, j


@inline
def _scatter_gradients(
    view: PanelView, indices: Any, grad_coordinates: Any, size: int, width: int, is_positive: bool
) -> None:
    for lane in range(width):
        row = get_pointer(view.grad_coordinates, lane * view.stride)
        for k in range(lane, size, width):
            row[indices[k]] += grad_coordinates[k] if is_positive else -grad_coordinates[k]


@inline
def _sum_entry_costs(
    entries: PlanEntries, size: int, width: int, shift: Any, p: float, unit: float, factor: float
) -> tuple[Any, Any]:
    """Return the entries' total cost and largest displacement.

    If `factor` is not 0, the displacements are overwritten with their gradients.
    """
    sums = max_displacement = broadcast(0.0)
    inverse_unit = 1 / unit
    for k in range(0, size, LANES):
        mass = load(entries.ends, k) - load(entries.ends, k - width)
        displacement = convert(load(entries.displacements, k), np.float64) + shift
        distance = select_if_less(NEGLIGIBLE_MASS, mass, absolute(displacement), 0)
        max_displacement = maximum(max_displacement, distance)
        distance = distance * inverse_unit
        slope = mass * power(distance, p - 1)
        sums = multiply_add(slope, distance, sums)
        if factor != 0:
            signed_slope = copy_sign(select_if_less(0, distance, slope, 0), displacement) * factor
            store(entries.displacements, k, convert(signed_slope, entries.displacements))
    return sums, max_displacement


@routine
def integrate_cost(
    u: PanelView,
    v: PanelView,
    width: int,
    is_weighted: bool,
    shift: Any,
    p: float,
    unit: float,
    factor: float,
) -> tuple[Any, Any]:
    """Return (W_p / unit)^p and the largest displacement in each lane, with `shift` added to u.

    If `factor` is not 0, the gradient of factor * unit / p * (W_p / unit)^p is added to
    `grad_coordinates`. If `width` is 1, consecutive entries fill the lanes, and the caller sums
    them.
    """
    entries = PlanEntries(
        get_pointer(allocate_on_stack(np.float64, _PADDED_CHUNK_SIZE), LANES),
        allocate_on_stack(u.values, _CHUNK_SIZE),
        allocate_on_stack(np.int32, _CHUNK_SIZE),
        allocate_on_stack(np.int32, _CHUNK_SIZE),
    )
    cursors = allocate_on_stack(np.int64, _CURSOR_SIZE)
    for index in range(_CURSOR_SIZE):
        cursors[index] = index // 2 if is_weighted else 0
    store(entries.ends, -LANES, 0)
    entry_count = (u.n + v.n - (1 if is_weighted else math.gcd(u.n, v.n))) * width
    with_indices = factor != 0
    sums = max_displacement = broadcast(0.0)
    for chunk_start in range(0, entry_count, _CHUNK_SIZE):
        size = min(_CHUNK_SIZE, entry_count - chunk_start)
        if not is_weighted:
            _merge_uniform(u, v, cursors, size, entries, with_indices)
        elif with_indices:
            _merge_weighted(u, v, width, cursors, size, entries, True)
        else:
            _merge_without_indices(u, v, width, cursors, size, entries)
        for k in range(size, size + (-size) % LANES):
            entries.ends[k] = entries.ends[size - 1]
        # The common cases get specialized copies of the loop.
        if p == 2 and unit == 1 and not with_indices:
            chunk_sums, chunk_max = _sum_entry_costs(entries, size, width, shift, 2.0, 1.0, 0.0)
        elif p == 1 and unit == 1 and not with_indices:
            chunk_sums, chunk_max = _sum_entry_costs(entries, size, width, shift, 1.0, 1.0, 0.0)
        elif p == 2:
            chunk_sums, chunk_max = _sum_entry_costs(entries, size, width, shift, 2.0, unit, factor)
        else:
            chunk_sums, chunk_max = _sum_entry_costs(entries, size, width, shift, p, unit, factor)
        sums, max_displacement = sums + chunk_sums, maximum(max_displacement, chunk_max)
        store(entries.ends, -LANES, load(entries.ends, _CHUNK_SIZE - LANES))
        if with_indices and u.stride:
            _scatter_gradients(u, entries.u_indices, entries.displacements, size, width, True)
        if with_indices and v.stride:
            _scatter_gradients(v, entries.v_indices, entries.displacements, size, width, False)
    return sums, max_displacement
