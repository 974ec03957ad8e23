"""Times the non-Euclidean spaces and the two-sample test against baselines in POT and torch.

    python -m benchmarks.spaces [--shapes SEED] [--only TEXT]

slicewise and the baseline get the same float32 input, directions and threads, and their results
must agree. After a warm-up their runs are interleaved. A baseline that loops is timed on one
iteration, and its time is scaled up.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import ot
import torch
from torch import Tensor

import slicewise as sw
from benchmarks.tables import (
    SHAPES_HELP,
    format_duration,
    format_speedup_target,
    print_header,
    print_row,
)
from benchmarks.timing import Call, time_call

#: POT selects its backend from the array type.
_POT_CONVERTERS = (torch.as_tensor, np.asarray)


class Case(NamedTuple):
    label: str
    target_speedup: float | None
    slicewise_call: Call
    baseline_calls: list[Call]  # only the fastest is reported
    baseline_time_scale: float = 1


def build_line_baselines(project: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> list[Call]:
    """Project to shape (n, L) in torch, then call POT's 1-D solver on each of its backends."""

    def compute_distance(convert: Callable[[Tensor], Any]) -> Any:
        return ot.wasserstein_1d(convert(project(x)), convert(project(y)), p=2).mean() ** 0.5

    return [partial(compute_distance, convert) for convert in _POT_CONVERTERS]


def build_sphere_baselines(
    directions: Tensor, x: Tensor, y: Tensor, weights: Tensor | None = None
) -> list[Call]:
    def compute_distance(convert: Callable[[Tensor], Any]) -> Any:
        x_weights = None if weights is None else convert(weights)
        return ot.sliced_wasserstein_sphere(
            convert(x), convert(y), x_weights, None, len(directions), 2, convert(directions.mT)
        )

    return [partial(compute_distance, convert) for convert in _POT_CONVERTERS]


def project_hyperbolic(directions: Tensor, projection: str, x: Tensor) -> Tensor:
    inner_products = x[:, 1:] @ directions.T
    if projection == "geodesic":
        return (inner_products / x[:, :1]).atanh()
    return (x[:, :1] - inner_products).log()


def project_log_euclidean(directions: Tensor, x: Tensor) -> Tensor:
    eigenvalues, eigenvectors = torch.linalg.eigh(x)
    logarithms = (eigenvectors * eigenvalues.log()[:, None]) @ eigenvectors.mT
    return logarithms.flatten(1) @ directions.flatten(1).T


def project_affine_invariant(eigenvalues: Tensor, eigenvectors: Tensor, x: Tensor) -> Tensor:
    """Project `x` along the directions that have this eigendecomposition."""
    factors = torch.linalg.cholesky(eigenvectors.mT @ x[:, None] @ eigenvectors)
    return (2 * factors.diagonal(0, 2, 3).log() * eigenvalues).sum(-1)


def build_distributions(space: sw.Space, dimension: int) -> tuple[sw.Distribution, sw.Distribution]:
    axes = np.eye(dimension)
    if isinstance(space, sw.Sphere):
        return sw.VonMisesFisher(axes[0], 3), sw.VonMisesFisher(axes[1], 1)
    if isinstance(space, sw.SPD):
        return sw.Wishart(axes, 2 * dimension), sw.Wishart(1.5 * axes, 3 * dimension)
    shifted_mean = np.cosh(1) * axes[0] + np.sinh(1) * axes[1]
    return sw.WrappedNormal(axes[0], 2 / dimension), sw.WrappedNormal(shifted_mean, 1 / dimension)


def select_baseline_builder(space: sw.Space, directions: Tensor) -> Callable[..., list[Call]]:
    if isinstance(space, sw.Sphere):
        return partial(build_sphere_baselines, directions)
    if isinstance(space, sw.Lorentz):
        project = partial(project_hyperbolic, directions, space.projection)
    elif space.is_linear:
        project = partial(project_log_euclidean, directions)
    else:
        project = partial(project_affine_invariant, *torch.linalg.eigh(directions))
    return partial(build_line_baselines, project)


def generate_cases(shape_seed: int | None) -> Iterator[Case]:
    rng = np.random.default_rng(shape_seed or 0)

    def perturb_size(size: int) -> int:
        return max(3, round(size * rng.uniform(0.7, 1.4))) if shape_seed else size

    def build_inputs(space: sw.Space, dimension: int, n: int, cloud_count: int) -> tuple[Any, ...]:
        """Return point clouds, options for slicewise, a baseline builder and a shape label."""
        dimension, n, direction_count = map(perturb_size, (dimension, n, 200))
        distributions = build_distributions(space, dimension)
        clouds = [
            sw.sample(distributions[i % 2], n, space=space, seed=i, precision="float32").points
            for i in range(cloud_count)
        ]
        options = {"space": space, "n_projections": direction_count}
        directions = sw.draw_directions(dimension, **options).float()
        shape = "×".join(f"{length:,}" for length in clouds[0].shape)
        shape_label = f"{shape}, L={direction_count}"
        return clouds, options, select_baseline_builder(space, directions), shape_label

    horospherical, affine_invariant = sw.Lorentz("horospherical"), sw.SPD("affine_invariant")
    for name, space, dimension, n, target_speedup in (
        ("Sphere", sw.Sphere(), 3, 500, 100),
        ("Sphere", sw.Sphere(), 3, 10_000, 100),
        ("Sphere, weighted", sw.Sphere(), 3, 500, 30),
        ("Sphere, weighted", sw.Sphere(), 3, 10_000, 30),
        ("Hyperbolic, geodesic", sw.Lorentz(), 11, 10_000, 15),
        ("Hyperbolic, horospherical", horospherical, 11, 10_000, 15),
        ("SPD, log-Euclidean", sw.SPD(), 20, 2000, 2.5),
        ("SPD, affine-invariant", affine_invariant, 20, 500, 5),
    ):
        (x, y), options, build_baselines, shape_label = build_inputs(space, dimension, n, 2)
        weights = torch.tensor(rng.dirichlet(np.full(len(x), 2.0))).float()
        x_weights = weights if "weighted" in name else None
        call = partial(sw.distance, x, y, x_weights=x_weights, **options)
        baselines = build_baselines(x, y) if x_weights is None else build_baselines(x, y, weights)
        label = f"{name}, {shape_label}"
        yield Case(label, target_speedup, lambda call=call: call().distance, baselines)

    for name, space, dimension in (
        ("Sphere", sw.Sphere(), 3),
        ("Hyperbolic", sw.Lorentz(), 11),
        ("SPD, log-Euclidean", sw.SPD(), 20),
        ("SPD, affine-invariant", affine_invariant, 20),
    ):
        cloud_count = perturb_size(60)
        clouds, options, build_baselines, shape_label = build_inputs(
            space, dimension, 100, cloud_count
        )
        call = partial(sw.distance_matrix, clouds, **options)
        pair_count = cloud_count * (cloud_count - 1) / 2
        label = f"{name}, matrix of {cloud_count}, {shape_label}"
        baselines = build_baselines(*clouds[:2])
        yield Case(label, None, lambda call=call: call().distances[0, 1], baselines, pair_count)

    for n, m, d, direction_count in ((500, 500, 16, 200), (200, 150, 3, 50), (5000, 4000, 8, 100)):
        sizes = (perturb_size(n),) * 2 if n == m else (perturb_size(n), perturb_size(m))
        x, y = (torch.tensor(rng.standard_normal((size, d), np.float32)) for size in sizes)
        directions = sw.draw_directions(d, n_projections=direction_count).float()
        call = partial(sw.two_sample_test, x, y, n_projections=direction_count, n_permutations=1000)
        label = "Test of 1,000 permutations, {:,} against {:,}, L={}".format(
            *sizes, direction_count
        )
        baselines = build_line_baselines(lambda x, directions=directions: x @ directions.T, x, y)
        yield Case(label, 100, lambda call=call: call().statistic, baselines, 1000)

    for n, m in ((500, 500), (2000, 1500)):
        (x, y), options, build_baselines, _ = build_inputs(sw.Sphere(), 3, n, 2)
        y = y[: len(y) * m // n]
        call = partial(sw.two_sample_test, x, y, n_permutations=1000, **options)
        label = f"Test on the sphere, {len(x):,} against {len(y):,}, L={options['n_projections']}"
        yield Case(label, 100, lambda call=call: call().statistic, build_baselines(x, y), 1000)


def time_case(case: Case) -> tuple[float, float]:
    """Return the median seconds of slicewise and of the fastest baseline."""
    trial_seconds = {call: time_call(call) for call in case.baseline_calls}
    baseline_call = min(trial_seconds, key=trial_seconds.__getitem__)
    repeat_count = int(np.clip(2 / trial_seconds[baseline_call], 5, 11))
    timings = [
        (time_call(case.slicewise_call), time_call(baseline_call)) for _ in range(repeat_count)
    ]
    slicewise_seconds, baseline_seconds = map(statistics.median, zip(*timings, strict=True))
    return slicewise_seconds, baseline_seconds * case.baseline_time_scale


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the non-Euclidean spaces against baselines.")
    parser.add_argument("--shapes", type=int, help=SHAPES_HELP)
    parser.add_argument("--only", default="", help="run the cases whose label contains this text")
    arguments = parser.parse_args()
    sw.warm_up()
    print_header("Case", "slicewise", "Baseline", "Speedup", "Target")
    for case in generate_cases(arguments.shapes):
        if arguments.only not in case.label:
            continue
        for baseline_call in case.baseline_calls:
            actual, expected = float(case.slicewise_call()), float(baseline_call())
            np.testing.assert_allclose(actual, expected, rtol=5e-3)
        slicewise_seconds, baseline_seconds = time_case(case)
        speedup = baseline_seconds / slicewise_seconds
        print_row(
            case.label,
            format_duration(slicewise_seconds),
            format_duration(baseline_seconds),
            f"{speedup:,.1f}×",
            format_speedup_target(speedup, case.target_speedup),
        )


if __name__ == "__main__":
    main()
