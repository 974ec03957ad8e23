"""Certified transport against the exact linear program: lower bound ≤ optimum ≤ cost."""

import tracemalloc

import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import slicewise as sw
from slicewise.exact import auction, certified, certified_pair
from tests.support.geometries import GEOMETRIES


@pytest.fixture(params=["dense simplex", "auction", "sparse simplex"])
def algorithm(request, monkeypatch):
    """Make small problems take the path of large ones."""
    if request.param != "dense simplex":
        monkeypatch.setattr(certified, "_MAX_DENSE_PAIRS", 16)
    if request.param == "sparse simplex":
        monkeypatch.setattr(auction.AuctionPhase, "is_price_war", True)


def shift_rows(points, count, offset):
    points[:count] += offset
    return points


CLOUDS = {
    "translated": lambda x, y, rng: (x, 2 * y + 30),
    "identical": lambda x, y, rng: (x, rng.permutation(x)),
    "noisy copy": lambda x, y, rng: (x, rng.permutation(x) + 1e-4 * rng.normal(size=x.shape)),
    "duplicates": lambda x, y, rng: (x.round(), (2 * y).round()),
    "heavy tails": lambda x, y, rng: (rng.standard_cauchy(x.shape), rng.standard_cauchy(y.shape)),
    "distant clusters": lambda x, y, rng: (shift_rows(x, 9, 1e3), shift_rows(y, 10, 1e3)),
    "almost one point": lambda x, y, rng: (1e-9 * x, y),
    "large offset": lambda x, y, rng: (x + 1e9, y + 1e9),
    "few targets": lambda x, y, rng: (x, y[: rng.integers(1, 4)]),
}


def check_certificate(result, costs, a, b, tolerance=0.01, accuracy=1e-10):
    a, b = (
        np.ones(n) / n if w is None else w / w.sum()
        for w, n in zip((a, b), costs.shape, strict=True)
    )
    scale = costs.max() or 1
    optimum = ot.emd2(a, b, costs / scale, numItermax=10**8) * scale
    rows, columns, mass = result.rows.numpy(), result.columns.numpy(), result.mass.numpy()
    assert_allclose(np.bincount(rows, mass, len(a)), a, atol=1e-14)
    assert_allclose(np.bincount(columns, mass, len(b)), b, atol=1e-14)
    cost = mass @ costs[rows, columns]
    assert result.cost.item() == pytest.approx(cost, rel=accuracy, abs=0)
    assert result.lower_bound <= optimum * (1 + accuracy)
    assert optimum <= cost * (1 + accuracy) + 1e-15 * scale
    assert result.converged
    assert result.gap <= tolerance
    assert result.lower_bound == pytest.approx(cost * (1 - result.gap), rel=1e-6, abs=0)


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("kind", CLOUDS)
def test_bounds_enclose_optimum_on_random_problems(kind):
    for seed in range(6):
        rng = np.random.default_rng([seed, *kind.encode()])
        n, m = rng.integers(260, 340, 2) if seed % 2 else (300, 300)
        dimension, p = (2, 3, 12)[seed % 3], rng.choice([1, 1.5, 2, 2, 4])
        x, y = CLOUDS[kind](rng.normal(size=(n, dimension)), rng.normal(size=(m, dimension)), rng)
        a = b = None
        if seed >= 3:
            a, b = rng.random(len(x)) ** 6 * (rng.random(len(x)) > 0.1), rng.pareto(1, len(y))
        tolerance = rng.choice([1e-2, 1e-4])
        result = sw.plan(x, y, x_weights=a, y_weights=b, p=p, tolerance=tolerance)
        check_certificate(result, cdist(x, y) ** p, a, b, tolerance)


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_bounds_enclose_optimum_in_every_space(geometry, rng):
    space, (x, y) = geometry.space, (geometry.sample_points(rng, n) for n in (50, 40))
    pairs = torch.tensor(x).repeat_interleave(40, 0), torch.tensor(np.concatenate([y] * 50))
    distances = space.geodesic_distance(*pairs).view(50, 40).numpy()
    assert distances[3, 5] == pytest.approx(geometry.compute_distance(x[3], y[5]))
    result = sw.plan(x, y, x_weights=(a := rng.random(50)), space=space, p=1.5)
    check_certificate(result, distances**1.5, a, None)


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_distance_bounds_are_tight_and_never_exceed_distances(geometry, rng):
    space = geometry.space
    points = space.validate_points(torch.tensor(geometry.sample_points(rng, 30)), "x")
    features = space.compute_features(points).double()
    distances = space.compute_feature_distance(features[:, None], features)
    bounds = space.bound_feature_distances(features, features)
    assert (bounds <= distances).all()
    assert_allclose(bounds, distances, atol=1e-8)


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("dimension", [3, 12])
@pytest.mark.parametrize("offset", [1e5, 1e9, 1e20])
def test_balanced_distant_clusters_keep_their_small_cost(rng, dimension, offset):
    x, y = rng.normal(size=(2, 300, dimension))
    x[:100] += offset
    y[:100] += offset
    parts = [
        ot.emd2([], [], cdist(x[rows], y[rows]) ** 2) for rows in (slice(100), slice(100, None))
    ]
    optimum, result = np.average(parts, weights=[1, 2]), sw.plan(x, y)
    assert result.lower_bound <= optimum <= result.cost.item() * (1 + 1e-12) <= 1.01 * optimum
    assert result.converged


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize(("scale", "p"), [(1e-150, 2), (1e150, 2), (1e-200, 1), (1, 60)])
def test_extreme_scales_and_orders_converge(rng, scale, p):
    x, y = rng.normal(size=(2, 300, 3))
    expected = sw.distance(x, y, method="exact", p=p).distance.item() * scale
    result = sw.distance(x * scale, y * scale, method="certified", p=p)
    assert result.interval[0] <= expected * (1 + 1e-9) <= result.distance.item() * (1 + 1e-5)
    assert result.converged


def test_float32_lower_bound_is_below_rounded_cost(rng):
    for x, y in rng.normal(size=(20, 2, 5, 2)).astype(np.float32):
        result = sw.plan(x, y)
        assert result.cost.dtype == torch.float32
        assert result.lower_bound <= ot.emd2([], [], cdist(x, y) ** 2)
        assert result.lower_bound <= result.cost.item()


def test_translation_does_not_loosen_the_matching(rng):
    x, y = rng.normal(size=(2, 600, 2))
    result = sw.plan(x, y + 100)
    assert np.square(x - y[result.columns]).sum(1).mean() < 1.05 * ot.emd2([], [], ot.dist(x, y))


@pytest.mark.parametrize("thread_count", [3], indirect=True)
def test_plan_does_not_depend_on_thread_count_or_row_order(rng, thread_count):
    x, y, order = rng.normal(size=(700, 12)), rng.random((700, 12)), rng.permutation(700)
    result = sw.plan(x[order], y)
    torch.set_num_threads(1)
    assert result.columns.tolist() == sw.plan(x, y).columns[order].tolist()


def test_memory_is_far_below_a_cost_matrix(rng):
    x, y = rng.normal(size=(2, 6000, 12))
    tracemalloc.start()
    result = sw.plan(x, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.converged
    assert peak_bytes < 6000**2


@pytest.mark.parametrize("max_seconds", [1e-4, 0.02])
def test_work_limit_returns_feasible_plan_with_true_gap(rng, monkeypatch, max_seconds):
    monkeypatch.setattr(certified_pair, "MAX_WORK_SECONDS", max_seconds)
    x, y = rng.normal(size=(2, 800, 2))
    with pytest.warns(sw.ConvergenceWarning, match="gap"):
        result = sw.plan(x, y)
    assert sorted(result.columns.tolist()) == list(range(800))
    assert result.lower_bound <= ot.emd2([], [], ot.dist(x, y)) <= result.cost
    assert result.gap == pytest.approx(1 - result.lower_bound / result.cost.item())
    assert result.converged is False


def test_progress_rises_to_one_and_can_cancel(rng):
    (x, y), fractions = rng.normal(size=(2, 800, 20)), []
    sw.plan(x, y, tolerance=1e-5, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert (len(set(fractions)) > 3, fractions[-1]) == (True, 1)

    def cancel(fraction):
        if fraction > 0.2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sw.plan(x, y, tolerance=1e-5, progress=cancel)


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("sizes", [(30, 20), (20, 30)])
def test_gradients_match_those_of_exact_distance(rng, p, sizes):
    arrays = [
        rng.normal(size=(sizes[0], 2)),
        rng.normal(size=(sizes[1], 2)) + 3,
        *map(rng.random, sizes),
    ]
    gradients = []
    for options in ({"method": "exact"}, {"method": "certified", "tolerance": 1e-9}):
        x, y, a, b = inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
        result = sw.distance(x, y, x_weights=a, y_weights=b, p=p, **options)
        gradients.append(torch.autograd.grad(result.cost, inputs))
    for expected, actual in zip(*gradients, strict=True):
        assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("dimension", [1, 3])
def test_matrix_and_pairs_bound_each_exact_cost(rng, dimension):
    clouds = [rng.normal(size=(n, dimension)) for n in (1, 9, 30, 9)]
    costs = np.array([[ot.emd2([], [], cdist(x, y) ** 2) for y in clouds] for x in clouds])
    matrix = sw.distance_matrix(clouds, method="certified")
    rectangle = sw.distance_matrix(clouds[:2], clouds, method="certified")
    pairs = sw.compare_pairs(clouds, clouds[::-1], method="certified")
    for result, expected in (
        (matrix, costs),
        (rectangle, costs[:2]),
        (pairs, costs[:, ::-1].diagonal()),
    ):
        assert_allclose(result.distances**2, expected, atol=1e-12)
        assert_allclose(result.lower_bound, expected, 1e-8, 1e-12)
        assert (result.lower_bound <= result.distances**2).all()
        assert (result.converged, result.intervals) == (True, None)
    assert sw.distance_matrix(clouds[:1], method="certified").distances.tolist() == [[0]]


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"tolerance": 0}, "tolerance"),
        ({"directions": [[1, 0]]}, "directions"),
        ({"x_weights": [1, -1]}, "x_weights[1]"),
        ({"p": 0.5}, "p"),
        ({"space": "sphere"}, "x[0]"),
    ],
)
@pytest.mark.parametrize("function", [sw.plan, sw.distance])
def test_invalid_input_names_its_field(function, options, field):
    with pytest.raises(sw.InputError) as caught:
        function([[2, 0], [0, 1]], [[1, 0]], method="certified", **options)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("options", "field"),
    [({"unbalanced": sw.Unbalanced()}, "method"), ({"aggregate": "max"}, "aggregate")],
)
def test_distance_rejects_options_of_other_methods(options, field):
    with pytest.raises(sw.InputError, match=f"^{field}.*certified"):
        sw.distance([[2, 0], [0, 1]], [[1, 0]], method="certified", **options)
