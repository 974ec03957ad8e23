"""The task of an iterative solver, which stores a checkpoint after about each second of steps."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, Field

from slicewise import DivergenceError
from slicewise.optim import IterativeSolver, SolverRun
from slicewise_service.cost_model.workload import Workload
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.tasks.task import Checkpoint, StepContext, Task

WORK_ITEM_SECONDS = 1.0
#: Extends a work item with a large state, so that checkpoints stay a small fraction of the time.
_SECONDS_PER_STATE_BYTE = 1e-7
_MAX_SNAPSHOT_BYTES = 32 << 20  # in one work item
# The keys of a checkpoint, which are a stored format.
_SOLVER_STATE_KEY, _VALUES_KEY = "now", "values"


class Snapshot(BaseModel):
    """The measure after one step. It contains only the data that changes: points or weights."""

    step: int = Field(description="The number of the step, where 0 is the initial measure.")
    value: float = Field(description="The value of the objective after that step.")
    points: ResultArray | None = Field(description="Shape (n, d). Null if the points are fixed.")
    weights: ResultArray | None = Field(description="Shape (n,). Null if the weights are fixed.")


class MeasureResult(BaseModel):
    """The result fields of the operations that optimize a measure."""

    points: ResultArray = Field(description="The points of the final measure, of shape (n, d).")
    weights: ResultArray = Field(description="The weights of those points, of shape (n,).")
    values: ResultArray = Field(
        description="The objective at the start and after each step, of shape (steps + 1,)."
    )
    names: list[str] | None = Field(description="The input's column names, if it had any.")


class IterativeTask(Task):
    """Work items end at times that depend on the clock.

    The result does not depend on those times, because a checkpoint stores the state exactly.
    """

    def __init__(
        self,
        solver: IterativeSolver[Any, Any],
        workload: Workload,
        device: str,
        build_response: Callable[..., BaseModel],
        column_names: list[str] | None = None,
    ) -> None:
        """`build_response` receives the fields of the solver's result as keyword arguments.

        A model in that result is stored with `column_names`, so that later tables can be aligned
        with the training table, and is replaced by its id.
        """
        self._solver, self.workload, self._device = solver, workload, device
        self._build_response, self._column_names = build_response, column_names

    def run_step(
        self, state: Any, tiles: Iterable[Any], context: StepContext
    ) -> BaseModel | Checkpoint:
        solver, start_time = self._solver, time.monotonic()
        if state:
            initial_state = solver.state_type.from_checkpoint(
                state[_SOLVER_STATE_KEY], self._device
            )
            previous_values, seconds = state[_VALUES_KEY], WORK_ITEM_SECONDS
        else:  # the first work item is short, so that a snapshot is available early
            initial_state, previous_values, seconds = None, np.empty(0), WORK_ITEM_SECONDS / 5
        new_values, snapshots, snapshot_bytes = [], [], 0
        reports = solver.iterate_reports(initial_state, len(previous_values), context.progress)
        try:
            for step, solver_state, reported_values in reports:
                new_values += reported_values
                context.report_value(new_values[-1])
                if solver.is_snapshot_step(step):
                    snapshots.append(to_serializable(solver.create_snapshot(solver_state, step)))
                    snapshot_bytes += sum(getattr(v, "nbytes", 0) for v in snapshots[-1].values())
                deadline = start_time + seconds + _SECONDS_PER_STATE_BYTE * solver_state.nbytes
                if snapshot_bytes > _MAX_SNAPSHOT_BYTES or time.monotonic() > deadline:
                    break
        except DivergenceError:
            if snapshots:  # they help to diagnose the divergence
                values = np.append(previous_values, new_values)[: snapshots[-1]["step"] + 1]
                context.snapshots.publish_snapshots(snapshots, snapshots[-1], values)
            raise
        values = np.append(previous_values, new_values)
        latest_snapshot = to_serializable(solver.create_snapshot(solver_state, step))
        context.snapshots.publish_snapshots(snapshots, latest_snapshot, values)
        if step == solver.steps:
            return self._finish_run(SolverRun(solver_state, torch.from_numpy(values), []), context)
        checkpoint = {_SOLVER_STATE_KEY: solver_state.to_checkpoint(), _VALUES_KEY: values}
        fraction = step / (solver.steps + 1)
        return Checkpoint(checkpoint, 0, (fraction, fraction))

    def _finish_run(self, run: SolverRun[Any], context: StepContext) -> BaseModel:
        def save_model(model_dict: dict[str, Any]) -> str:
            assert context.save_model
            return context.save_model(model_dict | {"names": self._column_names})

        fields = to_serializable(self._solver.build_result(run), save_model)
        if self._solver.snapshot_every:  # they are stored apart from the checkpoints
            fields["snapshots"] = context.snapshots.read_saved_snapshots()
        return self._build_response(**fields)
