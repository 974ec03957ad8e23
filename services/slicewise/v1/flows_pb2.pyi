from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from slicewise.v1 import statistics_pb2 as _statistics_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MeasureOrDistribution(_message.Message):
    __slots__ = ("points", "weights", "distribution", "names")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    points: _data_pb2.Array
    weights: _data_pb2.Array
    distribution: _statistics_pb2.Distribution
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., distribution: _Optional[_Union[_statistics_pb2.Distribution, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class Term(_message.Message):
    __slots__ = ("kind", "weight", "target", "distribution", "attraction", "repulsion", "unbalanced")
    KIND_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    ATTRACTION_FIELD_NUMBER: _ClassVar[int]
    REPULSION_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    kind: str
    weight: float
    target: MeasureOrDistribution
    distribution: _statistics_pb2.Distribution
    attraction: float
    repulsion: float
    unbalanced: _data_pb2.Unbalanced
    def __init__(self, kind: _Optional[str] = ..., weight: _Optional[float] = ..., target: _Optional[_Union[MeasureOrDistribution, _Mapping]] = ..., distribution: _Optional[_Union[_statistics_pb2.Distribution, _Mapping]] = ..., attraction: _Optional[float] = ..., repulsion: _Optional[float] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ...) -> None: ...

class Grid(_message.Message):
    __slots__ = ("bounds", "resolution")
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    RESOLUTION_FIELD_NUMBER: _ClassVar[int]
    bounds: _data_pb2.Array
    resolution: _data_pb2.Array
    def __init__(self, bounds: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., resolution: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class FlowRequest(_message.Message):
    __slots__ = ("initial", "functional", "scheme", "parameterization", "steps", "step_size", "n_points", "grid", "snapshot_every", "tolerance", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "wait_seconds", "idempotency_key", "max_reply_bytes")
    INITIAL_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONAL_FIELD_NUMBER: _ClassVar[int]
    SCHEME_FIELD_NUMBER: _ClassVar[int]
    PARAMETERIZATION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    STEP_SIZE_FIELD_NUMBER: _ClassVar[int]
    N_POINTS_FIELD_NUMBER: _ClassVar[int]
    GRID_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_EVERY_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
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
    initial: MeasureOrDistribution
    functional: _containers.RepeatedCompositeFieldContainer[Term]
    scheme: str
    parameterization: str
    steps: int
    step_size: float
    n_points: int
    grid: Grid
    snapshot_every: int
    tolerance: float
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
    def __init__(self, initial: _Optional[_Union[MeasureOrDistribution, _Mapping]] = ..., functional: _Optional[_Iterable[_Union[Term, _Mapping]]] = ..., scheme: _Optional[str] = ..., parameterization: _Optional[str] = ..., steps: _Optional[int] = ..., step_size: _Optional[float] = ..., n_points: _Optional[int] = ..., grid: _Optional[_Union[Grid, _Mapping]] = ..., snapshot_every: _Optional[int] = ..., tolerance: _Optional[float] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class FlowResult(_message.Message):
    __slots__ = ("points", "weights", "values", "snapshots", "model", "names")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    points: _data_pb2.Array
    weights: _data_pb2.Array
    values: _data_pb2.Array
    snapshots: _containers.RepeatedCompositeFieldContainer[Snapshot]
    model: str
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., snapshots: _Optional[_Iterable[_Union[Snapshot, _Mapping]]] = ..., model: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class FlowReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: FlowResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[FlowResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("step", "value", "points", "weights")
    STEP_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    step: int
    value: float
    points: _data_pb2.Array
    weights: _data_pb2.Array
    def __init__(self, step: _Optional[int] = ..., value: _Optional[float] = ..., points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class SnapshotRequest(_message.Message):
    __slots__ = ("id", "step")
    ID_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    id: str
    step: int
    def __init__(self, id: _Optional[str] = ..., step: _Optional[int] = ...) -> None: ...

class SnapshotList(_message.Message):
    __slots__ = ("steps", "values")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedScalarFieldContainer[int]
    values: _data_pb2.Array
    def __init__(self, steps: _Optional[_Iterable[int]] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...
