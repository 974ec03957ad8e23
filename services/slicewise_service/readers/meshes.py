"""Reads OFF, OBJ and PLY files, as the arrays `points` and `faces`."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from slicewise import InputError
from slicewise_service.readers.columns import build_from_columns
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.ply import read_ply
from slicewise_service.readers.polygons import PolygonMesh, create_count_error, triangulate_mesh
from slicewise_service.readers.size_budget import SizeBudget

MeshReader = Callable[[bytes], PolygonMesh]

_PLY_START = re.compile(rb"ply\s+(format|comment|obj_info)")
_OFF_KEYWORD = r"(?:ST)?C?N?OFF"
_OFF_START = re.compile(rf"{_OFF_KEYWORD}\s*\d+ \d+")
_OBJ_KEYWORDS = {"v", "vt", "vn", "vp", "f", "l", "p", "o", "g", "s", "mtllib", "usemtl"}
_OBJ_VERTEX = re.compile(rb"(?<![^\r\n])[ \t]*v(?:[ \t]+[-+.\d]\S*){3}")
_OBJ_FACE = re.compile(rb"[\r\n][ \t]*f(?:[ \t]+[-\d/]+){3}")
_HEAD_BYTES, _HEAD_STATEMENTS = 1 << 16, 20
_MEMORY_PER_BYTE = 24  # a 2-byte index becomes a Python integer and a triangle entry


def find_mesh_reader(data: bytes) -> MeshReader | None:
    """Return the reader for the mesh format of `data`, or None if it is not a mesh."""
    if _PLY_START.match(data := data.removeprefix(codecs.BOM_UTF8)):
        return read_ply
    head = [tokens for _, tokens in islice(_split_lines(data[:_HEAD_BYTES]), _HEAD_STATEMENTS)]
    if _OFF_START.match(" ".join(token for tokens in head[:2] for token in tokens)):
        return _read_off
    is_keyword = [tokens[0] in _OBJ_KEYWORDS for tokens in head]
    if head and is_keyword[0] and _OBJ_VERTEX.search(data):
        return _read_obj if all(is_keyword) or _OBJ_FACE.search(data) else None
    return None


def read_mesh(data: bytes, reader: MeshReader, budget: SizeBudget) -> Dataset:
    """Read a mesh and triangulate its polygons. Vertices and faces keep their order."""
    budget.check_memory(_MEMORY_PER_BYTE * len(data))
    mesh = reader(data.removeprefix(codecs.BOM_UTF8))
    if not len(mesh.points):
        raise InputError("body", "is a mesh without vertices; expected at least one")
    arrays = {"points": mesh.points}
    if len(triangles := triangulate_mesh(mesh)):
        arrays["faces"] = triangles.astype(float)
    return build_from_columns(arrays, None)


def _split_lines(data: bytes) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the tokens of each statement, without comments."""
    tokens: list[str] = []
    # Only names and comments can be outside ASCII, and neither is used.
    for line_number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "ascii", "replace"), 1):
        statement = line.partition("#")[0].rstrip()
        tokens += statement.removesuffix("\\").split()
        if tokens and not statement.endswith("\\"):
            yield line_number, tokens
            tokens = []
    if tokens:
        yield line_number, tokens


def _parse_vertex(tokens: list[str], line_number: int) -> tuple[float, float, float]:
    try:
        x, y, z = map(float, tokens[:3])  # a normal or a colour may follow
    except ValueError:
        reason = f"has an invalid vertex at line {line_number}; expected 3 coordinates"
        raise InputError("body", reason) from None
    return x, y, z


def _parse_integers(tokens: list[str], line_number: int) -> list[int]:
    try:
        return [int(token.partition("/")[0]) for token in tokens]  # OBJ has vertex/texture/normal
    except ValueError:
        reason = f"has an invalid face at line {line_number}; expected integer vertex indices"
        raise InputError("body", reason) from None


def _read_obj(data: bytes) -> PolygonMesh:
    points, sizes, indices = list[tuple[float, float, float]](), [], []
    for line_number, (keyword, *tokens) in _split_lines(data):
        if keyword == "v":
            points.append(_parse_vertex(tokens, line_number))
        elif keyword == "f":
            face = _parse_integers(tokens, line_number)
            sizes.append(len(face))
            # A negative index counts back from the last vertex before this face.
            indices += [index + len(points) if index < 0 else index - 1 for index in face]
    return PolygonMesh(np.array(points), np.array(sizes, int), np.array(indices, int))


def _read_off(data: bytes) -> PolygonMesh:
    lines = _split_lines(data)
    # The counts may follow the keyword on its line, in ModelNet even without a space.
    counts = re.sub(_OFF_KEYWORD, "", " ".join(next(lines)[1])).split() or next(lines)[1]
    vertex_count, face_count, edge_count = map(int, [*counts, "0"][:3])
    points = [_parse_vertex(tokens, number) for number, tokens in islice(lines, vertex_count)]
    if len(points) < vertex_count:
        raise create_count_error("vertex", vertex_count, len(points))
    sizes, indices = [], []
    for line_number, tokens in islice(lines, face_count):
        (size,) = _parse_integers(tokens[:1], line_number)
        if not 0 <= size < len(tokens):
            reason = f"has a face at line {line_number} that declares {size} vertices"
            raise InputError("body", f"{reason} but lists {len(tokens) - 1}")
        sizes.append(size)
        indices += _parse_integers(tokens[1 : size + 1], line_number)  # a colour may follow
    remaining_count = sum(1 for _ in lines)
    if len(sizes) < face_count or remaining_count not in (0, edge_count):
        raise create_count_error("face", face_count, len(sizes) + remaining_count)
    return PolygonMesh(np.array(points), np.array(sizes, int), np.array(indices, int))
