"""The methods that get, list and delete a tenant's datasets, models and collections."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from slicewise.v1 import collections_pb2
from slicewise_api.rpc.call import Call, MethodTable, require_id, stream_chunks
from slicewise_api.rpc.converters import to_message_fields, to_payload
from slicewise_service.errors import InvalidArgumentError
from slicewise_service.gateway.gateway import Gateway
from slicewise_service.storage.repository import Page, Repository, ResourcePage


def _create_methods(name: str, get_repository: Callable[[Gateway], Repository[Any]]) -> MethodTable:
    async def get_resource(call: Call, request: Any) -> Any:
        repository = get_repository(call.gateway)
        info = await asyncio.to_thread(repository.get_info, call.tenant, require_id(request))
        return info.model_dump()

    async def list_resources(call: Call, request: Any) -> Any:
        repository, page = get_repository(call.gateway), ResourcePage(**to_payload(request))
        infos = await asyncio.to_thread(repository.list_resources, call.tenant, page)
        return {f"{name.lower()}s": [info.model_dump() for info in infos]}

    async def delete_resource(call: Call, request: Any) -> Any:
        repository = get_repository(call.gateway)
        await asyncio.to_thread(repository.delete_resource, call.tenant, require_id(request))
        return {}

    return {
        f"Get{name}": get_resource,
        f"List{name}s": list_resources,
        f"Delete{name}": delete_resource,
    }


async def list_documents(call: Call, request: collections_pb2.ListDocumentsRequest) -> Any:
    page = Page(**{name: value for name, value in to_payload(request).items() if name != "id"})
    gateway, collection_id = call.gateway, require_id(request)
    documents = await call.run_in_thread(
        lambda: gateway.collections.list_documents(call.tenant, collection_id, page)
    )
    return to_message_fields(documents.model_dump(), collections_pb2.DocumentList.DESCRIPTOR)


async def get_document(call: Call, request: collections_pb2.GetDocumentRequest) -> Any:
    if not request.collection:
        raise InvalidArgumentError.for_field("collection", "is required")
    collections, document_id = call.gateway.collections, require_id(request)

    def read_document() -> Any:
        document = collections.get_document(call.tenant, request.collection, document_id)
        return to_message_fields(document.model_dump(), collections_pb2.StoredDocument.DESCRIPTOR)

    return await call.run_in_thread(read_document)


async def download_model(call: Call, request: Any) -> AsyncIterator[Any]:
    models, model_id = call.gateway.models, require_id(request)
    content = await call.run_in_thread(lambda: models.export_model(call.tenant, model_id))
    async for chunk in stream_chunks([content]):
        yield chunk


METHODS: MethodTable = {
    **_create_methods("Collection", lambda gateway: gateway.collections),
    **_create_methods("Dataset", lambda gateway: gateway.datasets),
    **_create_methods("Model", lambda gateway: gateway.models),
    "ListDocuments": list_documents,
    "GetDocument": get_document,
    "DownloadModel": download_model,
}
