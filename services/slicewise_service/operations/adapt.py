"""The `adapt` operation."""

from functools import partial

from pydantic import BaseModel, Field

from slicewise.learning import (
    DEFAULT_ADAPTATION_N_PROJECTIONS,
    DEFAULT_ADAPTATION_STEPS,
    AdaptationMethod,
    AdaptationProblem,
    create_adaptation_solver,
)
from slicewise_service.cost_model.learning import estimate_adaptation_workload
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.models import plot_adaptation
from slicewise_service.schemas.arrays import Measure, ResultArray
from slicewise_service.schemas.sliced import SamplingRequest, to_measure_input
from slicewise_service.tasks.iterative import IterativeTask
from slicewise_service.tasks.task import ExecutionContext
from slicewise_service.tasks.training import ModelId


class AdaptRequest(SamplingRequest):
    n_projections: int = Field(
        DEFAULT_ADAPTATION_N_PROJECTIONS,
        description="The number of directions, which are the same in every step.",
    )
    source: Measure = Field(description="The points to move, of shape (n, d), and their weights.")
    target: Measure = Field(
        description="The points to align with, of shape (m, d), and their weights."
    )
    method: AdaptationMethod = Field(
        "particles",
        description="`particles` moves each point separately. "
        "`transform` learns one rotation and one translation. `linear` is the optimal affine map "
        "between Gaussians with the means and covariances of the samples, and takes one step.",
    )
    recenter: bool = Field(
        True, description="Whether to first translate the source's mean to the target's."
    )
    steps: int = Field(
        DEFAULT_ADAPTATION_STEPS,
        le=10**9,
        description="The number of optimization steps. With 0, the source is only recentered.",
    )


class AdaptResult(BaseModel):
    points: ResultArray = Field(description="The adapted source points, of shape (n, d).")
    model: ModelId
    values: ResultArray = Field(
        description="The sliced cost after recentering and after each step, of shape (steps + 1,)."
    )
    names: list[str] | None = Field(description="The input's column names, if it had any.")


def _create_task(request: AdaptRequest, context: ExecutionContext) -> IterativeTask:
    problem = AdaptationProblem(
        to_measure_input(request.source, "source", context.device),
        to_measure_input(request.target, "target", context.device),
        request.build_options(context.limits, method="sliced"),
        method=request.method,
        recenter=request.recenter,
        steps=request.steps,
    )
    solver, names = create_adaptation_solver(problem), request.source.names
    workload = estimate_adaptation_workload(problem)
    return IterativeTask(solver, workload, context.device, partial(AdaptResult, names=names), names)


ADAPT = Operation(
    name="adapt",
    summary="Align a source sample with a target sample (domain adaptation)",
    request_schema=AdaptRequest,
    result_schema=AdaptResult,
    create_task=_create_task,
    plot=plot_adaptation,
    examples={
        "By particles": {
            "source": [[0, 0], [1, 2], [3, 1]],
            "target": [[4, 4], [5, 1], [2, 6]],
            "steps": 5,
        },
        "By a linear map": {
            "source": [[0, 0], [1, 2], [3, 1], [2, 2]],
            "target": [[4, 4], [5, 1], [2, 6], [8, 3]],
            "method": "linear",
        },
        "Covariances, by a transformation": {
            "source": [[[2, 1], [1, 2]], [[1, 0], [0, 3]]],
            "target": [[[9, 0], [0, 4]], [[5, 1], [1, 9]]],
            "space": "spd",
            "method": "transform",
            "steps": 5,
        },
    },
)
