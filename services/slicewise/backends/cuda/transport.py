"""Transport between all pairs of measures from two sorted sets: launches the transport kernels."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.slices import SortedSlices
from slicewise.backends.cuda.triton_kernels import transport as transport_kernels
from slicewise.backends.cuda.triton_kernels.scan import accumulate_potentials, launch_scan
from slicewise.backends.interface import NEGLIGIBLE_MASS

_MERGE_LANES = 128
_MERGE_TILE_WIDTH = 8


def find_shifts(
    u: SortedSlices, v: SortedSlices, p: float, is_paired: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the (slices, M, K) optimal shifts on the circle, and their evaluation counts."""
    partner_count = 1 if is_paired else v.layout.count
    shifts = u.projected_centers.new_zeros(len(u.values), u.layout.count, partner_count)
    counts = torch.empty_like(shifts, dtype=torch.int32)
    block, warps = (2048, 16) if u.layout.total > 1024 * u.layout.count else (128, 2)
    transport_kernels.find_shifts(
        shifts.numel(),
        *(*u.arguments, *v.arguments, encode_float64(p), int(u is v), int(is_paired)),
        *(shifts, counts, block),
        num_warps=warps,
    )
    return shifts - shifts.mT if u is v else shifts, counts


@dataclass(frozen=True)
class Transport:
    u: SortedSlices
    v: SortedSlices  # the same object, if a set is compared with itself
    p: float
    shifts: Tensor | None = None  # (slices, u's measures, v's), on the circle
    tie_tolerance: float = NEGLIGIBLE_MASS  # between two cumulative weights, for the potentials
    is_paired: bool = False  # each measure of u has only v's at the same index, and K is 1

    @staticmethod
    def from_slices(
        u: SortedSlices, v: SortedSlices, p: float, *, circular: bool, is_paired: bool = False
    ) -> "Transport":
        shifts = find_shifts(u, v, p, is_paired)[0] if circular else None
        return Transport(u, v, p, shifts, is_paired=is_paired)

    def swap_sides(self) -> "Transport":
        shifts = None if self.shifts is None else -self.shifts.mT.contiguous()
        return replace(self, u=self.v, v=self.u, shifts=shifts)

    def _get_arguments(self) -> tuple[Any, ...]:
        """An unused array is never read, so any array of its type is a placeholder."""
        chunks, circular = self.u.layout.chunks, self.shifts is not None
        shifts = self.shifts if circular else self.u.projected_centers
        return (
            *(*self.u.arguments, *self.v.arguments),
            *(chunks.segment_indices, chunks.ranks, chunks.total),
            *(shifts, int(circular), encode_float64(self.p)),
        )

    def compute_distances(self) -> Tensor:
        """Return W_p, of shape (M, K, slices). If u is v, only the upper triangle is filled."""
        u_layout, v_layout = self.u.layout, self.v.layout
        # The points of the larger measures have the shorter intervals.
        if u_layout.total * v_layout.count < v_layout.total * u_layout.count:
            swapped = self.swap_sides().compute_distances()
            return swapped if self.is_paired else swapped.transpose(0, 1)
        chunks = u_layout.chunks
        distances = self.u.projected_centers.new_zeros(
            len(self.u.values), chunks.total, 1 if self.is_paired else v_layout.count
        )
        transport_kernels.compute_chunk_distances(
            distances.numel(),
            *self._get_arguments(),
            int(self.u is self.v),
            int(self.is_paired),
            distances,
        )
        distances = distances.permute(1, 2, 0)
        if chunks.max_size == 1:
            return distances
        unit = chunks.reduce(distances, "max").clamp(min=sys.float_info.min)
        costs = chunks.reduce((distances / unit[chunks.segment_indices]) ** self.p)
        return unit * costs ** (1 / self.p)

    def sum_costs(self, group_size: int) -> Tensor:
        """Return W_p^p summed over groups of `group_size` slices, of shape (groups, M, K).

        For many pairs of float32 slices on the line, at p = 1 or 2. If u is v, only the upper
        triangle is filled.
        """
        slice_count, height, width = len(self.u.values), self.u.layout.count, self.v.layout.count
        tile_width = max(_MERGE_TILE_WIDTH, _MERGE_LANES >> (height - 1).bit_length())
        tile_width = min(tile_width, 1 << (width - 1).bit_length())
        costs = self.u.projected_centers.new_zeros(-(-slice_count // group_size), height, width)
        transport_kernels.merge_pairs(
            len(costs) * -(-height // (_MERGE_LANES // tile_width)) * -(-width // tile_width),
            *(*self.u.arguments, *self.v.arguments, int(self.u is self.v)),
            *(slice_count, group_size, tile_width, costs, self.p == 2, _MERGE_LANES),
        )
        return costs

    def compute_gradients(
        self, units: Tensor, factors: Tensor, needs_grad: tuple[bool, ...]
    ) -> tuple[Tensor, Tensor]:
        """Return each slice's gradients in u's coordinates and weights, as `needs_grad` asks."""
        u, layout = self.u, self.u.layout
        grad_coordinates, increments = (
            u.projected_centers.new_empty(u.values.shape if flag else 1) for flag in needs_grad
        )
        transport_kernels.compute_gradients(
            len(u.values) * layout.chunks.total,
            *(*self._get_arguments(), encode_float64(self.tie_tolerance), int(self.is_paired)),
            *(units.contiguous(), factors.contiguous(), u.order),
            *(grad_coordinates, int(needs_grad[0]), increments, int(needs_grad[1])),
        )
        potentials = torch.empty_like(increments)
        if needs_grad[1]:
            assert u.order is not None
            arrays = increments, u.order, potentials
            launch_scan(accumulate_potentials, layout, len(increments), *arrays)
        return grad_coordinates, potentials
