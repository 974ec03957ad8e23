"""The CUDA backend as a differentiable function. Neither pass synchronizes with the host."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cuda.block_solver import NO_GRADIENTS, DeviceGradientRequest
from slicewise.backends.cuda.merge import MergeSolver, compute_gradient_scales
from slicewise.backends.cuda.solver import SolverClass, run_solver, select_solver
from slicewise.backends.deferred_checks import fetch_to_host
from slicewise.backends.interface import Problem, SliceTable
from slicewise.backends.second_order import allow_second_derivative


def try_compute_distances(problem: Problem) -> tuple[Tensor, SliceTable | None] | None:
    """As `Backend.compute_distances`, or None if no enabled kernel supports the problem.

    Only the slice table, if the problem asks for one, is copied to the host.
    """
    x, y = problem.x, problem.y
    if x.has_shared_support or (y is not None and y.has_shared_support):
        problem = replace(problem, x=(x := x.to_stacked()), y=(y := y and y.to_stacked()))
    inputs = x.points, x.weights, *((None, None) if y is None else (y.points, y.weights))
    needs_grad: tuple[bool, ...] = NO_GRADIENTS
    if torch.is_grad_enabled():
        needs_grad = tuple(tensor is not None and tensor.requires_grad for tensor in inputs)
    request = DeviceGradientRequest(needs_grad)
    if (solver_class := select_solver(problem, request)) is None:
        return None
    if not any(needs_grad):
        distances, table, _ = run_solver(solver_class, problem, request)
    elif y is not None and len(x) == len(y) == 1:
        distances, table = _PairDistance.apply(*inputs, solver_class, problem, request)
    else:
        distances, table = _DistanceMatrix.apply(*inputs, problem, request)
    if table is None or not problem.with_slice_table:
        return distances, None
    return distances, _split_table(fetch_to_host(table), problem)


def _split_table(table: np.ndarray, problem: Problem) -> SliceTable:
    (x_count, column_count), y_count = problem.shape, len(problem.y or problem.x)
    pair_count = x_count * column_count
    means, variances = table[pair_count:].reshape(2, -1, table.shape[1])
    distances = table[:pair_count].reshape(x_count, column_count, -1)
    return SliceTable(
        distances, means[:x_count], means[-y_count:], variances[:x_count], variances[-y_count:]
    )


class _PairDistance(torch.autograd.Function):
    """The gradients come from the same sort as the distance, so no sorted slice is retained."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        solver_class: SolverClass = arguments[4]
        distances, table, ctx.gradients = run_solver(solver_class, *arguments[5:])
        ctx.problem, ctx.distances = arguments[5], distances.detach()
        ctx.save_for_backward(*arguments[:4])
        _exclude_table(ctx, table)
        return distances, table

    @staticmethod
    @allow_second_derivative
    def backward(ctx: Any, grad_output: Tensor, _: None) -> tuple[Tensor | None, ...]:
        scale = grad_output.view(())
        gradients = (None if gradient is None else gradient * scale for gradient in ctx.gradients)
        return *gradients, None, None, None


class _DistanceMatrix(torch.autograd.Function):
    """The gradients depend on `grad_output`, so the backward pass sorts again."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        *inputs, ctx.problem, ctx.request = arguments
        request = DeviceGradientRequest(NO_GRADIENTS)
        solver_class = select_solver(ctx.problem, request) or MergeSolver
        distances, table, _ = run_solver(solver_class, ctx.problem, request)
        ctx.distances = distances.clone()
        ctx.save_for_backward(*inputs)  # so that torch detects an in-place modification
        _exclude_table(ctx, table)
        return distances, table

    @staticmethod
    @allow_second_derivative
    def backward(ctx: Any, grad_output: Tensor, _: None) -> tuple[Tensor | None, ...]:
        ctx.saved_tensors  # noqa: B018
        problem = replace(ctx.problem, with_slice_table=False, progress=None)
        grad_output = grad_output + grad_output.T if problem.y is None else grad_output
        units, factors = compute_gradient_scales(
            ctx.distances, grad_output / len(problem.directions)
        )
        request = DeviceGradientRequest(ctx.request.needs_grad, units, factors)
        return *run_solver(MergeSolver, problem, request).gradients, None, None


def _exclude_table(ctx: Any, table: Tensor | None) -> None:
    ctx.set_materialize_grads(False)
    if table is not None:
        ctx.mark_non_differentiable(table)
