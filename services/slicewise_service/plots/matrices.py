"""Heat maps of distance and kernel matrices, and the distances of a batch of pairs."""

import math
from typing import Any

import numpy as np

from slicewise_service.plots.labels import MAX_LABEL_COUNT, format_label
from slicewise_service.plots.layout import enlarge_figure

_MAX_CELL_COUNT = 1000  # per axis
_MIN_FONT_SIZE = 6


def draw_heat_map(
    figure: Any, matrix: np.ndarray, row_names: Any, column_names: Any, label: str
) -> Any:
    """Return the axes. Every name is shown that fits."""
    side_points = 72 * 0.62 * figure.bbox.width / figure.dpi
    axes, (height, width) = figure.add_subplot(), matrix.shape
    cells = matrix[:: math.ceil(height / _MAX_CELL_COUNT), :: math.ceil(width / _MAX_CELL_COUNT)]
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    image = axes.imshow(cells, extent=extent, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label=label)
    for axis, names, rotation in ((axes.yaxis, row_names, 0), (axes.xaxis, column_names, 90)):
        if names:
            ticks = range(0, len(names), math.ceil(len(names) * _MIN_FONT_SIZE / side_points))
            tick_labels = [format_label(names[index], 20) for index in ticks]
            size = min(10, side_points / len(ticks))
            axis.set_ticks(ticks, tick_labels, rotation=rotation, size=size)
        else:
            axis.get_major_locator().set_params(integer=True)
    if max(height, width) <= side_points / 35:
        for (row, column), value in np.ndenumerate(matrix):
            color = "black" if image.norm(value) > 0.6 else "white"
            axes.text(column, row, f"{value:.3g}", ha="center", va="center", color=color, size=9)
    return axes


def plot_distance_matrix(figure: Any, request: Any, result: dict[str, Any]) -> None:
    rows, columns = (result.get(key) or result.get("ids") for key in ("x_labels", "y_labels"))
    enlarge_figure(figure, 8, 6.8)
    draw_heat_map(figure, result["distances"], rows, columns, "distance")


def plot_kernel(figure: Any, request: Any, result: dict[str, Any]) -> None:
    label = f"kernel, with bandwidth {result['bandwidth']:.4g}"
    enlarge_figure(figure, 8, 6.8)
    draw_heat_map(figure, result["kernel"], result["x_labels"], result["y_labels"], label)


def plot_pair_distances(figure: Any, request: Any, result: dict[str, Any]) -> None:
    axes, distances, intervals = figure.add_subplot(), result["distances"], result["intervals"]
    if len(distances) > MAX_LABEL_COUNT:
        axes.hist(distances, bins=40, range=(0, float(distances.max()) or 1))
        axes.set(xlabel="distance", ylabel="pairs")
        return
    errors = None if intervals is None else np.abs(intervals.T - distances)
    names = result["x_labels"] or result["y_labels"] or map(str, range(len(distances)))
    labels = [format_label(name, 20) for name in names]
    axes.barh(range(len(distances)), distances, xerr=errors, tick_label=labels)
    axes.set(xlabel="distance", ylabel="pair", ylim=(len(distances) - 0.5, -0.5))
