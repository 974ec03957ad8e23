"""Solvers that move points, on columns of very different scales."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.flows import FlowOptions, FlowProblem, FlowSolver
from slicewise.sliced.options import SlicedOptions
from slicewise.storage.model import deserialize_model
from slicewise.validation.measures import MeasureInput

SCALES = np.array([3e4, 12, 0.1])


@pytest.fixture
def clouds(rng):
    source = rng.normal(size=(150, 3))
    return source * SCALES, (rng.normal(size=(110, 3)) * [1, 2, 2] + 1) * SCALES


def assert_matches_moments(points, mean, deviation, tolerance=0.06):
    points = np.asarray(points)
    assert_allclose((points.mean(0) - mean) / deviation, 0, atol=tolerance)
    assert_allclose(points.std(0), deviation, rtol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adapt_matches_every_column_and_reports_original_units(clouds, dtype):
    x, y = (cloud.astype(dtype) for cloud in clouds)
    result = sw.adapt(x, y, n_projections=50)
    assert_matches_moments(result.points, y.mean(0), y.std(0))
    expected = sw.distance(result.points, y, n_projections=50).cost.item()
    assert result.values[-1].item() == pytest.approx(expected, 1e-3)


def test_adapt_model_moves_new_points_by_neighbors_in_every_column(rng, tmp_path):
    x, new_points = (rng.random((count, 2)) * [1e5, 1] for count in (300, 50))
    sw.adapt(x, x * [1, 3], n_projections=32).model.save(tmp_path / "model")
    adapted = sw.load_model(tmp_path / "model").transform(new_points).numpy()
    assert np.abs(adapted[:, 1] - 3 * new_points[:, 1]).mean() < 0.08


def test_adaptation_model_without_column_factors_loads(rng):
    x, y = rng.normal(size=(2, 10, 2))
    result = sw.adapt(x, y, steps=2, n_projections=4)
    model_dict = result.model.to_dict()
    del model_dict["column_factors"]
    assert_allclose(deserialize_model(model_dict).transform(x), result.points)


@pytest.mark.parametrize("recenter", [True, False])
def test_adapt_transform_is_rigid_and_keeps_small_columns(clouds, recenter):
    x, y = clouds[0] * [2, 1, 1], clouds[1]
    options = {"method": "transform", "recenter": recenter, "steps": 100, "n_projections": 50}
    result = sw.adapt(x, y, **options)
    points = result.points.numpy()
    assert_allclose((points.mean(0) - y.mean(0)) / y.std(0), 0, atol=0.3)
    assert (points.std(0) < 1.1 * np.maximum(x.std(0), y.std(0))).all()
    assert_allclose(torch.pdist(result.points), torch.pdist(torch.tensor(x)))
    assert_allclose(result.model.transform(x), result.points)


def test_adapt_keeps_constant_column(rng):
    x, y = (np.c_[rng.normal(size=(count, 2)) * 1e4, np.ones(count)] for count in (40, 30))
    assert_allclose(sw.adapt(x, y, n_projections=50).points[:, 2], 1, atol=0.01)


def test_one_outlier_does_not_set_the_scale_of_its_column(rng):
    x, y = rng.normal(size=(2, 300, 2)) * [1e4, 1]
    y[:, 1] *= 2
    y[0, 1] = 1e4
    adapted = sw.adapt(x, y, recenter=False, n_projections=50).points.numpy()
    assert_allclose(*(np.quantile(z[:, 1], [0.1, 0.9]) for z in (adapted, y)), rtol=0.1)


@pytest.mark.parametrize(
    "options",
    [{"steps": 40}, {"steps": 40, "p": 3}, {"scheme": "jko", "steps": 4, "tolerance": 0.01}],
)
def test_flow_matches_every_column_and_reports_original_units(clouds, options):
    x, y = clouds
    result = sw.flow(x, sw.SlicedWasserstein(y), n_projections=32, **options)
    assert_matches_moments(result.points, y.mean(0), y.std(0))
    expected = sw.distance(x, y, p=options.get("p", 2)).cost.item() / 2
    assert result.values[0].item() == pytest.approx(expected, 0.1)


def test_jko_reaches_the_minimum_of_a_potential_in_every_column(rng):
    term = sw.Potential(sw.Gaussian(SCALES, SCALES**2))
    result = sw.flow(rng.normal(size=(10, 3)), term, scheme="jko", steps=8, n_projections=15)
    assert_allclose(result.points.mean(0), SCALES, rtol=0.03)


def test_unbalanced_flow_matches_every_column(clouds):
    x, y = clouds
    term = sw.SlicedWasserstein(y, unbalanced=sw.Unbalanced(rho=1e11))
    assert_matches_moments(sw.flow(x, term, steps=20, n_projections=16).points, y.mean(0), y.std(0))


def test_neural_flow_matches_every_column(clouds):
    x, y = clouds
    options = {"parameterization": "neural", "steps": 2, "tolerance": 0.1, "n_projections": 16}
    model = sw.flow(x, sw.SlicedWasserstein(y), **options).model
    assert_matches_moments(model.sample(2000), y.mean(0), y.std(0), 0.15)


def test_barycenter_of_gaussian_samples_averages_their_deviations(clouds):
    x, y = clouds
    points = sw.barycenter([x, y], steps=40, n_projections=32).points
    assert_matches_moments(points, (x.mean(0) + y.mean(0)) / 2, (x.std(0) + y.std(0)) / 2)


def create_solver(x, y, allow_rescaling=None):
    options = SlicedOptions(space=sw.Euclidean(), p=3, n_projections=16)
    initial, terms = MeasureInput(x, None, "x", ""), [sw.SlicedWasserstein(y)]
    problem = FlowProblem(initial, terms, options, FlowOptions(steps=30))
    return FlowSolver(problem, allow_rescaling=allow_rescaling)


def test_rescaled_flow_resumes_bit_identically(clouds):
    state = None
    for step in range(31):
        state = create_solver(*clouds).compute_state(state, step, None)
    assert torch.equal(state.points, create_solver(*clouds).run_steps(None).state.points)


def test_checkpoint_without_rescaling_resumes(clouds):
    x, y = clouds
    state = create_solver(x, y, allow_rescaling=False).compute_state(None, 0, None)
    *_, last_report = create_solver(x, y).iterate_reports(state, 1, None)
    assert_matches_moments(last_report.state.points, y.mean(0), y.std(0))


def test_autoencoder_reconstructs_every_column(rng):
    x = rng.normal(size=(200, 3)) * SCALES
    options = {"latent_dim": 3, "latent_space": "euclidean", "learning_rate": 0.02}
    model = sw.autoencoder(x, hidden=[16], steps=150, **options).model
    assert ((model.decode(model.encode(x)).numpy() - x).std(0) < 0.3 * SCALES).all()


def test_prototypes_ignore_rounding_noise_in_constant_column(rng):
    x = np.c_[rng.normal(size=20), rng.choice([0.3, 0.1 + 0.2], 20)]
    model = sw.prototypes(x, x[:, 0] > 0, hidden=[4], steps=2).model
    assert_allclose(*model.encode([[1, 0.3], [1, 0.1 + 0.2]]), atol=1e-9)
