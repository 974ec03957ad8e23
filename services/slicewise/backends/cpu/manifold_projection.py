"""Projects spherical and hyperbolic points directly into panels.

Each coordinate is a function of one or two inner products. `Space.project` is the specification.
"""

import math
from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import inline, kernel
from slicewise.backends.cpu.power import evaluate_polynomial, log2
from slicewise.backends.cpu.projection import project_points
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    allocate_on_stack,
    broadcast,
    convert,
    copy_sign,
    get_pointer,
    is_float32,
    load,
    maximum,
    minimum,
    reduce_max,
    select_if_less,
    store,
)
from slicewise.backends.cpu.slices import SortedPanels
from slicewise.backends.interface import ANGLE, GEODESIC, NEAR_AXIS_THRESHOLD

_BLOCK_ROWS = 120
_BLOCK_STRIDE = (_BLOCK_ROWS + 1) * LANES
_BLOCK_SIZE = 2 * _BLOCK_STRIDE
# atan(t) / 2πt in t², highest power first, for |t| ≤ tan(π/8), to each type's precision.
_FLOAT64_SERIES = tuple((-1) ** k / (2 * k + 1) / (2 * math.pi) for k in range(19, -1, -1))
_FLOAT32_SERIES = _FLOAT64_SERIES[-8:]


@inline
def _compute_angle(x: Any, y: Any, use_float32: bool) -> Any:
    """Return atan2(-y, -x) / 2π + 1/2, an angle in turns."""
    a, b = absolute(x), absolute(y)
    low, high = minimum(a, b), maximum(maximum(a, b), 1e-37)
    threshold = high * math.tan(math.pi / 8)
    t = select_if_less(threshold, low, low - high, low) / select_if_less(
        threshold, low, low + high, high
    )
    series = (
        evaluate_polynomial(t * t, _FLOAT32_SERIES)
        if use_float32
        else evaluate_polynomial(t * t, _FLOAT64_SERIES)
    )
    angle = series * t + select_if_less(threshold, low, 0.125, 0)
    angle = select_if_less(a, b, 0.25 - angle, angle)
    angle = select_if_less(0, x, 0.5 - angle, angle)
    return select_if_less(0, y, 0.5 - angle, 0.5 + angle)


@inline
def _log1p(x: Any) -> Any:
    """Return log(1 + x). The second term corrects the rounding error of 1 + x."""
    rounded = x + 1
    return log2(rounded) * math.log(2) + (x - (rounded - 1)) / rounded


@inline
def compute_hyperbolic_coordinate(
    kind: int, product: Any, log_time: float, scale: float
) -> tuple[Any, Any]:
    """Return the coordinate, and the cosine that must not be close to 1."""
    if kind == GEODESIC:
        cosine = absolute(product)
        return copy_sign(_log1p(cosine * 2 / (1 - cosine)) * (scale / 2), product), cosine
    return (_log1p(0 - product) + log_time) * -scale, product


@kernel
def project_manifold(
    features: Any,
    measure_range: tuple[int, int],
    directions: Any,
    fused_projection: tuple[int, float],
    slices: SortedPanels,
    first_panel: int,
    workspace: Any,
) -> bool:
    """Like `project_measures`. Return False if a cosine is too close to 1 to be accurate.

    `workspace` holds 3 * (d + 1) * LANES zeros.
    """
    direction_count, direction_size = directions.shape
    d = features.shape[1]
    kind, scale = fused_projection
    block = allocate_on_stack(np.float64, _BLOCK_SIZE)
    origin = get_pointer(workspace, 2 * d * LANES)
    for panel in range((direction_count + LANES - 1) // LANES):
        for k in range(direction_size):
            for lane in range(LANES):
                workspace[k * LANES + lane] = directions[
                    min(panel * LANES + lane, direction_count - 1), k
                ]
        for measure in range(measure_range[0], measure_range[1]):
            start = slices.starts[measure]
            n = slices.starts[measure + 1] - start
            offset = (first_panel + panel) * slices.values.shape[1] + (start + measure) * LANES
            max_cosine = broadcast(0.0)
            for first in range(0, n, _BLOCK_ROWS):
                row_count = min(_BLOCK_ROWS, n - first)
                points = get_pointer(features, (start + first) * d)
                project_points(
                    points,
                    row_count,
                    d,
                    origin,
                    get_pointer(workspace, 0),
                    1 + (kind == ANGLE),
                    block,
                    _BLOCK_STRIDE,
                )
                out = get_pointer(slices.values, offset + first * LANES)
                for row in range(row_count):
                    k, product = row * LANES, load(block, row * LANES)
                    if kind == ANGLE:
                        y = convert(load(block, _BLOCK_STRIDE + k), out)
                        store(out, k, _compute_angle(convert(product, out), y, is_float32(out)))
                    else:
                        log_time = points[row * d + d - 1]
                        coordinate, cosine = compute_hyperbolic_coordinate(
                            kind, product, log_time, scale
                        )
                        max_cosine = maximum(max_cosine, cosine)
                        store(out, k, convert(coordinate, out))
            if reduce_max(max_cosine) > 1 - NEAR_AXIS_THRESHOLD:
                return False
            store(
                slices.projected_centers,
                ((first_panel + panel) * slices.projected_centers.shape[1] + measure) * LANES,
                0,
            )
    return True
