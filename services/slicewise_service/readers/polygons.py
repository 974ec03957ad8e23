"""The polygon mesh that the mesh readers return, and its triangulation."""

from typing import NamedTuple

import numpy as np

from slicewise import InputError


class PolygonMesh(NamedTuple):
    points: np.ndarray  # (vertex_count, 3)
    face_sizes: np.ndarray  # the vertex count of each face
    vertex_indices: np.ndarray  # of all faces, concatenated


def create_count_error(element: str, declared_count: int, actual_count: int) -> InputError:
    reason = f"declares a {element} count of {declared_count:,} but contains {actual_count:,}"
    return InputError("body", f"{reason}; the file is truncated, or its header is wrong")


def triangulate_mesh(mesh: PolygonMesh) -> np.ndarray:
    """Return a triangle fan around the first vertex of each face, shape (triangle_count, 3)."""
    points, sizes, indices = mesh
    ends = np.cumsum(sizes)
    if (is_degenerate := sizes < 3).any():
        face_index = is_degenerate.argmax()
        reason = f"has {sizes[face_index]} vertices in face {face_index + 1}; expected at least 3"
        raise InputError("body", reason)
    if (is_invalid := ~np.isin(indices, np.arange(len(points)))).any():
        face_number = np.searchsorted(ends, is_invalid.argmax(), "right") + 1
        reason = f"has an out-of-range vertex index in face {face_number}"
        raise InputError("body", f"{reason}; the mesh has {len(points):,} vertices")
    face_indices = np.repeat(np.arange(len(sizes)), sizes - 2)
    second_offsets = np.arange(len(face_indices)) + 2 * face_indices + 1
    first_offsets = (ends - sizes)[face_indices]
    return np.asarray(indices[np.column_stack([first_offsets, second_offsets, second_offsets + 1])])
