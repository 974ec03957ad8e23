import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from tests.support.geometries import GEOMETRIES


@pytest.fixture(params=GEOMETRIES)
def geometry(request):
    return GEOMETRIES[request.param]


@pytest.mark.parametrize("t", [0, 0.3, 0.8, 1])
def test_interpolation_divides_each_geodesic_at_t(geometry, rng, t):
    x, y = geometry.sample_points(rng, 5), geometry.sample_points(rng, 4)
    result = sw.plan(x, y, space=geometry.space)
    points = result.interpolate_points(t).numpy()
    for start, point, end in zip(x[result.rows], points, y[result.columns], strict=True):
        lengths = geometry.compute_distance(start, point), geometry.compute_distance(point, end)
        assert_allclose(
            lengths, np.array([t, 1 - t]) * geometry.compute_distance(start, end), atol=1e-6
        )


def test_interpolation_between_antipodes_reaches_the_equator():
    result = sw.plan([[0.0, 0, 1]], [[0.0, 0, -1]], space="sphere")
    assert result.interpolate_points(0.5)[0, 2].item() == pytest.approx(0, abs=1e-6)


def test_barycentric_image_is_a_stationary_point_of_squared_distances(geometry, rng):
    space, x, y = geometry.space, geometry.sample_points(rng, 3), geometry.sample_points(rng, 8)
    result = sw.plan(x, y, space=space)
    images = result.map_points()
    assert images.shape == x.shape
    vectors = space.log(images[result.rows], torch.tensor(y)[result.columns]).reshape(
        len(result.mass), -1
    )
    sums = (
        torch.zeros(3, vectors.shape[1])
        .double()
        .index_add(0, result.rows, result.mass[:, None] * vectors)
    )
    assert sums.abs().max() < 1e-6 * vectors.abs().max()


def test_images_are_in_input_units_and_skip_points_without_weight(rng):
    x, y = rng.normal(size=(2, 6, 2)) * [1, 1000]
    result = sw.plan(x, y, x_weights=[0, 1, 2, 3, 1, 1], standardize=True)
    dense = np.zeros((6, 6))
    dense[result.rows, result.columns] = result.mass
    assert_allclose(result.map_points(), [x[0], *(dense @ y)[1:] / dense.sum(1)[1:, None]])


def test_given_directions_select_best_slice_plan():
    result = sw.plan([[0, 0], [1, 9]], [[1, 0], [0, 9]], directions=[[1, 0]])
    assert (result.columns.tolist(), result.lower_bound, result.converged) == ([1, 0], None, None)
    with pytest.raises(sw.InputError, match=r"^tolerance applies only to method='certified'"):
        sw.plan([0], [1], method="best", tolerance=0.1)
    with pytest.raises(sw.InputError, match=r"^t must be a number from 0 to 1, got 2"):
        result.interpolate_points(2)
