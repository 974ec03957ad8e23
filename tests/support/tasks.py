"""Runs operations in the test's own process."""

from slicewise_service.operations.operation import prepare_task
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.settings import Limits
from slicewise_service.tasks.task import ExecutionContext, run_in_process


def prepare_operation(name, request, collections=None, device="cpu", **limits):
    """Return the task that a worker would create for `request`."""
    context = ExecutionContext(Limits(**limits), device, collections)
    return prepare_task(OPERATIONS[name], request, context, check_limits=False).task


def run_operation(name, request, collections=None, **limits):
    return run_in_process(prepare_operation(name, request, collections, **limits)).model_dump()
