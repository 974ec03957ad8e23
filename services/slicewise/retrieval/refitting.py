"""Fitting a collection's parameters again, in two phases as in `indexing`."""

import secrets
from dataclasses import replace

from slicewise.core.progress import Progress, scale_progress
from slicewise.retrieval.indexing import generate_sketches
from slicewise.retrieval.segments import Segment
from slicewise.retrieval.sketches import concatenate_sketches
from slicewise.retrieval.snapshot import CollectionSnapshot, LiveSegment


class Refit:
    """The idf weights, the default ρ and the standardization of a snapshot's live documents."""

    def __init__(self, snapshot: CollectionSnapshot, progress: Progress | None) -> None:
        self._encoder, self._progress = None, scale_progress(progress, 1, 0)
        self._new_segments = dict[str, Segment]()  # by the name of the old one
        if not snapshot.size:
            return
        measures = snapshot.gather_measures(snapshot.ordered_positions)
        self._encoder = snapshot.encoder.fit_parameters(measures)
        del measures
        share = 1 / len(snapshot.segments)
        for index, segment in enumerate(snapshot.segments):
            self._convert_segment(segment, scale_progress(progress, index * share, share))

    def _convert_segment(self, segment: Segment, progress: Progress | None) -> Segment:
        """Of all fitted parameters, sketches depend on the standardization alone."""
        if not (self._encoder and self._encoder.standardization):
            return segment
        if segment.name not in self._new_segments:
            chunks = generate_sketches(self._encoder, segment.measures, progress)
            sketches = concatenate_sketches([item for _, _, item in chunks if item])
            new_segment = replace(segment, sketches=sketches, name=secrets.token_hex(16))
            self._new_segments[segment.name] = new_segment
        return self._new_segments[segment.name]

    def update_snapshot(self, snapshot: CollectionSnapshot) -> CollectionSnapshot:
        """Apply the parameters to the current snapshot, which later writes may have changed."""
        if self._encoder is None:
            return snapshot
        live_segments = tuple(
            LiveSegment(self._convert_segment(segment, self._progress), is_live)
            for segment, is_live in snapshot.live_segments
        )
        return CollectionSnapshot(self._encoder, live_segments, snapshot.next_serial)
