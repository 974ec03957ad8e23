"""The definition of an operation, which every protocol, the CLI and the worker share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from slicewise_service.cost_model.workload import check_workload_limits
from slicewise_service.plots import PlotFunction
from slicewise_service.schemas.resolver import ReferenceResolver
from slicewise_service.tasks.task import ExecutionContext, Task


@dataclass(frozen=True)
class Operation:
    """An operation's schemas, task, cost estimate and plot.

    Attributes:
        name: Its name in jobs, metrics and the CLI.
        summary: One line for the API documentation and the CLI's help.
        request_schema: Validates the request.
        result_schema: Describes the result.
        create_task: Builds the task from a validated request, and raises for unusable input.
            The task's `workload` is the cost estimate.
        examples: Example requests by title. The tests run each one.
        route: The REST path, if it differs from `name`. A segment in braces is a request field.
        has_side_effects: Whether it modifies stored data, so that it must not run twice.
        describe_write: For a write to a collection, maps the request to the collection's id
            (None for a new collection) and the ids of the documents that it adds. The gateway
            uses them to order the job among other writes when it accepts the job.
        frees_storage: Whether it is accepted from a tenant that has reached its quota.
        is_zero_copy: Whether it computes on a memory-mapped dataset without copying it.
        plot: Draws the result. None if the operation has no plot.
    """

    name: str
    summary: str
    request_schema: type[BaseModel]
    result_schema: type[BaseModel]
    create_task: Callable[[Any, ExecutionContext], Task]
    examples: Mapping[str, Mapping[str, Any]]
    route: str | None = None
    has_side_effects: bool = False
    describe_write: Callable[[Any], tuple[str | None, list[str]]] | None = None
    frees_storage: bool = False
    is_zero_copy: bool = False
    plot: PlotFunction | None = None


class PreparedTask(NamedTuple):
    request: BaseModel
    task: Task


def prepare_task(
    operation: Operation,
    payload: Any,
    context: ExecutionContext,
    resolver: ReferenceResolver | None = None,
    *,
    check_limits: bool = True,
) -> PreparedTask:
    """Validate a request, create its task, and check the task's cost estimate.

    Args:
        operation: The operation to run.
        payload: The decoded request.
        context: The limits, device and collections of the task.
        resolver: Loads the datasets, models and collections that `payload` refers to. None for
            a job's stored input that holds a copy of them.
        check_limits: Whether to reject an estimate that exceeds `context.limits`. A worker
            passes False for a job that the gateway has checked.

    Raises:
        ValidationError: If `payload` does not match the request schema.
        InputError: If the request matches the schema but cannot be computed.
        LimitExceededError: If the request exceeds a limit.
    """
    request = operation.request_schema.model_validate(payload, context=resolver)
    del payload  # decoded JSON can be several times larger than the validated arrays
    task = operation.create_task(request, context)
    if check_limits:
        zero_copy_bytes = resolver.zero_copy_bytes if resolver else 0
        check_workload_limits(task.workload, context.limits, zero_copy_bytes)
    return PreparedTask(request, task)
