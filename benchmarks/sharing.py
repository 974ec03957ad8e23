"""A shared service under large data and a greedy tenant. Linux only.

    python -m benchmarks.sharing [--mode MODE] [--gibibytes 8] [--measures 10000] [--only NAME]
        [--s3]

Each row has the gateway's peak memory, and the slowest of the health checks that run meanwhile. The
temporary directory needs three times `--gibibytes` of free space.
"""

import argparse
import http.client
import io
import multiprocessing
import select
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet

from benchmarks.memory import read_megabytes, reset_peak_memory
from benchmarks.tables import Rows, format_duration, print_table
from examples.nearest_neighbours import encode_array
from slicewise.v1.datasets_pb2 import UploadRequest
from slicewise.v1.jobs_pb2 import WaitRequest
from slicewise_service.storage.lazy_array import build_npy_header
from tests.support.processes import Deployment, S3Server

_DIMENSION, _BLOCK_ROWS = 1024, 256  # a block has 1 MiB
_GREEDY, _OTHER = {"Authorization": "Bearer greedy"}, {"Authorization": "Bearer other"}
_METADATA = [("authorization", _GREEDY["Authorization"])]
_WAIT = {"Prefer": "wait=300"}
_LONG_FLOW = {"initial": [[0, 0], [1, 1]], "functional": [{"kind": "interaction"}], "steps": 10**6}

#: Yields the label of each step, and a function that runs it.
type Steps = Iterator[tuple[str, Callable[[], Any]]]


def probe_health(address: str, max_seconds: Any) -> None:
    """This runs in its own process, so that the benchmark's work does not delay it."""
    connection = http.client.HTTPConnection(address)
    while True:
        start = time.perf_counter()
        connection.request("GET", "/healthz")
        assert connection.getresponse().read()
        max_seconds.value = max(max_seconds.value, time.perf_counter() - start)
        time.sleep(0.02)


def post_request(deployment: Deployment, path: str, content: Any, **headers: str) -> Any:
    response = deployment.http.post(f"/v1/{path}", content=content, headers=_WAIT | headers)
    assert response.is_success, response.text
    return response.json()


def open_unread_responses(deployment: Deployment, path: str, count: int, seconds: float) -> None:
    url = urlsplit(deployment.url)
    request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer greedy\r\n\r\n"
    with ExitStack() as stack:
        connections = []
        for _ in range(count):
            connections.append(
                stack.enter_context(socket.create_connection((url.hostname, url.port)))
            )
            connections[-1].sendall(request.encode())
        time.sleep(seconds)
        started = select.select(connections, [], [], 0)[0]
        assert {connection.recv(12) for connection in started} == {b"HTTP/1.1 200"}
        assert len(started) == (min(count, 16) if path.endswith("result") else count)


def list_upload_steps(deployment: Deployment, arguments: argparse.Namespace) -> Steps:
    block = np.random.default_rng(0).random((_BLOCK_ROWS, _DIMENSION), np.float32)
    data, block_count, dataset_ids = block.tobytes(), round(1024 * arguments.gibibytes), []
    shape, size = (block_count * _BLOCK_ROWS, _DIMENSION), f"{arguments.gibibytes:g} GiB"

    def upload_over_rest() -> None:
        chunks = iter([build_npy_header(block.dtype, shape), *[data] * block_count])
        dataset_ids.append(post_request(deployment, "datasets", chunks)["id"])

    def compare_with_block() -> None:
        request = {"x": {"dataset": dataset_ids[0]}, "y": block}
        result = post_request(deployment, "distance", orjson.dumps(request, encode_array))
        assert result["distance"] < 1e-5, result  # the dataset repeats the block

    def upload_over_grpc() -> None:
        requests = [
            UploadRequest(dtype="float32", shape=shape),
            *[UploadRequest(data=data)] * block_count,
        ]
        deployment.rpc.UploadDataset(iter(requests), metadata=_METADATA)

    yield f"Upload {size} of npy over REST", upload_over_rest
    yield "`distance` from that dataset", compare_with_block
    delete_resources(deployment)
    yield f"Upload {size} over gRPC", upload_over_grpc
    values = np.random.default_rng(0).random(125_000 * _DIMENSION, np.float32)
    table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(values, _DIMENSION)})
    pyarrow.parquet.write_table(table, file := io.BytesIO(), use_dictionary=False)
    content = file.getvalue()
    label = f"Upload {len(content) / 1e6:.0f} MB of Parquet"
    yield label, partial(post_request, deployment, "datasets", content)
    np.savetxt(file := io.BytesIO(), values[: 16 * 100_000].reshape(-1, 16), "%.7f", ",")
    for repeat_count in (2, 8):
        content = file.getvalue() * repeat_count
        label = f"Upload {len(content) / 1e6:.0f} MB of CSV"
        yield label, partial(post_request, deployment, "datasets", content)


def list_result_steps(deployment: Deployment, arguments: argparse.Namespace) -> Steps:
    count, job_ids = arguments.measures, []
    clouds = np.random.default_rng(0).random((count, 32, 8), np.float32)

    def compute_matrix() -> None:
        job_ids.append(deployment.submit_job("distance-matrix", {"x": encode_array(clouds)}))
        assert (job := deployment.get_job(job_ids[0], wait=300))["state"] == "succeeded", job

    def download_result(path: str) -> None:
        with deployment.http.stream("GET", f"/v1/jobs/{job_ids[0]}/{path}") as response:
            assert sum(map(len, response.iter_raw())) > 4 * count**2

    def download_over_grpc() -> None:
        chunks = deployment.rpc.DownloadResult(WaitRequest(id=job_ids[0]), metadata=_METADATA)
        assert sum(len(chunk.data) for chunk in chunks) > 4 * count**2

    yield f"A matrix of {count:,} measures of 32×8", compute_matrix
    paths = {"npy": "table?format=npy", "CSV": "table", "JSON": "result"}
    for name, path in paths.items():
        yield f"Download it as {name}", lambda path=path: download_result(path)
    yield "Download it over gRPC", download_over_grpc
    path = f"/v1/jobs/{job_ids[0]}/result"
    for download_count in (12, 200):
        label = f"{download_count} downloads, unread for 3 s"
        yield label, partial(open_unread_responses, deployment, path, download_count, 3)


def list_request_steps(deployment: Deployment, _: argparse.Namespace) -> Steps:
    rng = np.random.default_rng(0)
    bodies = {
        "points of dimension 64": lambda: {"x": rng.random((100_000, 64)), "y": [[0] * 64]},
        "points of dimension 2": lambda: {
            "x": rng.random((3_000_000, 2)),
            "y": [[0, 0]],
            "n_projections": 8,
        },
        "integers": lambda: {"x": rng.integers(0, 256, (500_000, 64)), "y": [[0] * 64]},
        "a packed array": lambda: {"x": encode_array(rng.random((360_000, 64))), "y": [[0] * 64]},
    }
    for name, build_request in bodies.items():
        body = orjson.dumps(build_request(), option=orjson.OPT_SERIALIZE_NUMPY)
        label = f"{len(body) / 1e6:.0f} MB of JSON: {name}"
        yield label, lambda body=body: post_request(deployment, "distance", body)
    job_id = deployment.submit_job("flow", _LONG_FLOW)
    for name, path in {
        "a running job": f"/v1/jobs/{job_id}/events",
        "a tenant": "/v1/events",
    }.items():
        label = f"500 event streams of {name}, for 5 s"
        yield label, lambda path=path: open_unread_responses(deployment, path, 500, 5)


def list_tenant_steps(deployment: Deployment, _: argparse.Namespace) -> Steps:
    def run_tiny_job() -> None:
        job_id = deployment.submit_job("distance", {"x": [0], "y": [1]}, **_OTHER)
        assert deployment.http.get(f"/v1/jobs/{job_id}/result", headers=_WAIT | _OTHER).is_success

    yield "A tiny job on an idle service", run_tiny_job
    for _ in range(30):
        deployment.submit_job("flow", _LONG_FLOW)
    time.sleep(8)
    for attempt in range(1, 4):
        yield f"A tiny job beside another tenant's 30 flows ({attempt})", run_tiny_job


SCENARIOS = {
    "tenants": list_tenant_steps,
    "requests": list_request_steps,
    "results": list_result_steps,
    "uploads": list_upload_steps,
}


def delete_resources(deployment: Deployment) -> None:
    for kind in ("jobs", "datasets"):
        for resource in deployment.http.get(f"/v1/{kind}").json()[kind]:
            deployment.http.delete(f"/v1/{kind}/{resource['id']}")


def run_scenarios(deployment: Deployment, arguments: argparse.Namespace) -> Rows:
    context, pid = multiprocessing.get_context("fork"), deployment.gateway.process.pid
    max_seconds, address = context.Value("d", 0), urlsplit(deployment.url).netloc
    probe = context.Process(target=probe_health, args=(address, max_seconds), daemon=True)
    probe.start()
    for name in [arguments.only] if arguments.only else SCENARIOS:
        for label, run_step in SCENARIOS[name](deployment, arguments):
            reset_peak_memory(pid)
            max_seconds.value, start = 0, time.perf_counter()
            run_step()
            row = {
                "Time": format_duration(time.perf_counter() - start),
                "Gateway peak memory": f"{read_megabytes('VmHWM', pid):,.0f} MB",
            }
            time.sleep(0.1)  # for a health check in flight
            yield label, row | {"Slowest `/healthz`": format_duration(max_seconds.value)}
        delete_resources(deployment)
    assert probe.is_alive()
    probe.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure a service with large data and tenants.")
    parser.add_argument("--mode", choices=["embedded", "distributed"], default="embedded")
    parser.add_argument("--gibibytes", type=float, default=8, help="size of the largest uploads")
    parser.add_argument("--measures", type=int, default=10_000, help="size of the matrix")
    parser.add_argument("--only", choices=SCENARIOS, help="run one group of steps")
    parser.add_argument("--s3", action="store_true", help="store blobs in SeaweedFS, on loopback")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings: dict[str, Any] = {"api_keys": "greedy:greedy,other:other"}
        if arguments.s3:
            (server := stack.enter_context(S3Server(directory))).start_frontend()
            settings |= {"s3_url": "s3://bucket", "environment": server.environment}
        deployment = stack.enter_context(Deployment(directory, arguments.mode, **settings))
        deployment.worker.wait_for_event("worker ready")
        deployment.http.headers.update(_GREEDY)
        deployment.http.timeout = 600
        print_table(run_scenarios(deployment, arguments))


if __name__ == "__main__":
    main()
