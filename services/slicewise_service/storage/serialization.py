"""The blob format: JSON that contains arrays, stored as a safetensors file.

In format 1, each array is a tensor, and the JSON is in the file's metadata, with {"$array": name}
in place of each array. safetensors limits the size of metadata, so format 2 stores longer JSON of
format 1 as one more tensor.

The safetensors package can neither write a stream nor read a range of bytes. Its layout is the
length of a JSON header in 8 bytes, the header, and then the bytes of each tensor.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np
import orjson

from slicewise_service.storage.lazy_array import LazyArray, iterate_bytes
from slicewise_service.storage.migrations import build_format_error

#: Returns `length` bytes from `offset`, as a writable array.
type ReadRange = Callable[[int, int], np.ndarray]
#: Whether to read each array, to replace it by None, or to make it a `LazyArray` if it is large.
type ArrayMode = Literal["load", "skip", "lazy"]

_LATEST_FORMAT = 2
_MAX_METADATA_BYTES = 32 << 20
_JSON_TENSOR_NAME = "json"
_LENGTH_PREFIX_BYTES = 8
_MIN_LAZY_BYTES = 64 << 10
# In the order in which safetensors stores tensors, which aligns every value.
_DTYPES = {
    name: np.dtype(f"<{code}")
    for name, code in [
        *[("U64", "u8"), ("I64", "i8"), ("F64", "f8"), ("F32", "f4"), ("U32", "u4"), ("I32", "i4")],
        *[("F16", "f2"), ("U16", "u2"), ("I16", "i2"), ("I8", "i1"), ("U8", "u1"), ("BOOL", "b1")],
    ]
}
_RANK_AND_NAME = {dtype: (rank, name) for rank, (name, dtype) in enumerate(_DTYPES.items())}


class BlobStream:
    """The serialized form of `content`, as chunks that can be iterated any number of times."""

    def __init__(self, content: Any) -> None:
        tensors: dict[str, np.ndarray | LazyArray] = {}

        def extract_array(array: Any) -> dict[str, str]:
            name = str(len(tensors))
            tensors[name] = array if isinstance(array, LazyArray) else np.asarray(array)
            return {"$array": name}

        text = orjson.dumps({"format": 1, "content": content}, default=extract_array)
        if len(text) > _MAX_METADATA_BYTES:
            tensors[_JSON_TENSOR_NAME] = np.frombuffer(text, np.uint8)
            text = orjson.dumps({"format": 2})
        types = {name: _RANK_AND_NAME[t.dtype.newbyteorder("<")] for name, t in tensors.items()}
        header: dict[str, Any] = {"__metadata__": {"slicewise": text.decode()}}
        self._tensors, offset = [], 0
        for name in sorted(tensors, key=lambda name: (types[name], name)):
            self._tensors.append(tensor := tensors[name])
            offsets = [offset, offset := offset + tensor.nbytes]
            header[name] = {"dtype": types[name][1], "shape": tensor.shape, "data_offsets": offsets}
        encoded = orjson.dumps(header)
        encoded += b" " * (-len(encoded) % 8)
        self._header = len(encoded).to_bytes(_LENGTH_PREFIX_BYTES, "little") + encoded
        self._byte_count = len(self._header) + offset

    def __len__(self) -> int:
        return self._byte_count

    def __iter__(self) -> Iterator[bytes | memoryview]:
        yield self._header
        for tensor in self._tensors:
            yield from iterate_bytes(tensor)


def serialize_blob(content: Any) -> bytes:
    return b"".join(BlobStream(content))


def compute_digest(content: Any) -> str:
    """Return the SHA-256 of the serialized content, in hexadecimal."""
    digest = hashlib.sha256()
    for chunk in BlobStream(content):
        digest.update(chunk)
    return digest.hexdigest()


def read_from_buffer(buffer: Any) -> ReadRange:
    """Arrays that are read through the result are views of `buffer`, which must be writable."""
    data = np.frombuffer(buffer, np.uint8)
    return lambda offset, length: data[offset : offset + length]


def deserialize_blob(key: str, read_range: ReadRange, arrays: ArrayMode) -> Any:
    header_length = int.from_bytes(read_range(0, _LENGTH_PREFIX_BYTES).data, "little")
    header = orjson.loads(read_range(_LENGTH_PREFIX_BYTES, header_length).data)

    def read_tensor(name: str, *, may_be_lazy: bool = False) -> np.ndarray | LazyArray:
        dtype, shape = _DTYPES[header[name]["dtype"]], tuple(header[name]["shape"])
        offset = _LENGTH_PREFIX_BYTES + header_length + header[name]["data_offsets"][0]
        byte_count = math.prod(shape) * dtype.itemsize
        if not may_be_lazy or byte_count < _MIN_LAZY_BYTES:
            return read_range(offset, byte_count).view(dtype).reshape(shape)
        row_bytes = byte_count // shape[0]

        def read_rows(start: int, stop: int) -> np.ndarray:
            data = read_range(offset + start * row_bytes, (stop - start) * row_bytes)
            return data.view(dtype).reshape(stop - start, *shape[1:])

        return LazyArray(dtype, shape, read_rows)

    stored = orjson.loads(header["__metadata__"]["slicewise"])
    if stored["format"] == 2:
        stored = orjson.loads(np.asarray(read_tensor(_JSON_TENSOR_NAME)).data)
    if stored["format"] != 1:
        raise build_format_error(stored["format"], _LATEST_FORMAT, key)
    if arrays == "skip":
        return _restore_arrays(stored["content"], lambda _: None)
    return _restore_arrays(stored["content"], partial(read_tensor, may_be_lazy=arrays == "lazy"))


def _restore_arrays(value: Any, read_tensor: Callable[[str], Any]) -> Any:
    if isinstance(value, list):
        return [_restore_arrays(item, read_tensor) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return read_tensor(value["$array"])
    return {name: _restore_arrays(item, read_tensor) for name, item in value.items()}
