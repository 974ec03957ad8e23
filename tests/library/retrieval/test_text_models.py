"""Which tensor of a model is its token table, and which tokens make up a word."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import slicewise as sw
from slicewise_service.collections.segment_store import SegmentStore
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from slicewise_service.storage.serialization import serialize_blob

METASPACE = {"type": "Metaspace", "replacement": "▁", "split": True}
BYTE_LEVEL = {"type": "ByteLevel", "trim_offsets": True, "use_regex": True}
REPLACE_SPACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND_SPACE = {"type": "Prepend", "prepend": "▁"}
TABLE = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
SPACED_WORD_ROW, BARE_WORD_ROW = 5, 4


def save_model(directory, tensors, space="Ġ", **components):
    """Its tokenizer has the word "ab" with and without a leading space."""
    tokens = [space, "a", "b", f"{space}a", "ab", f"{space}ab"]
    model = {
        "type": "BPE",
        "vocab": {token: row for row, token in enumerate(tokens)},
        "merges": [f"{space} a", f"{space}a b", "a b"],
    }
    components = components or {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": False}}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model, **components}
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    save_file(tensors, directory / "model.safetensors")
    return directory


def get_rows(vectors):
    return vectors.build_vocabulary(["ab"]).rows.tolist()


@pytest.mark.parametrize(
    ("expected", "others"),
    [
        ("shared.weight", ["lm_head.weight", "decoder.embed_tokens.weight"]),
        ("model.embed_tokens.weight", ["lm_head.weight", "model.a.mlp.up_proj.weight"]),
        ("encoder.embed_tokens.weight", ["decoder.embed_tokens.weight"]),
        ("gpt_neox.embed_in.weight", ["embed_out.weight"]),
        ("transformer.wte.weight", ["lm_head.weight", "transformer.wpe.weight"]),
        ("embeddings.word_embeddings.weight", ["embeddings.position_embeddings.weight"]),
        ("tokens", ["cls.predictions.decoder.weight"]),
        ("lm_head.weight", []),  # tied weights are saved once, under either name
    ],
)
def test_input_embedding_is_selected(tmp_path, expected, others):
    save_model(tmp_path, {expected: TABLE} | dict.fromkeys(others, -TABLE))
    np.testing.assert_array_equal(sw.WordVectors.from_model(tmp_path).table, TABLE)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [({"first": TABLE, "second": -TABLE}, "first, second"), ({"wte": TABLE[:3]}, "6 tokens")],
)
def test_ambiguous_or_missing_table_is_rejected(tmp_path, tensors, message):
    with pytest.raises(sw.InputError, match=message):
        sw.WordVectors.from_model(save_model(tmp_path, tensors))


def test_table_may_omit_trailing_special_tokens(tmp_path):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    mask = {"id": 6, "content": "<mask>", "special": True, **flags}
    pre_tokenizer = BYTE_LEVEL | {"add_prefix_space": False}
    save_model(tmp_path, {"wte": TABLE}, added_tokens=[mask], pre_tokenizer=pre_tokenizer)
    assert get_rows(sw.WordVectors.from_model(tmp_path)) == [SPACED_WORD_ROW]


@pytest.mark.parametrize(
    ("space", "components"),
    [
        ("Ġ", {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": False}}),
        ("Ġ", {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}),
        ("▁", {"pre_tokenizer": METASPACE | {"prepend_scheme": "always"}}),
        ("▁", {"pre_tokenizer": METASPACE | {"prepend_scheme": "never"}}),
        ("▁", {"normalizer": REPLACE_SPACE}),
        ("▁", {"normalizer": {"type": "Sequence", "normalizers": [PREPEND_SPACE, REPLACE_SPACE]}}),
    ],
)
def test_word_is_tokenized_with_exactly_one_leading_space(tmp_path, space, components):
    vectors = sw.WordVectors.from_model(save_model(tmp_path, {"wte": TABLE}, space, **components))
    assert get_rows(vectors) == [SPACED_WORD_ROW]


def test_stored_vectors_keep_their_tokenization(tmp_path):
    current = sw.WordVectors.from_model(save_model(tmp_path, {"wte": TABLE}))
    tokenizer_json = (tmp_path / "tokenizer.json").read_text(encoding="utf-8")
    blobs = FileSystemBlobStore(tmp_path / "data")
    store, released = SegmentStore(blobs), {"tokenizer": tokenizer_json, "table": TABLE}
    blobs.write_blob("old/vectors.safetensors", serialize_blob(released))  # as 0.3.0 stored them
    vectors = store.load_vectors("old", "vectors"), current
    names = [store.save_vectors("", item, is_shared=True) for item in vectors]
    actual = [get_rows(SegmentStore(blobs).load_vectors("", name)) for name in names]
    assert actual == [[BARE_WORD_ROW], [SPACED_WORD_ROW]]
