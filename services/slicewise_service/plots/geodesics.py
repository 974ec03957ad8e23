"""Plots of Busemann functions and principal components."""

from typing import Any

import numpy as np

from slicewise_service.plots.labels import annotate_points
from slicewise_service.plots.layout import enlarge_figure
from slicewise_service.plots.projections import subsample_indices
from slicewise_service.plots.rankings import plot_ranking

_TIME_COLORS = ("#2166ac", "#92c5de", "0.2", "#f4a582", "#b2182b")


def plot_busemann(figure: Any, request: Any, result: dict[str, Any]) -> None:
    if result["is_ray"]:
        label = "time of the projection"
        plot_ranking(figure.add_subplot(), result["times"], result["x_labels"], label)
        return
    axes, (start, end) = figure.add_subplot(xlabel="time", yticks=[]), result["range"]
    axes.plot([-end if start is None else start, end], [0, 0], linewidth=6)
    axes.set_title(f"Not a ray: the geodesic ends at time {end:.4g}")


def _plot_densities(axes: Any, distributions: dict[str, Any], times: np.ndarray) -> None:
    for index, (time, color) in enumerate(zip(times, _TIME_COLORS, strict=True)):
        if distributions["points"] is None:
            deviation = np.sqrt(max(distributions["covariances"][index].item(), 1e-12))
            z_scores = np.linspace(-4, 4, 100)
            positions = distributions["means"][index, 0] + z_scores * deviation
            densities = np.exp(-(z_scores**2) / 2) / (np.sqrt(2 * np.pi) * deviation)
        else:  # a histogram with bins of equal mass
            edges = np.quantile(distributions["points"][index], np.linspace(0, 1, 26))
            positions, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
            densities = np.divide(1 / 25, widths, out=np.full(25, np.nan), where=widths > 0)
        axes.plot(positions, densities, color=color, label=f"{time:.3g}")
    axes.legend(title="time", fontsize=7, frameon=False)


def plot_pca(figure: Any, request: Any, result: dict[str, Any]) -> None:
    enlarge_figure(figure, 11, 6)
    components, scores = result["components"][:2], result["scores"]
    cells = figure.add_gridspec(len(components), 5)
    titles = [
        f"component {index + 1}: {ratio:.1%} of the variance"
        for index, ratio in enumerate(result["explained_variance_ratio"])
    ]
    axes = figure.add_subplot(cells[:, :3])
    if len(components) == 1:
        plot_ranking(axes, scores[:, 0], result["x_labels"], titles[0])
    else:
        axes.set(xlabel=titles[0], ylabel=titles[1])
        axes.scatter(*scores[subsample_indices(len(scores)), :2].T, s=14, alpha=0.7, linewidths=0)
        annotate_points(axes, scores[:, :2], result["x_labels"])
    for index, component in enumerate(components):
        title = f"Along component {index + 1}"
        density_axes = figure.add_subplot(cells[index, 3:], title=title, ylabel="density")
        _plot_densities(density_axes, component["distributions"], component["times"])
