"""The scans of `Scanner` on a GPU, for many queries at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.devices import copy_to_device
from slicewise.backends.interface import Problem
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.retrieval.encoders import normalize_masses
from slicewise.retrieval.ragged import compute_starts, split_batches
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.residency import get_resident_tensors
from slicewise.retrieval.scanner import Scanner
from slicewise.retrieval.segments import Segment
from slicewise.retrieval.sketches import COEFFICIENT_COUNT, Sketches, compute_batched_distances
from slicewise.retrieval.snapshot import CollectionSnapshot

_RESIDENT_BYTES_PER_ENTRY = 64  # at most a third of a GPU's memory
_MAX_QUERY_SLICES = 1 << 15
#: Pairs of a query and a document in one batch. Without bounds, the host handles every pair.
_MAX_BOUNDED_PAIRS, _MAX_UNBOUNDED_PAIRS = 1 << 25, 1 << 21


class DeviceScanner(Scanner):
    """Scans a non-empty snapshot. All its memory is proportional to `max_entries`."""

    def __init__(
        self, snapshot: CollectionSnapshot, device: torch.device, max_entries: int
    ) -> None:
        super().__init__(snapshot)
        self.device = device
        self._device_tensor = torch.empty(0, device=device)  # selects the backend and the device
        self._max_entries, self._max_bytes = max_entries, _RESIDENT_BYTES_PER_ENTRY * max_entries

    def _upload_array(self, array: np.ndarray | Tensor) -> Tensor:
        return copy_to_device(array, self._device_tensor)

    @cached_property
    def _template(self) -> Problem:
        """The collection's problem on the device, with an empty placeholder for x."""
        snapshot, device = self.snapshot, self.device
        problem = snapshot.encoder.build_problem(snapshot.gather_measures(np.array([0])), None)
        directions = torch.tensor(problem.directions).to(device)
        return replace(problem, x=Measures.from_points(self._device_tensor), directions=directions)

    @cached_property
    def _block_points(self) -> int:
        return max(1, self._max_entries // max(self._template.directions.shape))

    def split_queries(self, sizes: np.ndarray) -> Iterator[np.ndarray]:
        template, max_entries = self._template, self._max_entries
        is_circular = self.snapshot.encoder.options.space.is_circular
        # Without that kernel, each query would be compared with the shortlists of its whole batch.
        if not (is_circular or get_backend(self._device_tensor).has_pair_list_kernel(template)):
            return super().split_queries(sizes)
        max_pairs = min(max_entries, _MAX_UNBOUNDED_PAIRS if is_circular else _MAX_BOUNDED_PAIRS)
        max_slices = min(max_entries // COEFFICIENT_COUNT, _MAX_QUERY_SLICES)
        max_queries = min(
            max_pairs // len(self.snapshot.is_live), max_slices // len(template.directions)
        )
        max_points = self._block_points // 2
        min_size = max(1, max_points // max(1, max_queries))
        return split_batches(np.maximum(sizes, min_size), max_points)

    def compute_distances(
        self, queries: RaggedMeasures, shortlists: list[np.ndarray], progress: Progress | None
    ) -> list[np.ndarray]:
        problem, sizes = self._load_queries(queries, progress), list(map(len, shortlists))
        backend = get_backend(self._device_tensor)
        query_digests = self._upload_array(queries.compute_digests())
        # A document on several shortlists is sorted once.
        pair_positions = np.concatenate(shortlists)
        is_listed = np.zeros(len(self.snapshot.is_live), bool)
        is_listed[pair_positions] = True
        positions, columns = np.flatnonzero(is_listed), is_listed.cumsum()[pair_positions] - 1
        rows, distances = np.repeat(np.arange(len(sizes)), sizes), np.empty(len(pair_positions))
        for batch in split_batches(self.snapshot.point_counts[positions], self._block_points):
            selected = np.flatnonzero((batch[0] <= columns) & (columns <= batch[-1]))
            pairs = np.stack([rows[selected], columns[selected] - batch[0]])
            y, digests = self._gather_documents(positions[batch])
            x_indices, y_indices = self._upload_array(pairs)
            block = backend.compute_pair_distances(replace(problem, y=y), pairs, self._max_entries)
            is_identical = query_digests[x_indices] == digests[y_indices]
            distances[selected] = self._finish_distances(block, is_identical)
        return np.split(distances, compute_starts(sizes)[1:-1])

    def compute_matrices(
        self, rows: np.ndarray, column_blocks: list[np.ndarray | None], progress: Progress | None
    ) -> Iterator[np.ndarray]:
        x, x_digests = self._gather_documents(rows)

        def compute_matrix(y: Measures | None, y_digests: Tensor) -> np.ndarray:
            problem = replace(self._template, x=x, y=y, progress=progress)
            distances, _ = get_backend(x.points).compute_distances(problem)
            return self._finish_distances(distances, x_digests[:, None] == y_digests)

        if column_blocks[0] is None:
            yield compute_matrix(None, x_digests)
        if blocks := [block for block in column_blocks if block is not None]:
            columns = np.concatenate(blocks)
            matrices = [
                compute_matrix(*self._gather_documents(columns[batch]))
                for batch in split_batches(self.snapshot.point_counts[columns], self._block_points)
            ]
            ends = compute_starts(list(map(len, blocks)))[1:-1]
            yield from map(np.ascontiguousarray, np.split(np.concatenate(matrices, 1), ends, 1))

    def _create_problem(self, queries: RaggedMeasures, progress: Progress | None) -> Problem:
        table, rows, weights = map(self._upload_array, self._tabulate_measures(queries))
        x = Measures(table.index_select(0, rows), weights, queries.starts)
        return replace(self._template, x=x, progress=progress)

    def _tabulate_measures(self, measures: RaggedMeasures) -> list[Tensor]:
        """Return a table of features, each point's row in that table, and each point's weight."""
        table, table_rows = self.snapshot.encoder.tabulate_features(measures)
        weights, _ = normalize_masses(measures.masses, measures.starts)
        return [table, torch.from_numpy(table_rows), weights]

    def _gather_documents(self, positions: np.ndarray) -> tuple[Measures, Tensor]:
        """Return the features and the digests of these documents, on the device."""
        snapshot, device = self.snapshot, self.device
        segment_indices, all_rows = snapshot.locate_positions(positions)
        cuts = np.flatnonzero(np.diff(segment_indices)) + 1
        points, weights, digests, is_uniform = [], [], [], True
        for index, rows in zip(segment_indices[[0, *cuts]], np.split(all_rows, cuts), strict=True):
            segment: Segment = snapshot.segments[index]
            table, table_rows, segment_weights = get_resident_tensors(
                segment, partial(self._tabulate_measures, segment.measures), device, self._max_bytes
            )
            segment_starts = segment.measures.starts
            sizes = segment_starts[rows + 1] - segment_starts[rows]
            starts = compute_starts(sizes)
            shifts, repeats = self._upload_array(
                np.stack([segment_starts[rows] - starts[:-1], sizes])
            )
            entries = shifts.repeat_interleave(repeats, output_size=int(starts[-1]))
            entries += torch.arange(len(entries), device=device)
            points.append(table.index_select(0, table_rows[entries]))
            weights.append(segment_weights[entries])
            digests.append(segment.digests[rows])
            is_uniform &= bool(segment.is_uniform[rows].all())
        # Without weights, the sort needs no indices.
        all_weights = None if is_uniform else torch.cat(weights)
        starts = compute_starts(snapshot.point_counts[positions])
        measures = Measures(torch.cat(points), all_weights, starts)
        return measures, self._upload_array(np.concatenate(digests))

    def _compute_sketch_distances(
        self, problem: Problem, coefficients: np.ndarray, sketches: Sequence[Sketches]
    ) -> Tensor:
        queries, blocks = self._upload_array(coefficients), []
        block_size = max(1, self._max_entries // queries[0].numel())
        for batch in sketches:
            tensors = get_resident_tensors(batch, batch.get_tensors, self.device, self._max_bytes)
            blocks += [
                compute_batched_distances(problem, queries, *block)
                for block in zip(*(tensor.split(block_size) for tensor in tensors), strict=True)
            ]
        return torch.cat(blocks, 1)
