"""Dual potentials of transport on the line: its gradient with respect to the weights."""

from typing import Any

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.power import scalar_power
from slicewise.backends.cpu.transport_1d import PanelView
from slicewise.backends.interface import NEGLIGIBLE_MASS


@inline
def _compute_ground_cost(displacement: float, p: float) -> float:
    return scalar_power(abs(displacement), p)


@routine
def add_potentials(
    u: PanelView,
    v: PanelView,
    width: int,
    lane: int,
    shift: float,
    p: float,
    unit: float,
    factor: float,
    out: Any,
) -> None:
    """Add one lane's dual potential of u to `out`.

    Between consecutive points, the potential changes by the difference of their costs to the point
    of v at the CDF level between them. Where v steps at exactly that level, the cost has a kink,
    and the mean of the two one-sided values is used. Points of v with weight 0 are never selected.
    """
    below = above = lane
    potential, inverse_unit = 0.0, 1 / unit
    for i in range(lane, (u.n - 1) * width, width):
        level = u.cdf[i]
        while v.cdf[below] <= max(level - NEGLIGIBLE_MASS, NEGLIGIBLE_MASS):
            below += width
        above = max(above, below)
        while v.cdf[above] <= min(level + NEGLIGIBLE_MASS, 1 - NEGLIGIBLE_MASS):
            above += width
        value, next_value = u.values[i] + shift, u.values[i + width] + shift
        increment = _compute_ground_cost((next_value - v.values[below]) * inverse_unit, p)
        increment -= _compute_ground_cost((value - v.values[below]) * inverse_unit, p)
        if above != below:
            increment += _compute_ground_cost((next_value - v.values[above]) * inverse_unit, p)
            increment = (
                increment - _compute_ground_cost((value - v.values[above]) * inverse_unit, p)
            ) / 2
        potential += increment
        out[u.order[i + width]] += factor * unit / p * potential
