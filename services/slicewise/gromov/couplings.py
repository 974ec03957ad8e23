"""Sparse couplings between weighted point clouds, and their Gromov-Wasserstein cost."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from slicewise.backends.interface import NEGLIGIBLE_MASS

#: An iteration limit that POT's network simplex never reaches.
UNLIMITED_ITERATIONS = 2**62
_RELATIVE_ROUNDOFF = 1e-14


class WeightedCloud(NamedTuple):
    points: np.ndarray  # (n, d), float64
    weights: np.ndarray  # (n,), with sum 1

    def subtract_mean(self) -> "WeightedCloud":
        return WeightedCloud(self.points - self.weights @ self.points, self.weights)


class Coupling(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    mass: np.ndarray

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> "Coupling":
        rows, columns = np.nonzero(matrix > NEGLIGIBLE_MASS)
        return cls(rows, columns, matrix[rows, columns])

    def to_sparse(self, row_count: int, column_count: int) -> coo_array:
        return coo_array((self.mass, (self.rows, self.columns)), (row_count, column_count))


def clamp_roundoff(cost: float, scale: float) -> float:
    """Return 0 if `cost`, a difference of terms of size `scale`, is only rounding error."""
    return float(cost) if cost > _RELATIVE_ROUNDOFF * scale else 0.0


def compute_distortion(x: WeightedCloud, y: WeightedCloud, coupling: Coupling) -> float:
    """Compute ∬ (‖x - x'‖² - ‖y - y'‖²)² dγ dγ from moments.

    For centered points and s = ‖x‖² - ‖y‖², it is
    2 E s² + 2 (E s)² + 4 ‖Cxx‖² + 4 ‖Cyy‖² - 8 ‖Cxy‖².
    """
    (u, a), (v, b) = x.subtract_mean(), y.subtract_mean()
    s = np.square(u).sum(1)[coupling.rows] - np.square(v).sum(1)[coupling.columns]
    marginal_term = 4 * (np.square((u.T * a) @ u).sum() + np.square((v.T * b) @ v).sum())
    cross_term = 8 * np.square(u.T @ (coupling.to_sparse(len(a), len(b)) @ v)).sum()
    norm_term = 2 * coupling.mass @ s**2 + 2 * (coupling.mass @ s) ** 2
    return clamp_roundoff(norm_term + marginal_term - cross_term, marginal_term)
