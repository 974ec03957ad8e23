"""Flows on particles."""

from dataclasses import replace

import numpy as np
import ot
import pytest
import torch
from scipy.spatial.distance import cdist

import slicewise as sw
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces.directions import _DIRECTION_CACHE
from slicewise.validation.measures import MeasureInput, validate_measures
from tests.support.geometries import GEOMETRIES

parametrize_spaces = pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)


def test_descent_step_matches_pot_gradient_divided_by_weights(rng, backend):
    x, y, a = rng.normal(size=(9, 3)), rng.normal(size=(7, 3)), rng.dirichlet(np.ones(9))
    directions, variables = (
        sw.draw_directions(3, n_projections=20),
        torch.tensor(x, requires_grad=True),
    )
    half_cost = (
        ot.sliced_wasserstein_distance(
            variables, torch.tensor(y), torch.tensor(a), projections=directions.T
        )
        ** 2
        / 2
    )
    half_cost.backward()
    term = sw.SlicedWasserstein(y, weight=3)
    result = sw.flow(x, term, weights=a, directions=directions, steps=1, step_size=0.1)
    assert result.values[0] == pytest.approx(3 * half_cost.item())
    assert result.points.numpy() == pytest.approx(x - 0.3 * variables.grad.numpy() / a[:, None])


def test_exact_flow_moves_each_point_toward_its_matched_target(rng):
    x, y = rng.normal(size=(2, 12, 2))
    matched_targets = y[ot.emd([], [], cdist(x, y) ** 2).argmax(1)]
    result = sw.flow(x, sw.Wasserstein(y), steps=5, step_size=0.2)
    assert result.points.numpy() == pytest.approx(matched_targets + 0.8**5 * (x - matched_targets))


@pytest.mark.parametrize(("a", "b"), [(4, 2), (2, 0), (2.5, -0.7), (1, 0.5)])
def test_interaction_energy_and_gradient_match_closed_form(rng, backend, a, b):
    x, weights = rng.normal(size=(13, 3)), rng.dirichlet(np.ones(13))
    r, off_diagonal = cdist(x, x) + np.eye(13), 1 - np.eye(13)
    energy = (r**a / a - (r**b / b if b else np.log(r))) * off_diagonal
    force = np.einsum("j,ij,ijk->ik", weights, r ** (a - 2) - r ** (b - 2), x[:, None] - x)
    result = sw.flow(x, sw.Interaction(a, b), weights=weights, steps=1, step_size=0.01)
    assert result.values[0] == pytest.approx(weights @ energy @ weights / 2)
    assert result.points.numpy() == pytest.approx(x - 0.01 * force)


@parametrize_spaces
def test_descent_step_follows_geodesic(geometry, rng):
    """The gradient of d² / 2 has norm d, and is tangent to the geodesic."""
    x, y = geometry.sample_points(rng, 1), geometry.sample_points(rng, 1)
    time_scale = (2 * np.pi) ** 2 if geometry.space.kind == "sphere" else 1
    result = sw.flow(
        x, sw.Wasserstein(y), space=geometry.space, steps=1, step_size=0.3 * time_scale
    )
    endpoint, total_distance = result.points[0].numpy(), geometry.compute_distance(x[0], y[0])
    assert geometry.compute_distance(x[0], endpoint) == pytest.approx(0.3 * total_distance)
    assert geometry.compute_distance(endpoint, y[0]) == pytest.approx(0.7 * total_distance)


@parametrize_spaces
@pytest.mark.parametrize(("scheme", "steps"), [("descent", 60), ("jko", 4)])
def test_particles_approach_target_with_default_step_size(geometry, rng, scheme, steps):
    x, y = geometry.sample_points(rng, 6), geometry.sample_points(rng, 6)
    options = {"space": geometry.space, "n_projections": 64}
    result = sw.flow(x, sw.SlicedWasserstein(y), scheme=scheme, steps=steps, **options)
    initial_distance, final_distance = (
        sw.distance(z, y, **options).distance for z in (x, result.points)
    )
    assert final_distance < 0.5 * initial_distance


@parametrize_spaces
def test_langevin_samples_potential_with_default_step_size(geometry, rng):
    space, (initial_point, mean) = geometry.space, geometry.sample_points(rng, 2)
    distribution = sw.WrappedNormal(mean, 0.3)
    terms = [sw.Potential(distribution), sw.Entropy()]
    points = sw.flow(np.stack([initial_point] * 300), terms, space=space, steps=150).points
    tangents = space.log_to_frame(torch.tensor(mean[None]), points)[0]
    assert tangents.mean(0).abs().max() < 0.12
    assert tangents.var(0).mean() == pytest.approx(0.3, 0.15)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e7)])
@pytest.mark.parametrize("scheme", ["descent", "jko"])
@pytest.mark.parametrize("p", [1, 2, 3])
def test_default_step_size_adapts_to_target_scale(rng, scale, offset, scheme, p):
    x, y = rng.normal(size=(30, 2)), rng.random((30, 2)) + 4
    term = sw.SlicedWasserstein(y * scale + offset)
    steps = 60 if scheme == "descent" else 6
    result = sw.flow(x * scale + offset, term, scheme=scheme, p=p, steps=steps, n_projections=32)
    assert sw.distance((result.points - offset) / scale, y).distance < 0.05


@pytest.mark.parametrize("deviations", [[1e-6, 1e-6], [1e6, 1e6], [1e-4, 1e4]])
def test_default_step_size_adapts_to_potential_scales(deviations):
    covariance = np.outer(deviations, deviations) * [[1, 0.99], [0.99, 1]]
    terms = [sw.Potential(sw.Gaussian([5, -5], covariance)), sw.Entropy()]
    x = sw.flow(sw.Gaussian([0, 0]), terms, n_points=10_000, steps=200).points.numpy()
    assert (x.mean(0) - [5, -5]) / deviations == pytest.approx([0, 0], abs=0.05)
    assert np.cov(x.T) / covariance == pytest.approx(np.ones((2, 2)), 0.05)


def test_langevin_samples_uniform_box():
    terms = [sw.Potential(sw.Uniform([0, 10], [1, 30])), sw.Entropy()]
    x = sw.flow(sw.Gaussian([0, 0]), terms).points.numpy()
    assert (
        pytest.approx(np.tile([0.1, 0.5, 0.9], (2, 1)), abs=0.05)
        == np.quantile((x - [0, 10]) / [1, 20], [0.1, 0.5, 0.9], axis=0).T
    )


def test_entropy_weight_sets_noise_variance():
    result = sw.flow(np.zeros(20_000), sw.Entropy(weight=3), steps=4, step_size=0.25)
    assert result.points.shape == (20_000,)
    assert result.points.var() == pytest.approx(6, 0.03)


def test_sliced_flow_with_entropy_converges_to_closed_form_deviation():
    """On the line, ½ (σ - 1)² - λ log σ has its minimum at σ (σ - 1) = λ."""
    terms = [sw.SlicedWasserstein(sw.Gaussian(3)), sw.Entropy(weight=2)]
    x = sw.flow(sw.Gaussian(0), terms, n_points=5000, steps=400).points
    assert (x.mean(), x.std()) == pytest.approx((3, 2), 0.04)


@pytest.mark.parametrize("d", [1, 2, 7])
def test_jko_moves_mean_at_wasserstein_flow_rate(rng, d):
    x = rng.normal(size=(100, d))
    term = sw.Potential(sw.Gaussian([4] * d))
    result = sw.flow(x, term, scheme="jko", steps=5, step_size=0.2, n_projections=70)
    assert result.points.mean(0).numpy() == pytest.approx(4 + (x.mean(0) - 4) / 1.2**5, 0.01)
    assert (result.values.diff() < 0).all()


def test_flow_minimizes_user_functions(rng):
    def compute_moment_penalty(points, weights):
        return (weights @ points.square().sum(1) - 9) ** 2

    result = sw.flow(
        rng.normal(size=(20, 2)), [compute_moment_penalty, lambda x: (x.mean(0) - 1).square().sum()]
    )
    assert result.points.mean(0).numpy() == pytest.approx([1, 1], 1e-4)
    assert result.points.square().sum(1).mean() == pytest.approx(9, 1e-4)


def test_flow_accepts_float32_module():
    layer = torch.nn.Linear(2, 1)
    result = sw.flow(torch.eye(2), lambda x: layer(x).square().mean())
    assert layer(result.points).abs().max() < 1e-4


def test_flow_returns_snapshots_and_preserves_precision(rng):
    x, y = rng.normal(size=(2, 8, 2)).astype(np.float32)
    weights = [0, *[1] * 7]
    result = sw.flow(x, sw.SlicedWasserstein(y), weights=weights, steps=7, snapshot_every=3)
    assert [snapshot.step for snapshot in result.snapshots] == [0, 3, 6, 7]
    assert [snapshot.value for snapshot in result.snapshots] == result.values[[0, 3, 6, 7]].tolist()
    assert torch.equal(result.snapshots[-1].points, result.points)
    assert (result.points.dtype, result.points[0].tolist()) == (torch.float32, x[0].tolist())


def test_flow_preserves_direction_cache_and_global_rng():
    cache_size, rng_state = len(_DIRECTION_CACHE), torch.get_rng_state()
    term = sw.SlicedWasserstein(sw.Gaussian([1, 1]))
    sw.flow(sw.Gaussian([0, 0]), term, steps=1, parameterization="neural", n_projections=8)
    assert len(_DIRECTION_CACHE) == cache_size
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["euclidean", "circle", "sphere", "poincare", "affine-invariant"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_cached_target_slices_give_bit_identical_results(rng, name, is_weighted):
    """A resumed run has an empty cache, and must give the same result."""
    geometry = GEOMETRIES[name]
    options = SlicedOptions(
        space=geometry.space,
        n_projections=20,
        seed=0,
        sampling="random",
        directions=None,
        precision=None,
    )
    x, y, other_x = (
        validate_measures(
            [
                MeasureInput(
                    geometry.sample_points(rng, n), rng.random(n) if is_weighted else None, "", ""
                )
            ],
            options.space,
            None,
        )
        for n in (30, 41, 30)
    )

    def compute_cost_and_gradient(estimator, step):
        measure = replace(other_x, points=other_x.points.clone().requires_grad_())
        cost = estimator.compute_cost(measure, estimator.resample_directions(step), None)
        return cost.item(), torch.autograd.grad(cost, measure.points)[0].tolist()

    cached_estimator = SlicedEstimator(x, y, options, compute_intervals=False)
    for step in (0, 0, 0, 1, 1, 1):
        cached_estimator.compute_cost(x, cached_estimator.resample_directions(step), None)
        assert compute_cost_and_gradient(cached_estimator, step) == compute_cost_and_gradient(
            SlicedEstimator(x, y, options, compute_intervals=False), step
        )


@pytest.mark.parametrize("projection", ["geodesic", "horospherical"])
def test_descent_reaches_target_near_boundary_of_poincare_disk(projection):
    space, parameters = sw.Poincare(projection), (([0, 0], 1), ([0.73, 0.67], 0.1))
    x, y = (sw.sample(sw.WrappedNormal(*args), 100, space=space).points for args in parameters)
    moved_points = sw.flow(x, sw.SlicedWasserstein(y), space=space, steps=100).points
    initial_distance, final_distance = (
        sw.distance(z, y, space=space, method="exact").distance for z in (x, moved_points)
    )
    assert initial_distance > 5
    assert final_distance < 0.2
