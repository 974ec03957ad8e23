"""Real servers for tests: gateways, workers, Redis and S3, as processes on loopback."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time

import grpc
import httpx
import pytest
import redis
import trustme
from obstore.exceptions import BaseError
from obstore.store import S3Store
from prometheus_client.parser import text_string_to_metric_families

from slicewise.v1.service_pb2_grpc import SlicewiseStub
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.settings import Settings

SLICEWISE_COMMAND = (sys.executable, "-m", "slicewise_api")
GRPC_NO_PROXY_OPTIONS = [("grpc.enable_http_proxy", 0)]


def require_executable(name):
    """Return the path of `name`. If it is missing, skip the test, or fail with REQUIRE_PROGRAMS."""
    if path := shutil.which(name):
        return path
    (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(f"{name} is not installed")
    return None


def wait_until(predicate, timeout_seconds=120):
    """Poll `predicate` every 20 ms, and return its first truthy value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := predicate()):
        assert time.monotonic() < deadline, (
            f"{predicate!r} was still false after {timeout_seconds} s"
        )
        time.sleep(0.02)
    return value


def is_running(pid):
    result = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return result.stdout.strip()[:1] not in ("", "Z")


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def build_environment(**settings):
    """Return this process's environment, with `settings` as the only slicewise settings."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SLICEWISE_", "AWS_"))}
    return inherited | {f"SLICEWISE_{name.upper()}": str(value) for name, value in settings.items()}


class RedisServer:
    def __init__(self, directory, *options):
        self.directory, self.port, self.options = directory, find_free_port(), options
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        options = f"--port {self.port} --bind 127.0.0.1 --appendonly yes --appendfsync always"
        command = [
            require_executable("redis-server"),
            *options.split(),
            "--dir",
            self.directory,
            *self.options,
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(self._is_ready)

    def _is_ready(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()


class S3Server:
    """SeaweedFS. Its S3 frontend is a separate process, which can be killed without data loss."""

    def __init__(self, directory):
        self.executable, self.directory, self.processes = require_executable("weed"), directory, []
        self.ports = {
            server: (find_free_port(), find_free_port())
            for server in ("master", "volume", "filer", "s3")
        }
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports['s3'][0]}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(),
        }
        config = {k: v for k, v in self.environment.items() if "HTTP" not in k}
        self.bucket = S3Store(
            "bucket",
            config=config,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def __enter__(self):
        ports = " ".join(
            f"-{server}.port={http} -{server}.port.grpc={rpc}"
            for server, (http, rpc) in self.ports.items()
            if server != "s3"
        )
        self._start_weed(
            f"server -dir=. -ip=127.0.0.1 -filer {ports} -master.telemetry=false "
            "-master.electionTimeout=1s -master.volumeSizeLimitMB=64 -volume.max=1000 "
            "-volume.minFreeSpace=1MiB"
        )
        return self

    def __exit__(self, *_):
        while self.processes:
            self.kill_frontend()

    def _start_weed(self, arguments):
        no_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [self.executable, *arguments.split()]
        self.processes.append(
            subprocess.Popen(command, cwd=self.directory, env=self.environment, **no_output)
        )

    def start_frontend(self):
        self._start_weed(
            "s3 -ip.bind=127.0.0.1 -port.iceberg=0 -port={} -port.grpc={} "
            "-filer=127.0.0.1:{}.{}".format(*self.ports["s3"], *self.ports["filer"])
        )
        wait_until(self._accepts_writes)

    def kill_frontend(self):
        process = self.processes.pop()
        process.kill()
        process.wait()

    def _accepts_writes(self):
        assert all(process.poll() is None for process in self.processes)
        with contextlib.suppress(BaseError):
            return self.bucket.put("probe", bytes(100_000))  # also creates the bucket


class LoggedProcess:
    """A `slicewise` process whose output goes to a log file."""

    def __init__(self, command, log_path, environment):
        self.log_path = log_path
        with log_path.open("w") as output:
            self.process = subprocess.Popen(
                command,
                env=environment,
                stdout=output,
                stderr=output,
            )

    def read_events(self, name):
        lines = self.log_path.read_text().splitlines(keepends=True)
        events = [json.loads(line) for line in lines if line[0] == "{" and line.endswith("}\n")]
        return [event for event in events if event["event"] == name]

    def wait_for_event(self, name):
        def read_while_running():
            assert self.process.poll() is None, self.log_path.read_text()
            return self.read_events(name)

        return wait_until(read_while_running, 300)[-1]

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()


class Deployment:
    """A gateway with its embedded worker, or with Redis and one `slicewise worker`."""

    def __init__(
        self, directory, mode="embedded", *, launcher=SLICEWISE_COMMAND, environment=(), **settings
    ):
        self.launcher, self.environment = launcher, dict(environment)
        self.directory, self.data_directory = directory, directory / "data"
        self.redis = RedisServer(directory) if mode == "distributed" else None
        self.settings = {"data_dir": self.data_directory, "device": "cpu", **settings}
        if self.redis:
            self.settings["redis_url"] = self.redis.url
        self.processes = []

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        if self.redis:
            self.redis.kill()

    def start_process(self, *arguments):
        log_path = self.directory / f"{len(self.processes)}-{arguments[0]}.log"
        environment = build_environment(**self.settings) | self.environment
        self.processes.append(LoggedProcess([*self.launcher, *arguments], log_path, environment))
        return self.processes[-1]

    def start(self):
        self.gateway = self.start_process("serve", "--port", "0", "--grpc-port", "0")
        self.worker = self.start_process("worker") if self.redis else self.gateway
        self.connect_clients()

    def connect_clients(self):
        ready = self.gateway.wait_for_event("slicewise is ready")
        self.url, self.grpc_address = ready["url"], ready["grpc"]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.channel = grpc.insecure_channel(self.grpc_address, GRPC_NO_PROXY_OPTIONS)
        self.rpc = SlicewiseStub(self.channel)

    def read_metrics(self):
        """Return each Prometheus sample's value, by (name, *label values)."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {(sample.name, *sample.labels.values()): sample.value for sample in samples}

    def read_events(self, name):
        return [event for child in self.processes for event in child.read_events(name)]

    def stop(self):
        return [child.stop() for child in self.processes if child.process.poll() is None]

    def kill(self):
        for child in self.processes:
            child.process.kill()
            child.process.wait()

    def submit_job(self, operation, request, **headers):
        headers = {"Prefer": "respond-async", **headers}
        response = self.http.post(f"/v1/{operation}", json=request, headers=headers)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def get_job(self, job_id, wait=0):
        return self.http.get(f"/v1/jobs/{job_id}", headers={"Prefer": f"wait={wait}"}).json()

    def get_result(self, job_id):
        return self.http.get(f"/v1/jobs/{job_id}/result", headers={"Prefer": "wait=60"})

    def run_job(self, operation, request):
        """Submit a job, and return the HTTP response with its result."""
        return self.get_result(self.submit_job(operation, request))

    def wait_for_progress(self, job_id, attempt=1):
        def has_progress():
            job = self.get_job(job_id)
            assert job["state"] in ("queued", "running"), job
            return job["attempts"] == attempt and job["progress"] > 0

        wait_until(has_progress)
        time.sleep(0.1)  # progress is stored as a tile ends, when the worker briefly has no lease

    def count_leases(self, job_id):
        return len(open_job_manager(Settings(**self.settings)).store.get_record(job_id).leases)

    def crash_worker(self, job_id):
        """Kill the worker while it holds a lease on the job, so that the job must resume."""
        pid = self.worker.wait_for_event("worker ready")["pid"]
        # Opening the store takes a lock, which a stopped worker may hold. Reading takes none.
        store = open_job_manager(Settings(**self.settings)).store

        def kill_if_leased():
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.1)  # lets a commit in flight complete
            leases = store.get_record(job_id).leases
            os.kill(pid, signal.SIGKILL if leases else signal.SIGCONT)
            return leases

        wait_until(kill_if_leased)


def issue_certificate(directory):
    """Write a new CA certificate, a certificate for 127.0.0.1 and its key. Return their paths."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    paths = [directory / f"{name}.pem" for name in ("authority", "certificate", "key")]
    pems = (authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem)
    for pem, path in zip(pems, paths, strict=True):
        pem.write_to_path(path)
    return paths
