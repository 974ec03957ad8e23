"""Distances between many splits of one pooled point cloud, from one sort of each slice."""

from typing import Any

import numpy as np
import torch

from slicewise.backends.cpu.buffers import allocate_aligned
from slicewise.backends.cpu.jit import kernel
from slicewise.backends.cpu.pairwise import (
    EMPTY_3D,
    CostOutputs,
    GradientOutputs,
    Tile,
    allocate_scratch,
    compare_slices,
)
from slicewise.backends.cpu.simd import LANES, allocate_on_stack, get_pointer, load, store
from slicewise.backends.cpu.slice_sorter import create_sorter
from slicewise.backends.cpu.slices import CDF_SENTINEL, SortedPanels
from slicewise.backends.cpu.threads import run_tasks
from slicewise.backends.interface import Problem, compute_power_mean

_CACHE_BYTES = 512 << 10
_CHUNK_SIZE = 64 * LANES


@kernel
def sample_splits(uniforms: Any, marked_count: int, labels: Any) -> None:
    """Mark a uniformly random subset of `marked_count` entries in each row of `labels`.

    `uniforms` has one sample from [0, 1) for each entry.
    """
    size = labels.shape[1]
    for row in range(len(labels)):
        remaining_count = marked_count
        for k in range(size):
            is_marked = int(uniforms[row, k] * (size - k)) < remaining_count
            labels[row, k], remaining_count = is_marked, remaining_count - is_marked


@kernel
def _partition_sorted_values(
    pooled: SortedPanels,
    labels: Any,
    split_range: tuple[int, int],
    sorted_labels: Any,
    splits: SortedPanels,
) -> None:
    """Partition the sorted values into two sorted measures, for each split in `split_range`.

    `labels` has one bit for each split. A branch on it would be unpredictable, so it becomes a
    mask. Ranges must come in order, because `sorted_labels` keeps eight splits' bits between calls.
    """
    width, size = pooled.width, labels.shape[1] * pooled.width
    values, order = get_pointer(pooled.values, 0), get_pointer(pooled.order, 0)
    second_start = (splits.starts[1] + 1) * width
    destinations = allocate_on_stack(np.int32, _CHUNK_SIZE)
    for split in range(split_range[0], split_range[1]):
        if split % 8 == 0:
            label = get_pointer(labels, split // 8 * labels.shape[1])
            for k in range(size):
                get_pointer(sorted_labels, k)[0] = label[order[k]]
        out = get_pointer(splits.values, (split - split_range[0]) * splits.values.shape[1])
        shift = 31 - split % 8
        if width == 1:
            i, j = 0, second_start
            for k in range(size):
                mask = -(sorted_labels[k] >> split % 8 & 1)
                out[i ^ ((i ^ j) & mask)] = values[k]
                i, j = i + 1 + mask, j - mask
            continue
        for lane in range(LANES):
            destinations[lane] = lane
        first_cursor = load(destinations, 0)
        second_cursor = first_cursor + second_start
        for start in range(0, size, _CHUNK_SIZE):
            count = min(_CHUNK_SIZE, size - start)
            for k in range(0, count, LANES):
                masks = (load(sorted_labels, start + k) << shift) >> 31
                store(destinations, k, first_cursor ^ ((first_cursor ^ second_cursor) & masks))
                first_cursor = first_cursor + (LANES ^ (masks & LANES))
                second_cursor = second_cursor + (masks & LANES)
            for k in range(count):
                out[destinations[k]] = values[start + k]


def compute_split_distances(problem: Problem, labels: np.ndarray) -> np.ndarray:
    """Return, for each row of `labels`, the distance between x's marked and unmarked points."""
    sorter = create_sorter(problem, problem.x, with_order=True)
    width, row_count, direction_count = sorter.width, sorter.row_count, len(problem.directions)
    starts = np.array([0, row_count - np.count_nonzero(labels[0]), row_count])
    batch_size = max(1, min(len(labels), _CACHE_BYTES // (row_count * width * 4)))
    shape, uses_cdf = (batch_size, (row_count + 2) * width), problem.circular or width == 1
    cdf = np.zeros((0, 0))
    if uses_cdf:
        cdf_steps = [[*(np.arange(1, n) / n), CDF_SENTINEL, 0] for n in np.diff(starts)]
        cdf = np.tile(np.concatenate(cdf_steps).repeat(width), (batch_size, 1))
    bits = np.packbits(labels, 0, bitorder="little")
    no_gradient = GradientOutputs(np.empty((0, 0), sorter.dtype), np.empty((0, 0)))
    slice_distances = np.empty((-(-direction_count // LANES), len(labels), LANES))

    def process_panel(panel: int, _: int) -> None:
        pooled = sorter.allocate_panels(1)
        sorter.fill_panels(pooled, problem.host_directions[panel * LANES :][:LANES], range(1))
        # Each split is stored as a panel, so that one call compares all of them.
        splits = pooled._replace(
            values=allocate_aligned(shape, sorter.dtype),
            cdf=cdf,
            projected_centers=np.zeros((batch_size, 2, LANES)),
            starts=starts,
        )
        sorted_labels = allocate_aligned((row_count * width,), np.int32)
        scratch = allocate_scratch(splits, splits, problem.circular)
        table = np.zeros((2, 2, len(labels) * LANES))
        for first in range(0, len(labels), batch_size):
            split_range = range(first, min(first + batch_size, len(labels)))
            _partition_sorted_values(
                pooled, bits, (split_range.start, split_range.stop), sorted_labels, splits
            )
            tile = Tile(0, 1, 1, 2, False, len(split_range) * LANES)
            costs = CostOutputs(EMPTY_3D, table, first * LANES)
            compare_slices(
                splits,
                splits,
                tile,
                False,
                problem.circular,
                problem.p,
                costs,
                EMPTY_3D,
                no_gradient,
                no_gradient,
                scratch,
            )
        slice_distances[panel] = table[0, 1].reshape(-1, LANES)

    thread_count = sorter.limit_thread_count(torch.get_num_threads())
    run_tasks(process_panel, range(len(slice_distances)), thread_count, problem.progress)
    return compute_power_mean(
        slice_distances.transpose(1, 0, 2).reshape(len(labels), -1)[:, :direction_count], problem.p
    )
