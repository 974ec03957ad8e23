"""The sliced cost between two weight vectors on a grid, treated as piecewise constant densities.

Between point masses, the cost of moving a small mass by one node is linear in that mass rather than
quadratic. A flow would then stall wherever its displacement is below half a cell. Each slice is
therefore binned, with the mass of a bin distributed uniformly over it.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

_MIN_BIN_MASS = 1e-11  # makes each CDF strictly increasing


class SlicedHistograms:
    """Computes SW₂² to the fixed `reference_weights`."""

    def __init__(
        self, nodes: Tensor, spacing: Tensor, host_directions: np.ndarray, reference_weights: Tensor
    ) -> None:
        directions = nodes.new_tensor(host_directions)
        self._bin_widths = (directions * spacing).norm(dim=1)
        positions = directions @ (nodes - nodes[0]).T / self._bin_widths[:, None]
        positions -= positions.amin(1, keepdim=True)
        self._bin_indices = positions.long()
        self._bin_offsets, self._bin_count = positions - self._bin_indices, int(positions.max()) + 2
        self._reference_cdf = self._compute_cdf(reference_weights)

    def _compute_cdf(self, weights: Tensor) -> Tensor:
        """Return the cumulative mass at each bin edge, shape (n_projections, bin_count + 1)."""
        zeros = weights.new_zeros(len(self._bin_indices), self._bin_count)
        masses = zeros.scatter_add(1, self._bin_indices, weights.expand_as(self._bin_indices))
        overflow = zeros.scatter_add(1, self._bin_indices, weights * self._bin_offsets)
        cdf = (masses - overflow + overflow.roll(1, 1) + _MIN_BIN_MASS).cumsum(1)
        return pad(cdf / cdf[:, -1:], (1, 0))

    def compute_cost(self, weights: Tensor) -> Tensor:
        """Integrate exactly: between breakpoints, the difference of the quantiles is linear."""
        cdf, reference_cdf = self._compute_cdf(weights), self._reference_cdf
        breakpoints = torch.cat([cdf, reference_cdf], 1).sort().values
        differences = _invert_cdf(cdf, breakpoints) - _invert_cdf(reference_cdf, breakpoints)
        left, right = differences[:, :-1], differences[:, 1:]
        costs = (breakpoints.diff() * (left * left + left * right + right * right)).sum(1) / 3
        return torch.mean(costs * self._bin_widths.square())


def _invert_cdf(cdf: Tensor, probabilities: Tensor) -> Tensor:
    """Return the quantiles, in units of the bin width."""
    indices = torch.searchsorted(cdf.detach(), probabilities.detach()).clamp(min=1) - 1
    lower, upper = cdf.gather(1, indices), cdf.gather(1, indices + 1)
    return indices + (probabilities - lower) / (upper - lower)
