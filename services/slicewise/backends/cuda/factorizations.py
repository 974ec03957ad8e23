"""Factorizations of many small matrices on a GPU, equivalent to those of `cpu.matrices`."""

from collections.abc import Iterator

import torch
from torch import Tensor

from slicewise.backends.cuda.triton_kernels import factorizations as factorization_kernels
from slicewise.backends.devices import get_block_entries

_MIN_BLOCK = 8
_THREAD_ENTRIES = 16  # of a vector, in one thread's registers


def _get_tile(size: int, min_lane_count: int) -> tuple[int, int, int]:
    """Return the lane count, the padded length of a vector, and the warp count."""
    lane_count, block = max(min_lane_count, 32), max(1 << (size - 1).bit_length(), _MIN_BLOCK)
    return lane_count, block, max(1, lane_count * block // (32 * _THREAD_ENTRIES))


def orthogonalize_columns(factors: Tensor) -> Tensor:
    """Return C V with orthogonal columns, for (n, d, d) float64 C of about unit size."""
    columns, (count, size, _) = factors.clone(memory_format=torch.contiguous_format), factors.shape
    pair_count = (size + 1) // 2
    lane_count, block, warp_count = _get_tile(size, 1 << (pair_count - 1).bit_length())
    factorization_kernels.orthogonalize_columns(
        -(-count // (lane_count // pair_count)),
        *(columns, count, size, lane_count, block),
        num_warps=warp_count,
    )
    return columns


def _orthonormalize_in_blocks(
    factors: Tensor, bases: Tensor, weights: Tensor, output: Tensor
) -> Iterator[tuple[slice, Tensor]]:
    """Fill `output`. For each block of bases P, yield PᵀC orthonormalized, as (l · d, d, n)."""
    count, size, _ = factors.shape
    transposed, weights = bases.double().mT.contiguous(), weights.double().contiguous()
    stacked = factors.double().permute(1, 2, 0).reshape(size, -1)
    lane_count, block, warp_count = _get_tile(size, 1)
    block_size = max(1, get_block_entries(factors.device) // factors.numel())
    for start in range(0, len(bases), block_size):
        span = slice(start, start + block_size)
        rows = transposed[span].flatten(0, 1) @ stacked
        basis_count = len(rows) // size
        factorization_kernels.orthonormalize_rows(
            -(-basis_count * count // lane_count),
            *(rows, weights[span], output[span], basis_count, count, size, lane_count, block),
            num_warps=warp_count,
        )
        yield span, rows.view(-1, size, count)


def compute_log_pivots(factors: Tensor, bases: Tensor, weights: Tensor) -> Tensor:
    """See `Backend.compute_log_pivots`. It computes in float64."""
    output = factors.new_empty((len(bases), len(factors)), dtype=torch.float64)
    for _, rows in _orthonormalize_in_blocks(factors, bases, weights, output):
        del rows  # before the next block is allocated
    return output


def compute_pivot_moments(
    factors: Tensor, bases: Tensor, weights: Tensor, grad_output: Tensor
) -> Tensor:
    """See `LogPivotKernels.compute_moments`."""
    moments = factors.new_zeros(factors.shape, dtype=torch.float64)
    scratch = moments.new_empty(grad_output.shape)
    for span, rows in _orthonormalize_in_blocks(factors, bases, weights, scratch):
        scales = (weights[span].double() * grad_output[span].T[..., None]).flatten(1)
        unit_rows = rows.permute(2, 0, 1).contiguous()
        moments.baddbmm_(unit_rows.mT, unit_rows * scales[..., None])
    return moments
