"""Sorts a panel of coordinates, with or without the permutation.

Float32 values go through the network as integers, whose minimum is faster. That is the fastest sort
at every length. With float64 values or a permutation the network is three times as slow, so those
are first brought near their positions: by packed keys if they are few, and else by a partition.
"""

from typing import Any

import numpy as np

from slicewise.backends.cpu.bitonic_sort import MAX_KEY, sort_rows, try_sort_locally
from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.packed_keys import sort_by_packed_keys
from slicewise.backends.cpu.partition import (
    MAX_BUCKET_COUNT,
    TILE_ROWS,
    TILE_SIZE,
    BucketMap,
    TiledArray,
    choose_octave_bits,
    partition_lane,
    transpose_tile,
)
from slicewise.backends.cpu.simd import (
    LANES,
    allocate_on_stack,
    as_sort_keys,
    is_float32,
    load,
    reinterpret,
    store,
)

_MAX_PACKED_ROWS = 1 << 15  # a longer index leaves too few of 32 bits for the code beside it
_MIN_PARTITIONED_FLOAT64_ROWS = 1 << 13

_SAMPLE_ROWS = 64
_SAMPLE_SIZE = (_SAMPLE_ROWS + 1) * LANES
_SPREAD_RANKS = (9, 54)  # in the sample: about one standard deviation from a normal's mean


def get_scratch_size(n: int, with_order: bool) -> int:
    """Return how many values of scratch memory a sort of up to n rows needs."""
    packed_size = LANES * min(n, _MAX_PACKED_ROWS) if with_order else 0
    partition_size = MAX_BUCKET_COUNT + 2 * (n + LANES) if n >= _MIN_PARTITIONED_FLOAT64_ROWS else 0
    return max(packed_size, partition_size)


@inline
def _flip_negatives(values: Any, start: int, stop: int) -> None:
    """Map float32 bits to integers in the same order. The map is its own inverse."""
    if is_float32(values):
        keys = reinterpret(values, np.int32)
        for row in range(start * LANES, stop * LANES, LANES):
            bits = load(keys, row)
            store(keys, row, bits ^ ((bits >> 31) & MAX_KEY))


@routine
def _sort_range(values: Any, order: Any, start: int, stop: int, n: int) -> None:
    """See `sort_rows`. Until the last range, the sorted rows hold keys instead of values."""
    keys = as_sort_keys(values)
    store(keys, n * LANES, MAX_KEY if is_float32(values) else np.inf)
    for first in range(start, stop, TILE_ROWS):  # so that the flipped rows are in the cache
        _flip_negatives(values, first, min(first + TILE_ROWS, stop))
        sort_rows(keys, order, first, min(first + TILE_ROWS, stop), n)
    if stop == n:
        _flip_negatives(values, 0, n)


@inline
def _partition_and_sort(values: Any, order: Any, n: int, scratch: Any) -> None:
    sample = allocate_on_stack(values, _SAMPLE_SIZE)
    for row in range(_SAMPLE_ROWS):
        store(sample, row * LANES, load(values, (2 * row + 1) * n // (2 * _SAMPLE_ROWS) * LANES))
    _sort_range(sample, None, 0, _SAMPLE_ROWS, _SAMPLE_ROWS)
    tiled_values = TiledArray(values, allocate_on_stack(values, TILE_SIZE), n)
    for start in range(0, n, TILE_ROWS):
        transpose_tile(tiled_values, start, False)
    if order is not None:
        tiled_order = TiledArray(order, allocate_on_stack(order, TILE_SIZE), n)
    for lane in range(LANES):
        low, high = sample[_SPREAD_RANKS[0] * LANES + lane], sample[_SPREAD_RANKS[1] * LANES + lane]
        if low == high:  # most values are equal
            low, high = sample[lane], sample[(_SAMPLE_ROWS - 1) * LANES + lane]
        bucket_map = BucketMap(
            low / 2 + high / 2, 1 / max(high - low, 1e-37), choose_octave_bits(n)
        )
        if order is None:
            partition_lane(tiled_values, None, lane, bucket_map, scratch)
        else:
            partition_lane(tiled_values, tiled_order, lane, bucket_map, scratch)
    for start in range(0, n, TILE_ROWS):
        transpose_tile(tiled_values, start, True)
        if order is not None:
            transpose_tile(tiled_order, start, True)
        _sort_range(values, order, start, min(start + TILE_ROWS, n), n)


@routine
def sort_values(values: Any, n: int, scratch: Any) -> None:
    """Sort n rows in place. The padding row after them is overwritten."""
    if is_float32(values) or n < _MIN_PARTITIONED_FLOAT64_ROWS:
        _sort_range(values, None, 0, n, n)
    else:
        _partition_and_sort(values, None, n, scratch)


@routine
def sort_with_order(values: Any, order: Any, n: int, scratch: Any) -> None:
    """Like `sort_values`, and write each value's original row into `order`."""
    if n > _MAX_PACKED_ROWS:
        _partition_and_sort(values, order, n, scratch)
        return
    sort_by_packed_keys(values, order, n, scratch)
    store(values, n * LANES, np.inf)
    if not try_sort_locally(values, order, n):
        _sort_range(values, order, 0, n, n)
