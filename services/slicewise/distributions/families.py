"""Parametric families of distributions, and their samplers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from slicewise.core.errors import InputError, check_integer, check_positive, is_finite_number
from slicewise.spaces import SPD, Circle, Euclidean, Space, Sphere
from slicewise.validation.arrays import Array, as_finite_tensor, as_tensor
from slicewise.validation.measures import (
    MeasureInput,
    check_compatible_points,
    validate_weight_vector,
)


class Distribution(ABC):
    """Base class of the distributions that `sample`, `flow` and `Potential` accept.

    A distribution only holds its parameters. They are validated when it is used, because their
    constraints depend on the space.

    Attributes:
        kind: The name of the family in service requests, such as "gaussian".

    Examples:
        >>> isinstance(sw.Gaussian([0, 0]), sw.Distribution)
        True
    """

    kind: ClassVar[str]

    @property
    def default_space(self) -> Space:
        """The space that is used when the caller specifies none."""
        return Euclidean()

    @abstractmethod
    def get_point_size(self, space: Space) -> int:
        """Estimate the size of a point without sampling, for memory limits.

        Args:
            space: The space of the points.

        Returns:
            The approximate number of entries in one point.
        """

    @abstractmethod
    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        """Validate the parameters and sample points. Subclasses implement this for `sample`.

        Args:
            space: The space of the points.
            n: The number of points. With 0, the call only validates the parameters.
            rng: The source of randomness.
            field: The name of this distribution in error messages.

        Returns:
            Float64 points, shape (n, *point_shape).

        Raises:
            InputError: If a parameter is invalid, or the family is not defined in `space`.
        """

    def require_space(self, space: Space, field: str, *space_types: type[Space]) -> None:
        """Check that this family is defined in `space`.

        Args:
            space: The space to check.
            field: The name of this distribution in error messages.
            *space_types: The types of the supported spaces.

        Raises:
            InputError: If `space` is not an instance of one of `space_types`.
        """
        if not isinstance(space, space_types):
            kinds = " or ".join(space_type.kind for space_type in space_types)
            message = (
                f"{self.kind} needs the space {kinds}, got {space.kind}; "
                "wrapped_normal works in every space"
            )
            raise InputError(f"{field}.kind", message)


def _count_entries(value: Array) -> int:
    return as_tensor(value, "distribution").numel()


def validate_point(value: Array, space: Space, field: str) -> Tensor:
    """Validate one point of `space`, and return it with shape (1, *point_shape)."""
    try:
        return space.validate_points(torch.atleast_1d(as_finite_tensor(value, field))[None], field)
    except InputError as error:
        raise InputError(field, error.cause) from None


def validate_covariance_shape(value: Array, dimension: int, field: str) -> Tensor:
    """Return a covariance with shape (1,), (dimension,) or (dimension, dimension)."""
    covariance = as_finite_tensor(value, field)
    if covariance.numel() > 1 and covariance.shape not in ((dimension,), (dimension, dimension)):
        hint = f"it must be one number, {dimension} variances or a {dimension}×{dimension} matrix"
        raise InputError(field, f"has shape {tuple(covariance.shape)}; {hint}")
    return covariance if covariance.numel() > 1 else covariance.flatten()


def _sample_centered_normal(
    raw_covariance: Array, n: int, dimension: int, rng: Generator, field: str
) -> Tensor:
    """Sample from a normal distribution with mean 0, whose covariance may be singular."""
    covariance = validate_covariance_shape(raw_covariance, dimension, field)
    is_matrix = covariance.ndim == 2
    variances, axes = torch.linalg.eigh(covariance) if is_matrix else (covariance, None)
    tolerance = 1e-7 * float(covariance.abs().max()) * is_matrix
    if variances.min() < -tolerance or (
        is_matrix and (covariance - covariance.T).abs().max() > 1e3 * tolerance
    ):
        raise InputError(field, "must be symmetric, with no negative eigenvalue")
    normals = torch.from_numpy(rng.standard_normal((n, dimension)))
    deviations = variances.clamp(0).sqrt()
    # The symmetric square root does not depend on LAPACK's choice of eigenvectors.
    return normals * deviations if axes is None else normals @ ((axes * deviations) @ axes.T)


@dataclass(frozen=True)
class WrappedNormal(Distribution):
    """A normal distribution in the tangent space at `mean`, mapped into any space.

        x = exp_mean(v),  v ~ N(0, covariance)

    The coordinates of v are those of an orthonormal frame at `mean`.

    Args:
        mean: One point of the space, shape (*point_shape,).
        covariance: One variance, the variances of shape (d,), or a positive semidefinite matrix of
            shape (d, d), where d is the intrinsic dimension of the space.

    Examples:
        >>> points = sw.sample(sw.WrappedNormal([0.5, 0], 0.1), 100, space="poincare").points
        >>> bool((points.norm(dim=1) < 1).all())
        True
    """

    mean: Array
    covariance: Array = 1.0

    kind = "wrapped_normal"

    def get_point_size(self, space: Space) -> int:
        return _count_entries(self.mean)

    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        mean = validate_point(self.mean, space, f"{field}.mean")
        dimension = space.get_dimension(tuple(mean.shape[1:]))
        tangents = _sample_centered_normal(
            self.covariance, max(n, 1), dimension, rng, f"{field}.covariance"
        )
        return space.exp_from_frame(mean, tangents)[:n]


@dataclass(frozen=True)
class Gaussian(WrappedNormal):
    """The normal distribution N(mean, covariance) in Euclidean space.

    Args:
        mean: Shape (d,), or a number if d = 1.
        covariance: One variance, the variances of shape (d,), or a positive semidefinite matrix of
            shape (d, d).

    Examples:
        >>> points = sw.sample(sw.Gaussian([1, 5], [[2, 1], [1, 2]]), 1000).points
        >>> points.mean(0).round().tolist()
        [1.0, 5.0]
    """

    kind = "gaussian"

    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        self.require_space(space, field, Euclidean)
        return super().sample_points(space, n, rng, field)


@dataclass(frozen=True)
class Uniform(Distribution):
    """The uniform distribution on a Euclidean box, on the circle or on the sphere.

    Args:
        low: The lower bounds of the box: one number, or shape (d,). The default is 0.
        high: The upper bounds of the box: one number, or shape (d,). The default is 1.
        dimension: The number of coordinates d. By default it is the length of the bounds, or 3 on
            the sphere.

    Examples:
        >>> points = sw.sample(sw.Uniform([0, 10], [2, 20]), 1000).points
        >>> points.mean(0).round().tolist()
        [1.0, 15.0]
        >>> sw.sample(sw.Uniform(), 5, space="sphere").points.shape
        torch.Size([5, 3])
    """

    low: Array | None = None
    high: Array | None = None
    dimension: int | None = None

    kind = "uniform"

    def get_point_size(self, space: Space) -> int:
        sizes = [_count_entries(bound) for bound in (self.low, self.high) if bound is not None]
        return self.dimension or max(sizes, default=3 if isinstance(space, Sphere) else 1)

    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        self.require_space(space, field, Euclidean, Circle, Sphere)
        size, dimension_field = self.get_point_size(space), f"{field}.dimension"
        if self.dimension is not None:
            check_integer(dimension_field, self.dimension, 1 + isinstance(space, Sphere))
        if space.is_circular and (self.low is not None or self.high is not None):
            message = f"and high have no meaning on the {space.kind}; omit them"
            raise InputError(f"{field}.low", message)
        if (space == Sphere("lat_lon") and size != 3) or (isinstance(space, Circle) and size != 1):
            raise InputError(dimension_field, f"is {size}, but is fixed by this space; omit it")
        if isinstance(space, Sphere):
            normals = torch.from_numpy(rng.standard_normal((n, size)))
            return space.convert_unit_vectors(normals / normals.norm(dim=1, keepdim=True))
        low, high = validate_uniform_bounds(self, space, field)
        return low + (high - low) * torch.from_numpy(rng.random((n, size)))


def validate_uniform_bounds(uniform: Uniform, space: Space, field: str) -> tuple[Tensor, Tensor]:
    """Return the lower and upper bounds of the box, each with shape (d,)."""
    size = uniform.get_point_size(space)
    raw_low = 0 if uniform.low is None else uniform.low
    raw_high = space.length_unit if uniform.high is None else uniform.high
    low = as_finite_tensor(raw_low, f"{field}.low").flatten()
    high = as_finite_tensor(raw_high, f"{field}.high").flatten()
    if not {len(low), len(high)} <= {1, size} or (low > high).any():
        message = f"and high must each have 1 or {size} entries, with low ≤ high in each coordinate"
        raise InputError(f"{field}.low", message)
    return low.expand(size), high.expand(size)


@dataclass(frozen=True)
class VonMisesFisher(Distribution):
    """The von Mises-Fisher distribution on the sphere (by default) or on the circle.

        density(x) ∝ exp(concentration · cos θ),  where θ is the angle between x and mean

    Args:
        mean: One point of the space, such as a unit vector of shape (d,).
        concentration: A number ≥ 0. With 0, the distribution is uniform.

    Examples:
        >>> points = sw.sample(sw.VonMisesFisher([0, 0, 1], concentration=10), 1000).points
        >>> round(points[:, 2].mean().item(), 1)
        0.9
    """

    mean: Array
    concentration: float

    kind = "von_mises_fisher"

    @property
    def default_space(self) -> Space:
        return Sphere()

    def get_point_size(self, space: Space) -> int:
        return _count_entries(self.mean) + 1

    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        self.require_space(space, field, Circle, Sphere)
        mean, kappa = validate_point(self.mean, space, f"{field}.mean"), self.concentration
        if not (is_finite_number(kappa) and 0 <= kappa < 1e150):
            message = f"is {kappa!r}; it must be at least 0 and below 1e150"
            raise InputError(f"{field}.concentration", message)
        dimension = space.get_dimension(tuple(mean.shape[1:]))
        directions = rng.standard_normal((n, dimension))
        angles = _sample_polar_angles(kappa, dimension, n, rng)
        tangents = directions * (angles / np.linalg.norm(directions, axis=1))[:, None]
        return space.exp_from_frame(
            mean, torch.from_numpy(tangents * space.geodesic_period / (2 * math.pi))
        )


def _sample_polar_angles(kappa: float, dimension: int, n: int, rng: Generator) -> np.ndarray:
    """Sample the angles to the mean with the rejection sampler of Wood (1994).

    It works on the versine 1 - cos θ, which stays accurate at a high concentration `kappa`.
    """
    b = dimension / (2 * kappa + math.hypot(2 * kappa, dimension))
    mode, versines = 2 * b / (1 + b), np.empty(0)
    while len(versines) < n:
        z = rng.beta(dimension / 2, dimension / 2, n)
        proposals = 2 * b * z / (1 - (1 - b) * z)
        ratios = (mode + proposals - mode * proposals) / (mode * (2 - mode))
        log_acceptance = kappa * (mode - proposals) + dimension * np.log(ratios)
        is_accepted = log_acceptance >= -rng.standard_exponential(n)
        versines = np.concatenate([versines, proposals[is_accepted]])
    return np.asarray(2 * np.arcsin(np.sqrt(np.minimum(versines[:n] / 2, 1))))


@dataclass(frozen=True)
class Wishart(Distribution):
    """The Wishart distribution on symmetric positive definite matrices.

        X = Σₖ zₖ zₖᵀ,  over degrees_of_freedom independent vectors zₖ ~ N(0, scale)

    Args:
        scale: A symmetric positive definite matrix, shape (d, d).
        degrees_of_freedom: A real number above d - 1.

    Examples:
        >>> points = sw.sample(sw.Wishart([[2, 1], [1, 2]], 3), 2000).points
        >>> points.mean(0).round().tolist()
        [[6.0, 3.0], [3.0, 6.0]]
    """

    scale: Array
    degrees_of_freedom: float

    kind = "wishart"

    @property
    def default_space(self) -> Space:
        return SPD()

    def get_point_size(self, space: Space) -> int:
        return _count_entries(self.scale)

    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        self.require_space(space, field, SPD)
        scale, dof = validate_point(self.scale, SPD(), f"{field}.scale"), self.degrees_of_freedom
        size, dof_field = scale.shape[1], f"{field}.degrees_of_freedom"
        check_positive(dof_field, dof)
        if dof <= size - 1:
            message = f"is {dof:g}; a {size}×{size} scale needs more than {size - 1}"
            raise InputError(dof_field, message)
        # Bartlett decomposition.
        lower = np.tril(rng.standard_normal((n, size, size)), -1)
        diagonal = np.sqrt(rng.chisquare(dof - np.arange(size), (n, size)))
        factors = torch.linalg.cholesky(scale) @ torch.from_numpy(
            lower + diagonal[..., None] * np.eye(size)
        )
        return torch.bmm(factors, factors.mT)


@dataclass(frozen=True)
class Mixture(Distribution):
    """A mixture Σₖ weights[k] · components[k] of distributions in one space.

    Args:
        components: K distributions with the same point shape. The first one determines the default
            space.
        weights: Nonnegative, shape (K,). They are normalized to sum to 1, and equal by default.

    Examples:
        >>> mixture = sw.Mixture([sw.Gaussian(-10), sw.Gaussian(10)], weights=[4, 1])
        >>> points = sw.sample(mixture, 1000).points
        >>> round((points < 0).double().mean().item(), 1)
        0.8
    """

    components: Sequence[Distribution]
    weights: Array | None = None

    kind = "mixture"

    @property
    def default_space(self) -> Space:
        return self.components[0].default_space if self.components else Euclidean()

    def get_point_size(self, space: Space) -> int:
        return max((component.get_point_size(space) for component in self.components), default=1)

    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        prefix = f"{field}.components"
        counts = rng.multinomial(n, validate_mixture_weights(self, field).numpy()).tolist()
        samples = [
            component.sample_points(space, count, rng, f"{prefix}[{index}]")
            for index, (component, count) in enumerate(zip(self.components, counts, strict=True))
        ]
        for index, sample in enumerate(samples):
            check_compatible_points(samples[0], f"{prefix}[0]", sample, f"{prefix}[{index}]")
        return torch.cat(samples)[torch.from_numpy(rng.permutation(n))]


def validate_mixture_weights(mixture: Mixture, field: str) -> Tensor:
    """Return the weights of the components, normalized to sum to 1."""
    if not mixture.components:
        raise InputError(f"{field}.components", "is empty; it needs at least one distribution")
    return validate_weight_vector(
        mixture.weights, len(mixture.components), f"{field}.weights", "components"
    )


@dataclass(frozen=True)
class LogisticPosterior(Distribution):
    """The posterior of Bayesian logistic regression, for use in a `Potential`.

        P(label = 1 | x, w) = σ(⟨w, x⟩),  w ~ N(0, I / α),  α ~ Exponential(mean 100)

    A point consists of the d coefficients, the intercept if there is one, and log α. The
    distribution has no direct sampler: sample it with a `flow` that has an `Entropy` term.

    Args:
        features: One row for each observation, shape (n, d).
        labels: Shape (n,), with values -1 and 1, or 0 and 1.
        intercept: Whether the model has an intercept, with the same prior as the coefficients.

    Examples:
        >>> posterior = sw.LogisticPosterior([[-2], [-1], [1], [2]], [0, 0, 1, 1])
        >>> terms = [sw.Potential(posterior), sw.Entropy()]
        >>> sw.flow(sw.Gaussian([0, 0, 0]), terms, n_points=20, steps=10).points.shape
        torch.Size([20, 3])
    """

    features: Array
    labels: Array
    intercept: bool = True

    kind = "logistic_posterior"

    def get_point_size(self, space: Space) -> int:
        feature_count = _count_entries(self.features) // max(1, _count_entries(self.labels))
        return feature_count + self.intercept + 1

    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        hint = "run a flow with it as a potential, and an entropy term"
        raise InputError(f"{field}.kind", f"{self.kind} has no direct sampler; {hint}")


def as_cloud_or_distribution(
    value: Array | Distribution, weights: Array | None, field: str, weights_field: str = ""
) -> MeasureInput | Distribution:
    """Pair points with their weights, or return a distribution, which must have no weights."""
    weights_field = weights_field or f"{field}_weights"
    if not isinstance(value, Distribution):
        return MeasureInput(value, weights, field, weights_field)
    if weights is not None:
        message = f"is given, but {field} is a distribution, which has no points; omit the weights"
        raise InputError(weights_field, message)
    return value
