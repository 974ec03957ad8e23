"""The FastAPI application."""

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import slicewise
from slicewise_api.rest import (
    collections,
    console,
    datasets,
    events,
    exports,
    jobs,
    models,
    openapi,
    operations,
    status,
)
from slicewise_api.rest.http_codec import build_error_response, build_problem_response
from slicewise_api.rest.middleware import (
    ErrorMiddleware,
    LocalOriginMiddleware,
    TelemetryMiddleware,
)
from slicewise_api.rest.query_parameters import reject_unknown_parameters
from slicewise_api.telemetry import Telemetry
from slicewise_service.errors import merge_validation_errors
from slicewise_service.gateway.gateway import Gateway
from slicewise_service.problem_details import create_problem

_DESCRIPTION = """
Sliced optimal transport. An operation returns 200 with its result if that is ready within ten
seconds, and otherwise 202 with a job. Errors are RFC 9457 problems that name the invalid field.
"""


def create_app(gateway: Gateway, telemetry: Telemetry) -> ASGIApp:
    app = FastAPIOffline(
        title="slicewise",
        version=slicewise.__version__,
        description=_DESCRIPTION,
        redoc_url=None,
        # `Telemetry` covers both protocols, and FastAPI's own log records would quote requests.
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},
        generate_unique_id_function=lambda route: route.name,
        # By default, Swagger UI sends the document's URL to an external validator.
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    app.state.gateway, app.state.telemetry = gateway, telemetry
    app.include_router(operations.router)  # `parse_array_encoding` checks their parameters
    for module in (jobs, events, exports, datasets, models, collections):
        app.include_router(module.router, dependencies=[Depends(reject_unknown_parameters)])
    for module in (status, console):  # probes and browsers add parameters of their own
        app.include_router(module.router)

    @app.exception_handler(HTTPException)
    async def handle_routing_error(request: Request, error: HTTPException) -> Response:
        detail = f"{request.method} {request.url.path[:200]}: {error.detail}; see /docs"
        return build_problem_response(create_problem(error.status_code, detail), error.headers)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_parameter(_: Request, error: RequestValidationError) -> Response:
        details = ({**detail, "loc": detail["loc"][1:]} for detail in error.errors())
        return build_error_response(merge_validation_errors(details))

    @app.exception_handler(Exception)
    async def propagate_error(_: Request, error: Exception) -> Response:
        raise error  # to ErrorMiddleware; Starlette would otherwise send its plain-text 500

    requires_api_key = bool(gateway.settings.tenant_by_key)
    openapi.extend_document(app, requires_api_key=requires_api_key)
    handler = operations.add_fast_path(app)
    if not requires_api_key:
        handler = LocalOriginMiddleware(handler, gateway.settings.host)
    return TelemetryMiddleware(ErrorMiddleware(handler), telemetry)
