"""The formulas that the manifold kernels implement, for their self-tests.

They are accurate for float64 inputs of moderate size. The spaces have their own versions, which are
also fast, and safe from overflow.
"""

import math

import torch
from torch import Tensor

from slicewise.backends.interface import ANGLE, GEODESIC, NEAR_AXIS_THRESHOLD, FusedProjection
from slicewise.backends.manifolds import LAT_LON, LORENTZ, SPHERE, ManifoldModel


def compute_features(model: ManifoldModel, points: Tensor) -> Tensor:
    """Return unit vectors on the sphere. In hyperbolic space, return Klein points and log x₀."""
    x = points.double() / model.radius
    if model.kind == SPHERE:
        return torch.nn.functional.normalize(x)
    if model.kind == LAT_LON:
        latitude, longitude = x.deg2rad().unbind(1)
        equatorial = latitude.cos() * torch.stack([longitude.cos(), longitude.sin()])
        return torch.cat([equatorial, latitude.sin()[None]]).T
    if model.kind == LORENTZ:
        time = (1 + x[:, 1:].square().sum(1, keepdim=True)).sqrt()
        return torch.cat([x[:, 1:] / time, time.log()], 1)
    # Multiples of 2⁻²⁶ square and sum exactly, so 1 - |x|² is accurate near the ball's boundary.
    coarse, squared_norm = (x.detach() * 2**26).round() / 2**26, x.square().sum(1, keepdim=True)
    margin = (1 - coarse.square().sum(1)) - ((x - coarse) * (x + coarse)).sum(1)
    return torch.cat([2 * x / (1 + squared_norm), (2 * squared_norm / margin[:, None]).log1p()], 1)


def project_features(projection: FusedProjection, features: Tensor, directions: Tensor) -> Tensor:
    """Return the (L, n) coordinates."""
    kind, scale = projection
    if kind == ANGLE:
        return _compute_angles(features, directions)
    klein, log_time = features[:, :-1], features[:, -1]
    cosines = directions @ klein.T
    is_near_axis = (cosines.abs() if kind == GEODESIC else cosines) > 1 - NEAR_AXIS_THRESHOLD
    moderate = cosines.masked_fill(is_near_axis, 0)
    # Near the axis, 1 - τ² is computed as 1 / x₀² + |k - τv|², in which nothing cancels.
    rejections = klein - cosines[..., None] * directions[:, None]
    log_sines = (rejections.square().sum(-1) + (-2 * log_time).exp()).log() / 2
    arctanh = cosines.abs().log1p() - log_sines
    if kind == GEODESIC:
        return scale * torch.where(is_near_axis, cosines.sign() * arctanh, moderate.atanh())
    return scale * (torch.where(is_near_axis, arctanh - log_sines, -(-moderate).log1p()) - log_time)


def _compute_angles(features: Tensor, directions: Tensor) -> Tensor:
    """On a great circle's axis, the angle is half a turn and its gradient is 0."""
    x, y = -directions.unflatten(1, (2, -1)).transpose(0, 1) @ features.T
    is_on_axis = (x == 0) & (y == 0)
    return torch.atan2(y.masked_fill(is_on_axis, 0), x.masked_fill(is_on_axis, 1)) / math.tau + 0.5
