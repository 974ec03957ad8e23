"""Starts a service, and times it over REST and gRPC against the library and POT in this process.

python -m benchmarks.service [--mode embedded|distributed] [--shapes SEED]
"""

import argparse
import http.client
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import orjson
import ot

import slicewise as sw
from benchmarks.tables import SHAPES_HELP, format_duration, print_header, print_row
from benchmarks.timing import Call, time_interleaved_bursts
from examples.nearest_neighbours import encode_array
from slicewise.v1.datasets_pb2 import UploadRequest
from slicewise.v1.distances_pb2 import DistanceMatrixRequest, DistanceRequest
from slicewise.v1.jobs_pb2 import WaitRequest
from tests.support.messages import pack_array
from tests.support.processes import Deployment


class RawClient:
    """A minimal client with one connection per protocol. It encodes requests before timing."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.connection = http.client.HTTPConnection(urlsplit(deployment.url).netloc)

    def send_request(
        self, method: str, path: str, body: bytes | None, prefer: str = "wait=60"
    ) -> bytes:
        self.connection.request(method, path, body, {"Prefer": prefer})
        response = self.connection.getresponse()
        content = response.read()
        if response.status >= 300:
            raise SystemExit(content.decode())
        return content

    def build_rest_call(self, operation: str, **request: Any) -> Call:
        body = orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
        return partial(self.send_request, "POST", f"/v1/{operation}", body)

    def build_grpc_call(self, method: str, request: Any) -> Call:
        call = self.deployment.channel.unary_unary(f"/slicewise.v1.Slicewise/{method}")
        return partial(call, request.SerializeToString())

    def build_distance_calls(
        self, direction_count: int, rest_arrays: list[Any], grpc_arrays: list[Any]
    ) -> list[Call]:
        """Return a REST call and a gRPC call, after checking that their distances agree."""
        rest_call = self.build_rest_call(
            "distance", x=rest_arrays[0], y=rest_arrays[1], n_projections=direction_count
        )
        x, y = ({"points": array} for array in grpc_arrays)
        request = DistanceRequest(x=x, y=y, n_projections=direction_count)
        grpc_distance = self.deployment.rpc.Distance(request).result.distance
        np.testing.assert_allclose(orjson.loads(rest_call())["distance"], grpc_distance, rtol=1e-5)
        return [rest_call, self.build_grpc_call("Distance", request)]

    def upload_dataset(self, array: np.ndarray) -> dict[str, str]:
        """Upload `array`, and return a reference to it for use in requests."""
        dataset = self.deployment.rpc.UploadDataset(iter([UploadRequest(**pack_array(array))]))
        return {"dataset": dataset.id}

    def run_empty_rest_job(self) -> bytes:
        body = b'{"x":[0],"y":[1]}'
        job = orjson.loads(self.send_request("POST", "/v1/distance", body, "respond-async"))
        return self.send_request("GET", f"/v1/jobs/{job['id']}/result", None)

    def run_empty_grpc_job(self) -> Any:
        point = {"points": {"values": [0]}}
        job = self.deployment.rpc.Distance(DistanceRequest(x=point, y=point, wait_seconds=0)).job
        return self.deployment.rpc.GetResult(WaitRequest(id=job.id, wait_seconds=60))


def build_cases(client: RawClient, shape_seed: int | None) -> dict[str, list[Call]]:
    """Return each row's calls in the order REST, gRPC, library, POT. The last two are optional."""
    rng = np.random.default_rng(shape_seed or 0)

    def perturb_shape(*shape: int) -> list[int]:
        return [round(n * rng.uniform(0.6, 1.4)) if shape_seed else n for n in shape]

    small_pair = rng.normal(size=(2, *perturb_shape(100, 3)))
    large_pair = rng.normal(size=(2, *perturb_shape(10_000, 64))).astype(np.float32)
    clouds = rng.standard_normal(perturb_shape(300, 256, 32), np.float32)
    datasets = list(map(client.upload_dataset, large_pair))
    large_library_call = partial(sw.distance, *large_pair, n_projections=200)
    matrix_request = DistanceMatrixRequest(x={"stacked": pack_array(clouds)}, n_projections=100)
    return {
        "Pair, {1}×{2}, L=50; lists over REST".format(*small_pair.shape): [
            *client.build_distance_calls(50, list(small_pair), list(map(pack_array, small_pair))),
            partial(sw.distance, *small_pair, n_projections=50),
            partial(ot.sliced_wasserstein_distance, *small_pair, n_projections=50, seed=0),
        ],
        "Pair, {1:,}×{2}, L=200, binary".format(*large_pair.shape): [
            *client.build_distance_calls(
                200, list(map(encode_array, large_pair)), list(map(pack_array, large_pair))
            ),
            large_library_call,
        ],
        "The same, as datasets": [
            *client.build_distance_calls(200, datasets, datasets),
            large_library_call,
        ],
        "The same, as lists or `values`": [
            *client.build_distance_calls(
                200, list(large_pair), [{"values": x.ravel(), "shape": x.shape} for x in large_pair]
            ),
            large_library_call,
        ],
        "Matrix of {}, {}×{}, L=100, binary".format(*clouds.shape): [
            client.build_rest_call("distance-matrix", x=encode_array(clouds), n_projections=100),
            client.build_grpc_call("DistanceMatrix", matrix_request),
            partial(sw.distance_matrix, clouds, n_projections=100),
        ],
        "An empty job, from submission to result": [
            client.run_empty_rest_job,
            client.run_empty_grpc_job,
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the service over REST and gRPC.")
    parser.add_argument("--mode", choices=["embedded", "distributed"], default="embedded")
    parser.add_argument("--shapes", type=int, help=SHAPES_HELP)
    arguments = parser.parse_args()
    sw.warm_up()
    with tempfile.TemporaryDirectory() as directory:
        start = time.monotonic()
        with Deployment(Path(directory), arguments.mode) as deployment:
            print(f"Ready in {format_duration(time.monotonic() - start)}.\n")
            deployment.worker.wait_for_event("worker ready")
            print_header("Request", "REST", "gRPC", "Library", "POT")
            for label, calls in build_cases(RawClient(deployment), arguments.shapes).items():
                cells = [*map(format_duration, time_interleaved_bursts(calls)), "", ""][:4]
                print_row(label, *cells)


if __name__ == "__main__":
    main()
