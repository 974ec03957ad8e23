import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose

import slicewise as sw
from tests.support.geometries import GEOMETRIES


def test_linear_map_matches_pot_and_survives_saving(rng, tmp_path):
    x, y, new_points = rng.normal(size=(3, 2000, 3)) @ rng.normal(size=(3, 3, 3))
    expected = ot.da.LinearTransport(reg=0).fit(Xs=x, Xt=y + 5).transform(Xs=new_points)
    sw.adapt(x, y + 5, method="linear").model.save(tmp_path / "model.safetensors")
    model = sw.load_model(tmp_path / "model.safetensors")
    assert_allclose(model.transform(new_points), expected, atol=1e-5)


def test_linear_map_matches_weighted_moments_of_mixed_scales(rng):
    x, y = rng.normal(size=(2, 3000, 3)) @ rng.normal(size=(2, 3, 3)) * [1e-6, 1, 1e6]
    a, b = rng.random((2, 3000))
    points = sw.adapt(x, y, source_weights=a, target_weights=b, method="linear").points.numpy()
    assert_allclose(
        np.cov(points.T, aweights=a, bias=True), np.cov(y.T, aweights=b, bias=True), 1e-5
    )
    assert_allclose(np.average(points, 0, a), np.average(y, 0, b), 1e-6)


def test_linear_map_stays_bounded_with_few_points_and_constant_columns(rng):
    x, y, new_points = rng.normal(size=(3, 10, 30))
    x[:, :2] = y[:, 1:3] = 7
    assert sw.adapt(x, y, method="linear").model.transform(new_points).abs().max() < 20


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_linear_map_between_equal_samples_is_the_identity(geometry, rng):
    x = geometry.sample_points(rng, 12)
    points = sw.adapt(x, x, method="linear", space=geometry.space).points.numpy()
    assert max(map(geometry.compute_distance, x, points)) < 1e-6
