"""Flows and barycenters on a GPU, compared with the CPU."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.backends.selection import select_kernels
from slicewise.flows import FlowOptions, FlowProblem, FlowSolver, euler, particles
from slicewise.flows.functional import Functional
from slicewise.optim import iterative_solver
from slicewise.sliced.options import SlicedOptions
from slicewise.validation.measures import MeasureInput
from tests.support.cuda_comparison import assert_matches_cpu, count_synchronizations
from tests.support.geometries import GEOMETRIES

pytest.importorskip("triton")

X, Y = np.random.default_rng(0).normal(size=(2, 7, 2))
POTENTIAL = sw.Potential(sw.Gaussian([1, 2], [[2, 1], [1, 2]]))
MIXTURE = sw.Potential(sw.Mixture([sw.Gaussian([0, 1]), sw.Uniform([0, 0], [90, 90])]))
#: Each entry maps the target to the functional and the step size.
NONADAPTIVE_FLOWS = {
    "fixed": lambda y: ([sw.SlicedWasserstein(y)], 0.5),
    "stable": lambda y: ([sw.SlicedWasserstein(y)], None),
    "langevin": lambda y: ([MIXTURE, sw.Interaction(weight=0.1), sw.Entropy()], 0.01),
    "stable langevin": lambda y: ([sw.SlicedWasserstein(y), sw.Entropy(weight=0.1)], None),
    "user function": lambda y: ([lambda x: (x - y).square().mean()], 0.5),
}
ADAPTIVE_FLOWS = {
    "adaptive": lambda y: ([sw.Interaction()], None),
    "adaptive langevin": lambda y: ([POTENTIAL, sw.Entropy()], None),
    "adaptive sliced": lambda y: ([sw.SlicedWasserstein(y), POTENTIAL], None),
}
FLOWS = NONADAPTIVE_FLOWS | ADAPTIVE_FLOWS


@pytest.fixture(autouse=True)
def _enable_graphs_and_defer_reports(monkeypatch):
    monkeypatch.setattr(euler, "_MIN_GRAPH_STEPS", 1)
    monkeypatch.setattr(iterative_solver, "REPORT_SECONDS", math.inf)


def create_named_solver(name, device, steps):
    x, y = (torch.tensor(points, device=device) for points in (X, Y))
    terms, step_size = FLOWS[name](y)
    return create_solver(x, terms, sw.Euclidean(), steps, step_size)


def run_self_tests(name, device):
    """On a real GPU, the self-test at the first use of each kernel synchronizes."""
    if device.type == "cuda":
        create_named_solver(name, device, 1).run_steps(None)


def create_solver(x, terms, space, steps, step_size):
    sliced_options = SlicedOptions(space=space, n_projections=2)
    options = FlowOptions(steps=steps, step_size=step_size)
    return FlowSolver(FlowProblem(MeasureInput(x, None, "x", ""), terms, sliced_options, options))


@pytest.mark.parametrize("name", FLOWS)
def test_flow_matches_cpu(device, name):
    def compute_results(x, y):
        terms, step_size = FLOWS[name](y.detach())
        result = sw.flow(x, terms, steps=4, step_size=step_size, n_projections=2, snapshot_every=3)
        return [result.points, result.values, *(snapshot.points for snapshot in result.snapshots)]

    assert_matches_cpu(device, compute_results, X, Y, rtol=1e-8)


def test_weighted_flow_along_given_directions_matches_cpu(device, rng):
    def compute_results(x, y, weights):
        options = {"weights": weights, "directions": [[1, 2], [-1, 0]], "steps": 4}
        return [sw.flow(x, sw.SlicedWasserstein(y), **options).points]

    assert_matches_cpu(device, compute_results, X, Y[:5], rng.random(7))


SLOW_SPACES = "circle", "globe", "lorentz", "log-euclidean", "affine-invariant", "product"


@pytest.mark.parametrize(
    "name",
    ["sphere", "poincare", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_SPACES)],
)
def test_curved_flow_matches_cpu_without_synchronization(device, rng, name):
    space, (x, y) = GEOMETRIES[name].space, (GEOMETRIES[name].sample_points(rng, 4) for _ in "xy")

    def iterate_reports(flow_device):
        initial, target_points = (torch.tensor(points, device=flow_device) for points in (x, y))
        terms = [sw.SlicedWasserstein(target_points), sw.Entropy(weight=0.01)]
        if name not in ("affine-invariant", "product"):  # there, these two terms synchronize
            terms += sw.Potential(sw.WrappedNormal(y[0])), sw.Interaction(weight=1e-3)
        return create_solver(initial, terms, space, 2, 1e-3).iterate_reports(None, 0, None)

    with select_kernels(None):
        *_, expected = iterate_reports("cpu")
    if device.type == "cuda":
        list(iterate_reports(device))  # runs the self-tests
    reports = iterate_reports(device)
    next(reports)
    with count_synchronizations(device) as get_count:
        (actual,) = reports
    assert get_count() == 1
    assert_allclose(actual.state.points.numpy(force=True), expected.state.points, 1e-9)


def test_free_point_barycenter_matches_cpu(device):
    def compute_results(x, y):
        result = sw.barycenter([x, y], n_projections=2, steps=3)
        return [result.points, result.values]

    assert_matches_cpu(
        device, compute_results, X.astype(np.float32), Y.astype(np.float32), rtol=1e-4
    )


@pytest.mark.parametrize("name", NONADAPTIVE_FLOWS)
def test_steps_between_reports_do_not_synchronize(device, name):
    run_self_tests(name, device)
    reports = create_named_solver(name, device, 18 if device.type == "cuda" else 4).iterate_reports(
        None, 0, lambda _: None
    )
    next(reports)
    with count_synchronizations(device) as get_count:
        report_count = len(list(reports))
    assert get_count() == report_count == 1


@pytest.mark.parametrize("name", ADAPTIVE_FLOWS)
def test_adaptive_step_synchronizes_once_for_each_trial(device, monkeypatch, name):
    trial_count, try_step = 0, particles.ParticleDynamics.try_step

    def count_trial(*args):
        nonlocal trial_count
        trial_count += 1
        return try_step(*args)

    with monkeypatch.context() as patch, select_kernels(None):
        reports = create_named_solver(name, "cpu", 3).iterate_reports(None, 0, None)
        next(reports)
        patch.setattr(particles.ParticleDynamics, "try_step", count_trial)
        list(reports)
    run_self_tests(name, device)
    reports = create_named_solver(name, device, 3).iterate_reports(None, 0, None)
    next(reports)
    with count_synchronizations(device) as get_count:
        list(reports)
    assert get_count() == trial_count + (name == "adaptive sliced")


@pytest.mark.parametrize("name", ["stable", "adaptive langevin"])
def test_resumed_flow_is_bit_identical(device, monkeypatch, name):
    steps = 20 if device.type == "cuda" else 4
    expected, expected_values, _ = create_named_solver(name, device, steps).run_steps(None)
    state, values = None, []
    for step in range(steps + 1):
        _, state, new_values = next(
            create_named_solver(name, device, steps).iterate_reports(state, step, None)
        )
        values += new_values
    assert values == expected_values.tolist()
    assert state.points.tolist() == expected.points.tolist()


def raise_on_large_points(x):
    if x.abs().max() > 1e6:
        raise OverflowError
    return x.square().sum(1).mean() / 2


@pytest.mark.parametrize(
    ("functional", "options"),
    [
        (POTENTIAL, {"step_size": 9}),
        ([POTENTIAL, sw.Entropy()], {"step_size": 3}),
        (sw.Interaction(), {"step_size": 1e200}),
        (lambda x: -x.square().sum() / 1e10, {"step_size": 1e19, "precision": "float32"}),
        (lambda x: (x[0, 0] + 3).log(), {"step_size": 0.1}),
        (raise_on_large_points, {"step_size": 5}),
        # This step ends at a finite point that is above the space's limit on the time coordinate.
        (sw.Potential(sw.WrappedNormal([1, 0])), {"space": "lorentz", "step_size": 1012}),
    ],
)
def test_divergence_error_matches_cpu(device, functional, options):
    initial = X / 4 if "space" not in options else np.array([[1.25, 0.75]])

    def get_error(x):
        with pytest.raises(sw.DivergenceError) as error_info:
            sw.flow(x, functional, steps=15, **options)
        return str(error_info.value), error_info.value.step

    actual = get_error(torch.tensor(initial, device=device))
    with select_kernels(None):
        assert actual == get_error(initial)
    assert 0 < actual[1] < 15


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA's memory allocator")
def test_successive_flows_reuse_graph_memory(device):
    def measure_reserved_bytes():
        for _ in range(3):
            create_named_solver("fixed", device, 4).run_steps(None)
        return torch.cuda.memory_reserved(device)

    measure_reserved_bytes()
    assert measure_reserved_bytes() == measure_reserved_bytes()


def test_particle_adaptation_reports_divergence_like_cpu(device, monkeypatch):
    """Adaptation selects a stable step size, so only an overestimate of it can diverge."""
    monkeypatch.setattr(Functional, "compute_stable_step_size", lambda _: 1e15)

    def get_error(flow_device):
        x, y = (torch.tensor(points, device=flow_device) for points in (X, Y))
        with pytest.raises(sw.DivergenceError) as error_info:
            sw.adapt(x, y, method="particles", steps=4, n_projections=2)
        return str(error_info.value), error_info.value.step

    actual = get_error(device)
    with select_kernels(None):
        assert actual == get_error("cpu")
    assert 0 < actual[1] < 4
