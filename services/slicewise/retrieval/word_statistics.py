"""The statistics of a collection's live texts, from values that are cached for each segment."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.segments import Segment
from slicewise.retrieval.snapshot import CollectionSnapshot


class _SegmentStatistics:
    def __init__(self, texts: RaggedMeasures) -> None:
        assert texts.vocabulary
        self._texts, words = texts, texts.vocabulary.words.tolist()
        self._index_by_word = {word: index for index, word in enumerate(words)}
        self._live_frequencies = np.empty(0, bool), np.empty(0, np.int64)
        self.text_lengths = np.add.reduceat(texts.masses, texts.starts[:-1])
        self.table_rows = np.flatnonzero(np.bincount(texts.vocabulary.rows))

    def find_words(self, words: Sequence[str]) -> list[int]:
        """Return each word's index in the segment's vocabulary, or -1."""
        return [self._index_by_word.get(word, -1) for word in words]

    def count_documents(self, words: Sequence[str], is_live: np.ndarray) -> np.ndarray:
        cached_mask, frequencies = self._live_frequencies
        if not np.array_equal(cached_mask, is_live):
            live_points = self._texts.points[np.repeat(is_live, self._texts.sizes)]
            # The last entry is 0, for the words that this segment lacks.
            frequencies = np.bincount(live_points, minlength=len(self._index_by_word) + 1)
            self._live_frequencies = is_live, frequencies
        return frequencies[self.find_words(words)]


_statistics_by_segment = WeakKeyDictionary[Segment, _SegmentStatistics]()


def _get_segment_statistics(segment: Segment) -> _SegmentStatistics:
    if (statistics := _statistics_by_segment.get(segment)) is None:
        statistics = _statistics_by_segment[segment] = _SegmentStatistics(segment.measures)
    return statistics


class WordStatistics:
    """Describes a non-empty snapshot of texts."""

    def __init__(self, snapshot: CollectionSnapshot) -> None:
        self._masks = [is_live for _, is_live in snapshot.live_segments]
        self._segments = list(map(_get_segment_statistics, snapshot.segments))

    @cached_property
    def text_lengths(self) -> np.ndarray:
        """The number of known words at each position, with repetitions."""
        return np.concatenate([segment.text_lengths for segment in self._segments])

    @cached_property
    def table_rows(self) -> np.ndarray:
        """The rows of the embedding table that any stored word uses."""
        is_used = np.zeros(max(segment.table_rows[-1] for segment in self._segments) + 1, bool)
        for segment in self._segments:
            is_used[segment.table_rows] = True
        return np.flatnonzero(is_used)

    def find_words(self, segment_index: int, words: Sequence[str]) -> list[int]:
        return self._segments[segment_index].find_words(words)

    def count_documents(self, words: Sequence[str]) -> np.ndarray:
        """Return the number of live documents that contain each word."""
        pairs = zip(self._segments, self._masks, strict=True)
        return np.sum([segment.count_documents(words, is_live) for segment, is_live in pairs], 0)
