"""The `cohort` operation: a distance matrix, its clustering and map, and group barycenters."""

import re
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationInfo, model_validator

from slicewise import InputError
from slicewise_service.operations.barycenter import BARYCENTER, BarycenterRequest
from slicewise_service.operations.distance_matrix import DISTANCE_MATRIX, DistanceMatrixRequest
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.cohorts import plot_cohort
from slicewise_service.schemas.arrays import ResultArray, get_resolver
from slicewise_service.schemas.measure_sets import (
    MEASURE_SET_FORMATS,
    Groups,
    MeasureSetInput,
    SharedSupport,
    get_coordinate_names,
    get_measure_labels,
    list_measures,
)
from slicewise_service.schemas.sample_sheets import SampleSheet
from slicewise_service.schemas.sliced import ComparisonRequest, ProjectionRequest
from slicewise_service.tasks.sequence import SequenceTask
from slicewise_service.tasks.task import ExecutionContext, Task

_MAX_SAMPLE_COUNT, _MAX_GROUP_COUNT = 1000, 50
_MAX_OPTIMAL_ORDER_COUNT = 300  # its time is cubic


class CohortRequest(ComparisonRequest):
    measures: MeasureSetInput = Field(description=f"The M samples: {MEASURE_SET_FORMATS}.")
    groups: Annotated[list[str], Field(fail_fast=True)] | None = Field(
        None,
        description="The group of each sample. Without it or `sample_sheet`, all form one group.",
    )
    sample_sheet: SampleSheet | None = Field(
        None, description="A table that gives the group of each sample, by the sample's label."
    )
    n_points: int | None = Field(
        None, le=10**12, description="The number of points of each barycenter."
    )
    steps: int | None = Field(None, le=10**9, description="The steps of each barycenter.")

    @model_validator(mode="after")
    def _resolve_groups(self, info: ValidationInfo) -> Self:
        if not 2 <= (count := len(list_measures(self.measures))) <= _MAX_SAMPLE_COUNT:
            raise InputError(
                "measures", f"has {count:,} samples; expected 2 to {_MAX_SAMPLE_COUNT:,}"
            )
        if self.sample_sheet is None:
            if self.groups is not None and len(self.groups) != count:
                raise InputError(
                    "groups", f"has {len(self.groups)} entries, but there are {count} samples"
                )
            return self
        if self.groups is not None:
            raise InputError("groups", "cannot be given together with sample_sheet")
        if (labels := get_measure_labels(self.measures)) is None:
            raise InputError("sample_sheet", "finds samples by their labels, but these have none")
        try:
            dataset = get_resolver(info).load_dataset(self.sample_sheet.dataset)
            groups = self.sample_sheet.read_groups(dataset, labels)
        except InputError as error:
            raise InputError(f"sample_sheet{error.field}", error.cause) from None
        return self.model_copy(update={"sample_sheet": None, "groups": groups})


class GroupBarycenter(BaseModel):
    group: str = Field(description="The name of the group.")
    size: int = Field(description="Its number of samples.")
    points: ResultArray = Field(description="The points of its barycenter, of shape (n, d).")
    weights: ResultArray = Field(description="The weights of those points, of shape (n,).")


class CohortResult(BaseModel):
    x_labels: list[str] = Field(description="The label of each sample.")
    groups: list[str] = Field(description="The group of each sample.")
    distances: ResultArray = Field(description="The distances between the samples, (M, M).")
    order: list[int] = Field(description="The samples in the order of average-linkage clustering.")
    coordinates: ResultArray = Field(
        description="A map of the samples by classical multidimensional scaling, (M, 2)."
    )
    explained_variance_ratio: list[float] = Field(
        description="The fraction of the squared distances that each axis of the map shows."
    )
    barycenters: list[GroupBarycenter] = Field(description="One for each group.")
    names: list[str] | None = Field(description="The input's column names, if it had any.")


def _compute_cluster_order(distances: np.ndarray) -> list[int]:
    from scipy.cluster import hierarchy  # slow to import

    condensed = distances[np.triu_indices(len(distances), 1)]
    is_small = len(distances) <= _MAX_OPTIMAL_ORDER_COUNT
    tree = hierarchy.linkage(condensed, "average", optimal_ordering=is_small)
    return list(map(int, hierarchy.leaves_list(tree)))


def _compute_map(distances: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Classical scaling (Torgerson, 1952). Each axis points to its farthest sample."""
    unit = distances.max() or 1
    squares = (distances / unit) ** 2
    gram = (squares.mean(0) + squares.mean(1)[:, None] - squares - squares.mean()) / 2
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    variances, axes = eigenvalues.clip(0)[::-1], eigenvectors[:, :-3:-1]
    signs = np.sign(axes[np.abs(axes).argmax(0), [0, 1]])
    ratios = variances[:2] / (variances.sum() or 1)
    return axes * signs * np.sqrt(variances[:2]) * unit, ratios.tolist()


def _select_samples(measures: MeasureSetInput, labels: list[str], rows: list[int]) -> Any:
    selected_labels = [labels[row] for row in rows]
    if isinstance(measures, SharedSupport):
        return measures.model_copy(
            update={"weights": measures.weights[rows], "labels": selected_labels}
        )
    samples = list_measures(measures)
    return Groups(labels=selected_labels, measures=[samples[row] for row in rows])


def _create_matrix_task(request: CohortRequest, context: ExecutionContext) -> Task:
    options = {name: getattr(request, name) for name in ComparisonRequest.model_fields}
    try:
        matrix_request = DistanceMatrixRequest.model_construct(x=request.measures, **options)
        return DISTANCE_MATRIX.create_task(matrix_request, context)
    except InputError as error:  # the matrix calls its measures x
        field, cause = (
            re.sub(r"(?<![\w'])x(?=[\[.]|$)", "measures", text)
            for text in (error.field, error.cause)
        )
        raise InputError(field, cause) from None


def _create_task(request: CohortRequest, context: ExecutionContext) -> Task:
    count = len(list_measures(request.measures))
    labels = get_measure_labels(request.measures) or list(map(str, range(count)))
    groups, rows_by_group = request.groups or ["all"] * count, dict[str, list[int]]()
    for row, group in enumerate(groups):
        rows_by_group.setdefault(group, []).append(row)
    if len(rows_by_group) > _MAX_GROUP_COUNT:
        raise InputError(
            "groups",
            f"has {len(rows_by_group):,} different values; the limit is {_MAX_GROUP_COUNT}",
        )
    tasks = [_create_matrix_task(request, context)]
    options = {
        name: getattr(request, name)
        for name in (*ProjectionRequest.model_fields, "n_points", "steps")
    }
    for rows in rows_by_group.values():
        measures = _select_samples(request.measures, labels, rows)
        tasks.append(
            BARYCENTER.create_task(
                BarycenterRequest.model_construct(measures=measures, **options), context
            )
        )

    def build_result(results: list[dict[str, Any]]) -> CohortResult:
        distances = results[0]["distances"]
        coordinates, ratios = _compute_map(distances.astype(np.float64))
        return CohortResult(
            x_labels=labels,
            groups=groups,
            distances=distances,
            order=_compute_cluster_order(distances),
            coordinates=coordinates,
            explained_variance_ratio=ratios,
            barycenters=[
                GroupBarycenter(
                    group=group, size=len(rows), points=result["points"], weights=result["weights"]
                )
                for (group, rows), result in zip(rows_by_group.items(), results[1:], strict=True)
            ],
            names=get_coordinate_names(request.measures),
        )

    return SequenceTask(tasks, "measures", build_result)


COHORT = Operation(
    name="cohort",
    summary="Compare a cohort: a clustered matrix, a map, and a barycenter of each group",
    request_schema=CohortRequest,
    result_schema=CohortResult,
    create_task=_create_task,
    plot=plot_cohort,
    examples={
        "Two groups": {
            "measures": [[[0, 0], [1, 2]], [[4, 4], [5, 1]], [[0, 1], [1, 3]], [[5, 4], [5, 2]]],
            "groups": ["control", "treated", "control", "treated"],
            "steps": 20,
        },
        "Histograms": {
            "measures": {"support": [0, 1, 2], "weights": [[4, 1, 0], [0, 1, 4], [3, 2, 0]]},
        },
    },
)
