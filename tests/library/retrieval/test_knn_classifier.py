from collections import Counter

import numpy as np
import pytest

import slicewise as sw
from slicewise.retrieval.knn_classifier import KnnProblem
from tests.support import text_corpus


def build_1d_collection(**points_by_label):
    points = [(label, x) for label, values in points_by_label.items() for x in values]
    return sw.Collection(
        [sw.Document(k, points=[x], label=label) for k, (label, x) in enumerate(points)]
    )


@pytest.mark.parametrize(
    ("query", "options", "label", "confidence"),
    [
        (0, {"k": 1}, "a", 1),
        (0, {"k": 3, "vote": "majority"}, "b", 2 / 3),
        (0, {"k": 2, "vote": "majority"}, "a", 1 / 2),
        (0, {"k": 3}, "a", 1.5 / 2.7),
        (4, {"k": 3}, "b", 2.75 / 3.25),
        (0, {"k": 99, "vote": "majority"}, "b", 2 / 3),
    ],
)
def test_classify_returns_expected_label_and_confidence(query, options, label, confidence):
    collection = build_1d_collection(a=[0], b=[4, 5])
    collection.add([sw.Document("unlabeled", points=[query])])
    result = collection.classify([[query]], **options)
    assert (result.labels, result.confidences) == ([label], [pytest.approx(confidence)])


def test_classify_preserves_label_type():
    documents = [
        sw.Document(k, points=[k], label=label) for k, label in enumerate(np.array([0, 7]))
    ]
    assert sw.Collection(documents).classify([[0], [1]]).labels == [0, 7]


def test_default_k_does_not_outvote_rare_label():
    assert build_1d_collection(a=[0, 1, 2], b=[9]).classify([[9]], vote="majority").labels == ["b"]


def test_evaluate_matches_leave_one_out_reference(rng):
    points = rng.normal(size=80) + np.arange(80) % 2 * 1.5
    labels = np.arange(80) % 2
    collection = sw.Collection(
        [sw.Document(k, points=[points[k]], label=labels[k]) for k in range(80)]
    )
    neighbors = np.abs(points[:, None] - points).argsort(1)[:, 1:]
    result = collection.evaluate(vote="majority")
    votes = {
        k: [Counter(labels[row[:k]]).most_common(1)[0][0] for row in neighbors] for k in result.ks
    }
    assert result.accuracies == pytest.approx([np.mean(votes[k] == labels) for k in result.ks])
    assert (
        result.accuracies[result.ks.index(result.k)]
        == max(result.accuracies)
        > result.accuracies[0]
    )
    fixed = collection.evaluate(vote="majority", k=result.k)
    assert {int(mistake.id) for mistake in fixed.mistakes} == {
        *np.flatnonzero(votes[result.k] != labels)
    }
    assert collection.classify([], vote="majority").k == result.k
    assert collection.evaluate(sample=9).n_documents == 9


def test_evaluate_is_unbiased_on_random_labels(rng):
    def evaluate_random_labels():
        points, labels = rng.random(40), rng.integers(2, size=40)
        documents = [sw.Document(k, points=[points[k]], label=labels[k]) for k in range(40)]
        result = sw.Collection(documents).evaluate()
        return result.accuracy, max(result.accuracies)

    accuracy, max_accuracy = np.mean([evaluate_random_labels() for _ in range(40)], 0)
    assert accuracy == pytest.approx(0.5, abs=0.03)
    assert max_accuracy > accuracy + 0.04


def test_held_out_labels_do_not_affect_k(rng):
    collection = text_corpus.build_collection(text_corpus.generate_records(rng, 90))
    held_out = text_corpus.generate_records(rng, 30, 90)
    held_out[0]["text"] = "nothing known"
    result = collection.evaluate(text_corpus.to_documents(held_out))
    mislabeled = collection.evaluate(
        text_corpus.to_documents([record | {"label": "z"} for record in held_out])
    )
    classification = collection.classify(text_corpus.to_documents(held_out))
    assert (mislabeled.k, mislabeled.accuracy, classification.k, classification.skipped) == (
        result.k,
        0,
        result.k,
        [0],
    )
    is_correct = [
        record["label"] == label
        for record, label in zip(held_out, classification.labels, strict=True)
    ]
    assert result.accuracy == pytest.approx(np.mean(is_correct))
    assert result.accuracy > 0.8
    assert result.mistakes[0] == sw.Misclassification("d90", "a", None)


def test_tuned_k_is_cached_until_a_tenth_of_documents_change(rng, monkeypatch):
    collection = text_corpus.build_collection(text_corpus.generate_records(rng, 30))
    items = []
    build_output = KnnProblem._build_output
    monkeypatch.setattr(
        KnnProblem, "_build_output", lambda *args: items.append(1) or build_output(*args)
    )
    for added_count, expected in ((0, 31), (2, 1), (2, 35)):
        collection.add(
            text_corpus.to_documents(
                text_corpus.generate_records(rng, added_count, len(collection))
            )
        )
        items.clear()
        collection.classify(["w1"])
        assert len(items) == expected
