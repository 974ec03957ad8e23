"""Faster versions of `transport_1d.integrate_cost` for p = 1 and 2, without gradients."""

from typing import Any

import numpy as np

from slicewise.backends.cpu.bitonic_sort import sort_bitonic_rows
from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    allocate_on_stack,
    broadcast,
    convert,
    get_pointer,
    is_float32,
    load,
    maximum,
    multiply_add,
    reduce_sum,
    reinterpret,
    select_if_less,
    store,
)
from slicewise.backends.cpu.transport_1d import PanelView

_PARTIAL_SUM_SIZE = 64 * LANES  # terms summed in the working precision, then added in float64

MAX_MERGED_ROWS = 512  # of both measures together, for `sum_by_merge_network`
_MERGED_ENTRIES = (MAX_MERGED_ROWS + 2) * LANES
_KEY_SCALE = 2**30 - 2
_MAX_ROUNDING_ERROR = 3e-5  # worst-case relative error of a cost from rounding the CDFs


@inline
def _add_term(u: Any, v: Any, k: int, shift: Any, is_squared: bool, partial_sum: Any) -> Any:
    displacement = load(u, k) - load(v, k) + shift
    return (
        multiply_add(displacement, displacement, partial_sum)
        if is_squared
        else partial_sum + absolute(displacement)
    )


@inline
def _sum_terms(u: Any, v: Any, size: int, shift: Any, is_squared: bool) -> Any:
    sums, zero = broadcast(0.0), convert(broadcast(0.0), u)
    unrolled_stop = size & -(4 * LANES)
    for start in range(0, unrolled_stop, _PARTIAL_SUM_SIZE):
        a = b = c = d = zero
        for k in range(start, min(start + _PARTIAL_SUM_SIZE, unrolled_stop), 4 * LANES):
            a = _add_term(u, v, k, shift, is_squared, a)
            b = _add_term(u, v, k + LANES, shift, is_squared, b)
            c = _add_term(u, v, k + 2 * LANES, shift, is_squared, c)
            d = _add_term(u, v, k + 3 * LANES, shift, is_squared, d)
        sums = sums + convert((a + b) + (c + d), np.float64)
    for k in range(unrolled_stop, size & -LANES, LANES):
        zero = _add_term(u, v, k, shift, is_squared, zero)
    tail_sum = 0.0
    for k in range(size & -LANES, size):
        tail_sum += (u[k] - v[k]) ** 2 if is_squared else abs(u[k] - v[k])
    return sums + convert(zero, np.float64) + tail_sum / LANES


@inline
def sum_matched_ranks(u: PanelView, v: PanelView, width: int, shift: Any, p: float) -> Any:
    """Return the costs for equal sizes and uniform weights, where equal ranks are matched.

    It computes differences directly, so unlike `gram` it has no cancellation.
    """
    size, rounded_shift = u.n * width, convert(shift, u.values)
    if p == 2:
        return _sum_terms(u.values, v.values, size, rounded_shift, True) * (1 / u.n)
    return _sum_terms(u.values, v.values, size, rounded_shift, False) * (1 / u.n)


@inline
def _write_merge_keys(
    view: PanelView, tag: int, keys: Any, values: Any, first: int, step: int
) -> None:
    """Write a measure's rounded CDF, with `tag` in the lowest bit, and its values as bits."""
    bits = reinterpret(view.values, np.int32)
    previous_key, value = broadcast(np.int32(-1)), load(bits, 0)
    for row in range(view.n):
        # Adding 2**52 rounds to an integer, and leaves it in the low bits.
        level = multiply_add(load(view.cdf, row * LANES), _KEY_SCALE, 2.0**52)
        key = (convert(reinterpret(level, np.int64), np.int32) << 1) | tag
        # Equal keys may come out in any order, so a massless point repeats the previous value.
        value = select_if_less(previous_key, key, load(bits, row * LANES), value)
        store(keys, first + row * step, key)
        store(values, first + row * step, value)
        previous_key = key


@inline
def _sum_merged_costs(keys: Any, values: Any, row_count: int, shift: Any, is_squared: bool) -> Any:
    """Scan the merged CDFs downwards. Each measure keeps the value of its last point seen."""
    sums = broadcast(0.0)
    u = v = load(values, (row_count - 1) * LANES)
    key = load(keys, (row_count - 1) * LANES)
    for block_stop in range(row_count * LANES, 0, -_PARTIAL_SUM_SIZE):
        partial_sum = broadcast(np.float32(0))
        for row in range(block_stop - LANES, max(block_stop - _PARTIAL_SUM_SIZE, 0) - 1, -LANES):
            value, v_mask = load(values, row), (key << 31) >> 31
            u, v = value ^ ((value ^ u) & v_mask), v ^ ((value ^ v) & v_mask)
            lower_key = load(keys, row - LANES)
            mass = convert((key >> 1) - (lower_key >> 1), np.float32)
            displacement = reinterpret(u, np.float32) - reinterpret(v, np.float32) + shift
            partial_sum = multiply_add(
                mass,
                displacement * displacement if is_squared else absolute(displacement),
                partial_sum,
            )
            key = lower_key
        sums = sums + convert(partial_sum, np.float64)
    return sums * (1 / _KEY_SCALE)


@routine
def sum_by_merge_network(u: PanelView, v: PanelView, shift: Any, p: float) -> Any:
    """Return the costs of small weighted float32 panels, or 0 if they might be inaccurate.

    A scalar merge handles one lane at a time. Rounded to 30 bits, the CDFs go through the sorting
    network instead, eight lanes at once. Rounding moves each step of the integrand by at most
    1 / (2 * _KEY_SCALE), so the error is below that times the integrand's total variation.
    """
    if not is_float32(u.values):
        return broadcast(0.0)
    keys = get_pointer(allocate_on_stack(np.int32, _MERGED_ENTRIES), LANES)
    values = allocate_on_stack(np.int32, _MERGED_ENTRIES)
    store(keys, -LANES, 0)
    row_count = u.n + v.n
    padded_count = (row_count + 63) & -64 if row_count > 32 else row_count
    _write_merge_keys(u, 0, keys, values, (u.n - 1) * LANES, -LANES)
    _write_merge_keys(v, 1, keys, values, u.n * LANES, LANES)
    for row in range(row_count, padded_count + 1):
        store(keys, row * LANES, 2**31 - 1)
    sort_bitonic_rows(keys, values, padded_count)
    rounded_shift = convert(shift, np.float32)
    sums = (
        _sum_merged_costs(keys, values, row_count, rounded_shift, True)
        if p == 2
        else _sum_merged_costs(keys, values, row_count, rounded_shift, False)
    )

    max_forward = convert(load(u.values, (u.n - 1) * LANES) - load(v.values, 0), np.float64) + shift
    max_backward = (
        convert(load(v.values, (v.n - 1) * LANES) - load(u.values, 0), np.float64) - shift
    )
    variation = (
        (max_forward + max_backward) * maximum(max_forward, max_backward) * 2
        if p == 2
        else max_forward + max_backward
    )
    return (
        sums
        if reduce_sum(variation) / (2 * _KEY_SCALE) < _MAX_ROUNDING_ERROR * reduce_sum(sums)
        else broadcast(0.0)
    )
