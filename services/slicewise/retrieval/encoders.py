"""Encoders, which convert a collection's documents to measures and set up their slicing."""

import secrets
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.interface import Problem
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.standardization import Standardization, fit_standardization
from slicewise.retrieval.documents import Document
from slicewise.retrieval.ragged import compute_starts
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.sentence_models import SentenceModel
from slicewise.retrieval.tokenization import count_words, expand_negations
from slicewise.retrieval.word_embeddings import WordVectors
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import SlicedOptions
from slicewise.unbalanced.default_rho import compute_default_rho
from slicewise.validation.measures import MeasureInput, check_compatible_points, validate_measures

Weighting = Literal["frequency", "idf"]

_RHO_SAMPLE_SIZE = 32  # documents from which the default ρ is estimated


@dataclass(frozen=True)
class EncoderFit:
    """The parameters that a collection fits to its first documents, and again in a refit."""

    example_point: np.ndarray  # all points must have its shape
    directions: np.ndarray  # stored, because the sketches are valid only for these
    mean: np.ndarray | None = None  # with `standardize`
    scale: np.ndarray | None = None
    sliced_rho: float = 1
    exact_rho: float = 1
    document_count: int = 0  # for text
    words: list[str] = field(default_factory=list)
    document_frequencies: np.ndarray | None = None  # how many texts contain each of `words`
    id: str = field(default_factory=lambda: secrets.token_hex(16))


@dataclass(frozen=True, kw_only=True)
class Encoder(ABC):
    options: SlicedOptions
    fit: EncoderFit | None = None  # None until the first documents are added

    kind: ClassVar[Literal["text", "measure"]]

    @abstractmethod
    def check_documents(self, documents: Sequence[Document], field: str) -> np.ndarray:
        """Reject documents that cannot be encoded, and return their approximate point counts."""

    @abstractmethod
    def encode_documents(self, documents: Sequence[Document]) -> tuple[RaggedMeasures, np.ndarray]:
        """Return the measures of the checked documents that are not empty, and their indices."""

    @abstractmethod
    def build_measures(
        self, encoded: RaggedMeasures, weighting: Weighting = "frequency"
    ) -> Measures:
        """Return the points and the normalized weights that distances are computed on."""

    def _check_kind(self, documents: Sequence[Document], field: str) -> None:
        for index, document in enumerate(documents):
            if (document.text is None) == (document.points is None):
                raise InputError(f"{field}[{index}]", "must have either text or a measure")
            if (kind := "measure" if document.text is None else "text") == self.kind:
                continue
            reason = "this collection holds measures"
            if self.kind == "text":
                reason = "this collection holds text; for measures, create one with a space"
            raise InputError(f"{field}[{index}].{kind}", f"cannot be used: {reason}")

    def build_estimator(self, x: Measures, y: Measures | None, **overrides: Any) -> SlicedEstimator:
        """Use the collection's options. `build_measures` has already standardized the points."""
        options = replace(self.options, standardize=False, **overrides)
        return SlicedEstimator(x, y, options, compute_intervals=False)

    @property
    def exact_p(self) -> float:
        """The order of the unsliced distances that re-rank candidates."""
        return self.options.p

    @cached_property
    def standardization(self) -> Standardization | None:
        if self.fit is None or self.fit.mean is None:
            return None
        return Standardization(torch.tensor(self.fit.mean), torch.tensor(self.fit.scale))

    def _create_fit(self, encoded: RaggedMeasures, sample: Measures) -> EncoderFit:
        """Fit every parameter but ρ. `sample` holds a few of the measures in `encoded`."""
        example_point = sample.points[:1].numpy().copy()
        return EncoderFit(example_point, self.build_estimator(sample, None).get_host_directions())

    def fit_parameters(self, encoded: RaggedMeasures) -> "Encoder":
        """Return a copy of this encoder fitted to `encoded`. A refit keeps the directions."""
        unfitted = replace(self, fit=None)
        indices = np.unique(np.linspace(0, len(encoded) - 1, _RHO_SAMPLE_SIZE).astype(int))
        subset = encoded.select_measures(indices)
        fit = unfitted._create_fit(encoded, unfitted.build_measures(subset))
        fit = replace(fit, directions=(self.fit or fit).directions)
        sample = replace(self, fit=fit).build_measures(subset)
        exact = self.build_estimator(sample, None, method="exact", p=self.exact_p, directions=None)
        sliced_rho = compute_default_rho(self.build_estimator(sample, None))
        fit = replace(fit, sliced_rho=sliced_rho, exact_rho=compute_default_rho(exact))
        return replace(self, fit=fit)

    def _prepare_slicing(self, encoded: RaggedMeasures) -> tuple[Measures, np.ndarray]:
        """Return the measures to slice, and the directions."""
        assert self.fit
        return self.build_measures(encoded), self.fit.directions

    def build_problem(self, encoded: RaggedMeasures, progress: Progress | None) -> Problem:
        """Return a backend problem whose x holds the features of `encoded`."""
        measures, directions = self._prepare_slicing(encoded)
        evaluator = self.build_estimator(measures, None, directions=None).evaluator
        return evaluator.build_problem(directions, progress=progress)

    def tabulate_features(self, encoded: RaggedMeasures) -> tuple[Tensor, np.ndarray]:
        """Return the points of `build_problem` as a table, and each point's int32 row in it."""
        table = self.build_problem(encoded, None).x.points
        return table, np.arange(len(encoded.points), dtype=np.int32)


def normalize_masses(masses: np.ndarray, starts: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return float64 weights that sum to 1 in each measure, and each measure's total mass."""
    totals = np.add.reduceat(masses, starts[:-1], dtype=np.float64)
    return torch.from_numpy(masses / np.repeat(totals, np.diff(starts))), torch.from_numpy(totals)


@dataclass(frozen=True, kw_only=True)
class MeasureEncoder(Encoder):
    kind = "measure"

    def _validate_measures(self, documents: Sequence[Document], field: str) -> Measures:
        paths = [f"{field}[{index}].measure" for index in range(len(documents))]
        inputs = [
            MeasureInput(document.points, document.weights, f"{path}.points", f"{path}.weights")  # type: ignore[arg-type]
            for document, path in zip(documents, paths, strict=True)
        ]
        measures = validate_measures(inputs, self.options.space, self.options.dtype).detach()
        if self.fit:
            template = measures.points.new_empty(0, *self.fit.example_point.shape[1:])
            points_field = inputs[0].points_field
            check_compatible_points(template, "the collection", measures.points, points_field)
        return measures

    def check_documents(self, documents: Sequence[Document], field: str) -> np.ndarray:
        self._check_kind(documents, field)
        return np.diff(self._validate_measures(documents, field).starts if documents else [0])

    def encode_documents(self, documents: Sequence[Document]) -> tuple[RaggedMeasures, np.ndarray]:
        measures = self._validate_measures(documents, "documents")
        masses = torch.cat([item.get_unnormalized_weights() for item in measures.split_measures()])
        # Copy, because the caller may modify its arrays later.
        points = measures.points.to("cpu", self.options.dtype, copy=True).numpy()
        encoded = RaggedMeasures(measures.starts, points, masses.cpu().numpy())
        return encoded, np.arange(len(measures))

    def build_measures(
        self, encoded: RaggedMeasures, weighting: Weighting = "frequency"
    ) -> Measures:
        weights, total_masses = normalize_masses(encoded.masses, encoded.starts)
        measures = Measures(torch.from_numpy(encoded.points), weights, encoded.starts, total_masses)
        if self.standardization:
            return self.standardization.transform_measures(measures)
        return measures

    def _create_fit(self, encoded: RaggedMeasures, sample: Measures) -> EncoderFit:
        fit = super()._create_fit(encoded, sample)
        if not self.options.standardize:
            return fit
        standardization = fit_standardization([self.build_measures(encoded)])
        return replace(fit, mean=standardization.mean.numpy(), scale=standardization.scale.numpy())


@dataclass(frozen=True, kw_only=True)
class TextEncoder(Encoder):
    """Encodes a text as the unit vectors of its words, weighted by their counts."""

    vectors: WordVectors
    stop_words: frozenset[str]
    sentence_model: SentenceModel | None
    stores_text: bool
    #: These two differ in collections that version 0.3.0 created, which keep their answers.
    expands_negations: bool = True
    search_method: Literal["hybrid", "wmd"] = "hybrid"

    kind = "text"

    @property
    def exact_p(self) -> float:
        return 1

    def check_documents(self, documents: Sequence[Document], field: str) -> np.ndarray:
        self._check_kind(documents, field)
        for index, document in enumerate(documents):
            if not isinstance(document.text, str):
                message = f"is {document.text!r:.40}; expected a string"
                raise InputError(f"{field}[{index}].text", message)
        lengths = np.array([len(document.text or "") for document in documents])
        return np.asarray(1 + 0.25 * lengths**0.8, np.int64)  # a long text repeats its words

    def _count_words(self, document: Document, stop_words: frozenset[str]) -> Counter[str]:
        text = document.text or ""
        text = expand_negations(text) if self.expands_negations else text
        return count_words(text, stop_words, self.vectors.has_word)

    def describe_empty_text(self, document: Document) -> str:
        """Return why `encode_documents` omits this document. It quotes none of the text."""
        if self._count_words(document, self.stop_words):
            return "has no word that the collection's word vectors know"
        if self._count_words(document, frozenset()):
            return "has only stop words, which the collection ignores"
        return "has no words"

    def encode_documents(self, documents: Sequence[Document]) -> tuple[RaggedMeasures, np.ndarray]:
        counters = [self._count_words(document, self.stop_words) for document in documents]
        # Words are sorted, so that a measure does not depend on the rest of its batch.
        vocabulary = self.vectors.build_vocabulary(sorted(set[str]().union(*counters)))
        index_by_word = {word: index for index, word in enumerate(vocabulary.words.tolist())}
        word_lists = [sorted(index_by_word.keys() & counter.keys()) for counter in counters]
        points = np.array([index_by_word[word] for words in word_lists for word in words], np.int32)
        pairs = zip(counters, word_lists, strict=True)
        masses = np.array([counter[word] for counter, words in pairs for word in words], np.float32)
        sizes = np.array(list(map(len, word_lists)))
        encoded = RaggedMeasures(compute_starts(sizes[sizes > 0]), points, masses, vocabulary)
        return encoded, np.flatnonzero(sizes)

    @cached_property
    def _frequency_by_word(self) -> dict[str, int]:
        assert self.fit
        assert self.fit.document_frequencies is not None
        return dict(zip(self.fit.words, self.fit.document_frequencies.tolist(), strict=True))

    def compute_masses(self, encoded: RaggedMeasures, weighting: Weighting) -> np.ndarray:
        """Return each word's unnormalized mass, in float64."""
        if weighting == "frequency":
            return encoded.masses.astype(np.float64)
        assert self.fit
        assert encoded.vocabulary
        words = encoded.vocabulary.words.tolist()
        frequencies = np.array([self._frequency_by_word.get(word, 0) for word in words])
        idf = 1 + np.log((1 + self.fit.document_count) / (1 + frequencies))
        return np.asarray(encoded.masses * idf[encoded.points])

    def _embed_words(
        self, table: Tensor, encoded: RaggedMeasures, weighting: Weighting
    ) -> Measures:
        assert encoded.vocabulary
        vectors = encoded.vocabulary.compute_vectors(table)
        points = vectors.index_select(0, torch.from_numpy(encoded.points))
        weights, _ = normalize_masses(self.compute_masses(encoded, weighting), encoded.starts)
        return Measures(points, weights, encoded.starts)

    def build_measures(
        self, encoded: RaggedMeasures, weighting: Weighting = "frequency"
    ) -> Measures:
        return self._embed_words(self.vectors.table, encoded, weighting)

    def _create_fit(self, encoded: RaggedMeasures, sample: Measures) -> EncoderFit:
        distinct = encoded.deduplicate_vocabulary()
        assert distinct.vocabulary
        return replace(
            super()._create_fit(encoded, sample),
            document_count=len(encoded),
            words=distinct.vocabulary.words.tolist(),
            document_frequencies=np.bincount(distinct.points),
        )

    @cached_property
    def _slicing_table(self) -> Tensor:
        """With fewer directions than dimensions, the embedding table is projected only once."""
        assert self.fit
        if len(self.fit.directions) >= self.vectors.table.shape[1]:
            return self.vectors.table
        return self.vectors.table @ torch.tensor(self.fit.directions.T, dtype=torch.float32)

    def _prepare_slicing(self, encoded: RaggedMeasures) -> tuple[Measures, np.ndarray]:
        if (table := self._slicing_table) is self.vectors.table:
            return super()._prepare_slicing(encoded)
        return self._embed_words(table, encoded, "frequency"), np.eye(table.shape[1])

    def tabulate_features(self, encoded: RaggedMeasures) -> tuple[Tensor, np.ndarray]:
        assert encoded.vocabulary
        table = encoded.vocabulary.compute_vectors(self._slicing_table)
        return table, encoded.points.astype(np.int32)
