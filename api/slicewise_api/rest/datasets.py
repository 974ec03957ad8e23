"""The dataset routes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from slicewise_api.rest import openapi
from slicewise_api.rest.http_codec import authenticate_request, get_declared_size
from slicewise_service.datasets.store import DatasetInfo, UploadOptions
from slicewise_service.errors import UnsupportedMediaTypeError
from slicewise_service.gateway.uploads import Upload
from slicewise_service.storage.repository import ResourcePage

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])


class DatasetList(BaseModel):
    datasets: list[DatasetInfo]


@router.post(
    "",
    status_code=201,
    summary="Upload a table, arrays or word embeddings, with the file as the request body",
    openapi_extra=openapi.FILE_BODY,
)
async def add_dataset(
    request: Request, response: Response, options: Annotated[UploadOptions, Query()]
) -> DatasetInfo:
    gateway, tenant = authenticate_request(request)
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        reason = "must be the raw file, not a multipart form; with curl, use --data-binary"
        raise UnsupportedMediaTypeError.for_field("body", reason)
    idempotency_key = request.headers.get("idempotency-key") or None
    upload = Upload(tenant=tenant, options=options, idempotency_key=idempotency_key)
    with gateway.create_reservation(tenant) as reservation:
        dataset_info = await gateway.uploads.receive_dataset(
            upload, request.stream(), get_declared_size(request), reservation
        )
    response.headers["Location"] = f"/v1/datasets/{dataset_info.id}"
    return dataset_info


@router.get("", summary="List the datasets, newest first")
def list_datasets(request: Request, page: Annotated[ResourcePage, Query()]) -> DatasetList:
    gateway, tenant = authenticate_request(request)
    return DatasetList(datasets=gateway.datasets.list_resources(tenant, page))


@router.get("/{dataset_id}", summary="Get a dataset's shape and columns")
def get_dataset(request: Request, dataset_id: str) -> DatasetInfo:
    gateway, tenant = authenticate_request(request)
    return gateway.datasets.get_info(tenant, dataset_id)


@router.delete(
    "/{dataset_id}", status_code=204, summary="Delete a dataset; existing jobs are unaffected"
)
def delete_dataset(request: Request, dataset_id: str) -> None:
    gateway, tenant = authenticate_request(request)
    gateway.datasets.delete_resource(tenant, dataset_id)
