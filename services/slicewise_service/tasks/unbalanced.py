"""The task that computes unbalanced distances."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

import numpy as np
from pydantic import BaseModel

from slicewise.core import Progress
from slicewise.sliced import Estimate, SlicedEstimator
from slicewise.unbalanced import UnbalancedSolver
from slicewise_service.cost_model.workload import Workload
from slicewise_service.tasks.task import Checkpoint, StepContext, Task
from slicewise_service.tasks.tiling import MAX_TILE_COUNT, TILE_SECONDS


class _StoredState(TypedDict):
    """The stored format of a checkpoint."""

    edge: float  # the maximum number of rows and of columns in a block


class UnbalancedTask(Task):
    """Solves a pair or a small matrix in one step, and a large one with a tile for each block."""

    def __init__(
        self,
        estimator: SlicedEstimator,
        build_result: Callable[[Estimate], BaseModel],
        workload: Workload,
    ) -> None:
        self._solver, self._build_result = UnbalancedSolver(estimator), build_result
        self.workload = workload
        pair_count = len(estimator.x) * len(estimator.y or estimator.x)
        pairs_per_tile = pair_count * max(TILE_SECONDS / workload.seconds, 1 / MAX_TILE_COUNT)
        is_tiled = pair_count > max(1, 2 * pairs_per_tile)
        self._max_block_size = math.sqrt(pairs_per_tile) if is_tiled else None

    def run_step(
        self, state: _StoredState | None, tiles: Iterable[Any], context: StepContext
    ) -> BaseModel | Checkpoint:
        solver = self._solver
        if state is not None:
            summaries = solver.allocate_summaries()
            for (rows, columns), tile in zip(solver.list_blocks(state["edge"]), tiles, strict=True):
                summaries[np.ix_(rows, columns)] = tile
            return self._build_result(solver.build_estimate(summaries))
        if self._max_block_size is None:
            return self._build_result(solver.run(context.progress))
        tile_count = len(solver.list_blocks(self._max_block_size))
        return Checkpoint(_StoredState(edge=self._max_block_size), tile_count, (0, 1))

    def run_tile(self, state: _StoredState, index: int, progress: Progress | None) -> np.ndarray:
        rows, columns = self._solver.list_blocks(state["edge"])[index]
        return self._solver.solve_block(rows, columns, progress)
