import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln

import slicewise as sw
from benchmarks.interval_coverage import measure_matrix_coverage


@pytest.mark.parametrize(
    ("d", "options"),
    [
        *((d, {}) for d in (2, 3, 16, 64, 100, 768)),
        (50, {"p": 1}),
        (200, {"directions": 50}),
        (2, {"sampling": "qmc"}),
        (30, {"sampling": "qmc"}),
        (100, {"sampling": "random"}),
    ],
)
def test_interval_covers_truth_and_standard_error_is_calibrated(d, options):
    coverages, ratios = measure_matrix_coverage(d, 600, **options)
    assert coverages.min() >= 0.93
    assert_allclose(ratios, 1, atol=0.2)


@pytest.mark.parametrize("options", [{}, {"n_projections": 20}, {"tolerance": 0.02}])
@pytest.mark.parametrize("d", [2, 40])
def test_interval_covers_closed_form_of_a_shift(rng, d, options):
    x, shift = rng.normal(size=(5, d)), rng.normal(size=d)
    expected = np.linalg.norm(shift) * np.exp(gammaln(d / 2) - gammaln((d + 1) / 2)) / np.pi**0.5
    intervals = [sw.distance(x, x + shift, p=1, seed=s, **options).interval for s in range(600)]
    assert np.mean([lower <= expected <= upper for lower, upper in intervals]) >= 0.93


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_estimate_has_interval_of_rounding_error(rng, dtype):
    x = rng.integers(9, size=(30, 64)).astype(dtype)
    lower, upper = sw.distance(x, x + 1).interval
    assert 1 - 1e-5 < lower <= 1 <= upper < 1 + 1e-5


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("sampling", ["orthogonal", "qmc", "random"])
def test_tolerance_adds_directions_until_met(rng, sampling):
    x, y = rng.normal(size=(2, 40, 6))
    result = sw.distance(x, y, tolerance=0.01, sampling=sampling)
    assert result.converged
    assert 256 < result.n_projections < 16384
    assert_allclose(result.interval, result.distance, 0.01)
    fixed_count = sw.distance(x, y, n_projections=result.n_projections, sampling=sampling)
    assert_allclose(
        [result.distance, *result.interval], [fixed_count.distance, *fixed_count.interval]
    )


def test_unreachable_tolerance_reports_not_converged(rng):
    x, y = rng.normal(size=(2, 40, 6))
    result = sw.distance(x, y, tolerance=1e-7, max_projections=1000)
    assert (result.converged, result.n_projections) == (False, 1000)


def test_identical_measures_meet_any_tolerance():
    result = sw.distance([[0, 1]], [[0, 1]], tolerance=1e-9)
    assert (result.converged, result.interval, result.n_projections) == (True, (0, 0), 256)


@pytest.mark.parametrize("sampling", ["orthogonal", "qmc", "random"])
@pytest.mark.parametrize("d", [2, 5, 30])
def test_interval_is_finite_for_any_direction_count(rng, d, sampling):
    x, y = rng.normal(size=(2, 4, d))
    assert sw.distance(x, y, n_projections=1, sampling=sampling).interval is None
    for count in range(2, 70):
        result = sw.distance(x, y, n_projections=count, sampling=sampling)
        assert 0 <= result.interval[0] <= result.distance <= result.interval[1] < np.inf
