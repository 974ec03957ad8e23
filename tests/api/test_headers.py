"""The Prefer header (RFC 7240), and W3C trace context."""

import http.server
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from slicewise.v1.distances_pb2 import DistanceRequest
from tests.support.processes import Deployment, wait_until

PAIR = {"x": [0], "y": [1]}
TRACE_ID, PARENT_ID = "12" * 16, "34" * 8
TRACE_HEADERS = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01", "tracestate": "vendor=value"}


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        (["wait=0, wait=9"], 202),
        (["wait=9", "wait=0"], 200),
        (["wait=-1"], 200),
        (["wait=soon, respond-async"], 202),
        (['WAIT = "0"; name=value'], 202),
        (['other="a, wait=0"'], 200),
        (["wait=" + "9" * 400], 200),
    ],
)
def test_first_preference_counts_and_an_invalid_one_is_ignored(service, headers, expected_status):
    response = service.http.post(
        "/v1/distance", json=PAIR, headers=[("Prefer", h) for h in headers]
    )
    assert response.status_code == expected_status


def test_trace_id_reaches_the_log_of_the_worker(service):
    measure = {"points": {"values": [0]}}
    request = DistanceRequest(x=measure, y=measure, wait_seconds=0)
    expected = {
        service.submit_job("distance", PAIR, **TRACE_HEADERS): TRACE_ID,
        service.rpc.Distance(request, metadata=list(TRACE_HEADERS.items())).job.id: TRACE_ID,
        service.submit_job("distance", PAIR, traceparent="invalid"): None,
    }

    def read_trace_ids():
        events = [e for e in service.read_events("work item completed") if e["job"] in expected]
        return len(events) == len(expected) and {e["job"]: e.get("trace_id") for e in events}

    assert wait_until(read_trace_ids) == expected


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.spans |= {s.name: s for scope in resource.scope_spans for s in scope.spans}
        self.send_response(200)
        self.end_headers()


@pytest.mark.slow
def test_spans_of_the_request_and_its_work_item_form_one_trace(tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector:
        collector.spans = {}
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "no_proxy": "127.0.0.1",
        }
        with Deployment(tmp_path, environment=environment) as deployment:
            deployment.submit_job("distance", PAIR, **TRACE_HEADERS)
            wait_until(lambda: len(collector.spans) == 2)
        collector.shutdown()
    request, work_item = collector.spans["POST /v1/distance"], collector.spans["distance work item"]
    assert {request.trace_id.hex(), work_item.trace_id.hex()} == {TRACE_ID}
    assert (request.parent_span_id.hex(), work_item.parent_span_id) == (PARENT_ID, request.span_id)
    assert work_item.trace_state == "vendor=value"
