"""Requests with retries, temporary uploads, and job polling."""

import asyncio
import contextlib
import json
import os
import random
import secrets
import time
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import httpx

from slicewise_client import inputs
from slicewise_client.errors import (
    InputError,
    JobError,
    SlicewiseError,
    UnreachableError,
    build_error,
)
from slicewise_client.inputs import Table
from slicewise_client.progress import ProgressBar
from slicewise_client.sans_io import IOGenerator
from slicewise_client.types import DatasetInfo, Job
from slicewise_client.uploads import UploadBody

_MIN_UPLOAD_BYTES = 1 << 20  # a smaller array is sent inside the request
_MAX_UNCHECKED_BYTES = 128 << 20
_UPLOAD_TTL_SECONDS = 6 * 3600  # in case the client is never closed
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_FIRST_CONNECTION_TIMEOUT_SECONDS = 1  # so that a wrong URL fails quickly
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.05, 3
_DATA_TYPES = ("array", "measure", "measures", "table", "values")
_POLL_HEADERS = {"Prefer": "wait=0.5"}


@cache
def _load_operations() -> dict[str, Any]:
    return dict(json.loads((files(__package__) / "catalogue.json").read_bytes())["operations"])


def build_path(*segments: object) -> str:
    """Join path segments, escaping each so that no ID can span or skip a segment."""
    names = (str(getattr(segment, "id", segment)) for segment in segments)
    return "/".join(quote(name, safe="").replace(".", "%2E") or "%20" for name in names)


def parse_response(response: httpx.Response) -> Any:
    return json.loads(response.content, object_hook=inputs.unpack_array)


class Session:
    """The connection state and request logic that both clients share."""

    _http: httpx.Client | httpx.AsyncClient
    _http_type: type[httpx.Client] | type[httpx.AsyncClient]

    def __init__(
        self,
        url: str | None = None,
        *,
        key: str | None = None,
        progress: bool | Callable[[Job], object] = True,
        retry_seconds: float = 60,
        **http_options: Any,
    ) -> None:
        url = url or os.environ.get("SLICEWISE_URL") or "http://localhost:8000"
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        key = (key or os.environ.get("SLICEWISE_API_KEY") or "").strip()
        if not (key.isascii() and key.isprintable()):  # httpx's error message would reveal the key
            raise ValueError("the API key must be printable ASCII")
        defaults: dict[str, Any] = {"timeout": httpx.Timeout(300, connect=10)}
        self._http = self._http_type(base_url=f"{self.url}/v1/", **defaults | http_options)
        self._http.headers.update({"Authorization": f"Bearer {key}"} if key else {})
        self._progress, self._retry_seconds, self._has_connected = progress, retry_seconds, False
        self._dataset_id_by_digest: dict[str, str] = {}

    def _send_request(
        self,
        method: str,
        path: str,
        *,
        retry_timeout: float | None = None,
        stream: UploadBody | None = None,
        **options: Any,
    ) -> IOGenerator[Any]:
        """Send a request, and retry it with exponential backoff.

        Every request is safe to repeat: it is idempotent, or it has an idempotency key.
        """
        request = self._http.build_request(method, path, **options)
        if stream is not None:
            request = httpx.Request(
                method,
                request.url,
                headers=request.headers,
                stream=stream,
                extensions=request.extensions,
            )
        start_time = time.monotonic()
        backoff, is_retry = _MIN_BACKOFF_SECONDS, False
        while True:
            timeout = self._retry_seconds if retry_timeout is None else retry_timeout
            delay = backoff
            try:
                response = yield request
            except httpx.TransportError as cause:
                if not self._has_connected:
                    timeout = min(timeout, _FIRST_CONNECTION_TIMEOUT_SECONDS)
                error: SlicewiseError = UnreachableError(f"no response from {self.url}: {cause}")
            else:
                self._has_connected = True
                is_already_deleted = is_retry and method == "DELETE" and response.status_code == 404
                if response.is_success or is_already_deleted:
                    return response
                if job_id := _get_job_id(response):  # the job failed, so a retry would fail too
                    error = build_error(_parse_problem(response), JobError)
                    error.job = job_id
                    raise error
                error = build_error(_parse_problem(response))
                if response.status_code not in _RETRYABLE_STATUSES:
                    raise error
                if (retry_after := response.headers.get("retry-after", "")).isdecimal():
                    delay = max(delay, float(retry_after))
            if time.monotonic() - start_time + delay > timeout:
                raise error
            yield delay * random.uniform(1, 1.25)
            backoff, is_retry = min(2 * backoff, _MAX_BACKOFF_SECONDS), True

    def _get_json(self, path: str, **params: Any) -> IOGenerator[Any]:
        params = inputs.drop_none_values(params)
        return parse_response((yield from self._send_request("GET", path, params=params)))

    def _upload_dataset(self, data: UploadBody, **params: Any) -> IOGenerator[DatasetInfo]:
        if len(data) > _MAX_UNCHECKED_BYTES:
            yield from self._check_upload_size(len(data))
        response = yield from self._send_request(
            "POST",
            "datasets",
            stream=data,
            params=inputs.drop_none_values(params),
            headers={"Idempotency-Key": secrets.token_hex(16), "Content-Length": str(len(data))},
        )
        return DatasetInfo(**parse_response(response))

    def _check_upload_size(self, byte_count: int) -> IOGenerator[None]:
        """httpx reads the service's refusal only after it has sent the whole body."""
        limits, usage = (
            (yield from self._get_json("info"))["limits"],
            (yield from self._get_json("usage")),
        )
        free_bytes = max(0, usage["max_storage_bytes"] - usage["storage_bytes"])
        for max_bytes, name in [
            (limits["max_dataset_bytes"], "max_dataset_bytes"),
            (free_bytes, "what remains of max_storage_bytes"),
        ]:
            if byte_count > max_bytes:
                message = f"body is over the limit of {max_bytes:,} bytes ({name})"
                raise InputError(message, 413, {"body": message})

    def _upload_temporary(
        self, data: UploadBody, read_options: Mapping[str, Any]
    ) -> IOGenerator[str]:
        """Upload each distinct content once, and return its dataset ID."""
        digest = f"{data.compute_digest()} {read_options}"
        if digest not in self._dataset_id_by_digest:
            dataset = yield from self._upload_dataset(
                data, keep_seconds=_UPLOAD_TTL_SECONDS, **read_options
            )
            self._dataset_id_by_digest[digest] = dataset.id
        return self._dataset_id_by_digest[digest]

    def _delete_temporary_uploads(self) -> IOGenerator[None]:
        with contextlib.suppress(SlicewiseError):  # they expire anyway
            while self._dataset_id_by_digest:
                path = build_path("datasets", self._dataset_id_by_digest.popitem()[1])
                yield from self._send_request("DELETE", path, retry_timeout=0)

    def _encode_value(self, value: Any) -> IOGenerator[Any]:
        """Convert a value to JSON-compatible data, and upload its tables and large arrays."""
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Decimal):  # an integer may be an ID, which a float would round
            return int(value) if value.is_finite() and value == int(value) else float(value)
        if isinstance(value, DatasetInfo):
            return {"dataset": value.id}
        if isinstance(value, Mapping):
            encoded = {}
            for name, item in value.items():
                encoded[name] = yield from self._encode_value(item)
            return encoded
        if isinstance(value, list | tuple | range):
            if set(map(type, value)) <= {float, int, str}:
                return list(value)
            return list((yield from self._encode_value(dict(enumerate(value)))).values())
        if inputs.is_table(value):
            table = value if isinstance(value, Table) else Table(value)
            read_options, column_roles = inputs.split_table_options(table)
            if (dataset_id := inputs.get_dataset_id(table.source)) is None:
                data = inputs.serialize_to_file(table.source)
                dataset_id = yield from self._upload_temporary(
                    data, read_options | {"name": inputs.get_file_name(table.source)}
                )
            elif read_options:
                raise ValueError(
                    f"{', '.join(read_options)} must be passed to upload(), "
                    "because the dataset has been parsed"
                )
            return {"dataset": dataset_id, **(yield from self._encode_value(column_roles))}
        array = inputs.to_numpy(value)
        if array.dtype.kind == "O" and not array.ndim:
            raise TypeError(f"cannot serialize a value of type {type(value).__name__}")
        if array.dtype.kind in "fiu" and array.nbytes >= _MIN_UPLOAD_BYTES:
            data = inputs.serialize_to_file(array)
            return {"dataset": (yield from self._upload_temporary(data, {}))}
        # A 1-D integer array may hold IDs, which the server accepts only as a JSON list.
        if array.dtype.kind not in "fiu" or array.ndim <= (array.dtype.kind != "f"):
            return (yield from self._encode_value(array.tolist()))
        return inputs.pack_array(array)

    def _encode_request(
        self, operation: str, request: Mapping[str, Any]
    ) -> IOGenerator[tuple[str, bytes]]:
        """Return the path and the body of an operation's request."""
        if operation not in (operations := _load_operations()):
            raise ValueError(f"operation must be one of {', '.join(operations)}, got {operation!r}")
        request = inputs.drop_none_values(request)
        for field in operations[operation]["fields"]:
            if field["type"] in _DATA_TYPES and (
                dataset_id := inputs.get_dataset_id(request.get(field["name"]))
            ):
                request[field["name"]] = {"dataset": dataset_id}
            if field["type"] == "table" and field["name"] in request:
                request[field["name"]] = inputs.wrap_named_columns(request[field["name"]])
        for name in "xy":
            if (weights := request.pop(f"{name}_weights", None)) is not None:
                request[name] = _attach_weights(request[name], weights, operations[operation], name)
        for name in request.keys() & {"documents", "queries"}:
            is_single = isinstance(request[name], str | Table | Mapping)
            items = [request[name]] if is_single else request[name]
            request[name] = [{"table": item} if isinstance(item, Table) else item for item in items]
        segments = operations[operation]["route"].split("/")
        path = build_path(*(request.pop(s[1:-1]) if s[0] == "{" else s for s in segments))
        return path, json.dumps((yield from self._encode_value(request))).encode()

    def _post_operation(
        self, operation: str, request: Mapping[str, Any], *, as_job: bool, key: str | None = None
    ) -> IOGenerator[httpx.Response]:
        """Post a request. A temporary upload that has expired is uploaded again."""
        headers = {
            "Idempotency-Key": key or secrets.token_hex(16),
            "Prefer": "respond-async" if as_job else "wait=1",
        }
        options: dict[str, Any] = {"params": {"arrays": "base64"}, "headers": headers}
        while True:
            cached_ids = set(self._dataset_id_by_digest.values())
            path, options["content"] = yield from self._encode_request(operation, request)
            try:
                response: httpx.Response = yield from self._send_request("POST", path, **options)
                return response
            except SlicewiseError as error:
                expired_ids = {dataset_id for dataset_id in cached_ids if dataset_id in str(error)}
                if not expired_ids:
                    raise
                self._dataset_id_by_digest = {
                    digest: dataset_id
                    for digest, dataset_id in self._dataset_id_by_digest.items()
                    if dataset_id not in expired_ids
                }
            except (KeyboardInterrupt, asyncio.CancelledError):
                # A job may exist already. Only a repeat with the same key can return its ID.
                with contextlib.suppress(SlicewiseError):
                    headers["Prefer"] = "respond-async"
                    response = yield from self._send_request(
                        "POST", path, retry_timeout=0, **options
                    )
                    cancel_path = build_path("jobs", parse_response(response)["id"], "cancel")
                    yield from self._send_request("POST", cancel_path, retry_timeout=0)
                raise

    def _run_operation(
        self, operation: str, request: Mapping[str, Any], *, as_job: bool = False
    ) -> IOGenerator[dict[str, Any]]:
        """Return the result's fields, including `job`. An interrupt cancels the job."""
        response = yield from self._post_operation(operation, request, as_job=as_job)
        body: dict[str, Any] = parse_response(response)
        if response.status_code != 202:
            return body | {"job": _get_job_id(response)}
        try:
            return (yield from self._wait_for_result(body["id"]))[1]
        except (KeyboardInterrupt, asyncio.CancelledError):
            with contextlib.suppress(SlicewiseError):
                cancel_path = build_path("jobs", body["id"], "cancel")
                yield from self._send_request("POST", cancel_path, retry_timeout=2)
            raise

    def _wait_for_result(self, job_id: str) -> IOGenerator[tuple[Job, dict[str, Any]]]:
        """Poll a job until it has finished, and return it with its result's fields."""
        path = build_path("jobs", job_id)
        try:
            with ProgressBar(f"job {job_id[:8]}", enabled=self._progress is True) as bar:
                while True:
                    response = yield from self._send_request("GET", path, headers=_POLL_HEADERS)
                    job = Job(**parse_response(response))
                    if callable(self._progress):
                        self._progress(job)
                    if job.state not in ("queued", "running"):
                        break
                    postfix = job.state if job.value is None else f"{job.value:.5g}"
                    bar.update_progress(job.progress, postfix)
            result = yield from self._get_json(f"{path}/result", arrays="base64")
            return job, result | {"job": job_id}
        except SlicewiseError as error:
            error.job = job_id
            raise


def _attach_weights(points: Any, weights: Any, operation: Mapping[str, Any], name: str) -> Any:
    """Combine the arguments `x` and `x_weights`, or `y` and `y_weights`, into one field."""
    if isinstance(points, str):
        raise ValueError(f"{name}_weights cannot be given with {name}={points[:40]!r}; omit it")
    if not any(f["name"] == name and f["type"] == "measures" for f in operation["fields"]):
        return {"points": points, "weights": weights}
    if len(points) != len(weights):
        raise ValueError(f"{name}_weights has {len(weights)} entries, but {name} has {len(points)}")
    return [
        {"points": measure_points, "weights": measure_weights}
        for measure_points, measure_weights in zip(points, weights, strict=True)
    ]


def _get_job_id(response: httpx.Response) -> str | None:
    location = response.headers.get("content-location")
    return location and str(location.split("/")[-2])


def _parse_problem(response: httpx.Response) -> Any:
    """Return the RFC 9457 problem in a response, or build one for a proxy's error page."""
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        return response.json()
    detail = f"{response.url.host} returned {response.status_code} {response.reason_phrase}"
    return {"status": response.status_code, "detail": detail}
