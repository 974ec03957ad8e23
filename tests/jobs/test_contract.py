"""The guarantees of the job API, tested with real processes in both modes."""

import json
import os
import signal
import time

import numpy as np
import pytest

import slicewise as sw
from slicewise.v1.flows_pb2 import SnapshotRequest
from slicewise.v1.jobs_pb2 import JobRequest
from tests.api.test_problems import assert_problem
from tests.support.messages import unpack_array
from tests.support.processes import Deployment, is_running, wait_until
from tests.support.tasks import run_operation

CLOUDS = np.random.default_rng(0).normal(size=(40, 300, 2)).round(3)
SMALL_REQUEST = {"x": CLOUDS[:3].tolist()}
MEDIUM_REQUEST = {"x": CLOUDS.tolist(), "p": 1.3, "n_projections": 6_000}
LONG_REQUEST = MEDIUM_REQUEST | {"n_projections": 1_000_000}


@pytest.fixture(scope="module", params=["embedded", "distributed"])
def deployment(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    with Deployment(directory, request.param, lease_seconds=4) as deployment:
        yield deployment


@pytest.fixture(autouse=True)
def _cancel_leftover_jobs(deployment):
    """A failed test's long job must not delay the next test."""
    for job in deployment.http.get("/v1/jobs").json()["jobs"]:
        deployment.http.post(f"/v1/jobs/{job['id']}/cancel")


@pytest.fixture(scope="module")
def expected_distances():
    """The exact result of MEDIUM_REQUEST, computed from the same tiles in this process."""
    return run_operation("distance-matrix", MEDIUM_REQUEST)["distances"].tolist()


def read_job_events(deployment, name, job_id):
    return [event for event in deployment.read_events(name) if event["job"] == job_id]


def test_job_is_accepted_and_succeeds(deployment):
    response = deployment.http.post(
        "/v1/distance-matrix", json=SMALL_REQUEST, headers={"Prefer": "respond-async"}
    )
    job_id = response.json()["id"]
    assert (response.status_code, response.headers["location"]) == (202, f"/v1/jobs/{job_id}")
    job = deployment.get_job(job_id, wait=100)
    expected = {
        "operation": "distance-matrix",
        "state": "succeeded",
        "progress": 1,
        "attempts": 1,
        "error": None,
    }
    assert expected.items() <= job.items()
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    distances = deployment.get_result(job_id).json()["distances"]
    assert distances == sw.distance_matrix(CLOUDS[:3]).distances.tolist()
    assert deployment.http.get("/v1/jobs?limit=1").json() == {"jobs": [job]}


@pytest.mark.slow_in("distributed")
def test_result_within_wait_links_to_its_job(deployment, expected_distances):
    response = deployment.http.post(
        "/v1/distance-matrix", json=MEDIUM_REQUEST, headers={"Prefer": "wait=100"}
    )
    assert response.json()["distances"] == expected_distances
    assert deployment.http.get(response.headers["content-location"]).json() == response.json()


@pytest.mark.slow_in("embedded")
def test_event_stream_reports_progress_until_completion(deployment):
    job_id = deployment.submit_job("distance-matrix", MEDIUM_REQUEST)
    with deployment.http.stream("GET", f"/v1/jobs/{job_id}/events") as stream:
        jobs = [json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line]
    progress = [job["progress"] for job in jobs]
    assert progress == sorted(progress)
    assert any(0 < fraction < 1 for fraction in progress)
    assert jobs[-1]["state"] == "succeeded"


def test_cancellation_frees_worker(deployment):
    response = deployment.http.post(
        "/v1/distance-matrix", json=LONG_REQUEST, headers={"Prefer": "wait=1"}
    )
    assert response.status_code == 202
    running_id = response.json()["id"]
    deployment.wait_for_progress(running_id)
    queued_id, next_id = (
        deployment.submit_job("distance-matrix", request)
        for request in (LONG_REQUEST, SMALL_REQUEST)
    )
    assert deployment.http.post("/v1/distance-matrix", json=SMALL_REQUEST).status_code == 200
    assert_problem(deployment.http.get(f"/v1/jobs/{running_id}/result"), 409, message="running")
    for job_id in (queued_id, running_id):
        assert deployment.http.post(f"/v1/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    assert deployment.get_job(next_id, wait=30)["state"] == "succeeded"
    assert deployment.get_job(queued_id)["attempts"] == 0
    assert_problem(deployment.get_result(running_id), 409, message="cancelled")


def test_failed_job_stores_its_problem(deployment):
    job_id = deployment.submit_job("distance", {"x": [0], "y": [1e9], "p": 99})
    assert_problem(response := deployment.get_result(job_id), 422, "p", "overflow")
    job = deployment.get_job(job_id)
    assert (job["state"], job["error"]) == ("failed", response.json())


def test_idempotency_key_returns_same_job(deployment):
    headers = {"Idempotency-Key": "order 17", "Prefer": "respond-async"}
    job_id = deployment.submit_job("distance-matrix", SMALL_REQUEST, **headers)
    assert deployment.submit_job("distance-matrix", SMALL_REQUEST, **headers) == job_id
    different_request = SMALL_REQUEST | {"p": 1}
    response = deployment.http.post("/v1/distance-matrix", json=different_request, headers=headers)
    assert_problem(response, 422, "Idempotency-Key")


def test_deleting_job_deletes_its_blobs(deployment):
    other_id = deployment.submit_job("distance-matrix", SMALL_REQUEST)
    assert deployment.get_result(other_id).status_code == 200
    initial_paths = set(deployment.data_directory.glob("jobs/*"))
    job_id = deployment.submit_job("distance-matrix", SMALL_REQUEST)
    assert deployment.get_result(job_id).status_code == 200
    assert deployment.http.delete(f"/v1/jobs/{job_id}").status_code == 204
    assert_problem(deployment.http.get(f"/v1/jobs/{job_id}"), 404)
    # The worker may still be writing.
    wait_until(lambda: set(deployment.data_directory.glob("jobs/*")) <= initial_paths)
    assert (deployment.data_directory / "jobs" / other_id).is_dir()
    assert deployment.get_result(other_id).status_code == 200


def test_job_succeeds_after_its_dataset_is_deleted(deployment):
    blocking_id = deployment.submit_job("distance-matrix", LONG_REQUEST)
    dataset = deployment.http.post("/v1/datasets", content="g,x\na,0\nb,3\n").json()["id"]
    job_id = deployment.submit_job("distance-matrix", {"x": {"dataset": dataset, "group_by": "g"}})
    deployment.http.delete(f"/v1/datasets/{dataset}")
    deployment.http.delete(f"/v1/jobs/{blocking_id}")
    actual = deployment.get_result(job_id).json()
    assert (actual["distances"], actual["x_labels"]) == ([[0, 3], [3, 0]], ["a", "b"])


@pytest.mark.slow_in("distributed")
def test_job_resumes_after_worker_crash(deployment, expected_distances):
    crash_metric = "slicewise_job_retries_total", "crash"
    job_id = deployment.submit_job("distance-matrix", MEDIUM_REQUEST)
    initial_crash_count = deployment.read_metrics()[crash_metric]
    deployment.wait_for_progress(job_id)
    deployment.crash_worker(job_id)
    assert deployment.get_result(job_id).json()["distances"] == expected_distances
    assert deployment.get_job(job_id)["attempts"] == 2
    assert deployment.read_metrics()[crash_metric] == initial_crash_count + 1


@pytest.mark.slow
def test_resumed_job_does_not_repeat_completed_tiles(deployment):
    job_id = deployment.submit_job("distance-matrix", MEDIUM_REQUEST | {"n_projections": 12_000})

    def list_completed_tiles():
        events = read_job_events(deployment, "work item completed", job_id)
        return [event["tile"] for event in events]

    early_tiles = wait_until(lambda: len(list_completed_tiles()) > 3 and list_completed_tiles())
    os.kill(deployment.worker.wait_for_event("worker ready")["pid"], signal.SIGKILL)
    assert deployment.get_result(job_id).status_code == 200
    all_tiles = list_completed_tiles()
    assert all(all_tiles.count(tile) == 1 for tile in early_tiles[1:])


def test_short_job_does_not_wait_for_long_job(deployment):
    long_id = deployment.submit_job("distance-matrix", LONG_REQUEST)
    deployment.wait_for_progress(long_id)
    assert deployment.run_job("distance-matrix", SMALL_REQUEST).status_code == 200
    assert deployment.get_job(long_id)["state"] == "running"


def test_request_id_reaches_worker_log_and_metrics_count_job(deployment):
    metrics_before = deployment.read_metrics()
    job_id = deployment.submit_job("distance-matrix", SMALL_REQUEST, **{"X-Request-Id": "trace-7"})
    assert deployment.get_result(job_id).headers["x-request-id"] != "trace-7"
    (completion,) = wait_until(lambda: read_job_events(deployment, "work item completed", job_id))
    (acceptance,) = read_job_events(deployment, "job accepted", job_id)
    assert completion["request"] == acceptance["request"] == "trace-7"
    metrics_after = deployment.read_metrics()
    for sample in (
        ("slicewise_requests_total", "rest", "POST /v1/distance-matrix", "202"),
        ("slicewise_request_seconds_count", "rest", "GET /v1/jobs/{job_id}/result"),
        ("slicewise_jobs_ended_total", "distance-matrix", "succeeded"),
        ("slicewise_job_seconds_bucket", "+Inf", "distance-matrix"),
        ("slicewise_jobs", "succeeded"),
    ):
        assert metrics_after[sample] - metrics_before.get(sample, 0) == 1, sample
    assert metrics_after["slicewise_queue_depth",] == 0
    wait_until(lambda: deployment.read_metrics()["slicewise_workers",] == 1)
    for child in deployment.processes:
        assert all(map(json.loads, child.log_path.read_text().splitlines()))


@pytest.mark.slow_in("distributed")
def test_jobs_datasets_and_models_survive_restart(deployment, expected_distances):
    # tests/faults.py covers killing an embedded gateway, and test_distributed.py stopping a worker.
    is_killed = deployment.redis is not None
    dataset = deployment.http.post("/v1/datasets", content="1,2\n").json()
    finished_id = deployment.submit_job("distance-matrix", SMALL_REQUEST)
    result = deployment.get_result(finished_id).json()
    model = deployment.run_job("adapt", {"source": [0, 1], "target": [5, 6]}).json()["model"]
    running_id, queued_id = (
        deployment.submit_job("distance-matrix", request)
        for request in (MEDIUM_REQUEST, SMALL_REQUEST)
    )
    deployment.wait_for_progress(running_id)
    worker_pid = deployment.worker.wait_for_event("worker ready")["pid"]
    if is_killed:
        deployment.kill()
    else:
        assert set(deployment.stop()) == {0}
    wait_until(lambda: not is_running(worker_pid))
    if deployment.redis:
        deployment.redis.kill()
        deployment.redis.start()
    lost_lease_count = deployment.count_leases(running_id)
    deployment.start()
    assert deployment.get_result(running_id).json()["distances"] == expected_distances
    # The worker exits shortly after its parent, possibly between two tiles.
    expected_attempts = (1 + lost_lease_count,) if is_killed else (1, 2)
    assert deployment.get_job(running_id)["attempts"] in expected_attempts
    assert deployment.get_result(finished_id).json() == result
    assert deployment.get_result(queued_id).json() == result
    assert deployment.http.get(f"/v1/datasets/{dataset['id']}").json() == dataset
    transformed = deployment.run_job(f"models/{model}/transform", {"x": [2]})
    assert transformed.json()["points"] == pytest.approx([7])


FLOW_REQUEST = {
    "initial": {"kind": "uniform", "dimension": 2},
    "functional": [{"kind": "sliced_wasserstein", "target": CLOUDS[0].tolist()}],
    "step_size": 0.01,
    "steps": 1000,
    "snapshot_every": 100,
}


@pytest.mark.slow
def test_flow_resumes_to_identical_result_after_crash(deployment):
    expected = run_operation("flow", FLOW_REQUEST)
    job_id = deployment.submit_job("flow", FLOW_REQUEST)
    wait_until(lambda: deployment.http.get(f"/v1/jobs/{job_id}/snapshots").json()["steps"])
    time.sleep(0.2)
    deployment.crash_worker(job_id)
    actual, job = deployment.get_result(job_id).json(), deployment.get_job(job_id)
    assert (job["attempts"], job["value"]) == (2, expected["values"][-1])
    assert actual["values"] == expected["values"].tolist()
    assert [snapshot["points"] for snapshot in actual["snapshots"]] == [
        snapshot["points"].tolist() for snapshot in expected["snapshots"]
    ]


def test_flow_publishes_value_and_snapshots_while_running_and_after_cancellation(deployment):
    job_id = deployment.submit_job(
        "flow", FLOW_REQUEST | {"steps": 100_000, "step_size": 1e-3, "snapshot_every": 200}
    )
    path = f"/v1/jobs/{job_id}/snapshots"
    with deployment.http.stream("GET", f"/v1/jobs/{job_id}/events") as stream:
        events = (json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line)
        early_value = next(job["value"] for job in events if job["value"])
    job_stream = deployment.rpc.WatchJob(JobRequest(id=job_id))
    assert next(job for job in job_stream if job.value < 0.9 * early_value).state == "running"
    job_stream.cancel()
    saved_points = wait_until(lambda: deployment.http.get(f"{path}/200").json().get("points"))
    assert deployment.http.post(f"/v1/jobs/{job_id}/cancel").json()["value"] < early_value
    assert deployment.run_job("distance-matrix", SMALL_REQUEST).status_code == 200

    snapshot_list = deployment.http.get(path).json()
    latest = deployment.http.get(f"{path}/latest").json()
    assert snapshot_list["steps"] == sorted({*range(0, latest["step"], 200), latest["step"]})
    assert snapshot_list["values"][latest["step"] :] == [latest["value"]]
    assert list(deployment.rpc.ListSnapshots(JobRequest(id=job_id)).steps) == snapshot_list["steps"]
    snapshot = deployment.rpc.GetSnapshot(SnapshotRequest(id=job_id, step=200))
    assert unpack_array(snapshot.points).tolist() == saved_points
    assert_problem(deployment.http.get(f"{path}/1"), 404, message="step 1")
    deployment.http.delete(f"/v1/jobs/{job_id}")
    assert_problem(deployment.http.get(path), 404)
