"""Decodes a JSON body. A large one is decoded in segments, so that other requests keep running.

The parser holds the GIL until it returns, and so does the conversion or deallocation of millions of
Python floats. Each segment is therefore short, and its numbers become an array immediately.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pydantic_core

from slicewise.validation import convert_number_lists
from slicewise_service.errors import MalformedRequestError

type _Body = bytes | bytearray

_MAX_UNSEGMENTED_BYTES = 2 << 20
_SEGMENT_BYTES = 128 << 10
_MAX_DEPTH = 32  # of containers that are each longer than a segment
_MAX_INTEGER_LIST_LENGTH = 1_000_000  # a list of ids or labels must stay a list of integers
_UTF8_BOM = b"\xef\xbb\xbf"
_IS_STRUCTURAL = bytes(byte in b'"[]{},' for byte in range(256))
_DEPTH_CHANGES = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_SPACE = re.compile(rb"[ \t\r\n]{0,65536}")
_SCALAR = re.compile(rb"[^,\]} \t\r\n]{0,65536}")
_STRING_CONTENT = re.compile(rb'(?:[^"\\]{1,256}+|\\.){0,4096}+', re.DOTALL)


def decode_json(body: _Body) -> Any:
    """Return the body's value, in which a large rectangular list of numbers may be an array."""
    start = len(_UTF8_BOM) * body.startswith(_UTF8_BOM)
    try:
        if len(body) <= _MAX_UNSEGMENTED_BYTES:
            return _parse_text(body[start:] if start else body)
        value, end = _decode_value(body, start, 0)
        if (end := _skip_space(body, end)) < len(body):
            raise ValueError(f"trailing characters at byte {end}")
    except ValueError as error:
        raise MalformedRequestError.for_field("body", f"is not valid JSON: {error}") from None
    return value


def _parse_text(text: _Body) -> Any:
    # NaN is accepted here, so that validation can report its index.
    return pydantic_core.from_json(text, allow_inf_nan=True)


def _parse_segment(text: _Body, offset: int) -> Any:
    try:
        return _parse_text(text)
    except ValueError as error:
        raise ValueError(f"{error}, counted from byte {offset}") from None


def _skip_pattern(pattern: re.Pattern[bytes], body: _Body, position: int) -> int:
    """Each pattern matches a bounded length, because a match holds the GIL."""
    while (match := pattern.match(body, position)) and match.end() > position:
        position = match.end()
    return position


def _skip_space(body: _Body, position: int) -> int:
    return _skip_pattern(_SPACE, body, position)


def _decode_value(body: _Body, start: int, depth: int) -> tuple[Any, int]:
    """Return the value at `start`, and the position after it."""
    start = _skip_space(body, start)
    if (opening := body[start : start + 1]) not in (b"[", b"{"):
        return _decode_scalar(body, start)
    if depth >= _MAX_DEPTH:
        raise ValueError(f"nesting exceeds {_MAX_DEPTH} levels at byte {start}")
    segments, end = list[Any](), start
    for segment, end in _iterate_segments(body, start, depth):  # noqa: B007
        segments.append(_compact_items(segment) if opening == b"[" else segment)
    if opening == b"{":
        return {name: item for segment in segments for name, item in segment.items()}, end + 1
    return _join_segments(segments), end + 1


def _decode_scalar(body: _Body, start: int) -> tuple[Any, int]:
    if body[start : start + 1] != b'"':
        end = _skip_pattern(_SCALAR, body, start)
        return _parse_segment(body[start:end], start), end
    end = body.find(b'"', start + 1)
    if end - start > _SEGMENT_BYTES and _is_plain_ascii(body, start + 1, end):
        # Such as a packed array, which the parser would copy twice.
        return str(memoryview(body)[start + 1 : end], "ascii"), end + 1
    end = _skip_pattern(_STRING_CONTENT, body, start + 1) + 1
    return _parse_segment(body[start:end], start), end


def _is_plain_ascii(body: _Body, start: int, end: int) -> bool:
    """Whether the range has neither escapes, control characters nor non-ASCII bytes."""
    return body.find(b"\\", start, end) < 0 and bool(
        np.frombuffer(body, np.int8)[start:end].min() >= 32
    )


def _iterate_segments(body: _Body, start: int, depth: int) -> Iterator[tuple[Any, int]]:
    """Yield consecutive runs of a container's items, each with the position of what follows it."""
    brackets, end = b"[]" if body[start] == ord("[") else b"{}", start
    segment: Any
    while True:
        if (end := _find_segment_end(body, position := end + 1)) >= 0:
            segment = _parse_segment(brackets[:1] + body[position:end] + brackets[1:], position)
        elif body[(end := _skip_space(body, position)) : end + 1] == brackets[1:]:
            segment = _parse_text(brackets)
        elif brackets == b"[]":
            value, end = _decode_value(body, position, depth + 1)
            segment = [value]
        else:
            name, end = _decode_scalar(body, end)
            if body[(end := _skip_space(body, end)) : end + 1] != b":" or type(name) is not str:
                raise ValueError(f"expected a key and a colon at byte {position}")
            value, end = _decode_value(body, end + 1, depth + 1)
            segment = {name: value}
        delimiter = body[(end := _skip_space(body, end)) : end + 1]
        is_last = delimiter == brackets[1:]
        if not (is_last or delimiter == b","):
            raise ValueError(f"expected a comma or {brackets[1:].decode()} at byte {end}")
        if not (segment or (is_last and position == start + 1)):
            raise ValueError(f"expected a value at byte {end}")
        yield segment, end
        if is_last:
            return


def _find_segment_end(body: _Body, start: int) -> int:
    """Return the container's end or else its last comma within a segment's length, or -1."""
    window = body[start : start + _SEGMENT_BYTES]
    if b"\\" in window:  # an escaped quote does not end a string
        window = window.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    positions = np.flatnonzero(np.frombuffer(window.translate(_IS_STRUCTURAL), bool))
    characters = np.frombuffer(window, np.uint8)[positions]
    is_outside_string = ~np.logical_xor.accumulate(characters == ord('"'))
    depths = np.cumsum(_DEPTH_CHANGES[characters] * is_outside_string, dtype=np.int32)
    if len(ends := positions[depths < 0]):
        return start + int(ends[0])
    commas = positions[(characters == ord(",")) & is_outside_string & (depths == 0)]
    return start + int(commas[-1]) if len(commas) else -1


def _compact_items(items: list[Any]) -> np.ndarray | list[Any]:
    """Convert a run of a list's items to an array, if it is rectangular and numeric."""
    if len(items) == 1 and isinstance(items[0], np.ndarray):
        return items[0][None]
    if (item_types := set(map(type, items))) == {int}:
        with contextlib.suppress(OverflowError):
            return np.array(items, np.int64)
    elif item_types and (array := convert_number_lists(items)) is not None and array.size:
        return array
    return items


def _join_segments(segments: list[Any]) -> np.ndarray | list[Any]:
    shapes = {
        segment.shape[1:] if isinstance(segment, np.ndarray) else None for segment in segments
    }
    if len(segments) > 1 and len(shapes) == 1 and None not in shapes:
        array: np.ndarray = np.concatenate(segments)
        is_integer_list = array.dtype.kind == "i" and array.size <= _MAX_INTEGER_LIST_LENGTH
        return array.tolist() if is_integer_list else array
    items: list[Any] = []
    for segment in segments:
        is_rows = isinstance(segment, np.ndarray) and segment.ndim < 3 and len(segment) > 1
        items.extend(segment.tolist() if is_rows else segment)
    return items
