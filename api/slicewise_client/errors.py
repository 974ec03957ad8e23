"""The exceptions that the client raises."""

from collections.abc import Mapping
from typing import Any

_INPUT_ERROR_STATUSES = (400, 413, 415, 422)


class SlicewiseError(Exception):
    """The base class of the client's errors. Its message is the server's.

    Args:
        detail: The error message.
        status: The HTTP status.
        errors: The message for each invalid field.

    Attributes:
        status: The HTTP status, or None if the server did not respond.
        errors: The message for each invalid field, keyed by the field's path.
        job: The ID of the affected job, if there is one. Pass it to `wait` to resume waiting.

    Examples:
        >>> try:
        ...     client.job("unknown")
        ... except SlicewiseError as error:
        ...     print(error.status)
        404
    """

    def __init__(
        self, detail: str, status: int | None = None, errors: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(detail)
        self.status, self.errors = status, dict(errors or {})
        self.job: str | None = None


class InputError(SlicewiseError, ValueError):
    """The request is invalid, or exceeds one of the service's limits.

    Examples:
        >>> try:
        ...     client.distance([0], [1], p=0.5)
        ... except InputError as error:
        ...     print(error.status, list(error.errors))
        422 ['p']
    """


class JobError(SlicewiseError):
    """The job was cancelled, or failed for a reason other than invalid input.

    Examples:
        >>> terms = [{"kind": "interaction"}]
        >>> job = client.submit("flow", initial=[0, 1], functional=terms, steps=1_000_000)
        >>> try:
        ...     client.wait(client.cancel(job))
        ... except JobError as error:
        ...     print(error.job == job.id)
        True
    """


class UnreachableError(SlicewiseError, ConnectionError):
    """The service did not respond within the retry timeout.

    If `job` is set, that job continues on the service, and `wait` resumes waiting for it.

    Examples:
        >>> try:
        ...     result = client.distance([0], [2])
        ... except UnreachableError as error:
        ...     pending_job_id = error.job
    """


def build_error(
    problem: Mapping[str, Any], default_type: type[SlicewiseError] = SlicewiseError
) -> SlicewiseError:
    """Convert an RFC 9457 problem to an `InputError`, or otherwise to a `default_type`."""
    error_type = InputError if problem["status"] in _INPUT_ERROR_STATUSES else default_type
    field_errors = {error["field"]: error["message"] for error in problem.get("errors", ())}
    return error_type(problem["detail"], problem["status"], field_errors)
