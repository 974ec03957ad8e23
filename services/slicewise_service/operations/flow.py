"""The `flow` operation."""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

import slicewise
from slicewise import flows
from slicewise_service.cost_model.flows import estimate_flow_setup_workload, estimate_flow_workload
from slicewise_service.cost_model.workload import check_workload_limits
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.trajectories import plot_flow
from slicewise_service.schemas.arrays import Array, RequestModel, WeightedPoints
from slicewise_service.schemas.distributions import (
    Distribution,
    MeasureOrDistribution,
    Numbers,
    collect_arguments,
    to_cloud_or_distribution,
)
from slicewise_service.schemas.sliced import ProjectionRequest
from slicewise_service.schemas.spaces import Space, SpaceOptions
from slicewise_service.schemas.unbalanced import Unbalanced
from slicewise_service.tasks.iterative import IterativeTask, MeasureResult, Snapshot
from slicewise_service.tasks.task import ExecutionContext

_TERM_TYPES = {
    term_type.kind: term_type
    for term_type in (
        slicewise.SlicedWasserstein,
        slicewise.Wasserstein,
        slicewise.Potential,
        slicewise.Entropy,
        slicewise.Interaction,
    )
}


class Term(RequestModel):
    """One term of a functional. Set only the fields of its `kind`."""

    kind: Literal["sliced_wasserstein", "wasserstein", "potential", "entropy", "interaction"] = (
        Field(description="The type of the term. Each of the first two is half a transport cost.")
    )
    weight: float = Field(1, description="The factor of this term, at least 0.")
    target: MeasureOrDistribution | None = Field(
        None, description="For a transport term: points of shape (m, d), or a distribution."
    )
    unbalanced: Unbalanced | None = Field(
        None, description="For a transport term: unbalanced transport, with x the moving measure."
    )
    distribution: Distribution | None = Field(
        None, description="For potential: the distribution whose -log density is the potential."
    )
    attraction: float | None = Field(
        None, description="For interaction: a in r^a / a - r^b / b. The default is 4."
    )
    repulsion: float | None = Field(
        None, description="For interaction: b in r^a / a - r^b / b. The default is 2."
    )

    def to_domain(self, field: str, device: str) -> flows.Term:
        term_type = _TERM_TYPES[self.kind]
        arguments = collect_arguments(self, term_type, field, f"the term {self.kind}")
        if self.target is not None:
            arguments["target"] = to_cloud_or_distribution(self.target, f"{field}.target", device)
        if self.distribution is not None:
            arguments["distribution"] = self.distribution.to_domain(f"{field}.distribution")
        if self.unbalanced is not None:
            arguments["unbalanced"] = self.unbalanced.to_domain()
        return term_type(**arguments)


class Grid(RequestModel):
    """Evenly spaced nodes that include the bounds. The last axis varies fastest."""

    bounds: Array = Field(description="[low, high] for all axes, or one such row for each axis.")
    resolution: Numbers | None = Field(
        None, description="The number of nodes along each axis: one number, or d numbers."
    )

    def to_domain(self) -> slicewise.Grid:
        return slicewise.Grid(bounds=self.bounds, resolution=self.resolution)


class FlowRequest(ProjectionRequest):
    space: Space | None = Field(  # type: ignore[assignment]
        None,
        description="The space of the points. The default is that of `initial` if it is a "
        "distribution, and otherwise euclidean.",
    )
    n_projections: int | None = Field(  # type: ignore[assignment]
        None, description="The number of directions in each step: by default 256, or 48 on a grid."
    )
    initial: MeasureOrDistribution = Field(
        description="The initial measure: points of shape (n, d), or a distribution to sample."
    )
    functional: list[Term] = Field(
        max_length=100, fail_fast=True, description="The terms whose sum the flow minimizes."
    )
    scheme: flows.Scheme | None = Field(
        None,
        description="The time-stepping scheme. The default is jko for a grid or a neural network, "
        "langevin for particles with an entropy term, and otherwise descent.",
    )
    parameterization: flows.Parameterization = Field(
        "particles",
        description="What the flow optimizes: the positions of particles, the weights of a grid, "
        "or a neural generator.",
    )
    steps: int | None = Field(
        None,
        le=10**9,
        description="The number of steps: by default 300 for descent, 1,000 for langevin and 30 "
        "for jko.",
    )
    step_size: float | None = Field(
        None, description="The time step. By default it adapts to reach the minimizer quickly."
    )
    n_points: int | None = Field(
        None,
        le=10**12,
        description="The number of points to sample from a distribution or from the neural "
        "generator. The default is 1,000.",
    )
    grid: Grid | None = Field(None, description="Required if `parameterization` is grid.")
    snapshot_every: int | None = Field(
        None, le=10**9, description="The number of steps between snapshots of the measure."
    )
    tolerance: float = Field(
        flows.DEFAULT_TOLERANCE,
        description="The inner solver of a jko step stops when its latest decrease is below this "
        "fraction of the step's total decrease.",
    )

    def build_flow_options(self) -> flows.FlowOptions:
        return flows.FlowOptions(
            scheme=self.scheme,
            parameterization=self.parameterization,
            steps=self.steps,
            step_size=self.step_size,
            n_points=self.n_points,
            grid=self.grid.to_domain() if self.grid else None,
            snapshot_every=self.snapshot_every,
            tolerance=self.tolerance,
        )

    def get_space_options(self) -> SpaceOptions:
        kind = "euclidean"
        if isinstance(self.initial, Distribution):
            kind = self.initial.to_domain("initial").default_space.kind
        return self.space or SpaceOptions.model_validate({"kind": kind})

    def get_column_names(self) -> list[str] | None:
        """Return the column names of the first measure that has any."""
        for measure in (self.initial, *(term.target for term in self.functional)):
            if isinstance(measure, WeightedPoints) and measure.names:
                return measure.names
        return None

    def get_fixed_points(self) -> np.ndarray:
        assert self.grid
        if isinstance(self.initial, Distribution):
            dimension = self.initial.to_domain("initial").get_point_size(slicewise.Euclidean())
        else:
            dimension = self.initial.points[0].size
        return flows.resolve_grid(self.grid.to_domain(), dimension).build_nodes().numpy()


class FlowResult(MeasureResult):
    snapshots: list[Snapshot] = Field(
        description="The measure at step 0, every `snapshot_every` steps and at the last step."
    )
    model: str | None = Field(description="The id of the stored model of a neural flow.")


def _create_task(request: FlowRequest, context: ExecutionContext) -> IterativeTask:
    options, device = request.build_flow_options(), context.device
    initial = to_cloud_or_distribution(request.initial, "initial", device)
    sliced_options = request.build_options(
        context.limits,
        space=request.get_space_options(),
        n_projections=options.resolve_n_projections(request.n_projections),
        tolerance=None,  # the request's field is that of the jko scheme
    )
    terms = [
        term.to_domain(f"functional[{index}]", device)
        for index, term in enumerate(request.functional)
    ]
    setup_workload = estimate_flow_setup_workload(initial, terms, sliced_options.space, options)
    check_workload_limits(setup_workload, context.limits)
    problem = flows.FlowProblem(initial, terms, sliced_options, options, device)
    solver, names = flows.FlowSolver(problem), request.get_column_names()
    workload = estimate_flow_workload(problem)
    return IterativeTask(solver, workload, device, partial(FlowResult, names=names), names)


FLOW = Operation(
    name="flow",
    summary="Minimize a functional of a measure by its gradient flow",
    request_schema=FlowRequest,
    result_schema=FlowResult,
    create_task=_create_task,
    plot=plot_flow,
    examples={
        "Particles to a target": {
            "initial": [[0, 0], [1, 2], [3, 1]],
            "functional": [{"kind": "sliced_wasserstein", "target": [[4, 4], [5, 1], [2, 6]]}],
            "steps": 20,
            "snapshot_every": 10,
        },
        "Langevin sampling on the sphere": {
            "space": "sphere",
            "initial": {"kind": "uniform"},
            "n_points": 5,
            "functional": [
                {
                    "kind": "potential",
                    "distribution": {
                        "kind": "von_mises_fisher",
                        "mean": [0, 0, 1],
                        "concentration": 20,
                    },
                },
                {"kind": "entropy"},
            ],
            "steps": 50,
        },
        "The aggregation ring, by SW-JKO": {
            "initial": {"kind": "gaussian", "mean": [0, 0], "covariance": 0.0625},
            "n_points": 20,
            "functional": [{"kind": "interaction", "attraction": 4, "repulsion": 2}],
            "scheme": "jko",
            "steps": 10,
            "step_size": 1,
        },
        "Heat on a grid": {
            "initial": [0],
            "functional": [{"kind": "entropy"}],
            "parameterization": "grid",
            "grid": {"bounds": [-2, 2], "resolution": 9},
            "steps": 4,
            "step_size": 0.1,
        },
    },
)
