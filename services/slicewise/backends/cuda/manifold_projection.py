"""Nonlinear projections and their adjoints, on a GPU."""

import torch
from torch import Tensor

from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.triton_kernels import manifold_projection as projection_kernels
from slicewise.backends.interface import ANGLE, GEODESIC, FusedProjection, Projection
from slicewise.backends.selection import PROJECTION_KERNELS, has_kernel

_TILE = 16, 64  # directions and points
_HYPERBOLIC_ADJOINT_TILE = 32, 32


def get_fused_projection(projection: Projection, features: Tensor) -> FusedProjection | None:
    """Return `projection.fused_projection`, if its kernels are enabled for `features`."""
    fused_projection = projection.fused_projection
    if fused_projection and has_kernel(PROJECTION_KERNELS[fused_projection[0]], features):
        return fused_projection
    return None


def compute_coordinates(
    projection: Projection, features: Tensor, directions: Tensor, dtype: torch.dtype
) -> Tensor:
    """Return new contiguous (L, n) coordinates, computed in float64 and so unaffected by TF32."""
    if fused_projection := get_fused_projection(projection, features):
        return project_fused(fused_projection, directions, dtype, features)
    return projection.compute_coordinates(features.double(), directions).to(dtype).contiguous()


def back_project_gradient(
    projection: Projection, features: Tensor, directions: Tensor, grad_coordinates: Tensor
) -> Tensor:
    """Return the float64 gradient in the features, from that in their (L, n) coordinates."""
    if fused_projection := get_fused_projection(projection, features):
        return back_project_fused(fused_projection, features, directions, grad_coordinates)
    # In one call: the solver's block size already accounts for `autograd_memory_factor`.
    return projection.pull_back_block(
        features.detach().double(), directions, grad_coordinates.double()
    )


def _count_tiles(direction_count: int, point_count: int) -> int:
    return -(-direction_count // _TILE[0]) * -(-point_count // _TILE[1])


def _prepare_operand(tensor: Tensor) -> Tensor:
    return tensor.double().contiguous()


def project_fused(
    fused_projection: FusedProjection, directions: Tensor, dtype: torch.dtype, *sides: Tensor
) -> Tensor:
    """Return (L, n) coordinates for one tensor of features, or (2L, n) for two of one shape."""
    kind, scale = fused_projection
    direction_count, (point_count, width) = directions.shape[0], sides[0].shape
    output = directions.new_empty((len(sides) * direction_count, point_count), dtype=dtype)
    operands = [_prepare_operand(tensor) for tensor in (directions, *sides)]
    projection_kernels.project_features(
        len(sides) * _count_tiles(direction_count, point_count),
        *(*operands[:2], operands[-1], output, direction_count, point_count),
        *(width - (kind != ANGLE), encode_float64(scale), kind, *_TILE),
    )
    return output


def back_project_fused(
    fused_projection: FusedProjection,
    features: Tensor,
    directions: Tensor,
    grad_coordinates: Tensor,
) -> Tensor:
    """Apply the float64 adjoint of `project_fused`: a kernel, and then a matrix product."""
    kind, scale = fused_projection
    direction_count, (point_count, width) = directions.shape[0], features.shape
    directions = _prepare_operand(directions)
    inputs = directions, _prepare_operand(features), grad_coordinates.contiguous()
    if kind == ANGLE:
        grad_products = directions.new_empty((2 * direction_count, point_count))
        projection_kernels.differentiate_angles(
            _count_tiles(direction_count, point_count),
            *(*inputs, grad_products, direction_count, point_count, width, *_TILE),
        )
        return grad_products.T @ directions.view(-1, width)
    grad_products = directions.new_empty(grad_coordinates.shape)
    gradient = directions.new_zeros(features.shape)
    projection_kernels.differentiate_hyperbolic(
        -(-point_count // _HYPERBOLIC_ADJOINT_TILE[1]),
        *(*inputs, grad_products, gradient, direction_count, point_count, width - 1),
        *(encode_float64(scale), kind == GEODESIC, *_HYPERBOLIC_ADJOINT_TILE),
    )
    gradient[:, :-1].addmm_(grad_products.T, directions)
    return gradient
