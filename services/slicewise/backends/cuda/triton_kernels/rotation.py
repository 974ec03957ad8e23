"""A pseudo-random orthogonal map, applied to each row of a matrix."""

import triton.language as tl

from slicewise.backends.cuda.jit import Kernel


@Kernel
def rotate_rows(
    rows, output, call_count, key, row_count, width,
    REFLECTIONS: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Shifts the columns cyclically, flips their signs, and reflects in random hyperplanes.

    The map follows from `key` plus the integer at `call_count`. Reflections need
    `width` <= BLOCK_COLUMNS.
    """
    seed, column_blocks = key + tl.load(call_count), tl.cdiv(width, BLOCK_COLUMNS)
    columns = tl.program_id(0) % column_blocks * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    indices = tl.program_id(0) // column_blocks * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    offsets = indices.to(tl.int64)[:, None] * width
    mask = (indices[:, None] < row_count) & (columns[None, :] < width)
    shift = (tl.randint(seed, columns * 0 + width) >> 1).to(tl.int32) % width
    block = tl.load(rows + offsets + ((columns + shift) % width)[None, :], mask, 0)
    block *= tl.where(tl.rand(seed, columns) < 0.5, -1.0, 1.0)[None, :]
    for index in range(REFLECTIONS):
        normal = tl.randn(seed, columns + (index + 2) * BLOCK_COLUMNS).to(tl.float64)
        normal = tl.where(columns < width, normal, 0)[None, :]
        block -= normal * (tl.sum(block * normal, 1) * (2 / tl.sum(normal * normal)))[:, None]
    tl.store(output + offsets + columns[None, :], block, mask)
