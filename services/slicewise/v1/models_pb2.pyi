import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from slicewise.v1 import shapes_pb2 as _shapes_pb2
from slicewise.v1 import statistics_pb2 as _statistics_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Model(_message.Message):
    __slots__ = ("id", "created_at", "job", "operation", "actions", "name")
    ID_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    id: str
    created_at: _timestamp_pb2.Timestamp
    job: str
    operation: str
    actions: _containers.RepeatedScalarFieldContainer[str]
    name: str
    def __init__(self, id: _Optional[str] = ..., created_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., job: _Optional[str] = ..., operation: _Optional[str] = ..., actions: _Optional[_Iterable[str]] = ..., name: _Optional[str] = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ModelList(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ...) -> None: ...

class ModelSampleRequest(_message.Message):
    __slots__ = ("model", "n", "seed", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    model: str
    n: int
    seed: int
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, model: _Optional[str] = ..., n: _Optional[int] = ..., seed: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ModelSampleReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: _statistics_pb2.SampleResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class ModelLogDensityRequest(_message.Message):
    __slots__ = ("model", "x", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    model: str
    x: _data_pb2.Array
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, model: _Optional[str] = ..., x: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ModelLogDensityResult(_message.Message):
    __slots__ = ("log_density",)
    LOG_DENSITY_FIELD_NUMBER: _ClassVar[int]
    log_density: _data_pb2.Array
    def __init__(self, log_density: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class ModelLogDensityReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: ModelLogDensityResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[ModelLogDensityResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class ModelEncodeRequest(_message.Message):
    __slots__ = ("model", "x", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    model: str
    x: _data_pb2.Array
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, model: _Optional[str] = ..., x: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ModelEncodeReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: _statistics_pb2.SampleResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class ModelDecodeRequest(_message.Message):
    __slots__ = ("model", "x", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    model: str
    x: _data_pb2.Array
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, model: _Optional[str] = ..., x: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ModelDecodeReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: _statistics_pb2.SampleResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class ModelTransformRequest(_message.Message):
    __slots__ = ("model", "x", "gaussians", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    GAUSSIANS_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    model: str
    x: _data_pb2.Measures
    gaussians: _containers.RepeatedCompositeFieldContainer[_shapes_pb2.Gaussian]
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, model: _Optional[str] = ..., x: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., gaussians: _Optional[_Iterable[_Union[_shapes_pb2.Gaussian, _Mapping]]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ModelTransformReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: _statistics_pb2.SampleResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class ModelPredictRequest(_message.Message):
    __slots__ = ("model", "x", "more_x", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    MORE_X_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    model: str
    x: _data_pb2.Measures
    more_x: _containers.RepeatedCompositeFieldContainer[_data_pb2.Measures]
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, model: _Optional[str] = ..., x: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., more_x: _Optional[_Iterable[_Union[_data_pb2.Measures, _Mapping]]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ModelPredictResult(_message.Message):
    __slots__ = ("predictions", "x_labels")
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    predictions: _data_pb2.Values
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, predictions: _Optional[_Union[_data_pb2.Values, _Mapping]] = ..., x_labels: _Optional[_Iterable[str]] = ...) -> None: ...

class ModelPredictReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: ModelPredictResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[ModelPredictResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...
