"""Orthogonalizing many small float64 matrices in place. cuSOLVER would take them one at a time.

A tile is (entries of a vector, lanes), with the lanes spread over a warp, so most of an inner
product stays within a thread. Vectors pass through memory, and a barrier follows each store.
"""

import triton
import triton.language as tl

from slicewise.backends.cuda.jit import Kernel

_MAX_SWEEPS = tl.constexpr(40)
_MIN_SQUARED_COSINE = tl.constexpr(1e-29)  # below it, two columns are orthogonal to rounding


@triton.jit
def _load_tile(pointers, mask):
    """Load through one axis. With two, the one that a warp spans depends on Triton's version."""
    SIZE: tl.constexpr = mask.shape[0] * mask.shape[1]  # noqa: N806
    return tl.load(pointers.reshape(SIZE), mask.reshape(SIZE), 0).reshape(mask.shape)


@triton.jit
def _store_tile(pointers, tile, mask):
    SIZE: tl.constexpr = mask.shape[0] * mask.shape[1]  # noqa: N806
    tl.store(pointers.reshape(SIZE), tile.reshape(SIZE), mask.reshape(SIZE))


@Kernel
def orthogonalize_columns(matrices, count, size, LANES: tl.constexpr, BLOCK_ROWS: tl.constexpr):
    """One-sided Jacobi on (count, size, size) matrices. A lane rotates one pair of columns.

    The pairs follow a round-robin tournament. An orthogonal pair stays exactly as it is, so a
    matrix's result does not depend on the others in its program.
    """
    pair_count = (size + 1) // 2
    round_count, group_size = 2 * pair_count - 1, LANES // pair_count
    lanes, rows = tl.arange(0, LANES)[None, :], tl.arange(0, BLOCK_ROWS)[:, None]
    pairs, indices = lanes % pair_count, tl.program_id(0) * group_size + lanes // pair_count
    is_active = (lanes < group_size * pair_count) & (indices < count)
    entries = matrices + indices.to(tl.int64) * size * size + rows * size
    sweep = size * 0
    while sweep < _MAX_SWEEPS:
        has_rotated, round_index = tl.zeros([1, LANES], tl.int32), size * 0
        while round_index < round_count:
            first = (round_index + pairs) % round_count
            second = (round_index + round_count - pairs) % round_count
            second = tl.where(pairs == 0, round_count, second)
            mask = is_active & (second < size) & (rows < size)
            x, y = _load_tile(entries + first, mask), _load_tile(entries + second, mask)
            x_square, y_square = tl.sum(x * x, 0, keep_dims=True), tl.sum(y * y, 0, keep_dims=True)
            product = tl.sum(x * y, 0, keep_dims=True)
            rotates = product * product > x_square * y_square * _MIN_SQUARED_COSINE
            difference = y_square - x_square
            root = tl.sqrt(difference * difference + 4 * product * product)
            divisor = tl.where(difference < 0, difference - root, difference + root)
            tangent = 2 * product / tl.where(rotates, divisor, 1)
            cosine = 1 / tl.sqrt(1 + tangent * tangent)
            sine = cosine * tangent
            _store_tile(entries + first, cosine * x - sine * y, mask & rotates)
            _store_tile(entries + second, sine * x + cosine * y, mask & rotates)
            tl.debug_barrier()
            has_rotated |= rotates.to(tl.int32)
            round_index += 1
        sweep = tl.where(tl.max(has_rotated) > 0, sweep + 1, _MAX_SWEEPS)


@Kernel
def orthonormalize_rows(
    matrices, weights, output, basis_count, factor_count, size,
    LANES: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Modified Gram-Schmidt on (basis_count, size, size, factor_count) matrices, one per lane.

    `output`, (basis_count, factor_count), is Σ weight · log pivot, where a pivot is the squared
    norm of a row's residual, and `weights` is (basis_count, size).
    """
    indices = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)[None, :]
    columns, is_active = tl.arange(0, BLOCK_COLUMNS)[:, None], indices // factor_count < basis_count
    bases, mask = indices // factor_count, is_active & (columns < size)
    row_stride = size.to(tl.int64) * factor_count
    entries = matrices + bases * size * row_stride + indices % factor_count
    entries += columns.to(tl.int64) * factor_count
    total, row = tl.zeros([1, LANES], tl.float64), size * 0
    while row < size:
        vector, previous_row = _load_tile(entries + row * row_stride, mask), size * 0
        while previous_row < row:
            unit_row = _load_tile(entries + previous_row * row_stride, mask)
            vector -= tl.sum(vector * unit_row, 0, keep_dims=True) * unit_row
            previous_row += 1
        pivot = tl.sum(vector * vector, 0, keep_dims=True) + 1e-300
        _store_tile(entries + row * row_stride, vector * (1 / tl.sqrt(pivot)), mask)
        tl.debug_barrier()
        total += tl.load(weights + bases * size + row, is_active, 0) * tl.log(pivot)
        row += 1
    tl.store(output + indices, total, is_active)
