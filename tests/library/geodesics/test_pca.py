import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import slicewise as sw


@pytest.mark.parametrize("slope", [0.8, -0.8, 0])
def test_pca_first_gaussian_component_maximizes_variance_over_rays(rng, slope):
    means = rng.normal(size=40)
    deviations = 5 + slope * means + 0.4 * rng.normal(size=40)
    result = sw.pca([sw.Gaussian(m, s**2) for m, s in zip(means, deviations, strict=True)])
    angles = np.linspace(0, np.pi, 20_000)
    variances = (np.outer(np.cos(angles), means) + np.outer(np.sin(angles), deviations)).var(1)
    first, second = (component.direction.numpy() for component in result.components)
    assert result.explained_variance[0] == pytest.approx(variances.max())
    assert_allclose(first, [np.cos(best := angles[variances.argmax()]), np.sin(best)], atol=1e-3)
    assert (second[1] >= 0, first @ second) == (True, pytest.approx(0, abs=1e-12))
    assert result.components[0].range == (pytest.approx(-deviations.mean() / first[1]), None)


@pytest.mark.parametrize("seed", range(6))
def test_pca_sample_components_maximize_variance_over_rays(seed):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(3, 3))
    x = np.array([-20, 0, 20]) + rng.normal(size=(30, 3)) @ mixing
    result = sw.pca(list(x))
    rays = np.sort(rng.normal(size=(200_000, 3)))
    rays = np.vstack([rays, rays[:, [0, 0, 2]], rays[:, [0, 2, 2]]])
    first, second = (component.direction.numpy() for component in result.components)

    def compute_max_variance(rays):
        return (
            np.einsum("ri,ij,rj->r", rays, np.cov(x.T, bias=True), rays) / (rays**2).sum(1) / 3
        ).max()

    assert (
        compute_max_variance(rays) * (1 - 1e-9)
        <= result.explained_variance[0]
        <= compute_max_variance(rays) * 1.001
    )
    orthogonal_rays = rays - (rays @ first / first.sum())[:, None]  # still non-decreasing
    assert (
        compute_max_variance(orthogonal_rays) * (1 - 1e-7)
        <= result.explained_variance[1]
        <= compute_max_variance(orthogonal_rays) * 1.001
    )
    assert (np.diff([first, second]).min() >= -1e-9, first @ second) == (
        True,
        pytest.approx(0, abs=1e-8),
    )


def test_pca_score_is_negative_busemann_function(rng):
    histograms = sw.SharedSupport(np.arange(12)[::-1].copy(), rng.random((9, 12)) ** 4)
    result = sw.pca(histograms, n_quantiles=40)
    for index, component in enumerate(result.components):
        origin, through = component.distributions.points[2:4]
        ray = sw.busemann(origin, through, histograms)
        assert_allclose(ray.values, -result.scores[:, index], atol=1e-9)
        assert (component.distributions.points.diff() >= -1e-9).all()
    assert_allclose(result.model.transform(histograms), result.scores, atol=1e-12)


def test_tangent_pca_matches_pca_of_sorted_samples(rng):
    x = rng.gamma(rng.uniform(1, 5, (20, 1)), size=(20, 8))
    result, reference = sw.pca(list(x), method="tangent", n_components=4), PCA(4)
    assert_allclose(
        result.scores.abs(), np.abs(reference.fit_transform(np.sort(x) / 8**0.5)), atol=1e-9
    )
    assert_allclose(result.explained_variance_ratio, reference.explained_variance_ratio_)


def test_pca_of_translations_has_one_unbounded_component():
    shifted = [np.array([0, 1, 5]) + shift for shift in (0, 2, 7)]
    result = sw.pca(shifted)
    assert_allclose(result.scores, [[-3, 0], [-1, 0], [4, 0]], atol=1e-9)
    assert result.components[0].range == (None, None)
    with pytest.raises(sw.InputError, match="n_components is 2, but these measures have 1"):
        sw.pca(shifted, method="tangent", n_components=2)


@pytest.mark.parametrize(
    ("measures", "options", "message"),
    [
        ([[0, 1]] * 9, {"n_components": 3}, "at most two rays are orthogonal; method 'tangent'"),
        ([[0, 1], [1, 5]], {"n_components": 2}, "these measures have 1"),
        ([[0, 1]] * 3, {}, "all the same"),
        ([[0, 1]], {}, "at least two"),
        ([sw.Gaussian([0, 0])] * 2, {}, "expected dimension 1"),
    ],
)
def test_pca_invalid_input_names_field(measures, options, message):
    with pytest.raises(sw.InputError, match=message):
        sw.pca(measures, **options)
