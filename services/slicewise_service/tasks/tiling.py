"""Partitions a round of the estimator into tiles: blocks of pairs and ranges of directions.

Partitioning the measures sorts each of them more than once. Partitioning the directions repeats no
sort, but every range has a result for every pair. The partition depends only on the request, never
on the workers, so the result does too.
"""

import math
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from slicewise.sliced import get_max_table_pairs
from slicewise_service.cost_model.comparisons import ComparisonCostModel

TILE_SECONDS = 0.5
MAX_TILE_COUNT = 1000  # approximate; longer jobs get longer tiles
_MAX_OVERHEAD_RATIO = 1.15  # the total time of all tiles, divided by the time without tiling
_MAX_SETUP_FRACTION = 0.2
_MAX_BATCH_BYTES = 256 << 20  # of stored tile outputs, unless one range of directions has more


class Tile(NamedTuple):
    rows: range
    columns: range
    directions: range


class TileBatch(NamedTuple):
    """Tiles that can run in parallel. Each list holds the boundaries of consecutive ranges."""

    rows: list[int]
    columns: list[int] | None  # None if x is compared with itself: only upper blocks are computed
    directions: list[int]

    def list_blocks(self) -> list[tuple[range, range]]:
        blocks = product(_list_ranges(self.rows), _list_ranges(self.columns or self.rows))
        return [
            (rows, columns)
            for rows, columns in blocks
            if self.columns or rows.start <= columns.start
        ]

    def list_tiles(self) -> list[Tile]:
        blocks, direction_ranges = self.list_blocks(), _list_ranges(self.directions)
        return [Tile(*block, directions) for directions in direction_ranges for block in blocks]


class _Partition(NamedTuple):
    """The number of ranges along each axis."""

    rows: int
    columns: int
    directions: int


def _list_ranges(boundaries: list[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(boundaries)]


def stores_slice_table(cost_model: ComparisonCostModel, count: int) -> bool:
    """Whether tiles store their slices, so that errors are estimated from all of them at once.

    Otherwise each tile covers all `count` directions, and estimates the errors of its own block.
    """
    is_small = cost_model.pair_count <= get_max_table_pairs(count)
    return cost_model.estimator.estimates_sampling_error and is_small


def plan_next_batch(cost_model: ComparisonCostModel, count: int, completed_count: int) -> TileBatch:
    """Return the tiles to run after `completed_count` of a round's `count` directions."""
    # Threads divide the directions of a pair among themselves, so its tile needs enough of them.
    needs_large_chunks = cost_model.pair_count == 1 or cost_model.estimator.estimates_sampling_error
    chunk_size, remaining_count = 64 if needs_large_chunks else 8, count - completed_count
    chunk_count = -(-remaining_count // chunk_size)
    partition = _choose_partition(cost_model, count, remaining_count, chunk_count)
    boundaries = [
        min(count, completed_count + chunk_size * (chunk_count * index // partition.directions))
        for index in range(partition.directions + 1)
    ]
    max_range_count = max(1, _MAX_BATCH_BYTES // (8 * cost_model.output_value_count))
    return TileBatch(
        _balance_boundaries(cost_model.x.sizes, partition.rows),
        cost_model.y and _balance_boundaries(cost_model.y.sizes, partition.columns),
        boundaries[: max_range_count + 1],
    )


def _choose_partition(
    cost_model: ComparisonCostModel, count: int, remaining_count: int, chunk_count: int
) -> _Partition:
    """Refine the partition along the cheapest axis until its tiles are short enough."""
    x, y = cost_model.x, cost_model.y
    if stores_slice_table(cost_model, count):
        limits = _Partition(1, 1, chunk_count)
    else:
        max_ranges = 1 if cost_model.estimator.estimates_sampling_error else chunk_count
        max_ranges = 1 if cost_model.band_count > 1 else max_ranges
        limits = _Partition(len(x.sizes), len((y or x).sizes), max_ranges)

    def estimate_seconds(partition: _Partition) -> float:
        return cost_model.estimate_slicing_seconds(remaining_count, *partition)

    band_count = cost_model.band_count
    partition = _Partition(band_count, 1 if y else band_count, 1)
    untiled_seconds = estimate_seconds(partition)
    # A worker that switches from another job must first load the input and sample the directions.
    setup_seconds = (
        cost_model.estimate_sampling_seconds(count)
        + cost_model.feature_seconds
        + 1e-8 * cost_model.input_value_count
    )
    target_seconds = max(
        TILE_SECONDS, untiled_seconds / MAX_TILE_COUNT, setup_seconds / _MAX_SETUP_FRACTION
    )
    while True:
        rows, columns, directions = partition
        block_count = rows * columns if y else max(1, rows * rows / 2)
        if estimate_seconds(partition) <= target_seconds * block_count * directions:
            return partition
        finer = _Partition._make(
            min(math.ceil(1.3 * size), limit) for size, limit in zip(partition, limits, strict=True)
        )
        candidates = [
            _Partition(rows, columns, finer.directions),
            _Partition(finer.rows, columns if y else finer.rows, directions),
            *([_Partition(rows, finer.columns, directions)] if y else []),
        ]
        candidates = [
            candidate
            for candidate in candidates
            if candidate != partition
            and estimate_seconds(candidate) <= _MAX_OVERHEAD_RATIO * untiled_seconds
        ]
        if not candidates:
            return partition
        partition = min(candidates, key=estimate_seconds)


def _balance_boundaries(sizes: list[int], range_count: int) -> list[int]:
    """Split measures into ranges of about equal cost. A pair costs the sum of its two sizes."""
    cumulative_cost = np.cumsum(np.add(sizes, np.mean(sizes)))
    targets = cumulative_cost[-1] * (np.arange(1, range_count) - 1e-9) / range_count
    boundaries = np.searchsorted(cumulative_cost, targets) + 1
    return sorted({0, *boundaries.tolist(), len(sizes)})
