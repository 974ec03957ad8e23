"""Fixed-support barycenters on a GPU, compared with the CPU."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.backends.selection import select_kernels
from slicewise.barycenters import BarycenterProblem, create_barycenter_solver, fixed_support
from slicewise.sliced.options import SlicedOptions
from slicewise.validation.measures import validate_measure_set
from tests.support import fake_cuda
from tests.support.cuda_comparison import count_launches, count_synchronizations

pytest.importorskip("triton")


def create_solver(device, rho, steps):
    rng = np.random.default_rng(0)
    clouds = [torch.tensor(rng.normal(size=(n, 2)) + n / 4, device=device) for n in (5, 11)]
    masses = [rng.random(len(cloud)) for cloud in clouds]
    unbalanced = rho and sw.Unbalanced(rho=rho)
    options = SlicedOptions(space=sw.Euclidean(), n_projections=2, unbalanced=unbalanced)
    fields = "measures", "weights"
    inputs = validate_measure_set(clouds, masses, fields, options.space, options.dtype)
    support = rng.normal(size=(7, 2)) + 2
    problem = BarycenterProblem(
        inputs, options, weights=[1, 2], support=support, n_points=None, steps=steps
    )
    return create_barycenter_solver(problem)


@pytest.mark.parametrize("rho", [None, [2, 5]])
def test_fixed_support_barycenter_matches_cpu(device, monkeypatch, rho):
    monkeypatch.setattr(fixed_support, "_MIN_GRAPH_STEPS", 0)
    actual = create_solver(device, rho, 10).run_steps(None)
    with select_kernels(None):
        expected = create_solver("cpu", rho, 10).run_steps(None)
    assert expected.state.first_rejected_step_size > 0
    assert_allclose(actual.values, expected.values, rtol=1e-9)
    assert actual.state.weights.device == device
    assert_allclose(actual.state.weights.numpy(force=True), expected.state.weights, rtol=1e-8)


def test_barycenter_step_does_not_synchronize(device):
    solver = create_solver(device, [2, 5], 500)
    state = solver.compute_state(None, 0, None)
    with count_synchronizations(device) as get_synchronization_count:
        for step in range(1, 6):
            state = solver.compute_state(state, step, lambda _: None)
    assert get_synchronization_count() == 0
    if device == fake_cuda.DEVICE:  # a real profiler also counts the kernels of a graph replay
        with count_launches(device) as get_launch_count:
            solver.compute_state(state, 6, lambda _: None)
        assert get_launch_count() < 20


def test_barycenter_checkpoint_resumes_on_other_device(device):
    """A checkpoint from the CPU has Python numbers, as in every release."""

    def take_step(step_device, checkpoint, step):
        solver = create_solver(step_device, [2, None], 3)
        state = checkpoint and solver.state_type.from_checkpoint(checkpoint, step_device)
        return solver.compute_state(state, step, None).to_checkpoint()

    actual = expected = None
    for step in range(4):
        with select_kernels(None):
            expected = take_step("cpu", expected, step)
            actual = take_step("cpu", actual, step) if step != 2 else actual
        actual = take_step(device, actual, step) if step == 2 else actual
    assert (type(actual["value"]), type(actual["stalled"])) == (float, bool)
    for key, value in expected.items():
        assert_allclose(actual[key], value, rtol=1e-9, atol=1e-12)
