from google.protobuf import struct_pb2 as _struct_pb2
from slicewise.v1 import collections_pb2 as _collections_pb2
from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SearchRequest(_message.Message):
    __slots__ = ("collection", "queries", "k", "rerank", "candidates", "weighting", "matches", "include_text", "filter", "unbalanced", "wait_seconds", "idempotency_key", "max_reply_bytes")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    RERANK_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTING_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_TEXT_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    queries: _containers.RepeatedCompositeFieldContainer[_collections_pb2.Document]
    k: int
    rerank: str
    candidates: int
    weighting: str
    matches: bool
    include_text: bool
    filter: _struct_pb2.Struct
    unbalanced: _data_pb2.Unbalanced
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, collection: _Optional[str] = ..., queries: _Optional[_Iterable[_Union[_collections_pb2.Document, _Mapping]]] = ..., k: _Optional[int] = ..., rerank: _Optional[str] = ..., candidates: _Optional[int] = ..., weighting: _Optional[str] = ..., matches: _Optional[bool] = ..., include_text: _Optional[bool] = ..., filter: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class Match(_message.Message):
    __slots__ = ("query_word", "word", "mass", "distance")
    QUERY_WORD_FIELD_NUMBER: _ClassVar[int]
    WORD_FIELD_NUMBER: _ClassVar[int]
    MASS_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    query_word: str
    word: str
    mass: float
    distance: float
    def __init__(self, query_word: _Optional[str] = ..., word: _Optional[str] = ..., mass: _Optional[float] = ..., distance: _Optional[float] = ...) -> None: ...

class Hit(_message.Message):
    __slots__ = ("id", "distance", "label", "matches", "score", "text", "metadata")
    ID_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    id: str
    distance: float
    label: str
    matches: _containers.RepeatedCompositeFieldContainer[Match]
    score: float
    text: str
    metadata: _struct_pb2.Struct
    def __init__(self, id: _Optional[str] = ..., distance: _Optional[float] = ..., label: _Optional[str] = ..., matches: _Optional[_Iterable[_Union[Match, _Mapping]]] = ..., score: _Optional[float] = ..., text: _Optional[str] = ..., metadata: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ...) -> None: ...

class Hits(_message.Message):
    __slots__ = ("hits",)
    HITS_FIELD_NUMBER: _ClassVar[int]
    hits: _containers.RepeatedCompositeFieldContainer[Hit]
    def __init__(self, hits: _Optional[_Iterable[_Union[Hit, _Mapping]]] = ...) -> None: ...

class SearchResult(_message.Message):
    __slots__ = ("results", "skipped", "warnings", "rho", "converged")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[Hits]
    skipped: _containers.RepeatedScalarFieldContainer[int]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    rho: _containers.RepeatedScalarFieldContainer[float]
    converged: bool
    def __init__(self, results: _Optional[_Iterable[_Union[Hits, _Mapping]]] = ..., skipped: _Optional[_Iterable[int]] = ..., warnings: _Optional[_Iterable[str]] = ..., rho: _Optional[_Iterable[float]] = ..., converged: _Optional[bool] = ...) -> None: ...

class SearchReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: SearchResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[SearchResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class ClassifyRequest(_message.Message):
    __slots__ = ("collection", "queries", "k", "rerank", "candidates", "weighting", "unbalanced", "vote", "filter", "wait_seconds", "idempotency_key", "max_reply_bytes")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    RERANK_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTING_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    VOTE_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    queries: _containers.RepeatedCompositeFieldContainer[_collections_pb2.Document]
    k: int
    rerank: str
    candidates: int
    weighting: str
    unbalanced: _data_pb2.Unbalanced
    vote: str
    filter: _struct_pb2.Struct
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, collection: _Optional[str] = ..., queries: _Optional[_Iterable[_Union[_collections_pb2.Document, _Mapping]]] = ..., k: _Optional[int] = ..., rerank: _Optional[str] = ..., candidates: _Optional[int] = ..., weighting: _Optional[str] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ..., vote: _Optional[str] = ..., filter: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class ClassifyResult(_message.Message):
    __slots__ = ("labels", "confidences", "k", "skipped", "warnings", "rho", "converged")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCES_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.RepeatedScalarFieldContainer[str]
    confidences: _containers.RepeatedScalarFieldContainer[float]
    k: int
    skipped: _containers.RepeatedScalarFieldContainer[int]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    rho: _containers.RepeatedScalarFieldContainer[float]
    converged: bool
    def __init__(self, labels: _Optional[_Iterable[str]] = ..., confidences: _Optional[_Iterable[float]] = ..., k: _Optional[int] = ..., skipped: _Optional[_Iterable[int]] = ..., warnings: _Optional[_Iterable[str]] = ..., rho: _Optional[_Iterable[float]] = ..., converged: _Optional[bool] = ...) -> None: ...

class ClassifyReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: ClassifyResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[ClassifyResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class EvaluateRequest(_message.Message):
    __slots__ = ("collection", "documents", "k", "rerank", "candidates", "weighting", "unbalanced", "vote", "filter", "sample", "wait_seconds", "idempotency_key", "max_reply_bytes")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    RERANK_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTING_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    VOTE_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    documents: _containers.RepeatedCompositeFieldContainer[_collections_pb2.Document]
    k: int
    rerank: str
    candidates: int
    weighting: str
    unbalanced: _data_pb2.Unbalanced
    vote: str
    filter: _struct_pb2.Struct
    sample: int
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, collection: _Optional[str] = ..., documents: _Optional[_Iterable[_Union[_collections_pb2.Document, _Mapping]]] = ..., k: _Optional[int] = ..., rerank: _Optional[str] = ..., candidates: _Optional[int] = ..., weighting: _Optional[str] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ..., vote: _Optional[str] = ..., filter: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., sample: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class Mistake(_message.Message):
    __slots__ = ("id", "label", "predicted")
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PREDICTED_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    predicted: str
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., predicted: _Optional[str] = ...) -> None: ...

class EvaluateResult(_message.Message):
    __slots__ = ("accuracy", "k", "n_documents", "ks", "accuracies", "mistakes", "rho", "converged")
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    N_DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    KS_FIELD_NUMBER: _ClassVar[int]
    ACCURACIES_FIELD_NUMBER: _ClassVar[int]
    MISTAKES_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    accuracy: float
    k: int
    n_documents: int
    ks: _containers.RepeatedScalarFieldContainer[int]
    accuracies: _containers.RepeatedScalarFieldContainer[float]
    mistakes: _containers.RepeatedCompositeFieldContainer[Mistake]
    rho: _containers.RepeatedScalarFieldContainer[float]
    converged: bool
    def __init__(self, accuracy: _Optional[float] = ..., k: _Optional[int] = ..., n_documents: _Optional[int] = ..., ks: _Optional[_Iterable[int]] = ..., accuracies: _Optional[_Iterable[float]] = ..., mistakes: _Optional[_Iterable[_Union[Mistake, _Mapping]]] = ..., rho: _Optional[_Iterable[float]] = ..., converged: _Optional[bool] = ...) -> None: ...

class EvaluateReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: EvaluateResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[EvaluateResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class CollectionMatrixRequest(_message.Message):
    __slots__ = ("collection", "method", "weighting", "unbalanced", "wait_seconds", "idempotency_key", "max_reply_bytes")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    WEIGHTING_FIELD_NUMBER: _ClassVar[int]
    UNBALANCED_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    method: str
    weighting: str
    unbalanced: _data_pb2.Unbalanced
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, collection: _Optional[str] = ..., method: _Optional[str] = ..., weighting: _Optional[str] = ..., unbalanced: _Optional[_Union[_data_pb2.Unbalanced, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class CollectionMatrixResult(_message.Message):
    __slots__ = ("ids", "distances", "rho", "converged")
    IDS_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    RHO_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    distances: _data_pb2.Array
    rho: _containers.RepeatedScalarFieldContainer[float]
    converged: bool
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., distances: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., rho: _Optional[_Iterable[float]] = ..., converged: _Optional[bool] = ...) -> None: ...

class CollectionMatrixReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: CollectionMatrixResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[CollectionMatrixResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...
