"""Times each CPU kernel on one thread, beside the limit that the machine sets for its work.

    python -m benchmarks.kernels

A matrix product is limited by the rate of a large `torch.mm`. Any other kernel must at least read
its input and write its output once, at the rate of a large copy.
"""

import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
import torch

import slicewise as sw
from benchmarks.tables import Rows, print_table
from benchmarks.timing import Call, time_call
from slicewise.backends.cpu import panel_solver, slice_sorter

_DIRECTION_COUNT = 128
_MIN_SECONDS = 1.0


def find_min_seconds(measure_seconds: Callable[[], float]) -> float:
    """Return the best of at least three runs, since other processes only ever add time."""
    deadline, durations = time.perf_counter() + _MIN_SECONDS, []
    while len(durations) < 3 or time.perf_counter() < deadline:
        durations.append(measure_seconds())
    return min(durations)


def time_kernel(module: ModuleType, name: str, call: Call) -> float:
    """Return the seconds that `call` spends in the function `module.name`."""
    function, durations = getattr(module, name), []

    def run_and_record(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        durations.append(time.perf_counter() - start)
        return result

    with mock.patch.object(module, name, run_and_record):
        call()
    return sum(durations)


def build_pair_call(n: int, d: int, variant: str = "") -> Call:
    x, y = torch.randn(2, n, d)
    weights = torch.rand(n) if variant == "weighted" else None
    x, y = (points.requires_grad_(variant == "gradient") for points in (x, y))
    options = {"x_weights": weights, "y_weights": weights, "n_projections": _DIRECTION_COUNT}
    return partial(sw.distance, x, y, **options)


def measure_kernels() -> Rows:
    matrix, (source, target) = torch.randn(2048, 2048), np.ones((2, 64 << 20), np.uint8)
    product_seconds = find_min_seconds(partial(time_call, partial(torch.mm, matrix, matrix)))
    copy_seconds = find_min_seconds(partial(time_call, partial(np.copyto, target, source)))
    flop_seconds, byte_seconds = product_seconds / (2 * 2048**3), copy_seconds / (2 * source.size)
    print(f"One thread: {1e-9 / flop_seconds:.0f} GFLOP/s, {1e-9 / byte_seconds:.1f} GB/s")
    project, sort = (slice_sorter, "project_measures"), (slice_sorter, "sort_panels")
    compare = panel_solver, "compare_slices"
    for label, kernel, n, d, variant, limit_seconds in (
        ("Projection", project, 2000, 768, "", 2 * 768 * flop_seconds),
        ("Projection", project, 10_000, 64, "", 2 * 64 * flop_seconds),
        ("Projection", project, 1_000_000, 3, "", 4 * byte_seconds),
        ("Sort", sort, 256, 3, "", 8 * byte_seconds),
        ("Sort", sort, 10_000, 3, "", 8 * byte_seconds),
        ("Sort", sort, 1_000_000, 3, "", 8 * byte_seconds),
        ("Sort with indices", sort, 10_000, 3, "gradient", 12 * byte_seconds),
        ("Sort with indices", sort, 300_000, 3, "gradient", 12 * byte_seconds),
        ("Matched ranks", compare, 300_000, 3, "", 4 * byte_seconds),
        ("Matched ranks with gradients", compare, 300_000, 3, "gradient", 12 * byte_seconds),
        ("Weighted merge", compare, 300_000, 3, "weighted", 12 * byte_seconds),
    ):
        seconds = find_min_seconds(partial(time_kernel, *kernel, build_pair_call(n, d, variant)))
        yield f"{label}, {n:,}×{d}", _build_row(seconds / (2 * n * _DIRECTION_COUNT), limit_seconds)
    for measure_count in (300, 1000):
        clouds = torch.randn(measure_count, 256, 32)
        call = partial(sw.distance_matrix, clouds, n_projections=_DIRECTION_COUNT)
        seconds = find_min_seconds(partial(time_kernel, torch, "mm", call))
        row = _build_row(
            seconds / (measure_count * 256 * _DIRECTION_COUNT), measure_count * flop_seconds
        )
        yield f"Gram matrix of {measure_count:,}", row


def _build_row(seconds: float, limit_seconds: float) -> dict[str, str]:
    return {
        "ns per coordinate": f"{1e9 * seconds:.2f}",
        "Limit": f"{1e9 * limit_seconds:.2f}",
        "Ratio": f"{seconds / limit_seconds:.1f}",
    }


def main() -> None:
    sw.warm_up()
    torch.set_num_threads(1)
    print_table(measure_kernels())


if __name__ == "__main__":
    main()
