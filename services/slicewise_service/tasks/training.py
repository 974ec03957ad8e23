"""The task that trains a model in one step. `IterativeTask` trains one in several steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field

from slicewise.core import Progress
from slicewise_service.cost_model.workload import Workload
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.tasks.task import StepContext, Task

ModelId = Annotated[str, Field(description="The id of the stored model.")]


@dataclass(frozen=True)
class SingleStepTrainingTask(Task):
    """It must run as a job, because only a job can store a model exactly once."""

    workload: Workload
    solve: Callable[[Progress | None], Any]
    #: Receives the fields of the result of `solve` as keyword arguments.
    build_response: Callable[..., BaseModel]

    def run_step(self, state: Any, tiles: Iterable[Any], context: StepContext) -> BaseModel:
        result = self.solve(context.progress)
        return self.build_response(**to_serializable(result, context.save_model))
