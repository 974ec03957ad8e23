"""Measures how often the 95% interval contains the distance over all directions.

    python -m benchmarks.interval_coverage [--trials 1000] [--directions 256] [--sampling qmc]
    python -m benchmarks.interval_coverage --suite sphere|hyperbolic|product|regions|... [--p 8]

The default suite has Euclidean matrices. Its reference value pools the directions of all trials,
which is 30 times more accurate than any one of 1,000 trials. The other suites have data whose cost
is carried by rare directions, and take their reference values from `direction_integrals`.
"""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import expm

import slicewise as sw
from benchmarks.direction_integrals import (
    integrate_euclidean,
    integrate_hyperbolic,
    integrate_product,
    integrate_spherical,
    normalize_rows,
)
from slicewise.spaces import Sampling

DIMENSIONS = (2, 3, 10, 32, 64, 200, 768)
EARTH_RADIUS_KM = 6371
_QUADRATURE_NODES = 100_000


class Case(NamedTuple):
    name: str
    x: np.ndarray
    y: np.ndarray
    options: dict[str, Any]
    expected: float


class Coverage(NamedTuple):
    """The width and the error are medians, relative to the true distance."""

    fraction: float
    width: float
    error: float


def create_clouds(dimension: int, size: int = 100) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    rng = np.random.default_rng(dimension)
    x, *others = rng.normal(size=(6, size, dimension)).astype(np.float32)
    axis_scales = np.where(np.arange(dimension), 1, 20).astype(np.float32)
    return x, {
        "shifted": others[0] + 1,
        "scaled": others[1] * 2,
        "anisotropic": others[2] * np.geomspace(0.2, 5, dimension, dtype=np.float32),
        "one long axis": others[3] * axis_scales,
        "same distribution": others[4],
    }


def measure_matrix_coverage(
    dimension: int,
    trials: int,
    *,
    p: float = 2,
    directions: int = 256,
    sampling: Sampling = "orthogonal",
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage, and the ratio of reported to true error, for each kind of cloud."""
    x, others = create_clouds(dimension)
    options: dict[str, Any] = {"p": p, "n_projections": directions, "sampling": sampling}
    results = [
        sw.distance_matrix([x], list(others.values()), seed=seed, intervals=True, **options)
        for seed in range(trials)
    ]
    distances = np.array([result.distances[0].double().numpy() for result in results])
    lower, upper = np.array([result.intervals[0].numpy() for result in results]).transpose(2, 0, 1)
    errors = np.array([result.standard_errors[0].numpy() for result in results])
    expected = np.mean(distances**p, 0) ** (1 / p)
    coverages = np.mean((lower <= expected) & (expected <= upper), 0)
    return coverages, np.mean(errors**2, 0) ** 0.5 / distances.std(0)


def measure_coverage(case: Case, trials: int, **options: Any) -> Coverage:
    results = [
        sw.distance(case.x, case.y, seed=seed, **case.options, **options) for seed in range(trials)
    ]
    lower, upper = np.array([result.interval for result in results]).T / case.expected
    distances = np.array([float(result.distance) for result in results])
    return summarize_ratios(lower, upper, distances / case.expected)


def summarize_ratios(lower: np.ndarray, upper: np.ndarray, distances: np.ndarray) -> Coverage:
    """The arguments are relative to the true distances."""
    fraction, errors = np.mean((lower <= 1) & (upper >= 1)), np.abs(distances - 1)
    return Coverage(float(fraction), float(np.median(upper - lower)), float(np.median(errors)))


def sample_clusters(
    rng: np.random.Generator, centers: np.ndarray, angle: float, shift: float, size: int = 24
) -> np.ndarray:
    """Return two clouds of unit vectors, with a standard deviation of `angle` about `centers`.

    The second is shifted by `shift` standard deviations.
    """
    offsets = rng.normal(size=(2, size, centers.shape[1]))
    offsets[1] += shift * normalize_rows(rng.normal(size=centers.shape[1]))
    return normalize_rows(np.resize(centers, offsets.shape[1:]) + angle * offsets)


def list_spherical_cases(p: float, rng: np.random.Generator) -> Iterator[Case]:
    def create_case(name: str, km: float, shift: float, clusters: int = 1, d: int = 3) -> Case:
        centers = normalize_rows(rng.normal(size=(clusters, d)))
        x, y = sample_clusters(rng, centers, km / EARTH_RADIUS_KM, shift)
        expected = integrate_spherical(x, y, p, centers, _QUADRATURE_NODES)
        return Case(name, x, y, {"space": "sphere", "p": p}, expected)

    for km in (0.1, 3, 30, 300, 1000, 2000, 3000, 30_000):
        yield create_case(f"{km:,} km, shifted", km, 2)
    for km in (3, 300, 2000):
        yield create_case(f"{km:,} km, same distribution", km, 0)
    yield create_case("4 cities of 5 km", 5, 2, clusters=4)
    yield create_case("d = 16, 0.1°", 11, 2, d=16)


def measure_region_coverage(
    rng: np.random.Generator,
    region_count: int,
    trials: int,
    *,
    space: str = "sphere",
    p: float = 2,
    **options: Any,
) -> Coverage:
    """Measure the close pairs of a matrix that has one in each separate region.

    A region is a city of 3 km, or a cluster at radius 0.999 in the three-dimensional ball.
    """
    centers = normalize_rows(rng.normal(size=(region_count, 1, 3)))
    angle, radius = (3 / EARTH_RADIUS_KM, 1) if space == "sphere" else (1e-3, 0.999)
    pairs = np.array([radius * sample_clusters(rng, center, angle, 2, 6) for center in centers])
    expected = np.array(
        [
            integrate_spherical(x, y, p, center, 10_000)
            if space == "sphere"
            else integrate_hyperbolic(x, y, p, "geodesic", 10_000)
            for (x, y), center in zip(pairs, centers, strict=True)
        ]
    )
    ratios = []
    for seed in range(trials):
        xs, ys = list(pairs[:, 0]), list(pairs[:, 1])
        result = sw.distance_matrix(xs, ys, space=space, p=p, seed=seed, intervals=True, **options)
        values = np.dstack([result.intervals, result.distances]).diagonal().T
        ratios.append(values / expected[:, None])
    return summarize_ratios(*np.concatenate(ratios).T)


def list_hyperbolic_cases(p: float, rng: np.random.Generator) -> Iterator[Case]:
    # The angular size of a cluster is `spread` times its distance to the boundary.
    settings = [(2, 0.9, 1), (2, 0.99, 1), (2, 0.999, 1), (2, 0.9999, 1), (2, 0.9999, 300)]
    for dimension, radius, spread in [*settings, (3, 0.9999, 1), (4, 0.9999, 1), (8, 0.9999, 1)]:
        center = normalize_rows(rng.normal(size=(1, dimension)))
        x, y = sample_clusters(rng, center, spread * (1 - radius), 2)
        x, y = (z * (1 - (1 - radius) * rng.uniform(1, 1.1, (len(z), 1))) for z in (x, y))
        for projection in ("geodesic", "horospherical"):
            name = f"d = {dimension}, radius {radius}{', wide' * (spread > 1)}, {projection}"
            expected = integrate_hyperbolic(x, y, p, projection, _QUADRATURE_NODES)
            yield Case(name, x, y, {"space": sw.Poincare(projection), "p": p}, expected)


def list_euclidean_cases(p: float, rng: np.random.Generator) -> Iterator[Case]:
    for dimension in (3, 20, 200):
        x, y = rng.normal(size=(2, 40, dimension))
        others = {
            "shifted": y + rng.normal(size=dimension),
            "scaled": 1.5 * y,
            "one long axis": y * np.where(np.arange(dimension), 1, 10),
            "heavy tails": y / np.sqrt(rng.chisquare(3, (len(y), 1)) / 3),
            "same distribution": y,
        }
        for name, other in others.items():
            expected = integrate_euclidean(x, other, p, 1_000_000)
            yield Case(f"d = {dimension}, {name}", x, other, {"p": p}, expected)


def create_product_case(
    rng: np.random.Generator, radii: list[float], scale: float, p: float = 2, nodes: int = 200_000
) -> Case:
    """Combine a Euclidean plane, of standard deviation `scale`, with a cluster in each disk."""
    blocks = [scale * rng.normal(size=(2, 10, 2))]
    for radius in radii:
        center = normalize_rows(rng.normal(size=(1, 2)))
        blocks.append(radius * sample_clusters(rng, center, 1 - radius, 2, size=10))
    expected = integrate_product([z[0] for z in blocks], [z[1] for z in blocks], p, nodes)
    space = sw.Product([(sw.Euclidean(), 2), *[(sw.Poincare(), 2)] * len(radii)])
    name = f"Radius {' and '.join(map(str, radii))}, Euclidean scale {scale}"
    x, y = np.concatenate(blocks, -1)
    return Case(name, x, y, {"space": space, "p": p}, expected)


def list_product_cases(p: float, rng: np.random.Generator) -> Iterator[Case]:
    for radii in ([0.99], [0.999], [0.9999], [0.999, 0.9999]):
        yield create_product_case(rng, radii, 0, p)
    for scale in (0.05, 1):
        yield create_product_case(rng, [0.999], scale, p)


def list_other_cases(p: float, rng: np.random.Generator) -> Iterator[Case]:
    """Yield unbalanced and affine-invariant problems.

    A nearly balanced problem has the balanced integral as its reference value. Any other has the
    library's, over many explicit uniform directions, so without importance sampling.
    """

    def create_case(name: str, x: np.ndarray, y: np.ndarray, count: int, **options: Any) -> Case:
        directions = sw.draw_directions(3, n_projections=count, space=options["space"], seed=10**6)
        result = sw.distance(x, y, p=p, directions=directions, **options)
        return Case(name, x, y, options | {"p": p}, float(result.distance))

    methods: tuple[Any, ...] = "suot", "usw"
    center = normalize_rows(rng.normal(size=(1, 3)))
    city = sample_clusters(rng, center, 3 / EARTH_RADIUS_KM, 2, size=10)
    ball = 0.999 * sample_clusters(rng, center, 1e-3, 2, size=10)
    for name, space, (x, y), balanced in (
        (
            "3 km",
            "sphere",
            city,
            integrate_spherical(city[0], city[1], p, center, _QUADRATURE_NODES),
        ),
        (
            "radius 0.999",
            "poincare",
            ball,
            integrate_hyperbolic(ball[0], ball[1], p, "geodesic", _QUADRATURE_NODES),
        ),
    ):
        for method in methods:
            options = {"space": space, "p": p, "unbalanced": sw.Unbalanced(method, rho=1e4)}
            yield Case(f"{method.upper()}, {name}, nearly balanced", x, y, options, balanced)
    # At 100 km, uniform directions still give an accurate reference value.
    x, y = sample_clusters(rng, center, 100 / EARTH_RADIUS_KM, 2, size=10)
    for method in methods:
        name, unbalanced = f"{method.upper()}, 100 km, default rho", sw.Unbalanced(method)
        yield create_case(name, x, y, 200_000, space="sphere", unbalanced=unbalanced)

    basis = np.linalg.qr(rng.normal(size=(3, 3))).Q * np.geomspace(1, 1e3, 3)
    generators = 0.1 * rng.normal(size=(2, 10, 3, 3))
    x, y = basis @ expm(generators + generators.swapaxes(2, 3)) @ basis.T
    name = "Affine-invariant SPD, condition number 10⁶"
    yield create_case(name, x, y, 100_000, space=sw.SPD("affine_invariant"))


SUITES = {
    "sphere": list_spherical_cases,
    "hyperbolic": list_hyperbolic_cases,
    "euclidean": list_euclidean_cases,
    "product": list_product_cases,
    "other": list_other_cases,
}


def print_matrix_table(trials: int, **options: Any) -> None:
    kinds = list(create_clouds(2)[1])
    print("| d |", " | ".join(kinds), "| Reported / true error |")
    print("|--:" * (len(kinds) + 2) + "|")
    for dimension in DIMENSIONS:
        coverages, ratios = measure_matrix_coverage(dimension, trials, **options)
        cells = " | ".join(f"{coverage:.1%}" for coverage in coverages)
        print(f"| {dimension} | {cells} | {ratios.min():.2f} to {ratios.max():.2f} |", flush=True)


def print_suite_table(suite: str, trials: int, p: float, data_seed: int) -> None:
    print("| Data | Coverage, 256 | Width | Error | Coverage, 16 | Width | Error |")
    print("|---" + "|--:" * 6 + "|")
    for case in SUITES[suite](p, np.random.default_rng(data_seed)):
        results = [measure_coverage(case, trials, n_projections=count) for count in (256, 16)]
        cells = [
            f"{fraction:.1%} | {width:.0%} | {error:.1%}" for fraction, width, error in results
        ]
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


def print_region_table(trials: int, p: float, data_seed: int) -> None:
    print("| Regions | Space | Coverage | Width | Error |\n|--:|---|--:|--:|--:|")
    rng = np.random.default_rng(data_seed)
    for space, count in itertools.product(("sphere", "poincare"), (16, 64, 256)):
        # A matrix gives `count` intervals, so `trials` intervals need fewer seeds.
        fraction, width, error = measure_region_coverage(
            rng, count, -(-trials // count), space=space, p=p
        )
        print(f"| {count} | {space} | {fraction:.1%} | {width:.0%} | {error:.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the coverage of the 95% interval.")
    parser.add_argument("--suite", choices=["matrix", "regions", *SUITES], default="matrix")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--p", type=float, default=2)
    parser.add_argument("--directions", type=int, default=256, help="for the matrix suite")
    parser.add_argument("--sampling", default="orthogonal", help="for the matrix suite")
    parser.add_argument("--data-seed", type=int, default=2027, help="for the other suites")
    args = parser.parse_args()
    if args.suite == "matrix":
        print_matrix_table(
            args.trials, p=args.p, directions=args.directions, sampling=args.sampling
        )
    elif args.suite == "regions":
        print_region_table(args.trials, args.p, args.data_seed)
    else:
        print_suite_table(args.suite, args.trials, args.p, args.data_seed)


if __name__ == "__main__":
    main()
