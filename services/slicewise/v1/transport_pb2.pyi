from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BarycenterRequest(_message.Message):
    __slots__ = ("measures", "weights", "support", "n_points", "steps", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "unbalanced", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MEASURES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SUPPORT_FIELD_NUMBER: _ClassVar[int]
    N_POINTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    measures: _data_pb2.Measures
    weights: _data_pb2.Array
    support: _data_pb2.Array
    n_points: int
    steps: int
    space: _data_pb2.Space
    p: float
    n_projections: int
    seed: int
    sampling: str
    directions: _data_pb2.Array
    precision: str
    unbalanced: _data_pb2.Unbalanced
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, measures: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., support: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., n_points: _Optional[int] = ..., steps: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class BarycenterResult(_message.Message):
    __slots__ = ("points", "weights", "values", "rho", "names")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    points: _data_pb2.Array
    weights: _data_pb2.Array
    values: _data_pb2.Array
    rho: _containers.RepeatedScalarFieldContainer[float]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., rho: _Optional[_Iterable[float]] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class BarycenterReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: BarycenterResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[BarycenterResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class SampleSheet(_message.Message):
    __slots__ = ("dataset", "sample", "group")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    sample: str
    group: str
    def __init__(self, dataset: _Optional[str] = ..., sample: _Optional[str] = ..., group: _Optional[str] = ...) -> None: ...

class CohortRequest(_message.Message):
    __slots__ = ("measures", "groups", "sample_sheet", "n_points", "steps", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "standardize", "wait_seconds", "idempotency_key", "max_reply_bytes")
    MEASURES_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_SHEET_FIELD_NUMBER: _ClassVar[int]
    N_POINTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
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
    measures: _data_pb2.Measures
    groups: _containers.RepeatedScalarFieldContainer[str]
    sample_sheet: SampleSheet
    n_points: int
    steps: int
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
    def __init__(self, measures: _Optional[_Union[_data_pb2.Measures, _Mapping]] = ..., groups: _Optional[_Iterable[str]] = ..., sample_sheet: _Optional[_Union[SampleSheet, _Mapping]] = ..., n_points: _Optional[int] = ..., steps: _Optional[int] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class GroupBarycenter(_message.Message):
    __slots__ = ("group", "size", "points", "weights")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    group: str
    size: int
    points: _data_pb2.Array
    weights: _data_pb2.Array
    def __init__(self, group: _Optional[str] = ..., size: _Optional[int] = ..., points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class CohortResult(_message.Message):
    __slots__ = ("x_labels", "groups", "distances", "order", "coordinates", "explained_variance_ratio", "barycenters", "names")
    X_LABELS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    COORDINATES_FIELD_NUMBER: _ClassVar[int]
    EXPLAINED_VARIANCE_RATIO_FIELD_NUMBER: _ClassVar[int]
    BARYCENTERS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    x_labels: _containers.RepeatedScalarFieldContainer[str]
    groups: _containers.RepeatedScalarFieldContainer[str]
    distances: _data_pb2.Array
    order: _containers.RepeatedScalarFieldContainer[int]
    coordinates: _data_pb2.Array
    explained_variance_ratio: _containers.RepeatedScalarFieldContainer[float]
    barycenters: _containers.RepeatedCompositeFieldContainer[GroupBarycenter]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, x_labels: _Optional[_Iterable[str]] = ..., groups: _Optional[_Iterable[str]] = ..., distances: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., order: _Optional[_Iterable[int]] = ..., coordinates: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., explained_variance_ratio: _Optional[_Iterable[float]] = ..., barycenters: _Optional[_Iterable[_Union[GroupBarycenter, _Mapping]]] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class CohortReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: CohortResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[CohortResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class PlanRequest(_message.Message):
    __slots__ = ("x", "y", "method", "tolerance", "mapped_points", "times", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "standardize", "wait_seconds", "idempotency_key", "max_reply_bytes")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    MAPPED_POINTS_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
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
    method: str
    tolerance: float
    mapped_points: bool
    times: _containers.RepeatedScalarFieldContainer[float]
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
    def __init__(self, x: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., y: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., method: _Optional[str] = ..., tolerance: _Optional[float] = ..., mapped_points: _Optional[bool] = ..., times: _Optional[_Iterable[float]] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class PlanResult(_message.Message):
    __slots__ = ("rows", "columns", "mass", "cost", "distance", "lower_bound", "gap", "converged", "mapped_points", "interpolated_points")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    MASS_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    LOWER_BOUND_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    MAPPED_POINTS_FIELD_NUMBER: _ClassVar[int]
    INTERPOLATED_POINTS_FIELD_NUMBER: _ClassVar[int]
    rows: _data_pb2.Array
    columns: _data_pb2.Array
    mass: _data_pb2.Array
    cost: float
    distance: float
    lower_bound: float
    gap: float
    converged: bool
    mapped_points: _data_pb2.Array
    interpolated_points: _data_pb2.Array
    def __init__(self, rows: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., columns: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., mass: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., cost: _Optional[float] = ..., distance: _Optional[float] = ..., lower_bound: _Optional[float] = ..., gap: _Optional[float] = ..., converged: _Optional[bool] = ..., mapped_points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., interpolated_points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class PlanReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: PlanResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[PlanResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...
