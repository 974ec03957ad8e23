"""Typed errors of the service. Each protocol maps them to its own statuses."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Self

import structlog
from pydantic import BaseModel, ValidationError

from slicewise import InputError

_MAX_FIELD_ERRORS = 10

log = structlog.get_logger()


class FieldError(BaseModel):
    field: str
    message: str


class ServiceError(Exception):
    """Base class of the errors whose message is safe to return to the caller."""

    #: How long a caller should wait before it retries. None if a retry is not expected to help.
    retry_after_seconds: int | None = None

    def __init__(self, detail: str, field_errors: Iterable[FieldError] = ()) -> None:
        super().__init__(detail)
        self.field_errors = list(field_errors)

    @classmethod
    def for_field(cls, field: str, reason: str) -> Self:
        """Create an error about one request field, with the message "<field> <reason>"."""
        message = f"{field} {reason}"
        return cls(message, [FieldError(field=field, message=message)])


class MalformedRequestError(ServiceError):
    """The request cannot be parsed."""


class InvalidArgumentError(ServiceError):
    """The request can be parsed, but a field has an invalid value."""


class UnsupportedMediaTypeError(ServiceError):
    """The request body has an unsupported encoding."""


class AuthenticationError(ServiceError):
    """The API key is missing or invalid."""


class PermissionDeniedError(ServiceError):
    """The request comes from a host or origin that may not call the service."""


class NotFoundError(ServiceError):
    """The resource does not exist, or belongs to another tenant."""


class ConflictError(ServiceError):
    """The resource's current state does not allow the request."""


class RequestTimeoutError(ServiceError):
    """The client sends the request body too slowly."""


class LimitExceededError(ServiceError):
    """The request exceeds one of the configured `Limits`."""


class TooManyJobsError(ServiceError):
    """The tenant has `max_open_jobs` unfinished jobs."""

    retry_after_seconds = 5


class InternalError(ServiceError):
    """The service failed for a reason that the caller cannot correct."""


class UnsupportedStorageError(ServiceError):
    """The configured storage lacks a required feature."""


class InsufficientStorageError(ServiceError):
    """Storage cannot be written, usually because the disk is full."""


class UnavailableError(ServiceError):
    """The service is temporarily overloaded or shutting down."""

    retry_after_seconds: int | None = 2


class StorageUnavailableError(UnavailableError):
    """The job store or blob store is temporarily unavailable. Workers retry until it recovers."""


class StorageRejectedError(StorageUnavailableError):
    """The store responds, but refuses the request. A retry helps only after a reconfiguration."""


class JobStoreFullError(InsufficientStorageError, StorageUnavailableError):
    """The job store's disk is full. Callers see insufficient storage, and workers retry."""

    retry_after_seconds = None


def to_service_error(error: BaseException) -> ServiceError | None:
    """Convert an expected exception. Return None for any other, whose text must stay private."""
    if isinstance(error, ServiceError):
        return error
    if isinstance(error, InputError):
        return InvalidArgumentError.for_field(error.field, error.cause)
    if isinstance(error, ValidationError):
        return merge_validation_errors(error.errors(include_url=False, include_input=False))
    if isinstance(error, MemoryError):
        return UnavailableError("the server ran out of memory; send a smaller request")
    return None


def to_public_error(error: Exception) -> ServiceError:
    """Return the error to send to the caller. An unexpected exception is logged and hidden."""
    if service_error := to_service_error(error):
        return service_error
    log.error("request failed", exc_info=error)
    return InternalError("internal error; see the server's log for details")


def merge_validation_errors(details: Iterable[Mapping[str, Any]]) -> InvalidArgumentError:
    """Combine the first entries of pydantic's error list into one error."""
    field_errors = list(map(_to_field_error, islice(details, _MAX_FIELD_ERRORS)))
    return InvalidArgumentError("; ".join(error.message for error in field_errors), field_errors)


def _to_field_error(detail: Mapping[str, Any]) -> FieldError:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in detail["loc"])
    original_error = detail.get("ctx", {}).get("error")
    if isinstance(original_error, InputError):
        path, reason = path + original_error.field, original_error.cause
    elif detail["type"] == "missing":
        reason = "is required"
    elif detail["type"] in ("model_type", "model_attributes_type"):
        reason = "should be an object"
    else:
        reason = detail["msg"].removeprefix("Input ").removeprefix("String ")
    field = path.removeprefix(".") or "body"
    return FieldError(field=field, message=f"{field} {reason}")
