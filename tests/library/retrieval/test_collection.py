from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import slicewise as sw
from slicewise.retrieval import indexing
from tests.support import text_corpus


@settings(max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 40))), max_size=8))
def test_any_write_history_matches_rebuilt_collection(history):
    rng, collection, expected = np.random.default_rng(0), text_corpus.build_collection([]), {}
    for is_addition, numbers in history:
        batch = [text_corpus.generate_records(rng, 1, number)[0] for number in numbers]
        existing_count = sum(expected.pop(record["id"], None) is not None for record in batch)
        if is_addition:
            assert collection.add(text_corpus.to_documents(batch)) == sw.AddResult(
                len(batch) - existing_count, existing_count, []
            )
            expected |= {record["id"]: record for record in batch}
        else:
            assert collection.remove([record["id"] for record in batch]) == existing_count
    assert (collection.ids, len(collection)) == (list(expected), len(expected))
    rebuilt, options = text_corpus.build_collection(expected.values()), {"k": 3, "rerank": "none"}
    assert collection.search(["w3 w60"], **options) == rebuilt.search(["w3 w60"], **options)
    hits, expected_hits = (item.search(["w3 w60"]).results[0] for item in (collection, rebuilt))
    assert [(hit.id, hit.text) for hit in hits] == [(hit.id, hit.text) for hit in expected_hits]
    assert [hit.score for hit in hits] == pytest.approx([hit.score for hit in expected_hits])


def test_add_indexes_only_new_documents_and_merges_segments(rng, monkeypatch):
    collection = text_corpus.build_collection(text_corpus.generate_records(rng, 300))
    batch_sizes, compute_sketches = [], indexing.compute_sketches
    (first,) = collection._snapshot.live_segments
    monkeypatch.setattr(
        indexing,
        "compute_sketches",
        lambda problem: batch_sizes.append(len(problem.x)) or compute_sketches(problem),
    )
    for document in text_corpus.to_documents(text_corpus.generate_records(rng, 100, 300)):
        collection.add([document])
    assert batch_sizes == [1] * 100
    assert any(item.segment is first.segment for item in collection._snapshot.live_segments)
    assert len(collection._snapshot.live_segments) <= 8


def test_concurrent_adds_and_searches_are_consistent(rng):
    collection = text_corpus.build_collection([])
    batches = [text_corpus.generate_records(rng, 5, 5 * k) for k in range(24)]

    def add_and_search(batch):
        collection.add(text_corpus.to_documents(batch))
        return text_corpus.get_ids_and_distances(
            collection.search([batch[0]["text"]], k=1, rerank="wmd").results[0]
        )

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add_and_search, batches)) == [[(b[0]["id"], 0)] for b in batches]
    assert len(collection) == 120


def test_concurrent_first_batch_is_reindexed_with_committed_fit():
    empty = sw.Collection(space="euclidean", standardize=True)._snapshot
    first, second, two_dimensional = (
        indexing.IndexBatch(
            empty.encoder, [sw.Document(str(k), points=points)], torch.device("cpu"), None
        )
        for k, points in enumerate(([-1, 1], [-10, 10], [[0, 0]]))
    )
    snapshot = second.update_snapshot(first.update_snapshot(empty)[0])[0]
    heads = np.concatenate([item.segment.sketches.heads for item in snapshot.live_segments])
    assert heads[:, 1, 0].max() / heads[:, 1, 0].min() == pytest.approx(10)
    with pytest.raises(sw.InputError, match="dimension"):
        two_dimensional.update_snapshot(snapshot)


def test_text_with_no_known_word_is_skipped():
    vectors = sw.WordVectors(["cat", "void", "dog"], [[1, 0], [0, 0], [0, 1]])
    text_by_id = {"pet": "cat void", "zero": "void", "empty": "", "stop": "the of", "new": "zebra"}
    collection = sw.Collection(
        [sw.Document(*pair) for pair in text_by_id.items()], embeddings=vectors
    )
    assert collection.skipped == ["zero", "empty", "stop", "new"]
    assert collection.add([sw.Document("pet", "?")]) == sw.AddResult(0, 0, ["pet"])
    result = collection.search(["void", "cat", "void dog"], k=100, rerank="wmd")
    assert result.skipped == [0]
    assert list(map(text_corpus.get_ids_and_distances, result.results)) == [
        [],
        [("pet", 0)],
        [("pet", pytest.approx(2**0.5))],
    ]


@pytest.mark.parametrize("method", ["search", "classify"])
def test_skipped_query_is_explained(method):
    collection = text_corpus.build_collection([{"id": 1, "text": "w1", "label": "a"}])
    result = getattr(collection, method)(["w1", "the of", "zebra", "?!", *[""] * 9])
    assert result.warnings[:3] == [
        "queries[1] was skipped, because it has only stop words, which the collection ignores",
        "queries[2] was skipped, because it has no word that the collection's word vectors know",
        "queries[3] was skipped, because it has no words",
    ]
    assert result.warnings[10:] == ["2 more queries were skipped"]


def test_stored_document_is_returned_as_a_copy():
    document = sw.Document("a", "W1, w2!", label=3, metadata={"year": np.int64(2024), "x": None})
    collection = text_corpus.build_collection([vars(document)])
    collection.get_document("a").metadata.clear()
    collection.search(["w1"]).results[0][0].metadata.clear()
    assert collection.get_document("a") == sw.Document(
        "a", "W1, w2!", label=3, metadata={"year": 2024}
    )
    assert collection.search(["w1"], include_text=False).results[0][0].text is None
    assert (
        text_corpus.build_collection([vars(document)], store_text=False).get_document("a").text
        is None
    )
    collection.remove(["a"])
    with pytest.raises(sw.InputError, match="not in the collection"):
        collection.get_document("a")


@pytest.mark.parametrize("options", [{"standardize": True}, {"space": sw.Sphere("lat_lon")}])
def test_stored_measure_keeps_its_coordinates_and_weights(options):
    points = [[10.0, 20.0], [-30.0, 170.0]]
    stored = sw.Collection([sw.Document(1, points=points, weights=[3, 1])], **options).get_document(
        1
    )
    assert (stored.points.tolist(), stored.weights.tolist()) == (points, pytest.approx([3, 1]))


def test_refit_of_texts_matches_a_collection_fitted_to_them_at_once(rng):
    records = text_corpus.generate_records(rng, 40)
    collection, expected = map(text_corpus.build_collection, (records[:2], records[1:]))
    collection.add(text_corpus.to_documents(records[2:]))
    collection.remove(["d0"])
    assert collection.search([], rerank="uot").rho != expected.search([], rerank="uot").rho
    collection.refit()
    for options in ({"weighting": "idf"}, {"rerank": "uot", "k": 2}):
        assert collection.search(["w1 w70"], **options) == expected.search(["w1 w70"], **options)


def test_refit_standardizes_again_also_documents_added_during_it(rng):
    clouds = rng.normal(size=(60, 5, 2)) * [1, 100]
    clouds[:2] /= [1, 1000]
    documents = [sw.Document(index, points=cloud) for index, cloud in enumerate(clouds)]
    collection, expected = (sw.Collection(documents[:n], standardize=True) for n in (2, 50))
    collection.add(documents[2:50])
    pending = [documents[50:]]
    collection.refit(progress=lambda _: pending and collection.add(pending.pop()))
    expected.add(documents[50:])
    np.testing.assert_allclose(collection.standardization.scale, clouds[:50].std((0, 1)))
    assert collection.search(clouds[45:], k=3) == expected.search(clouds[45:], k=3)


def test_empty_collection_returns_no_hits():
    collection = text_corpus.build_collection([])
    collection.refit()
    assert collection.search(["w1"], filter={"year": 1}, matches=True).results == [[]]
    assert collection.search(["w1"], rerank="uot", matches=True).results == [[]]
    assert collection.distance_matrix().distances.shape == (0, 0)


def test_collection_copies_input_points():
    points = np.zeros((3, 2))
    collection = sw.Collection([sw.Document(1, points=points)])
    points += 1
    assert collection.search([0 * points]).results[0][0].distance == 0


TEXT_DOCUMENT, MEASURE_DOCUMENT = sw.Document("t", "w1"), sw.Document("m", points=[[0, 1]])


@pytest.mark.parametrize(
    ("call", "field", "message"),
    [
        (
            lambda texts, measures: texts.add([sw.Document("new", "w1"), MEASURE_DOCUMENT]),
            "documents[1].measure",
            "holds text",
        ),
        (lambda texts, measures: measures.search(["w1"]), "queries[0].text", "holds measures"),
        (
            lambda texts, measures: measures.search([[[0, 1, 2]]]),
            "queries[0].measure.points",
            "dimension 3",
        ),
        (
            lambda texts, measures: measures.search([[[0, np.nan]]]),
            "queries[0].measure.points[0][1]",
            "finite",
        ),
        (lambda texts, measures: texts.add([sw.Document("x")]), "documents[0]", "either"),
        (lambda texts, measures: texts.add(["w1"]), "documents[0].id", "missing"),
        (
            lambda texts, measures: texts.add([TEXT_DOCUMENT, TEXT_DOCUMENT]),
            "documents[1].id",
            "documents[0]",
        ),
        (
            lambda texts, measures: texts.add([sw.Document(1, np.nan)]),
            "documents[0].text",
            "expected a string",
        ),
        (
            lambda texts, measures: texts.add([sw.Document(1, "w1", label=0.5)]),
            "documents[0].label",
            "integer",
        ),
        (lambda texts, measures: texts.search("w1"), "queries", "list"),
        (lambda texts, measures: texts.remove("t"), "ids", "list"),
        (lambda texts, measures: texts.search(["w1"], k=0), "k", "at least 1"),
        (
            lambda texts, measures: texts.search(["w1"], k=5, candidates=4),
            "candidates",
            "at least 5",
        ),
        (lambda texts, measures: texts.search(["w1"], rerank="wdm"), "rerank", "'wmd'"),
        (
            lambda texts, measures: texts.search(["w1"], weighting="idf"),
            "weighting",
            "refit the collection",
        ),
        (lambda texts, measures: texts.distance_matrix(weighting="idf"), "weighting", "frequency"),
        (
            lambda texts, measures: texts.search([], rerank="wmd", unbalanced=sw.Unbalanced()),
            "unbalanced",
            "wmd",
        ),
        (
            lambda texts, measures: texts.search([], unbalanced=sw.Unbalanced(rho=0)),
            "unbalanced.rho",
            "above 0",
        ),
        (
            lambda texts, measures: measures.search([MEASURE_DOCUMENT], matches=True),
            "matches",
            "words",
        ),
        (lambda texts, measures: texts.classify(["w1"]), "collection", "label"),
        (lambda texts, measures: texts.evaluate([TEXT_DOCUMENT]), "documents[0].label", "required"),
        (
            lambda texts, measures: text_corpus.build_collection([], space="sphere"),
            "space",
            "measures",
        ),
        (
            lambda texts, measures: text_corpus.build_collection([], directions=[[1, 0]]),
            "directions",
            "80",
        ),
        (lambda texts, measures: sw.WordVectors(["a"], [[1], [2]]), "embeddings.vectors", "row"),
        (
            lambda texts, measures: sw.WordVectors(["a"], [[np.inf]]),
            "embeddings.vectors[0][0]",
            "finite",
        ),
    ],
)
def test_invalid_input_names_field_and_leaves_collection_unchanged(call, field, message):
    texts = text_corpus.build_collection([vars(TEXT_DOCUMENT)])
    measures = sw.Collection([MEASURE_DOCUMENT])
    with pytest.raises(sw.InputError) as caught:
        call(texts, measures)
    assert (caught.value.field, message in caught.value.cause) == (field, True), caught.value
    assert (texts.ids, measures.ids) == (["t"], ["m"])
