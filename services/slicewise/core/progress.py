"""Progress callbacks, which also let a caller cancel a long computation."""

import threading
from collections.abc import Callable

#: Receives the completed fraction, from 0 to 1. It raises an exception to cancel the work.
Progress = Callable[[float], None]


def scale_progress(progress: Progress | None, start: float, length: float) -> Progress | None:
    """Map a subtask's progress from [0, 1] to [start, start + length]."""
    return None if progress is None else lambda fraction: progress(start + length * fraction)


def make_monotonic(progress: Progress | None) -> Progress | None:
    """Report the largest fraction so far, under a lock, so that threads may report in any order."""
    lock, max_fraction = threading.Lock(), 0.0

    def report_progress(fraction: float) -> None:
        nonlocal max_fraction
        assert progress
        with lock:
            progress(max_fraction := max(max_fraction, fraction))

    return progress and report_progress
