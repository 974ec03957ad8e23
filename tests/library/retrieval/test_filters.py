"""Filters on metadata and labels, against a check of one document at a time."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slicewise as sw
from tests.support import text_corpus

VALUES = [None, True, False, -1, 0, 1, 1.0, 1.5, 2**53 - 1, "", "1", "a", "b"]
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
RECORDS = [
    record | {"metadata": {"x": VALUES[index % len(VALUES)], "y": VALUES[index // 5]}}
    for index, record in enumerate(text_corpus.generate_records(np.random.default_rng(0), 60))
]


@pytest.fixture(scope="module")
def collection():
    collection = text_corpus.build_collection(RECORDS[:50])
    collection.add(text_corpus.to_documents(RECORDS[45:]))
    return collection


def meets_condition(value, name, operand):
    def has_same_type(other):
        return len({float if type(item) is int else type(item) for item in (value, other)}) == 1

    if name in COMPARISONS:
        return has_same_type(operand) and COMPARISONS[name](value, operand)
    operands = operand if name in ("in", "not_in") else [operand]
    return any(has_same_type(item) and value == item for item in operands) == (name in ("eq", "in"))


CONDITIONS = st.one_of(
    st.tuples(st.sampled_from(list(COMPARISONS)), st.sampled_from(VALUES[1:])),
    st.tuples(st.sampled_from(["eq", "ne"]), st.sampled_from(VALUES)),
    st.tuples(st.sampled_from(["in", "not_in"]), st.lists(st.sampled_from(VALUES), max_size=4)),
)


@given(
    st.dictionaries(
        st.sampled_from("xyz"), st.lists(CONDITIONS, min_size=1, max_size=2).map(dict), max_size=2
    )
)
def test_filter_selects_the_documents_that_meet_every_condition(collection, conditions):
    expected = [
        record["id"]
        for record in RECORDS
        if all(
            meets_condition(record["metadata"].get(field), *condition)
            for field in conditions
            for condition in conditions[field].items()
        )
    ]
    (hits,) = collection.search(["w1"], k=100, filter=conditions).results
    assert sorted(hit.id for hit in hits) == sorted(expected)


@pytest.mark.parametrize("rerank", ["hybrid", "wmd", "none"])
def test_rare_filter_returns_k_hits_far_from_the_query(rng, rerank):
    records = text_corpus.generate_records(rng, 300, topic_probability=1)
    for record in records[2:60:3]:
        record["metadata"] = {"rare": True}
    collection, query = text_corpus.build_collection(records), ["w1 w2 w3"]
    (hits,) = collection.search(
        query,
        k=5,
        rerank=rerank,
        candidates=5 if rerank == "hybrid" else None,
        filter={"rare": True},
    ).results
    (all_hits,) = collection.search(query, k=300, rerank=rerank).results
    assert [hit.id for hit in hits] == [hit.id for hit in all_hits if hit.metadata][:5]
    assert not any(hit.metadata for hit in all_hits[:40])


def test_only_matching_documents_vote():
    labels = [7, "7", 7, "é", "é", None]
    collection = sw.Collection([sw.Document(x, points=[x], label=labels[x]) for x in range(6)])
    assert collection.classify([[0]]).labels == [7]
    assert collection.classify([[0]], filter={"label": {"ne": "7"}}).labels == ["é"]
    assert collection.evaluate(filter={"label": "e\u0301"}).n_documents == 2
    with pytest.raises(sw.InputError, match=r"filter matches no document.*did you mean 'label'"):
        collection.classify([[0]], filter={"lable": 7})


def test_filter_that_cannot_match_is_explained():
    collection = sw.Collection([sw.Document(1, points=[0], metadata={"year": 2024})])
    assert collection.search([[0]], filter={"yeer": 2024, "year": "2024"}).warnings == [
        "filter.yeer is a field that no document has; did you mean 'year'?",
        "filter.year compares with strings, but the field holds numbers",
    ]
    assert collection.search([[0]], filter={"year": 1999}).warnings == []


@pytest.mark.parametrize(
    ("conditions", "field", "message"),
    [
        ("x=1", "filter", "must map"),
        ({"x": [1]}, "filter.x", '"in"'),
        ({"x": {}}, "filter.x", "no operator"),
        ({"x": {"gtee": 1}}, "filter.x.gtee", "'gte'"),
        ({"x": {"in": "ab"}}, "filter.x.in", "list"),
        ({"x": {"in": range(10_001)}}, "filter.x.in", "limit"),
        ({"x": {"lt": None}}, "filter.x.lt", "null"),
        ({"x": np.nan}, "filter.x", "finite"),
        ({"$or": []}, "filter", "may start"),
    ],
)
def test_invalid_filter_names_its_field(collection, conditions, field, message):
    with pytest.raises(sw.InputError, match=message) as error:
        collection.search(["w1"], filter=conditions)
    assert error.value.field == field


@pytest.mark.parametrize(
    ("metadata", "path", "message"),
    [
        ({"a": {"b": 1}}, ".a", "expected a string"),
        ({"a": 2**53}, ".a", "as a string"),
        ({"label": 1}, ".label", "reserved"),
        ({1: 1}, "", "field name"),
        (dict.fromkeys(map(str, range(257)), 0), "", "limit is 256"),
    ],
)
def test_invalid_metadata_names_its_field(metadata, path, message):
    with pytest.raises(sw.InputError, match=message) as error:
        sw.Collection([sw.Document(1, points=[0], metadata=metadata)])
    assert error.value.field == f"documents[0].metadata{path}"
