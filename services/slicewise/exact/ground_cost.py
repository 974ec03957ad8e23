"""The cost (distance / scale)^p between two sets of features, evaluated without storing it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.host import (
    fill_squared_distances,
    get_padded_length,
    tree_search,
)
from slicewise.exact.price_tree import PriceTree
from slicewise.exact.scans import ProductScan, Scan, TableScan, select_in_blocks
from slicewise.exact.work import PairSeconds, WorkMeter
from slicewise.spaces import Space

MAX_COST = 1e250  # a larger cost is clipped, which keeps a lower bound valid
_BLOCK_ENTRIES = 1 << 17
_CALL_SECONDS = 2e-4
_SEARCH_BATCH_ROWS = 2048
_MIN_SAFE_SQUARE = 1e-280


class Candidates(NamedTuple):
    """The columns with the smallest cost plus price, for each of k rows."""

    columns: np.ndarray  # (k, width)
    costs: np.ndarray  # (k, width), infinite where a row has fewer candidates
    bounds: np.ndarray  # (k,): no other column has a smaller cost plus price

    def compute_minima(self, prices: np.ndarray) -> np.ndarray:
        """Bound each row's smallest cost plus price from below, for prices that have not fallen."""
        minima = self.bounds.copy()
        for first in range(0, len(minima), _SEARCH_BATCH_ROWS):  # to bound the memory
            rows = slice(first, first + _SEARCH_BATCH_ROWS)
            values = self.costs[rows] + prices[self.columns[rows]]
            np.minimum(minima[rows], values.min(1), out=minima[rows])
        return minima


def compute_pair_distances(
    space: Space, x: Tensor, y: Tensor, rows: Tensor, columns: Tensor
) -> Tensor:
    """Return the float64 distances between the features `x[rows]` and `y[columns]`."""
    block_size = max(1, _BLOCK_ENTRIES // x.shape[1])
    blocks = zip(rows.split(block_size), columns.split(block_size), strict=True)
    return torch.cat(
        [space.compute_feature_distance(x[i].double(), y[j].double()) for i, j in blocks]
    )


@dataclass(frozen=True, eq=False)
class GroundCost:
    """`x` and `y` are float64 features on the host. Scans run on `device`."""

    x: Tensor
    y: Tensor
    space: Space
    p: float
    device: torch.device
    pair_seconds: PairSeconds
    meter: WorkMeter
    scale: float = 1

    @cached_property
    def _padded_features(self) -> list[np.ndarray]:
        padding = ((0, 0), (0, get_padded_length(self.x.shape[1]) - self.x.shape[1]))
        return [np.pad(features.numpy(), padding) for features in (self.x, self.y)]

    def compute_distances(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the distances between `x[rows]` and `y[columns]`, without the scale."""
        rows, columns = (np.ascontiguousarray(array, np.int64) for array in (rows, columns))
        distances, indices = np.zeros(len(rows)), np.arange(len(rows))
        if self.space.has_euclidean_distance:
            x, y = self._padded_features
            fill_squared_distances(x, y, rows, columns, distances)
            indices = np.flatnonzero((distances < _MIN_SAFE_SQUARE) | (distances == np.inf))
            np.sqrt(distances, out=distances)
        if len(indices):
            pairs = torch.from_numpy(rows[indices]), torch.from_numpy(columns[indices])
            distances[indices] = compute_pair_distances(self.space, self.x, self.y, *pairs).numpy()
        return distances

    def get_rescaled(self, scale: float) -> "GroundCost":
        """The latest result is reused, together with its tree or its operands."""
        if scale not in self._rescaled:
            self._rescaled.clear()
            self._rescaled[scale] = replace(self, scale=scale)
        return self._rescaled[scale]

    @cached_property
    def _rescaled(self) -> dict[float, "GroundCost"]:
        return {}

    def convert_distances(self, distances: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            costs: np.ndarray = np.minimum((distances / self.scale) ** self.p, MAX_COST)
        return costs

    def compute_costs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.convert_distances(self.compute_distances(rows, columns))

    def compute_table(self) -> np.ndarray:
        """Return all costs, for a small problem."""
        n, m, blocks = len(self.x), len(self.y), []
        for first in range(0, n * m, _BLOCK_ENTRIES):
            self.meter.check_cancellation()
            pairs = np.arange(first, min(first + _BLOCK_ENTRIES, n * m))
            blocks.append(self.compute_costs(*np.divmod(pairs, m)))
        return np.concatenate(blocks).reshape(n, m)

    def find_candidates(
        self, rows: np.ndarray, prices: np.ndarray, width: int, accuracy: float
    ) -> Candidates:
        """Search all columns. Each row's best candidate is within `accuracy` of its best column.

        A row for which the fastest formula rounds by more than that is scanned with the next.
        `prices` must not be negative, and must not fall between two calls with the same array.
        """
        self.meter.seconds += _CALL_SECONDS + len(rows) * self.row_seconds
        if self._price_tree:
            return self._search_tree(self._price_tree, rows, prices, width)
        shape, pending = (len(rows), width), np.arange(len(rows))
        result = Candidates(np.empty(shape, np.int32), np.empty(shape), np.empty(len(rows)))
        for scan, pair_seconds in self._scans:
            self.meter.seconds += len(pending) * len(self.y) * pair_seconds
            values, indices = scan.select_columns(rows[pending], prices, width + 1)
            columns = np.maximum(indices[:, :width], 0)
            costs = self.compute_costs(rows[pending].repeat(width), columns.ravel())
            costs = np.where(indices[:, :width] < 0, np.inf, costs.reshape(-1, width))
            result.columns[pending], result.costs[pending] = columns, costs
            result.bounds[pending] = values[:, width]
            minima = (costs + prices[columns]).min(1)
            is_inaccurate = minima > values[:, width] + accuracy
            if not len(pending := pending[is_inaccurate]):
                return result
        result.bounds[pending] = minima[is_inaccurate]  # they differ by float64 rounding
        return result

    def search_all_rows(self, prices: np.ndarray, width: int, accuracy: float) -> Candidates:
        batches, width = [], min(width, len(prices))
        for first in range(0, len(self.x), _SEARCH_BATCH_ROWS):
            self.meter.check_cancellation()
            rows = np.arange(first, min(first + _SEARCH_BATCH_ROWS, len(self.x)))
            batches.append(self.find_candidates(rows, prices, width, accuracy))
        return Candidates(*map(np.concatenate, zip(*batches, strict=True)))

    def compute_c_transform(self, prices: np.ndarray, accuracy: float) -> np.ndarray:
        """Return each row's smallest cost plus price, for prices of any sign."""
        offset = prices.min()
        minima = self.search_all_rows(prices - offset, 1, accuracy).compute_minima(prices - offset)
        return np.asarray(minima + offset)

    def transpose(self) -> "GroundCost":
        return replace(self, x=self.y, y=self.x)

    @cached_property
    def row_seconds(self) -> float:
        return self.pair_seconds.estimate_row_seconds(len(self.y))

    @cached_property
    def _price_tree(self) -> PriceTree | None:
        if not (self.pair_seconds.prefers_tree(len(self.y)) and 1e-100 < self.scale < 1e100):
            return None
        if max(features.abs().max() for features in (self.x, self.y)) > 1e30 * self.scale:
            return None
        return PriceTree(self.y.numpy(), self.p, self.scale)

    def _search_tree(
        self, price_tree: PriceTree, rows: np.ndarray, prices: np.ndarray, width: int
    ) -> Candidates:
        tree, x = price_tree.prepare_search(prices, len(rows)), self.x.numpy()

        def select_block(block: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
            tree_search.select_in_tree(tree, x[block], prices, self.p, values, indices)

        values, indices = select_in_blocks(select_block, rows, width + 1, np.float64)
        columns = indices[:, :width]
        return Candidates(columns, values[:, :width] - prices[columns], values[:, width])

    @cached_property
    def _scans(self) -> list[tuple[Scan, float]]:
        """The scans from the fastest to the most accurate, with their additional time per pair."""
        space, seconds, scale, p = self.space, self.pair_seconds, self.scale, self.p
        x, y = self.x.to(self.device), self.y.to(self.device)

        def convert_table(distances: Tensor) -> Tensor:
            return distances.div_(scale).pow_(p).clamp_(max=MAX_COST)

        def compute_costs(u: Tensor, v: Tensor) -> Tensor:
            return convert_table(space.compute_feature_distance(u[:, None], v))

        exact = TableScan(x, y, compute_costs, x.shape[1])
        bounded = TableScan(
            x, y, lambda u, v: convert_table(space.bound_feature_distances(u, v)), 1
        )
        if not seconds.has_fast_bound:
            return [(exact, 0)]
        has_products = x.is_cpu and space.has_euclidean_distance
        if has_products and (scan := ProductScan.from_features(x.numpy(), y.numpy(), p, scale)):
            return [(scan, 0), (bounded, seconds.bound), (exact, seconds.distance)]
        return [(bounded, seconds.bound - seconds.fastest), (exact, seconds.distance)]
