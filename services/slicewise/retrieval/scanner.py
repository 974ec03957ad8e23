"""Scans of the stored documents on the CPU: lower bounds and sliced distances."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.interface import Problem
from slicewise.core.progress import Progress
from slicewise.retrieval.ragged import split_batches
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.sketches import Sketches, compute_host_distances, compute_lower_bounds
from slicewise.retrieval.snapshot import CollectionSnapshot

BATCH_POINTS = 1 << 16


class Scanner:
    """Processes one query at a time. `DeviceScanner` overrides its methods for a GPU."""

    def __init__(self, snapshot: CollectionSnapshot) -> None:
        self.snapshot, self.device = snapshot, torch.device("cpu")
        self._cached_problem: tuple[RaggedMeasures, Problem] | None = None

    def split_queries(self, sizes: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the indices of each batch of queries, from their point counts."""
        return iter(np.arange(len(sizes))[:, None])

    def compute_bounds(self, queries: RaggedMeasures, progress: Progress | None) -> Tensor:
        """Return lower bounds of the sliced distances, shape (queries, positions)."""
        sketches = [segment.sketches for segment in self.snapshot.segments if segment.sketches]
        problem = self._load_queries(queries, progress)
        bounds = compute_lower_bounds(problem, sketches, self._compute_sketch_distances)
        unit = self.snapshot.encoder.options.space.length_unit
        return bounds if unit == 1 else bounds.mul_(unit)

    def compute_distances(
        self, queries: RaggedMeasures, shortlists: list[np.ndarray], progress: Progress | None
    ) -> list[np.ndarray]:
        """Return the sliced distances from each query to its shortlist of increasing positions."""
        snapshot, (positions,) = self.snapshot, shortlists
        blocks = [
            self._compare_measures(queries, snapshot.gather_measures(positions[batch]), progress)[0]
            for batch in split_batches(snapshot.point_counts[positions], BATCH_POINTS)
        ]
        return [np.concatenate(blocks)]

    def compute_matrices(
        self, rows: np.ndarray, column_blocks: list[np.ndarray | None], progress: Progress | None
    ) -> Iterator[np.ndarray]:
        """Yield sliced distances between positions. The first block may be None, meaning `rows`."""
        x = self.snapshot.gather_measures(rows)
        for columns in column_blocks:
            y = None if columns is None else self.snapshot.gather_measures(columns)
            yield self._compare_measures(x, y, progress)

    def _compare_measures(
        self, x: RaggedMeasures, y: RaggedMeasures | None, progress: Progress | None
    ) -> np.ndarray:
        encoder, problem = self.snapshot.encoder, self._load_queries(x, progress)
        problem = replace(problem, y=None if y is None else encoder.build_problem(y, None).x)
        distances, _ = get_backend(problem.x.points).compute_distances(problem)
        is_identical = None
        if not encoder.options.space.is_linear:
            is_identical = torch.from_numpy(
                x.compute_digests()[:, None] == (y or x).compute_digests()
            )
        return self._finish_distances(distances, is_identical)

    def _finish_distances(self, distances: Tensor, is_identical: Tensor | None) -> np.ndarray:
        """Return the distances on the host, in the unit of the space.

        torch's rounding depends on a value's index in its batch, which must not break a tie. So
        with `is_identical`, distances are rounded to 40 bits, and those that it marks become 0.
        """
        if (unit := self.snapshot.encoder.options.space.length_unit) != 1:
            distances = distances * unit
        if is_identical is not None:
            bits = distances.view(torch.int64)
            rounded = (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFF
            distances = rounded.masked_fill_(is_identical, 0).view(torch.float64)
        return distances.numpy(force=True)

    def _load_queries(self, queries: RaggedMeasures, progress: Progress | None) -> Problem:
        """Return the problem of a batch of queries, which all scans for that batch share."""
        if self._cached_problem is None or self._cached_problem[0] is not queries:
            self._cached_problem = queries, self._create_problem(queries, progress)
        return self._cached_problem[1]

    def _create_problem(self, queries: RaggedMeasures, progress: Progress | None) -> Problem:
        return self.snapshot.encoder.build_problem(queries, progress)

    def _compute_sketch_distances(
        self, problem: Problem, coefficients: np.ndarray, sketches: Sequence[Sketches]
    ) -> Tensor:
        return compute_host_distances(problem, coefficients, sketches)
