from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import flows_pb2 as _flows_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from slicewise.v1 import statistics_pb2 as _statistics_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Gaussian(_message.Message):
    __slots__ = ("mean", "covariance")
    MEAN_FIELD_NUMBER: _ClassVar[int]
    COVARIANCE_FIELD_NUMBER: _ClassVar[int]
    mean: _data_pb2.Array
    covariance: _data_pb2.Array
    def __init__(self, mean: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., covariance: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class Distributions(_message.Message):
    __slots__ = ("points", "weights", "means", "covariances")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    MEANS_FIELD_NUMBER: _ClassVar[int]
    COVARIANCES_FIELD_NUMBER: _ClassVar[int]
    points: _data_pb2.Array
    weights: _data_pb2.Array
    means: _data_pb2.Array
    covariances: _data_pb2.Array
    def __init__(self, points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., means: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., covariances: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class BusemannRequest(_message.Message):
    __slots__ = ("measures", "gaussians", "origin", "through", "projections", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MEASURES_FIELD_NUMBER: _ClassVar[int]
    GAUSSIANS_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    measures: _data_pb2.Measures
    gaussians: _containers.RepeatedCompositeFieldContainer[Gaussian]
    origin: _flows_pb2.MeasureOrDistribution
    through: _flows_pb2.MeasureOrDistribution
    projections: bool
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, measures: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., gaussians: _Optional[_Iterable[_Union[Gaussian, _Mapping]]] = ..., origin: _Optional[_Union[_flows_pb2.MeasureOrDistribution, _Mapping]] = ..., through: _Optional[_Union[_flows_pb2.MeasureOrDistribution, _Mapping]] = ..., projections: _Optional[bool] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class BusemannResult(_message.Message):
    __slots__ = ("values", "is_ray", "reason", "range", "speed", "times", "projections", "x_labels")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    IS_RAY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    SPEED_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    values: _data_pb2.Array
    is_ray: bool
    reason: str
    range: _containers.RepeatedScalarFieldContainer[float]
    speed: float
    times: _data_pb2.Array
    projections: Distributions
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., is_ray: _Optional[bool] = ..., reason: _Optional[str] = ..., range: _Optional[_Iterable[float]] = ..., speed: _Optional[float] = ..., times: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., projections: _Optional[_Union[Distributions, _Mapping]] = ..., x_labels: _Optional[_Iterable[str]] = ...) -> None: ...

class BusemannReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: BusemannResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[BusemannResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class PrincipalComponent(_message.Message):
    __slots__ = ("direction", "range", "times", "distributions")
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    direction: _data_pb2.Array
    range: _containers.RepeatedScalarFieldContainer[float]
    times: _data_pb2.Array
    distributions: Distributions
    def __init__(self, direction: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., range: _Optional[_Iterable[float]] = ..., times: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., distributions: _Optional[_Union[Distributions, _Mapping]] = ...) -> None: ...

class PcaRequest(_message.Message):
    __slots__ = ("measures", "gaussians", "n_components", "method", "n_quantiles", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MEASURES_FIELD_NUMBER: _ClassVar[int]
    GAUSSIANS_FIELD_NUMBER: _ClassVar[int]
    N_COMPONENTS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    N_QUANTILES_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    measures: _data_pb2.Measures
    gaussians: _containers.RepeatedCompositeFieldContainer[Gaussian]
    n_components: int
    method: str
    n_quantiles: int
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, measures: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., gaussians: _Optional[_Iterable[_Union[Gaussian, _Mapping]]] = ..., n_components: _Optional[int] = ..., method: _Optional[str] = ..., n_quantiles: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class PcaResult(_message.Message):
    __slots__ = ("scores", "explained_variance", "explained_variance_ratio", "components", "model", "x_labels")
    SCORES_FIELD_NUMBER: _ClassVar[int]
    EXPLAINED_VARIANCE_FIELD_NUMBER: _ClassVar[int]
    EXPLAINED_VARIANCE_RATIO_FIELD_NUMBER: _ClassVar[int]
    COMPONENTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    scores: _data_pb2.Array
    explained_variance: _data_pb2.Array
    explained_variance_ratio: _data_pb2.Array
    components: _containers.RepeatedCompositeFieldContainer[PrincipalComponent]
    model: str
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, scores: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., explained_variance: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., explained_variance_ratio: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., components: _Optional[_Iterable[_Union[PrincipalComponent, _Mapping]]] = ..., model: _Optional[str] = ..., x_labels: _Optional[_Iterable[str]] = ...) -> None: ...

class PcaReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: PcaResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[PcaResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("points", "weights", "distribution", "names", "faces")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    FACES_FIELD_NUMBER: _ClassVar[int]
    points: _data_pb2.Array
    weights: _data_pb2.Array
    distribution: _statistics_pb2.Distribution
    names: _containers.RepeatedScalarFieldContainer[str]
    faces: _data_pb2.Array
    def __init__(self, points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., distribution: _Optional[_Union[_statistics_pb2.Distribution, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ..., faces: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class MatchRequest(_message.Message):
    __slots__ = ("x", "y", "method", "coupling", "subspace_dimension", "x_subspace", "y_subspace", "degeneracy", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    COUPLING_FIELD_NUMBER: _ClassVar[int]
    SUBSPACE_DIMENSION_FIELD_NUMBER: _ClassVar[int]
    X_SUBSPACE_FIELD_NUMBER: _ClassVar[int]
    Y_SUBSPACE_FIELD_NUMBER: _ClassVar[int]
    DEGENERACY_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    x: Shape
    y: Shape
    method: str
    coupling: str
    subspace_dimension: int
    x_subspace: _data_pb2.Array
    y_subspace: _data_pb2.Array
    degeneracy: float
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, x: _Optional[_Union[Shape, _Mapping]] = ..., y: _Optional[_Union[Shape, _Mapping]] = ..., method: _Optional[str] = ..., coupling: _Optional[str] = ..., subspace_dimension: _Optional[int] = ..., x_subspace: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., y_subspace: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., degeneracy: _Optional[float] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class MatchResult(_message.Message):
    __slots__ = ("cost", "rows", "columns", "mass", "cross_covariance", "matrix", "offset")
    COST_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    MASS_FIELD_NUMBER: _ClassVar[int]
    CROSS_COVARIANCE_FIELD_NUMBER: _ClassVar[int]
    MATRIX_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    cost: float
    rows: _data_pb2.Array
    columns: _data_pb2.Array
    mass: _data_pb2.Array
    cross_covariance: _data_pb2.Array
    matrix: _data_pb2.Array
    offset: _data_pb2.Array
    def __init__(self, cost: _Optional[float] = ..., rows: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., columns: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., mass: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., cross_covariance: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., matrix: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., offset: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class MatchReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: MatchResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[MatchResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...
