"""Stored collections, on a file system and in S3. Each `connect_tenant()` simulates a process."""

import contextlib
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import slicewise as sw
from slicewise.backends.selection import select_kernels
from slicewise.retrieval.scanner import Scanner
from slicewise_service.collections.store import CollectionRepository
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.errors import ServiceError, StorageUnavailableError
from slicewise_service.settings import Settings
from slicewise_service.storage import serialization
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from slicewise_service.storage.blobs.s3 import S3BlobStore
from slicewise_service.storage.repository import ResourcePage
from slicewise_service.tasks import collection_query
from slicewise_service.tasks.task import StepContext, run_in_process
from tests.support import text_corpus
from tests.support.geometries import GEOMETRIES
from tests.support.processes import S3Server
from tests.support.tasks import prepare_operation, run_operation


@pytest.fixture(scope="module", params=["filesystem", "s3"])
def blobs(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "filesystem":
        yield FileSystemBlobStore(directory)
        return
    with S3Server(directory) as server, pytest.MonkeyPatch.context() as patch:
        server.start_frontend()
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield S3BlobStore("s3://bucket", tmp_path_factory.mktemp("cache"), 0)


@pytest.fixture
def connect_tenant(blobs):
    tenant = secrets.token_hex(4)
    return lambda job=None, **limits: TenantCollections(
        CollectionRepository(blobs, Settings(**limits)), tenant, job
    )


def create_collection(collections, records, **options):
    request = {"documents": records, "embeddings": text_corpus.INLINE_EMBEDDINGS, **options}
    return {"collection": run_operation("create-collection", request, collections)["id"]}


def list_component_keys(collections, reference):
    prefix = collections.repository.get_parts_prefix(collections.tenant, reference["collection"])
    return collections.repository.blobs.list_keys(prefix)


def assert_no_orphaned_blobs(collections, reference):
    manifest = collections.open_collection(reference["collection"]).manifest
    assert len(list_component_keys(collections, reference)) == len(manifest.owned_components)


def test_refit_is_stored_and_leaves_no_orphans(connect_tenant):
    documents = [{"id": k, "measure": [[k, 0], [k, 10 * k + 1]]} for k in range(30)]
    reference = create_collection(
        connect_tenant(), documents[:2], embeddings=None, standardize=True
    )
    run_operation("add-documents", reference | {"documents": documents[2:]}, connect_tenant())
    result = run_operation("refit-collection", reference, connect_tenant())
    points = np.concatenate([document["measure"] for document in documents])
    assert result["standardization"]["scale"] == pytest.approx(points.std(0))
    expected = create_collection(connect_tenant(), documents, embeddings=None, standardize=True)
    query = {"queries": [{"measure": [[7, 50]]}], "k": 3}
    assert run_operation("search", reference | query, connect_tenant()) == run_operation(
        "search", expected | query, connect_tenant()
    )
    assert_no_orphaned_blobs(connect_tenant(), reference)


def test_hits_with_too_much_text_are_refused(connect_tenant, rng):
    documents = [
        {"id": "long", "text": "w1 " + "x" * 200_000},
        *text_corpus.generate_records(rng, 200),
    ]
    reference = create_collection(connect_tenant(), documents)
    request = reference | {"queries": ["w1"] * 50, "k": 1, "rerank": "wmd"}
    collections = connect_tenant()
    with pytest.raises(ServiceError, match="include_text"):
        run_operation("search", request, collections, max_memory_bytes=10**7)
    result = run_operation(
        "search", request | {"include_text": False}, collections, max_memory_bytes=10**7
    )
    assert result["results"][0][0]["id"] == "long"


def test_concurrent_writes_and_searches_lose_no_documents(connect_tenant, rng):
    reference = create_collection(connect_tenant(), [])
    batches = [text_corpus.generate_records(rng, 12, 12 * k) for k in range(4)]

    def write_and_search(batch):
        collections = connect_tenant()
        for document in batch:
            request = reference | {"documents": [document]}
            assert run_operation("add-documents", request, collections)["added"] == 1
            result = run_operation(
                "search", reference | {"queries": [document], "k": 1}, connect_tenant()
            )
            assert result["results"][0][0]["id"] == document["id"]
        request = reference | {"ids": [batch[0]["id"]]}
        assert run_operation("remove-documents", request, collections)["removed"] == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_and_search, batches))
    ids = run_operation("collection-matrix", reference, connect_tenant())["ids"]
    assert sorted(ids) == sorted(item["id"] for batch in batches for item in batch[1:])
    assert_no_orphaned_blobs(connect_tenant(), reference)


def test_rerun_job_applies_its_write_once(connect_tenant, rng):
    records = text_corpus.generate_records(rng, 4)
    reference = create_collection(connect_tenant("jobs/1"), records[:2])
    add = reference | {"documents": records[1:]}
    first = run_operation("add-documents", add, connect_tenant("jobs/2"))
    connect_tenant().remove_documents(reference["collection"], ["d0", "d3"])
    assert create_collection(connect_tenant("jobs/1"), records[:2]) == reference
    assert run_operation("add-documents", add, connect_tenant("jobs/2")) == first | {"size": 2}
    assert run_operation("collection-matrix", reference, connect_tenant())["ids"] == ["d1", "d2"]


def test_reserved_write_is_applied_in_order(connect_tenant, rng):
    records = text_corpus.generate_records(rng, 3)
    job = connect_tenant(f"jobs/{secrets.token_hex(4)}")
    reference = create_collection(connect_tenant(), [])
    request, input_blob = reference | {"documents": records}, f"{job.work_prefix}/input"
    job.repository.blobs.write_blob(input_blob, serialization.serialize_blob(request))
    serials = [
        job.reserve_write(reference["collection"], ["d0", "d1", "d2"], input_blob) for _ in "12"
    ]
    assert serials == [0, 0]
    run_operation("add-documents", reference | {"documents": records[:1]}, connect_tenant())
    assert connect_tenant().remove_documents(reference["collection"], ["d1"])[1] == 1
    run_operation("add-documents", request, replace(job, reserved_serial=0))
    assert run_operation("collection-matrix", reference, connect_tenant())["ids"] == ["d2", "d0"]
    version = connect_tenant().open_collection(reference["collection"])
    assert version.snapshot.encoder.fit.document_count == 3
    assert_no_orphaned_blobs(connect_tenant(), reference)


def test_failed_write_changes_nothing_and_its_blob_is_swept(
    connect_tenant, blobs, rng, monkeypatch
):
    records = text_corpus.generate_records(rng, 9)
    reference, write = create_collection(connect_tenant(), records[:8]), blobs.write_blob

    def write_then_fail(key, data):
        write(key, data)
        raise StorageUnavailableError("gone")

    with monkeypatch.context() as patch, contextlib.suppress(StorageUnavailableError):
        patch.setattr(blobs, "write_blob", write_then_fail)
        run_operation("add-documents", reference | {"documents": records[8:]}, connect_tenant())
    count, now = len(list_component_keys(connect_tenant(), reference)), time.time()
    for day, expected_count in ((1, count), (2, count - 1)):
        monkeypatch.setattr(time, "time", lambda day=day: now + 90_000 * day)
        assert connect_tenant().remove_documents(reference["collection"], [])[0].info.size == 8
        assert len(list_component_keys(connect_tenant(), reference)) == expected_count
    assert_no_orphaned_blobs(connect_tenant(), reference)


@pytest.mark.parametrize(
    ("operation", "fields"),
    [
        ("search", {"queries": ["w1 w2", "?", "w99", "w60"], "matches": True}),
        ("classify", {"queries": ["w1 w2", "?", "w99"]}),
        ("evaluate", {}),
        ("collection-matrix", {"method": "uot"}),
    ],
)
def test_tiles_use_pinned_version_after_deletion(
    connect_tenant, rng, monkeypatch, operation, fields
):
    monkeypatch.setattr("slicewise.retrieval.matrix._BLOCK_POINTS", {"uot": 60})
    records, job = text_corpus.generate_records(rng, 9), f"jobs/{secrets.token_hex(4)}"
    expected = run_operation(
        operation, create_collection(connect_tenant(), records) | fields, connect_tenant()
    )
    reference = create_collection(connect_tenant(), records)
    monkeypatch.setattr(collection_query, "TILE_SECONDS", 1e-3)

    def create_task():
        return prepare_operation(operation, reference | fields, connect_tenant(job))

    def round_trip_blob(content):
        connect_tenant().repository.blobs.write_blob(
            f"{job}/blob", serialization.serialize_blob(content)
        )
        return connect_tenant().repository.blobs.read_blob(f"{job}/blob")

    checkpoint = create_task().run_step(None, (), StepContext())
    connect_tenant().repository.delete_resource(connect_tenant().tenant, reference["collection"])
    assert (checkpoint.tile_count > 1, list_component_keys(connect_tenant(), reference)) == (
        True,
        [],
    )
    state = round_trip_blob(checkpoint.state)
    tiles = [
        round_trip_blob(create_task().run_tile(state, index, None))
        for index in range(checkpoint.tile_count)
    ]
    np.testing.assert_equal(
        create_task().run_step(state, tiles, StepContext()).model_dump(), expected
    )
    assert (
        len(connect_tenant().repository.list_resources(connect_tenant().tenant, ResourcePage()))
        == 1
    )


@pytest.mark.parametrize("operation", ["search", "collection-matrix"])
def test_cuda_tiles_match_cpu(tmp_path, device, rng, monkeypatch, operation):
    collections = TenantCollections(
        CollectionRepository(FileSystemBlobStore(tmp_path), Settings()), "tenant", "jobs/job"
    )
    fields = {"queries": ["w1 w2", "?", "w99"], "rerank": "none"} if operation == "search" else {}
    monkeypatch.setattr("slicewise.retrieval.matrix._BLOCK_POINTS", {"sliced": 100})
    with select_kernels(None):
        request = (
            create_collection(collections, text_corpus.generate_records(rng, 12), n_projections=4)
            | fields
        )
        expected = run_operation(operation, request, collections)
    monkeypatch.setattr(collection_query, "TILE_SECONDS", 1e-4)
    monkeypatch.setattr(Scanner, "_compare_measures", lambda *_: pytest.fail("ran on the CPU"))
    with sw.portable_kernels():
        actual = run_in_process(
            prepare_operation(operation, request, collections, str(device))
        ).model_dump()
    if operation == "search":
        actual, expected = (
            {"distances": [hit["distance"] for hits in item["results"] for hit in hits]}
            for item in (actual, expected)
        )
    np.testing.assert_allclose(actual["distances"], expected["distances"], 1e-5)


def test_only_queries_that_benefit_are_routed_to_gpu(tmp_path, rng):
    collections = TenantCollections(
        CollectionRepository(FileSystemBlobStore(tmp_path), Settings()), "tenant"
    )
    reference = create_collection(collections, text_corpus.generate_records(rng, 2000))
    queries = ["w1 w2 w3"] * 300

    def is_routed(operation, **fields):
        return prepare_operation(
            operation, reference | fields, collections
        ).workload.benefits_from_gpu

    assert is_routed("search", queries=queries, rerank="none")
    assert is_routed("evaluate", rerank="none")
    assert is_routed("collection-matrix")
    assert not is_routed("search", queries=queries[:3], rerank="none")
    assert not is_routed("search", queries=queries, rerank="uot")
    assert not is_routed("collection-matrix", method="wmd")


def test_deletion_during_write_leaves_no_blobs(connect_tenant, rng):
    reference = create_collection(
        collections := connect_tenant(), text_corpus.generate_records(rng, 3)
    )
    create_task = prepare_operation(
        "add-documents",
        reference | {"documents": text_corpus.generate_records(rng, 1, 3)},
        connect_tenant(),
    )
    collections.repository.delete_resource(collections.tenant, reference["collection"])
    with pytest.raises(ServiceError, match="no collection"):
        create_task.run_step(None, (), StepContext())
    assert (
        list_component_keys(collections, reference)
        == collections.repository.list_resources(collections.tenant, ResourcePage())
        == []
    )


def test_full_collection_rejects_additions_but_allows_removals(connect_tenant, rng):
    reference = create_collection(connect_tenant(), text_corpus.generate_records(rng, 30))
    limited = connect_tenant(max_memory_bytes=100_000)
    with pytest.raises(ServiceError, match="max_memory_bytes"):
        run_operation(
            "add-documents",
            reference | {"documents": text_corpus.generate_records(rng, 1, 30)},
            limited,
        )
    assert limited.remove_documents(reference["collection"], ["d1"])[0].info.size == 29


def test_tuned_k_is_shared_between_processes(connect_tenant, rng):
    request = create_collection(connect_tenant(), text_corpus.generate_records(rng, 20)) | {
        "queries": ["w1"]
    }
    assert len(prepare_operation("classify", request, connect_tenant())._current_problem) == 21
    first = run_operation("classify", request, connect_tenant())
    assert len(prepare_operation("classify", request, connect_tenant())._current_problem) == 1
    assert run_operation("classify", request, connect_tenant()) == first


@pytest.mark.parametrize("name", GEOMETRIES)
def test_stored_collection_matches_distance_matrix_in_every_space(tmp_path, rng, name):
    def connect_tenant():
        return TenantCollections(
            CollectionRepository(FileSystemBlobStore(tmp_path), Settings()), "lab"
        )

    geometry = GEOMETRIES[name]
    records = [{"id": k, "measure": geometry.sample_points(rng, 3)} for k in range(24)]
    options = {"space": geometry.request, "p": 1.5, "n_projections": 9, "seed": 2}
    reference = {"collection": run_operation("create-collection", options, connect_tenant())["id"]}
    run_operation("add-documents", reference | {"documents": records}, connect_tenant())
    (hits,) = run_operation(
        "search", reference | {"queries": records[:1], "k": 3}, connect_tenant()
    )["results"]
    row = run_operation("distance-matrix", options | {"x": [d["measure"] for d in records]})[
        "distances"
    ][0]
    assert [hit["distance"] for hit in hits] == pytest.approx(np.sort(row)[:3])


def test_json_too_long_for_header_is_stored(blobs):
    content = {"text": "é" * 51_000_000, "array": np.arange(3)}
    blobs.write_blob("long", serialization.serialize_blob(content))
    assert blobs.read_blob("long", arrays="skip") == content | {"array": None}
    assert blobs.read_blob("long")["array"].tolist() == [0, 1, 2]
