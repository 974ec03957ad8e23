"""The `kernel` operation."""

import numpy as np
from pydantic import BaseModel, Field

from slicewise import Kernel
from slicewise.sliced import DEFAULT_N_QUANTILES, Estimate, KernelProblem
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.matrices import plot_kernel
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.measure_set_conversion import (
    MatrixLabels,
    convert_matrix_operands,
    get_matrix_labels,
)
from slicewise_service.schemas.measure_sets import MEASURE_SET_FORMATS, MeasureSetInput
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import (
    STANDARDIZATION_DESCRIPTION,
    ComparisonRequest,
    Standardization,
    create_option_field,
)
from slicewise_service.tasks.pairwise_distance import PairwiseDistanceTask
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext, Task


class KernelRequest(ComparisonRequest):
    p: float = create_option_field("p", description="The order of the distance. It must be 2.")
    x: MeasureSetInput = Field(description=f"The M measures of the rows: {MEASURE_SET_FORMATS}.")
    y: MeasureSetInput | None = Field(
        None, description="The K measures of the columns. By default, x is compared with itself."
    )
    bandwidth: float | None = Field(
        None, description="A positive length scale. By default, the median nonzero distance."
    )
    n_quantiles: int = Field(
        DEFAULT_N_QUANTILES,
        le=10**9,
        description="The number of features for each direction, on the circle and the sphere only.",
    )


# A separate base class, so that these fields come first in the response.
class _LeadingFields(BaseModel):
    kernel: ResultArray = Field(description="exp(-SW_2² / (2 · bandwidth²)), of shape (M, K).")
    bandwidth: float = Field(description="The bandwidth that was used.")
    standardization: Standardization | None = Field(description=STANDARDIZATION_DESCRIPTION)


class KernelResult(MatrixLabels, _LeadingFields):
    pass


def _serialize_kernel(kernel: Kernel, request: KernelRequest) -> KernelResult:
    return KernelResult(**to_serializable(kernel), **get_matrix_labels(request.x, request.y))


class _KernelTask(PairwiseDistanceTask):
    def __init__(self, request: KernelRequest, problem: KernelProblem) -> None:
        super().__init__(problem.estimator, [])
        self._request, self._problem = request, problem

    def build_result(self, estimate: Estimate, gradients: list[np.ndarray]) -> KernelResult:
        return _serialize_kernel(self._problem.build_result(estimate.distances), self._request)


def _create_task(request: KernelRequest, context: ExecutionContext) -> Task:
    options = request.build_options(context.limits)
    x, y = convert_matrix_operands(request.x, request.y, options, context.limits, context.device)
    problem = KernelProblem(x, y, options, request.n_quantiles, request.bandwidth)
    if not problem.uses_embedding:
        return _KernelTask(request, problem)
    cost_model = ComparisonCostModel(problem.estimator, with_gradients=False)
    return SingleStepTask(
        cost_model.estimate_embedding_kernel_workload(problem.n_quantiles),
        lambda progress: _serialize_kernel(problem.solve(progress), request),
    )


KERNEL = Operation(
    name="kernel",
    summary="A positive definite kernel between measures",
    request_schema=KernelRequest,
    result_schema=KernelResult,
    create_task=_create_task,
    plot=plot_kernel,
    examples={
        "With the median bandwidth": {"x": [[[0, 0], [1, 2]], [[4, 4], [5, 1]], [[3, 3]]]},
        "Times of day": {
            "x": [[1, 23], [12, 13], [0.5]],
            "space": {"kind": "circle", "period": 24},
        },
    },
)
