"""The formats in which a request can give an array or a measure, parsed into NumPy arrays."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pybase64
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from slicewise import InputError
from slicewise.core import format_suggestion
from slicewise.validation import as_numpy
from slicewise_service.readers.dataset import Dataset
from slicewise_service.schemas.resolver import ReferenceResolver
from slicewise_service.storage.lazy_array import LazyArray


class RequestModel(BaseModel):
    """The base of request schemas. It never coerces text to numbers, and rejects unknown fields."""

    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, frozen=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_fields(cls, data: Any) -> Any:
        field_names = cls.__pydantic_fields__
        for name in data if isinstance(data, dict) else ():
            if name not in field_names:
                raise InputError(
                    f".{name[:64]}", f"is an unknown field; {format_suggestion(name, field_names)}"
                )
        return data


Columns = Annotated[
    list[str] | None,
    Field(
        min_length=1,
        fail_fast=True,
        description="The names of the columns to use, in any letter case. By default, all of them.",
    ),
]


def _validate_text_or_bytes(value: Any) -> str | bytes:
    if not isinstance(value, str | bytes):
        raise InputError("", "should be a base64 string")
    return value


class PackedArray(RequestModel):
    """An array in binary form, which is many times faster to send and parse than nested lists."""

    dtype: Literal[
        "float16", "float32", "float64",
        "int8", "int16", "int32", "int64",
        "uint8", "uint16", "uint32", "uint64",
    ] = Field(description="The type of the values.")  # fmt: skip
    shape: Annotated[
        list[NonNegativeInt],
        Field(max_length=8, fail_fast=True, description="The length of each axis."),
    ]
    data: Annotated[
        str | bytes, PlainValidator(_validate_text_or_bytes, json_schema_input_type=str)
    ] = Field(description="The values in base64: little-endian, in row-major order.")

    def to_numpy(self) -> np.ndarray:
        data: bytes | bytearray
        if isinstance(self.data, bytes):  # from gRPC
            data = self.data
        else:
            try:
                data = pybase64.b64decode_as_bytearray(self.data, validate=True)
            except ValueError:
                raise InputError(".data", "is not valid base64") from None
        dtype = np.dtype(self.dtype).newbyteorder("<")
        self.check_byte_count(len(data), ".data")
        return np.frombuffer(data, dtype).reshape(self.shape if data else 0)

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def check_byte_count(self, actual_count: int, field: str) -> None:
        if actual_count != self.byte_count:
            expected = f"{self.dtype} of shape {self.shape} needs {self.byte_count}"
            raise InputError(field, f"has {actual_count} bytes, but {expected}")


class DatasetArray(RequestModel):
    """An uploaded dataset, or some of its columns."""

    dataset: str = Field(description="The id of the dataset.")
    columns: Columns = None
    without: list[str] | None = Field(
        None, fail_fast=True, description="The names of columns to exclude."
    )

    def read_columns(
        self,
        resolver: ReferenceResolver,
        dataset: Dataset | None = None,
        excluded_indices: Sequence[int] = (),
    ) -> tuple[np.ndarray, list[str] | None]:
        """Return values and column names. `excluded_indices` hold labels or weights instead."""
        dataset = dataset or resolver.load_dataset(self.dataset)
        if self.without and self.columns:
            raise InputError(".without", "cannot be given together with columns")
        omitted = dataset.find_columns(self.without, ".without") if self.without else []
        return resolver.select_columns(dataset, self.columns, [*excluded_indices, *omitted])


_ARRAY_KEYS = {*PackedArray.model_fields, *DatasetArray.model_fields}


def is_array(value: Any) -> bool:
    return not isinstance(value, dict) or not _ARRAY_KEYS.isdisjoint(value)


def read_array(value: Any, info: ValidationInfo) -> np.ndarray:
    if isinstance(value, dict) and ("dataset" in value or "columns" in value):
        value = DatasetArray.model_validate(value).read_columns(get_resolver(info))[0]
    elif isinstance(value, dict):
        value = PackedArray.model_validate(value).to_numpy()
    elif not isinstance(value, list | np.ndarray):
        raise InputError("", "should be a list of numbers, a packed array or a dataset")
    return as_numpy(value, "")


def get_resolver(info: ValidationInfo) -> ReferenceResolver:
    assert isinstance(info.context, ReferenceResolver)
    return info.context


_NESTED_LISTS_SCHEMA = {
    "title": "Nested lists",
    "type": "array",
    "items": {"anyOf": [{"type": "number"}, {"type": "boolean"}, {"type": "array", "items": {}}]},
}
_NestedLists = Annotated[list[Any], WithJsonSchema(_NESTED_LISTS_SCHEMA)]
AnyArray = _NestedLists | PackedArray | DatasetArray
IDENTITY_SERIALIZER = PlainSerializer(lambda value: value)

Array = Annotated[
    np.ndarray, PlainValidator(read_array, json_schema_input_type=AnyArray), IDENTITY_SERIALIZER
]
ResultArray = Annotated[
    np.ndarray,
    PlainValidator(
        lambda value: value if isinstance(value, LazyArray) else np.asarray(value),
        json_schema_input_type=_NestedLists | PackedArray,
    ),
    IDENTITY_SERIALIZER,
]


class WeightedPoints(RequestModel):
    """A discrete measure: points with optional weights."""

    points: Array = Field(description="The points, of shape (n, d), or (n,) on a line.")
    weights: Array | None = Field(
        None,
        description="Non-negative weights of shape (n,); uniform by default. Balanced transport "
        "normalizes them, so they may be counts.",
    )
    names: list[str] | None = Field(
        None,
        fail_fast=True,
        description="The coordinate names, for plots. A table supplies its own.",
    )


class DatasetPoints(DatasetArray):
    """An uploaded table as one measure, with one point in each row."""

    weights: str | None = Field(None, description="The column that holds the weights.")

    def read_measure(
        self, resolver: ReferenceResolver, dataset: Dataset, excluded_columns: Sequence[str] = ()
    ) -> WeightedPoints:
        weight_indices = (
            [] if self.weights is None else dataset.find_columns([self.weights], ".weights")
        )
        excluded = dataset.find_columns(excluded_columns, "") if excluded_columns else []
        points, names = self.read_columns(resolver, dataset, excluded + weight_indices)
        weights = (
            dataset.get_numeric_columns(weight_indices, ".weights") if weight_indices else None
        )
        return WeightedPoints(points=points, weights=weights, names=names)


class _TableMeasure(BaseModel):
    points: DatasetPoints


def _read_table_measure(value: dict[str, Any], resolver: ReferenceResolver) -> dict[str, Any]:
    reference, weights = _TableMeasure.model_validate(value).points, value.get("weights")
    try:
        dataset = resolver.load_dataset(reference.dataset)
        weight_columns = None
        if isinstance(weights, dict) and weights.get("dataset") == reference.dataset:
            weight_columns = DatasetArray.model_validate(weights).columns
        measure = reference.read_measure(resolver, dataset, weight_columns or ())
    except InputError as error:
        field = ".weights.columns" if error.field == "" else f".points{error.field}"
        raise InputError(field if error.field != ".weights" else ".weights", error.cause) from None
    return dict(measure) | {name: item for name, item in value.items() if name != "points"}


def coerce_weighted_points(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, WeightedPoints):
        return value
    if isinstance(value, str) and value == "uniform":
        raise InputError("", "can be 'uniform' only as the y of a distance")
    if is_array(value) and not (isinstance(value, dict) and "points" in value):
        value = {"points": value}
    points = value.get("points")
    is_table = isinstance(points, dict) and "dataset" in points
    return _read_table_measure(value, get_resolver(info)) if is_table else value


AnyMeasure = AnyArray | DatasetPoints | WeightedPoints
Measure = Annotated[
    WeightedPoints, BeforeValidator(coerce_weighted_points, json_schema_input_type=AnyMeasure)
]


def _read_measure_or_uniform(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str):
        return WeightedPoints.model_validate(
            coerce_weighted_points(value, info), context=info.context
        )
    if value != "uniform":
        raise InputError("", f"must be points or 'uniform', got {value[:40]!r}")
    return value


MeasureOrUniform = Annotated[
    WeightedPoints | Literal["uniform"],
    PlainValidator(
        _read_measure_or_uniform, json_schema_input_type=AnyMeasure | Literal["uniform"]
    ),
    IDENTITY_SERIALIZER,
]
