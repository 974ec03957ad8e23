"""The `two-sample-test` operation."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from slicewise.core import Progress
from slicewise.sliced import DEFAULT_N_PERMUTATIONS, TwoSampleProblem
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.point_clouds import plot_two_sample_test
from slicewise_service.schemas.arrays import Measure
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import ComparisonRequest, to_measure_input
from slicewise_service.tasks.task import Checkpoint, ExecutionContext, StepContext, Task


class TwoSampleTestRequest(ComparisonRequest):
    x: Measure = Field(
        description="The first sample, of shape (n, d). Weights must be integer counts of "
        "observations."
    )
    y: Measure = Field(description="The second sample, of shape (m, d).")
    n_permutations: int = Field(
        DEFAULT_N_PERMUTATIONS,
        le=1_000_000,
        description="The number of random splits of the pooled sample, at least 1.",
    )


class TwoSampleTestResult(BaseModel):
    statistic: float = Field(description="The sliced Wasserstein distance between the samples.")
    p_value: float = Field(
        description="The fraction of splits, including the observed one, whose distance is at "
        "least `statistic`."
    )
    n_permutations: int = Field(description="The number of random splits.")


class TwoSampleTestTask(Task):
    """Each batch of permutations is one tile."""

    def __init__(self, request: TwoSampleTestRequest, context: ExecutionContext) -> None:
        self._problem = problem = TwoSampleProblem(
            to_measure_input(request.x, "x", context.device),
            to_measure_input(request.y, "y", context.device),
            request.build_options(context.limits),
            request.n_permutations,
        )
        cost_model = ComparisonCostModel(problem.estimator, with_gradients=False)
        self.workload = cost_model.estimate_permutation_workload(
            problem.n_permutations, problem.batch_count
        )

    def run_step(
        self, state: Any, tiles: Iterable[Any], context: StepContext
    ) -> TwoSampleTestResult | Checkpoint:
        problem = self._problem
        if state is None and problem.batch_count > 1:
            return Checkpoint({}, problem.batch_count, (0, 1))
        result = problem.solve(context.progress) if state is None else problem.build_result(tiles)
        return TwoSampleTestResult(**to_serializable(result))

    def run_tile(self, state: Any, index: int, progress: Progress | None) -> tuple[float, int]:
        return self._problem.run_batch(index, progress)


TWO_SAMPLE_TEST = Operation(
    name="two-sample-test",
    summary="A permutation test of whether two samples come from the same distribution",
    request_schema=TwoSampleTestRequest,
    result_schema=TwoSampleTestResult,
    create_task=TwoSampleTestTask,
    plot=plot_two_sample_test,
    examples={
        "Two small samples": {
            "x": [[0, 0], [1, 2], [3, 1], [2, 2], [1, 0]],
            "y": [[4, 4], [5, 1], [2, 6], [5, 5], [6, 3]],
        }
    },
)
