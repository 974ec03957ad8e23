"""The `regress` operation."""

from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from slicewise import InputError, Space
from slicewise.core import Measures
from slicewise.learning import (
    DEFAULT_REGRESSION_N_PROJECTIONS,
    RegressionProblem,
    RegressionSolver,
    RegressionTask,
)
from slicewise_service.cost_model.learning import estimate_regression_workload
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.models import plot_regression
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.labels import ResultValues, Values
from slicewise_service.schemas.measure_set_conversion import convert_measure_set_in_space
from slicewise_service.schemas.measure_sets import (
    MEASURE_SET_FORMATS,
    MeasureSetInput,
    get_coordinate_names,
    get_measure_labels,
)
from slicewise_service.schemas.sliced import SamplingRequest, create_option_field
from slicewise_service.tasks.iterative import IterativeTask
from slicewise_service.tasks.task import ExecutionContext
from slicewise_service.tasks.training import ModelId

GROUP_FIELDS = "x", "more_x"

MoreGroups = Annotated[
    list[MeasureSetInput],
    Field(
        max_length=1000,
        description="Further groups of measures, such as frequency bands, in the order of `x`.",
    ),
]


class RegressRequest(SamplingRequest):
    n_projections: int = create_option_field(
        "n_projections", default=DEFAULT_REGRESSION_N_PROJECTIONS
    )
    x: MeasureSetInput = Field(description=f"The M training measures: {MEASURE_SET_FORMATS}.")
    targets: Values = Field(description="Numbers of shape (M,) or (M, k), or M labels.")
    more_x: MoreGroups = Field([])
    task: RegressionTask | None = Field(
        None, description="The default is classification if the targets are strings."
    )
    regularization: float | None = Field(
        None, description="The ridge penalty. By default, it minimizes the leave-one-out error."
    )
    n_quantiles: int | None = Field(
        None,
        le=10**9,
        description="The number of features for each direction: by default 32, or 256 in one "
        "dimension.",
    )


class RegressResult(BaseModel):
    model: ModelId
    score: float = Field(description="The leave-one-out R², or a classifier's accuracy.")
    predictions: ResultValues = Field(
        description="The leave-one-out prediction for each measure, with the shape of `targets`."
    )
    regularization: float = Field(description="The selected ridge penalty.")
    bandwidths: ResultArray = Field(description="The selected kernel bandwidth of each group.")
    values: ResultArray = Field(
        description="After each step, the lowest relative leave-one-out error so far."
    )
    x_labels: list[str] | None = Field(description="The label of each measure, if they have any.")


def convert_groups(
    x: MeasureSetInput, more_x: list[MeasureSetInput], space: Space
) -> list[Measures]:
    groups = {"x": x} | {f"more_x[{index}]": group for index, group in enumerate(more_x)}
    x_labels = get_measure_labels(x)
    for field, group in groups.items():
        # Labels from different files may differ, but a permutation of the same labels is an error.
        labels = get_measure_labels(group)
        if x_labels and labels and labels != x_labels and set(labels) == set(x_labels):
            raise InputError(field, "has the measures of x in another order; reorder them to match")
    return [convert_measure_set_in_space(group, field, space) for field, group in groups.items()]


def _create_task(request: RegressRequest, context: ExecutionContext) -> IterativeTask:
    options = request.build_options(context.limits)
    problem = RegressionProblem(
        convert_groups(request.x, request.more_x, options.space),
        request.targets,
        options,
        GROUP_FIELDS,
        task=request.task,
        n_quantiles=request.n_quantiles,
        regularization=request.regularization,
    )
    return IterativeTask(
        RegressionSolver(problem),
        estimate_regression_workload(problem),
        "cpu",
        partial(RegressResult, x_labels=get_measure_labels(request.x)),
        get_coordinate_names(request.x),
    )


_EXAMPLE_MEASURES = [[0, 1], [0, 2, 2], [1, 4], [3, 5, 6], [6, 8]]

REGRESS = Operation(
    name="regress",
    summary="Fit a model that predicts a number or a label from a measure",
    request_schema=RegressRequest,
    result_schema=RegressResult,
    create_task=_create_task,
    plot=plot_regression,
    examples={
        "A number": {"x": _EXAMPLE_MEASURES, "targets": [0.5, 1.3, 2.5, 4.7, 7]},
        "A label, from two groups": {
            "x": _EXAMPLE_MEASURES,
            "more_x": [[[[0, 1]], [[1, 1]], [[0, 2]], [[4, 4]], [[5, 3]]]],
            "targets": ["low", "low", "low", "high", "high"],
        },
    },
)
