"""The stored schemas of a collection's immutable components, as JSON with arrays in it.

The keys must not change when an attribute is renamed.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from slicewise.retrieval.encoders import Encoder, EncoderFit, MeasureEncoder, TextEncoder
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.segments import Segment
from slicewise.retrieval.sentence_models import SentenceModel
from slicewise.retrieval.sketches import Sketches
from slicewise.retrieval.word_embeddings import TokenVectors, Vocabulary, WordVectors
from slicewise.sliced.options import SlicedOptions
from slicewise.validation.arrays import as_tensor

# Each schema maps an attribute name to its stored key.
_FIT_KEYS = {
    "example_point": "point",
    "directions": "directions",
    "mean": "mean",
    "scale": "scale",
    "sliced_rho": "sliced_rho",
    "exact_rho": "exact_rho",
    "document_count": "documents",
    "words": "words",
    "document_frequencies": "occurrences",
    "id": "name",
}
_TEXT_ENCODER_KEYS = {
    "stores_text": "store_text",
    "expands_negations": "expand_negations",
    "search_method": "rerank",
}
_SENTENCE_MODEL_KEYS = {"name": "name", "revision": "revision"}
_SEGMENT_KEYS = {
    "name": "name",
    "ids": "ids",
    "labels": "labels",
    "serials": "serials",
    "texts": "texts",
    "metadata": "metadata",
    "sentence_vectors": "sentence_vectors",
}
_MEASURE_KEYS = {"starts": "starts", "points": "points", "masses": "masses"}
_VOCABULARY_KEYS = {"starts": "starts", "rows": "rows", "scales": "scales"}
_SKETCH_KEYS = {"heads": "heads", "codes": "codes", "scales": "scales", "error_bounds": "slack"}


def _to_stored(instance: object, keys: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(instance, attribute) for attribute, key in keys.items()}


def _to_arguments(stored: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
    return {attribute: stored[key] for attribute, key in keys.items()}


def serialize_segment(segment: Segment) -> dict[str, Any]:
    stored_vocabulary = None
    if vocabulary := segment.measures.vocabulary:
        words = " ".join(vocabulary.words)
        stored_vocabulary = _to_stored(vocabulary, _VOCABULARY_KEYS) | {"words": words}
    return _to_stored(segment, _SEGMENT_KEYS) | {
        "bags": _to_stored(segment.measures, _MEASURE_KEYS) | {"lexicon": None},
        "lexicon": stored_vocabulary,
        "sketches": segment.sketches and _to_stored(segment.sketches, _SKETCH_KEYS),
    }


def deserialize_segment(stored: dict[str, Any]) -> Segment:
    vocabulary, sketches = None, None
    if stored["lexicon"]:
        words = np.array(stored["lexicon"]["words"].split(" "), object)
        vocabulary = Vocabulary(words, **_to_arguments(stored["lexicon"], _VOCABULARY_KEYS))
    if stored["sketches"]:
        sketches = Sketches(**_to_arguments(stored["sketches"], _SKETCH_KEYS))
    measures = RaggedMeasures(**_to_arguments(stored["bags"], _MEASURE_KEYS), vocabulary=vocabulary)
    return Segment(**_to_arguments(stored, _SEGMENT_KEYS), measures=measures, sketches=sketches)


def serialize_encoder(encoder: Encoder) -> dict[str, Any]:
    """Omit the word vectors and the scalar options, which are stored separately."""
    fit = encoder.fit and _to_stored(encoder.fit, _FIT_KEYS)
    stored: dict[str, Any] = {"directions": encoder.options.directions, "fit": fit}
    if not isinstance(encoder, TextEncoder):
        return stored
    model = encoder.sentence_model and _to_stored(encoder.sentence_model, _SENTENCE_MODEL_KEYS)
    stored |= {"stop_words": sorted(encoder.stop_words), "sentence_model": model}
    return stored | _to_stored(encoder, _TEXT_ENCODER_KEYS)


def deserialize_encoder(
    stored: dict[str, Any], options: SlicedOptions, vectors: WordVectors | None
) -> Encoder:
    options = replace(options, directions=stored["directions"])
    fit = stored["fit"] and EncoderFit(**_to_arguments(stored["fit"], _FIT_KEYS))
    if vectors is None:
        return MeasureEncoder(options=options, fit=fit)
    model = stored["sentence_model"]
    return TextEncoder(
        options=options,
        fit=fit,
        vectors=vectors,
        stop_words=frozenset(stored["stop_words"]),
        sentence_model=model and SentenceModel(**_to_arguments(model, _SENTENCE_MODEL_KEYS)),
        **_to_arguments(stored, _TEXT_ENCODER_KEYS),
    )


def serialize_word_vectors(vectors: WordVectors) -> dict[str, Any]:
    if not isinstance(vectors, TokenVectors):
        return {"words": vectors.words, "table": vectors.table.numpy()}
    return {
        "tokenizer": vectors.tokenizer_json,
        "table": vectors.table.numpy(),
        "word_prefix": vectors.word_prefix,
    }


def deserialize_word_vectors(stored: dict[str, Any]) -> WordVectors:
    if "words" in stored:
        return WordVectors(stored["words"], stored["table"])
    table = as_tensor(stored["table"], "table")
    return TokenVectors(stored["tokenizer"], table, stored["word_prefix"])
