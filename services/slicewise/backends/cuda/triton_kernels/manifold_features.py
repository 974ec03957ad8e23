"""The features of points on the sphere and in hyperbolic space, their adjoint, and their check.

`reference/manifolds.py` specifies them. In each model, the features are a point's spatial part x,
in units of the radius, over one divisor. In hyperbolic space, log x₀ follows.
"""

import triton
import triton.language as tl

from slicewise.backends import manifolds
from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.cuda.triton_kernels.arithmetic import decode_float64, log1p

BLOCK_POINTS = 32
_BLOCK_POINTS, _BLOCK_COLUMNS = tl.constexpr(BLOCK_POINTS), tl.constexpr(16)
_SPHERE = tl.constexpr(manifolds.SPHERE)
_POINCARE = tl.constexpr(manifolds.POINCARE)
_LORENTZ = tl.constexpr(manifolds.LORENTZ)
_MAX_TIME = tl.constexpr(manifolds.MAX_TIME)


@triton.jit
def _locate_points(point_count, dimension, MODEL: tl.constexpr):
    """Offsets of the spatial parts and of the features, and a mask. The last point is repeated."""
    indices = tl.program_id(0) * _BLOCK_POINTS + tl.arange(0, _BLOCK_POINTS)[:, None]
    rows = tl.minimum(indices, point_count - 1).to(tl.int64)
    point_offsets = rows * (dimension + 1) + 1 if MODEL == _LORENTZ else rows * dimension
    feature_offsets = rows * dimension if MODEL == _SPHERE else rows * (dimension + 1)
    return point_offsets, feature_offsets, indices < point_count


@triton.jit
def _get_columns(first):
    return first + tl.arange(0, _BLOCK_COLUMNS)[None, :]


@triton.jit
def _load_block(rows, first, dimension):
    columns = _get_columns(first)
    return tl.load(rows + columns, columns < dimension, 0).to(tl.float64)


@triton.jit
def _measure_points(rows, dimension, radius, MODEL: tl.constexpr):
    """Each point's divisor, and its time x₀ as a scale and an excess: scale · √(1 + excess).

    In the ball the time is 1 + excess instead, and a point outside it has a negative time.
    """
    zeros = tl.zeros([_BLOCK_POINTS, _BLOCK_COLUMNS], tl.float64)
    max_magnitudes, first = zeros + 1, dimension * 0
    if MODEL == _LORENTZ:
        while first < dimension:
            max_magnitudes = tl.maximum(
                max_magnitudes, tl.abs(_load_block(rows, first, dimension) / radius)
            )
            first += _BLOCK_COLUMNS
    scales = tl.max(max_magnitudes, 1, keep_dims=True)
    squares, coarse_squares, remainders, first = zeros, zeros, zeros, dimension * 0
    while first < dimension:
        x = _load_block(rows, first, dimension) / radius
        if MODEL == _LORENTZ:
            x /= scales
        squares += x * x
        if MODEL == _POINCARE:  # multiples of 2⁻²⁶ square and sum exactly
            coarse = tl.floor(x * 2.0**26 + 0.5) * 2.0**-26
            coarse_squares += coarse * coarse
            remainders += (x - coarse) * (x + coarse)
        first += _BLOCK_COLUMNS
    square = tl.sum(squares, 1, keep_dims=True)
    if MODEL == _POINCARE:
        margin = (1 - tl.sum(coarse_squares, 1, keep_dims=True)) - tl.sum(
            remainders, 1, keep_dims=True
        )
        divisors, excess = (1 + square) * 0.5, 2 * square / margin
    elif MODEL == _LORENTZ:
        excess = square + (1 / scales / scales - 1)
        divisors = scales * tl.sqrt(1 + excess)
    else:
        divisors, excess = tl.sqrt(square), square
    return divisors, scales, excess


@Kernel
def flag_invalid_points(
    points, flag, point_count, dimension, radius_bits, tolerance_bits, MODEL: tl.constexpr
):
    """Sets `flag`, which starts as 0, to 1 if any point is off the manifold."""
    rows = points + _locate_points(point_count, dimension, MODEL)[0]
    radius, tolerance = decode_float64(radius_bits), decode_float64(tolerance_bits)
    divisors, _, excess = _measure_points(rows, dimension, radius, MODEL)
    if MODEL == _POINCARE:
        is_valid = (excess >= 0) & (excess < float("inf"))
    elif MODEL == _LORENTZ:
        ratios = tl.load(rows - 1).to(tl.float64) / radius / divisors
        is_valid = (tl.abs(ratios - 1) <= tolerance) & (divisors <= _MAX_TIME)
    else:
        is_valid = tl.abs(divisors - 1) <= tolerance
    tl.store(flag, 1, tl.min(is_valid.to(tl.int32)) == 0)


@Kernel
def compute_features(points, features, point_count, dimension, radius_bits, MODEL: tl.constexpr):
    point_offsets, feature_offsets, mask = _locate_points(point_count, dimension, MODEL)
    rows, output = points + point_offsets, features + feature_offsets
    radius, first = decode_float64(radius_bits), dimension * 0
    divisors, scales, excess = _measure_points(rows, dimension, radius, MODEL)
    while first < dimension:
        block, columns = _load_block(rows, first, dimension), _get_columns(first)
        tl.store(output + columns, block / radius / divisors, mask & (columns < dimension))
        first += _BLOCK_COLUMNS
    if MODEL == _POINCARE:
        tl.store(output + dimension, log1p(excess), mask)
    elif MODEL == _LORENTZ:
        tl.store(output + dimension, tl.log(scales) + log1p(excess) * 0.5, mask)


@Kernel
def differentiate_features(
    points, grad_output, gradient, point_count, dimension, radius_bits, MODEL: tl.constexpr
):
    """With k = x / divisor, every model's gradient is (grad_output - radial · k) / divisor."""
    point_offsets, feature_offsets, mask = _locate_points(point_count, dimension, MODEL)
    rows, grad_features, output = (
        points + point_offsets,
        grad_output + feature_offsets,
        gradient + point_offsets,
    )
    radius, first = decode_float64(radius_bits), dimension * 0
    divisors, _, excess = _measure_points(rows, dimension, radius, MODEL)
    products = tl.zeros([_BLOCK_POINTS, _BLOCK_COLUMNS], tl.float64)
    while first < dimension:
        k = _load_block(rows, first, dimension) / radius / divisors
        products += k * _load_block(grad_features, first, dimension)
        first += _BLOCK_COLUMNS
    radial, first = tl.sum(products, 1, keep_dims=True), dimension * 0
    if MODEL == _POINCARE:
        radial = radial * divisors - tl.load(grad_features + dimension) * (1 + excess)
    elif MODEL == _LORENTZ:
        radial -= tl.load(grad_features + dimension)
        tl.store(output - 1, 0.0, mask)
    while first < dimension:
        k, columns = _load_block(rows, first, dimension) / radius / divisors, _get_columns(first)
        block = (_load_block(grad_features, first, dimension) - radial * k) / divisors / radius
        tl.store(output + columns, block, mask & (columns < dimension))
        first += _BLOCK_COLUMNS
