"""Spherical and hyperbolic coordinates, and their adjoints. See `reference/manifolds.py`.

Features and directions are float64. On the sphere they are (n, dimension) and (L, 2, dimension).
In hyperbolic space they are (n, dimension + 1), a Klein point k and log x₀, and (L, dimension).
A tile is (directions, points). Past an edge it repeats the last row, so loads need no mask there.
"""

import math
import sys

import triton
import triton.language as tl

from slicewise.backends import interface
from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.cuda.triton_kernels.arithmetic import decode_float64, log1p

_ANGLE, _GEODESIC = tl.constexpr(interface.ANGLE), tl.constexpr(interface.GEODESIC)
_MAX_COSINE = tl.constexpr(1 - interface.NEAR_AXIS_THRESHOLD)
_TAU, _TAN_PI_8 = tl.constexpr(math.tau), tl.constexpr(math.tan(math.pi / 8))
_AXIS_SQUARE = tl.constexpr((4 * sys.float_info.epsilon) ** 2)
#: Lengths from 1e-303 to 1 have normal squares once they are multiplied by this.
_SQUARE_SCALE = tl.constexpr(2.0**500)
_BLOCK_COLUMNS = tl.constexpr(16)


@triton.jit
def _get_rows(array, indices, count, stride):
    return array + tl.minimum(indices, count - 1).to(tl.int64) * stride


@triton.jit
def _multiply_rows(directions, points, dimension):
    """The inner products of the rows that two vectors of pointers address."""
    total, first = tl.zeros([directions.shape[0], points.shape[0]], tl.float64), dimension * 0
    while first < dimension:
        columns = first + tl.arange(0, _BLOCK_COLUMNS)
        left = tl.load(directions[:, None] + columns[None, :], columns[None, :] < dimension, 0)
        right = tl.load(points[None, :] + columns[:, None], columns[:, None] < dimension, 0)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=tl.float64)
        first += _BLOCK_COLUMNS
    return total


@triton.jit
def _compute_turns(cosine, sine):
    """atan2(-sine, -cosine) / 2π + 1/2, which is 1/2 on the circle's axis."""
    TERMS: tl.constexpr = 8 if cosine.dtype == tl.float32 else 20  # noqa: N806
    is_steep = tl.abs(cosine) < tl.abs(sine)
    low = tl.abs(tl.where(is_steep, cosine, sine))
    high = tl.abs(tl.where(is_steep, sine, cosine))
    # Beyond π/8 the angle is measured from the diagonal, so the series has a small argument.
    is_diagonal = low > high * _TAN_PI_8
    divisor = tl.where(is_diagonal, low + high, tl.where(high == 0, 1, high))
    tangent = tl.where(is_diagonal, low - high, low) / divisor
    square, series = tangent * tangent, tl.zeros_like(tangent)
    for term in tl.static_range(TERMS - 1, -1, -1):
        series = 1 / ((2 * term + 1) * _TAU) - series * square
    turns = series * tangent
    turns = tl.where(is_diagonal, turns + 0.125, turns)
    turns = tl.where(is_steep, 0.25 - turns, turns)
    turns = tl.where(cosine > 0, 0.5 - turns, turns)
    return tl.where(sine > 0, 0.5 - turns, 0.5 + turns)


@triton.jit
def _get_rejection(directions, points, cosines, column):
    """One column of k - τv."""
    return tl.load(points + column)[None, :] - cosines * tl.load(directions + column)[:, None]


@triton.jit
def _compute_sines(directions, points, cosines, log_times, dimension):
    """√(1 - τ²) as √(1 / x₀² + |k - τv|²), in which nothing cancels."""
    scaled = tl.exp(-log_times) * _SQUARE_SCALE
    total, column = tl.broadcast_to(scaled * scaled, cosines.shape), dimension * 0
    while column < dimension:
        rejections = _get_rejection(directions, points, cosines, column) * _SQUARE_SCALE
        total += rejections * rejections
        column += 1
    return tl.sqrt(total) * (1 / _SQUARE_SCALE)


@triton.jit
def _is_any_set(flags):
    return tl.max(tl.max(flags.to(tl.int32), 1), 0) > 0


@triton.jit
def _project_hyperbolic(directions, points, dimension, GEODESIC: tl.constexpr):
    cosines = _multiply_rows(directions, points, dimension)
    log_times = tl.load(points + dimension)[None, :]
    aligned = tl.abs(cosines) if GEODESIC else cosines
    is_near_axis = aligned > _MAX_COSINE
    moderate = tl.where(is_near_axis, 0, aligned)
    if GEODESIC:
        coordinates = log1p(2 * moderate / (1 - moderate)) * 0.5
    else:
        coordinates = -log_times - log1p(-moderate)
    if _is_any_set(is_near_axis):
        log_sines = tl.log(_compute_sines(directions, points, cosines, log_times, dimension))
        exact = tl.log(1 + tl.abs(cosines)) - log_sines
        coordinates = tl.where(
            is_near_axis, exact if GEODESIC else exact - log_sines - log_times, coordinates
        )
    return tl.where(cosines < 0, -coordinates, coordinates) if GEODESIC else coordinates


@triton.jit
def _locate_tile(tile, direction_count, BLOCK_DIRECTIONS: tl.constexpr, BLOCK_POINTS: tl.constexpr):
    direction_blocks = tl.cdiv(direction_count, BLOCK_DIRECTIONS)
    rows = tile % direction_blocks * BLOCK_DIRECTIONS + tl.arange(0, BLOCK_DIRECTIONS)
    return rows, tile // direction_blocks * BLOCK_POINTS + tl.arange(0, BLOCK_POINTS)


@Kernel
def project_features(
    directions, x, y, output, direction_count, point_count, dimension, scale_bits,
    KIND: tl.constexpr, BLOCK_DIRECTIONS: tl.constexpr, BLOCK_POINTS: tl.constexpr,
):  # fmt: skip
    """`output` is (sides, direction_count, point_count): x's coordinates, and then any of y's."""
    tile_count = tl.cdiv(direction_count, BLOCK_DIRECTIONS) * tl.cdiv(point_count, BLOCK_POINTS)
    side, tile = tl.program_id(0) // tile_count, tl.program_id(0) % tile_count
    rows, indices = _locate_tile(tile, direction_count, BLOCK_DIRECTIONS, BLOCK_POINTS)
    features = x if side == 0 else y
    if KIND == _ANGLE:
        vectors = _get_rows(directions, rows, direction_count, 2 * dimension)
        points = _get_rows(features, indices, point_count, dimension)
        cosine = _multiply_rows(vectors, points, dimension)
        sine = _multiply_rows(vectors + dimension, points, dimension)
        coordinates = _compute_turns(
            cosine.to(output.dtype.element_ty), sine.to(output.dtype.element_ty)
        )
    else:
        vectors = _get_rows(directions, rows, direction_count, dimension)
        points = _get_rows(features, indices, point_count, dimension + 1)
        coordinates = _project_hyperbolic(vectors, points, dimension, KIND == _GEODESIC)
        coordinates = (coordinates * decode_float64(scale_bits)).to(output.dtype.element_ty)
    offsets = (side * direction_count + rows[:, None]).to(tl.int64) * point_count + indices[None, :]
    mask = (rows[:, None] < direction_count) & (indices[None, :] < point_count)
    tl.store(output + offsets, coordinates, mask)


@Kernel
def differentiate_angles(
    directions, features, grad_coordinates, grad_products, direction_count, point_count, dimension,
    BLOCK_DIRECTIONS: tl.constexpr, BLOCK_POINTS: tl.constexpr,
):  # fmt: skip
    """`grad_products`, (L, 2, n), is the gradient in the inner products. On the axis it is 0."""
    rows, indices = _locate_tile(tl.program_id(0), direction_count, BLOCK_DIRECTIONS, BLOCK_POINTS)
    vectors = _get_rows(directions, rows, direction_count, 2 * dimension)
    points = _get_rows(features, indices, point_count, dimension)
    cosine = _multiply_rows(vectors, points, dimension)
    sine = _multiply_rows(vectors + dimension, points, dimension)
    starts = rows[:, None].to(tl.int64) * point_count
    mask = (rows[:, None] < direction_count) & (indices[None, :] < point_count)
    squares = cosine * cosine + sine * sine
    rates = tl.load(grad_coordinates + starts + indices[None, :], mask, 0).to(tl.float64)
    rates /= tl.where(squares <= _AXIS_SQUARE, float("inf"), squares * _TAU)
    output = grad_products + 2 * starts + indices[None, :]
    tl.store(output, -sine * rates, mask)
    tl.store(output + point_count, cosine * rates, mask)


@Kernel
def differentiate_hyperbolic(
    directions, features, grad_coordinates, grad_products, gradient,
    direction_count, point_count, dimension, scale_bits,
    GEODESIC: tl.constexpr, BLOCK_DIRECTIONS: tl.constexpr, BLOCK_POINTS: tl.constexpr,
):  # fmt: skip
    """`grad_products`, (L, n), is the gradient in the cosines.

    `gradient` starts as zeros, and gets what does not pass through them. A program takes its points
    along all directions.
    """
    indices = tl.program_id(0) * BLOCK_POINTS + tl.arange(0, BLOCK_POINTS)
    points = _get_rows(features, indices, point_count, dimension + 1)
    output, point_mask = (
        _get_rows(gradient, indices, point_count, dimension + 1),
        indices < point_count,
    )
    log_times = tl.load(points + dimension)[None, :]
    grad_log_times, first = tl.zeros([BLOCK_DIRECTIONS, BLOCK_POINTS], tl.float64), dimension * 0
    while first < direction_count:
        rows = first + tl.arange(0, BLOCK_DIRECTIONS)
        vectors = _get_rows(directions, rows, direction_count, dimension)
        offsets = rows[:, None].to(tl.int64) * point_count + indices[None, :]
        mask = (rows[:, None] < direction_count) & point_mask[None, :]
        grad_output = tl.load(grad_coordinates + offsets, mask, 0).to(tl.float64) * decode_float64(
            scale_bits
        )
        cosines = _multiply_rows(vectors, points, dimension)
        is_near_axis = (tl.abs(cosines) if GEODESIC else cosines) > _MAX_COSINE
        divisors = (1 - cosines) * (1 + cosines) if GEODESIC else 1 - cosines
        divisors = tl.where(is_near_axis, 1 + tl.abs(cosines), divisors)
        tl.store(grad_products + offsets, grad_output / divisors, mask)
        if not GEODESIC:
            grad_log_times -= grad_output
        if _is_any_set(is_near_axis):
            inverses = 1 / _compute_sines(vectors, points, cosines, log_times, dimension)
            grad_log_sines = (
                tl.where(cosines < 0, grad_output, -grad_output) if GEODESIC else -2 * grad_output
            )
            grad_log_sines = tl.where(is_near_axis, grad_log_sines, 0)
            ratios = tl.exp(-log_times) * inverses
            grad_log_times -= grad_log_sines * ratios * ratios
            column = dimension * 0
            while column < dimension:
                units = _get_rejection(vectors, points, cosines, column) * inverses
                total = tl.load(output + column) + tl.sum(grad_log_sines * units * inverses, 0)
                tl.debug_barrier()  # several threads read an entry that one of them writes
                tl.store(output + column, total, point_mask)
                column += 1
            tl.debug_barrier()
        first += BLOCK_DIRECTIONS
    tl.store(output + dimension, tl.sum(grad_log_times, 0), point_mask)
