"""Sliced distances over all directions, by NumPy code that shares nothing with the library.

Both clouds have the same size and uniform weights.
"""

import numpy as np
from scipy.special import betaln

_MIN_ANGLE = 1e-9
_BLOCK_SIZE = 10_000


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def integrate_euclidean(x: np.ndarray, y: np.ndarray, p: float, count: int) -> float:
    """Average over `count` independent uniform directions."""
    rng, costs = np.random.default_rng(0), []
    for _ in range(count // _BLOCK_SIZE):
        directions = normalize_rows(rng.normal(size=(_BLOCK_SIZE, x.shape[1])))
        costs.append(_compute_line_costs(directions @ x.T, directions @ y.T, p).mean())
    return float(np.mean(costs) ** (1 / p))


def integrate_spherical(
    x: np.ndarray, y: np.ndarray, p: float, centers: np.ndarray, count: int
) -> float:
    """Integrate over great circles, in polar coordinates about each of the unit vectors `centers`.

    The angle is the one between a center and the orthogonal complement of the circle's plane. Each
    center covers the circles for which its angle is the smallest.
    """
    rng, cost, dimension = np.random.default_rng(0), 0.0, x.shape[1]
    for index, center in enumerate(centers):
        angles, weights = _build_angle_quadrature(1, (dimension - 2) / 2, count)
        u = _sample_orthogonal(rng, count, center)
        v = _sample_orthogonal(rng, count, center, u)
        u = np.sin(angles) * center + np.cos(angles) * u
        is_nearest = np.hypot(u @ centers.T, v @ centers.T).argmin(1) == index
        first, second = (np.sort(np.arctan2(v @ z.T, u @ z.T) / (2 * np.pi)) for z in (x, y))
        # An optimal plan matches the sorted angles, up to a cyclic shift.
        arcs = (np.abs(first - np.roll(second, shift, 1)) for shift in range(len(x)))
        costs = np.min([(np.minimum(arc, 1 - arc) ** p).mean(1) for arc in arcs], 0)
        cost += (costs * is_nearest) @ weights
    return float(cost ** (1 / p))


def integrate_hyperbolic(
    x: np.ndarray, y: np.ndarray, p: float, projection: str, count: int
) -> float:
    """Integrate over directions, in polar coordinates about the mean of the Poincaré points `x`."""
    rng, center = np.random.default_rng(0), normalize_rows(x.mean(0))
    angles, weights = _build_angle_quadrature((x.shape[1] - 1) / 2, 0.5, count)
    directions = np.cos(angles) * center + np.sin(angles) * _sample_orthogonal(rng, count, center)

    def project(points: np.ndarray, ends: np.ndarray) -> np.ndarray:
        coordinates = _project_horospherically(points, ends)
        if projection == "geodesic":
            return np.asarray(coordinates - _project_horospherically(points, -ends)) / 2
        return coordinates

    costs = [
        _compute_line_costs(project(x, ends), project(y, ends), p) @ weights
        for ends in (directions, -directions)
    ]
    return float(np.mean(costs) ** (1 / p))


def integrate_product(x: list[np.ndarray], y: list[np.ndarray], p: float, count: int) -> float:
    """Integrate over a product of a Euclidean space, the first array, and of Poincaré disks.

    Each disk in turn has polar coordinates about its mean of `x`, and covers the directions for
    which its angle is the smallest. All other coordinates of a direction are random.
    """
    rng, cost = np.random.default_rng(0), 0.0
    centers = np.array([normalize_rows(points.mean(0)) for points in x[1:]])
    angles, weights = _build_angle_quadrature(0.5, 0.5, count)
    for index, center in enumerate(centers):
        for sign in (1, -1):
            tangents = normalize_rows(rng.normal(size=(count, x[0].shape[1] + centers.size)))
            flat, disks = np.split(tangents, [x[0].shape[1]], 1)
            speeds = np.linalg.norm(disks := disks.reshape(count, -1, 2), axis=2)
            ends = normalize_rows(disks)
            ends[:, index] = sign * np.cos(angles) * center
            ends[:, index] += np.sin(angles) * _sample_orthogonal(rng, count, center)
            is_nearest = np.abs((ends * centers).sum(2)).argmax(1) == index
            first, second = (
                flat @ z[0].T
                + sum(
                    speeds[:, k, None] * _project_horospherically(points, ends[:, k])
                    for k, points in enumerate(z[1:])
                )
                for z in (x, y)
            )
            cost += (_compute_line_costs(first, second, p) * is_nearest) @ weights / 2
    return float(cost ** (1 / p))


def _project_horospherically(points: np.ndarray, ends: np.ndarray) -> np.ndarray:
    squared_distances = ((points - ends[:, None]) ** 2).sum(-1)
    return np.asarray(np.log((1 - (points**2).sum(1)) / squared_distances))


def _compute_line_costs(first: np.ndarray, second: np.ndarray, p: float) -> np.ndarray:
    return np.asarray((np.abs(np.sort(first) - np.sort(second)) ** p).mean(1))


def _build_angle_quadrature(a: float, b: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the midpoint rule in log(angle), for an angle whose squared sine is Beta(a, b)."""
    log_range = np.log(np.pi / 2 / _MIN_ANGLE)
    angles = _MIN_ANGLE * np.exp(log_range * (np.arange(count) + 0.5) / count)
    densities = 2 * np.sin(angles) ** (2 * a - 1) * np.cos(angles) ** (2 * b - 1)
    return angles[:, None], densities / np.exp(betaln(a, b)) * angles * log_range / count


def _sample_orthogonal(rng: np.random.Generator, count: int, *axes: np.ndarray) -> np.ndarray:
    """Sample unit vectors that are orthogonal to the orthonormal `axes`."""
    vectors = rng.normal(size=(count, axes[0].shape[-1]))
    for axis in axes:
        vectors -= (vectors * axis).sum(1, keepdims=True) * axis
    return normalize_rows(vectors)
