"""Word vectors: provided by the user, or derived from the token embeddings of a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import tokenizers
import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.retrieval.embedding_readers import read_word_vectors
from slicewise.retrieval.model_hub import fetch_model_directory
from slicewise.retrieval.ragged import compute_starts, select_lists
from slicewise.retrieval.token_tables import select_token_table
from slicewise.retrieval.tokenization import normalize_text
from slicewise.validation.arrays import Array, as_tensor, check_finite

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_COSINE_SAMPLE_SIZE = 512
_MIN_EXPONENT, _MAX_EXPONENT = 4, 32


@dataclass(frozen=True)
class Vocabulary:
    """Words, each with a list of rows of an embedding table.

    A word's vector is the sum of its rows times its scale, which gives it unit norm.
    """

    words: np.ndarray  # of str
    starts: np.ndarray  # offsets into `rows`
    rows: np.ndarray
    scales: np.ndarray

    def select_words(self, indices: np.ndarray) -> "Vocabulary":
        starts, entries = select_lists(self.starts, indices)
        return Vocabulary(self.words[indices], starts, self.rows[entries], self.scales[indices])

    def compute_vectors(self, table: Tensor) -> Tensor:
        rows, starts, scales = map(torch.from_numpy, (self.rows, self.starts, self.scales))
        sums = torch.nn.functional.embedding_bag(rows.long(), table, starts[:-1], mode="sum")
        return sums.mul_(scales[:, None])


def concatenate_vocabularies(vocabularies: Sequence[Vocabulary]) -> Vocabulary:
    return Vocabulary(
        words=np.concatenate([item.words for item in vocabularies]),
        starts=compute_starts(np.concatenate([np.diff(item.starts) for item in vocabularies])),
        rows=np.concatenate([item.rows for item in vocabularies]),
        scales=np.concatenate([item.scales for item in vocabularies]),
    )


class WordVectors:
    """Word embeddings, with which a `Collection` converts texts to measures.

    A word's point is v / ‖v‖, so the norm of its vector v is ignored. So is letter case: of words
    that differ only in case, the first is used. A word whose vector is 0 is unknown.

    Args:
        words: V strings.
        vectors: One row for each word, shape (V, d).

    Raises:
        InputError: If a word is not a string, or `vectors` has the wrong shape or is not finite.

    Examples:
        >>> vectors = sw.WordVectors(["Cat", "dog"], [[1.0, 0.0], [0.0, 2.0]])
        >>> collection = sw.Collection([sw.Document("a", "the cat")], embeddings=vectors)
        >>> round(collection.search(["a dog"], rerank="wmd").results[0][0].distance, 4)
        1.4142
    """

    def __init__(self, words: Sequence[str], vectors: Array) -> None:
        table = as_tensor(vectors, "embeddings.vectors").detach().cpu()
        if table.ndim != 2 or len(table) != len(words) or not table.numel():
            expected = f"one non-empty row for each of {len(words)} words"
            message = f"has shape {tuple(table.shape)}; expected {expected}"
            raise InputError("embeddings.vectors", message)
        check_finite(table, "embeddings.vectors")
        for index, word in enumerate(words):
            if not isinstance(word, str):
                raise InputError(f"embeddings.words[{index}]", f"is {word!r:.40}; expected a str")
        magnitudes = table.abs().amax(1, keepdim=True)
        self.table = (table / torch.where(magnitudes > 0, magnitudes, 1)).float().contiguous()
        self.words = list(map(str, words))

    @staticmethod
    def read(path: str | Path) -> "WordVectors":
        r"""Read a GloVe, word2vec (text or binary) or fastText `.vec` file.

        Args:
            path: The file. Its format is detected from its content.

        Returns:
            The vectors of all its words.

        Raises:
            InputError: If the file is malformed or truncated, or has a non-finite value.
            OSError: If the file cannot be read.

        Examples:
            >>> import pathlib, tempfile
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     path = pathlib.Path(directory, "vectors.txt")
            ...     _ = path.write_text("cat 1.0 0.0\ndog 0.0 1.0\n")
            ...     sw.WordVectors.read(path).words
            ['cat', 'dog']
        """
        return WordVectors(*read_word_vectors(Path(path).read_bytes(), "path"))

    @staticmethod
    def from_model(name: str | Path = DEFAULT_MODEL) -> "WordVectors":
        """Use the input embeddings of a text model. A word's vector is the sum over its tokens.

        Args:
            name: A model on the Hugging Face hub, optionally as "name@revision", or a directory
                that contains `tokenizer.json` and `model.safetensors`.

        Returns:
            Vectors for every word that the model can tokenize without a special token.

        Raises:
            InputError: If the files are unavailable, or the embedding matrix cannot be identified.

        Examples:
            >>> vectors = sw.WordVectors.from_model("bert-base-uncased")  # doctest: +SKIP
        """
        hint = (
            "without the Hugging Face hub, set `embeddings` to a GloVe, word2vec or fastText file, "
            "to words and vectors, or to a directory that contains the model"
        )
        filenames = "tokenizer.json", "model.safetensors"
        directory = fetch_model_directory(name, filenames, field="embeddings.model", hint=hint)
        tokenizer_path, weights_path = (directory / filename for filename in filenames)
        tokenizer_json = tokenizer_path.read_text(encoding="utf-8")
        tokenizer, special_rows = _load_tokenizer(tokenizer_json)
        token_count = tokenizer.get_vocab_size()
        while token_count - 1 in special_rows:  # no word uses them, and some tables omit them
            token_count -= 1
        with safetensors.safe_open(weights_path, "pt") as file:
            shapes = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
            table = file.get_tensor(select_token_table(shapes, token_count)).float()
        return TokenVectors(tokenizer_json, table, _detect_word_prefix(tokenizer))

    @cached_property
    def similarity_exponent(self) -> int:
        """The γ of the hybrid score, a power of two for which cos^γ of unrelated words is near 0.

        It is about 64 c², where c is the 99th percentile of the cosines between rows of the table:
        4 for the default vectors, and 16 for GloVe's, with which 4 would halve the recall.
        """
        if len(self.table) < _COSINE_SAMPLE_SIZE:
            return _MIN_EXPONENT
        rows = self.table[:: len(self.table) // _COSINE_SAMPLE_SIZE][:_COSINE_SAMPLE_SIZE]
        units = torch.nn.functional.normalize(rows.double())
        cosine = np.quantile((units @ units.T).numpy()[np.triu_indices(len(units), 1)], 0.99)
        return int(2 ** round(math.log2(np.clip(64 * cosine**2, _MIN_EXPONENT, _MAX_EXPONENT))))

    @cached_property
    def _row_by_word(self) -> dict[str, int]:
        rows = np.flatnonzero(self.table.numpy().any(1))[::-1].tolist()
        return {normalize_text(self.words[row]): row for row in rows}

    def has_word(self, word: str) -> bool:
        """Return whether a case-folded word has its own row in the embedding table."""
        return word in self._row_by_word

    def _find_rows(self, words: list[str]) -> list[list[int]]:
        return [[self._row_by_word[word]] if self.has_word(word) else [] for word in words]

    def build_vocabulary(self, words: list[str]) -> Vocabulary:
        """Return the vocabulary of those case-folded `words` that have a nonzero vector."""
        row_lists = self._find_rows(words)
        vocabulary = Vocabulary(
            words=np.array(list(compress(words, row_lists)), object),
            starts=compute_starts([len(rows) for rows in row_lists if rows]),
            rows=np.fromiter(chain.from_iterable(row_lists), np.int32),
            scales=np.ones(sum(map(bool, row_lists)), np.float32),
        )
        sums = vocabulary.compute_vectors(self.table).numpy()
        norms = np.sqrt(np.einsum("wd,wd->w", sums, sums, dtype=np.float64))
        np.divide(1, norms, out=vocabulary.scales, where=norms > 0, casting="same_kind")
        return vocabulary.select_words(np.flatnonzero(norms))


class TokenVectors(WordVectors):
    """The token embeddings of a model. A word's rows are those of its tokens."""

    def __init__(self, tokenizer_json: str, table: Tensor, word_prefix: str) -> None:
        # The original JSON is stored, because `Tokenizer.to_str` varies between library versions.
        self.tokenizer_json, self.table, self.word_prefix = tokenizer_json, table, word_prefix
        self._tokenizer, self._special_rows = _load_tokenizer(tokenizer_json)

    def has_word(self, word: str) -> bool:
        return self._tokenizer.token_to_id(word) is not None

    def _find_rows(self, words: list[str]) -> list[list[int]]:
        # Batch encoding would start a second thread pool beside torch's.
        row_lists = (_encode_text(self._tokenizer, self.word_prefix + word) for word in words)
        return [rows if self._special_rows.isdisjoint(rows) else [] for rows in row_lists]


def _load_tokenizer(tokenizer_json: str) -> tuple[Any, set[int]]:
    """Return the tokenizer, and the rows of special tokens such as [UNK].

    transformers requires tokenizers 0.23, so this also works with that version's interface.
    """
    tokenizer: Any = tokenizers.Tokenizer.from_str(tokenizer_json)
    if tokenizers.__version__.startswith("0."):
        tokenizer.no_padding()
        tokenizer.no_truncation()
        added_tokens = tokenizer.get_added_tokens_decoder()
    else:
        tokenizer.padding = tokenizer.truncation = None
        tokenizer = tokenizer.compile()
        added_tokens = tokenizer.added_tokens
    return tokenizer, {row for row, token in added_tokens.items() if token.special}


def _encode_text(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def _detect_word_prefix(tokenizer: Any) -> str:
    """Return the prefix that gives a single word the tokens that it has inside a sentence.

    In byte-level BPE a word's first token includes the preceding space. Without it, the word is
    split as if it continued another. Other tokenizers add the space themselves, or ignore it.
    """
    bare, spaced, sentence = (_encode_text(tokenizer, text) for text in ("a", " a", "a a"))
    return " " if spaced != bare and sentence == bare + spaced else ""
