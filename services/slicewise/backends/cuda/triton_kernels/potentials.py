"""Dual potentials of balanced transport between two presorted measures, under changing weights.

A vector over both measures has u's n points first, and v's m points from `v_start`, in a row of
`width` entries. `cdf` has cumulative weights in fixed point, which are exactly monotone.
"""

import triton
import triton.language as tl

from slicewise.backends import interface
from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.cuda.triton_kernels.arithmetic import decode_float64, raise_to_power
from slicewise.backends.cuda.triton_kernels.transport import compute_increment, search_cdf

_FIXED_POINT_SCALE = tl.constexpr(interface.FIXED_POINT_SCALE)
_FIXED_POINT_UNIT = tl.constexpr(1 / interface.FIXED_POINT_SCALE)


@triton.jit
def locate_side(side, n, m, v_start):
    """The first index and the size of side 0 (u) or 1 (v) in a vector."""
    return side * v_start, tl.where(side == 0, n, m)


@triton.jit
def store_cdf(cdf, weights, mask, carry):
    """Store a block's cumulative weights, from `carry` on. Returns the next block's carry."""
    fixed_point = (weights * _FIXED_POINT_SCALE).to(tl.int64)
    tl.store(cdf, carry + tl.cumsum(fixed_point, 0), mask)
    return carry + tl.sum(fixed_point, 0)


@triton.jit
def locate_slice(u_values, v_values, offset, cdf, row, side, n, m, v_start):
    """One side of a slice and the other, for `compute_increments`. `offset` adds to u's values."""
    us, vs = u_values + row * n, v_values + row * m
    start, size = locate_side(side, n, m, v_start)
    other_start, other_size = locate_side(1 - side, n, m, v_start)
    return (
        (tl.where(side == 0, us, vs), cdf + start, size),
        (tl.where(side == 0, vs, us), cdf + other_start, other_size),
        tl.where(side == 0, offset, -offset),
    )


@triton.jit
def compute_increments(operand, opposite, offset, ranks, p):
    """Return the potential's increment at each rank, and its term of the transport cost.

    Where both CDFs jump at exactly the same value, the increment is the mean over the two orders of
    jumping. That keeps the potentials feasible, and makes them 0 between equal measures.
    """
    values, cdf, size = operand
    other_values, other_cdf, other_size = opposite
    has_previous = (ranks > 0) & (ranks < size)
    probability = tl.load(cdf + ranks - 1, has_previous, 0)
    value = tl.load(values + ranks, ranks < size, 0).to(tl.float64) + offset
    previous = tl.load(values + ranks - 1, has_previous, 0).to(tl.float64) + offset
    high = search_cdf(other_cdf, other_size, probability, True)
    partner = tl.load(other_values + high).to(tl.float64)
    increments = compute_increment(value, previous, partner, p, 1)
    is_tied = tl.load(other_cdf + high - 1, has_previous & (high > 0), -1) == probability
    if tl.max(is_tied.to(tl.int32), 0) > 0:
        low = search_cdf(other_cdf, other_size, probability, False)
        partner = tl.load(other_values + low).to(tl.float64)
        increments = (increments + compute_increment(value, previous, partner, p, 1)) / 2
    first_displacement = (
        tl.load(values).to(tl.float64) + offset - tl.load(other_values).to(tl.float64)
    )
    increments = tl.where(has_previous, increments, 0)
    increments = tl.where(ranks == 0, raise_to_power(tl.abs(first_displacement), p) / 2, increments)
    return increments, increments * (((1 << 62) - probability).to(tl.float64) * _FIXED_POINT_UNIT)


@Kernel
def accumulate_cdf(
    weights, u_order, v_order, cdf, n, m, v_start, width, BLOCK: tl.constexpr
):  # fmt: skip
    """A program takes one side of one slice, as in `compute_potentials`."""
    row, side = tl.program_id(0).to(tl.int64) // 2, tl.program_id(0) % 2
    start, size = locate_side(side, n, m, v_start)
    order = tl.where(side == 0, u_order + row * n, v_order + row * m)
    first, carry = size * 0, row * 0
    while first < size:
        ranks = first + tl.arange(0, BLOCK)
        mask = ranks < size
        block = tl.load(weights + start + tl.load(order + ranks, mask, 0), mask, 0)
        carry = store_cdf(cdf + row * width + start + ranks, block, mask, carry)
        first += BLOCK


@Kernel
def compute_potentials(
    u_values, v_values, offsets, u_order, v_order, cdf, potentials, side_costs,
    n, m, v_start, width, p_bits, BLOCK: tl.constexpr,
):  # fmt: skip
    """Each slice's potentials in the original order, and each side's term of its cost."""
    row, side = tl.program_id(0).to(tl.int64) // 2, tl.program_id(0) % 2
    start, size = locate_side(side, n, m, v_start)
    order = tl.where(side == 0, u_order + row * n, v_order + row * m)
    operand, opposite, offset = locate_slice(
        u_values, v_values, tl.load(offsets + row), cdf + row * width, row, side, n, m, v_start
    )
    p, costs = decode_float64(p_bits), tl.zeros([BLOCK], tl.float64)
    first, carry = size * 0, p * 0
    while first < size:
        ranks = first + tl.arange(0, BLOCK)
        indices = tl.load(order + ranks, ranks < size, 0)
        increments, block_costs = compute_increments(operand, opposite, offset, ranks, p)
        block = carry + tl.cumsum(increments, 0)
        tl.store(potentials + row * width + start + indices, block, ranks < size)
        first, carry, costs = first + BLOCK, carry + tl.sum(increments, 0), costs + block_costs
    tl.store(side_costs + tl.program_id(0), tl.sum(costs, 0))


@Kernel
def average_potentials(
    potentials, output, row_count, slice_count, accumulate, n, m, v_start, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Store or `accumulate` the term of `row_count` slices in the mean. Padding gets 0."""
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    is_point = (columns < n) | ((columns >= v_start) & (columns < v_start + m))
    first, sums = row_count * 0, tl.zeros([ROWS, COLUMNS], tl.float64)
    while first < row_count:
        rows = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        mask = (rows < row_count) & is_point[None, :]
        sums += tl.load(potentials + rows * width + columns[None, :], mask, 0)
        first += ROWS
    previous_sums = tl.load(output + columns, columns < tl.where(accumulate != 0, width, 0), 0)
    tl.store(output + columns, previous_sums + tl.sum(sums, 0) / slice_count, columns < width)
