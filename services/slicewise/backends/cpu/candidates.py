"""Selects the columns with the smallest cost plus price for each row, one tile at a time.

Each row of `values` starts infinite, and stays sorted. `indices` has the matching columns.
"""

from typing import Any

import numpy as np

from slicewise.backends.cpu.buffers import allocate_aligned
from slicewise.backends.cpu.jit import inline, kernel, limit_interpretation, routine
from slicewise.backends.cpu.power import power
from slicewise.backends.cpu.projection import project_points
from slicewise.backends.cpu.simd import (
    LANES,
    allocate_on_stack,
    convert,
    get_pointer,
    is_any_less,
    load,
    maximum,
    minimum,
    sqrt,
    store,
)
from slicewise.backends.cpu.sorting import sort_values

SCAN_ROWS = 4 * LANES
SCAN_COLUMNS = 2048  # with SCAN_ROWS, a tile fits the L2 cache
_GROUP_COUNT = 128
_GROUPS_SIZE = (_GROUP_COUNT + 1) * LANES
_PANEL_STRIDE = (SCAN_COLUMNS + 2) * LANES


@inline
def _load_values(costs: Any, stride: int, prices: Any, column: int) -> Any:
    return load(costs, column * stride) + prices[column]


@inline
def _estimate_thresholds(costs: Any, stride: int, prices: Any, count: int, rank: int) -> Any:
    """Return a value that more than `rank` entries of each lane do not exceed, and few others."""
    minima = allocate_on_stack(costs, _GROUPS_SIZE)
    for group in range(_GROUP_COUNT):
        store(minima, group * LANES, np.inf)
    for column in range(count):
        offset = (column & (_GROUP_COUNT - 1)) * LANES
        vector = _load_values(costs, stride, prices, column)
        store(minima, offset, minimum(vector, load(minima, offset)))
    sort_values(minima, _GROUP_COUNT, minima)
    return load(minima, rank * LANES)


@inline
def insert_sorted(values: Any, indices: Any, width: int, value: float, index: int) -> Any:
    """Drop the largest value, and return the new largest one."""
    rank = width - 1
    while rank > 0 and values[rank - 1] > value:
        values[rank], indices[rank] = values[rank - 1], indices[rank - 1]
        rank -= 1
    values[rank], indices[rank] = value, index
    return values[width - 1]


@routine
def _select_in_panel(
    costs: Any,
    stride: int,
    prices: Any,
    first_column: int,
    count: int,
    values: Any,
    indices: Any,
    width: int,
) -> None:
    """Insert `count` columns of a panel."""
    thresholds, entries = allocate_on_stack(costs, LANES), allocate_on_stack(costs, LANES)
    if first_column == 0:
        # Starting from an infinite threshold would take five times as many insertions.
        store(thresholds, 0, _estimate_thresholds(costs, stride, prices, count, width - 1))
        for lane in range(LANES):
            threshold = np.nextafter(thresholds[lane], values[lane * width])
            for rank in range(lane * width, (lane + 1) * width):
                values[rank] = threshold
    for lane in range(LANES):
        thresholds[lane] = values[(lane + 1) * width - 1]
    limits = load(thresholds, 0)
    for column in range(count):
        vector = _load_values(costs, stride, prices, column)
        if is_any_less(vector, limits):
            store(entries, 0, vector)
            for lane in range(LANES):
                if entries[lane] < thresholds[lane]:
                    thresholds[lane] = insert_sorted(
                        get_pointer(values, lane * width),
                        get_pointer(indices, lane * width),
                        width,
                        entries[lane],
                        first_column + column,
                    )
            limits = load(thresholds, 0)


@limit_interpretation(0)
@kernel
def select_in_table(costs: Any, prices: Any, first_column: int, values: Any, indices: Any) -> None:
    """Insert the tile `costs`, of shape (columns, rows). The rows are a multiple of LANES."""
    count, row_count = costs.shape
    width = values.shape[1]
    for row in range(0, row_count, LANES):
        _select_in_panel(
            get_pointer(costs, row),
            row_count,
            get_pointer(prices, first_column),
            first_column,
            count,
            get_pointer(values, row * width),
            get_pointer(indices, row * width),
            width,
        )


@inline
def _raise_to_power(
    products: Any, count: int, row_norms: Any, column_norms: Any, exponent: float
) -> None:
    for column in range(count):
        squares = maximum(load(products, column * LANES) + column_norms[column] + row_norms, 0)
        if exponent == 0.5:
            store(products, column * LANES, sqrt(squares))
        else:
            costs = minimum(power(convert(squares, np.float64), exponent), 1e30)
            store(products, column * LANES, convert(costs, products))


@limit_interpretation(0)
@kernel
def _select_by_products(
    panels: Any,
    row_norms: Any,
    y: Any,
    column_norms: Any,
    prices: Any,
    exponent: float,
    origin: Any,
    tile: Any,
    values: Any,
    indices: Any,
) -> None:
    (m, d), width = y.shape, values.shape[1]
    for first in range(0, m, SCAN_COLUMNS):
        count = min(SCAN_COLUMNS, m - first)
        project_points(
            get_pointer(y, first * d),
            count,
            d,
            get_pointer(origin, 0),
            get_pointer(panels, 0),
            len(panels),
            get_pointer(tile, 0),
            _PANEL_STRIDE,
        )
        for panel in range(len(panels)):
            costs, row = get_pointer(tile, panel * _PANEL_STRIDE), panel * LANES
            if exponent != 1:
                norms = get_pointer(column_norms, first)
                _raise_to_power(costs, count, load(row_norms, row), norms, exponent)
            _select_in_panel(
                costs,
                LANES,
                get_pointer(prices, first),
                first,
                count,
                get_pointer(values, row * width),
                get_pointer(indices, row * width),
                width,
            )


def select_by_products(
    x: np.ndarray,
    x_norms: np.ndarray,
    y: np.ndarray,
    y_norms: np.ndarray,
    prices: np.ndarray,
    p: float,
    values: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Select by the cost (x_norms + y_norms - 2⟨x, y⟩)^(p / 2), all in float32.

    `x` has at most SCAN_ROWS rows, and a multiple of LANES. For p = 2, `prices` must include
    `y_norms`, and `values` omits `x_norms`.
    """
    panels = np.ascontiguousarray(-2 * x.reshape(-1, LANES, x.shape[1]).swapaxes(1, 2))
    origin = np.zeros(x.shape[1] + LANES, np.float32)
    tile = allocate_aligned((len(panels) * _PANEL_STRIDE,), np.float32)
    _select_by_products(panels, x_norms, y, y_norms, prices, p / 2, origin, tile, values, indices)
