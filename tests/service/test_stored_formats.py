"""Literal examples of each stored format, which every later version must still read."""

import hashlib
import json
import sqlite3

import numpy as np
import pytest
from safetensors.numpy import save_file

import slicewise as sw
from slicewise_service.collections.store import CollectionRepository
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.datasets.store import DatasetRepository
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.jobs.reaper import run_reaper_pass
from slicewise_service.readers.dataset import Dataset
from slicewise_service.settings import Settings
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from slicewise_service.storage.model_repository import ModelRepository
from slicewise_worker.runner import Runner
from tests.support.processes import RedisServer
from tests.support.tasks import run_operation

ID, TIMESTAMP = hashlib.sha256(b"default:key").hexdigest()[:32], "2027-01-01T00:00:00Z"


def write_blob(path, content, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(arrays, path, {"slicewise": json.dumps({"format": 1, "content": content})})


def insert_into_sqlite(directory, record):
    with sqlite3.connect(directory / "jobs.sqlite") as db:
        db.execute("CREATE TABLE jobs (id TEXT PRIMARY KEY, tenant, state, created, due, record)")
        row = (ID, record["state"], record["due"], json.dumps(record))
        db.execute("INSERT INTO jobs VALUES (?, 'default', ?, 0, ?, ?)", row)
    db.close()


def insert_into_redis(client, record):
    client.set(f"slicewise:job:{ID}", json.dumps(record))
    client.zadd(f"slicewise:state:{record['state']}", {ID: record["due"]})
    client.zadd("slicewise:tenant:default", {ID: 0})
    if record["state"] != "succeeded":
        client.sadd("slicewise:open:default", ID)


@pytest.fixture(params=["sqlite", "redis"])
def open_with_record(request, tmp_path):
    """A function that stores a record as version 0.1.0 did, and returns a `JobManager`."""
    redis = RedisServer(tmp_path) if request.param == "redis" else None

    def open_manager(record):
        insert_into_redis(redis.client, record) if redis else insert_into_sqlite(tmp_path, record)
        return open_job_manager(Settings(data_dir=tmp_path, redis_url=redis and redis.url))

    yield open_manager
    if redis:
        redis.kill()


@pytest.mark.parametrize(
    ("overrides", "attempts"),
    [
        ({"due": 5e9}, 1),
        ({"attempts": 1, "crashes": 1, "worker": "gone"}, 2),
        ({"state": "running", "attempts": 2, "worker": "gone", "started_at": TIMESTAMP}, 3),
        ({"state": "succeeded", "attempts": 2, "finished_at": TIMESTAMP, "due": 5e9}, 2),
    ],
)
def test_format_1_job_completes_with_result(open_with_record, tmp_path, overrides, attempts):
    measures = [{"points": {"$array": name}, "weights": None} for name in "uv"]
    request = {"x": {"labels": ["a", "b"], "measures": measures}, "y": None, "p": 1.0}
    write_blob(tmp_path / "jobs/f/input.safetensors", request, u=np.zeros(2), v=np.ones(3))
    record = {
        "format": 1, "id": ID, "operation": "distance-matrix", "state": "queued", "progress": 0,
        "attempts": 0, "error": None, "created_at": TIMESTAMP, "started_at": None,
        "finished_at": None, "tenant": "default", "folder": "jobs/f",
        "fingerprint": "distance-matrix:00", "worker": None, "crashes": 0, "due": 0,
    } | overrides  # fmt: skip
    if record["state"] == "succeeded":
        result = {"distances": {"$array": "d"}}
        write_blob(tmp_path / "jobs/f/result-2.safetensors", result, d=1 - np.eye(2))
    jobs = open_with_record(record)
    run_reaper_pass(jobs)
    Runner(jobs, "worker").run_next_work_item()
    (job,) = jobs.store.list_records("default", 0, 9)
    assert jobs.read_result(job)["distances"][0] == pytest.approx([0, 1])
    assert (job.attempts, jobs.store.count_open_jobs("default")) == (attempts, 0)
    assert jobs.submit_job("default", "distance-matrix", {}, "key", None).id == ID


def test_format_1_dataset_loads(tmp_path):
    table = {
        "values": {"$array": "values"}, "columns": ["who", "x"], "lines": {"$array": "lines"},
        "labels": {"0": ["a", "b"]}, "codes": {"0": {"$array": "codes"}},
    }  # fmt: skip
    info = {"id": ID, "shape": [2, 2], "columns": ["who", "x"], "created_at": TIMESTAMP}
    arrays = {
        "values": np.array([[np.nan, 1], [np.nan, 2]]),
        "lines": np.array([2, 3]),
        "codes": np.array([1, 0]),
    }
    write_blob(
        tmp_path / f"datasets/default/{ID}.safetensors", {"info": info, "dataset": table}, **arrays
    )
    datasets = DatasetRepository(
        open_job_manager(Settings(data_dir=tmp_path, redis_url=None)).blobs
    )
    dataset = datasets.load_dataset("default", ID)
    assert datasets.get_info("default", ID).shape == [2, 2]
    assert (
        list(dataset.group_rows(dataset.column_names[0], "")),
        dataset.get_numeric_columns([1], "").tolist(),
    ) == (
        ["b", "a"],
        [[1], [2]],
    )


def test_idempotent_dataset_id_is_stable(tmp_path):
    dataset = Dataset(
        np.array([[np.nan, 0]]),
        columns=["name", "x"],
        row_numbers=np.array([1], np.int64),
        categories={"0": ["a"]},
        category_codes={"0": np.array([0], np.int64)},
        arrays={"1": np.eye(2)},
        index_columns=[0],
        row_unit="row",
        column_notes={"0": "note"},
    )
    datasets = DatasetRepository(FileSystemBlobStore(tmp_path))
    info = datasets.add_dataset("default", dataset, None, "key")
    assert info.id == "5b932de1511cc2da2660662858a6dbca"
    np.testing.assert_equal(vars(datasets.load_dataset("default", info.id)), vars(dataset))


def test_format_2_job_resumes_from_completed_tiles(open_with_record, tmp_path):
    """A job of version 0.2.0 with one of two tiles complete, whose result is the sentinel 7."""
    point = {"points": {"$array": "u"}, "weights": None}
    request = {"x": [point], "y": [point, point | {"points": {"$array": "v"}}]}
    write_blob(tmp_path / "jobs/f/input.safetensors", request, u=np.zeros(1), v=np.full(1, 3.0))
    state = {"count": 1, "began": 0, "wave": [[0, 1], [0, 1, 2], [0, 1]], "known": None}
    write_blob(tmp_path / "jobs/f/work/1/checkpoint.safetensors", state)
    tile = {"count": 1, "distances": {"$array": "d"}, "table": None, "bars": None, "gradients": []}
    write_blob(tmp_path / "jobs/f/work/1/tile-2.safetensors", tile, d=np.full((1, 1), 7.0))
    jobs = open_with_record({
        "format": 2, "id": ID, "operation": "distance-matrix", "state": "queued", "progress": 0.5,
        "attempts": 1, "error": None, "created_at": TIMESTAMP, "started_at": TIMESTAMP,
        "finished_at": None, "tenant": "default", "folder": "jobs/f", "fingerprint": None,
        "request_id": None,
        "stage": {"checkpoint": 1, "progress": [0, 1], "tiles": [2, None], "handed_out": 2},
        "claims": 3, "leases": {}, "returned": [{"tile": 1, "crashes": 0}], "result": None,
        "spent": 1.0, "turn": 0, "due": 0,
    })  # fmt: skip
    run_reaper_pass(jobs)
    runner = Runner(jobs, "worker")
    assert [runner.run_next_work_item() for _ in range(3)] == [True, True, False]
    assert jobs.read_result(jobs.get_job("default", ID))["distances"].tolist() == [[7, 3]]


@pytest.mark.parametrize(
    ("architecture", "dimension", "parameter_count", "expected"),
    [
        ("plain", 2, 8642, [-0.9285681, -0.1028723]),
        ("realnvp", 1, 35, [-1.1737409]),
        ("realnvp", 2, 4814, [0.0196331, -1.2767195]),
    ],
)
def test_format_1_model_samples_same_points(
    tmp_path, architecture, dimension, parameter_count, expected
):
    """The network architectures and their parameter order are part of the stored format."""
    arrays = {
        "base": np.zeros((1, dimension)),
        "mean": np.ones(dimension),
        "root": np.eye(dimension),
    }
    arrays["parameters"] = 0.3 * np.sin(np.arange(parameter_count) ** 2.0)
    model = {"actions": ["sample"], "architecture": architecture, "space": {"kind": "euclidean"}}
    model |= {"kind": "flow"} | {name: {"$array": name} for name in arrays}
    info = {
        "id": ID,
        "created_at": TIMESTAMP,
        "job": ID,
        "operation": "flow",
        "actions": ["sample"],
    }
    write_blob(
        tmp_path / f"models/default/{ID}.safetensors", {"info": info, "model": model}, **arrays
    )
    stored = ModelRepository(FileSystemBlobStore(tmp_path)).read_content("default", ID)
    points = run_operation("model-sample", {"model": stored, "n": 1})["points"]
    assert points[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_format_1_collection_supports_add_and_search(tmp_path):
    """The collection has 30 one-word texts with vectors on a circle, and one projection."""
    angles, directory = np.arange(30) / 10, tmp_path / f"collection-parts/default/{ID}"
    words, table = [f"w{k}" for k in range(30)], np.stack([np.cos(angles), np.sin(angles)], 1)
    heads, offsets = np.zeros((30, 2, 8), np.float32), np.arange(31)
    heads[:, 0, 0] = table[:, 0]

    def write_nested_blob(path, content):
        arrays = {}

        def extract_array(array):
            arrays[name := str(len(arrays))] = array
            return {"$array": name}

        text = json.dumps(content, default=extract_array)
        write_blob(path, json.loads(text), **arrays)

    fit = {
        "point": table[:1], "directions": np.eye(1, 2), "mean": None, "scale": None, "name": "e",
        "sliced_rho": 1, "exact_rho": 0.5, "documents": 30, "words": words,
        "occurrences": np.ones(30, int),
    }  # fmt: skip
    rows, ones = offsets[:30].astype(np.int32), np.ones(30, np.float32)
    scales = abs(table).max(1).astype(np.float32)  # each row is normalized by its largest entry
    segment = {
        "name": "s", "ids": words, "labels": [7] * 30, "serials": offsets[:30],
        "bags": {"starts": offsets, "points": rows, "masses": ones, "lexicon": None},
        "lexicon": {"words": " ".join(words), "starts": offsets, "rows": rows, "scales": scales},
        "sketches": {"heads": heads, "codes": np.zeros((30, 30, 8), np.int8),
                     "scales": np.zeros((30, 30), np.float32), "slack": 1e-6 * ones},
    }  # fmt: skip
    info = {
        "id": ID, "created_at": TIMESTAMP, "size": 29, "kind": "text", "model": None, "p": 2,
        "seed": 0, "space": {"kind": "euclidean"}, "n_projections": 1, "sampling": "orthogonal",
        "precision": "float32", "standardize": False,
    }  # fmt: skip
    manifest = {
        "format": 1, "revision": "r", "encoder": "e", "vectors": "v", "serial": 30, "epoch": "n",
        "parts": [{"name": "s", "removed": np.array([20])}], "churn": 1, "chosen": {}, "strays": [],
        "receipts": [{"token": "t", "of_job": True, "counts": [30, 0]}], "swept_at": 0,
    }  # fmt: skip
    write_nested_blob(directory / "v.safetensors", {"words": words, "table": table})
    write_nested_blob(
        directory / "e.safetensors", {"directions": None, "stop_words": ["w0"], "fit": fit}
    )
    write_nested_blob(directory / "s.safetensors", segment)
    write_nested_blob(
        tmp_path / f"collections/default/{ID}.safetensors", {"info": info, "collection": manifest}
    )

    collections = TenantCollections(
        CollectionRepository(FileSystemBlobStore(tmp_path), Settings()), "default"
    )
    run_operation(
        "add-documents", {"collection": ID, "documents": [{"id": "n", "text": "w19"}]}, collections
    )
    request = {"collection": ID, "queries": ["w20 w0"], "k": 3, "rerank": "none"}
    (hits,) = run_operation("search", request, collections)["results"]
    assert [(hit["id"], hit["label"]) for hit in hits] == [("w21", 7), ("n", None), ("w19", 7)]
    assert hits[0]["distance"] == pytest.approx(np.cos(2) - np.cos(2.1), rel=1e-5)
    # Its default ranking is still WMD, and it stores no text. The hybrid score is an option.
    for rerank, distance in ((None, 2 * np.sin(0.05)), ("hybrid", 2 / (2 + np.cos(0.1) ** 4))):
        request = {"collection": ID, "queries": ["w20"], "k": 3, "rerank": rerank}
        (hits,) = run_operation("search", request, collections)["results"]
        assert {(hit["id"], hit["text"]) for hit in hits} == {
            ("w21", None),
            ("n", None),
            ("w19", None),
        }
        assert [hit["distance"] for hit in hits] == pytest.approx([distance] * 3, rel=1e-5)


@pytest.mark.parametrize(("p", "block_count"), [(2, 128), (1, 32)])
def test_stored_sketch_contains_discrete_legendre_coefficients(p, block_count):
    values, positions = np.exp(np.arange(block_count) / 30), np.linspace(-1, 1, block_count)
    sketches = (
        sw.Collection([sw.Document(1, points=values)], p=p)
        ._snapshot.live_segments[0]
        .segment.sketches
    )
    basis, r_factor = np.linalg.qr(np.vander(positions, 4, increasing=True))
    expected = values @ basis * np.sign(np.diag(r_factor)) / block_count**0.5
    actual = [*sketches.heads[0, :, 0], *(sketches.codes[0, :2, 0] * sketches.scales[0, :2])]
    assert actual == pytest.approx(expected, rel=1e-5)
