"""The responses that show a collection's stored documents."""

from typing import Any

from pydantic import BaseModel, Field

from slicewise_service.errors import NotFoundError
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.documents import Identifier


class DocumentInfo(BaseModel):
    id: str = Field(description="The document's id.")
    label: Identifier | None = Field(description="Its label, if it has one.")
    n_points: int = Field(description="Its number of points; for text, of distinct known words.")


class DocumentList(BaseModel):
    documents: list[DocumentInfo] = Field(description="The documents, in the order of insertion.")


class StoredDocument(BaseModel):
    id: str = Field(description="The document's id.")
    label: Identifier | None = Field(description="Its label, if it has one.")
    text: str | None = Field(description="Its text, if the collection stores texts.")
    metadata: dict[str, Any] | None = Field(description="Its metadata, if it has any.")
    points: ResultArray | None = Field(description="For a measure, its points.")
    weights: ResultArray | None = Field(description="For a measure, the weight of each point.")


def build_missing_document_error(document_id: str) -> NotFoundError:
    return NotFoundError(f"the collection has no document {document_id[:64]!r}")
