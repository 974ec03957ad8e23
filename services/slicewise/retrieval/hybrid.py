"""The hybrid score: BM25 on soft word counts, averaged with a sentence model's cosine if any.

Only the query's mass moves. Its word w has mass a_w ∝ count(w) idf(w), and a text d accepts the
fraction t / (t + k₁ (1 - b + b |d| / mean |d|)) of it, where t = Σ_v count(v, d) cos₊(w, v)^γ. The
word score is the accepted mass, in [0, 1). See Robertson and Zaragoza (2009) for BM25.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from slicewise.backends.host import LANES, run_tasks, soft_counts
from slicewise.core.progress import Progress
from slicewise.retrieval.encoders import TextEncoder
from slicewise.retrieval.knn_search import Neighbors, select_nearest
from slicewise.retrieval.ragged import split_batches
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.snapshot import CollectionSnapshot
from slicewise.retrieval.soft_counts import SoftCounter
from slicewise.retrieval.wmd import WordMatch
from slicewise.retrieval.word_statistics import WordStatistics

#: A query of up to this many words is scored exactly in one scan. A longer one needs a shortlist.
SCAN_WORD_COUNT = 16

# Tuned on half of the queries of benchmarks/retrieval.py.
_SATURATION, _LENGTH_WEIGHT = 2.0, 0.75  # k₁ and b
_SENTENCE_WEIGHT = 0.5

_MAX_ENTRIES = 1 << 22  # pairs of a query word and a stored word, at one time
_MAX_GATHERED_POINTS = 1 << 18

#: Takes a segment's index, rows in it and their positions. Returns the word score of each.
type _RowScorer = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class HybridQuery:
    """A query's distinct words, by decreasing mass."""

    words: np.ndarray
    vectors: np.ndarray
    masses: np.ndarray  # they sum to 1
    sentence_vector: np.ndarray | None

    def select_words(self, span: slice) -> "HybridQuery":
        return HybridQuery(
            self.words[span], self.vectors[span], self.masses[span], self.sentence_vector
        )


def _add_sentence_scores(
    query: HybridQuery, word_scores: np.ndarray, sentence_vectors: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    assert query.sentence_vector is not None
    cosines = np.einsum("td,d->t", sentence_vectors, query.sentence_vector)[rows].clip(0, 1)
    return np.asarray((1 - _SENTENCE_WEIGHT) * word_scores + _SENTENCE_WEIGHT * cosines)


class HybridRanker:
    """Ranks the documents of a non-empty text snapshot, by its current statistics."""

    def __init__(self, snapshot: CollectionSnapshot) -> None:
        assert isinstance(snapshot.encoder, TextEncoder)
        self._snapshot, self._vectors = snapshot, snapshot.encoder.vectors
        self._statistics = WordStatistics(snapshot)
        lengths = self._statistics.text_lengths
        relative_lengths = lengths / lengths[self._snapshot.is_live].mean(dtype=np.float64).item()
        #: For each position, the soft count at which it accepts half of a word's mass.
        self._half_saturations = _SATURATION * (
            1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * relative_lengths
        )

    def build_query(self, text: RaggedMeasures, sentence_vector: np.ndarray | None) -> HybridQuery:
        """`text` holds one measure."""
        assert text.vocabulary
        frequencies = self._statistics.count_documents(text.vocabulary.words[text.points].tolist())
        idf = np.log1p((self._snapshot.size - frequencies + 0.5) / (frequencies + 0.5))
        masses = text.masses * idf
        order = np.argsort(-masses, stable=True)
        vocabulary = text.vocabulary.select_words(text.points[order])
        vectors = vocabulary.compute_vectors(self._vectors.table).numpy()
        return HybridQuery(vocabulary.words, vectors, masses[order] / masses.sum(), sentence_vector)

    def _compute_fractions(self, counts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """From soft counts, return the fraction of each word's mass that each text accepts."""
        return np.asarray(counts / (counts + self._half_saturations[positions, None]))

    def _score_words(
        self, query: HybridQuery, counts: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        # Unlike BLAS, einsum rounds equal rows equally, so that identical texts tie.
        fractions = self._compute_fractions(counts, positions)
        return np.asarray(np.einsum("tw,w->t", fractions, query.masses.astype(np.float32)), float)

    def _scan_documents(
        self,
        query: HybridQuery,
        positions: np.ndarray,
        score_rows: _RowScorer,
        progress: Progress | None,
    ) -> np.ndarray:
        """Return the distances at these increasing positions."""
        snapshot, distances = self._snapshot, np.empty(len(positions))
        cuts = np.searchsorted(positions, snapshot.segment_starts)

        def scan_segment(index: int, _: int) -> None:
            span = slice(*cuts[index : index + 2])
            rows = positions[span] - snapshot.segment_starts[index]
            scores = score_rows(index, rows, positions[span])
            if (vectors := snapshot.segments[index].sentence_vectors) is not None:
                scores = _add_sentence_scores(query, scores, vectors, rows)
            distances[span] = 1 - scores

        indices = np.flatnonzero(np.diff(cuts))[::-1].tolist()  # the largest segments are last
        run_tasks(scan_segment, indices, torch.get_num_threads(), progress)
        return distances

    def _scan_similar_words(
        self, query: HybridQuery, positions: np.ndarray, progress: Progress | None
    ) -> np.ndarray:
        """Scan by the query's heaviest words. The result is exact if it has no others."""
        query = query.select_words(slice(SCAN_WORD_COUNT))
        query = replace(query, masses=query.masses / query.masses.sum())
        counter = SoftCounter(self._vectors, query.vectors, self._statistics.table_rows, progress)

        def score_rows(index: int, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
            counts = counter.count_words(self._snapshot.segments[index].measures, rows)
            return self._score_words(query, counts, positions)

        return self._scan_documents(query, positions, score_rows, progress)

    def _scan_identical_words(
        self, query: HybridQuery, positions: np.ndarray, progress: Progress | None
    ) -> np.ndarray:
        """Scan by plain BM25, whose time does not depend on the query's length."""
        words = query.words.tolist()

        def score_rows(index: int, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
            texts, scores = self._snapshot.segments[index].measures, np.empty(len(rows))
            assert texts.vocabulary
            masses = np.zeros(len(texts.vocabulary.words) + 1, np.float32)  # the last is unused
            masses[self._statistics.find_words(index, words)] = query.masses
            arrays, saturations = (
                (texts.starts, texts.points, texts.masses),
                self._half_saturations[positions],
            )
            soft_counts.fill_exact_scores(masses, *arrays, rows, saturations, scores)
            return scores

        return self._scan_documents(query, positions, score_rows, progress)

    def _scan_for_shortlist(
        self, query: HybridQuery, positions: np.ndarray, count: int, progress: Progress | None
    ) -> np.ndarray:
        """All words of a long query select better than its heaviest, if enough texts have any."""
        if len(query.words) > SCAN_WORD_COUNT:
            distances = self._scan_identical_words(query, positions, progress)
            if np.count_nonzero(distances < 1) >= count:
                return distances
        return self._scan_similar_words(query, positions, progress)

    def _split_query(
        self, query: HybridQuery, texts: RaggedMeasures, progress: Progress | None
    ) -> Iterator[tuple[HybridQuery, SoftCounter]]:
        """Yield parts of the query that are small enough to count in `texts` at once."""
        assert texts.vocabulary
        table_rows = np.flatnonzero(np.bincount(texts.vocabulary.rows))
        max_rows = max(len(self._vectors.table), len(texts.vocabulary.words), len(texts))
        width = LANES * max(1, _MAX_ENTRIES // LANES // max_rows)
        for start in range(0, len(query.words), width):
            part = query.select_words(slice(start, start + width))
            yield part, SoftCounter(self._vectors, part.vectors, table_rows, progress)

    def _compute_distances(
        self, query: HybridQuery, positions: np.ndarray, progress: Progress | None
    ) -> np.ndarray:
        """Return the distances at a few positions, for a query of any length."""
        snapshot, distances = self._snapshot, np.empty(len(positions))
        for batch in split_batches(snapshot.point_counts[positions], _MAX_GATHERED_POINTS):
            selected, rows, scores = positions[batch], np.arange(len(batch)), np.zeros(len(batch))
            texts = snapshot.gather_measures(selected)
            for part, counter in self._split_query(query, texts, progress):
                scores += self._score_words(part, counter.count_words(texts, rows), selected)
            if query.sentence_vector is not None:
                vectors = snapshot.gather_sentence_vectors(selected)
                scores = _add_sentence_scores(query, scores, vectors, rows)
            distances[batch] = 1 - scores
        return distances

    def find_nearest(
        self,
        query: HybridQuery,
        positions: np.ndarray,
        k: int,
        candidate_count: int,
        progress: Progress | None,
    ) -> Neighbors:
        """Return the best k of these increasing `positions`."""
        snapshot = self._snapshot
        if len(positions) > candidate_count:
            distances = self._scan_for_shortlist(query, positions, candidate_count, progress)
            is_exact = len(query.words) <= SCAN_WORD_COUNT
            count = k if is_exact else candidate_count
            is_close = distances <= np.partition(distances, count - 1)[count - 1]
            nearest = select_nearest(snapshot, positions[is_close], distances[is_close], count)
            if is_exact:
                return nearest
            positions = np.sort(nearest.positions)
        distances = self._compute_distances(query, positions, progress)
        return select_nearest(snapshot, positions, distances, k)

    def compute_matches(
        self, query: HybridQuery, position: int, progress: Progress | None
    ) -> list[WordMatch]:
        """Pair each query word with the text's nearest word, and sort by increasing distance."""
        text = self._snapshot.gather_measures(positions := np.array([position]))
        assert text.vocabulary
        vectors, matches = (
            text.vocabulary.compute_vectors(self._vectors.table).numpy(),
            list[WordMatch](),
        )
        for part, counter in self._split_query(query, text, progress):
            nearest = counter.compute_similarities(text.vocabulary).argmax(0)[: len(part.words)]
            distances = np.linalg.norm(vectors[nearest] - part.vectors, axis=1)
            (fractions,) = self._compute_fractions(
                counter.count_words(text, np.arange(1)), positions
            )
            fields = part.words, text.vocabulary.words[nearest], part.masses * fractions, distances
            matches += map(WordMatch, *(field.tolist() for field in fields))
        return sorted((match for match in matches if match.mass), key=lambda match: match.distance)
