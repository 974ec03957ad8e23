import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.distances import pairs
from tests.support.cuda_comparison import assert_matches_cpu, count_synchronizations
from tests.support.geometries import GEOMETRIES

X_SIZES, Y_SIZES = (6, 3, 6, 1), (6, 7, 2, 4)


def sample_batch(rng, sizes, sample_points=lambda rng, n: rng.normal(size=(n, 3))):
    return [torch.tensor(sample_points(rng, size), requires_grad=True) for size in sizes]


def assert_matches_loop(xs, ys, x_weights=None, tolerance=1e-9, **options):
    """Compare values and gradients, with a different factor for each pair."""
    weights, factors = x_weights or [None] * len(xs), torch.arange(1, len(xs) + 1)
    actual = sw.compare_pairs(xs, ys, x_weights=x_weights, intervals=True, **options)
    partners = [ys] * len(xs) if isinstance(ys, str) else ys
    triples = zip(xs, partners, weights, strict=True)
    results = [sw.distance(x, y, x_weights=w, **options) for x, y, w in triples]
    expected = torch.stack([result.cost for result in results])
    variables = [t for t in (*xs, *partners, *weights) if isinstance(t, torch.Tensor)]
    actual_values, expected_values = (
        (costs, *torch.autograd.grad((costs * factors).sum(), variables))
        for costs in (actual.costs, expected)
    )
    torch.testing.assert_close(actual_values, expected_values, rtol=tolerance, atol=tolerance)
    if results[0].interval:
        assert_allclose(actual.intervals, [result.interval for result in results], 1e-4)
    return actual


def test_batch_matches_pot(rng):
    xs, ys = rng.normal(size=(2, 5, 30, 4))
    directions = sw.draw_directions(4, n_projections=19).numpy()
    expected = [
        ot.sliced_wasserstein_distance(x, y, projections=directions.T)
        for x, y in zip(xs, ys, strict=True)
    ]
    assert_allclose(sw.compare_pairs(xs, ys, n_projections=19).distances, expected)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_ragged_weighted_batch_matches_loop_in_every_space(rng, name):
    geometry = GEOMETRIES[name]
    xs, ys = (sample_batch(rng, sizes, geometry.sample_points) for sizes in (X_SIZES, Y_SIZES))
    weights = sample_batch(rng, X_SIZES, lambda rng, n: rng.random(n))
    assert_matches_loop(xs, ys, weights, space=geometry.space, n_projections=11)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p": 1},
        {"p": 40},
        {"method": "exact"},
        {"aggregate": "max"},
        {"unbalanced": sw.Unbalanced("usw", 2)},
        {"unbalanced": sw.Unbalanced("suot", 2)},
    ],
    ids=str,
)
def test_batch_matches_loop_for_each_option(backend, rng, options):
    xs, ys = sample_batch(rng, X_SIZES), sample_batch(rng, Y_SIZES)
    actual = assert_matches_loop(xs, ys, tolerance=1e-7, n_projections=25, **options)
    with torch.no_grad():
        assert_allclose(sw.compare_pairs(xs, ys, n_projections=25, **options).costs, actual.costs)


def test_batch_against_uniform_distribution_matches_loop(rng):
    xs = sample_batch(rng, X_SIZES, GEOMETRIES["sphere"].sample_points)
    assert_matches_loop(xs, "uniform", space="sphere", n_projections=5)


def test_concentrated_pair_is_sampled_by_importance_as_in_distance(rng):
    def sample_cloud(rng, n):
        return [48, 2] + rng.normal(size=(n, 2)) * (0.01 if n == 20 else 10)

    xs, ys = (sample_batch(rng, (30, 20, 30), sample_cloud) for _ in range(2))
    assert_matches_loop(xs, ys, space=sw.Sphere("lat_lon"), n_projections=16)


def test_blocks_and_identical_measures_do_not_change_other_pairs(rng, monkeypatch):
    xs, ys = sample_batch(rng, X_SIZES), sample_batch(rng, Y_SIZES)
    ys[0] = xs[0].detach().requires_grad_()
    assert assert_matches_loop(xs, ys).distances[0] == 0
    monkeypatch.setattr(pairs, "_BLOCK_POINTS", 20)
    assert_matches_loop(xs, ys)


@pytest.mark.parametrize(
    "options", [{"standardize": True}, {"unbalanced": sw.Unbalanced()}], ids=str
)
def test_fitted_options_are_shared_as_in_a_matrix(rng, monkeypatch, options):
    monkeypatch.setattr(pairs, "_BLOCK_POINTS", 20)
    xs, ys = rng.normal(size=(2, 4, 7, 2)) * np.arange(1, 5)[:, None, None]
    expected = sw.distance_matrix(xs, ys, n_projections=8, **options).distances.diagonal()
    assert_allclose(sw.compare_pairs(xs, ys, n_projections=8, **options).distances, expected)


def test_tolerance_applies_to_every_pair(rng):
    result = sw.compare_pairs(*rng.normal(size=(2, 3, 20, 5)), tolerance=0.02, n_projections=64)
    assert result.converged
    assert ((result.intervals / result.distances[:, None] - 1).abs() <= 0.02).all()


@pytest.mark.parametrize(
    ("ys", "field"),
    [([[0, 1]], "ys"), ([[0], [np.nan]], r"ys\[1\]\[0\]"), (None, "ys"), ("uniform", "y")],
)
def test_invalid_batch_names_its_field(ys, field):
    with pytest.raises(sw.InputError, match=f"^{field} "):
        sw.compare_pairs([[0, 1], [2, 3]], ys)


@pytest.mark.parametrize("space", ["euclidean", "sphere"])
def test_batch_on_cuda_matches_cpu(device, rng, space):
    def compute_results(x, y):
        loss = sw.SlicedWassersteinLoss(space=space, n_projections=2, reduction="none").eval()
        result = sw.compare_pairs(x.split([2, 4]), y, space=space, n_projections=3, intervals=True)
        values = loss(x.view(2, 3, 3), y)
        total = result.costs[0] + 2 * result.costs[1] + values[0] + 3 * values[1]
        return [result.intervals, values, *torch.autograd.grad(total, (x, y))]

    x, y = (GEOMETRIES[space].sample_points(rng, count)[:, :3] for count in (6, 8))
    x, y = (points / np.linalg.norm(points, axis=1, keepdims=True) for points in (x, y))
    assert_matches_cpu(device, compute_results, x, y.reshape(2, 4, 3), rtol=1e-7)


def test_batched_loss_on_cuda_never_synchronizes(device, rng):
    x, y = torch.tensor(rng.normal(size=(2, 3, 4, 2)), device=device).float().requires_grad_()
    loss = sw.SlicedWassersteinLoss(n_projections=2)
    torch.autograd.grad(loss(x, y), x)
    with count_synchronizations(device) as get_count:
        torch.autograd.grad(loss(x, y), x)
    assert get_count() == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y, **options: sw.distance(x, y, **options),
        lambda x, y, **options: sw.distance_matrix([x, y], **options),
        lambda x, y, **options: sw.compare_pairs([x, x], [y, y], **options),
    ],
)
def test_unconverged_solver_warns_at_the_caller(rng, recwarn, call):
    x, y = rng.normal(size=(2, 20, 5))
    call(x, y, tolerance=0.5)
    assert not recwarn
    with pytest.warns(sw.ConvergenceWarning, match="max_projections") as caught:
        call(x, y, tolerance=1e-6, max_projections=64)
    assert caught[0].filename == __file__
    with pytest.warns(sw.ConvergenceWarning, match="max_iterations"):
        call(x, y, unbalanced=sw.Unbalanced(rho=0.01, max_iterations=1))


@pytest.mark.parametrize("space", ["circle", "sphere"])
@pytest.mark.parametrize("p", [1, 2, 2.5])
@pytest.mark.parametrize("sizes", [(6, 6, 6), (1, 9, 4)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_batch_against_uniform_matches_single_distances(rng, space, p, sizes, is_weighted):
    xs = [torch.tensor(GEOMETRIES[space].sample_points(rng, n), requires_grad=True) for n in sizes]
    weights = [rng.random(n) if is_weighted else None for n in sizes]
    options = {"space": space, "p": p, "n_projections": 9}
    costs = sw.compare_pairs(xs, "uniform", x_weights=weights, **options).costs
    expected = torch.stack(
        [
            sw.distance(x, "uniform", x_weights=w, **options).cost
            for x, w in zip(xs, weights, strict=True)
        ]
    )
    torch.testing.assert_close(costs, expected)
    torch.testing.assert_close(*(torch.autograd.grad(c.sum(), xs) for c in (costs, expected)))
