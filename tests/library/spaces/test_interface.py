"""The `Space` interface, tested with user-defined geometries."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from tests.support.geometries import GEOMETRIES

pytestmark = pytest.mark.usefixtures("backend")


class LogarithmicSpace(sw.Euclidean):
    """Euclidean after a map of the points."""

    supports_standardization = False

    def compute_features(self, points):
        return points.log()


class RadialSpace(sw.Euclidean):
    """The coordinate of a point is its distance to the direction."""

    is_linear = False

    def project(self, features, directions):
        return (features - directions[:, None]).norm(dim=-1)


def test_custom_features_are_applied_before_slicing(rng):
    x, y = rng.uniform(1, 9, size=(2, 20, 3))
    expected = sw.distance(np.log(x), np.log(y)).distance
    assert_allclose(sw.distance(x, y, space=LogarithmicSpace()).distance, expected)
    with pytest.raises(sw.InputError, match="standardize"):
        sw.distance(x, y, space=LogarithmicSpace(), standardize=True)


def test_custom_projection_gives_distances_and_intervals(rng):
    clouds = rng.normal(size=(3, 20, 3))
    centers = sw.draw_directions(3, n_projections=129).numpy()
    rows = np.sort(np.linalg.norm(clouds[:, None] - centers[:, None], axis=-1))
    expected = np.mean(np.abs(rows[:, None] - rows) ** 3, (2, 3)) ** (1 / 3)
    options = {"space": RadialSpace(), "p": 3, "n_projections": 129}
    assert_allclose(sw.distance_matrix(clouds, **options).distances, expected)
    lower, upper = sw.distance(clouds[0], clouds[1], **options).interval
    assert 0.8 * expected[0, 1] < lower < expected[0, 1] < upper < 1.2 * expected[0, 1]


def test_custom_projection_is_differentiable(rng):
    x, y = torch.tensor(rng.normal(size=(2, 5, 2)))
    options = {"space": RadialSpace(), "n_projections": 70}
    assert torch.autograd.gradcheck(lambda x: sw.distance(x, y, **options).cost, x.requires_grad_())


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_project_vjp_matches_autograd(rng, geometry):
    space = geometry.space
    points = space.validate_points(torch.tensor(geometry.sample_points(rng, 7)), "x")
    features = space.compute_features(points).requires_grad_()
    directions = torch.tensor(
        space.sample_directions(tuple(points.shape[1:]), 11, 0, "random").vectors
    )
    grad_coordinates = torch.tensor(rng.normal(size=(len(directions), 7)))
    (expected,) = torch.autograd.grad(
        space.project(features, directions), features, grad_coordinates
    )
    torch.testing.assert_close(
        space.project_vjp(features.detach(), directions, grad_coordinates), expected
    )
