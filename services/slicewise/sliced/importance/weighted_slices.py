"""Distances over weighted directions, computed by backends that only take a plain mean.

Multiplying a slice's distance by weight^(1/p) multiplies its cost by the weight. The slice table
holds these products, so partial results and error estimates treat them as ordinary slices.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.devices import copy_to_device
from slicewise.backends.first_order import first_order_only
from slicewise.backends.interface import Problem, Projection, SliceTable, compute_power_mean
from slicewise.core.progress import scale_progress


def compute_scaled_distances(
    problem: Problem, weight_roots: Tensor
) -> tuple[Tensor, SliceTable | None]:
    """Weight slices on the line, by scaling their coordinates."""
    directions = torch.as_tensor(problem.directions)
    scales = copy_to_device(weight_roots, directions)[:, None]
    if problem.projection is None:
        return _call_backend(replace(problem, directions=directions * scales))
    projection = _scale_projection(problem.projection, scales_coordinates=True)
    directions = torch.cat([directions, scales], 1)
    return _call_backend(replace(problem, directions=directions, projection=projection))


def compute_circular_distances(problem: Problem, weight_roots: Tensor) -> tuple[Tensor, SliceTable]:
    """Weight slices on the circle. Angles cannot be scaled, so this scales the slice table."""
    with torch.no_grad():
        _, table = _call_backend(replace(problem, with_slice_table=True))
    assert table is not None
    table = replace(table, distances=table.distances * weight_roots.numpy(force=True))
    distances = copy_to_device(compute_power_mean(table.distances, problem.p), problem.x.points)
    x, y = problem.x, problem.y
    inputs = x.points, x.weights, *((None, None) if y is None else (y.points, y.weights))
    if torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in inputs
    ):
        distances = _CircularDistances.apply(*inputs, distances, problem, weight_roots)
    return distances, table


class _CircularDistances(torch.autograd.Function):
    """Attaches gradients to weighted distances. The backward pass solves the slices again."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *inputs, distances, ctx.problem, ctx.weight_roots = arguments
        ctx.save_for_backward(*inputs, distances)
        return torch.clone(distances)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, distances = ctx.saved_tensors
        needs_grad = ctx.needs_input_grad[:4]
        leaves = [
            None if tensor is None else tensor.detach().requires_grad_(is_needed)
            for tensor, is_needed in zip(inputs, needs_grad, strict=True)
        ]
        problem = ctx.problem
        problem = replace(
            problem,
            x=replace(problem.x, points=leaves[0], weights=leaves[1]),
            y=problem.y and replace(problem.y, points=leaves[2], weights=leaves[3]),
            with_slice_table=False,
            progress=scale_progress(problem.progress, 1, 0),
        )
        variables = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
        totals = [torch.zeros_like(variable, dtype=torch.float64) for variable in variables]
        # The gradient in the points passes through the projection, which can apply the weights.
        # The gradient in the masses does not, so it needs one backend call per slice.
        count = len(problem.directions)
        blocks = _split_slices if needs_grad[1] or needs_grad[3] else _weight_point_gradients
        for block, scale in blocks(problem, copy_to_device(ctx.weight_roots, distances)):
            with torch.enable_grad():
                block_distances = _call_backend(block)[0] * scale
                ratios = (block_distances.detach() / distances).nan_to_num(0, 0, 0)
                factors = grad_output * ratios ** (problem.p - 1) * (len(block.directions) / count)
                objective = (block_distances * factors).sum()
            for total, gradient in zip(
                totals, torch.autograd.grad(objective, variables), strict=True
            ):
                total += gradient
        gradients = iter(totals)
        return (
            *(next(gradients) if is_needed else None for is_needed in needs_grad),
            None,
            None,
            None,
        )


def _split_slices(problem: Problem, weight_roots: Tensor) -> list[tuple[Problem, Tensor | float]]:
    return [
        (replace(problem, directions=problem.directions[index : index + 1]), weight_roots[index])
        for index in range(len(weight_roots))
    ]


def _weight_point_gradients(
    problem: Problem, weight_roots: Tensor
) -> list[tuple[Problem, Tensor | float]]:
    """Return a problem with unweighted distances, but weighted gradients in the points."""
    assert problem.projection
    directions = torch.as_tensor(problem.directions)
    directions = torch.cat([directions, weight_roots[:, None] ** problem.p], 1)
    projection = _scale_projection(problem.projection, scales_coordinates=False)
    return [(replace(problem, directions=directions, projection=projection), 1.0)]


def _scale_projection(projection: Projection, *, scales_coordinates: bool) -> Projection:
    """Read the last column of each direction as a factor for its gradient, and its coordinates."""

    def project(features: Tensor, directions: Tensor) -> Tensor:
        coordinates = projection.project(features, directions[:, :-1].contiguous())
        return coordinates * directions[:, -1:] if scales_coordinates else coordinates

    def pull_back(features: Tensor, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
        vectors, factors = directions[:, :-1].contiguous(), directions[:, -1:]
        return projection.pull_back_block(features, vectors, grad_coordinates * factors)

    return replace(
        projection, project=project, pull_back_block=pull_back, fused_projection=None, factors=()
    )


def _call_backend(problem: Problem) -> tuple[Tensor, SliceTable | None]:
    return get_backend(problem.x.points).compute_distances(problem)
