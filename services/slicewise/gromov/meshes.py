"""Registration of two meshes by their Fiedler vectors (§10.3.5).

An eigenvector's sign is arbitrary, and on a symmetric mesh both signs have the same cost. The signs
of the first few eigenvectors are therefore chosen together, so that two cubic statistics agree:
their third moments, and the signed volumes that the triangles enclose in their coordinates. The
volumes distinguish a mesh from its mirror image.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.sparse import coo_array, csr_array

from slicewise.core.errors import InputError
from slicewise.core.progress import Progress
from slicewise.gromov.couplings import Coupling
from slicewise.gromov.inner_product_1d import compute_inner_product_cost, generate_monotone_plans
from slicewise.validation.arrays import (
    Array,
    as_tensor,
    check_finite,
    check_magnitude,
    find_first_entry,
)

_EIGENVECTOR_COUNT = 5
#: Far above the eigensolver's error, and far below the gaps between distinct Fiedler values.
_TIE_BREAK_WEIGHT = 1e-8
_MAX_DENSE_VERTICES = 200


@dataclass(frozen=True)
class Mesh:
    """A connected triangle mesh, as an input of `match`, which validates it.

    Attributes:
        points: The vertices, shape (n, 3), with n ≥ 4.
        faces: The triangles as zero-based indices into `points`, shape (f, 3).

    Examples:
        >>> strip = sw.Mesh(
        ...     points=[[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 1], [2, 0, 0], [2, 1, 0]],
        ...     faces=[[0, 2, 1], [1, 2, 3], [2, 4, 3], [3, 4, 5]],
        ... )
        >>> round(sw.match(strip, strip).cost, 6)
        0.0
    """

    points: Array
    faces: Array


class ValidatedMesh:
    """A connected mesh with uniform vertex weights, and its adjacency matrix `edges`."""

    def __init__(self, mesh: Mesh, field: str) -> None:
        points = as_tensor(mesh.points, f"{field}.points")
        faces = as_tensor(mesh.faces, f"{field}.faces")
        for name, array in (("points", points), ("faces", faces)):
            if array.ndim != 2 or array.shape[1] != 3 or not len(array):
                message = f"has shape {tuple(array.shape)}; expected (n, 3) with n ≥ 1"
                raise InputError(f"{field}.{name}", message)
        check_finite(points, f"{field}.points")
        if (is_invalid := ~((faces >= 0) & (faces < len(points)) & (faces % 1 == 0))).any():
            location, value = find_first_entry(is_invalid, faces)
            message = f"is {value:g}, but the vertices are numbered from 0 to {len(points) - 1}"
            raise InputError(f"{field}.faces{location}", message)
        self.field, self.faces = field, faces.numpy(force=True).astype(np.int32)
        self.points = points.numpy(force=True).astype(np.float64)
        check_magnitude(self.points, f"{field}.points")
        self.weights = np.full(vertex_count := len(points), 1 / vertex_count)
        endpoints = self.faces.ravel(), np.roll(self.faces, 1, 1).ravel()
        self._half_edges = csr_array(
            coo_array((np.ones(self.faces.size), endpoints), (vertex_count, vertex_count))
        )
        self.edges = (self._half_edges + self._half_edges.T).sign()
        component_count, components = scipy.sparse.csgraph.connected_components(self.edges)
        if component_count > 1:
            raise InputError(
                field,
                f"is a disconnected mesh of {component_count:,} components: no path joins vertex 0 "
                f"to vertex {np.argmax(components != components[0])}. Merge duplicate vertices, or "
                "match each component separately",
            )
        if vertex_count < 4:
            raise InputError(f"{field}.points", f"has {vertex_count} vertices; expected at least 4")

    @cached_property
    def eigenvectors(self) -> np.ndarray:
        """The graph Laplacian's first non-constant eigenvectors, as columns of variance 1."""
        laplacian, vertex_count = scipy.sparse.csgraph.laplacian(self.edges), len(self.points)
        if vertex_count <= _MAX_DENSE_VERTICES:
            values, vectors = np.linalg.eigh(laplacian.toarray())
        else:
            values, vectors = scipy.sparse.linalg.eigsh(
                laplacian.tocsc(),
                _EIGENVECTOR_COUNT + 1,
                sigma=-1e-3 / vertex_count**2,
                v0=np.random.default_rng(0).normal(size=vertex_count),
            )
        order = np.argsort(values)[1 : _EIGENVECTOR_COUNT + 1]
        if values[order[1]] - values[order[0]] < 1e-7 * values[order[1]]:
            message = "is so symmetric that it has no unique Fiedler vector"
            raise InputError(self.field, f"{message}; use method 'gromov_wasserstein'")
        return np.asarray(vectors[:, order] * np.sqrt(vertex_count))

    @property
    def has_consistent_winding(self) -> bool:
        return bool(self._half_edges.max() == 1)

    def compute_chirality(self, eigenvector_count: int, *, use_faces: bool) -> np.ndarray:
        """Return a determinant for each triple of eigenvectors.

        It changes sign with any of the three, and under a reflection of the mesh.
        """
        triples = np.array(list(itertools.combinations(range(eigenvector_count), 3)))
        centered = self.points - self.points.mean(0)
        if not use_faces:  # use the vertex positions, which depend on the pose
            return np.asarray(np.linalg.det((self.eigenvectors.T @ centered)[triples]))
        a, b, c = self.eigenvectors[self.faces.T, :eigenvector_count]
        is_closed = (self._half_edges != self._half_edges.T).nnz == 0
        faces_inward = is_closed and np.linalg.det(centered[self.faces]).sum() < 0
        volumes = [(a[:, axes] * np.cross(b[:, axes], c[:, axes])).sum() for axes in triples]
        return np.negative(volumes) if faces_inward else np.array(volumes)

    def compute_geodesic_distances(self, progress: Progress | None) -> np.ndarray:
        """Return the matrix of shortest path lengths along the edges."""
        (rows, columns), vertex_count, blocks = self.edges.nonzero(), len(self.points), []
        lengths = np.linalg.norm(self.points[rows] - self.points[columns], axis=1)
        graph = csr_array((lengths, (rows, columns)), (vertex_count, vertex_count))
        for sources in np.array_split(np.arange(vertex_count), 1 + vertex_count // 256):
            if progress:
                progress(0)
            blocks.append(scipy.sparse.csgraph.dijkstra(graph, indices=sources))
        distances = np.vstack(blocks)
        return np.asarray((distances + distances.T) / 2)


def _choose_signs(x: ValidatedMesh, y: ValidatedMesh, count: int) -> np.ndarray:
    """Return the signs that best align the first `count` eigenvectors of y with those of x."""
    patterns = np.array(list(itertools.product((1, -1), repeat=count)))
    x_moments, y_moments = (
        np.einsum("na,nb,nc->abc", *[mesh.eigenvectors[:, :count]] * 3) / len(mesh.points)
        for mesh in (x, y)
    )
    scores = np.einsum("abc,sa,sb,sc->s", x_moments * y_moments, *[patterns] * 3)
    scores /= max(np.linalg.norm(x_moments) * np.linalg.norm(y_moments), 1e-9)
    use_faces = x.has_consistent_winding and y.has_consistent_winding
    x_chirality = x.compute_chirality(count, use_faces=use_faces)
    y_chirality = y.compute_chirality(count, use_faces=use_faces)
    triple_signs = patterns[:, list(itertools.combinations(range(count), 3))].prod(2)
    norm = np.linalg.norm(x_chirality) * np.linalg.norm(y_chirality) or 1
    scores += triple_signs @ (x_chirality * y_chirality) / norm
    return np.asarray(patterns[scores.argmax()])


def register_meshes(x: ValidatedMesh, y: ValidatedMesh) -> tuple[Coupling, float]:
    """Return a coupling of the vertices, and its inner-product cost between the Fiedler vectors."""
    count = min(x.eigenvectors.shape[1], y.eigenvectors.shape[1])
    u, v = x.eigenvectors[:, :count], y.eigenvectors[:, :count] * _choose_signs(x, y, count)
    # Later eigenvectors break the Fiedler vector's ties, such as those on a plane of symmetry.
    key_weights = np.append(1, _TIE_BREAK_WEIGHT / np.sqrt(np.arange(1, count)))
    plans = generate_monotone_plans(u @ key_weights, x.weights, v @ key_weights, y.weights)
    coupling = next(plans).coupling
    return coupling, compute_inner_product_cost(coupling, u[:, 0], v[:, 0])
