"""The frames of an animation, and their spacing by movement."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from slicewise.plans import interpolate_geodesics
from slicewise_service.plots.projections import PlaneView

_FRAME_COUNT = 40

type Snapshot = dict[str, Any]


@dataclass(frozen=True)
class Animation:
    """The artists of the final state, and functions that list the frames and plot one."""

    final_artists: list[Any]
    list_frames: Callable[[], list[Any]]
    plot_frame: Callable[[Any], list[Any]]


def _measure_movement(view: PlaneView, start: Snapshot, end: Snapshot) -> float:
    if start["points"] is None:
        return float(np.abs(end["weights"] - start["weights"]).sum())
    shifts = view.project_points(end["points"]) - view.project_points(start["points"])
    return float(np.hypot(*shifts.T).mean())


def _interpolate_snapshots(view: PlaneView, start: Snapshot, end: Snapshot, t: float) -> Snapshot:
    frame = {
        key: None if start[key] is None else (1 - t) * start[key] + t * end[key]
        for key in ("step", "value", "weights")
    }
    if start["points"] is None:
        return frame | {"points": None}
    points = map(view.validate_points, (start["points"], end["points"]))
    return frame | {
        "points": interpolate_geodesics(view.space, next(points), next(points), t).numpy()
    }


def space_by_movement(view: PlaneView, snapshots: list[Snapshot]) -> list[Snapshot]:
    """Return frames between which the measure moves equally far.

    Most movement may be between the first two snapshots, so frames are interpolated between them.
    """
    lengths = np.cumsum([0, *(_measure_movement(view, *pair) for pair in pairwise(snapshots))])
    if not lengths[-1]:
        return snapshots[:1]
    targets = np.linspace(0, lengths[-1], _FRAME_COUNT)[1:-1]
    positions = np.interp(targets, lengths, np.arange(len(snapshots)))
    frames = [
        _interpolate_snapshots(
            view, snapshots[int(position)], snapshots[int(position) + 1], position % 1
        )
        for position in positions.tolist()
    ]
    return [snapshots[0], *frames, snapshots[-1]]
