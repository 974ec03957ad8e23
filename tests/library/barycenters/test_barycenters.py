"""Barycenters, compared with convex solvers and closed forms."""

import cvxpy as cp
import numpy as np
import ot
import pytest
import torch

import slicewise as sw
from tests.support.geometries import GEOMETRIES
from tests.support.oracles import compute_slice_costs


def solve_convex_barycenter(cost_matrices, weights, input_weights, rho):
    """Solve the fixed-support problem as a convex program, with a plan per input and slice."""
    barycenter, cost, constraints = cp.Variable(cost_matrices[0].shape[2], nonneg=True), 0, []
    for slice_costs, point_weights, input_weight in zip(
        cost_matrices, weights, input_weights, strict=True
    ):
        marginals = [point_weights, barycenter]
        for axis, penalty in enumerate(rho):
            if penalty is not None:
                relaxed_marginal = cp.Variable(slice_costs.shape[1 + axis], nonneg=True)
                cost += (
                    input_weight * penalty * cp.sum(cp.kl_div(relaxed_marginal, marginals[axis]))
                )
                marginals[axis] = relaxed_marginal
        for cost_matrix in slice_costs:
            plan = cp.Variable(cost_matrix.shape, nonneg=True)
            cost += input_weight / len(slice_costs) * cp.sum(cp.multiply(plan, cost_matrix))
            constraints += [cp.sum(plan, 1) == marginals[0], cp.sum(plan, 0) == marginals[1]]
    return cp.Problem(cp.Minimize(cost), constraints).solve("CLARABEL"), barycenter.value.sum()


@pytest.mark.parametrize("name", ["euclidean", "sphere", "poincare"])
@pytest.mark.parametrize("rho", [(None, None), (1, 1), (0.3, None), (None, 0.5), (0.5, 30)])
def test_fixed_support_barycenter_matches_convex_solver(rng, name, rho):
    geometry, input_weights, is_balanced = (
        GEOMETRIES[name],
        np.array([0.2, 0.3, 0.5]),
        rho == (None, None),
    )
    clouds, support = (
        [geometry.sample_points(rng, n) for n in (5, 7, 4)],
        geometry.sample_points(rng, 12),
    )
    weights = [
        rng.dirichlet(np.ones(len(x))) * (1 if is_balanced else k + 1) for k, x in enumerate(clouds)
    ]
    directions = sw.project(support, space=geometry.space, n_projections=8).directions
    cost_matrices = [compute_slice_costs(x, support, geometry.space, directions, 2) for x in clouds]
    expected_value, expected_mass = solve_convex_barycenter(
        cost_matrices, weights, input_weights, rho
    )
    options = {
        "space": geometry.space,
        "directions": directions,
        "unbalanced": None if is_balanced else sw.Unbalanced(rho=rho),
    }
    result = sw.barycenter(
        clouds, measure_weights=weights, weights=input_weights, support=support, **options
    )
    costs = sw.distance_matrix(
        clouds, [support], x_weights=weights, y_weights=[result.weights], **options
    )
    assert (
        expected_value * (1 - 1e-3)
        <= input_weights @ costs.distances.numpy()[:, 0] ** 2
        <= result.values[-1] * 1.0002
    )
    assert result.values[-1] == pytest.approx(expected_value, 0.01)
    assert result.weights.sum() == pytest.approx(expected_mass, 0.02)


@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_barycenter_on_line_matches_linear_program(rng, p):
    nodes, histograms = rng.permutation(15) / 3, rng.dirichlet(np.ones(15) / 3, 3)
    input_weights, costs = np.array([0.2, 0.35, 0.45]), np.abs(nodes[:, None] - nodes) ** p
    lp_weights = ot.lp.barycenter(histograms.T, costs, input_weights)
    expected = sum(
        input_weight * ot.emd2(histogram, lp_weights / lp_weights.sum(), costs)
        for input_weight, histogram in zip(input_weights, histograms, strict=True)
    )
    measures = sw.SharedSupport(nodes, histograms)
    fixed_result, free_result = (
        sw.barycenter(measures, weights=input_weights, support=support, p=p)
        for support in (nodes, None)
    )
    assert fixed_result.values.tolist() == pytest.approx([expected], 1e-5)
    assert free_result.values[0] <= fixed_result.values[0] + 1e-12
    for result in (fixed_result, free_result):
        distances = sw.distance_matrix(
            measures, [result.points], y_weights=[result.weights], p=p
        ).distances
        assert input_weights @ distances.numpy()[:, 0] ** p == pytest.approx(
            result.values[0].item()
        )


def test_barycenter_on_line_averages_quantiles():
    result = sw.barycenter([[3, 0, 1], [6, 5]])
    assert result.points.flatten().tolist() == [2.5, 3, 3.5, 4.5]
    assert result.weights.tolist() == pytest.approx([1 / 3, 1 / 6, 1 / 6, 1 / 3])
    assert sw.barycenter([[3, 0, 1], [6, 5]], n_points=1).points.item() == pytest.approx(41 / 12)


def test_free_support_barycenter_interpolates_scale_and_shift(rng):
    x = rng.exponential(size=(100, 3))
    result = sw.barycenter([x, 3 * x[::-1] + 8], weights=[3, 1])
    assert sw.distance(result.points, 1.5 * x + 2).distance < 0.02


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_free_support_barycenter_has_lower_cost_than_every_input(geometry, rng):
    clouds, options = [geometry.sample_points(rng, 8) for _ in range(3)], {"space": geometry.space}
    result = sw.barycenter(clouds, steps=30, n_projections=64, **options)
    costs = (sw.distance_matrix([result.points, *clouds], clouds, **options).distances ** 2).mean(1)
    assert costs[0] < 0.9 * costs[1:].min()


@pytest.mark.parametrize("method", ["usw", "suot"])
def test_unbalanced_free_support_barycenter_ignores_outliers(rng, method):
    x = rng.normal(size=(40, 2))
    clouds, options = [x, np.vstack([x + 1, [[60, 60]] * 8])], sw.Unbalanced(method, (5, None))
    result = sw.barycenter(clouds, unbalanced=options, n_points=40, steps=30, n_projections=32)
    assert result.points.mean(0).numpy() == pytest.approx(x.mean(0) + 0.5, abs=0.15)


@pytest.mark.parametrize("is_balanced", [True, False])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_barycenter_of_shifted_gaussians_on_grid_is_centered_between_them(is_balanced, scale):
    unbalanced = None if is_balanced else sw.Unbalanced(rho=(1e3 * scale**2, None))
    nodes = torch.cartesian_prod(*[torch.arange(24.0)] * 2).double()
    histograms = [
        (-(nodes - torch.tensor(center)).square().sum(1) / 8).softmax(0)
        for center in ([8, 9], [16, 13], [12, 11])
    ]
    measures = sw.SharedSupport(nodes * scale, torch.stack(histograms[:2]))
    result = sw.barycenter(measures, unbalanced=unbalanced, n_projections=32, steps=200)
    assert (result.weights / result.weights.sum() - histograms[2]).abs().sum() < 0.05


def test_default_rho_gives_single_mode_between_shifted_modes():
    nodes = torch.arange(60.0).double()
    histograms = torch.stack(
        [height * (-((nodes - center) ** 2) / 18).exp() for center, height in ((20, 1), (40, 2))]
    )
    result = sw.barycenter(sw.SharedSupport(nodes, histograms), unbalanced=sw.Unbalanced())
    assert result.weights[24:37].sum() > 0.9 * result.weights.sum()


@pytest.mark.parametrize(
    ("options", "field", "message"),
    [
        ({"weights": [1]}, "weights", "each of 2 measures"),
        ({"weights": [0, 0]}, "weights", "all zero"),
        ({"support": [[0, 0]], "n_points": 2}, "n_points", "not both"),
        ({"support": [0, 1]}, "support", "dimension"),
        (
            {"support": [[0, 0]], "unbalanced": sw.Unbalanced("suot")},
            "unbalanced.method",
            "free points",
        ),
        ({"measure_weights": [[0], [1]]}, "measure_weights[0]", "all zero"),
    ],
)
def test_barycenter_rejects_invalid_input(options, field, message):
    with pytest.raises(sw.InputError, match=message) as error_info:
        sw.barycenter([[[0, 0]], [[1, 1]]], **options)
    assert error_info.value.field == field
