import struct

import numpy as np
import pytest

from slicewise import InputError
from tests.support.files import (
    read_dataset,
    read_values,
)

POINTS = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.5]]
TRIANGLES = [[2, 1, 0], [0, 1, 2], [0, 2, 3]]
LINES = ["{} {} {}\n".format(*point) for point in POINTS]
VERTICES, FACES = "".join(LINES), "3 2 1 0\n4 0 1 2 3\n"
OBJ_VERTICES, OBJ_FACES = "".join(f"v {line}" for line in LINES), "f 3 2 1\nf 1 2 3 4\n"
OFF = f"OFF\n4 2 0\n{VERTICES}{FACES}"
PLY_HEADER = (
    "ply\ncomment Modèle\nformat {} 1.0\nelement material 0\nproperty uchar red\n"
    "element vertex 4\nproperty float x\nproperty float y\nproperty float z\n{}"
    "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
)
ASCII_PLY = PLY_HEADER.format("ascii", "") + VERTICES + FACES


def create_binary_ply(byte_order, list_lengths):
    encoding = "binary_little_endian" if byte_order == "<" else "binary_big_endian"
    chunks = [PLY_HEADER.format(encoding, "property list uchar short views\n").encode()]
    for point, length in zip(POINTS, list_lengths, strict=True):
        chunks.append(struct.pack(f"{byte_order}3fB{length}h", *point, length, *range(length)))
    return b"".join(chunks) + struct.pack(f"{byte_order}B3iB4i", 3, 2, 1, 0, 4, 0, 1, 2, 3)


@pytest.mark.parametrize(
    "data",
    [
        "vn 0 0 1\n" + OBJ_VERTICES + "f 3//1 2//1 1//1\nf 1//1 2//1 3//1 4//1\n",
        (OBJ_VERTICES + OBJ_FACES).replace("\n", " # note\n \t"),
        ("# Modèle\no pièce\n" + OBJ_VERTICES + OBJ_FACES).encode("latin-1"),
        OBJ_VERTICES.replace("v 0 1", "f -1 -2 -3\nv 0 1") + "f -4 -3 \\\n-2 -1",
        OFF.replace("OFF\n", "OFF"),
        OFF.replace("OFF", "COFF").replace("\n", " 255\r").replace(" 255", "", 2),
        ASCII_PLY.replace("\n", "\r\n"),
        create_binary_ply("<", [2, 2, 2, 2]),
        create_binary_ply("<", [0, 0, 0, 0]),
        create_binary_ply(">", [1, 0, 3, 2]),
    ],
)
def test_mesh_variants_give_same_points_and_triangles(data):
    assert read_values(data, ["points"]) == POINTS
    assert read_values(data, ["faces"]) == TRIANGLES


def test_obj_without_faces_is_point_cloud():
    assert read_values(OBJ_VERTICES) == POINTS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (OFF.replace("4 2 0", "1000 0 0"), "vertex count of 1,000"),
        (OFF.replace("4 2 0", "4 3 0"), "face count of 3 but contains 2"),
        (OFF.replace("4 2 0", "4 1 0"), "face count of 1 but contains 2"),
        (OFF[:-3], "line 8"),
        (ASCII_PLY.replace("vertex 4", "vertex 4000000000"), "count of 4,000,000,000"),
        (ASCII_PLY[:-3], "face count of 2 but contains 1"),
        (ASCII_PLY + "3 0 1 2\n", "more data"),
        (create_binary_ply("<", [0, 0, 0, 0])[:-1], "face count of 2 but contains 1"),
        (OBJ_VERTICES + "f 0 1 2\n", "index in face 1"),
        (OBJ_VERTICES + "f 1 2 3\nf 1 2 -5\n", "index in face 2"),
        (OBJ_VERTICES + "v 1 2", "line 5"),
        ("5\n" + VERTICES, "point count of 5 but contains 4"),
    ],
)
def test_truncated_or_inconsistent_file_is_rejected(data, message):
    with pytest.raises(InputError, match=message):
        read_dataset(data)


def test_pts_count_lines_are_not_points():
    assert read_values(f"4\n{VERTICES}4\n{VERTICES}".replace("\n", "\r\n")) == POINTS * 2


def test_pts_intensity_is_not_a_default_coordinate():
    text = "4\n" + VERTICES.replace("\n", " -120\n")
    np.testing.assert_equal(read_values(text, ["0", "1", "2"]), POINTS)
    with pytest.raises(InputError, match="intensity"):
        read_values(text)
