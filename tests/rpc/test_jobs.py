import pytest
from google.rpc.error_details_pb2 import RetryInfo

from slicewise.v1.distances_pb2 import DistanceMatrixRequest, DistanceRequest
from slicewise.v1.jobs_pb2 import JobRequest, ListJobsRequest, WaitRequest
from tests.jobs.test_contract import CLOUDS, MEDIUM_REQUEST
from tests.support.messages import expect_rpc_error, get_error_detail, pack_array, unpack_array
from tests.support.processes import Deployment, wait_until
from tests.support.tasks import run_operation


def build_matrix_request(n_projections, **fields):
    return DistanceMatrixRequest(
        x={"stacked": pack_array(CLOUDS)}, p=1.3, n_projections=n_projections, **fields
    )


def list_latest_job(service):
    return service.rpc.ListJobs(ListJobsRequest(limit=1)).jobs[:]


def test_watch_job_streams_progress_until_result(service):
    job = service.rpc.DistanceMatrix(build_matrix_request(6000, wait_seconds=0)).job
    updates = list(service.rpc.WatchJob(JobRequest(id=job.id)))
    progress = [update.progress for update in updates]
    assert progress == sorted(progress)
    assert any(0 < fraction < 1 for fraction in progress)
    assert updates[-1].state == "succeeded"
    assert updates[-1].finished_at.ToDatetime() > job.created_at.ToDatetime()
    assert list_latest_job(service) == [updates[-1]] == [service.rpc.GetJob(WaitRequest(id=job.id))]
    result = service.rpc.GetResult(WaitRequest(id=job.id)).distance_matrix
    assert (
        unpack_array(result.distances)
        == run_operation("distance-matrix", MEDIUM_REQUEST)["distances"]
    ).all()
    service.rpc.DeleteJob(JobRequest(id=job.id))
    with expect_rpc_error("NOT_FOUND"):
        list(service.rpc.WatchJob(JobRequest(id=job.id)))


def test_result_within_wait_includes_job_id(service):
    reply = service.rpc.DistanceMatrix(build_matrix_request(1500, wait_seconds=100))
    assert service.rpc.GetResult(WaitRequest(id=reply.job_id)).distance_matrix == reply.result


def test_job_is_returned_before_deadline(service):
    job = service.rpc.DistanceMatrix(build_matrix_request(10**6, wait_seconds=100), timeout=3).job
    with expect_rpc_error("FAILED_PRECONDITION"):
        service.rpc.GetResult(WaitRequest(id=job.id, wait_seconds=100), timeout=2)
    assert service.rpc.CancelJob(JobRequest(id=job.id)).state == "cancelled"


@pytest.mark.parametrize("key", [None, "request-1"])
def test_cancelling_call_cancels_job_unless_it_has_idempotency_key(service, key):
    def count_cancelled_calls():
        return sum(event["status"] == "CANCELLED" for event in service.read_events("request"))

    before, count = list_latest_job(service), count_cancelled_calls()
    call = service.rpc.DistanceMatrix.future(
        build_matrix_request(10**6, wait_seconds=100, idempotency_key=key)
    )
    (job,) = wait_until(lambda: list_latest_job(service) != before and list_latest_job(service))
    call.cancel()
    wait_until(lambda: count_cancelled_calls() > count)
    if key:
        repeated_job = service.rpc.DistanceMatrix(
            build_matrix_request(10**6, wait_seconds=1, idempotency_key=key)
        ).job
        assert (repeated_job.id, repeated_job.state) == (job.id, "running")
        with expect_rpc_error("INVALID_ARGUMENT", "idempotency_key", "different request"):
            service.rpc.DistanceMatrix(build_matrix_request(10**5, idempotency_key=key))
        service.rpc.CancelJob(JobRequest(id=job.id))
    assert service.rpc.GetJob(WaitRequest(id=job.id, wait_seconds=20)).state == "cancelled"


def test_failed_job_preserves_error_field(service):
    x, y = ({"points": {"values": [value]}} for value in (0, 1e9))
    job = service.rpc.Distance(DistanceRequest(x=x, y=y, p=99, wait_seconds=0)).job
    with expect_rpc_error("INVALID_ARGUMENT", "p", "overflow"):
        service.rpc.GetResult(WaitRequest(id=job.id, wait_seconds=60))
    assert service.rpc.GetJob(WaitRequest(id=job.id)).error.errors[0].field == "p"


def test_invalid_job_request_reports_field(service):
    with expect_rpc_error("INVALID_ARGUMENT", "limit"):
        service.rpc.ListJobs(ListJobsRequest(limit=0))
    with expect_rpc_error("INVALID_ARGUMENT", "id", "required"):
        service.rpc.GetJob(WaitRequest())


def test_full_queue_sets_retry_info_and_shutdown_returns_pending_jobs(tmp_path):
    with Deployment(tmp_path, workers=0, max_open_jobs=1, max_body_bytes=300_000) as deployment:
        pending_call = deployment.rpc.DistanceMatrix.future(
            build_matrix_request(6000, wait_seconds=100)
        )
        (job,) = wait_until(lambda: list_latest_job(deployment))
        watch = deployment.rpc.WatchJob(JobRequest(id=job.id))
        assert next(watch) == job
        with expect_rpc_error("RESOURCE_EXHAUSTED", message="max_open_jobs") as exception_info:
            deployment.rpc.DistanceMatrix(build_matrix_request(6000))
        assert get_error_detail(exception_info.value, RetryInfo).retry_delay.seconds == 5
        with expect_rpc_error("RESOURCE_EXHAUSTED", message="larger than max"):
            deployment.rpc.DistanceMatrix(
                build_matrix_request(8, y={"stacked": pack_array(CLOUDS)})
            )
        assert deployment.stop() == [0]
        assert pending_call.result().job == job
        with expect_rpc_error("UNAVAILABLE", message="watch it again"):
            next(watch)
        deployment.start()
        assert list_latest_job(deployment) == [job]
