"""Bar charts, and plots of search and classification results."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from slicewise_service.plots.labels import MAX_LABEL_COUNT, format_label


def plot_bars(axes: Any, names: list[Any], lengths: list[float], label: str) -> None:
    axes.barh(range(len(names)), lengths, tick_label=list(map(format_label, names)) or None)
    axes.set_xlabel(label)
    axes.invert_yaxis()


def plot_ranking(axes: Any, values: np.ndarray, names: list[str] | None, label: str) -> None:
    """Plot evenly spaced ranks of `values` as bars."""
    ranks = np.unique(np.linspace(0, len(values) - 1, MAX_LABEL_COUNT).astype(int))
    order = np.argsort(values)[ranks]
    bar_names = [names[index] if names else index for index in order]
    plot_bars(axes, bar_names, values[order].tolist(), label)
    axes.tick_params("y", labelsize=7 if len(order) > 20 else 10)


def plot_label_counts(figure: Any, labels: Iterable[Any], axis_label: str) -> None:
    counts = dict(Counter(labels).most_common(MAX_LABEL_COUNT))
    plot_bars(figure.add_subplot(), list(counts), list(counts.values()), axis_label)


def plot_search(figure: Any, request: Any, result: dict[str, Any]) -> None:
    hit_lists = result["results"][:3]
    for index, hits in enumerate(hit_lists):
        axes, hits = figure.add_subplot(1, len(hit_lists), index + 1), hits[:MAX_LABEL_COUNT]
        names = [hit["id"] + f" ({hit['label']})" * (hit["label"] is not None) for hit in hits]
        field = "score" if hits and hits[0].get("score") is not None else "distance"
        plot_bars(axes, names, [hit[field] for hit in hits], field)
        title = request.queries[index].text or f"query {index}"
        axes.set_title(format_label(title, 80 // len(hit_lists)))


def plot_classification(figure: Any, request: Any, result: dict[str, Any]) -> None:
    plot_label_counts(figure, result["labels"], "queries")


def plot_evaluation(figure: Any, request: Any, result: dict[str, Any]) -> None:
    figure.add_subplot(xlabel="k", ylabel="accuracy").plot(result["ks"], result["accuracies"], "o-")
    figure.suptitle(f"{result['accuracy']:.1%} of {result['n_documents']:,}, at k = {result['k']}")
