import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose

import slicewise as sw


@pytest.fixture
def gaussians(rng):
    factors = rng.normal(size=(4, 4)), rng.normal(size=(3, 3))
    return [
        sw.Gaussian(rng.normal(size=len(factor)), factor @ factor.T + 0.1 * np.eye(len(factor)))
        for factor in factors
    ]


def test_gaussian_gromov_wasserstein_matches_pot(gaussians):
    result = sw.match(*gaussians, method="gromov_wasserstein")
    expected = ot.gaussian.gaussian_gromov_wasserstein_distance(
        *(gaussian.covariance for gaussian in gaussians)
    )
    assert result.cost == pytest.approx(expected**2)


def test_knothe_map_is_triangular_and_pushes_forward_to_target(gaussians, rng):
    x, y = gaussians
    result = sw.match(x, y, x_subspace=np.eye(4)[:2], y_subspace=np.eye(3)[:2])
    matrix = result.matrix.numpy()
    assert_allclose(matrix @ x.covariance @ matrix.T, y.covariance)
    assert_allclose(matrix @ x.mean + result.offset.numpy(), y.mean)
    assert_allclose(matrix[:2, 2:], 0, atol=1e-12)
    differences = rng.multivariate_normal(np.zeros(4), 2 * x.covariance, 400_000)
    errors = (differences**2).sum(1) - ((differences @ matrix.T) ** 2).sum(1)
    assert result.cost == pytest.approx((errors**2).mean(), rel=0.03)
    reverse = sw.match(y, x, x_subspace=np.eye(3)[:2], y_subspace=np.eye(4)[:2])
    assert reverse.matrix is None
    assert_allclose(reverse.cross_covariance.T, result.cross_covariance)


def test_independent_coupling_correlates_only_subspaces(gaussians):
    x, y = gaussians
    result = sw.match(
        x, y, x_subspace=[1, 0, 0, 0], y_subspace=[1, 0, 0], coupling="monge_independent"
    )
    expected = np.outer(x.covariance[0], y.covariance[0]) / np.sqrt(
        x.covariance[0, 0] * y.covariance[0, 0]
    )
    assert result.matrix is None
    assert_allclose(result.cross_covariance, expected)


def test_gaussian_match_is_identity_on_itself_and_rejects_singular_covariance(gaussians):
    result = sw.match(gaussians[0], gaussians[0])
    assert result.cost == 0
    assert_allclose(result.matrix, np.eye(4), atol=1e-9)
    with pytest.raises(sw.InputError, match=r"y\.covariance must be positive definite"):
        sw.match(gaussians[0], sw.Gaussian([0, 0], [1, 0]))
