"""Pruned search against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slicewise as sw
from slicewise.retrieval.scanner import Scanner
from tests.support import text_corpus
from tests.support.geometries import GEOMETRIES


def build_measure_collection(clouds, weights=None, **options):
    weights = weights or [None] * len(clouds)
    pairs = enumerate(zip(clouds, weights, strict=True))
    return sw.Collection([sw.Document(k, points=x, weights=w) for k, (x, w) in pairs], **options)


def assert_nearest(hits, distances, k, rel=1e-9):
    order = np.argsort(distances)[:k]
    assert [hit.id for hit in hits] == list(map(str, order))
    assert [hit.distance for hit in hits] == pytest.approx(distances[order], rel=rel)


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_search_matches_brute_force_in_every_space(rng, name, p):
    geometry = GEOMETRIES[name]
    clouds = [geometry.sample_points(rng, size) for size in rng.integers(1, 9, 61)]
    weights = [rng.random(len(x)) for x in clouds]
    options = {"space": geometry.space, "p": p, "n_projections": 11, "seed": 3}
    collection = build_measure_collection(clouds[:-1], weights[:-1], **options)
    queries = [sw.Document(points=clouds[k], weights=weights[k]) for k in (-1, 7)]
    new_hits, stored_hits = collection.search(queries, k=4).results
    matrix = sw.distance_matrix(clouds, x_weights=weights, **options).distances.numpy()
    assert_nearest(new_hits, matrix[-1, :-1], 4)
    assert text_corpus.get_ids_and_distances(stored_hits)[0] == ("7", 0)
    assert collection.distance_matrix().distances.numpy() == pytest.approx(
        matrix[:-1, :-1], abs=1e-9
    )


@given(
    p=st.sampled_from([1, 1.5, 2, 2, 7]),
    scale=st.sampled_from([1e-150, 1e-42, 1e-22, 1e-3, 1, 1e18, 1e37, 1e150]),
    offset=st.sampled_from([0, 1e4, 1e9]),
    dimension=st.integers(1, 4),
    use_float32=st.booleans(),
    seed=st.integers(0, 99),
)
def test_lower_bound_never_exceeds_distance(p, scale, offset, dimension, use_float32, seed):
    rng = np.random.default_rng(seed)
    clouds = [rng.standard_t(2, (size, dimension)) for size in rng.integers(1, 40, 12)]
    clouds += [clouds[0] + rng.normal(size=dimension) * 10.0**-k for k in range(0, 9, 2)]
    precision = "float32" if use_float32 and 1e-30 < scale < 1e19 else None
    clouds = [scale * (x + offset) for x in clouds]
    snapshot = build_measure_collection(clouds, p=p, n_projections=5, precision=precision)._snapshot
    scanner, query = Scanner(snapshot), snapshot.gather_measures(np.array([0]))
    (distances,) = scanner.compute_distances(query, [np.arange(len(clouds))], None)
    assert (scanner.compute_bounds(query, None)[0].numpy() <= distances).all()


@pytest.mark.parametrize("options", [{}, {"p": 1}, {"n_projections": 90}])
def test_text_search_matches_brute_force_and_prunes_most_documents(rng, monkeypatch, options):
    records = [
        record | {"id": k} for k, record in enumerate(text_corpus.generate_records(rng, 601))
    ]
    collection = text_corpus.build_collection(records[:-1], **options)
    comparison_counts = []
    compare = Scanner._compare_measures
    monkeypatch.setattr(
        Scanner,
        "_compare_measures",
        lambda *args: comparison_counts.append(len(args[2])) or compare(*args),
    )
    (hits,) = collection.search([records[-1]["text"]], rerank="none").results
    clouds, weights = zip(
        *(text_corpus.text_to_measure(record["text"]) for record in records), strict=True
    )
    arguments = {"x_weights": weights[-1:], "y_weights": weights[:-1], "n_projections": 64}
    expected = sw.distance_matrix(clouds[-1:], clouds[:-1], **arguments | options).distances.numpy()
    assert_nearest(hits, expected[0], 10, rel=1e-5)
    assert sum(comparison_counts) < 200


@pytest.mark.parametrize("rerank", ["none", "wmd"])
def test_ties_are_ordered_by_id_for_any_insertion_order(rng, rerank):
    copies = [{"id": f"copy{k:02}", "text": "w1 w2 w2 w70"} for k in range(60)]
    records = [*text_corpus.generate_records(rng, 40), *copies]
    for batch_size in (100, 7):
        collection = text_corpus.build_collection([])
        shuffled = text_corpus.to_documents(rng.permutation(records))
        for start in range(0, 100, batch_size):
            collection.add(shuffled[start : start + batch_size])
        for query in ("w2 w70 w1 w2", "w2 w70 w1 w3"):
            (hits,) = collection.search([query], k=5, rerank=rerank).results
            assert [hit.id for hit in hits] == [record["id"] for record in copies[:5]]


def test_standardization_is_fitted_only_to_first_documents(rng):
    clouds = list(rng.normal(size=(30, 6, 2)) * [1, 1000])
    collection = build_measure_collection(clouds[:20], standardize=True)
    collection.add([sw.Document(k, points=clouds[k] * 3) for k in range(20, 30)])
    all_points, fitted = np.concatenate(clouds[:20]), collection.standardization
    assert fitted.scale.numpy() == pytest.approx(all_points.std(0))
    scaled = [
        (x * (1 + 2 * (k >= 20)) - all_points.mean(0)) / all_points.std(0)
        for k, x in enumerate(clouds)
    ]
    expected = sw.distance_matrix(scaled).distances.numpy()
    assert_nearest(collection.search([clouds[3]], k=5).results[0], expected[3], 5)


def test_search_uses_provided_directions():
    clouds = [[[0, 9]], [[1, 0]]]
    (hits,) = build_measure_collection(clouds, directions=[[2, 0]]).search([[[0, 0]]]).results
    assert text_corpus.get_ids_and_distances(hits) == [("0", 0), ("1", 1)]
