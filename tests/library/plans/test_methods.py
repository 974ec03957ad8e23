import numpy as np
import ot
import pytest
import torch

import slicewise as sw
from tests.support.geometries import GEOMETRIES
from tests.support.oracles import compute_slice_costs


def to_dense_matrix(result, shape):
    matrix = np.zeros(shape)
    matrix[result.rows, result.columns] = result.mass
    return matrix


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
@pytest.mark.parametrize("method", ["best", "expected", "exact"])
def test_plan_matches_linear_programs_on_slices(geometry, rng, method):
    space, (x, y) = geometry.space, (geometry.sample_points(rng, n) for n in (9, 7))
    a, b, directions = rng.dirichlet(np.ones(9)), np.append(0, rng.dirichlet(np.ones(6))), None
    costs = np.array([[geometry.compute_distance(u, v) ** 2.5 for v in y] for u in x])
    if method != "exact" and space.kind != "circle":
        directions = sw.project(x, space=space, n_projections=11).directions
    cost_matrices = (
        [costs] if method == "exact" else compute_slice_costs(x, y, space, directions, 2.5)
    )
    plans = [ot.emd(a, b, np.ascontiguousarray(matrix)) for matrix in cost_matrices]
    expected = (
        np.mean(plans, 0) if method == "expected" else min(plans, key=lambda t: np.vdot(t, costs))
    )
    result = sw.plan(
        x, y, x_weights=7 * a, y_weights=b, method=method, space=space, p=2.5, directions=directions
    )
    assert to_dense_matrix(result, (9, 7)) == pytest.approx(expected, abs=1e-7)
    assert to_dense_matrix(result, (9, 7)).sum(0) == pytest.approx(b, abs=1e-14)
    assert to_dense_matrix(result, (9, 7)).sum(1) == pytest.approx(a, abs=1e-14)
    assert result.cost.item() == pytest.approx(np.vdot(expected, costs), 1e-6)
    assert (result.mass > 0).all()


@pytest.mark.parametrize("space", ["euclidean", "sphere"])
def test_plan_recovers_permutation_of_shuffled_points(rng, space):
    x, order = GEOMETRIES[space].sample_points(rng, 3000), rng.permutation(3000)
    result = sw.plan(x[order], x, space=space, method="expected", n_projections=20)
    assert (result.columns.tolist(), result.cost) == (order.tolist(), 0)


def test_plan_cost_gradient_matches_closed_form(rng):
    x, y = torch.tensor(rng.normal(size=(6, 2)), requires_grad=True), rng.normal(size=(6, 2))
    result = sw.plan(x, y)
    result.cost.backward()
    assert x.grad.numpy() == pytest.approx((x.detach().numpy() - y[result.columns]) / 3)
