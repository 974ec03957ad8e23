"""Documents that were indexed together. A segment is immutable, so readers need no lock."""

import secrets
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import torch

from slicewise.retrieval.documents import Document, Label
from slicewise.retrieval.field_index import FieldIndex
from slicewise.retrieval.metadata import LABEL_FIELD, Metadata
from slicewise.retrieval.ragged_measures import RaggedMeasures, concatenate_measures
from slicewise.retrieval.sketches import Sketches, concatenate_sketches

MAX_SEGMENT_BYTES = 64 << 20  # approximate; it bounds what one merge copies
_BYTES_PER_FIELD = 250  # a dict entry with a small value, and its entry in a `FieldIndex`


@dataclass(frozen=True, eq=False)
class Segment:
    ids: list[str]
    labels: list[Label | None]
    serials: np.ndarray  # serial numbers, which give the order of insertion
    measures: RaggedMeasures
    sketches: Sketches | None  # None in a circular space
    texts: list[str | None]  # None unless the collection stores texts
    metadata: list[Metadata | None]
    sentence_vectors: np.ndarray | None  # (len(ids), d), with a sentence model
    name: str = field(default_factory=lambda: secrets.token_hex(16))  # unique to this content

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        return {document_id: index for index, document_id in enumerate(self.ids)}

    @cached_property
    def has_label(self) -> np.ndarray:
        return np.array([label is not None for label in self.labels])

    @cached_property
    def field_names(self) -> set[str]:
        return set(chain.from_iterable(filter(None, self.metadata)))

    @cached_property
    def _index_by_field(self) -> dict[str, FieldIndex]:
        return {}

    def get_field_index(self, field_name: str) -> FieldIndex:
        """Return the index of a metadata field or of the labels, which is built on first use."""
        if field_name != LABEL_FIELD and field_name not in self.field_names:
            return FieldIndex(field_name, [None] * len(self.ids))
        if field_name not in self._index_by_field:
            values = [fields and fields.get(field_name) for fields in self.metadata]
            self._index_by_field[field_name] = FieldIndex(
                field_name,
                self.labels if field_name == LABEL_FIELD else values,  # type: ignore[arg-type]
            )
        return self._index_by_field[field_name]

    @cached_property
    def payload_bytes(self) -> int:
        """The approximate size of the texts and the metadata in memory."""
        values = [value for fields in self.metadata if fields for value in fields.values()]
        strings = (value for value in chain(self.texts, values) if isinstance(value, str))
        return sum(map(sys.getsizeof, strings)) + _BYTES_PER_FIELD * len(values)

    @cached_property
    def digests(self) -> np.ndarray:
        return self.measures.compute_digests()

    @cached_property
    def is_uniform(self) -> np.ndarray:
        """For each document, whether its points have equal masses."""
        masses, starts = self.measures.masses, self.measures.starts[:-1]
        return np.asarray(
            np.minimum.reduceat(masses, starts) == np.maximum.reduceat(masses, starts)
        )

    @cached_property
    def byte_count(self) -> int:
        """The approximate size in memory."""
        vocabulary = self.measures.vocabulary
        containers = filter(None, (self.measures, vocabulary, self.sketches))
        values = (value for container in containers for value in vars(container).values())
        array_bytes = sum(getattr(value, "nbytes", 0) for value in values)
        array_bytes += 0 if self.sentence_vectors is None else self.sentence_vectors.nbytes
        word_bytes = 64 * len(vocabulary.words) if vocabulary else 0
        return (
            array_bytes
            + word_bytes
            + self.payload_bytes
            + 200 * len(self.ids)
            + sum(map(len, self.ids))
        )

    def copy_metadata(self, row: int) -> Metadata | None:
        return dict(self.metadata[row] or {}) or None

    def copy_document(self, row: int) -> Document:
        metadata = self.copy_metadata(row)
        document = Document(
            self.ids[row], self.texts[row], label=self.labels[row], metadata=metadata
        )
        if self.measures.vocabulary:
            return document
        measure = self.measures.select_measures(np.array([row]))
        points, weights = map(torch.from_numpy, (measure.points, measure.masses))
        return replace(document, points=points, weights=weights)

    def select_documents(self, indices: np.ndarray) -> "Segment":
        index_list = indices.tolist()
        return Segment(
            [self.ids[index] for index in index_list],
            [self.labels[index] for index in index_list],
            self.serials[indices],
            self.measures.select_measures(indices),
            self.sketches and self.sketches.select_rows(indices),
            [self.texts[index] for index in index_list],
            [self.metadata[index] for index in index_list],
            None if self.sentence_vectors is None else self.sentence_vectors[indices],
        )


def concatenate_segments(segments: Sequence[Segment]) -> Segment:
    sketches = [segment.sketches for segment in segments if segment.sketches]
    vectors = [item.sentence_vectors for item in segments if item.sentence_vectors is not None]
    return Segment(
        [document_id for segment in segments for document_id in segment.ids],
        [label for segment in segments for label in segment.labels],
        np.concatenate([segment.serials for segment in segments]),
        concatenate_measures([segment.measures for segment in segments]).deduplicate_vocabulary(),
        concatenate_sketches(sketches) if sketches else None,
        [text for segment in segments for text in segment.texts],
        [fields for segment in segments for fields in segment.metadata],
        np.concatenate(vectors) if vectors else None,
    )
