import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import slicewise as sw
from tests.support.oracles import compute_circle_cost, compute_finite_differences

# Multiples of 1/16 produce many ties, in the angles and in the cumulative weights.
MEASURES = st.lists(st.tuples(st.integers(-16, 32), st.integers(0, 3)), min_size=1, max_size=25)


def compute_distance(x, y, a=None, b=None, **options):
    return sw.distance(x, y, x_weights=a, y_weights=b, space="circle", **options)


@pytest.mark.parametrize(
    "backend_context", [None, sw.portable_kernels], ids=["compiled", "reference"]
)
@given(MEASURES, MEASURES, st.sampled_from([1, 1.3, 2, 5]), st.booleans())
def test_circle_cost_matches_linear_program_with_ties(backend_context, first, second, p, weighted):
    (x, a), (y, b) = (np.transpose(measure) / [[16], [1]] for measure in (first, second))
    if not (weighted and a.any() and b.any()):
        x, y, a, b = x[: len(y)], y[: len(x)], None, None
    actual = (backend_context()(compute_distance) if backend_context else compute_distance)(
        x, y, a, b, p=p
    )
    assert_allclose(actual.cost, compute_circle_cost(x, y, a, b, p), 1e-11, 1e-16)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("sizes", [(700, 700), (600, 450)])
@pytest.mark.parametrize("spread", [0.02, 0.2])
def test_circle_cost_matches_linear_program_for_large_measures(rng, p, sizes, spread):
    x, y = (rng.normal(rng.choice([0.1, 0.45, 0.8], n), spread) for n in sizes)
    for a in (None, rng.random(len(x)) ** 4):
        assert_allclose(
            compute_distance(x, y + 0.1, a, p=p).cost,
            compute_circle_cost(x, y + 0.1, a, None, p),
            1e-9,
        )


def test_circle_cost_at_p_1_matches_level_median_formula(rng):
    x, y = rng.random(50_000), rng.beta(2, 5, 30_000)
    breakpoints = np.sort(np.concatenate([[0, 1], x, y]))
    f, g = (
        np.searchsorted(np.sort(measure), breakpoints[:-1], "right") / len(measure)
        for measure in (x, y)
    )
    median = np.quantile(f - g, 0.5, weights=np.diff(breakpoints), method="inverted_cdf")
    assert_allclose(
        compute_distance(x, y, p=1).cost, np.abs(f - g - median) @ np.diff(breakpoints), 1e-10
    )


@pytest.mark.usefixtures("backend")
def test_circle_weight_gradients_match_finite_differences(rng):
    for x, y, a, b in rng.random((12, 4, 3)):
        tensors = [torch.tensor(array, requires_grad=True) for array in (a, b)]
        actual = torch.autograd.grad(compute_distance(x, y, *tensors).cost, tensors)
        expected = compute_finite_differences(
            lambda w: compute_circle_cost(x, y, *w, 2),  # noqa: B023
            np.stack([a, b]),
        )
        assert_allclose(actual, expected, 1e-5, 1e-8)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("p", [1, 2, 30, 2000])
def test_circle_distance_is_accurate_for_tiny_shift_across_origin(p):
    x, a = np.array([0.3, 0.5, 1 - 2.0**-31]), [1, 2, 4]
    assert_allclose(compute_distance(x, x + 2.0**-30, a, a, p=p).distance, 2.0**-30, 1e-6)
    assert_allclose(compute_distance(x, x + 0.01, p=p).distance, 0.01, 1e-9)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("p", [1, 2, 2.5, 40])
def test_circle_distance_to_uniform_matches_closed_form(rng, p):
    evenly_spaced = compute_distance([0.2, 0.7], "uniform", p=p)
    assert_allclose(evenly_spaced.cost, 0.25**p / (p + 1), 1e-9)
    x, a = rng.beta(2, 5, 7), np.append(rng.random(6), 0)
    discretized = compute_distance(x, np.arange(5000) / 5000, a, p=p)
    assert_allclose(compute_distance(x, "uniform", a, p=p).distance, discretized.distance, 2e-4)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("p", [1, 2, 3])
def test_circle_gradients_to_uniform_match_finite_differences(rng, p):
    x, a = rng.random((2, 6))
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, a)]
    actual = torch.autograd.grad(
        compute_distance(tensors[0], "uniform", tensors[1], p=p).cost, tensors
    )
    expected = (
        compute_finite_differences(lambda x: compute_distance(x, "uniform", a, p=p).cost, x),
        compute_finite_differences(lambda a: compute_distance(x, "uniform", a, p=p).cost, a),
    )
    assert_allclose(actual, expected, 1e-5, 1e-7)


def test_circle_embedding_is_exact_to_uniform_and_rotation_invariant(rng):
    x, y = rng.beta(2, 5, (2, 9))
    features = sw.embed([x, y, x + 0.6, y + 0.6], space="circle", n_quantiles=9000).features
    assert_allclose(features[0].norm(), compute_distance(x, "uniform").distance, 1e-3)
    assert_allclose((features[0] - features[1]).norm(), (features[2] - features[3]).norm(), 1e-9)


def test_circle_kernel_is_positive_definite_for_evenly_spaced_points():
    points = np.arange(16)[:, None] / 16
    naive_kernel = np.exp(
        -(sw.distance_matrix(points, space="circle").distances.numpy() ** 2) / 0.125
    )
    assert np.linalg.eigvalsh(naive_kernel)[0] < -0.1
    assert np.linalg.eigvalsh(sw.kernel(points, space="circle", bandwidth=0.25).kernel)[0] > 0


@pytest.mark.parametrize("p", [1, 1.5, 2, 3])
def test_uniform_weights_match_explicit_equal_weights(rng, p):
    samplers = [
        rng.random,
        lambda size: rng.normal(rng.random(), 0.05, size) % 1,
        lambda size: rng.integers(8, size=size) / 8,
        lambda size: rng.normal(0, 1e-6, size) % 1,
    ]
    sizes = [(1, 1), (1, 9), (6, 4), (13, 13), (7, 40), (1100, 1100), (1500, 643), (2, 1300)]
    for sample_angles, (n, m) in itertools.product(samplers, sizes):
        x, y = sample_angles(n), sample_angles(m)
        actual, expected = (
            sw.distance(x, y, x_weights=weights, space=sw.Circle(period=1), p=p).distance.item()
            for weights in (None, np.ones(n))
        )
        assert actual == pytest.approx(expected, rel=1e-9, abs=1e-15)
