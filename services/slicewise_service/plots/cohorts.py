"""The plot of a cohort: its clustered matrix, its map, and the barycenter of each group."""

from typing import Any

import numpy as np

from slicewise_service.plots.labels import add_legend, annotate_points, format_label
from slicewise_service.plots.layout import is_narrow
from slicewise_service.plots.matrices import draw_heat_map
from slicewise_service.plots.projections import create_view

_MARKERS = "osD^v"  # with ten colors, they distinguish fifty groups


def plot_cohort(figure: Any, request: Any, result: dict[str, Any]) -> None:
    order, groups, barycenters = result["order"], result["groups"], result["barycenters"]
    width = figure.get_figwidth() if is_narrow(figure) else 9
    figure.set_size_inches(width, width * (2.7 if is_narrow(figure) else 1.35))
    matrix_figure, group_figure = figure.subfigures(
        2, height_ratios=[1, 1.7 if is_narrow(figure) else 0.55]
    )
    styles = {
        item["group"]: {"color": f"C{index % 10}", "label": f" {format_label(item['group'])}"}
        for index, item in enumerate(barycenters)
    }
    names, matrix = (
        [result["x_labels"][row] for row in order],
        result["distances"][np.ix_(order, order)],
    )
    axes = draw_heat_map(matrix_figure, matrix, names, names, "distance")
    axes.set_title("Samples, clustered and colored by group")
    for axis in (axes.xaxis, axes.yaxis):
        for position, label in zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True):
            label.set_color(styles[groups[order[int(position)]]]["color"])

    cells = group_figure.add_gridspec(*((2, 1) if is_narrow(figure) else (1, 2)))
    first_ratio, second_ratio = result["explained_variance_ratio"]
    map_axes = group_figure.add_subplot(
        cells[0],
        title="Map of the samples",
        xlabel=f"map 1 ({first_ratio:.0%})",
        ylabel=f"map 2 ({second_ratio:.0%})",
    )
    map_axes.set_aspect("equal", "datalim")
    view = create_view(
        [item["points"] for item in barycenters], request.space.build_space(), result["names"]
    )
    barycenter_axes = view.add_axes(group_figure, cells[1])
    barycenter_axes.set_title("Barycenter of each group")
    for index, item in enumerate(barycenters):
        style, positions = (
            styles[item["group"]],
            result["coordinates"][np.equal(groups, item["group"])],
        )
        map_axes.scatter(*positions.T, marker=_MARKERS[index // 10], **style)
        view.plot_measure(barycenter_axes, item["points"], item["weights"], color=style["color"])
    annotate_points(map_axes, result["coordinates"], result["x_labels"])
    add_legend(map_axes)
