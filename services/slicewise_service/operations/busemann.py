"""The `busemann` operation."""

from pydantic import BaseModel, Field

from slicewise.core import Progress
from slicewise.geodesics import BusemannProblem, build_geodesic, solve_busemann
from slicewise_service.cost_model.shapes import estimate_busemann_workload
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.geodesics import plot_busemann
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.distributions import MeasureOrDistribution, to_cloud_or_distribution
from slicewise_service.schemas.geodesics import (
    Distributions,
    GeodesicRequest,
    MeasureLabels,
    TimeRange,
)
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext


class BusemannRequest(GeodesicRequest):
    origin: MeasureOrDistribution = Field(
        description="The measure at time 0: one-dimensional points, or a Gaussian."
    )
    through: MeasureOrDistribution = Field(
        description="A second measure on the geodesic, of the same kind as `origin`."
    )
    projections: bool = Field(False, description="Return each measure's projection onto the ray.")


class BusemannResult(BaseModel):
    values: ResultArray | None = Field(
        description="Each measure's Busemann function, (M,); null if the geodesic is not a ray."
    )
    is_ray: bool = Field(description="Whether the geodesic extends to infinite time.")
    reason: str | None = Field(description="Why the geodesic is not a ray.")
    range: TimeRange
    speed: float = Field(description="The distance, and so the time, from `origin` to `through`.")
    times: ResultArray | None = Field(
        description="The time of each projection, (M,): minus `values`, clipped to `range`."
    )
    projections: Distributions | None = Field(description="The ray's measures at `times`.")
    x_labels: MeasureLabels


def _create_task(request: BusemannRequest, context: ExecutionContext) -> SingleStepTask:
    geodesic = build_geodesic(
        to_cloud_or_distribution(request.origin, "origin", "cpu"),
        to_cloud_or_distribution(request.through, "through", "cpu"),
    )
    problem = BusemannProblem(geodesic, request.build_measures(), request.projections)

    def compute_result(progress: Progress | None) -> BusemannResult:
        result = solve_busemann(problem, progress)
        return BusemannResult(**to_serializable(result), x_labels=request.get_labels())

    return SingleStepTask(estimate_busemann_workload(problem), compute_result)


BUSEMANN = Operation(
    name="busemann",
    summary="Locate measures along a geodesic ray",
    request_schema=BusemannRequest,
    result_schema=BusemannResult,
    create_task=_create_task,
    plot=plot_busemann,
    examples={
        "On the line": {
            "origin": [0, 1],
            "through": [1, 4],
            "measures": [[0, 2, 5], [1]],
            "projections": True,
        },
        "No ray": {"origin": [0, 4], "through": [1, 2], "measures": [[0, 2, 5]]},
        "Gaussians": {
            "origin": {"kind": "gaussian", "mean": [0, 0], "covariance": 1},
            "through": {"kind": "gaussian", "mean": [1, 0], "covariance": [[4, 1], [1, 2]]},
            "gaussians": [{"mean": [2, 1], "covariance": [1, 3]}],
        },
    },
)
