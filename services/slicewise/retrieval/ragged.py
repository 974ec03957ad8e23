"""Concatenated lists of different lengths. List m spans `starts[m]:starts[m + 1]`."""

from collections.abc import Iterator, Sequence

import numpy as np


def compute_starts(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def select_lists(starts: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the new starts of the selected lists, and the old index of each of their entries."""
    sizes = starts[indices + 1] - starts[indices]
    new_starts = compute_starts(sizes)
    shifts = np.repeat(starts[indices] - new_starts[:-1], sizes)
    return new_starts, shifts + np.arange(new_starts[-1])


def split_batches(sizes: np.ndarray, max_total: float) -> Iterator[np.ndarray]:
    """Yield consecutive indices whose sizes sum to at most `max_total`, or one larger list."""
    starts, start = compute_starts(sizes), 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(starts, starts[start] + max_total, "right")) - 1)
        yield np.arange(start, stop)
        start = stop
