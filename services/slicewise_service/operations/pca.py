"""The `pca` operation."""

from functools import partial

from pydantic import BaseModel, Field

from slicewise.geodesics import PCAMethod, PCAProblem, solve_pca
from slicewise_service.cost_model.shapes import estimate_pca_workload
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.geodesics import plot_pca
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.geodesics import (
    Distributions,
    GeodesicRequest,
    MeasureLabels,
    TimeRange,
)
from slicewise_service.tasks.task import ExecutionContext
from slicewise_service.tasks.training import ModelId, SingleStepTrainingTask


class PcaRequest(GeodesicRequest):
    n_components: int | None = Field(
        None, lt=2**63, description="The number of components; by default 2, or 1 if there is one."
    )
    method: PCAMethod = Field(
        "busemann",
        description="`busemann` finds up to two orthogonal geodesic rays. `tangent` is the PCA of "
        "the quantile functions, and has more components.",
    )
    n_quantiles: int | None = Field(
        None,
        le=10**9,
        description="The number of blocks of equal mass over which each quantile function is "
        "averaged; at most 500 by default.",
    )


class PrincipalComponent(BaseModel):
    direction: ResultArray = Field(
        description="The velocity of the quantiles, (n_quantiles,), or of a Gaussian's mean and "
        "standard deviation, (2,)."
    )
    range: TimeRange
    times: ResultArray = Field(
        description="-2 to 2 standard deviations of the scores, clipped to `range`, (5,)."
    )
    distributions: Distributions = Field(description="The measures at `times`.")


class PcaResult(BaseModel):
    scores: ResultArray = Field(
        description="Each measure's time on each component, (M, n_components)."
    )
    explained_variance: ResultArray = Field(
        description="The variance of each component's scores, (n_components,)."
    )
    explained_variance_ratio: ResultArray = Field(
        description="`explained_variance` as a fraction of the total variance."
    )
    components: list[PrincipalComponent] = Field(
        description="The geodesics through the barycenter, one for each column of `scores`."
    )
    model: ModelId
    x_labels: MeasureLabels


def _create_task(request: PcaRequest, context: ExecutionContext) -> SingleStepTrainingTask:
    problem = PCAProblem(
        request.build_measures(),
        n_components=request.n_components,
        method=request.method,
        n_quantiles=request.n_quantiles,
    )
    build_result = partial(PcaResult, x_labels=request.get_labels())
    return SingleStepTrainingTask(
        estimate_pca_workload(problem), partial(solve_pca, problem), build_result
    )


PCA = Operation(
    name="pca",
    summary="Find the principal components of one-dimensional measures",
    request_schema=PcaRequest,
    result_schema=PcaResult,
    create_task=_create_task,
    plot=plot_pca,
    examples={
        "Histograms": {
            "measures": {
                "support": [0, 1, 2, 3],
                "weights": [[5, 3, 1, 0], [2, 3, 3, 1], [0, 1, 4, 4]],
            },
            "n_quantiles": 20,
        },
        "Gaussians": {
            "gaussians": [
                {"mean": mean, "covariance": variance}
                for mean, variance in ((0, 1), (1, 2), (3, 5), (2, 0.5))
            ]
        },
    },
)
