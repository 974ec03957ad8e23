"""Inputs for the self-tests of the manifold kernels, and their comparison with the reference."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cuda import manifold_features, manifold_projection
from slicewise.backends.cuda.self_test_cases import assert_close
from slicewise.backends.interface import FusedProjection
from slicewise.backends.manifolds import LORENTZ, ManifoldModel
from slicewise.backends.reference import manifolds as reference

#: Each spans more than one block of the kernels.
DIRECTION_COUNT, POINT_COUNT, DIMENSION = 35, 70, 18


def sample_normal(*shape: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(shape).normal(size=shape))


def sample_unit_vectors(count: int) -> Tensor:
    return torch.nn.functional.normalize(sample_normal(count, DIMENSION))


def _assert_rows_close(actual: Tensor, expected: Tensor, relative_tolerance: float) -> None:
    """Compare each row at its own scale: gradients are far larger near the boundary."""
    scales = expected.abs().amax(1, keepdim=True)
    assert_close(actual.cpu() / scales, expected / scales, relative_tolerance)


def check_projection(
    projection: FusedProjection, features: Tensor, directions: Tensor, device: torch.device
) -> None:
    with torch.enable_grad():
        leaf = features.detach().requires_grad_()
        expected = reference.project_features(projection, leaf, directions)
        grad_coordinates = sample_normal(*expected.shape).float()
        total = (expected * grad_coordinates).sum()
    features, directions = features.to(device), directions.to(device)
    for dtype, tolerance in ((torch.float32, 3e-7), (torch.float64, 1e-12)):
        actual = manifold_projection.project_fused(projection, directions, dtype, features)
        assert_close(actual, expected.detach(), tolerance)
    actual = manifold_projection.back_project_fused(
        projection, features, directions, grad_coordinates.to(device)
    )
    _assert_rows_close(actual, torch.autograd.grad(total, leaf)[0], 1e-9)


def check_hyperbolic_projection(kind: int, device: torch.device) -> None:
    """Three points are far from the origin, and nearly parallel or antiparallel to a direction."""
    model = ManifoldModel(LORENTZ, radius=0.3**-0.5)
    directions = sample_unit_vectors(DIRECTION_COUNT)
    points = sample_normal(POINT_COUNT, DIMENSION + 1)
    points[:3, 1:] += 1e4 * torch.stack([directions[0], -directions[1], directions[-1]])
    features = reference.compute_features(model, points)
    check_projection((kind, model.radius), features, directions, device)


def check_features(model: ManifoldModel, points: Tensor, device: torch.device) -> None:
    """`points` are on the manifold."""
    compute_expected = partial(reference.compute_features, model)
    leaves = points.float().requires_grad_(), points.float().to(device).requires_grad_()
    with torch.enable_grad():
        expected = compute_expected(leaves[0])
        actual = manifold_features.compute_features(model, leaves[1], compute_expected)
        grad_coordinates = sample_normal(*expected.shape)
        totals = (expected * grad_coordinates).sum(), (actual * grad_coordinates.to(device)).sum()
    assert_close(actual.detach(), expected.detach(), 1e-13)
    gradients = [torch.autograd.grad(*pair)[0] for pair in zip(totals, leaves, strict=True)]
    _assert_rows_close(gradients[1], gradients[0], 3e-7)
    invalid = points.clone()
    invalid[-1, 0] = 100
    for cloud, expected_flag in ((points, 0), (invalid, 1)):
        flag = int(manifold_features.flag_invalid_points(model, cloud.float().to(device)))
        if flag != expected_flag:
            raise ArithmeticError(f"the validity flag is {flag}; expected {expected_flag}")
