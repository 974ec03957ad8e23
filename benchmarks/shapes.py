"""Times geodesic PCA and Gromov-Wasserstein matching.

    python -m benchmarks.shapes --data DATA [--only NAME]

DATA contains population_pyramids/population_2000.csv (UN World Population Prospects, via
Gapminder), and mesh_human/human_man.off and human_woman.off, whose vertices correspond by index
(SMPL: M. Loper et al., 2015; adapted by O. Stein).
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csgraph
from scipy.stats import spearmanr

import slicewise as sw
from benchmarks.memory import measure_peak_megabytes
from benchmarks.tables import Rows, format_duration, run_tables
from benchmarks.timing import run_and_time
from slicewise.gromov.meshes import ValidatedMesh
from slicewise_service.readers.dispatch import ReadOptions, read_file
from tests.support.meshes import shuffle_mesh

#: Vertex coordinates, and the vertex indices of each triangle.
MeshArrays = tuple[np.ndarray, np.ndarray]


def load_population_pyramids(data_directory: Path) -> tuple[pd.Series, np.ndarray]:
    """Return the country names, and each country's population by age from 0 to 100."""
    table = pd.read_csv(data_directory / "population_pyramids/population_2000.csv")
    return table["country"], table.iloc[:, 2:].to_numpy(float, copy=True)


def measure_pca(data_directory: Path) -> Rows:
    countries, counts = load_population_pyramids(data_directory)
    histograms = sw.SharedSupport(np.arange(101), counts)
    mean_ages = counts @ np.arange(101) / counts.sum(1)
    for method in ("busemann", "tangent"):
        result, seconds = run_and_time(partial(sw.pca, histograms, method=method), 5)
        order = result.scores[:, 0].argsort().numpy()
        ratios = result.explained_variance_ratio
        row = {
            "Time": format_duration(seconds),
            "Explained variance": ", ".join(f"{ratio:.1%}" for ratio in ratios),
            "Rank correlation with mean age": spearmanr(result.scores[:, 0], mean_ages).statistic,
            "Lowest, highest score": f"{countries[order[0]]}, {countries[order[-1]]}",
        }
        yield method, row


def load_mesh(path: Path) -> MeshArrays:
    dataset = read_file(path.read_bytes(), ReadOptions(), 10**9)
    return dataset.get_numeric_columns([0], ""), dataset.get_numeric_columns([1], "").astype(int)


def coarsen_meshes(meshes: list[MeshArrays], vertex_count: int) -> list[MeshArrays]:
    """Select the same vertices of each mesh by farthest-point sampling.

    The new meshes have a triangle wherever three Voronoi cells of those vertices meet.
    """
    edges, selected = ValidatedMesh(sw.Mesh(*meshes[0]), "").edges, [0]
    min_hops, cell_indices = np.full(edges.shape[0], np.inf), np.zeros(edges.shape[0], int)
    for index in range(vertex_count):
        hops = csgraph.dijkstra(edges, indices=selected[-1])
        cell_indices[hops < min_hops] = index
        min_hops = np.minimum(hops, min_hops)
        selected.append(min_hops.argmax())
    faces = cell_indices[meshes[0][1]]
    faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    return [(points[selected[:vertex_count]], faces) for points, _ in meshes]


def measure_mesh_matching(data_directory: Path) -> Rows:
    full_meshes = [
        load_mesh(data_directory / f"mesh_human/human_{name}.off") for name in ("man", "woman")
    ]
    coarse_meshes = coarsen_meshes(full_meshes, 700)
    for (x, y), method, seed_count in (
        (full_meshes, "subspace_detour", 5),
        (coarse_meshes, "subspace_detour", 5),
        (coarse_meshes, "gromov_wasserstein", 1),
    ):
        accuracies, durations = [], []
        for seed in range(seed_count):
            points, faces, order = shuffle_mesh(np.random.default_rng(seed), *y)
            call = partial(sw.match, sw.Mesh(*x), sw.Mesh(points, faces), method=method)
            result, seconds = run_and_time(call)
            accuracies.append(result.mass.numpy() @ (order[result.columns] == result.rows.numpy()))
            durations.append(seconds)
        row = {
            "Time": format_duration(np.median(durations)),
            "Minimum accuracy": f"{min(accuracies):.1%}",
        }
        yield f"{method}, {len(x[0]):,} vertices", row


def measure_1d_matching(_: Path) -> Rows:
    x, y = np.random.default_rng(0).normal(size=(2, 10**6))
    calls = {
        "`np.argsort` of both": lambda: (np.argsort(x), np.argsort(y)),
        "`inner_gw_1d`": lambda: sw.match(x, y, method="inner_gw_1d"),
        "Weighted, against 700,000": lambda: sw.match(
            x, y[:700_000], x_weights=x * x, method="inner_gw_1d"
        ),
    }
    for label, call in calls.items():
        megabytes = measure_peak_megabytes(call)
        _, seconds = run_and_time(call, 5)
        yield label, {"Time": format_duration(seconds), "Memory": f"{megabytes:.0f} MB"}


TABLES = {"line": measure_1d_matching, "components": measure_pca, "bodies": measure_mesh_matching}


def main() -> None:
    run_tables(__doc__, TABLES)


if __name__ == "__main__":
    main()
