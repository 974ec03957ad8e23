"""Regular grids in Euclidean space."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.validation.arrays import Array, as_finite_tensor, raise_on_first_invalid

_MAX_DIMENSION = 4
_DEFAULT_RESOLUTIONS = (200, 50, 20, 10)


@dataclass(frozen=True)
class Grid:
    """The evenly spaced nodes of a `flow` on a grid, in up to four Euclidean dimensions.

    The bounds are included among the nodes. In a result, the last axis varies fastest.

    Args:
        bounds: [low, high] for all axes, shape (2,), or one such row for each axis, shape (d, 2).
        resolution: The number of nodes along each axis: one number, or shape (d,). The default is
            200, 50, 20 or 10 for d = 1, 2, 3 or 4.

    Examples:
        >>> options = {"parameterization": "grid", "grid": sw.Grid([-2, 2], resolution=5)}
        >>> result = sw.flow([0.0], sw.Entropy(), steps=1, step_size=0.1, **options)
        >>> result.points.flatten().tolist()
        [-2.0, -1.0, 0.0, 1.0, 2.0]
    """

    bounds: Array
    resolution: Array | None = None


@dataclass(frozen=True)
class ResolvedGrid:
    """A validated `Grid` of known dimension."""

    low: Tensor
    spacing: Tensor
    shape: tuple[int, ...]

    def build_nodes(self) -> Tensor:
        indices = torch.from_numpy(np.indices(self.shape).reshape(len(self.shape), -1).T)
        return (self.low + self.spacing * indices).contiguous()

    def deposit_mass(self, x: Measures) -> Tensor:
        """Return node weights by multilinear binning, which preserves the mean of `x`."""
        positions, masses = (x.points.cpu() - self.low) / self.spacing, x.get_weights().cpu()
        max_index = positions.new_tensor(self.shape) - 1
        is_outside = ((positions < -1e-5) | (positions > max_index + 1e-5)).any(1) & (masses > 0)
        raise_on_first_invalid(is_outside, masses, "initial", "is outside grid.bounds; widen them")
        cells = positions.floor().clamp(0 * max_index, max_index - 1)
        offsets, weights = (positions - cells).clamp(0, 1), masses.new_zeros(self.shape)
        for corner in map(positions.new_tensor, itertools.product((0, 1), repeat=len(self.shape))):
            fractions = torch.where(corner > 0, offsets, 1 - offsets).prod(1)
            indices = tuple((cells + corner).long().T)
            weights.index_put_(indices, masses * fractions, accumulate=True)
        return weights.flatten()

    def diffuse_weights(self, weights: Tensor, rate: float) -> Tensor:
        """Apply three diffusion steps. A node sends `rate` of its mass to every neighbor."""
        table = weights.view(self.shape)
        for _, axis in itertools.product(range(3), range(table.ndim)):
            flux = rate * table.diff(dim=axis)
            boundary = torch.zeros_like(table.narrow(axis, 0, 1))
            table = table + flux.diff(dim=axis, prepend=boundary, append=boundary)
        return table.flatten()


def resolve_grid(grid: Grid, dimension: int) -> ResolvedGrid:
    """Validate `grid` for points with `dimension` coordinates."""
    if dimension > _MAX_DIMENSION:
        message = f"supports at most {_MAX_DIMENSION} dimensions, got {dimension}"
        raise InputError("grid", f"{message}; use the parameterization 'particles' or 'neural'")
    bounds = as_finite_tensor(grid.bounds, "grid.bounds")
    if bounds.shape not in ((2,), (dimension, 2)) or (bounds.diff() <= 0).any():
        message = f"must be [low, high], or {dimension} such rows, with low < high"
        raise InputError("grid.bounds", message)
    resolution = _DEFAULT_RESOLUTIONS[dimension - 1] if grid.resolution is None else grid.resolution
    counts = as_finite_tensor(resolution, "grid.resolution").flatten()
    if len(counts) not in (1, dimension) or ((counts < 2) | (counts % 1 != 0)).any():
        raise InputError("grid.resolution", f"must be 1 or {dimension} integers, each at least 2")
    low, high = bounds.expand(dimension, 2).T
    shape = tuple(map(int, counts.expand(dimension).tolist()))
    return ResolvedGrid(low, (high - low) / (counts - 1), shape)
