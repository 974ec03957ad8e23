"""The operations that create a collection, add or remove its documents, and refit it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated

import torch
from pydantic import BaseModel, Field, ValidationInfo, model_validator

from slicewise import Document, InputError, WordVectors
from slicewise.core import Progress, format_suggestion, scale_progress
from slicewise.retrieval import (
    CollectionOptions,
    CollectionSnapshot,
    IndexBatch,
    Refit,
    TextEncoder,
    encode_and_fit,
    is_text_collection,
    resolve_defaults,
    validate_documents,
)
from slicewise.sliced import Precision
from slicewise_service.collections.manifest import OPTION_FIELDS
from slicewise_service.collections.ordering import WriteOrder
from slicewise_service.collections.store import CollectionVersion, Edit
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.cost_model.search import (
    add_sentence_workload,
    estimate_indexing_workload,
    estimate_refit_workload,
    estimate_removal_workload,
)
from slicewise_service.operations.operation import Operation
from slicewise_service.schemas.arrays import Array, RequestModel, get_resolver
from slicewise_service.schemas.documents import (
    AddedDocuments,
    CollectionRequest,
    Documents,
    Identifier,
    convert_documents,
    find_column_names,
    find_numbered_table_digest,
)
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import (
    STANDARDIZATION_DESCRIPTION,
    ComparisonRequest,
    Standardization,
)
from slicewise_service.schemas.spaces import Space, SpaceOptions
from slicewise_service.settings import Settings
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext, Task

_Words = Annotated[list[str], Field(fail_fast=True)]
_ASSUMED_MODEL_DIMENSION = 384  # for validation and the cost estimate, before a model is loaded


class Embeddings(RequestModel):
    """Word vectors: a `model`, a `dataset`, or `words` with `vectors`; and a sentence model."""

    model: str | None = Field(None, description="One of the `text_models` of /v1/info.")
    dataset: str | None = Field(
        None, description="The id of an uploaded GloVe, word2vec or fastText file."
    )
    words: _Words | None = Field(None, description="V words, one for each row of `vectors`.")
    vectors: Array | None = Field(None, description="The vectors of `words`, (V, d).")
    sentence_model: str | None = Field(
        None, description="One of the `sentence_models` of /v1/info, to add to the hybrid score."
    )

    @model_validator(mode="after")
    def _resolve_dataset(self, info: ValidationInfo) -> "Embeddings":
        provided = [name for name, value in self if value is not None]
        sources = [name for name in provided if name != "sentence_model"]
        if not provided or sources not in ([], ["model"], ["dataset"], ["words", "vectors"]):
            raise InputError("", "needs a model, or a dataset, or words and vectors")
        if self.dataset is None:
            return self
        words, vectors = get_resolver(info).load_dataset(self.dataset).get_word_vectors(".dataset")
        return self.model_copy(update={"dataset": None, "words": words, "vectors": vectors})


class CreateCollectionRequest(ComparisonRequest):
    space: Space | None = Field(  # type: ignore[assignment]
        None, description="For measures, the space of their points; Euclidean by default."
    )
    n_projections: int | None = Field(  # type: ignore[assignment]
        None, description="The number of directions: by default 64 for text, and 256 for measures."
    )
    precision: Precision | None = Field(
        None, description="By default `float32` for text, and `float64` for measures."
    )
    documents: Documents = Field(
        [],
        description="The first documents. Without any, the collection is for text, unless it has a "
        "`space`.",
    )
    embeddings: Embeddings | None = Field(
        None, description="For text, the word vectors; by default the server's first text model."
    )
    stop_words: _Words | None = Field(
        None,
        description="For text, the words to ignore. By default, English function words, but not "
        "negations.",
    )
    name: str | None = Field(
        None, min_length=1, max_length=200, description="A name to show in lists of collections."
    )
    # Null means true. A stored default would change the fingerprints of existing jobs.
    store_text: bool | None = Field(
        None,
        description="Store each text, so that hits include it.",
        json_schema_extra={"default": True},
    )


class AddDocumentsRequest(CollectionRequest):
    documents: AddedDocuments = Field(
        description="The documents to add. Each replaces any stored one with the same id."
    )


class RemoveDocumentsRequest(CollectionRequest):
    ids: Annotated[list[Identifier], Field(fail_fast=True)] = Field(
        description="The ids of the documents to remove. Unknown ones are ignored."
    )


class RefitRequest(CollectionRequest):
    pass


class _WriteResult(BaseModel):
    id: str = Field(description="The collection's id.")
    size: int = Field(description="Its number of documents when the write was applied.")


class AddDocumentsResult(_WriteResult):
    added: int = Field(description="The number of documents with new ids.")
    replaced: int = Field(description="The number of documents whose id was already in use.")
    skipped: list[str] = Field(
        description="The ids of texts with no known word. They are not stored, and replace nothing."
    )
    standardization: Standardization | None = Field(description=STANDARDIZATION_DESCRIPTION)


class RemoveDocumentsResult(_WriteResult):
    removed: int = Field(description="The number of documents that were removed.")


class RefitResult(_WriteResult):
    standardization: Standardization | None = Field(description=STANDARDIZATION_DESCRIPTION)


def _commit_batch(
    batch: IndexBatch, apply_write: Callable[[Edit], tuple[CollectionVersion, list[int]]]
) -> AddDocumentsResult:
    def edit_snapshot(
        snapshot: CollectionSnapshot, order: WriteOrder
    ) -> tuple[CollectionSnapshot, list[int]]:
        snapshot, result = batch.update_snapshot(snapshot, order.serial, order.removed_ids)
        return snapshot, [result.added, result.replaced]

    version, counts = apply_write(edit_snapshot)
    added, replaced = counts or (0, 0)
    return AddDocumentsResult(
        id=version.info.id,
        size=version.info.size,
        added=added,
        replaced=replaced,
        skipped=batch.skipped_ids,
        standardization=to_serializable(version.snapshot.encoder.standardization),
    )


def _get_allowed_model(field: str, name: str, setting: str, model_by_name: dict[str, str]) -> str:
    """Return the operator's entry for this model, which may include its revision."""
    if name not in model_by_name:
        hint = format_suggestion(name, model_by_name) if model_by_name else "none is allowed"
        raise InputError(f"embeddings.{field}", f"is not one of this server's {setting}; {hint}")
    return model_by_name[name]


def _select_text_model(embeddings: Embeddings | None, settings: Settings) -> str | None:
    """Return the text model to load, or None if the request has its own vectors."""
    if embeddings and embeddings.words is not None:
        return None
    if not (model_by_name := settings.text_model_by_name):
        raise InputError("embeddings", "needs a dataset, or words and vectors: no model is allowed")
    if embeddings and embeddings.model is not None:
        return _get_allowed_model("model", embeddings.model, "text_models", model_by_name)
    return next(iter(model_by_name.values()))


def _create_creation_task(request: CreateCollectionRequest, context: ExecutionContext) -> Task:
    documents = validate_documents(convert_documents(request.documents), "documents")
    embeddings, collections = request.embeddings, context.collections
    is_text = is_text_collection(documents, request.space, embeddings)
    space = request.space or SpaceOptions(kind="euclidean")
    defaults = resolve_defaults(
        is_text=is_text, n_projections=request.n_projections, precision=request.precision
    )
    sliced_options = request.build_options(context.limits, space=space, **defaults)
    store_text = is_text and request.store_text is not False
    options = CollectionOptions(sliced_options, is_text, request.stop_words, store_text)
    settings, device = collections.repository.settings, torch.device(context.device)
    model = _select_text_model(embeddings, settings) if is_text else None
    sentence_model = None
    if embeddings and (name := embeddings.sentence_model) is not None:
        sentence_model = _get_allowed_model(
            "sentence_model", name, "sentence_models", settings.sentence_model_by_name
        )
    vectors = None
    if model:  # only a worker loads it, so validation uses a placeholder of the same dimension
        directions = request.directions
        dimension = _ASSUMED_MODEL_DIMENSION if directions is None else directions.shape[-1]
        vectors = WordVectors([""], [[1] * max(1, dimension)])
    elif embeddings and embeddings.words is not None and embeddings.vectors is not None:
        vectors = WordVectors(embeddings.words, embeddings.vectors)
    initial_encoder = options.create_encoder(vectors)
    info_fields = {name: getattr(request, name) for name in OPTION_FIELDS} | dict(defaults)
    info_fields |= {"kind": initial_encoder.kind, "model": model, "space": space}
    info_fields |= {"name": request.name, "store_text": store_text}
    info_fields["columns"] = find_column_names(request.documents)

    def create_collection(progress: Progress | None) -> AddDocumentsResult:
        word_vectors = WordVectors.from_model(model) if model else vectors
        encoder = options.create_encoder(word_vectors, sentence_model)
        fields = info_fields
        if isinstance(encoder, TextEncoder) and encoder.sentence_model:
            fields = fields | {"sentence_model": str(encoder.sentence_model)}
        snapshot = CollectionSnapshot(encoder)
        digest = find_numbered_table_digest(request.documents)
        apply_write = partial(collections.create_collection, snapshot, fields, digest)
        return _commit_batch(IndexBatch(encoder, documents, device, progress), apply_write)

    workload = replace(
        estimate_indexing_workload(initial_encoder, documents), requires_job=bool(model)
    )
    if sentence_model:
        workload = add_sentence_workload(workload, documents)
    return SingleStepTask(workload, create_collection)


def _find_fitting_documents(
    collections: TenantCollections, version: CollectionVersion
) -> list[Document]:
    """Return the documents of a pending write, if the collection is to be fitted to those."""
    encoder = version.snapshot.encoder
    for request in collections.read_earlier_additions(version) if encoder.fit is None else ():
        documents = convert_documents(AddDocumentsRequest.model_validate(request).documents)
        if any(len(encoder.encode_documents([item])[1]) for item in documents):  # not all skipped
            return documents
    return []


def _create_addition_task(request: AddDocumentsRequest, context: ExecutionContext) -> Task:
    documents = validate_documents(convert_documents(request.documents), "documents")
    collections = context.collections
    version = collections.open_collection(request.collection)
    encoder = version.snapshot.encoder
    fitting_documents = _find_fitting_documents(collections, version)

    def add_documents(progress: Progress | None) -> AddDocumentsResult:
        fitted, _, _ = encode_and_fit(encoder, fitting_documents, scale_progress(progress, 0, 0))
        columns = find_column_names(request.documents)
        apply_write = partial(collections.apply_write, request.collection, columns=columns)
        return _commit_batch(
            IndexBatch(fitted, documents, torch.device(context.device), progress), apply_write
        )

    workload = estimate_indexing_workload(encoder, documents, fitting_documents)
    if isinstance(encoder, TextEncoder) and encoder.sentence_model:
        workload = add_sentence_workload(workload, documents)
    return SingleStepTask(workload, add_documents)


def _create_removal_task(request: RemoveDocumentsRequest, context: ExecutionContext) -> Task:
    def remove_documents(_: Progress | None) -> RemoveDocumentsResult:
        ids = list(map(str, request.ids))
        version, count = context.collections.remove_documents(request.collection, ids)
        return RemoveDocumentsResult(id=version.info.id, size=version.info.size, removed=count)

    return SingleStepTask(estimate_removal_workload(len(request.ids)), remove_documents)


def _create_refit_task(request: RefitRequest, context: ExecutionContext) -> Task:
    collections = context.collections
    snapshot = collections.open_collection(request.collection).snapshot

    def refit_collection(progress: Progress | None) -> RefitResult:
        refit = Refit(snapshot, progress)
        version, _ = collections.apply_write(
            request.collection, lambda current, _: (refit.update_snapshot(current), [])
        )
        standardization = to_serializable(version.snapshot.encoder.standardization)
        return RefitResult(
            id=version.info.id, size=version.info.size, standardization=standardization
        )

    return SingleStepTask(estimate_refit_workload(snapshot), refit_collection)


CREATE_COLLECTION = Operation(
    name="create-collection",
    route="collections",
    summary="Create a collection of texts or measures, for search and classification",
    request_schema=CreateCollectionRequest,
    result_schema=AddDocumentsResult,
    create_task=_create_creation_task,
    has_side_effects=True,
    describe_write=lambda _: (None, []),
    examples={
        "Texts, with their own word vectors": {
            "documents": [
                {"id": "a", "text": "The cat and the dog", "label": "pets"},
                {"id": "b", "text": "A bank", "label": "money"},
            ],
            "embeddings": {"words": ["cat", "dog", "bank"], "vectors": [[9, 1], [8, 3], [0, 5]]},
        },
        "Shapes": {
            "documents": [
                {"id": "line", "measure": [[0, 0], [1, 1], [2, 2]]},
                {"id": "pair", "measure": {"points": [[0, 2], [2, 0]], "weights": [3, 1]}},
            ]
        },
    },
)

ADD_DOCUMENTS = Operation(
    name="add-documents",
    route="collections/{collection}/documents",
    summary="Add documents, or replace those with the same ids",
    request_schema=AddDocumentsRequest,
    result_schema=AddDocumentsResult,
    create_task=_create_addition_task,
    has_side_effects=True,
    describe_write=lambda request: (
        request.collection,
        [str(item.id) for item in request.documents],
    ),
    examples={},
)

REMOVE_DOCUMENTS = Operation(
    name="remove-documents",
    frees_storage=True,
    route="collections/{collection}/remove",
    summary="Remove documents by id",
    request_schema=RemoveDocumentsRequest,
    result_schema=RemoveDocumentsResult,
    create_task=_create_removal_task,
    has_side_effects=True,
    describe_write=lambda request: (request.collection, []),
    examples={},
)

REFIT_COLLECTION = Operation(
    name="refit-collection",
    route="collections/{collection}/refit",
    summary="Fit the idf weights, the default ρ and the standardization to the current documents",
    request_schema=RefitRequest,
    result_schema=RefitResult,
    create_task=_create_refit_task,
    has_side_effects=True,
    describe_write=lambda request: (request.collection, []),
    examples={},
)
