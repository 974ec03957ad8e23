"""Groups each lane of a long panel into ascending buckets, by a counting sort.

Afterwards every value is near its sorted position, so `bitonic_sort.sort_rows` only has short
merges left. The buckets decide how fast that sort is, and never whether it is correct.

A counting sort moves one value at a time, so a lane must be contiguous to stay in the cache. The
panel is therefore transposed in place, in *tiles* of `TILE_ROWS` rows.
"""

from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    allocate_on_stack,
    convert,
    get_pointer,
    load,
    minimum,
    reinterpret,
    store,
    transpose_block,
)

TILE_ROWS = 512
TILE_SIZE = TILE_ROWS * LANES

# Buckets are uniform within one spread of the center. Each further octave of the distance has as
# many, so that heavy tails do not push most values into a few buckets.
_OCTAVE_COUNT = 4
_BUCKET_SIZE = 32
_MAX_OCTAVE_BITS = 12  # with more buckets, the cache holds too few of the open ones
_MAX_MAGNITUDE = 2.0**_OCTAVE_COUNT * (1 - 2.0**-20)
_FLOAT32_ONE_BITS = int(np.float32(1).view(np.int32))
MAX_BUCKET_COUNT = 2 * _OCTAVE_COUNT << _MAX_OCTAVE_BITS


class TiledArray(NamedTuple):
    """A panel's memory while it is transposed."""

    panel: Any
    last_tile: Any  # stands in for an incomplete tile, which cannot be transposed in place
    n: int


class BucketMap(NamedTuple):
    """The monotone map from one lane's values to its buckets."""

    center: float
    inverse_spread: float
    octave_bits: int


@inline
def choose_octave_bits(n: int) -> int:
    """Return the resolution at which a central bucket holds about `_BUCKET_SIZE` values."""
    bits = 1
    while bits < _MAX_OCTAVE_BITS and _BUCKET_SIZE << bits < n:
        bits += 1
    return bits


@inline
def get_segment(array: TiledArray, start: int, lane: int) -> Any:
    """Return a lane's part of the tile at row `start`. Rotating them uses every cache set."""
    is_complete = start + TILE_ROWS <= array.n
    tile = get_pointer(array.panel, start * LANES) if is_complete else array.last_tile
    return get_pointer(tile, ((lane + start // TILE_ROWS) & (LANES - 1)) * TILE_ROWS)


@inline
def _get_segments(array: TiledArray, start: int) -> Any:
    """Return the tile's memory, and the rotation of its segments."""
    rotation = start // TILE_ROWS
    return get_segment(array, start, -rotation), rotation


@routine
def transpose_tile(array: TiledArray, start: int, is_inverse: bool) -> None:
    """Turn the rows of the tile at `start` into segments, or the reverse."""
    rows, row_count = get_pointer(array.panel, start * LANES), min(TILE_ROWS, array.n - start)
    copy = allocate_on_stack(rows, TILE_SIZE)
    tile, rotation = _get_segments(array, start)
    if not is_inverse:
        _copy_vectors(rows, copy, row_count * LANES)
    for row in range(0, row_count, LANES):
        block, columns = get_pointer(copy, row * LANES), get_pointer(tile, row)
        if is_inverse:
            transpose_block(columns, TILE_ROWS, rotation, block, LANES, 0)
        else:
            transpose_block(block, LANES, 0, columns, TILE_ROWS, rotation)
    if is_inverse:
        _copy_vectors(copy, rows, row_count * LANES)


@inline
def _copy_vectors(source: Any, target: Any, size: int) -> None:
    for k in range(0, size, LANES):
        store(target, k, load(source, k))


@inline
def _compute_buckets(segment: Any, size: int, bucket_map: BucketMap, buckets: Any) -> None:
    center, inverse_spread, octave_bits = bucket_map
    for k in range(0, size, LANES):
        distance = convert((load(segment, k) - center) * inverse_spread, np.float32)
        # A float's bits approximate its logarithm. minimum() also replaces a NaN.
        bits = reinterpret(minimum(absolute(distance) + 1, _MAX_MAGNITUDE), np.int32)
        magnitude = (bits - _FLOAT32_ONE_BITS) >> (23 - octave_bits)
        signed = magnitude ^ (reinterpret(distance, np.int32) >> 31)
        store(buckets, k, signed + (_OCTAVE_COUNT << octave_bits))


@routine
def partition_lane(
    values: TiledArray, order: Any, lane: int, bucket_map: BucketMap, scratch: Any
) -> None:
    """Permute a transposed lane. `order`, a `TiledArray` or None, receives the original rows.

    `scratch` holds `MAX_BUCKET_COUNT` + 2 * (n + LANES) values.
    """
    n, bucket_count = values.n, 2 * _OCTAVE_COUNT << bucket_map.octave_bits
    cursors, entries = reinterpret(scratch, np.uint32), get_pointer(scratch, bucket_count)
    buckets = allocate_on_stack(np.int32, TILE_ROWS)
    for bucket in range(bucket_count):
        cursors[bucket] = 0
    for start in range(0, n, TILE_ROWS):
        size = min(TILE_ROWS, n - start)
        _compute_buckets(get_segment(values, start, lane), size, bucket_map, buckets)
        for k in range(size):
            cursors[buckets[k]] += 1
    total = 0
    for bucket in range(bucket_count):
        cursors[bucket], total = total, total + cursors[bucket]
    for start in range(0, n, TILE_ROWS):
        segment, size = get_segment(values, start, lane), min(TILE_ROWS, n - start)
        _compute_buckets(segment, size, bucket_map, buckets)
        # In one loop, each load of a cursor would wait for the address of the previous store.
        for k in range(size):
            bucket = buckets[k]
            buckets[k], cursors[bucket] = cursors[bucket], cursors[bucket] + 1
        for k in range(size):
            position = np.int64(buckets[k])
            if order is None:
                entries[position] = segment[k]
            else:  # side by side, so that they share a cache miss
                entries[2 * position] = segment[k]
                reinterpret(get_pointer(entries, 2 * position + 1), np.int32)[0] = start + k
    for start in range(0, n, TILE_ROWS):
        segment, size = get_segment(values, start, lane), min(TILE_ROWS, n - start)
        if order is None:
            _copy_vectors(get_pointer(entries, start), segment, size)
        else:
            pairs, rows = get_pointer(entries, 2 * start), get_segment(order, start, lane)
            for k in range(size):
                segment[k] = pairs[2 * k]
                rows[k] = reinterpret(get_pointer(pairs, 2 * k + 1), np.int32)[0]
