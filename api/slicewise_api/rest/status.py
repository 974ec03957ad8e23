"""The health, readiness, metrics, info and usage routes."""

from typing import Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from slicewise_api.rest.http_codec import authenticate_request, get_gateway
from slicewise_api.rest.query_parameters import reject_unknown_parameters
from slicewise_service.gateway.gateway import Info
from slicewise_service.jobs.quota import Usage

# A route's `name` is its operationId, from which OpenAPI generators name their methods.
router = APIRouter(tags=["status"])
_CHECKS = [Depends(reject_unknown_parameters)]


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz", name="health", summary="Check that the process is running")
async def check_health() -> Health:
    return Health()


@router.get("/readyz", name="ready", summary="Check that the service can accept jobs")
def check_readiness(request: Request) -> Health:
    get_gateway(request).check_ready()
    return Health()


@router.get(
    "/metrics", name="metrics", summary="Get Prometheus metrics", response_class=PlainTextResponse
)
def get_metrics(request: Request) -> Response:
    text = generate_latest(request.app.state.telemetry.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get(
    "/v1/info",
    name="info",
    dependencies=_CHECKS,
    summary="Get the version, operations, devices and limits",
)
def get_info(request: Request) -> Info:
    gateway, _ = authenticate_request(request)
    return gateway.get_info()


@router.get("/v1/usage", dependencies=_CHECKS, summary="Get the tenant's storage and open jobs")
def get_usage(request: Request) -> Usage:
    gateway, tenant = authenticate_request(request)
    return gateway.get_usage(tenant)
