"""The base class of tasks, and the contexts in which they are created and run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from pydantic import BaseModel

from slicewise.core import Progress, scale_progress
from slicewise_service.cost_model.workload import Workload
from slicewise_service.settings import Limits

if TYPE_CHECKING:
    from slicewise_service.collections.tenant_scope import TenantCollections


@dataclass(frozen=True)
class ExecutionContext:
    """The limits, the device and the tenant's collections with which a task is created."""

    limits: Limits
    device: str
    collections: "TenantCollections"


@dataclass(frozen=True)
class Checkpoint:
    """Everything that a task needs to resume on any worker."""

    state: Any  # JSON-compatible data, which may contain arrays
    tile_count: int  # the number of tiles to run before the next step
    progress: tuple[float, float]  # the task's completed fraction before and after those tiles


class SnapshotStore(Protocol):
    """Holds a task's intermediate states. Each snapshot is a dict with a "step" key."""

    def publish_snapshots(self, batch: list[Any], latest: Any, values: np.ndarray) -> None:
        """Save the snapshots in `batch`, and replace the latest snapshot and objective values."""

    def read_saved_snapshots(self) -> list[Any]: ...


class _InMemorySnapshots:
    """The `SnapshotStore` of a task that runs without a job, and so cannot be observed."""

    def __init__(self) -> None:
        self._snapshots: list[Any] = []

    def publish_snapshots(self, batch: list[Any], latest: Any, values: np.ndarray) -> None:
        self._snapshots += batch

    def read_saved_snapshots(self) -> list[Any]:
        return self._snapshots


@dataclass(frozen=True)
class StepContext:
    """The callbacks and stores that are available to a step."""

    progress: Progress | None = None
    #: Receives the latest value of the objective.
    report_value: Callable[[float], None] = lambda _: None
    snapshots: SnapshotStore = field(default_factory=_InMemorySnapshots)
    #: Stores a trained model and returns its id. None when the gateway runs the task inline.
    save_model: Callable[[Any], str] | None = None
    #: Whether the result is written to storage, and so may contain a `LazyArray`.
    accepts_lazy_arrays: bool = False


class Task(ABC):
    """The computation of a validated request.

    A task is a sequence of steps. Between two steps, any number of tiles run in parallel on any
    workers. Each step or tile is short and depends only on its arguments, so it can be repeated on
    another worker, and other jobs can be scheduled in between.
    """

    #: The estimated time and memory of the whole task.
    workload: Workload

    @abstractmethod
    def run_step(
        self, state: Any, tiles: Sequence[Any], context: StepContext
    ) -> BaseModel | Checkpoint:
        """Run one step, and return the result or the next checkpoint.

        Args:
            state: The previous checkpoint's state, or None for the first step.
            tiles: The outputs of that checkpoint's tiles, in order.
            context: Receives the progress of the whole task, its snapshots and its model.
        """

    def run_tile(self, state: Any, index: int, progress: Progress | None) -> Any:
        """Compute one tile, as JSON-compatible data that may contain arrays.

        `progress` receives the completed fraction of this tile only.
        """
        raise NotImplementedError(f"{type(self).__name__} has no tiles")


def run_in_process(task: Task, context: StepContext | None = None) -> BaseModel:
    """Run all steps and tiles sequentially. The result equals that of a job."""
    context = context or StepContext()
    outcome = task.run_step(None, (), context)
    while isinstance(outcome, Checkpoint):
        state, (start, end) = outcome.state, outcome.progress
        tile_fraction = (end - start) / max(outcome.tile_count, 1)
        tiles = []
        for index in range(outcome.tile_count):
            tile_start = start + index * tile_fraction
            progress = scale_progress(context.progress, tile_start, tile_fraction)
            tiles.append(task.run_tile(state, index, progress))
        outcome = task.run_step(state, tiles, context)
    return outcome
