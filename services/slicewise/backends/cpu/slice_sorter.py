"""Projects and sorts one input of a problem into panels, on demand."""

import numpy as np
import torch

from slicewise.backends.cpu.buffers import allocate_aligned
from slicewise.backends.cpu.centers import compute_centers
from slicewise.backends.cpu.factor_projection import FactorProjection
from slicewise.backends.cpu.manifold_projection import project_manifold
from slicewise.backends.cpu.simd import LANES
from slicewise.backends.cpu.slices import (
    CDF_SENTINEL,
    NO_MOMENTS,
    CenteredMeasures,
    MomentOutputs,
    SortedPanels,
    copy_coordinates,
    expand_shared_support,
    project_measures,
    sort_panels,
)
from slicewise.backends.cpu.sorting import get_scratch_size
from slicewise.backends.interface import FIXED_POINT_SCALE, Problem
from slicewise.core.measures import Measures

WORKSPACE_BYTES = 400 << 20  # for all threads together, unless a single panel needs more

_NO_WEIGHTS, _NO_MASSES = np.empty(0), np.empty(0, np.int64)
_NO_CDF, _NO_ORDER = np.empty((0, 0)), np.empty((0, 0), np.int32)


def _to_contiguous_array(tensor: torch.Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))


def get_working_dtype(problem: Problem) -> type:
    return np.float32 if problem.use_float32 and not problem.is_one_dimensional else np.float64


class SliceSorter:
    """Sorts stacked measures, each around a separate center (see `MAX_CENTER_RATIO`)."""

    def __init__(
        self,
        problem: Problem,
        measures: Measures,
        *,
        origin: np.ndarray | None,
        with_cdf: bool,
        with_order: bool,
    ) -> None:
        self.projection, self.is_circular = problem.projection, problem.circular
        self.width = 1 if problem.is_one_dimensional else LANES
        self.dtype = get_working_dtype(problem)
        self.starts = measures.starts
        self.measure_count = len(measures)
        self.row_count = int(self.starts[-1])
        self.weights = (
            _NO_WEIGHTS if measures.weights is None else _to_contiguous_array(measures.weights)
        )
        self._masses = (
            (self.weights * FIXED_POINT_SCALE).astype(np.int64) if len(self.weights) else _NO_MASSES
        )
        self.points = _to_contiguous_array(measures.points)
        self.dimension: int = self.points.shape[1]
        self.with_cdf = with_cdf or self.width == 1
        self.with_order = with_order
        self.needs_permutation = with_order or measures.weights is not None
        self.origin = origin
        max_size = self.row_count if len(measures) == 1 else int(np.diff(self.starts).max())
        self._scratch_size = get_scratch_size(max_size, self.needs_permutation)
        if self.width > 1 and self.projection is None:
            self.centered = self._center_measures()

    def _center_measures(self) -> CenteredMeasures:
        points = self.points
        shape = self.measure_count, self.dimension
        offsets, residuals = np.empty(shape), np.empty(shape)
        centers: np.ndarray = np.zeros((self.measure_count + LANES, self.dimension), self.dtype)
        if points.itemsize <= centers.itemsize:
            # At 24 bits a center fits float32, and does not depend on the order of the points.
            compute_centers(points, self.weights, self.starts, 24, offsets, residuals)
            centers[: self.measure_count] = offsets
        else:  # center float64 points before rounding them to float32
            compute_centers(points, self.weights, self.starts, 53, offsets, residuals)
            points = np.empty(points.shape, self.dtype)
            for center, start, stop in zip(offsets, self.starts, self.starts[1:], strict=False):
                np.subtract(self.points[start:stop], center, out=points[start:stop])
        if self.origin is None:
            self.origin = offsets[0]
        points = points.astype(self.dtype, copy=False)
        return CenteredMeasures(
            points, self.weights, self.starts, centers, offsets - self.origin, residuals
        )

    @property
    def panel_bytes(self) -> int:
        entry_bytes = np.dtype(self.dtype).itemsize + 8 * self.with_cdf + 4 * self.with_order
        entry_bytes += 8 * bool(self.projection)
        return (self.row_count + self.measure_count) * self.width * entry_bytes

    @property
    def panel_seconds(self) -> float:
        """The approximate time to sort one panel, for sizing tasks."""
        sort_seconds = 4e-9 if self.needs_permutation else 2e-9
        projection_seconds = (
            self.projection.seconds_per_coordinate
            if self.projection
            else sort_seconds * self.dimension / 80
        )
        return self.row_count * LANES * (sort_seconds + projection_seconds)

    @property
    def panels_per_pass(self) -> int:
        """How many panels to fill in one call, which reads and centers the points once."""
        return 1 if self.projection else min(8, 2 + self.dimension // 16 * 2)

    def limit_thread_count(self, thread_count: int) -> int:
        """Limit `thread_count` so that one panel for each thread fits `WORKSPACE_BYTES`."""
        return max(1, min(thread_count, WORKSPACE_BYTES // self.panel_bytes))

    def get_measures_per_task(self, seconds: float) -> int:
        """Return how many measures can be sorted in `seconds`, for one panel."""
        if not self.row_count:  # the uniform distribution
            return 1
        return max(1, int(self.measure_count * seconds / self.panel_seconds))

    def allocate_panels(self, panel_count: int) -> SortedPanels:
        shape = (panel_count, (self.row_count + self.measure_count) * self.width)
        return SortedPanels(
            allocate_aligned(shape, self.dtype),
            allocate_aligned(shape, np.float64) if self.with_cdf else _NO_CDF,
            allocate_aligned(shape, np.int32) if self.with_order else _NO_ORDER,
            np.zeros((panel_count, self.measure_count, LANES)),
            self.starts,
            self.width,
        )

    def fill_panels(
        self,
        slices: SortedPanels,
        directions: np.ndarray,
        measure_indices: range,
        first_panel: int = 0,
        moments: MomentOutputs = NO_MOMENTS,
    ) -> None:
        """Project the measures onto `directions`, and sort them into panels from `first_panel`.

        Only a linear projection fills `moments`.
        """
        if self.width == 1:
            for measure in measure_indices if self.row_count else ():
                self._sort_line(slices, measure)
            return
        measure_range = (measure_indices.start, measure_indices.stop)
        panel_count = -(-len(directions) // LANES)
        if self.projection:
            self._fill_nonlinear(slices, directions, measure_range, first_panel)
        else:
            packed = allocate_aligned((2 * panel_count * LANES * self.dimension,), np.float64)
            project_measures(
                self.centered, measure_range, directions, slices, first_panel, moments, packed
            )
        scratch = allocate_aligned((self._scratch_size,), self.dtype)
        sort_panels(
            slices, self._masses, measure_range, (first_panel, first_panel + panel_count), scratch
        )

    def _fill_nonlinear(
        self,
        slices: SortedPanels,
        directions: np.ndarray,
        measure_range: tuple[int, int],
        first_panel: int,
    ) -> None:
        assert self.projection is not None
        fused_projection = self.projection.fused_projection
        zeros = np.zeros(3 * (self.dimension + 1) * LANES)
        if fused_projection and project_manifold(
            self.points, measure_range, directions, fused_projection, slices, first_panel, zeros
        ):
            return
        features = self.points[self.starts[measure_range[0]] : self.starts[measure_range[1]]]
        coordinates = None
        if not fused_projection and FactorProjection.accepts_factors(self.projection.factors):
            factors = self.projection.factors
            coordinates = FactorProjection(factors, features, directions).compute_coordinates()
        if coordinates is None:
            tensors = torch.from_numpy(features), torch.from_numpy(directions)
            coordinates = _to_contiguous_array(self.projection.compute_coordinates(*tensors))
        copy_coordinates(
            coordinates, self.weights, measure_range, self.is_circular, slices, first_panel
        )

    def pull_back(self, directions: np.ndarray, grad_coordinates: np.ndarray) -> torch.Tensor:
        """Return the gradient in the features of a nonlinear projection."""
        assert self.projection is not None
        if FactorProjection.accepts_factors(factors := self.projection.factors):
            projection = FactorProjection(factors, self.points, directions)
            if (gradient := projection.pull_back(grad_coordinates)) is not None:
                return gradient
        tensors = map(torch.from_numpy, (self.points, directions, grad_coordinates))
        return self.projection.pull_back(*tensors)

    def _sort_line(self, slices: SortedPanels, measure: int) -> None:
        # A single slice would leave seven lanes of the network idle.
        start, stop = self.starts[measure : measure + 2]
        index = (0, slice(start + measure, stop + measure))
        points, cdf = self.points[start:stop, 0], slices.cdf[index]
        if self.needs_permutation:
            order = np.argsort(points)
            slices.values[index] = points[order]
            if self.with_order:
                slices.order[index] = order
        else:
            slices.values[index] = np.sort(points)
        if len(self.weights):
            masses = self._masses[start:stop][order].cumsum()
        else:
            masses = np.arange(1, stop - start + 1)
        np.divide(masses, masses[-1], out=cdf)
        cdf[-1] = CDF_SENTINEL


class SharedSupportSorter(SliceSorter):
    """Sorts a shared support once for all measures. Each keeps only its nonempty bins."""

    def __init__(self, problem: Problem, measures: Measures, *, origin: np.ndarray | None) -> None:
        assert measures.weights is not None
        support_measure = Measures.from_points(measures.points)
        self.support_sorter = SliceSorter(
            problem, support_measure, origin=origin, with_cdf=False, with_order=True
        )
        self.weights = _to_contiguous_array(measures.weights)
        self.starts = np.concatenate([[0], np.count_nonzero(self.weights, axis=1).cumsum()])
        self.measure_count, self.row_count = len(measures), int(self.starts[-1])
        self.dtype, self.projection = self.support_sorter.dtype, None
        self.dimension, self.width = self.support_sorter.dimension, self.support_sorter.width
        self.origin, self.with_cdf, self.with_order = self.support_sorter.origin, True, False

    @property
    def panel_seconds(self) -> float:
        return self.weights.size * self.width * 1e-9

    @property
    def panels_per_pass(self) -> int:
        return 1

    def get_measures_per_task(self, seconds: float) -> int:
        # Each task sorts the support again, so it needs enough measures to amortize that.
        return super().get_measures_per_task(max(seconds, 20 * self.support_sorter.panel_seconds))

    def fill_panels(
        self,
        slices: SortedPanels,
        directions: np.ndarray,
        measure_indices: range,
        first_panel: int = 0,
        moments: MomentOutputs = NO_MOMENTS,
    ) -> None:
        """Like `SliceSorter.fill_panels`, for a single panel."""
        support = self.support_sorter.allocate_panels(1)
        self.support_sorter.fill_panels(support, directions, range(1))
        expand_shared_support(
            support,
            self.weights,
            (measure_indices.start, measure_indices.stop),
            slices,
            first_panel,
        )


def create_sorter(
    problem: Problem,
    measures: Measures,
    *,
    origin: np.ndarray | None = None,
    with_cdf: bool = False,
    with_order: bool = False,
    share_support: bool = False,
) -> SliceSorter:
    """With `share_support`, a shared support is sorted once, for one panel at a time."""
    if measures.has_shared_support and share_support:
        return SharedSupportSorter(problem, measures, origin=origin)
    return SliceSorter(
        problem, measures.to_stacked(), origin=origin, with_cdf=with_cdf, with_order=with_order
    )
