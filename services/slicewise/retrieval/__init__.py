"""Collections of texts or measures, with exact nearest-neighbor search and kNN classification."""

from slicewise.retrieval.documents import validate_documents, validate_identifier
from slicewise.retrieval.embedding_readers import is_word_vector_file, read_word_vectors
from slicewise.retrieval.encoders import Encoder, TextEncoder, Weighting
from slicewise.retrieval.hybrid import SCAN_WORD_COUNT
from slicewise.retrieval.indexing import IndexBatch, encode_and_fit
from slicewise.retrieval.knn_classifier import ClassificationProblem, EvaluationProblem, Vote
from slicewise.retrieval.matrix import MatrixProblem
from slicewise.retrieval.metadata import validate_metadata
from slicewise.retrieval.metrics import Metric, MetricMethod, Rerank
from slicewise.retrieval.options import CollectionOptions, is_text_collection, resolve_defaults
from slicewise.retrieval.queries import CollectionProblem, RankingOptions, RankingProblem
from slicewise.retrieval.refitting import Refit
from slicewise.retrieval.search import SearchProblem
from slicewise.retrieval.serialization import (
    deserialize_encoder,
    deserialize_segment,
    deserialize_word_vectors,
    serialize_encoder,
    serialize_segment,
    serialize_word_vectors,
)
from slicewise.retrieval.sketches import COEFFICIENT_COUNT
from slicewise.retrieval.snapshot import CollectionSnapshot, LiveSegment

__all__ = [
    "COEFFICIENT_COUNT",
    "SCAN_WORD_COUNT",
    "ClassificationProblem",
    "CollectionOptions",
    "CollectionProblem",
    "CollectionSnapshot",
    "Encoder",
    "EvaluationProblem",
    "IndexBatch",
    "LiveSegment",
    "MatrixProblem",
    "Metric",
    "MetricMethod",
    "RankingOptions",
    "RankingProblem",
    "Refit",
    "Rerank",
    "SearchProblem",
    "TextEncoder",
    "Vote",
    "Weighting",
    "deserialize_encoder",
    "deserialize_segment",
    "deserialize_word_vectors",
    "encode_and_fit",
    "is_text_collection",
    "is_word_vector_file",
    "read_word_vectors",
    "resolve_defaults",
    "serialize_encoder",
    "serialize_segment",
    "serialize_word_vectors",
    "validate_documents",
    "validate_identifier",
    "validate_metadata",
]
