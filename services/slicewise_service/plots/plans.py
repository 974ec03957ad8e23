"""The plot of a transport plan, and the animation of its displacement interpolation."""

from typing import Any

import numpy as np

from slicewise.plans import interpolate_geodesics
from slicewise_service.plots.animation import Animation
from slicewise_service.plots.labels import get_input_label
from slicewise_service.plots.layout import split_figure
from slicewise_service.plots.point_clouds import get_measures_and_view, overlay_measures
from slicewise_service.plots.projections import GlobeView, LineView, subsample_indices

_MAX_LINK_COUNT = 1500
_FRAME_COUNT = 25


def plot_plan(figure: Any, request: Any, result: dict[str, Any]) -> Animation:
    measures, view = get_measures_and_view(request)
    title = f"Transport plan with cost {result['cost']:.4g}"
    if result.get("gap") is not None:
        title += f" (at least {result['lower_bound']:.4g} for any plan)"
    figure.suptitle(title)
    entries = subsample_indices(len(result["mass"]))
    starts = request.x.points[result["rows"][entries]]
    ends = request.y.points[result["columns"][entries]]
    links = subsample_indices(len(entries), _MAX_LINK_COUNT)
    start_positions, end_positions = (
        view.project_points(starts[links]),
        view.project_points(ends[links]),
    )
    if isinstance(view, LineView):
        cells = split_figure(figure)
        axes, link_axes = (
            overlay_measures(figure, view, measures, result, cells[0]),
            figure.add_subplot(cells[1]),
        )
        link_axes.set(
            xlabel="from" + get_input_label(result, "x"), ylabel="to" + get_input_label(result, "y")
        )
        link_axes.scatter(start_positions[:, 0], end_positions[:, 0], s=10)
        link_artists = []
    else:
        if isinstance(view, GlobeView):  # a link across the date line would span the map
            end_positions[np.abs(end_positions - start_positions)[:, 0] > np.pi] = np.nan
        gaps = np.full_like(end_positions, np.nan)
        path = np.stack([start_positions, end_positions, gaps], 1).reshape(-1, 2)
        axes = overlay_measures(figure, view, measures, result)
        link_artists = axes.plot(*path.T, color="0.4", linewidth=0.5, alpha=0.5, zorder=0)
    validated = view.validate_points(starts), view.validate_points(ends)

    def plot_frame(t: float) -> list[Any]:
        points = interpolate_geodesics(view.space, *validated, t).numpy()
        return [view.plot_measure(axes, points, result["mass"][entries], color="0.1", zorder=3)]

    return Animation(link_artists, np.linspace(0, 1, _FRAME_COUNT).tolist, plot_frame)
