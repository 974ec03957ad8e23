"""Times the library against POT and hand-written code, and checks that their results agree.

    python -m benchmarks.speed [--shapes SEED] [--only TEXT]

All get the same input, precision, directions and threads. After a warm-up they run in interleaved
bursts, and each time is a median. POT uses the faster of its NumPy and torch backends. For a
matrix, a baseline that loops over pairs is timed on a sample of pairs, and its time is scaled up.
"""

import argparse
import itertools
import math
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import ot
import torch
from torch import Tensor

import slicewise as sw
from benchmarks.baselines import (
    Measure,
    compute_pot_distance,
    compute_torch_distance,
    compute_torch_distance_matrix,
)
from benchmarks.numpy_baselines import compute_numpy_distance, compute_numpy_distance_matrix
from benchmarks.tables import (
    SHAPES_HELP,
    format_duration,
    format_speedup_target,
    print_header,
    print_row,
)
from benchmarks.timing import run_and_time, time_interleaved_bursts

SAMPLED_PAIR_COUNT = 40
LOSS_STEP_COUNT = 64  # the loss samples new frames once in so many steps
# The baselines accumulate weights in float32, which causes errors of this size on large inputs.
RELATIVE_TOLERANCE = 5e-3
SAMPLING_TOLERANCE = 0.3  # between results from different directions

Solver = Callable[[Measure, Measure], Tensor]


@dataclass(frozen=True)
class Case:
    """A pair of `n` and `m` points in `d` dimensions, or a matrix of `measure_count` measures."""

    n: int
    d: int
    direction_count: int
    pot_target: float | None = None  # the speedups to reach
    hand_written_target: float | None = None
    m: int | None = None
    measure_count: int = 0
    dtype: torch.dtype = torch.float32
    weighted: bool = False
    with_gradient: bool = False
    p: float = 2
    new_seed_per_call: bool = False
    is_loss: bool = False

    @property
    def has_numpy_baseline(self) -> bool:
        return not (self.m or self.weighted or self.with_gradient) and self.p == 2

    def __str__(self) -> str:
        kind = "Gradient" if self.with_gradient else "Loss step" if self.is_loss else "Pair"
        kind = f"Matrix of {self.measure_count:,}" if self.measure_count else kind
        conditions = {
            f"against {self.m or 0:,}": self.m,
            "ragged": self.measure_count and self.weighted,
            "weighted": self.weighted,
            "float64": self.dtype == torch.float64,
            f"p={self.p:g}": self.p != 2,
            "new seed each call": self.new_seed_per_call,
        }
        labels = [label for label, applies in conditions.items() if applies]
        return ", ".join([kind, f"{self.n:,}×{self.d}", f"L={self.direction_count}", *labels])


class Implementation(NamedTuple):
    call: Callable[[], Tensor]
    time_scale: float = 1  # extrapolates from a sample of pairs, or averages over steps


CASES = [
    Case(500, 16, 200, 15, 2),
    Case(10_000, 64, 200, 25, 2),
    Case(100_000, 3, 200, 50, 2),
    Case(1_000_000, 3, 32, None, 2),
    Case(2_000, 768, 500, 7, 1.1),
    Case(256, 32, 100, 500, 1.5, measure_count=300),
    Case(256, 32, 128, 500, 1, measure_count=2000),
    Case(256, 512, 512, None, 2, is_loss=True),
    Case(4096, 128, 256, None, 6, is_loss=True),
    Case(10_000, 64, 200, 12, dtype=torch.float64),
    Case(10_000, 64, 200, 15, m=7_000, weighted=True),
    Case(10_000, 16, 200, 30, with_gradient=True),
    Case(116, 300, 500, 100, measure_count=300, weighted=True),
    Case(10_000, 64, 200, p=1),
    Case(10_000, 64, 200, p=2.7),
    Case(2_000, 768, 500, new_seed_per_call=True),
]


def perturb_sizes(case: Case, rng: np.random.Generator) -> Case:
    """Return the same case at a random shape, for which nothing was tuned."""
    sizes = {
        name: max(2, round(size * rng.uniform(0.7, 1.4)))
        for name in ("n", "d", "direction_count", "m", "measure_count")
        if (size := getattr(case, name))
    }
    return replace(case, **sizes)


def sample_measure(case: Case, n: int, rng: np.random.Generator) -> Measure:
    points = rng.normal(size=(n, case.d)) * rng.uniform(0.8, 1.3) + 0.3 * rng.normal(size=case.d)
    weights = torch.tensor(rng.dirichlet(np.full(n, 2.0)), dtype=case.dtype)
    tensor = torch.tensor(points, dtype=case.dtype, requires_grad=case.with_gradient)
    return tensor, weights if case.weighted else None


def build_implementations(case: Case, rng: np.random.Generator) -> dict[str, Implementation]:
    directions = sw.draw_directions(case.d, n_projections=case.direction_count).to(case.dtype)
    pot_solver = partial(compute_pot_distance, directions=directions, p=case.p)
    baselines: dict[str, Solver] = {
        "POT torch": partial(pot_solver, use_numpy=False),
        "POT NumPy": partial(pot_solver, use_numpy=True),
        "torch": partial(compute_torch_distance, directions=directions, p=case.p),
    }
    if case.measure_count:
        return build_matrix_implementations(case, baselines, directions, rng)
    x, y = sample_measure(case, case.n, rng), sample_measure(case, case.m or case.n, rng)
    if case.is_loss:
        return build_loss_implementations(case, x[0].requires_grad_(), y[0])
    seeds = itertools.count() if case.new_seed_per_call else itertools.repeat(0)

    def compute_slicewise_distance(x: Measure, y: Measure) -> Tensor:
        options = {"n_projections": case.direction_count, "p": case.p, "seed": next(seeds)}
        return sw.distance(x[0], y[0], x_weights=x[1], y_weights=y[1], **options).distance

    def run_solver(solver: Solver) -> Tensor:
        distance = solver(x, y)
        if case.with_gradient:
            return torch.autograd.grad(distance**case.p, [x[0], y[0]])[0]
        return distance

    if case.with_gradient:
        del baselines["POT NumPy"]
    if case.has_numpy_baseline:
        arrays = x[0].numpy(), y[0].numpy(), directions.numpy()
        baselines["NumPy"] = lambda *_: torch.tensor(compute_numpy_distance(*arrays))
    solvers = {"slicewise": compute_slicewise_distance, **baselines}
    return {name: Implementation(partial(run_solver, solver)) for name, solver in solvers.items()}


def build_loss_implementations(case: Case, x: Tensor, y: Tensor) -> dict[str, Implementation]:
    """Each step has new directions and a backward pass."""
    loss = sw.SlicedWassersteinLoss(n_projections=case.direction_count)

    def run_steps(compute_cost: Callable[[], Tensor], step_count: int = 1) -> Tensor:
        for _ in range(step_count):
            torch.autograd.grad(cost := compute_cost(), x)
        return cost.detach()

    def compute_torch_cost() -> Tensor:
        directions = torch.nn.functional.normalize(torch.randn(case.direction_count, case.d))
        return compute_torch_distance((x, None), (y, None), directions, 2) ** 2

    def compute_pot_cost() -> Tensor:
        return ot.sliced_wasserstein_distance(x, y, n_projections=case.direction_count) ** 2

    run_loss = partial(run_steps, partial(loss, x, y), LOSS_STEP_COUNT)
    return {
        "slicewise": Implementation(run_loss, 1 / LOSS_STEP_COUNT),
        "POT torch": Implementation(partial(run_steps, compute_pot_cost)),
        "torch": Implementation(partial(run_steps, compute_torch_cost)),
    }


def build_matrix_implementations(
    case: Case, baselines: dict[str, Solver], directions: Tensor, rng: np.random.Generator
) -> dict[str, Implementation]:
    max_deviation = case.n * 3 // 4 if case.weighted else 0
    sizes = rng.integers(case.n - max_deviation, case.n + max_deviation + 1, case.measure_count)
    measures = [sample_measure(case, int(size), rng) for size in sizes]
    clouds, weights = map(list, zip(*measures, strict=True))
    pairs = np.transpose(np.triu_indices(case.measure_count, 1))
    sampled_pairs = rng.choice(pairs, SAMPLED_PAIR_COUNT, replace=False)

    if not case.weighted:
        clouds, weights = torch.stack(clouds), None

    def compute_slicewise_matrix() -> Tensor:
        result = sw.distance_matrix(
            clouds, x_weights=weights, n_projections=case.direction_count, p=case.p
        )
        return result.distances[*sampled_pairs.T]

    def compute_sampled_pairs(solver: Solver) -> Tensor:
        return torch.stack([solver(measures[i], measures[j]) for i, j in sampled_pairs])

    implementations = {"slicewise": Implementation(compute_slicewise_matrix)}
    time_scale = len(pairs) / len(sampled_pairs)
    for name, solver in baselines.items():
        implementations[name] = Implementation(partial(compute_sampled_pairs, solver), time_scale)
    if not case.weighted:
        implementations["torch"] = Implementation(
            lambda: compute_torch_distance_matrix(clouds, directions, case.p)[*sampled_pairs.T]
        )
        arrays = clouds.numpy(), directions.numpy()
        implementations["NumPy"] = Implementation(
            lambda: torch.from_numpy(compute_numpy_distance_matrix(*arrays)[*sampled_pairs.T])
        )
    return implementations


def time_implementations(
    implementations: dict[str, Implementation], tolerance: float
) -> dict[str, float]:
    """Check that the results agree. Return the seconds of each, with only POT's faster backend."""
    trials = {name: run_and_time(call) for name, (call, _) in implementations.items()}
    for name, (result, _) in trials.items():
        difference = result.double() - trials["slicewise"][0].double()
        if not (error := float(difference.norm() / result.norm())) < tolerance:
            raise SystemExit(
                f"{name} and slicewise have a relative difference of {error:.1e}; "
                f"expected less than {tolerance:g}"
            )
    fastest_pot = min((name for name in trials if "POT" in name), key=lambda name: trials[name][1])
    selected = {name: value for name, value in implementations.items() if "POT" not in name}
    selected["POT"] = implementations[fastest_pot]
    durations = time_interleaved_bursts([call for call, _ in selected.values()])
    return {
        name: seconds * time_scale
        for (name, (_, time_scale)), seconds in zip(selected.items(), durations, strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Time slicewise against POT and hand-written code."
    )
    parser.add_argument("--shapes", type=int, help=SHAPES_HELP)
    parser.add_argument("--only", default="", help="run the cases whose label contains this text")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.shapes or 0)
    cases = CASES if arguments.shapes is None else [perturb_sizes(case, rng) for case in CASES]
    sw.warm_up()
    print(f"{torch.get_num_threads()} threads; float32 and p=2 unless stated otherwise\n")
    print_header(
        *("Case", "slicewise", "NumPy", "Torch", "POT"),
        *("Over hand-written", "Target", "Over POT", "Target"),
    )
    for case in cases:
        if arguments.only not in str(case):
            continue
        # POT sums a million float32 weights with an error of about 1%.
        tolerance = RELATIVE_TOLERANCE * max(1, case.n / 100_000)
        seconds = time_implementations(
            build_implementations(case, rng), SAMPLING_TOLERANCE if case.is_loss else tolerance
        )
        hand_written_seconds = min(seconds["torch"], seconds.get("NumPy", math.inf))
        hand_written_speedup = hand_written_seconds / seconds["slicewise"]
        pot_speedup = seconds["POT"] / seconds["slicewise"]
        print_row(
            case,
            *(
                format_duration(seconds[name]) if name in seconds else ""
                for name in ("slicewise", "NumPy", "torch", "POT")
            ),
            f"{hand_written_speedup:,.2f}×",
            format_speedup_target(hand_written_speedup, case.hand_written_target),
            f"{pot_speedup:,.1f}×",
            format_speedup_target(pot_speedup, case.pot_target),
        )
    if arguments.only in "Memory":
        print(flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks.memory"], check=True)


if __name__ == "__main__":
    main()
