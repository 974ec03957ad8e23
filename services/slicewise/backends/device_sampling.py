"""Batched sampling of random numbers for iterative solvers on a GPU."""

from collections.abc import Callable

from torch import Tensor

_MAX_BATCH_ENTRIES, _MAX_BATCH_STEPS = 1 << 22, 16


class StepBatch:
    """Random samples for consecutive steps of a solver, which share launches and transfers.

    Batches start at multiples of their length, so a step's samples are rounded identically
    wherever a run was resumed.
    """

    def __init__(self, entries_per_step: int) -> None:
        self._length = min(max(_MAX_BATCH_ENTRIES // entries_per_step, 1), _MAX_BATCH_STEPS)
        self._steps, self._samples = range(0), tuple[Tensor, ...]()

    def get_samples(self, step: int, sample: Callable[[range], Tensor]) -> Tensor:
        """Return the samples of `step`. `sample(steps)` returns those of `steps`, stacked."""
        if step not in self._steps:
            start = step - step % self._length
            steps = range(start, start + self._length)
            self._steps, self._samples = steps, sample(steps).unbind()
        return self._samples[step - self._steps.start]
