"""Every space on a GPU: its results, its accuracy, and that it never synchronizes with the host."""

import contextlib

import mpmath
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import expm, expm_frechet
from torch._subclasses import FakeTensorMode

import slicewise as sw
from slicewise.backends.cuda.graphs import GraphedFunction
from slicewise.backends.deferred_checks import DeferredChecks
from slicewise.backends.selection import select_kernels
from slicewise.spaces import hyperbolic, matrices
from tests.support.cuda_comparison import (
    assert_matches_cpu,
    build_pair_computation,
    count_synchronizations,
)
from tests.support.geometries import (
    GEOMETRIES,
    convert_to_lorentz,
    normalize_rows,
    sample_covariances,
)

pytest.importorskip("triton")

PROJECTIONS = ["geodesic", "horospherical"]


def sample_directions(geometry, points):
    with select_kernels(None):
        return sw.project(points, space=geometry.space, n_projections=2).directions


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize(
    ("dtype", "y_size", "n_projections", "p", "rtol"),
    [(np.float32, 3, 1, 2, 1e-4), (np.float64, 4, 2, 1.5, 1e-7)],
)
def test_distance_and_gradients_match_cpu(device, rng, name, dtype, y_size, n_projections, p, rtol):
    geometry = GEOMETRIES[name]
    clouds = (geometry.sample_points(rng, size).astype(dtype) for size in (3, y_size))
    compute_results = build_pair_computation(space=geometry.space, p=p, n_projections=n_projections)
    assert_matches_cpu(device, compute_results, *clouds, rtol=rtol)


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize(
    ("dtype", "y_size", "rtol"), [(np.float32, 4, 1e-5), (np.float64, 3, 1e-9)]
)
def test_distance_without_gradients_matches_cpu(device, rng, name, dtype, y_size, rtol):
    geometry = GEOMETRIES[name]
    clouds = (geometry.sample_points(rng, size).astype(dtype) for size in (3, y_size))

    def compute_results(x, y):
        return [sw.distance(x.detach(), y.detach(), space=geometry.space, n_projections=1).distance]

    assert_matches_cpu(device, compute_results, *clouds, rtol=rtol)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_space_methods_do_not_synchronize_and_replay_in_a_graph(device, rng, name):
    geometry = GEOMETRIES[name]
    space, first, second = (
        geometry.space,
        geometry.sample_points(rng, 3),
        geometry.sample_points(rng, 3),
    )
    user_directions = (
        torch.ones(1, 1).double() if name == "circle" else sample_directions(geometry, first)
    )

    def take_step(points, user_directions):
        with DeferredChecks(pytest.fail) as checks, torch.enable_grad():
            points = space.validate_points(points.detach().requires_grad_(), "points")
            shape = tuple(points.shape[1:])
            directions = (
                user_directions
                if name == "circle"
                else space.validate_directions(user_directions, shape)
            )
            features = space.compute_features(points)
            coordinates = space.project(features.detach(), directions)
            grad_features = space.project_vjp(features.detach(), directions, coordinates.sin())
            (gradient,) = torch.autograd.grad((features * grad_features).sum(), points)
            points = points.detach()
            steps = -0.05 * space.gradient_to_frame(points, gradient)
            return checks.mask_invalid(coordinates), space.exp(
                points, space.tangent_from_frame(points, steps)
            )

    with select_kernels(None):
        expected = take_step(torch.tensor(second), user_directions)
    first, second = (torch.tensor(cloud, device=device) for cloud in (first, second))
    replay, user_directions = GraphedFunction(take_step, warmup_calls=1), user_directions.to(device)
    if device.type == "cuda":
        take_step(first, user_directions)  # runs the self-tests, which synchronize
    with count_synchronizations(device) as get_count:
        replay(first, user_directions)
    assert get_count() == 0
    for actual_result, expected_result in zip(
        replay(second, user_directions), expected, strict=True
    ):
        assert_allclose(actual_result.numpy(force=True), expected_result, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_loss_runs_under_fake_tensor_mode_in_every_space(rng, name):
    geometry = GEOMETRIES[name]
    loss, shape = (
        sw.SlicedWassersteinLoss(space=geometry.space),
        geometry.sample_points(rng, 5).shape,
    )
    with FakeTensorMode():
        x = torch.empty(shape, requires_grad=True)
        (gradient,) = torch.autograd.grad(loss(x, torch.empty(shape)), x)
    assert (gradient.shape, gradient.dtype) == (shape, torch.float32)


_SINGULAR, _INDEFINITE = [[1.0, 1], [1, 1]], [[1.0, 2], [2, 1]]


@pytest.mark.parametrize(
    ("space", "valid", "invalid"),
    [
        (sw.Poincare(), [0, 0.5], [0, 1.02]),
        (sw.Poincare(), [0, 0.5], [np.inf, 0]),
        (sw.Poincare("horospherical", -4), [0, 0.4], [0.5, 0]),
        (sw.Lorentz(), [1, 0], [-1, 0]),
        (sw.Lorentz(curvature=-1e20), [1e-10, 0], [1e300, 1e300]),
        (sw.Sphere(), [0, 0, 1], [0, 0, 0]),
        (sw.Sphere(), [0, 0, 1], [0, 0, 1.006]),
        (sw.Sphere(), [0, 0, 1], [0, np.nan, 1]),
        (sw.Sphere("lat_lon"), [90, 359], [95, 0]),
        (sw.Sphere("lat_lon"), [-90, -360], [0, np.inf]),
        (sw.SPD(), np.eye(2), [[2, 1], [0, 2]]),
        (sw.SPD(), np.eye(2), _INDEFINITE),
        (sw.SPD("affine_invariant"), np.eye(2), _INDEFINITE),
        (sw.SPD("log_cholesky"), np.eye(2), _SINGULAR),
        (sw.Product([(sw.Euclidean(), 1), (sw.Poincare(), 1)]), [5, 0], [0, 5]),
    ],
)
def test_deferred_check_raises_the_same_error_as_cpu(device, space, valid, invalid):
    x, y = np.array([valid, valid], float), np.array([valid, invalid], float)
    with select_kernels(None), pytest.raises(sw.InputError) as expected:
        sw.distance(x, y, space=space)
    x, y = (torch.tensor(cloud, device=device) for cloud in (x, y))
    with pytest.raises(sw.InputError) as actual:
        sw.distance(x, y, space=space, n_projections=1)
    assert str(actual.value) == str(expected.value)


def test_single_matrix_is_not_read_as_flat_matrices(device):
    table = torch.tensor([[4.0, 1, 1, 4], [1, 0, 0, 1], [1, 0, 0, 1], [4, 1, 1, 4]], device=device)
    with pytest.raises(sw.InputError, match="list of square matrices"):
        sw.distance(table, table, space="spd", n_projections=2)


def test_user_directions_at_any_scale_are_normalized_and_zero_is_rejected(device):
    x = torch.tensor([[1.0, 2.0]], dtype=torch.float64, device=device)
    directions = x.new_tensor([[3e-300, 4e-300], [4e300, -3e300], [0, 0]])
    coordinates = sw.project(x, directions=directions[:2]).coordinates
    assert_allclose(coordinates.numpy(force=True), [[2.2], [-0.4]])
    with pytest.raises(sw.InputError, match=r"^directions\[2\] has norm 0"):
        sw.distance(x, x, directions=directions)


@pytest.mark.parametrize("name", ["sphere", "lorentz", "affine-invariant", "product"])
def test_gradient_in_user_directions_matches_cpu(device, rng, monkeypatch, name):
    monkeypatch.setattr(hyperbolic, "get_block_entries", lambda _: 12)  # two points in a block
    geometry = GEOMETRIES[name]
    x, y = geometry.sample_points(rng, 3), geometry.sample_points(rng, 3)

    def compute_results(x, y, directions):
        cost = sw.distance(x, y, space=geometry.space, directions=directions).cost
        return [cost, *torch.autograd.grad(cost, [x, directions])]

    assert_matches_cpu(
        device, compute_results, x, y, sample_directions(geometry, x).numpy(), rtol=1e-7
    )


@pytest.mark.parametrize("projection", PROJECTIONS)
@pytest.mark.parametrize("kernels", [contextlib.nullcontext, sw.portable_kernels])
def test_ball_coordinates_and_gradients_are_accurate_at_the_boundary(device, projection, kernels):
    radii, angles = [1e-200, 1e-9, 0.5, 1 - 1e-5, 1 - 1e-10, 1 - 1e-15], [0, 1e-9, 1e-3, 1, np.pi]
    points = np.array([[r * np.cos(a), r * np.sin(a)] for r in radii for a in angles])

    def compute_coordinate(a, b):
        if projection == "geodesic":
            return mpmath.atanh(2 * a / (1 + a**2 + b**2))
        return mpmath.log((1 - a**2 - b**2) / ((1 - a) ** 2 + b**2))

    with mpmath.workdps(250):
        orders = (0, 0), (1, 0), (0, 1)
        table = [[mpmath.diff(compute_coordinate, tuple(x), n) for n in orders] for x in points]
    expected, space = np.array(table, float), sw.Poincare(projection)
    x = torch.tensor(points, device=device, requires_grad=True)
    with kernels():
        features, directions = space.compute_features(x), x.new_tensor([[1, 0]])
        coordinates = space.project(features.detach(), directions)
        grad_features = space.project_vjp(
            features.detach(), directions, torch.ones_like(coordinates)
        )
    assert_allclose(coordinates.numpy(force=True)[0], expected[:, 0], rtol=1e-10)
    gradient = torch.autograd.grad((features * grad_features).sum(), x)[0].numpy(force=True)
    scales = np.abs(expected[:, 1:]).max(1, keepdims=True)
    assert_allclose(gradient / scales, expected[:, 1:] / scales, atol=1e-9)


@pytest.mark.parametrize("projection", PROJECTIONS)
def test_hyperboloid_is_accurate_at_the_limit_of_float64(device, projection):
    space, distances = sw.Lorentz(projection), np.array([20, 400, -690])
    points = np.stack([np.cosh(distances), np.sinh(distances), np.zeros(3)], 1)
    x = torch.tensor(points, device=device, requires_grad=True)
    options = {"space": space, "directions": x.new_tensor([[1, 0]])}
    coordinates = sw.project(x.detach(), **options).coordinates
    assert_allclose(coordinates.numpy(force=True)[0], distances, rtol=1e-14)
    cost = sw.distance(x, x.new_tensor([[1, 0, 0]]), **options).cost
    gradient = torch.autograd.grad(cost, x)[0].numpy(force=True)
    assert_allclose(gradient[:, 1], 2 / 3 * distances / np.cosh(distances), rtol=1e-12)
    assert not gradient[:, [0, 2]].any()


def test_point_on_a_circle_axis_has_a_fixed_angle_and_zero_gradient(device):
    x = torch.tensor([[0.0, 0, 1], [-0.0, 0, -1]], device=device, requires_grad=True)
    options = {"space": "sphere", "directions": x.new_tensor([[[1, 0, 0], [0, 1, 0]]]), "p": 1}
    distance = sw.distance(x, x.new_tensor([[-0.6, 0.8, 0]] * 2), **options).distance
    assert distance.item() == pytest.approx(np.arctan2(0.8, 0.6) / (2 * np.pi))
    assert not torch.autograd.grad(distance, x)[0].any()


@pytest.mark.parametrize("space", [sw.Sphere(), sw.Poincare(curvature=-0.2), sw.Lorentz()], ids=str)
def test_high_dimension_and_second_derivatives_match_cpu(device, rng, space):
    clouds = normalize_rows(rng.normal(size=(2, 3, 35)))
    clouds = convert_to_lorentz(0.7 * clouds) if isinstance(space, sw.Lorentz) else clouds

    def compute_results(x, y):
        (gradient,) = torch.autograd.grad(
            space.compute_features(x).sin().sum(), x, create_graph=True
        )
        pair_results = build_pair_computation(space=space)(x, y)
        return [*pair_results, *torch.autograd.grad(gradient.square().sum(), x)]

    assert_matches_cpu(device, compute_results, *clouds)


@pytest.mark.parametrize("metric", ["log_euclidean", "affine_invariant"])
def test_matrices_in_mixed_and_extreme_units_are_accurate(device, rng, metric):
    units, scales = 10.0 ** np.array([-14, -6, 0, -3]), np.array([1, 1e-200, 1e200])[:, None, None]
    points = scales * sample_covariances(rng, 1, 4) * np.outer(units, units)
    x = torch.tensor(points, device=device)
    projected = sw.project(x, space=sw.SPD(metric), directions=[np.eye(4)]).coordinates
    assert_allclose(projected.numpy(force=True)[0], np.linalg.slogdet(points)[1] / 2, rtol=1e-12)


def test_matrix_exponential_and_its_gradient_match_scipy(device, rng):
    halves, grad_output = rng.normal(size=(2, 4, 5, 5))
    logarithms = (halves + halves.mT) * np.array([0, 1e-9, 1, 20])[:, None, None]
    x = torch.tensor(logarithms, device=device, requires_grad=True)
    exponentials = matrices.compute_exponential(x)
    (gradient,) = torch.autograd.grad((exponentials * x.new_tensor(grad_output)).sum(), x)
    actual = torch.stack([exponentials, gradient], 1).numpy(force=True)
    for pair, logarithm, grad_exponential in zip(actual, logarithms, grad_output, strict=True):
        expected = np.array(expm_frechet(logarithm, grad_exponential))
        assert_allclose(pair, expected, atol=1e-11 * np.abs(expm(logarithm)).max())


def test_adaptation_reports_a_matrix_that_becomes_singular(device, rng):
    # Rounding decides the sign of each last pivot, so it takes many matrices for one to fail.
    points = sample_covariances(rng, 32, 2)
    points[::2, 1, 1] = 1e59
    x = torch.tensor(points, device=device)
    y = x.new_tensor([[[9, 0], [0, 4]], [[5, 1], [1, 9]]])
    with pytest.raises(sw.InputError, match="source is too far from the target"):
        sw.adapt(x, y, space="spd", method="transform", steps=1, n_projections=2)


def test_failed_cholesky_gives_nan_for_that_matrix_only(device):
    x = torch.tensor([[[4.0, 0], [0, 9]], _INDEFINITE], device=device)
    valid, invalid = matrices.compute_cholesky(x).numpy(force=True)
    assert_allclose(valid, [[2, 0], [0, 3]])
    assert np.isnan(invalid).all()
