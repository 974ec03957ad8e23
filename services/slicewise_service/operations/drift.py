"""The `fit-reference` and `detect-drift` operations."""

from itertools import pairwise
from typing import Annotated

from pydantic import BaseModel, Field

from slicewise.drift import (
    DEFAULT_ALPHA,
    DEFAULT_DRIFT_N_PROJECTIONS,
    ColumnKind,
    DriftProblem,
    ReferenceProblem,
)
from slicewise.storage import deserialize_model
from slicewise.validation import find_latitude_longitude
from slicewise_service.cost_model.drift import estimate_drift_workload, estimate_reference_workload
from slicewise_service.operations.model_actions import ModelRequest
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.drift import plot_drift, plot_reference
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import SeededRequest
from slicewise_service.schemas.spaces import SpaceOptions
from slicewise_service.schemas.tables import TableInput
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext
from slicewise_service.tasks.training import ModelId, SingleStepTrainingTask

_ColumnNames = Annotated[list[str], Field(fail_fast=True)]


class FitReferenceRequest(SeededRequest):
    data: TableInput = Field(
        description="At least 50 rows, which may have numbers, text, booleans and missing values."
    )
    categorical: _ColumnNames = Field(
        [], description="Columns to compare as categories, even if they look like numbers or ids."
    )
    numeric: _ColumnNames = Field(
        [], description="Columns to compare as numbers, even if they look like ids or timestamps."
    )
    without: _ColumnNames = Field([], description="Columns to leave out.")
    n_projections: int = Field(
        DEFAULT_DRIFT_N_PROJECTIONS,
        le=10_000,
        description="The number of directions of the reported distances.",
    )


class ReferenceColumn(BaseModel):
    name: str = Field(description="Its name, or its index if the data has no header.")
    kind: ColumnKind = Field(
        description="An `id`, a `timestamp` or an `excluded` column is left out."
    )


class FitReferenceResult(BaseModel):
    model: ModelId
    columns: list[ReferenceColumn] = Field(description="Each column of the data, with its kind.")


class DetectDriftRequest(ModelRequest):
    action = "detect-drift"

    x: TableInput = Field(
        description="The batch. It needs every monitored column, and others are ignored."
    )
    alpha: float = Field(DEFAULT_ALPHA, description="The probability of a false alarm.")
    group_by: str | None = Field(
        None, description="A column whose distinct values split the rows into batches."
    )
    row_scores: bool = Field(
        False, description="Whether to score each row by unbalanced transport."
    )

    def build_problem(self) -> DriftProblem:
        model = deserialize_model(self.model)
        return DriftProblem(model, self.x, "x", self.alpha, self.group_by, self.row_scores)


_DriftDetected = Annotated[bool, Field(description="Whether `p_value` is at most `alpha`.")]


class ColumnDrift(BaseModel):
    name: str = Field(description="The column's name in the reference.")
    p_value: float = Field(description="Adjusted for all columns, and never below the batch's.")
    distance: float = Field(
        description="For numbers, W₂ in robust standard deviations of the reference. For "
        "categories, the square root of the fraction of rows that would have to change."
    )
    drift_detected: _DriftDetected
    new_categories: list[str] = Field(description="Up to 10 categories that the reference lacks.")


class DriftDirection(BaseModel):
    names: list[str] = Field(description="Up to 10 columns or indicators, by absolute loading.")
    loadings: list[float] = Field(description="The weight of each name, out of a unit vector.")
    mean_shift: float = Field(
        description="The batch's mean along it, in standard deviations of the reference."
    )
    scale_ratio: float = Field(
        description="The batch's standard deviation along it, divided by the reference's."
    )


class BatchDrift(BaseModel):
    drift_detected: _DriftDetected
    p_value: float = Field(
        description="The probability of a difference at least this large without drift."
    )
    distance: float = Field(description="The sliced Wasserstein distance on the reference's scale.")
    excess_distance: float = Field(
        description="`distance` without the part that sampling alone would give at this batch size."
    )
    label: str | None = Field(description="The batch's value in the `group_by` column.")
    row_count: int = Field(description="The batch's number of rows.")
    columns: list[ColumnDrift] = Field(
        description="The monitored columns, the most drifted first. Empty in a curved space."
    )
    direction: DriftDirection | None = Field(
        description="The weighted sum of scaled columns along which the batch differs most."
    )


class DetectDriftResult(BatchDrift):
    batches: list[BatchDrift] | None = Field(
        description="With `group_by`, each batch tested on its own. The other fields then describe "
        "the most drifted batch, with p-values multiplied by the number of batches."
    )
    row_scores: ResultArray | None = Field(
        description="The fraction of each row's mass that unbalanced transport discards, (n,)."
    )


def _create_fit_task(
    request: FitReferenceRequest, context: ExecutionContext
) -> SingleStepTrainingTask:
    space = request.space
    if space.kind == "sphere" and space.coordinates is None:
        names = [column.name for column in request.data.columns]
        if any(find_latitude_longitude(pair) for pair in pairwise(names)):
            space = SpaceOptions(kind="sphere", coordinates="lat_lon")
    options = request.build_options(context.limits, space=space)
    names_by_option = request.model_dump(include={"categorical", "numeric", "without"})
    problem = ReferenceProblem(request.data, options, **names_by_option)
    return SingleStepTrainingTask(
        estimate_reference_workload(problem), problem.solve, FitReferenceResult
    )


def _create_detect_task(request: DetectDriftRequest, context: ExecutionContext) -> SingleStepTask:
    problem = request.build_problem()
    return SingleStepTask(
        estimate_drift_workload(problem),
        lambda progress: DetectDriftResult(**to_serializable(problem.solve(progress))),
    )


FIT_REFERENCE = Operation(
    name="fit-reference",
    summary="Fit a reference against which to monitor drift",
    request_schema=FitReferenceRequest,
    result_schema=FitReferenceResult,
    create_task=_create_fit_task,
    plot=plot_reference,
    examples={
        "Mixed columns": {
            "data": {"age": [31, 45, None, 28, 52] * 10, "plan": ["free", "pro"] * 25}
        }
    },
)
DETECT_DRIFT = Operation(
    name="detect-drift",
    summary="Test whether a batch differs from a reference, and in which columns and rows",
    request_schema=DetectDriftRequest,
    result_schema=DetectDriftResult,
    create_task=_create_detect_task,
    plot=plot_drift,
    examples={},
    route="models/{model}/detect-drift",
)
