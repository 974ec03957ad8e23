"""Jobs that hang or crash their worker, in both modes."""

import sys

import pytest

from tests.api.test_problems import assert_problem
from tests.support import faulty_worker
from tests.support.faulty_worker import CRASH_SEED, HANG_SEED, HANG_WITH_GIL_SEED
from tests.support.processes import Deployment, is_running, wait_until

REQUEST = {"x": [0], "y": [1]}
LAUNCHER = (sys.executable, faulty_worker.__file__)


@pytest.fixture(scope="module", params=["embedded", "distributed"])
def deployment(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    settings = {"lease_seconds": 2, "stall_seconds": 3}
    with Deployment(directory, request.param, launcher=LAUNCHER, **settings) as deployment:
        yield deployment


def start_job(deployment, seed):
    """Wait until a new job has started, and return its id and its worker's process id."""
    job_id = deployment.submit_job("distance", REQUEST | {"seed": seed})
    wait_until(lambda: deployment.get_job(job_id)["attempts"])
    return job_id, deployment.worker.wait_for_event("worker ready")["pid"]


@pytest.mark.slow
def test_job_that_always_crashes_fails_and_does_not_block_queue(deployment):
    crashing_id = deployment.submit_job("distance", REQUEST | {"seed": CRASH_SEED})
    next_id = deployment.submit_job("distance", REQUEST)
    response = deployment.get_result(crashing_id)
    assert_problem(response, 500, message="3 times in a row; the last worker")
    # Celery can take five seconds to detect its child's exit, and this short lease expires first.
    reasons = {event["worker_crash"].lower() for event in deployment.read_events("lease revoked")}
    assert all("kill" in reason or (deployment.redis and "renew" in reason) for reason in reasons)
    assert deployment.get_result(next_id).json()["distance"] == 1


def test_worker_is_terminated_if_job_ignores_cancellation(deployment):
    job_id, pid = start_job(deployment, HANG_SEED)
    deployment.http.post(f"/v1/jobs/{job_id}/cancel")
    wait_until(lambda: not is_running(pid))
    event = deployment.read_events("worker terminated by watchdog")[-1]
    assert event["cause"] == "did not stop within the grace period"


@pytest.mark.parametrize(
    ("seed", "expected_reason"),
    [(HANG_SEED, "made no progress for 3 s"), (HANG_WITH_GIL_SEED, "did not renew its lease")],
)
@pytest.mark.slow_in("distributed")
def test_stalled_job_is_requeued_and_worker_is_replaced(deployment, seed, expected_reason):
    job_id, pid = start_job(deployment, seed)
    wait_until(lambda: not is_running(pid))
    deployment.http.post(f"/v1/jobs/{job_id}/cancel")
    events = deployment.read_events("lease revoked")
    reasons = [event["worker_crash"] for event in events if event["job"] == job_id]
    assert reasons == [expected_reason]
    assert deployment.get_result(deployment.submit_job("distance", REQUEST)).status_code == 200


def test_hanging_job_fails_at_time_limit(tmp_path):
    with Deployment(tmp_path, launcher=LAUNCHER, max_job_seconds=0.5) as deployment:
        job_id, pid = start_job(deployment, HANG_SEED)
        assert_problem(deployment.get_result(job_id), 413, message="max_job_seconds")
        wait_until(lambda: not is_running(pid))
