"""Times the library on a GPU against hand-written torch, POT and its own CPU path.

    python -m benchmarks.gpu [--device cuda:0] [--only calls kernels] [--match TEXT ...]

`calls` times complete public calls, with L = 200 directions unless a row says otherwise. `kernels`
compares each kernel with the time to copy its input and output.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

import slicewise as sw
from benchmarks.gpu_cases import Call, Case, CaseBuilder
from benchmarks.tables import Rows, print_table

_COLUMNS = "torch", "POT", "CPU"
_WARMUP_CALLS = 5  # enough for a loss to capture its graph
_BURST_SECONDS = 0.01


def measure_seconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure_interleaved(calls: dict[str, Call], round_count: int) -> dict[str, float]:
    """Median seconds. Each round gives each call a burst, as a user's loop would."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for round_index in range(round_count):
        for name, call in calls.items():
            if round_index and samples[name][0] > 0.2:  # a slow call is timed once
                continue
            burst = [measure_seconds(call)]
            while sum(burst) < _BURST_SECONDS:
                burst.append(measure_seconds(call))
            samples[name] += burst
    return {name: statistics.median(values) for name, values in samples.items()}


def build_verified_calls(case: Case) -> dict[str, Call]:
    """Return the GPU call, the alternatives and the CPU call, after checking that they agree."""
    copies = [tensor.detach().cpu().requires_grad_(tensor.requires_grad) for tensor in case.inputs]
    calls = {"slicewise": partial(case.compute, *case.inputs), **case.alternatives}
    calls["CPU"] = partial(case.compute, *copies)
    actual, *others = (call().detach().cpu().double() for call in calls.values())
    for name, expected in zip(list(calls)[1:], others, strict=True):
        error = float((actual - expected).norm() / expected.norm())
        if not error <= case.tolerance:
            raise ArithmeticError(f"relative difference from {name} is {error:.3g}")
    return calls


def time_calls(builder: CaseBuilder, patterns: Sequence[str], round_count: int = 3) -> Rows:
    for name, build_case in builder.list_cases():
        if patterns and not any(pattern in name for pattern in patterns):
            continue
        calls = build_verified_calls(case := build_case())
        for _ in range(_WARMUP_CALLS):
            calls["slicewise"]()
        seconds = measure_interleaved(calls, round_count)
        row: dict[str, object] = {"ms": 1e3 * seconds["slicewise"]}
        for column in _COLUMNS:
            ratio = seconds.get(column, 0) / seconds["slicewise"]
            target = f" ({case.targets[column]}×)" if column in case.targets else ""
            row[f"{column} (target)"] = f"{ratio:.3g}×{target}" if ratio else ""
        yield name, row


def measure_kernels(call: Callable[[], object]) -> dict[str, float]:
    """Each kernel's mean seconds for one launch."""
    call()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        call()
        torch.cuda.synchronize()
    return {event.key: 1e-6 * event.device_time for event in trace.key_averages()}


def time_kernels(builder: CaseBuilder) -> Rows:
    """On 200 slices of 100,000 points. Each kernel is listed with its bytes for one coordinate."""
    buffer = builder.sample_cloud(1 << 28)
    bandwidth = 2 * buffer.nbytes / min(measure_seconds(buffer.clone) for _ in range(5))
    print(f"\nA copy moves {bandwidth / 1e12:.2f} TB/s.")
    x, y = (builder.sample_cloud(100_000, 3, mean=mean) for mean in (0, 0.3))
    weights, variable = builder.sample_cloud(100_000).abs(), x.clone().requires_grad_()
    x_sphere, y_sphere = (torch.nn.functional.normalize(cloud) for cloud in (x, y))

    def build_call(x: Tensor, y: Tensor, **options: object) -> Callable[[], object]:
        return partial(sw.distance, x, y, n_projections=200, **options)

    value_kernels = {"project_points": 8, "sort_tiles": 16, "merge_runs": 16, "compare_spans": 8}
    gradient_kernels = {
        "sort_tiles": 24,
        "merge_runs": 32,
        "scatter_gradient": 24,
        "back_project_gradient": 4,
    }
    weighted_kernels = {
        "accumulate_weights": 12,
        "compute_chunk_distances": 16,
        "compute_gradients": 28,
    }
    workloads = {
        "no gradient": (build_call(x, y), value_kernels),
        "both gradients": (build_call(variable, y.clone().requires_grad_()), gradient_kernels),
        "weighted": (build_call(variable, y, x_weights=weights), weighted_kernels),
        "sphere": (build_call(x_sphere, y_sphere, space="sphere"), {"find_shifts": 8}),
        "weighted sphere": (
            build_call(x_sphere, y_sphere, space="sphere", x_weights=weights),
            {"find_shifts": 16},
        ),
    }
    for title, (call, entry_bytes) in workloads.items():
        seconds = measure_kernels(call)
        for kernel, byte_count in entry_bytes.items():
            bound = byte_count * 200 * len(x) / bandwidth
            row = {"µs": round(1e6 * seconds[kernel]), "bound, µs": round(1e6 * bound)}
            yield f"`{kernel}`, {title}", row | {"ratio": f"{seconds[kernel] / bound:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--scale", type=float, default=1, help="multiply every size by this")
    parser.add_argument("--only", choices=["calls", "kernels"], nargs="+")
    parser.add_argument("--match", nargs="+", default=[], help="only rows with one of these texts")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch sees no CUDA device")
    torch.cuda.set_device(arguments.device)
    sw.warm_up()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__},", end=" ")
    print(f"{torch.get_num_threads()} CPU threads")
    builder = CaseBuilder(arguments.device, arguments.scale)
    tables = {"calls": time_calls(builder, arguments.match), "kernels": time_kernels(builder)}
    for name in arguments.only or tables:
        print_table(tables[name])


if __name__ == "__main__":
    main()
