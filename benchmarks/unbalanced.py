"""Times unbalanced transport against POT, and barycenters and plans through each interface.

python -m benchmarks.unbalanced [--shapes SEED] [--only NAME]
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ot
import torch
from scipy.ndimage import gaussian_filter

import slicewise as sw
from benchmarks.flows import post_request
from benchmarks.service import RawClient
from benchmarks.tables import SHAPES_HELP, Rows, print_table
from benchmarks.timing import run_and_time, time_call, time_interleaved_bursts
from examples.nearest_neighbours import encode_array
from slicewise.v1.distances_pb2 import DistanceRequest
from slicewise.v1.flows_pb2 import FlowRequest
from slicewise.v1.transport_pb2 import BarycenterRequest, PlanRequest
from tests.support.messages import pack_array
from tests.support.processes import Deployment

#: Maps a default size to the size to use, which differs only with --shapes.
SizeFunction = Callable[[int], int]


def _build_timing_row(
    pot_seconds: float, ten_iteration_seconds: float, converged_seconds: float
) -> dict[str, float]:
    return {
        "POT seconds": pot_seconds,
        "seconds for 10 iterations": ten_iteration_seconds,
        "speedup at 10 iterations": pot_seconds / ten_iteration_seconds,
        "seconds to converge": converged_seconds,
        "speedup at convergence": pot_seconds / converged_seconds,
    }


def _compare_pairs_with_pot(perturb_size: SizeFunction, rng: np.random.Generator) -> Rows:
    """POT runs its default 10 iterations, and accepts only torch tensors."""
    pot_solvers = {"usw": ot.unbalanced_sliced_ot, "suot": ot.sliced_unbalanced_ot}
    for n, d, direction_count, rho in (
        (116, 300, 500, 0.1),
        (116, 300, 500, 1),
        (2000, 3, 256, 1),
        (100_000, 3, 64, 1),
    ):
        sizes, d = (perturb_size(n), perturb_size(n)), perturb_size(d)
        x, y = (torch.tensor(rng.normal(k / 10, 1, (m, d))).float() for k, m in enumerate(sizes))
        a, b = (torch.tensor(rng.dirichlet(np.full(m, 3))).float() for m in sizes)
        directions = sw.draw_directions(d, n_projections=direction_count).float()
        call = partial(sw.distance, x, y, x_weights=a, y_weights=b, directions=directions)
        repeat_count = 9 if n < 1000 else 3 if n < 10**4 else 1
        for method, pot_solver in pot_solvers.items():
            pot_call = partial(pot_solver, x, y, float(rho), a, b, projections=directions.T)
            converged_call = partial(call, unbalanced=sw.Unbalanced(method, rho))
            ten_iteration_call = partial(call, unbalanced=sw.Unbalanced(method, rho, 0, 10))
            pot_result, result = pot_call(), converged_call()
            calls = pot_call, converged_call, ten_iteration_call
            timings = [list(map(time_call, calls)) for _ in range(repeat_count)]
            pot_seconds, converged_seconds, ten_iteration_seconds = map(
                statistics.median, zip(*timings, strict=True)
            )
            pot_cost = float(pot_result[-1] if method == "usw" else pot_result)
            row = _build_timing_row(
                pot_seconds, ten_iteration_seconds if method == "usw" else np.nan, converged_seconds
            )
            row["POT relative error"] = abs(pot_cost / result.cost.item() - 1)
            row["iterations"] = result.iterations
            yield f"{method}, {sizes[0]:,}×{d}, L={direction_count}, ρ={rho}", row


def _compare_matrix_with_pot(perturb_size: SizeFunction, rng: np.random.Generator) -> Rows:
    """A matrix sorts each document only once. Times are per pair, and POT's are from 5 pairs."""
    clouds = [torch.tensor(rng.normal(size=(perturb_size(116), 300))).float() for _ in range(30)]
    weights = [torch.tensor(rng.dirichlet(np.full(len(x), 3))).float() for x in clouds]
    pair_count = len(clouds) * (len(clouds) - 1) // 2
    directions = sw.draw_directions(300, n_projections=500).float()
    pot_solver = partial(ot.unbalanced_sliced_ot, projections=directions.T)
    matrix_calls = [
        partial(
            sw.distance_matrix, clouds, x_weights=weights, directions=directions, unbalanced=options
        )
        for options in (sw.Unbalanced("usw", 0.1, 0, 10), sw.Unbalanced("usw", 0.1))
    ]
    timings = []
    for k in range(5):
        pot_seconds = time_call(partial(pot_solver, *clouds[k : k + 2], 0.1, *weights[k : k + 2]))
        timings.append([pot_seconds, *(time_call(call) / pair_count for call in matrix_calls)])
    medians = map(statistics.median, zip(*timings, strict=True))
    yield "usw, 30 documents", _build_timing_row(*medians)


def _sweep_rho(perturb_size: SizeFunction, rng: np.random.Generator) -> Rows:
    x, y = rng.normal(size=(perturb_size(1000), 2)), rng.normal(1, [1, 2], (perturb_size(800), 2))
    for rho in 10.0 ** np.array([-6, -5, -4, -3, -2, -1, 0, 6]):
        row = {}
        for name, unbalanced_method, method in (
            ("USW", "usw", "sliced"),
            ("SUOT", "suot", "sliced"),
            ("exact", "usw", "exact"),
        ):
            unbalanced = sw.Unbalanced(unbalanced_method, rho)
            call = partial(sw.distance, x, y, unbalanced=unbalanced, method=method)
            result, row[f"{name} seconds"] = run_and_time(call)
            if name == "USW":
                row |= {"iterations": result.iterations, "gap": result.gap}
        yield f"ρ={rho:g}", row


def _time_large_requests(perturb_size: SizeFunction, rng: np.random.Generator) -> Rows:
    shape = perturb_size(100), perturb_size(200)
    field = gaussian_filter(rng.normal(size=shape), 6, mode="wrap")
    fields = [
        np.roll(np.exp(field / field.std()), 3 * k, 1).ravel() * (1 + k / 9) for k in range(4)
    ]
    grid = {"support": np.indices(shape).reshape(2, -1).T.copy(), "weights": np.array(fields)}
    documents = [encode_array(rng.normal(size=(perturb_size(116), 300))) for _ in range(40)]
    clouds = [encode_array(rng.normal(k, 1 + k, (perturb_size(10_000), 3))) for k in range(4)]
    large_pair = {
        key: encode_array(rng.normal(mean, 1, (perturb_size(100_000), 3)))
        for key, mean in (("x", 0), ("y", 0.1))
    }
    sphere_pair = {
        key: sw.sample(sw.VonMisesFisher([0, 0, 1], kappa), perturb_size(5000)).points.numpy()
        for key, kappa in (("x", 1), ("y", 3))
    }
    requests: dict[str, tuple[str, dict[str, Any]]] = {
        f"USW barycenter of 4 fields, {shape[0]}×{shape[1]}, L=64, 500 steps": (
            "barycenter",
            {"measures": grid, "unbalanced": {"rho": [1e3, 1e6]}, "n_projections": 64},
        ),
        "Free barycenter of 4 clouds of 10,000×3": ("barycenter", {"measures": clouds}),
        "USW matrix of 40 documents": (
            "distance-matrix",
            {"x": documents, "unbalanced": {"rho": 0.1}},
        ),
        "USW, 100,000×3": ("distance", large_pair | {"unbalanced": {}}),
        **{
            f"{method.upper()}, 5,000 on the sphere": (
                "distance",
                sphere_pair | {"space": "sphere", "unbalanced": {"method": method}},
            )
            for method in ("usw", "suot")
        },
        "Best plan, 100,000×3": ("plan", large_pair | {"method": "best"}),
    }
    with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
        deployment.run_job("distance", {"x": [0], "y": [1]})  # waits for the worker to start
        for label, (route, request) in requests.items():
            yield label, {"seconds": post_request(deployment, route, **request)["seconds"]}


def _compare_interfaces(perturb_size: SizeFunction, rng: np.random.Generator) -> Rows:
    headings = ("library seconds", "REST seconds", "gRPC seconds")
    with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
        client = RawClient(deployment)
        for n, d in ((perturb_size(100), 3), (perturb_size(5000), 16)):
            x, y = rng.normal(size=(n, d)).astype("f"), rng.random((n, d)).astype("f")
            rest_x, rest_y = encode_array(x), encode_array(y)
            grpc_x, grpc_y = {"points": pack_array(x)}, {"points": pack_array(y)}
            rest_term = {"kind": "sliced_wasserstein", "target": rest_y}
            grpc_term = {"kind": "sliced_wasserstein", "target": grpc_y}
            distance_request = DistanceRequest(x=grpc_x, y=grpc_y, unbalanced={})
            barycenter_request = BarycenterRequest(
                measures={"measures": [grpc_x, grpc_y]}, steps=20
            )
            flow_request = FlowRequest(initial=grpc_x, functional=[grpc_term], steps=20)
            cases = {
                "USW": (
                    partial(sw.distance, x, y, unbalanced=sw.Unbalanced()),
                    client.build_rest_call("distance", x=rest_x, y=rest_y, unbalanced={}),
                    client.build_grpc_call("Distance", distance_request),
                ),
                "Plan": (
                    partial(sw.plan, x, y, method="best"),
                    client.build_rest_call("plan", x=rest_x, y=rest_y, method="best"),
                    client.build_grpc_call("Plan", PlanRequest(x=grpc_x, y=grpc_y, method="best")),
                ),
                "Barycenter, 20 steps": (
                    partial(sw.barycenter, [x, y], steps=20),
                    client.build_rest_call("barycenter", measures=[rest_x, rest_y], steps=20),
                    client.build_grpc_call("Barycenter", barycenter_request),
                ),
                "Flow, 20 steps": (
                    partial(sw.flow, x, sw.SlicedWasserstein(y), steps=20),
                    client.build_rest_call(
                        "flow", initial=rest_x, functional=[rest_term], steps=20
                    ),
                    client.build_grpc_call("Flow", flow_request),
                ),
            }
            for name, calls in cases.items():
                medians = time_interleaved_bursts(calls)
                yield f"{name}, {n:,}×{d}", dict(zip(headings, medians, strict=True))


TABLES = {
    "pot": _compare_pairs_with_pot,
    "matrix": _compare_matrix_with_pot,
    "rho": _sweep_rho,
    "large": _time_large_requests,
    "interfaces": _compare_interfaces,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, help=SHAPES_HELP)
    parser.add_argument("--only", choices=TABLES, nargs="+", default=TABLES, help="tables to print")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.shapes or 0)

    def perturb_size(size: int) -> int:
        return size if arguments.shapes is None else max(2, round(size * rng.uniform(0.6, 1.4)))

    sw.warm_up()
    for name in arguments.only:
        print_table(TABLES[name](perturb_size, rng))


if __name__ == "__main__":
    main()
