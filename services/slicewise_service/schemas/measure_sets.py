"""The formats in which a request can give a set of measures."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, TypeAdapter, ValidationInfo, model_validator

from slicewise import InputError
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.number_parsing import parse_column
from slicewise_service.schemas.arrays import (
    IDENTITY_SERIALIZER,
    Array,
    DatasetArray,
    DatasetPoints,
    Measure,
    PackedArray,
    RequestModel,
    WeightedPoints,
    get_resolver,
    is_array,
    read_array,
)
from slicewise_service.schemas.resolver import ReferenceResolver

#: For field descriptions.
MEASURE_SET_FORMATS = (
    "a list of measures, one array of shape (M, n, d), weights on a shared support, "
    "or a grouped table"
)

_Labels = Annotated[list[str], Field(fail_fast=True, description="One label for each measure.")]


def _check_labels(labels: list[str] | None, count: int) -> None:
    if labels is not None and len(labels) != count:
        message = f"has {len(labels)} entries, but there are {count} measures"
        raise InputError(".labels", f"{message}; pass one label per measure")


class SharedSupport(RequestModel):
    """M measures on the same n points, such as histograms or images."""

    support: Array = Field(description="The points, of shape (n, d), or (n,) on a line.")
    weights: Array = Field(description="Non-negative weights of shape (M, n), one row per measure.")
    labels: _Labels | None = None

    @model_validator(mode="after")
    def _check_label_count(self) -> Self:
        _check_labels(self.labels, len(np.atleast_2d(self.weights)))
        return self


class Groups(RequestModel):
    """A list of labeled measures."""

    labels: _Labels
    measures: list[Measure] = Field(min_length=1, fail_fast=True, description="The measures.")

    @model_validator(mode="after")
    def _check_label_count(self) -> Self:
        _check_labels(self.labels, len(self.measures))
        return self


class DatasetGroups(DatasetPoints):
    """A set of measures from one uploaded table. Exactly one of `group_by` and `histogram_by` is
    required."""

    group_by: str | None = Field(
        None, description="The label column. The rows that share a label form one measure."
    )
    histogram_by: str | None = Field(
        None,
        description="The label column of a table in which each row is a histogram. The other "
        "column names are the positions of the bins.",
    )

    def read_groups(
        self, resolver: ReferenceResolver, dataset: Dataset, excluded_columns: list[str]
    ) -> tuple[Groups, list[np.ndarray]]:
        """Return the measures, and the row indices of each."""
        assert self.group_by is not None
        groups = dataset.group_rows(self.group_by, ".group_by")
        table = self.read_measure(resolver, dataset, [self.group_by, *excluded_columns])
        for array in (table.points, table.weights):
            if array is not None and len(array) != len(dataset.values):
                message = f"has {len(dataset.values)} rows, but the selected array has {len(array)}"
                raise InputError(".group_by", message)
        measures = [
            WeightedPoints(
                points=table.points[rows],
                weights=None if table.weights is None else table.weights[rows],
                names=None if index else table.names,
            )
            for index, rows in enumerate(groups.values())
        ]
        return Groups(labels=list(groups), measures=measures), list(groups.values())

    def read_histograms(self, resolver: ReferenceResolver, dataset: Dataset) -> SharedSupport:
        assert self.histogram_by is not None
        for name in ("group_by", "weights"):
            if getattr(self, name) is not None:
                raise InputError(f".{name}", "cannot be given together with histogram_by")
        labels = dataset.get_text_column(self.histogram_by, ".histogram_by")
        label_indices = dataset.find_columns([self.histogram_by], "")
        omitted = dataset.find_columns(self.without or [], ".without") + label_indices
        non_coordinates = dataset.get_excluded_columns()
        indices = dataset.find_columns(self.columns or [], ".columns") or [
            index
            for index, bin_position in enumerate(parse_column(dataset.column_names, "point"))
            if index not in omitted and not (index in non_coordinates and np.isnan(bin_position))
        ]
        names = [dataset.column_names[index] for index in indices]
        support = parse_column(names, "point")
        if dataset.columns is None or not names:
            raise InputError(".histogram_by", "requires a header with the position of each bin")
        for name in np.array(names)[np.isnan(support)][:1].tolist():
            message = f"must list the bins, because the header {name!r} is not a numeric position"
            raise InputError(".columns", message)
        weights = dataset.get_numeric_columns(indices, ".dataset")
        return SharedSupport(support=support, weights=weights, labels=labels)


_MEASURE_LIST = TypeAdapter(Annotated[list[Measure], Field(fail_fast=True)])


def read_measure_set(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict):
        if {"group_by", "histogram_by"} & value.keys() or {"dataset", "weights"} <= value.keys():
            reference, resolver = DatasetGroups.model_validate(value), get_resolver(info)
            if reference.group_by is None and reference.histogram_by is None:
                raise InputError(".group_by", "is required, unless histogram_by is given")
            dataset = resolver.load_dataset(reference.dataset)
            if reference.histogram_by is not None:
                return reference.read_histograms(resolver, dataset)
            return reference.read_groups(resolver, dataset, [])[0]
        if "measures" in value:
            return Groups.model_validate(value, context=info.context)
        if "support" in value or not is_array(value):
            return SharedSupport.model_validate(value, context=info.context)
        stacked = read_array(value, info)
        if stacked.ndim not in (3, 4):
            raise InputError(
                "",
                f"has shape {stacked.shape}; expected (measures, points, dimension), "
                "or a table with group_by or histogram_by",
            )
        value = list(stacked)
    elif isinstance(value, np.ndarray) and value.ndim > 1:  # from a large JSON body
        value = list(value)
    elif isinstance(value, list) and value and isinstance(value[0], list):
        with suppress(InputError):  # measures of one shape are read faster together
            value = list(read_array(value, info))
    if value == []:
        raise InputError("", "is empty; expected at least one measure")
    return _MEASURE_LIST.validate_python(value, context=info.context)


AnyMeasureSet = list[Measure] | SharedSupport | Groups | DatasetGroups | PackedArray | DatasetArray
MeasureSetInput = Annotated[
    list[WeightedPoints] | SharedSupport | Groups,
    PlainValidator(read_measure_set, json_schema_input_type=AnyMeasureSet),
    IDENTITY_SERIALIZER,
]
MeasureSetOrUniform = Annotated[
    list[WeightedPoints] | SharedSupport | Groups | Literal["uniform"],
    PlainValidator(
        lambda value, info: value if _is_uniform(value) else read_measure_set(value, info),
        json_schema_input_type=AnyMeasureSet | Literal["uniform"],
    ),
    IDENTITY_SERIALIZER,
]


def _is_uniform(value: Any) -> bool:
    return isinstance(value, str) and value == "uniform"


def get_measure_labels(measures: MeasureSetInput) -> list[str] | None:
    return None if isinstance(measures, list) else measures.labels


def list_measures(measures: MeasureSetInput) -> list[WeightedPoints]:
    if isinstance(measures, SharedSupport):
        rows = np.atleast_2d(measures.weights)
        return [WeightedPoints(points=measures.support, weights=row) for row in rows]
    return measures.measures if isinstance(measures, Groups) else measures


def get_coordinate_names(measures: MeasureSetInput) -> list[str] | None:
    return None if isinstance(measures, SharedSupport) else list_measures(measures)[0].names
