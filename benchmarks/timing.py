"""Wall-clock timing of function calls."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Call = Callable[[], Any]

_ROUND_COUNT = 7
_BURST_SECONDS, _SLOW_CALL_SECONDS = 0.15, 3.0


def time_call(call: Call) -> float:
    """Return the duration of one call, in seconds."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def run_and_time(call: Call, repeat_count: int = 1) -> tuple[Any, float]:
    """Return the result of the last call, and the median duration in seconds."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - start)
    return result, statistics.median(durations)


def time_interleaved_bursts(calls: Sequence[Call]) -> list[float]:
    """Return the median seconds of each call, over interleaved bursts. A slow call runs once."""
    durations: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUND_COUNT):
        for call, call_durations in zip(calls, durations, strict=True):
            if call_durations and call_durations[0] > _SLOW_CALL_SECONDS:
                continue
            time.sleep(0.1)  # lets the threads of the previous burst become idle
            burst = [time_call(call)]
            while sum(burst) < _BURST_SECONDS and len(burst) <= 100:
                burst.append(time_call(call))
            call_durations += burst[1:] or burst  # the first call of a burst refills the caches
    return list(map(statistics.median, durations))
