"""Reads ASCII and binary PLY files.

trimesh checks no element count and rejects binary lists of mixed length, and plyfile is GPL.
"""

import re
import struct
from typing import NamedTuple

import numpy as np

from slicewise import InputError
from slicewise_service.readers.polygons import PolygonMesh, create_count_error

_HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)")
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "b": "char int8", "B": "uchar uint8", "h": "short int16", "H": "ushort uint16",
    "i": "int int32", "I": "uint uint32", "q": "int64", "Q": "uint64",
    "e": "float16", "f": "float float32", "d": "double float64",
}  # fmt: skip
_TYPE_CODES = {name: code for code, names in _TYPE_NAMES.items() for name in names.split()}


class _Property(NamedTuple):
    name: str
    value_type: struct.Struct
    length_type: struct.Struct | None  # None for a scalar


class _Element(NamedTuple):
    name: str
    row_count: int
    properties: list[_Property]


class _PropertyValues(NamedTuple):
    """The values of one property in all rows."""

    lengths: np.ndarray
    values: np.ndarray  # concatenated


def read_ply(data: bytes) -> PolygonMesh:
    if not (header_end := _HEADER_END.search(data)):
        raise InputError("body", "is a PLY file without end_header; the file is truncated")
    is_ascii, elements = _parse_header(data[: header_end.start()])
    body = data[header_end.end() :]
    if is_ascii:  # convert to a binary body in which every type is float64
        body = np.array(body.split(), float).tobytes()
    offset, tables = 0, dict[str, dict[str, _PropertyValues]]()
    for element in elements:
        if element.row_count and element.properties:
            tables[element.name], offset = _read_element(body, offset, element)
    if body[offset:].strip():
        raise InputError(
            "body", "has more data than its header declares; correct the element counts"
        )
    vertices, faces = tables.get("vertex", {}), tables.get("face", {})
    if not vertices.keys() >= {"x", "y", "z"}:
        raise InputError("body", "has no vertices with the required properties x, y and z")
    points = np.column_stack([vertices[axis].values for axis in "xyz"]).astype(float)
    polygons = faces.get("vertex_indices") or faces.get("vertex_index")
    if faces and not polygons:
        raise InputError("body", "has faces without the required property vertex_indices")
    return PolygonMesh(points, *(polygons or np.empty((2, 0), int)))


def _parse_header(header: bytes) -> tuple[bool, list[_Element]]:
    """Return whether the body is ASCII, and its elements."""
    encoding, elements = "", list[_Element]()

    def get_type(name: str) -> struct.Struct:
        code = "d" if encoding == "ascii" else _TYPE_CODES[name]
        return struct.Struct(_BYTE_ORDERS[encoding] + code)

    for line_number, line in enumerate(header.splitlines(), 1):
        match line.decode("latin-1").split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if encoding and count.isdecimal():
                elements.append(_Element(name, int(count), []))
            case ["property", value, name] if elements and value in _TYPE_CODES:
                elements[-1].properties.append(_Property(name, get_type(value), None))
            case ["property", "list", length, value, name] if (
                elements and {length, value} <= _TYPE_CODES.keys()
            ):
                elements[-1].properties.append(_Property(name, get_type(value), get_type(length)))
            case ["format" | "element" | "property", *_]:
                declaration = line[:64].decode("latin-1")
                reason = f"has the invalid PLY declaration {declaration!r} at line {line_number}"
                raise InputError("body", reason)
    return encoding == "ascii", elements


def _read_element(
    body: bytes, offset: int, element: _Element
) -> tuple[dict[str, _PropertyValues], int]:
    """Return the element's properties by name, and its end offset."""
    first_row, first_end = _read_rows(body, offset, element, 1)
    end = offset + element.row_count * (first_end - offset)
    columns = _read_uniform_rows(body, offset, element, first_row) if end <= len(body) else None
    if columns is None:
        columns, end = _read_rows(body, offset, element, element.row_count)
    return dict(
        zip((ply_property.name for ply_property in element.properties), columns, strict=True)
    ), end


def _read_uniform_rows(
    body: bytes, offset: int, element: _Element, first_row: list[_PropertyValues]
) -> list[_PropertyValues] | None:
    """Read all rows as one array, if every list has the length that it has in `first_row`."""
    fields: list[tuple[str, str, tuple[int, ...]]] = []
    for index, (_, value_type, length_type) in enumerate(element.properties):
        if length_type:
            fields.append((f"length{index}", length_type.format, ()))
        fields.append((f"values{index}", value_type.format, first_row[index].values.shape))
    rows, columns = np.frombuffer(body, np.dtype(fields), element.row_count, offset), []
    for index, (length, _) in enumerate(first_row):
        if element.properties[index].length_type and (rows[f"length{index}"] != length).any():
            return None
        columns.append(
            _PropertyValues(np.broadcast_to(length, len(rows)), rows[f"values{index}"].ravel())
        )
    return columns


def _read_rows(
    body: bytes, offset: int, element: _Element, row_count: int
) -> tuple[list[_PropertyValues], int]:
    lengths = [list[int]() for _ in element.properties]
    buffers = [bytearray() for _ in element.properties]
    for row_index in range(row_count):
        for index, (_, value_type, length_type) in enumerate(element.properties):
            start, length = offset + (length_type.size if length_type else 0), 1
            if length_type and start <= len(body):
                length = int(length_type.unpack_from(body, offset)[0])
            offset = start + length * value_type.size
            if length < 0 or offset > len(body):
                raise create_count_error(element.name[:64], element.row_count, row_index)
            lengths[index].append(length)
            buffers[index] += body[start:offset]
    columns = zip(element.properties, lengths, buffers, strict=True)
    return [
        _PropertyValues(
            np.array(row_lengths), np.frombuffer(buffer, ply_property.value_type.format)
        )
        for ply_property, row_lengths, buffer in columns
    ], offset
