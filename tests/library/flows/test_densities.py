"""Log-densities, compared with SciPy and with numerical integration."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import slicewise as sw
from slicewise.distributions import densities
from tests.support.geometries import GEOMETRIES, normalize_rows, sample_covariances

EUCLIDEAN = sw.Euclidean()
parametrize_spaces = pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)


def compute_log_density(distribution, points, space=EUCLIDEAN):
    return (
        densities.build_log_density(distribution, space, "distribution")
        .evaluate(torch.as_tensor(points))
        .numpy()
    )


@parametrize_spaces
def test_log_inverts_exp_and_returns_log_det_jacobian(geometry, rng):
    space, base_point = geometry.space, torch.tensor(geometry.sample_points(rng, 1))
    tangent = torch.tensor(rng.normal(0, 0.4, space.get_dimension(base_point.shape[1:])))
    endpoint = space.exp_from_frame(base_point, tangent[None])
    recovered, log_det_jacobian = space.log_to_frame(base_point, endpoint)
    assert recovered[0].numpy() == pytest.approx(tangent.numpy(), abs=1e-9)
    # The Jacobian in the orthonormal frame at the endpoint, by central differences.
    offsets = 1e-5 * torch.eye(len(tangent)).double()
    forward, backward = (
        space.log_to_frame(endpoint, space.exp_from_frame(base_point, tangent + sign * offsets))[0]
        for sign in (1, -1)
    )
    expected = torch.linalg.slogdet((forward - backward) / 2e-5)[1]
    assert log_det_jacobian.item() == pytest.approx(expected.item(), abs=1e-5)


def test_gaussian_mixture_log_density_matches_scipy(rng):
    x, covariance = rng.normal(size=(9, 3)), sample_covariances(rng, 1)[0]
    normals = [sw.Gaussian([1, 2, 3], covariance), sw.Gaussian([0, 0, 0], [1, 2, 3])]
    component_log_densities = [
        stats.multivariate_normal([1, 2, 3], covariance).logpdf(x),
        stats.multivariate_normal([0, 0, 0], [1, 2, 3]).logpdf(x),
    ]
    expected = np.logaddexp(
        component_log_densities[0] + np.log(0.25), component_log_densities[1] + np.log(0.75)
    )
    assert compute_log_density(sw.Mixture(normals, [1, 3]), x) == pytest.approx(expected)


@pytest.mark.parametrize(("dimension", "kappa"), [(2, 3), (3, 0.01), (3, 1e6), (40, 25)])
def test_von_mises_fisher_log_density_matches_scipy(rng, dimension, kappa):
    distribution = stats.vonmises_fisher(normalize_rows(rng.normal(size=dimension)), kappa)
    x = distribution.rvs(5, random_state=rng)
    actual = compute_log_density(sw.VonMisesFisher(distribution.mu, kappa), x, sw.Sphere())
    assert actual == pytest.approx(distribution.logpdf(x), abs=1e-5)


@pytest.mark.parametrize(
    ("distribution", "space", "bounds"),
    [
        (sw.WrappedNormal(20, 90), sw.Circle(24), (0, 24)),
        (sw.VonMisesFisher(5, 2), sw.Circle(24), (0, 24)),
        (sw.Uniform(), sw.Circle(24), (0, 24)),
        (sw.Uniform(1, 4), EUCLIDEAN, (0, 5)),
    ],
)
def test_one_dimensional_density_integrates_to_one(distribution, space, bounds):
    x = np.linspace(*bounds, 4801)
    assert np.trapezoid(
        np.exp(compute_log_density(distribution, x[:, None], space)), x
    ) == pytest.approx(1, 1e-4)


@pytest.mark.parametrize("metric", ["log_euclidean", "affine_invariant", "log_cholesky"])
def test_wishart_density_is_normalized_for_each_metric(metric):
    """The expectation under p of the density ratio q / p is 1."""
    space, distribution = sw.SPD(metric), sw.Wishart([[1, 0.3], [0.3, 2]], 12)
    other_distribution = sw.WrappedNormal([[12, 3.6], [3.6, 24]], 0.03)
    x = sw.sample(distribution, 100_000).points
    assert np.exp(
        compute_log_density(other_distribution, x, space)
        - compute_log_density(distribution, x, space)
    ).mean() == pytest.approx(1, 0.05)


def test_wide_wrapped_normal_on_sphere_integrates_to_one():
    x = sw.sample(sw.Uniform(), 200_000, space="sphere").points
    actual = compute_log_density(sw.WrappedNormal([0, 0.6, 0.8], [3, 1]), x, sw.Sphere())
    assert 4 * np.pi * np.exp(actual).mean() == pytest.approx(1, 0.02)


@pytest.mark.parametrize("dimension", [1, 70])
def test_logistic_posterior_and_gradient_match_closed_form(rng, backend, dimension):
    features, labels = rng.normal(size=(500, dimension)), rng.integers(2, size=500)
    points = rng.normal(size=(11, dimension + 2)) * np.append([300, *[1] * dimension], 1)
    w, alpha = points[:, :-1], np.exp(points[:, -1:])
    signed_features = np.column_stack([features, np.ones(500)]) * (2 * labels - 1)[:, None]
    log_prior = stats.norm(0, alpha**-0.5).logpdf(w).sum(1) + points[:, -1]
    expected = (
        special.log_expit(w @ signed_features.T).sum(1)
        + log_prior
        + stats.expon(0, 100).logpdf(alpha[:, 0])
    )
    x = torch.tensor(points, requires_grad=True)
    actual = densities.build_log_density(
        sw.LogisticPosterior(features, labels), EUCLIDEAN, "distribution"
    ).evaluate(x)
    actual.sum().backward()
    assert actual.detach().numpy() == pytest.approx(expected, 1e-12)
    assert x.grad[:, :-1].numpy() == pytest.approx(
        special.expit(-w @ signed_features.T) @ signed_features - alpha * w
    )
