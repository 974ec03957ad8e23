"""The distances that compare the documents of a collection."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from slicewise.core.errors import InputError, check_choice
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.retrieval.encoders import Encoder, TextEncoder, Weighting
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.sentence_models import SentenceModel
from slicewise.retrieval.wmd import WmdSolver
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.unbalanced.pairwise import UnbalancedSolver, to_public_rho

Rerank = Literal["hybrid", "wmd", "uot", "usw", "suot", "none"]
MetricMethod = Literal["sliced", "wmd", "uot", "usw", "suot"]

_MIN_IDF_DOCUMENTS = 10


@dataclass(frozen=True)
class Metric:
    encoder: Encoder
    method: MetricMethod | Literal["hybrid"]
    weighting: Weighting = "frequency"
    unbalanced: Unbalanced | None = None  # with the default ρ filled in

    @property
    def rho(self) -> tuple[float | None, float | None] | None:
        rho = self.unbalanced.parse_rho() if self.unbalanced else None
        return rho and to_public_rho(rho)

    @property
    def is_symmetric(self) -> bool:
        return self.rho is None or self.rho[0] == self.rho[1]

    @property
    def is_exact(self) -> bool:
        """Whether it is unsliced."""
        return self.method in ("wmd", "uot")

    @property
    def sentence_model(self) -> SentenceModel | None:
        """The model that embeds the queries, if this metric uses one."""
        if self.method == "hybrid" and isinstance(self.encoder, TextEncoder):
            return self.encoder.sentence_model
        return None

    def build_estimator(self, x: Measures, y: Measures | None) -> SlicedEstimator:
        overrides = {"method": "exact", "directions": None} if self.is_exact else {}
        return self.encoder.build_estimator(x, y, unbalanced=self.unbalanced, **overrides)

    def compute_matrix(
        self, x: RaggedMeasures, y: RaggedMeasures | None, progress: Progress | None
    ) -> tuple[np.ndarray, bool]:
        """Return the distances, within x if y is None, and whether every solver converged.

        The method "sliced" uses a `Scanner` instead, and "hybrid" a `HybridRanker`.
        """
        encoder = self.encoder
        if self.is_exact and isinstance(encoder, TextEncoder):
            solver = WmdSolver(encoder, x if y is None else y, self.weighting)
            is_triangular, rows, converged = y is None and self.is_symmetric, [], True
            for index in range(len(x)):
                query = x.select_measures(np.array([index]))
                first_column = index + 1 if is_triangular else 0
                row, row_converged = solver.compute_distances(
                    query, first_column, self.unbalanced, progress
                )
                rows.append(row)
                converged &= row_converged
            matrix = np.stack(rows)
            return matrix + matrix.T if is_triangular else matrix, converged
        estimator = self.build_estimator(
            encoder.build_measures(x, self.weighting),
            None if y is None else encoder.build_measures(y, self.weighting),
        )
        estimate = (UnbalancedSolver(estimator) if self.unbalanced else estimator).run(progress)
        return estimate.distances.numpy(), estimate.converged is not False


def build_metric(
    encoder: Encoder,
    field: Literal["rerank", "method"],
    name: str | None,
    weighting: Weighting,
    unbalanced: Unbalanced | None,
) -> Metric:
    """Validate a user's options. `field` is the parameter whose value is `name`."""
    if name is not None:
        check_choice(field, name, get_args(Rerank if field == "rerank" else MetricMethod))
    elif unbalanced:
        name = unbalanced.method
    else:
        name = "wmd" if encoder.kind == "text" and field == "rerank" else "sliced"
    check_choice("weighting", weighting, get_args(Weighting))
    if name == "hybrid" and encoder.kind != "text":
        raise InputError(field, "'hybrid' matches words, but this collection holds measures")
    method: MetricMethod = "sliced" if name == "none" else name  # type: ignore[assignment]
    if weighting == "idf":
        _check_idf_available(encoder, method)
    selection = f"but {field} is {name!r}"
    if method in ("sliced", "wmd", "hybrid"):
        if unbalanced:
            raise InputError("unbalanced", f"is only for 'uot', 'usw' and 'suot', {selection}")
        return Metric(encoder, method, weighting)
    unbalanced = unbalanced or Unbalanced()
    if method != "suot" and unbalanced.method != "usw":
        raise InputError("unbalanced.method", f"is {unbalanced.method!r}, {selection}")
    if unbalanced.stochastic and method != "usw":
        raise InputError("unbalanced.stochastic", f"is only for 'usw', {selection}")
    unbalanced.validate()
    if unbalanced.rho is None and (fit := encoder.fit):
        unbalanced = replace(unbalanced, rho=fit.exact_rho if method == "uot" else fit.sliced_rho)
    unbalanced = replace(unbalanced, method="suot" if method == "suot" else "usw")
    return Metric(encoder, method, weighting, unbalanced)


def _check_idf_available(encoder: Encoder, method: MetricMethod) -> None:
    if encoder.kind != "text" or method in ("sliced", "hybrid"):
        message = "'idf' is only for text with 'wmd', 'uot', 'usw' or 'suot'; use 'frequency'"
        raise InputError("weighting", message)
    if encoder.fit and (count := encoder.fit.document_count) < _MIN_IDF_DOCUMENTS:
        message = f"'idf' is fitted to {count} documents"
        hint = f"refit the collection when it has at least {_MIN_IDF_DOCUMENTS}"
        raise InputError("weighting", f"{message}; {hint}")
