"""A tiled job gives the same result as a single step."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from slicewise.sliced import evaluator
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from slicewise_service.storage.serialization import serialize_blob
from slicewise_service.tasks import tiling, unbalanced
from slicewise_service.tasks.task import Checkpoint, StepContext
from tests.support.tasks import prepare_operation, run_operation

RNG = np.random.default_rng(0)
RAGGED = [RNG.normal(size=(n, 3)) + n / 9 for n in (1, 40, 7, 7, 90, 3, 12, 25, 2)]
WEIGHTED = [{"points": cloud, "weights": RNG.random(len(cloud))} for cloud in RAGGED]
UNIT_VECTORS = [cloud / np.linalg.norm(cloud, axis=1, keepdims=True) for cloud in RAGGED]
CITY = [[48.8, 2.3] + cloud[:, :2] / 50 for cloud in RAGGED]
GLOBE = {"space": {"kind": "sphere", "coordinates": "lat_lon"}}
ARCS = [np.c_[np.cos(cloud[:, 0] / 1e4), np.sin(cloud[:, 0] / 1e4)] for cloud in RAGGED]
PRODUCT_FACTORS = [{"kind": "euclidean", "size": 3}, {"kind": "poincare", "size": 2}]
CITY_INTERVALS = GLOBE | {"x": CITY[:4], "intervals": True, "n_projections": 32}
PAIR = {"x": WEIGHTED[1], "y": RAGGED[4]}
HISTOGRAMS = {"support": RAGGED[1], "weights": RNG.random((11, 40)).round()}

REQUESTS = {
    "pair": ("distance", PAIR | {"n_projections": 1001, "p": 3}),
    "pair with gradients": (
        "distance",
        PAIR | {"gradients": ["x", "y", "x_weights", "y_weights"], "standardize": True},
    ),
    "pair with tolerance": ("distance", PAIR | {"tolerance": 1e-3, "gradients": ["y"]}),
    "pair on the line": ("distance", {"x": [0, 1, 5], "y": [2, 2], "gradients": ["x"]}),
    "user directions": ("distance", PAIR | {"directions": RNG.normal(size=(300, 3))}),
    "pairs": ("compare-pairs", {"x": WEIGHTED, "y": RAGGED[::-1], "p": 1}),
    "pairs with gradients": (
        "compare-pairs",
        {"x": WEIGHTED, "y": RAGGED[::-1], "intervals": True, "gradients": ["y", "x_weights"]},
    ),
    "pairs against uniform": (
        "compare-pairs",
        {"x": UNIT_VECTORS, "y": "uniform", "space": "sphere", "gradients": ["x"]},
    ),
    "unbalanced pairs": (
        "compare-pairs",
        {"x": RAGGED, "y": RAGGED[::-1], "unbalanced": {"rho": 2}, "n_projections": 16},
    ),
    "symmetric matrix": (
        "distance-matrix",
        {"x": RAGGED, "standardize": True, "n_projections": 77},
    ),
    "rectangular matrix": ("distance-matrix", {"x": WEIGHTED, "y": RAGGED[:4], "p": 1}),
    "histograms": ("distance-matrix", {"x": HISTOGRAMS, "y": RAGGED}),
    "matrix on the line": (
        "distance-matrix",
        {"x": [cloud[:, 0] for cloud in RAGGED], "intervals": True},
    ),
    "intervals": ("distance-matrix", {"x": WEIGHTED, "intervals": True, "sampling": "qmc"}),
    "tolerance": ("distance-matrix", {"x": RAGGED, "y": HISTOGRAMS, "tolerance": 4e-3}),
    "sphere against uniform": (
        "distance",
        {"x": UNIT_VECTORS[1], "y": "uniform", "space": "sphere", "gradients": ["x", "x_weights"]},
    ),
    "spherical matrix": (
        "distance-matrix",
        {"x": UNIT_VECTORS, "space": "sphere", "intervals": True},
    ),
    "matrix on the circle": (
        "distance-matrix",
        {"x": [cloud[:, 0] for cloud in RAGGED], "space": {"kind": "circle", "period": 3}},
    ),
    "certified": ("distance-matrix", {"x": WEIGHTED, "method": "certified", "intervals": True}),
    "certified pairs": (
        "compare-pairs",
        {"x": WEIGHTED, "y": RAGGED[::-1], "method": "certified", "gradients": ["y", "x_weights"]},
    ),
    "exact": ("distance-matrix", {"x": WEIGHTED, "method": "exact"}),
    "kernel": ("kernel", {"x": [cloud / 10 for cloud in UNIT_VECTORS], "space": "poincare"}),
    "city with tolerance": (
        "distance",
        GLOBE | {"x": CITY[1], "y": CITY[4], "tolerance": 0.06, "gradients": ["x"]},
    ),
    "city matrix": ("distance-matrix", GLOBE | {"x": CITY}),
    "city intervals": ("distance-matrix", GLOBE | {"x": CITY, "intervals": True}),
    "separate cities": (
        "distance-matrix",
        GLOBE
        | {"x": [np.add(city, [0, 9 * (index // 2)]) for index, city in enumerate(CITY * 4)]}
        | {"intervals": True, "n_projections": 128},
    ),
    "city SUOT": ("distance-matrix", CITY_INTERVALS | {"unbalanced": {"method": "suot"}}),
    "city USW": ("distance-matrix", CITY_INTERVALS | {"unbalanced": {"method": "usw"}}),
    "product": (
        "distance-matrix",
        {"x": [np.c_[cloud, 0.9995 * disk] for cloud, disk in zip(RAGGED, ARCS, strict=True)]}
        | {"space": {"kind": "product", "factors": PRODUCT_FACTORS}, "intervals": True},
    ),
    "large p": ("distance-matrix", {"x": [np.c_[cloud, cloud**2] for cloud in RAGGED], "p": 8}),
    "tiny values": ("distance-matrix", {"x": [cloud * 1e-200 for cloud in RAGGED], "p": 7}),
}


def run_through_storage(create_task, blob_store):
    """Run a job with a new task for each step, storing and reloading every output.

    Returns the result, and the number of tiles in each batch.
    """

    def store_and_reload(content):
        blob_store.write_blob("output", serialize_blob(content))
        return blob_store.read_blob("output")

    result, tile_counts, progress = create_task().run_step(None, (), StepContext()), [], [0]
    while isinstance(result, Checkpoint):
        tile_counts.append(result.tile_count)
        progress += result.progress
        state, task = store_and_reload(result.state), create_task()
        tiles = [
            store_and_reload(task.run_tile(state, index, None))
            for index in range(result.tile_count)
        ]
        result = create_task().run_step(state, tiles, StepContext())
    assert np.diff(progress).min() >= 0
    assert progress[-1] <= 1
    return result.model_dump(), tile_counts


def assert_results_close(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_results_close(actual[name], expected[name])
    elif isinstance(expected, np.ndarray | float | tuple):
        assert np.asarray(actual).dtype == np.asarray(expected).dtype
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-13 * np.abs(expected).max())
    else:
        assert actual == expected


@pytest.mark.parametrize("limit_memory", [False, True], ids=["one batch", "many batches"])
@pytest.mark.parametrize("case", REQUESTS)
def test_tiled_job_equals_single_step(case, limit_memory, monkeypatch, tmp_path):
    name, request = REQUESTS[case]
    monkeypatch.setattr(tiling, "TILE_SECONDS", np.inf)
    expected = run_operation(name, request)
    monkeypatch.setattr(tiling, "TILE_SECONDS", 1e-5)
    monkeypatch.setattr(unbalanced, "TILE_SECONDS", 1e-5)
    monkeypatch.setattr(tiling, "MAX_TILE_COUNT", 30)
    monkeypatch.setattr(tiling, "_MAX_OVERHEAD_RATIO", 9)
    monkeypatch.setattr(tiling, "_MAX_SETUP_FRACTION", np.inf)
    if limit_memory:
        monkeypatch.setattr(tiling, "_MAX_BATCH_BYTES", 16)
        monkeypatch.setattr(evaluator, "_TABLE_ENTRIES", 9000)
    actual, tile_counts = run_through_storage(
        lambda: prepare_operation(name, request), FileSystemBlobStore(tmp_path)
    )
    assert_results_close(actual, expected)
    assert sum(tile_counts) > (case != "pair on the line")


@given(
    st.lists(st.integers(1, 3000), min_size=1, max_size=60),
    st.integers(0, 9),
    st.integers(1, 200_000),
    st.booleans(),
)
def test_tiles_cover_every_pair_and_direction_once(sizes, column_count, count, intervals):
    clouds = [np.zeros((size, 2)) for size in sizes]
    request = {"x": clouds, "y": clouds[:column_count] or None, "intervals": intervals}
    task = prepare_operation("distance-matrix", request | {"n_projections": count})
    counts = np.zeros((len(clouds), len(request["y"] or clouds)), int)
    for rows, columns, directions in tiling.plan_next_batch(
        task._cost_model, count, 0
    ).list_tiles():
        counts[rows.start : rows.stop, columns.start : columns.stop] += len(directions)
    assert (counts if column_count else counts[np.triu_indices_from(counts)]).min() == count
    assert counts.max() == count


@pytest.mark.parametrize(
    ("shape", "count"), [((3000, 256, 8), 256), ((6, 200_000, 3), 4096), ((4000, 100, 1), 1)]
)
def test_large_matrix_has_short_tiles(shape, count):
    clouds = list(np.zeros(shape, np.float32))
    task = prepare_operation("distance-matrix", {"x": clouds, "n_projections": count, "p": 1.5})
    assert 0.1 < task.workload.seconds / task.run_step(None, (), StepContext()).tile_count < 1


@pytest.mark.parametrize("case", ["city matrix", "product", "large p"])
def test_resumed_tile_is_bit_identical_with_importance_sampling(case, monkeypatch, tmp_path):
    monkeypatch.setattr(tiling, "TILE_SECONDS", 1e-5)
    task, blob_store = prepare_operation(*REQUESTS[case]), FileSystemBlobStore(tmp_path)
    state = task.run_step(None, (), StepContext()).state
    assert state["proposal"]
    blob_store.write_blob("state", serialize_blob(state))
    resumed = prepare_operation(*REQUESTS[case]).run_tile(blob_store.read_blob("state"), 0, None)
    assert (resumed["distances"] == task.run_tile(state, 0, None)["distances"]).all()
