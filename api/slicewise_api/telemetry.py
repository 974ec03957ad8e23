"""The request ID, log event, metrics and span of each request, for both protocols."""

import asyncio
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import structlog
from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from slicewise_service.jobs.metrics import JobMetrics
from slicewise_service.jobs.stores.interface import JobStore
from slicewise_service.observability.tracing import continue_trace

REQUEST_ID_HEADER = "x-request-id"

_SAFE_ID_PATTERN = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)
_LATENCY_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 300)

log = structlog.get_logger()


@dataclass
class RequestRecord:
    """A request's labels. Its protocol sets the last three."""

    request_id: str
    protocol: str
    route: str = "other"
    status: str = ""
    job_id: str | None = None


class Telemetry:
    """No metric has a tenant or job label, because /metrics requires no API key."""

    def __init__(self, store: JobStore) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(JobMetrics(store))
        ProcessCollector(registry=registry)
        labels = ["protocol", "route"]
        self._request_counter = Counter(
            "slicewise_requests", "Completed requests.", [*labels, "status"], registry=registry
        )
        self._latency_histogram = Histogram(
            "slicewise_request_seconds",
            "Request latency, including waits for jobs.",
            labels,
            registry=registry,
            buckets=_LATENCY_BUCKETS,
        )

    @contextmanager
    def record_request(
        self, protocol: str, headers: Mapping[str, str], *, is_recorded: bool = True
    ) -> Iterator[RequestRecord]:
        """Bind the request ID and the trace to all later log events of the current asyncio task."""
        request_id, start_time = headers.get(REQUEST_ID_HEADER), time.perf_counter()
        if not (request_id and _SAFE_ID_PATTERN.fullmatch(request_id)):
            request_id = secrets.token_hex(8)
        structlog.contextvars.bind_contextvars(request=request_id)
        request = RequestRecord(request_id, protocol)
        if not is_recorded:
            yield request
            return
        with continue_trace(protocol, headers, SpanKind.SERVER) as span:
            try:
                yield request
            finally:
                span.update_name(request.route)
                span.set_attributes(
                    {"slicewise.request": request_id, "slicewise.status": request.status}
                )
                if request.status.startswith(("5", "INTERNAL", "UNAVAILABLE")):
                    span.set_status(StatusCode.ERROR)
                seconds = time.perf_counter() - start_time
                # Deferred until a gRPC reply has been sent.
                asyncio.get_running_loop().call_soon(self._finish_request, request, seconds)

    def _finish_request(self, request: RequestRecord, seconds: float) -> None:
        protocol, route, job_id = request.protocol, request.route, request.job_id
        self._request_counter.labels(protocol, route, request.status).inc()
        self._latency_histogram.labels(protocol, route).observe(seconds)
        log.info(
            "request",
            request=request.request_id,
            protocol=protocol,
            route=route,
            status=request.status,
            seconds=round(seconds, 4),
            **({"job": job_id} if job_id and _SAFE_ID_PATTERN.fullmatch(job_id) else {}),
        )
