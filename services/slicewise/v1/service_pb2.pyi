from google.protobuf import empty_pb2 as _empty_pb2
from slicewise.v1 import collections_pb2 as _collections_pb2
from slicewise.v1 import datasets_pb2 as _datasets_pb2
from slicewise.v1 import distances_pb2 as _distances_pb2
from slicewise.v1 import drift_pb2 as _drift_pb2
from slicewise.v1 import embedding_pb2 as _embedding_pb2
from slicewise.v1 import flows_pb2 as _flows_pb2
from slicewise.v1 import jobs_pb2 as _jobs_pb2
from slicewise.v1 import models_pb2 as _models_pb2
from slicewise.v1 import search_pb2 as _search_pb2
from slicewise.v1 import shapes_pb2 as _shapes_pb2
from slicewise.v1 import statistics_pb2 as _statistics_pb2
from slicewise.v1 import training_pb2 as _training_pb2
from slicewise.v1 import transport_pb2 as _transport_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListRequest(_message.Message):
    __slots__ = ("limit", "offset")
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    limit: int
    offset: int
    def __init__(self, limit: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("storage_bytes", "max_storage_bytes", "dataset_bytes", "model_bytes", "collection_bytes", "job_bytes", "open_jobs", "max_open_jobs")
    STORAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_STORAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATASET_BYTES_FIELD_NUMBER: _ClassVar[int]
    MODEL_BYTES_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_BYTES_FIELD_NUMBER: _ClassVar[int]
    JOB_BYTES_FIELD_NUMBER: _ClassVar[int]
    OPEN_JOBS_FIELD_NUMBER: _ClassVar[int]
    MAX_OPEN_JOBS_FIELD_NUMBER: _ClassVar[int]
    storage_bytes: int
    max_storage_bytes: int
    dataset_bytes: int
    model_bytes: int
    collection_bytes: int
    job_bytes: int
    open_jobs: int
    max_open_jobs: int
    def __init__(self, storage_bytes: _Optional[int] = ..., max_storage_bytes: _Optional[int] = ..., dataset_bytes: _Optional[int] = ..., model_bytes: _Optional[int] = ..., collection_bytes: _Optional[int] = ..., job_bytes: _Optional[int] = ..., open_jobs: _Optional[int] = ..., max_open_jobs: _Optional[int] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("distance", "distance_matrix", "project", "embed", "kernel", "two_sample_test", "sample", "flow", "model_sample", "model_log_density", "barycenter", "plan", "create_collection", "add_documents", "remove_documents", "search", "classify", "evaluate", "collection_matrix", "busemann", "pca", "match", "adapt", "regress", "density", "autoencoder", "prototypes", "model_encode", "model_decode", "model_transform", "model_predict", "compare_pairs", "fit_reference", "detect_drift", "refit_collection", "cohort")
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_MATRIX_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    EMBED_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    TWO_SAMPLE_TEST_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    FLOW_FIELD_NUMBER: _ClassVar[int]
    MODEL_SAMPLE_FIELD_NUMBER: _ClassVar[int]
    MODEL_LOG_DENSITY_FIELD_NUMBER: _ClassVar[int]
    BARYCENTER_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    CREATE_COLLECTION_FIELD_NUMBER: _ClassVar[int]
    ADD_DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    CLASSIFY_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_MATRIX_FIELD_NUMBER: _ClassVar[int]
    BUSEMANN_FIELD_NUMBER: _ClassVar[int]
    PCA_FIELD_NUMBER: _ClassVar[int]
    MATCH_FIELD_NUMBER: _ClassVar[int]
    ADAPT_FIELD_NUMBER: _ClassVar[int]
    REGRESS_FIELD_NUMBER: _ClassVar[int]
    DENSITY_FIELD_NUMBER: _ClassVar[int]
    AUTOENCODER_FIELD_NUMBER: _ClassVar[int]
    PROTOTYPES_FIELD_NUMBER: _ClassVar[int]
    MODEL_ENCODE_FIELD_NUMBER: _ClassVar[int]
    MODEL_DECODE_FIELD_NUMBER: _ClassVar[int]
    MODEL_TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    MODEL_PREDICT_FIELD_NUMBER: _ClassVar[int]
    COMPARE_PAIRS_FIELD_NUMBER: _ClassVar[int]
    FIT_REFERENCE_FIELD_NUMBER: _ClassVar[int]
    DETECT_DRIFT_FIELD_NUMBER: _ClassVar[int]
    REFIT_COLLECTION_FIELD_NUMBER: _ClassVar[int]
    COHORT_FIELD_NUMBER: _ClassVar[int]
    distance: _distances_pb2.DistanceResult
    distance_matrix: _distances_pb2.DistanceMatrixResult
    project: _embedding_pb2.ProjectResult
    embed: _embedding_pb2.EmbedResult
    kernel: _embedding_pb2.KernelResult
    two_sample_test: _statistics_pb2.TwoSampleTestResult
    sample: _statistics_pb2.SampleResult
    flow: _flows_pb2.FlowResult
    model_sample: _statistics_pb2.SampleResult
    model_log_density: _models_pb2.ModelLogDensityResult
    barycenter: _transport_pb2.BarycenterResult
    plan: _transport_pb2.PlanResult
    create_collection: _collections_pb2.AddDocumentsResult
    add_documents: _collections_pb2.AddDocumentsResult
    remove_documents: _collections_pb2.RemoveDocumentsResult
    search: _search_pb2.SearchResult
    classify: _search_pb2.ClassifyResult
    evaluate: _search_pb2.EvaluateResult
    collection_matrix: _search_pb2.CollectionMatrixResult
    busemann: _shapes_pb2.BusemannResult
    pca: _shapes_pb2.PcaResult
    match: _shapes_pb2.MatchResult
    adapt: _training_pb2.AdaptResult
    regress: _training_pb2.RegressResult
    density: _training_pb2.DensityResult
    autoencoder: _training_pb2.AutoencoderResult
    prototypes: _training_pb2.PrototypesResult
    model_encode: _statistics_pb2.SampleResult
    model_decode: _statistics_pb2.SampleResult
    model_transform: _statistics_pb2.SampleResult
    model_predict: _models_pb2.ModelPredictResult
    compare_pairs: _distances_pb2.ComparePairsResult
    fit_reference: _drift_pb2.FitReferenceResult
    detect_drift: _drift_pb2.DetectDriftResult
    refit_collection: _collections_pb2.RefitResult
    cohort: _transport_pb2.CohortResult
    def __init__(self, distance: _Optional[_Union[_distances_pb2.DistanceResult, _Mapping]] = ..., distance_matrix: _Optional[_Union[_distances_pb2.DistanceMatrixResult, _Mapping]] = ..., project: _Optional[_Union[_embedding_pb2.ProjectResult, _Mapping]] = ..., embed: _Optional[_Union[_embedding_pb2.EmbedResult, _Mapping]] = ..., kernel: _Optional[_Union[_embedding_pb2.KernelResult, _Mapping]] = ..., two_sample_test: _Optional[_Union[_statistics_pb2.TwoSampleTestResult, _Mapping]] = ..., sample: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., flow: _Optional[_Union[_flows_pb2.FlowResult, _Mapping]] = ..., model_sample: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., model_log_density: _Optional[_Union[_models_pb2.ModelLogDensityResult, _Mapping]] = ..., barycenter: _Optional[_Union[_transport_pb2.BarycenterResult, _Mapping]] = ..., plan: _Optional[_Union[_transport_pb2.PlanResult, _Mapping]] = ..., create_collection: _Optional[_Union[_collections_pb2.AddDocumentsResult, _Mapping]] = ..., add_documents: _Optional[_Union[_collections_pb2.AddDocumentsResult, _Mapping]] = ..., remove_documents: _Optional[_Union[_collections_pb2.RemoveDocumentsResult, _Mapping]] = ..., search: _Optional[_Union[_search_pb2.SearchResult, _Mapping]] = ..., classify: _Optional[_Union[_search_pb2.ClassifyResult, _Mapping]] = ..., evaluate: _Optional[_Union[_search_pb2.EvaluateResult, _Mapping]] = ..., collection_matrix: _Optional[_Union[_search_pb2.CollectionMatrixResult, _Mapping]] = ..., busemann: _Optional[_Union[_shapes_pb2.BusemannResult, _Mapping]] = ..., pca: _Optional[_Union[_shapes_pb2.PcaResult, _Mapping]] = ..., match: _Optional[_Union[_shapes_pb2.MatchResult, _Mapping]] = ..., adapt: _Optional[_Union[_training_pb2.AdaptResult, _Mapping]] = ..., regress: _Optional[_Union[_training_pb2.RegressResult, _Mapping]] = ..., density: _Optional[_Union[_training_pb2.DensityResult, _Mapping]] = ..., autoencoder: _Optional[_Union[_training_pb2.AutoencoderResult, _Mapping]] = ..., prototypes: _Optional[_Union[_training_pb2.PrototypesResult, _Mapping]] = ..., model_encode: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., model_decode: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., model_transform: _Optional[_Union[_statistics_pb2.SampleResult, _Mapping]] = ..., model_predict: _Optional[_Union[_models_pb2.ModelPredictResult, _Mapping]] = ..., compare_pairs: _Optional[_Union[_distances_pb2.ComparePairsResult, _Mapping]] = ..., fit_reference: _Optional[_Union[_drift_pb2.FitReferenceResult, _Mapping]] = ..., detect_drift: _Optional[_Union[_drift_pb2.DetectDriftResult, _Mapping]] = ..., refit_collection: _Optional[_Union[_collections_pb2.RefitResult, _Mapping]] = ..., cohort: _Optional[_Union[_transport_pb2.CohortResult, _Mapping]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Info(_message.Message):
    __slots__ = ("version", "mode", "operations", "spaces", "limits", "text_models", "devices", "sentence_models")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    SPACES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    TEXT_MODELS_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    SENTENCE_MODELS_FIELD_NUMBER: _ClassVar[int]
    version: str
    mode: str
    operations: _containers.RepeatedScalarFieldContainer[str]
    spaces: _containers.RepeatedScalarFieldContainer[str]
    limits: Limits
    text_models: _containers.RepeatedScalarFieldContainer[str]
    devices: _containers.RepeatedCompositeFieldContainer[Crew]
    sentence_models: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[str] = ..., mode: _Optional[str] = ..., operations: _Optional[_Iterable[str]] = ..., spaces: _Optional[_Iterable[str]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., text_models: _Optional[_Iterable[str]] = ..., devices: _Optional[_Iterable[_Union[Crew, _Mapping]]] = ..., sentence_models: _Optional[_Iterable[str]] = ...) -> None: ...

class Crew(_message.Message):
    __slots__ = ("device", "name", "kernels", "workers")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    device: str
    name: str
    kernels: _containers.RepeatedScalarFieldContainer[str]
    workers: int
    def __init__(self, device: _Optional[str] = ..., name: _Optional[str] = ..., kernels: _Optional[_Iterable[str]] = ..., workers: _Optional[int] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("max_body_bytes", "max_matrix_entries", "max_projections", "max_memory_bytes", "max_job_seconds", "max_open_jobs", "max_wait_seconds", "job_retention_seconds", "max_dataset_bytes", "max_storage_bytes", "min_upload_rate")
    MAX_BODY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_MATRIX_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    MAX_PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_JOB_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_OPEN_JOBS_FIELD_NUMBER: _ClassVar[int]
    MAX_WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    JOB_RETENTION_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_DATASET_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_STORAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MIN_UPLOAD_RATE_FIELD_NUMBER: _ClassVar[int]
    max_body_bytes: int
    max_matrix_entries: int
    max_projections: int
    max_memory_bytes: int
    max_job_seconds: float
    max_open_jobs: int
    max_wait_seconds: float
    job_retention_seconds: float
    max_dataset_bytes: int
    max_storage_bytes: int
    min_upload_rate: int
    def __init__(self, max_body_bytes: _Optional[int] = ..., max_matrix_entries: _Optional[int] = ..., max_projections: _Optional[int] = ..., max_memory_bytes: _Optional[int] = ..., max_job_seconds: _Optional[float] = ..., max_open_jobs: _Optional[int] = ..., max_wait_seconds: _Optional[float] = ..., job_retention_seconds: _Optional[float] = ..., max_dataset_bytes: _Optional[int] = ..., max_storage_bytes: _Optional[int] = ..., min_upload_rate: _Optional[int] = ...) -> None: ...
