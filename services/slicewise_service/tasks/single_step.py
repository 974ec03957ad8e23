"""A task that computes its result in one step, without checkpoints."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from slicewise.core import Progress
from slicewise_service.cost_model.workload import Workload
from slicewise_service.tasks.task import StepContext, Task


@dataclass(frozen=True)
class SingleStepTask(Task):
    workload: Workload
    compute_result: Callable[[Progress | None], BaseModel]

    def run_step(self, state: Any, tiles: Iterable[Any], context: StepContext) -> BaseModel:
        return self.compute_result(context.progress)
