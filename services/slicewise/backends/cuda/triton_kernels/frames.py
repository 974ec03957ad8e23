"""Gram-Schmidt on frames that fit in a program's registers."""

import triton.language as tl

from slicewise.backends.cuda.jit import Kernel


@Kernel
def orthonormalize_frames(
    vectors, batch_size, row_count, dimension, FRAMES: tl.constexpr, SIZE: tl.constexpr
):
    """In place, for each run of `dimension` rows in (draw_count, row_count, dimension) `vectors`.

    A program takes FRAMES frames, each padded to SIZE by SIZE.
    """
    frame_count = tl.cdiv(row_count, dimension)
    frames = tl.program_id(0).to(tl.int64) * FRAMES + tl.arange(0, FRAMES)[:, None, None]
    ranks, columns = tl.arange(0, SIZE)[None, :, None], tl.arange(0, SIZE)[None, None, :]
    batch_indices, rows = frames // frame_count, frames % frame_count * dimension + ranks
    mask = (
        (batch_indices < batch_size)
        & (rows < row_count)
        & (ranks < dimension)
        & (columns < dimension)
    )
    pointers = vectors + (batch_indices * row_count + rows) * dimension + columns
    block, rank = tl.load(pointers, mask, 0), dimension * 0
    while rank < tl.minimum(row_count, dimension):
        row = tl.sum(tl.where(ranks == rank, block, 0), 1, keep_dims=True)
        for _ in tl.static_range(2):  # the second pass removes what rounding left
            products = tl.where(ranks < rank, tl.sum(block * row, 2, keep_dims=True), 0)
            row -= tl.sum(products * block, 1, keep_dims=True)
        square = tl.sum(row * row, 2, keep_dims=True)
        block = tl.where(ranks == rank, row * (1 / tl.sqrt(tl.where(square > 0, square, 1))), block)
        rank += 1
    tl.store(pointers, block, mask)
