"""The inputs and outputs of a backend's operations, and the constants that all backends share.

In shapes, M and K are the numbers of measures in x and y, and L is the number of directions.
"""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.core.progress import Progress

#: Cumulative weights are summed exactly, as integers in which a weight of 1 has this value.
FIXED_POINT_SCALE = 2.0**62
#: Two cumulative weights this close differ only by rounding. Transporting the mass between them
#: would put identical measures 1e-8 apart, and dominate W_p for a large p.
NEGLIGIBLE_MASS = 2.0**-50
#: A coordinate is centered on its mean only if that is at most this many times its smallest
#: magnitude. An offset then causes no loss of precision, and a fill value such as 1e20, which
#: dominates the mean, does not absorb the other points in rounding.
MAX_CENTER_RATIO = 4.0
#: On a GPU, the search for the optimal shift on the circle does not rescale its powers. A larger p
#: goes to the reference backend, which synchronizes.
MAX_CIRCULAR_P = 8
#: The largest matrix whose eigenvectors come from a Jacobi kernel, rather than from torch's SVD.
MAX_JACOBI_SIZE = 128
_BLOCK_ENTRIES = 1 << 15

#: The kinds of projection for which a backend may have its own kernel.
ANGLE, GEODESIC, HOROSPHERICAL, LINEAR, LOG_PIVOTS = range(5)
#: In hyperbolic space, a smaller 1 - cosine has lost too many digits to cancellation.
NEAR_AXIS_THRESHOLD = 1e-5

#: One of those kinds, and the factor that scales its coordinates.
type FusedProjection = tuple[int, float]


class ProjectionFactor(NamedTuple):
    """One term of a coordinate that is a sum over the factors of a product space."""

    kind: int  # any but ANGLE
    size: int  # the dimension, or for LOG_PIVOTS the side of the matrices
    feature_start: int = 0
    direction_start: int = 0
    has_speed: bool = False  # the entry before its direction multiplies the term
    scale: float = 1.0  # of a hyperbolic coordinate


@dataclass(frozen=True)
class GradientRequest:
    """Requests the gradient of Σ factor · unit / p · (W_p / unit)^p, over all pairs and slices.

    With a pair's distance as its unit, this is the gradient of that distance times factor · L, and
    no power overflows.
    """

    units: np.ndarray  # (M, K)
    factors: np.ndarray  # (M, K)
    needs_grad: tuple[bool, ...]  # x's points, x's weights, y's points, y's weights


@dataclass(frozen=True)
class Projection:
    """A nonlinear map from features to coordinates, evaluated in blocks that fit the cache.

    Attributes:
        project: Maps (n, D) features and (L, E) directions to (L, n) coordinates.
        pull_back_block: As `pull_back`, for one block of points.
        seconds_per_coordinate: The estimated time on one core.
        autograd_memory_factor: How many numbers autograd holds for one coordinate.
        fused_projection: The equivalent kernel, if a backend may have one.
        factors: The terms whose sum equals `project`, or none if it has another form.
    """

    project: Callable[[Tensor, Tensor], Tensor]
    pull_back_block: Callable[[Tensor, Tensor, Tensor], Tensor]
    seconds_per_coordinate: float
    autograd_memory_factor: int = 1
    fused_projection: FusedProjection | None = None
    factors: tuple[ProjectionFactor, ...] = ()

    def compute_coordinates(self, features: Tensor, directions: Tensor) -> Tensor:
        """Return the (L, n) coordinates in float64, detached from `features`."""
        directions = directions.to(features.dtype)
        block_size = max(1, _BLOCK_ENTRIES // len(directions))
        if len(features) <= block_size or not features.is_cpu:
            return self.project(features.detach(), directions).double()
        coordinates = features.new_empty(len(directions), len(features), dtype=torch.float64)
        for output, block in zip(
            coordinates.split(block_size, 1), features.detach().split(block_size), strict=True
        ):
            output.copy_(self.project(block, directions))
        return coordinates

    def pull_back(self, features: Tensor, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
        """Return the gradient in `features`, from the gradient in their (L, n) coordinates."""
        directions = directions.to(features.dtype)
        max_entries = _BLOCK_ENTRIES * (4 if features.is_cpu else 16)
        block_size = max(1, max_entries // (len(directions) * self.autograd_memory_factor))
        blocks = zip(
            features.detach().split(block_size), grad_coordinates.split(block_size, 1), strict=True
        )
        return torch.cat(
            [self.pull_back_block(block, directions, grad.to(block)) for block, grad in blocks]
        )


@dataclass
class SortCache:
    """The CPU backend's work on y, reused by problems that share y and their directions."""

    #: y prepared for sorting, keyed by whether x or y is weighted.
    sorters: dict[bool, Any] = field(default_factory=dict)
    #: y sorted, keyed by that flag and the panels in a task. An entry is None after its first use.
    sorted_panels: dict[tuple[bool, int], Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Problem:
    """Sliced transport between each measure of x and each measure of y, whose points are features.

    Attributes:
        y: None compares x with itself.
        directions: Shape (L, d), in float64; [[1.0]] for one-dimensional data. A tensor is on the
            device of the points.
        use_float32: Project and sort in float32.
        projection: Replaces the inner product of features and directions.
        circular: The coordinates are angles, in turns from 0 to 1.
        is_paired: Compare each measure of x only with y's at the same index. K is then 1, but a
            slice table still has a row of moments for each measure of y.
    """

    x: Measures
    y: Measures | None
    directions: np.ndarray | Tensor
    p: float
    use_float32: bool
    with_distances: bool = True
    with_slice_table: bool = False
    gradient_request: GradientRequest | None = None
    progress: Progress | None = None
    projection: Projection | None = None
    circular: bool = False
    sort_cache: SortCache | None = None
    is_paired: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """(M, K), the shape of the distances."""
        return len(self.x), 1 if self.is_paired else len(self.y or self.x)

    @property
    def is_one_dimensional(self) -> bool:
        """Whether the points are their own coordinates. They then stay uncentered, in float64."""
        return self.projection is None and self.directions.shape[1] == 1

    @cached_property
    def host_directions(self) -> np.ndarray:
        directions = self.directions
        return directions.numpy(force=True) if isinstance(directions, Tensor) else directions


@dataclass(frozen=True)
class SliceTable:
    """Each slice's distance, and moments that give quadratic forms of the direction."""

    distances: np.ndarray  # (M, K, L)
    x_means: np.ndarray  # (M, L): the coordinate of each measure's mean, whose square is quadratic
    y_means: np.ndarray
    x_variances: np.ndarray  # (M, L): the approximate variance of each measure's coordinates
    y_variances: np.ndarray


@dataclass(frozen=True)
class Solution:
    distances: np.ndarray | None  # (M, K)
    slice_table: SliceTable | None
    gradients: tuple[Tensor | None, ...]  # in the order of `GradientRequest.needs_grad`


@dataclass(frozen=True, eq=False)
class LogisticData:
    """The data of a logistic regression, with the copies that backends make of it."""

    rows: Tensor  # (n, d) in float64 on the host: each sample's features times its label's sign
    cache: dict[Hashable, Any] = field(default_factory=dict)


def compute_power_mean(values: np.ndarray, p: float) -> np.ndarray:
    """Return mean(values^p)^(1/p) over the last axis, without overflow for any p and scale."""
    scale = np.maximum.reduce(values, -1, initial=sys.float_info.min)
    total = np.add.reduce((values / scale[..., None]) ** p, -1)
    return np.asarray(scale * (total / values.shape[-1]) ** (1 / p))
