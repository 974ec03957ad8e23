"""One tenant cannot exhaust another's storage or memory, and sees only its own events."""

import http.client
from urllib.parse import urlsplit

import grpc
import numpy as np
import pytest
from google.protobuf.empty_pb2 import Empty

from slicewise.v1.distances_pb2 import DistanceRequest
from slicewise.v1.jobs_pb2 import ListJobsRequest, WatchEventsRequest
from tests.api.test_large_data import run_jobs
from tests.api.test_problems import assert_problem
from tests.support.files import write_npy
from tests.support.messages import pack_array
from tests.support.processes import Deployment, wait_until

MIB = 1 << 20
PAIR = {"x": [0], "y": [1]}
TENANTS = ["quota", "result", "slow", "other", "events"]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    keys = ",".join(f"{name}:{name}-key" for name in TENANTS)
    settings = {"api_keys": keys, "max_storage_bytes": 5 * MIB, "max_held_bytes": 2 * MIB}
    with Deployment(tmp_path_factory.mktemp("tenants"), workers=0, **settings) as deployment:
        yield deployment


def select_tenant(deployment, name):
    """Send later REST requests as this tenant, and return its gRPC metadata."""
    deployment.http.headers["Authorization"] = f"Bearer {name}-key"
    return [("authorization", f"Bearer {name}-key")]


def test_quota_refuses_writes_until_the_tenant_deletes_data(deployment):
    metadata, http = select_tenant(deployment, "quota"), deployment.http
    content, documents = write_npy(np.zeros(3 * MIB // 8)), [{"id": "a", "measure": [0]}]
    collection = http.post("/v1/collections", json={"documents": documents}).json()["id"]
    location = http.post("/v1/datasets", content=content).headers["location"]
    for body in (content, iter([content])):
        assert_problem(http.post("/v1/datasets", content=body), 413, "body", "max_storage_bytes")
    request = {"x": [0] * 300_000, "y": [1]}
    response = http.post("/v1/distance", json=request, headers={"Prefer": "respond-async"})
    assert_problem(response, 413, "body", "max_storage_bytes")
    assert http.post("/v1/distance", json=PAIR).status_code == 200
    usage = deployment.rpc.GetUsage(Empty(), metadata=metadata)
    assert usage.dataset_bytes == pytest.approx(3 * MIB, abs=2000)
    assert usage.storage_bytes == usage.dataset_bytes + usage.collection_bytes > usage.dataset_bytes
    http.delete(f"/v1/collections/{collection}")
    select_tenant(deployment, "other")
    assert http.post("/v1/datasets", content=content).status_code == 201
    select_tenant(deployment, "quota")
    http.delete(location)
    assert http.post("/v1/datasets", content=content).status_code == 201


def test_result_over_the_quota_fails_its_job(deployment):
    select_tenant(deployment, "result")
    job_id = deployment.submit_job("distance-matrix", {"x": [[0]] * 1000})
    run_jobs(deployment)
    assert_problem(deployment.get_result(job_id), 413, "result", "max_storage_bytes")


def test_slow_bodies_of_one_tenant_do_not_block_another(deployment):
    measure = {"points": pack_array(np.ones((150_000, 2), np.float32))}

    def is_admitted(tenant):
        metadata = select_tenant(deployment, tenant)
        try:
            request = DistanceRequest(x=measure, y=measure, n_projections=1)
            return bool(deployment.rpc.Distance(request, metadata=metadata))
        except grpc.RpcError as error:
            return error.code() != grpc.StatusCode.UNAVAILABLE

    connection = http.client.HTTPConnection(urlsplit(deployment.url).netloc)
    headers = {"Content-Length": str(100 * MIB), "Authorization": "Bearer slow-key"}
    connection.request("POST", "/v1/distance", bytes(2 * MIB), headers)
    wait_until(lambda: not is_admitted("slow"))
    assert is_admitted("other")
    connection.close()


def read_events(deployment, count, **headers):
    """Return the first events of the stream, as dicts of their fields."""
    events = [{}]
    with deployment.http.stream("GET", "/v1/events", headers=headers) as response:
        for line in response.iter_lines():
            if line:
                events[-1].update([line.split(": ", 1)])
            elif len(events) == count:
                return events
            else:
                events.append({})
    return None


def test_event_stream_has_the_finished_jobs_of_its_tenant_and_resumes(deployment):
    metadata = select_tenant(deployment, "events")
    stream = deployment.rpc.WatchEvents(WatchEventsRequest(), metadata=metadata)
    start = next(stream)
    assert not start.HasField("job")
    cancelled_id, succeeded_id = (deployment.submit_job("distance", PAIR) for _ in range(2))
    deployment.http.post(f"/v1/jobs/{cancelled_id}/cancel")
    select_tenant(deployment, "other")
    deployment.submit_job("distance", PAIR)
    run_jobs(deployment)
    select_tenant(deployment, "events")
    last_id = deployment.submit_job("distance", PAIR)
    deployment.http.delete(f"/v1/jobs/{last_id}")
    events = []
    while len(events) < 3:
        events += [event] if (event := next(stream)).HasField("job") else []
    stream.cancel()
    expected = [(cancelled_id, "cancelled"), (succeeded_id, "succeeded"), (last_id, "cancelled")]
    assert [(event.job.id, event.job.state) for event in events] == expected

    position, resumed = read_events(deployment, 2, **{"Last-Event-ID": events[0].id})
    assert position == {"id": events[0].id}
    assert (resumed["id"], succeeded_id in resumed["data"]) == (events[1].id, True)
    assert read_events(deployment, 1) == [{"id": events[2].id}]
    assert_problem(deployment.http.get("/v1/events?after=yesterday"), 422, "after")
    request = ListJobsRequest(state="cancelled")
    assert [j.id for j in deployment.rpc.ListJobs(request, metadata=metadata).jobs] == [
        cancelled_id
    ]
