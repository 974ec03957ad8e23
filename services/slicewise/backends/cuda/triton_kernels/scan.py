"""Prefix sums along the sorted order of each measure.

Arrays are (slices, points), with the measures stacked. A program takes one slice of one measure.
"""

import triton
import triton.language as tl
from torch import Tensor

from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.layout import Layout


def launch_scan(kernel: Kernel, layout: Layout, slice_count: int, *arrays: Tensor) -> None:
    """A program scans a whole measure, so a long measure gets a wide one."""
    block, warps = (4096, 16) if layout.total > 1024 * layout.count else (1024, 4)
    kernel(slice_count * layout.count, *arrays, layout.starts, layout.count, block, num_warps=warps)


@triton.jit
def _locate_segment(starts, measure_count):
    """The index of its measure's first point, that point's offset in the arrays, and its size."""
    row, measure = tl.program_id(0).to(tl.int64) // measure_count, tl.program_id(0) % measure_count
    first = tl.load(starts + measure)
    size = tl.load(starts + measure + 1) - first
    return first, row * tl.load(starts + measure_count) + first, size


@Kernel
def accumulate_weights(weights, totals, order, cdf, starts, measure_count, BLOCK: tl.constexpr):
    """`weights` are fixed-point integers, so the last entry of `cdf` is exactly 1.

    `cdf` is clamped to [0, 1], so that later kernels terminate on weights not yet validated.
    """
    first, offset, size = _locate_segment(starts, measure_count)
    total = tl.maximum(tl.load(totals + tl.program_id(0) % measure_count), 1).to(tl.float64)
    start, carry = size * 0, size * 0
    while start < size:
        ranks = start + tl.arange(0, BLOCK)
        mask = ranks < size
        block = tl.load(weights + first + tl.load(order + offset + ranks, mask, 0), mask, 0)
        sums = (carry + tl.cumsum(block, 0)).to(tl.float64)
        tl.store(cdf + offset + ranks, tl.minimum(tl.maximum(sums / total, 0), 1), mask)
        start, carry = start + BLOCK, carry + tl.sum(block, 0)


@Kernel
def accumulate_potentials(
    increments, order, potentials, starts, measure_count, BLOCK: tl.constexpr
):
    """Prefix sums over ranks, stored in the original order of the points."""
    _, offset, size = _locate_segment(starts, measure_count)
    start, carry = size * 0, (size * 0).to(tl.float64)
    while start < size:
        ranks = start + tl.arange(0, BLOCK)
        mask = ranks < size
        block = tl.load(increments + offset + ranks, mask, 0)
        indices = tl.load(order + offset + ranks, mask, 0)
        tl.store(potentials + offset + indices, carry + tl.cumsum(block, 0), mask)
        start, carry = start + BLOCK, carry + tl.sum(block, 0)
