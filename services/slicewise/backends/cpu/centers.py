"""Chooses the center that each measure's points are projected around."""

from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import inline, kernel
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    broadcast,
    convert,
    extract_lane,
    get_pointer,
    load,
    minimum,
    multiply_add,
    reinterpret,
    store,
)
from slicewise.backends.interface import MAX_CENTER_RATIO


@inline
def _get_weight(weights: Any, row: int, uniform_weight: float) -> Any:
    return get_pointer(weights, row)[0] if len(weights) else uniform_weight


@inline
def _sum_columns(
    points: Any, weights: Any, uniform_weight: float, start: int, stop: int, column: int
) -> tuple[Any, Any]:
    """Return the weighted sums and the smallest magnitudes of LANES columns."""
    even_sums = odd_sums = broadcast(0.0)  # two alternating sums hide the latency of an addition
    min_magnitudes = convert(broadcast(np.inf), points)
    for row in range(start, stop):
        weight = _get_weight(weights, row, uniform_weight)
        if not len(weights) or weight != 0:
            values = load(points, row * points.shape[1] + column)
            min_magnitudes = minimum(absolute(values), min_magnitudes)
            sums = multiply_add(convert(values, np.float64), weight, even_sums)
            even_sums, odd_sums = odd_sums, sums
    return even_sums + odd_sums, convert(min_magnitudes, np.float64)


@kernel
def compute_centers(
    points: Any, weights: Any, starts: Any, precision_bits: int, centers: Any, residuals: Any
) -> None:
    """Compute each measure's center, rounded to `precision_bits`, and its mean's residual.

    An empty `weights` means uniform weights.
    """
    dimension = points.shape[1]
    block_size = 32 if dimension < 256 else 8  # long rows can all map to one 8-way cache set
    # A load may overrun its row, but not the array.
    vector_stop = len(points) - (-dimension % LANES + dimension - 1) // dimension
    for measure in range(len(starts) - 1):
        mean = get_pointer(residuals, measure * dimension)
        min_magnitude = get_pointer(centers, measure * dimension)
        start, stop = starts[measure], starts[measure + 1]
        uniform_weight, scalar_start = 1 / (stop - start), max(start, min(stop, vector_stop))
        for k in range(dimension):
            mean[k], min_magnitude[k] = 0, np.inf
        for first in range(start, scalar_start, block_size):
            last = min(first + block_size, scalar_start)
            for k in range(0, dimension, LANES):
                sums, magnitudes = _sum_columns(points, weights, uniform_weight, first, last, k)
                if k + LANES <= dimension:
                    store(mean, k, load(mean, k) + sums)
                    store(min_magnitude, k, minimum(magnitudes, load(min_magnitude, k)))
                    continue
                for lane in range(dimension - k):
                    mean[k + lane] += extract_lane(sums, lane)
                    magnitude = extract_lane(magnitudes, lane)
                    min_magnitude[k + lane] = min(magnitude, min_magnitude[k + lane])
        for row in range(scalar_start, stop):
            weight = _get_weight(weights, row, uniform_weight)
            for k in range(dimension if weight != 0 else 0):
                mean[k] += weight * points[row, k]
                min_magnitude[k] = min(abs(points[row, k]), min_magnitude[k])
        center, center_bits = min_magnitude, reinterpret(min_magnitude, np.int64)
        last_bit = 1 << (53 - precision_bits)
        for k in range(dimension):
            center[k] = mean[k] if abs(mean[k]) <= MAX_CENTER_RATIO * min_magnitude[k] else 0
            center_bits[k] = (center_bits[k] + (last_bit >> 1)) & -last_bit
            mean[k] -= center[k]
