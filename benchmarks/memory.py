"""Peak memory in addition to the inputs, for a million points and 1,000 directions. Linux only."""

import ctypes
import re
from functools import partial
from pathlib import Path

import torch

import slicewise as sw
from benchmarks.tables import print_header, print_row
from benchmarks.timing import Call, run_and_time

POINT_COUNT = 1_000_000
DIRECTION_COUNT = 1_000
TARGET_MEGABYTES = 500


def read_megabytes(field: str, pid: int | str = "self") -> float:
    """Read a memory field of /proc/PID/status, such as VmRSS or VmHWM."""
    match = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert match, f"/proc/{pid}/status has no field {field}"
    return int(match[1]) * 1024 / 1e6


def reset_peak_memory(pid: int | str = "self") -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def measure_peak_megabytes(call: Call) -> float:
    """Return the largest increase in resident memory during `call`."""
    ctypes.CDLL(None).malloc_trim(0)  # otherwise the call could reuse memory freed earlier
    reset_peak_memory()
    initial_megabytes = read_megabytes("VmRSS")
    call()
    return read_megabytes("VmHWM") - initial_megabytes


def compute_distance(x: torch.Tensor, y: torch.Tensor, weights: torch.Tensor | None) -> None:
    result = sw.distance(x, y, x_weights=weights, y_weights=weights, n_projections=DIRECTION_COUNT)
    if x.requires_grad:
        result.cost.backward()


def main() -> None:
    sw.warm_up()
    title = f"{POINT_COUNT:,} points each, L={DIRECTION_COUNT:,}"
    print_header(title, "Time", "Memory beyond the inputs", "Target")
    for dimension, variant in [(3, ""), (64, ""), (3, ", weighted"), (3, ", with gradients")]:
        x, y = torch.randn(2, POINT_COUNT, dimension).unbind()
        weights = torch.rand(POINT_COUNT) if "weighted" in variant else None
        x.requires_grad_("gradients" in variant)
        y.requires_grad_("gradients" in variant)
        call = partial(compute_distance, x, y, weights)
        megabytes, seconds = run_and_time(partial(measure_peak_megabytes, call))
        target = f"{TARGET_MEGABYTES} MB{' MISSED' * (megabytes > TARGET_MEGABYTES)}"
        print_row(f"d={dimension}{variant}", f"{seconds:.1f} s", f"{megabytes:.0f} MB", target)


if __name__ == "__main__":
    main()
