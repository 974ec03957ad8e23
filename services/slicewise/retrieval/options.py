"""The options that are fixed when a collection is created."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from slicewise.core.errors import InputError
from slicewise.retrieval.documents import Document, as_list
from slicewise.retrieval.encoders import Encoder, MeasureEncoder, TextEncoder
from slicewise.retrieval.sentence_models import SentenceModel
from slicewise.retrieval.tokenization import STOP_WORDS, normalize_text
from slicewise.retrieval.word_embeddings import WordVectors
from slicewise.sliced.options import DEFAULT_N_PROJECTIONS, Precision, SlicedOptions

_TEXT_N_PROJECTIONS = 64  # after re-ranking, 256 directions classify no better


class KindDependentOptions(TypedDict):
    n_projections: int
    precision: Precision


def is_text_collection(documents: Sequence[Document], space: object, embeddings: object) -> bool:
    """Infer the kind of a new collection from the arguments that create it."""
    if documents and embeddings is None:
        return documents[0].points is None
    return embeddings is not None or space is None


def resolve_defaults(
    *, is_text: bool, n_projections: int | None, precision: Precision | None
) -> KindDependentOptions:
    """Fill in the defaults. The precision cannot follow the input's, which may change later."""
    default_count = _TEXT_N_PROJECTIONS if is_text else DEFAULT_N_PROJECTIONS
    return {
        "n_projections": default_count if n_projections is None else n_projections,
        "precision": precision or ("float32" if is_text else "float64"),
    }


@dataclass(frozen=True)
class CollectionOptions:
    """Validated options. They exclude the models, which may be slow to load."""

    sliced: SlicedOptions
    is_text: bool
    stop_words: Sequence[str] | None
    store_text: bool

    def __post_init__(self) -> None:
        if self.is_text and (self.sliced.space.kind != "euclidean" or self.sliced.standardize):
            field = "standardize" if self.sliced.standardize else "space"
            raise InputError(field, "is only for measures, since words are unit vectors; omit it")
        if not self.is_text and self.stop_words is not None:
            message = "is only for text, but this collection holds measures; omit it"
            raise InputError("stop_words", message)

    def create_encoder(
        self, vectors: WordVectors | None, sentence_model: str | Path | None = None
    ) -> Encoder:
        """Return an unfitted encoder: for text if there are `vectors`."""
        if vectors is None:
            return MeasureEncoder(options=self.sliced)
        self.sliced.validate_directions(tuple(vectors.table.shape[1:]))
        words = STOP_WORDS if self.stop_words is None else as_list(self.stop_words, "stop_words")
        stop_words = frozenset(normalize_text(word).strip() for word in words)
        return TextEncoder(
            options=self.sliced,
            vectors=vectors,
            stop_words=stop_words,
            sentence_model=SentenceModel.pin_revision(sentence_model) if sentence_model else None,
            stores_text=self.store_text,
        )
