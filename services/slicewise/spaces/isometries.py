"""Fréchet means and rigid motions of a point cloud, in any space."""

import math

import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.spaces.base import Space
from slicewise.spaces.matrices import symmetrize
from slicewise.spaces.spd import SPD

_MAX_ITERATIONS = 30


def get_isometry_space(space: Space) -> Space:
    """Return the space whose isometries are used to align clouds of `space`.

    A change of sensors maps a covariance C to WCWᵀ under any metric, and these maps are the
    isometries of the affine-invariant one.
    """
    return SPD("affine_invariant", space.ridge) if isinstance(space, SPD) else space


def compute_frechet_mean(
    space: Space, points: Tensor, masses: Tensor, field: str, tolerance: float = 0
) -> Tensor:
    """Minimize the mean squared distance to `points` by Riemannian gradient descent.

    It may stop at a gradient norm of `tolerance`, which under negative curvature bounds the error.
    """
    candidate, min_variance, step_size = points[masses.argmax(), None], math.inf, 1.0
    mean, descent_direction = candidate, None
    for _ in range(_MAX_ITERATIONS):
        components = space.log_to_frame(candidate, points)[0]
        if (variance := float(masses @ components.square().sum(1))) <= min_variance:
            mean, min_variance, descent_direction = candidate, variance, masses[None] @ components
        else:  # under negative curvature, a full step can overshoot
            step_size /= 2
        if descent_direction is None or min_variance == math.inf:
            raise InputError(field, "is so spread out that its variance overflows; rescale it")
        if descent_direction.square().sum() <= max(1e-8 * min_variance, tolerance**2):
            break
        candidate = space.exp_from_frame(mean, step_size * descent_direction)
    return mean


def translate_points(space: Space, points: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """Translate along the geodesic from `start` to `end`, as two point reflections."""
    midpoint = space.exp_from_frame(start, space.log_to_frame(start, end)[0] / 2)
    for center in (start, midpoint):
        points = space.exp_from_frame(center, -space.log_to_frame(center, points)[0])
    return points


def count_motion_parameters(space: Space, base: Tensor) -> int:
    """Return the length of the `motion` that `apply_rigid_motion` takes."""
    if isinstance(space, SPD):
        return base.shape[-1] * base.shape[-1]
    dimension = space.get_dimension(tuple(base.shape[1:]))
    return dimension * (dimension + 1)


def apply_rigid_motion(
    space: Space, points: Tensor, base: Tensor, motion: Tensor, unit: float
) -> Tensor:
    """Rotate about `base`, and translate in multiples of `unit`. Zero `motion` is the identity."""
    size = math.isqrt(len(motion))
    generator = motion[: size * size].view(size, size).to(points) / math.sqrt(size)
    rotation = torch.linalg.matrix_exp((generator - generator.T) / 2)
    if not isinstance(space, SPD):
        shift = motion[size * size :] * (unit / math.sqrt(size))
        return space.exp_from_frame(base, space.log_to_frame(base, points)[0] @ rotation.T + shift)
    ridge = space.ridge * torch.eye(size).to(points)
    factor = torch.linalg.cholesky(base[0] + ridge)
    scaling = torch.linalg.matrix_exp(symmetrize(generator))
    congruence = factor @ scaling @ rotation @ factor.inverse()
    return symmetrize(congruence @ (points + ridge) @ congruence.T) - ridge
