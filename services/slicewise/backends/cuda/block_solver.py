"""The interface of the CUDA solvers, which solve a problem for one block of directions."""

from typing import NamedTuple, Protocol

from torch import Tensor

NO_GRADIENTS = (False,) * 4


class DeviceGradientRequest(NamedTuple):
    """A `GradientRequest` on the device. Without `units`, it is for a single pair's distance."""

    needs_grad: tuple[bool, ...]  # x's points, x's weights, y's points, y's weights
    units: Tensor | None = None
    factors: Tensor | None = None


class DeviceSolution(NamedTuple):
    distances: Tensor  # (M, K) in float64
    #: (rows, slices): each pair's distances, each measure's means, then each one's variances.
    table: Tensor | None
    gradients: tuple[Tensor | None, ...]  # in the order of `DeviceGradientRequest.needs_grad`


class BlockSolver(Protocol):
    entries_per_direction: int  # its memory use, in the unit of `get_block_entries`

    def solve_block(self, directions: Tensor) -> DeviceSolution:
        """Solve the problem as if it had only these `directions`."""
