"""Estimates and limits the work of certified transport, in seconds on two cores."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from slicewise.spaces import Space

_MAX_BOUNDED_SECONDS = 3e-6  # a slower distance factorizes matrices, and has no faster bound
_ROW_SECONDS = 4e-6  # to select a row's candidates, and to compute their costs
_MIN_TREE_POINTS = 256


@dataclass(eq=False)
class WorkMeter:
    """Sums estimated seconds. Unlike a clock, it makes a solver stop at a reproducible point."""

    max_seconds: float
    seconds: float = 0
    check_cancellation: Callable[[], None] = lambda: None  # it raises to cancel

    def is_exhausted(self) -> bool:
        self.check_cancellation()
        return self.seconds > self.max_seconds


class PairSeconds(NamedTuple):
    """The estimated time of a scan on two cores, for each pair of points, by each formula."""

    fastest: float
    bound: float
    distance: float
    tree_row: float = math.inf  # a tree search instead takes about this long for each row

    @property
    def has_fast_bound(self) -> bool:
        return self.fastest != self.distance

    def prefers_tree(self, column_count: int) -> bool:
        scan_seconds = _ROW_SECONDS + column_count * self.fastest
        return column_count >= _MIN_TREE_POINTS and self.tree_row < scan_seconds

    def estimate_row_seconds(self, column_count: int) -> float:
        if self.prefers_tree(column_count):
            return self.tree_row
        return _ROW_SECONDS + column_count * self.fastest

    @classmethod
    def from_space(cls, space: Space, points: Tensor, p: float) -> "PairSeconds":
        size = space.get_feature_count(points)
        distance = space.estimate_cost(points).distance_seconds
        if not space.has_euclidean_distance and distance > _MAX_BOUNDED_SECONDS:
            return cls(distance, distance, distance)
        bound = 5e-9 + 3e-11 * size + 3e-9 * (p not in (1, 2))
        if not space.has_euclidean_distance:
            bound += 3e-9 + distance / 25
            return cls(bound, bound, distance)
        product = 2e-10 + 2e-11 * size + (0 if p == 2 else 2e-10 if p == 1 else 1.5e-9)
        tree_row = _ROW_SECONDS * 1.7 ** min(max(size - 3, 0), 30) * (1 if p == 2 else 3)
        return cls(product, bound, distance, tree_row)
