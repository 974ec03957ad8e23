import numpy as np
import ot
import pytest

import slicewise as sw
from slicewise.retrieval import wmd
from slicewise.retrieval.matrix import _BLOCK_POINTS
from tests.support import text_corpus
from tests.support.geometries import GEOMETRIES

EXACT = {"method": "exact", "p": 1}


@pytest.fixture
def records(rng):
    return text_corpus.generate_records(rng, 60)


@pytest.mark.parametrize("max_entries", [1 << 23, 500])
def test_wmd_reranking_of_candidates_matches_pot(records, monkeypatch, max_entries):
    monkeypatch.setattr(wmd, "_MAX_COST_ENTRIES", max_entries)
    collection, query = text_corpus.build_collection(records[1:]), records[0]["text"]
    (candidates,) = collection.search([query], k=12, rerank="none").results
    scored = sorted(
        (text_corpus.compute_wmd(query, records[int(hit.id[1:])]["text"]), hit.id)
        for hit in candidates
    )
    (hits,) = collection.search([query], k=5, rerank="wmd", candidates=12).results
    assert [hit.id for hit in hits] == [hit_id for _, hit_id in scored[:5]]
    assert [hit.distance for hit in hits] == pytest.approx([d for d, _ in scored[:5]], abs=1e-6)


def test_wmd_is_accurate_for_nearly_equal_vectors():
    vectors = sw.WordVectors(["x", "y"], [[1, 0], [1, 1e-4]])
    (hits,) = (
        sw.Collection([sw.Document(1, "x")], embeddings=vectors).search(["y"], rerank="wmd").results
    )
    assert hits[0].distance == pytest.approx(1e-4)


@pytest.mark.parametrize(
    ("rerank", "settings", "options"),
    [
        ("uot", {}, EXACT),
        ("uot", {"rho": [0.3, None]}, EXACT),
        ("usw", {}, {}),
        ("usw", {"stochastic": True, "max_iterations": 3}, {}),
        ("suot", {"method": "suot", "rho": [0.01, 0.1]}, {}),
    ],
)
def test_unbalanced_reranking_matches_pairwise_distance(
    records, monkeypatch, rerank, settings, options
):
    monkeypatch.setitem(_BLOCK_POINTS, rerank, 50)
    collection, unbalanced = text_corpus.build_collection(records[:6]), sw.Unbalanced(**settings)
    result = collection.search([records[1]["text"]], rerank=rerank, unbalanced=unbalanced)
    matrix = collection.distance_matrix(method=rerank, unbalanced=unbalanced)
    shared_options = {
        "unbalanced": sw.Unbalanced(**settings | {"rho": result.rho}),
        "n_projections": 64,
    }
    assert (result.converged, matrix.rho) == ("stochastic" not in settings, result.rho)
    assert text_corpus.get_ids_and_distances(result.results[0])[0] == ("d1", 0)
    for hit in result.results[0][1:]:
        (x, a), (y, b) = (
            text_corpus.text_to_measure(records[k]["text"]) for k in (1, int(hit.id[1:]))
        )
        expected = sw.distance(
            x, y, x_weights=a, y_weights=b, **shared_options, **options
        ).distance.item()
        assert hit.distance == pytest.approx(expected, rel=2e-4)
        if "stochastic" not in settings:
            assert matrix.distances[1, int(hit.id[1:])] == pytest.approx(expected, rel=2e-4)


def test_measure_reranking_uses_space_and_masses(rng):
    geometry = GEOMETRIES["circle"]
    sphere = [rng.normal(size=(6, 3)) for _ in range(5)]
    for space, clouds in (
        ("sphere", [x / np.linalg.norm(x, axis=1, keepdims=True) for x in sphere]),
        (geometry.space, [geometry.sample_points(rng, 6) for _ in range(5)]),
    ):
        masses = rng.random((5, 6)) * 5
        documents = [sw.Document(k, points=clouds[k], weights=masses[k]) for k in range(5)]
        collection = sw.Collection(documents[1:], space=space)
        for rerank in ("wmd", "uot", "usw"):
            result = collection.search(documents[:1], k=1, rerank=rerank)
            options = {"unbalanced": result.rho and sw.Unbalanced(rho=result.rho), "space": space}
            options["method"] = "sliced" if rerank == "usw" else "exact"
            row = sw.distance_matrix(clouds, x_weights=masses, **options).distances[0, 1:]
            best = str(row.argmin().item() + 1), pytest.approx(row.min().item(), rel=2e-4)
            assert text_corpus.get_ids_and_distances(result.results[0]) == [best]


def test_idf_and_rho_are_fixed_by_first_documents(records):
    collection, query = text_corpus.build_collection(records[:30]), records[0]["text"]
    frequencies = np.array(
        [sum(w in record["text"].split() for record in records[:30]) for w in text_corpus.WORDS]
    )
    idf, rho = 1 + np.log(31 / (1 + frequencies)), collection.search([], rerank="uot").rho
    collection.add(text_corpus.to_documents(records[30:]))
    collection.remove(["d1", "d2"])
    for hit in collection.search([query], weighting="idf").results[0]:
        expected = text_corpus.compute_wmd(query, records[int(hit.id[1:])]["text"], idf)
        assert hit.distance == pytest.approx(expected, abs=1e-6)
    assert collection.search([], rerank="uot").rho == rho
    assert rho[0] == pytest.approx(
        np.median(ot.dist(text_corpus.UNIT_VECTORS, metric="euclidean")), rel=0.05
    )


def test_matches_are_entries_of_optimal_plan():
    vectors = sw.WordVectors(["cat", "kitten", "bank"], [[1, 0], [0.8, 0.6], [-1, 0]])
    collection = sw.Collection(
        [sw.Document("pets", "kitten, kitten, bank, cat")], embeddings=vectors
    )
    ((hit,),) = collection.search(["Cat cat cat bank"], rerank="wmd", matches=True).results
    assert [tuple(vars(match).values()) for match in hit.matches] == [
        ("bank", "bank", pytest.approx(0.25), 0),
        ("cat", "cat", pytest.approx(0.25), 0),
        ("cat", "kitten", pytest.approx(0.5), pytest.approx(0.4**0.5)),
    ]
    assert hit.distance == pytest.approx(0.5 * 0.4**0.5)


def test_distance_matrix_follows_insertion_order(records, monkeypatch):
    monkeypatch.setitem(_BLOCK_POINTS, "wmd", 60)
    collection = text_corpus.build_collection(records[:9])
    collection.add(text_corpus.to_documents(records[9:10] + records[:1]))
    remaining, result = [*records[1:10], records[0]], collection.distance_matrix(method="wmd")
    assert result.ids == collection.ids == [record["id"] for record in remaining]
    expected = [
        [text_corpus.compute_wmd(row["text"], column["text"]) for column in remaining]
        for row in remaining
    ]
    assert result.distances.numpy() == pytest.approx(np.array(expected), abs=1e-6)
