"""Scans all columns for the smallest costs plus prices of some rows, one tile at a time.

A scan may underestimate a value, but never overestimates it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import run_with_oom_retry
from slicewise.backends.host import (
    SCAN_COLUMNS,
    SCAN_ROWS,
    get_padded_length,
    run_tasks,
    select_by_products,
    select_in_table,
)
from slicewise.spaces.base import get_product_error

_MAX_TILE_VALUES = 1 << 20

#: The sorted smallest values of each row, and their columns. A missing column is -1.
type Selection = tuple[np.ndarray, np.ndarray]


class Scan(Protocol):
    def select_columns(self, rows: np.ndarray, prices: np.ndarray, width: int) -> Selection: ...


@dataclass(frozen=True)
class ProductScan:
    """Euclidean costs from float32 inner products. The squared norms are reduced by their error."""

    x: np.ndarray
    x_norms: np.ndarray
    y: np.ndarray
    y_norms: np.ndarray
    p: float

    @classmethod
    def from_features(cls, x: np.ndarray, y: np.ndarray, p: float, scale: float) -> Self | None:
        """Return None if float32 would overflow."""
        center, operands = np.median(y[:64], 0), []
        for features in (x, y):
            with np.errstate(over="ignore"):
                centered = ((features - center) / scale).astype(np.float32)
                norms = np.einsum("nd,nd->n", centered, centered, dtype=np.float64)
            if not norms.max() < 1e20:
                return None
            norms = norms * (1 - get_product_error(torch.from_numpy(centered))) - 1e-30
            operands.append((centered, norms.astype(np.float32)))
        return cls(*operands[0], *operands[1], p)

    def select_columns(self, rows: np.ndarray, prices: np.ndarray, width: int) -> Selection:
        x, x_norms, y, y_norms, p = self.x, self.x_norms, self.y, self.y_norms, self.p
        offsets = (np.minimum(prices, 1e30) + (y_norms if p == 2 else 0)).astype(np.float32)

        def select_block(block: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
            select_by_products(x[block], x_norms[block], y, y_norms, offsets, p, values, indices)

        values, indices = select_in_blocks(select_block, rows, width, np.float32)
        values = values.astype(np.float64) + (x_norms[rows, None] if p == 2 else 0)
        return values * (1 - 1e-6), indices  # for the rounding of the prices and the powers


@dataclass(frozen=True)
class TableScan:
    """Costs from torch, on the device of the features. They are float64, so TF32 does not apply."""

    x: Tensor
    y: Tensor
    compute_costs: Callable[[Tensor, Tensor], Tensor]  # for all pairs; it is symmetric
    entry_size: int  # the number of temporary values for each pair

    def select_columns(self, rows: np.ndarray, prices: np.ndarray, width: int) -> Selection:
        if not self.x.is_cpu:
            return self._select_on_device(rows, prices, width)
        tile_size = min(SCAN_COLUMNS, max(1, _MAX_TILE_VALUES // (SCAN_ROWS * self.entry_size)))

        def select_block(block: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
            x = self.x[torch.from_numpy(block)]
            for first in range(0, len(self.y), tile_size):
                costs = self.compute_costs(self.y[first : first + tile_size], x)
                select_in_table(costs.contiguous().numpy(), prices, first, values, indices)

        return select_in_blocks(select_block, rows, width, np.float64)

    def _select_on_device(self, rows: np.ndarray, prices: np.ndarray, width: int) -> Selection:
        x, y = self.x[torch.from_numpy(rows.astype(np.int64)).to(self.x.device)], self.y
        device_prices = torch.from_numpy(prices).to(x.device)

        def select_in_tiles(max_entries: int) -> tuple[Tensor, Tensor]:
            values = x.new_full((len(x), width), math.inf)
            indices = x.new_full((len(x), width), -1, dtype=torch.int64)
            tile_size = max(1, max_entries // (len(x) * self.entry_size))
            for first in range(0, len(y), tile_size):
                tile = slice(first, first + tile_size)
                table = self.compute_costs(x, y[tile]).add_(device_prices[tile])
                best, columns = table.topk(min(width, table.shape[1]), largest=False, sorted=False)
                values, order = torch.cat([values, best], 1).topk(width, largest=False)
                indices = torch.cat([indices, columns + first], 1).gather(1, order)
            return values, indices

        values, indices = run_with_oom_retry(select_in_tiles, x.device)
        return values.numpy(force=True), indices.numpy(force=True)


def select_in_blocks(
    select_block: Callable[[np.ndarray, np.ndarray, np.ndarray], None],
    rows: np.ndarray,
    width: int,
    dtype: type[np.floating],
) -> Selection:
    """Call `select_block(rows, values, indices)` for blocks of SIMD vectors, on all threads."""
    padded = rows.take(np.arange(get_padded_length(len(rows))), mode="clip").astype(np.int64)
    values = np.full((len(padded), width), np.inf, dtype)
    indices = np.full(values.shape, -1, np.int32)

    def run_task(first: int, _: int) -> None:
        block = slice(first, first + SCAN_ROWS)
        select_block(padded[block], values[block], indices[block])

    run_tasks(run_task, range(0, len(padded), SCAN_ROWS), torch.get_num_threads())
    return values[: len(rows)], indices[: len(rows)]
