import numpy as np
import pytest
import torch

import slicewise as sw
from tests.library.unbalanced.test_values import (
    compute_distance,
    parametrize_solvers,
    parametrize_spaces,
)
from tests.support.geometries import GEOMETRIES

TIGHT_OPTIONS = {"tolerance": 1e-10}


@parametrize_spaces
@parametrize_solvers
@pytest.mark.parametrize("rho", [(0.3, 0.6), (None, 1)])
def test_gradients_match_finite_differences(geometry, rng, solver, rho):
    space = geometry.space
    x, y = (torch.tensor(geometry.sample_points(rng, n), requires_grad=True) for n in (5, 4))
    a, b = (torch.tensor(rng.uniform(0.2, 1, n), requires_grad=True) for n in (5, 4))
    size = space.get_dimension(x.shape[1:])
    tangents = [torch.tensor(rng.normal(size=shape)) for shape in ((5, size), (4, size), 5, 4)]

    def compute_cost(t):
        u, v = (space.exp_from_frame(z, t[k] * tangents[k]) for k, z in enumerate((x, y)))
        masses = {"a": a + t[2] * tangents[2], "b": b + t[3] * tangents[3]}
        return compute_distance(
            u,
            v,
            solver,
            rho=rho,
            solver_options=TIGHT_OPTIONS,
            space=space,
            n_projections=4,
            **masses,
        ).cost

    (actual,) = torch.autograd.grad(compute_cost(t := torch.zeros(4).double().requires_grad_()), t)
    with torch.no_grad():
        expected = [
            (compute_cost(step) - compute_cost(-step)).item() / 2e-4
            for step in 1e-4 * torch.eye(4).double()
        ]
    assert actual.tolist() == pytest.approx(expected, rel=5e-3, abs=2e-4)


@parametrize_solvers
def test_weight_gradient_matches_balanced_at_large_rho(rng, solver):
    x, y = rng.normal(size=(2, 7, 2))
    weights = torch.tensor(rng.dirichlet(np.ones(7)), requires_grad=True)
    (actual,) = torch.autograd.grad(
        compute_distance(x, y, solver, a=weights / weights.sum(), rho=1e7).cost, weights
    )
    method = "exact" if solver == "exact" else "sliced"
    (expected,) = torch.autograd.grad(
        sw.distance(x, y, x_weights=weights, method=method).cost, weights
    )
    assert actual.numpy() == pytest.approx(expected.numpy(), abs=1e-4)


def test_matrix_gradient_matches_pair_gradient(rng):
    clouds = torch.tensor(rng.normal(size=(3, 6, 2)), requires_grad=True)
    matrix = sw.distance_matrix(clouds, unbalanced=sw.Unbalanced(rho=1)).distances
    (actual,) = torch.autograd.grad(matrix[2, 0], clouds)
    (expected,) = torch.autograd.grad(
        compute_distance(clouds[0], clouds[2], rho=1).distance, clouds
    )
    assert actual.numpy() == pytest.approx(expected.numpy())


@pytest.mark.parametrize("name", ["euclidean", "poincare"])
@pytest.mark.parametrize(
    ("term", "method"),
    [(sw.SlicedWasserstein, "usw"), (sw.SlicedWasserstein, "suot"), (sw.Wasserstein, "usw")],
)
def test_unbalanced_flow_ignores_target_outliers(rng, name, term, method):
    space, (x, y) = GEOMETRIES[name].space, 0.03 * rng.normal(size=(2, 30, 2))
    y = np.vstack([y + 0.1, [[0.7, -0.7]] * 6])
    options = {"space": space, "steps": 40, "n_projections": 32}
    unbalanced_points = sw.flow(
        x, term(y, unbalanced=sw.Unbalanced(method, (None, 0.02))), **options
    ).points
    balanced_points = sw.flow(x, term(y), **options).points
    assert (
        (unbalanced_points - 0.1).norm(dim=1).max()
        < 0.25
        < (balanced_points - 0.1).norm(dim=1).max()
    )
    assert unbalanced_points.mean(0).numpy() == pytest.approx([0.1, 0.1], abs=0.03)
