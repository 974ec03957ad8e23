"""The operations that read a collection."""

import sys
from itertools import chain
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

import slicewise
from slicewise import ClassificationResult
from slicewise.retrieval import (
    ClassificationProblem,
    EvaluationProblem,
    MatrixProblem,
    MetricMethod,
    RankingOptions,
    Rerank,
    SearchProblem,
    Vote,
    Weighting,
)
from slicewise_service.collections.store import CollectionVersion
from slicewise_service.cost_model.search import RESULT_COPY_COUNT
from slicewise_service.errors import LimitExceededError
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.matrices import plot_distance_matrix
from slicewise_service.plots.rankings import plot_classification, plot_evaluation, plot_search
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.documents import (
    CollectionRequest,
    Documents,
    Identifier,
    convert_documents,
)
from slicewise_service.schemas.unbalanced import ResultRho, Unbalanced
from slicewise_service.tasks.collection_query import CollectionQueryTask
from slicewise_service.tasks.task import ExecutionContext, Task

_QUERIES_DESCRIPTION = "The texts or measures to look up. They need no ids."
_SkippedQueries = Annotated[
    list[int], Field(description="The indices of the queries with no known word.")
]
_Warnings = Annotated[
    list[str], Field(description="Why queries were skipped, and any likely mistake in `filter`.")
]


class _MetricRequest(CollectionRequest):
    weighting: Weighting = Field(
        "frequency",
        description="`frequency` weights words by their counts. `idf` gives rare words more "
        "weight, under any distance but the sliced one.",
    )
    unbalanced: Unbalanced | None = Field(
        None, description="The options of the distances `uot`, `usw` and `suot`."
    )


class _RankingRequest(_MetricRequest):
    rerank: Rerank | None = Field(
        None,
        description="What ranks the documents. For text, the default is `hybrid` in a search and "
        "`wmd` in a classification. For measures, it is `none`.",
    )
    candidates: int | None = Field(
        None, lt=2**63, description="The number of documents to re-rank; max(40, 2k) by default."
    )
    filter: dict[str, Any] | None = Field(
        None,
        description="Conditions on metadata fields and on `label`: {field: value}, or {field: "
        "{operator: value}} with `eq`, `ne`, `in`, `not_in`, `gt`, `gte`, `lt` and `lte`.",
    )

    def build_options(self) -> RankingOptions:
        unbalanced = self.unbalanced.to_domain() if self.unbalanced else None
        return RankingOptions(self.rerank, self.candidates, self.weighting, unbalanced, self.filter)


class _KnnRequest(_RankingRequest):
    k: int | None = Field(
        None, lt=2**63, description="The number of neighbors; by default from cross-validation."
    )
    vote: Vote = Field(
        "distance",
        description="`distance` gives nearer neighbors more weight, and `majority` does not.",
    )


class SearchRequest(_RankingRequest):
    queries: Documents = Field(description=_QUERIES_DESCRIPTION)
    k: int = Field(10, lt=2**63, description="The maximum number of hits for each query.")
    matches: bool = Field(False, description="Add the pairs of matched words to each hit.")
    include_text: bool | None = Field(
        None, description="Add the stored text to each hit.", json_schema_extra={"default": True}
    )


class ClassifyRequest(_KnnRequest):
    queries: Documents = Field(description=_QUERIES_DESCRIPTION)


class EvaluateRequest(_KnnRequest):
    documents: Documents | None = Field(
        None,
        description="Held-out documents with labels. Without them, each stored document is "
        "classified by the others.",
    )
    sample: int | None = Field(
        None, lt=2**63, description="The number of stored documents to evaluate; all by default."
    )


class CollectionMatrixRequest(_MetricRequest):
    method: MetricMethod | None = Field(None, description="The distance; `sliced` by default.")


class _AttributeModel(BaseModel):
    """Reads its fields from the attributes of the library's result."""

    model_config = ConfigDict(from_attributes=True)


class _QueryResult(_AttributeModel):
    rho: ResultRho
    converged: bool | None = Field(
        description="For an unbalanced distance, whether every pair met its tolerance."
    )


class Match(_AttributeModel):
    """A pair of words that matched: under a transport distance, an entry of the optimal plan."""

    query_word: str = Field(description="The word of the query.")
    word: str = Field(description="The word of the document that it is transported to.")
    mass: float = Field(description="The transported fraction of the query's mass.")
    distance: float = Field(description="The distance between the unit vectors of the two words.")


class Hit(_AttributeModel):
    id: str = Field(description="The document's id.")
    distance: float = Field(description="Its distance from the query; with `hybrid`, 1 - `score`.")
    label: Identifier | None = Field(description="Its label, if it has one.")
    matches: list[Match] | None = Field(description="If requested, the pairs of matched words.")
    score: float | None = Field(None, description="With `hybrid`, its relevance, from 0 to 1.")
    text: str | None = Field(None, description="Its text, if the collection stores texts.")
    metadata: dict[str, Any] | None = Field(None, description="Its metadata, if it has any.")


class SearchResult(_QueryResult):
    results: list[list[Hit]] = Field(
        description="For each query, its hits, sorted by distance and then by id."
    )
    skipped: _SkippedQueries
    warnings: _Warnings = []


class ClassifyResult(_QueryResult):
    labels: list[Identifier | None] = Field(
        description="The predicted label of each query; null if it was skipped."
    )
    confidences: list[float] = Field(description="Each predicted label's fraction of the vote.")
    k: int = Field(description="The number of neighbors that voted.")
    skipped: _SkippedQueries
    warnings: _Warnings = []


class Mistake(_AttributeModel):
    id: str = Field(description="The id of the misclassified document.")
    label: Identifier = Field(description="Its true label.")
    predicted: Identifier | None = Field(description="The predicted label, if there is one.")


class EvaluateResult(_QueryResult):
    accuracy: float = Field(description="The fraction of correct predictions.")
    k: int = Field(description="The provided k, or the one that cross-validation chose.")
    n_documents: int = Field(description="The number of documents that were evaluated.")
    ks: list[int] = Field(description="Each k that was tried.")
    accuracies: list[float] = Field(description="The accuracy at each of `ks`.")
    mistakes: list[Mistake] = Field(description="The misclassified documents.")


class CollectionMatrixResult(_QueryResult):
    ids: list[str] = Field(description="The id of each row and column, in the order of insertion.")
    distances: ResultArray = Field(description="The distances between N documents, (N, N).")


def _create_search_task(request: SearchRequest, context: ExecutionContext) -> Task:
    def build_problem(version: CollectionVersion) -> SearchProblem:
        queries, options = convert_documents(request.queries), request.build_options()
        return SearchProblem(
            version.snapshot,
            queries,
            options,
            k=request.k,
            with_matches=request.matches,
            with_text=request.include_text is not False,
        )

    def check_result_size(_: SearchProblem, result: slicewise.SearchResult) -> None:
        """The estimate uses the mean size of a document, but the hits may be the largest ones."""
        hits = chain.from_iterable(result.results)
        values = (value for hit in hits for value in (hit.text, *(hit.metadata or {}).values()))
        text_bytes = sum(sys.getsizeof(value) for value in values if isinstance(value, str))
        if RESULT_COPY_COUNT * text_bytes > context.limits.max_memory_bytes:
            amount = f"{text_bytes / 1e6:,.0f} MB of text"
            message = f"have {amount} in their hits, which is too much for max_memory_bytes"
            hint = "use fewer queries or a smaller k, or set include_text to false"
            raise LimitExceededError.for_field("queries", f"{message}; {hint}")

    return CollectionQueryTask(
        request.collection, context, build_problem, SearchResult, check_result_size
    )


def _create_classification_task(request: ClassifyRequest, context: ExecutionContext) -> Task:
    def build_problem(version: CollectionVersion) -> ClassificationProblem:
        return ClassificationProblem(
            version.snapshot,
            convert_documents(request.queries),
            request.build_options(),
            k=request.k,
            vote=request.vote,
            tuned_k=version.manifest.tuned_k,
        )

    def save_tuned_k(problem: ClassificationProblem, result: ClassificationResult) -> None:
        if problem.is_tuning:
            context.collections.save_tuned_k(request.collection, problem.tuning_key, result.k)

    return CollectionQueryTask(
        request.collection, context, build_problem, ClassifyResult, save_tuned_k
    )


def _create_evaluation_task(request: EvaluateRequest, context: ExecutionContext) -> Task:
    def build_problem(version: CollectionVersion) -> EvaluationProblem:
        return EvaluationProblem(
            version.snapshot,
            None if request.documents is None else convert_documents(request.documents),
            request.build_options(),
            k=request.k,
            vote=request.vote,
            sample_size=request.sample,
        )

    return CollectionQueryTask(request.collection, context, build_problem, EvaluateResult)


def _create_matrix_task(request: CollectionMatrixRequest, context: ExecutionContext) -> Task:
    def build_problem(version: CollectionVersion) -> MatrixProblem:
        size, max_entries = version.snapshot.size, context.limits.max_matrix_entries
        if size**2 > max_entries:
            limit = f"the limit of {max_entries:,} entries (max_matrix_entries)"
            message = f"has {size:,} documents; their matrix is over {limit}"
            raise LimitExceededError.for_field("collection", message)
        return MatrixProblem(
            version.snapshot,
            method=request.method,
            weighting=request.weighting,
            unbalanced=request.unbalanced.to_domain() if request.unbalanced else None,
        )

    return CollectionQueryTask(request.collection, context, build_problem, CollectionMatrixResult)


SEARCH = Operation(
    name="search",
    route="collections/{collection}/search",
    summary="Find each query's nearest documents",
    request_schema=SearchRequest,
    result_schema=SearchResult,
    create_task=_create_search_task,
    plot=plot_search,
    examples={},
)

CLASSIFY = Operation(
    name="classify",
    route="collections/{collection}/classify",
    summary="Predict each query's label by a vote of its nearest documents",
    request_schema=ClassifyRequest,
    result_schema=ClassifyResult,
    create_task=_create_classification_task,
    plot=plot_classification,
    examples={},
)

EVALUATE = Operation(
    name="evaluate",
    route="collections/{collection}/evaluate",
    summary="Measure the classification accuracy of a collection",
    request_schema=EvaluateRequest,
    result_schema=EvaluateResult,
    create_task=_create_evaluation_task,
    plot=plot_evaluation,
    examples={},
)

COLLECTION_MATRIX = Operation(
    name="collection-matrix",
    route="collections/{collection}/distance-matrix",
    summary="Compute the distances between all documents of a collection",
    request_schema=CollectionMatrixRequest,
    result_schema=CollectionMatrixResult,
    create_task=_create_matrix_task,
    plot=plot_distance_matrix,
    examples={},
)
