"""The barycenter with free points of equal weight, as a flow toward all inputs."""

from dataclasses import replace

import torch

from slicewise.barycenters.problem import Barycenter, BarycenterProblem
from slicewise.flows.options import FlowOptions
from slicewise.flows.problem import FlowProblem
from slicewise.flows.solver import BaseFlowSolver
from slicewise.flows.stepper import FlowState
from slicewise.flows.terms import SlicedWasserstein
from slicewise.optim.iterative_solver import SolverRun
from slicewise.unbalanced.solver import get_total_mass
from slicewise.validation.measures import MeasureInput


class FreeSupportSolver(BaseFlowSolver[Barycenter]):
    def __init__(self, problem: BarycenterProblem) -> None:
        super().__init__(_build_flow_problem(problem), anneal_step_size=True)
        self._barycenter_problem = problem

    def build_result(self, run: SolverRun[FlowState]) -> Barycenter:
        points, weights = self.get_measure(run.state, self.steps)
        return self._barycenter_problem.build_result(points, weights, run.values)


def _build_flow_problem(problem: BarycenterProblem) -> FlowProblem:
    """The flow starts from a systematic sample of the input that has the largest weight."""
    unbalanced, measures = problem.options.unbalanced, problem.inputs.split_measures()
    if unbalanced and problem.rho:  # in a flow, x is the barycenter
        unbalanced = replace(unbalanced, rho=problem.rho[::-1])
    weighted_inputs = list(zip(problem.input_weights.tolist(), measures, strict=True))
    terms = [
        SlicedWasserstein(
            measure.points,
            target_weights=None if measure.weights is None else measure.get_unnormalized_weights(),
            unbalanced=unbalanced,
            weight=2 * weight,
        )
        for weight, measure in weighted_inputs
    ]
    source, count = measures[int(problem.input_weights.argmax())], problem.n_points
    cdf = source.get_weights().cumsum(0)
    points = source.points[torch.searchsorted(cdf, (torch.arange(count).to(cdf) + 0.5) / count)]
    mean_mass = sum(weight * get_total_mass(measure) for weight, measure in weighted_inputs)
    masses = cdf.new_full((count,), mean_mass / count) if unbalanced else None
    return FlowProblem(
        MeasureInput(points, masses, "initial", "weights"),
        terms,
        replace(problem.options, unbalanced=None),
        FlowOptions(steps=problem.steps),
    )
