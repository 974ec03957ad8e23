"""The segmented JSON decoder, against the standard library's."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slicewise as sw
from slicewise_api.rest import json_decoding
from slicewise_service.errors import MalformedRequestError

TEXTS = st.text('ab"\\,[]{}: é\n', max_size=30)
SCALARS = st.none() | st.booleans() | st.integers(-99, 99) | st.floats(-9, 9) | TEXTS
MATRICES = st.lists(st.lists(st.floats(-9, 9), min_size=2, max_size=2), max_size=9)
DOCUMENTS = st.recursive(
    SCALARS | MATRICES | st.lists(st.integers(0, 9), max_size=20),
    lambda children: st.lists(children, max_size=5) | st.dictionaries(TEXTS, children, max_size=4),
    max_leaves=15,
)


def decode_in_segments(text, segment_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_decoding, "_MAX_UNSEGMENTED_BYTES", 0)
        patch.setattr(json_decoding, "_SEGMENT_BYTES", segment_bytes)
        return json_decoding.decode_json(bytearray(text.encode()))


def to_lists(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


@settings(max_examples=300)
@given(DOCUMENTS, st.sampled_from([None, 0, 9]), st.integers(1, 60), st.booleans())
def test_segments_decode_to_the_same_document(document, indent, segment_bytes, is_ascii):
    text = json.dumps(document, indent=indent, ensure_ascii=is_ascii)
    assert to_lists(decode_in_segments(text, segment_bytes)) == document


@settings(max_examples=400)
@given(DOCUMENTS, st.integers(0, 999), st.sampled_from(["", *',"[]{}:\\ 1']), st.integers(1, 30))
def test_corrupted_text_is_rejected_exactly_if_invalid(document, offset, insertion, segment_bytes):
    text = json.dumps(document, ensure_ascii=False)
    offset %= len(text)
    text = text[:offset] + insertion + text[offset + (not insertion) :]
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises(MalformedRequestError):
            decode_in_segments(text, segment_bytes)
    else:
        assert to_lists(decode_in_segments(text, segment_bytes)) == expected


def test_points_become_an_array_and_other_lists_keep_their_types():
    document = {"x": [[0.5, 1]] * 50, "ids": list(range(50)), "labels": [1] * 30 + [0.5, "a"]}
    document["large_ids"] = [2**70 + 1] * 10
    decoded = decode_in_segments(json.dumps(document), 64)
    np.testing.assert_array_equal(decoded.pop("x"), np.array(document.pop("x")), strict=True)
    assert json.dumps(decoded) == json.dumps(document)


def test_deep_nesting_is_rejected():
    with pytest.raises(MalformedRequestError, match="nesting"):
        json_decoding.decode_json(b"[" * (3 << 20))


@pytest.mark.parametrize("is_ragged", [False, True])
def test_large_body_gives_the_result_of_its_arrays(service, rng, is_ragged):
    clouds = [rng.random((size + index * is_ragged, 4)) for index, size in enumerate([3000] * 12)]
    body = {"x": [cloud.tolist() for cloud in clouds]}
    actual = service.http.post("/v1/distance-matrix", json=body, headers={"Prefer": "wait=99"})
    np.testing.assert_allclose(actual.json()["distances"], sw.distance_matrix(clouds).distances)
    body["x"][7][2500][1] = None
    response = service.http.post("/v1/distance-matrix", json=body)
    assert response.json()["errors"][0]["field"] == "x[7].points[2500][1]"
