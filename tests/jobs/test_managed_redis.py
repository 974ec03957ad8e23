"""What a managed Redis brings: failovers, options in its URL, and an eviction policy."""

import subprocess

import pytest
from pydantic import ValidationError

from slicewise_service.settings import Settings
from tests.api.test_problems import assert_problem
from tests.jobs.test_contract import MEDIUM_REQUEST, SMALL_REQUEST
from tests.support.processes import (
    SLICEWISE_COMMAND,
    Deployment,
    RedisServer,
    build_environment,
    wait_until,
)
from tests.support.proxy import TcpProxy
from tests.support.tasks import run_operation


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """It reaches Redis through a proxy, with options in the URL."""
    deployment = Deployment(tmp_path_factory.mktemp("managed"), "distributed")
    with TcpProxy(deployment.redis.port) as deployment.proxy:
        options = "db=1&socket_timeout=5&health_check_interval=30&client_name=slicewise"
        deployment.settings["redis_url"] = f"redis://127.0.0.1:{deployment.proxy.port}?{options}"
        with deployment:
            yield deployment


def test_url_options_apply_to_the_store_and_the_broker(deployment):
    assert deployment.run_job("distance-matrix", SMALL_REQUEST).status_code == 200
    assert list(deployment.redis.client.info("keyspace")) == ["db1"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:secret@host?databse=1", "unsupported option"),
        ("redis://:secret@host?ssl_ca_certs=file", "unsupported option"),
        ("redis://:secret@host?db=one", "invalid"),
        ("redis://:secret/1@host", "invalid"),
        ("redis://:secret@host/first", "database number"),
    ],
)
def test_invalid_url_is_rejected_without_its_password(url, message):
    with pytest.raises(ValidationError, match=message) as exc_info:
        Settings(redis_url=url)
    assert "secret" not in str(exc_info.value)


def test_policy_that_evicts_jobs_is_refused(deployment):
    client = deployment.redis.client
    client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    try:
        assert_problem(deployment.http.get("/readyz"), 503, message="allkeys-lru")
        environment = build_environment(**deployment.settings)
        command = [*SLICEWISE_COMMAND, "worker"]
        process = subprocess.run(command, env=environment, capture_output=True, timeout=99)
        assert (process.returncode, b"noeviction" in process.stderr) == (2, True)
    finally:
        client.config_set("maxmemory-policy", "volatile-lru")
    assert deployment.http.get("/readyz").status_code == 200


def test_service_follows_a_planned_failover(deployment, tmp_path):
    primary = deployment.redis
    primary.client.config_set("repl-diskless-sync-delay", 0)
    replica = RedisServer(tmp_path, "--replicaof", "127.0.0.1", str(primary.port))
    try:
        wait_until(
            lambda: primary.client.info("replication").get("slave0", {}).get("state") == "online"
        )
        running_id = deployment.submit_job("distance-matrix", MEDIUM_REQUEST)
        deployment.wait_for_progress(running_id)
        primary.client.execute_command("FAILOVER")
        wait_until(lambda: replica.client.info("replication")["role"] == "master")
        assert_problem(deployment.http.get("/readyz"), 503, message="ReadOnly")
        deployment.proxy.target_port = replica.port
        wait_until(lambda: deployment.http.get("/readyz").status_code == 200)

        def submit_job():
            headers = {"Prefer": "respond-async"}
            response = deployment.http.post(
                "/v1/distance-matrix", json=SMALL_REQUEST, headers=headers
            )
            assert response.status_code in (202, 503)
            return response.json().get("id")

        assert deployment.get_result(wait_until(submit_job)).status_code == 200
        expected = run_operation("distance-matrix", MEDIUM_REQUEST)["distances"].tolist()
        assert deployment.get_result(running_id).json()["distances"] == expected
        assert deployment.worker.process.poll() is None
    finally:
        replica.kill()
