"""The costs at p = 2 between uniform measures of one size, as a matrix product.

A measure's *features* are its sorted slices, concatenated, and a cost is the squared distance
between two feature vectors: ‖a‖² + ‖b‖² - 2⟨a, b⟩. Its rounding error is proportional to
‖a‖² + ‖b‖², so the features are centered on their mean. A pair whose cost is still small beside
that sum is left to the direct comparison, which has no cancellation.
"""

from typing import Any

import numpy as np
import torch

from slicewise.backends.cpu.buffers import allocate_aligned
from slicewise.backends.cpu.jit import kernel
from slicewise.backends.cpu.pairwise import Tile, accumulate_cost, load_projected_center
from slicewise.backends.cpu.simd import (
    LANES,
    allocate_on_stack,
    broadcast,
    convert,
    get_pointer,
    load,
    multiply_add,
    reduce_sum,
    select_if_less,
    store,
)
from slicewise.backends.cpu.slice_sorter import SliceSorter
from slicewise.backends.cpu.slices import SortedPanels
from slicewise.backends.cpu.threads import run_tasks, split_range
from slicewise.backends.interface import Problem

MIN_GRAM_MEASURES = 32  # below it, centering costs more than the product saves
_MEAN_SAMPLE_SIZE = 16  # of measures; the norms are 6% larger than around the exact mean
_MIN_COST_FRACTION = 1 / 32  # of ‖a‖² + ‖b‖², so that at most five bits cancel
_MAX_PRODUCT_LENGTH = 1 << 14  # partial products beyond it are added in float64
_TILE_SIDE, _STRIP_HEIGHT = 480, 96  # multiples of BLAS's register blocks
_TASK_ENTRIES = 1 << 19


def is_gram_applicable(problem: Problem, x: SliceSorter, y: SliceSorter) -> bool:
    return (
        problem.p == 2
        and not (x.with_cdf or y.with_cdf)  # as for weights, angles and one-dimensional data
        and min(x.measure_count, y.measure_count) >= MIN_GRAM_MEASURES
        and not np.ptp(np.concatenate([np.diff(x.starts), np.diff(y.starts)]))
        # Other settings let torch round the factors of a float32 product to 8 or 11 bits.
        and torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")  # type: ignore[attr-defined]
    )


def split_gram_tiles(row_count: int, column_count: int, is_symmetric: bool) -> list[Tile]:
    """Return squares, and strips along the diagonal, where half of a square would be unused.

    The largest come first. There are always several, so BLAS runs on one thread for each, and its
    rounding does not depend on the thread count.
    """
    tiles = []
    strip_height = min(_STRIP_HEIGHT, -(-row_count // 2))
    for rows in split_range(row_count, _TILE_SIDE):
        for columns in split_range(column_count, _TILE_SIDE, rows.start if is_symmetric else 0):
            is_diagonal = is_symmetric and rows == columns
            uses_strips = is_diagonal or max(row_count, column_count) <= 2 * _TILE_SIDE
            for strip in (
                split_range(rows.stop, strip_height, rows.start) if uses_strips else [rows]
            ):
                left = strip.start if is_diagonal else columns.start
                tiles.append(Tile(strip.start, strip.stop, left, columns.stop, is_diagonal, 0))
    return sorted(
        tiles, key=lambda t: (t.row_start - t.row_stop) * (t.column_stop - t.column_start)
    )


class GramBatch:
    """The centered features of a batch of panels, for x and, unless it is the same, for y."""

    def __init__(self, sides: list[SortedPanels], direction_count: int) -> None:
        self._point_count = int(sides[0].starts[1])
        feature_count = -(-direction_count // LANES) * self._point_count * LANES
        mean = allocate_aligned((feature_count,), np.float64)
        _compute_mean_features(sides[0], direction_count, mean)
        shapes = [(len(side.starts) - 1, feature_count) for side in sides]
        features = [allocate_aligned(shape, sides[0].values.dtype) for shape in shapes]
        self._norms = [np.empty(len(rows)) for rows in features]

        def center_measures(task: tuple[int, range], _: int) -> None:
            index, measures = task
            _center_features(
                sides[index],
                (measures.start, measures.stop),
                direction_count,
                mean,
                features[index],
                self._norms[index],
            )

        tasks = [
            (index, measures)
            for index, rows in enumerate(features)
            for measures in split_range(len(rows), 1 + _TASK_ENTRIES // feature_count)
        ]
        run_tasks(center_measures, tasks, torch.get_num_threads())
        self._features = [torch.from_numpy(rows) for rows in features]

    def add_costs(self, tile: Tile, totals: np.ndarray) -> np.ndarray:
        """Add the accurate costs to `totals`. Return a `Tile.mask` of the other pairs."""
        x = self._features[0][tile.row_start : tile.row_stop]
        y = self._features[-1][tile.column_start : tile.column_stop]
        products = allocate_aligned((len(x), len(y)), np.float64)
        for start in range(0, x.shape[1], _MAX_PRODUCT_LENGTH):
            columns = slice(start, start + _MAX_PRODUCT_LENGTH)
            product = torch.mm(x[:, columns], y[:, columns].T).numpy()
            np.add(products if start else 0.0, product, out=products)
        mask = np.zeros(products.shape, bool)
        _add_accurate_costs(
            products,
            self._norms[0],
            self._norms[-1],
            self._point_count,
            tile._replace(mask=mask),
            totals,
        )
        return mask


@kernel
def _compute_mean_features(slices: SortedPanels, direction_count: int, mean: Any) -> None:
    """Average a sample of the measures. Any center gives the same costs, up to rounding."""
    measure_count, size = len(slices.starts) - 1, slices.starts[1] * LANES
    for panel in range((direction_count + LANES - 1) // LANES):
        sums = get_pointer(mean, panel * size)
        for k in range(0, size, LANES):
            store(sums, k, 0)
        for index in range(_MEAN_SAMPLE_SIZE):
            measure = (2 * index + 1) * measure_count // (2 * _MEAN_SAMPLE_SIZE)
            offset = panel * slices.values.shape[1] + measure * (size + LANES)
            center = load_projected_center(slices, panel, measure)
            for k in range(0, size, LANES):
                value = convert(load(slices.values, offset + k), np.float64) + center
                store(sums, k, multiply_add(value, 1 / _MEAN_SAMPLE_SIZE, load(sums, k)))


@kernel
def _center_features(
    slices: SortedPanels,
    measure_range: tuple[int, int],
    direction_count: int,
    mean: Any,
    features: Any,
    norms: Any,
) -> None:
    """Fill `features` and their squared `norms`. Lanes beyond `direction_count` become 0."""
    size, lanes = slices.starts[1] * LANES, allocate_on_stack(np.float64, LANES)
    for lane in range(LANES):
        lanes[lane] = lane
    for measure in range(measure_range[0], measure_range[1]):
        squares = broadcast(0.0)
        for panel in range((direction_count + LANES - 1) // LANES):
            offset = panel * slices.values.shape[1] + measure * (size + LANES)
            values, means = get_pointer(slices.values, offset), get_pointer(mean, panel * size)
            out = get_pointer(features, measure * features.shape[1] + panel * size)
            center = load_projected_center(slices, panel, measure)
            is_used = select_if_less(load(lanes, 0), direction_count - panel * LANES, 1, 0)
            for k in range(0, size, LANES):
                value = (convert(load(values, k), np.float64) + (center - load(means, k))) * is_used
                store(out, k, convert(value, out))
                squares = multiply_add(value, value, squares)
        norms[measure] = reduce_sum(squares)


@kernel
def _add_accurate_costs(
    products: Any, x_norms: Any, y_norms: Any, point_count: int, tile: Tile, totals: Any
) -> None:
    """Add each pair's cost to `totals`, or flag the pair in `tile.mask`."""
    for i in range(tile.row_start, tile.row_stop):
        for j in range(i + 1 if tile.is_upper_triangle else tile.column_start, tile.column_stop):
            index = (i - tile.row_start, j - tile.column_start)
            norm_sum = x_norms[i] + y_norms[j]
            cost = norm_sum - 2 * products[index]
            # Outside these bounds, float32 products may have underflowed or overflowed.
            if 1e-25 < norm_sum < 1e37 and cost > _MIN_COST_FRACTION * norm_sum:
                pair_totals = get_pointer(totals, 2 * (i * totals.shape[1] + j))
                accumulate_cost(pair_totals, 1.0, cost / point_count, 2.0)
            else:
                tile.mask[index] = True
