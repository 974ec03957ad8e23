"""Load test over REST and gRPC, by two tenants: a steady mix, and then overload. Linux only.

    python -m benchmarks.load [--mode MODE] [--clients 64] [--seconds 600]

It fails on a 5xx status during the steady mix, on a result that differs from the library's, and on
a lost job.
"""

import argparse
import http.client
import io
import os
import random
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
import numpy as np
import orjson

from benchmarks.memory import read_megabytes, reset_peak_memory
from benchmarks.tables import Rows, format_duration, print_table
from examples.nearest_neighbours import encode_array
from slicewise.v1.datasets_pb2 import DatasetRequest, UploadRequest
from slicewise.v1.distances_pb2 import DistanceReply, DistanceRequest
from slicewise.v1.jobs_pb2 import WaitRequest
from slicewise.v1.service_pb2_grpc import SlicewiseStub
from slicewise_service.storage.lazy_array import build_npy_header
from tests.support.messages import pack_array
from tests.support.processes import GRPC_NO_PROXY_OPTIONS, Deployment
from tests.support.tasks import run_operation

_MAX_OPEN_JOBS = 50
_TENANTS = ("first", "second")  # each name is also its API key
#: The gRPC codes with which the service rejects overload, and the equivalent HTTP statuses.
_OVERLOAD_STATUSES = {"RESOURCE_EXHAUSTED": 429, "UNAVAILABLE": 503}
_LATENCY_QUANTILES = {"Median": 0.5, "99th percentile": 0.99, "Maximum": 1}


class DistanceCase:
    """A distance request, encoded for both protocols, with its expected result."""

    def __init__(self, point_count: int, dimension: int, direction_count: int) -> None:
        self.x, self.y = np.random.default_rng(0).random((2, point_count, dimension), np.float32)
        self.options = {"n_projections": direction_count}
        request = {"x": self.x, "y": self.y} | self.options
        self.rest_body = orjson.dumps(request, encode_array)
        measures = {"x": {"points": pack_array(self.x)}, "y": {"points": pack_array(self.y)}}
        self.grpc_message = DistanceRequest(**measures, **self.options).SerializeToString()
        self.expected_distance = run_operation("distance", request)["distance"]

    def check_distance(self, actual: float) -> None:
        assert abs(actual / self.expected_distance - 1) < 1e-5, (actual, self.expected_distance)


class RequestSet:
    """The requests that all clients share."""

    def __init__(self) -> None:
        self.small_case = DistanceCase(100, 3, 50)
        self.medium_case = DistanceCase(2000, 16, 100)
        self.job_case = DistanceCase(30_000, 8, 3000)
        self.large_case = DistanceCase(1000, 256, 50)
        self.upload_case = DistanceCase(20_000, 8, 50)
        np.savetxt(buffer := io.BytesIO(), self.upload_case.x, "%.9g", ",")
        self.upload_csv = buffer.getvalue()
        term = {"kind": "sliced_wasserstein", "target": self.medium_case.y}
        clouds = list(self.job_case.x[:20_000].reshape(200, 100, 8))
        requests = {
            "flow": {"initial": self.medium_case.x, "functional": [term], "steps": 150},
            "distance-matrix": {"x": clouds, "n_projections": 3000},
        }
        self.jobs = [
            (operation, orjson.dumps(request, encode_array), run_operation(operation, request))
            for operation, request in requests.items()
        ]


class LoadClient:
    """One simulated client, with a separate connection for each protocol."""

    def __init__(self, deployment: Deployment, requests: RequestSet, tenant: str) -> None:
        self.requests, self.accepted_job_ids = requests, list[str]()
        self._authorization = f"Bearer {tenant}"
        self._metadata = [("authorization", self._authorization)]
        self.http = http.client.HTTPConnection(urlsplit(deployment.url).netloc)
        channel = grpc.insecure_channel(
            deployment.grpc_address, [*GRPC_NO_PROXY_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
        )
        self.rpc = SlicewiseStub(channel)
        self._call_distance = channel.unary_unary(
            "/slicewise.v1.Slicewise/Distance", response_deserializer=DistanceReply.FromString
        )

    def send_request(self, method: str, path: str, body: Any = None, wait_seconds: int = 60) -> Any:
        headers = {"Prefer": f"wait={wait_seconds}", "Authorization": self._authorization}
        self.http.request(method, path, body, headers)
        response = self.http.getresponse()
        content = response.read()
        if response.status >= 300:
            raise http.client.HTTPException(response.status, content)
        return orjson.loads(content) if content else None

    def check_health(self) -> None:
        self.send_request("GET", "/healthz")

    def request_over_rest(self, case: DistanceCase) -> None:
        response = self.send_request("POST", "/v1/distance", case.rest_body)
        result = self._wait_for_result(response["id"]) if "id" in response else response
        case.check_distance(result["distance"])

    def request_over_grpc(self, case: DistanceCase) -> None:
        reply = self._call_distance(case.grpc_message, metadata=self._metadata)
        if reply.HasField("result"):
            return case.check_distance(reply.result.distance)
        self.accepted_job_ids.append(reply.job.id)
        result = self.rpc.GetResult(
            WaitRequest(id=reply.job.id, wait_seconds=300), metadata=self._metadata
        )
        return case.check_distance(result.distance.distance)

    def compare_uploaded_datasets(self) -> None:
        case = self.requests.upload_case
        x_id = self.send_request("POST", "/v1/datasets", self.requests.upload_csv)["id"]
        y_id = self.rpc.UploadDataset(
            iter([UploadRequest(**pack_array(case.y))]), metadata=self._metadata
        ).id
        body = orjson.dumps({"x": {"dataset": x_id}, "y": {"dataset": y_id}} | case.options)
        case.check_distance(self.send_request("POST", "/v1/distance", body)["distance"])
        self.send_request("DELETE", f"/v1/datasets/{x_id}")
        self.rpc.DeleteDataset(DatasetRequest(id=y_id), metadata=self._metadata)

    def compare_large_dataset(self) -> None:
        """Repeating a measure's points does not change it, so the expected distance is known."""
        case, repeat_count = self.requests.large_case, 400
        header = build_npy_header(case.x.dtype, (repeat_count * len(case.x), case.x.shape[1]))
        chunks = [header, *[case.x.tobytes()] * repeat_count]
        x_id = self.send_request("POST", "/v1/datasets", chunks)["id"]
        body = orjson.dumps({"x": {"dataset": x_id}, "y": case.y} | case.options, encode_array)
        job = self.send_request("POST", "/v1/distance", body, wait_seconds=0)
        self.send_request("DELETE", f"/v1/datasets/{x_id}")
        case.check_distance(self._wait_for_result(job["id"])["distance"])
        self.send_request("DELETE", f"/v1/jobs/{self.accepted_job_ids.pop()}")

    def run_random_job(self) -> None:
        if random.random() < 0.4:
            request_distance = random.choice([self.request_over_rest, self.request_over_grpc])
            return request_distance(self.requests.job_case)
        operation, body, expected = random.choice(self.requests.jobs)
        job = self.send_request("POST", f"/v1/{operation}", body, wait_seconds=0)
        actual = self._wait_for_result(job["id"])
        field = "values" if operation == "flow" else "distances"
        return np.testing.assert_allclose(actual[field], expected[field], rtol=1e-3)

    def submit_job(self) -> None:
        body = self.requests.job_case.rest_body
        job = self.send_request("POST", "/v1/distance", body, wait_seconds=0)
        self.accepted_job_ids.append(job["id"])

    def _wait_for_result(self, job_id: str) -> Any:
        self.accepted_job_ids.append(job_id)
        return self.send_request("GET", f"/v1/jobs/{job_id}/result", wait_seconds=300)


Action = Callable[[LoadClient], None]

#: A label, an action, and the mean delay in seconds before it. Client i runs scenario i mod 17.
SCENARIOS: list[tuple[str, Action, float]] = [
    ("`/healthz`", LoadClient.check_health, 0.2),
    *[("100×3 over REST", lambda c: c.request_over_rest(c.requests.small_case), 0.2)] * 4,
    *[("100×3 over gRPC", lambda c: c.request_over_grpc(c.requests.small_case), 0.2)] * 4,
    *[("2,000×16 over REST", lambda c: c.request_over_rest(c.requests.medium_case), 1)] * 2,
    *[("Two uploads, a call, two deletions", LoadClient.compare_uploaded_datasets, 4)] * 2,
    *[("A job of about a second", LoadClient.run_random_job, 0)] * 3,
    ("Upload 410 MB, and run a job on it", LoadClient.compare_large_dataset, 30),
]


def read_service_megabytes(deployment: Deployment, field: str = "VmRSS") -> tuple[float, float]:
    """Return the memory of the gateway and of the worker."""
    worker_pid = deployment.worker.wait_for_event("worker ready")["pid"]
    return read_megabytes(field, deployment.gateway.process.pid), read_megabytes(field, worker_pid)


def run_steady_load(deployment: Deployment, clients: list[LoadClient], seconds: float) -> Rows:
    latencies, deadline = defaultdict(list), time.monotonic() + seconds

    def run_client(index: int) -> None:
        label, action, mean_delay = SCENARIOS[index % len(SCENARIOS)]
        while time.monotonic() < deadline:
            time.sleep(random.uniform(0, mean_delay * 2))
            start = time.perf_counter()
            action(clients[index])
            latencies[label].append(time.perf_counter() - start)

    with ThreadPoolExecutor(len(clients)) as pool:
        results, memory_samples = pool.map(run_client, range(len(clients))), []
        for _ in range(5):
            time.sleep(seconds / 5)
            memory_samples.append("{:.0f} and {:.0f}".format(*read_service_megabytes(deployment)))
        list(results)  # raises any exception from a client
    print(f"\nGateway and worker MB after each fifth of the run: {'; '.join(memory_samples)}.")
    print(f"Gateway peak memory: {read_service_megabytes(deployment, 'VmHWM')[0]:,.0f} MB.")
    for label in dict.fromkeys(scenario[0] for scenario in SCENARIOS):
        cells = {
            heading: format_duration(np.quantile(latencies[label], quantile))
            for heading, quantile in _LATENCY_QUANTILES.items()
        }
        yield label, {"Calls": f"{len(latencies[label]):,}", **cells}


def run_action(action: Action, client: LoadClient) -> int:
    """Return 200, or the HTTP status of a rejection for overload. Any other error is a failure."""
    try:
        action(client)
    except http.client.HTTPException as error:
        assert error.args[0] in _OVERLOAD_STATUSES.values(), error  # noqa: PT017
        return int(error.args[0])
    except grpc.RpcError as error:
        assert "grpc-status-details-bin" in dict(error.trailing_metadata()), error  # noqa: PT017
        return _OVERLOAD_STATUSES[error.code().name]
    return 200


def repeat_action(action: Action, client: LoadClient, repeat_count: int) -> list[int]:
    return [run_action(action, client) for _ in range(repeat_count)]


def run_overload(deployment: Deployment, clients: list[LoadClient]) -> Rows:
    largest_case, requests = DistanceCase(180_000, 64, 16), clients[0].requests
    bursts = {
        "123 MB bodies over REST": (partial(LoadClient.request_over_rest, case=largest_case), 1),
        "92 MB messages over gRPC": (partial(LoadClient.request_over_grpc, case=largest_case), 1),
        f"Jobs, with `max_open_jobs` = {_MAX_OPEN_JOBS}": (LoadClient.submit_job, 3),
    }
    probe_client = LoadClient(deployment, requests, _TENANTS[0])
    probe_action = partial(LoadClient.request_over_rest, case=requests.small_case)
    for label, (action, repeat_count) in bursts.items():
        reset_peak_memory(deployment.gateway.process.pid)
        with ThreadPoolExecutor(len(clients)) as pool:
            futures = [
                pool.submit(repeat_action, action, client, repeat_count) for client in clients
            ]
            probe_latencies = []
            while not all(future.done() for future in futures):
                start = time.perf_counter()
                assert run_action(probe_action, probe_client) == 200
                probe_latencies.append(time.perf_counter() - start)
                time.sleep(0.05)
        counts = Counter(status for future in futures for status in future.result())
        row = {
            "Served": counts.pop(200, 0),
            "Rejected": ", ".join(f"{count} with {status}" for status, count in counts.items()),
            "Gateway peak memory": f"{read_service_megabytes(deployment, 'VmHWM')[0]:,.0f} MB",
            "Slowest small request": format_duration(max(probe_latencies)),
        }
        yield label, row


def main() -> None:
    parser = argparse.ArgumentParser(description="Load-test a service with many clients.")
    parser.add_argument("--mode", choices=["embedded", "distributed"], help="default: both")
    parser.add_argument("--clients", type=int, default=64, help="number of concurrent clients")
    parser.add_argument("--seconds", type=float, default=600, help="duration of the steady load")
    arguments = parser.parse_args()
    requests, api_keys = RequestSet(), ",".join(f"{name}:{name}" for name in _TENANTS)
    for mode in [arguments.mode] if arguments.mode else ["embedded", "distributed"]:
        with (
            tempfile.TemporaryDirectory() as directory,
            Deployment(
                Path(directory), mode, max_open_jobs=_MAX_OPEN_JOBS, api_keys=api_keys
            ) as deployment,
        ):
            print(f"\n{mode.title()} mode, on {os.cpu_count()} cores shared with the clients:")
            deployment.worker.wait_for_event("worker ready")
            tenants = islice(cycle(_TENANTS), arguments.clients)
            clients = [LoadClient(deployment, requests, tenant) for tenant in tenants]
            print_table(run_steady_load(deployment, clients, arguments.seconds))
            print_table(run_overload(deployment, clients))
            states = [
                client.send_request("GET", f"/v1/jobs/{job_id}", wait_seconds=300)["state"]
                for client in clients
                for job_id in client.accepted_job_ids
            ]
            assert set(states) == {"succeeded"}, Counter(states)
            assert not deployment.read_events("request failed")
            print(f"\nAll {len(states)} accepted jobs succeeded.")
            print(f"Final gateway memory: {read_service_megabytes(deployment)[0]:.0f} MB.")


if __name__ == "__main__":
    main()
