"""`SlicedWassersteinLoss` on a GPU: its values, its directions, and CUDA graphs."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torch._subclasses import FakeTensorMode

import slicewise as sw
from slicewise.backends.cuda import graphs
from slicewise.distances.device_loss import WARMUP_CALLS
from tests.support.cuda_comparison import assert_matches_cpu, count_synchronizations

pytest.importorskip("triton")

from slicewise.backends.cuda.rotation import rotate_directions


def create_clouds(device, rng, y_size=9, dimension=3):
    x, y = (rng.normal(size=(size, dimension)).astype(np.float32) for size in (9, y_size))
    return torch.tensor(x, device=device, requires_grad=True), torch.tensor(y + 1, device=device)


def run_step(loss, x, *others):
    value = loss(x, *others)
    return value.detach(), torch.autograd.grad(3 * value, x)[0]


@pytest.mark.parametrize("y_size", [9, 5])
def test_evaluation_mode_matches_cpu_before_and_after_graph_capture(device, rng, y_size):
    loss = sw.SlicedWassersteinLoss(n_projections=2, seed=4).eval()
    for _ in range(WARMUP_CALLS + 2):
        clouds = (rng.normal(size=(size, 3)).astype(np.float32) for size in (9, y_size))
        assert_matches_cpu(device, lambda x, y: run_step(loss, x, y), *clouds, rtol=1e-5)


@pytest.mark.parametrize(("y_size", "weighted"), [(9, False), (5, True)])
def test_training_step_never_synchronizes(device, rng, y_size, weighted):
    x, y = create_clouds(device, rng, y_size)
    weights = torch.tensor(rng.random(9), device=device) if weighted else None
    run_step(sw.SlicedWassersteinLoss(n_projections=2), x, y, weights)  # runs the self-tests
    for _ in range(2):  # the first capture runs more of them
        loss = sw.SlicedWassersteinLoss(n_projections=2, seed=1)
        with count_synchronizations(device) as get_count:
            for _ in range(WARMUP_CALLS + 2):
                run_step(loss, x, y, weights)
    assert get_count() == 0


def test_resumed_and_copied_losses_repeat_the_replayed_steps(device, rng):
    x, y = create_clouds(device, rng)
    loss, resumed = (sw.SlicedWassersteinLoss(n_projections=2) for _ in range(2))
    values = [run_step(loss, x, y)[0].item() for _ in range(WARMUP_CALLS + 2)]
    assert len(set(values)) == loss.call_count == WARMUP_CALLS + 2
    resumed.load_state_dict(loss.state_dict())
    actual_steps = [run_step(module, x, y) for module in (resumed, copy.deepcopy(loss))]
    expected = run_step(loss, x, y)
    assert all(all(map(torch.equal, actual, expected)) for actual in actual_steps)


def test_captured_graph_draws_new_directions_at_each_replay(device, rng):
    x, y = create_clouds(device, rng)
    loss, reference = (sw.SlicedWassersteinLoss(n_projections=2) for _ in range(2))
    run_step(loss, x, y)
    graph = torch.cuda.CUDAGraph()
    with graphs.capture_graph(graph, device):
        outputs = run_step(loss, x.detach().requires_grad_(), y)
    reference.load_state_dict(loss.state_dict())
    for _ in range(2):
        graph.replay()
        assert all(map(torch.equal, outputs, run_step(reference, x, y)))


@pytest.mark.parametrize("invalid_input", ["nan", "inf", "huge", "negative weight", "zero weights"])
@pytest.mark.parametrize("y_size", [9, 5])
def test_invalid_values_give_a_non_finite_loss_and_gradient(device, rng, invalid_input, y_size):
    x, y = create_clouds(device, rng, y_size)
    weights = {"negative weight": [-1.0] + [1.0] * 8, "zero weights": [0.0] * 9}.get(invalid_input)
    if weights is None:
        y[2, 1] = {"nan": np.nan, "inf": np.inf, "huge": 1e35}[invalid_input]
    weights = weights and torch.tensor(weights, device=device)
    value, gradient = run_step(sw.SlicedWassersteinLoss(n_projections=2), x, y, weights)
    assert not value.isfinite()
    assert not gradient.isfinite().all()


@pytest.mark.parametrize(
    ("space", "y_size"),
    [("euclidean", 3000), ("euclidean", 40), ("sphere", 3000), ("poincare", 40)],
)
def test_loss_runs_under_fake_tensor_mode(space, y_size):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loss = sw.SlicedWassersteinLoss(space=space)
    with FakeTensorMode():
        x = torch.empty(3000, 8, device=device, requires_grad=True)
        value, gradient = run_step(loss, x, torch.empty(y_size, 8, device=device))
    assert (value.shape, value.dtype, gradient.shape) == ((), torch.float32, x.shape)
    real = torch.eye(8, device=device) * (0.5 if space == "poincare" else 1)
    assert loss(real, -real).item() > 0  # no fake tensor stayed in a cache


@pytest.mark.slow
def test_rotations_of_one_direction_are_uniform_on_the_sphere(device):
    direction = torch.tensor([[0.6, 0.8, 0.0]], dtype=torch.float64, device=device)
    counts = torch.arange(100, device=device)
    rotated = torch.cat([rotate_directions(direction, 3, 1 << 61, count) for count in counts])
    rotated = rotated.numpy(force=True)
    assert_allclose(np.linalg.norm(rotated, axis=1), 1)
    # Archimedes: each coordinate of a uniform unit vector in three dimensions is uniform.
    assert min(stats.kstest(axis, stats.uniform(-1, 2).cdf).pvalue for axis in rotated.T) > 0.01
