"""Gram-Schmidt on the rows of Gaussian frames, without a host synchronization."""

import torch
from torch import Tensor

#: Up to this ratio of rows to columns, a Gaussian frame's condition number is at most about 14.
_MAX_SINGLE_PASS_RATIO = 0.75
_MIN_SINGLE_PASS_DIMENSION = 64  # below it, the condition number has a heavy tail


def orthonormalize_rows(vectors: Tensor) -> Tensor:
    """See `Backend.orthonormalize_rows`."""
    _, row_count, dimension = vectors.shape
    full_frame_rows = row_count - row_count % dimension
    chunks = [
        _orthonormalize_with_cholesky(chunk.reshape(-1, min(chunk.shape[1], dimension), dimension))
        for chunk in vectors.tensor_split([full_frame_rows], 1)
        if chunk.numel()
    ]
    return torch.cat([chunk.reshape(len(vectors), -1, dimension) for chunk in chunks], 1)


def _orthonormalize_with_cholesky(frames: Tensor) -> Tensor:
    """Cholesky QR, which squares the condition number.

    A nearly square frame may be ill-conditioned. Its first pass is shifted, which keeps the Gram
    matrix definite, and two more follow: shifted CholeskyQR3 (Fukaya et al., 2020).
    """
    _, row_count, dimension = frames.shape
    shifts = [0.0]
    if dimension < _MIN_SINGLE_PASS_DIMENSION or row_count > _MAX_SINGLE_PASS_RATIO * dimension:
        squared_norm = 4 * dimension  # about that of a Gaussian frame, as an operator
        shifts = [11 * row_count * (dimension + row_count + 1) * 2.0**-53 * squared_norm, 0.0, 0.0]
    for shift in shifts:
        gram = frames @ frames.mT
        if shift:
            gram.diagonal(dim1=1, dim2=2).add_(shift)
        factor = torch.linalg.cholesky_ex(gram).L
        frames = torch.linalg.solve_triangular(factor, frames, upper=False)
    return frames
