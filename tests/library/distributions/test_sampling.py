import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import slicewise as sw
from tests.support.geometries import convert_to_cartesian

SAMPLE_SIZE = 20_000


def sample_points(distribution, **options):
    return sw.sample(distribution, SAMPLE_SIZE, **options).points.numpy()


def test_gaussian_uniform_and_mixture_samples_have_expected_moments():
    covariance = [[2, 1], [1, 0.5]]  # singular
    points = sample_points(sw.Gaussian([1, -3], covariance))
    assert_allclose([points.mean(0), *np.cov(points.T)], [[1, -3], *covariance], atol=0.05)
    mixture_points = sample_points(
        sw.Mixture([sw.Uniform([0, 5], [1, 7]), sw.Gaussian([-9, 0], [1, 4])], [3, 1])
    )
    is_in_box = mixture_points[:, 0] >= 0
    assert_allclose(
        [is_in_box[: SAMPLE_SIZE // 2].mean(), mixture_points[~is_in_box, 1].std()], [0.75, 2], 0.03
    )
    assert stats.kstest(mixture_points[is_in_box, 1], stats.uniform(5, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("kappa", [0, 3, 500])
@pytest.mark.parametrize("dimension", [2, 3, 40])
def test_von_mises_fisher_sample_has_expected_mean(dimension, kappa):
    mean = -np.ones(dimension) / np.sqrt(dimension)
    expected = (
        special.ive(dimension / 2, kappa) / special.ive(dimension / 2 - 1, kappa) if kappa else 0
    )
    assert_allclose(
        sample_points(sw.VonMisesFisher(mean, kappa)).mean(0), expected * mean, atol=0.015
    )


def test_circle_and_sphere_samples_use_coordinates_of_space():
    hours = sample_points(sw.VonMisesFisher(23, 2), space=sw.Circle(24))[:, 0]
    angles = (hours - 11) % 24 * np.pi / 12 - np.pi
    assert stats.kstest(angles, stats.vonmises(2).cdf).pvalue > 1e-3
    globe = sw.Sphere("lat_lon")
    assert (
        stats.kstest(
            convert_to_cartesian(sample_points(sw.Uniform(), space=globe))[:, 2], "uniform", (-1, 2)
        )[1]
        > 1e-3
    )
    concentrated = convert_to_cartesian(
        sample_points(sw.VonMisesFisher([90, 0], 1e12), space=globe)
    )
    assert_allclose(concentrated[:, :2].std(0), 1e-6, 0.03)


def test_wishart_sample_has_expected_moments():
    scale = np.array([[2, 0.5], [0.5, 1]])
    points, distribution = sample_points(sw.Wishart(scale, 4.5)), stats.wishart(4.5, scale)
    assert_allclose(
        [points.mean(0), points.var(0)], [distribution.mean(), distribution.var()], 0.06
    )


@pytest.mark.parametrize(
    ("distribution", "space", "field"),
    [
        (sw.Gaussian([0, 0], [[1, 2], [2, 1]]), None, "distribution.covariance"),
        (sw.Gaussian([0, 0], [1, 1, 1]), None, "distribution.covariance"),
        (sw.Gaussian([0, 0]), "poincare", "distribution.kind"),
        (sw.WrappedNormal([0, 2]), "poincare", "distribution.mean"),
        (sw.WrappedNormal([0, 0], 1e4), "poincare", "distribution"),
        (sw.Uniform([0, 2], 1), None, "distribution.low"),
        (sw.Wishart(np.eye(3), 2), None, "distribution.degrees_of_freedom"),
        (sw.VonMisesFisher([0, 1], -1), None, "distribution.concentration"),
        (sw.Mixture([]), None, "distribution.components"),
        (sw.Mixture([sw.Gaussian([0]), sw.Gaussian([0, 0])]), None, "distribution.components[1]"),
        (sw.Mixture([sw.Gaussian([0])], [1, 2]), None, "distribution.weights"),
    ],
)
def test_invalid_distribution_error_names_field(distribution, space, field):
    with pytest.raises(sw.InputError) as error_info:
        sw.sample(distribution, 50, space=space)
    assert error_info.value.field == field
