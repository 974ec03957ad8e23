"""Encodes a result as JSON. Lazy arrays are streamed, so an unread download costs little."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import orjson
import pybase64
from fastapi import Response
from fastapi.responses import StreamingResponse

from slicewise_service.storage.lazy_array import LazyArray, iterate_blocks, iterate_bytes

ArrayEncoding = Literal["lists", "base64"]

_PLACEHOLDER = b"\0"  # JSON always escapes this byte
_VALUES_PER_CHUNK = 1 << 16


def build_result_response(result: Any, encoding: ArrayEncoding) -> Response:
    lazy_arrays: list[LazyArray] = []

    def encode_array(array: np.ndarray | LazyArray) -> Any:
        data: Any
        if isinstance(array, LazyArray):
            lazy_arrays.append(array)
            data = orjson.Fragment(_PLACEHOLDER)
        elif encoding == "base64":
            data = pybase64.b64encode_as_string(b"".join(iterate_bytes(array)))
        else:
            data = np.ascontiguousarray(array)
        if encoding == "lists":
            return data
        return {"dtype": array.dtype.name, "shape": array.shape, "data": data}

    options = orjson.OPT_SERIALIZE_NUMPY if encoding == "lists" else None
    text = orjson.dumps(result, encode_array, options)
    if not lazy_arrays:
        return Response(text, media_type="application/json")

    def iterate_chunks() -> Iterator[bytes]:
        *heads, tail = text.split(_PLACEHOLDER)
        for head, array in zip(heads, lazy_arrays, strict=True):
            yield head
            yield from _iterate_lists(array) if encoding == "lists" else _iterate_base64(array)
        yield tail

    return StreamingResponse(iterate_chunks(), media_type="application/json")


def _iterate_lists(array: LazyArray) -> Iterator[bytes]:
    separator = b"["
    for block in iterate_blocks(array):
        row_count = max(1, _VALUES_PER_CHUNK * len(block) // block.size)
        for start in range(0, len(block), row_count):
            text = orjson.dumps(block[start : start + row_count], None, orjson.OPT_SERIALIZE_NUMPY)
            yield separator + text[1:-1]
            separator = b","
    yield b"]"


def _iterate_base64(array: LazyArray) -> Iterator[bytes]:
    """Only a multiple of three bytes encodes without padding, so the rest is carried over."""
    yield b'"'
    remainder = b""
    for chunk in iterate_bytes(array):
        data = memoryview(remainder + chunk)
        end = len(data) - len(data) % 3
        yield pybase64.b64encode(data[:end])
        remainder = bytes(data[end:])
    yield pybase64.b64encode(remainder) + b'"'
