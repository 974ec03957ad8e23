"""k-nearest-neighbor classification, the choice of k, and the evaluation of accuracy."""

import hashlib
import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypedDict, get_args

import numpy as np

from slicewise.core.errors import InputError, check_choice, check_integer
from slicewise.core.progress import Progress
from slicewise.retrieval.documents import Document, Label, validate_documents
from slicewise.retrieval.filters import DocumentFilter
from slicewise.retrieval.queries import QueryResult, RankedQuery, RankingOptions, RankingProblem
from slicewise.retrieval.scanner import Scanner
from slicewise.retrieval.snapshot import CollectionSnapshot

Vote = Literal["distance", "majority"]

_K_GRID = (1, 3, 5, 7, 9, 13, 19)
_TUNING_SAMPLE_SIZE = 256  # documents whose leave-one-out errors choose k


@dataclass(frozen=True)
class ClassificationResult(QueryResult):
    """The result of `Collection.classify`.

    Attributes:
        labels: The predicted label of each query, or None if it was skipped.
        confidences: For each query, the predicted label's fraction of the vote.
        k: The number of neighbors that voted.
        skipped: The indices of the queries with no known word.
        warnings: Why queries were skipped, and any likely mistake in `filter`.
        rho: For an unbalanced distance, the ρ of each marginal, where None means infinite.
            Otherwise None.
        converged: For an unbalanced distance, whether every pair met its tolerance. Otherwise None.

    Examples:
        >>> documents = [sw.Document(x, points=[x], label=x // 5) for x in (0, 1, 9)]
        >>> result = sw.Collection(documents).classify([[2.0]], k=3, vote="majority")
        >>> result.labels, round(result.confidences[0], 2)
        ([0], 0.67)
    """

    labels: list[Label | None]
    confidences: list[float]
    k: int
    skipped: list[int]
    warnings: list[str]


@dataclass(frozen=True)
class Misclassification:
    """A document that `Collection.evaluate` classified incorrectly.

    Attributes:
        id: The document's id.
        label: Its true label.
        predicted: The predicted label, or None if it has no known word or no neighbor.

    Examples:
        >>> documents = [sw.Document(x, points=[x], label=x // 5) for x in (0, 1, 9)]
        >>> sw.Collection(documents).evaluate(k=1).mistakes
        [Misclassification(id='9', label=1, predicted=0)]
    """

    id: str
    label: Label
    predicted: Label | None


@dataclass(frozen=True)
class EvaluationResult(QueryResult):
    """The result of `Collection.evaluate`.

    Attributes:
        accuracy: The fraction of correct predictions, with k chosen on other documents. A text
            with no known word counts as incorrect.
        k: The provided k, or the one that leave-one-out cross-validation chose.
        n_documents: The number of documents that were evaluated.
        ks: Each k that was tried.
        accuracies: The accuracy at each of `ks`.
        mistakes: The documents that were classified incorrectly.
        rho: For an unbalanced distance, the ρ of each marginal, where None means infinite.
            Otherwise None.
        converged: For an unbalanced distance, whether every pair met its tolerance. Otherwise None.

    Examples:
        >>> documents = [sw.Document(x, points=[x], label=x // 5) for x in (0, 1, 9)]
        >>> result = sw.Collection(documents).evaluate([sw.Document("a", points=[8], label=1)])
        >>> result.accuracy, result.k, result.n_documents
        (1.0, 1, 1)
    """

    accuracy: float
    k: int
    n_documents: int
    ks: list[int]
    accuracies: list[float]
    mistakes: list[Misclassification]


class NeighborOutput(TypedDict):
    """A document's id and label, and the labels and distances of its neighbors."""

    id: str | int | None
    label: Label | None
    labels: list[Label | None]
    distances: list[float]
    converged: bool


def _predict_label(output: NeighborOutput, k: int, vote: Vote) -> tuple[Label | None, float]:
    """Return a label and its confidence. The nearer label wins a tie. 7 and "7" are one label."""
    labels, distances = output["labels"][:k], np.array(output["distances"][:k])
    if not labels:
        return None, 0.0
    weights, totals = np.ones(len(labels)), dict[str, float]()
    if vote == "distance" and (spread := distances[-1] - distances[0]) > 0:
        # Dudani's rule (1976), with an offset that gives the last neighbor a positive weight.
        weights = (distances[-1] - distances) / spread + 1 / (len(labels) - 1)
    for label, weight in zip(labels, weights.tolist(), strict=True):
        totals[str(label)] = totals.get(str(label), 0) + weight
    winner = max(labels, key=lambda label: totals[str(label)])
    return winner, totals[str(winner)] / sum(totals.values())


class KnnProblem[Result](RankingProblem[Result, NeighborOutput]):
    """The items are the queries, followed by a leave-one-out sample of the stored documents."""

    def __init__(
        self,
        snapshot: CollectionSnapshot,
        options: RankingOptions,
        queries: Sequence[Document],
        field: str,
        k: int | None,
        vote: Vote,
        sample_size: int,
    ) -> None:
        check_choice("vote", vote, get_args(Vote))
        is_allowed = DocumentFilter(options.filter).compute_mask(snapshot)
        is_allowed = is_allowed & snapshot.is_live_and_labeled
        labeled_count, candidates = int(is_allowed.sum()), options.candidates
        max_k = max(1, labeled_count - 1)
        if candidates is not None:
            check_integer("candidates", candidates, 1)
            max_k = min(max_k, candidates)
        k_grid = [value for value in _K_GRID if value <= max_k]
        super().__init__(snapshot, options, queries, field, k_grid[-1] if k is None else k)
        self.is_allowed = is_allowed
        if not labeled_count and snapshot.is_live_and_labeled.any():
            causes = ["matches no document with a label", *self._list_warnings([])]
            raise InputError("filter", "; ".join(causes))
        if not labeled_count:
            raise InputError("collection", "has no document with a label; add labeled documents")
        self._vote, self._k_grid = vote, k_grid if k is None else [min(k, labeled_count)]
        self.sample_size = min(sample_size, labeled_count)

    @cached_property
    def _sample_positions(self) -> list[int]:
        """Sampled by a hash of the id, so that they do not depend on the layout of the segments."""
        positions = np.flatnonzero(self.is_allowed)
        digests = (
            hashlib.sha256(document_id.encode(errors="replace")).digest()
            for document_id, _ in self.snapshot.get_ids_and_labels(positions)
        )
        sample = heapq.nsmallest(self.sample_size, zip(digests, positions.tolist(), strict=True))
        return [position for _, position in sample]

    def __len__(self) -> int:
        return len(self.queries) + self.sample_size

    def _generate_outputs(
        self, items: range, scanner: Scanner, progress: Progress | None
    ) -> Iterator[NeighborOutput]:
        snapshot, query_count = self.snapshot, len(self.queries)
        query_indices = range(query_count)[items.start : items.stop]
        rankings = self._rank_queries(query_indices, scanner, progress)
        for index, ranked in zip(query_indices, rankings, strict=True):
            yield self._build_output(self.queries[index].id, self.queries[index].label, ranked)
        if items.stop <= query_count:
            return
        span = slice(max(0, items.start - query_count), items.stop - query_count)
        sample = np.array(self._sample_positions[span])
        documents = snapshot.get_ids_and_labels(sample)
        rankings = self._rank_stored_documents(sample, scanner, progress)
        for (document_id, label), ranked in zip(documents, rankings, strict=True):
            yield self._build_output(document_id, label, ranked)

    def _build_output(
        self, document_id: str | int | None, label: Label | None, ranked: RankedQuery | None
    ) -> NeighborOutput:
        output = NeighborOutput(
            id=document_id, label=label, labels=[], distances=[], converged=True
        )
        if ranked is not None:
            positions, distances = ranked.neighbors
            output["labels"] = [label for _, label in self.snapshot.get_ids_and_labels(positions)]
            output["distances"], output["converged"] = distances.tolist(), ranked.converged
        return output

    def _find_mistakes(self, outputs: list[NeighborOutput], k: int) -> list[Misclassification]:
        mistakes = []
        for output in outputs:
            label, (predicted, _) = output["label"], _predict_label(output, k, self._vote)
            assert label is not None
            if predicted is None or str(predicted) != str(label):
                mistakes.append(Misclassification(str(output["id"]), label, predicted))
        return mistakes

    def _choose_k(self, sample: list[NeighborOutput]) -> int:
        """Return the lower median of the best values: a large k may outvote a rare label."""
        error_counts = {k: len(self._find_mistakes(sample, k)) for k in self._k_grid}
        best_ks = [k for k in self._k_grid if error_counts[k] == min(error_counts.values())]
        return best_ks[(len(best_ks) - 1) // 2]


class ClassificationProblem(KnnProblem[ClassificationResult]):
    """Without `k`, it uses `tuned_k[tuning_key]`, or else chooses k by cross-validation.

    In the latter case `is_tuning` is true, and the caller should cache the result's k.
    """

    def __init__(
        self,
        snapshot: CollectionSnapshot,
        queries: Sequence[Document],
        options: RankingOptions,
        *,
        k: int | None,
        vote: Vote,
        tuned_k: Mapping[str, int],
    ) -> None:
        metric, candidates = options.build_metric(snapshot), options.candidates
        settings = repr((metric.method, metric.weighting, metric.unbalanced, candidates, vote))
        settings += repr(options.filter) if options.filter else ""
        self.tuning_key = f"{snapshot.epoch}-{hashlib.sha256(settings.encode()).hexdigest()[:16]}"
        k = tuned_k.get(self.tuning_key) if k is None else k
        self.is_tuning = k is None
        sample_size = _TUNING_SAMPLE_SIZE if self.is_tuning else 0
        super().__init__(snapshot, options, queries, "queries", k, vote, sample_size)

    def build_result(self, outputs: list[NeighborOutput]) -> ClassificationResult:
        query_outputs, sample = outputs[: len(self.queries)], outputs[len(self.queries) :]
        k = self._choose_k(sample)
        predictions = [_predict_label(output, k, self._vote) for output in query_outputs]
        skipped = [index for index, output in enumerate(query_outputs) if not output["labels"]]
        return ClassificationResult(
            labels=[label for label, _ in predictions],
            confidences=[confidence for _, confidence in predictions],
            k=k,
            skipped=skipped,
            warnings=self._list_warnings(skipped),
            **self._summarize_convergence(outputs),
        )


class EvaluationProblem(KnnProblem[EvaluationResult]):
    """Evaluates held-out `documents` or, without any, a leave-one-out sample of the stored ones."""

    def __init__(
        self,
        snapshot: CollectionSnapshot,
        documents: Sequence[Document] | None,
        options: RankingOptions,
        *,
        k: int | None,
        vote: Vote,
        sample_size: int | None,
    ) -> None:
        if documents is None:
            sample_size = max(1, snapshot.size) if sample_size is None else sample_size
            check_integer("sample", sample_size, 1)
        elif sample_size is not None:
            raise InputError("sample", "selects stored documents; omit either it or `documents`")
        elif not documents:
            raise InputError("documents", "is empty; omit it to cross-validate the collection")
        else:
            sample_size = _TUNING_SAMPLE_SIZE if k is None else 0
        documents = validate_documents(documents or [], "documents")
        for index, document in enumerate(documents):
            if document.label is None:
                raise InputError(f"documents[{index}].label", "is required")
        super().__init__(snapshot, options, documents, "documents", k, vote, sample_size)

    def build_result(self, outputs: list[NeighborOutput]) -> EvaluationResult:
        held_out, sample = outputs[: len(self.queries)], outputs[len(self.queries) :]
        k, evaluated = self._choose_k(sample), held_out or sample
        mistakes = self._find_mistakes(held_out, k) if held_out else self._cross_validate(sample)
        error_counts = [len(self._find_mistakes(evaluated, value)) for value in self._k_grid]
        return EvaluationResult(
            accuracy=1 - len(mistakes) / len(evaluated),
            k=k,
            n_documents=len(evaluated),
            ks=self._k_grid,
            accuracies=[1 - count / len(evaluated) for count in error_counts],
            mistakes=mistakes,
            **self._summarize_convergence(outputs),
        )

    def _cross_validate(self, sample: list[NeighborOutput]) -> list[Misclassification]:
        """Score each half at the k that the other chose. The overall best k would be biased."""
        folds = sample[0::2], sample[1::2]
        return [
            mistake
            for test_fold, tuning_fold in (folds, folds[::-1])
            for mistake in self._find_mistakes(test_fold, self._choose_k(tuning_fold))
        ]
