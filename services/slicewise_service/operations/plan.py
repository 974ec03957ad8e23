"""The `plan` operation."""

from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, BeforeValidator, Field

from slicewise.plans import Plan, PlanMethod, PlanProblem
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.plans import plot_plan
from slicewise_service.schemas.arrays import Measure, ResultArray
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import ComparisonRequest, to_measure_input
from slicewise_service.tasks.certified import CertifiedPairTask
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext, Task

_Times = Annotated[
    list[Annotated[float, Field(ge=0, le=1)]],
    Field(fail_fast=True, max_length=1000),
    # gRPC decodes repeated numbers as an array.
    BeforeValidator(lambda value: value.tolist() if isinstance(value, np.ndarray) else value),
]


class PlanRequest(ComparisonRequest):
    x: Measure = Field(description="The source: points of shape (n, d), optionally weighted.")
    y: Measure = Field(description="The target: points of shape (m, d), optionally weighted.")
    method: PlanMethod | None = Field(
        None,
        description='"certified" finds a plan whose cost is within `tolerance` of a lower bound, '
        'and "exact" the optimal plan. "best" selects the direction whose plan has the lowest '
        'cost, and "expected" averages the plans of all directions. The default is "certified", '
        'or "best" with `directions`.',
    )
    tolerance: float | None = Field(
        None, description='For "certified", the relative gap at which to stop; 0.01 by default.'
    )
    mapped_points: bool = Field(
        False, description="Whether to return the barycentric image of each point of x."
    )
    times: _Times = Field(
        [],
        description="The times at which to return the displacement interpolation, from 0 at x to "
        "1 at y.",
    )


class PlanResult(BaseModel):
    rows: ResultArray = Field(description="The index into x of each of the k nonzero entries.")
    columns: ResultArray = Field(description="The index into y of each entry, of shape (k,).")
    mass: ResultArray = Field(description="The mass of each entry, of shape (k,). It sums to 1.")
    cost: float = Field(description="The sum over entries of mass · (geodesic distance)^p.")
    distance: float = Field(description="The p-th root of `cost`.")
    lower_bound: float | None = Field(
        None, description="If certified, a lower bound on the cost of any plan."
    )
    gap: float | None = Field(None, description="If certified, (cost - lower_bound) / cost.")
    converged: bool | None = Field(
        None, description="If certified, whether `gap` is within `tolerance`."
    )
    mapped_points: ResultArray | None = Field(
        None,
        description="On request, the mean of the points of y that receive the mass of each point "
        "of x, of shape (n, d).",
    )
    interpolated_points: ResultArray | None = Field(
        None,
        description="For each of `times`, the position of each entry's mass, of shape (T, k, d).",
    )


def _build_result(request: PlanRequest, plan: Plan) -> PlanResult:
    fields = {name: value for name, value in vars(plan).items() if name in PlanResult.model_fields}
    if request.mapped_points:
        fields["mapped_points"] = plan.map_points()
    if request.times:
        fields["interpolated_points"] = torch.stack(
            list(map(plan.interpolate_points, request.times))
        )
    return PlanResult(**to_serializable(fields))


def _create_task(request: PlanRequest, context: ExecutionContext) -> Task:
    # The request's `method` is a `PlanMethod`, and `tolerance` depends on it.
    options = request.build_options(context.limits, method="sliced", tolerance=None)
    x = to_measure_input(request.x, "x", context.device)
    y = to_measure_input(request.y, "y", context.device)
    problem = PlanProblem(x, y, options, request.method, request.tolerance)
    cost_model = ComparisonCostModel(problem.estimator, with_gradients=False)
    workload = cost_model.estimate_plan_workload(
        problem.method, len(request.times) + request.mapped_points
    )
    if problem.certified and problem.estimator.is_unsliced:
        return CertifiedPairTask(
            workload,
            problem.certified,
            lambda pair, state, _: _build_result(
                request, problem.build_certified_plan(pair, state)
            ),
        )
    return SingleStepTask(
        workload, lambda progress: _build_result(request, problem.solve(progress))
    )


_PAIR = {"x": [[0, 0], [1, 2], [3, 1]], "y": {"points": [[4, 4], [5, 1]], "weights": [1, 3]}}

PLAN = Operation(
    name="plan",
    summary="A sparse transport plan between two measures, with its cost",
    request_schema=PlanRequest,
    result_schema=PlanResult,
    create_task=_create_task,
    plot=plot_plan,
    examples={
        "Within 1% of optimal": _PAIR,
        "With images and an interpolation": _PAIR | {"mapped_points": True, "times": [0.25, 0.5]},
        "From the best slice": _PAIR | {"method": "best"},
        "The mean over slices": _PAIR | {"method": "expected"},
        "The optimal one": _PAIR | {"method": "exact"},
    },
)
