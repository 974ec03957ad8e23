"""The validated form of a set of discrete measures, which every solver takes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

#: The largest valid coordinate in float32. Sums of products of such values stay finite in any
#: dimension that fits in memory.
MAX_FLOAT32_MAGNITUDE = 1e32


@dataclass(frozen=True)
class Measures:
    """A set of validated discrete measures, in one of two layouts.

    In the stacked layout, measure m has rows `starts[m]` to `starts[m + 1]` of `points` and
    `weights`. With a shared support, `weights` has one row for each measure, over all of `points`.
    On a circle, a single measure without points is the uniform distribution.

    Attributes:
        points: One point in each row.
        weights: In float64, summing to 1 in each measure. None if every measure is uniform.
        starts: Shape (M + 1,): the row offset of each measure, and then the total row count.
        total_masses: Shape (M,): each measure's mass before normalization. None if all are 1.
    """

    points: Tensor
    weights: Tensor | None
    starts: np.ndarray
    total_masses: Tensor | None = None

    @classmethod
    def from_points(cls, points: Tensor, weights: Tensor | None = None) -> "Measures":
        """Create a set that holds one measure."""
        return cls(points, weights, np.array([0, len(points)]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def has_shared_support(self) -> bool:
        return self.weights is not None and self.weights.ndim == 2

    def detach(self) -> "Measures":
        weights, total_masses = (
            None if tensor is None else tensor.detach()
            for tensor in (self.weights, self.total_masses)
        )
        return Measures(self.points.detach(), weights, self.starts, total_masses)

    def get_weights(self) -> Tensor:
        """Return the normalized weights of a single measure, even if they are uniform."""
        if self.weights is not None:
            return self.weights
        return self.points.new_full((len(self.points),), 1 / len(self.points), dtype=torch.float64)

    def get_unnormalized_weights(self) -> Tensor:
        """Return the weights of a single measure as the user supplied them."""
        weights = self.get_weights()
        return weights if self.total_masses is None else weights * self.total_masses

    def slice_measures(self, start: int, stop: int) -> "Measures":
        """Return measures `start` to `stop` - 1, without a copy."""
        if start == 0 and stop == len(self):
            return self
        starts = self.starts[start : stop + 1]
        rows = slice(int(starts[0]), int(starts[-1]))
        total_masses = None if self.total_masses is None else self.total_masses[start:stop]
        if self.weights is not None and self.has_shared_support:
            return Measures(self.points, self.weights[start:stop], starts - starts[0], total_masses)
        weights = None if self.weights is None else self.weights[rows]
        return Measures(self.points[rows], weights, starts - starts[0], total_masses)

    def split_measures(self) -> list["Measures"]:
        """Return each measure as a set of one, in the stacked layout."""
        return [self.slice_measures(index, index + 1).to_stacked() for index in range(len(self))]

    def to_stacked(self) -> "Measures":
        """Convert to the stacked layout, in which each measure has a copy of a shared support."""
        if self.weights is None or not self.has_shared_support:
            return self
        # An empty bin changes no distance, but its weight has a gradient.
        mask = (self.weights > 0) | self.weights.requires_grad
        starts = np.concatenate([[0], mask.sum(1).cumsum(0).cpu().numpy()])
        points = self.points[mask.nonzero()[:, 1]]
        return Measures(points, self.weights[mask], starts, self.total_masses)
