import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import slicewise as sw

SAMPLINGS = ["orthogonal", "qmc", "random"]


def sample_directions(d, count, seed=0, sampling="orthogonal"):
    return sw.draw_directions(d, n_projections=count, seed=seed, sampling=sampling).numpy()


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("d", [2, 3, 10])
def test_each_direction_is_uniform_on_the_sphere(sampling, d):
    last = np.array([sample_directions(d, 19, seed, sampling)[-1] for seed in range(500)])
    assert_allclose(np.linalg.norm(last, axis=1), 1)
    marginal = stats.beta((d - 1) / 2, (d - 1) / 2, loc=-1, scale=2)
    for axis in (np.eye(d)[0], np.eye(d)[-1], np.ones(d) / d**0.5):
        assert stats.kstest(last @ axis, marginal.cdf).pvalue > 1e-3


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("d", [2, 3, 7, 100])
def test_larger_count_extends_the_sequence(sampling, d):
    assert_allclose(
        sample_directions(d, 230, 5, sampling)[:45],
        sample_directions(d, 45, 5, sampling),
        atol=1e-12,
    )


def test_frames_are_orthonormal():
    for frame in np.split(sample_directions(80, 200), [80, 160]):
        assert_allclose(frame @ frame.T, np.eye(len(frame)), atol=1e-13)


@pytest.mark.parametrize(
    ("sampling", "d"), [("orthogonal", 3), ("orthogonal", 16), ("qmc", 2), ("qmc", 3)]
)
def test_structured_sampling_reduces_variance(rng, sampling, d):
    x, y = rng.normal(size=(50, d)), rng.normal(1, size=(50, d))

    def compute_variance(sampling):
        return np.var([sw.distance(x, y, seed=seed, sampling=sampling).cost for seed in range(60)])

    assert compute_variance(sampling) < compute_variance("random") / 3


def test_directions_are_independent_of_data_from_the_same_seed():
    data = np.random.default_rng(0).normal(size=(20, 500))
    assert np.abs(sample_directions(500, 20, sampling="random") @ data.T).max() < 5


def test_global_random_state_is_unchanged():
    initial_states = torch.get_rng_state(), np.random.get_state()[1].copy()
    for sampling in SAMPLINGS:
        sample_directions(5, 40, 987, sampling)
    assert torch.equal(torch.get_rng_state(), initial_states[0])
    assert (np.random.get_state()[1] == initial_states[1]).all()


def test_modifying_returned_directions_does_not_affect_the_cache():
    first = sample_directions(3, 5)
    expected = first.copy()
    first[:] = 0
    assert (sample_directions(3, 5) == expected).all()
