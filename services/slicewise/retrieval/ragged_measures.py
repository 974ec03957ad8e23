"""Encoded documents, as a collection holds them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from slicewise.retrieval.ragged import compute_starts, select_lists
from slicewise.retrieval.word_embeddings import Vocabulary, concatenate_vocabularies


@dataclass(frozen=True)
class RaggedMeasures:
    """Concatenated measures. For text, a point is the index of a word in `vocabulary`."""

    starts: np.ndarray
    points: np.ndarray
    masses: np.ndarray  # not normalized; for text, each word's count
    vocabulary: Vocabulary | None = None

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def compute_digests(self) -> np.ndarray:
        """Return an int64 for each measure, which identical ones share within this process."""
        points, starts = self.points, self.starts.tolist()
        if self.vocabulary:
            points = np.fromiter(map(hash, self.vocabulary.words), np.int64)[points]
        spans = map(slice, starts[:-1], starts[1:])
        payloads = (points[span].tobytes() + self.masses[span].tobytes() for span in spans)
        digests = bytearray().join(hashlib.sha256(payload).digest()[:8] for payload in payloads)
        return np.frombuffer(digests, np.int64)

    def select_measures(self, indices: np.ndarray) -> "RaggedMeasures":
        starts, entries = select_lists(self.starts, indices)
        points, masses = self.points[entries], self.masses[entries]
        if self.vocabulary is None:
            return RaggedMeasures(starts, points, masses)
        used_words, points = np.unique(points, return_inverse=True)
        vocabulary = self.vocabulary.select_words(used_words)
        return RaggedMeasures(starts, points.astype(np.int32), masses, vocabulary)

    def deduplicate_vocabulary(self) -> "RaggedMeasures":
        """List each word once, which `concatenate_measures` does not do."""
        if self.vocabulary is None:
            return self
        index_by_word, words = dict[str, int](), self.vocabulary.words.tolist()
        new_indices = np.array(
            [index_by_word.setdefault(word, len(index_by_word)) for word in words], np.int32
        )
        vocabulary = self.vocabulary.select_words(np.unique(new_indices, return_index=True)[1])
        return replace(self, points=new_indices[self.points], vocabulary=vocabulary)


def concatenate_measures(batches: Sequence[RaggedMeasures]) -> RaggedMeasures:
    if len(batches) == 1:
        return batches[0]
    points, vocabulary = [batch.points for batch in batches], None
    if vocabularies := [batch.vocabulary for batch in batches if batch.vocabulary]:
        offsets = compute_starts([len(item.words) for item in vocabularies]).tolist()
        points = [offset + indices for offset, indices in zip(offsets, points, strict=False)]
        vocabulary = concatenate_vocabularies(vocabularies)
    starts = compute_starts(np.concatenate([batch.sizes for batch in batches]))
    masses = np.concatenate([batch.masses for batch in batches])
    return RaggedMeasures(starts, np.concatenate(points), masses, vocabulary)
