"""Synthetic texts on three topics, their word vectors, and reference measures and distances."""

import os
from collections import Counter

import numpy as np
import ot
import pytest

import slicewise as sw

_RNG = np.random.default_rng(0)
WORDS = [f"w{index}" for index in range(150)]
VECTORS = _RNG.normal(size=(150, 80)) + np.repeat(0.5 * _RNG.normal(size=(3, 80)), 50, 0)
UNIT_VECTORS = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
INLINE_EMBEDDINGS = {"words": WORDS, "vectors": VECTORS.tolist()}


def generate_records(rng, count, first_index=0, topic_probability=0.5):
    """Return documents as the dicts of a service request."""
    records = []
    for index in range(first_index, first_index + count):
        size, topic = rng.integers(3, 40), index % 3
        topic_words, any_words = 50 * topic + rng.integers(0, 50, size), rng.integers(0, 150, size)
        words = np.where(rng.random(size) < topic_probability, topic_words, any_words)
        text = " ".join(WORDS[word] for word in words)
        records.append({"id": f"d{index}", "text": text, "label": "abc"[topic]})
    return records


def to_documents(records):
    return [sw.Document(**record) for record in records]


def build_collection(records, **options):
    return sw.Collection(
        to_documents(records), embeddings=sw.WordVectors(WORDS, VECTORS), **options
    )


def text_to_measure(text, idf=None):
    counts = Counter(int(word[1:]) for word in text.split())
    weights = np.array(list(counts.values())) * (1 if idf is None else idf[list(counts)])
    return UNIT_VECTORS[list(counts)], weights / weights.sum()


def compute_wmd(first_text, second_text, idf=None):
    (x, a), (y, b) = text_to_measure(first_text, idf), text_to_measure(second_text, idf)
    return ot.emd2(a, b, np.linalg.norm(x[:, None] - y, axis=2))


def get_ids_and_distances(hits):
    return [(hit.id, hit.distance) for hit in hits]


def load_default_model():
    try:
        return sw.WordVectors.from_model()
    except sw.InputError as error:
        return (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(str(error))
