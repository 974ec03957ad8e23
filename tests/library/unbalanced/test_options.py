"""The forms of `rho`, and the default of `max_iterations`."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw

BALANCED = sw.Unbalanced(rho=math.inf)


@pytest.mark.parametrize("rho", [math.inf, (None, None), torch.tensor(math.inf)])
@pytest.mark.parametrize(
    ("method", "options"),
    [("usw", {}), ("suot", {}), ("usw", {"method": "exact"}), ("suot", {"space": "sphere"})],
)
def test_infinite_rho_gives_balanced_cost_times_mass(rng, rho, method, options):
    x, y = (rng.normal(size=(count, 3)) for count in (9, 7))
    x, y = (torch.tensor(z / np.linalg.norm(z, axis=1, keepdims=True)) for z in (x, y))
    weights = {"x_weights": 3 * rng.dirichlet(np.ones(9)), "y_weights": np.float32([3 / 7] * 7)}
    options = options | weights | {"n_projections": 8}
    result = sw.distance(x.requires_grad_(), y, unbalanced=sw.Unbalanced(method, rho), **options)
    expected = 3 * sw.distance(x, y, **options).cost
    assert (result.rho, result.converged) == ((None, None), True)
    assert result.cost.item() == pytest.approx(expected.item(), 1e-4)
    assert_allclose(*(torch.autograd.grad(c, x)[0] for c in (result.cost, expected)), atol=1e-3)


def test_infinite_rho_is_balanced_in_matrices_flows_and_barycenters(rng):
    clouds = rng.normal(size=(3, 8, 2))

    def compute_results(unbalanced):
        term = sw.SlicedWasserstein(clouds[1], unbalanced=unbalanced)
        return [
            sw.distance_matrix(clouds, unbalanced=unbalanced).distances,
            sw.flow(clouds[0], term, steps=3, step_size=0.5).points,
            sw.barycenter(clouds, unbalanced=unbalanced, steps=3).points,
            sw.barycenter(clouds, support=clouds[0], unbalanced=unbalanced, steps=3).weights,
        ]

    torch.testing.assert_close(compute_results(BALANCED), compute_results(None))


def test_infinite_rho_rejects_unequal_masses():
    with pytest.raises(sw.InputError, match=r"unbalanced\.rho .* masses of 1 and 3"):
        sw.distance([0, 1], [2, 3], x_weights=[1, 2], unbalanced=BALANCED)
    with pytest.raises(sw.InputError, match=r"unbalanced\.rho .* masses of 2 and 3"):
        sw.barycenter([[0, 1], [2, 3]], measure_weights=[[1, 1], [1, 2]], unbalanced=BALANCED)


@pytest.mark.parametrize(
    "rho", [torch.tensor(0.5), np.array(0.5), torch.tensor([0.5, 0.5]), [torch.tensor(0.5), 0.5]]
)
def test_array_rho_matches_closed_form(rho):
    result = sw.distance([0], [1], unbalanced=sw.Unbalanced(rho=rho))
    assert result.cost.item() == pytest.approx(1 - math.exp(-1), 1e-4)


def test_rho_that_requires_grad_is_rejected():
    with pytest.raises(sw.InputError, match=r"rho\.detach"):
        sw.distance([0], [1], unbalanced=sw.Unbalanced(rho=torch.ones((), requires_grad=True)))


@pytest.mark.parametrize(("max_iterations", "expected"), [(None, 20), (3, 3), (60, 60)])
def test_flow_honors_max_iterations(rng, max_iterations, expected):
    x, y = rng.normal(size=(2, 40, 2))
    options = {"directions": rng.normal(size=(16, 2))}
    solver_options = {"rho": 0.002, "tolerance": 1e-7}
    term = sw.SlicedWasserstein(
        y, unbalanced=sw.Unbalanced(**solver_options, max_iterations=max_iterations)
    )
    unbalanced = sw.Unbalanced(**solver_options, max_iterations=expected)
    result = sw.distance(x, y, unbalanced=unbalanced, **options)
    assert result.iterations >= min(expected, 21)
    value = sw.flow(x, term, steps=1, step_size=0.1, **options).values[0]
    assert 2 * value.item() == pytest.approx(result.cost.item(), 1e-9)
