from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Table(_message.Message):
    __slots__ = ("array", "columns")
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    array: _data_pb2.Array
    columns: _containers.RepeatedCompositeFieldContainer[TableColumn]
    def __init__(self, array: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., columns: _Optional[_Iterable[_Union[TableColumn, _Mapping]]] = ...) -> None: ...

class TableColumn(_message.Message):
    __slots__ = ("name", "numbers", "texts")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    numbers: _containers.RepeatedScalarFieldContainer[float]
    texts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., numbers: _Optional[_Iterable[float]] = ..., texts: _Optional[_Iterable[str]] = ...) -> None: ...

class FitReferenceRequest(_message.Message):
    __slots__ = ("data", "categorical", "numeric", "without", "space", "n_projections", "seed", "wait_seconds", "idempotency_key", "max_reply_bytes")
    DATA_FIELD_NUMBER: _ClassVar[int]
    CATEGORICAL_FIELD_NUMBER: _ClassVar[int]
    NUMERIC_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    data: Table
    categorical: _containers.RepeatedScalarFieldContainer[str]
    numeric: _containers.RepeatedScalarFieldContainer[str]
    without: _containers.RepeatedScalarFieldContainer[str]
    space: _data_pb2.Space
    n_projections: int
    seed: int
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, data: _Optional[_Union[Table, _Mapping]] = ..., categorical: _Optional[_Iterable[str]] = ..., numeric: _Optional[_Iterable[str]] = ..., without: _Optional[_Iterable[str]] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ReferenceColumn(_message.Message):
    __slots__ = ("name", "kind")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: str
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ...) -> None: ...

class FitReferenceResult(_message.Message):
    __slots__ = ("model", "columns")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    model: str
    columns: _containers.RepeatedCompositeFieldContainer[ReferenceColumn]
    def __init__(self, model: _Optional[str] = ..., columns: _Optional[_Iterable[_Union[ReferenceColumn, _Mapping]]] = ...) -> None: ...

class FitReferenceReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: FitReferenceResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[FitReferenceResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class DetectDriftRequest(_message.Message):
    __slots__ = ("model", "x", "alpha", "group_by", "row_scores", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    GROUP_BY_FIELD_NUMBER: _ClassVar[int]
    ROW_SCORES_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    model: str
    x: Table
    alpha: float
    group_by: str
    row_scores: bool
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, model: _Optional[str] = ..., x: _Optional[_Union[Table, _Mapping]] = ..., alpha: _Optional[float] = ..., group_by: _Optional[str] = ..., row_scores: _Optional[bool] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ColumnDrift(_message.Message):
    __slots__ = ("name", "p_value", "distance", "drift_detected", "new_categories")
    NAME_FIELD_NUMBER: _ClassVar[int]
    P_VALUE_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    DRIFT_DETECTED_FIELD_NUMBER: _ClassVar[int]
    NEW_CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    p_value: float
    distance: float
    drift_detected: bool
    new_categories: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., p_value: _Optional[float] = ..., distance: _Optional[float] = ..., drift_detected: _Optional[bool] = ..., new_categories: _Optional[_Iterable[str]] = ...) -> None: ...

class DriftDirection(_message.Message):
    __slots__ = ("names", "loadings", "mean_shift", "scale_ratio")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    LOADINGS_FIELD_NUMBER: _ClassVar[int]
    MEAN_SHIFT_FIELD_NUMBER: _ClassVar[int]
    SCALE_RATIO_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    loadings: _containers.RepeatedScalarFieldContainer[float]
    mean_shift: float
    scale_ratio: float
    def __init__(self, names: _Optional[_Iterable[str]] = ..., loadings: _Optional[_Iterable[float]] = ..., mean_shift: _Optional[float] = ..., scale_ratio: _Optional[float] = ...) -> None: ...

class BatchDrift(_message.Message):
    __slots__ = ("drift_detected", "p_value", "distance", "excess_distance", "label", "row_count", "columns", "direction")
    DRIFT_DETECTED_FIELD_NUMBER: _ClassVar[int]
    P_VALUE_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    EXCESS_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ROW_COUNT_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    drift_detected: bool
    p_value: float
    distance: float
    excess_distance: float
    label: str
    row_count: int
    columns: _containers.RepeatedCompositeFieldContainer[ColumnDrift]
    direction: DriftDirection
    def __init__(self, drift_detected: _Optional[bool] = ..., p_value: _Optional[float] = ..., distance: _Optional[float] = ..., excess_distance: _Optional[float] = ..., label: _Optional[str] = ..., row_count: _Optional[int] = ..., columns: _Optional[_Iterable[_Union[ColumnDrift, _Mapping]]] = ..., direction: _Optional[_Union[DriftDirection, _Mapping]] = ...) -> None: ...

class DetectDriftResult(_message.Message):
    __slots__ = ("drift_detected", "p_value", "distance", "excess_distance", "label", "row_count", "columns", "direction", "batches", "row_scores")
    DRIFT_DETECTED_FIELD_NUMBER: _ClassVar[int]
    P_VALUE_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    EXCESS_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ROW_COUNT_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    ROW_SCORES_FIELD_NUMBER: _ClassVar[int]
    drift_detected: bool
    p_value: float
    distance: float
    excess_distance: float
    label: str
    row_count: int
    columns: _containers.RepeatedCompositeFieldContainer[ColumnDrift]
    direction: DriftDirection
    batches: _containers.RepeatedCompositeFieldContainer[BatchDrift]
    row_scores: _data_pb2.Array
    def __init__(self, drift_detected: _Optional[bool] = ..., p_value: _Optional[float] = ..., distance: _Optional[float] = ..., excess_distance: _Optional[float] = ..., label: _Optional[str] = ..., row_count: _Optional[int] = ..., columns: _Optional[_Iterable[_Union[ColumnDrift, _Mapping]]] = ..., direction: _Optional[_Union[DriftDirection, _Mapping]] = ..., batches: _Optional[_Iterable[_Union[BatchDrift, _Mapping]]] = ..., row_scores: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class DetectDriftReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: DetectDriftResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[DetectDriftResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...
