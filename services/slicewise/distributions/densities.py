"""Log-densities of the distributions, with respect to the Riemannian volume of the space."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce, singledispatch

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.autograd import attach_gradient
from slicewise.backends.interface import LogisticData
from slicewise.core.errors import InputError
from slicewise.distributions.families import (
    Distribution,
    LogisticPosterior,
    Mixture,
    Uniform,
    VonMisesFisher,
    Wishart,
    WrappedNormal,
    validate_covariance_shape,
    validate_mixture_weights,
    validate_point,
    validate_uniform_bounds,
)
from slicewise.spaces import SPD, Euclidean, Space
from slicewise.spaces.base import Shape, compute_norm
from slicewise.spaces.sphere import compute_log_sphere_area
from slicewise.validation.arrays import as_finite_tensor, raise_on_first_invalid

#: Outside a uniform box, the density decays like a Gaussian's, whose standard deviation is this
#: fraction of the width of the box.
_BOX_TAIL_FRACTION = 0.01
_MAX_WINDING_COUNT = 16
_QUADRATURE_NODE_COUNT = 8192
_PRIOR_RATE = 0.01


@dataclass(frozen=True)
class LogDensity:
    #: Maps valid float64 points to their log-densities, shape (n,). It is differentiable.
    evaluate: Callable[[Tensor], Tensor]
    point_shape: Shape
    seconds_per_point: float  # estimated, including the gradient
    #: In Euclidean space, an approximation to the Hessian of -log density, or to its diagonal.
    curvature: Tensor | None = None


class _CachedTensor:
    """A host tensor that is copied to each device once, without a synchronization."""

    def __init__(self, value: Tensor) -> None:
        self._convert = cache(partial(value.to, non_blocking=True))

    def get_copy(self, template: Tensor) -> Tensor:
        """Return the tensor with the device and dtype of `template`."""
        return self._convert(template.device, template.dtype)


def sum_curvatures(weighted_curvatures: list[tuple[float, Tensor | None]]) -> Tensor | None:
    """Return the weighted sum of matrices and diagonals, or None if any of them is unknown."""
    terms = [weight * value for weight, value in weighted_curvatures if value is not None]
    if not terms or len(terms) < len(weighted_curvatures):
        return None
    has_matrix = any(term.ndim == 2 for term in terms)
    return reduce(
        torch.add, (term.diag() if has_matrix and term.ndim == 1 else term for term in terms)
    )


def _validate_distribution(distribution: Distribution, space: Space, field: str) -> Shape:
    """Validate the parameters, and return the shape of a point."""
    return tuple(distribution.sample_points(space, 0, np.random.default_rng(0), field).shape[1:])


@singledispatch
def build_log_density(distribution: Distribution, space: Space, field: str) -> LogDensity:
    """Validate `distribution`, and build its log-density in `space`."""
    raise InputError(field, "must be a distribution that has a density")


def factorize_covariance(normal: WrappedNormal, dimension: int, field: str) -> Tensor:
    """Return the Cholesky factor, or the standard deviations if the covariance is diagonal."""
    covariance = validate_covariance_shape(normal.covariance, dimension, f"{field}.covariance")
    if covariance.ndim == 2:
        factor, is_singular = torch.linalg.cholesky_ex(covariance)
    else:
        factor, is_singular = covariance.expand(dimension).sqrt(), covariance.min() <= 0
    if is_singular:
        message = "is singular, so the distribution has no density; it must be positive definite"
        raise InputError(f"{field}.covariance", message)
    return torch.as_tensor(factor)


@build_log_density.register
def _build_normal_density(normal: WrappedNormal, space: Space, field: str) -> LogDensity:
    point_shape = _validate_distribution(normal, space, field)
    mean = validate_point(normal.mean, space, f"{field}.mean")
    dimension, period = space.get_dimension(point_shape), space.geodesic_period
    factor = factorize_covariance(normal, dimension, field)
    is_matrix = factor.ndim == 2
    inverse_factor = (
        torch.linalg.solve_triangular(factor, torch.eye(dimension).to(factor), upper=False)
        if is_matrix
        else 1 / factor
    )
    log_determinant = (factor.diag() if is_matrix else factor).log().sum()
    log_normalizer = float(log_determinant + dimension / 2 * math.log(2 * math.pi))
    max_deviation = float(factor.norm(dim=1).max() if is_matrix else factor.max())
    winding_count = min(int(8 * max_deviation / period + 0.5), _MAX_WINDING_COUNT)
    cached_mean, cached_inverse = _CachedTensor(mean), _CachedTensor(inverse_factor)

    def compute_tangent_log_density(tangents: Tensor) -> Tensor:
        inverse = cached_inverse.get_copy(tangents)
        whitened = tangents @ inverse.T if is_matrix else tangents * inverse
        return -whitened.square().sum(-1) / 2 - log_normalizer

    def compute_log_density(points: Tensor) -> Tensor:
        tangents, log_det_jacobian = space.log_to_frame(cached_mean.get_copy(points), points)
        if not space.is_circular:
            return compute_tangent_log_density(tangents) - log_det_jacobian
        # Sum over the preimages of a point, which differ by multiples of the geodesic period.
        is_nonzero = compute_norm(tangents)[:, None] > 0
        tangents = torch.where(is_nonzero, tangents, tangents + 1e-12 * period)
        windings = torch.arange(
            -winding_count - 1, winding_count + 1, dtype=tangents.dtype, device=tangents.device
        )
        ratios = 1 + windings[:, None] * period / compute_norm(tangents)
        log_densities = compute_tangent_log_density(ratios[..., None] * tangents)
        log_densities = log_densities + (dimension - 1) * ratios.abs().log()
        return log_densities.logsumexp(0) - log_det_jacobian

    curvature = inverse_factor.T @ inverse_factor if is_matrix else inverse_factor.square()
    preimage_count = 2 * winding_count + 2 if space.is_circular else 1
    seconds = (
        preimage_count * dimension * (2e-8 + 1e-10 * dimension * is_matrix)
        + 6 * space.estimate_cost(mean).feature_seconds
    )
    return LogDensity(
        compute_log_density,
        point_shape,
        seconds,
        curvature if isinstance(space, Euclidean) else None,
    )


@build_log_density.register
def _build_uniform_density(uniform: Uniform, space: Space, field: str) -> LogDensity:
    point_shape = _validate_distribution(uniform, space, field)
    if space.is_circular:
        log_area = compute_log_sphere_area(space.get_dimension(point_shape))
        log_area += math.log(space.geodesic_period / (2 * math.pi))
        return LogDensity(lambda points: 0 * points[:, 0] - log_area, point_shape, 1e-8)
    low, high = validate_uniform_bounds(uniform, space, field)
    widths = high - low
    message = "equals low, {:g}, so the distribution has no density; it must exceed low"
    raise_on_first_invalid(widths == 0, low, f"{field}.high", message)
    log_volume = float((widths * (1 + _BOX_TAIL_FRACTION * math.sqrt(2 * math.pi))).log().sum())
    cached_low, cached_high, cached_widths = map(_CachedTensor, (low, high, widths))

    def compute_log_density(points: Tensor) -> Tensor:
        excess = points - points.clamp(cached_low.get_copy(points), cached_high.get_copy(points))
        deviations = _BOX_TAIL_FRACTION * cached_widths.get_copy(points)
        return -(excess / deviations).square().sum(1) / 2 - log_volume

    curvature = (_BOX_TAIL_FRACTION * widths) ** -2
    return LogDensity(compute_log_density, point_shape, 3e-8 * len(low), curvature)


@build_log_density.register
def _build_von_mises_fisher_density(
    distribution: VonMisesFisher, space: Space, field: str
) -> LogDensity:
    point_shape = _validate_distribution(distribution, space, field)
    mean = space.compute_features(validate_point(distribution.mean, space, f"{field}.mean"))
    dimension, kappa = space.get_dimension(point_shape), float(distribution.concentration)
    # Bessel functions overflow or underflow at extreme parameters, so the normalizing constant is
    # integrated over the polar angle with the midpoint rule.
    max_angle = min(math.pi, 2 * (math.sqrt(dimension) + 8) / math.sqrt(kappa + 1e-300))
    spacing = max_angle / _QUADRATURE_NODE_COUNT
    angles = (torch.arange(_QUADRATURE_NODE_COUNT).double() + 0.5) * spacing
    log_integrand = (dimension - 1) * angles.sin().log() - 2 * kappa * (angles / 2).sin().square()
    log_normalizer = float(log_integrand.logsumexp(0)) + compute_log_sphere_area(dimension - 1)
    log_normalizer += math.log(spacing * space.geodesic_period / (2 * math.pi))
    cached_mean = _CachedTensor(mean)

    def compute_log_density(points: Tensor) -> Tensor:
        features = space.compute_features(points)
        turns = space.compute_feature_distance(features, cached_mean.get_copy(points))
        return -2 * kappa * (math.pi * turns).sin().square() - log_normalizer

    return LogDensity(compute_log_density, point_shape, 3e-7 + 5e-8 * dimension)


@build_log_density.register
def _build_wishart_density(wishart: Wishart, space: Space, field: str) -> LogDensity:
    point_shape = _validate_distribution(wishart, space, field)
    assert isinstance(space, SPD)
    scale = validate_point(wishart.scale, SPD(), f"{field}.scale")[0]
    size, dof = point_shape[0], float(wishart.degrees_of_freedom)
    inverse_scale = _CachedTensor(torch.linalg.inv(scale))
    log_gamma = torch.special.multigammaln(scale.new_tensor(dof / 2), size)
    log_normalizer = float(dof / 2 * (size * math.log(2) + scale.logdet()) + log_gamma)

    def compute_log_density(points: Tensor) -> Tensor:
        traces = (points * inverse_scale.get_copy(points)).sum((1, 2))
        exponents = ((dof - size - 1) * points.logdet() - traces) / 2
        return torch.sub(exponents - log_normalizer, space.compute_log_volume(points))

    seconds = 10 * SPD().estimate_cost(scale[None]).feature_seconds
    return LogDensity(compute_log_density, point_shape, seconds)


@build_log_density.register
def _build_mixture_density(mixture: Mixture, space: Space, field: str) -> LogDensity:
    point_shape = _validate_distribution(mixture, space, field)
    weights = validate_mixture_weights(mixture, field).tolist()
    components = [
        (weight, build_log_density(component, space, f"{field}.components[{index}]"))
        for index, (weight, component) in enumerate(zip(weights, mixture.components, strict=True))
        if weight
    ]

    def compute_log_density(points: Tensor) -> Tensor:
        terms = [density.evaluate(points) + math.log(weight) for weight, density in components]
        return torch.stack(terms).logsumexp(0)

    seconds = sum(density.seconds_per_point + 2e-7 for _, density in components)
    curvature = sum_curvatures([(weight, density.curvature) for weight, density in components])
    return LogDensity(compute_log_density, point_shape, seconds, curvature)


def _build_signed_features(posterior: LogisticPosterior, field: str) -> Tensor:
    """Return the design matrix, with each row multiplied by its label as ±1."""
    features = as_finite_tensor(posterior.features, f"{field}.features")
    labels = as_finite_tensor(posterior.labels, f"{field}.labels").flatten()
    features = features[:, None] if features.ndim == 1 else features
    if features.ndim != 2 or len(features) != len(labels):
        hint = f"it needs a row for each of {len(labels)} labels"
        raise InputError(f"{field}.features", f"has shape {tuple(features.shape)}; {hint}")
    negative_label = -1 if labels.min() < 0 else 0
    is_invalid = (labels != 1) & (labels != negative_label)
    message = "is {:g}; labels must be -1 and 1, or 0 and 1"
    raise_on_first_invalid(is_invalid, labels, f"{field}.labels", message)
    features = torch.nn.functional.pad(features, (0, int(posterior.intercept)), value=1)
    return torch.where(labels[:, None] == 1, features, -features)


@build_log_density.register
def _build_logistic_density(posterior: LogisticPosterior, space: Space, field: str) -> LogDensity:
    """The density is unnormalized: it omits the model evidence, which is a constant."""
    posterior.require_space(space, field, Euclidean)
    features = _build_signed_features(posterior, field)
    row_count, coefficient_count = features.shape
    data = LogisticData(features)
    log_prior_constant = math.log(_PRIOR_RATE) - coefficient_count / 2 * math.log(2 * math.pi)

    def compute_log_density(points: Tensor) -> Tensor:
        coefficients, log_alpha = points[:, :-1], points[:, -1]
        rate = coefficients.square().sum(1) / 2 + _PRIOR_RATE
        log_prior = (
            (coefficient_count / 2 + 1) * log_alpha - log_alpha.exp() * rate + log_prior_constant
        )
        log_likelihood, gradient = get_backend(points).compute_logistic_likelihood(
            data, coefficients.detach()
        )
        return log_prior + attach_gradient(log_likelihood, coefficients, gradient)

    gram = features.T @ features / 4
    # The relative ridge keeps the matrix positive definite with collinear columns of any scale.
    curvature = torch.block_diag(
        gram + (1 + 1e-9 * gram.diag()).diag(), gram.new_tensor(coefficient_count / 2 + 1)
    )
    seconds = row_count * (1e-9 + 4e-11 * coefficient_count)
    return LogDensity(compute_log_density, (coefficient_count + 1,), seconds, curvature)
