"""Metropolis-Hastings jumps between the modes of mixtures and of user-defined potentials.

Langevin particles do not cross a high energy barrier, so each mode would retain the mass that
started in its basin. The minimizer has density exp(-δF/δρ / λ), which a jump leaves invariant.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import copy_to_device
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.distributions.densities import build_log_density
from slicewise.distributions.families import (
    Distribution,
    Mixture,
    VonMisesFisher,
    WrappedNormal,
    validate_mixture_weights,
)
from slicewise.flows.functional import Functional
from slicewise.flows.user_potentials import PointPotential, find_user_potentials
from slicewise.spaces import Euclidean
from slicewise.validation.arrays import as_finite_tensor

_ROUND_COUNT = 100  # in a run of at least that many steps
#: Interacting particles are tested against each other's previous positions, and can overshoot
#: collectively. The fraction that may jump therefore decays from 1 to this value over the run.
_FINAL_JUMP_FRACTION = 0.03


class ModeJumps:
    def __init__(
        self,
        functional: Functional,
        weights: Tensor,
        steps: int,
        user_potentials: list[PointPotential],
    ) -> None:
        """`user_potentials` are the pointwise forms of `functional.user_energies`."""
        self._functional, self._weights, self._steps = functional, weights, steps
        self._user_potentials, self._interval = user_potentials, max(1, steps // _ROUND_COUNT)
        self._proposal = None
        if functional.mixture_terms:
            mixture = _build_proposal(functional)
            self._proposal = mixture, build_log_density(mixture, functional.space, "functional")
        is_euclidean = isinstance(functional.space, Euclidean)
        self._uses_differences = is_euclidean and len(functional.energies) > 1

    def is_due(self, step: int) -> bool:
        return step % self._interval == 0

    def move_points(self, points: Tensor, step: int, progress: Progress | None) -> Tensor:
        """Run one round of jumps. The host samples the proposals, and reads nothing from a GPU."""
        functional, count = self._functional, len(points)
        rng = create_substream_rng(functional.options.seed, RngPurpose.MODE_JUMPS, step)
        if not self._proposal or (self._uses_differences and step // self._interval % 2 == 0):
            # Differences between particles reach modes that are not at a mixture component.
            i, j = copy_to_device(rng.integers(count, size=(2, count)), points)
            proposals = points + (points[i] - points[j])
            energies = self._compute_first_variation(points, proposals, step, progress)
        else:
            mixture, density = self._proposal
            host_proposals = mixture.sample_points(functional.space, count, rng, "functional")
            if functional.get_validation_error(host_proposals):
                return points
            proposals = copy_to_device(host_proposals, points)
            energies = self._compute_first_variation(points, proposals, step, progress)
            energies += density.evaluate(torch.cat([points, proposals]))
        thresholds = copy_to_device(self._sample_thresholds(count, step, rng), points)
        old_energies, new_energies = energies[:count], energies[count:]
        # A user function may be infinite or NaN in regions that the dynamics would never reach.
        is_accepted = (new_energies - old_energies < thresholds) & new_energies.isfinite()
        return torch.where(is_accepted.view(-1, *[1] * (points.ndim - 1)), proposals, points)

    def _sample_thresholds(self, count: int, step: int, rng: np.random.Generator) -> np.ndarray:
        """Sample the maximum increase in energy that each particle accepts."""
        thresholds, functional = rng.standard_exponential(count), self._functional
        if len(functional.energies) > len(functional.potential_terms) + len(self._user_potentials):
            fraction = _FINAL_JUMP_FRACTION ** (step / self._steps)
            thresholds[rng.random(count) > fraction] = -math.inf
        return thresholds

    def _compute_first_variation(
        self, points: Tensor, proposals: Tensor, step: int, progress: Progress | None
    ) -> Tensor:
        """Return δF/δρ / λ at `points` and then `proposals`, as the gradient in their weights."""
        functional, all_points = self._functional, torch.cat([points, proposals])
        weights = torch.cat([self._weights, torch.zeros_like(self._weights)]).requires_grad_()
        measure = Measures.from_points(all_points, weights)
        directions = functional.get_directions(step)
        variations = [potential(all_points) for potential in self._user_potentials]
        for weight, energy in functional.energies:
            if energy not in functional.user_energies:
                with torch.enable_grad():
                    value = weight * energy(measure, directions, progress)
                variations += torch.autograd.grad(value, weights)
        return torch.stack(variations).sum(0) / functional.entropy_weight


def create_mode_jumps(functional: Functional, weights: Tensor, steps: int) -> ModeJumps | None:
    """Return None without entropy or proposals, or if a user function is not a potential."""
    has_user_modes = functional.user_energies and isinstance(functional.space, Euclidean)
    if not (functional.entropy_weight and (functional.mixture_terms or has_user_modes)):
        return None
    potentials = find_user_potentials(functional)
    return None if potentials is None else ModeJumps(functional, weights, steps, potentials)


def _build_proposal(functional: Functional) -> Mixture:
    """Mix all components at the minimizer's temperature, so jumps are accepted in any dimension."""
    components, weights = [], []
    for term_weight, mixture in functional.mixture_terms:
        leaves = list(_iterate_components(mixture, 1))
        for weight, component in leaves:
            components.append(_temper_component(component, term_weight / functional.entropy_weight))
            weights.append(weight + 1 / len(leaves))  # other terms may favor a low-weight component
    return Mixture(components, weights)


def _iterate_components(
    distribution: Distribution, total_weight: float
) -> Iterator[tuple[float, Distribution]]:
    """Flatten nested mixtures into their components of positive weight."""
    if not isinstance(distribution, Mixture):
        yield total_weight, distribution
        return
    weights = validate_mixture_weights(distribution, "functional").tolist()
    for weight, component in zip(weights, distribution.components, strict=True):
        if weight:
            yield from _iterate_components(component, total_weight * weight)


def _temper_component(component: Distribution, power: float) -> Distribution:
    """Raise the density to approximately `power`, where that has a closed form."""
    if isinstance(component, WrappedNormal):
        covariance = as_finite_tensor(component.covariance, "functional")
        return replace(component, covariance=covariance / power)
    if isinstance(component, VonMisesFisher):
        return replace(component, concentration=component.concentration * power)
    return component
