"""The values of unbalanced transport, compared with convex solvers, POT and closed forms."""

from functools import partial

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import slicewise as sw
from tests.support.geometries import GEOMETRIES
from tests.support.oracles import compute_slice_costs, solve_convex_unbalanced

parametrize_spaces = pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
SOLVERS = {"usw": ("usw", "sliced"), "suot": ("suot", "sliced"), "exact": ("usw", "exact")}
parametrize_solvers = pytest.mark.parametrize("solver", SOLVERS)


def compute_distance(x, y, solver="usw", *, a=None, b=None, solver_options=(), rho=None, **options):
    unbalanced = sw.Unbalanced(SOLVERS[solver][0], rho, **dict(solver_options))
    return sw.distance(
        x, y, x_weights=a, y_weights=b, method=SOLVERS[solver][1], unbalanced=unbalanced, **options
    )


@parametrize_spaces
@parametrize_solvers
@pytest.mark.parametrize(("p", "rho"), [(2, (0.05, 0.2)), (1, (None, 0.3)), (1.5, (2, None))])
def test_cost_matches_convex_solver(geometry, rng, solver, p, rho):
    space, (x, y) = geometry.space, (geometry.sample_points(rng, n) for n in (6, 5))
    a, b, directions = rng.uniform(0.1, 1, 6), rng.uniform(0.1, 3, 5), None
    if solver == "exact":
        tables = np.array([[[geometry.compute_distance(u, v) ** p for v in y] for u in x]])
    else:
        if space.kind != "circle":
            directions = sw.project(x, space=space, n_projections=3).directions
        tables = compute_slice_costs(x, y, space, directions, p)
    groups = tables[:, None] if solver == "suot" else [tables]
    values, marginals = zip(
        *(solve_convex_unbalanced(group, a, b, rho) for group in groups), strict=True
    )
    actual = compute_distance(
        x, y, solver, a=a, b=b, rho=rho, space=space, p=p, directions=directions
    )
    assert (actual.converged, actual.rho) == (True, rho)
    assert np.mean(values) * (1 - 1e-5) <= actual.cost <= np.mean(values) * (1 + actual.gap + 1e-5)
    if len(groups) == 1:
        assert actual.x_weights.numpy() == pytest.approx(marginals[0][0], abs=0.03)
        assert actual.y_weights.numpy() == pytest.approx(marginals[0][1], abs=0.03)
    else:
        assert actual.x_weights is None


@given(
    st.integers(0, 10**6), st.sampled_from(["euclidean", "circle"]), st.sampled_from([1, 1.5, 2])
)
def test_one_slice_is_exact_at_any_rho(seed, space, p):
    """Compare with the unsliced solver, on an isometric embedding in two dimensions."""
    rng = np.random.default_rng(seed)
    x, y = (rng.random(n).round(rng.choice([1, 9])) for n in rng.integers(1, 50, 2))
    a, b = (rng.random(len(z)) * (rng.random(len(z)) < 0.7) + np.eye(len(z))[0] for z in (x, y))
    rho = [10 ** rng.uniform(-7, 7), rng.choice([1e-6, 1, 1e6, None])][:: rng.choice([1, -1])]
    embed_in_plane = (
        (lambda z: np.c_[z, 0 * z])
        if space == "euclidean"
        else (lambda z: np.c_[np.cos(2 * np.pi * z), np.sin(2 * np.pi * z)])
    )
    options = {"a": a, "b": b * 10 ** rng.uniform(-6, 6), "rho": rho, "p": p}
    actual = compute_distance(x, y, space=space, **options)
    expected = compute_distance(
        embed_in_plane(x),
        embed_in_plane(y),
        "exact",
        space=space.replace("circle", "sphere"),
        **options,
    )
    assert (actual.converged, expected.converged) == (True, True)
    assert actual.cost.item() == pytest.approx(expected.cost.item(), 1e-4)
    assert (actual.x_weights[a == 0] == 0).all()


@pytest.mark.parametrize("rho", 10.0 ** np.arange(-6, 7))
@pytest.mark.parametrize("space", ["euclidean", "sphere"])
def test_suot_is_at_most_usw_and_usw_at_most_balanced(rng, rho, space):
    x, y = (GEOMETRIES[space].sample_points(rng, n) for n in (30, 25))
    options = {"space": space, "n_projections": 12}
    suot, usw = (compute_distance(x, y, solver, rho=rho, **options) for solver in ("suot", "usw"))
    balanced = sw.distance(x, y, **options).cost
    assert (suot.converged, usw.converged) == (True, True)
    assert 0 < suot.cost * (1 - suot.gap - 1e-9) <= usw.cost <= min(balanced, 2 * rho) * (1 + 2e-4)
    assert rho < 1e5 or suot.cost.item() == pytest.approx(balanced.item(), 1e-4)


@parametrize_solvers
@pytest.mark.parametrize("rho", [1e-6, 1, 1e6, 1e30])
@pytest.mark.parametrize("mass", [1e-12, 1 + 1e-9, 1e12])
def test_two_point_cost_matches_closed_form(solver, rho, mass):
    actual = compute_distance(
        [[0, 0]],
        [[1, 1]],
        solver,
        b=[mass],
        rho=rho,
        **({} if solver == "exact" else {"directions": np.eye(2)}),
    )
    decay = -np.expm1(-(2 if solver == "exact" else 1) / (2 * rho))
    expected = rho * (np.expm1(np.log(mass) / 2) ** 2 + 2 * np.sqrt(mass) * decay)
    assert actual.cost.item() == pytest.approx(expected, 1e-4)


@parametrize_solvers
def test_zero_weight_point_receives_no_mass(solver):
    x, y = [[0, 0], [3, 3]], [[3, 3], [3, 3.1]]
    options = {"rho": (1e-6, None), "n_projections": 4}
    assert compute_distance(x, y, solver, a=[1, 0], **options).cost == pytest.approx(
        compute_distance(x[:1], y, solver, **options).cost
    )


@parametrize_solvers
@parametrize_spaces
def test_equal_measures_have_zero_cost(geometry, rng, solver):
    x = geometry.sample_points(rng, 9)
    actual = compute_distance(x, x[::-1].copy(), solver, space=geometry.space, n_projections=8)
    assert (actual.cost.item(), actual.converged) == (pytest.approx(0, abs=1e-25), True)


def test_results_match_converged_pot(rng):
    x = rng.normal(size=(20, 3))
    y = rng.normal(size=(15, 3)) + 1
    directions = sw.draw_directions(3, n_projections=10)
    *_, usw = ot.unbalanced_sliced_ot(
        torch.tensor(x), torch.tensor(y), 1.0, projections=directions.T, numItermax=300
    )
    assert compute_distance(x, y, rho=1, directions=directions).cost == pytest.approx(
        usw.item(), 2e-3
    )
    a, b = np.full(20, 0.05), np.full(15, 0.1)
    plan = ot.unbalanced.mm_unbalanced(a, b, cdist(x, y) ** 2, 1.0, numItermax=5000)
    assert compute_distance(x, y, "exact", a=a, b=b, rho=1).x_weights.numpy() == pytest.approx(
        plan.sum(1), abs=1e-3
    )


def test_iteration_limit_reports_nonconvergence_and_valid_gap(rng):
    x, y = rng.normal(size=(80, 2)), rng.normal(1, size=(80, 2))
    truncated, complete = (
        compute_distance(x, y, rho=0.02, solver_options={"max_iterations": n}) for n in (3, 5000)
    )
    assert (truncated.converged, truncated.iterations, complete.converged) == (False, 3, True)
    assert truncated.cost * (1 - truncated.gap) <= complete.cost < truncated.cost


@pytest.mark.parametrize("name", ["euclidean", "poincare", "sphere"])
def test_stochastic_usw_matches_usw_with_many_directions(rng, name):
    x, y = (GEOMETRIES[name].sample_points(rng, 40) for _ in range(2))
    compute_in_space = partial(compute_distance, x, y, space=GEOMETRIES[name].space)
    actual = compute_in_space(n_projections=16, solver_options={"stochastic": True})
    assert (actual.gap, actual.converged) == (None, True)
    assert actual.standard_error < 0.02 * actual.distance
    assert actual.cost.item() == pytest.approx(
        compute_in_space(n_projections=4000).cost.item(), 0.03
    )


@pytest.mark.parametrize("solver", ["usw", "suot"])
def test_interval_covers_limit_of_many_directions(rng, solver):
    x, y = rng.normal(size=(30, 5)), rng.normal(size=(30, 5)) * [3, 1, 1, 1, 1]
    limit = compute_distance(x, y, solver, n_projections=20_000).distance
    intervals = [
        compute_distance(x, y, solver, n_projections=64, seed=seed).interval
        for seed in range(1, 41)
    ]
    assert sum(low <= limit <= high for low, high in intervals) >= 36


def test_default_rho_scales_with_data_and_ignores_order_and_outliers(rng):
    x, y = rng.normal(size=(2, 200, 3))
    actual = compute_distance(x, y)
    assert actual.rho == compute_distance(y[::-1].copy(), x, seed=4).rho
    assert compute_distance(1e-9 * x, 1e-9 * y).distance == pytest.approx(
        1e-9 * actual.distance.item(), 1e-3
    )
    x[0] = 1e4
    with_outlier = compute_distance(x, y)
    assert with_outlier.rho == pytest.approx(actual.rho, 0.3)
    assert (with_outlier.converged, with_outlier.x_weights[0]) == (True, pytest.approx(0))


@parametrize_solvers
@pytest.mark.parametrize("rho", [None, (0.5, 3)])
def test_matrix_matches_separate_pairs(rng, solver, rho):
    support, weights = rng.normal(size=(9, 2)), rng.random((4, 9)) * (rng.random((4, 9)) < 0.7)
    options = {
        "method": SOLVERS[solver][1],
        "unbalanced": sw.Unbalanced(SOLVERS[solver][0], rho),
        "n_projections": 16,
    }
    actual = sw.distance_matrix(sw.SharedSupport(support, weights), intervals=True, **options)
    pairs = [
        [
            compute_distance(support, support, solver, a=a, b=b, rho=actual.rho, n_projections=16)
            for b in weights
        ]
        for a in weights
    ]
    assert actual.converged
    assert actual.distances.numpy() == pytest.approx(
        np.array([[p.distance for p in row] for row in pairs]), 2e-4
    )
    assert actual.intervals[1, 3].tolist() == pytest.approx(pairs[1][3].interval, 0.02)


@pytest.mark.parametrize(
    ("solver_options", "options", "field", "message"),
    [
        ({"rho": 0}, {}, "unbalanced.rho", "above 0"),
        ({"rho": [1, -2]}, {}, "unbalanced.rho", "above 0"),
        ({"rho": "big"}, {}, "unbalanced.rho", "one for each marginal"),
        ({"method": "uot"}, {}, "unbalanced.method", "did you mean 'suot'"),
        ({"method": "suot", "stochastic": True}, {}, "unbalanced.stochastic", "usw"),
        (
            {"stochastic": True},
            {"directions": [[1, 0]]},
            "unbalanced.stochastic",
            "resamples directions",
        ),
        ({}, {"y_weights": [0]}, "y_weights", "all zero"),
        ({}, {"tolerance": 0.1}, "tolerance", "unbalanced.tolerance"),
        ({}, {"aggregate": "max"}, "aggregate", "balanced"),
        ({"rho": 1}, {"p": 900}, "p", "overflow"),
        ({"rho": 1}, {"p": 900, "method": "exact"}, "p", "overflow"),
    ],
)
def test_invalid_options_raise_input_error(solver_options, options, field, message):
    with pytest.raises(sw.InputError, match=message) as error_info:
        sw.distance([[0, 0]], [[9, 9]], unbalanced=sw.Unbalanced(**solver_options), **options)
    assert error_info.value.field == field


@parametrize_solvers
@pytest.mark.parametrize("outlier_value", [3e3, 1e6, 1e30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_outlier_adds_only_its_mass_penalty(rng, solver, outlier_value, dtype):
    x, y = rng.normal(size=(2, 40, 3)).astype(dtype)
    options = {"a": np.ones(40), "b": np.ones(40), "rho": 0.5, "n_projections": 16}
    clean = compute_distance(x[1:], y[1:], solver, **options | {"a": np.ones(39), "b": np.ones(39)})
    x[0, 1], y[0, 0] = -outlier_value, outlier_value / 2
    actual = compute_distance(x, y, solver, **options)
    assert (actual.converged, actual.cost.item()) == (
        True,
        pytest.approx(clean.cost.item() + 1, 3e-4),
    )
    matrix_options = {
        "unbalanced": sw.Unbalanced(SOLVERS[solver][0], 0.5),
        "method": SOLVERS[solver][1],
        "n_projections": 16,
    }
    matrix = sw.distance_matrix([x, y], x_weights=np.ones((2, 40)), **matrix_options).distances
    assert matrix[0, 1].item() == pytest.approx(actual.distance.item(), 2e-4)


@parametrize_solvers
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("thread_count", [1, 2], indirect=True)
def test_progress_is_monotonic(rng, solver, count, thread_count):
    clouds, fractions = rng.normal(size=(2, count, 60, 2)), []
    unbalanced = sw.Unbalanced(SOLVERS[solver][0], 0.05)
    sw.distance_matrix(
        *clouds, unbalanced=unbalanced, method=SOLVERS[solver][1], progress=fractions.append
    )
    # Only the calling thread reports between tasks, and another thread may run all of them.
    assert len(fractions) > (2 if thread_count == 1 else 0)
    assert fractions[-1] == 1 or solver != "suot"
    assert [0, *fractions, 1] == sorted([0, *fractions, 1])
