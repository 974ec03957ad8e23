"""Features and permutation tests on a GPU, against the CPU and against POT."""

import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.backends import devices, get_backend
from slicewise.backends.interface import Problem
from slicewise.core.measures import Measures
from tests.support.cuda_comparison import assert_matches_cpu
from tests.support.geometries import GEOMETRIES

pytest.importorskip("triton")


@pytest.mark.parametrize("space", ["euclidean", "circle"])
def test_cuda_features_and_tests_match_cpu(device, rng, space):
    def compute_results(x, y, weights):
        options = {"space": space, "n_projections": 2}
        features = sw.embed([x, y], x_weights=[weights, None], n_quantiles=5, **options).features
        assert features.device == x.device
        test_result = sw.two_sample_test(x, y, n_permutations=4, **options)
        return [features, test_result.statistic, test_result.p_value]

    x, y = (GEOMETRIES[space].sample_points(rng, n) for n in (7, 4))
    assert_matches_cpu(device, compute_results, x, y, rng.random(7))


@pytest.mark.parametrize("compute_results", [sw.embed, sw.kernel])
def test_cuda_features_name_the_invalid_cloud(device, compute_results):
    clouds = [torch.tensor([[0, value]], device=device) for value in (1.0, np.nan)]
    with pytest.raises(sw.InputError, match=r"xs\[1\]\[0\]\[1\]"):
        compute_results(clouds)


@pytest.mark.parametrize(
    ("size", "marked_count", "split_count", "p", "dtype", "scale"),
    [
        (10, 5, 35, 2, torch.float32, 1),
        (1500, 400, 3, 1, torch.float32, 1),
        (11, 10, 2, 30, torch.float64, 1e40),
    ],
)
def test_cuda_split_distances_match_pot(
    device, rng, monkeypatch, size, marked_count, split_count, p, dtype, scale
):
    monkeypatch.setattr(devices, "get_block_entries", lambda _: size)  # one word and slice a block
    points, directions = rng.normal(size=(size, 2)), np.array([[0.6, 0.8], [0, 1]])
    labels = np.array([rng.permutation(size) < marked_count for _ in range(split_count)])
    pooled_measure = Measures.from_points(torch.tensor(points * scale, dtype=dtype, device=device))
    problem = Problem(pooled_measure, None, directions, p, dtype == torch.float32)
    coordinates = points @ directions.T
    costs = [ot.wasserstein_1d(coordinates[row], coordinates[~row], p=p).mean() for row in labels]
    expected = scale * np.array(costs) ** (1 / p)
    actual = get_backend(pooled_measure.points).compute_split_distances(problem, labels)
    assert_allclose(actual, expected, 1e-5)
