"""Importance sampling gives the CPU's result on a GPU, with few synchronizations."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.sliced.importance import gaussian, singular
from tests.support.cuda_comparison import count_synchronizations
from tests.support.geometries import normalize_rows

pytest.importorskip("triton")


@pytest.mark.parametrize(
    ("space", "spread", "p", "expected_count"),
    [
        ("sphere", 10, 2, 1),
        ("sphere", 1e-3, 2, 2),
        ("poincare", 1e-3, 2, 2),
        ("euclidean", 1, 8, 1),
    ],
)
def test_cuda_importance_sampling_matches_cpu(
    device, rng, monkeypatch, space, spread, p, expected_count
):
    monkeypatch.setattr(gaussian, "_RANK", 2)  # the Triton interpreter is slow
    monkeypatch.setattr(singular, "_PILOT_PROJECTION_COUNT", 2)
    offsets = spread * rng.normal(size=(2, 4, 4))
    clouds = normalize_rows(np.eye(4)[0] + offsets) * (0.999 if space == "poincare" else 1)

    def compute_results(x, y):
        result = sw.distance(x, y, space=space, p=p, n_projections=2)
        return result.interval, torch.autograd.grad(result.distance, x)[0]

    expected = compute_results(*(torch.tensor(cloud, requires_grad=True) for cloud in clouds))
    tensors = [torch.tensor(cloud, device=device, requires_grad=True) for cloud in clouds]
    for _ in range(2):  # the first call runs the self-tests
        with count_synchronizations(device) as get_count:
            interval, gradient = compute_results(*tensors)
    assert get_count() == expected_count
    assert_allclose(interval, expected[0], 1e-7)
    assert_allclose(gradient.cpu(), expected[1], 1e-6, 1e-9)


def test_cuda_tail_bound_matches_cpu_without_extra_synchronization(device, rng, monkeypatch):
    monkeypatch.setattr(singular, "_PILOT_PROJECTION_COUNT", 2)
    clouds = normalize_rows(np.eye(4)[[0, 0, 1], None] + 1e-3 * rng.normal(size=(3, 4, 4)))
    options = {"space": "sphere", "n_projections": 2, "intervals": True}
    expected = sw.distance_matrix(list(clouds), **options).intervals
    tensors = [torch.tensor(cloud, device=device) for cloud in clouds]
    for _ in range(2):  # the first call runs the self-tests
        with count_synchronizations(device) as get_count:
            actual = sw.distance_matrix(tensors, **options).intervals
    assert get_count() == 2
    assert_allclose(actual.cpu(), expected, 1e-7)


def test_cuda_weighted_usw_matches_cpu(device, rng, monkeypatch):
    monkeypatch.setattr(singular, "_PILOT_PROJECTION_COUNT", 2)
    clouds = normalize_rows(np.eye(4)[0] + 1e-3 * rng.normal(size=(2, 4, 4)))
    options = {"space": "sphere", "n_projections": 2, "unbalanced": sw.Unbalanced("usw", rho=1e-5)}
    results = []
    for target in ("cpu", device):
        x, y = (torch.tensor(cloud, device=target, requires_grad=True) for cloud in clouds)
        result = sw.distance(x, y, **options)
        results.append(
            [*result.interval, *torch.autograd.grad(result.distance, x)[0].cpu().ravel()]
        )
    assert_allclose(results[1], results[0], 1e-6, 1e-9)
