"""A proposal that concentrates directions near the singular directions of the data.

It is an equal mixture over anchors, which are a sample of the points. For one anchor, let r be as
in `spaces.singularities`, and let t be the odds r² / (1 - r²), scaled so that t = 1 is beyond most
uniform directions. Near t = 0, uniform directions have a density proportional to tᵃ⁻¹. The
component multiplies that by max(t, t₀)⁻ᵍ for t < 1, and is 0 elsewhere. This follows the cost,
which grows as (δ / r)ᵖ until r reaches the size δ of the displacements.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.special import betaln
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.devices import copy_to_device, is_on_host
from slicewise.backends.interface import Problem
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.sliced.device_directions import DeviceDirections
from slicewise.sliced.importance.mixture import PILOT_SEED, UNIFORM_FRACTION, compute_weight_roots
from slicewise.spaces.directions import (
    REPLICATE_COUNT,
    Directions,
    normalize_rows,
    sample_shifted_sobol,
    sample_unit_vectors,
)
from slicewise.spaces.singularities import Singularity

type Array = Any  # a NumPy array on the host, or a tensor on a GPU

_PILOT_PROJECTION_COUNT = 8
_MAX_PILOT_MEASURES = 32  # of each operand
_ANCHOR_COUNT = 256
_MAX_CANDIDATE_POINTS = 4096  # of each operand, from which the anchors are selected
_MIN_DISPLACEMENT = 1e-12  # a smaller one is the rounding error between equal measures
#: The mean of 1 / r² over pairs of anchors, above which the proposal is used. It is about 3 for a
#: uniform sample of the sphere, and 8 for a cluster whose standard deviation is 15 degrees.
_CONCENTRATION_THRESHOLD = 8.0
_MAX_RELATIVE_ODDS = 3.0  # the odds at t = 1, divided by the typical odds a / b
_BLOCK_SIZE = 1024  # directions whose densities are evaluated at a time


def has_heavy_tail(singularity: Singularity, p: float) -> bool:
    """Return whether uniform slice costs of concentrated data have an unbounded variance.

    At p = a it grows only logarithmically, which matters only in the lowest dimensions.
    """
    a, _ = singularity.beta_parameters
    return p > a or a <= 1


def summarize_measures(
    operands: list[Measures], singularity: Singularity, progress: Progress | None
) -> Tensor:
    """Return the input of `SingularProposal.fit`, without a host synchronization.

    Each row has the features of one anchor, and then the displacement δ.
    """
    displacement = _estimate_displacement(operands, singularity, progress)
    anchors = torch.as_tensor(_select_anchors(operands))
    return torch.cat([anchors, displacement.expand(_ANCHOR_COUNT, 1)], 1)


def is_dispersed(operands: list[Measures], singularity: Singularity) -> bool:
    """Return True only if `SingularProposal.fit` would return None, for points on the host.

    This needs no pilot slices: W₁ is at least the difference of the means, which bounds δ from
    below, and a smaller δ can only increase the concentration.
    """
    projected_means = []
    for measures in operands:
        if len(measures) > _MAX_PILOT_MEASURES:
            measures = measures.slice_measures(0, _MAX_PILOT_MEASURES)
        positions = singularity.get_positions(measures.points.numpy(force=True))
        directions = _get_pilot_directions(positions.shape[1], _PILOT_PROJECTION_COUNT)
        projected_means.append(compute_means(measures, positions) @ directions.T)
    bounds = cdist(projected_means[0], projected_means[-1], "cityblock")
    if len(operands) == 1:
        np.fill_diagonal(bounds, math.inf)
    bound = max(float(bounds.min()) - _MIN_DISPLACEMENT, 0) / _PILOT_PROJECTION_COUNT
    return not _is_concentrated(singularity, _select_anchors(operands), bound or _MIN_DISPLACEMENT)


@lru_cache(16)
def _get_pilot_directions(dimension: int, count: int) -> np.ndarray:
    """A slice shortens a displacement by a factor of about √(2 / πd), which their norm undoes."""
    directions = sample_unit_vectors(dimension, count, PILOT_SEED, "orthogonal")
    return np.asarray(directions.vectors * math.sqrt(dimension * math.pi / 2))


def _select_anchors(operands: list[Measures]) -> Array:
    """Return the features of a sample of the points. On the host, NumPy has less overhead."""
    features, masses = zip(*map(_list_candidates, operands), strict=True)
    xp: Any = torch if isinstance(features[0], Tensor) else np
    points, weights = xp.concatenate(features), xp.concatenate(masses)
    # Sorting along a fixed axis stratifies the sample, and removes the effect of the input order.
    axis = xp.sin(xp.arange(1, points.shape[1] + 1, dtype=xp.float64, device=points.device))
    order = (points @ axis).argsort()
    return points[order[_sample_systematically(weights[order], _ANCHOR_COUNT)]]


def compute_means(measures: Measures, values: np.ndarray) -> np.ndarray:
    """Return each measure's mean of `values`, which have one row for each point."""
    starts = measures.starts
    if measures.weights is None:
        return np.asarray(
            np.add.reduceat(values, starts[:-1]) / (starts[1:] - starts[:-1])[:, None]
        )
    weights = measures.weights.numpy(force=True)
    if measures.has_shared_support:
        return np.asarray(weights @ values)
    return np.asarray(np.add.reduceat(values * weights[:, None], starts[:-1]))


def _estimate_displacement(
    operands: list[Measures], singularity: Singularity, progress: Progress | None
) -> Tensor:
    """Estimate the displacement between the closest measures, from linear slices at p = 1."""
    subsets = [measures.slice_measures(0, _MAX_PILOT_MEASURES).detach() for measures in operands]
    x, *y = (
        replace(subset, points=singularity.get_positions(subset.points).contiguous())
        for subset in subsets
    )
    directions = _get_pilot_directions(x.points.shape[1], _PILOT_PROJECTION_COUNT)
    problem = Problem(x, y[0] if y else None, directions, 1.0, False, progress=progress)
    displacements, _ = get_backend(x.points).compute_distances(problem)
    return displacements.masked_fill(displacements < _MIN_DISPLACEMENT, math.inf).min()


def _list_candidates(measures: Measures) -> tuple[Array, Array]:
    """Return the pooled points of `measures` and their masses, subsampled if there are many."""
    points, is_host = measures.points.detach(), is_on_host(measures.points)
    masses: Array
    if measures.weights is None:
        sizes = measures.starts[1:] - measures.starts[:-1]
        masses = (1 / sizes).repeat(sizes)
        masses = masses if is_host else copy_to_device(masses, points)
    else:
        masses = measures.weights.numpy(force=True) if is_host else measures.weights.detach()
        masses = masses.sum(0) if measures.has_shared_support else masses
    features: Array = points.numpy() if is_host else points
    if len(features) <= _MAX_CANDIDATE_POINTS:
        return features, masses
    indices = _sample_systematically(masses, _MAX_CANDIDATE_POINTS)
    return features[indices], 0 * masses[indices] + len(measures) / len(indices)


def _sample_systematically(masses: Array, count: int) -> Array:
    """Return the indices at `count` evenly spaced quantiles of `masses`."""
    xp: Any = torch if isinstance(masses, Tensor) else np
    cumulative = masses.cumsum(0)
    # The irrational offset keeps the quantiles away from the jumps of uniform masses.
    levels = xp.arange(count, dtype=masses.dtype, device=masses.device) + math.sqrt(0.4)
    return xp.searchsorted(cumulative[:-1], levels * (cumulative[-1] / count))


@dataclass(frozen=True)
class SingularProposal:
    singularity: Singularity
    anchors: np.ndarray  # (K, d) unit vectors
    min_sines: np.ndarray  # (K,): the r at which each component's density stops growing

    @classmethod
    def fit(
        cls, singularity: Singularity, summary: np.ndarray, p: float
    ) -> "SingularProposal | None":
        """Return the proposal, or None if the data is so spread out that it needs none."""
        features, displacement = summary[:, :-1], summary[0, -1]
        if displacement == math.inf:  # the measures differ at most in their radii
            displacement = 0
        if not _is_concentrated(singularity, features, displacement):
            return None
        anchors = compute_anchors(singularity, features)
        min_sines = singularity.compute_min_sines(features)
        min_sines = min_sines.clip(max(displacement, _MIN_DISPLACEMENT), 1)
        # At a large p, the cost peaks in a small part of the region where r < δ.
        min_sines = 2 ** np.floor(np.log2(min_sines * min(1, 2 / p)))
        grid_spacing = min_sines[:, None] / math.sqrt(anchors.shape[1])
        anchors = normalize_rows(np.round(anchors / grid_spacing) * grid_spacing)
        return cls(singularity, anchors, min_sines)

    def sample(
        self, count: int, rng: np.random.Generator, p: float, template: Tensor
    ) -> DeviceDirections:
        """Sample directions on the device of `template`. Their weights stay on the host."""
        directions = self.sample_unweighted(count, rng, p)
        weight_roots = compute_weight_roots(self.compute_log_ratios(directions.vectors, p), p)
        vectors = copy_to_device(directions.vectors, template)
        return DeviceDirections(vectors, 1, directions.replicate_count, weight_roots)

    def sample_unweighted(self, count: int, rng: np.random.Generator, p: float) -> Directions:
        # With few directions, one stratified sequence is best. Its error is then estimated as if
        # they were independent, which is conservative.
        replicate_count = REPLICATE_COUNT if count >= 4 * REPLICATE_COUNT else 0
        uniforms = sample_shifted_sobol(2, count, max(replicate_count, 1), rng)
        normals = rng.standard_normal((count, 2, self.anchors.shape[1]))
        density = _OddsDensity.from_min_sines(self.singularity, self.min_sines, p)
        directions = self.singularity.build_uniform_directions(normals)
        is_targeted = uniforms[:, 0] > UNIFORM_FRACTION
        levels = (uniforms[is_targeted, 0] - UNIFORM_FRACTION) / (1 - UNIFORM_FRACTION)
        indices = (uniforms[is_targeted, 1] * len(self.anchors)).astype(np.int64)
        squared_sines = density.compute_quantiles(levels, indices)[:, None]
        directions[is_targeted] = self.singularity.build_directions(
            self.anchors[indices], squared_sines, normals[is_targeted]
        )
        return Directions(directions, 1, replicate_count)

    def compute_log_ratios(self, directions: np.ndarray, p: float) -> Tensor:
        """Return log(mixture density / uniform density) at each of `directions`."""
        density = _OddsDensity.from_min_sines(self.singularity, self.min_sines, p)
        blocks = np.split(directions, range(_BLOCK_SIZE, len(directions), _BLOCK_SIZE))
        return torch.cat([self._compute_block_log_ratios(block, density) for block in blocks])

    def _compute_block_log_ratios(self, directions: np.ndarray, density: "_OddsDensity") -> Tensor:
        squared_sines = self.singularity.compute_squared_sines(directions, self.anchors)
        log_ratios = density.compute_log_ratios(squared_sines)
        offsets = log_ratios.max(1, initial=0)
        ratios = np.exp(log_ratios - offsets[:, None])
        ratios *= self.singularity.compute_branch_density(directions, self.anchors)
        return torch.from_numpy(ratios.mean(1)).log() + torch.from_numpy(offsets)


def compute_anchors(singularity: Singularity, features: np.ndarray) -> np.ndarray:
    """Return the unit vector that points towards each point."""
    positions = singularity.get_positions(features)
    norms = np.sqrt(np.einsum("nd,nd->n", positions, positions))
    anchors = positions / np.maximum(norms, 1e-100)[:, None]
    anchors[norms < 1e-100, 0] = 1  # any anchor serves the origin
    return np.asarray(anchors)


def _is_concentrated(singularity: Singularity, features: np.ndarray, displacement: float) -> bool:
    """Compare the mean of 1 / r² over pairs of anchors, which predicts the variance at p = 2."""
    min_sines = np.maximum(singularity.compute_min_sines(features), displacement)
    if not min_sines.any() or min_sines.min() ** 2 * _CONCENTRATION_THRESHOLD >= 1:
        return False
    anchors = compute_anchors(singularity, features)
    values = anchors[::4] @ anchors.T  # updated in place, from cosines to 1 / r²
    np.subtract(1, np.square(values, out=values), out=values)
    np.maximum(values, np.maximum(min_sines, _MIN_DISPLACEMENT) ** 2, out=values)
    values.ravel()[:: len(anchors) + 4] = 1  # each anchor with itself
    return bool(np.reciprocal(values, out=values).sum() > _CONCENTRATION_THRESHOLD * values.size)


@dataclass(frozen=True)
class _OddsDensity:
    """The density of t for each anchor, in the notation of the module's docstring."""

    a: float
    b: float
    exponent: float  # a - g: the probability above t₀ is linear in t^exponent
    max_odds: float  # the odds at t = 1
    cutoffs: np.ndarray  # t₀
    core_masses: np.ndarray  # the unnormalized probability of t < t₀
    total_masses: np.ndarray

    @classmethod
    def from_min_sines(
        cls, singularity: Singularity, min_sines: np.ndarray, p: float
    ) -> "_OddsDensity":
        a, b = singularity.beta_parameters
        # g = p / 2 would match a single cluster. A smaller g tolerates a wrong estimate of δ.
        exponent = max(min(a - p / 2, a / 2), -0.5)
        if abs(exponent) < 0.01:  # avoids the logarithmic special case
            exponent = -0.01
        cutoffs = min_sines**2 / _MAX_RELATIVE_ODDS
        core_masses = cutoffs**exponent / a
        total_masses = core_masses + (1 - cutoffs**exponent) / exponent
        return cls(a, b, exponent, _MAX_RELATIVE_ODDS * a / b, cutoffs, core_masses, total_masses)

    def compute_quantiles(self, levels: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return r² at the quantile `levels` of the components `indices`."""
        cutoffs, core_masses = self.cutoffs[indices], self.core_masses[indices]
        masses = levels * self.total_masses[indices]
        outer_masses = np.maximum(masses - core_masses, 0)
        t = (cutoffs**self.exponent + self.exponent * outer_masses) ** (1 / self.exponent)
        is_core = masses < core_masses
        t[is_core] = cutoffs[is_core] * (masses[is_core] / core_masses[is_core]) ** (1 / self.a)
        odds = t * self.max_odds
        return np.asarray(odds / (1 + odds))

    def compute_log_ratios(self, squared_sines: np.ndarray) -> np.ndarray:
        """Return log(component density / uniform density) for (L, K) values of r²."""
        a, b = self.a, self.b
        squared_cosines = np.maximum(1 - squared_sines, 1e-16)
        t = squared_sines / squared_cosines / self.max_odds
        # The odds of a Beta(a, b) variable have the density sᵃ⁻¹ (1 + s)⁻ᵃ⁻ᵇ / B(a, b).
        log_ratios = (self.exponent - a) * np.log(np.maximum(t, self.cutoffs))
        log_ratios -= (a + b) * np.log(squared_cosines)
        log_ratios += betaln(a, b) - a * math.log(self.max_odds) - np.log(self.total_masses)
        return np.where(t < 1, log_ratios, -math.inf)
