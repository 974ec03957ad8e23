"""The distance matrix of a collection: its problem and its result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from operator import itemgetter
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from slicewise.core.progress import Progress
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.retrieval.encoders import Weighting
from slicewise.retrieval.metrics import MetricMethod, build_metric
from slicewise.retrieval.queries import CollectionProblem, QueryResult
from slicewise.retrieval.ragged import split_batches
from slicewise.retrieval.scanner import Scanner
from slicewise.retrieval.snapshot import CollectionSnapshot

#: The approximate number of points in the rows, and in the columns, of one block.
_BLOCK_POINTS = {"sliced": 1 << 14, "wmd": 1 << 13, "usw": 1 << 12, "suot": 1 << 11, "uot": 1 << 10}


@dataclass(frozen=True)
class CollectionMatrix(QueryResult):
    """The result of `Collection.distance_matrix` for N documents.

    Attributes:
        ids: The id of each row and column, in the order of insertion.
        distances: Shape (N, N), on the CPU in the collection's precision.
        rho: For an unbalanced distance, the ρ of each marginal, where None means infinite.
            Otherwise None.
        converged: For an unbalanced distance, whether every pair met its tolerance. Otherwise None.

    Examples:
        >>> collection = sw.Collection([sw.Document(x, points=[x]) for x in (0, 3)])
        >>> result = collection.distance_matrix()
        >>> result.ids, round(result.distances[0, 1].item(), 6)
        (['0', '3'], 3.0)
    """

    ids: list[str]
    distances: Tensor


class BlockOutput(TypedDict):
    distances: np.ndarray
    converged: bool


class MatrixProblem(CollectionProblem[CollectionMatrix, BlockOutput]):
    """An item is one block of the matrix."""

    def __init__(
        self,
        snapshot: CollectionSnapshot,
        *,
        method: MetricMethod | None,
        weighting: Weighting,
        unbalanced: Unbalanced | None,
    ) -> None:
        metric = build_metric(snapshot.encoder, "method", method, weighting, unbalanced)
        super().__init__(snapshot, metric)

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice]]:
        max_points, is_symmetric = _BLOCK_POINTS[self.metric.method], self.metric.is_symmetric
        sizes = self.snapshot.point_counts[self.snapshot.ordered_positions]
        sizes = np.maximum(sizes, math.sqrt(max_points)).astype(np.int64)
        spans = [slice(batch[0], batch[-1] + 1) for batch in split_batches(sizes, max_points)]
        return [
            (rows, columns)
            for rows, columns in product(spans, spans)
            if not is_symmetric or rows.start <= columns.start
        ]

    def __len__(self) -> int:
        return len(self._blocks)

    def _generate_outputs(
        self, items: range, scanner: Scanner, progress: Progress | None
    ) -> Iterator[BlockOutput]:
        snapshot, order = self.snapshot, self.snapshot.ordered_positions
        for rows, blocks in groupby(self._blocks[items.start : items.stop], itemgetter(0)):
            column_blocks = [None if columns == rows else order[columns] for _, columns in blocks]
            if self.metric.method == "sliced":
                for matrix in scanner.compute_matrices(order[rows], column_blocks, progress):
                    yield {"distances": matrix, "converged": True}
                continue
            x = snapshot.gather_measures(order[rows])
            for columns in column_blocks:
                y = None if columns is None else snapshot.gather_measures(columns)
                matrix, converged = self.metric.compute_matrix(x, y, progress)
                yield {"distances": matrix, "converged": converged}

    def build_result(self, outputs: list[BlockOutput]) -> CollectionMatrix:
        snapshot = self.snapshot
        matrix = np.empty((snapshot.size,) * 2, snapshot.encoder.options.precision)
        for (rows, columns), output in zip(self._blocks, outputs, strict=True):
            matrix[rows, columns] = output["distances"]
            if self.metric.is_symmetric:
                matrix[columns, rows] = output["distances"].T
        convergence = self._summarize_convergence(outputs)
        return CollectionMatrix(snapshot.list_ids(), torch.from_numpy(matrix), **convergence)
