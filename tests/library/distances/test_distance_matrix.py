import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.sliced import evaluator
from tests.support.oracles import compute_pot_distance

pytestmark = pytest.mark.usefixtures("backend")


def compute_pot_matrix(xs, ys, a, b, p):
    directions = sw.draw_directions(xs[0].shape[1], n_projections=20)
    rows = [
        [(x, y, directions, u, v, p) for y, v in zip(ys, b, strict=True)]
        for x, u in zip(xs, a, strict=True)
    ]
    return np.array([[compute_pot_distance(*arguments) for arguments in row] for row in rows])


def assert_costs_close(result, expected, p):
    # Compares costs, because the p-th root would magnify POT's rounding errors on the diagonal.
    assert_allclose(result.distances.double() ** p, expected**p, 1e-5, 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [1, 2, 2.5])
@pytest.mark.parametrize("d", [1, 4])
@pytest.mark.parametrize("layout", ["equal", "ragged", "weighted"])
def test_distance_matrix_matches_pot(rng, layout, d, p, dtype):
    sizes = [33] * 5 if layout == "equal" else [33, 1, 90, 7, 480]
    xs = [rng.normal(i, size=(n, d)).astype(dtype) for i, n in enumerate(sizes)]
    a = [rng.random(n) if layout == "weighted" and n != 7 else None for n in sizes]
    expected, options = compute_pot_matrix(xs, xs, a, a, p), {"p": p, "n_projections": 20}
    result = sw.distance_matrix(xs, x_weights=a, **options)
    assert_costs_close(result, expected, p)
    assert torch.equal(result.distances, result.distances.T)
    assert not result.distances.diagonal().any()
    result = sw.distance_matrix(xs[:2], xs[1:], x_weights=a[:2], y_weights=a[1:], **options)
    assert_costs_close(result, expected[:2, 1:], p)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 2])
def test_shared_support_matrix_matches_pot(rng, d, dtype):
    support = rng.integers(9, size=(40, d)).astype(dtype)
    cloud = rng.normal(size=(9, d)).astype(dtype)
    weights = rng.random((5, 40)) * (rng.random((5, 40)) < 0.4)
    shared, copies = sw.SharedSupport(support, weights), [support] * 5
    assert_costs_close(
        sw.distance_matrix(shared, n_projections=20),
        compute_pot_matrix(copies, copies, weights, weights, 2),
        2,
    )
    expected = compute_pot_matrix([cloud], copies, [None], weights, 1)
    assert_costs_close(sw.distance_matrix([cloud], shared, p=1, n_projections=20), expected, 1)
    assert_costs_close(sw.distance_matrix(shared, [cloud], p=1, n_projections=20), expected.T, 1)


def test_close_pair_is_accurate_in_matrix_with_distant_measure(rng):
    x = rng.normal(size=(256, 8))
    clouds = np.stack([x + 1e6, x, x + 1e-3 * rng.normal(size=x.shape), x]).astype(np.float32)
    result = sw.distance_matrix(clouds).distances
    assert result[1, 3] == 0
    assert_allclose(
        result[1, 2], compute_pot_distance(clouds[1], clouds[2], sw.draw_directions(8)), 1e-4
    )


def test_standardize_is_fitted_once_to_all_measures(rng):
    clouds = rng.normal(size=(4, 20, 2)) * rng.uniform(1, 100, size=(4, 1, 2))
    scaled = clouds / clouds.reshape(-1, 2).std(0)
    result = sw.distance_matrix(clouds[:1], clouds[1:], standardize=True)
    assert_allclose(result.distances, sw.distance_matrix(scaled[:1], scaled[1:]).distances)


def test_standardize_treats_shared_support_like_separate_clouds(rng):
    support, weights = rng.normal(size=(12, 2)), rng.integers(3, size=(3, 12))
    shared = sw.distance_matrix(sw.SharedSupport(support, weights), standardize=True)
    clouds, nonzero_weights = (
        [support[row > 0] for row in weights],
        [row[row > 0] for row in weights],
    )
    assert_allclose(
        shared.distances,
        sw.distance_matrix(clouds, x_weights=nonzero_weights, standardize=True).distances,
    )


@pytest.mark.parametrize("max_table_entries", [1 << 21, 600])
@pytest.mark.parametrize("columns", [None, slice(0, 2), slice(0, 9)])
def test_matrix_intervals_match_pairwise_intervals(rng, monkeypatch, max_table_entries, columns):
    monkeypatch.setattr(evaluator, "_TABLE_ENTRIES", max_table_entries)
    clouds = [rng.normal(size=(10 + i, 3)) for i in range(9)]
    xs, ys = clouds[:5], columns and clouds[columns]
    result = sw.distance_matrix(xs, ys, intervals=True)
    pairs = [[sw.distance(x, y) for y in ys or xs] for x in xs]
    assert_allclose(result.distances, [[pair.distance for pair in row] for row in pairs])
    assert_allclose(
        result.standard_errors, [[pair.standard_error for pair in row] for row in pairs]
    )
    assert_allclose(result.intervals, [[pair.interval for pair in row] for row in pairs])


def test_tolerance_is_met_by_every_entry(rng):
    clouds = rng.normal(size=(4, 30, 5))
    result = sw.distance_matrix(clouds, tolerance=0.01)
    assert result.converged
    assert result.n_projections > 256
    assert_allclose(result.intervals, result.distances[..., None].expand(4, 4, 2), 0.01)


def test_matrix_of_single_measure_is_zero():
    assert sw.distance_matrix([[[1, 2]]]).distances.tolist() == [[0]]
