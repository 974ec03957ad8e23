"""`Collection`: documents in memory, with search and classification."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch

from slicewise.core.errors import InputError, warn_if_unconverged
from slicewise.core.progress import Progress
from slicewise.core.standardization import Standardization
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.retrieval.documents import (
    Document,
    as_documents,
    as_list,
    validate_documents,
    validate_identifier,
)
from slicewise.retrieval.encoders import Weighting
from slicewise.retrieval.filters import Filter
from slicewise.retrieval.indexing import AddResult, IndexBatch
from slicewise.retrieval.knn_classifier import (
    ClassificationProblem,
    ClassificationResult,
    EvaluationProblem,
    EvaluationResult,
    Vote,
)
from slicewise.retrieval.matrix import CollectionMatrix, MatrixProblem
from slicewise.retrieval.metrics import MetricMethod, Rerank
from slicewise.retrieval.options import CollectionOptions, is_text_collection, resolve_defaults
from slicewise.retrieval.queries import RankingOptions
from slicewise.retrieval.refitting import Refit
from slicewise.retrieval.search import SearchProblem, SearchResult
from slicewise.retrieval.snapshot import CollectionSnapshot
from slicewise.retrieval.word_embeddings import DEFAULT_MODEL, WordVectors
from slicewise.sliced.options import (
    DEFAULT_P,
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    Precision,
    SlicedOptions,
    document_shared_options,
)
from slicewise.spaces import Space, as_space
from slicewise.spaces.directions import Sampling
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment

Queries = Iterable[Document | str | Array]


@document_shared_options
class Collection:
    """An in-memory index of texts, or of measures in one space. It is thread-safe.

    A text becomes the measure Σ count(w) δ(v_w / ‖v_w‖) / Σ count(w) over its known words w with
    vectors v_w. Documents are compared by the sliced distance of `distance`, along directions that
    are fixed when the first documents are added, and are optionally re-ranked by a finer distance.
    A search of texts ranks them by the hybrid score instead, unless it selects a distance.

    Args:
        documents: The first documents. Without any, the collection is for text, unless it has a
            `space`.
        name: A name for people to read. It has no effect.
        embeddings: For text: `WordVectors`, or the name or directory of a model for
            `WordVectors.from_model`. By default, the default model of that method.
        sentence_model: For text, a Sentence Transformers model that adds to the hybrid score: its
            name on the Hugging Face hub, "name@revision", or a directory. It needs the optional
            dependency `slicewise[sentence]`.
        stop_words: For text, the words to ignore. By default, English function words, but not
            negations.
        store_text: Whether to keep each text, so that hits and `get_document` return it.
        space: For measures, the space of their points, or the name of its kind. Euclidean by
            default.
        n_projections: The number of directions: by default 64 for text, and 256 for measures.
        precision: "float32" or "float64". By default the former for text, and the latter for
            measures.
        standardize: Whether to scale each coordinate of Euclidean measures to mean 0 and standard
            deviation 1. It is fitted to the first documents that are added, as are the default ρ
            and the idf weights, and changes only in `refit`.
        device: Where sliced distances, their lower bounds and sentence vectors are computed, such
            as "cuda". All else uses the CPU, and results are on the CPU.

    Attributes:
        name: The `name` argument.
        skipped: The ids of those of the first documents that had no known word.

    Raises:
        InputError: If a document or an option is invalid, if an option does not apply to this kind
            of collection, or if the model cannot be loaded.

    Examples:
        >>> vectors = sw.WordVectors(["cat", "kitten", "bank"], [[1, 0], [0.8, 0.6], [-1, 0]])
        >>> documents = [sw.Document("pets", "A cat"), sw.Document("money", "The bank")]
        >>> collection = sw.Collection(documents, embeddings=vectors)
        >>> [hit.id for hit in collection.search(["kitten"]).results[0]]
        ['pets', 'money']
    """

    def __init__(
        self,
        documents: Iterable[Document] = (),
        *,
        name: str | None = None,
        embeddings: WordVectors | str | Path | None = None,
        sentence_model: str | Path | None = None,
        stop_words: Sequence[str] | None = None,
        store_text: bool = True,
        space: Space | str | None = None,
        p: float = DEFAULT_P,
        n_projections: int | None = None,
        seed: int = DEFAULT_SEED,
        sampling: Sampling = DEFAULT_SAMPLING,
        directions: Array | None = None,
        precision: Precision | None = None,
        standardize: bool = False,
        device: torch.device | str = "cpu",
        progress: Progress | None = None,
    ) -> None:
        self.to(device)
        self.name = name
        documents = as_documents(documents, "documents")
        is_text = is_text_collection(documents, space, sentence_model or embeddings)
        sliced_options = SlicedOptions(
            space=as_space(space or DEFAULT_SPACE),
            p=p,
            seed=seed,
            sampling=sampling,
            directions=directions,
            standardize=standardize,
            **resolve_defaults(is_text=is_text, n_projections=n_projections, precision=precision),
        )
        options = CollectionOptions(sliced_options, is_text, stop_words, store_text)
        if not isinstance(embeddings, WordVectors | str | Path | None):
            message = "must be WordVectors(words, vectors), or a model's name"
            raise InputError("embeddings", f"{message}; got {type(embeddings).__name__}")
        if not isinstance(embeddings, WordVectors):
            embeddings = WordVectors.from_model(embeddings or DEFAULT_MODEL) if is_text else None
        self._snapshot = CollectionSnapshot(options.create_encoder(embeddings, sentence_model))
        self._write_lock, self._tuned_k = threading.Lock(), dict[str, int]()
        self._column_orders: list[list[str]] = []
        self.skipped = self.add(documents, progress=progress).skipped

    def __len__(self) -> int:
        return self._snapshot.size

    @property
    def ids(self) -> list[str]:
        """The ids of all documents, in the order of insertion."""
        return self._snapshot.list_ids()

    @property
    def standardization(self) -> Standardization | None:
        """With `standardize`, the mean and the scale that were fitted. Otherwise None."""
        return self._snapshot.encoder.standardization

    @property
    def device(self) -> torch.device:
        """The device that computes sliced distances, their lower bounds and sentence vectors."""
        return self._device

    def to(self, device: torch.device | str) -> Self:
        """Change `device` in place.

        Args:
            device: A torch device, such as "cpu" or "cuda".

        Returns:
            This collection.

        Raises:
            InputError: If `device` is unknown or unavailable, or does not support float64.

        Examples:
            >>> sw.Collection(space="euclidean").to("cpu").device
            device(type='cpu')
        """
        try:
            self._device = torch.empty(0, dtype=torch.float64, device=device).device
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            message = f"is {device!r}, which torch cannot use; pass 'cpu' or an available GPU"
            raise InputError("device", f"{message} ({str(error).splitlines()[0]})") from error
        return self

    @document_shared_options
    def add(self, documents: Iterable[Document], *, progress: Progress | None = None) -> AddResult:
        """Add documents atomically. A document replaces any stored one with the same id.

        Args:
            documents: Documents of the collection's kind, with distinct ids.

        Returns:
            The numbers of added and replaced documents, and the ids of skipped texts.

        Raises:
            InputError: If a document is invalid. The collection is then unchanged.

        Examples:
            >>> collection = sw.Collection([sw.Document("a", points=[0.0])])
            >>> collection.add([sw.Document("a", points=[1.0]), sw.Document("b", points=[2.0])])
            AddResult(added=1, replaced=1, skipped=[])
        """
        validated = validate_documents(as_documents(documents, "documents"), "documents")
        aligned, column_orders = self._align_documents(validated, "documents")
        batch = IndexBatch(self._snapshot.encoder, aligned, self._device, progress)
        with self._write_lock:
            self._snapshot, result = batch.update_snapshot(self._snapshot)
            self._column_orders = column_orders
        return result

    def _align_documents(
        self, items: Queries, field: str
    ) -> tuple[list[Document], list[list[str]]]:
        """Align data frames with those already added. Also return the new column orders."""
        alignment = FrameAlignment(self._snapshot.encoder.options.space, self._column_orders)
        documents = as_documents(items, field)
        for index, document in enumerate(documents):
            points = alignment.align_points(document.points, f"{field}[{index}]")
            if points is not document.points:
                documents[index] = replace(document, points=points)
        return documents, alignment.orders

    def get_document(self, id: str | int) -> Document:
        """Return a copy of a stored document.

        Args:
            id: The document's id.

        Returns:
            Its label, its metadata, and its points and weights or its text, if that is stored.

        Raises:
            InputError: If the collection has no such document.

        Examples:
            >>> collection = sw.Collection([sw.Document(1, points=[0.0], metadata={"year": 2024})])
            >>> collection.get_document(1).metadata
            {'year': 2024}
        """
        document_id = str(validate_identifier(id, "id"))
        if (location := self._snapshot.find_document(document_id)) is None:
            raise InputError("id", f"is {document_id[:64]!r}, which is not in the collection")
        segment, row = location
        return segment.copy_document(row)

    def refit(self, *, progress: Progress | None = None) -> None:
        """Fit the idf weights, the default ρ and the standardization to the current documents.

        This changes the distances that use them. The hybrid score needs no refit.

        Args:
            progress: Called with the completed fraction. An exception from it cancels the refit.

        Examples:
            >>> collection = sw.Collection([sw.Document("a", points=[0, 2])], standardize=True)
            >>> _ = collection.add([sw.Document("b", points=[8, 10])])
            >>> collection.refit()
            >>> collection.standardization.mean.tolist()
            [5.0]
        """
        refit = Refit(self._snapshot, progress)
        with self._write_lock:
            self._snapshot = refit.update_snapshot(self._snapshot)

    def remove(self, ids: Iterable[str | int]) -> int:
        """Remove documents by id.

        Args:
            ids: The ids to remove. Unknown ones are ignored.

        Returns:
            The number of documents that were removed.

        Raises:
            InputError: If `ids` is a single string, or contains an invalid id.

        Examples:
            >>> sw.Collection([sw.Document("a", points=[0.0])]).remove(["a", "b"])
            1
        """
        validated_ids = [
            str(validate_identifier(value, f"ids[{index}]"))
            for index, value in enumerate(as_list(ids, "ids"))
        ]
        with self._write_lock:
            self._snapshot, removed_ids = self._snapshot.remove_documents(validated_ids)
        return len(removed_ids)

    @document_shared_options
    def search(
        self,
        queries: Queries,
        *,
        k: int = 10,
        rerank: Rerank | None = None,
        candidates: int | None = None,
        weighting: Weighting = "frequency",
        unbalanced: Unbalanced | None = None,
        filter: Filter | None = None,
        matches: bool = False,
        include_text: bool = True,
        progress: Progress | None = None,
    ) -> SearchResult:
        """Find the k nearest documents of each query.

        With a transport distance, it selects the exact nearest `candidates` by the sliced distance,
        and returns the best k of them by the `rerank` distance. "hybrid" scores every document if
        the query has at most 16 distinct words, and otherwise selects `candidates` by the words
        that they share with it. Equal distances are ordered by id.

        Args:
            queries: A list of texts, of arrays of points of shape (n, *point_shape), or of
                `Document`s.
            k: The maximum number of hits for each query.
            rerank: "hybrid", the default for text, is BM25 on counts of similar words, averaged
                with the cosine of the `sentence_model` if there is one. "wmd" is exact transport:
                Word Mover's Distance (Kusner, Sun, Kolkin and Weinberger, 2015). "uot" is its
                unbalanced form, and "usw" and "suot" are the sliced unbalanced distances. "none",
                the default for measures, keeps the sliced distance.
            candidates: The number of documents to re-rank, at least k. The default is max(40, 2k).
            weighting: "frequency" weights each word by its count. When texts are re-ranked, "idf"
                multiplies that by 1 + log((1 + N) / (1 + N_w)), where N_w of the N fitted documents
                contain the word. The default of `rerank` is then "wmd".
            unbalanced: The options of "uot", "usw" and "suot". Its `method` is then the default
                of `rerank`.
            filter: Conditions on metadata fields and on "label", all of which a hit must meet:
                `{field: value}`, or `{field: {operator: value}}` with the operators "eq", "ne",
                "in", "not_in", "gt", "gte", "lt" and "lte". None stands for a missing field.
            matches: For text, whether each hit lists the pairs of words that matched.
            include_text: Whether each hit has its stored text.

        Returns:
            The hits of each query, nearest first.

        Raises:
            InputError: If a query is invalid or of the wrong kind, or if options conflict.

        Examples:
            >>> collection = sw.Collection([sw.Document(x, points=[x]) for x in (0, 3, 10)])
            >>> hits = collection.search([[4.0]], k=2).results[0]
            >>> [(hit.id, round(hit.distance, 6)) for hit in hits]
            [('3', 1.0), ('0', 4.0)]
        """
        snapshot, queries = self._snapshot, self._align_documents(queries, "queries")[0]
        options = RankingOptions(rerank, candidates, weighting, unbalanced, filter)
        problem = SearchProblem(
            snapshot, queries, options, k=k, with_matches=matches, with_text=include_text
        )
        return warn_if_unconverged(problem.solve_all(progress, self._device))

    @document_shared_options
    def classify(
        self,
        queries: Queries,
        *,
        k: int | None = None,
        vote: Vote = "distance",
        rerank: Rerank | None = None,
        candidates: int | None = None,
        weighting: Weighting = "frequency",
        unbalanced: Unbalanced | None = None,
        filter: Filter | None = None,
        progress: Progress | None = None,
    ) -> ClassificationResult:
        """Predict each query's label by a vote of its k nearest labeled documents.

        Args:
            queries: As in `search`.
            k: The number of neighbors. By default it is chosen from 1 to 19, by leave-one-out
                cross-validation on up to 256 documents. That choice is cached until a tenth of the
                collection has changed.
            vote: With "distance", neighbor i has weight (d_k - d_i) / (d_k - d_1) + 1 / (k - 1).
                With "majority", all neighbors have equal weight.
            rerank: As in `search`, but "wmd" by default for text.
            candidates: As in `search`.
            weighting: As in `search`.
            unbalanced: As in `search`.
            filter: As in `search`. Only the documents that match it vote.

        Returns:
            The label and the confidence of each query, and the k that was used.

        Raises:
            InputError: If no document that matches `filter` has a label, or as in `search`.

        Examples:
            >>> labels = {0: "low", 1: "low", 9: "high"}
            >>> documents = [sw.Document(x, points=[x], label=labels[x]) for x in labels]
            >>> sw.Collection(documents).classify([[2.0], [8.0]], k=1).labels
            ['low', 'high']
        """
        snapshot, queries = self._snapshot, self._align_documents(queries, "queries")[0]
        options = RankingOptions(rerank, candidates, weighting, unbalanced, filter)
        problem = ClassificationProblem(
            snapshot, queries, options, k=k, vote=vote, tuned_k=self._tuned_k
        )
        result = warn_if_unconverged(problem.solve_all(progress, self._device))
        if problem.is_tuning:
            self._tuned_k[problem.tuning_key] = result.k
        return result

    @document_shared_options
    def evaluate(
        self,
        documents: Iterable[Document] | None = None,
        *,
        k: int | None = None,
        vote: Vote = "distance",
        rerank: Rerank | None = None,
        candidates: int | None = None,
        weighting: Weighting = "frequency",
        unbalanced: Unbalanced | None = None,
        filter: Filter | None = None,
        sample: int | None = None,
        progress: Progress | None = None,
    ) -> EvaluationResult:
        """Measure the accuracy of `classify`.

        Args:
            documents: Held-out documents with ids and labels, which do not influence the choice of
                k. Without them, each stored document is classified by the others, and each half of
                the documents is scored at the k that the other half chose.
            k: As in `classify`.
            vote: As in `classify`.
            rerank: As in `classify`.
            candidates: As in `search`.
            weighting: As in `search`.
            unbalanced: As in `search`.
            filter: As in `classify`. It also selects the stored documents to evaluate.
            sample: Without `documents`, the number of stored documents to evaluate. All by default.

        Returns:
            The accuracy, the accuracy at each k that was tried, and the misclassified documents.

        Raises:
            InputError: If `documents` is empty, lacks a label or is combined with `sample`, or as
                in `classify`.

        Examples:
            >>> labels = {0: "low", 1: "low", 9: "high"}
            >>> documents = [sw.Document(x, points=[x], label=labels[x]) for x in labels]
            >>> result = sw.Collection(documents).evaluate(k=1)
            >>> round(result.accuracy, 2), result.mistakes
            (0.67, [Misclassification(id='9', label='high', predicted='low')])
        """
        snapshot = self._snapshot
        held_out = None if documents is None else self._align_documents(documents, "documents")[0]
        options = RankingOptions(rerank, candidates, weighting, unbalanced, filter)
        problem = EvaluationProblem(snapshot, held_out, options, k=k, vote=vote, sample_size=sample)
        return warn_if_unconverged(problem.solve_all(progress, self._device))

    @document_shared_options
    def distance_matrix(
        self,
        *,
        method: MetricMethod | None = None,
        weighting: Weighting = "frequency",
        unbalanced: Unbalanced | None = None,
        progress: Progress | None = None,
    ) -> CollectionMatrix:
        """Compute the distances between all pairs of the N documents.

        Args:
            method: "sliced" by default, or "wmd", "uot", "usw" or "suot", as for `rerank` in
                `search`.
            weighting: As in `search`. "idf" does not apply to "sliced".
            unbalanced: As in `search`.

        Returns:
            The ids in the order of insertion, and the (N, N) matrix.

        Raises:
            InputError: If an option is invalid, or does not apply to `method`.

        Examples:
            >>> collection = sw.Collection([sw.Document(x, points=[x]) for x in (0, 3)])
            >>> collection.distance_matrix().distances.round(decimals=6).tolist()
            [[0.0, 3.0], [3.0, 0.0]]
        """
        problem = MatrixProblem(
            self._snapshot, method=method, weighting=weighting, unbalanced=unbalanced
        )
        return warn_if_unconverged(problem.solve_all(progress, self._device))
