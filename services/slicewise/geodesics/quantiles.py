"""One-dimensional measures as quantile functions, in which Wasserstein geodesics are lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.distributions.families import Distribution, Gaussian
from slicewise.distributions.gaussian_parameters import (
    GaussianParameters,
    stack_gaussian_parameters,
)
from slicewise.spaces import Euclidean
from slicewise.validation.arrays import check_magnitude
from slicewise.validation.measures import PointClouds, PointCloudWeights, validate_measure_set

_BREAKPOINT_TOLERANCE = 1e-13  # breakpoints this close differ only by rounding

#: One-dimensional samples or histograms, or Gaussians.
MeasuresOrGaussians = PointClouds | Sequence[Gaussian]


class StepFunction(NamedTuple):
    """A function on [0, 1] that equals `values[k]` between breakpoints k and k + 1."""

    values: np.ndarray
    breakpoints: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.breakpoints)

    @property
    def mean(self) -> float:
        return float((self.values * self.widths).sum())

    def compute_interval_means(self, breakpoints: np.ndarray) -> np.ndarray:
        """Return the mean over each interval of another partition of [0, 1]."""
        mean = self.mean
        integrals = np.append(0, np.cumsum((self.values - mean) * self.widths))
        increments = np.diff(np.interp(breakpoints, self.breakpoints, integrals))
        return np.asarray(mean + increments / np.diff(breakpoints))

    def evaluate_intervals(self, breakpoints: np.ndarray) -> np.ndarray:
        """Return the value on each interval of a finer partition."""
        midpoints = (breakpoints[1:] + breakpoints[:-1]) / 2
        return np.asarray(self.values[np.searchsorted(self.breakpoints, midpoints) - 1])

    def compute_gaussian_scale(self) -> float:
        """Return the inner product with the standard normal quantile function.

        It is the standard deviation of the Gaussian that is nearest in W₂.
        """
        integrals = _integrate_normal_quantiles(self.breakpoints)
        return float(((self.values - self.mean) * integrals).sum())


def _integrate_normal_quantiles(breakpoints: np.ndarray) -> np.ndarray:
    """Return the integral of the standard normal quantile function over each interval."""
    return np.asarray(-np.diff(np.exp(-(ndtri(breakpoints) ** 2) / 2)) / np.sqrt(2 * np.pi))


def merge_breakpoints(first: StepFunction, second: StepFunction) -> np.ndarray:
    union = np.union1d(first.breakpoints, second.breakpoints)
    return np.append(0, union[1:][np.diff(union[1:], append=2) > _BREAKPOINT_TOLERANCE])


def generate_quantile_functions(
    measures: Measures, progress: Progress | None = None
) -> Iterator[StepFunction]:
    points = measures.points.numpy(force=True)[:, 0].astype(np.float64)
    weights = None if measures.weights is None else measures.weights.numpy(force=True)
    shared_order = np.argsort(points) if measures.has_shared_support else None
    for index in range(len(measures)):
        if progress:
            progress(index / len(measures))
        rows = slice(*measures.starts[index : index + 2])
        if weights is None:
            values = np.sort(points[rows])
            yield StepFunction(values, np.linspace(0, 1, len(values) + 1))
            continue
        order = np.argsort(points[rows]) + rows.start if shared_order is None else shared_order
        cdf = np.cumsum((weights if shared_order is None else weights[index])[order])
        has_mass = np.diff(cdf, prepend=0) > 0
        yield StepFunction(points[order][has_mass], np.append(0, cdf[has_mass] / cdf[-1]))


@dataclass(frozen=True)
class MeasureSet:
    """Validated one-dimensional measures, or Gaussians in any dimension."""

    members: Measures | GaussianParameters
    field: str  # the parameter that errors name

    @classmethod
    def from_input(
        cls, measures: MeasuresOrGaussians, weights: PointCloudWeights | None
    ) -> "MeasureSet":
        """Validate the arguments `measures` and `weights` of an entry point."""
        field = "measures"
        items: list[Any] = list(measures) if isinstance(measures, Sequence) else []
        if not any(isinstance(item, Distribution) for item in items):
            clouds: Any = measures
            members = validate_measure_set(clouds, weights, (field, "weights"), Euclidean(), None)
            return cls(members, field)
        if weights is not None or not all(isinstance(item, Distribution) for item in items):
            message = "contains Gaussians, which cannot be combined with samples or with weights"
            raise InputError(field, message)
        return cls(stack_gaussian_parameters(items, field), field)

    def __post_init__(self) -> None:
        if isinstance(self.members, Measures):
            check_magnitude(self.members.points.numpy(force=True).astype(float), self.field)
            self.check_one_dimensional()

    def __len__(self) -> int:
        return len(self.members if isinstance(self.members, Measures) else self.members.mean)

    @property
    def dimension(self) -> int:
        members = self.members
        return int((members.points if isinstance(members, Measures) else members.mean).shape[1])

    def check_one_dimensional(self) -> None:
        if self.dimension != 1:
            raise InputError(self.field, f"has dimension {self.dimension}; expected dimension 1")

    def fit_gaussians(self, progress: Progress | None = None) -> np.ndarray:
        """Return the mean and standard deviation of each measure's nearest Gaussian, (M, 2)."""
        self.check_one_dimensional()
        if isinstance(self.members, GaussianParameters):
            return np.hstack([self.members.mean, self.members.cholesky_factor[:, 0]])
        functions = generate_quantile_functions(self.members, progress)
        return np.array([(f.mean, f.compute_gaussian_scale()) for f in functions])

    def compute_block_means(self, block_count: int, progress: Progress | None) -> np.ndarray:
        """Return each quantile function's means over blocks of equal mass, (M, block_count)."""
        breakpoints = np.linspace(0, 1, block_count + 1)
        if isinstance(self.members, GaussianParameters):
            normal_means = _integrate_normal_quantiles(breakpoints) * block_count
            return np.asarray(self.fit_gaussians() @ [np.ones(block_count), normal_means])
        functions = generate_quantile_functions(self.members, progress)
        return np.array([f.compute_interval_means(breakpoints) for f in functions])

    def compute_inner_products(
        self, other: StepFunction, offset: float, progress: Progress | None
    ) -> np.ndarray:
        """Return ⟨Q - offset, other⟩ for the quantile function Q of each measure."""
        if isinstance(self.members, GaussianParameters):
            coefficients = [other.mean, other.compute_gaussian_scale()]
            return np.asarray((self.fit_gaussians() - [offset, 0]) @ coefficients)
        integrals = np.append(0, np.cumsum(other.values * other.widths))
        products = [
            ((values - offset) * np.diff(np.interp(cdf, other.breakpoints, integrals))).sum()
            for values, cdf in generate_quantile_functions(self.members, progress)
        ]
        return np.array(products)
