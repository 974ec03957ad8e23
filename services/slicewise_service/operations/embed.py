"""The `embed` operation."""

from pydantic import BaseModel, Field

from slicewise.core import Progress
from slicewise.sliced import DEFAULT_N_QUANTILES, EmbeddingProblem
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.point_clouds import plot_embedding
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.measure_set_conversion import convert_measure_set
from slicewise_service.schemas.measure_sets import (
    MEASURE_SET_FORMATS,
    MeasureSetInput,
    get_measure_labels,
)
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import ProjectionRequest, create_option_field
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext, Task


class EmbedRequest(ProjectionRequest):
    p: float = create_option_field("p", description="The order of the distance. It must be 2.")
    x: MeasureSetInput = Field(description=f"The M measures to embed: {MEASURE_SET_FORMATS}.")
    n_quantiles: int = Field(
        DEFAULT_N_QUANTILES, le=10**9, description="The number of features for each direction."
    )


class EmbedResult(BaseModel):
    features: ResultArray = Field(
        description="One row for each measure, of shape (M, L · n_quantiles) for L directions. "
        "The Euclidean distance between two rows approximates the sliced distance at p = 2. On "
        "the circle and the sphere, it is the linear circular distance instead."
    )
    x_labels: list[str] | None = Field(description="The label of each row, if x has labels.")


def _create_task(request: EmbedRequest, context: ExecutionContext) -> Task:
    options = request.build_options(context.limits)
    x = convert_measure_set(request.x, "x", options, context.device)
    problem = EmbeddingProblem(x, options, request.n_quantiles)

    def compute_result(progress: Progress | None) -> EmbedResult:
        fields = to_serializable(problem.solve(progress))
        return EmbedResult(**fields, x_labels=get_measure_labels(request.x))

    cost_model = ComparisonCostModel(problem.estimator, with_gradients=False)
    return SingleStepTask(
        cost_model.estimate_embedding_workload(problem.n_quantiles), compute_result
    )


EMBED = Operation(
    name="embed",
    summary="Feature vectors whose Euclidean distances approximate the sliced distance",
    request_schema=EmbedRequest,
    result_schema=EmbedResult,
    create_task=_create_task,
    plot=plot_embedding,
    examples={
        "Two clouds": {
            "x": [[[0, 0], [1, 2]], [[4, 4], [5, 1], [2, 6]]],
            "n_projections": 4,
            "n_quantiles": 3,
        }
    },
)
