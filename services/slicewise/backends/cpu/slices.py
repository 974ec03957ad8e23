"""Kernels that turn points into sorted panels: the quantile functions that transport compares."""

from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.jit import inline, kernel, routine
from slicewise.backends.cpu.projection import project_points
from slicewise.backends.cpu.simd import (
    LANES,
    allocate_on_stack,
    broadcast,
    convert,
    get_pointer,
    load,
    minimum,
    multiply_add,
    reinterpret,
    store,
    transpose_block,
)
from slicewise.backends.cpu.sorting import sort_values, sort_with_order
from slicewise.backends.interface import FIXED_POINT_SCALE

CDF_SENTINEL = 1 + 2.0**-52  # above any other CDF value, so a merge needs no bounds check
_TWO_TO_52_BITS = int(np.float64(2.0**52).view(np.int64))
_GATHER_SIZE = 64 * LANES


class CenteredMeasures(NamedTuple):
    """The measures as the kernels read them. Measure m has rows starts[m] to starts[m + 1]."""

    points: np.ndarray  # (rows, d), in the working precision
    weights: np.ndarray  # (rows,), or empty when uniform
    starts: np.ndarray
    centers: np.ndarray  # (measures + LANES, d), subtracted from the points before projecting
    offsets: np.ndarray  # (measures, d) in float64: the centers minus a common origin
    residuals: np.ndarray  # (measures, d) in float64: the means minus the centers


class SortedPanels(NamedTuple):
    """Sorted panels, one in each row of the arrays.

    Within a panel, measure m starts at row starts[m] + m, because the sort needs a padding row
    after each measure. A row has `width` entries: `LANES`, or 1 for one-dimensional data. An array
    that is not needed is empty.
    """

    values: np.ndarray  # coordinates relative to the measure's center, ascending
    cdf: np.ndarray  # the cumulative weight up to and including each value
    order: np.ndarray  # each value's row in its measure
    projected_centers: np.ndarray  # (panels, measures, LANES): the coordinate of the center
    starts: np.ndarray
    width: int

    def select_panels(self, panels: range) -> "SortedPanels":
        rows = slice(panels.start, panels.stop)
        values, cdf, order, projected_centers = (array[rows] for array in self[:4])
        return SortedPanels(values, cdf, order, projected_centers, self.starts, self.width)


class MomentOutputs(NamedTuple):
    """The mean and the approximate variance of each slice, for a `SliceTable`."""

    table: np.ndarray  # (2, measures, directions), or empty if they are not requested
    first_column: int


NO_MOMENTS = MomentOutputs(np.empty((0, 0, 0)), 0)


@inline
def _project_vector(vector: Any, d: int, directions: Any) -> Any:
    even_sum = odd_sum = broadcast(0.0)  # two alternating sums hide the latency of an addition
    for k in range(d):
        even_sum, odd_sum = odd_sum, multiply_add(load(directions, k * LANES), vector[k], even_sum)
    return even_sum + odd_sum


@inline
def _estimate_variance(values: Any, n: int, weights: Any, is_weighted: bool, mean: Any) -> Any:
    # Any fixed subset of the points gives a quadratic form, which suffices for the intervals.
    even_sum = odd_sum = broadcast(0.0)
    stride = 1 + n // 4096
    for row in range(0, n, stride):
        value = convert(load(values, row * LANES), np.float64) - mean
        term = value * weights[row] if is_weighted else value
        even_sum, odd_sum = odd_sum, multiply_add(value, term, even_sum)
    return (even_sum + odd_sum) * (stride if is_weighted else stride / n)


@inline
def _convert_mass(mass: Any) -> Any:
    """Round non-negative int64 to float64. AVX2 has no such instruction, so convert each half."""
    high = reinterpret((mass >> 32) | _TWO_TO_52_BITS, np.float64) - 2.0**52
    low = reinterpret((mass & 0xFFFFFFFF) | _TWO_TO_52_BITS, np.float64) - 2.0**52
    return multiply_add(high, 2.0**32, low)


@routine
def _compute_cdf(masses: Any, order: Any, n: int, cdf: Any) -> None:
    """Sum the weights in fixed point, so that `cdf` has no error from their count or order."""
    total = 0
    for row in range(n):
        total += masses[row]
    scale, sums = 1 / total, broadcast(0)
    gathered = allocate_on_stack(np.int64, _GATHER_SIZE)
    for start in range(0, n * LANES, _GATHER_SIZE):
        size = min(_GATHER_SIZE, n * LANES - start)
        for k in range(size):  # a short loop keeps many cache misses in flight
            gathered[k] = masses[order[start + k]]
        for k in range(0, size, LANES):
            sums = sums + load(gathered, k)
            store(cdf, start + k, minimum(_convert_mass(sums) * scale, 1))
    store(cdf, (n - 1) * LANES, CDF_SENTINEL)


@inline
def _sort_panel(
    slices: SortedPanels, offset: int, n: int, masses: Any, is_weighted: bool, scratch: Any
) -> None:
    """Sort one measure's panel, and fill its CDF and its order if they are allocated."""
    values = get_pointer(slices.values, offset)
    order = get_pointer(slices.order, offset)
    if is_weighted and not slices.order.size:
        # Store the order in the upper half of `cdf`. Each entry is read before it is overwritten.
        order = get_pointer(reinterpret(get_pointer(slices.cdf, offset), np.int32), (n + 1) * LANES)
    if is_weighted or slices.order.size:
        sort_with_order(values, order, n, scratch)
    else:
        sort_values(values, n, scratch)
    if is_weighted:
        _compute_cdf(masses, order, n, get_pointer(slices.cdf, offset))
    elif slices.cdf.size:
        for row in range(n):
            store(slices.cdf, offset + row * LANES, (row + 1) / n)
        store(slices.cdf, offset + (n - 1) * LANES, CDF_SENTINEL)


@kernel
def sort_panels(
    slices: SortedPanels,
    masses: Any,
    measure_range: tuple[int, int],
    panel_range: tuple[int, int],
    scratch: Any,
) -> None:
    """Sort the coordinates of a range of measures, in a range of panels.

    `masses` has the weights in fixed point, or is empty if they are uniform.
    `scratch` has the size that `sorting.get_scratch_size` gives for the largest measure.
    Python calls this separately from the projection kernels, because each of those would otherwise
    compile a copy of the sorting network.
    """
    is_weighted = len(masses) > 0
    for panel in range(panel_range[0], panel_range[1]):
        for measure in range(measure_range[0], measure_range[1]):
            start = slices.starts[measure]
            n = slices.starts[measure + 1] - start
            offset = panel * slices.values.shape[1] + (start + measure) * LANES
            if n:
                _sort_panel(
                    slices,
                    offset,
                    n,
                    get_pointer(masses, start),
                    is_weighted,
                    get_pointer(scratch, 0),
                )


@inline
def _estimate_mean(values: Any, n: int, weights: Any, is_weighted: bool) -> float:
    """Estimate the mean from a subsample, closely enough to center float32 values."""
    moment = mass = 0.0
    for k in range(0, n, 1 + n // 32):
        weight = weights[k] if is_weighted else 1.0
        moment, mass = moment + weight * values[k], mass + weight
    return moment / mass if mass > 0 else 0.0


@inline
def _pack_directions(directions: Any, panel: int, packed: Any) -> None:
    """Write a panel's directions as (d, LANES). Unused lanes repeat the last direction."""
    direction_count, d = directions.shape
    first = panel * LANES
    vector_stop = d & -LANES if first + LANES <= direction_count else 0
    for k in range(0, vector_stop, LANES):
        block = get_pointer(directions, first * d + k)
        transpose_block(block, d, 0, get_pointer(packed, k * LANES), LANES, 0)
    for k in range(vector_stop, d):
        for lane in range(LANES):
            packed[k * LANES + lane] = directions[min(first + lane, direction_count - 1), k]


@kernel
def project_measures(
    centered: CenteredMeasures,
    measure_range: tuple[int, int],
    directions: Any,
    slices: SortedPanels,
    first_panel: int,
    moments: MomentOutputs,
    scratch: Any,
) -> None:
    """Project a range of measures, filling one panel for every eight directions.

    `scratch` holds the packed directions twice: 2 * panels * d * LANES float64 numbers.
    """
    direction_count, d = directions.shape
    panel_count, stride = (direction_count + LANES - 1) // LANES, slices.values.shape[1]
    is_weighted, panel_size = len(centered.weights) > 0, d * LANES
    rounded = reinterpret(get_pointer(scratch, panel_count * panel_size), slices.values)
    for panel in range(panel_count):
        _pack_directions(directions, panel, get_pointer(scratch, panel * panel_size))
        for k in range(panel * panel_size, (panel + 1) * panel_size, LANES):
            store(rounded, k, convert(load(scratch, k), rounded))
    for measure in range(measure_range[0], measure_range[1]):
        start = centered.starts[measure]
        n = centered.starts[measure + 1] - start
        points = get_pointer(centered.points, start * d)
        weights = get_pointer(centered.weights, start)
        center = get_pointer(centered.centers, measure * d)
        values = get_pointer(slices.values, first_panel * stride + (start + measure) * LANES)
        project_points(points, n, d, center, rounded, panel_count, values, stride)
        for panel in range(panel_count):
            packed = get_pointer(scratch, panel * panel_size)
            offset = _project_vector(get_pointer(centered.offsets, measure * d), d, packed)
            row = (first_panel + panel) * slices.projected_centers.shape[1] + measure
            store(slices.projected_centers, row * LANES, offset)
            if moments.table.size:
                mean = _project_vector(get_pointer(centered.residuals, measure * d), d, packed)
                panel_values = get_pointer(values, panel * stride)
                variance = _estimate_variance(panel_values, n, weights, is_weighted, mean)
                index = measure * moments.table.shape[2] + moments.first_column + panel * LANES
                store(moments.table, index, mean + offset)
                store(moments.table, moments.table.size // 2 + index, variance)


@kernel
def copy_coordinates(
    coordinates: Any,
    all_weights: Any,
    measure_range: tuple[int, int],
    is_circular: bool,
    slices: SortedPanels,
    first_panel: int,
) -> None:
    """Like `project_measures`, from float64 `coordinates` of shape (directions, rows)."""
    (direction_count, row_count), is_weighted = coordinates.shape, len(all_weights) > 0
    for measure in range(measure_range[0], measure_range[1]):
        start = slices.starts[measure]
        n, weights = slices.starts[measure + 1] - start, get_pointer(all_weights, start)
        for panel in range((direction_count + LANES - 1) // LANES if n else 0):
            offset = (first_panel + panel) * slices.values.shape[1] + (start + measure) * LANES
            for lane in range(slices.width):  # LLVM would spend seconds unrolling over LANES
                row = min(panel * LANES + lane, direction_count - 1)
                source_row = get_pointer(
                    coordinates, row * row_count + start - slices.starts[measure_range[0]]
                )
                center = 0.0 if is_circular else _estimate_mean(source_row, n, weights, is_weighted)
                slices.projected_centers[first_panel + panel, measure, lane] = center
                values = get_pointer(slices.values, offset + lane)
                for k in range(n):
                    values[k * LANES] = source_row[k] - center


@kernel
def expand_shared_support(
    support: SortedPanels,
    weights: Any,
    measure_range: tuple[int, int],
    slices: SortedPanels,
    panel: int,
) -> None:
    """Fill a panel for measures that share one sorted support, omitting their empty bins."""
    size, width = weights.shape[1], slices.width
    sorted_values, order = get_pointer(support.values, 0), get_pointer(support.order, 0)
    for measure in range(measure_range[0], measure_range[1]):
        offset = panel * slices.values.shape[1] + (slices.starts[measure] + measure) * width
        values, cdf = get_pointer(slices.values, offset), get_pointer(slices.cdf, offset)
        row_weights = get_pointer(weights, measure * size)
        for lane in range(width):
            filled, mass = lane, 0
            for entry in range(lane, size * width, width):
                weight = row_weights[order[entry]]
                mass += int(weight * FIXED_POINT_SCALE)
                values[filled], cdf[filled] = sorted_values[entry], mass
                filled += width * (weight > 0)
            for entry in range(lane, filled, width):
                cdf[entry] /= mass
            cdf[filled - width] = CDF_SENTINEL
        center_offset = (panel * slices.projected_centers.shape[1] + measure) * LANES
        store(slices.projected_centers, center_offset, load(support.projected_centers, 0))
