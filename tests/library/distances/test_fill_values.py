"""A huge value in both measures, such as a fill value, must not reduce the others' precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slicewise as sw

FILL_VALUES = [(np.float32, 1e12), (np.float32, -1e30), (np.float64, 1e20)]
POINT_COUNT = 40


@pytest.fixture(params=FILL_VALUES, ids=str)
def clouds(request, rng):
    """Return x and y with the fill value in a quarter of the rows, then both without those rows."""
    dtype, fill_value = request.param
    x, y = rng.normal(size=(2, POINT_COUNT, 3)).astype(dtype)
    y += 1
    x[: POINT_COUNT // 4] = y[: POINT_COUNT // 4] = fill_value
    return x, y, x[POINT_COUNT // 4 :], y[POINT_COUNT // 4 :]


@pytest.mark.parametrize("options", [{}, {"p": 1}, {"x_weights": np.ones(POINT_COUNT)}], ids=list)
def test_cost_depends_only_on_rows_without_fill_value(backend, clouds, options):
    x, y, x_unfilled, y_unfilled = clouds
    result = sw.distance(x, y, n_projections=32, **options)
    expected = sw.distance(x_unfilled, y_unfilled, n_projections=32, p=options.get("p", 2))
    assert result.cost.item() == pytest.approx(0.75 * expected.cost.item(), rel=1e-5)
    assert 0 < result.interval[0] < result.distance < result.interval[1]


@pytest.mark.parametrize(
    "compute_distance",
    [
        lambda x, y: sw.distance_matrix([x, y, x]).distances[0, 1],
        lambda x, y: sw.distance(x, y, method="exact").distance,
        lambda x, y: sw.distance(x[:, 0], y[:, 0]).distance,
        lambda x, y: sw.two_sample_test(x, y, n_permutations=1).statistic,
        lambda x, y: sw.plan(x, y, n_projections=4).distance,
    ],
    ids=["matrix", "exact", "1d", "two_sample_test", "plan"],
)
def test_operation_depends_only_on_rows_without_fill_value(clouds, compute_distance):
    assert_allclose(
        compute_distance(*clouds[:2]), 0.75**0.5 * compute_distance(*clouds[2:]), rtol=1e-5
    )


def test_offset_column_is_accurate_when_another_column_has_fill_value(backend, rng):
    x = rng.normal(size=(POINT_COUNT, 2)).astype(np.float32)
    y = x + np.float32([0.25, 0])
    x[:, 0] += 1e6
    y[:, 0] += 1e6
    x[0, 1] = y[0, 1] = 1e12
    expected = np.sqrt(np.mean((np.sort(x[:, 0]) - np.sort(y[:, 0])) ** 2.0))
    assert sw.distance(x, y, directions=[[1, 0]]).distance.item() == pytest.approx(expected)


@pytest.mark.parametrize(("dtype", "value"), [(np.float64, 0.3), (np.float32, 0.3), (float, 1e20)])
def test_standardize_does_not_amplify_rounding_noise(rng, dtype, value):
    column, constant = (
        rng.normal(size=POINT_COUNT).astype(dtype),
        np.full(POINT_COUNT, value, dtype),
    )
    x, y = np.c_[column, constant], np.c_[column, np.nextafter(constant, np.inf)]
    assert sw.distance(x, y, standardize=True).distance < 1e-6
    y[:, 1] *= 1.001
    assert sw.distance(x, y, standardize=True).distance == pytest.approx(2**0.5, rel=0.01)
