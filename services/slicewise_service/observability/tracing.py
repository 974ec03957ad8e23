"""W3C trace context from a request to its job's workers, and optional export to OpenTelemetry."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import structlog
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PROPAGATOR = TraceContextTextMapPropagator()
_TRACER = trace.get_tracer("slicewise")
_is_exporting = False

log = structlog.get_logger()


def configure_tracing() -> None:
    """Export spans if the standard variables name a collector."""
    global _is_exporting
    if not any(map(os.environ.get, _ENDPOINT_VARIABLES)):
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        log.warning("spans are not exported; install slicewise[otel]")
        return
    os.environ.setdefault("OTEL_SERVICE_NAME", "slicewise")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    _is_exporting = True


@contextmanager
def continue_trace(
    name: str, headers: Mapping[str, str], kind: trace.SpanKind
) -> Iterator[trace.Span]:
    """Run in a child span of the context in `headers`, and add its trace id to each log event."""
    if not (_is_exporting or "traceparent" in headers):
        yield trace.INVALID_SPAN  # a span would add several percent to a small request's latency
        return
    parent = _PROPAGATOR.extract(headers)
    # An exception's message may quote a request's data.
    with _TRACER.start_as_current_span(
        name, parent, kind, record_exception=False, set_status_on_exception=False
    ) as span:
        trace_id = span.get_span_context().trace_id
        fields = {"trace_id": trace.format_trace_id(trace_id)} if trace_id else {}
        with structlog.contextvars.bound_contextvars(**fields):
            yield span


def get_trace_headers() -> dict[str, str]:
    """Return the `traceparent` and `tracestate` of the current span, if there is one."""
    _PROPAGATOR.inject(headers := dict[str, str]())
    return headers
