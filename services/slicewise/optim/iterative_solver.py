"""Base classes of solvers that can be checkpointed after any step, and resumed in any process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from slicewise.core.progress import Progress, scale_progress
from slicewise.optim.solver_state import Scalar, SolverState

REPORT_SECONDS = 0.1  # of queued GPU work, which bounds the latency of a cancellation
MAX_REPORT_STEPS = 256


@dataclass(frozen=True)
class Snapshot:
    """The measure of a `flow` after one of its steps. It contains only the data that changes.

    Attributes:
        step: The number of the step, where 0 is the initial measure.
        value: The value of the functional after that step.
        points: The points, shape (n, *point_shape). None for a flow on a grid.
        weights: The weights of the grid nodes, shape (n,). None for any other flow.

    Examples:
        >>> result = sw.flow([[0.0]], sw.Potential(sw.Gaussian(1)), steps=5, snapshot_every=2)
        >>> [snapshot.step for snapshot in result.snapshots]
        [0, 2, 4, 5]
    """

    step: int
    value: float
    points: Tensor | None
    weights: Tensor | None


class Report[StateT](NamedTuple):
    """The state after `step`, and the value of each step since the previous report."""

    step: int
    state: StateT
    values: list[float]


class SolverRun[StateT](NamedTuple):
    """The final state, the values from step 0 on, and the requested snapshots."""

    state: StateT
    values: Tensor
    snapshots: list[Snapshot]


class IterativeSolver[StateT: SolverState, ResultT](ABC):
    """A fixed number of steps, each of which is a function of the previous state and its number.

    The library calls `solve`. The service calls `iterate_reports`, stores a checkpoint between
    reports, and finally calls `build_result`.
    """

    state_type: type[StateT]
    steps: int
    snapshot_every: int | None = None

    @abstractmethod
    def compute_state(
        self, previous: StateT | None, step: int, progress: Progress | None
    ) -> StateT:
        """Return the state after `step`. At step 0, `previous` is None."""

    @abstractmethod
    def build_result(self, run: SolverRun[StateT]) -> ResultT:
        """Return the public result of the operation."""

    def is_snapshot_step(self, step: int) -> bool:
        interval = self.snapshot_every
        return interval is not None and (step % interval == 0 or step == self.steps)

    def create_snapshot(self, state: StateT, step: int) -> Snapshot:
        """Solvers that optimize a measure override this to add its points or weights."""
        return Snapshot(step, float(state.value), None, None)

    def iterate_reports(
        self, state: StateT | None, first_step: int, progress: Progress | None
    ) -> Iterator[Report[StateT]]:
        """Run from `first_step` to the end, starting from the state before `first_step`.

        A value on the host is reported immediately. Values on a GPU are read in batches: about
        every `REPORT_SECONDS`, at each snapshot and at the end.
        """
        values: list[Scalar] = []
        reported_state, interval, start_time = state, 1, time.monotonic()
        for step in range(first_step, self.steps + 1):
            try:
                step_progress = scale_progress(progress, step / (self.steps + 1), 0)
                state = self.compute_state(state, step, step_progress)
            except Exception:
                if state and values:  # an unreported step may have diverged and caused this error
                    self.create_report(reported_state, state, step - 1, values)
                raise
            values.append(state.value)
            is_due = len(values) >= interval or step == self.steps or self.is_snapshot_step(step)
            if is_due or not isinstance(state.value, Tensor):
                report = self.create_report(reported_state, state, step, values)
                step_seconds = max(time.monotonic() - start_time, 1e-9) / len(values)
                interval = int(min(REPORT_SECONDS / step_seconds, MAX_REPORT_STEPS))
                yield report
                reported_state = state = report.state
                values, start_time = [], time.monotonic()

    def create_report(
        self, reported_state: StateT | None, state: StateT, step: int, values: list[Scalar]
    ) -> Report[StateT]:
        """Read the `values` of the steps since `reported_state`, or raise if a step diverged."""
        return Report(step, state, fetch_values(values))

    def run_steps(self, progress: Progress | None) -> SolverRun[StateT]:
        """Run all steps in this process."""
        values, snapshots = [], []
        for step, state, new_values in self.iterate_reports(None, 0, progress):
            values += new_values
            if self.is_snapshot_step(step):
                snapshots.append(self.create_snapshot(state, step))
        if progress:
            progress(1)
        return SolverRun(state, torch.tensor(values, dtype=torch.float64), snapshots)

    def solve(self, progress: Progress | None) -> ResultT:
        return self.build_result(self.run_steps(progress))


class MeasureSolver[StateT: SolverState, ResultT](IterativeSolver[StateT, ResultT]):
    """A solver that optimizes either the points or the weights of a measure."""

    optimizes_weights: bool = False

    @abstractmethod
    def get_measure(self, state: StateT, step: int) -> tuple[Tensor, Tensor]:
        """Return the points and weights, with the shape and dtype of the public result."""

    def create_snapshot(self, state: StateT, step: int) -> Snapshot:
        points, weights = self.get_measure(state, step)
        if self.optimizes_weights:
            return Snapshot(step, float(state.value), None, weights)
        return Snapshot(step, float(state.value), points, None)


def fetch_values(values: list[Scalar]) -> list[float]:
    """Copy the values that are tensors to the host, with one synchronization."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    host_values = iter(torch.stack(tensors).tolist() if tensors else ())
    return [next(host_values) if isinstance(value, Tensor) else value for value in values]
