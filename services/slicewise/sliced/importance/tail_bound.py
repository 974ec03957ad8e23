"""Raises the upper bound of a matrix entry whose costly directions were sampled too rarely.

A matrix shares its directions, so a pair in one of many separate regions may get none of its own,
and its slices then show no sign of the missing cost. The geometry does: if both measures lie within
an angle s of one point, a slice's cost is about proportional to min(1, s / r)ᵖ, with r as in
`spaces.singularities`. The integral of that function is known. If the sample recovers only a
fraction of it, the upper bound of the cost is divided by that fraction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.special import betainc
from torch import Tensor

from slicewise.backends.devices import copy_to_device, is_on_host
from slicewise.core.measures import Measures
from slicewise.sliced.device_directions import DeviceDirections
from slicewise.sliced.importance.singular import compute_means
from slicewise.spaces.directions import Directions, normalize_rows
from slicewise.spaces.singularities import SingularFactor, Singularity

#: s is rounded down to 2^-level. A wider pair has no tail, and a narrower one is rounding noise.
_MIN_LEVEL, _MAX_LEVEL = 3, 22
#: A smaller shortfall is ordinary sampling error, which the interval already includes.
_SUFFICIENT_FRACTION = 0.8


@dataclass(frozen=True)
class TailBound:
    """The inputs of the bound, as host tensors."""

    factors: Sequence[SingularFactor]
    mean_features: list[Tensor]  # of each measure, for each operand
    vectors: Tensor
    weight_roots: Tensor | None

    @classmethod
    def from_measures(
        cls,
        factors: Sequence[SingularFactor],
        operands: list[Measures],
        directions: Directions | DeviceDirections,
        *,
        non_blocking: bool,
    ) -> "TailBound":
        """With `non_blocking`, a GPU's copies complete only at the next synchronization."""

        def copy_to_host(array: np.ndarray | Tensor) -> Tensor:
            return torch.as_tensor(array).to("cpu", non_blocking=non_blocking)

        means = [copy_to_host(_compute_mean_features(measures.detach())) for measures in operands]
        roots = None if isinstance(directions, Directions) else directions.weight_roots
        return cls(
            factors,
            means,
            copy_to_host(directions.vectors),
            None if roots is None else copy_to_host(roots),
        )

    def compute_multipliers(self, p: float) -> np.ndarray:
        """Return the (M, K) multipliers of the distances' upper bounds."""
        fractions = np.min([self._compute_fractions(factor, p) for factor in self.factors], 0)
        return np.asarray((fractions / _SUFFICIENT_FRACTION).clip(1e-300, 1) ** (-1 / p))

    def _compute_fractions(self, factor: SingularFactor, p: float) -> np.ndarray:
        """Return each pair's estimate of the integral of min(1, s / r)ᵖ, over its true value."""
        singularity, vectors = factor.singularity, self.vectors.numpy()[:, factor.direction_columns]
        weights = 1 if self.weight_roots is None else self.weight_roots.numpy()[:, None] ** p
        means = [
            singularity.get_positions(features.numpy()[:, factor.feature_columns])
            for features in self.mean_features
        ]
        # 1 - |mean|² is the variance of the positions, plus the mean of their squared min sines.
        variances = [1 - np.square(positions).sum(1) for positions in means]
        squared_scales = np.maximum(
            cdist(means[0], means[-1], "sqeuclidean"), np.maximum.outer(variances[0], variances[-1])
        )
        levels = np.ceil(-np.log2(squared_scales.clip(4.0**-_MAX_LEVEL)) / 2)
        if len(means) == 1:
            np.fill_diagonal(levels, 0)
        fractions = np.ones(levels.shape)
        for level in np.unique(levels[levels >= _MIN_LEVEL]).tolist():
            rows, columns = np.nonzero(levels == level)
            integral = _integrate_profile(singularity.beta_parameters, level, p)
            for positions, indices in ((means[0], rows), (means[-1], columns)):
                unique, inverse = np.unique(indices, return_inverse=True)
                costs = _evaluate_profile(singularity, vectors, positions[unique], level, p)
                estimates = (costs * weights).mean(0)[inverse] / integral
                fractions[rows, columns] = np.minimum(fractions[rows, columns], estimates)
        return fractions


def _compute_mean_features(measures: Measures) -> np.ndarray | Tensor:
    points, weights = measures.points, measures.weights
    if is_on_host(points):
        return compute_means(measures, points.numpy())
    if weights is not None and measures.has_shared_support:
        return weights @ points
    sizes = np.diff(measures.starts)
    indices = copy_to_device(np.arange(len(sizes)).repeat(sizes), points)
    if weights is None:
        weights = copy_to_device(1 / sizes, points)[indices]
    sums = points.new_zeros(len(sizes), points.shape[1])
    return sums.index_add_(0, indices, points * weights[:, None])


def _evaluate_profile(
    singularity: Singularity, vectors: np.ndarray, positions: np.ndarray, level: float, p: float
) -> np.ndarray:
    """Return min(1, s / r)ᵖ for each direction and position."""
    anchors = normalize_rows(positions)
    ratios = singularity.compute_squared_sines(vectors, anchors) * 4**level
    costs = np.maximum(ratios, 1) ** (-p / 2)
    return np.asarray(costs * singularity.compute_branch_density(vectors, anchors))


@lru_cache(1024)
def _integrate_profile(beta_parameters: tuple[float, float], level: float, p: float) -> float:
    """Return the mean of min(1, s / r)ᵖ over uniform directions, by the midpoint rule in log r."""
    edges = np.geomspace(4**-level, 1, 1000)
    cdf = betainc(*beta_parameters, edges)
    costs = (edges[0] / np.sqrt(edges[1:] * edges[:-1])) ** (p / 2)
    return max(float(cdf[0] + np.diff(cdf) @ costs), 1e-300)
