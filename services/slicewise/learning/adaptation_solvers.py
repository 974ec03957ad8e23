"""The two methods of domain adaptation: a flow of particles, and a learned rigid motion."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from slicewise.core.progress import Progress
from slicewise.flows.euler import EulerState
from slicewise.flows.options import FlowOptions
from slicewise.flows.problem import FlowProblem
from slicewise.flows.solver import FlowSolver
from slicewise.flows.stepper import FlowState
from slicewise.flows.terms import SlicedWasserstein
from slicewise.learning.adaptation_model import convert_linalg_errors
from slicewise.learning.adaptation_problem import Adaptation, AdaptationProblem, Recentering
from slicewise.learning.training import Trainer, TrainingOptions, TrainingProblem, TrainingState
from slicewise.optim.iterative_solver import IterativeSolver, Report, SolverRun
from slicewise.optim.solver_state import Scalar
from slicewise.spaces import Euclidean
from slicewise.spaces.isometries import apply_rigid_motion, count_motion_parameters
from slicewise.validation.measures import MeasureInput

_LEARNING_RATE = 0.05


class ParticleAdaptationSolver(IterativeSolver[FlowState, Adaptation]):
    """A sliced Wasserstein flow. In a flat space, it runs on Euclidean tangent coordinates."""

    state_type = EulerState

    def __init__(self, problem: AdaptationProblem) -> None:
        self._problem, self.steps = problem, problem.steps

    @cached_property
    def _recentering(self) -> Recentering:
        return self._problem.compute_recentering(needs_central_base=not self._problem.is_flat)

    @cached_property
    def _anchors(self) -> Tensor:
        model, points, _ = self._recentering
        return self._problem.space.log_to_frame(model.base_point, points)[0]

    @cached_property
    def _flow_solver(self) -> FlowSolver:
        problem, estimator = self._problem, self._problem.estimator
        model, x, target_tangents = self._recentering
        y, directions = problem.y.points.double(), torch.as_tensor(estimator.get_host_directions())
        if problem.is_flat:
            x, y = self._anchors, target_tangents
            # The particles stay in float64, but float32 slices suffice and are twice as fast.
            use_float32 = 1e-10 < model.length_scale < 1e10 and x.abs().max() < 1e20
            options = replace(
                problem.options,
                space=Euclidean(),
                directions=directions,
                precision="float32" if use_float32 else None,
            )
        elif estimator.is_one_dimensional:
            options = replace(problem.options, directions=None)
        else:
            options = replace(problem.options, directions=estimator.export_directions(directions))
        flow_problem = FlowProblem(
            MeasureInput(x, problem.x.weights, "initial", "weights"),
            [SlicedWasserstein(y, target_weights=problem.y.weights, weight=2)],
            options,
            FlowOptions(steps=max(1, self.steps)),
        )
        # Only `recenter` determines whether the source is translated.
        return FlowSolver(
            flow_problem, allow_translation=False, allow_rescaling=problem.has_columns
        )

    @convert_linalg_errors("source")
    def compute_state(
        self, previous: FlowState | None, step: int, progress: Progress | None
    ) -> FlowState:
        return self._flow_solver.compute_state(previous, step, progress)

    @convert_linalg_errors("source")
    def create_report(
        self, reported_state: FlowState | None, state: FlowState, step: int, values: list[Scalar]
    ) -> Report[FlowState]:
        return self._flow_solver.create_report(reported_state, state, step, values)

    @convert_linalg_errors("source")
    def build_result(self, run: SolverRun[FlowState]) -> Adaptation:
        problem, space, (model, points, _) = self._problem, self._problem.space, self._recentering
        if not self.steps:
            return problem.build_result(model, points, run.values)
        assert isinstance(run.state, EulerState)
        points = tangents = run.state.points
        if problem.is_flat:
            points = space.exp_from_frame(model.base_point, tangents)
        else:
            tangents = space.log_to_frame(model.base_point, points)[0]
        model = replace(
            model,
            anchors=self._anchors,
            displacements=tangents - self._anchors,
            column_factors=problem.compute_column_factors(self._anchors, problem.x.weights),
        )
        return problem.build_result(model, points, run.values)


class RigidAdaptationSolver(Trainer[TrainingProblem, Adaptation]):
    """Learns one rotation and one translation with Adam."""

    def __init__(self, problem: AdaptationProblem) -> None:
        options = TrainingOptions(
            learning_rate=_LEARNING_RATE, validation=0, seed=problem.options.seed
        )
        # Every step uses all points, so the row indices are placeholders.
        super().__init__(TrainingProblem(options, problem.steps, np.arange(2), "source"))
        self._adaptation = problem

    @cached_property
    def _recentering(self) -> Recentering:
        return self._adaptation.compute_recentering(needs_central_base=True)

    @cached_property
    def _column_factors(self) -> Tensor | None:
        tangents, weights = self._recentering.target_tangents, self._adaptation.y.weights
        return self._adaptation.compute_column_factors(tangents, weights)

    @cached_property
    def _rescaled_adaptation(self) -> AdaptationProblem:
        problem, factors = self._adaptation, self._column_factors
        assert factors is not None
        model, x, target_tangents = self._recentering
        source_tangents = problem.space.log_to_frame(model.base_point, x)[0]
        return AdaptationProblem(
            MeasureInput(source_tangents * factors, problem.x.weights, "source", ""),
            MeasureInput(target_tangents * factors, problem.y.weights, "target", ""),
            replace(problem.options, space=Euclidean()),
            method=problem.method,
            recenter=False,
            steps=problem.steps,
        )

    def _get_motion_parameters(self, parameters: Tensor) -> Tensor:
        """Adam updates all parameters by similar amounts, so scale down those of narrow columns."""
        if (factors := self._column_factors) is None:
            return parameters
        ratios = factors[:, None] / factors
        return parameters * torch.cat([ratios.minimum(ratios.T).flatten(), 1 / factors])

    def _move_source(self, parameters: Tensor) -> Tensor:
        (model, x, _), motion = self._recentering, self._get_motion_parameters(parameters)
        return apply_rigid_motion(model.space, x, model.base_point, motion, model.length_scale)

    def _compute_objective(self, points: Tensor) -> Tensor:
        """Return the sliced cost, in rescaled columns if there are column factors."""
        if self._column_factors is None:
            return self._adaptation.compute_cost(points)
        model = self._recentering.model
        tangents = model.space.log_to_frame(model.base_point, points)[0]
        return self._rescaled_adaptation.compute_cost(tangents * self._column_factors)

    @convert_linalg_errors("source")
    def compute_state(
        self, previous: TrainingState | None, step: int, progress: Progress | None
    ) -> TrainingState:
        return super().compute_state(previous, step, progress)

    def initialize_parameters(self, rng: Generator) -> Tensor:
        model = self._recentering.model
        return model.base_point.new_zeros(count_motion_parameters(model.space, model.base_point))

    def compute_loss(
        self, parameters: Tensor, indices: Tensor, step: int, rng: Generator
    ) -> Tensor:
        objective = self._compute_objective(points := self._move_source(parameters))
        if self._column_factors is None:
            return objective
        # The value is in the original units, but the gradient is that of the rescaled objective.
        return self._adaptation.compute_cost(points.detach()) + (objective - objective.detach())

    def get_loss_scale(self) -> float:
        return (self._recentering.model.length_scale * self._adaptation.space.length_unit) ** 2

    def compute_score(self, parameters: Tensor) -> float:
        return self._compute_objective(self._move_source(parameters)).item()

    @convert_linalg_errors("source")
    def build_result(self, run: SolverRun[TrainingState]) -> Adaptation:
        parameters = run.state.best_parameters
        motion = self._get_motion_parameters(parameters)
        model = replace(self._recentering.model, motion_parameters=motion)
        return self._adaptation.build_result(model, self._move_source(parameters), run.values)
