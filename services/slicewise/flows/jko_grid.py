"""SW-JKO on the weights of a fixed grid (Bonet, 2023, Algorithm 12.1)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.flows.functional import DeterministicFunctional
from slicewise.flows.grid import ResolvedGrid
from slicewise.flows.histograms import SlicedHistograms
from slicewise.flows.jko import JkoState, JkoStepper
from slicewise.optim.lbfgs import minimize_lbfgs

_STEP_SIZE_SAMPLE_SIZE = 500  # particles on which the initial step size is estimated


@dataclass(frozen=True, kw_only=True)
class GridJkoState(JkoState):
    weights: Tensor
    weight_change: float  # the L¹ norm of the last step

    stored_keys: ClassVar = {**JkoState.stored_keys, "weight_change": "moved"}


@dataclass(frozen=True)
class GridJkoStepper(JkoStepper):
    grid: ResolvedGrid

    state_type = GridJkoState

    def get_measure(self, state: GridJkoState) -> Measures:
        return Measures.from_points(self.initial_measure.points, state.weights)

    def _compute_value(self, functional: DeterministicFunctional, weights: Tensor) -> Tensor:
        energy = functional(Measures.from_points(self.initial_measure.points, weights))
        log_cell_volume = float(self.grid.spacing.log().sum())
        negative_entropy = weights @ (weights + 1e-300).log() - log_cell_volume
        return energy + self.functional.entropy_weight * negative_entropy

    def create_initial_state(self, progress: Progress | None) -> GridJkoState:
        nodes, weights = self.initial_measure.points, self.initial_measure.get_weights()
        rng = create_substream_rng(self.functional.options.seed, RngPurpose.GRID_POINTS)
        indices = rng.choice(len(weights), _STEP_SIZE_SAMPLE_SIZE, p=weights.numpy(force=True))
        jitter = torch.from_numpy(rng.random((len(indices), len(self.grid.shape))) - 0.5)
        sample = nodes[indices] + (jitter * self.grid.spacing).to(weights)
        step_size = self._compute_initial_step_size(Measures.from_points(sample), progress)
        value = self._compute_value(self.functional.fix_directions(0, progress), weights)
        return GridJkoState(
            weights=weights,
            value=self._validate_value(value, 0),
            initial_step_size=step_size,
            weight_change=1.0,
        )

    def take_step(self, state: GridJkoState, step: int, progress: Progress | None) -> GridJkoState:
        functional = self.functional.fix_directions(step, progress, always_sample=True)
        nodes, previous = self.initial_measure.points, state.weights
        proximal_weight = self._get_proximal_weight(self._get_step_size(state, step))
        assert not isinstance(functional.directions, Tensor)
        spacing = self.grid.spacing.to(nodes)
        histograms = SlicedHistograms(nodes, spacing, functional.directions, previous)

        def compute_objective(roots: Tensor) -> Tensor:
            weights = _convert_roots(roots)
            value = self._compute_value(functional, weights)
            return value + proximal_weight * histograms.compute_cost(weights)

        # A root of 0 has no gradient, so diffuse the start in proportion to the last step.
        diffusion_rate = min(max(state.weight_change / 30, 1e-9), 0.02)
        start = self.grid.diffuse_weights(previous, diffusion_rate).sqrt()
        roots = minimize_lbfgs(compute_objective, start, None, self.tolerance)
        has_improved = compute_objective(roots) < self._compute_value(functional, previous)
        weights = _convert_roots(roots) if has_improved else previous
        return replace(
            state,
            weights=weights,
            weight_change=float((weights - previous).abs().sum()),
            value=self._validate_value(self._compute_value(functional, weights), step),
        )


def _convert_roots(roots: Tensor) -> Tensor:
    """Map the optimization variables, which are square roots, to weights.

    The result is always on the simplex and can be 0, and the entropy is well conditioned.
    """
    return roots.square() / roots.square().sum()
