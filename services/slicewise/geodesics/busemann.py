"""The Busemann function of a geodesic ray of measures, and the projection onto that ray."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slicewise.core.progress import Progress
from slicewise.distributions.families import Gaussian, as_cloud_or_distribution
from slicewise.geodesics.quantiles import MeasureSet, MeasuresOrGaussians
from slicewise.geodesics.rays import DistributionBatch, Geodesic, TimeRange, build_geodesic
from slicewise.validation.arrays import Array
from slicewise.validation.measures import PointCloudWeights


@dataclass(frozen=True)
class BusemannProblem:
    """The validated input of `busemann`."""

    geodesic: Geodesic
    measures: MeasureSet
    with_projections: bool


@dataclass(frozen=True)
class BusemannResult:
    """The result of `busemann` for M measures.

    Time is the signed W₂ distance from `origin` along the geodesic μ_t.

    Attributes:
        values: For each measure ν, the limit of W₂(μ_t, ν) - t as t → ∞, shape (M,). None if the
            geodesic is not a ray.
        is_ray: Whether the geodesic extends to t = ∞.
        reason: Why the geodesic is not a ray, or None if it is one.
        range: The first and the last time at which μ_t is a geodesic. None means unbounded.
        speed: W₂(origin, through), which is the time of `through`.
        times: The time of each measure's projection onto the ray, shape (M,): `-values`, clipped
            to `range`. None if the geodesic is not a ray.
        projections: The ray's measures at `times`, if they were requested and it is a ray.

    Examples:
        >>> result = sw.busemann([0.0, 4.0], [1.0, 2.0], [[0.0]])
        >>> result.is_ray, result.values, round(result.range[1], 3)
        (False, None, 2.108)
    """

    values: Tensor | None
    is_ray: bool
    reason: str | None
    range: TimeRange
    speed: float
    times: Tensor | None
    projections: DistributionBatch | None


def solve_busemann(problem: BusemannProblem, progress: Progress | None) -> BusemannResult:
    geodesic = problem.geodesic
    values = geodesic.compute_busemann_values(problem.measures, progress)
    start, end = time_range = geodesic.time_range
    if end is not None:
        reason = f"{geodesic.describe_contraction()}, so the geodesic ends at time {end:.6g}"
        return BusemannResult(None, False, reason, time_range, geodesic.speed, None, None)
    times = np.maximum(0 - values, -np.inf if start is None else start)
    return BusemannResult(
        values=torch.from_numpy(values),
        is_ray=True,
        reason=None,
        range=time_range,
        speed=geodesic.speed,
        times=torch.from_numpy(times),
        projections=geodesic.compute_distributions(times) if problem.with_projections else None,
    )


def busemann(
    origin: Array | Gaussian,
    through: Array | Gaussian,
    measures: MeasuresOrGaussians,
    *,
    origin_weights: Array | None = None,
    through_weights: Array | None = None,
    weights: PointCloudWeights | None = None,
    projections: bool = False,
    progress: Progress | None = None,
) -> BusemannResult:
    """Locate measures along the Wasserstein geodesic ray from `origin` through `through`.

    For the unit-speed geodesic μ_t, the Busemann function is

        B(ν) = lim (W₂(μ_t, ν) - t) as t → ∞,

    and -B(ν) is the time of the projection of ν onto the ray. In one dimension, with quantile
    functions Q and the unit velocity v ∝ Q₁ - Q₀, the geodesic is a ray if v is non-decreasing,
    and B(ν) = -⟨v, Q_ν - Q₀⟩. Between Gaussians in any dimension, it is a ray if their optimal map
    has no eigenvalue below 1. Reference: Bonet (2023), equations (9.19) and (9.21).

    Args:
        origin: The measure at time 0: one-dimensional points of shape (n,) or (n, 1), or a
            `Gaussian`.
        through: A second measure on the geodesic, of the same kind as `origin`.
        measures: M measures to locate: a list of one-dimensional samples, a `SharedSupport` of
            histograms, or a list of `Gaussian`s. Their dimension must be that of `origin`.
        origin_weights: The weights of the points of `origin`, shape (n,). Uniform by default.
        through_weights: The weights of the points of `through`. Uniform by default.
        weights: For samples, one array of weights for each of `measures`. Uniform by default.
        projections: Whether to return each measure's projection onto the ray.
        progress: Called with the completed fraction of the work.

    Returns:
        The Busemann values and projection times, in float64 on the CPU. If the geodesic is not a
        ray, the result has `is_ray=False` and a `reason` instead.

    Raises:
        InputError: If `origin` and `through` are equal or of different kinds, if samples are not
            one-dimensional, if dimensions differ, or if a covariance is not positive definite.

    Examples:
        The ray from a Dirac mass at 0 through one at 1 is a translation, so a measure's time is
        its mean.

        >>> result = sw.busemann([0.0], [1.0], [[2.0, 4.0], [-1.0]])
        >>> result.is_ray, result.times.tolist()
        (True, [3.0, -1.0])
    """
    geodesic = build_geodesic(
        as_cloud_or_distribution(origin, origin_weights, "origin"),
        as_cloud_or_distribution(through, through_weights, "through"),
    )
    problem = BusemannProblem(geodesic, MeasureSet.from_input(measures, weights), projections)
    return solve_busemann(problem, progress)
