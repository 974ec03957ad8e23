"""The means and covariances of Gaussians as NumPy arrays, for closed-form solvers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slicewise.core.errors import InputError
from slicewise.distributions.families import Distribution, Gaussian, validate_covariance_shape
from slicewise.validation.arrays import as_finite_tensor, check_magnitude


class GaussianParameters(NamedTuple):
    """One Gaussian, or a batch of Gaussians along a leading axis."""

    mean: np.ndarray  # (..., d)
    covariance: np.ndarray  # (..., d, d)

    @property
    def cholesky_factor(self) -> np.ndarray:
        return np.linalg.cholesky(self.covariance)


def get_gaussian_parameters(distribution: Distribution, field: str) -> GaussianParameters:
    """Validate a Gaussian, and return its mean and its full covariance matrix.

    Raises:
        InputError: If `distribution` is not a `Gaussian`, or its covariance is not symmetric
            positive definite.
    """
    if not isinstance(distribution, Gaussian):
        raise InputError(f"{field}.kind", f"is {distribution.kind}; it must be gaussian")
    mean_field, covariance_field = f"{field}.mean", f"{field}.covariance"
    mean = np.atleast_1d(as_finite_tensor(distribution.mean, mean_field).numpy())
    if mean.ndim != 1:
        raise InputError(mean_field, f"has shape {mean.shape}; it must be one point, of shape (d,)")
    dimension = len(mean)
    values = validate_covariance_shape(distribution.covariance, dimension, covariance_field).numpy()
    check_magnitude(mean, mean_field)
    check_magnitude(np.sqrt(np.abs(values)), covariance_field)
    matrix = values if values.ndim == 2 else np.eye(dimension) * values
    if np.abs(matrix - matrix.T).max() > 1e-4 * np.abs(matrix).max():
        raise InputError(covariance_field, "is not symmetric; it must equal its transpose")
    matrix = (matrix + matrix.T) / 2
    low, high = np.linalg.eigvalsh(matrix)[[0, -1]]
    if not low > 1e-15 * dimension * high:
        message = f"must be positive definite, but has eigenvalues from {low:.3g} to {high:.3g}"
        raise InputError(covariance_field, message)
    return GaussianParameters(mean, matrix)


def stack_gaussian_parameters(
    distributions: Sequence[Distribution], field: str
) -> GaussianParameters:
    """Validate Gaussians of one dimension, and return their parameters as a batch."""
    gaussians = [
        get_gaussian_parameters(distribution, f"{field}[{index}]")
        for index, distribution in enumerate(distributions)
    ]
    for index, gaussian in enumerate(gaussians):
        if len(gaussian.mean) != (dimension := len(gaussians[0].mean)):
            message = f"has dimension {len(gaussian.mean)}, but the first has {dimension}"
            raise InputError(f"{field}[{index}].mean", message)
    return GaussianParameters(*map(np.stack, zip(*gaussians, strict=True)))
