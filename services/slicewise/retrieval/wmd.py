"""Word Mover's Distance: exact transport between the words of two texts, at p = 1."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from slicewise.backends.host import run_tasks, solve_transport
from slicewise.core.progress import Progress
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.retrieval.encoders import TextEncoder, Weighting
from slicewise.retrieval.ragged import split_batches
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.unbalanced import unsliced
from slicewise.unbalanced.mass_normalization import PairWeights

_MAX_COST_ENTRIES = 1 << 23
_CANCELLATION_THRESHOLD = 0.1  # a smaller distance is inaccurate from a float32 inner product
_MASS_TOLERANCE = 1e-9  # smaller entries of a plan are rounding error

#: Takes a text's index, a cost matrix, that text's columns in it, and the two weight vectors.
type _PairSolver = Callable[[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]


@dataclass(frozen=True)
class WordMatch:
    """A pair of words: an entry of the optimal plan of Word Mover's Distance.

    With "hybrid", each query word is paired with the document's nearest word instead. Its mass is
    then its part of the word score.

    Attributes:
        query_word: The word of the query.
        word: The word of the document that it is transported to.
        mass: The transported fraction of the query's mass.
        distance: The Euclidean distance between the unit vectors of the two words.

    Examples:
        >>> vectors = sw.WordVectors(["cat", "kitten"], [[1.0, 0.0], [0.8, 0.6]])
        >>> collection = sw.Collection([sw.Document("a", "kitten")], embeddings=vectors)
        >>> (match,) = collection.search(["cat"], rerank="wmd", matches=True).results[0][0].matches
        >>> match.query_word, match.word, round(match.mass, 3), round(match.distance, 3)
        ('cat', 'kitten', 1.0, 0.632)
    """

    query_word: str
    word: str
    mass: float
    distance: float


class WmdSolver:
    """Compares one query at a time with a fixed batch of texts."""

    def __init__(self, encoder: TextEncoder, texts: RaggedMeasures, weighting: Weighting) -> None:
        texts = texts.deduplicate_vocabulary()
        assert texts.vocabulary
        self._encoder, self._texts, self._weighting = encoder, texts, weighting
        self._vectors = texts.vocabulary.compute_vectors(encoder.vectors.table)
        self._masses = encoder.compute_masses(texts, weighting)

    def _compute_costs(self, x: torch.Tensor, word_indices: np.ndarray | None) -> np.ndarray:
        """Return the distances from the unit vectors x to these words, or to all of them."""
        y = self._vectors if word_indices is None else self._vectors[torch.from_numpy(word_indices)]
        costs = torch.addmm(x.new_tensor(2), x, y.T, alpha=-2).clamp_(min=0).sqrt_()
        inaccurate = torch.from_numpy(np.flatnonzero(costs.numpy() < _CANCELLATION_THRESHOLD))
        for entries in inaccurate.split(_MAX_COST_ENTRIES // x.shape[1] + 1):
            differences = x[entries // len(y)] - y[entries % len(y)]
            costs.view(-1)[entries] = torch.linalg.vector_norm(differences, dim=1)
        return costs.numpy()

    def _solve_pairs(
        self,
        query: RaggedMeasures,
        first_index: int,
        solve_pair: _PairSolver,
        thread_count: int,
        progress: Progress | None,
    ) -> None:
        """Call `solve_pair` for each text from `first_index` on."""
        measure = self._encoder.build_measures(query, self._weighting)
        texts, a = self._texts, measure.get_weights().numpy()

        def run_pair(
            costs: np.ndarray, columns: np.ndarray, offset: int, index: int, _: int
        ) -> None:
            start, stop = texts.starts[index : index + 2]
            text_columns = columns[start - offset : stop - offset]
            solve_pair(index, costs, text_columns, a, self._masses[start:stop])

        # One column for each vocabulary word if that fits, or else for each point of a batch.
        vocabulary_fits = len(a) * len(self._vectors) <= _MAX_COST_ENTRIES
        max_points = np.inf if vocabulary_fits else _MAX_COST_ENTRIES / len(a)
        for batch in split_batches(texts.sizes[first_index:], max_points):
            indices = (first_index + batch).tolist()
            offset = texts.starts[indices[0]]
            words = texts.points[offset : texts.starts[indices[-1] + 1]]
            costs = self._compute_costs(measure.points, None if vocabulary_fits else words)
            columns = words if vocabulary_fits else np.arange(len(words), dtype=np.int32)
            run_tasks(partial(run_pair, costs, columns, offset), indices, thread_count, progress)

    def compute_distances(
        self,
        query: RaggedMeasures,
        first_index: int,
        unbalanced: Unbalanced | None,
        progress: Progress | None,
    ) -> tuple[np.ndarray, bool]:
        """Return the distances, which are 0 before `first_index`, and whether all converged."""
        distances, convergence_flags = np.zeros(len(self._texts)), []

        def solve_pair(
            index: int, costs: np.ndarray, columns: np.ndarray, a: np.ndarray, b: np.ndarray
        ) -> None:
            if unbalanced is None:
                distances[index] = solve_transport(costs, columns, a, b)[0]
                return
            rho = unbalanced.parse_rho()
            assert rho
            pair_costs = costs.take(columns, 1).astype(float)
            weights = PairWeights(a, b / b.sum(), (1, 1), rho, 2)
            result = unsliced.solve_unsliced(pair_costs, weights, unbalanced, progress)
            distances[index] = max(result.cost, 0)
            convergence_flags.append(result.converged)

        thread_count = 1 if unbalanced else torch.get_num_threads()
        self._solve_pairs(query, first_index, solve_pair, thread_count, progress)
        return distances, all(convergence_flags)

    def compute_matches(
        self, query: RaggedMeasures, progress: Progress | None
    ) -> list[list[WordMatch]]:
        """Return the optimal plan to each text, sorted by increasing distance."""
        texts, matches = self._texts, dict[int, list[WordMatch]]()
        assert query.vocabulary
        assert texts.vocabulary
        query_words = query.vocabulary.words[query.points]
        text_words = texts.vocabulary.words[texts.points]

        def solve_pair(
            index: int, costs: np.ndarray, columns: np.ndarray, a: np.ndarray, b: np.ndarray
        ) -> None:
            plan = solve_transport(costs, columns, a, b)[1]
            i, j, masses = (array[plan.masses > _MASS_TOLERANCE] for array in plan[:3])
            distances = costs[i, columns[j]]
            fields = query_words[i], text_words[texts.starts[index] + j], masses, distances
            order = np.lexsort((j, i, -masses.round(9), distances))
            matches[index] = list(map(WordMatch, *(field[order].tolist() for field in fields)))

        self._solve_pairs(query, 0, solve_pair, 1, progress)
        return [matches[index] for index in range(len(texts))]
