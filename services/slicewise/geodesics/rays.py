"""Unit-speed Wasserstein geodesics, in one dimension and between Gaussians."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.core.progress import Progress
from slicewise.distributions.families import Distribution
from slicewise.distributions.gaussian_parameters import GaussianParameters, get_gaussian_parameters
from slicewise.geodesics.quantiles import (
    MeasureSet,
    StepFunction,
    generate_quantile_functions,
    merge_breakpoints,
)
from slicewise.spaces import Euclidean
from slicewise.validation.measures import MeasureInput, validate_measures

#: The first and the last time at which a curve is a geodesic. None means unbounded.
TimeRange = tuple[float | None, float | None]


@dataclass(frozen=True)
class DistributionBatch:
    """M distributions on a geodesic: either one-dimensional discrete measures, or Gaussians.

    The two fields of the other kind are None.

    Attributes:
        points: The sorted support of each discrete measure, shape (M, n).
        weights: The weights that all discrete measures share, shape (n,).
        means: The mean of each Gaussian, shape (M, d).
        covariances: The covariance matrix of each Gaussian, shape (M, d, d).

    Examples:
        >>> batch = sw.busemann([0.0], [1.0], [[2.0, 4.0]], projections=True).projections
        >>> batch.points.tolist(), batch.weights.tolist()
        ([[3.0]], [1.0])
    """

    points: Tensor | None = None
    weights: Tensor | None = None
    means: Tensor | None = None
    covariances: Tensor | None = None


def compute_time_range(gaps: np.ndarray, rates: np.ndarray, tolerance: float) -> TimeRange:
    """Return the times t at which all gaps + t · rates ≥ 0. A rate within `tolerance` is 0."""
    growing, shrinking = (
        gaps[mask] / rates[mask] for mask in (rates > tolerance, rates < -tolerance)
    )
    start = -float(growing.min()) + 0.0 if growing.size else None
    return start, -float(shrinking.max()) + 0.0 if shrinking.size else None


def _check_nonzero_speed(speed: float, tolerance: float) -> None:
    if not speed > tolerance:
        raise InputError("through", "is the same measure as origin; pass two distinct measures")


class QuantileGeodesic:
    """The geodesic whose quantile function at time t is origin + t · velocity."""

    def __init__(self, origin: MeasureInput, through: MeasureInput) -> None:
        endpoints = [validate_measures([cloud], Euclidean(), None) for cloud in (origin, through)]
        for endpoint, cloud in zip(endpoints, (origin, through), strict=True):
            MeasureSet(endpoint, cloud.points_field)  # validates the dimension and the magnitude
        first, second = (next(generate_quantile_functions(endpoint)) for endpoint in endpoints)
        breakpoints = merge_breakpoints(first, second)
        start, end = first.evaluate_intervals(breakpoints), second.evaluate_intervals(breakpoints)
        epsilon = max(torch.finfo(endpoint.points.dtype).eps for endpoint in endpoints)
        tolerance = 4 * epsilon * max(np.abs(end).max(), np.abs(start).max())
        displacement = end - start
        self.speed = math.sqrt(StepFunction(displacement**2, breakpoints).mean)
        _check_nonzero_speed(self.speed, tolerance)
        self._origin = StepFunction(start, breakpoints)
        self._velocity = StepFunction(displacement / self.speed, breakpoints)
        self._rates = np.diff(self._velocity.values)
        self.values_per_measure = len(displacement)
        self.time_range = compute_time_range(np.diff(start), self._rates, tolerance / self.speed)

    def describe_contraction(self) -> str:
        """Explain why the geodesic is not a ray."""
        quantile = self._origin.breakpoints[1 + self._rates.argmin()]
        return f"around the quantile {quantile:.3g}, through is less spread out than origin"

    def compute_busemann_values(
        self, measures: MeasureSet, progress: Progress | None
    ) -> np.ndarray:
        origin, velocity, center = self._origin, self._velocity, self._origin.mean
        constant = StepFunction(velocity.values * (origin.values - center), origin.breakpoints).mean
        return np.asarray(constant - measures.compute_inner_products(velocity, center, progress))

    def compute_distributions(self, times: np.ndarray) -> DistributionBatch:
        points = self._origin.values + times[:, None] * self._velocity.values
        return DistributionBatch(torch.from_numpy(points), torch.from_numpy(self._origin.widths))


class GaussianGeodesic:
    """The geodesic whose transport map at time t is x + t (drift + linear_rate · (x - mean))."""

    def __init__(self, origin: GaussianParameters, through: GaussianParameters) -> None:
        if (dimension := len(origin.mean)) != len(through.mean):
            message = f"has dimension {len(through.mean)}, but origin has dimension {dimension}"
            raise InputError("through", message)
        factor = origin.cholesky_factor
        _, singular_values, right_vectors = np.linalg.svd(through.cholesky_factor.T @ factor)
        map_factor = np.linalg.solve(factor.T, right_vectors.T * np.sqrt(singular_values))
        rates, axes = np.linalg.eigh(map_factor @ map_factor.T - np.eye(dimension))
        tolerance = 1e-14 * dimension * np.linalg.cond(factor) ** 2 * (1 + np.abs(rates).max())
        rates[np.abs(rates) <= min(tolerance, 1e-6)] = 0
        linear_rate, drift = (axes * rates) @ axes.T, through.mean - origin.mean
        self.speed = math.hypot(np.linalg.norm(drift), np.linalg.norm(linear_rate @ factor))
        _check_nonzero_speed(self.speed, 0)
        self._origin, self._min_rate = origin, rates[0]
        self._drift, self._factor_velocity = drift / self.speed, linear_rate / self.speed @ factor
        self.values_per_measure = dimension * dimension
        self.time_range = compute_time_range(np.ones(dimension), rates / self.speed, 0)

    def describe_contraction(self) -> str:
        """Explain why the geodesic is not a ray."""
        return f"the map to through shrinks a direction, by the factor {1 + self._min_rate:.6g}"

    def compute_busemann_values(
        self, measures: MeasureSet, progress: Progress | None
    ) -> np.ndarray:
        dimension, velocity = len(self._drift), self._factor_velocity
        if measures.dimension != dimension:
            message = f"has dimension {measures.dimension}, but origin has dimension {dimension}"
            raise InputError(measures.field, message)
        if isinstance(measures.members, GaussianParameters):
            means, factors = measures.members.mean, measures.members.cholesky_factor
        else:
            means, factors = np.hsplit(measures.fit_gaussians(progress), 2)
        # The trace of the matrix square root in (9.21), which uses each measure's covariance.
        products = factors.reshape(-1, dimension, dimension).mT @ velocity
        traces = np.linalg.svd(products, compute_uv=False).sum(1)
        mean_terms = (means - self._origin.mean) @ self._drift
        return np.asarray((velocity * self._origin.cholesky_factor).sum() - traces - mean_terms)

    def compute_distributions(self, times: np.ndarray) -> DistributionBatch:
        factors = self._origin.cholesky_factor + times[:, None, None] * self._factor_velocity
        means = self._origin.mean + times[:, None] * self._drift
        return DistributionBatch(
            means=torch.from_numpy(means), covariances=torch.from_numpy(factors @ factors.mT)
        )


Geodesic = QuantileGeodesic | GaussianGeodesic


def build_geodesic(
    origin: MeasureInput | Distribution, through: MeasureInput | Distribution
) -> Geodesic:
    """Validate two endpoints, and return the geodesic between them."""
    if isinstance(origin, MeasureInput) and isinstance(through, MeasureInput):
        return QuantileGeodesic(origin, through)
    if isinstance(origin, MeasureInput) or isinstance(through, MeasureInput):
        raise InputError("through", "must be of origin's kind: both Gaussians, or both samples")
    return GaussianGeodesic(
        get_gaussian_parameters(origin, "origin"), get_gaussian_parameters(through, "through")
    )
