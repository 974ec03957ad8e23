"""Distances whose cost is carried by rare directions."""

from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import betaln

import slicewise as sw
from benchmarks.direction_integrals import (
    integrate_euclidean,
    integrate_hyperbolic,
    integrate_spherical,
    normalize_rows,
)
from benchmarks.interval_coverage import (
    Case,
    create_product_case,
    measure_coverage,
    measure_region_coverage,
    sample_clusters,
)
from slicewise.sliced import evaluator
from slicewise.sliced.importance import singular
from slicewise.unbalanced import usw
from tests.support.geometries import convert_to_lorentz


def create_spherical_case(angle, cluster_count=1, dimension=3):
    rng = np.random.default_rng(1)
    centers = normalize_rows(rng.normal(size=(cluster_count, dimension)))
    x, y = sample_clusters(rng, centers, angle, 2, size=9)
    expected = integrate_spherical(x, y, 2, centers, 30_000)
    return Case("sphere", x, y, {"space": "sphere"}, expected)


def create_hyperbolic_case(dimension, projection, radius=0.9999):
    rng = np.random.default_rng(2)
    center = normalize_rows(rng.normal(size=(1, dimension)))
    x, y = radius * sample_clusters(rng, center, 1 - radius, 2, size=9)
    expected = integrate_hyperbolic(x, y, 2, projection, 30_000)
    return Case("hyperbolic", x, y, {"space": sw.Poincare(projection)}, expected)


def create_shift_case(dimension=50, p=8):
    x, shift = np.random.default_rng(3).normal(size=(2, 9, dimension))
    moment = np.exp(betaln((p + 1) / 2, (dimension - 1) / 2) - betaln(1 / 2, (dimension - 1) / 2))
    return Case("shift", x, x + shift[0], {"p": p}, np.linalg.norm(shift[0]) * moment ** (1 / p))


def create_outlier_case():
    x, y = np.random.default_rng(4).standard_t(3, size=(2, 9, 12))
    return Case("outliers", x, y, {"p": 8}, integrate_euclidean(x, y, 8, 200_000))


CASES = {
    "city": lambda: create_spherical_case(5e-4),
    "three cities": lambda: create_spherical_case(5e-4, cluster_count=3),
    "region in six dimensions": lambda: create_spherical_case(1e-2, dimension=6),
    "geodesic": lambda: create_hyperbolic_case(2, "geodesic"),
    "horospherical": lambda: create_hyperbolic_case(3, "horospherical"),
    "shift at p = 8": create_shift_case,
    "outliers at p = 8": create_outlier_case,
}


@cache
def get_case(name):
    return CASES[name]()


@pytest.fixture(params=CASES)
def case(request):
    return get_case(request.param)


@pytest.mark.parametrize(("count", "max_width"), [(256, 0.25), (16, 1.3)])
def test_interval_covers_integral_and_is_narrow(case, count, max_width):
    coverage = measure_coverage(case, 100, n_projections=count)
    assert coverage.fraction >= 0.93
    assert coverage.width < max_width


@pytest.mark.parametrize(("radii", "max_width"), [([0.999], 0.25), ([0.999, 0.9999], 0.4)])
def test_product_interval_covers_integral(radii, max_width):
    case = create_product_case(np.random.default_rng(6), radii, 0, nodes=20_000)
    coverage = measure_coverage(case, 40)
    assert coverage.fraction >= 0.93
    assert coverage.width < max_width
    result = sw.distance(case.x, case.y, tolerance=0.05, **case.options)
    single_round = sw.distance(case.x, case.y, n_projections=result.n_projections, **case.options)
    assert_allclose(result.interval, single_round.interval, 1e-9)


@pytest.mark.parametrize("space", ["sphere", "poincare"])
def test_matrix_intervals_cover_regions_without_own_directions(space):
    coverage = measure_region_coverage(
        np.random.default_rng(7), 32, 4, space=space, n_projections=32
    )
    assert coverage.fraction >= 0.93
    assert coverage.width < 4


@pytest.mark.parametrize("method", ["suot", "usw"])
@pytest.mark.parametrize("case", ["city", "geodesic"], indirect=True)
def test_nearly_balanced_interval_covers_integral(case, method):
    coverage = measure_coverage(case, 30, unbalanced=sw.Unbalanced(method, rho=1e4))
    assert coverage.fraction >= 0.93
    assert coverage.width < 0.25


@pytest.mark.parametrize("method", ["suot", "usw"])
def test_weighted_unbalanced_gradients_match_finite_differences(method):
    case, rng = get_case("city"), np.random.default_rng(8)
    inputs = [case.x, rng.uniform(0.9, 1.1, 9) / 8]
    steps = [1e-8 * rng.normal(size=(9, 3)), 1e-5 * rng.normal(size=9)]
    unbalanced = sw.Unbalanced(method, rho=1e-7, tolerance=1e-9)

    def compute_cost(x, weights):
        options = {"unbalanced": unbalanced, "n_projections": 12, **case.options}
        return sw.distance(x, case.y, x_weights=weights, **options).cost

    tensors = [torch.tensor(array, requires_grad=True) for array in inputs]
    for index, gradient in enumerate(torch.autograd.grad(compute_cost(*tensors), tensors)):
        plus, minus = (
            compute_cost(*inputs[:index], inputs[index] + sign * steps[index], *inputs[index + 1 :])
            for sign in (1, -1)
        )
        assert_allclose((gradient.numpy() * steps[index]).sum(), (plus - minus) / 2, 1e-2)


@pytest.mark.parametrize("angle", [1e-5, 5e-4])
def test_weighted_usw_converges_with_sweeps(monkeypatch, angle):
    monkeypatch.setattr(usw, "_STALL_WINDOW", 1)
    x, y = sample_clusters(np.random.default_rng(9), np.eye(3)[:1], angle, 1, size=9)
    unbalanced = sw.Unbalanced("usw", rho=angle**2 / 300, max_iterations=100)
    result = sw.distance(x, y, space="sphere", n_projections=32, unbalanced=unbalanced)
    assert result.converged
    monkeypatch.setattr(usw, "_STALL_WINDOW", 1000)
    unbalanced = sw.Unbalanced("usw", rho=unbalanced.rho)
    expected = sw.distance(x, y, space="sphere", n_projections=32, unbalanced=unbalanced)
    assert_allclose(result.cost, expected.cost, 1e-4 + expected.gap)


def test_converged_estimate_is_within_tolerance_of_integral(case):
    result = sw.distance(case.x, case.y, tolerance=0.015, **case.options)
    assert result.converged
    assert_allclose(result.distance, case.expected, 0.02)
    single_round = sw.distance(case.x, case.y, n_projections=result.n_projections, **case.options)
    assert_allclose(result.interval, single_round.interval, 1e-9)


@pytest.mark.parametrize("case", ["city", "horospherical", "outliers at p = 8"], indirect=True)
@pytest.mark.parametrize("variables", [[0, 1], [0, 1, 2, 3]], ids=["points", "points and weights"])
def test_gradients_match_finite_differences(case, variables):
    rng = np.random.default_rng(5)
    inputs = [case.x, case.y, *rng.uniform(1, 2, (2, 9))]

    def compute_distance(x, y, a, b):
        options = {"x_weights": a, "y_weights": b, "n_projections": 12, **case.options}
        return sw.distance(x, y, **options).distance

    tensors = [torch.tensor(array, requires_grad=i in variables) for i, array in enumerate(inputs)]
    gradients = torch.autograd.grad(compute_distance(*tensors), [tensors[i] for i in variables])
    for index, gradient in zip(variables, gradients, strict=True):
        step = (
            rng.normal(size=gradient.shape)
            * 1e-7
            * (np.abs(case.x - case.y).min(0).max() if index < 2 else 1)
        )
        plus, minus = (
            compute_distance(*inputs[:index], inputs[index] + sign * step, *inputs[index + 1 :])
            for sign in (1, -1)
        )
        assert_allclose((gradient.numpy() * step).sum(), (plus - minus) / 2, 1e-3)


def test_estimate_is_independent_of_input_order_and_layout(case):
    x, y, options = case.x, case.y, case.options
    expected = sw.distance(x, y, **options).distance
    assert_allclose(sw.distance(y[::-1], x, **options).distance, expected, 1e-9)
    shared = sw.SharedSupport(np.r_[x, y], np.repeat(np.eye(2), 9, 1))
    assert_allclose(sw.distance_matrix(shared, **options).distances[0, 1], expected, 1e-9)
    assert sw.distance(x, x, **options).interval == (0, 0)
    with torch.inference_mode():
        actual = sw.distance(torch.tensor(x), torch.tensor(y), **options).distance
    assert_allclose(actual, expected, 1e-9)


def test_spherical_matrix_gradient_matches_pair_in_blocks_of_directions(monkeypatch):
    case = get_case("city")
    x, y = torch.tensor(case.x, requires_grad=True), torch.tensor(case.y)
    expected = torch.autograd.grad(sw.distance(x, y, space="sphere").distance, x)[0]
    monkeypatch.setattr(evaluator, "_TABLE_ENTRIES", 400)
    actual = torch.autograd.grad(sw.distance_matrix([x, y], space="sphere").distances.sum() / 2, x)
    assert_allclose(actual[0], expected, 1e-7, 1e-9)


@pytest.mark.parametrize("projection", ["geodesic", "horospherical"])
def test_lorentz_matches_poincare_at_any_curvature(projection):
    case = create_hyperbolic_case(2, projection)
    x, y = (convert_to_lorentz(3 * points, 3) for points in (case.x, case.y))
    actual = sw.distance(x, y, space=sw.Lorentz(projection, -1 / 9)).distance
    assert_allclose(actual, 3 * sw.distance(case.x, case.y, **case.options).distance, 1e-6)


@pytest.mark.parametrize(("space", "p", "size"), [("euclidean", 3, 50), ("sphere", 2, 3000)])
def test_ordinary_data_uses_uniform_directions(rng, space, p, size):
    x, y = normalize_rows(rng.normal(size=(2, size, 3 if space == "sphere" else 9)))
    directions = sw.draw_directions(x.shape[1], space=space)
    expected = sw.distance(x, y, space=space, p=p, directions=directions).distance
    assert_allclose(sw.distance(x, y, space=space, p=p).distance, expected, 1e-12)


@pytest.mark.parametrize("space", ["sphere", "poincare"])
def test_early_exit_skips_pilot_and_keeps_result(rng, monkeypatch, space):
    clouds = [
        normalize_rows(np.eye(3)[0] + spread * rng.normal(size=(2, 200, 3)))
        * (0.9 if space == "poincare" else 1)
        for spread in (0.1, 0.2, 0.25, 0.3, 0.4, 10)
    ]
    with monkeypatch.context() as patch:
        patch.setattr(singular, "is_dispersed", lambda *_: False)
        expected = [sw.distance(x, y, space=space).interval for x, y in clouds]
    assert [sw.distance(x, y, space=space).interval for x, y in clouds] == expected
    monkeypatch.delattr(singular, "_estimate_displacement")
    assert sw.distance(*clouds[-1], space=space).interval == expected[-1]


def test_loss_keeps_uniform_directions():
    case = get_case("city")
    directions = sw.draw_directions(3, space="sphere")
    expected = sw.distance(case.x, case.y, space="sphere", directions=directions).cost
    loss = sw.SlicedWassersteinLoss(space="sphere").eval()
    assert_allclose(loss(torch.tensor(case.x), torch.tensor(case.y)), expected, 1e-9)
