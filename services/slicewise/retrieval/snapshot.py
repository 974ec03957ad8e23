"""An immutable state of a collection. A write makes a new snapshot, which shares most segments."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slicewise.retrieval.documents import Label
from slicewise.retrieval.encoders import Encoder
from slicewise.retrieval.ragged import compute_starts
from slicewise.retrieval.ragged_measures import RaggedMeasures, concatenate_measures
from slicewise.retrieval.segments import MAX_SEGMENT_BYTES, Segment, concatenate_segments

_EPOCH_CHANGE_FRACTION = 0.1


class LiveSegment(NamedTuple):
    segment: Segment
    is_live: np.ndarray  # False for a document that was removed or replaced

    @property
    def live_bytes(self) -> float:
        return float(self.segment.byte_count * self.is_live.mean())


def _concatenate_arrays(arrays: Iterator[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *arrays])


@dataclass(frozen=True)
class CollectionSnapshot:
    """A document's position is its index across all segments, including removed documents."""

    encoder: Encoder
    live_segments: tuple[LiveSegment, ...] = ()
    next_serial: int = 0
    #: Changes once a tenth of the documents have changed. A tuned k is valid for one epoch.
    epoch: str = field(default_factory=lambda: secrets.token_hex(16))
    change_count: int = 0  # documents added or removed in this epoch

    @cached_property
    def segments(self) -> list[Segment]:
        return [segment for segment, _ in self.live_segments]

    @cached_property
    def is_live(self) -> np.ndarray:
        return _concatenate_arrays((is_live for _, is_live in self.live_segments), bool)

    @cached_property
    def is_live_and_labeled(self) -> np.ndarray:
        has_label = _concatenate_arrays((segment.has_label for segment in self.segments), bool)
        return np.asarray(self.is_live & has_label)

    @cached_property
    def point_counts(self) -> np.ndarray:
        return _concatenate_arrays((segment.measures.sizes for segment in self.segments), np.int64)

    @cached_property
    def ordered_positions(self) -> np.ndarray:
        """The live positions, in the order of insertion."""
        serials = _concatenate_arrays((segment.serials for segment in self.segments), np.int64)
        order = serials.argsort()
        return order.compress(self.is_live[order])

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.is_live))

    @property
    def byte_count(self) -> int:
        return sum(segment.byte_count for segment in self.segments)

    @cached_property
    def segment_starts(self) -> np.ndarray:
        return compute_starts([len(segment.ids) for segment in self.segments])

    def locate_positions(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each position's index in `segments`, and its row within that segment."""
        segment_indices = np.searchsorted(self.segment_starts, positions, "right") - 1
        return segment_indices, positions - self.segment_starts[segment_indices]

    def get_ids_and_labels(self, positions: np.ndarray) -> list[tuple[str, Label | None]]:
        segment_indices, rows = (array.tolist() for array in self.locate_positions(positions))
        pairs = zip(map(self.segments.__getitem__, segment_indices), rows, strict=True)
        return [(segment.ids[row], segment.labels[row]) for segment, row in pairs]

    def list_ids(self) -> list[str]:
        """Return the live ids, in the order of insertion."""
        return [document_id for document_id, _ in self.get_ids_and_labels(self.ordered_positions)]

    def find_document(self, document_id: str) -> tuple[Segment, int] | None:
        """Return the segment and the row of the live document with this id, if there is one."""
        for segment, is_live in self.live_segments:
            if (row := segment.index_by_id.get(document_id)) is not None and is_live[row]:
                return segment, row
        return None

    def gather_sentence_vectors(self, positions: np.ndarray) -> np.ndarray:
        pairs = zip(*self.locate_positions(positions), strict=True)
        return np.stack([self.segments[index].sentence_vectors[row] for index, row in pairs])

    def gather_measures(self, positions: np.ndarray) -> RaggedMeasures:
        segment_indices, rows = self.locate_positions(positions)
        batches = [
            self.segments[index].measures.select_measures(rows[segment_indices == index])
            for index in np.unique(segment_indices)
        ]
        measures = concatenate_measures(batches)
        if (np.diff(segment_indices) >= 0).all():
            return measures
        return measures.select_measures(segment_indices.argsort(kind="stable").argsort())

    def find_newer_ids(self, ids: Collection[str], serial: int) -> set[str]:
        """Return those of `ids` whose live documents have at least this serial number."""
        if serial >= self.next_serial:
            return set()
        return {
            document_id
            for segment, is_live in self.live_segments
            for document_id in segment.index_by_id.keys() & ids
            if is_live[row := segment.index_by_id[document_id]] and segment.serials[row] >= serial
        }

    def remove_documents(self, ids: Collection[str]) -> tuple["CollectionSnapshot", set[str]]:
        """Return the new snapshot, and the ids that were present."""
        live_segments, removed_ids = self._mark_removed(ids)
        return self._build_successor(live_segments, self.next_serial, len(removed_ids)), removed_ids

    def add_segments(
        self, segments: Sequence[Segment], reserved_serial: int | None = None
    ) -> tuple["CollectionSnapshot", set[str]]:
        """Return the new snapshot and the replaced ids. Serials start at `reserved_serial`."""
        ids = [document_id for segment in segments for document_id in segment.ids]
        live_segments, replaced_ids = self._mark_removed(ids)
        serial = self.next_serial if reserved_serial is None else reserved_serial
        for segment in segments:
            serials = np.arange(serial, serial := serial + len(segment.ids))
            # A segment's name identifies its content, so new serial numbers need a new name.
            numbered = replace(segment, serials=serials, name=secrets.token_hex(16))
            live_segments.append(LiveSegment(numbered, np.ones(len(serials), bool)))
        next_serial = max(serial, self.next_serial)
        return self._build_successor(live_segments, next_serial, len(ids)), replaced_ids

    def _mark_removed(self, ids: Collection[str]) -> tuple[list[LiveSegment], set[str]]:
        live_segments, removed_ids, requested_ids = [], set[str](), dict.fromkeys(ids).keys()
        for segment, was_live in self.live_segments:
            index_by_id, is_live = segment.index_by_id, was_live.copy()
            matches = [
                key for key in requested_ids & index_by_id.keys() if is_live[index_by_id[key]]
            ]
            is_live[[index_by_id[key] for key in matches]] = False
            live_segments.append(LiveSegment(segment, is_live))
            removed_ids.update(matches)
        return live_segments, removed_ids

    def _build_successor(
        self, live_segments: list[LiveSegment], next_serial: int, changed_count: int
    ) -> "CollectionSnapshot":
        compacted = _compact_segments(live_segments)
        change_count = self.change_count + changed_count
        if change_count > _EPOCH_CHANGE_FRACTION * self.size:
            return CollectionSnapshot(self.encoder, compacted, next_serial)
        return CollectionSnapshot(self.encoder, compacted, next_serial, self.epoch, change_count)


def _merge_segments(live_segments: Sequence[LiveSegment]) -> LiveSegment:
    """Copy the live documents into one segment. Nothing is indexed again."""
    segments = [
        segment if is_live.all() else segment.select_documents(np.flatnonzero(is_live))
        for segment, is_live in live_segments
    ]
    merged = concatenate_segments(segments)
    return LiveSegment(merged, np.ones(len(merged.ids), bool))


def _compact_segments(live_segments: list[LiveSegment]) -> tuple[LiveSegment, ...]:
    """Merge small segments, and rewrite those in which at most half of the documents are live.

    A segment is merged with smaller ones only if they are together at least as large. So each
    document is copied a logarithmic number of times, and small segments are logarithmically few.
    """
    items = [item for item in live_segments if item.is_live.any()]
    items.sort(key=lambda item: item.live_bytes)
    totals = compute_starts([int(item.live_bytes) for item in items])
    mergeable = np.flatnonzero((np.diff(totals) <= totals[:-1]) & (totals[1:] <= MAX_SEGMENT_BYTES))
    if len(mergeable):
        merge_count = mergeable[-1] + 1
        items = [_merge_segments(items[:merge_count]), *items[merge_count:]]
    return tuple(item if item.is_live.mean() > 0.5 else _merge_segments([item]) for item in items)
