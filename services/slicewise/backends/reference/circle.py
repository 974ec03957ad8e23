"""Transport on the circle, in plain torch: the line's, after a cut at the optimal shift."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from slicewise.backends.reference.transport_1d import (
    LineTransport,
    SortedSlices,
    compute_plan_entries,
    compute_potential,
)

#: Moves a shift off a breakpoint of the cost, by more than any rounding error.
_BREAKPOINT_OFFSET = 2.0**-44


def _get_unwrapped_ranks(v: SortedSlices, shift: Tensor) -> Tensor:
    """Return v's ranks over one turn from the cumulative weight `shift`, without wrapping them."""
    size = v.values.shape[-1]
    first = torch.searchsorted(v.cdf.contiguous(), shift - shift.floor(), right=True)
    return first.clamp(max=size - 1) + torch.arange(size + 1, device=shift.device)


def _cut_circle(v: SortedSlices, shift: Tensor) -> SortedSlices:
    """Return v as a measure on the line. The point at the cut is both its first and its last."""
    ranks, size = _get_unwrapped_ranks(v, shift), v.values.shape[-1]
    turn_counts, ranks = ranks // size + shift.floor(), ranks % size
    cdf = (v.cdf.gather(-1, ranks) + turn_counts - shift).clamp(0, 1)
    cdf[..., -1] = 1
    values = v.values.gather(-1, ranks) + turn_counts
    return replace(v, values=values, cdf=cdf, point_indices=v.point_indices.gather(-1, ranks))


def _find_root(compute_slope: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """Find the shift at which the increasing function `compute_slope` crosses 0, by bisection."""
    shift = torch.zeros_like(like)
    for iteration in range(55):
        shift = shift - compute_slope(shift).sign() * 2.0**-iteration
    return shift


class CircleTransport(LineTransport):
    def __init__(self, u: SortedSlices, v: SortedSlices, p: float) -> None:
        def compute_slope(shift: Tensor) -> Tensor:
            cut_v = _cut_circle(v, shift)
            max_displacement = compute_plan_entries(u, cut_v)[1].abs().amax(-1, keepdim=True)
            # The slope is the potential's increase over one turn. Zero displacement is optimal.
            slope = compute_potential(cut_v, u, p, max_displacement)[..., -1:]
            return torch.where(max_displacement > 0, slope, 0)

        self._uncut_v, self._shift = v, _find_root(compute_slope, u.projected_centers)
        # Bisection may stop just beside a breakpoint, which would displace a tiny mass.
        candidates = [self._shift + step * 2.0**-51 for step in (0, -2, 2)]
        distances = torch.stack(
            [LineTransport(u, _cut_circle(v, shift), p).distances for shift in candidates]
        )
        self._shift = torch.stack(candidates).gather(0, distances.argmin(0)[None, ..., None])[0]
        super().__init__(u, _cut_circle(v, self._shift), p)

    def compute_potentials(self, unit: Tensor) -> tuple[Tensor, ...]:
        """Mix the potentials from both sides of the breakpoint, so that they are periodic."""
        one_sided = []
        for shift in (self._shift - _BREAKPOINT_OFFSET, self._shift + _BREAKPOINT_OFFSET):
            transport = LineTransport(self.u, _cut_circle(self._uncut_v, shift), self.p)
            _, f, indices, g = transport.compute_potentials(unit)
            slope = g[..., -1:]
            is_wrapped = _get_unwrapped_ranks(self._uncut_v, shift) >= g.shape[-1] - 1
            one_sided.append((f, indices[..., :-1], (g - slope * is_wrapped)[..., :-1], slope))
        fs, v_indices, gs, (left, right) = zip(*one_sided, strict=True)
        fraction = torch.where(right != left, right / (right - left), 0.5).clamp(0, 1)
        v_potentials = torch.cat([fraction * gs[0], (1 - fraction) * gs[1]], -1)
        u_potentials = fs[1].lerp(fs[0], fraction)
        return self.u.point_indices, u_potentials, torch.cat(v_indices, -1), v_potentials


class UniformCircleTransport(LineTransport):
    """Transport to the uniform distribution, which maps each point to an arc."""

    def __init__(self, u: SortedSlices, v: SortedSlices, p: float) -> None:
        self.u, self.v, self.p = u, v, p
        previous_cdf = torch.nn.functional.pad(u.cdf[..., :-1], (1, 0))
        endpoints = torch.stack([u.values - previous_cdf, u.values - u.cdf])

        def compute_scaled_costs(shift: Tensor) -> tuple[Tensor, Tensor]:
            max_displacement = (endpoints - shift).abs().amax((0, -1))[..., None]
            return ((endpoints - shift).abs() / max_displacement) ** p, max_displacement

        shift = _find_root(
            lambda shift: compute_scaled_costs(shift)[0].diff(dim=0)[0].sum(-1, keepdim=True),
            u.projected_centers,
        )
        #: (2, G, L, n): from each point to both ends of its arc.
        self.displacements = endpoints - shift
        costs, max_displacement = compute_scaled_costs(shift)
        areas = -(costs * self.displacements).diff(dim=0)[0].sum(-1) / (p + 1)
        self.distances = max_displacement[..., 0] * areas ** (1 / p)

    def compute_coordinate_gradients(self, unit: Tensor) -> tuple[Tensor, ...]:
        start_costs, end_costs = (self.displacements.abs() / unit) ** self.p
        gradient = unit / self.p * (start_costs - end_costs)
        return self.u.point_indices, gradient, self.v.point_indices, self.v.values

    def compute_potentials(self, unit: Tensor) -> tuple[Tensor, ...]:
        start_costs, end_costs = (self.displacements.abs() / unit) ** self.p
        increments = torch.nn.functional.pad(start_costs[..., 1:] - end_costs[..., :-1], (1, 0))
        return self.u.point_indices, increments.cumsum(-1), self.v.point_indices, self.v.values
