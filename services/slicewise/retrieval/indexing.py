"""Adding documents in two phases: slow indexing without a lock, then a fast snapshot update."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
import torch

from slicewise.core.progress import Progress, scale_progress
from slicewise.retrieval.documents import Document
from slicewise.retrieval.encoders import Encoder, TextEncoder
from slicewise.retrieval.ragged import split_batches
from slicewise.retrieval.ragged_measures import RaggedMeasures, concatenate_measures
from slicewise.retrieval.segments import MAX_SEGMENT_BYTES, Segment, concatenate_segments
from slicewise.retrieval.sketches import Sketches, compute_sketches
from slicewise.retrieval.snapshot import CollectionSnapshot

_ENCODING_BATCH_POINTS = 1 << 18
_SKETCH_BATCH_SLICES = 1 << 13
_SKETCH_BATCH_POINTS = 1 << 15


@dataclass(frozen=True)
class AddResult:
    """The result of `Collection.add`.

    Attributes:
        added: The number of documents with new ids.
        replaced: The number of documents that replaced one with the same id.
        skipped: The ids of texts with no known word. They are not stored, and replace nothing.

    Examples:
        >>> collection = sw.Collection(embeddings=sw.WordVectors(["cat"], [[1.0]]))
        >>> collection.add([sw.Document("a", "cat"), sw.Document("b", "zebra")])
        AddResult(added=1, replaced=0, skipped=['b'])
    """

    added: int
    replaced: int
    skipped: list[str]


def encode_and_fit(
    encoder: Encoder, documents: Sequence[Document], progress: Progress | None
) -> tuple[Encoder, list[RaggedMeasures], list[Document]]:
    """Return the encoder, fitted if it was not yet, the measures, and the documents not skipped."""
    batches, accepted = list[RaggedMeasures](), list[Document]()
    sizes = encoder.check_documents(documents, "documents")
    for indices in split_batches(sizes, _ENCODING_BATCH_POINTS):
        if progress:
            progress(0.4 * indices[0] / len(documents))
        encoded, nonempty = encoder.encode_documents(documents[indices[0] : indices[-1] + 1])
        if len(nonempty):
            batches.append(encoded)
            accepted += [documents[index] for index in indices[nonempty]]
    if batches and encoder.fit is None:
        encoder = encoder.fit_parameters(concatenate_measures(batches))
    return encoder, batches, accepted


def generate_sketches(
    encoder: Encoder, measures: RaggedMeasures, progress: Progress | None
) -> Iterator[tuple[np.ndarray, RaggedMeasures, Sketches | None]]:
    """Yield the indices, measures and sketches of each chunk that is small enough to sketch."""
    assert encoder.fit
    min_size = _SKETCH_BATCH_POINTS * len(encoder.fit.directions) // _SKETCH_BATCH_SLICES
    for indices in split_batches(np.maximum(measures.sizes, min_size), _SKETCH_BATCH_POINTS):
        chunk, sketches = measures.select_measures(indices), None
        if not encoder.options.space.is_circular:
            report = scale_progress(progress, indices[0] / len(measures), 0)
            sketches = compute_sketches(encoder.build_problem(chunk, report))
        yield indices, chunk, sketches


def _omit_documents(segments: list[Segment], ids: Set[str]) -> Iterator[Segment]:
    for segment in segments:
        if ids.isdisjoint(segment.ids):
            yield segment
        elif len(indices := np.flatnonzero([key not in ids for key in segment.ids])):
            yield segment.select_documents(indices)


class IndexBatch:
    """Validated documents as new segments. The constructor indexes them, and fits `encoder`."""

    def __init__(
        self,
        encoder: Encoder,
        documents: Sequence[Document],
        device: torch.device,
        progress: Progress | None,
    ) -> None:
        """`device` runs the sentence model, if there is one."""
        self._documents, self._progress = documents, progress
        self._sentence_vectors: np.ndarray | None = None
        model = encoder.sentence_model if isinstance(encoder, TextEncoder) else None
        word_share = 0.05 if model else 1  # of the progress
        report = scale_progress(progress, 0, word_share)
        self._encoder, batches, self._accepted = encode_and_fit(encoder, documents, report)
        if model and self._accepted:
            texts = [document.text or "" for document in self._accepted]
            start = 0.4 * word_share
            self._sentence_vectors = model.embed_texts(
                texts, "document", device, scale_progress(progress, start, 1 - word_share)
            )
        self._build_segments(batches, scale_progress(progress, 1 - word_share, word_share))

    def _build_segments(self, batches: list[RaggedMeasures], progress: Progress | None) -> None:
        self._segments, pending = list[Segment](), list[Segment]()
        for chunk in self._generate_chunks(batches, scale_progress(progress, 0.4, 0.6)):
            pending.append(chunk)
            if sum(segment.byte_count for segment in pending) >= MAX_SEGMENT_BYTES:
                self._segments.append(concatenate_segments(pending))
                pending = []
        if pending:
            self._segments.append(concatenate_segments(pending))

    def _generate_chunks(
        self, batches: list[RaggedMeasures], progress: Progress | None
    ) -> Iterator[Segment]:
        """Yield segments that are small enough to sketch at once."""
        encoder, offset, total_count = self._encoder, 0, len(self._accepted)
        stores_text, vectors = (
            isinstance(encoder, TextEncoder) and encoder.stores_text,
            self._sentence_vectors,
        )
        for batch in batches:
            report = scale_progress(progress, offset / total_count, len(batch) / total_count)
            for indices, measures, sketches in generate_sketches(encoder, batch, report):
                span = slice(offset, offset := offset + len(indices))
                documents = self._accepted[span]
                yield Segment(
                    ids=[str(document.id) for document in documents],
                    labels=[document.label for document in documents],
                    serials=indices,
                    measures=measures,
                    sketches=sketches,
                    texts=[document.text if stores_text else None for document in documents],
                    metadata=[document.metadata for document in documents],  # type: ignore[misc]
                    sentence_vectors=None if vectors is None else vectors[span],
                )

    def update_snapshot(
        self,
        snapshot: CollectionSnapshot,
        serial: int | None = None,
        removed_ids: Set[str] = frozenset(),
    ) -> tuple[CollectionSnapshot, AddResult]:
        """Add the documents. One that a later write has superseded counts as replaced.

        Args:
            snapshot: The current snapshot, which is not modified.
            serial: The first serial number, if it was reserved before later writes were applied.
            removed_ids: The ids that those later writes removed.
        """
        current_fit, batch_fit = snapshot.encoder.fit, self._encoder.fit
        if current_fit is None:
            snapshot = replace(snapshot, encoder=self._encoder)
        elif batch_fit and current_fit.id != batch_fit.id:  # a concurrent write changed the fit
            report = scale_progress(self._progress, 1, 0)
            self._encoder, batches, _ = encode_and_fit(snapshot.encoder, self._documents, report)
            self._build_segments(batches, report)
        ids = {str(document.id) for document in self._accepted}
        superseded_ids = ids & removed_ids
        if serial is not None:
            superseded_ids |= snapshot.find_newer_ids(ids, serial)
        segments = list(_omit_documents(self._segments, superseded_ids))
        snapshot, replaced_ids = snapshot.add_segments(segments, serial)
        replaced_count = len(replaced_ids | superseded_ids)
        return snapshot, AddResult(len(ids) - replaced_count, replaced_count, self.skipped_ids)

    @property
    def skipped_ids(self) -> list[str]:
        accepted_ids = {document.id for document in self._accepted}
        return [str(document.id) for document in self._documents if document.id not in accepted_ids]
