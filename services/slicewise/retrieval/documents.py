"""Documents as users provide them, and their validation."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any

from slicewise.core.errors import InputError
from slicewise.retrieval.metadata import Scalar, validate_metadata
from slicewise.validation.arrays import Array

Label = str | int
_MAX_IDENTIFIER_LENGTH = 512


@dataclass(frozen=True)
class Document:
    """A text or a measure, to store in a `Collection` or to use as a query.

    Exactly one of `text` and `points` must be provided.

    Attributes:
        id: A string of 1 to 512 characters, or an integer, which is converted to a string. A query
            needs no id.
        text: The text, for a collection of texts.
        points: The support of the measure, shape (n, *point_shape), for a collection of measures.
        weights: The weight of each point, shape (n,). Uniform by default.
        label: The class, a string or an integer, for `Collection.classify`.
        metadata: Up to 256 named strings, numbers and booleans. Hits carry them, and a `filter`
            selects by them. A field that is None is omitted.

    Examples:
        >>> sw.Document("a", "A late goal won the match", label="sport").label
        'sport'
        >>> sw.Collection([sw.Document(7, points=[[0.0, 1.0], [2.0, 3.0]], weights=[3, 1])]).ids
        ['7']
    """

    id: str | int | None = None
    text: str | None = None
    _: KW_ONLY
    points: Array | None = None
    weights: Array | None = None
    label: Label | None = None
    metadata: Mapping[str, Scalar | None] | None = None


def validate_identifier(value: Any, field: str) -> Label:
    """Validate an id or a label, and return it as a built-in `str` or `int`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and abs(int(value)) < 2**63:
        return int(value)
    if not (isinstance(value, str) and 0 < len(value) <= _MAX_IDENTIFIER_LENGTH):
        actual = "missing" if value is None else repr(value)[:40]
        expected = f"an integer, or a string of 1 to {_MAX_IDENTIFIER_LENGTH} characters"
        raise InputError(field, f"is {actual}; expected {expected}")
    return str(value)


def as_list(items: Any, field: str) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InputError(field, f"must be a list, even of one item; got {type(items).__name__}")
    return list(items)


def as_documents(items: Any, field: str) -> list[Document]:
    """Wrap each bare string or array of points in a `Document`."""
    return [
        item
        if isinstance(item, Document)
        else (Document(text=item) if isinstance(item, str) else Document(points=item))
        for item in as_list(items, field)
    ]


def validate_documents(documents: Sequence[Document], field: str) -> list[Document]:
    """Return the documents with distinct string ids, and normalized labels and metadata."""
    validated, index_by_id = [], dict[str, int]()
    for index, document in enumerate(documents):
        path, label = f"{field}[{index}]", document.label
        document_id = str(validate_identifier(document.id, f"{path}.id"))
        if (first_index := index_by_id.setdefault(document_id, index)) != index:
            message = f"is {document_id!r}, as is that of {field}[{first_index}]"
            raise InputError(f"{path}.id", f"{message}; ids must be unique")
        label = None if label is None else validate_identifier(label, f"{path}.label")
        label = unicodedata.normalize("NFC", label) if isinstance(label, str) else label
        metadata = validate_metadata(document.metadata, f"{path}.metadata")
        validated.append(replace(document, id=document_id, label=label, metadata=metadata))
    return validated
