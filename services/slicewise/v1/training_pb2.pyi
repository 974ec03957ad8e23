from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AdaptRequest(_message.Message):
    __slots__ = ("source", "target", "method", "recenter", "steps", "space", "n_projections", "seed", "sampling", "wait_seconds", "idempotency_key", "max_reply_bytes")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    RECENTER_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    source: _data_pb2.Measure
    target: _data_pb2.Measure
    method: str
    recenter: bool
    steps: int
    space: _data_pb2.Space
    n_projections: int
    seed: int
    sampling: str
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, source: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., target: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., method: _Optional[str] = ..., recenter: _Optional[bool] = ..., steps: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class AdaptResult(_message.Message):
    __slots__ = ("points", "model", "values", "names")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    points: _data_pb2.Array
    model: str
    values: _data_pb2.Array
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., model: _Optional[str] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class AdaptReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: AdaptResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[AdaptResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class RegressRequest(_message.Message):
    __slots__ = ("x", "targets", "more_x", "task", "regularization", "n_quantiles", "space", "n_projections", "seed", "sampling", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    MORE_X_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    N_QUANTILES_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measures
    targets: _data_pb2.Values
    more_x: _containers.RepeatedCompositeFieldContainer[_data_pb2.Measures]
    task: str
    regularization: float
    n_quantiles: int
    space: _data_pb2.Space
    n_projections: int
    seed: int
    sampling: str
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., targets: _Optional[_Union[_data_pb2.Values, _Mapping]] = ..., more_x: _Optional[_Iterable[_Union[_data_pb2.Measures, _Mapping]]] = ..., task: _Optional[str] = ..., regularization: _Optional[float] = ..., n_quantiles: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class RegressResult(_message.Message):
    __slots__ = ("model", "score", "predictions", "regularization", "bandwidths", "values", "x_labels")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    BANDWIDTHS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    model: str
    score: float
    predictions: _data_pb2.Values
    regularization: float
    bandwidths: _data_pb2.Array
    values: _data_pb2.Array
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model: _Optional[str] = ..., score: _Optional[float] = ..., predictions: _Optional[_Union[_data_pb2.Values, _Mapping]] = ..., regularization: _Optional[float] = ..., bandwidths: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., x_labels: _Optional[_Iterable[str]] = ...) -> None: ...

class RegressReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: RegressResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[RegressResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class DensityRequest(_message.Message):
    __slots__ = ("x", "sliced_steps", "n_layers", "space", "steps", "batch_size", "learning_rate", "validation", "seed", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    SLICED_STEPS_FIELD_NUMBER: _ClassVar[int]
    N_LAYERS_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measure
    sliced_steps: int
    n_layers: int
    space: _data_pb2.Space
    steps: int
    batch_size: int
    learning_rate: float
    validation: float
    seed: int
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., sliced_steps: _Optional[int] = ..., n_layers: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., steps: _Optional[int] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., seed: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class DensityResult(_message.Message):
    __slots__ = ("model", "nll", "sliced_nll", "values")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    NLL_FIELD_NUMBER: _ClassVar[int]
    SLICED_NLL_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    model: str
    nll: float
    sliced_nll: float
    values: _data_pb2.Array
    def __init__(self, model: _Optional[str] = ..., nll: _Optional[float] = ..., sliced_nll: _Optional[float] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class DensityReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: DensityResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[DensityResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class AutoencoderRequest(_message.Message):
    __slots__ = ("x", "latent_dim", "latent_space", "hidden", "prior_weight", "steps", "batch_size", "learning_rate", "validation", "seed", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    LATENT_DIM_FIELD_NUMBER: _ClassVar[int]
    LATENT_SPACE_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    PRIOR_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measure
    latent_dim: int
    latent_space: str
    hidden: _containers.RepeatedScalarFieldContainer[int]
    prior_weight: float
    steps: int
    batch_size: int
    learning_rate: float
    validation: float
    seed: int
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., latent_dim: _Optional[int] = ..., latent_space: _Optional[str] = ..., hidden: _Optional[_Iterable[int]] = ..., prior_weight: _Optional[float] = ..., steps: _Optional[int] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., seed: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class AutoencoderResult(_message.Message):
    __slots__ = ("model", "reconstruction_error", "prior_distance", "values")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    RECONSTRUCTION_ERROR_FIELD_NUMBER: _ClassVar[int]
    PRIOR_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    model: str
    reconstruction_error: float
    prior_distance: float
    values: _data_pb2.Array
    def __init__(self, model: _Optional[str] = ..., reconstruction_error: _Optional[float] = ..., prior_distance: _Optional[float] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class AutoencoderReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: AutoencoderResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[AutoencoderResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class PrototypesRequest(_message.Message):
    __slots__ = ("x", "labels", "dimension", "regularizer", "regularizer_weight", "hidden", "steps", "batch_size", "learning_rate", "validation", "seed", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    DIMENSION_FIELD_NUMBER: _ClassVar[int]
    REGULARIZER_FIELD_NUMBER: _ClassVar[int]
    REGULARIZER_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: _data_pb2.Measure
    labels: _data_pb2.Values
    dimension: int
    regularizer: str
    regularizer_weight: float
    hidden: _containers.RepeatedScalarFieldContainer[int]
    steps: int
    batch_size: int
    learning_rate: float
    validation: float
    seed: int
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., labels: _Optional[_Union[_data_pb2.Values, _Mapping]] = ..., dimension: _Optional[int] = ..., regularizer: _Optional[str] = ..., regularizer_weight: _Optional[float] = ..., hidden: _Optional[_Iterable[int]] = ..., steps: _Optional[int] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., seed: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class PrototypesResult(_message.Message):
    __slots__ = ("model", "accuracy", "values")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    model: str
    accuracy: float
    values: _data_pb2.Array
    def __init__(self, model: _Optional[str] = ..., accuracy: _Optional[float] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class PrototypesReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: PrototypesResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[PrototypesResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...
