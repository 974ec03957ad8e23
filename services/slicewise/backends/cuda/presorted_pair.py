"""Two measures that stay sorted on a GPU while a solver changes their weights."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cpu.unbalanced.presorted_pair import CpuPair
from slicewise.backends.cpu.unbalanced.sorted_projections import SortedProjections
from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.slices import SliceSorter, SortedSlices
from slicewise.backends.cuda.triton_kernels import potentials as potential_kernels
from slicewise.backends.devices import copy_to_device, run_with_oom_retry
from slicewise.backends.interface import Problem
from slicewise.backends.presorted import (
    AcceleratorPair,
    DualObjective,
    FrankWolfeSolver,
    InverseRho,
    Mixture,
    PairFactory,
    PairLayout,
    SliceOptions,
)
from slicewise.backends.selection import has_kernel
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress

_BLOCK, _WARPS = 1024, 8
_AVERAGE_TILE = 32
_MAX_PINNED_ENTRIES = 1 << 24  # torch's allocator never returns pinned memory to the system


def get_vector_layout(n: int, m: int, width: int) -> tuple[int, int, int, int]:
    """Return the kernels' (n, m, v_start, width) for a vector over both measures."""
    return n, m, PairLayout(n, m).y_start, width


def sort_measures(problem: Problem, measures: list[Measures]) -> list[SortedSlices]:
    """Sort single measures along all of the problem's directions, with a common origin."""
    directions = copy_to_device(problem.directions, measures[0].points).contiguous()
    results, origin = [], None
    for measure in measures:
        points = measure.points if problem.use_float32 else measure.points.double()
        sorter = SliceSorter(problem, Measures.from_points(points), origin)
        results.append(sorter.sort(directions))
        origin = sorter.origin
    return results


def presort_pairs(
    problem: Problem, xs: Measures, ys: Measures, options: SliceOptions
) -> PairFactory:
    x_measures = [] if xs is ys else xs.split_measures()
    slices = sort_measures(problem, x_measures + ys.split_measures())
    return lambda i, j: DevicePair(
        slices[i], slices[len(x_measures) + j], problem, options.inverse_rho, options.accuracy
    )


class DevicePair(AcceleratorPair):
    """Slices on the line, with Triton kernels."""

    def __init__(
        self,
        u: SortedSlices,
        v: SortedSlices,
        problem: Problem,
        inverse_rho: InverseRho = (0.0, 0.0),
        accuracy: float = 1e-15,
    ) -> None:
        assert u.order is not None
        assert v.order is not None
        self.u, self.v, self.orders, self.problem = u, v, (u.order, v.order), problem
        self.inverse_rho, self._accuracy = inverse_rho, accuracy
        self.sizes = u.layout.total, v.layout.total
        super().__init__(len(u.values), *self.sizes)
        #: (slices, 1): what each slice adds to u's values, to compare them with v's.
        self.offsets = u.projected_centers - v.projected_centers

    def select_slices(self, rows: slice | Tensor) -> "DevicePair":
        u, v = (
            replace(
                slices,
                values=slices.values[rows],
                order=order[rows],
                projected_centers=slices.projected_centers[rows],
            )
            for slices, order in zip((self.u, self.v), self.orders, strict=True)
        )
        return DevicePair(u, v, self.problem, self.inverse_rho, self._accuracy)

    def compute_max_ground_cost(self) -> float:
        extremes = [
            s.values[:, :: max(s.layout.total - 1, 1)] + s.projected_centers
            for s in (self.u, self.v)
        ]
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.ptp(torch.cat(extremes, 1).numpy(force=True)) ** self.problem.p)

    def compute_potentials(
        self, weights: Tensor, progress: Progress | None
    ) -> tuple[Tensor, Tensor]:
        output, cost_terms = torch.empty_like(weights), weights.new_empty(self.slice_count, 2)
        self.store_potentials(weights, output, cost_terms)
        if progress:
            progress(0)
        return output, cost_terms.sum(1)

    def store_potentials(self, weights: Tensor, output: Tensor, cost_terms: Tensor) -> None:
        """Like `compute_potentials`, in place. A row of `cost_terms` sums to a slice's cost."""
        layout = get_vector_layout(*self.sizes, width := len(weights))

        def store_blocks(max_entries: int) -> None:
            block_size = min(max(max_entries // width, 1), self.slice_count)
            cdf = weights.new_empty(block_size, width, dtype=torch.int64)
            potentials = weights.new_empty(block_size, width)
            for start in range(0, self.slice_count, block_size):
                block = self.select_slices(slice(start, start + block_size)) if start else self
                row_count = min(block_size, block.slice_count)
                block_costs = cost_terms.view(-1)[2 * start :] if start else cost_terms
                potential_kernels.accumulate_cdf(
                    2 * row_count, weights, *block.orders, cdf, *layout, _BLOCK, num_warps=_WARPS
                )
                potential_kernels.compute_potentials(
                    2 * row_count,
                    *(block.u.values, block.v.values, block.offsets, *block.orders, cdf),
                    *(potentials, block_costs, *layout),
                    *(encode_float64(self.problem.p), _BLOCK),
                    num_warps=_WARPS,
                )
                potential_kernels.average_potentials(
                    -(-width // _AVERAGE_TILE),
                    *(potentials, output, row_count, self.slice_count, start, *layout),
                    *(_AVERAGE_TILE, _AVERAGE_TILE),
                )

        run_with_oom_retry(store_blocks, weights.device)

    def create_mixture(self, objective: DualObjective, weights: Tensor) -> Mixture:
        from slicewise.backends.cuda.dual_objective import DeviceMixture  # a circular import

        return DeviceMixture(self, objective, weights)

    def has_frank_wolfe_kernel(self) -> bool:
        return has_kernel("frank_wolfe", self.offsets)

    def create_frank_wolfe_solver(self, log_weights: Tensor, is_uniform: bool) -> FrankWolfeSolver:
        from slicewise.backends.cuda.frank_wolfe import SliceSolver  # a circular import

        return SliceSolver(self, log_weights, is_uniform)

    def release_workspaces(self) -> None:
        """There is no workspace to free."""

    @cached_property
    def on_host(self) -> CpuPair:
        """A copy for the exact solver of a slice, which is sequential and so suits a CPU."""
        is_pinned = self.slice_count * self.point_count <= _MAX_PINNED_ENTRIES
        host_tensors = [
            [
                tensor.to("cpu", non_blocking=is_pinned)
                for tensor in (s.values + s.projected_centers, order)
            ]
            for s, order in zip((self.u, self.v), self.orders, strict=True)
        ]
        self.offsets.cpu()  # this copy blocks, and the stream's order then guarantees the others
        u, v = (
            SortedProjections(values.numpy(), order.numpy(), 0, order.shape[1])
            for values, order in host_tensors
        )
        return CpuPair(u, v, self.problem, SliceOptions(self.inverse_rho, self._accuracy))
