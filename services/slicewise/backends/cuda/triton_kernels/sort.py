"""A merge sort of many segments: bitonic networks on tiles, then merge passes.

A warp holds a tile in its registers, so no kernel needs a barrier or an atomic operation. Keys are
float32 or float64. A *packed* key is a float32 value as a float64, with the value's index in the
29 unused mantissa bits: it sorts stably, and compares in one instruction.

Arrays are (rows, row_length). Unless RAGGED, a row is one segment. Otherwise `starts` cuts each
row into segments, and `chunk_segments` and `chunk_ranks` are those of `Layout.chunks`.
"""

import triton
import triton.language as tl

from slicewise.backends import layout
from slicewise.backends.cuda.jit import Kernel

INDEX_BITS = 29
_INDEX_MASK = tl.constexpr((1 << INDEX_BITS) - 1)
_NON_FINITE_BITS = tl.constexpr(0x7FE << 52)  # a finite float64 that is infinite as float32
_CHUNK_SIZE = tl.constexpr(layout.CHUNK_SIZE)
_INFINITY = tl.constexpr(float("inf"))


@triton.jit
def _pack_keys(values, indices):
    bits = tl.where(values == 0, 0, values.to(tl.float64).to(tl.int64, bitcast=True))  # -0 is 0
    bits = tl.where(tl.abs(values) < _INFINITY, bits, _NON_FINITE_BITS)
    return (bits | (indices ^ (bits >> 63) & _INDEX_MASK)).to(tl.float64, bitcast=True)


@triton.jit
def unpack_values(keys):
    bits = keys.to(tl.int64, bitcast=True)
    return (bits & ~_INDEX_MASK).to(tl.float64, bitcast=True).to(tl.float32)


@triton.jit
def unpack_indices(keys):
    bits = keys.to(tl.int64, bitcast=True)
    return ((bits ^ (bits >> 63)) & _INDEX_MASK).to(tl.int32)


@triton.jit
def _compare_exchange(keys, TILE_BITS: tl.constexpr, BIT: tl.constexpr, THREAD_BITS: tl.constexpr):
    """Of two positions that differ in BIT, the lower gets the smaller key.

    Triton maps the lowest THREAD_BITS of a position to threads, and the rest to registers.
    """
    pairs = tl.reshape(keys, [1 << (TILE_BITS - 1 - BIT), 2, 1 << BIT])
    is_upper = tl.reshape(tl.arange(0, 2), [1, 2, 1]) == 1
    bits = pairs.to(tl.int32 if keys.dtype == tl.float32 else tl.int64, bitcast=True)
    # The compiler reduces this to a register move or to one shuffle.
    partners = (tl.sum(bits, 1, keep_dims=True) - bits).to(keys.dtype, bitcast=True)
    if keys.dtype == tl.float32 and BIT >= THREAD_BITS:
        pairs = tl.where(is_upper, tl.maximum(pairs, partners), tl.minimum(pairs, partners))
    else:
        pairs = tl.where((pairs < partners) != is_upper, pairs, partners)
    return tl.reshape(pairs, [1 << TILE_BITS])


@triton.jit
def _sort_tile(keys, TILE_BITS: tl.constexpr, THREAD_BITS: tl.constexpr):
    """Takes half the instructions of `tl.sort`.

    The low bits of a rank, which the network compares most often, are kept in registers until a
    final transposition. Descending runs are negated, so every comparison has one direction.
    """
    REGISTER_BITS: tl.constexpr = TILE_BITS - THREAD_BITS  # noqa: N806
    positions = tl.arange(0, 1 << TILE_BITS)
    ranks = (positions >> THREAD_BITS) | ((positions & ((1 << THREAD_BITS) - 1)) << REGISTER_BITS)
    for phase in tl.static_range(1, TILE_BITS + 1):
        negated = (ranks >> phase) ^ ((ranks >> (phase - 1)) if phase > 1 else 0)
        keys *= tl.where(negated & 1 == 1, -1.0, 1.0).to(keys.dtype)
        for step in tl.static_range(phase):
            keys = _compare_exchange(
                keys, TILE_BITS, (phase - 1 - step + THREAD_BITS) % TILE_BITS, THREAD_BITS
            )
    keys = tl.trans(tl.reshape(keys, [1 << REGISTER_BITS, 1 << THREAD_BITS]))
    return tl.reshape(keys, [1 << TILE_BITS])


@triton.jit
def _locate_tile(
    starts, chunk_segments, chunk_ranks, row_length, row_programs,
    TILE_BITS: tl.constexpr, RAGGED: tl.constexpr,
):  # fmt: skip
    """This program's segment, as an offset and a size, and the first rank of its tile."""
    offset = (tl.program_id(0) // row_programs).to(tl.int64) * row_length
    index = tl.program_id(0) % row_programs
    if RAGGED:
        segment = tl.load(chunk_segments + index)
        start = tl.load(starts + segment)
        size = (tl.load(starts + segment + 1) - start).to(tl.int32)
        first = tl.load(chunk_ranks + index).to(tl.int32) * _CHUNK_SIZE
        # A tile may span several chunks, of which the first one's program takes it.
        return offset + start, tl.where(first % (1 << TILE_BITS) == 0, size, 0), first
    else:  # noqa: RET505  (Triton compiles what follows a return)
        return offset, row_length, index << TILE_BITS


@Kernel
def sort_tiles(
    values, keys, starts, chunk_segments, chunk_ranks, row_length, row_programs,
    TILE_BITS: tl.constexpr, THREAD_BITS: tl.constexpr, RAGGED: tl.constexpr,
):  # fmt: skip
    """Packs the keys if they are wider than the values. NaN becomes infinity."""
    offset, size, first = _locate_tile(
        starts, chunk_segments, chunk_ranks, row_length, row_programs, TILE_BITS, RAGGED
    )
    if first < size:
        positions = tl.arange(0, 1 << TILE_BITS)
        mask = positions < size - first
        tile = tl.load(values + offset + first + positions, mask, _INFINITY)
        if values.dtype == keys.dtype:
            tile_keys = tl.where(tile < _INFINITY, tile, _INFINITY)
        else:
            tile_keys = tl.where(mask, _pack_keys(tile, first + positions), _INFINITY)
        tl.store(
            keys + offset + first + positions, _sort_tile(tile_keys, TILE_BITS, THREAD_BITS), mask
        )


@Kernel
def merge_runs(
    source, target, starts, chunk_segments, chunk_ranks, row_length, row_programs, run_length,
    TILE_BITS: tl.constexpr, RAGGED: tl.constexpr,
):  # fmt: skip
    """Merges adjacent sorted runs of `run_length` keys. One warp writes one tile of the result."""
    TILE: tl.constexpr = 1 << TILE_BITS  # noqa: N806
    offset, size, first = _locate_tile(
        starts, chunk_segments, chunk_ranks, row_length, row_programs, TILE_BITS, RAGGED
    )
    if first < size:
        rank = first % (2 * run_length)
        left_size = tl.minimum(run_length, size - first + rank)
        right_size = tl.minimum(run_length, size - first + rank - left_size)
        left = source + offset + first - rank
        right = left + left_size
        # A 32-way search for how many of the first `rank` keys come from the left run.
        low, high = tl.maximum(rank - right_size, 0), tl.minimum(rank, left_size)
        while low < high:
            stride = tl.cdiv(high - low, 32)
            probes = low + tl.arange(0, 32) * stride
            valid = probes < high
            before = tl.load(left + probes, valid, 0) <= tl.load(
                right + rank - 1 - probes, valid, 0
            )
            count = tl.sum((valid & before).to(tl.int32), 0)
            high = tl.minimum(high, low + count * stride)
            low = tl.where(count > 0, low + (count - 1) * stride + 1, low)
        # The minima of an ascending and a descending tile are their lowest keys, and bitonic.
        positions = tl.arange(0, TILE)
        last = rank - low + TILE - 1
        ascending = tl.load(left + low + positions, positions < left_size - low, _INFINITY)
        descending = tl.load(right + last - positions, positions > last - right_size, _INFINITY)
        keys = tl.where(ascending < descending, ascending, descending)
        for step in tl.static_range(TILE_BITS):
            keys = _compare_exchange(keys, TILE_BITS, TILE_BITS - 1 - step, 5)
        tl.store(target + offset + first + positions, keys, positions < size - first)


@Kernel
def unpack_keys(keys, values, indices, count, BLOCK: tl.constexpr):
    positions = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    block = tl.load(keys + positions, positions < count, 0)
    tl.store(values + positions, unpack_values(block), positions < count)
    tl.store(indices + positions, unpack_indices(block), positions < count)
