"""SW-JKO on a grid and on a neural generator."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import stats

import slicewise as sw
from tests.support.geometries import GEOMETRIES


def run_grid_flow(initial, functional, bounds, resolution, **options):
    grid = sw.Grid(bounds, resolution)
    return sw.flow(initial, functional, parameterization="grid", grid=grid, **options)


def run_neural_flow(initial, functional, **options):
    return sw.flow(initial, functional, parameterization="neural", n_projections=32, **options)


@pytest.mark.parametrize(("d", "step_size"), [(1, 0.005), (1, 0.2), (2, 0.005), (2, 0.2)])
def test_grid_flow_moves_mean_at_exact_rate_even_below_cell_size(d, step_size):
    initial, term = sw.Gaussian([-2] * d, 0.1), sw.Potential(sw.Gaussian([2] * d))
    result = run_grid_flow(initial, term, [-4, 4], 40, steps=5, step_size=step_size)
    displacement = (result.weights @ result.points + 2).numpy()
    assert displacement == pytest.approx(4 - 4 / (1 + step_size) ** 5, 0.05)


def test_grid_heat_flow_increases_variance_at_exact_rate():
    result = run_grid_flow(
        sw.Gaussian(0, 0.25), sw.Entropy(), [-6, 6], 200, steps=25, step_size=0.02
    )
    assert result.weights @ result.points[:, 0] ** 2 == pytest.approx(1.25, 0.03)
    assert result.values[0] == pytest.approx(-stats.norm(0, 0.5).entropy())


def test_grid_flow_converges_to_gibbs_distribution():
    terms = [sw.Potential(sw.Gaussian([1, 0], [0.5, 2])), sw.Entropy()]
    result = run_grid_flow([[-2, 1], [0.3, 0.3]], terms, [[-3, 4], [-6, 6]], [20, 30], steps=12)
    expected = stats.multivariate_normal([1, 0], [0.5, 2]).pdf(result.points.numpy())
    assert np.abs(result.weights.numpy() - expected / expected.sum()).sum() < 0.02


def test_grid_interaction_energy_matches_particle_sum(rng):
    term = sw.Interaction(3, 0.5)
    result = run_grid_flow(
        rng.random((9, 2)), term, [[0, 1], [0, 2]], [5, 8], steps=1, step_size=0.1
    )
    particle_result = sw.flow(result.points, term, weights=result.weights, steps=1)
    assert result.values[-1] == pytest.approx(particle_result.values[0].item())


def test_grid_flow_converges_to_target_sample(rng):
    y = rng.normal([1, -1], [0.5, 1], (300, 2))
    result = run_grid_flow(sw.Gaussian([0, 0]), sw.SlicedWasserstein(y), [-4, 4], 25, steps=8)
    assert sw.distance(result.points, y, x_weights=result.weights).distance < 0.1


@pytest.mark.parametrize("scale", [1e-5, 1e5])
@pytest.mark.slow
def test_neural_flow_converges_to_gaussian_of_any_scale(scale):
    distribution = stats.multivariate_normal([3 * scale, 0], np.array([[2, 1], [1, 1]]) * scale**2)
    result = run_neural_flow(
        sw.Gaussian([0, 0]),
        [sw.Potential(sw.Gaussian(distribution.mean, distribution.cov)), sw.Entropy()],
    )
    x = result.model.sample(2000, seed=5)
    assert (result.model.log_density(x).numpy() - distribution.logpdf(x)).std() < 0.15
    assert result.values[-1] == pytest.approx(0, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("d", [1, 2])
def test_neural_flow_learns_normalized_bimodal_density(d):
    distribution = sw.Mixture(
        [sw.Gaussian([offset] + [0] * (d - 1), 0.3) for offset in (-1.5, 1.5)]
    )
    result = run_neural_flow(
        sw.Gaussian([0] * d, 2), [sw.Potential(distribution), sw.Entropy()], steps=12
    )
    assert result.values[-1] < 0.15  # the best Gaussian has 0.68
    nodes = torch.cartesian_prod(*[torch.arange(-7, 7, 0.05).double()] * d)
    assert result.model.log_density(nodes).exp().sum() * 0.05**d == pytest.approx(1, 0.01)


def test_neural_flow_fits_initial_sample(rng):
    x = rng.exponential(size=(2000, 2))
    result = run_neural_flow(x, sw.SlicedWasserstein(x), steps=1, snapshot_every=1, n_points=5000)
    normal_sample = sw.sample(sw.Gaussian(x.mean(0), np.cov(x.T)), 5000).points
    assert (
        sw.distance(result.snapshots[0].points, x).distance
        < sw.distance(normal_sample, x).distance / 3
    )


@pytest.mark.parametrize("name", ["poincare", "lorentz", "log-euclidean"])
def test_neural_flow_converges_in_curved_space(rng, name):
    space, (initial, mean) = GEOMETRIES[name].space, GEOMETRIES[name].sample_points(rng, 2)
    terms = [sw.Potential(sw.WrappedNormal(mean, 0.02)), sw.Entropy()]
    result = run_neural_flow(sw.WrappedNormal(initial, 0.02), terms, space=space, steps=4)
    assert result.values[0] > 5
    assert -0.02 < result.values[-1] < 0.1


def test_neural_model_sampling_is_thread_safe():
    terms = [sw.Potential(sw.Gaussian([1, 1])), sw.Entropy()]
    model = sw.flow(sw.Gaussian([0, 0]), terms, parameterization="neural", steps=1).model
    expected = model.sample(300)
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(expected, actual) for actual in pool.map(model.sample, [300] * 60))
