"""Every space, with reference formulas that are independent of the library."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import eigvalsh, expm, logm
from scipy.stats import ortho_group

import slicewise as sw


@dataclass(frozen=True)
class Geometry:
    space: sw.Space
    request: dict  # the same space, in the format of a request
    sample_points: Callable  # (rng, n) -> points
    compute_distance: Callable  # (point, point) -> geodesic distance
    # rng -> an isometry of the points, and the corresponding map of directions.
    sample_isometry: Callable
    is_bounded_by_wasserstein: bool = True


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def build_rotation_sampler(size, fixed_columns=0):
    def sample_rotation(rng):
        rotation = ortho_group.rvs(size, random_state=rng)
        return lambda x: np.hstack(
            [x[:, :fixed_columns], x[:, fixed_columns:] @ rotation]
        ), lambda v: v @ rotation

    return sample_rotation


def convert_to_cartesian(degrees):
    latitude, longitude = np.radians(degrees).T
    parallel_radius = np.cos(latitude)
    return np.stack(
        [
            parallel_radius * np.cos(longitude),
            parallel_radius * np.sin(longitude),
            np.sin(latitude),
        ],
        -1,
    )


def sample_longitude_shift(rng):
    c, s = np.cos(np.radians(40)), np.sin(np.radians(40))
    return (
        lambda x: x + np.array([0, 40]),
        lambda v: v @ np.array([[c, s, 0], [-s, c, 0], [0, 0, 1]]),
    )


def compute_arc_length(a, b):
    return np.arccos(np.clip(a @ b, -1, 1)) / (2 * np.pi)


def sample_ball_points(rng, n, radius=1.0):
    return radius * normalize_rows(rng.normal(size=(n, 3))) * rng.uniform(0, 0.9, (n, 1))


def compute_poincare_distance(a, b, radius=1.0):
    a, b = a / radius, b / radius
    return radius * np.arccosh(1 + 2 * np.sum((a - b) ** 2) / ((1 - a @ a) * (1 - b @ b)))


def convert_to_lorentz(ball, radius=1.0):
    squared_norm = np.sum((ball / radius) ** 2, -1, keepdims=True)
    return np.concatenate([radius * (1 + squared_norm), 2 * ball], -1) / (1 - squared_norm)


def compute_lorentz_distance(a, b, radius):
    return radius * np.arccosh(max(1, (a[0] * b[0] - a[1:] @ b[1:]) / radius**2))


def sample_covariances(rng, n, size=3):
    generators = rng.normal(size=(n, size, size)) * 0.4
    return np.array([expm(generator + generator.T) for generator in generators])


def sample_congruence(rng):
    rotation = ortho_group.rvs(3, random_state=rng)
    return lambda x: 5 * rotation @ x @ rotation.T, lambda v: rotation @ v @ rotation.T


def compute_log_cholesky(matrix):
    factor = np.linalg.cholesky(matrix)
    return np.tril(factor, -1) + np.diag(np.log(np.diag(factor)))


def sample_sign_flip(rng):
    signs = np.outer([1, -1, 1], [1, -1, 1])
    return lambda x: x * signs, lambda v: v * signs


def compute_affine_invariant_distance(a, b):
    return np.linalg.norm(np.log(eigvalsh(a, b)))


def build_hyperbolic_geometry(model, projection, radius):
    options = {"projection": projection, "curvature": -1 / radius**2}
    ball = model is sw.Poincare
    convert = np.asarray if ball else partial(convert_to_lorentz, radius=radius)
    return Geometry(
        model(**options),
        {"kind": model.kind, **options},
        lambda rng, n: convert(sample_ball_points(rng, n, radius)),
        lambda a, b: (compute_poincare_distance if ball else compute_lorentz_distance)(
            a, b, radius
        ),
        build_rotation_sampler(3, fixed_columns=0 if ball else 1),
    )


def build_spd_geometry(distance, isometry, **options):
    return Geometry(
        sw.SPD(**options), {"kind": "spd", **options}, sample_covariances, distance, isometry
    )


def compute_log_euclidean_distance(a, b):
    return np.linalg.norm(logm(a) - logm(b))


def compute_product_distance(a, b):
    matrices = compute_affine_invariant_distance(a[5:].reshape(2, 2), b[5:].reshape(2, 2))
    return np.linalg.norm([*(a - b)[:2], compute_poincare_distance(a[2:5], b[2:5]), matrices])


def sample_product_isometry(rng):
    signs = np.array([1, -1, -1, 1, 1, 1, -1, -1, 1])
    return lambda x: x * signs + np.eye(9)[0], lambda v: v * signs


GEOMETRIES = {
    "euclidean": Geometry(
        sw.Euclidean(),
        {"kind": "euclidean"},
        lambda rng, n: rng.normal(size=(n, 3)),
        lambda a, b: np.linalg.norm(a - b),
        build_rotation_sampler(3),
    ),
    "circle": Geometry(
        sw.Circle(period=24),
        {"kind": "circle", "period": 24},
        lambda rng, n: rng.normal(0, 7, (n, 1)),
        lambda a, b: abs((a[0] - b[0] + 12) % 24 - 12),
        lambda rng: (lambda x: 17.3 - x, None),
    ),
    "sphere": Geometry(
        sw.Sphere(),
        {"kind": "sphere"},
        lambda rng, n: normalize_rows(rng.normal(size=(n, 4)) + 0.5),
        compute_arc_length,
        build_rotation_sampler(4),
        is_bounded_by_wasserstein=False,
    ),
    "globe": Geometry(
        sw.Sphere("lat_lon"),
        {"kind": "sphere", "coordinates": "lat_lon"},
        lambda rng, n: rng.uniform([-80, -180], [80, 180], (n, 2)),
        lambda a, b: compute_arc_length(convert_to_cartesian(a), convert_to_cartesian(b)),
        sample_longitude_shift,
        is_bounded_by_wasserstein=False,
    ),
    "poincare": build_hyperbolic_geometry(sw.Poincare, "geodesic", 1),
    "poincare, horospherical": build_hyperbolic_geometry(sw.Poincare, "horospherical", 2),
    "lorentz": build_hyperbolic_geometry(sw.Lorentz, "geodesic", 0.5),
    "lorentz, horospherical": build_hyperbolic_geometry(sw.Lorentz, "horospherical", 1),
    "log-euclidean": build_spd_geometry(compute_log_euclidean_distance, sample_congruence),
    "frobenius": build_spd_geometry(
        compute_log_euclidean_distance, sample_congruence, slices="frobenius"
    ),
    "affine-invariant": build_spd_geometry(
        compute_affine_invariant_distance, sample_congruence, metric="affine_invariant"
    ),
    "log-cholesky": build_spd_geometry(
        lambda a, b: np.linalg.norm(compute_log_cholesky(a) - compute_log_cholesky(b)),
        sample_sign_flip,
        metric="log_cholesky",
    ),
    "product": Geometry(
        sw.Product([(sw.Euclidean(), 2), (sw.Poincare(), 3), (sw.SPD("affine_invariant"), 4)]),
        {
            "kind": "product",
            "factors": [
                {"kind": "euclidean", "size": 2},
                {"kind": "poincare", "size": 3},
                {"kind": "spd", "metric": "affine_invariant", "size": 4},
            ],
        },
        lambda rng, n: np.hstack(
            [
                rng.normal(size=(n, 2)),
                sample_ball_points(rng, n),
                sample_covariances(rng, n, 2).reshape(n, 4),
            ]
        ),
        compute_product_distance,
        sample_product_isometry,
    ),
}
