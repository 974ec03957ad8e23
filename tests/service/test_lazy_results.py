"""Each encoder gives the same output for lazy arrays as for loaded ones, in every operation."""

import asyncio

import numpy as np
import pytest
from fastapi.responses import StreamingResponse

from slicewise.v1.service_pb2 import Result
from slicewise_api import tables
from slicewise_api.rest.json_encoding import build_result_response
from slicewise_api.rpc.converters import to_message_fields
from slicewise_api.rpc.streaming import iterate_chunks, split_message
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.storage import lazy_array, serialization
from slicewise_service.tasks.task import StepContext, run_in_process
from tests.support.tasks import prepare_operation


async def read_body(response):
    if isinstance(response, StreamingResponse):
        return b"".join([chunk async for chunk in response.body_iterator])
    return response.body


def encode_result(name, result):
    fields = to_message_fields({name.replace("-", "_"): result}, Result.DESCRIPTOR)
    table = tables.build_export_table(result)
    return [
        *(asyncio.run(read_body(build_result_response(result, e))) for e in ("lists", "base64")),
        Result.FromString(b"".join(iterate_chunks(split_message(fields, Result.DESCRIPTOR)))),
        "".join(table.iterate_csv()),
        table.get_rows(0, 3, 4),
        np.asarray(table.get_array()).tobytes(),
        tables.extract_scalars(result),
    ]


@pytest.mark.parametrize(
    "name",
    [name for name, item in OPERATIONS.items() if item.examples and not item.has_side_effects],
)
def test_lazy_result_is_encoded_like_a_loaded_one(monkeypatch, name):
    monkeypatch.setattr(serialization, "_MIN_LAZY_BYTES", 9)  # more than a scalar
    monkeypatch.setattr(lazy_array, "_BLOCK_BYTES", 200)
    for example in OPERATIONS[name].examples.values():
        context = StepContext(save_model=lambda _: "id")
        result = run_in_process(prepare_operation(name, example), context).model_dump()
        read_range = serialization.read_from_buffer(bytearray(serialization.serialize_blob(result)))
        loaded, lazy = (serialization.deserialize_blob("", read_range, m) for m in ("load", "lazy"))
        assert encode_result(name, lazy) == encode_result(name, loaded)
