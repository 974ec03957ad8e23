"""The documents in a request, and the collection that it refers to."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import orjson
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

import slicewise
from slicewise import InputError
from slicewise.retrieval import validate_identifier, validate_metadata
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.scalar_columns import read_scalar_column
from slicewise_service.schemas.arrays import Measure, RequestModel, WeightedPoints, get_resolver
from slicewise_service.schemas.measure_sets import DatasetGroups, list_measures
from slicewise_service.schemas.resolver import ReferenceResolver
from slicewise_service.schemas.sliced import to_measure_input

_MAX_DOCUMENTS = 100_000  # in one request

#: An id or a label.
Identifier = Annotated[
    str | int,
    PlainValidator(lambda value: validate_identifier(value, ""), json_schema_input_type=str | int),
]

_Metadata = Annotated[
    dict[str, Any] | None, AfterValidator(lambda value: validate_metadata(value, ""))
]


class DocumentTable(DatasetGroups):
    """Documents from an uploaded table: its texts, its groups or its histograms."""

    text: str | None = Field(None, description="The column of texts, with one document per row.")
    id: str | None = Field(
        None, description="The column of their ids. By default, ids are generated."
    )
    label: str | None = Field(None, description="The column of labels. An empty cell is no label.")
    metadata: list[str] | None = Field(
        None, max_length=256, description="The columns of metadata. An empty cell is no field."
    )

    def read_documents(self, resolver: ReferenceResolver) -> list["Document"]:
        dataset = resolver.load_dataset(self.dataset)
        if sum(column is not None for column in (self.text, self.group_by, self.histogram_by)) != 1:
            raise InputError("", "needs one of text, group_by and histogram_by")
        labels = [""] * len(dataset.values)
        if self.label is not None:
            labels = dataset.get_text_column(self.label, ".label", require_values=False)
        columns = {
            name: read_scalar_column(dataset, name, ".metadata") for name in self.metadata or ()
        }
        ids: Sequence[str | None] = [None] * len(labels)
        rows: Sequence[int] = range(len(labels))
        if self.text is not None:
            ids = ids if self.id is None else dataset.get_text_column(self.id, ".id")
            texts = dataset.get_text_column(self.text, ".text", require_values=False)
            contents: list[dict[str, Any]] = [{"text": text} for text in _check_count(texts)]
        else:
            ids, measures, rows = self._read_measures(resolver, dataset, labels, columns)
            contents = [{"measure": measure} for measure in _check_count(measures)]
        return [
            Document(
                id=document_id,
                label=labels[row] or None,
                metadata=validate_metadata(
                    {name: cells[row] for name, cells in columns.items()}, ".metadata"
                ),
                **content,
            )
            for document_id, row, content in zip(ids, rows, contents, strict=True)
        ]

    def _read_measures(
        self,
        resolver: ReferenceResolver,
        dataset: Dataset,
        labels: list[str],
        metadata_columns: dict[str, list[Any]],
    ) -> tuple[list[str], list[WeightedPoints], Sequence[int]]:
        """Return the id, the measure and the first row of each group or histogram."""
        if self.id is not None:
            raise InputError(".id", "is only for texts; a measure's id is its group or its row")
        other_columns = [*([] if self.label is None else [self.label]), *metadata_columns]
        if self.histogram_by is not None:
            table = self.model_copy(update={"without": [*(self.without or []), *other_columns]})
            histograms = table.read_histograms(resolver, dataset)
            return histograms.labels or [], list_measures(histograms), range(len(labels))
        groups, group_rows = self.read_groups(resolver, dataset, other_columns)
        cells_by_field = {f".metadata.{name}": cells for name, cells in metadata_columns.items()}
        for field, cells in {".label": labels, **cells_by_field}.items():
            for name, rows in zip(groups.labels, group_rows, strict=True):
                if len({cells[row] for row in rows}) > 1:
                    raise InputError(field, f"differs between the rows of group {name[:64]!r}")
        return groups.labels, groups.measures, [rows[0] for rows in group_rows]


class Document(RequestModel):
    """A text or a measure. A query needs no id."""

    id: Identifier | None = Field(None, description="A unique string or integer.")
    text: str | None = Field(None, description="The text, for a collection of texts.")
    measure: Measure | None = Field(None, description="The points, for a collection of measures.")
    label: Identifier | None = Field(None, description="The class: a string or an integer.")
    metadata: _Metadata = Field(
        None, description="Named strings, numbers and booleans, which a `filter` selects by."
    )
    table: DocumentTable | None = Field(
        None, description="Many documents from a dataset, instead of all other fields."
    )

    @model_validator(mode="before")
    @classmethod
    def _wrap_bare_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value

    def to_domain(self) -> slicewise.Document:
        points, weights = None, None
        if self.measure:
            points, weights, *_ = to_measure_input(self.measure, "", "cpu")
        return slicewise.Document(
            self.id,
            self.text,
            points=points,
            weights=weights,
            label=self.label,
            metadata=self.metadata,
        )


def _check_count(value: Any) -> Any:
    if isinstance(value, list) and len(value) > _MAX_DOCUMENTS:
        raise InputError("", f"has over {_MAX_DOCUMENTS:,} entries; send them in batches")
    return value


def _compute_table_digest(rows: list[Document]) -> str:
    contents = [(row.text, row.label, *filter(None, [row.metadata])) for row in rows]
    return hashlib.sha256(orjson.dumps(contents, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def find_numbered_table_digest(documents: list[Document]) -> str | None:
    """Return the digest of the consecutive texts with the ids "1", "2", …, if there are any.

    A job's stored request has its tables expanded, so these ids are what identifies the table.
    """
    rows: list[Document] = []
    for document in documents:
        if document.text is not None and document.id == str(len(rows) + 1):
            rows.append(document)
        elif rows:
            break
    return _compute_table_digest(rows) if rows else None


def _generate_ids(rows: list[Document], used_ids: set[str], collection: Any) -> list[Document]:
    """Number a table's rows from 1, after a prefix unless those numbers cannot collide.

    The prefix is a digest of the rows, so a table that is sent again replaces only itself. In an
    existing `collection`, only the table that created it has no prefix, for the same reason.
    """
    ids, digest = [str(number) for number in range(1, len(rows) + 1)], _compute_table_digest(rows)
    owns_numbers = collection is None or collection.has_numbered_table(digest)
    if not (owns_numbers and used_ids.isdisjoint(ids)):
        ids = [f"{digest}-{number}" for number in ids]
    used_ids.update(ids)
    return [row.model_copy(update={"id": row_id}) for row, row_id in zip(rows, ids, strict=True)]


def _expand_tables(
    entries: list[Document], info: ValidationInfo, *, joins_stored_documents: bool = False
) -> list[Document]:
    documents, spans_without_ids = [], []
    for index, entry in enumerate(entries):
        if entry.table is None:
            documents.append(entry)
            continue
        try:
            if any(value is not None for name, value in entry if name != "table"):
                raise InputError("", "cannot be given together with other fields")
            documents += (rows := entry.table.read_documents(get_resolver(info)))
        except InputError as error:
            raise InputError(f"[{index}].table{error.field}", error.cause) from None
        _check_count(documents)
        if rows and rows[0].id is None:
            spans_without_ids.append(slice(len(documents) - len(rows), len(documents)))
    if not spans_without_ids:
        return documents
    collection, used_ids = None, {str(document.id) for document in documents}
    if joins_stored_documents and "collection" in info.data:  # absent if that field is invalid
        collection = get_resolver(info).describe_collection(info.data["collection"])
    for span in spans_without_ids:
        documents[span] = _generate_ids(documents[span], used_ids, collection)
    return documents


_DocumentList = Annotated[list[Document], Field(fail_fast=True), BeforeValidator(_check_count)]
Documents = Annotated[_DocumentList, AfterValidator(_expand_tables)]
#: For a `CollectionRequest`, whose collection may already use any row number as an id.
AddedDocuments = Annotated[
    _DocumentList, AfterValidator(partial(_expand_tables, joins_stored_documents=True))
]


def convert_documents(documents: list[Document]) -> list[slicewise.Document]:
    return [document.to_domain() for document in documents]


def find_column_names(documents: list[Document]) -> list[str] | None:
    """Return the column names of the first measure that has any."""
    measures = (document.measure for document in documents)
    return next((measure.names for measure in measures if measure and measure.names), None)


def _resolve_collection(collection_id: str, info: ValidationInfo) -> str:
    """Check that the collection exists, and read the request's tables in its column order."""
    if info.context is not None:
        resolver = get_resolver(info)
        collection = resolver.describe_collection(collection_id)
        resolver.latitude_first = collection.space.coordinates == "lat_lon"
        resolver.register_column_order(collection.columns)
    return collection_id


class CollectionRequest(RequestModel):
    collection: Annotated[str, AfterValidator(_resolve_collection)] = Field(
        "", validate_default=True, description="The collection's id. Over REST, it is in the path."
    )
