"""Routes that read and delete collections. Creating, updating and searching are operations."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from slicewise_api.rest import openapi
from slicewise_api.rest.http_codec import authenticate_request, parse_array_encoding
from slicewise_api.rest.json_encoding import build_result_response
from slicewise_service.collections.documents import (
    DocumentList,
    StoredDocument,
    build_missing_document_error,
)
from slicewise_service.collections.manifest import CollectionInfo
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.storage.repository import Page, ResourcePage

router = APIRouter(prefix="/v1/collections", tags=["collections"])


class CollectionList(BaseModel):
    collections: list[CollectionInfo]


@router.get("", summary="List the collections, newest first")
def list_collections(request: Request, page: Annotated[ResourcePage, Query()]) -> CollectionList:
    gateway, tenant = authenticate_request(request)
    return CollectionList(collections=gateway.collections.list_resources(tenant, page))


@router.get("/{collection}", summary="Get a collection's size and options")
def get_collection(request: Request, collection: str) -> CollectionInfo:
    gateway, tenant = authenticate_request(request)
    return gateway.collections.get_info(tenant, collection)


@router.delete("/{collection}", status_code=204, summary="Delete a collection")
def delete_collection(request: Request, collection: str) -> None:
    gateway, tenant = authenticate_request(request)
    gateway.collections.delete_resource(tenant, collection)


@router.get("/{collection}/documents", summary="List the IDs and labels of the documents")
def list_documents(
    request: Request, collection: str, page: Annotated[Page, Query()]
) -> DocumentList:
    gateway, tenant = authenticate_request(request)
    return gateway.collections.list_documents(tenant, collection, page)


@router.get(
    "/{collection}/documents/{document:path}",
    openapi_extra=openapi.describe_array_response(StoredDocument),
    summary="Get a document",
)
def get_document(request: Request, collection: str, document: str) -> Response:
    gateway, tenant = authenticate_request(request)
    stored = gateway.collections.get_document(tenant, collection, document)
    return build_result_response(stored.model_dump(), parse_array_encoding(request))


@router.delete(
    "/{collection}/documents/{document:path}", status_code=204, summary="Remove a document"
)
def delete_document(request: Request, collection: str, document: str) -> None:
    gateway, tenant = authenticate_request(request)
    collections = TenantCollections(gateway.collections, tenant)
    _, removed_count = collections.remove_documents(collection, [document])
    if not removed_count:
        raise build_missing_document_error(document)
