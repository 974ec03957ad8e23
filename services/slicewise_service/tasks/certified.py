"""The tasks of certified transport: checkpointed phases for one pair, and tiles for many."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from slicewise.core import Progress
from slicewise.distances import CertifiedEstimator
from slicewise.exact import CertifiedPair, CertifiedState
from slicewise.sliced import Estimate
from slicewise_service.cost_model.workload import Workload
from slicewise_service.tasks import tiling
from slicewise_service.tasks.iterative import WORK_ITEM_SECONDS
from slicewise_service.tasks.task import Checkpoint, StepContext, Task

_MIN_WORK_TO_SETUP_RATIO = 8  # every work item merges and orders the points again


@dataclass(frozen=True)
class CertifiedPairTask(Task):
    """Reports the gap as the job's value. The result does not depend on where work items end."""

    workload: Workload
    estimator: CertifiedEstimator
    build_result: Callable[[CertifiedPair, CertifiedState, Progress | None], BaseModel]

    def run_step(
        self, state: dict[str, Any] | None, tiles: Iterable[Any], context: StepContext
    ) -> BaseModel | Checkpoint:
        start_time, pair = time.monotonic(), self.estimator.create_pair()
        setup_seconds = time.monotonic() - start_time
        deadline = start_time + max(WORK_ITEM_SECONDS, _MIN_WORK_TO_SETUP_RATIO * setup_seconds)
        current = CertifiedState(**state) if state else None
        while True:
            current = pair.compute_state(current, context.progress)
            context.report_value(pair.get_gap(current))
            if pair.is_finished(current):
                return self.build_result(pair, current, context.progress)
            if time.monotonic() > deadline:
                return Checkpoint(vars(current), 0, (pair.get_fraction(current),) * 2)


@dataclass(frozen=True)
class CertifiedMatrixTask(Task):
    workload: Workload
    estimator: CertifiedEstimator
    build_result: Callable[[Estimate], BaseModel]

    def run_step(
        self, state: dict[str, int] | None, tiles: Iterable[Any], context: StepContext
    ) -> BaseModel | Checkpoint:
        if state is not None:
            results = [(torch.tensor(tile[0]), np.array(tile[1])) for tile in tiles]
            return self.build_result(self.estimator.build_estimate(results))
        pair_count = len(self.estimator.pair_indices)
        tile_count = min(
            int(self.workload.seconds / tiling.TILE_SECONDS), pair_count, tiling.MAX_TILE_COUNT
        )
        if tile_count < 2:
            return self.build_result(self.estimator.run(context.progress))
        size = math.ceil(pair_count / tile_count)
        return Checkpoint({"pairs_per_tile": size}, math.ceil(pair_count / size), (0, 1))

    def run_tile(self, state: dict[str, int], index: int, progress: Progress | None) -> np.ndarray:
        size, indices = state["pairs_per_tile"], range(len(self.estimator.pair_indices))
        distances, bounds = self.estimator.solve_pairs(indices[index * size :][:size], progress)
        return np.stack([distances.numpy(force=True), bounds])
