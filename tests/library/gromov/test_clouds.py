import itertools

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group

import slicewise as sw


def to_dense_plan(result, n, m):
    plan = np.zeros((n, m))
    np.add.at(plan, (result.rows.numpy(), result.columns.numpy()), result.mass.numpy())
    return plan


def compute_reference_cost(x, y, plan):
    """Evaluate the definition, for cost tensors x of shape (n, n, k) and y of (m, m, k)."""
    return np.einsum(
        "ijkl,ij,kl", ((x[:, None, :, None] - y[None, :, None]) ** 2).sum(-1), plan, plan
    )


def compute_squared_distances(points):
    return cdist(points, points, "sqeuclidean")[..., None]


def compute_products(points, scales=1):
    return points[:, None] * points * np.sqrt(scales)


def compute_min_permutation_cost(x, y):
    plans = (
        np.eye(len(x))[list(order)] / len(x) for order in itertools.permutations(range(len(x)))
    )
    return min(compute_reference_cost(x, y, plan) for plan in plans)


@pytest.mark.parametrize("seed", range(4))
def test_inner_gw_1d_matches_best_permutation(seed):
    x, y = np.random.default_rng(seed).normal(0.3, 1, (2, 5, 1))
    assert sw.match(x, y, method="inner_gw_1d").cost == pytest.approx(
        compute_min_permutation_cost(compute_products(x), compute_products(y))
    )


def test_weighted_inner_gw_1d_matches_best_linear_program(rng):
    x = rng.normal(size=(6, 1))
    y = rng.normal(size=(4, 1))
    a = np.arange(6) / 15
    b = rng.dirichlet([1] * 4)
    result = sw.match(x, y, x_weights=3 * a, y_weights=b, method="inner_gw_1d")
    plans = [ot.emd(a, b, sign * x @ y.T) for sign in (1, -1)]
    costs = [
        compute_reference_cost(compute_products(x), compute_products(y), plan) for plan in plans
    ]
    assert result.cost == pytest.approx(min(costs))
    assert_allclose(to_dense_plan(result, 6, 4), plans[np.argmin(costs)], atol=1e-12)


@pytest.mark.parametrize("degeneracy", [1, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_hadamard_matches_best_permutation(seed, degeneracy):
    x, y = np.random.default_rng(seed).normal(size=(2, 5, 3))
    result = sw.match(x, y, method="hadamard", degeneracy=degeneracy)
    scales = degeneracy ** np.arange(3)
    cost_tensors = compute_products(x, scales), compute_products(y, scales)
    assert result.cost == pytest.approx(
        compute_reference_cost(*cost_tensors, to_dense_plan(result, 5, 5))
    )
    assert result.cost == pytest.approx(compute_min_permutation_cost(*cost_tensors))


def test_hadamard_with_tiny_degeneracy_matches_first_coordinate_plan(rng):
    x, y = rng.normal(size=(2, 30, 2))
    result = sw.match(x, y, method="hadamard", degeneracy=1e-9)
    expected = sw.match(x[:, 0], y[:, 0], method="inner_gw_1d")
    assert_allclose(to_dense_plan(result, 30, 30), to_dense_plan(expected, 30, 30))


@pytest.mark.parametrize("dimension", [1, 2])
def test_detour_recovers_isometry_into_higher_dimension(rng, dimension):
    x, order = rng.gamma(2, size=(40, 3)) * [3, 2, 1], rng.permutation(40)
    y = np.pad(x, ((0, 0), (0, 2)))[order] @ ortho_group.rvs(5, random_state=rng) + 7
    result = sw.match(x, y, subspace_dimension=dimension)
    assert (result.cost, list(order[result.columns])) == (0, result.rows.tolist())


def test_detour_couples_fibers_by_knothe_or_product_coupling(rng):
    x = np.column_stack([np.repeat([0, 1, 5], 4), rng.gamma(1, size=12)])
    y, axes = x[::-1, ::-1] * [-1, 1], {"x_subspace": [1, 0], "y_subspace": [[0, 2]]}
    knothe, independent = (
        sw.match(x, y, coupling=c, **axes) for c in ("monge_knothe", "monge_independent")
    )
    assert_allclose(to_dense_plan(knothe, 12, 12), np.eye(12)[::-1] / 12)
    assert_allclose(
        plan := to_dense_plan(independent, 12, 12), np.kron(np.eye(3)[::-1], np.ones((4, 4))) / 48
    )
    assert independent.cost == pytest.approx(
        compute_reference_cost(compute_squared_distances(x), compute_squared_distances(y), plan)
    )


def test_detour_preserves_weighted_marginals(rng):
    x, y = rng.integers(0, 3, (20, 3)), rng.integers(0, 4, (15, 3))
    a, b = rng.dirichlet([1] * 20) * (np.arange(20) > 0), rng.dirichlet([1] * 15)
    result = sw.match(x, y, x_weights=a, y_weights=b, x_subspace=[1, 0, 0], y_subspace=[0, 0, 1])
    plan = to_dense_plan(result, 20, 15)
    assert_allclose(
        np.concatenate([plan.sum(1), plan.sum(0)]), np.concatenate([a / a.sum(), b]), atol=1e-12
    )
    assert result.cost == pytest.approx(
        compute_reference_cost(compute_squared_distances(x), compute_squared_distances(y), plan)
    )


ANGLES = np.arange(12) * np.pi / 6
SYMMETRIC_SHAPES = {
    "ring": np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]),
    "cube": np.indices((2, 2, 2)).reshape(3, -1).T,
    "grid": np.indices((5, 5)).reshape(2, -1).T,
    "pair": np.array([[0], [1]]),
}


@pytest.mark.parametrize("name", SYMMETRIC_SHAPES)
def test_gromov_wasserstein_is_zero_between_isometric_symmetric_shapes(rng, name):
    x = SYMMETRIC_SHAPES[name]
    rotated = np.pad(rng.permutation(x), ((0, 0), (0, 1))) @ ortho_group.rvs(
        x.shape[1] + 1, random_state=rng
    )
    for y in (x, rotated):
        result = sw.match(x, y, method="gromov_wasserstein")
        assert result.cost == 0
        assert (
            compute_reference_cost(
                compute_squared_distances(x),
                compute_squared_distances(y),
                to_dense_plan(result, len(x), len(x)),
            )
            < 1e-20
        )


def test_gromov_wasserstein_is_no_worse_than_pot_default(rng):
    x, y = rng.normal(size=(14, 2)), rng.normal(size=(11, 3))
    result = sw.match(x, y, method="gromov_wasserstein")
    assert result.cost == pytest.approx(
        compute_reference_cost(
            compute_squared_distances(x),
            compute_squared_distances(y),
            to_dense_plan(result, 14, 11),
        )
    )
    assert result.cost <= ot.gromov_wasserstein2(
        compute_squared_distances(x)[..., 0], compute_squared_distances(y)[..., 0]
    ) * (1 + 1e-6)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([[0, 1, 2]], {"method": "hadamard"}, "y has dimension 3 but x has 2"),
        ([0], {"method": "inner_gw_1d"}, "x has dimension 2; .* requires dimension 1"),
        ([0], {"subspace_dimension": 2}, "y has dimension 1"),
        ([0], {"x_subspace": [[1, 1], [2, 2]]}, "linearly dependent"),
        ([0], {"degeneracy": 0.5}, "only for method 'hadamard'"),
        ([1e200], {}, "rescale"),
        (sw.Gaussian(0), {}, "y is a Gaussian, but x is a cloud"),
    ],
)
def test_match_invalid_input_names_field(y, options, message):
    with pytest.raises(sw.InputError, match=message):
        sw.match([[0, 1], [2, 2]], y, **options)
