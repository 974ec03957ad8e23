"""From points to sorted slices on a GPU, without a host synchronization."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from slicewise.backends.cuda import matmul
from slicewise.backends.cuda.manifold_projection import compute_coordinates
from slicewise.backends.cuda.sort import sort_segments
from slicewise.backends.cuda.triton_kernels.scan import accumulate_weights, launch_scan
from slicewise.backends.interface import FIXED_POINT_SCALE, Problem
from slicewise.backends.layout import Layout, get_layout
from slicewise.backends.reference.solver import select_centers
from slicewise.backends.selection import has_kernel
from slicewise.core.measures import Measures


@dataclass(frozen=True)
class SortedSlices:
    layout: Layout
    values: Tensor  # (slices, points), relative to each measure's center
    order: Tensor | None  # each value's int32 index in its measure
    projected_centers: Tensor  # (slices, measures): the coordinates of the centers
    cdf: Tensor  # cumulative weights; one row for all slices, if the weights are uniform

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The arguments that describe these slices to the transport kernels."""
        layout, weighted = self.layout, int(len(self.cdf) > 1)
        return self.values, self.cdf, self.projected_centers, layout.starts, layout.count, weighted

    def with_weights(self, weights: Tensor) -> "SortedSlices":
        layout, fixed_point = self.layout, (weights * FIXED_POINT_SCALE).long()
        # A running sum may overflow, which leaves its differences exact.
        totals = torch.nn.functional.pad(fixed_point.cumsum(0), (1, 0))[layout.starts].diff()
        cdf = torch.empty_like(self.values, dtype=torch.float64)
        assert self.order is not None
        launch_scan(accumulate_weights, layout, len(cdf), fixed_point, totals, self.order, cdf)
        return replace(self, cdf=cdf)


def build_uniform_slices(
    layout: Layout, values: Tensor, order: Tensor | None, projected_centers: Tensor | None = None
) -> SortedSlices:
    if projected_centers is None:
        projected_centers = values.new_zeros(len(values), layout.count, dtype=torch.float64)
    return SortedSlices(layout, values, order, projected_centers, layout.uniform_cdf)


def get_coordinate_dtype(problem: Problem) -> torch.dtype:
    """Coordinates that the CPU centers, and that are not centered here, stay in float64.

    Angles and hyperbolic coordinates are rounded to float32 as they are, on both.
    """
    if projection := problem.projection:
        is_accurate = problem.circular or projection.fused_projection is not None
    else:
        is_accurate = not problem.is_one_dimensional
    return torch.float32 if problem.use_float32 and is_accurate else torch.float64


class SliceSorter:
    """Sorts stacked measures. Each has its own center: see `MAX_CENTER_RATIO`.

    Projected centers are relative to `origin`, which is by default the first measure's center.
    """

    def __init__(self, problem: Problem, measures: Measures, origin: Tensor | None) -> None:
        self.layout = layout = get_layout(measures.starts, measures.points)
        self.points, self.weights = measures.points.detach(), measures.weights
        self.projection, self.dtype = problem.projection, get_coordinate_dtype(problem)
        self.point_weights = (
            layout.uniform_weights if measures.weights is None else measures.weights.detach()
        )
        self.origin, self.offsets = origin, None
        if self.projection or problem.is_one_dimensional:
            return
        centered = self.points.new_empty(self.points.shape, dtype=self.dtype)
        if layout.has_equal_sizes and measures.weights is None:
            clouds = self.points.unflatten(0, (layout.count, -1))
            min_magnitudes = torch.linalg.vector_norm(clouds, -torch.inf, 1)
            centers = select_centers(clouds.mean(1, dtype=torch.float64), min_magnitudes)
            torch.sub(clouds, centers[:, None], out=centered.view(clouds.shape))
        else:
            magnitudes = self.points.abs().masked_fill_(self.point_weights[:, None] == 0, torch.inf)
            means = layout.reduce(self.point_weights[:, None] * self.points)
            centers = select_centers(means, layout.reduce(magnitudes, "min"))
            torch.sub(self.points, centers[layout.segment_indices], out=centered)
        self.origin = centers[0] if origin is None else origin
        self.points, self.offsets = centered, centers - self.origin

    def sort(self, directions: Tensor, *, with_order: bool = True) -> SortedSlices:
        """Sort along contiguous float64 `directions`. Weighted measures always get their order."""
        if self.projection:
            coordinates = compute_coordinates(self.projection, self.points, directions, self.dtype)
        elif self.dtype == torch.float32 and has_kernel("project", directions):
            coordinates = matmul.project_points(directions, self.points)
        else:  # in float64, which TF32 and autocast do not affect
            coordinates = (directions @ self.points.double().T).to(self.dtype)
        with_order |= self.weights is not None
        values, order = sort_segments(coordinates, self.layout, with_order=with_order)
        projected_centers = None if self.offsets is None else directions @ self.offsets.T
        slices = build_uniform_slices(self.layout, values, order, projected_centers)
        return slices if self.weights is None else slices.with_weights(self.point_weights)

    def gather_weights(self, slices: SortedSlices) -> Tensor:
        """Return the weight of each sorted value."""
        if self.weights is None or slices.order is None:
            return self.point_weights
        return self.point_weights[slices.order + self.layout.starts[self.layout.segment_indices]]

    def compute_moments(self, slices: SortedSlices) -> tuple[Tensor, Tensor]:
        """Return the (measures, slices) means and variances of the coordinates."""
        moments = self.gather_weights(slices) * slices.values
        means, squares = (self.layout.reduce(m.T) for m in (moments, moments * slices.values))
        return means + slices.projected_centers.T, (squares - means * means).clamp_(min=0)


def create_sorters(problem: Problem) -> list[SliceSorter]:
    """Create one sorter for x, and one for y unless x is compared with itself."""
    x = SliceSorter(problem, problem.x.to_stacked(), None)
    return [x] if problem.y is None else [x, SliceSorter(problem, problem.y.to_stacked(), x.origin)]
