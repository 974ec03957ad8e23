"""Transport between sorted slices of any sizes and weights, on the line or the circle.

Each point of u has an interval of cumulative weight. It finds v's point at the start of that
interval by binary search, and iterates to its end. Each point writes only its own result, so there
are no atomic sums, and the same input always gives the same bits. For v's gradients, u and v are
swapped. On the circle, v's CDF is offset by `shift`, and its values increase by 1 with each turn.
On the line the shift is 0.

Each of u and v is passed as its values, CDF, projected centers and starts, its number of measures,
and whether each slice has its own CDF. Arguments named `*_bits` come from `encode_float64`. If
`paired`, the only partner of u's measure i is v's measure i.
"""

import triton
import triton.language as tl

from slicewise.backends import interface, layout
from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.cuda.triton_kernels.arithmetic import (
    decode_float64,
    propose_root,
    raise_to_power,
    take_root,
)

_CHUNK_SIZE = tl.constexpr(layout.CHUNK_SIZE)
_NEGLIGIBLE_MASS = tl.constexpr(interface.NEGLIGIBLE_MASS)
_MAX_SHIFT_EVALUATIONS = tl.constexpr(128)


@triton.jit
def _locate_slice(values, cdf, centers, starts, measure_count, weighted, row, measure):
    first, row_length = tl.load(starts + measure), tl.load(starts + measure_count)
    size = (tl.load(starts + measure + 1) - first).to(tl.int32)
    center = tl.load(centers + row * measure_count + measure)
    offset = row * row_length
    return values + offset + first, cdf + offset * weighted + first, center, size


@triton.jit
def search_cdf(cdf, size, probability, STRICT: tl.constexpr):
    """Find the first rank whose CDF reaches `probability` (exceeds it, if STRICT), or the last."""
    rank, remaining = tl.zeros(probability.shape, tl.int32), size
    while remaining > 1:
        half = remaining // 2
        probe = tl.load(cdf + rank + half - 1)
        rank += tl.where(probe <= probability if STRICT else probe < probability, half, 0)
        remaining -= half
    return rank


@triton.jit
def _load_intervals(values, cdf, size, rank):
    """Each point's value, and its interval of the CDF, which is empty past the last rank."""
    start = tl.load(cdf + rank - 1, (rank > 0) & (rank < size), 0)
    end = tl.load(cdf + rank, rank < size, 0)
    return tl.load(values + rank, rank < size, 0).to(tl.float64), start, end


@triton.jit
def _integrate_intervals(
    value, start, end, v_values, v_cdf, v_size, offset, shift, p, unit, GRADIENT: tl.constexpr
):
    """Return each point's gradient or its scaled cost, and the scale: its largest displacement."""
    turn = tl.floor(start + shift)
    rank = search_cdf(v_cdf, v_size, start + shift - turn, True)
    total, max_length, active = tl.zeros_like(value), tl.zeros_like(value), start < end
    while tl.max(active.to(tl.int32), 0) > 0:
        edge = tl.load(v_cdf + rank) + turn - shift
        mass = tl.where(active, tl.maximum(tl.minimum(edge, end) - start, 0), 0)
        displacement = value - (tl.load(v_values + rank).to(tl.float64) + turn) + offset
        length = tl.where(mass > _NEGLIGIBLE_MASS, tl.abs(displacement), 0)
        if GRADIENT:
            total += tl.where(displacement < 0, -mass, mass) * raise_to_power(length / unit, p - 1)
        else:
            # Of the two terms, the one with the larger displacement needs no rescaling.
            grows = length > max_length
            smaller, max_length = tl.minimum(max_length, length), tl.maximum(max_length, length)
            ratio = raise_to_power(smaller / tl.where(max_length > 0, max_length, 1), p)
            total = tl.where(grows, total * ratio + mass, total + mass * ratio)
        start, active = tl.maximum(start, edge), active & (edge < end)
        wraps = rank + 1 >= v_size
        turn, rank = tl.where(wraps, turn + 1, turn), tl.where(wraps, 0, rank + 1)
    return total, max_length


@Kernel
def compute_chunk_distances(
    u_values, u_cdf, u_centers, u_starts, u_count, u_weighted,
    v_values, v_cdf, v_centers, v_starts, v_count, v_weighted,
    chunk_segments, chunk_ranks, chunk_count, shifts, circular, p_bits, upper, paired, distances,
):  # fmt: skip
    """`distances` is (slices, u's chunks, partners): the p-th root of each chunk's cost."""
    program, partner_count = tl.program_id(0).to(tl.int64), tl.where(paired != 0, 1, v_count)
    partner, chunk = program % partner_count, program // partner_count % chunk_count
    row, measure = program // partner_count // chunk_count, tl.load(chunk_segments + chunk)
    other = partner + paired * measure
    p = decode_float64(p_bits)
    if (upper == 0) | (measure < other):
        us, u_ends, u_center, n = _locate_slice(
            u_values, u_cdf, u_centers, u_starts, u_count, u_weighted, row, measure
        )
        vs, v_ends, v_center, m = _locate_slice(
            v_values, v_cdf, v_centers, v_starts, v_count, v_weighted, row, other
        )
        pair = (row * u_count + measure) * partner_count + partner
        shift = tl.load(shifts + pair, circular != 0, 0)
        rank = tl.load(chunk_ranks + chunk).to(tl.int32) * _CHUNK_SIZE + tl.arange(0, _CHUNK_SIZE)
        value, start, end = _load_intervals(us, u_ends, n, rank)
        costs, lengths = _integrate_intervals(
            value, start, end, vs, v_ends, m, u_center - v_center, shift, p, p, False
        )
        unit = tl.max(lengths, 0)
        cost = tl.sum(costs * raise_to_power(lengths / tl.where(unit > 0, unit, 1), p), 0)
        tl.store(distances + program, unit * take_root(cost, p))


@triton.jit
def compute_increment(value, previous, partner, p, unit):
    """Return the potential's increase from the `previous` point to this one."""
    cost = raise_to_power(tl.abs(value - partner) / unit, p)
    return cost - raise_to_power(tl.abs(previous - partner) / unit, p)


@Kernel
def compute_gradients(
    u_values, u_cdf, u_centers, u_starts, u_count, u_weighted,
    v_values, v_cdf, v_centers, v_starts, v_count, v_weighted,
    chunk_segments, chunk_ranks, chunk_count, shifts, circular, p_bits, tie_bits, paired,
    units, factors, order, gradients, with_gradients, increments, with_increments,
):  # fmt: skip
    """Over all of u's pairs, return the coordinates' gradient and the potential's increments.

    Two cumulative weights within `tie` of each other count as equal.
    """
    program = tl.program_id(0).to(tl.int64)
    row, chunk = program // chunk_count, program % chunk_count
    p, tie, measure = (
        decode_float64(p_bits),
        decode_float64(tie_bits),
        tl.load(chunk_segments + chunk),
    )
    rank = tl.load(chunk_ranks + chunk).to(tl.int32) * _CHUNK_SIZE + tl.arange(0, _CHUNK_SIZE)
    us, u_ends, u_center, n = _locate_slice(
        u_values, u_cdf, u_centers, u_starts, u_count, u_weighted, row, measure
    )
    value, start, end = _load_intervals(us, u_ends, n, rank)
    has_previous = (rank > 0) & (rank < n)
    previous = tl.where(has_previous, tl.load(us + rank - 1, has_previous, 0).to(tl.float64), value)
    gradient, increment = tl.zeros_like(value), tl.zeros_like(value)
    partner_count, partner = tl.where(paired != 0, 1, v_count), measure * 0
    while partner < partner_count:
        pair = measure * partner_count + partner
        unit, factor = tl.load(units + pair), tl.load(factors + pair)
        if factor != 0:
            vs, v_ends, v_center, m = _locate_slice(
                v_values, v_cdf, v_centers, v_starts, v_count, v_weighted,
                row, partner + paired * measure,
            )  # fmt: skip
            offset = u_center - v_center
            if with_gradients != 0:
                shift = tl.load(shifts + row * u_count * partner_count + pair, circular != 0, 0)
                pair_gradient, _ = _integrate_intervals(
                    value, start, end, vs, v_ends, m, offset, shift, p, unit, True
                )
                gradient += factor * pair_gradient
            if with_increments != 0:  # where both CDFs jump together, the mean of both orders
                below = tl.minimum(tl.maximum(start - tie, tie), 1 - tie)
                low = tl.load(vs + search_cdf(v_ends, m, below, False)).to(tl.float64)
                above = tl.minimum(start + tie, 1 - tie)
                high = tl.load(vs + search_cdf(v_ends, m, above, True)).to(tl.float64)
                both = compute_increment(value + offset, previous + offset, low, p, unit)
                both += compute_increment(value + offset, previous + offset, high, p, unit)
                increment += tl.where(has_previous, both, 0) * (factor * unit / p / 2)
        partner += 1
    first = row * tl.load(u_starts + u_count) + tl.load(u_starts + measure)
    if with_gradients != 0:
        tl.store(gradients + first + tl.load(order + first + rank, rank < n, 0), gradient, rank < n)
    if with_increments != 0:
        tl.store(increments + first + rank, increment, rank < n)


@Kernel
def find_shifts(
    u_values, u_cdf, u_centers, u_starts, u_count, u_weighted,
    v_values, v_cdf, v_centers, v_starts, v_count, v_weighted,
    p_bits, upper, paired, shifts, evaluation_counts, BLOCK: tl.constexpr,
):  # fmt: skip
    """The optimal shift for each slice and pair on the circle.

    The cost is convex and piecewise linear in the shift, and its slope is minus the increase of u's
    potential over one turn. Each evaluation moves one end of the bracket to the next breakpoint
    downhill, so the search ends exactly on a breakpoint.
    """
    program, partner_count = tl.program_id(0).to(tl.int64), tl.where(paired != 0, 1, v_count)
    measure = program // partner_count % u_count
    other = program % partner_count + paired * measure
    row, p = program // partner_count // u_count, decode_float64(p_bits)
    if (upper == 0) | (measure < other):
        us, u_ends, _, n = _locate_slice(
            u_values, u_cdf, u_centers, u_starts, u_count, u_weighted, row, measure
        )
        vs, v_ends, _, m = _locate_slice(
            v_values, v_cdf, v_centers, v_starts, v_count, v_weighted, row, other
        )
        shift, evaluation_count = p * 0, n * 0
        low, high, previous_shift, previous_slope = shift - 1, shift + 1, shift, shift
        while (high - low > _NEGLIGIBLE_MASS / 2) & (evaluation_count < _MAX_SHIFT_EVALUATIONS):
            slopes, first = tl.zeros([BLOCK], tl.float64), n * 0
            steps_up, steps_down = slopes + 1, slopes + 1
            while first < n:
                rank = tl.minimum(first + tl.arange(0, BLOCK), n - 1)
                is_last = rank == n - 1
                following = tl.load(us + tl.where(is_last, 0, rank + 1)).to(tl.float64)
                probability = tl.load(u_ends + rank) + shift
                turn = tl.floor(probability)
                v_rank = search_cdf(v_ends, m, probability - turn, True)
                partner, start, end = _load_intervals(vs, v_ends, m, v_rank)
                increment = compute_increment(
                    following + is_last.to(tl.float64), tl.load(us + rank).to(tl.float64),
                    partner + turn, p, 1,
                )  # fmt: skip
                slopes -= tl.where(first + tl.arange(0, BLOCK) < n, increment, 0)
                steps_up = tl.minimum(steps_up, end - (probability - turn))
                steps_down = tl.minimum(steps_down, probability - turn - start)
                first += BLOCK
            slope = tl.sum(slopes, 0)
            low = tl.where(slope < 0, tl.minimum(shift + tl.min(steps_up, 0), high), low)
            high = tl.where(slope < 0, high, tl.maximum(shift - tl.min(steps_down, 0), low))
            proposal = propose_root(low, high, shift, slope, previous_shift, previous_slope)
            shift, previous_shift, previous_slope = proposal, shift, slope
            evaluation_count += 1
        tl.store(shifts + program, (low + high) / 2)
        tl.store(evaluation_counts + program, evaluation_count)


@Kernel
def merge_pairs(
    u_values, u_cdf, u_centers, u_starts, u_count, u_weighted,
    v_values, v_cdf, v_centers, v_starts, v_count, v_weighted,
    upper, slice_count, group_size, tile_width, costs, SQUARE: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """For many pairs on the line at p = 1 or 2: each lane merges one pair, slice after slice.

    `costs` is (groups, u's measures, v's), summed over groups of `group_size` slices. The lanes of
    a program cover a tile of pairs that is `tile_width` wide, and so share their loads.
    """
    tile_height = LANES // tile_width
    tile_columns, tile_rows = tl.cdiv(v_count, tile_width), tl.cdiv(u_count, tile_height)
    group, tile = (
        tl.program_id(0) // (tile_columns * tile_rows),
        tl.program_id(0) % (tile_columns * tile_rows),
    )
    top, left = tile // tile_columns * tile_height, tile % tile_columns * tile_width
    if (upper == 0) | (top < left + tile_width - 1):
        lanes = tl.arange(0, LANES)
        measure, other = top + lanes // tile_width, left + lanes % tile_width
        mask = (measure < u_count) & (other < v_count)
        mask &= measure < other + (1 - upper) * u_count
        measure, other = tl.minimum(measure, u_count - 1), tl.minimum(other, v_count - 1)
        total, row = tl.zeros([LANES], tl.float64), group.to(tl.int64) * group_size
        while row < tl.minimum((group + 1) * group_size, slice_count):
            us, u_ends, u_center, n = _locate_slice(
                u_values, u_cdf, u_centers, u_starts, u_count, u_weighted, row, measure
            )
            vs, v_ends, v_center, m = _locate_slice(
                v_values, v_cdf, v_centers, v_starts, v_count, v_weighted, row, other
            )
            i, j, probability = n * 0, m * 0, tl.zeros([LANES], tl.float64)
            u_value, u_end = tl.load(us).to(tl.float64), tl.load(u_ends)
            v_value, v_end = tl.load(vs).to(tl.float64), tl.load(v_ends)
            offset, remaining = u_center - v_center, tl.max(n + m, 0) - 1
            while remaining > 0:  # a lane that has finished adds no mass
                advance_u = u_end <= v_end
                next_probability = tl.where(advance_u, u_end, v_end)
                mass, displacement = next_probability - probability, u_value - v_value + offset
                cost = displacement * displacement if SQUARE else tl.abs(displacement)
                total += tl.where(mass > _NEGLIGIBLE_MASS, mass * cost, 0)
                i += (advance_u & (i + 1 < n)).to(tl.int32)
                j += (~advance_u & (j + 1 < m)).to(tl.int32)
                value = tl.load(tl.where(advance_u, us + i, vs + j)).to(tl.float64)
                end = tl.load(tl.where(advance_u, u_ends + i, v_ends + j))
                u_value, u_end = (
                    tl.where(advance_u, value, u_value),
                    tl.where(advance_u, end, u_end),
                )
                v_value, v_end = (
                    tl.where(advance_u, v_value, value),
                    tl.where(advance_u, v_end, end),
                )
                probability, remaining = next_probability, remaining - 1
            row += 1
        tl.store(costs + (group.to(tl.int64) * u_count + measure) * v_count + other, total, mask)


@Kernel
def compute_pair_distances(
    u_values, u_cdf, u_centers, u_starts, u_count, u_weighted,
    v_values, v_cdf, v_centers, v_starts, v_count, v_weighted,
    u_indices, v_indices, pair_count, p_bits, distances, BLOCK: tl.constexpr,
):  # fmt: skip
    """`distances` is (slices, pairs): W_p. A program takes one slice of one pair."""
    program, p = tl.program_id(0).to(tl.int64), decode_float64(p_bits)
    row, pair = program // pair_count, program % pair_count
    us, u_ends, u_center, n = _locate_slice(
        u_values, u_cdf, u_centers, u_starts, u_count, u_weighted, row, tl.load(u_indices + pair)
    )
    vs, v_ends, v_center, m = _locate_slice(
        v_values, v_cdf, v_centers, v_starts, v_count, v_weighted, row, tl.load(v_indices + pair)
    )
    cost, unit, first = p * 0, p * 0, n * 0
    while first < n:
        value, start, end = _load_intervals(us, u_ends, n, first + tl.arange(0, BLOCK))
        costs, lengths = _integrate_intervals(
            value, start, end, vs, v_ends, m, u_center - v_center, p * 0, p, p, False
        )
        new_unit = tl.maximum(unit, tl.max(lengths, 0))
        divisor = tl.where(new_unit > 0, new_unit, 1)
        cost *= raise_to_power(unit / divisor, p)
        cost += tl.sum(costs * raise_to_power(lengths / divisor, p), 0)
        unit, first = new_unit, first + BLOCK
    tl.store(distances + program, unit * take_root(cost, p))
