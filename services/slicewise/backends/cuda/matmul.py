"""The linear projection of float32 points, and its adjoint."""

import torch
from torch import Tensor

from slicewise.backends.cuda.triton_kernels import matmul as matmul_kernels

#: Up to this dimension a product is bound by memory, and tensor cores gain nothing.
_MAX_SMALL_DIMENSION = 16
#: Blocks of directions, points and columns, by whether the dimension is small.
_PROJECTION_BLOCKS = {True: (8, 512, 1), False: (64, 128, 32)}
_BACK_PROJECTION_BLOCKS = {True: (32, 64, 16), False: (32, 64, 64)}


def project_points(directions: Tensor, x: Tensor, y: Tensor | None = None) -> Tensor:
    """Return the (L, n) coordinates of `x`, or the (2L, n) of `x` and `y` about a common center."""
    (point_count, dimension), direction_count = x.shape, directions.shape[0]
    blocks, side_count = _PROJECTION_BLOCKS[dimension <= _MAX_SMALL_DIMENSION], 1 + (y is not None)
    output = x.new_empty((side_count * direction_count, point_count), dtype=torch.float32)
    min_magnitudes = x if y is None else torch.linalg.vector_norm(x, -torch.inf, 0)
    matmul_kernels.project_points(
        side_count * -(-direction_count // blocks[0]) * -(-point_count // blocks[1]),
        *(directions, x, x if y is None else y, min_magnitudes),
        *(output, direction_count, point_count, dimension),
        *(y is not None, *blocks),
    )
    return output


def back_project_gradient(directions: Tensor, grad_coordinates: Tensor) -> Tensor:
    """Return the (n, d) gradient in the points, from that in their (L, n) float32 coordinates."""
    (direction_count, dimension), point_count = directions.shape, grad_coordinates.shape[1]
    blocks = _BACK_PROJECTION_BLOCKS[dimension <= _MAX_SMALL_DIMENSION]
    output = grad_coordinates.new_empty((point_count, dimension))
    matmul_kernels.back_project_gradient(
        -(-point_count // blocks[1]) * -(-dimension // blocks[2]),
        *(grad_coordinates, directions, output, direction_count, point_count, dimension, *blocks),
    )
    return output
