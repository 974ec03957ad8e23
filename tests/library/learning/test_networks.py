"""Density estimation, autoencoders and prototype classifiers."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw

GLOBE = sw.Sphere("lat_lon")
DENSITY_OPTIONS = {"n_layers": 3, "batch_size": 128, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def density_result():
    distribution = sw.VonMisesFisher([60, 170], 10)
    return sw.density(
        sw.sample(distribution, 600, space=GLOBE).points,
        space=GLOBE,
        sliced_steps=40,
        steps=80,
        **DENSITY_OPTIONS,
    )


def test_both_density_stages_approach_true_distribution(density_result):
    entropy = 1 + np.log(2 * np.pi / 10)
    test_points = sw.sample(sw.VonMisesFisher([60, 170], 10), 2000, space=GLOBE, seed=1).points
    assert entropy - 0.1 < -density_result.model.log_density(test_points).mean() < entropy + 0.3
    assert density_result.nll <= density_result.sliced_nll < np.log(4 * np.pi) - 0.2


def test_density_integrates_to_one_and_matches_its_samples(density_result):
    heights, weights = np.polynomial.legendre.leggauss(150)
    grid = np.stack(
        np.meshgrid(np.degrees(np.arcsin(heights)), np.arange(300) * 1.2 - 180), -1
    ).reshape(-1, 2)
    masses = (
        density_result.model.log_density(grid).exp()
        * torch.tensor(weights).repeat(300)
        * 2
        * np.pi
        / 300
    )
    assert masses.sum() == pytest.approx(1, abs=2e-3)
    sample = GLOBE.compute_features(density_result.model.sample(20_000))
    assert_allclose(sample.mean(0), masses @ GLOBE.compute_features(torch.tensor(grid)), atol=0.01)


@pytest.mark.parametrize("size", [2, 5])
def test_density_integrates_to_one_in_other_dimensions(size):
    x = sw.sample(sw.VonMisesFisher(np.eye(size)[0], 3), 300).points
    model = sw.density(x, sliced_steps=0, steps=30, **DENSITY_OPTIONS).model
    uniform = sw.sample(sw.Uniform(dimension=size), 30_000, space="sphere").points
    area = {2: 2 * np.pi, 5: 8 * np.pi**2 / 3}[size]
    assert model.log_density(uniform).exp().mean() * area == pytest.approx(1, abs=0.05)
    assert model.log_density(x).mean() > 0.3 - np.log(area)


@pytest.mark.parametrize("latent_space", ["sphere", "euclidean"])
def test_autoencoder_reconstructs_plane_and_matches_prior(rng, latent_space):
    x = (rng.normal(size=(500, 2)) @ rng.normal(size=(2, 12)) * 1e4 + 1e6).reshape(-1, 3, 4)
    options = {"hidden": [32], "steps": 250, "batch_size": 100, "learning_rate": 0.02}
    result = sw.autoencoder(
        x, latent_dim=3 - (latent_space != "sphere"), latent_space=latent_space, **options
    )
    reconstruction = result.model.decode(codes := result.model.encode(x))
    assert (
        max(result.reconstruction_error, ((reconstruction.numpy() - x) ** 2).mean())
        < 0.1 * x.var(0).mean()
    )
    if latent_space == "sphere":
        assert sw.distance(codes, "uniform", space="sphere").distance < 0.03
    else:
        assert sw.distance(codes, rng.normal(size=(2000, 2))).distance < 0.25
    assert (
        sw.distance(result.model.sample(500).flatten(1), x.reshape(-1, 12)).distance < 0.4 * x.std()
    )


@pytest.mark.parametrize(
    ("regularizer", "dimension"), [("geodesic", 2), ("horospherical", 3), ("penalty", 2)]
)
def test_prototypes_classify_columns_of_any_scale(rng, regularizer, dimension):
    class_indices = rng.integers(0, 3, 300)
    x = (6 * np.eye(3)[class_indices] + rng.normal(size=(300, 3))) * [1e-4, 1, 1e4]
    labels = np.array(["a", "b", "c"])[class_indices]
    options = {"hidden": [16], "steps": 60, "learning_rate": 0.02}
    result = sw.prototypes(
        x[:200], labels[:200], regularizer=regularizer, dimension=dimension, **options
    )
    assert min(result.accuracy, np.mean(result.model.predict(x[200:]) == labels[200:])) > 0.94
    assert 0.3 < result.model.encode(x).norm(dim=1).median() < 0.99


def test_training_is_deterministic_and_preserves_global_rng(rng):
    x, rng_state = rng.normal(size=(30, 4)), torch.get_rng_state()
    first, repeated, other_seed = (
        sw.autoencoder(x, hidden=[8], steps=5, seed=seed).model.parameters for seed in (1, 1, 2)
    )
    assert (torch.equal(first, repeated), torch.equal(first, other_seed)) == (True, False)
    assert torch.equal(rng_state, torch.get_rng_state())


def test_saved_model_gives_identical_samples(density_result, tmp_path):
    density_result.model.save(tmp_path / "model")
    assert torch.equal(sw.load_model(tmp_path / "model").sample(5), density_result.model.sample(5))
    (tmp_path / "other").write_text("x,y")
    with pytest.raises(sw.InputError, match="contains no slicewise model"):
        sw.load_model(tmp_path / "other")


def test_divergence_and_shape_errors_name_the_parameter(rng):
    x = rng.normal(size=(30, 4))
    with pytest.raises(sw.DivergenceError, match="learning_rate is 1e"):
        sw.autoencoder(x, hidden=[8], steps=20, learning_rate=1e30)
    with pytest.raises(sw.InputError, match=r"expects one point of shape \(4,\) in each row"):
        sw.autoencoder(x, hidden=[8], steps=1).model.encode(x[0])
    with pytest.raises(sw.InputError, match="one label for each of 30"):
        sw.prototypes(x, [0, 1])
