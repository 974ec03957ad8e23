"""Text on plots: labels, legends and annotations."""

from typing import Any

import numpy as np

from slicewise_service.plots.layout import is_narrow

MAX_LABEL_COUNT = 40  # per axis


def format_label(name: object, max_length: int = 28) -> str:
    """Truncate a user-provided name to one line of printable characters."""
    text = "".join(char if char.isprintable() else " " for char in str(name)[: max_length + 1])
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def get_input_label(result: dict[str, Any], field: str, default: str | None = None) -> str:
    """Return the name of a request field's file. A leading underscore would hide it in a legend."""
    return " " + format_label(result["inputs"].get(field, default or field))


def add_legend(axes: Any) -> None:
    style = {
        "loc": "outside lower center",
        "ncols": 2 if is_narrow(axes.get_figure(root=True)) else 4,
        "frameon": False,
    }
    for handle in axes.figure.legend(*axes.get_legend_handles_labels(), **style).legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set_sizes([30])


def annotate_points(axes: Any, positions: np.ndarray, names: list[str] | None) -> None:
    """Label as many points as fit without overlap, starting with the outermost."""
    extents = np.maximum(np.ptp(positions, axis=0), 1e-300)
    scaled = (positions - positions.mean(0)) / extents * [8, 25]  # in label widths and heights
    clearances = np.abs(scaled).max(1) + 1e3
    while names and clearances.max() > 1:
        row = clearances.argmax()
        label = format_label(names[row], 18)
        axes.annotate(label, positions[row], (4, 3), textcoords="offset points", size=7)
        clearances = np.minimum(clearances, np.abs(scaled - scaled[row]).max(1))
