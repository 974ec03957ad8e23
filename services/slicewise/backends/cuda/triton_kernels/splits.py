"""Splits of one pooled measure. Partitioning its sorted values leaves both subsets sorted.

`values` is (slices, size). `labels` is (words, slices, size), in the order of `values`, with one
bit for each of `split_count` splits, which is even. A task is one slice of two consecutive splits.
A partition is a row with the `unmarked_count` unmarked values, and then the marked ones.
"""

import triton
import triton.language as tl

from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.cuda.triton_kernels.arithmetic import (
    decode_float64,
    raise_to_power,
    take_root,
)

WORD_BITS = 32
_WORD_BITS = tl.constexpr(WORD_BITS)
_MIN_UNIT = tl.constexpr(2.0**-1000)


@triton.jit
def _partition_values(
    values, labels, slice_count, size, unmarked_count, split_count, task, partitions,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Write two rows. Their counts share one integer, so that one scan gives both."""
    row, split = (2 * task // split_count).to(tl.int64), 2 * task % split_count
    values += row * size
    labels += (split // _WORD_BITS * slice_count + row) * size
    start, first_carry, second_carry = size * 0, size * 0, size * 0
    while start < size:
        ranks = start + tl.arange(0, BLOCK)
        mask = ranks < size
        block = tl.load(values + ranks, mask, 0)
        bits = tl.load(labels + ranks, mask, 0) >> split % _WORD_BITS
        flags = (bits & 1) | (bits & 2) << 15
        counts, total = tl.cumsum(flags, 0) - flags, tl.sum(flags, 0)
        first, second = first_carry + (counts & 0xFFFF), second_carry + (counts >> 16)
        first = tl.where(bits & 1 != 0, unmarked_count + first, ranks - first)
        second = tl.where(bits & 2 != 0, unmarked_count + second, ranks - second)
        tl.store(partitions + first, block, mask)
        tl.store(partitions + size + second, block, mask)
        first_carry, second_carry = first_carry + (total & 0xFFFF), second_carry + (total >> 16)
        start += BLOCK


@Kernel
def partition_splits(
    values, labels, slice_count, size, unmarked_count, split_count, partitions, BLOCK: tl.constexpr
):
    """`partitions` is (slices, splits, size). A program takes one task."""
    task = tl.program_id(0)
    _partition_values(
        values, labels, slice_count, size, unmarked_count, split_count, task,
        partitions + task.to(tl.int64) * 2 * size, BLOCK,
    )  # fmt: skip


@triton.jit
def _load_displacements(
    larger, smaller, partners, fractions, ranks, mask, EQUAL_SIZES: tl.constexpr
):
    """Each point's distance to its first and its second partner, and the first one's fraction."""
    value = tl.load(larger + ranks, mask, 0).to(tl.float64)
    partner = ranks if EQUAL_SIZES else tl.load(partners + ranks, mask, 0)
    first = tl.abs(value - tl.load(smaller + partner, mask, 0).to(tl.float64))
    if EQUAL_SIZES:
        fraction, second = 1, first
    else:
        fraction = tl.load(fractions + ranks, mask, 1)
        following = tl.load(smaller + partner + (fraction < 1).to(tl.int32), mask, 0)
        second = tl.abs(value - following.to(tl.float64))
    return first, second, fraction


@triton.jit
def _compute_distance(
    larger, smaller, count, partners, fractions, p,
    EQUAL_SIZES: tl.constexpr, SCALED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    unit = p / p
    if SCALED:  # in the unit of the largest displacement, no power overflows
        max_displacements, start = tl.full([BLOCK], _MIN_UNIT, tl.float64), count * 0
        while start < count:
            ranks = start + tl.arange(0, BLOCK)
            first, second, _ = _load_displacements(
                larger, smaller, partners, fractions, ranks, ranks < count, EQUAL_SIZES
            )
            max_displacements, start = (
                tl.maximum(max_displacements, tl.maximum(first, second)),
                start + BLOCK,
            )
        unit = tl.max(max_displacements, 0)
    costs, start, scale = tl.zeros([BLOCK], tl.float64), count * 0, 1 / unit
    while start < count:
        ranks = start + tl.arange(0, BLOCK)
        first, second, fraction = _load_displacements(
            larger, smaller, partners, fractions, ranks, ranks < count, EQUAL_SIZES
        )
        costs += fraction * raise_to_power(first * scale, p)
        if not EQUAL_SIZES:
            costs += (1 - fraction) * raise_to_power(second * scale, p)
        start += BLOCK
    return unit * take_root(tl.sum(costs, 0) / count, p)


@Kernel
def compare_splits(
    values, labels, slice_count, size, unmarked_count, split_count, scratch, partners, fractions,
    p_bits, distances, EQUAL_SIZES: tl.constexpr, SCALED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """`distances` is (slices, splits): W_p between the two subsets, on the line.

    A program takes many tasks and reuses its two rows of `scratch`, which stay in the L2 cache.
    Point i of the larger subset sends `fractions[i]` of its mass to point `partners[i]` of the
    smaller, and the rest to the next. Without SCALED, powers of displacements must fit in float64.
    """
    task, p = tl.program_id(0), decode_float64(p_bits)
    scratch += task.to(tl.int64) * 2 * size
    count = tl.maximum(unmarked_count, size - unmarked_count)
    larger_start = tl.where(count == unmarked_count, 0, unmarked_count)
    while 2 * task < slice_count * split_count:
        _partition_values(
            values, labels, slice_count, size, unmarked_count, split_count, task, scratch, BLOCK
        )
        tl.debug_barrier()
        for split in tl.static_range(2):
            row = scratch + split * size
            distance = _compute_distance(
                row + larger_start, row + unmarked_count - larger_start, count, partners, fractions,
                p, EQUAL_SIZES, SCALED, BLOCK,
            )  # fmt: skip
            tl.store(distances + 2 * task + split, distance)
        tl.debug_barrier()
        task += tl.num_programs(0)
