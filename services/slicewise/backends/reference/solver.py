"""Solves a problem in plain torch, in blocks of directions and of pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.interface import (
    FIXED_POINT_SCALE,
    MAX_CENTER_RATIO,
    Problem,
    Projection,
    SliceTable,
    Solution,
)
from slicewise.backends.reference.circle import CircleTransport, UniformCircleTransport
from slicewise.backends.reference.transport_1d import (
    LineTransport,
    SortedSlices,
    compute_weighted_norm,
)
from slicewise.core.measures import Measures


@dataclass(frozen=True)
class _SizeGroup:
    """G measures of n points each, stacked and centered."""

    measure_indices: Tensor  # (G,)
    point_indices: Tensor  # (G, n): their points' rows in `Measures.points`
    points: Tensor  # (G, n, d)
    centers: Tensor  # (G, d)
    weights: Tensor  # (G, n)


def select_centers(means: Tensor, min_magnitudes: Tensor) -> Tensor:
    """Return the offset to subtract from each coordinate of a measure. See `MAX_CENTER_RATIO`."""
    return means * (means.abs() <= MAX_CENTER_RATIO * min_magnitudes)


def _group_by_size(measures: Measures, problem: Problem) -> list[_SizeGroup]:
    sizes, device, groups = np.diff(measures.starts), measures.points.device, []
    should_center = not (problem.projection or problem.is_one_dimensional)
    dtype = torch.float32 if problem.use_float32 and should_center else torch.float64
    for size in np.unique(sizes):
        measure_indices = np.flatnonzero(sizes == size)
        point_indices = torch.as_tensor(
            measures.starts[measure_indices, None] + np.arange(size), device=device
        )
        points = measures.points[point_indices].double()
        uniform_weights = points.new_full(point_indices.shape, 1 / max(size, 1))
        weights = uniform_weights if measures.weights is None else measures.weights[point_indices]
        centers = points.new_zeros(len(measure_indices), points.shape[2])
        if should_center:
            magnitudes = points.abs().masked_fill_(weights[..., None] == 0, torch.inf)
            centers = select_centers((weights[..., None] * points).sum(1), magnitudes.amin(1))
        centered = (points - centers[:, None]).to(dtype)
        groups.append(
            _SizeGroup(
                torch.as_tensor(measure_indices, device=device),
                point_indices,
                centered,
                centers,
                weights,
            )
        )
    return groups


def _sort_slices(
    group: _SizeGroup, directions: Tensor, origin: Tensor, projection: Projection | None
) -> SortedSlices:
    if projection:
        flat_coordinates = projection.compute_coordinates(group.points.flatten(0, 1), directions)
        coordinates = flat_coordinates.view(len(directions), *group.point_indices.shape).transpose(
            0, 1
        )
        projected_centers = flat_coordinates.new_zeros(
            len(group.measure_indices), len(directions), 1
        )
    else:
        coordinates = directions.to(group.points.dtype) @ group.points.mT
        projected_centers = ((group.centers - origin)[:, None] * directions).sum(-1, keepdim=True)
    values, order, cdf = _sort_with_weights(coordinates, group.weights)
    point_indices = group.point_indices[:, None].expand_as(order).gather(-1, order)
    return SortedSlices(group.measure_indices, values, cdf, point_indices, projected_centers)


def _sort_with_weights(coordinates: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the values, their order and the CDF, for (G, L, n) coordinates and (G, n) weights."""
    values, order = coordinates.sort(stable=True)
    fixed_point_weights = (weights * FIXED_POINT_SCALE).long()
    cumulative = fixed_point_weights[:, None].expand_as(order).gather(-1, order).cumsum(-1).double()
    return values.double(), order, cumulative / cumulative[..., -1:]


def sort_coordinates(coordinates: Tensor, weights: Tensor) -> SortedSlices:
    """Sort the (L, n) coordinates of one measure, without centering them."""
    values, order, cdf = _sort_with_weights(coordinates[None], weights[None])
    centers = values.new_zeros(1, len(coordinates), 1)
    return SortedSlices(order.new_zeros(1), values, cdf, order, centers)


def _iterate_matching_pairs(
    xs: list[SortedSlices], ys: list[SortedSlices], _: int
) -> Iterator[tuple[SortedSlices, SortedSlices]]:
    """Yield the measures that have the same index in x and in y, by their sizes."""
    for x, y in product(xs, ys):
        if (mask := torch.isin(x.measure_indices, y.measure_indices)).any():
            yield x[mask], y[torch.isin(y.measure_indices, x.measure_indices)]


def _iterate_pairs(
    xs: list[SortedSlices], ys: list[SortedSlices], max_entries: int
) -> Iterator[tuple[SortedSlices, SortedSlices]]:
    """Yield one measure of x, repeated, with as many measures of y as fit in `max_entries`."""
    for x in xs:
        for index in range(len(x.measure_indices)):
            for y in ys:
                block_size = max(1, max_entries // (x.values[0].numel() + y.values[0].numel()))
                for start in range(0, len(y.measure_indices), block_size):
                    v = y[start : start + block_size]
                    yield x[index : index + 1].repeat_measure(len(v.measure_indices)), v


class _GradientAccumulator:
    """Accumulates the gradient in the points and the weights of x, or of y.

    It sums the gradient in the coordinates over a block of directions, and then pulls that back.
    """

    def __init__(self, measures: Measures, needs_grad: tuple[bool, ...]) -> None:
        like = measures.points.new_zeros((), dtype=torch.float64)
        self.points = like.new_zeros(measures.points.shape) if needs_grad[0] else None
        self.weights = like.new_zeros(len(measures.points)) if needs_grad[1] else None
        self.grad_coordinates, self._features = like, measures.points

    def start_block(self, directions: Tensor) -> None:
        if self.points is not None:
            self.grad_coordinates = self.points.new_zeros(len(directions), len(self.points))

    def add_coordinate_gradients(self, point_indices: Tensor, grad_coordinates: Tensor) -> None:
        if self.points is not None:
            self.grad_coordinates.scatter_add_(
                1, *(t.transpose(0, 1).flatten(1) for t in (point_indices, grad_coordinates))
            )

    def add_potentials(self, point_indices: Tensor, potentials: Tensor) -> None:
        if self.weights is not None:
            self.weights.index_add_(0, point_indices.flatten(), potentials.flatten())

    def finish_block(self, directions: Tensor, projection: Projection | None) -> None:
        if self.points is not None and projection:
            self.points += projection.pull_back(
                self._features.double(), directions, self.grad_coordinates
            )
        elif self.points is not None:
            self.points.addmm_(self.grad_coordinates.T, directions)


def _compute_moments(slices: SortedSlices) -> Tensor:
    """Return the (2, G, L) means and variances of the coordinates."""
    weights = slices.cdf.diff(prepend=torch.zeros_like(slices.projected_centers))
    means = (weights * slices.values).sum(-1, keepdim=True)
    variances = (weights * (slices.values - means) ** 2).sum(-1)
    return torch.stack([(slices.projected_centers + means)[..., 0], variances])


def _accumulate_gradients(
    plan: LineTransport, unit: Tensor, factor: Tensor, gradients: list[_GradientAccumulator]
) -> None:
    """`gradients` has x's accumulator, and y's unless x is compared with itself."""
    u_indices, u_gradient, v_indices, v_gradient = plan.compute_coordinate_gradients(unit)
    gradients[0].add_coordinate_gradients(u_indices, factor * u_gradient)
    gradients[-1].add_coordinate_gradients(v_indices, factor * v_gradient)
    if any(gradient.weights is not None for gradient in gradients):
        u_indices, f, v_indices, g = plan.compute_potentials(unit)
        gradients[0].add_potentials(u_indices, factor * unit / plan.p * f)
        gradients[-1].add_potentials(v_indices, factor * unit / plan.p * g)


@torch.no_grad()
def solve_problem(problem: Problem, max_entries: int) -> Solution:
    """Solve `problem` in blocks of about `max_entries` coordinates."""
    p, request, projection = problem.p, problem.gradient_request, problem.projection
    operands = [operand.to_stacked() for operand in (problem.x, problem.y) if operand is not None]
    x, y = operands[0], operands[-1]
    directions = torch.as_tensor(problem.directions, device=x.points.device)
    transport_class = LineTransport
    if problem.circular:
        transport_class = CircleTransport if len(y.points) else UniformCircleTransport
    groups = [_group_by_size(operand, problem) for operand in operands]
    origin = groups[0][0].centers[0]

    slice_count = len(directions)
    distances = directions.new_zeros(problem.shape)
    table = directions.new_zeros(*problem.shape, slice_count * problem.with_slice_table)
    moments = [directions.new_zeros(2, len(operand), slice_count) for operand in operands]
    needs_grad = request.needs_grad if request else (False,) * 4
    gradients = list(map(_GradientAccumulator, operands, (needs_grad[:2], needs_grad[2:])))
    if request:
        units, factors = map(directions.new_tensor, (request.units, request.factors))

    memory_factor = projection.autograd_memory_factor if projection else 1
    block_size = max(1, max_entries // (len(x.points) + len(y.points)) // -(-memory_factor // 4))
    for start in range(0, slice_count, block_size):
        block = slice(start, start + block_size)
        block_directions = directions[block]
        sorted_groups = [
            [_sort_slices(group, block_directions, origin, projection) for group in operand_groups]
            for operand_groups in groups
        ]
        for index, gradient in enumerate(gradients):
            gradient.start_block(block_directions)
            for slices in sorted_groups[index] if problem.with_slice_table else ():
                moments[index][:, slices.measure_indices, block] = _compute_moments(slices)
        solved_pair_count = 0
        iterate_pairs = _iterate_matching_pairs if problem.is_paired else _iterate_pairs
        for u, v in iterate_pairs(sorted_groups[0], sorted_groups[-1], max_entries):
            columns = 0 * v.measure_indices if problem.is_paired else v.measure_indices
            pair, plan = (u.measure_indices, columns), transport_class(u, v, p)
            terms = [distances[pair], compute_weighted_norm(plan.distances, 1 / slice_count, p)]
            distances[pair] = compute_weighted_norm(torch.stack(terms, -1), 1.0, p)
            if problem.with_slice_table:
                table[(*pair, block)] = plan.distances
            if request:
                unit, factor = units[pair][:, None, None], factors[pair][:, None, None]
                _accumulate_gradients(plan, unit, factor, gradients)
            solved_pair_count += len(v.measure_indices)
            if problem.progress:
                solved_slices = len(block_directions) * solved_pair_count / distances.numel()
                problem.progress((start + solved_slices) / slice_count)
        for gradient in gradients:
            gradient.finish_block(block_directions, projection)

    if problem.y is None:
        distances = distances.triu(1) + distances.triu(1).T
    x_means, x_variances = moments[0].cpu().numpy()
    y_means, y_variances = moments[-1].cpu().numpy()
    return Solution(
        distances.cpu().numpy(),
        SliceTable(table.cpu().numpy(), x_means, y_means, x_variances, y_variances),
        tuple(tensor for gradient in gradients for tensor in (gradient.points, gradient.weights)),
    )
