"""Unbalanced transport on a GPU, compared with the CPU solvers."""

import importlib

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.backends import devices, presorted
from slicewise.backends.interface import Problem
from slicewise.backends.selection import select_kernels
from slicewise.core.measures import Measures
from slicewise.unbalanced import solver, suot, usw
from tests.support.cuda_comparison import assert_matches_cpu, count_synchronizations

pytest.importorskip("triton")

from slicewise.backends.cuda import presorted_pair


@pytest.fixture(autouse=True)
def solve_small_pairs_on_device(monkeypatch):
    monkeypatch.setattr(solver, "MIN_DEVICE_ENTRIES", {"usw": 0, "suot": 0})


@pytest.fixture
def exact_slice_counts(monkeypatch):
    """The slice count of each call of SUOT's exact solver."""
    counts, solve_exactly = [], suot._solve_exactly

    def record_call(sorted_pair, *arguments):
        counts.append(sorted_pair.slice_count)
        return solve_exactly(sorted_pair, *arguments)

    monkeypatch.setattr(suot, "_solve_exactly", record_call)
    return counts


def create_inputs(n=45, m=38):
    """Return x, y, and x's masses, of which some are 0."""
    rng = np.random.default_rng(0)
    masses = rng.random(n) * (rng.random(n) > 0.2) * 3 / n
    return rng.normal(size=(n, 2)), rng.normal(size=(m, 2)) + np.array([1, 0.5]), masses


def solve_pair(device, unbalanced, inputs, **options):
    """Return the result, and the gradients of its cost."""
    tensors = [torch.tensor(array, device=device, requires_grad=True) for array in inputs]
    weights = tensors[2] if len(tensors) > 2 else None
    options = {"n_projections": 2, "x_weights": weights, "unbalanced": unbalanced} | options
    result = sw.distance(*tensors[:2], **options)
    return result, [
        gradient.numpy(force=True) for gradient in torch.autograd.grad(result.cost, tensors)
    ]


def assert_certified(device, method, rho, inputs, tolerance=1e-4, **options):
    """Assert that the bounds enclose the CPU's cost, and that gradients agree to about √gap."""
    actual, gradients = solve_pair(device, sw.Unbalanced(method, rho, tolerance), inputs, **options)
    with select_kernels(None):
        unbalanced = sw.Unbalanced(method, rho, 1e-10)
        expected, expected_gradients = solve_pair("cpu", unbalanced, inputs, **options)
    cost, expected_cost = actual.cost.item(), expected.cost.item()
    assert actual.converged
    assert actual.gap <= tolerance
    assert cost * (1 - actual.gap - 1e-9) <= expected_cost <= cost * (1 + 1e-9)
    for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
        error = np.linalg.norm(gradient - expected_gradient) / np.linalg.norm(expected_gradient)
        assert error < 10 * tolerance**0.5
    return actual, expected


@pytest.mark.parametrize("name", ["potentials", "mixture", "frank_wolfe"])
def test_self_test_detects_a_wrong_kernel(device, monkeypatch, name):
    self_test = importlib.import_module(f"slicewise.backends.cuda.self_tests.{name}")
    module = {"potentials": "presorted_pair"}.get(name, name)
    encode = presorted_pair.encode_float64
    monkeypatch.setattr(f"slicewise.backends.cuda.{module}.encode_float64", lambda x: encode(x / 2))
    with pytest.raises(ArithmeticError):
        self_test.run_self_test(device)


@pytest.mark.parametrize(("rho", "p"), [(2, 2), ([1, None], 1.5), (1e12, 2)])
def test_usw_bounds_enclose_the_cpu_cost(device, rho, p):
    actual, expected = assert_certified(device, "usw", rho, create_inputs(), p=p)
    assert actual.x_weights.device == device
    assert_allclose(actual.x_weights.numpy(force=True), expected.x_weights, atol=3e-3)


def test_usw_converges_through_sweeps_and_merged_atoms(device, monkeypatch):
    monkeypatch.setattr(usw, "_STALL_WINDOW", 1)
    allocate_atom = presorted.Mixture._allocate_atom

    def allocate_with_few_atoms(self):  # unused atoms are 0, which is feasible
        self._atom_count = max(self._atom_count, len(self._atoms) - 1)
        return allocate_atom(self)

    monkeypatch.setattr(presorted.Mixture, "_allocate_atom", allocate_with_few_atoms)
    assert_certified(device, "usw", 0.1, create_inputs(9, 6), 1e-3)


def test_usw_reads_the_device_once_per_iteration(device):
    x, y = (torch.tensor(array, device=device) for array in create_inputs()[:2])
    counts = []
    for max_iterations in (1, 1, 5):  # the first call fills the caches
        unbalanced = sw.Unbalanced(rho=0.1, max_iterations=max_iterations)
        with count_synchronizations(device) as get_count:
            result = sw.distance(x, y, n_projections=2, unbalanced=unbalanced)
        assert result.iterations == max_iterations
        counts.append(get_count())
    assert counts[2] - counts[1] == 4


def test_stochastic_usw_matches_cpu(device):
    def compute_results(x, y):
        unbalanced = sw.Unbalanced(rho=5, stochastic=True, max_iterations=2)
        result = sw.distance(x.detach(), y.detach(), n_projections=2, unbalanced=unbalanced)
        return [result.cost, result.y_weights]

    assert_matches_cpu(device, compute_results, *create_inputs()[:2], rtol=1e-2)


@pytest.mark.parametrize(
    ("rho", "p", "input_count"), [(2, 2, 3), ([None, 4], 1.5, 2), (1e12, 2, 3)]
)
def test_suot_bounds_enclose_the_cpu_cost(device, exact_slice_counts, rho, p, input_count):
    assert_certified(device, "suot", rho, create_inputs()[:input_count], 1e-3, p=p)
    assert exact_slice_counts == [2]  # only the CPU's own call


def test_suot_solves_only_stalled_slices_exactly(device, exact_slice_counts):
    x, y, masses = create_inputs()
    inputs = x * [10, 0.01], y * [10, 0.01] + [0, 0.1], masses
    assert_certified(device, "suot", 0.1, inputs, directions=np.eye(2)[::-1].copy())
    assert exact_slice_counts == [1, 2]


@pytest.mark.parametrize("method", ["usw", "suot"])
def test_blocks_of_slices_give_the_same_bounds(device, monkeypatch, method):
    monkeypatch.setattr(devices, "get_block_entries", lambda _: 200)
    assert_certified(device, method, 20, create_inputs(), 1e-3, n_projections=3)


@pytest.mark.parametrize("method", ["usw", "suot"])
def test_equal_measures_cost_zero(device, method):
    x, _, masses = (torch.tensor(array, device=device) for array in create_inputs())
    unbalanced = sw.Unbalanced(method, 1)
    result = sw.distance(
        x, x, x_weights=masses, y_weights=masses, n_projections=2, unbalanced=unbalanced
    )
    assert (result.cost.item(), result.converged, result.iterations) == (0, True, 1)


def test_data_on_a_line_is_solved_exactly(device):
    x, y, masses = create_inputs()
    actual, expected = assert_certified(device, "usw", 1, (x[:, 0], y[:, 0], masses), 1e-9)
    assert_allclose(actual.y_weights.numpy(force=True), expected.y_weights, rtol=1e-6)


def test_potentials_are_feasible_among_tiny_weights(device, rng):
    x, y = (torch.tensor(rng.normal(size=(16, 1)), device=device) for _ in range(2))
    measures = [Measures.from_points(points) for points in (x, y)]
    problem = Problem(*measures, np.ones((1, 1)), 2.0, False)
    sorted_pair = presorted_pair.DevicePair(
        *presorted_pair.sort_measures(problem, measures), problem
    )
    for _ in range(4):
        weights = rng.choice([0, 1e-17, 1e-15, 1], (2, 16)) + np.eye(16)[[7, 7]]
        weights = (weights / weights.sum(1, keepdims=True)).ravel()
        results = sorted_pair.compute_potentials(torch.tensor(weights, device=device), None)
        potentials, (cost,) = (tensor.numpy(force=True) for tensor in results)
        slacks = ((x - y.T) ** 2).numpy(force=True) - potentials[:16, None] - potentials[16:]
        assert slacks.min() > -1e-12
        assert potentials @ weights == pytest.approx(cost)
