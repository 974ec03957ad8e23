"""The solver for measures of any sizes and weights, whose cumulative weights must be merged."""

import torch
from torch import Tensor

from slicewise.backends.cuda import manifold_projection
from slicewise.backends.cuda.block_solver import DeviceGradientRequest, DeviceSolution
from slicewise.backends.cuda.slices import SliceSorter, create_sorters
from slicewise.backends.cuda.transport import Transport
from slicewise.backends.interface import Problem
from slicewise.backends.reference.transport_1d import compute_weighted_norm
from slicewise.backends.selection import has_kernel, has_merge_kernels

#: With one pair per lane: the number of pairs that fills a warp, and of lanes that fills a GPU.
_MIN_PAIR_COUNT, _TARGET_LANE_COUNT = 32, 1 << 21
_MAX_SERIAL_STEPS = 4096


class MergeSolver:
    @staticmethod
    def accepts_problem(problem: Problem, request: DeviceGradientRequest) -> bool:
        # On the circle, the reference backend handles weight gradients and a uniform y.
        needs_reference = any(request.needs_grad[1::2]) or not len((problem.y or problem.x).points)
        return not (problem.circular and needs_reference) and has_merge_kernels(problem)

    def __init__(self, problem: Problem, request: DeviceGradientRequest) -> None:
        self._problem, self._request, self._sorters = problem, request, create_sorters(problem)
        x, y = self._sorters[0].layout, self._sorters[-1].layout
        self._pair_count, step_count = x.count * y.count, x.max_size + y.max_size
        self._merges_by_lane = (
            problem.p in (1, 2)
            and not (problem.circular or problem.is_paired)
            and self._sorters[0].dtype == torch.float32
            and self._pair_count >= _MIN_PAIR_COUNT * max(1, step_count / _MAX_SERIAL_STEPS * 32)
            and step_count * self._pair_count <= 8 * (x.total * y.count + y.total * x.count)
            and has_kernel("merge_pairs", problem.x.points)
        )
        if self._merges_by_lane:
            output_count = self._pair_count * problem.with_slice_table
        elif problem.is_paired:
            output_count = max(x.chunks.total, y.chunks.total)
        else:
            output_count = max(x.chunks.total * y.count, y.chunks.total * x.count)
        memory_factor = problem.projection.autograd_memory_factor if problem.projection else 1
        self.entries_per_direction = (x.total + y.total) * -(-memory_factor // 4) + output_count

    def _compute_distances(self, transport: Transport) -> tuple[Tensor, Tensor | None]:
        """Return the distances over the block, and along each direction if those were computed."""
        p, slice_count = self._problem.p, len(transport.u.values)

        def mirror_triangle(upper: Tensor) -> Tensor:
            return upper + upper.transpose(0, 1) if transport.u is transport.v else upper

        if not self._merges_by_lane:
            slice_distances = mirror_triangle(transport.compute_distances())
        elif self._problem.with_slice_table:
            slice_distances = mirror_triangle(transport.sum_costs(1).permute(1, 2, 0)) ** (1 / p)
        else:
            costs = transport.sum_costs(
                max(1, self._pair_count * slice_count // _TARGET_LANE_COUNT)
            )
            return mirror_triangle(costs.sum(0) / slice_count) ** (1 / p), None
        return compute_weighted_norm(slice_distances, 1 / slice_count, p), slice_distances

    def solve_block(self, directions: Tensor) -> DeviceSolution:
        problem, (needs_grad, units, factors) = self._problem, self._request
        side_needs_grad = needs_grad[:2], needs_grad[2:]
        sides = [
            sorter.sort(directions, with_order=any(flags))
            for sorter, flags in zip(self._sorters, side_needs_grad, strict=False)
        ]
        transport = Transport.from_slices(
            sides[0], sides[-1], problem.p, circular=problem.circular, is_paired=problem.is_paired
        )
        table = None
        if units is None or factors is None:
            distances, slice_distances = self._compute_distances(transport)
            if problem.with_slice_table and slice_distances is not None:
                moments = map(SliceSorter.compute_moments, self._sorters, sides)
                means, variances = zip(*moments, strict=True)
                table = torch.cat([slice_distances.flatten(0, 1), *means, *variances])
            if not any(needs_grad):
                return DeviceSolution(distances, table, (None,) * 4)
            units, factors = compute_gradient_scales(distances, 1 / len(directions))
        else:
            distances = units
        gradients: list[Tensor | None] = [None] * 4
        for index, (sorter, flags) in enumerate(zip(self._sorters, side_needs_grad, strict=False)):
            if not any(flags):
                continue
            if index:
                transport, units, factors = transport.swap_sides(), units.T, factors.T
            grad_coordinates, potentials = transport.compute_gradients(units, factors, flags)
            if flags[0]:
                gradients[2 * index] = _back_project(sorter, directions, grad_coordinates)
            if flags[1]:
                gradients[2 * index + 1] = potentials.sum(0)
        return DeviceSolution(distances, table, tuple(gradients))


def compute_gradient_scales(
    distances: Tensor, grad_output: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Return a request's units and factors. Distance 0 is the minimum, so 0 is a subgradient."""
    is_positive = distances > 0
    return torch.where(is_positive, distances, 1), is_positive.double() * grad_output


def _back_project(sorter: SliceSorter, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
    if projection := sorter.projection:
        return manifold_projection.back_project_gradient(
            projection, sorter.points, directions, grad_coordinates
        )
    return grad_coordinates.T @ directions
