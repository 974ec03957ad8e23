"""Validation scores are computed on points that are not in the training set."""

import numpy as np
import pytest

import slicewise as sw
from slicewise.learning.training import TrainingOptions


def split_rows(count, labels=None, validation=0.1, seed=0):
    options = TrainingOptions(learning_rate=1, seed=seed, validation=validation)
    return options.split_rows(count, "x", labels)


@pytest.mark.parametrize(
    ("count", "expected"), [(2, 0), (3, 1), (9, 1), (50, 5), (99, 9), (200, 20)]
)
def test_split_is_a_partition(count, expected):
    training, validation = split_rows(count)
    assert len(validation) == expected
    assert sorted([*training, *validation]) == list(range(count))


@pytest.mark.parametrize("seed", range(5))
def test_every_class_stays_in_training(seed):
    labels = np.array([0, 0, 0, 0, 0, 1, 2, 3])
    training, validation = split_rows(8, labels, validation=0.5, seed=seed)
    assert (sorted(labels[training]), len(validation)) == ([0, 1, 2, 3], 4)


def test_memorized_random_labels_score_at_chance(rng):
    x, labels = rng.normal(size=(90, 60)), np.arange(90) % 5
    result = sw.prototypes(x, labels, hidden=[64], steps=100, learning_rate=0.02)
    is_correct = np.array(result.model.predict(x)) == labels
    assert is_correct.mean() > 0.8
    assert result.accuracy == pytest.approx(is_correct[split_rows(90, labels)[1]].mean())
    assert result.accuracy < 0.6


def test_small_sample_losses_are_those_of_held_out_rows(rng):
    x = rng.normal(size=(30, 3))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    held_out = x[split_rows(30)[1]]
    density = sw.density(x, n_layers=1, sliced_steps=0, steps=3)
    assert density.nll == pytest.approx(-density.model.log_density(held_out).mean().item(), 1e-4)
    result = sw.autoencoder(x, hidden=[4], steps=3)
    decoded = result.model.decode(result.model.encode(held_out)).numpy()
    assert result.reconstruction_error == pytest.approx(np.square(decoded - held_out).mean())


def test_scores_are_none_without_validation_points():
    x, options = np.eye(3), {"steps": 1, "validation": 0}
    density = sw.density(x, n_layers=1, sliced_steps=1, **options)
    autoencoder = sw.autoencoder(x, hidden=[4], **options)
    assert (density.nll, density.sliced_nll) == (None, None)
    assert (autoencoder.reconstruction_error, autoencoder.prior_distance) == (None, None)
    assert sw.prototypes(x, [0, 0, 1], hidden=[4], **options).accuracy is None
