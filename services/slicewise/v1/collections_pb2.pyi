import datetime

from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from slicewise.v1 import data_pb2 as _data_pb2
from slicewise.v1 import distances_pb2 as _distances_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Document(_message.Message):
    __slots__ = ("id", "text", "measure", "label", "table", "metadata")
    ID_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    MEASURE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    id: str
    text: str
    measure: _data_pb2.Measure
    label: str
    table: DocumentTable
    metadata: _struct_pb2.Struct
    def __init__(self, id: _Optional[str] = ..., text: _Optional[str] = ..., measure: _Optional[_Union[_data_pb2.Measure, _Mapping]] = ..., label: _Optional[str] = ..., table: _Optional[_Union[DocumentTable, _Mapping]] = ..., metadata: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ...) -> None: ...

class DocumentTable(_message.Message):
    __slots__ = ("dataset", "columns", "group_by", "weights", "without", "histogram_by", "text", "id", "label", "metadata")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    GROUP_BY_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_FIELD_NUMBER: _ClassVar[int]
    HISTOGRAM_BY_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    group_by: str
    weights: str
    without: _containers.RepeatedScalarFieldContainer[str]
    histogram_by: str
    text: str
    id: str
    label: str
    metadata: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, dataset: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., group_by: _Optional[str] = ..., weights: _Optional[str] = ..., without: _Optional[_Iterable[str]] = ..., histogram_by: _Optional[str] = ..., text: _Optional[str] = ..., id: _Optional[str] = ..., label: _Optional[str] = ..., metadata: _Optional[_Iterable[str]] = ...) -> None: ...

class Embeddings(_message.Message):
    __slots__ = ("model", "dataset", "words", "vectors", "sentence_model")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    SENTENCE_MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    dataset: str
    words: _containers.RepeatedScalarFieldContainer[str]
    vectors: _data_pb2.Array
    sentence_model: str
    def __init__(self, model: _Optional[str] = ..., dataset: _Optional[str] = ..., words: _Optional[_Iterable[str]] = ..., vectors: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., sentence_model: _Optional[str] = ...) -> None: ...

class CreateCollectionRequest(_message.Message):
    __slots__ = ("documents", "embeddings", "stop_words", "name", "store_text", "space", "p", "n_projections", "seed", "sampling", "directions", "precision", "standardize", "wait_seconds", "idempotency_key", "max_reply_bytes")
    DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    STOP_WORDS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STORE_TEXT_FIELD_NUMBER: _ClassVar[int]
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
    documents: _containers.RepeatedCompositeFieldContainer[Document]
    embeddings: Embeddings
    stop_words: _containers.RepeatedScalarFieldContainer[str]
    name: str
    store_text: bool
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
    def __init__(self, documents: _Optional[_Iterable[_Union[Document, _Mapping]]] = ..., embeddings: _Optional[_Union[Embeddings, _Mapping]] = ..., stop_words: _Optional[_Iterable[str]] = ..., name: _Optional[str] = ..., store_text: _Optional[bool] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., directions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class CreateCollectionReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: AddDocumentsResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[AddDocumentsResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class AddDocumentsRequest(_message.Message):
    __slots__ = ("collection", "documents", "wait_seconds", "idempotency_key", "max_reply_bytes")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    documents: _containers.RepeatedCompositeFieldContainer[Document]
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, collection: _Optional[str] = ..., documents: _Optional[_Iterable[_Union[Document, _Mapping]]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class AddDocumentsResult(_message.Message):
    __slots__ = ("id", "size", "added", "replaced", "skipped", "standardization")
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ADDED_FIELD_NUMBER: _ClassVar[int]
    REPLACED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZATION_FIELD_NUMBER: _ClassVar[int]
    id: str
    size: int
    added: int
    replaced: int
    skipped: _containers.RepeatedScalarFieldContainer[str]
    standardization: _distances_pb2.Standardization
    def __init__(self, id: _Optional[str] = ..., size: _Optional[int] = ..., added: _Optional[int] = ..., replaced: _Optional[int] = ..., skipped: _Optional[_Iterable[str]] = ..., standardization: _Optional[_Union[_distances_pb2.Standardization, _Mapping]] = ...) -> None: ...

class AddDocumentsReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: AddDocumentsResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[AddDocumentsResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class RemoveDocumentsRequest(_message.Message):
    __slots__ = ("collection", "ids", "wait_seconds", "idempotency_key", "max_reply_bytes")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, collection: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class RemoveDocumentsResult(_message.Message):
    __slots__ = ("id", "size", "removed")
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    id: str
    size: int
    removed: int
    def __init__(self, id: _Optional[str] = ..., size: _Optional[int] = ..., removed: _Optional[int] = ...) -> None: ...

class RemoveDocumentsReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: RemoveDocumentsResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[RemoveDocumentsResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class RefitCollectionRequest(_message.Message):
    __slots__ = ("collection", "wait_seconds", "idempotency_key", "max_reply_bytes")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    wait_seconds: float
    idempotency_key: str
    max_reply_bytes: int
    def __init__(self, collection: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., idempotency_key: _Optional[str] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class RefitResult(_message.Message):
    __slots__ = ("id", "size", "standardization")
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZATION_FIELD_NUMBER: _ClassVar[int]
    id: str
    size: int
    standardization: _distances_pb2.Standardization
    def __init__(self, id: _Optional[str] = ..., size: _Optional[int] = ..., standardization: _Optional[_Union[_distances_pb2.Standardization, _Mapping]] = ...) -> None: ...

class RefitCollectionReply(_message.Message):
    __slots__ = ("result", "job", "job_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    result: RefitResult
    job: _jobs_pb2.Job
    job_id: str
    def __init__(self, result: _Optional[_Union[RefitResult, _Mapping]] = ..., job: _Optional[_Union[_jobs_pb2.Job, _Mapping]] = ..., job_id: _Optional[str] = ...) -> None: ...

class Collection(_message.Message):
    __slots__ = ("id", "created_at", "size", "kind", "model", "space", "p", "n_projections", "seed", "sampling", "precision", "standardize", "columns", "name", "sentence_model", "store_text")
    ID_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    N_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    STANDARDIZE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SENTENCE_MODEL_FIELD_NUMBER: _ClassVar[int]
    STORE_TEXT_FIELD_NUMBER: _ClassVar[int]
    id: str
    created_at: _timestamp_pb2.Timestamp
    size: int
    kind: str
    model: str
    space: _data_pb2.Space
    p: float
    n_projections: int
    seed: int
    sampling: str
    precision: str
    standardize: bool
    columns: _containers.RepeatedScalarFieldContainer[str]
    name: str
    sentence_model: str
    store_text: bool
    def __init__(self, id: _Optional[str] = ..., created_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., size: _Optional[int] = ..., kind: _Optional[str] = ..., model: _Optional[str] = ..., space: _Optional[_Union[_data_pb2.Space, _Mapping]] = ..., p: _Optional[float] = ..., n_projections: _Optional[int] = ..., seed: _Optional[int] = ..., sampling: _Optional[str] = ..., precision: _Optional[str] = ..., standardize: _Optional[bool] = ..., columns: _Optional[_Iterable[str]] = ..., name: _Optional[str] = ..., sentence_model: _Optional[str] = ..., store_text: _Optional[bool] = ...) -> None: ...

class CollectionRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class CollectionList(_message.Message):
    __slots__ = ("collections",)
    COLLECTIONS_FIELD_NUMBER: _ClassVar[int]
    collections: _containers.RepeatedCompositeFieldContainer[Collection]
    def __init__(self, collections: _Optional[_Iterable[_Union[Collection, _Mapping]]] = ...) -> None: ...

class ListDocumentsRequest(_message.Message):
    __slots__ = ("id", "limit", "offset")
    ID_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    id: str
    limit: int
    offset: int
    def __init__(self, id: _Optional[str] = ..., limit: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class GetDocumentRequest(_message.Message):
    __slots__ = ("collection", "id")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    collection: str
    id: str
    def __init__(self, collection: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class StoredDocument(_message.Message):
    __slots__ = ("id", "label", "text", "metadata", "points", "weights")
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    text: str
    metadata: _struct_pb2.Struct
    points: _data_pb2.Array
    weights: _data_pb2.Array
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., text: _Optional[str] = ..., metadata: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., points: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class DocumentInfo(_message.Message):
    __slots__ = ("id", "label", "n_points")
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    N_POINTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    n_points: int
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., n_points: _Optional[int] = ...) -> None: ...

class DocumentList(_message.Message):
    __slots__ = ("documents",)
    DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    documents: _containers.RepeatedCompositeFieldContainer[DocumentInfo]
    def __init__(self, documents: _Optional[_Iterable[_Union[DocumentInfo, _Mapping]]] = ...) -> None: ...
