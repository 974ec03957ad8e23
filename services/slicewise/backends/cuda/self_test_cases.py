"""Small problems for the self-tests, and their comparison with the reference backend."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cuda import self_test, sort
from slicewise.backends.cuda.block_solver import NO_GRADIENTS, DeviceGradientRequest
from slicewise.backends.cuda.solver import SolverClass, run_solver
from slicewise.backends.devices import BLOCK_ENTRIES
from slicewise.backends.interface import GradientRequest, Problem, Projection
from slicewise.backends.layout import get_layout
from slicewise.backends.reference import solver as reference_solver
from slicewise.backends.selection import select_kernels
from slicewise.core.measures import Measures

ANGLES = Projection(
    lambda points, directions: (directions @ points.T) % 1,
    lambda _, directions, grad_coordinates: grad_coordinates.T @ directions,
    0,
)


def require_kernels(device: torch.device, *names: str) -> None:
    for name in names:
        if self_test.get_failure(name, device):
            raise RuntimeError(f"it depends on the kernel {name!r}, which is disabled")


def assert_close(
    actual: Tensor | np.ndarray, expected: Tensor | np.ndarray, relative_tolerance: float
) -> None:
    """Raise ArithmeticError if max|actual - expected| > relative_tolerance * max|expected|."""
    actual, expected = (torch.as_tensor(array).cpu().double() for array in (actual, expected))
    error = float((actual - expected).abs().max())
    if not error <= (limit := relative_tolerance * float(expected.abs().max())):
        raise ArithmeticError(f"max absolute error {error:.3g} exceeds {limit:.3g}")


def create_problem(
    x_sizes: list[int],
    y_sizes: list[int] | None,
    p: float,
    *,
    use_float32: bool = True,
    weighted: bool = False,
    circular: bool = False,
) -> Problem:
    """Create a CPU problem with two directions. If `weighted`, x has weights, some of them 0."""
    rng = np.random.default_rng(0)

    def create_measures(sizes: list[int], with_weights: bool) -> Measures:
        masses = [rng.random(size) * (np.arange(size) % 3 != 1) for size in sizes]
        weights = torch.from_numpy(np.concatenate([mass / mass.sum() for mass in masses]))
        dtype = np.float32 if use_float32 else np.float64
        points = torch.from_numpy(rng.random((sum(sizes), 2), dtype))
        return Measures(points, weights if with_weights else None, np.cumsum([0, *sizes]))

    x, y = create_measures(x_sizes, weighted), y_sizes and create_measures(y_sizes, False)
    directions = np.array([[0.6, 0.8], [1, 0]])
    problem = Problem(x, y or None, directions, p, use_float32, with_slice_table=True)
    return replace(problem, circular=True, projection=ANGLES) if circular else problem


def move_problem(problem: Problem, device: torch.device) -> Problem:
    def move_measures(side: Measures) -> Measures:
        weights = None if side.weights is None else side.weights.to(device)
        return replace(side, points=side.points.to(device), weights=weights)

    return replace(problem, x=move_measures(problem.x), y=problem.y and move_measures(problem.y))


def check_solver(
    solver_class: SolverClass,
    problem: Problem,
    device: torch.device,
    needs_grad: tuple[bool, ...] = NO_GRADIENTS,
    kernels: frozenset[str] = frozenset(),
) -> None:
    """With `needs_grad`, the problem is one pair. Optional `kernels` replace torch operations."""
    with select_kernels(kernels):
        actual = run_solver(
            solver_class, move_problem(problem, device), DeviceGradientRequest(needs_grad)
        )
    expected = reference_solver.solve_problem(problem, BLOCK_ENTRIES)
    tolerance = 1e-4 if problem.use_float32 else 1e-9
    assert expected.distances is not None
    assert_close(actual.distances, expected.distances, tolerance)
    if actual.table is not None and expected.slice_table is not None:
        slice_distances = expected.slice_table.distances.reshape(expected.distances.size, -1)
        assert_close(actual.table[: len(slice_distances)], slice_distances, tolerance)
    if any(needs_grad):
        factors = np.full((1, 1), 1 / len(problem.directions))
        request = GradientRequest(expected.distances, factors, needs_grad)
        problem = replace(problem, gradient_request=request)
        gradients = reference_solver.solve_problem(problem, BLOCK_ENTRIES).gradients
        for actual_gradient, gradient in zip(actual.gradients, gradients, strict=True):
            if gradient is not None:
                assert actual_gradient is not None
                assert_close(actual_gradient, gradient, tolerance)


def check_sort(device: torch.device, dtype: torch.dtype, *, with_order: bool) -> None:
    """Test ties, a partial tile and a merge pass, for equal and for ragged sizes."""
    size = (1 << sort.MAX_TILE_BITS) + 77
    for starts in (np.array([0, size]), np.array([0, 5, 5 + size])):
        values = torch.from_numpy(np.random.default_rng(0).normal(size=(1, starts[-1])).round(2))
        values, on_device = values.to(dtype), values.to(device, dtype)
        expected = sort.sort_with_torch(values, get_layout(starts, values))
        actual = sort.sort_with_triton(
            on_device, get_layout(starts, on_device), with_order=with_order
        )
        for actual_array, expected_array in zip(actual, expected, strict=True):
            if actual_array is not None:
                assert_close(actual_array, expected_array, 0)
