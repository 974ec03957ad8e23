"""Failures of Redis, and several workers, in distributed mode."""

import shutil
import signal

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from slicewise.v1.jobs_pb2 import WaitRequest
from slicewise_service.jobs.celery_dispatch import CeleryNotifier
from tests.api.test_problems import assert_problem
from tests.jobs.test_contract import LONG_REQUEST, MEDIUM_REQUEST, SMALL_REQUEST, read_job_events
from tests.support.messages import expect_rpc_error
from tests.support.processes import (
    Deployment,
    RedisServer,
    find_free_port,
    issue_certificate,
    wait_until,
)
from tests.support.tasks import run_operation


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("distributed")
    with Deployment(directory, "distributed", lease_seconds=4) as deployment:
        yield deployment


def get_health_status(deployment):
    request = HealthCheckRequest(service="slicewise.v1.Slicewise")
    response = HealthStub(deployment.channel).Check(request)
    return response.ServingStatus.Name(response.status)


def test_redis_outage_allows_inline_requests_and_delays_jobs(deployment):
    job_id = deployment.submit_job("distance-matrix", MEDIUM_REQUEST)
    deployment.wait_for_progress(job_id)
    deployment.redis.kill()
    assert deployment.http.get("/healthz").status_code == 200
    assert_problem(deployment.http.get("/readyz"), 503)
    assert deployment.http.post("/v1/distance-matrix", json=SMALL_REQUEST).status_code == 200
    assert_problem(
        deployment.http.post("/v1/distance-matrix", json=LONG_REQUEST), 503, message="Redis"
    )
    with expect_rpc_error("UNAVAILABLE", message="Redis"):
        deployment.rpc.GetJob(WaitRequest(id=job_id))
    assert deployment.read_metrics()["slicewise_store_up",] == 0
    wait_until(lambda: get_health_status(deployment) == "NOT_SERVING")
    deployment.redis.start()
    wait_until(lambda: get_health_status(deployment) == "SERVING")
    wait_until(lambda: deployment.http.get("/readyz").status_code == 200)
    assert deployment.get_result(job_id).status_code == 200
    assert deployment.run_job("distance-matrix", SMALL_REQUEST).status_code == 200


def test_jobs_survive_redis_data_loss(deployment):
    finished_id = deployment.submit_job("distance-matrix", SMALL_REQUEST)
    result = deployment.get_result(finished_id).content
    running_id = deployment.submit_job("distance-matrix", MEDIUM_REQUEST)
    deployment.wait_for_progress(running_id)
    deployment.redis.kill()
    shutil.rmtree(deployment.directory / "appendonlydir")
    deployment.redis.start()
    wait_until(lambda: running_id in deployment.http.get("/v1/jobs").text)
    assert deployment.get_result(finished_id).content == result
    expected = run_operation("distance-matrix", MEDIUM_REQUEST)["distances"].tolist()
    assert deployment.get_result(running_id).json()["distances"] == expected
    assert deployment.read_events("job restored")


def test_unresponsive_redis_returns_503(deployment):
    deployment.redis.process.send_signal(signal.SIGSTOP)
    try:
        assert_problem(
            deployment.http.post("/v1/distance-matrix", json=LONG_REQUEST), 503, message="Timeout"
        )
        assert deployment.http.post("/v1/distance-matrix", json=SMALL_REQUEST).status_code == 200
    finally:
        deployment.redis.process.send_signal(signal.SIGCONT)
    wait_until(lambda: deployment.http.get("/readyz").status_code == 200)


def test_broker_certificate_is_verified(tmp_path):
    authority, certificate, key = issue_certificate(tmp_path)
    port = find_free_port()
    tls_options = ["--tls-cert-file", certificate, "--tls-key-file", key]
    redis = RedisServer(tmp_path, "--tls-port", str(port), "--tls-auth-clients", "no", *tls_options)
    try:
        CeleryNotifier(f"rediss://127.0.0.1:{port}/1").notify_worker()
        assert redis.client.info("keyspace") == {}
        CeleryNotifier(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={authority}").notify_worker()
        assert redis.client.llen("slicewise:celery:cpu") == 1
    finally:
        redis.kill()


def test_job_runs_despite_lost_notification(deployment):
    blocking_id = deployment.submit_job("distance-matrix", LONG_REQUEST)
    deployment.wait_for_progress(blocking_id)
    job_id = deployment.submit_job("distance-matrix", SMALL_REQUEST)
    worker = deployment.worker.process
    worker.send_signal(signal.SIGSTOP)
    deployment.http.delete(f"/v1/jobs/{blocking_id}")
    assert deployment.redis.client.delete("slicewise:celery:cpu") == 1
    worker.send_signal(signal.SIGCONT)
    assert deployment.get_result(job_id).status_code == 200


@pytest.mark.slow
def test_two_workers_share_job_and_match_single_worker_result(deployment):
    single_worker_result = deployment.run_job("distance-matrix", MEDIUM_REQUEST).content
    deployment.start_process("worker", "--threads", "1").wait_for_event("worker ready")
    job_id = deployment.submit_job("distance-matrix", MEDIUM_REQUEST)
    deployment.wait_for_progress(job_id)
    client = deployment.redis.client
    assert max(client.memory_usage(key) or 0 for key in client.scan_iter()) < 10_000  # no arrays
    assert deployment.get_result(job_id).content == single_worker_result
    events = read_job_events(deployment, "work item completed", job_id)
    assert len({event["worker"] for event in events}) == 2
