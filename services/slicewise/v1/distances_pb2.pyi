from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DistanceRequest(_message.Message):
    __slots__ = ("x", "y", "gradients", "aggregate", "space", "p", "method", "n_projections", "seed", "sampling", "directions", "precision", "standardize", "tolerance", "max_projections", "unbalanced", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZE_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    MAX_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measure
    y: _data_pb2.Measure
    gradients: _containers.RepeatedScalarFieldContainer[str]
    aggregate: str
    space: _data_pb2.Space
    p: float
    method: str
    n_projections: int
    seed: int
    sampling: str
    directions: _data_pb2.Array
    precision: str
    standardize: bool
    tolerance: float
    max_projections: int
    unbalanced: _data_pb2.Unbalanced
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., y: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., gradients: _Optional[_Iterable[str]] = ..., aggregate: _Optional[str] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., method: _Optional[str] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., tolerance: _Optional[float] = ..., max_projections: _Optional[int] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class DistanceResult(_message.Message):
    __slots__ = ("distance", "cost", "standard_error", "interval", "gradients", "direction", "x_weights", "y_weights", "lower_bound", "n_projections", "converged", "standardization", "gap", "iterations", "rho")
    class GradientsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _data_pb2.Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    STANDARD_ERROR_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    X_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    Y_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    LOWER_BOUND_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZATION_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    distance: float
    cost: float
    standard_error: float
    interval: _containers.RepeatedScalarFieldContainer[float]
    gradients: _containers.MessageMap[str, _data_pb2.Array]
    direction: _data_pb2.Array
    x_weights: _data_pb2.Array
    y_weights: _data_pb2.Array
    lower_bound: float
    n_projections: int
    converged: bool
    standardization: Standardization
    gap: float
    iterations: int
    rho: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, distance: _Optional[float] = ..., cost: _Optional[float] = ..., standard_error: _Optional[float] = ..., interval: _Optional[_Iterable[float]] = ..., gradients: _Optional[_Mapping[str, _data_pb2.Array]] = ..., direction: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., x_weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., y_weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., lower_bound: _Optional[float] = ..., n_projections: _Optional[int] = ..., converged: _Optional[bool] = ..., standardization: _Optional[_Union[Standardization, _Mapping]] = ..., gap: _Optional[float] = ..., iterations: _Optional[int] = ..., rho: _Optional[_Iterable[float]] = ...) -> None: ...

class DistanceReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: DistanceResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[DistanceResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class DistanceMatrixRequest(_message.Message):
    __slots__ = ("x", "y", "intervals", "space", "p", "method", "n_projections", "seed", "sampling", "directions", "precision", "standardize", "tolerance", "max_projections", "unbalanced", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    INTERVALS_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZE_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    MAX_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measures
    y: _data_pb2.Measures
    intervals: bool
    space: _data_pb2.Space
    p: float
    method: str
    n_projections: int
    seed: int
    sampling: str
    directions: _data_pb2.Array
    precision: str
    standardize: bool
    tolerance: float
    max_projections: int
    unbalanced: _data_pb2.Unbalanced
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., y: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., intervals: _Optional[bool] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., method: _Optional[str] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., tolerance: _Optional[float] = ..., max_projections: _Optional[int] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class DistanceMatrixResult(_message.Message):
    __slots__ = ("distances", "standard_errors", "intervals", "x_labels", "y_labels", "lower_bound", "n_projections", "converged", "standardization", "gap", "iterations", "rho")
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    STANDARD_ERRORS_FIELD_NUMBER: _ClassVar[int]
    INTERVALS_FIELD_NUMBER: _ClassVar[int]
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    Y_LABELS_FIELD_NUMBER: _ClassVar[int]
    LOWER_BOUND_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZATION_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    distances: _data_pb2.Array
    standard_errors: _data_pb2.Array
    intervals: _data_pb2.Array
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    y_labels: _containers.RepeatedScalarFieldContainer[str]
    lower_bound: _data_pb2.Array
    n_projections: int
    converged: bool
    standardization: Standardization
    gap: float
    iterations: int
    rho: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, distances: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., standard_errors: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., intervals: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., x_labels: _Optional[_Iterable[str]] = ..., y_labels: _Optional[_Iterable[str]] = ..., lower_bound: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., n_projections: _Optional[int] = ..., converged: _Optional[bool] = ..., standardization: _Optional[_Union[Standardization, _Mapping]] = ..., gap: _Optional[float] = ..., iterations: _Optional[int] = ..., rho: _Optional[_Iterable[float]] = ...) -> None: ...

class DistanceMatrixReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: DistanceMatrixResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[DistanceMatrixResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class ComparePairsRequest(_message.Message):
    __slots__ = ("x", "y", "intervals", "gradients", "aggregate", "space", "p", "method", "n_projections", "seed", "sampling", "directions", "precision", "standardize", "tolerance", "max_projections", "unbalanced", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    INTERVALS_FIELD_NUMBER: _ClassVar[int]
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZE_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    MAX_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measures
    y: _data_pb2.Measures
    intervals: bool
    gradients: _containers.RepeatedScalarFieldContainer[str]
    aggregate: str
    space: _data_pb2.Space
    p: float
    method: str
    n_projections: int
    seed: int
    sampling: str
    directions: _data_pb2.Array
    precision: str
    standardize: bool
    tolerance: float
    max_projections: int
    unbalanced: _data_pb2.Unbalanced
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., y: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., intervals: _Optional[bool] = ..., gradients: _Optional[_Iterable[str]] = ..., aggregate: _Optional[str] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., method: _Optional[str] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., tolerance: _Optional[float] = ..., max_projections: _Optional[int] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ComparePairsResult(_message.Message):
    __slots__ = ("distances", "costs", "standard_errors", "intervals", "gradients", "x_labels", "y_labels", "lower_bound", "n_projections", "converged", "standardization", "gap", "iterations", "rho")
    class GradientsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _data_pb2.Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    COSTS_FIELD_NUMBER: _ClassVar[int]
    STANDARD_ERRORS_FIELD_NUMBER: _ClassVar[int]
    INTERVALS_FIELD_NUMBER: _ClassVar[int]
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    Y_LABELS_FIELD_NUMBER: _ClassVar[int]
    LOWER_BOUND_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZATION_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    distances: _data_pb2.Array
    costs: _data_pb2.Array
    standard_errors: _data_pb2.Array
    intervals: _data_pb2.Array
    gradients: _containers.MessageMap[str, _data_pb2.Array]
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    y_labels: _containers.RepeatedScalarFieldContainer[str]
    lower_bound: _data_pb2.Array
    n_projections: int
    converged: bool
    standardization: Standardization
    gap: float
    iterations: int
    rho: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, distances: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., costs: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., standard_errors: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., intervals: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., gradients: _Optional[_Mapping[str, _data_pb2.Array]] = ..., x_labels: _Optional[_Iterable[str]] = ..., y_labels: _Optional[_Iterable[str]] = ..., lower_bound: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., n_projections: _Optional[int] = ..., converged: _Optional[bool] = ..., standardization: _Optional[_Union[Standardization, _Mapping]] = ..., gap: _Optional[float] = ..., iterations: _Optional[int] = ..., rho: _Optional[_Iterable[float]] = ...) -> None: ...

class ComparePairsReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: ComparePairsResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[ComparePairsResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class Standardization(_message.Message):
    __slots__ = ("mean", "scale")
    MEAN_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    mean: _data_pb2.Array
    scale: _data_pb2.Array
    def __init__(self, mean: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., scale: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...
