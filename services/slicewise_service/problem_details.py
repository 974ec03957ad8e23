"""Errors as RFC 9457 problem details. This is the only table of HTTP statuses for errors.

It is not part of the REST package because a failed job stores its problem in its record, and both
protocols return that problem as `Job.error`.
"""

from collections.abc import Iterable
from http import HTTPStatus

from pydantic import BaseModel, Field

from slicewise_service import errors
from slicewise_service.errors import FieldError, ServiceError

_STATUS_BY_ERROR_TYPE: dict[type[ServiceError], int] = {
    errors.MalformedRequestError: 400,
    errors.AuthenticationError: 401,
    errors.PermissionDeniedError: 403,
    errors.NotFoundError: 404,
    errors.RequestTimeoutError: 408,
    errors.ConflictError: 409,
    errors.LimitExceededError: 413,
    errors.UnsupportedMediaTypeError: 415,
    errors.InvalidArgumentError: 422,
    errors.TooManyJobsError: 429,
    errors.InternalError: 500,
    errors.UnsupportedStorageError: 501,
    errors.UnavailableError: 503,
    errors.InsufficientStorageError: 507,
}
_ERROR_TYPE_BY_STATUS = {status: error_type for error_type, status in _STATUS_BY_ERROR_TYPE.items()}


class Problem(BaseModel):
    """An error, as RFC 9457 problem details."""

    type: str = Field("about:blank", description="Always `about:blank`.")
    title: str = Field(description="The name of the HTTP status.")
    status: int = Field(description="The HTTP status code.")
    detail: str = Field(description="What went wrong, and how to correct it.")
    errors: list[FieldError] = Field([], description="The request fields that caused the error.")


def create_problem(status: int, detail: str, field_errors: Iterable[FieldError] = ()) -> Problem:
    title = HTTPStatus(status).phrase
    return Problem(title=title, status=status, detail=detail, errors=list(field_errors))


def to_problem(error: ServiceError) -> Problem:
    """Describe `error`, with the status of its nearest base class that has one."""
    statuses = filter(None, map(_STATUS_BY_ERROR_TYPE.get, type(error).__mro__))
    return create_problem(next(statuses, 500), str(error), error.field_errors)


def to_error(problem: Problem) -> ServiceError:
    """Recreate the error of a stored problem.

    The result is never a `StorageUnavailableError`: a job's failure is final, not an outage.
    """
    error_type = _ERROR_TYPE_BY_STATUS.get(problem.status, errors.InternalError)
    return error_type(problem.detail, problem.errors)
