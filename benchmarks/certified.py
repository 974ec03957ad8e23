"""Times certified plans against POT's simplex, BSP-OT and Sinkhorn, at p = 2.

    python -m benchmarks.certified [--only peers awkward large]

An excess is a plan's cost over the optimum or, where the simplex cannot run, over the lower bound.
"""

import argparse
import math
import tracemalloc
import warnings
from functools import partial

import numpy as np
import ot

import slicewise as sw
from benchmarks.tables import Rows, format_duration, print_table
from benchmarks.timing import run_and_time
from examples.certified_plan import sample_clouds

_MAX_DENSE_POINTS = 4000


def sample_gaussian_and_cube(n: int, d: int, m: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(1)
    return rng.normal(size=(n, d)), rng.uniform(-2, 2, (m or n, d)) + 0.3


def solve_simplex(x: np.ndarray, y: np.ndarray, a=(), b=()) -> float:
    return float(ot.emd2(list(a), list(b), ot.dist(x, y), numItermax=10**10))


def solve_sinkhorn(x: np.ndarray, y: np.ndarray, optimum: float) -> float:
    """Use a regularization of 5% of the optimal cost, and a marginal error of 1e-5."""
    costs = ot.dist(x, y)
    kernel_costs = costs - costs.min(1, keepdims=True)  # the same plan, without underflow
    with warnings.catch_warnings(action="ignore"):
        plan = ot.sinkhorn([], [], kernel_costs - kernel_costs.min(0), optimum / 20, stopThr=1e-5)
    return float(np.vdot(plan, costs))


def format_result(cost: float, seconds: float, reference: float) -> str:
    return f"{format_duration(seconds)}, {cost / reference - 1:.1%}"


def compare_with_peers() -> Rows:
    shapes = [(4000, 3), (4000, 20), (4000, 128), (50_000, 3), (50_000, 20)]
    cases = {f"{n:,}×{d}": sample_gaussian_and_cube(n, d) for n, d in shapes}
    cases |= {f"The example, {n:,}×3": sample_clouds(n) for n in (4000, 50_000)}
    for label, (x, y) in cases.items():
        is_dense = len(x) <= _MAX_DENSE_POINTS
        plan, seconds = run_and_time(partial(sw.plan, x, y), 3 if is_dense else 1)
        reference, row = (
            plan.lower_bound,
            {"Simplex": "", "Speedup": "", "BSP-OT": "", "Sinkhorn": ""},
        )
        if is_dense:
            reference, simplex_seconds = run_and_time(partial(solve_simplex, x, y))
            assert plan.lower_bound <= reference <= plan.cost
            row["Simplex"] = format_duration(simplex_seconds)
            row["Speedup"] = f"{simplex_seconds / seconds:.0f}×"
            sinkhorn = run_and_time(partial(solve_sinkhorn, x, y, reference))
            row["Sinkhorn"] = format_result(*sinkhorn, reference)
        (_, columns, _), bsp_seconds = run_and_time(partial(ot.bsp.compute_bspot_bijection, x, y))
        row["BSP-OT"] = format_result(
            np.square(x - y[columns]).sum(1).mean(), bsp_seconds, reference
        )
        yield label, {"slicewise": format_result(plan.cost.item(), seconds, reference)} | row


def compare_awkward_data() -> Rows:
    rng, n = np.random.default_rng(2), _MAX_DENSE_POINTS
    weights, (x, y) = rng.dirichlet(np.ones(n), 2), rng.normal(size=(2, n, 3))
    offsets = 1e3 * (np.arange(n) < np.array([[2000], [2001]]))[..., None]
    cases = {
        "Weighted": (*sample_gaussian_and_cube(n, 3), *weights),
        "Weighted, 20 columns": (*sample_gaussian_and_cube(n, 20), *weights),
        "Against 2,900 points": sample_gaussian_and_cube(n, 3, 2900),
        "One distribution": (x, y),
        "One distribution, 2 columns": (x[:, :2], y[:, :2]),
        "A shuffled, noisy copy": (x, rng.permutation(x) + y / 100),
        "Rounded to integers": ((3 * x).round(), (4 * y).round()),
        "Cauchy": tuple(rng.standard_cauchy((2, n, 3))),
        "Two distant clusters, of unequal sizes": (x + offsets[0], y + offsets[1]),
    }
    for label, (x, y, *pair_weights) in cases.items():
        options = dict(zip(("x_weights", "y_weights"), pair_weights, strict=False))
        plan, seconds = run_and_time(partial(sw.plan, x, y, **options), 3)
        optimum, simplex_seconds = run_and_time(partial(solve_simplex, x, y, *pair_weights))
        assert plan.lower_bound <= optimum * (1 + 1e-9) <= plan.cost * (1 + 2e-9)
        times = {"seconds": seconds, "simplex seconds": simplex_seconds}
        yield label, times | {"speedup": simplex_seconds / seconds, "gap": plan.gap}


def measure_large_plans() -> Rows:
    cases = {
        "50,000×3": sample_gaussian_and_cube(50_000, 3),
        "50,000×20": sample_gaussian_and_cube(50_000, 20),
        "300,000×3": sample_gaussian_and_cube(300_000, 3),
        "30,000×2, one distribution": np.random.default_rng(3).normal(size=(2, 30_000, 2)),
    }
    for label, (x, y) in cases.items():
        tracemalloc.start()
        plan, seconds = run_and_time(partial(sw.plan, x, y))
        megabytes = math.ceil(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        yield label, {"seconds, traced": seconds, "gap": plan.gap, "MB": megabytes}


def main() -> None:
    tables = {
        "peers": compare_with_peers,
        "awkward": compare_awkward_data,
        "large": measure_large_plans,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables, nargs="+", default=tables, help="tables to print")
    names = parser.parse_args().only
    sw.warm_up()
    for name in names:
        print_table(tables[name]())


if __name__ == "__main__":
    main()
