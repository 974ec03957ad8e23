"""Plots of flows and barycenters.

An unfinished job is plotted from its latest snapshot, in which the array that the solver does not
change, `points` or `weights`, is None.
"""

from typing import Any

import numpy as np

from slicewise_service.plots.animation import Animation, space_by_movement
from slicewise_service.plots.labels import add_legend, format_label, get_input_label
from slicewise_service.plots.layout import enlarge_figure, split_figure
from slicewise_service.plots.projections import LineView, PlaneView, create_view, subsample_indices
from slicewise_service.schemas.arrays import WeightedPoints
from slicewise_service.schemas.measure_sets import (
    get_coordinate_names,
    get_measure_labels,
    list_measures,
)

_MAX_INPUT_COUNT = 6


def plot_objective(figure: Any, cell: Any, values: np.ndarray, label: str) -> Any:
    axes = figure.add_subplot(cell, xlabel="step", ylabel=label)
    steps = np.unique(np.linspace(0, len(values) - 1, 4000).astype(int))
    axes.plot(steps, values[steps], marker="o" * (len(values) == 1))
    if values.min() > 0 and values.max() > 100 * values.min():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default emits mathtext, which is disabled
        axes.yaxis.set_minor_formatter("")
    return axes


def _plot_solution(
    view: PlaneView, axes: Any, points: np.ndarray, weights: Any, has_fixed_support: bool
) -> Any:
    if not has_fixed_support or isinstance(view, LineView):
        return view.plot_measure(axes, points, weights, color="C0", label="result", zorder=3)
    if view.plane is not None:  # after projection, colored cells would hide each other
        return view.plot_measure(axes, points, weights, color="C0", zorder=3)
    return view.plot_values(axes, points, weights, cmap="Blues", vmin=0, zorder=0)


def plot_flow(figure: Any, request: Any, result: dict[str, Any]) -> Animation:
    points, values, cells = result["points"], result["values"], split_figure(figure, 0.6)
    points = request.get_fixed_points() if points is None else points
    inputs = [("start", request.initial), *(("target", term.target) for term in request.functional)]
    measures = [(name, value) for name, value in inputs if isinstance(value, WeightedPoints)]
    initial_clouds = [s["points"] for s in result["snapshots"][:1] if s["points"] is not None]
    clouds = [points, *initial_clouds, *(measure.points for _, measure in measures)]
    space, is_grid = request.get_space_options().build_space(), bool(request.grid)
    view = create_view(clouds, space, request.get_column_names())
    axes = view.add_axes(figure, cells[0])
    objective_axes = plot_objective(figure, cells[1], values, "functional")
    for name, measure in measures[:_MAX_INPUT_COUNT]:
        label = get_input_label(result, "initial" if name == "start" else "functional", name)
        style = {"label": label, "color": "0.7" if name == "start" else "C1", "alpha": 0.35}
        view.plot_measure(axes, measure.points, measure.weights, **style)
    for cloud in initial_clouds:
        axes.update_datalim(view.project_points(cloud[:2000]))

    # Every frame shows the same particles. A neural flow's snapshots may have fewer of them.
    rows = subsample_indices(min(map(len, [points, *initial_clouds])))

    def select_plotted_data(snapshot: dict[str, Any]) -> dict[str, Any]:
        if is_grid:
            return snapshot | {"points": None}
        weights = result["weights"] if snapshot["weights"] is None else snapshot["weights"]
        return snapshot | {
            "points": snapshot["points"][rows],
            "weights": None if weights is None else weights[rows],
        }

    def plot_snapshot(snapshot: dict[str, Any]) -> list[Any]:
        artist = _plot_solution(
            view, axes, points if is_grid else snapshot["points"], snapshot["weights"], is_grid
        )
        return [artist, *objective_axes.plot(snapshot["step"], snapshot["value"], "o", color="C0")]

    final_state = select_plotted_data(result | {"step": len(values) - 1, "value": values[-1]})
    final_artists = plot_snapshot(final_state)
    if measures:
        add_legend(axes)
    figure.suptitle(f"{values[-1]:.4g} after {len(values) - 1:,} steps, from {values[0]:.4g}")

    def list_frames() -> list[dict[str, Any]]:
        snapshots = list(map(select_plotted_data, result["snapshots"]))
        return space_by_movement(view, [*snapshots, final_state]) if snapshots else []

    return Animation(final_artists, list_frames, plot_snapshot)


def plot_barycenter(figure: Any, request: Any, result: dict[str, Any]) -> None:
    measures, values = list_measures(request.measures), result["values"]
    labels = get_measure_labels(request.measures) or [f"measure {i}" for i in range(len(measures))]
    support = request.get_fixed_points()
    points = support if result["points"] is None else result["points"]
    has_fixed_support = points.size == support.size and np.allclose(points.ravel(), support.ravel())
    inputs = list(zip(labels, measures[:_MAX_INPUT_COUNT], strict=False))
    clouds = [points, *(measure.points for _, measure in inputs)]
    view = create_view(clouds, request.space.build_space(), get_coordinate_names(request.measures))
    # On one set of axes, fields with the same support would hide each other.
    has_input_row = has_fixed_support and not isinstance(view, LineView)
    enlarge_figure(figure, 11, 6.5 if has_input_row else 4.5)
    height_ratios = [1, 2] if has_input_row else [1]
    rows = figure.add_gridspec(len(height_ratios), 1, height_ratios=height_ratios)
    cells = rows[-1].subgridspec(1, 5)
    axes = view.add_axes(figure, cells[:3] if len(values) > 1 else cells[:])
    input_cells = rows[0].subgridspec(1, len(inputs))
    for index, (name, measure) in enumerate(inputs):
        input_axes = view.add_axes(figure, input_cells[index]) if has_input_row else axes
        if has_input_row and measure.weights is not None:
            weights = measure.weights.ravel()
            view.plot_values(input_axes, measure.points, weights, cmap="Greys", vmin=0)
        else:
            # The leading space keeps a label that starts with an underscore in the legend.
            style = {"label": f" {format_label(name)}", "color": f"C{index + 1}", "alpha": 0.3}
            view.plot_measure(input_axes, measure.points, measure.weights, **style)
        if has_input_row:
            input_axes.set(title=format_label(name, 18), xticks=[], yticks=[], xlabel="", ylabel="")
    artist = _plot_solution(view, axes, points, result["weights"], has_fixed_support)
    artist.set_label(" barycenter")
    if not has_input_row:
        add_legend(axes)
    if len(values) > 1:
        plot_objective(figure, cells[3:], values, "mean cost")
    figure.suptitle(f"Barycenter of {len(measures):,} measures, with cost {values[-1]:.4g}")
