"""Random messages generated from the protobuf descriptors, some with a corrupted byte."""

import math
import os
from random import Random

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from slicewise_api.rpc.operations import SERVICE
from tests.support.messages import expect_rpc_error, unpack_array

CALL_COUNT = int(os.environ.get("FUZZ_CALLS", 25))
STRINGS = [
    "",
    "x",
    "float32",
    "int64",
    "sphere",
    "spd",
    "poincare",
    "uniform",
    "exact",
    "max",
    "\n<",
]
SCALARS = {
    FieldDescriptor.CPPTYPE_DOUBLE: [0, 1, 2, 0.5, -1, 1e300, 1e-320, math.inf, math.nan],
    FieldDescriptor.CPPTYPE_INT32: [0, 1, 2, 3, -1, 2**31 - 1],
    FieldDescriptor.CPPTYPE_INT64: [0, 1, 2, 3, -1, 2**63 - 1],
    FieldDescriptor.CPPTYPE_UINT64: [0, 1, 2, 2**64 - 1],
    FieldDescriptor.CPPTYPE_BOOL: [False, True],
    FieldDescriptor.CPPTYPE_STRING: STRINGS,
}
VALID_ARRAYS = [
    {"values": [0, 1, 3]},
    {"values": [0.1, 0.2, 0.3, 0.1, 0, 0.5], "shape": [3, 2]},
    {"values": [1e300, 0, -1e300, 1, 0, 1e299], "shape": [3, 2]},
]
DATA_FIELDS = {"x", "y", "points", "measures", "source", "target", "initial", "functional"}
CLIENT_ERROR_CODES = {"INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"}


def generate_fields(random, descriptor, depth=0):
    """Data fields are usually present and valid, so that many calls pass validation."""
    if descriptor.name == "Array" and random.random() < 0.9:
        return random.choices(VALID_ARRAYS, [2, 5, 1])[0]

    def generate_value(field):
        if field.message_type:
            return generate_fields(random, field.message_type, depth + 1)
        if field.type == field.TYPE_BYTES:
            return random.randbytes(random.choice([0, 4, 8]))
        return random.choice(SCALARS[field.cpp_type])

    fields = {}
    for field in descriptor.fields if depth < 5 else ():
        if random.random() < (0.95 if field.name in DATA_FIELDS else 0.8 / len(descriptor.fields)):
            if field.message_type and field.message_type.GetOptions().map_entry:
                fields[field.name] = {
                    "x": generate_value(field.message_type.fields_by_name["value"])
                }
            elif field.is_repeated:
                fields[field.name] = [generate_value(field) for _ in range(random.randint(1, 3))]
            else:
                fields[field.name] = generate_value(field)
    return fields


def iterate_numbers(message):
    for field, value in message.ListFields():
        if field.message_type and field.message_type.GetOptions().map_entry:
            values = list(value.values())
        else:
            values = value if field.is_repeated else [value]
        for item in values:
            if isinstance(item, float):
                yield item
            elif field.message_type and field.message_type.name == "Array" and item.dtype:
                yield from unpack_array(item).ravel()
            elif hasattr(item, "ListFields"):
                yield from iterate_numbers(item)


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_random_message_gives_reply_without_nan_or_client_error(service, method):
    call = service.channel.stream_stream(f"/{SERVICE.full_name}/{method.name}")
    random, fields = Random(method.name), method.input_type.fields_by_name
    for _ in range(CALL_COUNT):
        wait = {"wait_seconds": 0.3} if "wait_seconds" in fields else {}
        request = GetMessageClass(method.input_type)(
            **generate_fields(random, method.input_type) | wait
        )
        data = bytearray(request.SerializeToString())
        if data and random.random() < 0.15:
            data[random.randrange(len(data))] = random.randrange(256)
        try:
            stream = call(iter([bytes(data)]), timeout=60)
            replies = [next(stream)] if method.name == "WatchEvents" else list(stream)
        except grpc.RpcError as error:
            assert error.code().name in CLIENT_ERROR_CODES, (request, error.details())  # noqa: PT017
            continue
        for reply in map(GetMessageClass(method.output_type).FromString, replies):
            assert not np.isnan(list(iterate_numbers(reply))).any(), request
            if hasattr(reply, "result") and reply.HasField("job"):
                service.http.delete(f"/v1/jobs/{reply.job.id}")
    assert not service.read_events("request failed")


def test_call_without_message_is_rejected(service):
    with expect_rpc_error("INVALID_ARGUMENT", "request", "missing"):
        service.channel.stream_unary(f"/{SERVICE.full_name}/Distance")(iter([]))
