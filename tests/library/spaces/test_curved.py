"""Behavior specific to the sphere, hyperbolic space, SPD matrices and products."""

import mpmath
import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import logm
from scipy.stats import ortho_group

import slicewise as sw
from tests.support.geometries import (
    convert_to_cartesian,
    convert_to_lorentz,
    normalize_rows,
    sample_ball_points,
    sample_covariances,
)


def compute_coordinates(x, space, directions):
    return sw.project(x, space=space, directions=directions).coordinates.numpy()


def compute_gradient(x, y, **options):
    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(sw.distance(x, y, **options).cost, x)[0]


@pytest.mark.parametrize("p", [1, 2])
def test_sphere_distance_matches_pot(rng, p):
    x, y = normalize_rows(rng.normal(size=(2, 60, 5)) + np.array([0.5, 0])[:, None, None])
    planes = sw.draw_directions(5, space="sphere", n_projections=20).numpy().transpose(0, 2, 1)
    options = {"space": "sphere", "n_projections": 20}
    expected = ot.sliced_wasserstein_sphere(x, y, n_projections=20, p=p, projections=planes)
    assert_allclose(sw.distance(x, y, p=p, **options).distance, expected, 1e-5)
    expected = ot.sliced_wasserstein_sphere_unif(x, n_projections=20, projections=planes)
    assert_allclose(sw.distance(x, "uniform", **options).distance, expected, 1e-9)


def test_sphere_distance_is_equal_for_degrees_and_rounded_vectors(rng):
    x, y = rng.uniform([-90, -180], [90, 180], (2, 50, 2))
    expected = sw.distance(x, y, space=sw.Sphere("lat_lon")).distance
    assert_allclose(
        sw.distance(convert_to_cartesian(x), convert_to_cartesian(y), space="sphere").distance,
        expected,
    )
    rounded = sw.distance(
        convert_to_cartesian(x).round(4), convert_to_cartesian(y).round(4), space="sphere"
    )
    assert_allclose(rounded.distance, expected, 1e-3)
    assert (
        sw.distance([[90, 0], [3, -180]], [[90, 77], [3, 180]], space=sw.Sphere("lat_lon")).cost
        == 0
    )


def test_point_on_circle_axis_has_unique_angle_and_zero_gradient():
    equator = [[[1, 0, 0], [0, 1, 0]]]
    poles = compute_coordinates([[90, 0], [90, 200], [-90, 100]], sw.Sphere("lat_lon"), equator)
    assert len(set(poles[0])) == 1
    assert not compute_gradient([[0, 0, 1]], [[0, 1, 0]], space="sphere", directions=equator).any()


@pytest.mark.parametrize("sampling", ["orthogonal", "qmc", "random"])
@pytest.mark.parametrize("size", [3, 5])
def test_great_circles_are_uniform_for_every_sampling(sampling, size):
    pairs = sw.draw_directions(size, space="sphere", n_projections=6000, sampling=sampling)
    assert_allclose(pairs @ pairs.mT, np.broadcast_to(np.eye(2), (6000, 2, 2)), atol=1e-14)
    assert_allclose((pairs**4).mean(0), 3 / (size * (size + 2)), 0.1)


@pytest.mark.parametrize("projection", ["geodesic", "horospherical"])
def test_poincare_and_lorentz_coordinates_are_equal(rng, projection):
    x, directions = sample_ball_points(rng, 20, 3), rng.normal(size=(5, 3))
    ball = compute_coordinates(x, sw.Poincare(projection, -1 / 9), directions)
    assert_allclose(
        compute_coordinates(convert_to_lorentz(x, 3), sw.Lorentz(projection, -1 / 9), directions),
        ball,
    )


@pytest.mark.parametrize("radius", [1e-200, 1e-9, 0.5, 1 - 1e-5, 1 - 1e-10, 1 - 1e-15])
@pytest.mark.parametrize("angle", [0, 1e-9, 1e-3, 1, np.pi])
def test_hyperbolic_coordinates_match_high_precision_definition(radius, angle):
    point = radius * np.array([np.cos(angle), np.sin(angle)])
    with mpmath.workdps(500):
        a, b = map(mpmath.mpf, point)

        def compute_distance_to_ray(time):  # along the first axis
            t = mpmath.tanh(time / 2)
            return mpmath.acosh(1 + 2 * ((a - t) ** 2 + b**2) / ((1 - a**2 - b**2) * (1 - t**2)))

        nearest = mpmath.atanh(2 * a / (1 + a**2 + b**2))
        assert compute_distance_to_ray(nearest) < min(
            compute_distance_to_ray(nearest * 0.999), compute_distance_to_ray(nearest * 1.001)
        )
        expected = {
            "geodesic": nearest,
            "horospherical": 600 - compute_distance_to_ray(mpmath.mpf(600)),
        }
    for projection, value in expected.items():
        sliced = sw.distance([point], [[0, 0]], space=sw.Poincare(projection), directions=[[1, 0]])
        assert_allclose(sliced.distance, abs(float(value)), 1e-10)
        assert_allclose(
            compute_coordinates([point], sw.Poincare(projection), [[1, 0]]), float(value), 1e-10
        )


@pytest.mark.parametrize("projection", ["geodesic", "horospherical"])
@pytest.mark.parametrize("radius", [20, 400, -690])
def test_lorentz_is_accurate_up_to_float64_range(projection, radius):
    x, origin = [[np.cosh(radius), np.sinh(radius), 0]], [[1, 0, 0]]
    space = sw.Lorentz(projection)
    assert_allclose(compute_coordinates(x, space, [[1, 0]]), radius, 1e-14)
    assert_allclose(sw.distance(x, origin, space=space, method="exact").distance, abs(radius))
    assert compute_gradient(x, origin, space=space).isfinite().all()


def test_poincare_gradient_at_origin_matches_closed_form():
    actual = compute_gradient([[0, 0]], [[np.tanh(0.5), 0]], space="poincare", directions=[[1, 0]])
    assert_allclose(actual, [[-4, 0]])


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("size", [1, 2, 5, 9])
def test_spd_coordinates_match_definition(rng, size):
    x = sample_covariances(rng, 11, size)
    directions = sw.draw_directions(size, space="spd", n_projections=3).numpy()
    actual = compute_coordinates(x, sw.SPD(), directions)
    expected = np.einsum("lij,nij->ln", directions, list(map(logm, x)))
    assert_allclose(np.abs(actual), np.abs(expected[: len(actual)]), 1e-9)

    values, rotation = (
        normalize_rows(np.arange(size) - 0.3),
        np.linalg.qr(rng.normal(size=(size, size))).Q,
    )
    with mpmath.workdps(400):

        def compute_squared_distance_excess(
            t,
        ):  # d² - t² converges to 2tB + c much faster than d - t to B
            root = mpmath.diag([mpmath.exp(-t * mpmath.mpf(value) / 2) for value in values])
            rotated = rotation.T @ x[0] @ rotation
            spectrum = mpmath.eigsy(
                root * mpmath.matrix(rotated + rotated.T) * root / 2, eigvals_only=True
            )
            return sum(mpmath.log(value) ** 2 for value in spectrum) - t**2

        limit = (
            float(compute_squared_distance_excess(500) - compute_squared_distance_excess(400)) / 200
        )
    direction = (rotation * values) @ rotation.T
    assert_allclose(
        compute_coordinates(x[:1], sw.SPD("affine_invariant"), [direction]), -limit, 1e-8
    )


def test_spectral_and_frobenius_directions_have_expected_trace_moments():
    def compute_mean_squared_trace(slices):
        directions = sw.draw_directions(6, space=sw.SPD(slices=slices), n_projections=4000)
        assert_allclose(directions.norm(dim=(1, 2)), 1)
        return directions.diagonal(0, 1, 2).sum(1).square().mean()

    assert_allclose(
        [compute_mean_squared_trace("spectral"), compute_mean_squared_trace("frobenius")],
        [1, 6 / 21],
        0.08,
    )


@pytest.mark.usefixtures("backend")
def test_spd_gradient_at_repeated_eigenvalues_matches_closed_form():
    direction = np.array([[0.5, -0.5], [-0.5, 0.5]])
    actual = compute_gradient(2 * np.eye(2)[None], [np.eye(2)], space="spd", directions=[direction])
    assert_allclose(actual[0], np.log(2) * direction)


@pytest.mark.parametrize("metric", ["log_euclidean", "affine_invariant"])
def test_spd_distance_is_accurate_for_mixed_and_extreme_scales(rng, metric):
    units = 10.0 ** np.array([-14, -6, 0])
    x = sample_covariances(rng, 1) * np.outer(units, units)
    for scale in (1, 1e-200, 1e200):
        actual = sw.distance(scale * x, 2 * scale * x, space=sw.SPD(metric), directions=[np.eye(3)])
        assert_allclose(actual.distance, np.sqrt(3) * np.log(2), 1e-9)


def test_spd_accepts_flat_singular_matrix_with_ridge():
    options = {"space": sw.SPD(ridge=0.01), "directions": [[[0.5, -0.5], [-0.5, 0.5]]]}
    assert_allclose(sw.distance([[1, 1, 1, 1]], [np.eye(2)], **options).distance, np.log(101))


def test_product_matches_euclidean_and_ignores_zero_speed_factors(rng):
    x, y = sample_ball_points(rng, 9), sample_ball_points(rng, 7)
    flat = sw.Product([(sw.Euclidean(), 1), (sw.Euclidean(), 2)])
    assert_allclose(sw.distance(x, y, space=flat).distance, sw.distance(x, y).distance)
    mixed = sw.Product([(sw.Euclidean(), 1), (sw.Poincare(), 2)])
    hyperbolic = compute_coordinates(x[:, 1:], sw.Poincare("horospherical"), [[0, 1]])[0]
    actual = compute_coordinates(x, mixed, [[0, 0, 1], [3, 0, 4]])
    assert_allclose(actual, [hyperbolic, 0.6 * x[:, 0] + 0.8 * hyperbolic])


_RANK_DEFICIENT_FACTOR = ortho_group.rvs(5, random_state=0)[:, :4] * [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("space", "valid", "invalid", "message"),
    [
        (
            "poincare",
            [0, 0.5],
            [0, 1.02],
            "has norm 1.02; points in the Poincaré ball need norm < 1",
        ),
        (sw.Poincare(curvature=-4), [0, 0.4], [0.5, 0], "need norm < 0.5"),
        ("lorentz", [1, 0], [-1, 0], "time"),
        ("lorentz", [1.4142, 1], [1, 1.4142], "must be .* which is 1.73"),
        ("sphere", [0.5774] * 3, [0, 0, 0], "norm 0; .* divide"),
        ("sphere", [0, 1], [48, 2], "lat_lon"),
        (sw.Sphere("lat_lon"), [90, 359], [95, 0], "latitude 95"),
        ("spd", [[2, 1], [1.00001, 2]], [[2, 1], [0, 2]], "not symmetric"),
        ("spd", np.eye(2), [[1, 1], [1, 1]], "singular .* ridge"),
        ("spd", np.eye(2), [[1, 2], [2, 1]], "from -1 to 3"),
        ("spd", np.eye(5), _RANK_DEFICIENT_FACTOR @ _RANK_DEFICIENT_FACTOR.T, "ridge"),
        (sw.Product([(sw.Euclidean(), 1), (sw.Poincare(), 1)]), [5, 0], [0, 5], "in factor 1"),
    ],
)
def test_point_outside_manifold_is_rejected_with_its_index(space, valid, invalid, message):
    assert sw.distance([valid], [valid], space=space).distance == 0
    with pytest.raises(sw.InputError, match=rf"^y\[1\] .*{message}"):
        sw.distance([valid], [valid, invalid], space=space)
