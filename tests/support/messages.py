"""Builds and checks gRPC messages, independently of the server's converters."""

from contextlib import contextmanager

import grpc
import numpy as np
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status


def pack_array(array):
    array = np.asarray(array)
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()}


def unpack_array(message):
    return np.frombuffer(message.data, message.dtype).reshape(message.shape)


def get_error_detail(error, detail_type):
    message = detail_type()
    assert any(packed.Unpack(message) for packed in rpc_status.from_call(error).details)
    return message


@contextmanager
def expect_rpc_error(code, field=None, message=""):
    with pytest.raises(grpc.RpcError) as exception_info:
        yield exception_info
    error = exception_info.value
    assert (error.code().name, message in error.details()) == (code, True), error.details()
    if field is not None:
        violation = get_error_detail(error, error_details_pb2.BadRequest).field_violations[0]
        assert (violation.field, message in violation.description) == (field, True)
