"""The solver for one pair of uniform measures of the same size, which needs no merge."""

import torch
from torch import Tensor

from slicewise.backends.cuda import manifold_projection, matmul
from slicewise.backends.cuda.block_solver import DeviceGradientRequest, DeviceSolution
from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.slices import get_coordinate_dtype
from slicewise.backends.cuda.sort import MAX_PACKED_LENGTH, sort_keys
from slicewise.backends.cuda.triton_kernels import uniform as uniform_kernels
from slicewise.backends.interface import Problem
from slicewise.backends.reference.solver import select_centers
from slicewise.backends.selection import has_kernel

_BLOCK = 512
_MAX_SPANS = 16
_MIN_SPAN_LENGTH = 4 * _BLOCK
_REDUCE_BLOCK = 256


class UniformPairSolver:
    @staticmethod
    def accepts_problem(problem: Problem, request: DeviceGradientRequest) -> bool:
        x, y = problem.x, problem.y
        if y is None or len(x) + len(y) > 2 or x.weights is not None or y.weights is not None:
            return False
        points = x.points
        if not points.shape[0] == y.points.shape[0] <= MAX_PACKED_LENGTH:
            return False
        if problem.circular and not has_kernel("uniform_circle", points):
            return False
        if get_coordinate_dtype(problem) == torch.float64:
            return not any(request.needs_grad) and has_kernel("uniform_float64", points)
        return has_kernel("uniform_gradient" if any(request.needs_grad) else "uniform", points)

    def __init__(self, problem: Problem, request: DeviceGradientRequest) -> None:
        assert problem.y is not None
        x, y = problem.x.points, problem.y.points
        self._problem, self._dtype = problem, get_coordinate_dtype(problem)
        self._packed = request.needs_grad[0], request.needs_grad[2]
        is_float32 = self._dtype == torch.float32
        self._scaled = not (is_float32 and problem.p in (1, 2))
        self._uses_matmul_kernels = is_float32 and not problem.projection
        #: Whether the distance is non-finite for any point that `check_finite` would reject.
        self.propagates_invalid_points = self._uses_matmul_kernels and not self._scaled
        if x.dtype != y.dtype or not (is_float32 or problem.projection):
            x, y = x.double(), y.double()
        if not (is_float32 or problem.projection or problem.is_one_dimensional):
            center = select_centers(x.mean(0), x.abs().amin(0))
            x, y = x - center, y - center
        self._sides = x.contiguous(), y.contiguous()
        memory_factor = problem.projection.autograd_memory_factor if problem.projection else 1
        self.entries_per_direction = x.shape[0] * -(-memory_factor // 2)

    def _project_sides(self, directions: Tensor) -> list[Tensor]:
        """Return x's and y's coordinates, in one tensor if one launch can sort them."""
        sides, dtype = self._sides, self._dtype
        if projection := self._problem.projection:
            fused_projection = manifold_projection.get_fused_projection(projection, directions)
            if not fused_projection:
                compute = manifold_projection.compute_coordinates
                return [compute(projection, side, directions, dtype) for side in sides]
            coordinates = manifold_projection.project_fused(
                fused_projection, directions, dtype, *sides
            )
        elif self._uses_matmul_kernels:
            coordinates = matmul.project_points(directions, *sides)
        else:
            return [directions @ side.T for side in sides]
        return [coordinates] if self._packed[0] == self._packed[1] else list(coordinates.chunk(2))

    def _back_project(self, points: Tensor, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
        if projection := self._problem.projection:
            return manifold_projection.back_project_gradient(
                projection, points, directions, grad_coordinates
            )
        return matmul.back_project_gradient(directions, grad_coordinates)

    def solve_block(self, directions: Tensor) -> DeviceSolution:
        problem, packed, p_bits = self._problem, self._packed, encode_float64(self._problem.p)
        slice_count, size = directions.shape[0], self._sides[0].shape[0]
        coordinates = self._project_sides(directions)
        keys = [
            sort_keys(rows, packed=flag) for rows, flag in zip(coordinates, packed, strict=False)
        ]
        x_keys, y_keys = keys if len(keys) == 2 else keys[0].chunk(2)
        shifts = x_keys  # not read on the line
        if problem.circular:
            shifts = x_keys.new_empty(slice_count, dtype=torch.int32)
            block, warps = (2048, 16) if size > 1024 else (256, 4)
            uniform_kernels.find_shifts(
                slice_count, x_keys, y_keys, size, p_bits, shifts, *packed, block, num_warps=warps
            )

        span_length = max(_MIN_SPAN_LENGTH, -(-size // (_MAX_SPANS * _BLOCK)) * _BLOCK)
        span_count = -(-size // span_length)
        partial_count = uniform_kernels.PARTIAL_COUNT * slice_count * span_count
        partials = x_keys.new_empty(partial_count, dtype=torch.float64)
        table, distance = partials.new_empty((5, slice_count)), partials.new_empty((1, 1))
        uniform_kernels.compare_spans(
            slice_count * span_count,
            *(x_keys, y_keys, shifts, size, span_count, span_length, p_bits, partials),
            *(*packed, problem.circular, self._scaled, _BLOCK),
        )
        uniform_kernels.reduce_spans(
            *(1, partials, slice_count, span_count, size, p_bits, table, distance),
            *(self._scaled, _REDUCE_BLOCK // (1 + 3 * self._scaled), _MAX_SPANS),
            num_warps=8,
        )
        if not any(packed):
            return DeviceSolution(distance, table, (None,) * 4)

        # A packed side no longer needs its coordinates, so its gradient reuses their memory.
        grad_coordinates = coordinates if len(coordinates) == 2 else coordinates[0].chunk(2)
        uniform_kernels.scatter_gradient(
            slice_count * -(-size // _BLOCK),
            *(x_keys, y_keys, shifts, slice_count, size, p_bits, distance, *grad_coordinates),
            *(*packed, problem.circular, _BLOCK),
        )
        x_gradient, y_gradient = (
            self._back_project(points, directions, side_gradient) if flag else None
            for points, side_gradient, flag in zip(
                self._sides, grad_coordinates, packed, strict=True
            )
        )
        return DeviceSolution(distance, table, (x_gradient, None, y_gradient, None))
