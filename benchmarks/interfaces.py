"""Times each operation through the library, the client, gRPC and the command line.

    python -m benchmarks.interfaces [--only TEXT] [--sizes 0.1 1 10] [--shapes SEED] [--library]

The library call is the baseline for the other interfaces. Each time is measured after a warm-up,
and includes encoding the request. The table also shows the library's peak memory, its speedup over
an equivalent loop of POT calls, and the ratio of the cost model's estimate to the actual time that
it takes to run the request and serialize its result as JSON.
"""

import argparse
import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import ot
from google.protobuf.message_factory import GetMessageClass

import slicewise as sw
from benchmarks.memory import measure_peak_megabytes
from benchmarks.tables import SHAPES_HELP, Rows, format_duration, print_table
from benchmarks.timing import Call, run_and_time, time_call
from slicewise.spaces import deserialize_space
from slicewise.v1.service_pb2_grpc import SlicewiseStub
from slicewise_api.rest.json_encoding import build_result_response
from slicewise_api.rpc.operations import SERVICE
from slicewise_client import Client
from slicewise_service.tasks.task import StepContext, run_in_process
from tests.support.geometries import GEOMETRIES
from tests.support.messages import pack_array
from tests.support.processes import (
    GRPC_NO_PROXY_OPTIONS,
    SLICEWISE_COMMAND,
    Deployment,
    build_environment,
)
from tests.support.tasks import prepare_operation

SPACE_NAMES = (
    "euclidean",
    "circle",
    "sphere",
    "poincare",
    "log-euclidean",
    "affine-invariant",
    "product",
)
_MAX_REPEATED_CALL_SECONDS = 0.3
_GRPC_OPTIONS = [*GRPC_NO_PROXY_OPTIONS, ("grpc.max_receive_message_length", -1)]


def encode_grpc_field(name: str, value: Any) -> Any:
    if name == "functional":
        return [term | {"target": encode_grpc_field("", term["target"])} for term in value]
    if isinstance(value, list):
        return {"measures": [encode_grpc_field("", measure) for measure in value]}
    if not isinstance(value, np.ndarray):
        return value
    return pack_array(value) if name in ("targets", "labels") else {"points": pack_array(value)}


@dataclass
class Case:
    """One request. `inputs` has the library's positional arguments; a list is a set of measures."""

    operation: str
    variant: str
    inputs: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def request(self) -> dict[str, Any]:
        inputs = dict(self.inputs)
        if self.operation == "flow":
            inputs["functional"] = [{"kind": "sliced_wasserstein", "target": inputs.pop("target")}]
        return inputs | self.options

    def call_library(self) -> Any:
        arguments, options = list(self.inputs.values()), dict(self.options)
        if "space" in options:
            options["space"] = deserialize_space(options["space"])
        if "unbalanced" in options:
            options["unbalanced"] = sw.Unbalanced(**options["unbalanced"])
        if self.operation == "flow":
            arguments[1] = sw.SlicedWasserstein(arguments[1])
        return getattr(sw, self.operation.replace("-", "_"))(*arguments, **options)

    def estimate_pot_seconds(self) -> float | None:
        """Time one pair with POT's line or circle solver, and multiply by the number of pairs.

        The result is a lower bound: slicewise computes the projections, and gradients are not
        propagated through them. A large pair is timed on a subset of its directions. The result is
        None if POT has no equivalent of the operation.
        """
        first_input, *other_inputs = self.inputs.values()
        is_measure_set = isinstance(first_input, list)
        x, y = (first_input if is_measure_set else [first_input, *other_inputs, first_input])[:2]
        measure_count, options = len(first_input), self.options
        matrix_pair_count = measure_count * (measure_count - 1) / 2
        pair_count = {
            "distance": 10 if "unbalanced" in options else 1,  # POT runs 10 iterations
            "two-sample-test": options.get("n_permutations", 0) + 1,
            "barycenter": measure_count * options.get("steps", 0),
            **dict.fromkeys(("flow", "adapt"), options.get("steps", 0)),
            **dict.fromkeys(("distance-matrix", "kernel", "regress"), matrix_pair_count),
        }.get(self.operation)
        if not pair_count:
            return None
        space = deserialize_space(options.get("space", {"kind": "euclidean"}))
        p = options.get("p", 2)
        solve = ot.wasserstein_circle if space.is_circular else ot.wasserstein_1d
        projection_options = {"space": space, "n_projections": options.get("n_projections", 256)}

        def time_pair(x: np.ndarray, y: np.ndarray) -> float:
            start = time.perf_counter()
            u, v = (sw.project(points, **projection_options).coordinates for points in (x, y))
            projection_seconds = time.perf_counter() - start
            slice_count = max(1, 200_000 // (len(x) + len(y)))
            costs = solve(
                u[:slice_count].T.requires_grad_("steps" in options), v[:slice_count].T, p=p
            )
            if costs.requires_grad:
                costs.sum().backward()
            solver_seconds = time.perf_counter() - start - projection_seconds
            return projection_seconds + solver_seconds * max(1, len(u) / slice_count)

        if is_measure_set and len(x) != len(y):  # one large measure among small ones
            large_pair_count = measure_count - 1
            small_pair_count = pair_count - large_pair_count
            return large_pair_count * time_pair(x, y) + small_pair_count * time_pair(y, y)
        return pair_count * min(time_pair(x, y) for _ in range(2))

    def run_task(self) -> Any:
        """Run the request and serialize its result as the service does, but in this process."""
        task = prepare_operation(self.operation, self.request)
        result = run_in_process(task, StepContext(save_model=lambda _: ""))
        return build_result_response(result.model_dump(), "lists")

    def call_grpc(self, deployment: Deployment) -> Any:
        method = SERVICE.methods_by_name[self.operation.title().replace("-", "")]
        fields = {name: encode_grpc_field(name, value) for name, value in self.request.items()}
        request = GetMessageClass(method.input_type)(
            **fields, wait_seconds=300, max_reply_bytes=2**31
        )
        return getattr(deployment.rpc, method.name)(request)

    def prepare_command(self, directory: Path) -> list[Any] | None:
        """Write the inputs to `directory`, and return the command line (None for ragged input)."""
        command = [*SLICEWISE_COMMAND, self.operation, "--output", directory / "result.npz"]
        for name, value in self.inputs.items():
            if isinstance(value, list) and len({len(measure) for measure in value}) > 1:
                return None
            has_1d_measures = isinstance(value, list) and value[0].ndim == 1
            path = directory / f"{name}.npy"
            np.save(path, np.array(value)[..., None] if has_1d_measures else value)
            is_option = name in ("target", "targets") and self.operation != "adapt"
            command += [f"--{name}", path] if is_option else [path]
        for name, value in self.options.items():
            command += [
                "--" + name.replace("_", "-"),
                value if isinstance(value, str) else json.dumps(value),
            ]
        return command


def generate_cases(scale: float, rng: np.random.Generator, jitter: float) -> Iterator[Case]:
    """Generate cases whose cost is roughly proportional to `scale`.

    Each size is also changed at random, by a fraction of up to `jitter`.
    """

    def scale_size(default: int, exponent: float = 1) -> int:
        return max(4, int(default * scale**exponent * rng.uniform(1 - jitter, 1 + jitter)))

    for name in SPACE_NAMES:
        space = {"space": GEOMETRIES[name].request}
        pool = GEOMETRIES[name].sample_points(rng, 2000)

        def sample_points(point_count: int, pool: np.ndarray = pool) -> np.ndarray:
            return pool[rng.integers(len(pool), size=point_count)]

        def sample_inputs(default_size: int, keys: str = "x y") -> dict[str, np.ndarray]:
            return {key: sample_points(scale_size(default_size)) for key in keys.split()}

        clouds = [sample_points(100) for _ in range(scale_size(40, 0.5))]
        yield Case("distance", name, sample_inputs(5000), space)
        unbalanced_options = space | {"unbalanced": {}, "n_projections": 32}
        yield Case("distance", f"{name}, unbalanced", sample_inputs(200), unbalanced_options)
        yield Case("distance-matrix", name, {"x": clouds}, space)
        yield Case("kernel", name, {"x": clouds}, space)
        measures = [sample_points(100) for _ in range(scale_size(20))]
        yield Case("embed", name, {"x": measures}, space | {"n_quantiles": 16})
        yield Case("project", name, sample_inputs(500, "x"), space)
        yield Case("two-sample-test", name, sample_inputs(300), space | {"n_permutations": 99})
        yield Case("plan", name, sample_inputs(300), space)
        yield Case("flow", name, sample_inputs(300, "initial target"), space | {"steps": 10})
        measures = [sample_points(n) for n in [scale_size(100)] * 3]
        yield Case("barycenter", name, {"measures": measures}, space | {"steps": 10})
        yield Case("adapt", name, sample_inputs(200, "source target"), space | {"steps": 10})
        yield Case("regress", name, {"x": clouds, "targets": rng.random(len(clouds))}, space)

    x, y = rng.normal(size=(2, scale_size(10_000), 16)).astype(np.float32)
    edge_cases = {
        "float32": (x, y),
        "many ties": (x.round(), y.round() * (np.arange(16) < 2)),
        "sorted": (np.sort(x, 0), np.sort(y, 0)),
        "heavy tails": (x / y[:, :1], y / x[:, :1]),
    }
    for variant, pair in edge_cases.items():
        yield Case("distance", f"16 columns, {variant}", dict(zip("xy", pair, strict=True)))
    for p in (1, 1.5):
        yield Case("distance", f"16 columns, p = {p}", {"x": x, "y": y}, {"p": p})
    yield Case("distance-matrix", "one large among small", {"x": [x, *y[:200].reshape(50, 4, 16)]})
    measures = list(rng.gamma(2, size=(scale_size(100), 200)))
    ray = {"origin": measures[0], "through": 2 * measures[0]}
    yield Case("busemann", "", ray | {"measures": measures})
    yield Case("pca", "", {"measures": measures})
    yield Case("match", "subspace_detour", {"x": x, "y": y[:, :5]})
    yield Case("match", "inner_gw_1d", {"x": x[:, 0], "y": y[:, 0]}, {"method": "inner_gw_1d"})
    for method, size in (("hadamard", 100), ("gromov_wasserstein", 80)):
        inputs = {"x": x[: scale_size(size, 0.4), :3], "y": y[: scale_size(size, 0.4), :3]}
        yield Case("match", method, inputs, {"method": method})
    steps, rows = scale_size(20), x[:1000]
    unit_vectors = rows[:, :3] / np.linalg.norm(rows[:, :3], axis=1, keepdims=True)
    yield Case("density", "", {"x": unit_vectors}, {"steps": scale_size(5), "sliced_steps": 2})
    yield Case("autoencoder", "", {"x": rows}, {"steps": steps})
    yield Case("prototypes", "", {"x": rows, "labels": np.sign(rows[:, 0])}, {"steps": steps})


def time_adaptively(call: Call) -> float:
    """Time a slow call once. For a fast call, return the median of three more runs."""
    seconds = time_call(call)
    return seconds if seconds > _MAX_REPEATED_CALL_SECONDS else run_and_time(call, 3)[1]


def time_service_interfaces(case: Case, deployment: Deployment, directory: Path) -> dict[str, str]:
    with Client(deployment.url, progress=False) as client:
        client_seconds = time_adaptively(partial(client.run, case.operation, case.request))
    cells = {
        "Client": format_duration(client_seconds),
        "gRPC": format_duration(time_adaptively(partial(case.call_grpc, deployment))),
    }
    for heading, settings in (
        ("CLI with --url", {"url": deployment.url}),
        ("CLI", {"data_dir": directory}),
    ):
        command, environment = case.prepare_command(directory), build_environment(**settings)
        call = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
        cells[heading] = format_duration(time_call(call)) if command else ""
    return cells


def measure_cases(cases: list[Case], deployment: Deployment | None, directory: Path) -> Rows:
    for case in cases:
        megabytes = measure_peak_megabytes(case.call_library)
        library_seconds = time_adaptively(case.call_library)
        estimated_seconds = prepare_operation(case.operation, case.request).workload.seconds
        pot_seconds = case.estimate_pot_seconds()
        row = {
            "Library": format_duration(library_seconds),
            "Memory": f"{megabytes:.0f} MB",
            "Speedup over POT": f"{pot_seconds / library_seconds:,.1f}×" if pot_seconds else "",
            "Estimated / actual": f"{estimated_seconds / time_adaptively(case.run_task):.2f}×",
        }
        if deployment:
            row |= time_service_interfaces(case, deployment, directory)
        yield ", ".join(filter(None, (f"`{case.operation}`", case.variant))), row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default=[""], nargs="+", help="run the cases whose label contains any such text"
    )
    parser.add_argument(
        "--sizes", type=float, nargs="+", default=[0.1, 1, 10], help="multiples of the default size"
    )
    parser.add_argument("--shapes", type=int, help=SHAPES_HELP)
    parser.add_argument("--library", action="store_true", help="do not start a service")
    arguments = parser.parse_args()
    sw.warm_up()
    rng = np.random.default_rng(arguments.shapes or 0)
    jitter = 0 if arguments.shapes is None else 0.4
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        deployment = None if arguments.library else stack.enter_context(Deployment(Path(directory)))
        if deployment:
            deployment.worker.wait_for_event("worker ready")
            channel = grpc.insecure_channel(deployment.grpc_address, _GRPC_OPTIONS)
            deployment.rpc = SlicewiseStub(channel)
        for scale in arguments.sizes:
            print(f"\nAt {scale:g} times the default size:")
            cases = [
                case
                for case in generate_cases(scale, rng, jitter)
                if any(text in f"{case.operation}, {case.variant};" for text in arguments.only)
            ]
            print_table(measure_cases(cases, deployment, Path(directory)))


if __name__ == "__main__":
    main()
