"""The base classes of a collection's read operations, which split their work into items."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from slicewise.backends.devices import run_with_oom_retry
from slicewise.core.errors import check_integer
from slicewise.core.progress import Progress
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.retrieval.device_scanner import DeviceScanner
from slicewise.retrieval.documents import Document
from slicewise.retrieval.encoders import TextEncoder, Weighting
from slicewise.retrieval.filters import DocumentFilter, Filter
from slicewise.retrieval.hybrid import HybridQuery, HybridRanker
from slicewise.retrieval.knn_search import Neighbors, find_nearest, select_nearest
from slicewise.retrieval.metrics import Metric, Rerank, build_metric
from slicewise.retrieval.ragged import split_batches
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.scanner import BATCH_POINTS, Scanner
from slicewise.retrieval.snapshot import CollectionSnapshot

_MIN_DEFAULT_CANDIDATES = 40
_MAX_QUERY_WARNINGS = 10
_HYBRID_BATCH_SIZE = 32  # queries that are encoded together


@dataclass(frozen=True, kw_only=True)
class QueryResult:
    """The fields that the results of all read operations share. Each subclass documents them."""

    rho: tuple[float | None, float | None] | None
    converged: bool | None


class CollectionProblem[Result, Output: Mapping[str, Any]](ABC):
    """A validated read operation on one snapshot.

    Its work is `len(self)` independent items. The library computes them all in `solve_all`. The
    service may distribute ranges of them over workers, and stores their outputs in between. So an
    output is JSON with arrays in it, and its keys are a stored format. Each has "converged".
    """

    def __init__(self, snapshot: CollectionSnapshot, metric: Metric) -> None:
        self.snapshot, self.metric = snapshot, metric

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _generate_outputs(
        self, items: range, scanner: Scanner, progress: Progress | None
    ) -> Iterator[Output]: ...

    @abstractmethod
    def build_result(self, outputs: list[Output]) -> Result:
        """Combine the outputs of all items, in order."""

    def compute_outputs(
        self, items: range, progress: Progress | None, device: torch.device
    ) -> list[Output]:
        """`device` computes sliced distances, their bounds and sentence vectors."""
        snapshot, outputs = self.snapshot, list[Output]()
        report = progress and (lambda _: progress(len(outputs) / len(items)))

        def complete_outputs(max_entries: int) -> list[Output]:
            if device.type == "cpu" or not snapshot.size:
                scanner = Scanner(snapshot)
            else:
                scanner = DeviceScanner(snapshot, device, max_entries)
            for output in self._generate_outputs(items[len(outputs) :], scanner, report):
                outputs.append(output)  # progress and a retry both read the partial list
            return outputs

        return run_with_oom_retry(complete_outputs, device)

    def solve_all(self, progress: Progress | None, device: torch.device) -> Result:
        return self.build_result(self.compute_outputs(range(len(self)), progress, device))

    def _summarize_convergence(self, outputs: list[Output]) -> dict[str, Any]:
        """Return the fields of `QueryResult`."""
        converged = all(output["converged"] for output in outputs)
        return {"rho": self.metric.rho, "converged": converged if self.metric.unbalanced else None}


@dataclass(frozen=True)
class RankingOptions:
    """The options that search, classification and evaluation share. See `Collection.search`."""

    rerank: Rerank | None
    candidates: int | None
    weighting: Weighting
    unbalanced: Unbalanced | None
    filter: Filter | None

    def build_metric(self, snapshot: CollectionSnapshot) -> Metric:
        encoder = snapshot.encoder
        return build_metric(encoder, "rerank", self.rerank, self.weighting, self.unbalanced)


class RankedQuery(NamedTuple):
    """The neighbors of the query in this `row` of a `batch`."""

    batch: RaggedMeasures
    row: int
    neighbors: Neighbors
    converged: bool
    hybrid_query: HybridQuery | None = None


def select_query(batch: RaggedMeasures, row: int) -> RaggedMeasures:
    return batch if len(batch) == 1 else batch.select_measures(np.array([row]))


class RankingProblem[Result, Output: Mapping[str, Any]](CollectionProblem[Result, Output]):
    """An item is one query: a shortlist of its nearest candidates, re-ranked to k."""

    def __init__(
        self,
        snapshot: CollectionSnapshot,
        options: RankingOptions,
        queries: Sequence[Document],
        field: str,
        k: int,
    ) -> None:
        super().__init__(snapshot, options.build_metric(snapshot))
        metric, candidates = self.metric, options.candidates
        self._filter = DocumentFilter(options.filter)
        check_integer("k", k, 1)
        if candidates is not None:
            check_integer("candidates", candidates, k)
        self.queries, self.field, self.k = queries, field, min(k, snapshot.size)
        self.query_sizes = snapshot.encoder.check_documents(queries, field)
        candidates = candidates or max(_MIN_DEFAULT_CANDIDATES, 2 * k)
        self.candidate_count = min(k if metric.method == "sliced" else candidates, snapshot.size)

    @cached_property
    def is_allowed(self) -> np.ndarray:
        """Whether the document at each position can be a neighbor."""
        return self._filter.compute_mask(self.snapshot)

    @cached_property
    def _hybrid_ranker(self) -> HybridRanker:
        return HybridRanker(self.snapshot)

    def _list_warnings(self, skipped: list[int]) -> list[str]:
        """Explain the filter's likely mistakes, and the first `skipped` queries."""
        warnings, encoder = self._filter.list_warnings(self.snapshot), self.snapshot.encoder
        for index in skipped[:_MAX_QUERY_WARNINGS]:
            assert isinstance(encoder, TextEncoder)
            cause = encoder.describe_empty_text(self.queries[index])
            warnings.append(f"{self.field}[{index}] was skipped, because it {cause}")
        if (omitted_count := len(skipped) - _MAX_QUERY_WARNINGS) > 0:
            warnings.append(f"{omitted_count:,} more queries were skipped")
        return warnings

    def _split_queries(self, sizes: np.ndarray, scanner: Scanner) -> Iterator[np.ndarray]:
        if self.metric.method != "hybrid":
            return scanner.split_queries(sizes)
        return split_batches(np.maximum(sizes, BATCH_POINTS // _HYBRID_BATCH_SIZE), BATCH_POINTS)

    def _rank_queries(
        self, items: range, scanner: Scanner, progress: Progress | None
    ) -> Iterator[RankedQuery | None]:
        """Rank these indices of `queries`. A query with no known word yields None."""
        for batch in self._split_queries(self.query_sizes[items.start : items.stop], scanner):
            documents = [self.queries[items[index]] for index in batch]
            encoded, nonempty = self.snapshot.encoder.encode_documents(documents)
            sentence_vectors = None
            if (model := self.metric.sentence_model) and len(nonempty) and self.snapshot.size:
                texts = [documents[row].text or "" for row in nonempty]
                sentence_vectors = model.embed_texts(texts, "query", scanner.device, progress)
            rankings = self._rank_batch(encoded, sentence_vectors, None, scanner, progress)
            nonempty_rows = set(nonempty)
            for row in range(len(batch)):
                yield next(rankings) if row in nonempty_rows else None

    def _rank_stored_documents(
        self, positions: np.ndarray, scanner: Scanner, progress: Progress | None
    ) -> Iterator[RankedQuery]:
        """Rank the other documents for each of these."""
        snapshot = self.snapshot
        for batch in self._split_queries(snapshot.point_counts[positions], scanner):
            measures, sentence_vectors = snapshot.gather_measures(positions[batch]), None
            if self.metric.sentence_model:
                sentence_vectors = snapshot.gather_sentence_vectors(positions[batch])
            yield from self._rank_batch(
                measures, sentence_vectors, positions[batch], scanner, progress
            )

    def _rank_batch(
        self,
        queries: RaggedMeasures,
        sentence_vectors: np.ndarray | None,
        excluded: np.ndarray | None,
        scanner: Scanner,
        progress: Progress | None,
    ) -> Iterator[RankedQuery]:
        if self.metric.method != "hybrid":
            yield from self._rank_by_transport(queries, excluded, scanner, progress)
            return
        allowed = np.flatnonzero(self.is_allowed)
        for row in range(len(queries)):
            positions = allowed if excluded is None else allowed[allowed != excluded[row]]
            if not len(positions):
                yield RankedQuery(queries, row, Neighbors(positions, np.empty(0)), True)
                continue
            ranker, vector = (
                self._hybrid_ranker,
                None if sentence_vectors is None else sentence_vectors[row],
            )
            query = ranker.build_query(select_query(queries, row), vector)
            neighbors = ranker.find_nearest(
                query, positions, self.k, self.candidate_count, progress
            )
            yield RankedQuery(queries, row, neighbors, True, query)

    def _rank_by_transport(
        self,
        queries: RaggedMeasures,
        excluded: np.ndarray | None,
        scanner: Scanner,
        progress: Progress | None,
    ) -> Iterator[RankedQuery]:
        snapshot, count = self.snapshot, self.candidate_count
        nearest = find_nearest(scanner, queries, count, self.is_allowed, excluded, progress)
        for row, neighbors in enumerate(nearest):
            if self.metric.method == "sliced" or not len(neighbors.positions):
                yield RankedQuery(queries, row, neighbors, True)
                continue
            query, positions = select_query(queries, row), np.sort(neighbors.positions)
            blocks = [
                self.metric.compute_matrix(
                    query, snapshot.gather_measures(positions[batch]), progress
                )
                for batch in split_batches(snapshot.point_counts[positions], BATCH_POINTS)
            ]
            distances = np.concatenate([matrix[0] for matrix, _ in blocks])
            neighbors = select_nearest(snapshot, positions, distances, self.k)
            yield RankedQuery(queries, row, neighbors, all(converged for _, converged in blocks))
