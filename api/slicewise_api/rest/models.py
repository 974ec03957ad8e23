"""Routes that read and delete trained models. Applying a model is an operation."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from slicewise_api.rest.http_codec import authenticate_request
from slicewise_api.rest.openapi import BINARY_CONTENT
from slicewise_service.storage.model_repository import ModelInfo
from slicewise_service.storage.repository import ResourcePage

router = APIRouter(prefix="/v1/models", tags=["models"])


class ModelList(BaseModel):
    models: list[ModelInfo]


@router.get("", summary="List the models, newest first")
def list_models(request: Request, page: Annotated[ResourcePage, Query()]) -> ModelList:
    gateway, tenant = authenticate_request(request)
    return ModelList(models=gateway.models.list_resources(tenant, page))


@router.get("/{model_id}", summary="Get a model's training job and supported actions")
def get_model(request: Request, model_id: str) -> ModelInfo:
    gateway, tenant = authenticate_request(request)
    return gateway.models.get_info(tenant, model_id)


@router.get(
    "/{model_id}/download",
    summary="Download a model as a safetensors file",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": BINARY_CONTENT}}},
)
def download_model(request: Request, model_id: str) -> Response:
    gateway, tenant = authenticate_request(request)
    content = gateway.models.export_model(tenant, model_id)
    headers = {"Content-Disposition": f'attachment; filename="{model_id}.safetensors"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


@router.delete(
    "/{model_id}", status_code=204, summary="Delete a model; existing jobs are unaffected"
)
def delete_model(request: Request, model_id: str) -> None:
    gateway, tenant = authenticate_request(request)
    gateway.models.delete_resource(tenant, model_id)
