"""Measures classification accuracy on BBCSport, and the time and memory of search against POT.

python -m benchmarks.search --data DIR [--only NAME]

DIR contains bbcsport/bbcsport.csv (text, topic), bbcsport/splits.json (lists of train and test
rows) and word_vectors/glove50_subset.npz (words, vectors).
"""

import argparse
import csv
import json
import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import ot

import slicewise as sw
from benchmarks.flows import build_speedup_row, post_request
from benchmarks.memory import read_megabytes
from benchmarks.service import RawClient
from benchmarks.tables import Rows, print_table
from benchmarks.timing import run_and_time, time_call
from slicewise.retrieval.tokenization import STOP_WORDS, count_words, expand_negations
from slicewise.v1.search_pb2 import SearchRequest
from tests.support.processes import Deployment

#: Training documents and test documents.
Split = tuple[list[sw.Document], list[sw.Document]]

_BATCH_SIZE = 10_000


class Corpus:
    """BBCSport with its five provided splits, five random splits, and two word embeddings."""

    def __init__(self, directory: Path) -> None:
        with (directory / "bbcsport/bbcsport.csv").open(newline="") as file:
            rows = enumerate(csv.DictReader(file))
            self.articles = [sw.Document(k, row["text"], label=row["topic"]) for k, row in rows]
        splits = json.loads((directory / "bbcsport/splits.json").read_text())
        self.splits = [self._build_split(split["train"], split["test"]) for split in splits]
        self.train, self.test = self.splits[0]
        orders = (np.random.default_rng(k).permutation(len(self.articles)) for k in range(100, 105))
        self.random_splits = [
            self._build_split(*np.split(order, [len(self.train)])) for order in orders
        ]
        glove = np.load(directory / "word_vectors/glove50_subset.npz")
        self.glove_words = glove["words"]
        self.embeddings = {
            "MiniLM": sw.WordVectors.from_model(),
            "GloVe": sw.WordVectors(self.glove_words, glove["vectors"]),
        }

    def _build_split(self, train_rows: Any, test_rows: Any) -> Split:
        return [self.articles[row] for row in train_rows], [self.articles[row] for row in test_rows]

    def simulate_documents(self, count: int, *, topics: bool = True) -> Iterator[dict[str, Any]]:
        """Generate documents of about 100 distinct words.

        With `topics`, each samples its words from three training articles, and otherwise uniformly
        from all of them.
        """
        rng = np.random.default_rng(0)
        word_lists = [[*count_content_words(article.text).elements()] for article in self.train]
        words, offsets = np.concatenate(word_lists), np.cumsum([0, *map(len, word_lists)])
        for index in range(count):
            size = int(rng.integers(60, 180) * (1 if topics else 0.9))
            sources = rng.choice(rng.integers(len(word_lists), size=3), size, p=[0.6, 0.25, 0.15])
            bounds = (offsets[sources], offsets[sources + 1]) if topics else (0, len(words), size)
            rare_ranks = (len(self.glove_words) ** rng.uniform(0.6, 1, size // 10)).astype(int)
            text = " ".join([*words[rng.integers(*bounds)], *self.glove_words[rare_ranks]])
            yield {"id": str(index), "text": text, "metadata": {"shard": index % 1000}}


def count_content_words(text: str) -> Counter[str]:
    return count_words(expand_negations(text), frozenset(STOP_WORDS), lambda _: False)


def _compute_tfidf_accuracy(train: list[sw.Document], test: list[sw.Document]) -> float:
    """Evaluate kNN on the cosine similarity of TF-IDF vectors, with k chosen by leave-one-out."""
    documents, train_count = train + test, len(train)
    word_counts = [count_content_words(document.text) for document in documents]
    labels = [document.label for document in documents]
    column_by_word = {word: k for k, word in enumerate(set().union(*word_counts[:train_count]))}
    tfidf = np.zeros((len(documents), len(column_by_word)), np.float32)
    for row, counts in zip(tfidf, word_counts, strict=True):
        words = counts.keys() & column_by_word.keys()
        row[[column_by_word[word] for word in words]] = [counts[word] for word in words]
    tfidf *= 1 + np.log((1 + train_count) / (1 + (tfidf[:train_count] > 0).sum(0)))
    tfidf /= np.linalg.norm(tfidf, axis=1, keepdims=True)
    self_penalty = 2 * np.eye(len(documents), train_count)
    neighbours = (self_penalty - tfidf @ tfidf[:train_count].T).argsort(1)
    correct_masks = [
        [Counter(labels[j] for j in row[:k]).most_common(1)[0][0] for row in neighbours]
        == np.array(labels)
        for k in (1, 3, 5, 7, 9, 13, 19)
    ]
    return max(correct_masks, key=lambda mask: mask[:train_count].sum())[train_count:].mean()


def _compute_accuracy(
    splits: list[Split],
    embeddings: sw.WordVectors,
    n_projections: int | None = None,
    **options: Any,
) -> float:
    """Return the mean test accuracy over `splits`, as a percentage."""
    build_collection = partial(sw.Collection, embeddings=embeddings, n_projections=n_projections)
    return 100 * statistics.mean(
        build_collection(train).evaluate(test, **options).accuracy for train, test in splits
    )


def _measure_default_accuracy(corpus: Corpus) -> Rows:
    columns = {"provided splits, %": corpus.splits, "random splits, %": corpus.random_splits}
    for name, embeddings in corpus.embeddings.items():
        for rerank in ("wmd", "hybrid"):
            measure = partial(_compute_accuracy, embeddings=embeddings, rerank=rerank)
            yield f"{name}, {rerank}", {key: measure(splits) for key, splits in columns.items()}
    row = {
        key: 100 * np.mean([_compute_tfidf_accuracy(*split) for split in splits])
        for key, splits in columns.items()
    }
    yield "TF-IDF", row


def _compare_weightings(corpus: Corpus) -> Rows:
    """Report leave-one-out accuracy on each split's training set, averaged over all k."""
    for name, embeddings in corpus.embeddings.items():
        collections = [sw.Collection(train, embeddings=embeddings) for train, _ in corpus.splits]
        row = {}
        for weighting in ("frequency", "idf"):
            results = [collection.evaluate(weighting=weighting) for collection in collections]
            row[weighting] = 100 * np.mean([result.accuracies for result in results])
        yield name, row


def _compare_methods(corpus: Corpus) -> Rows:
    """Use GloVe and k = 5, because selecting k would double the run time."""
    stochastic = sw.Unbalanced(stochastic=True, max_iterations=10)
    for label, options in {
        "SW, 500 directions": {"rerank": "none", "n_projections": 500},
        "SW": {"rerank": "none"},
        "SUOT": {"rerank": "suot"},
        "USW": {"rerank": "usw"},
        "Stochastic USW": {"rerank": "usw", "unbalanced": stochastic},
        "WMD": {},
        "UOT, first split": {"rerank": "uot"},
    }.items():
        splits = corpus.splits[:1] if "first" in label else corpus.splits
        accuracy = _compute_accuracy(splits, corpus.embeddings["GloVe"], k=5, **options)
        yield label, {"accuracy, %": accuracy}


def _time_reranking(corpus: Corpus) -> Rows:
    collection = sw.Collection(corpus.train, embeddings=corpus.embeddings["MiniLM"])
    for rerank in ("hybrid", "none", "wmd", "usw", "suot", "uot"):
        calls = (partial(collection.search, [query], rerank=rerank) for query in corpus.test[::20])
        yield rerank, {"seconds": statistics.median(map(time_call, calls))}


def _compare_with_pot(corpus: Corpus) -> Rows:
    """POT is timed on 200 documents per query, with their vectors and weights precomputed."""
    embeddings = corpus.embeddings["MiniLM"]

    @cache
    def build_measure(text: str) -> tuple[np.ndarray, np.ndarray]:
        counts = count_content_words(text)
        vocabulary = embeddings.build_vocabulary(list(counts))
        weights = np.array([counts[word] for word in vocabulary.words], float)
        points = vocabulary.compute_vectors(embeddings.table).double().numpy()
        return points, weights / weights.sum()

    def compute_pot_distances(query: str, texts: list[str]) -> list[float]:
        x, a = build_measure(query)
        return [ot.emd2(a, b, ot.dist(x, y, "euclidean")) for y, b in map(build_measure, texts)]

    simulated = [sw.Document(**fields) for fields in corpus.simulate_documents(20_000)]
    for label, documents in (("BBCSport, 515", corpus.train), ("Simulated, 20,000", simulated)):
        collection = sw.Collection(documents, embeddings=embeddings)
        text_by_id = {str(document.id): document.text for document in documents}
        rng, durations, pot_durations = np.random.default_rng(0), [], []
        for query in (article.text for article in corpus.test[::20]):
            (hits,) = collection.search([query], rerank="wmd").results
            expected = compute_pot_distances(query, [text_by_id[hit.id] for hit in hits])
            np.testing.assert_allclose([hit.distance for hit in hits], expected, atol=1e-5)
            texts = [documents[k].text for k in rng.choice(len(documents), 200, replace=False)]
            for text in texts:
                build_measure(text)  # fills the cache before timing
            pot_seconds = time_call(partial(compute_pot_distances, query, texts))
            pot_durations.append(pot_seconds * len(documents) / len(texts))
            durations.append(run_and_time(partial(collection.search, [query], rerank="wmd"), 5)[1])
        medians = statistics.median(durations), statistics.median(pot_durations)
        yield label, build_speedup_row(*medians)


def _measure_collection(
    deployment: Deployment,
    documents: list[dict[str, Any]],
    queries: list[str],
    extra_documents: list[dict[str, Any]],
) -> dict[str, float]:
    """Index `documents`, run `queries`, and then add `extra_documents` one at a time."""
    collection_id, client = post_request(deployment, "collections")["id"], RawClient(deployment)

    def time_request(route: str, **request: Any) -> float:
        path = f"collections/{collection_id}/{route}"
        return post_request(deployment, path, **request)["seconds"]

    index_seconds = sum(
        time_request("documents", documents=documents[start : start + _BATCH_SIZE])
        for start in range(0, len(documents), _BATCH_SIZE)
    )
    headlines = [text.partition("\n")[0] for text in queries]
    row = {"seconds to index": index_seconds}
    for label, texts, options in [
        ("first", headlines[:1], {}),
        ("headline", headlines, {}),
        ("filtered headline", headlines, {"filter": {"shard": {"lt": 10}}}),
        ("article", queries, {}),
        ("WMD article", queries, {"rerank": "wmd"}),
    ]:
        durations = [time_request("search", queries=[text], **options) for text in texts]
        row[f"{label}, seconds"] = statistics.median(durations)
        if label == "article":
            row["slowest article, seconds"] = max(durations)
    requests = (SearchRequest(collection=collection_id, queries=[{"text": q}]) for q in headlines)
    grpc_durations = [time_call(client.build_grpc_call("Search", request)) for request in requests]
    add_durations = [time_request("documents", documents=[extra]) for extra in extra_documents]
    worker_pid = deployment.worker.wait_for_event("worker ready")["pid"]
    return row | {
        "gRPC headline, seconds": statistics.median(grpc_durations),
        "seconds to add one": statistics.median(add_durations),
        "gateway MB": read_megabytes("VmHWM", deployment.gateway.process.pid),
        "worker MB": read_megabytes("VmHWM", worker_pid),
    }


def _sweep_collection_sizes(corpus: Corpus) -> Rows:
    """Search through a service. The queries are articles that are not in the collection."""
    queries = [article.text for article in corpus.test[::6]]
    train = [{"id": article.id, "text": article.text} for article in corpus.train]
    for label, documents in {
        "BBCSport, 515": train,
        "10,000": corpus.simulate_documents(10_000),
        "100,000": corpus.simulate_documents(100_000),
        "100,000 without topics": corpus.simulate_documents(100_000, topics=False),
    }.items():
        with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
            yield label, _measure_collection(deployment, list(documents), queries, train[:9])


TABLES = {
    "defaults": _measure_default_accuracy,
    "weighting": _compare_weightings,
    "methods": _compare_methods,
    "reranking": _time_reranking,
    "pot": _compare_with_pot,
    "scale": _sweep_collection_sizes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="directory of the data sets")
    parser.add_argument("--only", choices=TABLES, nargs="+", default=TABLES, help="tables to print")
    arguments = parser.parse_args()
    sw.warm_up()
    corpus = Corpus(arguments.data)
    for name in arguments.only:
        print_table(TABLES[name](corpus))


if __name__ == "__main__":
    main()
