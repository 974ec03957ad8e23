"""One-dimensional optimal transport between sorted slices, in plain torch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from slicewise.backends.interface import NEGLIGIBLE_MASS


@dataclass(frozen=True)
class SortedSlices:
    """G measures of n points each, sorted along L directions."""

    measure_indices: Tensor  # (G,)
    values: Tensor  # (G, L, n): the coordinates, relative to the measure's center
    cdf: Tensor  # (G, L, n): the cumulative weights
    point_indices: Tensor  # (G, L, n): each value's row in `Measures.points`
    projected_centers: Tensor  # (G, L, 1)

    def __getitem__(self, index: slice | Tensor) -> "SortedSlices":
        return SortedSlices(*(tensor[index] for tensor in vars(self).values()))

    def repeat_measure(self, count: int) -> "SortedSlices":
        return SortedSlices(*(t.expand(count, *t.shape[1:]) for t in vars(self).values()))


def _find_ranks(slices: SortedSlices, probabilities: Tensor) -> Tensor:
    """Return the first rank whose cumulative weight is at least each of `probabilities`."""
    return torch.searchsorted(slices.cdf.contiguous(), probabilities.contiguous())


def compute_plan_entries(u: SortedSlices, v: SortedSlices) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the mass, the displacement and the two ranks of each entry of the monotone plan.

    An entry is an interval of cumulative weight on which both quantile functions are constant.
    """
    breakpoints = torch.cat([u.cdf, v.cdf], -1).sort().values
    mass = breakpoints.diff(prepend=torch.zeros_like(breakpoints[..., :1]))
    i, j = _find_ranks(u, breakpoints), _find_ranks(v, breakpoints)
    offset = u.projected_centers - v.projected_centers
    displacement = u.values.gather(-1, i) - v.values.gather(-1, j) + offset
    return mass, torch.where(mass > NEGLIGIBLE_MASS, displacement, 0), i, j


def compute_weighted_norm(values: Tensor, weights: Tensor | float, p: float) -> Tensor:
    """Return (Σ weights · values^p)^(1/p) over the last axis, without overflow."""
    unit = values.amax(-1, keepdim=True).clamp(min=torch.finfo(values.dtype).tiny)
    return unit[..., 0] * (weights * (values / unit) ** p).sum(-1) ** (1 / p)


def compute_potential(u: SortedSlices, v: SortedSlices, p: float, unit: Tensor) -> Tensor:
    """Return u's dual potential. Where both CDFs jump together, average the one-sided values."""
    values = u.values + (u.projected_centers - v.projected_centers)
    increments = torch.zeros_like(values)
    for offset in (-NEGLIGIBLE_MASS, NEGLIGIBLE_MASS):
        probabilities = (u.cdf[..., :-1] + offset).clamp(NEGLIGIBLE_MASS, 1 - NEGLIGIBLE_MASS)
        partner = v.values.gather(-1, _find_ranks(v, probabilities))
        increments[..., 1:] += ((values[..., 1:] - partner) / unit).abs() ** p / 2
        increments[..., 1:] -= ((values[..., :-1] - partner) / unit).abs() ** p / 2
    return increments.cumsum(-1)


class LineTransport:
    """The optimal plan on each slice. Its gradients are those of unit / p · (W_p / unit)^p.

    Each gradient is returned as u's point indices and values, and then v's.
    """

    def __init__(self, u: SortedSlices, v: SortedSlices, p: float) -> None:
        self.u, self.v, self.p = u, v, p
        self._mass, self._displacement, *self._ranks = compute_plan_entries(u, v)
        self.distances = compute_weighted_norm(self._displacement.abs(), self._mass, p)

    def list_entries(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return each entry's mass and displacement, and its points in u and in v."""
        (i, j), u_indices, v_indices = self._ranks, self.u.point_indices, self.v.point_indices
        return self._mass, self._displacement, u_indices.gather(-1, i), v_indices.gather(-1, j)

    def compute_coordinate_gradients(self, unit: Tensor) -> tuple[Tensor, ...]:
        mass, displacement, u_indices, v_indices = self.list_entries()
        gradient = mass * displacement.sign() * (displacement.abs() / unit) ** (self.p - 1)
        return u_indices, gradient, v_indices, -gradient

    def compute_potentials(self, unit: Tensor) -> tuple[Tensor, ...]:
        """Times unit / p, these are the gradients in the weights."""
        u, v = self.u, self.v
        f, g = compute_potential(u, v, self.p, unit), compute_potential(v, u, self.p, unit)
        return u.point_indices, f, v.point_indices, g
