"""Time from the start of a process to its first result, with a cold and a warm kernel cache."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tables import print_header, print_row
from tests.support.processes import SLICEWISE_COMMAND, Deployment, build_environment, wait_until

DISTANCE_REQUEST = {"x": [[0, 0], [1, 2], [3, 1]], "y": [[4, 4], [5, 1], [2, 6]]}
PYTHON_COMMAND = (sys.executable, "-c")
DISTANCE_SCRIPT = "import torch, slicewise as sw; x = torch.randn({}); sw.distance(x, x + 1)"
SMALL_COMMANDS = {
    "`sw.distance`, 100×3": (*PYTHON_COMMAND, DISTANCE_SCRIPT.format("100, 3")),
    "The same in float64": (*PYTHON_COMMAND, DISTANCE_SCRIPT.format("100, 3, dtype=torch.float64")),
    "`slicewise distance` on small files": (*SLICEWISE_COMMAND, "distance", "x.csv", "y.csv"),
}
LARGE_COMMANDS = {
    "`sw.distance`, 100,000×64": (*PYTHON_COMMAND, DISTANCE_SCRIPT.format("100_000, 64")),
    "`sw.warm_up()`": (*PYTHON_COMMAND, "import slicewise as sw; sw.warm_up()"),
}


def time_command(
    command: tuple[str, ...], directory: Path, cache_directory: Path, repeat_count: int
) -> float:
    environment = build_environment(data_dir=directory) | {"NUMBA_CACHE_DIR": str(cache_directory)}
    durations = []
    for _ in range(repeat_count):
        start = time.monotonic()
        subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
        durations.append(time.monotonic() - start)
    return statistics.median(durations)


def time_service(directory: Path, cache_directory: Path) -> tuple[float, float]:
    """Return the seconds until the first small request completes, and until the first job does."""
    start = time.monotonic()
    with Deployment(directory, environment={"NUMBA_CACHE_DIR": str(cache_directory)}) as deployment:
        deployment.http.post("/v1/distance", json=DISTANCE_REQUEST).raise_for_status()
        request_seconds = time.monotonic() - start
        job_id = deployment.submit_job("distance", DISTANCE_REQUEST)
        wait_until(lambda: deployment.get_job(job_id, wait=60)["state"] == "succeeded", 600)
        return request_seconds, time.monotonic() - start


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for name, points in DISTANCE_REQUEST.items():
            (directory / f"{name}.csv").write_text("".join(f"{a},{b}\n" for a, b in points))
        warm_cache = directory / "warm"
        import_seconds = time_command((*PYTHON_COMMAND, "import torch"), directory, warm_cache, 3)
        print(f"`import torch` takes {import_seconds:.1f} s.\n")
        print_header("Time from process start", "Cold cache", "Warm cache")

        def print_durations(label: str, *durations: float) -> None:
            cells = (f"{seconds:.1f} s ({seconds / import_seconds:.1f}×)" for seconds in durations)
            print_row(label, *cells)

        cold, warm = (time_service(directory, warm_cache) for _ in range(2))
        print_durations("`slicewise serve`, to a small request's response", cold[0], warm[0])
        print_durations("`slicewise serve`, to a job's result", cold[1], warm[1])
        for index, (label, command) in enumerate((SMALL_COMMANDS | LARGE_COMMANDS).items()):
            # A large command fills its cache, so only its first run is cold.
            repeat_count = 3 if label in SMALL_COMMANDS else 1
            caches = directory / f"cold-{index}", warm_cache
            durations = [time_command(command, directory, cache, repeat_count) for cache in caches]
            print_durations(label, *durations)


if __name__ == "__main__":
    main()
