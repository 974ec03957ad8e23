"""Plots of training results, and of a stored model's output."""

import functools
import math
from collections import Counter
from typing import Any

import numpy as np
import torch

import slicewise
from slicewise.spaces import as_space
from slicewise.storage import deserialize_model
from slicewise_service.plots import PlotFunction
from slicewise_service.plots.labels import (
    MAX_LABEL_COUNT,
    add_legend,
    annotate_points,
    format_label,
)
from slicewise_service.plots.layout import enlarge_figure
from slicewise_service.plots.point_clouds import overlay_measures
from slicewise_service.plots.projections import GlobeView, PlaneView, create_view, subsample_indices
from slicewise_service.plots.rankings import plot_bars, plot_label_counts, plot_ranking
from slicewise_service.plots.trajectories import plot_objective
from slicewise_service.schemas.arrays import WeightedPoints

_MAX_CLASS_COUNT = 10
_MAX_IMAGE_COUNT = 60


def _require_model(plot: PlotFunction) -> PlotFunction:
    """Plot only the loss curve if training is unfinished, or its model has been deleted."""

    @functools.wraps(plot)
    def plot_training(figure: Any, request: Any, result: dict[str, Any]) -> object:
        if "stored_model" in result:
            return plot(figure, request, result)
        return plot_objective(figure, 111, result["values"], "loss")

    return plot_training


def _add_loss_curve(figure: Any, result: dict[str, Any], title: str, label: str = "loss") -> Any:
    """Plot the loss in the right third of the figure, and return the remaining cell."""
    enlarge_figure(figure, 11, 4.8)
    figure.suptitle(title)
    cells = figure.add_gridspec(1, 3)
    plot_objective(figure, cells[2], result["values"], label)
    return cells[:2]


def _format_score(name: str, score: float | None, format_spec: str) -> str:
    return "No validation points" if score is None else f"Validation {name} {score:{format_spec}}"


def _is_image_batch(points: np.ndarray) -> bool:
    return points.ndim == 3 or (points.ndim == 4 and points.shape[3] in (1, 3))


def plot_images(axes: Any, points: np.ndarray) -> None:
    images = points[:_MAX_IMAGE_COUNT]
    images = images.reshape(*images.shape[:3], -1)
    images = (images - images.min()) / (np.ptp(images) or 1)
    column_count = min(10, len(images))
    images = np.pad(images, ((0, -len(images) % column_count), (0, 1), (0, 1), (0, 0)))
    rows = np.split(images, math.ceil(len(images) / column_count))
    axes.imshow(np.vstack([np.hstack(list(row)) for row in rows]), cmap="Greys")
    axes.set_axis_off()


def _plot_classes(axes: Any, view: PlaneView, points: np.ndarray, labels: Any) -> None:
    labels = np.ravel(labels)
    for index, (label, _) in enumerate(Counter(labels.tolist()).most_common(_MAX_CLASS_COUNT)):
        name = f"{label:g}" if isinstance(label, float) else format_label(label, 12)
        positions = view.project_points(points[labels == label]).T
        axes.scatter(*positions, s=8, linewidths=0, color=f"C{index}", label=f" {name}")
    add_legend(axes)


@_require_model
def plot_adaptation(figure: Any, request: Any, result: dict[str, Any]) -> None:
    adapted = WeightedPoints(points=result["points"], weights=request.source.weights)
    measures = {"source": request.source, "target": request.target, "adapted": adapted}
    clouds = [measure.points for measure in measures.values()]
    view = create_view(clouds, request.space.build_space(), result["names"])
    overlay_measures(
        figure, view, measures, result, _add_loss_curve(figure, result, "", "sliced cost")
    )


@_require_model
def plot_regression(figure: Any, request: Any, result: dict[str, Any]) -> None:
    predictions, targets = result["predictions"], request.targets
    if result["stored_model"]["classes"]:
        labels = np.ravel(targets).tolist()
        correct_counts = Counter(a for a, b in zip(labels, predictions, strict=True) if a == b)
        counts = dict(Counter(labels).most_common(MAX_LABEL_COUNT))
        accuracies = [correct_counts[label] / count for label, count in counts.items()]
        plot_bars(figure.add_subplot(), list(counts), accuracies, "leave-one-out accuracy")
        return
    pairs = np.column_stack([a.reshape(len(predictions), -1)[:, 0] for a in (targets, predictions)])
    axes = figure.add_subplot(xlabel="target", ylabel="leave-one-out prediction")
    axes.scatter(*pairs.T, s=14, alpha=0.7, linewidths=0)
    axes.plot(*[[pairs.min(), pairs.max()]] * 2, color="0.6", linewidth=1, zorder=0)
    axes.set_title(f"R² = {result['score']:.4g}")


@_require_model
def plot_density(figure: Any, request: Any, result: dict[str, Any]) -> None:
    model, points = deserialize_model(result["stored_model"]), request.x.points
    cell = _add_loss_curve(figure, result, _format_score("NLL", result["nll"], ".3g"))
    axes = (view := create_view([points], model.space)).add_axes(figure, cell)
    if isinstance(view, GlobeView):
        grid = np.stack(np.meshgrid(np.linspace(-90, 90, 121), np.linspace(-180, 180, 241)), -1)
        degrees = torch.from_numpy(grid.reshape(-1, 2))
        vectors = slicewise.Sphere("lat_lon").compute_features(degrees)
        log_densities = model.map_to_uniform(vectors.float())[1].numpy().reshape(grid.shape[:2])
        longitudes, latitudes = np.deg2rad(grid[..., ::-1]).transpose(2, 0, 1)
        style = {"vmin": -6, "cmap": "magma_r", "shading": "gouraud", "rasterized": True}
        artist = axes.pcolormesh(longitudes, latitudes, log_densities, **style)
    else:
        sample = points[subsample_indices(len(points))]
        artist = view.plot_values(axes, sample, model.log_density(sample).numpy())
    figure.colorbar(artist, ax=axes, location="bottom", shrink=0.6, label="log-density")


@_require_model
def plot_autoencoder(figure: Any, request: Any, result: dict[str, Any]) -> None:
    error, distance = result["reconstruction_error"], result["prior_distance"]
    title = "Samples"
    if error is not None:
        title += f". Error {error:.3g}, distance to the prior {distance:.3g}"
    cell, model = _add_loss_curve(figure, result, title), deserialize_model(result["stored_model"])
    if _is_image_batch(request.x.points):
        plot_images(figure.add_subplot(cell), model.sample(_MAX_IMAGE_COUNT).numpy())
        return
    clouds = {"x": request.x.points, "samples": model.sample(1000).numpy()}
    measures = {
        name: WeightedPoints(points=rows.reshape(len(rows), -1)) for name, rows in clouds.items()
    }
    view = create_view([measure.points for measure in measures.values()])
    overlay_measures(figure, view, measures, result, cell)


@_require_model
def plot_prototypes(figure: Any, request: Any, result: dict[str, Any]) -> None:
    cell = _add_loss_curve(figure, result, _format_score("accuracy", result["accuracy"], ".1%"))
    rows = subsample_indices(len(request.x.points))
    codes = deserialize_model(result["stored_model"]).encode(request.x.points[rows]).numpy()
    view = create_view([codes], slicewise.Poincare())
    _plot_classes(view.add_axes(figure, cell), view, codes, np.asarray(request.labels)[rows])


def plot_model_points(figure: Any, request: Any, result: dict[str, Any]) -> None:
    """Plot the result of a model's sample, encode, decode or transform action."""
    points, stored_model, space = result["points"], request.model, request.get_space()
    if stored_model["kind"] == "autoencoder":
        if _is_image_batch(points):
            plot_images(figure.add_subplot(), points)
            return
        points = points.reshape(len(points), -1)
        space = as_space(stored_model["latent_space"]) if request.action == "encode" else space
    elif stored_model["kind"] == "prototypes":
        space = slicewise.Poincare()
    view = create_view([points], space)
    view.plot_measure(axes := view.add_axes(figure), points, None)
    labels = getattr(getattr(request, "x", None), "labels", None)
    annotate_points(axes, view.project_points(points), labels)


def plot_predictions(figure: Any, request: Any, result: dict[str, Any]) -> None:
    predictions = result["predictions"]
    if request.model["classes"]:
        plot_label_counts(figure, np.ravel(predictions).tolist(), "predictions")
    else:
        first_column = predictions.reshape(len(predictions), -1)[:, 0]
        plot_ranking(figure.add_subplot(), first_column, result["x_labels"], "prediction")
