from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import slicewise as sw
from slicewise.backends.cpu import gram

DIRECTION_COUNT = 21


def compute_expected_matrix(xs, ys):
    directions = sw.draw_directions(xs.shape[2], n_projections=DIRECTION_COUNT).numpy()
    x, y = (np.sort(directions @ clouds.mT).reshape(len(clouds), -1) for clouds in (xs, ys))
    return cdist(x, y) / np.sqrt(x.shape[1])


def compute_matrix(xs, ys=None):
    return sw.distance_matrix(xs, ys, n_projections=DIRECTION_COUNT).distances.numpy()


@pytest.fixture
def flagged_counts(monkeypatch):
    """For each tile of the matrix product, the number of pairs left to the direct comparison."""
    counts, add_costs = [], gram.GramBatch.add_costs

    def record_mask(*arguments):
        counts.append((mask := add_costs(*arguments)).sum())
        return mask

    monkeypatch.setattr(gram.GramBatch, "add_costs", record_mask)
    return counts


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize(("row_count", "column_count"), [(33, 0), (197, 0), (1000, 0), (40, 500)])
def test_gram_matrix_matches_numpy(rng, flagged_counts, dtype, tolerance, row_count, column_count):
    xs, ys = (rng.normal(size=(count, 7, 4)).astype(dtype) for count in (row_count, column_count))
    actual = compute_matrix(xs, ys) if column_count else compute_matrix(xs)
    assert_allclose(actual, compute_expected_matrix(xs, ys if column_count else xs), tolerance)
    assert flagged_counts
    assert sum(flagged_counts) < actual.size / 100


def test_gram_matrix_keeps_digits_of_close_measures_in_distant_clusters(rng, flagged_counts):
    shifts = rng.choice([-1e4, 0, 1e4], (60, 1, 1))
    clouds = (shifts + rng.normal(size=(60, 30, 3))).astype(np.float32)
    clouds[1] = clouds[0]
    actual = compute_matrix(clouds)
    assert_allclose(actual, compute_expected_matrix(clouds, clouds), 2e-6)
    assert actual[0, 1] == 0
    assert 300 < sum(flagged_counts) < 900


@pytest.mark.parametrize("scale", [1e-30, 1e-15, 1e17, 1e30])
def test_gram_matrix_is_accurate_where_float32_products_leave_their_range(rng, scale):
    clouds = (scale * rng.normal(size=(40, 9, 3))).astype(np.float32)
    assert_allclose(compute_matrix(clouds), compute_expected_matrix(clouds, clouds), 2e-6)


def test_gram_matrix_is_accurate_beyond_one_partial_product(rng):
    clouds = rng.integers(3, size=(32, 2100, 2)).astype(np.float32)
    assert_allclose(compute_matrix(clouds), compute_expected_matrix(clouds, clouds), 1e-5)


def test_gram_matrix_ignores_reduced_matmul_precision(rng, request, flagged_counts):
    settings = torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, settings, "fp32_precision", settings.fp32_precision))
    settings.fp32_precision = "bf16"
    clouds = rng.normal(size=(40, 50, 3)).astype(np.float32)
    assert_allclose(compute_matrix(clouds), compute_expected_matrix(clouds, clouds), 2e-6)
    assert not flagged_counts


@pytest.mark.parametrize("measure_count", [32, 150])
def test_gram_matrix_is_bitwise_independent_of_thread_count(rng, measure_count):
    clouds = rng.normal(size=(measure_count, 300, 5)).astype(np.float32)
    results, initial_count = [], torch.get_num_threads()
    for thread_count in (1, 2, 5, initial_count):
        torch.set_num_threads(thread_count)
        results.append(compute_matrix(clouds))
    for result in results[1:]:
        assert_array_equal(result, results[0])
