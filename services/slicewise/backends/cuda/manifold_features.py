"""Checking points on the sphere and in hyperbolic space, and their features, in one kernel each."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.triton_kernels import lat_lon_features as lat_lon_kernels
from slicewise.backends.cuda.triton_kernels import manifold_features as feature_kernels
from slicewise.backends.manifolds import LAT_LON, LORENTZ, POINCARE, ManifoldModel


def _launch_kernel(
    name: str, model: ManifoldModel, points: Tensor, arrays: list[Tensor], *scalars: int
) -> None:
    """Launch the kernel `name`, which both modules of kernels define."""
    point_count, width = points.shape
    if model.kind == LAT_LON:
        program_count = -(-point_count // lat_lon_kernels.BLOCK_POINTS)
        getattr(lat_lon_kernels, name)(program_count, points.contiguous(), *arrays, point_count)
        return
    getattr(feature_kernels, name)(
        -(-point_count // feature_kernels.BLOCK_POINTS),
        *(points.contiguous(), *arrays, point_count, width - (model.kind == LORENTZ)),
        *(encode_float64(model.radius), *scalars, model.kind),
    )


def flag_invalid_points(model: ManifoldModel, points: Tensor) -> Tensor:
    """Return a scalar: 1 if any of the (n, d) `points` is off the manifold, and else 0."""
    flag = points.new_zeros((), dtype=torch.int32)
    tolerance_bits = encode_float64(model.tolerance)
    _launch_kernel("flag_invalid_points", model, points, [flag], tolerance_bits)
    return flag


def compute_features(
    model: ManifoldModel, points: Tensor, reference: Callable[[Tensor], Tensor]
) -> Tensor:
    """Compute `reference(points)`, which itself is only called for second derivatives."""
    if points.requires_grad and torch.is_grad_enabled():
        features: Tensor = _Features.apply(points, model, reference)
        return features
    point_count, width = points.shape
    features = points.new_empty(
        (point_count, width + (model.kind in (POINCARE, LAT_LON))), dtype=torch.float64
    )
    _launch_kernel("compute_features", model, points, [features])
    return features


class _Features(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, points: Tensor, model: ManifoldModel, reference: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.save_for_backward(points)
        ctx.model, ctx.reference = model, reference
        return compute_features(model, points, reference)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        (points,) = ctx.saved_tensors
        if torch.is_grad_enabled():
            (gradient,) = torch.autograd.grad(
                ctx.reference(points), points, grad_output, create_graph=True
            )
        else:
            gradient = points.new_empty(points.shape)
            arrays = [grad_output.contiguous(), gradient]
            _launch_kernel("differentiate_features", ctx.model, points, arrays)
        return gradient, None, None
