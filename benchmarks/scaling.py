"""Times jobs on one and two workers, and the coordination overhead that limits larger clusters.

python -m benchmarks.scaling [--mode embedded|distributed] [--s3] [--only TEXT]
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

import numpy as np
import torch

import slicewise as sw
from benchmarks.tables import format_duration, print_header, print_row
from benchmarks.timing import time_call
from examples.nearest_neighbours import encode_array
from slicewise_service.jobs.leases import acquire_next_lease
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.observability.logging import configure_logging
from slicewise_service.settings import Settings
from slicewise_service.tasks.task import Checkpoint
from slicewise_worker.watchdog import Watchdog
from tests.support.processes import Deployment, RedisServer, S3Server, wait_until
from tests.support.tasks import prepare_operation

RNG = np.random.default_rng(0)
_REPEAT_COUNT = 3
_TILE_COUNT = 1000
# A hundred spawned processes, each of which imports torch, would not fit in memory.
_FORK_CONTEXT = multiprocessing.get_context("fork")


class JobRun(NamedTuple):
    seconds: float  # from acceptance to completion
    result: bytes
    tile_count: int


def sample_encoded_array(*shape: int) -> dict[str, Any]:
    return encode_array(RNG.standard_normal(shape, np.float32)) | {"shape": list(shape)}


def sample_ragged_measures(measure_count: int) -> list[dict[str, Any]]:
    sizes = RNG.integers(20, 300, measure_count).tolist()
    return [
        {"points": sample_encoded_array(n, 50), "weights": RNG.random(n).tolist()} for n in sizes
    ]


MATRIX_REQUEST_FACTORIES = {
    "2,500 clouds of 256×32, L=256": lambda: {"x": sample_encoded_array(2500, 256, 32)},
    "500 ragged weighted clouds, L=256": lambda: {"x": sample_ragged_measures(500)},
    "12 clouds of 200,000×3, L=2,048": lambda: {
        "x": sample_encoded_array(12, 200_000, 3),
        "n_projections": 2048,
    },
    "700 clouds of 200×8, with intervals": lambda: {
        "x": sample_encoded_array(700, 200, 8),
        "intervals": True,
    },
}


@contextlib.contextmanager
def start_deployment(
    mode: str, worker_count: int, s3_options: dict[str, Any]
) -> Iterator[Deployment]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Deployment(
            Path(directory), mode, workers=worker_count, threads=1, **s3_options
        ) as deployment,
    ):
        for _ in range(worker_count - 1 if deployment.redis else 0):
            deployment.start_process("worker")
        wait_until(lambda: len(deployment.read_events("worker ready")) == worker_count)
        yield deployment


def run_matrix_job(deployment: Deployment, request: dict[str, Any]) -> JobRun:
    job_id = deployment.submit_job("distance-matrix", request)
    job = deployment.get_job(job_id, wait=300)
    start, end = (np.datetime64(job[key].rstrip("Z")) for key in ("created_at", "finished_at"))
    response = deployment.http.get(f"/v1/jobs/{job_id}/result?arrays=base64").raise_for_status()
    deployment.http.delete(f"/v1/jobs/{job_id}")
    events = deployment.read_events("work item completed")
    tile_count = sum(event["job"] == job_id and event["tile"] is not None for event in events)
    return JobRun((end - start) / np.timedelta64(1, "s"), response.content, tile_count)


def measure_two_worker_speedup(mode: str, s3_options: dict[str, Any]) -> None:
    print_header("Matrix", "Tiles", "Untiled, one thread", "One worker", "Two workers", "Speedup")
    with (
        start_deployment(mode, 1, s3_options) as one_worker,
        start_deployment(mode, 2, s3_options) as two_workers,
    ):
        for label, build_request in MATRIX_REQUEST_FACTORIES.items():
            request = build_request()
            run_pairs = [
                (run_matrix_job(one_worker, request), run_matrix_job(two_workers, request))
                for _ in range(_REPEAT_COUNT)
            ]
            if len({run.result for pair in run_pairs for run in pair}) > 1:
                raise SystemExit(f"{label}: the results differ between runs")
            one_worker_seconds, two_worker_seconds = (
                statistics.median(run.seconds for run in runs)
                for runs in zip(*run_pairs, strict=True)
            )
            estimator = prepare_operation("distance-matrix", request).estimator
            untiled_seconds = time_call(partial(estimator.run, None))
            print_row(
                label,
                run_pairs[0][0].tile_count,
                *map(format_duration, (untiled_seconds, one_worker_seconds, two_worker_seconds)),
                f"{one_worker_seconds / two_worker_seconds:.2f}×",
            )


def measure_short_job_latency(mode: str, s3_options: dict[str, Any]) -> None:
    long_request = {"x": sample_encoded_array(300, 256, 8), "n_projections": 100_000}
    short_request = {"x": [[0], [1]]}
    busy_latencies, cancellation_latencies = [], []
    with start_deployment(mode, 1, s3_options) as deployment:
        for _ in range(10):
            job_id = deployment.submit_job("distance-matrix", long_request)
            deployment.wait_for_progress(job_id)
            time.sleep(RNG.random())
            busy_latencies.append(run_matrix_job(deployment, short_request).seconds)
            time.sleep(RNG.random() / 4)
            deployment.http.delete(f"/v1/jobs/{job_id}")
            cancellation_latencies.append(run_matrix_job(deployment, short_request).seconds)
    for label, latencies in (
        ("A short job queued behind a long job, on one worker", busy_latencies),
        ("From a cancellation to the completion of the next job", cancellation_latencies),
    ):
        print(f"{label}: at most {format_duration(max(latencies))}.")


def measure_coordination_overhead(mode: str, s3_options: dict[str, Any]) -> None:
    """Tiles only sleep, so that 100 workers can run. Leases, heartbeats and commits are real."""
    tile_output = {"distances": np.zeros((100, 100))}
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        redis = RedisServer(Path(directory)) if mode == "distributed" else None
        if redis:
            stack.callback(redis.kill)
        os.environ.update(s3_options.get("environment", {}))
        urls = {"redis_url": redis and redis.url, "s3_url": s3_options.get("s3_url")}
        manager = open_job_manager(Settings(data_dir=Path(directory, "data"), **urls))

        def run_worker(worker_name: str, tile_seconds: float) -> None:
            worker_manager = open_job_manager(manager.settings)
            start_barrier.wait()
            while (
                lease := acquire_next_lease(worker_manager, worker_name)
            ) and lease.tile_index is not None:
                with Watchdog(lease):
                    time.sleep(tile_seconds * random.uniform(0.8, 1.2))
                    lease.commit_tile(tile_output, 0)

        def are_tiles_committed(job_id: str) -> bool:
            return None not in manager.get_job("bench", job_id).stage.tile_lease_ids

        def read_redis_cpu_seconds() -> float:
            usage = redis.client.info("cpu") if redis else {}
            return usage.get("used_cpu_sys", 0) + usage.get("used_cpu_user", 0)

        print_header("Workers", "Time per tile", "Tiles per second", "Ideal", "Redis CPU per tile")
        configurations = [(1, 0), (100, 0.5), (100, 1), (100, 3.6)]
        worker_class = _FORK_CONTEXT.Process
        if s3_options:  # the S3 client is not fork-safe, so one worker runs on a thread
            configurations, worker_class = configurations[:1], Thread
        for worker_count, tile_seconds in configurations:
            job = manager.submit_job("bench", "distance", {}, None, None)
            checkpoint = Checkpoint({}, _TILE_COUNT, (0, 1))
            acquire_next_lease(manager, "planner").commit_checkpoint(checkpoint, 0)
            start_barrier = _FORK_CONTEXT.Barrier(worker_count + 1)
            workers = [
                worker_class(target=run_worker, args=(str(index), tile_seconds))
                for index in range(worker_count)
            ]
            for worker in workers:
                worker.start()
            start_barrier.wait()
            start, initial_cpu_seconds = time.perf_counter(), read_redis_cpu_seconds()
            wait_until(partial(are_tiles_committed, job.id), 300)
            tiles_per_second = _TILE_COUNT / (time.perf_counter() - start)
            cpu_seconds = read_redis_cpu_seconds() - initial_cpu_seconds
            print_row(
                worker_count,
                f"{tile_seconds:g} s",
                f"{tiles_per_second:.0f}",
                f"{worker_count / tile_seconds:.0f}" if tile_seconds else "",
                format_duration(cpu_seconds / _TILE_COUNT),
            )
            for worker in workers:
                worker.join()
            job = manager.get_job("bench", job.id)
            tile_keys = list(map(job.get_tile_key, job.stage.tile_lease_ids))
            start = time.perf_counter()
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(manager.blobs.read_blob, tile_keys))
            read_seconds = time.perf_counter() - start
            manager.delete_job("bench", job.id)
        print(f"\nReading one tile: {format_duration(read_seconds / _TILE_COUNT)}.")
        start = time.perf_counter()
        for _ in range(_TILE_COUNT):
            manager.notifier.notify_worker()
        notify_seconds = time.perf_counter() - start
        print(f"Notifying one worker: {format_duration(notify_seconds / _TILE_COUNT)}.")


BENCHMARKS = {
    "two_against_one": measure_two_worker_speedup,
    "responsiveness": measure_short_job_latency,
    "bookkeeping": measure_coordination_overhead,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time jobs on one and two workers.")
    parser.add_argument("--mode", choices=["embedded", "distributed"], default="distributed")
    parser.add_argument("--s3", action="store_true", help="store blobs in a local SeaweedFS")
    parser.add_argument(
        "--only",
        default="",
        help=f"run the benchmarks whose name contains this text: {', '.join(BENCHMARKS)}",
    )
    arguments = parser.parse_args()
    configure_logging("error")
    sw.warm_up()
    torch.set_num_threads(1)
    s3_options = {}
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        if arguments.s3:
            s3 = stack.enter_context(S3Server(Path(directory)))
            s3.start_frontend()
            s3_options = {"s3_url": "s3://bucket", "environment": s3.environment}
        for name, run_benchmark in BENCHMARKS.items():
            if arguments.only in name:
                run_benchmark(arguments.mode, s3_options)


if __name__ == "__main__":
    main()
