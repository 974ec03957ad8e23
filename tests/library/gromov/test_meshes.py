import numpy as np
import pytest
import trimesh

import slicewise as sw
from slicewise.gromov.meshes import ValidatedMesh
from slicewise_service.readers.dispatch import ReadOptions, read_file
from tests.support.meshes import generate_symmetric_mesh, shuffle_mesh


@pytest.mark.parametrize("winding", ["outward", "inward", "mixed"])
@pytest.mark.parametrize("seed", range(4))
def test_mesh_registration_distinguishes_left_from_right(seed, winding):
    points, faces = generate_symmetric_mesh(rng := np.random.default_rng(seed))
    fiedler = ValidatedMesh(sw.Mesh(points, faces), "").eigenvectors[:, 0]
    assert fiedler[8:158] == pytest.approx(-fiedler[158:])  # both signs have equal cost
    other_points, triangles, order = shuffle_mesh(rng, points * [1, 1.3, 0.8], faces)
    faces_by_winding = {
        "outward": triangles,
        "inward": triangles[:, ::-1],
        "mixed": rng.permuted(triangles, axis=1),
    }
    result = sw.match(sw.Mesh(points, faces), sw.Mesh(other_points, faces_by_winding[winding]))
    assert list(order[result.columns]) == result.rows.tolist()


def test_gromov_wasserstein_recovers_mesh_isometry(rng):
    points, faces = generate_symmetric_mesh(rng, 20)
    other_points, triangles, _ = shuffle_mesh(rng, points, faces)
    assert (
        sw.match(
            sw.Mesh(points, faces), sw.Mesh(other_points, triangles), method="gromov_wasserstein"
        ).cost
        == 0
    )


def test_invalid_mesh_is_rejected(rng):
    points, faces = generate_symmetric_mesh(rng, 20)
    valid_mesh, sphere = sw.Mesh(points, faces), trimesh.creation.icosphere(1)
    for mesh, message in (
        (
            sw.Mesh(np.vstack([points, points]), np.vstack([faces, faces + 48])),
            "disconnected mesh of 2 components",
        ),
        (sw.Mesh(points, faces + 1), "numbered from 0 to 47"),
        (sw.Mesh(sphere.vertices, sphere.faces), "no unique Fiedler vector"),
    ):
        with pytest.raises(sw.InputError, match=message):
            sw.match(valid_mesh, mesh)


VERTICES = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n0 0 1\n"
OBJ = "".join(f"v {line}\n" for line in VERTICES.splitlines())
PLY = (
    "ply\nformat ascii 1.0\nelement vertex 5\n"
    "property float x\nproperty float y\nproperty float z\n"
    "element face {}\nproperty list uchar int vertex_indices\nend_header\n" + VERTICES
)


@pytest.mark.parametrize(
    "text",
    [
        f"OFF\n5 3 0\n{VERTICES}3 4 1 0\n3 0 1 2\n3 2 3 0\n",
        f"# a note\nOFF\n\n5 2 0\n{VERTICES}3 4 1 0\n4 0 1 2 3\n".replace("\n", "\r\n"),
        f"{OBJ}f 5 2 1\nf 1 2 3\nf 3 4 1\n",
        f"# a note\nmtllib a.mtl\no part\n{OBJ}vt 0 0\nvt 1 1\nvn 0 0 1\n"
        "usemtl a\nf 5/1/1 2/1/1 1/2/1\n"
        "usemtl b\nf 1/1/1 2/2/1 3/1/1 4/1/1\n".replace("\n", "\r\n"),
        PLY.format(3) + "3 4 1 0\n3 0 1 2\n3 2 3 0\n",
        PLY.format(2) + "3 4 1 0\n4 0 1 2 3\n",
        None,
    ],
)
def test_mesh_file_preserves_vertex_order(text):
    points, faces = np.loadtxt(VERTICES.splitlines()), [[4, 1, 0], [0, 1, 2], [2, 3, 0]]
    data = (
        text.encode()
        if text
        else trimesh.Trimesh(points, faces, process=False).export(file_type="ply")
    )
    dataset = read_file(data, ReadOptions(), 10**6)
    assert dataset.get_numeric_columns([0], "").tolist() == points.tolist()
    assert np.sort(dataset.get_numeric_columns([1], "")).tolist() == np.sort(faces).tolist()
