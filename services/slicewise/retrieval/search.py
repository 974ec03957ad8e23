"""Nearest-neighbor search: its problem and its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from slicewise.core.errors import InputError
from slicewise.core.progress import Progress
from slicewise.retrieval.documents import Document, Label
from slicewise.retrieval.encoders import TextEncoder
from slicewise.retrieval.metadata import Metadata
from slicewise.retrieval.queries import (
    QueryResult,
    RankedQuery,
    RankingOptions,
    RankingProblem,
    select_query,
)
from slicewise.retrieval.scanner import Scanner
from slicewise.retrieval.snapshot import CollectionSnapshot
from slicewise.retrieval.wmd import WmdSolver, WordMatch


@dataclass(frozen=True)
class Hit:
    """One of the nearest documents of a query.

    Attributes:
        id: The document's id.
        distance: Its distance from the query: the re-ranking one, or else the sliced one. With
            "hybrid", it is 1 - `score`.
        label: The document's label, if it has one.
        matches: With `matches=True`, the pairs of words, by increasing distance.
        score: With "hybrid", the document's relevance, from 0 to 1. Otherwise None.
        text: The document's text, if the collection stores texts.
        metadata: The document's metadata, if it has any.

    Examples:
        >>> collection = sw.Collection([sw.Document(x, points=[x]) for x in (0, 3)])
        >>> hit = collection.search([[2.0]]).results[0][0]
        >>> hit.id, round(hit.distance, 6)
        ('3', 1.0)
    """

    id: str
    distance: float
    label: Label | None
    matches: list[WordMatch] | None
    score: float | None
    text: str | None
    metadata: Metadata | None


@dataclass(frozen=True)
class SearchResult(QueryResult):
    """The result of `Collection.search`.

    Attributes:
        results: For each query, up to k hits, sorted by distance and then by id.
        skipped: The indices of the queries with no known word. They have no hits.
        warnings: Why queries were skipped, and any likely mistake in `filter`.
        rho: For an unbalanced distance, the ρ of each marginal, where None means infinite.
            Otherwise None.
        converged: For an unbalanced distance, whether every pair met its tolerance. Otherwise None.

    Examples:
        >>> vectors = sw.WordVectors(["cat"], [[1.0]])
        >>> collection = sw.Collection([sw.Document("a", "cat")], embeddings=vectors)
        >>> result = collection.search(["cat", "zebra"])
        >>> [len(hits) for hits in result.results], result.skipped
        ([1, 0], [1])
        >>> print(*result.warnings)
        queries[1] was skipped, because it has no word that the collection's word vectors know
    """

    results: list[list[Hit]]
    skipped: list[int]
    warnings: list[str]


class SearchOutput(TypedDict):
    #: Each hit's id and label, its distance, and its matches. None for a skipped query.
    hits: list[tuple[tuple[str, Label | None], float, list[dict[str, Any]] | None]] | None
    converged: bool


class SearchProblem(RankingProblem[SearchResult, SearchOutput]):
    def __init__(
        self,
        snapshot: CollectionSnapshot,
        queries: Sequence[Document],
        options: RankingOptions,
        *,
        k: int,
        with_matches: bool,
        with_text: bool,
    ) -> None:
        encoder, selects_transport = (
            snapshot.encoder,
            options.unbalanced or options.weighting == "idf",
        )
        if isinstance(encoder, TextEncoder) and options.rerank is None and not selects_transport:
            options = replace(options, rerank=encoder.search_method)
        super().__init__(snapshot, options, queries, "queries", k)
        if with_matches and snapshot.encoder.kind != "text":
            raise InputError("matches", "pairs words, but this collection holds measures; omit it")
        self.with_matches, self.with_text = with_matches, with_text

    def __len__(self) -> int:
        return len(self.queries)

    def _generate_outputs(
        self, items: range, scanner: Scanner, progress: Progress | None
    ) -> Iterator[SearchOutput]:
        for ranked in self._rank_queries(items, scanner, progress):
            yield self._build_output(ranked, progress)

    def _compute_matches(
        self, ranked: RankedQuery, progress: Progress | None
    ) -> list[list[WordMatch]]:
        snapshot, positions = self.snapshot, ranked.neighbors.positions
        if query := ranked.hybrid_query:
            compute_matches = self._hybrid_ranker.compute_matches
            return [compute_matches(query, position, progress) for position in positions.tolist()]
        assert isinstance(snapshot.encoder, TextEncoder)
        texts = snapshot.gather_measures(positions)
        solver = WmdSolver(snapshot.encoder, texts, self.metric.weighting)
        return solver.compute_matches(select_query(ranked.batch, ranked.row), progress)

    def _build_output(self, ranked: RankedQuery | None, progress: Progress | None) -> SearchOutput:
        if ranked is None:
            return {"hits": None, "converged": True}
        positions, distances = ranked.neighbors
        plans: list[Any] = [None] * len(positions)
        if self.with_matches and len(positions):
            # The fields of WordMatch are public, and so are stable as stored keys.
            plans = [list(map(vars, plan)) for plan in self._compute_matches(ranked, progress)]
        documents = self.snapshot.get_ids_and_labels(positions)
        hits = zip(documents, distances.tolist(), plans, strict=True)
        return {"hits": list(hits), "converged": ranked.converged}

    def _build_hit(self, hit_id: str, distance: float, plan: list[dict[str, Any]] | None) -> Hit:
        location = self.snapshot.find_document(hit_id)
        assert location
        segment, row = location
        return Hit(
            id=hit_id,
            distance=distance,
            label=segment.labels[row],
            matches=None if plan is None else [WordMatch(**item) for item in plan],
            score=1 - distance if self.metric.method == "hybrid" else None,
            text=segment.texts[row] if self.with_text else None,
            metadata=segment.copy_metadata(row),
        )

    def build_result(self, outputs: list[SearchOutput]) -> SearchResult:
        results = [
            [
                self._build_hit(hit_id, distance, plan)
                for (hit_id, _), distance, plan in output["hits"] or ()
            ]
            for output in outputs
        ]
        skipped = [index for index, output in enumerate(outputs) if output["hits"] is None]
        warnings = self._list_warnings(skipped)
        return SearchResult(results, skipped, warnings, **self._summarize_convergence(outputs))
