"""Tokenization, word vector files and text models."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

import slicewise as sw
from slicewise.retrieval.embedding_readers import is_word_vector_file, read_word_vectors
from slicewise.retrieval.tokenization import STOP_WORDS, count_words, expand_negations
from tests.support.text_corpus import load_default_model


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The cat's CAT, isn’t it?", {"cat": 2, "not": 1}),
        ("I can't, WON'T and cannot: never, no", {"not": 3, "never": 1, "no": 1}),
        ("Café cafe\u0301 CAFÉ", {"café": 3}),
        ("Straße STRASSE ﬁn ｆｉｎ", {"strasse": 2, "fin": 2}),
        ("hy\u00adphen well-known\u00a0A320", {"hyphen": 1, "known": 1, "a320": 1}),
        ("हिन्दी भाषा", {"हिन्दी": 1, "भाषा": 1}),
        ("猫と犬 東京 iPad版", {"猫": 1, "と": 1, "犬": 1, "東京": 1, "ipad": 1, "版": 1}),
        ("🙂 … \0", {}),
    ],
)
def test_count_words_normalizes_and_splits_text(text, expected):
    assert (
        count_words(expand_negations(text), frozenset(STOP_WORDS), {"東京"}.__contains__)
        == expected
    )


def test_stop_words_and_vectors_ignore_case():
    vectors = sw.WordVectors(["The", "Chat", "chat", "le"], [[1, 0], [0, 9], [1, 1], [1, 2]])
    collection = sw.Collection([sw.Document(1, "le chat")], embeddings=vectors, stop_words=["LE"])
    results = collection.search(["CHAT", "the"], rerank="wmd").results
    assert [hits[0].distance for hits in results] == [0, pytest.approx(2**0.5)]


WORDS = ["the", ",", '"', "#", "1990", "naïve", "null", "a;b"]
VECTORS = np.random.default_rng(0).normal(size=(8, 25)).round(4)
GLOVE = "".join(
    f"{word} {' '.join(map(str, row))}\n" for word, row in zip(WORDS, VECTORS, strict=True)
).encode()
BINARY_ENTRIES = [
    w.encode() + b" " + v.astype("<f4").tobytes() for w, v in zip(WORDS, VECTORS, strict=True)
]
FILES = {
    "glove": GLOVE,
    "saved on Windows": b"\xef\xbb\xbf" + GLOVE.replace(b"\n", b"\r\n"),
    "tabs and empty lines": b"\n" + GLOVE.replace(b" ", b"\t").replace(b"\n", b"\n\n"),
    "fastText": b"8 25\n" + GLOVE.replace(b"\n", b" \n"),
    "word2vec": b"8 25\n" + b"\n".join(BINARY_ENTRIES) + b"\n",
    "word2vec without line ends": b"8 25\n" + b"".join(BINARY_ENTRIES),
}


@pytest.mark.parametrize("name", FILES)
def test_vector_file_is_detected_and_read(name, tmp_path):
    words, vectors = read_word_vectors(FILES[name], "body")
    assert (words, is_word_vector_file(FILES[name])) == (WORDS, True)
    assert vectors == pytest.approx(VECTORS)
    (tmp_path / "vectors").write_bytes(FILES[name])
    assert sw.WordVectors.read(tmp_path / "vectors").has_word("naïve")


def test_vector_file_word_may_contain_spaces():
    assert read_word_vectors(GLOVE.replace(b"null", b". . ."), "")[0][6] == ". . ."


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GLOVE[:-30], "25 numbers at line 8"),
        (GLOVE.replace(b"null", b"null 0.5"), "line 7"),
        (GLOVE + b"x" + b" nan" * 25, "'x' a vector that is not finite"),
        (b"9 25\n" + GLOVE, "says 9"),
        (FILES["word2vec"][:-9], "middle of word 8"),
        (b"\xba\x16\x4f\x2f....", ".vec"),
        (b"", "must start"),
    ],
)
def test_malformed_vector_file_is_rejected(data, message):
    with pytest.raises(sw.InputError, match=message):
        read_word_vectors(data, "body")


@pytest.mark.parametrize(
    "table",
    [
        b"1 2\n3 4\n5 6\n",
        b"2 2\n3 4\n5 6\n",
        b"a 1.5 2\nb 3 4\n",
        (b"g" + b" 1.5" * 30 + b"\n") * 2,
    ],
)
def test_table_is_not_detected_as_vector_file(table):
    assert not is_word_vector_file(table)


@pytest.mark.parametrize("rerank", ["hybrid", "wmd"])
def test_negation_distinguishes_texts(rerank):
    vectors = sw.WordVectors(["good", "not", "was"], np.eye(3))
    documents = [sw.Document("positive", "was good"), sw.Document("negative", "was not good")]
    collection = sw.Collection(documents, embeddings=vectors)
    results = collection.search(["It wasn't good", "It was good"], rerank=rerank).results
    assert [hits[0].id for hits in results] == ["negative", "positive"]
    assert all(hits[0].distance < hits[1].distance - 0.05 for hits in results)


def test_local_model_sums_token_vectors_of_word(tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "play": 1, "##er": 2}, unk_token="[UNK]"))
    tokenizer.add_special_tokens(["[UNK]"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    weights = {"bias": np.ones(5), "tokens": np.array([[1.0, 1], [3, 0], [0, 4]])}
    save_file(weights, tmp_path / "model.safetensors")
    collection = sw.Collection(
        [sw.Document(1, "play"), sw.Document(2, "zebra")], embeddings=tmp_path
    )
    assert collection.skipped == ["2"]
    assert collection.search(["player"], rerank="wmd").results[0][0].distance == pytest.approx(
        np.hypot(0.4, 0.8)
    )


def test_default_model_matches_texts_without_shared_words():
    texts = ["The doctor treats a patient", "A striker scores in football", "Banks raise rates"]
    collection = sw.Collection(
        [sw.Document(*pair) for pair in enumerate(texts)], embeddings=load_default_model()
    )
    results = collection.search(["physician hospital", "soccer goal", "banking loans"], k=1).results
    assert [hits[0].id for hits in results] == ["0", "1", "2"]
