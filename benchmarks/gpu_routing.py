"""Checks that a job is never slower for being routed to a GPU.

    python -m benchmarks.gpu_routing [--device cuda:0] [--match TEXT ...]

Each kind of request is grown until it is first routed to a GPU, where the gain is smallest. It is
then timed as a worker runs it, from the parsed request to the result, on the GPU and on the CPU.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import slicewise as sw
from benchmarks.gpu import measure_interleaved
from benchmarks.tables import Rows, print_table
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.settings import Limits
from slicewise_service.tasks.task import ExecutionContext, StepContext, Task, run_in_process

_MAX_SIZE = 2_000_000
_rng = np.random.default_rng(0)

type Request = tuple[str, dict[str, Any]]


def sample_points(size: int, space: str = "euclidean", mean: float = 0) -> np.ndarray:
    """In float64, as a request's numbers are unless they come from a float32 file."""
    if space == "spd":
        factors = _rng.normal(size=(size, 8, 16))
        return factors @ factors.transpose(0, 2, 1)
    points = _rng.normal(mean, size=(size, 3))
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    return points / {"sphere": norms, "poincare": 1 + norms}.get(space, 1)


def sample_weighted_measure(size: int, space: str = "euclidean") -> dict[str, np.ndarray]:
    return {"points": sample_points(size, space), "weights": _rng.random(size)}


def build_pair(size: int, space: str = "euclidean", **fields: Any) -> Request:
    measures = {"x": sample_points(size, space), "y": sample_points(size, space, 0.5)}
    return "distance", measures | {"space": {"kind": space}} | fields


def build_matrix(size: int, space: str = "euclidean", **fields: Any) -> Request:
    clouds = [
        sample_weighted_measure(count, space) for count in _rng.integers(50, 150, 2 + size // 64)
    ]
    return "distance-matrix", {"x": clouds, "space": {"kind": space}} | fields


def build_flow(size: int, space: str = "euclidean", **fields: Any) -> Request:
    term = {"kind": "sliced_wasserstein", "target": sample_points(size, space, 1)}
    request = {"initial": sample_points(size, space), "functional": [term], "steps": 20}
    return "flow", request | {"space": {"kind": space}} | fields


def build_barycenter(size: int, on_support: bool) -> Request:
    request = {"measures": [sample_points(size, mean=mean) for mean in range(3)], "steps": 20}
    return "barycenter", request | ({"support": sample_points(size)} if on_support else {})


REQUESTS: dict[str, Callable[[int], Request]] = {
    "Pair": build_pair,
    "Pair on the line": lambda n: ("distance", {"x": _rng.random(n), "y": _rng.random(n + 1)}),
    "Weighted gradients": lambda n: build_pair(
        n, x=sample_weighted_measure(n), gradients=["x", "x_weights"]
    ),
    "Max-sliced": partial(build_pair, aggregate="max"),
    "Sphere, weighted": lambda n: build_pair(n, "sphere", x=sample_weighted_measure(n, "sphere")),
    "Sphere, uniform distribution": partial(build_pair, space="sphere", y="uniform"),
    "Poincaré ball": partial(build_pair, space="poincare"),
    "SPD": partial(build_pair, space="spd"),
    "USW": partial(build_pair, unbalanced={}),
    "SUOT": partial(build_pair, unbalanced={"method": "suot"}),
    "Weighted matrix": build_matrix,
    "Matrix with intervals": partial(build_matrix, intervals=True),
    "Matrix on the sphere": partial(build_matrix, space="sphere"),
    "Embedding": lambda n: ("embed", {"x": [sample_points(4 * n) for _ in range(8)]}),
    "Two-sample test": lambda n: ("two-sample-test", build_pair(n)[1]),
    "Test on the sphere": lambda n: ("two-sample-test", build_pair(n, "sphere")[1]),
    "Flow": build_flow,
    "Flow on the sphere": partial(build_flow, space="sphere"),
    "JKO flow": partial(build_flow, scheme="jko", steps=2),
    "Barycenter": partial(build_barycenter, on_support=False),
    "Barycenter on a support": partial(build_barycenter, on_support=True),
    "Adaptation": lambda n: (
        "adapt",
        {"source": sample_points(n), "target": sample_points(n, mean=1), "steps": 20},
    ),
}


def build_task_factory(request: Request) -> Callable[[str], Task]:
    operation = OPERATIONS[request[0]]
    parsed = operation.request_schema.model_validate(request[1])
    return lambda device: operation.create_task(parsed, ExecutionContext(Limits(), device, None))


def find_smallest_routed(build_request: Callable[[int], Request]) -> tuple[int, Callable] | None:
    size = 32
    while size <= _MAX_SIZE:
        prepare = build_task_factory(build_request(size))
        if (workload := prepare("cpu").workload).benefits_from_gpu:
            return size, prepare
        if workload.seconds > 10:
            break
        size = size * 3 // 2
    return None


def time_routing(device: str, patterns: Sequence[str]) -> Rows:
    def run_task(prepare: Callable[[str], Task], target: str) -> object:
        return run_in_process(prepare(target), StepContext(save_model=lambda _: "model"))

    for name, build_request in REQUESTS.items():
        if patterns and not any(pattern in name for pattern in patterns):
            continue
        row: dict[str, Any] = {"size": "not routed", "GPU, ms": "", "CPU, ms": "", "ratio": ""}
        if routed := find_smallest_routed(build_request):
            calls = {target: partial(run_task, routed[1], target) for target in (device, "cpu")}
            calls[device]()
            gpu_seconds, cpu_seconds = measure_interleaved(calls, 3).values()
            values = routed[0], 1e3 * gpu_seconds, 1e3 * cpu_seconds, cpu_seconds / gpu_seconds
            row = dict(zip(row, values, strict=True))
        yield name, row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--match", nargs="+", default=[], help="only rows with one of these texts")
    arguments = parser.parse_args()
    torch.cuda.set_device(arguments.device)
    sw.warm_up()
    print_table(time_routing(arguments.device, arguments.match))


if __name__ == "__main__":
    main()
