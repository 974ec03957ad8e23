"""Plots of results. Matplotlib is slow to import, so only `render_plot` imports it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Draws on the figure, given the validated request and the serialized result. If the result names
#: a model that exists, the result also has its serialized form as `stored_model`. Its `inputs` are
#: those of `Job`.
type PlotFunction = Callable[[Figure, Any, dict[str, Any]], object]
