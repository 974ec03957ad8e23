"""Exact nearest-neighbor search under the sliced distance, pruned by lower bounds."""

import math
import sys
from typing import NamedTuple

import numpy as np

from slicewise.backends.devices import copy_to_device
from slicewise.core.progress import Progress
from slicewise.retrieval.ragged_measures import RaggedMeasures
from slicewise.retrieval.scanner import Scanner
from slicewise.retrieval.snapshot import CollectionSnapshot

_MIN_SHORTLIST = 16  # documents beyond the requested count, to amortize a round's overhead


class Neighbors(NamedTuple):
    """Documents sorted by increasing distance, and then by id."""

    positions: np.ndarray
    distances: np.ndarray


def select_nearest(
    snapshot: CollectionSnapshot, positions: np.ndarray, distances: np.ndarray, count: int
) -> Neighbors:
    order = distances.argsort()
    head = distances[order[: count + 1]]
    if (head[1:] == head[:-1]).any():
        ids = [document_id for document_id, _ in snapshot.get_ids_and_labels(positions)]
        keys = list(zip(distances.tolist(), ids, strict=True))
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    return Neighbors(positions[order[:count]], distances[order[:count]])


def find_nearest(
    scanner: Scanner,
    queries: RaggedMeasures,
    count: int,
    is_allowed: np.ndarray,
    excluded: np.ndarray | None,
    progress: Progress | None,
) -> list[Neighbors]:
    """Return each query's nearest `count` documents.

    Distances are computed in rounds, in the order of their lower bounds, until every remaining
    bound exceeds the last neighbor's distance. All queries share each round.

    Args:
        is_allowed: A mask over positions.
        excluded: For each query, one position that is not allowed for it.
    """
    snapshot, shortlist_size = scanner.snapshot, count + _MIN_SHORTLIST
    nearest = [Neighbors(np.empty(0, np.int64), np.empty(0))] * len(queries)

    def compare_shortlists(shortlists: list[np.ndarray]) -> None:
        if not any(map(len, shortlists)):
            return
        for row, distances in enumerate(scanner.compute_distances(queries, shortlists, progress)):
            if len(distances):
                merged = map(np.append, nearest[row], (shortlists[row], distances))
                nearest[row] = select_nearest(snapshot, next(merged), next(merged), count)

    if snapshot.encoder.options.space.is_circular or np.count_nonzero(is_allowed) <= shortlist_size:
        positions = np.flatnonzero(is_allowed)
        if excluded is None:
            compare_shortlists([positions] * len(queries))
        else:
            compare_shortlists([positions[positions != position] for position in excluded])
        return nearest

    # Only the bounds that the first round cannot rule out leave the scanner's device.
    bounds = scanner.compute_bounds(queries, progress)
    bounds.masked_fill_(copy_to_device(~is_allowed, bounds), math.inf)
    if excluded is not None:
        bounds.scatter_(1, copy_to_device(excluded[:, None], bounds), math.inf)
    lowest = bounds.topk(shortlist_size, largest=False, sorted=False).indices
    bounds.scatter_(1, lowest, math.inf)
    compare_shortlists(list(np.sort(lowest.numpy(force=True))))
    limits = np.minimum([neighbors.distances[-1:] for neighbors in nearest], sys.float_info.max)
    pairs = (bounds <= copy_to_device(limits, bounds)).nonzero().T
    values, (rows, positions) = bounds[*pairs].numpy(force=True), pairs.numpy(force=True)
    del bounds
    pending = np.split(np.arange(len(rows)), np.searchsorted(rows, np.arange(1, len(queries))))
    while any(map(len, pending)):
        shortlist_size, shortlists = 2 * shortlist_size, []
        for row, indices in enumerate(pending):
            if len(indices) > shortlist_size:
                indices = indices[np.argpartition(values[indices], shortlist_size)]
            shortlists.append(np.sort(positions[indices[:shortlist_size]]))
            pending[row] = indices[shortlist_size:]
        compare_shortlists(shortlists)
        pending = [
            indices[values[indices] <= neighbors.distances[-1]]
            for indices, neighbors in zip(pending, nearest, strict=True)
        ]
    return nearest
