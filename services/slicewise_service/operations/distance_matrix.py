"""The `distance-matrix` operation."""

import numpy as np
from pydantic import BaseModel, Field

from slicewise.distances import DistanceMatrixProblem
from slicewise.sliced import Estimate
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.matrices import plot_distance_matrix
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.measure_set_conversion import (
    MatrixLabels,
    convert_matrix_operands,
    get_matrix_labels,
)
from slicewise_service.schemas.measure_sets import MEASURE_SET_FORMATS, MeasureSetInput
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import EstimationRequest, EstimationResult
from slicewise_service.tasks.pairwise_distance import PairwiseDistanceTask
from slicewise_service.tasks.task import ExecutionContext, Task


class DistanceMatrixRequest(EstimationRequest):
    x: MeasureSetInput = Field(description=f"The M measures of the rows: {MEASURE_SET_FORMATS}.")
    y: MeasureSetInput | None = Field(
        None, description="The K measures of the columns. By default, x is compared with itself."
    )
    intervals: bool = Field(
        False,
        description="Whether to compute the standard error and the 95% confidence interval of "
        "each entry. `tolerance` implies it.",
    )


# A separate base class, so that these fields come first in the response.
class _LeadingFields(BaseModel):
    distances: ResultArray = Field(
        description="The distance between each measure of x and each of y, of shape (M, K)."
    )
    standard_errors: ResultArray | None = Field(
        description="The Monte Carlo standard error of each entry, of shape (M, K). Null without "
        "`intervals` or `tolerance`."
    )
    intervals: ResultArray | None = Field(
        description="The 95% confidence interval of each entry, of shape (M, K, 2). Null where "
        "`standard_errors` is."
    )


class DistanceMatrixResult(MatrixLabels, EstimationResult, _LeadingFields):
    lower_bound: ResultArray | None = Field(
        None,
        description='With the method "certified", a lower bound on each W_p^p, of shape (M, K).',
    )


class DistanceMatrixTask(PairwiseDistanceTask):
    def __init__(self, request: DistanceMatrixRequest, context: ExecutionContext) -> None:
        options = request.build_options(context.limits)
        x, y = convert_matrix_operands(
            request.x, request.y, options, context.limits, context.device
        )
        self._problem = DistanceMatrixProblem(x, y, options, intervals=request.intervals)
        self._labels = get_matrix_labels(request.x, request.y)
        super().__init__(self._problem.estimator, [], may_stream=True)

    def build_result(self, estimate: Estimate, gradients: list[np.ndarray]) -> DistanceMatrixResult:
        fields = to_serializable(self._problem.build_result(estimate))
        return DistanceMatrixResult(**fields, **self._labels)


def _create_task(request: DistanceMatrixRequest, context: ExecutionContext) -> Task:
    return DistanceMatrixTask(request, context).select_task()


DISTANCE_MATRIX = Operation(
    name="distance-matrix",
    summary="Sliced Wasserstein distances between many measures",
    request_schema=DistanceMatrixRequest,
    result_schema=DistanceMatrixResult,
    create_task=_create_task,
    plot=plot_distance_matrix,
    examples={
        "Clouds of any sizes": {"x": [[[0, 0], [1, 2]], [[4, 4], [5, 1], [2, 6]], [[3, 3]]]},
        "Histograms on one support": {
            "x": {"support": [0, 1, 2, 5], "weights": [[4, 0, 1, 5], [0, 3, 7, 0], [1, 1, 1, 1]]},
            "p": 1,
        },
        "Unbalanced, with masses": {
            "x": {
                "support": [[0, 0], [1, 2], [3, 1]],
                "weights": [[4, 0, 1], [0, 3, 7], [1, 1, 1]],
            },
            "unbalanced": {"rho": 2},
        },
        "Without slicing, to within 1%": {
            "x": [[[0, 0], [1, 2]], [[4, 4], [5, 1], [2, 6]], [[3, 3]]],
            "method": "certified",
        },
        "x against y, with intervals": {
            "x": [[[0, 0], [1, 2]], {"points": [[4, 4], [5, 1]], "weights": [3, 1]}],
            "y": [[[2, 6], [3, 3]]],
            "intervals": True,
        },
    },
)
