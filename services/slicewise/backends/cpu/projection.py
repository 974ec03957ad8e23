"""Projects points onto eight directions, directly into a panel.

This replaces a BLAS call. It centers the points as it reads them, needs no copy of them and no
thread pool, and rounds a point identically in every row.
"""

from typing import Any

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.simd import (
    LANES,
    allocate_on_stack,
    broadcast,
    convert,
    get_pointer,
    is_float32,
    load,
    multiply_add,
    prefetch,
    store,
)

_GROUP_ROWS = 5
_TILE_ROWS, _TILE_COLUMNS = 2 * _GROUP_ROWS, 256  # of centered points; it fits the L1 cache
_TILE_STRIDE = _TILE_COLUMNS + 16  # not a power of two, so that rows do not evict each other
_TILE_SIZE = _TILE_ROWS * _TILE_STRIDE


@inline
def _load_centered_tile(
    points: Any, remaining_rows: int, d: int, center: Any, column_count: int, tile: Any
) -> None:
    """Copy centered points into `tile`. Rows beyond `remaining_rows` repeat the last point."""
    if remaining_rows * d >= _TILE_ROWS * d + LANES:  # loads may overrun a row, but not the array
        for k in range(0, column_count, LANES):
            center_vector = load(center, k)
            for row in range(_TILE_ROWS):
                store(tile, row * _TILE_STRIDE + k, load(points, row * d + k) - center_vector)
        return
    for row in range(_TILE_ROWS):
        point = get_pointer(points, min(row, remaining_rows - 1) * d)
        target = get_pointer(tile, row * _TILE_STRIDE)
        for k in range(column_count):
            target[k] = point[k] - center[k]


@inline
def _add_column(sums: Any, rows: Any, column: Any) -> Any:
    return (
        multiply_add(column, rows[0], sums[0]),
        multiply_add(column, rows[_TILE_STRIDE], sums[1]),
        multiply_add(column, rows[2 * _TILE_STRIDE], sums[2]),
        multiply_add(column, rows[3 * _TILE_STRIDE], sums[3]),
        multiply_add(column, rows[4 * _TILE_STRIDE], sums[4]),
    )


@inline
def _store_rows(out: Any, first: int, n: int, sums: Any, accumulate: bool) -> None:
    if n >= _TILE_ROWS and not accumulate:
        for row in range(_GROUP_ROWS):
            store(out, (first + row) * LANES, sums[row])
        return
    for row in range(_GROUP_ROWS):
        offset = min(first + row, n) * LANES
        store(out, offset, sums[row] + load(out, offset) if accumulate else sums[row])


@inline
def _multiply_tile(
    tile: Any,
    upcoming: Any,
    column_count: int,
    directions: Any,
    row_offset: int,
    direction_offset: int,
) -> Any:
    """Return the products for a group of rows and, in float32, for a second group.

    The second group is offset by `row_offset` and `direction_offset`. The points of a later
    tile are prefetched from `upcoming`.
    """
    zero = convert(broadcast(0.0), tile)
    first_sums = second_sums = (zero, zero, zero, zero, zero)
    for k in range(column_count):
        prefetch(upcoming, k * _TILE_ROWS)
        first_sums = _add_column(first_sums, get_pointer(tile, k), load(directions, k * LANES))
        if is_float32(tile):
            column = load(directions, direction_offset + k * LANES)
            second_sums = _add_column(
                second_sums, get_pointer(tile, row_offset * _TILE_STRIDE + k), column
            )
    return first_sums, second_sums


@inline
def _project_short_points(
    points: Any,
    n: int,
    d: int,
    center: Any,
    directions: Any,
    panel_count: int,
    out: Any,
    stride: int,
) -> None:
    """For a constant d of 2 or 3, where copying a tile would cost more than the products."""
    for panel in range(panel_count):
        columns, target = (
            get_pointer(directions, panel * d * LANES),
            get_pointer(out, panel * stride),
        )
        a, b, c = load(columns, 0), load(columns, LANES), load(columns, (d - 1) * LANES)
        x, y, z = broadcast(center[0]), broadcast(center[1]), broadcast(center[d - 1])
        for row in range(n):
            point = get_pointer(points, row * d)
            result = multiply_add(b, point[1] - y, a * (point[0] - x))
            store(target, row * LANES, multiply_add(c, point[2] - z, result) if d == 3 else result)


@routine
def project_points(
    points: Any,
    n: int,
    d: int,
    center: Any,
    directions: Any,
    panel_count: int,
    out: Any,
    stride: int,
) -> None:
    """Write ⟨point - center, direction⟩ into panels `stride` apart. Row n is overwritten too.

    `directions` is (panels, d, LANES). `center` must be readable for LANES numbers past its end.
    """
    if d == 2:
        _project_short_points(points, n, 2, center, directions, panel_count, out, stride)
        return
    if d == 3:
        _project_short_points(points, n, 3, center, directions, panel_count, out, stride)
        return
    tile = allocate_on_stack(out, _TILE_SIZE)
    # Ten registers of sums keep the multiply-add units busy. In float32 that is two groups, and
    # they need the fewest loads when they share their rows.
    paired_panel_count = panel_count & -2 if is_float32(out) else 0
    for first in range(0, n, _TILE_ROWS):
        for start in range(0, d, _TILE_COLUMNS):
            column_count = min(_TILE_COLUMNS, d - start)
            remaining_rows = n - first
            accumulate = start > 0
            _load_centered_tile(
                get_pointer(points, first * d + start),
                remaining_rows,
                d,
                get_pointer(center, start),
                column_count,
                tile,
            )
            upcoming = get_pointer(points, (first + _TILE_ROWS) * d + start * _TILE_ROWS)
            panel = 0
            while panel < panel_count:
                panel_directions = get_pointer(directions, (panel * d + start) * LANES)
                target = get_pointer(out, panel * stride + first * LANES)
                if is_float32(out) and panel == paired_panel_count:
                    first_sums, second_sums = _multiply_tile(
                        tile, upcoming, column_count, panel_directions, _GROUP_ROWS, 0
                    )
                    _store_rows(target, 0, remaining_rows, first_sums, accumulate)
                    _store_rows(target, _GROUP_ROWS, remaining_rows, second_sums, accumulate)
                else:
                    for row in range(0, _TILE_ROWS, _GROUP_ROWS):
                        first_sums, second_sums = _multiply_tile(
                            get_pointer(tile, row * _TILE_STRIDE),
                            upcoming,
                            column_count,
                            panel_directions,
                            0,
                            d * LANES,
                        )
                        _store_rows(target, row, remaining_rows, first_sums, accumulate)
                        if is_float32(out):
                            _store_rows(
                                get_pointer(target, stride),
                                row,
                                remaining_rows,
                                second_sums,
                                accumulate,
                            )
                panel += 2 if is_float32(out) else 1
