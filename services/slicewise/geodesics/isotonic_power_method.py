"""The non-decreasing unit vectors along which the rows of a matrix have the largest variance.

Variance is convex, so a step to the projection of its gradient onto the monotone cone never lowers
it. That is the power method with an isotonic regression in each iteration. It finds a local
maximum, and so runs from several initial vectors.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import scipy

from slicewise.core.progress import Progress

_MAX_ITERATIONS = 500
_RELATIVE_TOLERANCE = 1e-12
_STEP_START_COUNT = 7  # initial vectors that are step functions


def _project_isotonic(vector: np.ndarray) -> np.ndarray:
    return np.asarray(scipy.optimize.isotonic_regression(vector).x)


def _project_isotonic_orthogonal(vector: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Project onto the non-decreasing vectors orthogonal to `normal`, by a Lagrange multiplier."""

    def compute_residual(multiplier: float) -> float:
        return float(_project_isotonic(vector - multiplier * normal) @ normal)

    for bound in np.linalg.norm(vector) * 16.0 ** np.arange(8):
        if compute_residual(-bound) >= 0 >= compute_residual(bound):
            multiplier = scipy.optimize.brentq(compute_residual, -bound, bound, xtol=1e-15 * bound)
            return _project_isotonic(vector - multiplier * normal)
    return np.zeros_like(vector)


def _maximize_variance(
    rows: np.ndarray,
    initial_vectors: Iterable[np.ndarray],
    project: Callable[[np.ndarray], np.ndarray],
    fallback: np.ndarray,
    progress: Progress | None,
) -> np.ndarray:
    """Run the projected power method. `fallback` is a feasible unit vector."""
    best_vector, best_variance = fallback, np.square(rows @ fallback).sum()
    for gradient in filter(np.any, initial_vectors):
        previous_variance = 0.0
        for _ in range(_MAX_ITERATIONS):
            if progress:
                progress(0)
            vector = project(gradient)
            if (norm := np.linalg.norm(vector)) <= 1e-9 * np.linalg.norm(gradient):
                break
            scores = rows @ (vector := vector / norm)
            if (variance := scores @ scores) > best_variance * (1 + _RELATIVE_TOLERANCE):
                best_vector, best_variance = vector, variance
            if variance <= previous_variance * (1 + _RELATIVE_TOLERANCE):
                break
            gradient, previous_variance = scores @ rows, variance
    return best_vector


def find_leading_rays(
    rows: np.ndarray, principal_axes: np.ndarray, ray_count: int, progress: Progress | None
) -> np.ndarray:
    """Return one or two orthonormal non-decreasing vectors, as rows."""
    size = rows.shape[1]
    translation = np.full(size, size**-0.5)
    thresholds = np.linspace(0, size, _STEP_START_COUNT + 2)[1:-1]
    steps = [np.arange(size) >= threshold for threshold in thresholds]
    initial_vectors = [*principal_axes, *-principal_axes, translation, -translation]
    initial_vectors += [step - step.mean() for step in steps]
    first = _maximize_variance(rows, initial_vectors, _project_isotonic, translation, progress)
    rays = [first]
    if ray_count == 2:
        # Centered non-decreasing vectors have a non-negative inner product, so the means of two
        # orthogonal ones must have opposite signs.
        mean, centered = first @ translation, first - first.mean()
        feasible = abs(mean) * centered - np.copysign(centered @ centered, mean) * translation
        feasible = feasible if centered @ centered > 1e-20 else np.linspace(-1, 1, size)
        feasible /= np.linalg.norm(feasible)
        project = partial(_project_isotonic_orthogonal, normal=first)
        rays.append(
            _maximize_variance(rows, [feasible, *initial_vectors], project, feasible, progress)
        )
    # A translation is a ray in both directions. Choose the positive one.
    return np.array([-ray if np.ptp(ray) < 1e-9 and ray[0] < 0 else ray for ray in rays])
