"""Backpropagates the kernels' outputs to the points and the weights."""

import numpy as np
import torch

from slicewise.backends.cpu.buffers import allocate_aligned
from slicewise.backends.cpu.pairwise import GradientOutputs
from slicewise.backends.cpu.simd import LANES
from slicewise.backends.cpu.slice_sorter import SliceSorter


class GradientAccumulator:
    """Holds one input's kernel outputs for a batch of panels, and sums them over batches."""

    def __init__(self, sorter: SliceSorter, needs_grad: tuple[bool, ...], panel_count: int) -> None:
        self._sorter, (points_need_grad, weights_need_grad) = sorter, needs_grad
        shape = (panel_count * sorter.width, sorter.row_count) if points_need_grad else (0, 0)
        self.grad_coordinates = allocate_aligned(shape, sorter.dtype)
        self.potentials = np.empty((panel_count, sorter.row_count) if weights_need_grad else (0, 0))
        self.gradients: list[torch.Tensor | None] = [None, None]

    def clear_outputs(self, start: int, stop: int) -> GradientOutputs:
        outputs = GradientOutputs(
            self.grad_coordinates[start * LANES : stop * LANES], self.potentials[start:stop]
        )
        for array in outputs:
            array.fill(0)
        return outputs

    def accumulate_batch(self, directions: np.ndarray) -> None:
        grad_points, grad_weights = self.gradients
        if self.grad_coordinates.size:
            grad_coordinates = self.grad_coordinates[: len(directions)]
            if self._sorter.projection:
                gradient = self._sorter.pull_back(directions, grad_coordinates)
                self.gradients[0] = gradient if grad_points is None else grad_points.add_(gradient)
            else:
                left = torch.from_numpy(grad_coordinates).T
                right = torch.from_numpy(directions).to(left.dtype)
                if grad_points is not None:
                    grad_points.addmm_(left, right)
                elif self._sorter.dimension < LANES:  # BLAS needs long rows in its output
                    self.gradients[0] = (right.T @ left.T).T
                else:
                    self.gradients[0] = left @ right
        if self.potentials.size:
            gradient = torch.from_numpy(self.potentials[: -(-len(directions) // LANES)].sum(0))
            self.gradients[1] = gradient if grad_weights is None else grad_weights.add_(gradient)
