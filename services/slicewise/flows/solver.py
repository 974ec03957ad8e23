"""The solver of a flow, which selects a stepper and applies column rescaling around it."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from slicewise.core.progress import Progress
from slicewise.flows.euler import EulerState, EulerStepper
from slicewise.flows.generator import NeuralModel
from slicewise.flows.jko import ParticleJkoStepper
from slicewise.flows.jko_grid import GridJkoStepper
from slicewise.flows.jko_neural import NeuralJkoState, NeuralJkoStepper
from slicewise.flows.problem import FlowProblem
from slicewise.flows.rescaling import create_rescaling
from slicewise.flows.stepper import FlowState, Stepper, build_divergence_error
from slicewise.optim.iterative_solver import (
    MeasureSolver,
    Report,
    Snapshot,
    SolverRun,
    fetch_values,
)
from slicewise.optim.solver_state import Scalar


@dataclass(frozen=True)
class Flow:
    """The result of `flow`.

    Attributes:
        points: The points of the final measure, shape (n, *point_shape). On a grid, its nodes.
        weights: The weights of the final measure, shape (n,).
        values: The value of the functional at the start and after each step, shape (steps + 1,).
            For the "langevin" scheme it omits the entropy, because particles have no density.
        snapshots: The measure at step 0, every `snapshot_every` steps and at the last step. Empty
            without `snapshot_every`.
        model: The trained generator of a "neural" flow, or else None.

    Examples:
        >>> result = sw.flow([[0.0], [1.0]], sw.SlicedWasserstein([[2.0], [3.0]]), steps=2)
        >>> result.values.round(decimals=3).tolist()
        [2.0, 0.0, 0.0]
    """

    points: Tensor
    weights: Tensor
    values: Tensor
    snapshots: list[Snapshot]
    model: NeuralModel | None


class BaseFlowSolver[ResultT](MeasureSolver[FlowState, ResultT]):
    """Runs a flow. A subclass builds the result of its operation."""

    def __init__(
        self,
        problem: FlowProblem,
        *,
        anneal_step_size: bool = False,
        allow_translation: bool = True,
        allow_rescaling: bool | None = None,
    ) -> None:
        """See `EulerStepper` for `anneal_step_size` and `allow_translation`.

        By default, columns may be rescaled unless the problem has a step size, directions or a
        grid, all of which are in the units of the data.
        """
        options, functional, measure = problem.options, problem.functional, problem.initial_measure
        self.problem, self.steps = problem, problem.steps
        self.snapshot_every = options.snapshot_every
        self.optimizes_weights = problem.grid is not None
        if allow_rescaling is None:
            has_directions = functional.options.directions is not None
            allow_rescaling = not (options.step_size or problem.grid or has_directions)
        self._rescaling = create_rescaling(functional, measure) if allow_rescaling else None
        distribution = problem.initial_distribution
        if self._rescaling:
            functional, measure = self._rescaling.functional, self._rescaling.initial_measure
            distribution = None
        args = functional, measure, self.steps, options.step_size
        self._stepper: Stepper[Any]
        if problem.grid:
            self._stepper = GridJkoStepper(*args, options.tolerance, problem.grid)
        elif options.parameterization == "neural":
            self._stepper = NeuralJkoStepper(
                *args, options.tolerance, distribution, problem.n_points
            )
        elif problem.scheme == "jko":
            self._stepper = ParticleJkoStepper(*args, options.tolerance)
        else:
            self._stepper = EulerStepper(
                *args, anneal_step_size=anneal_step_size, allow_translation=allow_translation
            )
        self.state_type = self._stepper.state_type

    @torch.no_grad()
    def compute_state(
        self, previous: FlowState | None, step: int, progress: Progress | None
    ) -> FlowState:
        stepper, rescaling = self._stepper, self._rescaling
        if previous and rescaling:
            previous = rescaling.to_solver_state(previous)
            if previous.rescaled_value is None and isinstance(previous, EulerState):
                # Release 0.3.0 did not rescale, so the gradient in its checkpoints is unusable.
                assert isinstance(stepper, EulerStepper)
                previous = stepper.create_state(step - 1, previous.points, progress)
        state: FlowState = (
            stepper.take_step(previous, step, progress)
            if previous
            else stepper.create_initial_state(progress)
        )
        if rescaling:
            state = rescaling.to_stored_state(state)
            value = rescaling.compute_value(stepper.get_measure(state), step, progress)
            state = replace(state, value=value if isinstance(state.value, Tensor) else value.item())
        # A tensor from a checkpoint is contiguous, and rounding depends on the memory layout.
        return state.map_fields(_make_contiguous)

    def create_report(
        self, reported_state: FlowState | None, state: FlowState, step: int, values: list[Scalar]
    ) -> Report[FlowState]:
        stepper, rescaling = self._stepper, self._rescaling
        if not (isinstance(state, EulerState) and state.pending_statistics):
            return super().create_report(reported_state, state, step, values)
        assert isinstance(stepper, EulerStepper)
        assert isinstance(reported_state, EulerState)
        if not rescaling:
            return Report(step, *stepper.check_pending_steps(reported_state, state, step))
        reported_state = rescaling.to_solver_state(reported_state)
        state, _ = stepper.check_pending_steps(reported_state, state, step)
        host_values = fetch_values(values)
        state = replace(state, rescaled_value=state.value, value=host_values[-1])
        return Report(step, state, host_values)

    def get_measure(self, state: FlowState, step: int) -> tuple[Tensor, Tensor]:
        problem, functional = self.problem, self.problem.functional
        measure = self._stepper.get_measure(state)
        points, total_masses = measure.points.to(problem.dtype), functional.template.total_masses
        mass = total_masses if functional.is_unbalanced and total_masses is not None else 1
        if error := functional.get_validation_error(points):
            reason = f"in {functional.options.precision}, {error}"
            raise build_divergence_error(step, problem.options.step_size, reason)
        weights = (measure.get_weights() * mass).to(problem.dtype)
        return points.reshape(len(points), *problem.output_point_shape), weights


class FlowSolver(BaseFlowSolver[Flow]):
    def build_result(self, run: SolverRun[FlowState]) -> Flow:
        model = None
        if isinstance(self._stepper, NeuralJkoStepper) and isinstance(run.state, NeuralJkoState):
            model = self._stepper.get_model(run.state)
        return Flow(*self.get_measure(run.state, self.steps), run.values, run.snapshots, model)


def _make_contiguous(value: Any) -> Any:
    return value.contiguous() if isinstance(value, Tensor) else value
