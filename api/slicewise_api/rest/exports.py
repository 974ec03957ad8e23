"""Routes that export a job's result as a plot or a table."""

import mimetypes
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from slicewise_api import tables
from slicewise_api.rest.downloads import limit_download
from slicewise_api.rest.http_codec import get_gateway
from slicewise_api.rest.jobs import wait_for_job
from slicewise_api.rest.json_encoding import build_result_response
from slicewise_api.rest.openapi import BINARY_CONTENT
from slicewise_service.errors import NotFoundError
from slicewise_service.gateway.job_plots import read_latest_measure, render_job_plot
from slicewise_service.plots.rendering import ImageFormat, PlotFormat
from slicewise_service.storage.lazy_array import iterate_npy

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_PREVIEW_ROWS, _PREVIEW_COLUMNS = 100, 12
# An SVG plot contains user-supplied labels, so it must not run scripts or load resources.
_PLOT_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
}
_MEDIA_TYPES = {suffix: mimetypes.types_map[f".{suffix}"] for suffix in get_args(ImageFormat)}


@router.get(
    "/{job_id}/plot",
    summary="Plot the result, or the latest snapshot; gif animates a flow or a plan",
    response_class=Response,
    responses={200: {"content": dict.fromkeys(_MEDIA_TYPES.values(), BINARY_CONTENT)}},
)
async def get_plot(
    request: Request,
    job_id: str,
    format: Annotated[
        PlotFormat,
        Query(description="`frames` is a PNG of the frames of `gif`, from top to bottom."),
    ] = "png",
    narrow: Annotated[bool, Query(description="Lay the plot out for a phone's screen.")] = False,
) -> Response:
    gateway, record = get_gateway(request), await wait_for_job(request, job_id)
    image = await gateway.threads.run_plot(
        record.tenant, lambda: render_job_plot(gateway.jobs, record, format, is_narrow=narrow)
    )
    return Response(image, headers=_PLOT_HEADERS, media_type=_MEDIA_TYPES.get(format, "image/png"))


@router.get(
    "/{job_id}/table",
    summary="Export the result as a table",
    response_class=Response,
    responses={
        200: {
            "content": {
                "application/octet-stream": BINARY_CONTENT,
                "text/csv": {},
                "application/json": {},
            }
        }
    },
)
async def get_table(
    request: Request,
    job_id: str,
    format: Annotated[
        Literal["csv", "npy", "preview"],
        Query(
            description="`npy` has only the numbers. `preview` is JSON, "
            "with the scalar fields and the first rows."
        ),
    ] = "csv",
    part: Annotated[
        Literal["result", "barycenters", "snapshot"],
        Query(
            description="`barycenters` are those of a cohort. `snapshot` is the latest measure of "
            "a flow or a barycenter, in any state."
        ),
    ] = "result",
) -> Response:
    gateway, record = get_gateway(request), await wait_for_job(request, job_id)

    def build_response() -> Response:
        if part == "snapshot":
            result = read_latest_measure(gateway.jobs, record)
        else:
            result = gateway.jobs.read_result(record, "lazy")
        if part == "barycenters":
            if "barycenters" not in result:
                raise NotFoundError(f"a {record.operation} job has no barycenters of groups")
            result = tables.merge_barycenters(result)
        if format == "csv":
            chunks = tables.build_export_table(result).iterate_csv()
            return StreamingResponse(chunks, media_type="text/csv")
        if format == "npy":
            array = tables.build_export_table(result).get_array()
            return StreamingResponse(iterate_npy(array), media_type="application/octet-stream")
        table = tables.extract_table(result) or tables.Table([], [])
        preview = {
            "figures": tables.extract_scalars(result),
            "header": table.header[:_PREVIEW_COLUMNS],
            "rows": table.abbreviate_texts().get_rows(0, _PREVIEW_ROWS, _PREVIEW_COLUMNS),
            "shape": [len(table), len(table.header)],
        }
        return build_result_response(preview, "lists")

    response = await gateway.threads.run_for_tenant(record.tenant, build_response)
    return limit_download(response, gateway, record.tenant)
