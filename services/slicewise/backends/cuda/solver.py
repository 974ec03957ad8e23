"""The CUDA backend: chooses a solver, and runs it over blocks of directions.

It never synchronizes with the host, except to report progress between blocks.
"""

from functools import partial

import torch
from torch import Tensor

from slicewise.backends.cuda.block_solver import BlockSolver, DeviceGradientRequest, DeviceSolution
from slicewise.backends.cuda.gram import GramSolver
from slicewise.backends.cuda.merge import MergeSolver
from slicewise.backends.cuda.uniform_pair import UniformPairSolver
from slicewise.backends.deferred_checks import replace_finite_checks
from slicewise.backends.devices import copy_to_device, run_with_oom_retry
from slicewise.backends.interface import Problem
from slicewise.backends.reference.transport_1d import compute_weighted_norm

type SolverClass = type[UniformPairSolver | GramSolver | MergeSolver]


def select_solver(problem: Problem, request: DeviceGradientRequest) -> SolverClass | None:
    """Return the fastest solver that accepts `problem` and passes its self-tests, if any does."""
    for solver_class in (UniformPairSolver, GramSolver, MergeSolver):
        if solver_class.accepts_problem(problem, request):
            return solver_class
    return None


def run_solver(
    solver_class: SolverClass, problem: Problem, request: DeviceGradientRequest
) -> DeviceSolution:
    """Call it with autograd disabled, or on tensors that require no gradient."""
    points = problem.x.points
    directions = copy_to_device(problem.directions, points).contiguous()
    solver = solver_class(problem, request)
    solve_in_blocks = partial(_solve_in_blocks, solver, problem, request, directions)
    solution = run_with_oom_retry(solve_in_blocks, points.device)
    if isinstance(solver, UniformPairSolver) and solver.propagates_invalid_points and problem.y:
        replace_finite_checks((points, problem.y.points), solution.distances)
    if problem.progress:
        problem.progress(1)
    return solution


def _solve_in_blocks(
    solver: BlockSolver,
    problem: Problem,
    request: DeviceGradientRequest,
    directions: Tensor,
    max_entries: int,
) -> DeviceSolution:
    direction_count, p = directions.shape[0], problem.p
    entry_count = direction_count * solver.entries_per_direction
    block_count = min(direction_count, -(-entry_count // max_entries))
    if block_count == 1:
        return solver.solve_block(directions)
    first_block, *blocks = directions.tensor_split(block_count)
    distances, table, gradients = solver.solve_block(first_block)
    tables, solved_count = [table], len(first_block)
    for block in blocks:
        if problem.progress:
            distances[0, 0].item()  # or it would report launches, not finished work
            problem.progress(solved_count / direction_count)
        solution, solved_count = solver.solve_block(block), solved_count + len(block)
        tables.append(solution.table)
        scales: list[Tensor | float] = [1.0, 1.0]
        if request.units is None:
            partial_distances = distances, solution.distances
            fractions = 1 - len(block) / solved_count, len(block) / solved_count
            terms = [
                partial_distance * fraction ** (1 / p)
                for partial_distance, fraction in zip(partial_distances, fractions, strict=True)
            ]
            distances = compute_weighted_norm(torch.stack(terms, -1), 1.0, p)
            if any(request.needs_grad):  # the chain rule through that mean
                unit = distances.clamp(min=torch.finfo(torch.float64).tiny)
                ratios = (
                    (partial_distance / unit).view(()) ** (p - 1)
                    for partial_distance in partial_distances
                )
                scales = [
                    ratio * fraction for ratio, fraction in zip(ratios, fractions, strict=True)
                ]
        for total, gradient in zip(gradients, solution.gradients, strict=True):
            if total is not None and gradient is not None:
                total.mul_(scales[0]).add_(gradient.mul_(scales[1]))
    table = None if table is None else torch.cat(tables, 1)  # type: ignore[arg-type]
    return DeviceSolution(distances, table, gradients)
