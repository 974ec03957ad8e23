"""Autograd for solvers that return their own gradients, so that no computation graph is kept."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.first_order import mark_first_order
from slicewise.backends.interface import GradientRequest, Problem, SliceTable, Solution
from slicewise.backends.second_order import allow_second_derivative

type _Solve = Callable[[Problem], Solution]


def solve_with_autograd(solve: _Solve, problem: Problem) -> tuple[Tensor, SliceTable | None]:
    """Implement `Backend.compute_distances` with `solve`."""
    points = problem.x.points
    solve = _disable_autocast(solve, points)
    operands = [measures for measures in (problem.x, problem.y) if measures is not None]
    inputs = [tensor for measures in operands for tensor in (measures.points, measures.weights)]
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs):
        x, y = problem.x.to_stacked(), None if problem.y is None else problem.y.to_stacked()
        y_inputs = (None, None) if y is None else (y.points, y.weights)
        distances, slice_table = _SlicedDistances.apply(
            x.points, x.weights, *y_inputs, solve, replace(problem, x=x, y=y)
        )
        return distances, slice_table
    solution = solve(problem)
    distances = torch.from_numpy(solution.distances)
    return distances if points.is_cpu else distances.to(points.device), solution.slice_table


def _disable_autocast(solve: _Solve, points: Tensor) -> _Solve:
    """Autocast would round the projections and the gradients to half precision."""
    device_type = "cpu" if points.is_cpu else points.device.type
    is_enabled = (
        points.is_cpu or torch.amp.is_autocast_available(device_type)
    ) and torch.is_autocast_enabled(device_type)
    return torch.autocast(device_type, enabled=False)(solve) if is_enabled else solve


class _SlicedDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, SliceTable | None]:
        *inputs, solve, problem = arguments
        request, p = None, problem.p
        # A measure that is in one pair gets its gradient from the same sort, to be scaled later.
        if problem.is_paired or (problem.y is not None and problem.shape == (1, 1)):
            ones = np.ones(problem.shape)
            request = GradientRequest(ones, ones, ctx.needs_input_grad[:4])
        solution: Solution = solve(replace(problem, gradient_request=request))
        assert solution.distances is not None
        ctx.solve, ctx.problem, ctx.distances = solve, problem, solution.distances
        ctx.gradients, limit = None, 10 ** (20 / p)
        if request and 1 / limit < ctx.distances.min() and ctx.distances.max() < limit:
            ctx.gradients = solution.gradients
            ctx.scales = torch.from_numpy(ctx.distances ** (1 - p) / len(problem.directions))
        ctx.save_for_backward(*inputs)
        return torch.tensor(solution.distances, device=inputs[0].device), solution.slice_table

    @staticmethod
    @allow_second_derivative
    def backward(ctx: Any, grad_output: Tensor, _: None) -> tuple[Tensor | None, ...]:
        problem: Problem = ctx.problem
        if ctx.gradients is not None:
            scales, sides = grad_output * ctx.scales.to(grad_output.device), [problem.x, problem.y]
            scaled = (
                None if gradient is None else _scale_measures(gradient, scales, sides[index // 2])
                for index, gradient in enumerate(ctx.gradients)
            )
            return *scaled, None, None
        # Solving again must detect an input that was modified in place.
        ctx.saved_tensors  # noqa: B018
        # The root has no derivative at 0, but that is its minimum, so 0 is a subgradient.
        is_positive = ctx.distances > 0
        units = np.where(is_positive, ctx.distances, 1.0)
        factors = np.where(is_positive, grad_output.cpu().numpy() / len(problem.directions), 0.0)
        request = GradientRequest(units, factors, ctx.needs_input_grad[:4])
        problem = replace(
            problem,
            with_distances=False,
            with_slice_table=False,
            gradient_request=request,
            progress=None,
        )
        gradients = ctx.solve(problem).gradients  # only x's two, if x is compared with itself
        return *gradients, *[None] * (6 - len(gradients))


def _scale_measures(gradient: Tensor, scales: Tensor, measures: Any) -> Tensor:
    """Multiply each measure's rows of `gradient` by its entry of the (M, 1) `scales`."""
    if len(scales) == 1:
        return gradient * scales.view(())
    sizes = torch.from_numpy(np.diff(measures.starts)).to(scales.device)
    row_scales = scales[:, 0].to(gradient.dtype).repeat_interleave(sizes, output_size=len(gradient))
    return gradient * (row_scales[:, None] if gradient.ndim == 2 else row_scales)


def attach_gradient(values: Tensor, inputs: Tensor, gradient: Tensor) -> Tensor:
    """Return `values`, such that the gradient of `values[i]` in `inputs[i]` is `gradient[i]`."""
    linear_terms = ((inputs - inputs.detach()) * gradient).reshape(len(inputs), -1).sum(1)
    return values.detach() + mark_first_order(linear_terms)
