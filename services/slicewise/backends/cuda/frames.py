"""Gram-Schmidt on the rows of small frames."""

from torch import Tensor

from slicewise.backends.cuda.triton_kernels import frames as frame_kernels


def orthonormalize_with_triton(vectors: Tensor) -> Tensor:
    """See `Backend.orthonormalize_rows`. It overwrites `vectors`."""
    batch_size, row_count, dimension = vectors.shape
    size = max(4, 1 << (dimension - 1).bit_length())
    frames_per_program = max(1, 1024 // size**2)
    frame_kernels.orthonormalize_frames(
        -(-batch_size * -(-row_count // dimension) // frames_per_program),
        *(vectors, batch_size, row_count, dimension, frames_per_program, size),
        num_warps=max(4, size // 8),
    )
    return vectors
