"""Float32 matrix products with full precision, whatever torch's TF32 setting is."""

from functools import partial

import triton
import triton.language as tl

from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.interface import MAX_CENTER_RATIO
from slicewise.core.measures import MAX_FLOAT32_MAGNITUDE

#: It splits each float32 in two and sums three tensor-core products, which loses under two bits.
_PRECISION = tl.constexpr("tf32x3")
_LIMIT = tl.constexpr(MAX_FLOAT32_MAGNITUDE)
_MAX_CENTER_RATIO = tl.constexpr(MAX_CENTER_RATIO)


@triton.jit
def _load_center(points, min_magnitudes, columns, mask):
    """As `select_centers`, with the first point in place of the mean."""
    first = tl.load(points + columns, mask, 0)
    is_offset = tl.abs(first) <= _MAX_CENTER_RATIO * tl.load(min_magnitudes + columns, mask, 0)
    return tl.where(is_offset, first, 0)


@partial(Kernel, specialized=("directions", "x", "y", "output", "dimension"))
def project_points(
    directions, x, y, min_magnitudes, output, direction_count, point_count, dimension,
    CENTER: tl.constexpr, BLOCK_DIRECTIONS: tl.constexpr, BLOCK_POINTS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    """`output` is (sides, direction_count, point_count): x's coordinates, and then any of y's.

    With CENTER, a center for x, of which `min_magnitudes` has each column's, is subtracted from
    both, and a value that validation would reject gives NaN.
    """
    direction_blocks = tl.cdiv(direction_count, BLOCK_DIRECTIONS)
    point_blocks = tl.cdiv(point_count, BLOCK_POINTS)
    block = tl.program_id(0) // direction_blocks
    side = block // point_blocks
    rows = tl.program_id(0) % direction_blocks * BLOCK_DIRECTIONS + tl.arange(0, BLOCK_DIRECTIONS)
    indices = (block % point_blocks * BLOCK_POINTS + tl.arange(0, BLOCK_POINTS)).to(tl.int64)
    points = x if side == 0 else y
    total = tl.zeros([BLOCK_DIRECTIONS, BLOCK_POINTS], tl.float32)
    for first in range(0, dimension, BLOCK_COLUMNS):
        columns = first + tl.arange(0, BLOCK_COLUMNS)
        left = tl.load(
            directions + rows[:, None].to(tl.int64) * dimension + columns[None, :],
            (rows[:, None] < direction_count) & (columns[None, :] < dimension),
            0,
        )
        right = tl.load(
            points + indices[None, :] * dimension + columns[:, None],
            (indices[None, :] < point_count) & (columns[:, None] < dimension),
            0,
        )
        if CENTER:
            center = _load_center(x, min_magnitudes, columns, columns < dimension)
            right = tl.where(tl.abs(right) <= _LIMIT, right - center[:, None], float("nan"))
        left, right = left.to(tl.float32), right.to(tl.float32)
        if BLOCK_COLUMNS == 1:  # `tl.dot` would pad the dimension to 16
            total += left * right
        else:
            total = tl.dot(left, right, total, input_precision=_PRECISION)
    offsets = (side * direction_count + rows[:, None]).to(tl.int64) * point_count + indices[None, :]
    mask = (rows[:, None] < direction_count) & (indices[None, :] < point_count)
    tl.store(output + offsets, total, mask)


@partial(
    Kernel, specialized=("grad_coordinates", "directions", "output", "point_count", "dimension")
)
def back_project_gradient(
    grad_coordinates, directions, output, direction_count, point_count, dimension,
    BLOCK_DIRECTIONS: tl.constexpr, BLOCK_POINTS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    """`output` = `grad_coordinates`ᵀ `directions`, of shape (point_count, dimension)."""
    column_blocks = tl.cdiv(dimension, BLOCK_COLUMNS)
    columns = tl.program_id(0) % column_blocks * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    indices = tl.program_id(0) // column_blocks * BLOCK_POINTS + tl.arange(0, BLOCK_POINTS)
    total = tl.zeros([BLOCK_POINTS, BLOCK_COLUMNS], tl.float32)
    for first in range(0, direction_count, BLOCK_DIRECTIONS):
        rows = (first + tl.arange(0, BLOCK_DIRECTIONS)).to(tl.int64)
        left = tl.load(
            grad_coordinates + rows[None, :] * point_count + indices[:, None],
            (rows[None, :] < direction_count) & (indices[:, None] < point_count),
            0,
        )
        right = tl.load(
            directions + rows[:, None] * dimension + columns[None, :],
            (rows[:, None] < direction_count) & (columns[None, :] < dimension),
            0,
        )
        total = tl.dot(left, right.to(tl.float32), total, input_precision=_PRECISION)
    mask = (indices[:, None] < point_count) & (columns[None, :] < dimension)
    tl.store(output + indices[:, None].to(tl.int64) * dimension + columns[None, :], total, mask)
