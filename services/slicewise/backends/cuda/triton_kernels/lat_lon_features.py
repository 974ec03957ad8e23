"""As `manifold_features`, for (n, 2) latitudes and longitudes in degrees."""

import math

import triton
import triton.language as tl

from slicewise.backends.cuda.jit import Kernel

BLOCK_POINTS = 128
_BLOCK_POINTS, _DEGREE = tl.constexpr(BLOCK_POINTS), tl.constexpr(math.pi / 180)


@triton.jit
def _load_degrees(points, point_count):
    indices = tl.program_id(0).to(tl.int64) * _BLOCK_POINTS + tl.arange(0, _BLOCK_POINTS)
    mask = indices < point_count
    latitudes = tl.load(points + 2 * indices, mask, 0).to(tl.float64)
    return indices, mask, latitudes, tl.load(points + 2 * indices + 1, mask, 0).to(tl.float64)


@triton.jit
def _compute_cosines_and_sines(latitudes, longitudes):
    """Return the latitude's, whose cosine is exactly 0 at a pole, and then the longitude's."""
    angles = (longitudes - 360 * tl.floor(longitudes / 360)) * _DEGREE
    cosines, sines = tl.sin((90 - tl.abs(latitudes)) * _DEGREE), tl.sin(latitudes * _DEGREE)
    return cosines, sines, tl.cos(angles), tl.sin(angles)


@Kernel
def flag_invalid_points(points, flag, point_count):
    _, _, latitudes, longitudes = _load_degrees(points, point_count)
    is_valid = (tl.abs(latitudes) <= 90) & (tl.abs(longitudes) <= 360)
    tl.store(flag, 1, tl.min(is_valid.to(tl.int32), 0) == 0)


@Kernel
def compute_features(points, features, point_count):
    indices, mask, latitudes, longitudes = _load_degrees(points, point_count)
    cosines, sines, x, y = _compute_cosines_and_sines(latitudes, longitudes)
    tl.store(features + 3 * indices, cosines * x, mask)
    tl.store(features + 3 * indices + 1, cosines * y, mask)
    tl.store(features + 3 * indices + 2, sines, mask)


@Kernel
def differentiate_features(points, grad_output, gradient, point_count):
    indices, mask, latitudes, longitudes = _load_degrees(points, point_count)
    cosines, sines, x, y = _compute_cosines_and_sines(latitudes, longitudes)
    grad_features = grad_output + 3 * indices
    grad_x, grad_y = tl.load(grad_features, mask, 0), tl.load(grad_features + 1, mask, 0)
    grad_latitude = cosines * tl.load(grad_features + 2, mask, 0) - sines * (
        x * grad_x + y * grad_y
    )
    tl.store(gradient + 2 * indices, grad_latitude * _DEGREE, mask)
    tl.store(gradient + 2 * indices + 1, cosines * (x * grad_y - y * grad_x) * _DEGREE, mask)
