"""A read operation on a collection: one step if it is short, or else tiles of its items."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain
from typing import Any, TypedDict

import torch
from pydantic import BaseModel

from slicewise.core import Progress
from slicewise.retrieval import CollectionProblem
from slicewise_service.collections.store import CollectionVersion
from slicewise_service.cost_model.search import estimate_query_workload
from slicewise_service.cost_model.workload import Workload
from slicewise_service.tasks.task import Checkpoint, ExecutionContext, StepContext, Task
from slicewise_service.tasks.tiling import MAX_TILE_COUNT, TILE_SECONDS

_MAX_GPU_TILE_GROWTH = 30  # a CPU may have to run the same tiles


class _CheckpointState(TypedDict):
    """The keys are a stored format."""

    version: dict[str, Any]  # the job's copy of the version
    size: int  # items per tile


class CollectionQueryTask[Problem: CollectionProblem[Any, Any]](Task):
    """`result_schema` reads the library's result. `on_solved` gets the problem and that result."""

    def __init__(
        self,
        collection_id: str,
        context: ExecutionContext,
        build_problem: Callable[[CollectionVersion], Problem],
        result_schema: type[BaseModel],
        on_solved: Callable[[Problem, Any], None] | None = None,
    ) -> None:
        self._collection_id, self._collections = collection_id, context.collections
        self._build_problem, self._result_schema = build_problem, result_schema
        self._on_solved, self._device = on_solved, torch.device(context.device)
        self._copied: tuple[_CheckpointState, Problem] | None = None

    @cached_property
    def _current_problem(self) -> Problem:
        """It is lazy, because a tile does not need it."""
        return self._build_problem(self._collections.open_for_query(self._collection_id))

    @cached_property
    def workload(self) -> Workload:  # type: ignore[override]
        return estimate_query_workload(self._current_problem)

    def _get_copied_problem(self, state: _CheckpointState) -> Problem:
        if self._copied is None or self._copied[0] is not state:
            version = self._collections.load_copied_version(state["version"])
            self._copied = state, self._build_problem(version)
        return self._copied[1]

    def _finish_problem(self, problem: Problem, result: Any) -> BaseModel:
        if self._on_solved:
            self._on_solved(problem, result)
        return self._result_schema.model_validate(result)

    def run_step(
        self, state: _CheckpointState | None, tiles: Iterable[Any], context: StepContext
    ) -> BaseModel | Checkpoint:
        if state is not None:
            problem = self._get_copied_problem(state)
            outputs = list(chain.from_iterable(tiles))
            return self._finish_problem(problem, problem.build_result(outputs))
        problem, seconds = self._current_problem, self.workload.seconds
        if self._device.type != "cpu":  # a GPU processes items in batches, so its tiles are larger
            seconds = max(seconds - self.workload.gpu_seconds_saved, seconds / _MAX_GPU_TILE_GROWTH)
        if seconds <= 2 * TILE_SECONDS or len(problem) == 1:
            return self._finish_problem(problem, problem.solve_all(context.progress, self._device))
        version = self._collections.copy_version(self._collection_id)
        problem = self._build_problem(version)
        tile_size = math.ceil(len(problem) * max(TILE_SECONDS / seconds, 1 / MAX_TILE_COUNT)) or 1
        state = {"version": version.to_stored(), "size": tile_size}
        self._copied = state, problem
        return Checkpoint(state, math.ceil(len(problem) / tile_size), (0, 1))

    def run_tile(self, state: _CheckpointState, index: int, progress: Progress | None) -> Any:
        problem, tile_size = self._get_copied_problem(state), state["size"]
        items = range(len(problem))[index * tile_size : (index + 1) * tile_size]
        return problem.compute_outputs(items, progress, self._device)
