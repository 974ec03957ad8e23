"""The gradient at p = 2 for equal sizes and uniform weights, where equal ranks are matched."""

from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.partition import (
    TILE_ROWS,
    TILE_SIZE,
    TiledArray,
    get_segment,
    transpose_tile,
)
from slicewise.backends.cpu.simd import (
    LANES,
    allocate_on_stack,
    convert,
    extract_lane,
    get_pointer,
    load,
    store,
)
from slicewise.backends.cpu.transport_1d import PanelView

_MAX_CACHED_ROWS = 1 << 18  # beyond it, the gradients of all lanes exceed the cache


@inline
def _scatter_row(view: PanelView, row: int, gradients: Any, is_only_pair: bool) -> None:
    indices = load(view.order, row)
    for lane in range(LANES):
        index = lane * view.stride + extract_lane(indices, lane)
        # Without the load, a scattered update takes half as long.
        if is_only_pair:
            view.grad_coordinates[index] = extract_lane(gradients, lane)
        else:
            view.grad_coordinates[index] += extract_lane(gradients, lane)


@routine
def _scatter_lanes(view: PanelView) -> None:
    """Scatter the gradients that have replaced `view.values`, one whole lane at a time."""
    gradients = TiledArray(view.values, allocate_on_stack(view.values, TILE_SIZE), view.n)
    order = TiledArray(view.order, allocate_on_stack(view.order, TILE_SIZE), view.n)
    for start in range(0, view.n, TILE_ROWS):
        transpose_tile(gradients, start, False)
        transpose_tile(order, start, False)
    for lane in range(LANES):
        target = get_pointer(view.grad_coordinates, lane * view.stride)
        for start in range(0, view.n, TILE_ROWS):
            segment, rows = get_segment(gradients, start, lane), get_segment(order, start, lane)
            for k in range(min(TILE_ROWS, view.n - start)):
                target[rows[k]] = segment[k]


@routine
def add_matched_gradients(
    u: PanelView, v: PanelView, shift: Any, scale: float, is_only_pair: bool
) -> None:
    """Add `scale` times each displacement to u's gradient, and subtract it from v's.

    With `is_only_pair`, the gradients are 0 so far, and the panels may be overwritten.
    """
    overwrites = is_only_pair and u.n > _MAX_CACHED_ROWS
    for row in range(0, u.n * LANES, LANES):
        displacements = convert(load(u.values, row) - load(v.values, row), np.float64) + shift
        gradients = convert(displacements * scale, u.values)
        for view, signed_gradients in ((u, gradients), (v, 0 - gradients)):
            if view.stride and overwrites:
                store(view.values, row, signed_gradients)
            elif view.stride:
                _scatter_row(view, row, signed_gradients, is_only_pair)
    for view in (u, v):
        if view.stride and overwrites:
            _scatter_lanes(view)
