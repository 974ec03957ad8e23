"""The hybrid score, against a direct evaluation of its formula."""

from collections import Counter

import numpy as np
import pytest

import slicewise as sw
from slicewise.retrieval import hybrid
from tests.support import text_corpus
from tests.support.text_corpus import UNIT_VECTORS, WORDS


def compute_scores(query, records):
    counts = np.array(
        [[record["text"].split().count(word) for word in WORDS] for record in records]
    )
    lengths, scores, total_mass = counts.sum(1), 0, 0
    for word, count in Counter(query.split()).items():
        frequency = np.count_nonzero(counts[:, WORDS.index(word)])
        mass = count * np.log(1 + (len(records) - frequency + 0.5) / (frequency + 0.5))
        soft_counts = counts @ np.maximum(UNIT_VECTORS @ UNIT_VECTORS[WORDS.index(word)], 0) ** 4
        scores += mass * soft_counts / (soft_counts + 2 * (0.25 + 0.75 * lengths / lengths.mean()))
        total_mass += mass
    return dict(zip((record["id"] for record in records), scores / total_mass, strict=True))


@pytest.mark.parametrize("thread_count", [1, 3], indirect=True)
@pytest.mark.parametrize("word_count", [1, 3, 9, 16, 17, 60])
def test_scores_follow_the_current_documents(rng, word_count, thread_count, monkeypatch):
    monkeypatch.setattr(hybrid, "_MAX_ENTRIES", 24 * len(WORDS))
    monkeypatch.setattr(hybrid, "_MAX_GATHERED_POINTS", 500)
    records = text_corpus.generate_records(rng, 120)
    query = " ".join([*rng.choice(WORDS[:70], word_count, replace=False)] * 2)
    query += " " + query.split()[0]
    collection = text_corpus.build_collection(records[:2])
    collection.add(text_corpus.to_documents(records[2:100]))
    collection.search([query])  # the statistics that it caches become stale
    collection.add(text_corpus.to_documents(records[100:]))
    collection.remove([record["id"] for record in records[::4]])
    expected = compute_scores(query, [record for k, record in enumerate(records) if k % 4])
    (hits,) = collection.search([query], k=3, matches=True).results
    assert [hit.id for hit in hits] == sorted(expected, key=expected.get, reverse=True)[:3]
    for hit in hits:
        assert hit.score == pytest.approx(expected[hit.id], rel=1e-5)
        assert hit.distance == pytest.approx(1 - hit.score)
        assert sum(match.mass for match in hit.matches) == pytest.approx(hit.score, rel=1e-5)


def test_long_query_without_a_shared_word_finds_its_topic(rng):
    records = text_corpus.generate_records(rng, 150, topic_probability=1)
    for record in records:
        record["text"] = " ".join(WORDS[int(word[1:]) // 2 * 2] for word in record["text"].split())
    query = " ".join(WORDS[51:99:2])
    (hits,) = text_corpus.build_collection(records).search([query], k=5, candidates=5).results
    assert [hit.label for hit in hits] == ["b"] * 5


def test_matches_pair_each_query_word_with_its_nearest_word():
    vectors = sw.WordVectors(
        ["cat", "kitten", "bank", "tax"], [[1, 0], [0.8, 0.6], [0, 1], [-1, -1]]
    )
    collection = sw.Collection([sw.Document("a", "kitten bank")], embeddings=vectors)
    ((hit,),) = collection.search(["cat tax bank"], matches=True).results
    assert [(match.query_word, match.word, match.distance) for match in hit.matches] == [
        ("bank", "bank", 0),
        ("cat", "kitten", pytest.approx(0.4**0.5)),
    ]


@pytest.mark.parametrize("word_count", [2, 30])
def test_identical_texts_tie_and_are_ordered_by_id(rng, word_count):
    text, ids = " ".join(WORDS[:35]), [f"copy{index:02}" for index in range(60)]
    collection = text_corpus.build_collection(text_corpus.generate_records(rng, 50, 1))
    for document_id in rng.permutation(ids):
        collection.add([sw.Document(document_id, text, label="copy")])
    result = collection.search([" ".join(WORDS[:word_count])], k=7, filter={"label": "copy"})
    assert [hit.id for hit in result.results[0]] == ids[:7]


def test_vectors_with_a_common_direction_still_rank_an_exact_match_first(rng):
    """Unrelated words have the cosine 0.7 here, and with γ = 4 a long text would win."""
    words = [f"v{index}" for index in range(600)]
    vectors = sw.WordVectors(words, rng.normal(size=(600, 100)) + 1.5)
    texts = [" ".join(words[start : start + 20]) for start in range(0, 300, 20)]
    documents = [sw.Document(*pair) for pair in enumerate([*texts, " ".join(words[300:] * 3)])]
    assert sw.Collection(documents, embeddings=vectors).search(["v25"]).results[0][0].id == "1"
    assert sw.WordVectors(words, rng.normal(size=(600, 100))).similarity_exponent == 4


def test_classification_by_hybrid_score_excludes_the_document_itself(rng):
    records = text_corpus.generate_records(rng, 30, topic_probability=0.2)
    expected = []
    for record in records:
        scores = compute_scores(record["text"], records) | {record["id"]: -1}
        if records[np.argmax(list(scores.values()))]["label"] != record["label"]:
            expected.append(record["id"])
    result = text_corpus.build_collection(records).evaluate(k=1, rerank="hybrid")
    assert expected
    assert sorted(mistake.id for mistake in result.mistakes) == sorted(expected)


def test_options_of_transport_distances_are_rejected(rng):
    texts = text_corpus.build_collection(text_corpus.generate_records(rng, 12))
    for field, value in {"weighting": "idf", "unbalanced": sw.Unbalanced()}.items():
        with pytest.raises(sw.InputError, match=field):
            texts.search(["w1"], rerank="hybrid", **{field: value})
        assert texts.search(["w1"], **{field: value}).results[0][0].score is None
    with pytest.raises(sw.InputError, match="holds measures"):
        sw.Collection([sw.Document(1, points=[0])]).search([[0]], rerank="hybrid")
