"""Plots of one or two point clouds."""

from typing import Any

import numpy as np

from slicewise_service.plots.labels import add_legend, annotate_points, get_input_label
from slicewise_service.plots.layout import split_figure
from slicewise_service.plots.projections import (
    DiskView,
    GlobeView,
    PlaneView,
    create_view,
)
from slicewise_service.schemas.arrays import WeightedPoints


def get_measures_and_view(request: Any) -> tuple[dict[str, WeightedPoints], PlaneView]:
    inputs = {"x": request.x, "y": request.y}
    measures = {name: value for name, value in inputs.items() if not isinstance(value, str)}
    clouds = [measure.points for measure in measures.values()]
    return measures, create_view(clouds, request.space.build_space(), request.x.names)


def overlay_measures(
    figure: Any,
    view: PlaneView,
    measures: dict[str, WeightedPoints],
    result: dict[str, Any],
    *cell: Any,
) -> Any:
    axes = view.add_axes(figure, *cell)
    for index, (name, measure) in enumerate(measures.items()):
        view.plot_measure(
            axes,
            measure.points,
            measure.weights,
            label=get_input_label(result, name),
            color=f"C{index}",
        )
    add_legend(axes)
    return axes


def plot_distance(figure: Any, request: Any, result: dict[str, Any]) -> None:
    (measures, view), interval = get_measures_and_view(request), result["interval"]
    title = f"Distance {result['distance']:.4g}"
    if len(measures) == 1:
        title += " to the uniform distribution"
    if result.get("lower_bound") is not None:
        title += f" (the true distance is at least {interval[0]:.4g})"
    figure.suptitle(title)
    if result.get("x_weights") is None:
        overlay_measures(figure, view, measures, result)
        return
    cells = split_figure(figure)
    for index, (name, measure) in enumerate(measures.items()):
        transported_mass = result[f"{name}_weights"]
        weights = np.full(len(transported_mass), 1 / len(transported_mass))
        if measure.weights is not None:
            weights = measure.weights.ravel()
        axes, has_mass = view.add_axes(figure, cells[index]), weights > 0
        ratios = transported_mass[has_mass] / weights[has_mass]
        style = {"cmap": "coolwarm_r", "vmin": 0, "vmax": 2}
        markers = view.plot_values(axes, measure.points[has_mass], ratios, **style)
        axes.set_title(get_input_label(result, name))
        if index and not isinstance(view, GlobeView):
            axes.sharex(figure.axes[0])
            axes.sharey(figure.axes[0])
            axes.autoscale(not isinstance(view, DiskView))
    label = "transported mass / weight (outliers are red)"
    figure.colorbar(markers, ax=figure.axes, shrink=0.8, extend="max", label=label)


def plot_two_sample_test(figure: Any, request: Any, result: dict[str, Any]) -> None:
    measures, view = get_measures_and_view(request)
    overlay_measures(figure, view, measures, result)
    figure.suptitle(f"Distance {result['statistic']:.4g}, p = {result['p_value']:.3g}")


def plot_sample(figure: Any, request: Any, result: dict[str, Any]) -> None:
    view = create_view([points := result["points"]], request.get_space())
    view.plot_measure(view.add_axes(figure), points, None)
    figure.suptitle(f"{len(points):,} points")


def plot_log_density(figure: Any, request: Any, result: dict[str, Any]) -> None:
    view = create_view([request.x], request.get_space())
    markers = view.plot_values(view.add_axes(figure), request.x, result["log_density"])
    figure.colorbar(markers, shrink=0.8, label="log-density")


def plot_projections(figure: Any, request: Any, result: dict[str, Any]) -> None:
    slices = result["coordinates"][:4]
    view = create_view(list(slices), column_names=["coordinate"])
    axes = view.add_axes(figure)
    for index, coordinates in enumerate(slices):
        style = {"label": f"direction {index}", "color": f"C{index}"}
        view.plot_measure(axes, coordinates, request.x.weights, **style)
    add_legend(axes)


def plot_embedding(figure: Any, request: Any, result: dict[str, Any]) -> None:
    view = create_view([features := result["features"]])
    view.plot_measure(axes := view.add_axes(figure), features, None)
    annotate_points(axes, view.project_points(features), result["x_labels"])
