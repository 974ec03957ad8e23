"""Rendering a plot to an image file."""

import io
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from slicewise import InputError
from slicewise_service.errors import NotFoundError
from slicewise_service.plots import PlotFunction
from slicewise_service.plots.animation import Animation
from slicewise_service.plots.layout import DEFAULT_SIZE, NARROW_SIZE

ImageFormat = Literal["png", "svg", "pdf", "gif"]
#: "frames" is one PNG with the frames of the GIF from top to bottom, for a player with a slider.
PlotFormat = ImageFormat | Literal["frames"]

_STYLE: Any = {
    "text.parse_math": False,  # user-provided labels may contain dollar signs
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
}


def render_plot(
    plot: PlotFunction | None,
    request: BaseModel,
    result: dict[str, Any],
    image_format: PlotFormat,
    inputs: Mapping[str, str] | None = None,
    *,
    is_narrow: bool = False,
) -> bytes:
    """Render an operation's plot. Not thread-safe: matplotlib's settings and fonts are global."""
    if plot is None:
        raise NotFoundError("this operation has no plot")
    import matplotlib
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning)  # glyphs that the font lacks
        is_animated = image_format in ("gif", "frames")
        dpi = (80 if is_animated else 120) * (1.5 if is_narrow else 1)
        figure = Figure(NARROW_SIZE if is_narrow else DEFAULT_SIZE, dpi=dpi, layout="constrained")
        canvas = FigureCanvasAgg(figure)
        animation = plot(figure, request, result | {"inputs": inputs or {}})
        for title in figure.texts:
            title.set_wrap(True)
        if not is_animated:
            figure.savefig(file, format=image_format)
        elif not (isinstance(animation, Animation) and (frames := animation.list_frames())):
            raise InputError(
                "format", f"can be {image_format} only for a plan, or a flow with snapshot_every"
            )
        else:
            write_frames = _write_gif if image_format == "gif" else _write_filmstrip
            write_frames(_draw_frames(canvas, animation, frames), file)
    return file.getvalue()


def _draw_frames(canvas: Any, animation: Animation, frames: list[Any]) -> Iterator[Image.Image]:
    """Draw the static background once, and each frame on a copy of it."""
    for artist in animation.final_artists:
        artist.set_visible(False)
    canvas.draw()
    for axes in canvas.figure.axes:
        axes.set_autoscale_on(False)
    background = canvas.copy_from_bbox(canvas.figure.bbox)
    for frame in frames:
        canvas.restore_region(background)
        for artist in animation.plot_frame(frame):
            artist.axes.draw_artist(artist)
            artist.remove()
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _write_gif(frames: Iterator[Image.Image], file: io.BytesIO) -> None:
    first, *others = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    durations = [120] * len(others) + [1500]
    first.save(file, "gif", save_all=True, append_images=others, duration=durations, loop=0)


def _write_filmstrip(frames: Iterator[Image.Image], file: io.BytesIO) -> None:
    strip = Image.fromarray(np.concatenate(list(map(np.asarray, frames))))
    strip.quantize(method=Image.Quantize.FASTOCTREE).save(file, "png", compress_level=3)
