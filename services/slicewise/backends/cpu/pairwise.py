"""Transport between every pair of measures in a tile, over a range of sorted panels."""

from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.buffers import allocate_aligned
from slicewise.backends.cpu.circle import PanelPair, PotentialOutputs, solve_circle
from slicewise.backends.cpu.circle_uniform_weights import get_scratch_size
from slicewise.backends.cpu.jit import inline, kernel, limit_interpretation, routine
from slicewise.backends.cpu.matched_gradients import add_matched_gradients
from slicewise.backends.cpu.potentials import add_potentials
from slicewise.backends.cpu.power import power
from slicewise.backends.cpu.simd import (
    LANES,
    broadcast,
    extract_lane,
    get_pointer,
    load,
    reduce_max,
    reduce_sum,
    reinterpret,
    select_if_less,
    store,
)
from slicewise.backends.cpu.slices import SortedPanels
from slicewise.backends.cpu.transport_1d import PanelView, integrate_cost
from slicewise.backends.cpu.transport_1d_fast_paths import (
    MAX_MERGED_ROWS,
    sum_by_merge_network,
    sum_matched_ranks,
)

EMPTY_3D = np.empty((0, 0, 0))
_NO_SCRATCH = np.empty(0)


class Tile(NamedTuple):
    """A rectangle of pairs: the rows are x's measures, and the columns are y's."""

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int
    is_upper_triangle: bool  # only pairs above the diagonal
    direction_count: int  # lanes beyond this count are padding
    is_paired: bool = False  # the only column of row i stands for y's measure i
    #: If not empty, a flag for each pair of the rectangle. Only the flagged pairs are compared.
    mask: np.ndarray = np.empty((0, 0), bool)


class CostOutputs(NamedTuple):
    """The outputs for the costs. An array that is not requested is empty."""

    totals: np.ndarray  # (M, K, 2): a unit, and the running sum of (W_p / unit)^p over slices
    slice_distances: np.ndarray  # (M, K, directions): W_p of each slice
    first_column: int  # the column of `slice_distances` for the first panel


class GradientOutputs(NamedTuple):
    """The outputs for one input's gradient. An array that is not requested is empty."""

    grad_coordinates: np.ndarray  # (directions, rows): with respect to each coordinate
    potentials: np.ndarray  # (panels, rows): with respect to each weight


@inline
def _create_panel_view(
    slices: SortedPanels, gradient: GradientOutputs, panel: int, measure: int
) -> PanelView:
    start, stride = slices.starts[measure], gradient.grad_coordinates.shape[1]
    offset = panel * slices.values.shape[1] + (start + measure) * slices.width
    return PanelView(
        slices.starts[measure + 1] - start,
        get_pointer(slices.values, offset),
        get_pointer(slices.cdf, offset),
        # Without an order, the merge reads arbitrary valid memory and discards the result.
        get_pointer(slices.order, offset)
        if stride or gradient.potentials.size
        else reinterpret(get_pointer(slices.values, offset), np.int32),
        get_pointer(gradient.grad_coordinates, panel * LANES * stride + start),
        stride,
    )


@inline
def _get_potential_pointer(
    slices: SortedPanels, gradient: GradientOutputs, panel: int, measure: int
) -> Any:
    return get_pointer(
        gradient.potentials, panel * gradient.potentials.shape[1] + slices.starts[measure]
    )


@inline
def load_projected_center(slices: SortedPanels, panel: int, measure: int) -> Any:
    return load(
        slices.projected_centers, (panel * slices.projected_centers.shape[1] + measure) * LANES
    )


@inline
def accumulate_cost(totals: Any, unit: float, cost: float, p: float) -> None:
    if unit == totals[0]:
        totals[1] += cost
    elif totals[1] == 0:
        totals[0], totals[1] = unit, cost
    elif cost > 0:
        common_unit = max(unit, totals[0])
        totals[1] = totals[1] * (totals[0] / common_unit) ** p + cost * (unit / common_unit) ** p
        totals[0] = common_unit


@routine
def _solve_line(
    u: PanelView,
    v: PanelView,
    width: int,
    is_weighted: bool,
    shift: Any,
    p: float,
    unit: float,
    factor: float,
    is_only_pair: bool,
) -> tuple[Any, float]:
    """Return (W_p / unit)^p for each lane, and `unit`, changed if the powers are out of range."""
    sums, is_value_only = broadcast(0.0), factor == 0 and (p == 1 or p == 2)
    if not is_weighted and u.n == v.n and (is_value_only or (p == 2 and width == LANES)):
        sums = sum_matched_ranks(u, v, width, shift, p)
    elif is_weighted and is_value_only and width == LANES and u.n + v.n <= MAX_MERGED_ROWS:
        sums = sum_by_merge_network(u, v, shift, p)
    if 1e-25 < reduce_sum(sums) < np.inf:  # otherwise float32 may be out of range
        if factor != 0:
            add_matched_gradients(u, v, shift, factor / unit / u.n, is_only_pair)
        return sums, 1.0
    uses_cdf = is_weighted or width == 1
    sums, max_displacement = integrate_cost(u, v, width, uses_cdf, shift, p, unit, factor)
    if 1e-200 < reduce_sum(sums) < 1e200 or reduce_max(max_displacement) == 0:
        return sums, unit
    unit = max(reduce_max(max_displacement), 1e-300)
    return integrate_cost(u, v, width, uses_cdf, shift, p, unit, 0.0)[0], unit


def allocate_scratch(x: SortedPanels, y: SortedPanels, is_circular: bool) -> np.ndarray:
    """Return one thread's `scratch` for `compare_slices`."""
    if not is_circular:
        return _NO_SCRATCH
    point_count = sum(int((side.starts[1:] - side.starts[:-1]).max()) for side in (x, y))
    return allocate_aligned((get_scratch_size(point_count),), np.float64)


@limit_interpretation(0)  # the reference backend is its fallback
@kernel
def compare_slices(
    x: SortedPanels,
    y: SortedPanels,
    tile: Tile,
    is_weighted: bool,
    is_circular: bool,
    p: float,
    costs: CostOutputs,
    gradient_scales: Any,
    x_gradient: GradientOutputs,
    y_gradient: GradientOutputs,
    scratch: Any,
) -> None:
    """Add the tile's costs to `costs`, and its gradients to `x_gradient` and `y_gradient`.

    `gradient_scales` is empty, or has shape (M, K, 2): each pair's `unit` and `factor` for
    `integrate_cost`. If no costs are requested, pairs whose factor is 0 are skipped. The panel of
    a measure that is in only one pair may be overwritten, if its points need a gradient.
    """
    column_count, width = 1 if tile.is_paired else len(y.starts) - 1, x.width
    is_only_pair = (tile.is_paired or gradient_scales.size == 2) and not (
        x_gradient.potentials.size or y_gradient.potentials.size
    )
    for panel in range((tile.direction_count + LANES - 1) // LANES):
        used_lanes = min(LANES, tile.direction_count - panel * LANES)
        for i in range(tile.row_start, tile.row_stop):
            u = _create_panel_view(x, x_gradient, panel, i)
            for j in range(
                max(tile.column_start, i + 1) if tile.is_upper_triangle else tile.column_start,
                tile.column_stop,
            ):
                if tile.mask.size and not tile.mask[i - tile.row_start, j - tile.column_start]:
                    continue
                pair_index = i * column_count + j
                unit, factor = (
                    (gradient_scales[i, j, 0], gradient_scales[i, j, 1])
                    if gradient_scales.size
                    else (1.0, 0.0)
                )
                if factor == 0 and costs.totals.size + costs.slice_distances.size == 0:
                    continue
                partner = i if tile.is_paired else j
                v = _create_panel_view(y, y_gradient, panel, partner)
                shift = load_projected_center(x, panel, i) - load_projected_center(
                    y, panel, partner
                )
                out = PotentialOutputs(
                    _get_potential_pointer(x, x_gradient, panel, i),
                    _get_potential_pointer(y, y_gradient, panel, partner),
                    x_gradient.potentials.size > 0,
                    y_gradient.potentials.size > 0,
                )
                if is_circular:
                    lane_count = min(used_lanes, width)
                    sums, scale = solve_circle(
                        PanelPair(u, v, width, p),
                        lane_count,
                        is_weighted,
                        unit,
                        factor,
                        out,
                        get_pointer(scratch, 0),
                    )
                else:
                    sums, scale = _solve_line(
                        u, v, width, is_weighted, shift, p, unit, factor, is_only_pair
                    )
                if width == 1:
                    sums = broadcast(reduce_sum(sums))
                if costs.totals.size:
                    cost = (
                        reduce_sum(sums)
                        if used_lanes == LANES
                        else _sum_first_lanes(sums, used_lanes)
                    )
                    accumulate_cost(get_pointer(costs.totals, 2 * pair_index), scale, cost, p)
                if costs.slice_distances.size:
                    distances = select_if_less(0, sums, power(sums, 1 / p), 0) * scale
                    column = costs.first_column + panel * LANES
                    store(
                        costs.slice_distances,
                        pair_index * costs.slice_distances.shape[2] + column,
                        distances,
                    )
                for index in range(used_lanes if factor != 0 and not is_circular else 0):
                    lane_shift = extract_lane(shift, index)
                    if out.u_needs_grad:
                        add_potentials(u, v, width, index, lane_shift, p, unit, factor, out.u)
                    if out.v_needs_grad:
                        add_potentials(v, u, width, index, -lane_shift, p, unit, factor, out.v)


@inline
def _sum_first_lanes(vector: Any, count: int) -> float:
    result = 0.0
    for index in range(count):
        result += extract_lane(vector, index)
    return result
