"""Builds the tree that `select_in_tree` searches, and fits its bounds to the prices."""

import math

import numpy as np

from slicewise.backends.host import LANES, tree_search

_LEAF_SIZE = tree_search.LEAF_SIZE
_REFIT_FRACTION = 0.5


def _split_at_medians(points: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Halve each cell along its widest axis. Return the points' order and the cells' starts."""
    m, sorted_indices = len(points), points.T.argsort(1)
    ranks, order, starts = sorted_indices.argsort(1), np.arange(m), np.array([0, m])
    for level in range(1, depth + 1):
        cells = points.take(order, 0), starts[:-1]
        extents = np.maximum.reduceat(*cells) - np.minimum.reduceat(*cells)
        axes = extents.argmax(1).repeat(np.diff(starts))
        offsets = m * np.arange(len(extents)).repeat(np.diff(starts))
        order = sorted_indices[axes, np.sort(offsets + ranks[axes, order]) - offsets]
        starts = np.arange((1 << level) + 1) * m >> level
    return order, starts


class PriceTree:
    """Its bounds stay valid while the prices rise, and only become looser."""

    def __init__(self, points: np.ndarray, p: float, scale: float) -> None:
        (m, d), self._p = points.shape, p
        depth = max(1, math.ceil(math.log2(m / _LEAF_SIZE)))
        order, starts = _split_at_medians(points, depth)
        positions = starts[:-1, None] + np.arange(_LEAF_SIZE)
        # For the fit, a leaf is padded with its last point.
        self._indices = order[np.minimum(positions, starts[1:, None] - 1)]
        self._points = np.ascontiguousarray(points[self._indices.ravel()].T)
        self._box_counts = [1 << level for level in range(depth, 0, -int(math.log2(LANES)))][::-1]
        node_counts = np.array([1, *self._box_counts[:-1]])
        self._level_starts = np.cumsum([0, *node_counts])
        levels = zip(self._level_starts[1:], node_counts, strict=True)
        self._tree = tree_search.BoxTree(
            np.zeros((node_counts.sum(), 3 * d + 2, LANES)),
            np.concatenate([start + LANES * np.arange(count) for start, count in levels]),
            np.ascontiguousarray(self._points.reshape(d, -1, _LEAF_SIZE).swapaxes(0, 1)),
            np.where(positions < starts[1:, None], self._indices, -1).astype(np.int32),
            1 / scale,
        )
        self._tree.nodes[0, -2:] = [[1], [np.inf]]  # the root may have fewer children
        self._fitted_prices, self._search_count = np.empty(0), 0

    def prepare_search(self, prices: np.ndarray, row_count: int) -> tree_search.BoxTree:
        """Refit for another array of prices, or if enough searches have paid for it."""
        self._search_count += row_count
        if prices is not self._fitted_prices or self._search_count > _REFIT_FRACTION * len(prices):
            self._fitted_prices, self._search_count = prices, 0
            leaf_prices = prices[self._indices]
            for start, count in zip(self._level_starts, self._box_counts, strict=False):
                boxes, width = self._fit_boxes(leaf_prices.reshape(count, -1)), min(count, LANES)
                boxes = boxes.reshape(-1, width, boxes.shape[1]).swapaxes(1, 2)
                self._tree.nodes[start : start + len(boxes), :, :width] = boxes
        return self._tree

    def _fit_boxes(self, prices: np.ndarray) -> np.ndarray:
        """Return a row for each box of one level. `prices` has a row for each box too."""
        points = self._points.reshape(-1, *prices.shape).swapaxes(0, 1)
        centers = (points.min(2) + points.max(2)) / 2
        offsets = (points - centers[..., None]) * self._tree.unit
        radii = np.abs(offsets).max(2)
        squares = np.einsum("bdk,bdk->bk", offsets, offsets)[:, None]
        terms, scales = np.hstack([offsets, squares]), np.hstack([radii, squares.max(2)])
        if self._p == 2:  # the cost exceeds its tangent by exactly this
            prices = prices + squares[:, 0]
        # Any coefficients give a valid bound, so a sample suffices for the least-squares fit.
        step, units = 1 + prices.shape[1] // 64, np.maximum(scales, 1e-50)
        sample = terms[..., ::step] / units[..., None]
        sample -= sample.mean(2, keepdims=True)
        gram = sample @ sample.swapaxes(1, 2) + 1e-6 * np.eye(units.shape[1])
        moments = sample @ (prices[:, ::step] - prices[:, :1])[..., None]
        coefficients = np.linalg.solve(gram, moments)[..., 0] / units
        coefficients[:, -1] = np.maximum(coefficients[:, -1], 1e-100)
        intercepts = (prices - np.einsum("bd,bdk->bk", coefficients, terms)).min(1)
        magnitudes = np.abs(intercepts) + (np.abs(coefficients) * scales).sum(1)
        intercepts -= tree_search.ROUNDING_MARGIN * magnitudes
        return np.column_stack([centers, radii, coefficients, intercepts])
