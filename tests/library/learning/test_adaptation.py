"""Domain adaptation."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import expm

import slicewise as sw
from tests.support.geometries import GEOMETRIES, sample_covariances


@pytest.mark.parametrize("method", ["particles", "transform"])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_adapt_reduces_cost_and_saved_model_reproduces_points(rng, name, method, tmp_path):
    space, (x, y) = (
        GEOMETRIES[name].space,
        (GEOMETRIES[name].sample_points(rng, n) for n in (12, 9)),
    )
    result = sw.adapt(x, y, space=space, method=method, steps=6, n_projections=32)
    initial_cost, final_cost = (
        sw.distance(cloud, y, space=space, n_projections=32).cost for cloud in (x, result.points)
    )
    assert final_cost < initial_cost
    assert final_cost <= result.values[-1] * (1 + 1e-4)
    result.model.save(tmp_path / "model")
    assert_allclose(
        sw.load_model(tmp_path / "model").transform(x), result.points, rtol=1e-6, atol=1e-7
    )


@pytest.mark.parametrize(
    "name", [name for name, geometry in GEOMETRIES.items() if not geometry.space.is_linear]
)
def test_recentering_preserves_pairwise_distances(rng, name):
    geometry = GEOMETRIES[name]
    x = geometry.sample_points(rng, 4)
    adapted = sw.adapt(
        x, geometry.sample_points(rng, 5), space=geometry.space, steps=0
    ).points.numpy()
    assert geometry.compute_distance(*adapted[:2]) == pytest.approx(
        geometry.compute_distance(*x[:2])
    )


def test_adapt_preserves_classes_after_large_shift(rng):
    class_means, labels = sample_covariances(rng, 3), np.arange(90) % 3
    size = class_means.shape[-1]

    def sample_session():
        noise = np.eye(size) + 0.05 * rng.normal(size=(90, size, size))
        return noise @ class_means[labels] @ noise.mT

    gain = np.diag(np.geomspace(30, 1 / 30, size))  # the sensor gains of another subject
    x, y = sample_session(), gain @ sample_session() @ gain

    def compute_accuracy(points):
        features = [sw.SPD().compute_features(torch.as_tensor(cloud)) for cloud in (y, points)]
        return np.mean(labels[torch.cdist(*features).argmin(1)] == labels)

    assert compute_accuracy(x) < 0.7
    assert compute_accuracy(sw.adapt(x, y, space="spd").points) > 0.9


def test_transform_method_recovers_small_rotation(rng):
    x = rng.gamma(2, size=(200, 3)) * [3, 2, 1]
    y = x @ expm(np.cross(np.eye(3), [0.1, -0.2, 0.2])) + 50
    result = sw.adapt(x, y, method="transform", steps=60, n_projections=60)
    assert_allclose(result.points, y, atol=0.15)


def test_singular_matrix_error_names_source():
    x = [[[2, 1], [1, 1e59]], [[1, 0], [0, 3]]]
    with pytest.raises(sw.InputError, match="source is too far from the target"):
        sw.adapt(x, [[[9, 0], [0, 4]], [[5, 1], [1, 9]]], space="spd", method="transform")


@pytest.mark.parametrize("method", ["particles", "transform"])
@pytest.mark.parametrize("weight", [0, 1])
def test_adapt_rejects_overflowing_point(rng, method, weight):
    x, y, weights = *rng.random((2, 100, 2)), np.ones(100)
    y[1], weights[1] = 1e300, weight
    with pytest.raises(sw.InputError, match="rescale"):
        sw.adapt(x, y, target_weights=weights, method=method)
