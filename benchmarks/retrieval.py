"""Measures how often a search finds the article of a BBCSport headline, and how long it takes.

python -m benchmarks.retrieval --data DIR [--only NAME]

DIR is as for `benchmarks.search`. The headline is removed from each article. The hybrid score was
tuned on the headlines of the even rows, and those of the odd rows are held out.
"""

import statistics
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

import slicewise as sw
from benchmarks.search import Corpus, count_content_words
from benchmarks.tables import Rows, run_tables
from benchmarks.timing import run_and_time, time_call
from slicewise.retrieval.sentence_models import SentenceModel
from slicewise.retrieval.word_embeddings import DEFAULT_MODEL

#: Maps a query to the rows of its ten best texts.
Search = Callable[[str], list[int]]

load_corpus = cache(Corpus)


def _split_articles(corpus: Corpus) -> tuple[list[str], list[str]]:
    """Return the headlines and the bodies."""
    pairs = [article.text.partition("\n") for article in corpus.articles]
    return [headline for headline, _, _ in pairs], [body.strip() for _, _, body in pairs]


def _select_best_rows(scores: np.ndarray) -> list[int]:
    rows = np.argpartition(-scores, 10)[:10]
    return rows[np.argsort(-scores[rows])].tolist()


def _build_tfidf_search(texts: list[str]) -> Search:
    vectorizer = TfidfVectorizer(stop_words="english", dtype=np.float32)
    matrix = vectorizer.fit_transform(texts).T.tocsr()  # an inverted index
    return lambda query: _select_best_rows((vectorizer.transform([query]) @ matrix).toarray()[0])


def _build_scipy_search(texts: list[str], vectors: sw.WordVectors, k1: float) -> Search:
    """Compute soft BM25 with the exponent 4, from one dense vector for each stored word."""
    counters = list(map(count_content_words, texts))
    vocabulary = vectors.build_vocabulary(sorted(set().union(*counters)))
    column_by_word = {word: column for column, word in enumerate(vocabulary.words)}
    entries = [
        (count, row, column_by_word[word])
        for row, counter in enumerate(counters)
        for word, count in counter.items()
        if word in column_by_word
    ]
    values, rows, columns = zip(*entries, strict=True)
    counts = scipy.sparse.csr_array((np.float32(values), (rows, columns)))
    frequency_by_word = Counter(vocabulary.words[counts.indices])
    table, lengths = vocabulary.compute_vectors(vectors.table), counts.sum(1)
    saturations = (k1 * (0.25 + 0.75 * lengths / lengths.mean()))[:, None]

    def search(query: str) -> list[int]:
        counter = count_content_words(query)
        words = vectors.build_vocabulary(list(counter))
        frequencies = np.array([frequency_by_word[word] for word in words.words])
        idf = np.log1p((len(texts) - frequencies + 0.5) / (frequencies + 0.5))
        weights = np.float32(idf * [counter[word] for word in words.words])
        cosines = table @ words.compute_vectors(vectors.table).T
        soft_counts = counts @ cosines.relu_().square_().square_().numpy()
        fractions = soft_counts / (soft_counts + saturations)
        return _select_best_rows(np.einsum("tw,w->t", fractions, weights))

    return search


def _build_sentence_search(texts: list[str]) -> Search:
    embed_texts = partial(
        SentenceModel.pin_revision(DEFAULT_MODEL).embed_texts, device=torch.device("cpu")
    )
    matrix = embed_texts(texts, "document")
    return lambda query: _select_best_rows(
        np.einsum("td,d->t", matrix, embed_texts([query], "query")[0])
    )


def _build_collection_search(texts: list[str], rerank: str | None = None, **options) -> Search:
    collection = sw.Collection([sw.Document(*pair) for pair in enumerate(texts)], **options)
    return lambda query: [
        int(hit.id) for hit in collection.search([query], rerank=rerank).results[0]
    ]


def _time_queries(search: Search, queries: list[str]) -> float:
    search(queries[0])
    return statistics.median(time_call(partial(search, query)) for query in queries)


def _measure_recall(directory: Path) -> Rows:
    """A hit is correct if it has the article's body, because some articles appear twice."""
    corpus = load_corpus(directory)
    headlines, bodies = _split_articles(corpus)
    minilm, glove = corpus.embeddings["MiniLM"], corpus.embeddings["GloVe"]
    for label, build_search in {
        "hybrid": partial(_build_collection_search, embeddings=minilm),
        "hybrid, sentence model": partial(
            _build_collection_search, embeddings=minilm, sentence_model=DEFAULT_MODEL
        ),
        "hybrid, GloVe": partial(_build_collection_search, embeddings=glove),
        "wmd": partial(_build_collection_search, embeddings=minilm, rerank="wmd"),
        "TF-IDF": _build_tfidf_search,
        "Sentence model alone": _build_sentence_search,
        "Soft BM25, k1 = 1.2": partial(_build_scipy_search, vectors=minilm, k1=1.2),
        "Soft BM25, k1 = 1.2, GloVe": partial(_build_scipy_search, vectors=glove, k1=1.2),
    }.items():
        search = build_search(bodies)
        hits = [
            [bodies[row] == body for row in search(headline)]
            for headline, body in zip(headlines, bodies, strict=True)
        ]
        row = {
            f"{subset} at {k}, %": 100 * np.mean([any(item[:k]) for item in items])
            for subset, items in {"held out": hits[1::2], "all": hits}.items()
            for k in (1, 10)
        }
        yield label, row | {"seconds": _time_queries(search, headlines[1::8])}


def _compare_speed(directory: Path) -> Rows:
    corpus = load_corpus(directory)
    headlines, bodies = _split_articles(corpus)
    vectors = corpus.embeddings["MiniLM"]
    simulated = [fields["text"] for fields in corpus.simulate_documents(100_000)]
    for texts in (bodies, simulated):
        searches = {
            "slicewise": _build_collection_search(texts, embeddings=vectors),
            "SciPy": _build_scipy_search(texts, vectors, 2),
            "TF-IDF": _build_tfidf_search(texts),
        }
        for label, queries in {"headline": headlines[1::16], "article": bodies[1::64]}.items():
            durations = [  # interleaved, because the machine's speed drifts
                [run_and_time(partial(search, query), 3)[1] for search in searches.values()]
                for query in queries
            ]
            row = dict(
                zip((f"{name}, seconds" for name in searches), np.median(durations, 0), strict=True)
            )
            yield f"{len(texts):,} texts, {label}", row


def main() -> None:
    run_tables(__doc__, {"recall": _measure_recall, "speed": _compare_speed})


if __name__ == "__main__":
    main()
