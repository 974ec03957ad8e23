"""The distance matrix at p = 2 for uniform measures of one size, as a product of sorted slices.

The product is in float64, so close measures lose no float32 digit.
"""

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cuda.block_solver import DeviceGradientRequest, DeviceSolution
from slicewise.backends.cuda.slices import SortedSlices, create_sorters, get_coordinate_dtype
from slicewise.backends.cuda.triton_kernels import uniform as uniform_kernels
from slicewise.backends.interface import Problem
from slicewise.backends.selection import has_kernel

_TILE, _BLOCK = 16, 2048
_STRIP_HEIGHT = 512  # of a symmetric product, of which only the upper strips are computed


class GramSolver:
    @staticmethod
    def accepts_problem(problem: Problem, request: DeviceGradientRequest) -> bool:
        sides = problem.x, problem.y or problem.x
        return (
            problem.p == 2
            and not (
                problem.circular
                or problem.with_slice_table
                or problem.is_paired
                or any(request.needs_grad)
            )
            and all(side.weights is None for side in sides)
            and get_coordinate_dtype(problem) == torch.float32
            and not np.ptp(np.concatenate([np.diff(side.starts) for side in sides]))
            and has_kernel("gram", problem.x.points)
        )

    def __init__(self, problem: Problem, request: DeviceGradientRequest) -> None:
        self._sorters = create_sorters(problem)
        self.entries_per_direction = sum(sorter.layout.total for sorter in self._sorters)

    def solve_block(self, directions: Tensor) -> DeviceSolution:
        sides = [sorter.sort(directions, with_order=False) for sorter in self._sorters]
        features, is_symmetric = list(map(_compute_features, sides)), len(sides) == 1
        x, y = features[0], features[-1]
        gram = x.new_empty(len(x), len(y))
        if is_symmetric:
            for first in range(0, len(x), _STRIP_HEIGHT):
                rows = slice(first, first + _STRIP_HEIGHT)
                torch.mm(x[rows], x[first:].T, out=gram[rows, first:])
            norms = [gram.diagonal().contiguous()]
        else:
            torch.mm(x, y.T, out=gram)
            norms = [torch.linalg.vector_norm(side, dim=1).square_() for side in features]
        distances = torch.empty_like(gram)
        uniform_kernels.finish_gram_matrix(
            -(-len(x) // _TILE) * -(-len(y) // _TILE),
            *(gram, norms[0], norms[-1], x, y, len(x), len(y), x.shape[1]),
            *(int(is_symmetric), distances, _TILE, _BLOCK),
        )
        return DeviceSolution(distances, None, (None,) * 4)


def _compute_features(slices: SortedSlices) -> Tensor:
    """Return a float64 row for each measure, with its sorted slices concatenated."""
    values = slices.values.unflatten(1, (slices.layout.count, -1)).transpose(0, 1)
    features = slices.projected_centers.new_empty(values.shape)
    return torch.add(values, slices.projected_centers.T[..., None], out=features).flatten(1)
