"""Detection of user functions that are the mean or the sum of a potential over the points."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.flows.functional import Energy, Functional

type PointPotential = Callable[[Tensor], Tensor]

_PERTURBATION_SCALE = 0.1


def find_user_potentials(functional: Functional) -> list[PointPotential] | None:
    """Return the first variation of each user function, or None if one is not a potential."""
    if not functional.user_energies:
        return []
    template, space = functional.template, functional.space
    if template.weights is not None:
        return None
    # Perturb the points, because at coincident points an interaction looks like a potential.
    rng = create_substream_rng(functional.options.seed, RngPurpose.MODE_JUMPS)
    deviation = _PERTURBATION_SCALE * min(1, space.curvature_radius)
    noise = torch.from_numpy(rng.normal(0, deviation, (len(template.points), functional.dimension)))
    points = space.exp_from_frame(template.points, noise.to(template.points))
    if functional.get_validation_error(points):
        return None
    potentials: list[PointPotential] = []
    for energy in functional.user_energies:
        if (factor := _find_reduction_factor(energy, points, functional.relative_error)) is None:
            return None
        potentials.append(partial(_evaluate_proposals, energy, factor))
    return potentials


def _evaluate_proposals(energy: Energy, factor: int, points: Tensor) -> Tensor:
    try:
        return factor * _evaluate_pointwise(energy, points)
    except (ValueError, RuntimeError):  # `torch.distributions` raises these outside a support
        return points.new_full((len(points),), math.nan)


@torch.no_grad()
def _find_reduction_factor(energy: Energy, points: Tensor, tolerance: float) -> int | None:
    """Return 1 if `energy` is the mean of its pointwise values, or n if it is their sum."""
    try:
        total = energy(Measures.from_points(points), None, None).item()
        values = _evaluate_pointwise(energy, points)
    except Exception:  # noqa: BLE001  # the function cannot be vectorized, or needs several points
        return None
    mean, max_error = values.mean().item(), 8 * tolerance * values.abs().mean().item()
    matches = (factor for factor in (1, len(points)) if abs(total / factor - mean) <= max_error)
    return next(matches, None)


def _evaluate_pointwise(energy: Energy, points: Tensor) -> Tensor:
    def evaluate_point(point: Tensor) -> Tensor:
        return energy(Measures.from_points(point[None]), None, None)

    values: Tensor = torch.vmap(evaluate_point)(points)
    return values.double()
