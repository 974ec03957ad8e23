"""The `project` operation."""

from pydantic import BaseModel, Field

from slicewise.sliced import ProjectionProblem
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.point_clouds import plot_projections
from slicewise_service.schemas.arrays import Measure, ResultArray
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import ProjectionRequest, to_measure_input
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext, Task


class ProjectRequest(ProjectionRequest):
    x: Measure = Field(description="The points to project, of shape (n, d).")


class ProjectResult(BaseModel):
    coordinates: ResultArray = Field(
        description="The coordinate of each point along each of the L directions, of shape (L, n)."
    )
    directions: ResultArray = Field(
        description="The L directions, in the form that the `directions` option accepts."
    )


def _create_task(request: ProjectRequest, context: ExecutionContext) -> Task:
    options = request.build_options(context.limits)
    problem = ProjectionProblem(to_measure_input(request.x, "x", context.device), options)
    cost_model = ComparisonCostModel(problem.estimator, with_gradients=False)
    return SingleStepTask(
        cost_model.estimate_projection_workload(),
        lambda _: ProjectResult(**to_serializable(problem.solve())),
    )


PROJECT = Operation(
    name="project",
    summary="The coordinates of points along each direction",
    request_schema=ProjectRequest,
    result_schema=ProjectResult,
    create_task=_create_task,
    plot=plot_projections,
    examples={
        "In the plane": {"x": [[0, 0], [1, 2], [3, 1]], "n_projections": 4},
        "Along horospheres": {
            "x": [[0, 0], [0.5, 0.2]],
            "space": {"kind": "poincare", "projection": "horospherical"},
            "directions": [[1, 0]],
        },
    },
)
