import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm
from scipy.stats import norm

import slicewise as sw
from tests.support.geometries import sample_covariances

LARGE_TIME = 1e6


def test_busemann_1d_matches_defining_limit(rng):
    origin, through = np.array([0, 2.0]), np.array([-1, 0, 3, 9.0])
    x, weights = list(rng.normal(2, 3, (3, 7))), list(rng.random((3, 7)))
    result = sw.busemann(origin, through, x, weights=weights, projections=True)
    start = origin.repeat(2)
    speed = ot.wasserstein_1d(origin, through, p=2) ** 0.5
    distant = start + LARGE_TIME * (through - start) / speed
    limits = [
        ot.wasserstein_1d(distant, v, None, w / w.sum(), p=2) ** 0.5 - LARGE_TIME
        for v, w in zip(x, weights, strict=True)
    ]
    assert (result.is_ray, result.speed) == (True, pytest.approx(speed))
    assert_allclose(result.values, limits, atol=1e-4)
    reprojected = sw.busemann(origin, through, list(result.projections.points))
    assert_allclose(reprojected.values, -result.times, atol=1e-12)


def compute_bures_distance(a, x, b, y):
    return np.sqrt(np.sum((a - b) ** 2) + np.trace(x + y - 2 * sqrtm(sqrtm(y) @ x @ sqrtm(y))).real)


def test_busemann_between_gaussians_matches_defining_limit(rng):
    (start, linear_rate, *other_covariances) = sample_covariances(rng, 5)
    means = rng.normal(size=(5, 3))
    dimension = len(start)
    means, end_map = means[:, :1] * np.ones(dimension), np.eye(dimension) + linear_rate
    end = end_map @ start @ end_map
    gaussians = [sw.Gaussian(*pair) for pair in zip(means[2:], other_covariances, strict=True)]
    result = sw.busemann(
        sw.Gaussian(means[0], start), sw.Gaussian(means[1], end), gaussians, projections=True
    )
    fraction = LARGE_TIME / compute_bures_distance(means[0], start, means[1], end)
    linear_map = np.eye(dimension) + fraction * linear_rate
    distant = means[0] + fraction * (means[1] - means[0]), linear_map @ start @ linear_map
    assert_allclose(
        result.values,
        [compute_bures_distance(*distant, g.mean, g.covariance) - LARGE_TIME for g in gaussians],
        atol=1e-3,
    )
    projections = zip(
        result.projections.means.numpy(), result.projections.covariances.numpy(), strict=True
    )
    assert_allclose(
        [compute_bures_distance(*projection, means[0], start) for projection in projections],
        result.times.abs(),
        atol=1e-6,
    )


def test_busemann_1d_accepts_mixed_samples_and_gaussians():
    def sample_quantiles(mean, deviation):
        return norm(mean, deviation).ppf((np.arange(5000) + 0.5) / 5000)

    endpoints, parameters = [(0, 1), (3, 5)], (2, 4)
    expected = -(3 * 2 + 4 * 3) / 5
    for endpoint_kind, measure_kind in np.ndindex(2, 2):
        constructors = [sample_quantiles, lambda mean, deviation: sw.Gaussian(mean, deviation**2)]
        result = sw.busemann(
            *(constructors[endpoint_kind](*end) for end in endpoints),
            [constructors[measure_kind](*parameters)],
        )
        assert result.values.item() == pytest.approx(expected, rel=1e-3)


def test_projection_time_is_clipped_to_range():
    result = sw.busemann(sw.Gaussian(0, 1), sw.Gaussian(3, 25), [sw.Gaussian(-50, 1)])
    assert result.range == (pytest.approx(-1.25), None)
    assert (result.values.item(), result.times.item()) == pytest.approx((30, -1.25))


@pytest.mark.parametrize(
    ("origin", "through", "reason"),
    [
        ([0, 4], [1, 2], "around the quantile 0.5, through is less spread out"),
        (
            sw.Gaussian([0, 0], 1),
            sw.Gaussian([0, 0], [9, 0.25]),
            "shrinks a direction, by the factor 0.5",
        ),
    ],
)
def test_finite_geodesic_reports_reason_and_range(origin, through, reason):
    result = sw.busemann(origin, through, [origin])
    assert (result.is_ray, result.values) == (False, None)
    assert reason in result.reason
    assert result.range[1] / result.speed == pytest.approx(4 / 3 if isinstance(origin, list) else 2)


def test_translation_is_a_ray_despite_rounding(rng):
    x, (covariance,) = rng.normal(size=50).astype(np.float32), sample_covariances(rng, 1)
    assert sw.busemann(x, x + 0.1, [x]).range == (None, None)
    gaussians = [sw.Gaussian(np.full(len(covariance), mean), covariance) for mean in (0, 1)]
    assert sw.busemann(*gaussians, gaussians).range == (None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [2, 1], [[0]]), "through is the same measure"),
        (([0], sw.Gaussian(0, 1), [[0]]), "both Gaussians"),
        (([0], [1], [[[0, 1]]]), "measures has dimension 2"),
        (
            (sw.Gaussian([0, 0], [[1, 2], [2, 1]]), sw.Gaussian([0, 0]), [[0]]),
            "origin.covariance must be positive",
        ),
        ((sw.Gaussian(0, 1), sw.Gaussian(1, 1), [sw.Gaussian(0, 0)]), r"measures\[0\].covariance"),
    ],
)
def test_busemann_invalid_input_names_field(arguments, message):
    with pytest.raises(sw.InputError, match=message):
        sw.busemann(*arguments)
