"""Block means of quantile functions, and distances within splits, on a GPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.slices import SliceSorter, build_uniform_slices
from slicewise.backends.cuda.transport import Transport
from slicewise.backends.cuda.triton_kernels import splits as split_kernels
from slicewise.backends.devices import copy_to_device
from slicewise.backends.interface import Problem
from slicewise.backends.layout import get_layout
from slicewise.backends.reference.transport_1d import compute_weighted_norm

_SPLIT_BLOCK, _SPLIT_WARPS = 1024, 8
_MAX_SPLIT_PROGRAMS = 396  # as many as an H100 runs at once


def iterate_direction_blocks(
    problem: Problem, entries_per_direction: int, max_entries: int
) -> Iterator[tuple[slice, Tensor]]:
    """Yield blocks of directions on the device, each with its indices, and report progress."""
    directions = copy_to_device(problem.directions, problem.x.points).contiguous()
    block_size = max(1, max_entries // entries_per_direction)
    for first in range(0, len(directions), block_size):
        indices = slice(first, first + block_size)
        yield indices, directions[indices]
        if problem.progress:
            problem.progress(min(1, indices.stop / len(directions)))


@torch.no_grad()
def compute_block_means(problem: Problem, block_count: int, max_entries: int) -> Tensor:
    """See `Backend.compute_block_means`.

    At p = 2, the gradient of a point at 0 that is matched to a block is minus the block's integral.
    """
    x = problem.x.to_stacked()
    sorter = SliceSorter(problem, x, x.points.new_zeros(x.points.shape[1], dtype=torch.float64))
    layout = get_layout(np.arange(len(x) + 1) * block_count, x.points)
    ones = sorter.point_weights.new_ones(len(x))
    means = ones.new_empty(len(x), len(problem.directions), block_count)
    for indices, block in iterate_direction_blocks(
        problem, len(x.points) + layout.total, max_entries
    ):
        v, order = sorter.sort(block, with_order=False), layout.ranks.int().repeat(len(block), 1)
        u, shifts = build_uniform_slices(layout, v.values.new_zeros(order.shape), order), None
        if problem.circular:
            shifts = (0.5 - v.layout.reduce((sorter.gather_weights(v) * v.values).T).T).contiguous()
        transport = Transport(u, v, 2, shifts)
        grad_coordinates, _ = replace(transport, is_paired=True).compute_gradients(
            ones, ones, (True, False)
        )
        means[:, indices] = grad_coordinates.view(-1, len(x), block_count).transpose(0, 1)
    means *= -block_count
    return means.sub_((layout.ranks[:block_count].double() + 0.5) / block_count * problem.circular)


@torch.no_grad()
def compute_split_distances(problem: Problem, labels: np.ndarray, max_entries: int) -> np.ndarray:
    """See `Backend.compute_split_distances`."""
    sorter, (split_count, size) = SliceSorter(problem, problem.x, None), labels.shape
    unmarked_count = size - int(np.count_nonzero(labels[0]))
    words = _pack_labels(copy_to_device(labels, sorter.points))
    # The kernels take splits two at a time. Only on the circle are all partitions held at once.
    even_count, word_bits = split_count + split_count % 2, split_kernels.WORD_BITS
    batch_words = max(1, max_entries // (size * (word_bits if problem.circular else 1)))
    entries_per_direction = size * len(words) * (word_bits if problem.circular else 1)
    distances = sorter.point_weights.new_empty(even_count, len(problem.directions))
    for indices, block in iterate_direction_blocks(problem, entries_per_direction, max_entries):
        pooled_slices = sorter.sort(block)
        for first in range(0, len(words), batch_words):
            batch = distances[first * word_bits : (first + batch_words) * word_bits, indices]
            sorted_labels = words[first : first + batch_words, pooled_slices.order].contiguous()
            arguments = pooled_slices.values, sorted_labels, unmarked_count, len(batch), problem.p
            if problem.circular:
                batch.copy_(_compare_on_circle(*arguments).T)
            else:
                batch.copy_(_compare_on_line(*arguments, max_entries).T)
    distances = compute_weighted_norm(distances[:split_count], 1 / distances.shape[1], problem.p)
    return distances.numpy(force=True)


def _pack_labels(labels: Tensor) -> Tensor:
    """Return (words, size) int32, with one bit per split, padded with the first split."""
    word_bits = split_kernels.WORD_BITS
    padded = torch.cat([labels, labels[:1].expand(-len(labels) % word_bits, -1)])
    shifts = torch.arange(word_bits, dtype=torch.int32, device=labels.device)[:, None]
    return (padded.view(-1, word_bits, labels.shape[1]).int() << shifts).sum(1, dtype=torch.int32)


def _compare_on_line(
    values: Tensor,
    labels: Tensor,
    unmarked_count: int,
    split_count: int,
    p: float,
    max_entries: int,
) -> Tensor:
    """Return the (slices, splits) W_p between the two subsets. See `triton_kernels.splits`."""
    slice_count, size = values.shape
    smaller_count, larger_count = sorted((unmarked_count, size - unmarked_count))
    distances = values.new_empty(slice_count, split_count, dtype=torch.float64)
    partners, fractions = labels, distances  # never read for equal sizes
    if smaller_count < larger_count:
        cdf = torch.arange(larger_count, device=values.device) * smaller_count
        partners = (cdf // larger_count).int()
        fractions = ((larger_count - cdf % larger_count).double() / smaller_count).clamp_(max=1)
    program_count = min(distances.numel() // 2, _MAX_SPLIT_PROGRAMS, max(1, max_entries // size))
    scratch = values.new_empty(program_count, 2, size)
    split_kernels.compare_splits(
        program_count,
        *(values, labels, slice_count, size, unmarked_count, split_count),
        *(scratch, partners, fractions, encode_float64(p), distances),
        *(smaller_count == larger_count, values.dtype == torch.float64 or p > 2, _SPLIT_BLOCK),
        num_warps=_SPLIT_WARPS,
    )
    return distances


def partition_splits(
    values: Tensor, labels: Tensor, unmarked_count: int, split_count: int
) -> Tensor:
    """Return (slices × splits, size) rows: the unmarked values, and then the marked ones."""
    slice_count, size = values.shape
    partitions = values.new_empty(slice_count * split_count, size)
    split_kernels.partition_splits(
        len(partitions) // 2,
        *(values, labels, slice_count, size, unmarked_count, split_count, partitions, _SPLIT_BLOCK),
        num_warps=_SPLIT_WARPS,
    )
    return partitions


def _compare_on_circle(
    values: Tensor, labels: Tensor, unmarked_count: int, split_count: int, p: float
) -> Tensor:
    """As `_compare_on_line`. Each slice of each split is solved as a slice of one pair."""
    partitions = partition_splits(values, labels, unmarked_count, split_count)
    u, v = (
        build_uniform_slices(
            get_layout(np.array([0, subset.shape[1]]), subset), subset.contiguous(), None
        )
        for subset in partitions.tensor_split([unmarked_count], 1)
    )
    transport = Transport.from_slices(u, v, p, circular=True)
    return transport.compute_distances().reshape(len(values), -1)
