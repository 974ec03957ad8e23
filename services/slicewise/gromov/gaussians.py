"""Optimal Gaussian couplings between Gaussians (Propositions 10.3 and 10.4).

In this module, x and y are covariance matrices.
"""

import numpy as np
import scipy

from slicewise.gromov.couplings import clamp_roundoff
from slicewise.gromov.subspace_detour import CouplingKind, compute_principal_axes


def compute_principal_axis_map(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Map the principal axes of x onto those of y, by decreasing variance. y is no larger."""
    if not len(y):
        return np.zeros((0, len(x)))
    x_variances, x_axes = compute_principal_axes(x)
    y_variances, y_axes = compute_principal_axes(y)
    return np.asarray(y_axes.T * np.sqrt(y_variances / x_variances[: len(y)]) @ x_axes[: len(y)])


def _condition_on_subspace(covariance: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the regression on the subspace, the complement's basis, and the residual map to it."""
    complement = scipy.linalg.null_space(basis).T
    regression = np.linalg.solve(basis @ covariance @ basis.T, basis @ covariance).T
    residual = complement @ (np.eye(len(covariance)) - regression @ basis)
    return regression, complement, residual


def compute_detour_map(
    x: np.ndarray, y: np.ndarray, x_basis: np.ndarray, y_basis: np.ndarray, kind: CouplingKind
) -> np.ndarray:
    """Return the matrix of the conditional mean of y given x. For Monge-Knothe, y equals it."""
    _, _, x_residual = _condition_on_subspace(x, x_basis)
    y_regression, y_complement, y_residual = _condition_on_subspace(y, y_basis)
    subspace_map = compute_principal_axis_map(x_basis @ x @ x_basis.T, y_basis @ y @ y_basis.T)
    matrix = y_regression @ subspace_map @ x_basis
    if kind == "monge_knothe":
        residual_map = compute_principal_axis_map(
            x_residual @ x @ x_residual.T, y_residual @ y @ y_residual.T
        )
        matrix += y_complement.T @ residual_map @ x_residual
    return np.asarray(matrix)


def compute_gaussian_distortion(
    x: np.ndarray, y: np.ndarray, cross_covariance: np.ndarray
) -> float:
    marginal_term = 8 * (np.square(x).sum() + np.square(y).sum())
    cross_term = 16 * np.square(cross_covariance).sum()
    cost = 4 * (x.trace() - y.trace()) ** 2 + marginal_term - cross_term
    return clamp_roundoff(cost, 10 * marginal_term)
