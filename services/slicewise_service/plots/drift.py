"""Drift over time, and the reference against the batch in the most drifted columns."""

from typing import Any

import numpy as np

from slicewise_service.plots.labels import add_legend, format_label
from slicewise_service.plots.rankings import plot_label_counts

_COLUMN_COUNT, _MAX_TICKS, _MAX_CATEGORIES, _BIN_COUNT = 3, 6, 8, 24
_REFERENCE_COLOR, _BATCH_COLOR, _DRIFT_COLOR = "0.7", "C0", "C3"


def plot_reference(figure: Any, request: Any, result: dict[str, Any]) -> None:
    plot_label_counts(figure, (column["kind"] for column in result["columns"]), "columns")


def plot_drift(figure: Any, request: Any, result: dict[str, Any]) -> None:
    batches, columns = result["batches"], result["columns"][:_COLUMN_COUNT]
    has_timeline = bool(batches) or not columns
    grid = figure.add_gridspec(has_timeline + bool(columns), max(len(columns), 1))
    if has_timeline:
        _plot_timeline(figure.add_subplot(grid[0, :]), batches or [result], request.alpha)
    problem = request.build_problem()
    for index, column in enumerate(columns):
        axes = figure.add_subplot(grid[-1, index])
        if column["name"] in problem.numeric_names:
            _plot_numbers(axes, *problem.get_numbers(column["name"], result["label"]))
        else:
            _plot_categories(axes, *problem.get_frequencies(column["name"], result["label"]))
        title = f"{format_label(column['name'], 22)}\np = {column['p_value']:.2g}"
        axes.set_title(title, size=10, color=_DRIFT_COLOR if column["drift_detected"] else "black")
    if columns:
        add_legend(axes)
    outcome = "Drift detected" if result["drift_detected"] else "No drift detected"
    subject = f", most in {format_label(result['label'])}" * bool(
        batches and result["drift_detected"]
    )
    figure.suptitle(f"{outcome}{subject} (p = {result['p_value']:.2g})")


def _plot_timeline(axes: Any, batches: list[dict[str, Any]], alpha: float) -> None:
    """A drifted batch is circled, and filled if it stays significant among all the batches."""
    distances = np.array([batch["excess_distance"] for batch in batches])
    p_values = np.array([batch["p_value"] for batch in batches])
    axes.plot(distances, ".-", color=_BATCH_COLOR, clip_on=False)
    for level, fill in ((alpha, "none"), (alpha / len(batches), "full")):
        drifted = np.flatnonzero(p_values <= level)
        axes.plot(
            drifted, distances[drifted], "o", color=_DRIFT_COLOR, fillstyle=fill, clip_on=False
        )
    ticks = np.unique(np.linspace(0, len(batches) - 1, _MAX_TICKS).round().astype(int))
    axes.set_xticks(ticks, [format_label(batches[tick]["label"] or "batch", 16) for tick in ticks])
    axes.set(ylabel="excess distance", ylim=(0, None))


def _plot_numbers(axes: Any, reference: np.ndarray, batch: np.ndarray) -> None:
    """The outermost bins also count the values beyond them."""
    samples = [values[~np.isnan(values)] for values in (reference, batch)]
    limits = [
        np.quantile(values, [0.01, 0.99], method="nearest") for values in samples if len(values)
    ]
    low, high = (np.min(limits), np.max(limits)) if limits else (0, 0)
    # Unequal margins keep the edges off round numbers, which the reference has only approximately.
    margin = (high - low) / 97 + 1e-9 * abs(low) if high > low else max(abs(low), 1)
    edges = np.linspace(low - margin, high + 2**0.5 * margin, _BIN_COUNT + 1)
    fractions = [
        np.histogram(np.clip(values, low, high), edges)[0] / len(column)
        for values, column in zip(samples, (reference, batch), strict=True)
    ]
    axes.stairs(fractions[0], edges, fill=True, color=_REFERENCE_COLOR, label="reference")
    axes.stairs(fractions[1], edges, linewidth=2, color=_BATCH_COLOR, label="batch")
    axes.locator_params("x", nbins=4)
    if any(missing := [np.isnan(column).mean() for column in (reference, batch)]):
        axes.set_xlabel(f"missing: {missing[0]:.0%} → {missing[1]:.0%}")


def _plot_categories(axes: Any, names: list[str], reference: np.ndarray, batch: np.ndarray) -> None:
    order = np.argsort(-np.abs(batch - reference), stable=True)
    order = order[(reference + batch)[order] > 0][:_MAX_CATEGORIES]
    positions = np.arange(len(order))
    axes.barh(positions - 0.2, reference[order], 0.4, color=_REFERENCE_COLOR, label="reference")
    axes.barh(positions + 0.2, batch[order], 0.4, color=_BATCH_COLOR, label="batch")
    axes.set_yticks(positions, [format_label(names[index], 14) for index in order])
    axes.invert_yaxis()
