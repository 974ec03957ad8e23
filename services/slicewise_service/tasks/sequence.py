"""A task that runs other tasks in turn, each with its own checkpoints and tiles."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import numpy as np
from pydantic import BaseModel

from slicewise.core import Progress, scale_progress
from slicewise_service.cost_model.workload import Workload
from slicewise_service.tasks.task import Checkpoint, StepContext, Task


class _CheckpointState(TypedDict):
    """The keys are a stored format."""

    results: list[dict[str, Any]]  # of the finished tasks
    current: Any  # the checkpoint state of the next one


class SequenceTask(Task):
    """`build_result` receives each task's serialized result. No task publishes snapshots."""

    def __init__(
        self,
        tasks: Sequence[Task],
        dominant_field: str,
        build_result: Callable[[list[dict[str, Any]]], BaseModel],
    ) -> None:
        self._tasks, self._build_result = tasks, build_result
        workloads = [task.workload for task in tasks]
        seconds = np.cumsum([0, *(workload.seconds for workload in workloads)])
        self._fractions: list[float] = (seconds / seconds[-1]).tolist()
        self.workload = Workload(
            float(seconds[-1]),
            sum(workload.memory_bytes for workload in workloads),
            dominant_field,
            requires_job=any(workload.requires_job for workload in workloads),
            is_open_ended=any(workload.is_open_ended for workload in workloads),
            gpu_seconds_saved=sum(workload.gpu_seconds_saved for workload in workloads),
        )

    def run_step(
        self, state: _CheckpointState | None, tiles: Sequence[Any], context: StepContext
    ) -> BaseModel | Checkpoint:
        results, current = (state["results"], state["current"]) if state else ([], None)
        start, end = self._fractions[len(results) : len(results) + 2]
        inner_context = StepContext(scale_progress(context.progress, start, end - start))
        outcome = self._tasks[len(results)].run_step(current, tiles, inner_context)
        if isinstance(outcome, Checkpoint):
            before, after = (start + (end - start) * fraction for fraction in outcome.progress)
            state = {"results": results, "current": outcome.state}
            return Checkpoint(state, outcome.tile_count, (before, after))
        results = [*results, outcome.model_dump()]
        if len(results) == len(self._tasks):
            return self._build_result(results)
        return Checkpoint({"results": results, "current": None}, 0, (end, end))

    def run_tile(self, state: _CheckpointState, index: int, progress: Progress | None) -> Any:
        return self._tasks[len(state["results"])].run_tile(state["current"], index, progress)
