from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Array(_message.Message):
    __slots__ = ("dtype", "shape", "data", "values", "dataset", "columns", "without")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    values: _containers.RepeatedScalarFieldContainer[float]
    dataset: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    without: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., values: _Optional[_Iterable[float]] = ..., dataset: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., without: _Optional[_Iterable[str]] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ("names", "dtype", "shape", "data", "values", "dataset", "columns")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    values: _containers.RepeatedScalarFieldContainer[float]
    dataset: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., values: _Optional[_Iterable[float]] = ..., dataset: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ...) -> None: ...

class Measure(_message.Message):
    __slots__ = ("points", "weights", "uniform", "names")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    UNIFORM_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    points: Array
    weights: Array
    uniform: bool
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, points: _Optional[_Union[Array, _Mapping]] = ..., weights: _Optional[_Union[Array, _Mapping]] = ..., uniform: _Optional[bool] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class Measures(_message.Message):
    __slots__ = ("measures", "support", "weights", "stacked", "groups", "labels", "points", "uniform")
    MEASURES_FIELD_NUMBER: _ClassVar[int]
    SUPPORT_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    STACKED_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    UNIFORM_FIELD_NUMBER: _ClassVar[int]
    measures: _containers.RepeatedCompositeFieldContainer[Measure]
    support: Array
    weights: Array
    stacked: Array
    groups: DatasetGroups
    labels: _containers.RepeatedScalarFieldContainer[str]
    points: Array
    uniform: bool
    def __init__(self, measures: _Optional[_Iterable[_Union[Measure, _Mapping]]] = ..., support: _Optional[_Union[Array, _Mapping]] = ..., weights: _Optional[_Union[Array, _Mapping]] = ..., stacked: _Optional[_Union[Array, _Mapping]] = ..., groups: _Optional[_Union[DatasetGroups, _Mapping]] = ..., labels: _Optional[_Iterable[str]] = ..., points: _Optional[_Union[Array, _Mapping]] = ..., uniform: _Optional[bool] = ...) -> None: ...

class DatasetGroups(_message.Message):
    __slots__ = ("dataset", "columns", "group_by", "weights", "without", "histogram_by")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    GROUP_BY_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_FIELD_NUMBER: _ClassVar[int]
    HISTOGRAM_BY_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    group_by: str
    weights: str
    without: _containers.RepeatedScalarFieldContainer[str]
    histogram_by: str
    def __init__(self, dataset: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., group_by: _Optional[str] = ..., weights: _Optional[str] = ..., without: _Optional[_Iterable[str]] = ..., histogram_by: _Optional[str] = ...) -> None: ...

class Space(_message.Message):
    __slots__ = ("kind", "projection", "curvature", "metric", "ridge", "slices", "period", "coordinates", "factors")
    KIND_FIELD_NUMBER: _ClassVar[int]
    PROJECTION_FIELD_NUMBER: _ClassVar[int]
    CURVATURE_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    RIDGE_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    COORDINATES_FIELD_NUMBER: _ClassVar[int]
    FACTORS_FIELD_NUMBER: _ClassVar[int]
    kind: str
    projection: str
    curvature: float
    metric: str
    ridge: float
    slices: str
    period: float
    coordinates: str
    factors: _containers.RepeatedCompositeFieldContainer[Factor]
    def __init__(self, kind: _Optional[str] = ..., projection: _Optional[str] = ..., curvature: _Optional[float] = ..., metric: _Optional[str] = ..., ridge: _Optional[float] = ..., slices: _Optional[str] = ..., period: _Optional[float] = ..., coordinates: _Optional[str] = ..., factors: _Optional[_Iterable[_Union[Factor, _Mapping]]] = ...) -> None: ...

class Factor(_message.Message):
    __slots__ = ("kind", "projection", "curvature", "metric", "ridge", "slices", "size")
    KIND_FIELD_NUMBER: _ClassVar[int]
    PROJECTION_FIELD_NUMBER: _ClassVar[int]
    CURVATURE_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    RIDGE_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    projection: str
    curvature: float
    metric: str
    ridge: float
    slices: str
    size: int
    def __init__(self, kind: _Optional[str] = ..., projection: _Optional[str] = ..., curvature: _Optional[float] = ..., metric: _Optional[str] = ..., ridge: _Optional[float] = ..., slices: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Unbalanced(_message.Message):
    __slots__ = ("method", "rho", "tolerance", "max_iterations", "stochastic")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    MAX_ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    STOCHASTIC_FIELD_NUMBER: _ClassVar[int]
    method: str
    rho: _containers.RepeatedScalarFieldContainer[float]
    tolerance: float
    max_iterations: int
    stochastic: bool
    def __init__(self, method: _Optional[str] = ..., rho: _Optional[_Iterable[float]] = ..., tolerance: _Optional[float] = ..., max_iterations: _Optional[int] = ..., stochastic: _Optional[bool] = ...) -> None: ...
