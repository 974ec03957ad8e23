"""Collections on a GPU, against the CPU and against brute force."""

import gc
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.backends import devices
from slicewise.backends.selection import select_kernels
from slicewise.retrieval import knn_search, matrix
from slicewise.retrieval.device_scanner import DeviceScanner
from slicewise.retrieval.residency import get_resident_tensors
from slicewise.retrieval.scanner import Scanner
from tests.support import text_corpus
from tests.support.geometries import GEOMETRIES

pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def _use_short_rounds(monkeypatch):
    """Make a few documents need bounds and several rounds."""
    monkeypatch.setattr(knn_search, "_MIN_SHORTLIST", 1)


def build_text_collection(documents, **options):
    """Return a collection with two segments and a removed document."""
    with select_kernels(None):
        collection = text_corpus.build_collection(documents[:-2], **options)
        collection.add(text_corpus.to_documents(documents[-2:]))
        collection.remove([documents[1]["id"]])
    assert len(collection._snapshot.live_segments) == 2
    return collection


def build_measure_collection(clouds, weights=None, **options):
    pairs = enumerate(zip(clouds, weights or [None] * len(clouds), strict=True))
    with select_kernels(None):
        return sw.Collection(
            [sw.Document(k, points=x, weights=w) for k, (x, w) in pairs], **options
        )


def compute_on_both_devices(collection, device, compute):
    with select_kernels(None):
        expected = compute(collection.to("cpu"))
    return compute(collection.to(device)), expected


def assert_same_hits(actual, expected, rtol=1e-5):
    assert actual.skipped == expected.skipped
    for actual_hits, expected_hits in zip(actual.results, expected.results, strict=True):
        assert [hit.id for hit in actual_hits] == [hit.id for hit in expected_hits]
        distances = ([hit.distance for hit in hits] for hits in (actual_hits, expected_hits))
        assert_allclose(*distances, rtol)


def test_cuda_text_search_matches_cpu(device, rng):
    documents = text_corpus.generate_records(rng, 12)
    documents[-1] = documents[5] | {"id": "copy"}
    collection = build_text_collection(documents, n_projections=2)
    queries = [documents[5]["text"], "?", "w3 w70"]
    actual, expected = compute_on_both_devices(
        collection, device, lambda target: target.search(queries, k=2, rerank="none")
    )
    assert_same_hits(actual, expected)
    assert text_corpus.get_ids_and_distances(actual.results[0]) == [("copy", 0), ("d5", 0)]


def test_cuda_candidates_are_reranked_as_on_cpu(device, rng):
    collection = build_text_collection(text_corpus.generate_records(rng, 8), n_projections=1)
    queries = ["w1 w2", "w99"]
    actual, expected = compute_on_both_devices(
        collection,
        device,
        lambda target: target.search(queries, k=1, rerank="wmd", candidates=2, matches=True),
    )
    assert actual == expected


def test_cuda_evaluation_matches_cpu(device, rng):
    collection = build_text_collection(text_corpus.generate_records(rng, 10), n_projections=1)
    actual, expected = compute_on_both_devices(
        collection, device, lambda target: target.evaluate(rerank="none", k=1, sample=3)
    )
    assert actual == expected
    assert actual.mistakes  # there would be none if a document were its own neighbor


@pytest.mark.parametrize("name", ["circle", "sphere", "product"])
def test_cuda_search_matches_brute_force_in_curved_spaces(device, rng, name):
    geometry = GEOMETRIES[name]
    clouds = [geometry.sample_points(rng, size) for size in (3, 1, 4, 2)]
    options = {"space": geometry.space, "p": 1.5, "n_projections": 1}
    collection = build_measure_collection(clouds[:3], device=device, **options)
    new_hits, stored_hits = collection.search([clouds[3], clouds[2]], k=2).results
    with select_kernels(None):
        expected = sw.distance_matrix(clouds[3:], clouds[:3], **options).distances[0].numpy()
    assert [hit.id for hit in new_hits] == list(map(str, expected.argsort()[:2]))
    assert_allclose([hit.distance for hit in new_hits], np.sort(expected)[:2])
    assert text_corpus.get_ids_and_distances(stored_hits)[0] == ("2", 0)


@pytest.mark.parametrize(
    ("p", "scale", "offset"),
    [
        (2, 1, 0),
        (2, 1e-22, 0),
        (2, 1, 1e9),
        (2, 1e150, 0),
        (1, 1, 0),
        (7, 1e-45, 0),
        (7, 1e30, 1e4),
    ],
)
def test_cuda_bounds_are_valid_and_as_tight_as_on_cpu(device, rng, p, scale, offset):
    clouds = [rng.standard_t(2, (size, 2)) for size in rng.integers(1, 40, 8)]
    clouds += [clouds[0] + rng.normal(size=2) * 10.0**-k for k in range(0, 9, 2)]
    snapshot = build_measure_collection(
        [scale * (x + offset) for x in clouds], p=p, n_projections=2
    )._snapshot
    queries, scanner = snapshot.gather_measures(np.arange(2)), Scanner(snapshot)
    actual = DeviceScanner(snapshot, device, 1 << 10).compute_bounds(queries, None)
    with select_kernels(None):
        distances = next(scanner.compute_matrices(np.arange(2), [np.arange(len(clouds))], None))
        expected = scanner.compute_bounds(queries.select_measures(np.array([1])), None)[0]
    assert (actual.numpy(force=True) <= distances).all()
    assert_allclose(actual[1].cpu(), expected, 1e-3, 1e-3 * scale)


def test_cuda_collection_matrix_matches_cpu(device, rng, monkeypatch):
    monkeypatch.setitem(matrix._BLOCK_POINTS, "sliced", 40)
    documents = text_corpus.generate_records(rng, 7)
    documents[-1] = documents[0] | {"id": "copy"}
    collection = build_text_collection(documents, n_projections=1)
    actual, expected = compute_on_both_devices(collection, device, sw.Collection.distance_matrix)
    assert actual.ids == expected.ids
    assert_allclose(actual.distances, expected.distances, 1e-5)
    assert (actual.distances == actual.distances.T).all()
    assert actual.distances[0, -1] == 0


def test_cuda_search_retries_in_smaller_blocks_when_out_of_memory(device, rng, monkeypatch):
    clouds = list(rng.normal(size=(5, 40, 30)))
    collection = build_measure_collection(clouds[:4], list(rng.random((4, 40))), n_projections=1)
    gather, point_counts = DeviceScanner._gather_documents, []

    def gather_with_little_memory(scanner, positions):
        point_counts.append(40 * len(positions))
        if point_counts[-1] > 100:
            raise torch.OutOfMemoryError
        return gather(scanner, positions)

    monkeypatch.setattr(devices, "get_block_entries", lambda _: 1 << 13)
    monkeypatch.setattr(DeviceScanner, "_gather_documents", gather_with_little_memory)
    actual, expected = compute_on_both_devices(
        collection, device, lambda target: target.search(clouds[4:])
    )
    assert_same_hits(actual, expected, 1e-9)
    assert point_counts[0] > 100


def test_cuda_search_without_fused_kernels_matches_cpu(device, rng):
    collection = build_text_collection(text_corpus.generate_records(rng, 120))
    with sw.portable_kernels():
        actual, expected = compute_on_both_devices(
            collection, device, lambda target: target.search(["w1 w2 w60", "w140"], rerank="none")
        )
    assert_same_hits(actual, expected)


class Owner:
    def __init__(self):
        self.upload_count = 0

    def create_tensors(self):
        self.upload_count += 1
        return [torch.zeros(100, dtype=torch.uint8)]


def test_resident_tensors_are_bounded_and_freed_with_their_owner(device):
    first, second, third = Owner(), Owner(), Owner()
    for owner in (first, second, first, third, first, second):
        (tensor,) = get_resident_tensors(owner, owner.create_tensors, device, 250)
    assert (first.upload_count, second.upload_count, third.upload_count) == (1, 2, 1)
    reference = weakref.ref(tensor)
    del tensor, owner, second
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("name", ["gpu", "cuda:99", 1.5])
def test_collection_rejects_unusable_device(name):
    with pytest.raises(sw.InputError, match=f"device is {name!r}"):
        sw.Collection(space="euclidean", device=name)
