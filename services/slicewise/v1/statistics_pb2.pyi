from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TwoSampleTestRequest(_message.Message):
    __slots__ = ("x", "y", "n_permutations", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "standardize", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    N_PERMUTATIONS_FIELD_NUMBER: _ClassVar[int]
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
    x: _data_pb2.Measure
    y: _data_pb2.Measure
    n_permutations: int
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
    def __init__(self, x: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., y: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., n_permutations: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class TwoSampleTestResult(_message.Message):
    __slots__ = ("statistic", "p_value", "n_permutations")
    STATISTIC_FIELD_NUMBER: _ClassVar[int]
    P_VALUE_FIELD_NUMBER: _ClassVar[int]
    N_PERMUTATIONS_FIELD_NUMBER: _ClassVar[int]
    statistic: float
    p_value: float
    n_permutations: int
    def __init__(self, statistic: _Optional[float] = ..., p_value: _Optional[float] = ..., n_permutations: _Optional[int] = ...) -> None: ...

class TwoSampleTestReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: TwoSampleTestResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[TwoSampleTestResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class Distribution(_message.Message):
    __slots__ = ("kind", "mean", "covariance", "low", "high", "dimension", "concentration", "scale", "degrees_of_freedom", "components", "weights", "features", "labels", "intercept")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    COVARIANCE_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    DIMENSION_FIELD_NUMBER: _ClassVar[int]
    CONCENTRATION_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    DEGREES_OF_FREEDOM_FIELD_NUMBER: _ClassVar[int]
    COMPONENTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    INTERCEPT_FIELD_NUMBER: _ClassVar[int]
    kind: str
    mean: _data_pb2.Array
    covariance: _data_pb2.Array
    low: _data_pb2.Array
    high: _data_pb2.Array
    dimension: int
    concentration: float
    scale: _data_pb2.Array
    degrees_of_freedom: float
    components: _containers.RepeatedCompositeFieldContainer[Component]
    weights: _data_pb2.Array
    features: _data_pb2.Array
    labels: _data_pb2.Array
    intercept: bool
    def __init__(self, kind: _Optional[str] = ..., mean: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., covariance: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., low: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., high: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., dimension: _Optional[int] = ..., concentration: _Optional[float] = ..., scale: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., degrees_of_freedom: _Optional[float] = ..., components: _Optional[_Iterable[_Union[Component, _Mapping]]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., features: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., labels: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., intercept: _Optional[bool] = ...) -> None: ...

class Component(_message.Message):
    __slots__ = ("kind", "mean", "covariance", "low", "high", "dimension", "concentration", "scale", "degrees_of_freedom")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    COVARIANCE_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    DIMENSION_FIELD_NUMBER: _ClassVar[int]
    CONCENTRATION_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    DEGREES_OF_FREEDOM_FIELD_NUMBER: _ClassVar[int]
    kind: str
    mean: _data_pb2.Array
    covariance: _data_pb2.Array
    low: _data_pb2.Array
    high: _data_pb2.Array
    dimension: int
    concentration: float
    scale: _data_pb2.Array
    degrees_of_freedom: float
    def __init__(self, kind: _Optional[str] = ..., mean: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., covariance: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., low: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., high: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., dimension: _Optional[int] = ..., concentration: _Optional[float] = ..., scale: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., degrees_of_freedom: _Optional[float] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("distribution", "n", "space", "seed", "precision", "wait_seconds", "idempotency_key", "max_reply_bytes")
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    distribution: Distribution
    n: int
    space: _data_pb2.Space
    seed: int
    precision: str
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, distribution: _Optional[_Union[Distribution, _Mapping]] = ..., n: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., seed: _Optional[int] = ..., precision: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class SampleResult(_message.Message):
    __slots__ = ("points", "names")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    points: _data_pb2.Array
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class SampleReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: SampleResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[SampleResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...
