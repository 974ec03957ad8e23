"""Soft counts: how often a text contains a word, where each similar word counts in part."""

import numpy as np
import torch

from slicewise.backends.host import get_padded_length, run_tasks, soft_counts
from slicewise.core.progress import Progress
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.word_embeddings import Vocabulary, WordVectors

_MIN_SIMILARITY = 1e-15  # smaller ones become 0, because subnormal float32 products are slow
_PRODUCTS_PER_TASK = 1 << 22


class SoftCounter:
    """Counts a few query words in texts whose words use only these `table_rows` of `vectors`."""

    def __init__(
        self,
        vectors: WordVectors,
        query_vectors: np.ndarray,
        table_rows: np.ndarray,
        progress: Progress | None,
    ) -> None:
        table, self._word_count = vectors.table.numpy(), len(query_vectors)
        self._exponent, width = vectors.similarity_exponent, get_padded_length(self._word_count)
        queries = np.zeros((table.shape[1], width), np.float32)
        queries[:, : self._word_count] = query_vectors.T
        self._products = products = np.empty((len(table), width), np.float32)
        blocks = np.array_split(
            table_rows, 1 + len(table_rows) * queries.size // _PRODUCTS_PER_TASK
        )
        run_tasks(
            lambda rows, _: soft_counts.fill_row_products(table, rows, queries, products),
            blocks,
            torch.get_num_threads(),
            progress,
        )

    def compute_similarities(self, vocabulary: Vocabulary) -> np.ndarray:
        """Return cos₊^γ for each word of `vocabulary` and each query word, with padded columns."""
        similarities = np.empty((len(vocabulary.words), self._products.shape[1]), np.float32)
        min_cosine = np.float32(_MIN_SIMILARITY ** (1 / self._exponent))
        arrays = vocabulary.starts, vocabulary.rows, vocabulary.scales
        squarings = self._exponent.bit_length() - 1
        soft_counts.fill_word_similarities(
            self._products, *arrays, min_cosine, squarings, similarities
        )
        return similarities

    def count_words(self, texts: RaggedMeasures, indices: np.ndarray) -> np.ndarray:
        """Return the soft counts in these texts, shape (len(indices), query words)."""
        assert texts.vocabulary
        similarities = self.compute_similarities(texts.vocabulary)
        counts = np.empty((len(indices), similarities.shape[1]), np.float32)
        arrays = texts.starts, texts.points, texts.masses
        soft_counts.fill_soft_counts(similarities, *arrays, indices, counts)
        return counts[:, : self._word_count]
