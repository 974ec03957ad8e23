"""Maps service errors to gRPC statuses."""

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from slicewise_service import errors
from slicewise_service.jobs.lifecycle import IDEMPOTENCY_KEY_FIELD

_CODE_BY_ERROR_TYPE: dict[type, grpc.StatusCode] = {
    errors.MalformedRequestError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.InvalidArgumentError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.AuthenticationError: grpc.StatusCode.UNAUTHENTICATED,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.RequestTimeoutError: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.ConflictError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.LimitExceededError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.TooManyJobsError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.InsufficientStorageError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.ServiceError: grpc.StatusCode.INTERNAL,
}


def to_grpc_status(error: errors.ServiceError) -> grpc.Status:
    """Describe `error`, with the code of its nearest base class that has one."""
    code = next(filter(None, map(_CODE_BY_ERROR_TYPE.get, type(error).__mro__)))
    status = status_pb2.Status(code=code.value[0], message=_format_text(str(error), 600))
    if error.field_errors:
        violations = [
            {"field": _format_text(item.field, 80), "description": _format_text(item.message, 300)}
            for item in error.field_errors
        ]
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=violations))
    if seconds := error.retry_after_seconds:
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": seconds}))
    return rpc_status.to_status(status)


def _format_text(text: str, max_bytes: int) -> str:
    """Use gRPC's field name, and truncate: a client drops a status whose trailers exceed 8 KiB."""
    text = text.replace(IDEMPOTENCY_KEY_FIELD, "idempotency_key")
    return text.encode()[:max_bytes].decode(errors="ignore")
