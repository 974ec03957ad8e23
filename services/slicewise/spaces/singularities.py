"""Directions along which a projection magnifies small displacements without bound.

A point has a set of singular directions. If a direction is at a small angle from that set, and r
is the sine of the angle, then a displacement δ of the point changes its coordinate by about δ / r.
For concentrated data these rare directions carry most of the cost, so the estimator samples them by
importance. A `Singularity` supplies the geometry for that.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.spaces.directions import normalize_rows


class Singularity(Protocol):
    """The singular directions of K points, which are given as (K, d) unit vectors, the anchors."""

    @property
    def beta_parameters(self) -> tuple[float, float]:
        """(a, b), such that r² has the distribution Beta(a, b) for a uniform direction."""

    def get_positions[Array: (np.ndarray, Tensor)](self, features: Array) -> Array:
        """Return (n, d) vectors of norm at most 1 that point towards each point's anchor."""

    def compute_min_sines(self, features: np.ndarray) -> np.ndarray:
        """Return for each point the r below which the magnification no longer grows."""

    def build_directions(
        self, anchors: np.ndarray, squared_sines: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        """Return L directions with the given (L, 1) r², one for each row of `anchors`.

        They are otherwise uniform, given standard `normals` of shape (L, 2, d).
        """

    def build_uniform_directions(self, normals: np.ndarray) -> np.ndarray:
        """Return L uniform directions, from standard `normals` of shape (L, 2, d)."""

    def compute_squared_sines(self, directions: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """Return r² for each direction and anchor, with shape (L, K)."""

    def compute_branch_density(
        self, directions: np.ndarray, anchors: np.ndarray
    ) -> np.ndarray | float:
        """Return the density of `build_directions` given r², relative to the uniform one."""


class SingularFactor(NamedTuple):
    """A singularity of a space, or of one factor of a product, and the columns that it reads."""

    singularity: Singularity
    feature_columns: slice = slice(None)
    direction_columns: slice = slice(None)

    def select_features(self, operands: list[Measures]) -> list[Measures]:
        if self.feature_columns == slice(None):
            return operands
        return [
            replace(measures, points=measures.points[:, self.feature_columns])
            for measures in operands
        ]


@dataclass(frozen=True)
class GreatCircleSingularity:
    """On the sphere, the great circles whose plane is orthogonal to the point.

    r is the norm of the point's projection on the plane.
    """

    ambient_dimension: int

    @property
    def beta_parameters(self) -> tuple[float, float]:
        return 1, (self.ambient_dimension - 2) / 2

    def get_positions[Array: (np.ndarray, Tensor)](self, features: Array) -> Array:
        return features

    def compute_min_sines(self, features: np.ndarray) -> np.ndarray:
        return np.zeros(len(features))

    def build_directions(
        self, anchors: np.ndarray, squared_sines: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        first = _orthonormalize_against(normals[:, 0], anchors)
        second = _orthonormalize_against(_orthonormalize_against(normals[:, 1], anchors), first)
        first = np.sqrt(squared_sines) * anchors + np.sqrt(1 - squared_sines) * first
        # This order puts the anchor at a quarter turn. At 0, its cluster would wrap around the
        # circle, where the unbalanced solvers lose precision.
        return np.hstack([second, first])

    def build_uniform_directions(self, normals: np.ndarray) -> np.ndarray:
        first = normalize_rows(normals[:, 0])
        return np.hstack([first, _orthonormalize_against(normals[:, 1], first)])

    def compute_squared_sines(self, directions: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        first, second = np.hsplit(directions, 2)
        return np.asarray((first @ anchors.T) ** 2 + (second @ anchors.T) ** 2)

    def compute_branch_density(self, directions: np.ndarray, anchors: np.ndarray) -> float:
        return 1


@dataclass(frozen=True)
class IdealPointSingularity:
    """In hyperbolic space, the direction from the origin towards the point.

    With the geodesic projection, the opposite direction is singular too, and gives the same slice.
    """

    dimension: int
    is_symmetric: bool

    @property
    def beta_parameters(self) -> tuple[float, float]:
        return (self.dimension - 1) / 2, 0.5

    def get_positions[Array: (np.ndarray, Tensor)](self, features: Array) -> Array:
        return features[:, :-1]

    def compute_min_sines(self, features: np.ndarray) -> np.ndarray:
        # 1 / x₀ is the angle that a unit length at the point subtends at the origin.
        return np.asarray(np.exp(-features[:, -1]))

    def build_directions(
        self, anchors: np.ndarray, squared_sines: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        orthogonal = _orthonormalize_against(normals[:, 0], anchors)
        return np.asarray(
            np.sqrt(1 - squared_sines) * anchors + np.sqrt(squared_sines) * orthogonal
        )

    def build_uniform_directions(self, normals: np.ndarray) -> np.ndarray:
        return normalize_rows(normals[:, 0])

    def compute_squared_sines(self, directions: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        # 1 - cos² would cancel at small angles.
        squared_chords = cdist(directions, anchors, "sqeuclidean")
        return np.asarray(squared_chords * cdist(directions, -anchors, "sqeuclidean") / 4)

    def compute_branch_density(
        self, directions: np.ndarray, anchors: np.ndarray
    ) -> np.ndarray | float:
        return 1 if self.is_symmetric else 2.0 * (directions @ anchors.T > 0)


def _orthonormalize_against(vectors: np.ndarray, unit_vectors: np.ndarray) -> np.ndarray:
    """Make each row of `vectors` a unit vector that is orthogonal to that of `unit_vectors`."""
    for _ in range(2):  # the second pass removes the rounding error of the first
        inner_products = (vectors * unit_vectors).sum(1, keepdims=True)
        vectors = normalize_rows(vectors - inner_products * unit_vectors)
    return vectors
