"""The SW-JKO scheme (Bonet, 2023, equation 7.34), and its implementation on particles.

    μ ← argmin_ν  d / (2τ) · SW₂²(ν, μ) + F(ν)

With the factor d, the dimension, the mean moves at the same rate as in the Wasserstein flow.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.flows.euler import EulerStepper
from slicewise.flows.functional import DeterministicFunctional, Functional
from slicewise.flows.stepper import FlowState, build_divergence_error
from slicewise.optim.lbfgs import minimize_lbfgs
from slicewise.spaces import Sphere

_INITIAL_STEP_FRACTION = 0.2  # of the maximum explicit step size
_MIN_STEP_GROWTH = 1e9
_STEP_GROWTH_MARGIN = 1e5  # multiplies the ratio of the slowest time scale to the fastest


@dataclass(frozen=True, kw_only=True)
class JkoState(FlowState):
    initial_step_size: float

    stored_keys: ClassVar = {**FlowState.stored_keys, "initial_step_size": "size"}


@dataclass(frozen=True)
class JkoStepper:
    """Base class with the step-size schedule, which all three parameterizations use."""

    functional: Functional
    initial_measure: Measures
    steps: int
    step_size: float | None
    tolerance: float

    def _compute_initial_step_size(self, sample: Measures, progress: Progress | None) -> float:
        if self.step_size:
            return self.step_size
        stepper = EulerStepper(self.functional, sample, self.steps, None, precondition=False)
        return float(_INITIAL_STEP_FRACTION * stepper.create_initial_state(progress).max_step_size)

    @cached_property
    def _total_step_growth(self) -> float:
        """The curvature of the potentials determines the time scale of each column."""
        if (curvature := self.functional.estimate_curvature()) is None:
            return _MIN_STEP_GROWTH
        diagonal = curvature.diag() if curvature.ndim == 2 else curvature
        return max(_MIN_STEP_GROWTH, _STEP_GROWTH_MARGIN * float(diagonal.max() / diagonal.min()))

    def _get_step_size(self, state: JkoState, step: int) -> float:
        """Implicit steps are always stable, so the default step size grows over all time scales."""
        return self.step_size or float(
            state.initial_step_size * self._total_step_growth ** ((step - 1) / self.steps)
        )

    def _get_proximal_weight(self, step_size: float) -> float:
        """Return the factor of SW₂². On the sphere it also converts turns to radians."""
        space = self.functional.space
        unit_factor = space.geodesic_period**2 if isinstance(space, Sphere) else 1
        return self.functional.dimension * unit_factor / (2 * step_size)

    def _validate_value(self, value: Tensor, step: int) -> float:
        if not (value.isfinite() and value > -1e200):
            raise build_divergence_error(step, None, f"its value is {value.item():.3g}")
        return value.item()


@dataclass(frozen=True, kw_only=True)
class ParticleJkoState(JkoState):
    points: Tensor

    def scale_columns(self, factors: Tensor) -> Self:
        return replace(self, points=self.points * factors)


class ParticleJkoStepper(JkoStepper):
    state_type = ParticleJkoState

    def get_measure(self, state: ParticleJkoState) -> Measures:
        return Measures.from_points(state.points, self.initial_measure.weights)

    def _compute_value(
        self, functional: DeterministicFunctional, step: int, points: Tensor
    ) -> float:
        value = functional(Measures.from_points(points, self.initial_measure.weights))
        return self._validate_value(value, step)

    def create_initial_state(self, progress: Progress | None) -> ParticleJkoState:
        points = self.initial_measure.points
        step_size = self._compute_initial_step_size(self.initial_measure, progress)
        value = self._compute_value(self.functional.fix_directions(0, progress), 0, points)
        return ParticleJkoState(points=points, value=value, initial_step_size=step_size)

    def take_step(
        self, state: ParticleJkoState, step: int, progress: Progress | None
    ) -> ParticleJkoState:
        space, previous = self.functional.space, self.get_measure(state)
        functional = self.functional.fix_directions(step, progress, always_sample=True)
        step_size, weights = self._get_step_size(state, step), previous.get_weights()
        proximal_cost = functional.build_proximal_cost(previous)
        proximal_weight = self._get_proximal_weight(step_size)
        # The norm of the scaled variables is the Wasserstein norm, in which the inverse Hessian is
        # about the step size.
        scales = torch.where(weights > 0, weights.rsqrt(), 0)[:, None]

        def move_points(variables: Tensor) -> Tensor:
            return space.exp_from_frame(previous.points, variables.view(len(scales), -1) * scales)

        def compute_objective(variables: Tensor) -> Tensor:
            x = Measures.from_points(move_points(variables), previous.weights)
            value = functional(x)
            if not math.isfinite(value.item()):
                return value
            return value + proximal_weight * proximal_cost(x)

        start = scales.new_zeros(len(scales) * self.functional.dimension)
        max_explicit_step_size = state.initial_step_size / _INITIAL_STEP_FRACTION
        scale = step_size if self.step_size else min(step_size, max_explicit_step_size)
        points = move_points(minimize_lbfgs(compute_objective, start, scale, self.tolerance))
        return replace(state, points=points, value=self._compute_value(functional, step, points))
