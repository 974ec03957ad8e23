"""Serializes a message in chunks, without loading the lazy arrays that it contains."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message_factory import GetMessageClass
from google.protobuf.wrappers_pb2 import UInt64Value

from slicewise_service.storage.lazy_array import LazyArray, count_lazy_bytes, iterate_bytes

type Fragment = bytes | LazyArray

MAX_REPLY_BYTES = 256 << 20  # gRPC holds a message in memory until the caller has read it
_CHUNK_BYTES = 1 << 20
_LENGTH_DELIMITED = 2  # protobuf's wire type of bytes and of messages


def split_message(fields: dict[str, Any], descriptor: Any) -> list[Fragment]:
    """Serialize the output of `to_message_fields`, as fragments that form the message."""
    lazy_fields = {name: value for name, value in fields.items() if count_lazy_bytes(value)}
    other_fields = {name: value for name, value in fields.items() if name not in lazy_fields}
    fragments: list[Fragment] = [GetMessageClass(descriptor)(**other_fields).SerializeToString()]
    for name, value in lazy_fields.items():
        field = descriptor.fields_by_name[name]
        if field.is_repeated and isinstance(value, dict):  # a map is a list of entries
            value = [{"key": key, "value": item} for key, item in value.items()]
        for item in value if field.is_repeated else [value]:
            content = split_message(item, field.message_type) if field.message_type else [item]
            tag = _encode_varint(field.number << 3 | _LENGTH_DELIMITED)
            fragments += [tag + _encode_varint(count_bytes(content)), *content]
    return fragments


def _encode_varint(number: int) -> bytes:
    """A wrapper message is a one-byte tag and then its varint, or is empty for 0."""
    return UInt64Value(value=number).SerializeToString()[1:] or b"\0"


def count_bytes(fragments: list[Fragment]) -> int:
    return sum(
        len(fragment) if isinstance(fragment, bytes) else fragment.nbytes for fragment in fragments
    )


def iterate_chunks(fragments: list[Fragment]) -> Iterator[bytes]:
    for fragment in fragments:
        for data in (
            [memoryview(fragment)] if isinstance(fragment, bytes) else iterate_bytes(fragment)
        ):
            for offset in range(0, len(data), _CHUNK_BYTES):
                yield bytes(data[offset : offset + _CHUNK_BYTES])
