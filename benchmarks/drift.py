"""The false alarms, the power and the speed of `detect_drift`.

python -m benchmarks.drift --data DIR [--only false-alarms power speed]
"""

import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import slicewise as sw
from benchmarks.drift_baselines import BASELINES, run_mmd_test
from benchmarks.tables import Rows, run_tables
from benchmarks.timing import run_and_time, time_interleaved_bursts

_ALPHA = 0.05
_REAL_TABLES = "german", "diabetis", "image", "splice"
_POWER_TRIALS = 50  # for each table
_REFERENCE_COUNT, _BATCHES_PER_REFERENCE = 50, 20

type Rng = np.random.Generator


def sample_mixed_table(rng: Rng, size: int) -> dict[str, Any]:
    """Correlated columns with heavy tails, ties, rare categories and missing values."""
    factor = rng.normal(size=size)
    income = np.exp(10 + 0.7 * factor + 0.7 * rng.normal(size=size))
    return {
        "age": np.round(40 + 6 * factor + 8 * rng.normal(size=size)),
        "income": np.where(rng.random(size) < 0.1, np.nan, income),
        "refund": rng.exponential(50, size) * (rng.random(size) < 0.05),
        "visits": rng.poisson(np.exp(0.5 * factor)),
        "latency": rng.standard_cauchy(size),
        "plan": rng.choice(["free", "pro", "team", ""], size, p=[0.7, 0.2, 0.05, 0.05]),
        "city": np.char.add("city ", (rng.zipf(1.5, size) % 300).astype(str)),
        "is_mobile": factor + rng.normal(size=size) > 0.5,
    }


def sample_embeddings(rng: Rng, size: int) -> np.ndarray:
    return rng.normal(size=(size, 128)) + rng.normal(size=(size, 1))


def sample_on_sphere(rng: Rng, size: int) -> np.ndarray:
    points = rng.normal([1, 0, 0], size=(size, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def measure_false_alarms(_: Path) -> Rows:
    cases: dict[str, tuple[Callable[[Rng, int], Any], int, str]] = {
        "Mixed table, 20,000 rows": (sample_mixed_table, 20_000, "euclidean"),
        "Mixed table, 500 rows": (sample_mixed_table, 500, "euclidean"),
        "128 dimensions, 5,000 rows": (sample_embeddings, 5000, "euclidean"),
        "Sphere, 5,000 rows": (sample_on_sphere, 5000, "sphere"),
    }
    for name, (sample_rows, reference_size, space) in cases.items():
        rng, alarms = np.random.default_rng(2027), {size: [] for size in (20, 200, 5000)}
        for _ in range(_REFERENCE_COUNT):
            model = sw.fit_reference(sample_rows(rng, reference_size), space=space).model
            for size, flags in alarms.items():
                for _ in range(_BATCHES_PER_REFERENCE):
                    flags.append(model.detect_drift(sample_rows(rng, size)).drift_detected)
        yield name, {f"{size:,} rows": f"{np.mean(flags):.1%}" for size, flags in alarms.items()}


def plant_drifts(rng: Rng, table: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Split the table, and return the reference and a batch for each kind of drift.

    A drift's size is a multiple of the standard error, so that no table is trivially easy.
    """
    table = rng.permutation(table)
    size = min(len(table) // 4, 500)
    batch, pool, reference = np.split(table[:4000], [size, size + size // 2])
    error, deviations = np.sqrt(1 / size + 1 / len(reference)), table.std(0)
    batches = {
        kind: batch.copy()
        for kind in ("none", "mean", "scale", "correlation", "subpopulation", "outliers")
    }
    column = rng.choice(np.flatnonzero(deviations))
    batches["mean"][:, column] += 3.5 * error * deviations[column]
    batches["scale"][:, column] += 4 * error * (batch[:, column] - table[:, column].mean())
    # Shuffling keeps every column's distribution.
    correlations = np.abs(np.nan_to_num(np.corrcoef(table.T))) - np.eye(table.shape[1])
    column = rng.choice(np.argsort(-correlations.max(0))[:4])
    rows = np.arange(round(min(1, 6 * error) * size))
    batches["correlation"][rows, column] = batch[rng.permutation(rows), column]
    distances = np.square((pool - pool[0]) / (deviations + 1e-12)).sum(1)
    neighbors = pool[np.argsort(distances)[: round(2 * error * size)]]
    batches["subpopulation"][: len(neighbors)] = neighbors
    rows = np.arange(round(size / 100))
    batches["outliers"][rows] += 3 * deviations * rng.normal(size=(len(rows), len(deviations)))
    return reference, batches


def measure_power(data_directory: Path) -> Rows:
    rng, alarms = np.random.default_rng(2027), dict[str, dict[str, list[bool]]]()
    for name in _REAL_TABLES:
        table = np.load(data_directory / "logistic_regression" / f"{name}.npz")["X"]
        for _ in range(_POWER_TRIALS):
            reference, batches = plant_drifts(rng, table)
            model = sw.fit_reference(reference).model
            for kind, batch in batches.items():
                p_values = {"slicewise": model.detect_drift(batch).p_value}
                p_values |= {method: test(reference, batch) for method, test in BASELINES.items()}
                for method, p_value in p_values.items():
                    alarms.setdefault(kind, {}).setdefault(method, []).append(p_value <= _ALPHA)
    drifts = [flags for kind, flags in alarms.items() if kind != "none"]
    alarms["all drifts"] = {method: [flags[method] for flags in drifts] for method in drifts[0]}
    for kind, flags_by_method in alarms.items():
        yield kind, {method: f"{np.mean(flags):.1%}" for method, flags in flags_by_method.items()}


def measure_speed(_: Path) -> Rows:
    rng = np.random.default_rng(0)
    for reference_size, size, width in ((20_000, 1000, 20), (2000, 200, 8), (20_000, 1000, 768)):
        reference, batch = rng.normal(size=(reference_size, width)), rng.normal(size=(size, width))
        result, fit_seconds = run_and_time(partial(sw.fit_reference, reference))
        detect_drift = partial(result.model.detect_drift, batch)
        calls = [
            detect_drift,
            partial(detect_drift, row_scores=True),
            partial(run_mmd_test, reference, batch),
        ]
        seconds, row_seconds, mmd_seconds = time_interleaved_bursts(calls)
        tracemalloc.start()
        for row_count in range(size - 100, size):
            result.model.detect_drift(batch[:row_count])
        retained_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        yield (
            f"{size:,}×{width} against {reference_size:,}",
            {
                "fit, seconds": fit_seconds,
                "batch, seconds": seconds,
                "with row scores, seconds": row_seconds,
                "MMD over batch": f"{mmd_seconds / seconds:.0f}×",
                "kB kept after 100 sizes": retained_bytes // 1000,
            },
        )


def main() -> None:
    run_tables(
        __doc__,
        {"false-alarms": measure_false_alarms, "power": measure_power, "speed": measure_speed},
    )


if __name__ == "__main__":
    main()
