"""Explicit Euler steps on particles: gradient descent, and Langevin dynamics.

    x ← exp_x(-τ ∇F + √(2λτ) ξ)

Without a fixed step size, a trial step is accepted if its value is below the quadratic model with
curvature 1 / τ. That test is scale-free, and also estimates the curvature for the next step.

On a GPU, a step leaves its statistics on the device, in `EulerState.pending_statistics`. The
divergence checks run when `check_pending_steps` reads them, at the next report.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.device_sampling import StepBatch
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.flows.functional import DirectionArray, Functional
from slicewise.flows.mode_jumps import create_mode_jumps
from slicewise.flows.particles import ParticleDynamics, Statistics, StepInput, StepOutput
from slicewise.flows.step_graph import StepGraph
from slicewise.flows.stepper import FlowState, build_divergence_error
from slicewise.spaces.isometries import compute_frechet_mean, translate_points

_MAX_TRIALS = 100
_MIN_TRANSLATION_DISTANCE = 2  # in units of the curvature radius
_ROUGH_CENTER_TOLERANCE = 0.5
_FINAL_STEP_FRACTION = 0.02  # the relative bias of Langevin's variance is about half of this
_MIN_GRAPH_STEPS = 8  # fewer steps do not amortize the capture of a CUDA graph


@dataclass(frozen=True, kw_only=True)
class EulerState(FlowState):
    points: Tensor
    gradient: Tensor | None  # None only in a step that has diverged
    momentum: Tensor | None
    max_step_size: float
    gradient_norm: float
    #: While each step overshoots by more than the previous one: the gradient norm at the first of
    #: those steps, and their count. Otherwise empty.
    oscillation: list[float]
    #: The statistics of the GPU steps since the last report. While there are any, `gradient_norm`
    #: and `oscillation` are stale. A reported state has none, so they are not stored.
    pending_statistics: list[Tensor] = field(default_factory=list)

    stored_keys: ClassVar = {
        **FlowState.stored_keys,
        "max_step_size": "limit",
        "gradient_norm": "speed",
        "oscillation": "swings",
        "pending_statistics": None,
    }

    def scale_columns(self, factors: Tensor) -> Self:
        return replace(self, points=self.points * factors)


class _StepFunctions(NamedTuple):
    take_step: Callable[..., StepOutput]
    try_step: Callable[..., StepOutput]
    evaluate_functional: Callable[..., StepOutput]


class EulerStepper:
    state_type = EulerState

    def __init__(
        self,
        functional: Functional,
        initial_measure: Measures,
        steps: int,
        step_size: float | None,
        *,
        precondition: bool = True,
        anneal_step_size: bool = False,
        allow_translation: bool = True,
    ) -> None:
        """The keyword arguments apply only without a `step_size`.

        Args:
            precondition: Whether to use the curvature of the potentials as a constant metric.
            anneal_step_size: Whether to shrink the last steps if the directions are random. They
                always shrink with an entropy term.
            allow_translation: Whether the first step may translate all points to a distant target.
        """
        self._functional, self._space = functional, functional.space
        self._initial_measure, self._steps, self._step_size = initial_measure, steps, step_size
        self._anneals_step_size = functional.entropy_weight > 0 or (
            anneal_step_size and functional.is_stochastic
        )
        self._allow_translation = allow_translation
        self._stable_step_size = None if step_size else functional.compute_stable_step_size()
        self._is_adaptive = not (step_size or self._stable_step_size)
        # A constant metric changes the trajectory but not the minimizer, and equalizes the scales.
        curvature = functional.estimate_curvature() if precondition and not step_size else None
        self._dynamics = ParticleDynamics(
            functional,
            initial_measure,
            curvature,
            has_fixed_step_size=bool(step_size),
            is_adaptive=self._is_adaptive,
        )
        self._noise_batch = StepBatch(initial_measure.points.numel())
        weights = self._dynamics.weights
        self.mode_jumps = None if step_size else create_mode_jumps(functional, weights, steps)

    @cached_property
    def _functions(self) -> _StepFunctions:
        """The methods of the dynamics, as CUDA graphs where possible."""
        dynamics, points = self._dynamics, self._initial_measure.points
        functions = dynamics.take_step, dynamics.try_step, dynamics.evaluate_functional
        if self._steps >= _MIN_GRAPH_STEPS and self._functional.is_capturable():
            return _StepFunctions._make(StepGraph(function, points) for function in functions)
        return _StepFunctions(*functions)

    def get_measure(self, state: EulerState) -> Measures:
        return Measures.from_points(state.points, self._initial_measure.weights)

    def create_initial_state(self, progress: Progress | None) -> EulerState:
        return self.create_state(0, self._initial_measure.points, progress)

    def create_state(self, step: int, points: Tensor, progress: Progress | None) -> EulerState:
        """Create a state without momentum from the `points` after `step`."""
        if not points.is_cpu and (error := self._functional.get_validation_error(points)):
            raise build_divergence_error(step, self._step_size, error)
        directions = self._functional.get_directions(step)
        output = self._dynamics.evaluate_functional(progress, points, directions)
        state = EulerState(
            points=points,
            gradient=output.gradient,
            momentum=None,
            value=math.nan,
            max_step_size=math.nan,
            gradient_norm=math.nan,
            oscillation=[],
        )
        (statistics,) = _fetch_statistics([output.statistics])
        state = self._check_step(state, step, statistics, lambda: points)
        max_step_size = (
            self._step_size
            or self._stable_step_size
            or self._find_max_step_size(state, directions, progress)
        )
        return replace(state, max_step_size=max_step_size)

    def _find_max_step_size(
        self, state: EulerState, directions: DirectionArray, progress: Progress | None
    ) -> float:
        """Find the largest step size that the quadratic model accepts, within a factor of 4."""
        step_size, accepted_size, was_rejected = self._space.length_unit**2, 0.0, False
        if not state.gradient_norm or self._dynamics.preconditioner is not None:
            return step_size
        for _ in range(2 * _MAX_TRIALS):
            if is_accepted := step_size * state.gradient_norm <= self._space.curvature_radius:
                step_input = self._build_input(state, directions, step_size, None)
                output = self._dynamics.try_step(progress, False, *step_input)
                (statistics,) = _fetch_statistics([output.statistics])
                is_accepted = (self._measure_curvature(state, step_size, statistics) or 0) <= 1
            if is_accepted:
                accepted_size, step_size = step_size, 4 * step_size
            else:
                was_rejected, step_size = True, step_size / 4
            if accepted_size and was_rejected:
                break
        return accepted_size or step_size

    def take_step(self, state: EulerState, step: int, progress: Progress | None) -> EulerState:
        if step == 1 and (translated_state := self._translate_to_target(state, progress)):
            return translated_state
        get_directions, max_step_size = self._functional.get_directions, state.max_step_size
        if not self._is_adaptive:
            step_size = self._step_size or max_step_size * self._get_step_fraction(step)
            noise = self._sample_noise(step, state)
            step_input = self._build_input(state, get_directions(step), step_size, noise)
            output = self._functions.take_step(progress, *step_input)
        else:
            output, max_step_size = self._search_step(state, step, progress)
            if self.mode_jumps and self.mode_jumps.is_due(step):
                points = self.mode_jumps.move_points(output.points, step, progress)
                output = output._replace(points=points, gradient=None)
            if output.gradient is None:
                output = self._functions.evaluate_functional(
                    progress, output.points, get_directions(step)
                )._replace(momentum=output.momentum)
        points, gradient, momentum, statistics = output
        next_state = EulerState(
            points=points,
            gradient=gradient,
            momentum=momentum,
            value=statistics[0],
            max_step_size=max_step_size,
            gradient_norm=state.gradient_norm,
            oscillation=state.oscillation,
        )
        if isinstance(statistics, Tensor):
            return replace(next_state, pending_statistics=[*state.pending_statistics, statistics])
        return self._check_step(next_state, step, statistics, lambda: points)

    def _get_step_fraction(self, step: int) -> float:
        """Return the step size as a fraction of its maximum.

        Annealing reduces Langevin's bias and the noise of random directions, which both grow with
        the step size.
        """
        if not self._anneals_step_size:
            return 1 if self._stable_step_size else 0.9
        return float(0.9 * (_FINAL_STEP_FRACTION / 0.9) ** max(0, 2 * step / self._steps - 1))

    def _sample_noise(self, step: int, state: EulerState) -> Tensor | None:
        if not self._functional.entropy_weight:
            return None
        template, seed = state.gradient, self._functional.options.seed
        assert template is not None
        create_rng = partial(create_substream_rng, seed, RngPurpose.LANGEVIN_NOISE)
        if template.is_cpu:
            return torch.from_numpy(create_rng(step).standard_normal(template.shape)).to(template)

        def sample_batch(steps: range) -> Tensor:
            rngs = list(map(create_rng, steps))
            normals = get_backend(template).sample_normals(rngs, template.numel(), template)
            return normals.view(-1, *template.shape)

        return self._noise_batch.get_samples(step, sample_batch)

    def _build_input(
        self, state: EulerState, directions: DirectionArray, step_size: float, noise: Tensor | None
    ) -> StepInput:
        assert state.gradient is not None
        variance = 2 * self._functional.entropy_weight * step_size
        noise_scale = None if noise is None else math.sqrt(variance)
        tensors = state.points, state.gradient, state.momentum
        return StepInput(*tensors, directions, float(step_size), noise, noise_scale)

    def _translate_to_target(
        self, state: EulerState, progress: Progress | None
    ) -> EulerState | None:
        """Translate the points to the center of a distant target, if that decreases the value.

        Under negative curvature, few slices indicate the direction of a distant target. Descent
        alone moves particles outward at arbitrary angles, after which the path to the target is
        exponentially long.
        """
        space, points, weights = self._space, state.points, self._dynamics.weights
        if not self._allow_translation or self._step_size or space.is_linear or space.is_circular:
            return None
        with contextlib.suppress(InputError, torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            # Rough centers are enough to rule out most targets.
            for tolerance in (_ROUGH_CENTER_TOLERANCE * space.curvature_radius, 0):
                if (target_center := self._functional.compute_target_center(tolerance)) is None:
                    return None
                center = compute_frechet_mean(space, points, weights, "initial", tolerance)
                distance = space.log_to_frame(center, target_center)[0].norm() + 2 * tolerance
                if not distance > _MIN_TRANSLATION_DISTANCE * space.curvature_radius:
                    return None
            assert target_center is not None
            points = translate_points(space, points, center, target_center)
            candidate = self.create_state(1, points, progress)
            return candidate if candidate.value < state.value else None
        return None

    def _search_step(
        self, state: EulerState, step: int, progress: Progress | None
    ) -> tuple[StepOutput, float]:
        """Return an accepted step, and the next maximum step size. Each trial synchronizes once."""
        directions, max_step_size = self._functional.get_directions(step - 1), state.max_step_size
        noise, points = self._sample_noise(step, state), state.points
        pending_statistics = state.pending_statistics[-1:]
        # On a GPU, a step that is evaluated after the search leaves its statistics for the next
        # trial to read. If only the steps with jumps did so, each would need a separate report.
        may_jump = self.mode_jumps and (self.mode_jumps.is_due(step) or not points.is_cpu)
        with_gradient = not (self._functional.is_stochastic or may_jump)
        for _ in range(_MAX_TRIALS):
            step_size = max_step_size * self._get_step_fraction(step)
            step_input = self._build_input(state, directions, step_size, noise)
            output = self._functions.try_step(progress, with_gradient, *step_input)
            *previous_rows, statistics = _fetch_statistics([*pending_statistics, output.statistics])
            for previous_row in previous_rows:
                state = self._check_step(state, step - 1, previous_row, lambda: points)
            value, ratio = statistics[0], self._measure_curvature(state, step_size, statistics)
            output = output._replace(statistics=statistics[:2])
            if ratio is None or not (state.gradient_norm or ratio > 0):
                return output._replace(momentum=None), max_step_size
            if ratio > 1:
                max_step_size = step_size / min(max(ratio, 1.5), 10)
            elif state.momentum is None or value <= state.value:
                return output, step_size / max(ratio, step_size / max_step_size / 1.5)
            if value > state.value:
                state = replace(state, momentum=None)
        error = self._functional.get_validation_error(output.points)
        raise build_divergence_error(step, None, error or "no step size decreases its value")

    def _measure_curvature(
        self, state: EulerState, step_size: float, statistics: list[float]
    ) -> float | None:
        """Return the curvature along a trial step times `step_size`; None if it is unmeasurable."""
        value, _, squared_displacement, slope, is_negligible = statistics
        if not math.isfinite(value):
            return math.inf
        tolerance = self._functional.relative_error * abs(float(state.value))
        if squared_displacement <= step_size * tolerance or is_negligible:
            return None
        excess = value - state.value - slope - tolerance
        return float(2 * step_size * excess / squared_displacement)

    def check_pending_steps(
        self, reported_state: EulerState, state: EulerState, step: int
    ) -> tuple[EulerState, list[float]]:
        """Check the steps between `reported_state` and `state`, which is the state after `step`.

        Returns:
            `state` with its scalars on the host, and the value after each of those steps.

        Raises:
            DivergenceError: For the first of those steps that diverged, as on the CPU.
        """
        rows = _fetch_statistics([*state.pending_statistics])
        first_step = step - len(rows) + 1

        def recompute_points(last_step: int) -> Tensor:
            """Intermediate points are not saved, but the error must name the invalid point."""
            current_state = reported_state
            for current_step in range(first_step, last_step + 1):
                current_state = self.take_step(current_state, current_step, None)
            return current_state.points

        state = replace(
            state,
            gradient_norm=reported_state.gradient_norm,
            oscillation=reported_state.oscillation,
            pending_statistics=[],
        )
        for pending_step, row in enumerate(rows, first_step):
            state = self._check_step(
                state, pending_step, row, partial(recompute_points, pending_step)
            )
        return state, [row[0] for row in rows]

    def _check_step(
        self,
        state: EulerState,
        step: int,
        statistics: list[float],
        get_points: Callable[[], Tensor],
    ) -> EulerState:
        """Update the scalars of `state` with the statistics of `step`, or raise if it diverged."""
        value, squared_norm, *gradient_product = statistics
        gradient_norm = math.sqrt(squared_norm) if math.isfinite(value) else math.inf
        if not (math.isfinite(gradient_norm) and value > -1e200):
            reason = f"its value is {value:.3g}, and its gradient norm is {gradient_norm:.3g}"
            reason += "; rescale the data" * (step == 0)
            error = self._functional.get_validation_error(get_points())
            raise build_divergence_error(step, self._step_size, error or reason)
        oscillation = []
        if gradient_product:
            oscillation = self._track_oscillation(state, gradient_norm, gradient_product[0], step)
        return replace(state, value=value, gradient_norm=gradient_norm, oscillation=oscillation)

    def _track_oscillation(
        self, previous: EulerState, gradient_norm: float, gradient_product: float, step: int
    ) -> list[float]:
        """Return the next `EulerState.oscillation`, or raise if the fixed step size is unstable.

        `gradient_product` is the inner product of the gradients before and after the step.
        """
        assert self._step_size
        if gradient_norm * self._step_size > self._space.geodesic_period / 2:
            reason = "a step is longer than half the circumference of the space"
            raise build_divergence_error(step, self._step_size, reason)
        if not (gradient_product < 0 and gradient_norm > previous.gradient_norm):
            return []
        first_norm, previous_count = previous.oscillation or (gradient_norm, 0)
        count = previous_count + 1
        if count > 2 and gradient_norm > 50 * first_norm:
            reason = f"the last {count} steps overshot with increasing amplitude"
            raise build_divergence_error(step, self._step_size, reason)
        return [first_norm, count]


def _fetch_statistics(rows: list[Statistics]) -> list[list[float]]:
    """Copy the rows that are tensors to the host, with one synchronization."""
    tensors = [row for row in rows if isinstance(row, Tensor)]
    numbers = iter(torch.cat(tensors).tolist() if tensors else ())
    return [list(islice(numbers, len(row))) if isinstance(row, Tensor) else row for row in rows]
