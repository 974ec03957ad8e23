from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import distances_pb2 as _distances_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ProjectRequest(_message.Message):
    __slots__ = ("x", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measure
    space: _data_pb2.Space
    p: float
    n_projections: int
    seed: int
    sampling: str
    directions: _data_pb2.Array
    precision: str
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ProjectResult(_message.Message):
    __slots__ = ("coordinates", "directions")
    COORDINATES_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    coordinates: _data_pb2.Array
    directions: _data_pb2.Array
    def __init__(self, coordinates: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class ProjectReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: ProjectResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[ProjectResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class EmbedRequest(_message.Message):
    __slots__ = ("x", "n_quantiles", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    N_QUANTILES_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measures
    n_quantiles: int
    space: _data_pb2.Space
    p: float
    n_projections: int
    seed: int
    sampling: str
    directions: _data_pb2.Array
    precision: str
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., n_quantiles: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class EmbedResult(_message.Message):
    __slots__ = ("features", "x_labels")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    features: _data_pb2.Array
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, features: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., x_labels: _Optional[_Iterable[str]] = ...) -> None: ...

class EmbedReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: EmbedResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[EmbedResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class KernelRequest(_message.Message):
    __slots__ = ("x", "y", "bandwidth", "n_quantiles", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "standardize", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    BANDWIDTH_FIELD_NUMBER: _ClassVar[int]
    N_QUANTILES_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measures
    y: _data_pb2.Measures
    bandwidth: float
    n_quantiles: int
    space: _data_pb2.Space
    p: float
    n_projections: int
    seed: int
    sampling: str
    directions: _data_pb2.Array
    precision: str
    standardize: bool
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., y: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., bandwidth: _Optional[float] = ..., n_quantiles: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class KernelResult(_message.Message):
    __slots__ = ("kernel", "bandwidth", "standardization", "x_labels", "y_labels")
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    BANDWIDTH_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZATION_FIELD_NUMBER: _ClassVar[int]
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    Y_LABELS_FIELD_NUMBER: _ClassVar[int]
    kernel: _data_pb2.Array
    bandwidth: float
    standardization: _distances_pb2.Standardization
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    y_labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, kernel: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., bandwidth: _Optional[float] = ..., standardization: _Optional[_Union[_distances_pb2.Standardization, _Mapping]] = ..., x_labels: _Optional[_Iterable[str]] = ..., y_labels: _Optional[_Iterable[str]] = ...) -> None: ...

class KernelReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: KernelResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[KernelResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...
