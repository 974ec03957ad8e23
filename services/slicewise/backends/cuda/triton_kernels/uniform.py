"""Transport between uniform measures of one size, where rank i is matched to rank i.

Keys are (slices, size), packed or not as in `sort`. On the circle, x's rank i is matched to
y's rank i + shift, and y's values increase by 1 with each turn.
"""

import triton
import triton.language as tl

from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.cuda.triton_kernels.arithmetic import (
    decode_float64,
    propose_root,
    raise_to_power,
    take_root,
)
from slicewise.backends.cuda.triton_kernels.sort import unpack_indices, unpack_values

#: Of each span of ranks: a unit, the cost in that unit, and each side's sum and sum of squares.
PARTIAL_COUNT = 6
_MIN_GRAM_RATIO = tl.constexpr(2.0**-26)  # of a squared distance to the norms: it keeps 7 digits


@triton.jit
def _load_keys(keys, size, ranks, mask, PACKED: tl.constexpr, CIRCULAR: tl.constexpr):
    """The keys at `ranks`, from -size to 2 size - 1 if CIRCULAR, and their float64 values."""
    if CIRCULAR:
        turns = (ranks >= size).to(tl.int32) - (ranks < 0).to(tl.int32)
        ranks -= turns * size
    block = tl.load(keys + ranks, mask, 0)
    values = (unpack_values(block) if PACKED else block).to(tl.float64)
    if CIRCULAR:
        values += tl.where(mask, turns, 0).to(tl.float64)
    return block, values


@Kernel
def find_shifts(
    x_keys, y_keys, size, p_bits, shifts,
    X_PACKED: tl.constexpr, Y_PACKED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The cost is convex in the shift: this finds the first at which it stops falling."""
    offset, p = tl.program_id(0).to(tl.int64) * size, decode_float64(p_bits)
    shift, previous_shift, previous_slope = p * 0, p * 0, p * 0
    low, high = shift - size, shift + size
    while low < high:
        slopes, first = tl.zeros([BLOCK], tl.float64), size * 0
        while first < size:
            ranks = first + tl.arange(0, BLOCK)
            mask, partners = ranks < size, ranks + shift.to(tl.int32)
            x = _load_keys(x_keys + offset, size, ranks, mask, X_PACKED, False)[1]
            y = _load_keys(y_keys + offset, size, partners, mask, Y_PACKED, True)[1]
            following = _load_keys(y_keys + offset, size, partners + 1, mask, Y_PACKED, True)[1]
            slopes += raise_to_power(tl.abs(x - following), p) - raise_to_power(tl.abs(x - y), p)
            first += BLOCK
        slope = tl.sum(slopes, 0)
        low, high = tl.where(slope < 0, shift + 1, low), tl.where(slope < 0, high, shift)
        proposal = propose_root(low - 1, high, shift, slope, previous_shift, previous_slope)
        previous_shift, previous_slope = shift, slope
        shift = tl.maximum(tl.minimum(tl.ceil(proposal), high - 1), low)
    tl.store(shifts + tl.program_id(0), low.to(tl.int32))


@triton.jit
def _add_scaled(unit, total, length, weight, p):
    """`total` · `unit`^p + `weight` · `length`^p, in the larger of the two units."""
    new_unit = tl.maximum(unit, length)
    divisor = tl.where(new_unit > 0, new_unit, 1)
    total = total * raise_to_power(unit / divisor, p) + weight * raise_to_power(length / divisor, p)
    return new_unit, total


@triton.jit
def _sum_scaled(units, totals, p, AXIS: tl.constexpr):
    unit = tl.max(units, AXIS)
    divisor = tl.expand_dims(tl.where(unit > 0, unit, 1), AXIS)
    return unit, tl.sum(totals * raise_to_power(units / divisor, p), AXIS)


@triton.jit
def _sum_lanes(units, totals, p, SCALED: tl.constexpr):
    if SCALED:
        unit, total = _sum_scaled(units, totals, p, 0)
    else:
        unit, total = tl.full([], 1, tl.float64), tl.sum(totals, 0)
    return unit, total


@Kernel
def compare_spans(
    x_keys, y_keys, shifts, size, span_count, span_length, p_bits, partials,
    X_PACKED: tl.constexpr, Y_PACKED: tl.constexpr, CIRCULAR: tl.constexpr, SCALED: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """`partials` is (PARTIAL_COUNT, slices, span_count). Without SCALED, p is 1 or 2."""
    row, p = tl.program_id(0) // span_count, decode_float64(p_bits)
    offset, shift = row.to(tl.int64) * size, tl.load(shifts + row) if CIRCULAR else 0
    first = tl.program_id(0) % span_count * span_length
    last = tl.minimum(first + span_length, size)
    zeros = tl.zeros([BLOCK], tl.float64)
    units, totals, x_sums, x_squares, y_sums, y_squares = zeros, zeros, zeros, zeros, zeros, zeros
    while first < last:
        ranks = first + tl.arange(0, BLOCK)
        x = _load_keys(x_keys + offset, size, ranks, ranks < last, X_PACKED, False)[1]
        y = _load_keys(y_keys + offset, size, ranks + shift, ranks < last, Y_PACKED, CIRCULAR)[1]
        if SCALED:
            units, totals = _add_scaled(units, totals, tl.abs(x - y), 1, p)
        else:
            totals += tl.abs(x - y) * tl.where(p == 2, tl.abs(x - y), 1)
        x_sums, x_squares = x_sums + x, x_squares + x * x
        y_sums, y_squares = y_sums + y, y_squares + y * y
        first += BLOCK
    unit, total = _sum_lanes(units, totals, p, SCALED)
    output, stride = partials + tl.program_id(0), tl.num_programs(0)
    tl.store(output, unit)
    tl.store(output + stride, total)
    tl.store(output + 2 * stride, tl.sum(x_sums, 0))
    tl.store(output + 3 * stride, tl.sum(x_squares, 0))
    tl.store(output + 4 * stride, tl.sum(y_sums, 0))
    tl.store(output + 5 * stride, tl.sum(y_squares, 0))


@Kernel
def reduce_spans(
    partials, slice_count, span_count, size, p_bits, table, distance,
    SCALED: tl.constexpr, BLOCK: tl.constexpr, MAX_SPANS: tl.constexpr,
):  # fmt: skip
    """One program. `table` is (5, slices): distances, x's and y's means, then their variances."""
    p, stride, first = decode_float64(p_bits), slice_count * span_count, slice_count * 0
    units, totals = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.float64)
    point_weight = 1 / size.to(tl.float64)
    while first < slice_count:
        rows, spans = first + tl.arange(0, BLOCK), tl.arange(0, MAX_SPANS)[:, None]
        row_mask = rows < slice_count
        block, mask = partials + rows * span_count + spans, row_mask & (spans < span_count)
        span_totals = tl.load(block + stride, mask, 0)
        if SCALED:
            unit, total = _sum_scaled(tl.load(block, mask, 0), span_totals, p, 0)
            distances = unit * take_root(total * point_weight, p)
            units, totals = _add_scaled(units, totals, distances, 1, p)
        else:
            costs = tl.sum(span_totals, 0) * point_weight
            distances, totals = tl.where(p == 2, tl.sqrt(costs), costs), totals + costs
        tl.store(table + rows, distances, row_mask)
        for side in tl.static_range(2):
            means = tl.sum(tl.load(block + (2 + 2 * side) * stride, mask, 0), 0) * point_weight
            squares = tl.sum(tl.load(block + (3 + 2 * side) * stride, mask, 0), 0) * point_weight
            variances = tl.maximum(squares - means * means, 0)
            tl.store(table + (1 + side) * slice_count + rows, means, row_mask)
            tl.store(table + (3 + side) * slice_count + rows, variances, row_mask)
        first += BLOCK
    unit, total = _sum_lanes(units, totals, p, SCALED)
    tl.store(distance, unit * take_root(total / slice_count, p))


@Kernel
def scatter_gradient(
    x_keys, y_keys, shifts, slice_count, size, p_bits, distance, x_gradient, y_gradient,
    X_PACKED: tl.constexpr, Y_PACKED: tl.constexpr, CIRCULAR: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The gradient of `distance` in the coordinates of each packed side, in the points' order."""
    block_count, p, unit = tl.cdiv(size, BLOCK), decode_float64(p_bits), tl.load(distance)
    row = tl.program_id(0) // block_count
    offset, shift = row.to(tl.int64) * size, tl.load(shifts + row) if CIRCULAR else 0
    ranks = tl.program_id(0) % block_count * BLOCK + tl.arange(0, BLOCK)
    mask = ranks < size
    x_block, x = _load_keys(x_keys + offset, size, ranks, mask, X_PACKED, False)
    y_block, y = _load_keys(y_keys + offset, size, ranks + shift, mask, Y_PACKED, CIRCULAR)
    inverse = 1 / tl.where(unit == 0, 1, unit)
    scale = unit * inverse / size / slice_count  # 0 at distance 0, and NaN if that is not finite
    gradient = tl.where(x < y, -scale, scale) * raise_to_power(tl.abs(x - y) * inverse, p - 1)
    if X_PACKED:
        tl.store(x_gradient + offset + unpack_indices(x_block), gradient.to(tl.float32), mask)
    if Y_PACKED:
        tl.store(y_gradient + offset + unpack_indices(y_block), (-gradient).to(tl.float32), mask)


@Kernel
def finish_gram_matrix(
    gram, x_norms, y_norms, x_features, y_features, height, width, length, upper, distances,
    TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Root mean square differences between rows of `length` features, from their inner products.

    A pair whose products cancel too far is summed directly. If `upper`, x is y, and only the upper
    triangle of `gram` is read.
    """
    tile_columns = tl.cdiv(width, TILE)
    top, left = tl.program_id(0) // tile_columns * TILE, tl.program_id(0) % tile_columns * TILE
    if (upper == 0) | (top <= left):
        cells = tl.arange(0, TILE * TILE)
        rows, columns = (top + cells // TILE).to(tl.int64), (left + cells % TILE).to(tl.int64)
        inside = (rows < height) & (columns < width)
        mask = inside & (rows < columns + (1 - upper) * height)
        norms = tl.load(x_norms + rows, mask, 0) + tl.load(y_norms + columns, mask, 0)
        squares = norms - 2 * tl.load(gram + rows * width + columns, mask, 0)
        inexact_cells = tl.where(squares < _MIN_GRAM_RATIO * norms, cells, TILE * TILE)
        cell = tl.min(inexact_cells, 0)
        while cell < TILE * TILE:
            x = x_features + (top + cell // TILE).to(tl.int64) * length
            y = y_features + (left + cell % TILE).to(tl.int64) * length
            totals, first = tl.zeros([BLOCK], tl.float64), length * 0
            while first < length:
                indices = first + tl.arange(0, BLOCK)
                valid = indices < length
                differences = tl.load(x + indices, valid, 0) - tl.load(y + indices, valid, 0)
                totals, first = totals + differences * differences, first + BLOCK
            squares = tl.where(cells == cell, tl.sum(totals, 0), squares)
            cell = tl.min(tl.where(cells > cell, inexact_cells, TILE * TILE), 0)
        result = tl.sqrt(squares / length)
        tl.store(distances + rows * width + columns, result, mask | (inside & (rows == columns)))
        tl.store(distances + columns * width + rows, result, mask & (rows < columns * upper))
