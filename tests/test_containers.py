"""docker-compose.yml, as Compose parses it. These tests need no Docker engine."""

import json
import re
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest

from slicewise_api.sockets import StartupError, check_remote_access
from slicewise_service.settings import Settings
from tests.support.processes import require_executable

ROOT = Path(__file__).parents[1]
SECRETS = {"REDIS_PASSWORD": "secret", "SLICEWISE_API_KEYS": "lab:key"}


def run_compose_config(environment):
    options = ["--env-file", "/dev/null", "--profile", "gpu", "config", "--format", "json"]
    command = [require_executable("docker-compose"), *options]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_requires_secrets(missing):
    process = run_compose_config(
        {name: value for name, value in SECRETS.items() if name != missing}
    )
    assert process.returncode
    assert missing in process.stderr


def test_compose_publishes_only_gateway_and_uses_valid_settings():
    services = json.loads(run_compose_config(SECRETS).stdout)["services"]
    published = {
        (name, port["host_ip"]) for name in services for port in services[name].get("ports", [])
    }
    assert published == {("gateway", "127.0.0.1")}
    assert services.pop("redis")["command"][-2:] == ["--requirepass", "secret"]
    stages = re.findall(r"^FROM \S+ AS (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    for service in services.values():
        settings = {
            k.removeprefix("SLICEWISE_").lower(): v for k, v in service["environment"].items()
        }
        assert Settings(**settings).redis_url.get_secret_value() == "redis://:secret@redis:6379/0"
        assert service["build"]["target"] in stages
        assert service["healthcheck"]["test"]


@pytest.mark.parametrize(
    ("variables", "is_allowed"),
    [
        ({}, True),
        ({"PUBLISH_ON": "0.0.0.0"}, False),
        ({"PUBLISH_ON": "0.0.0.0", "TLS_PROXY": "true"}, True),
    ],
)
def test_compose_requires_tls_only_beyond_loopback(variables, is_allowed):
    gateway = json.loads(run_compose_config(SECRETS | variables).stdout)["services"]["gateway"]
    values = {k.removeprefix("SLICEWISE_").lower(): v for k, v in gateway["environment"].items()}
    with nullcontext() if is_allowed else pytest.raises(StartupError, match="requires TLS"):
        check_remote_access(Settings(host="0.0.0.0", **values))
