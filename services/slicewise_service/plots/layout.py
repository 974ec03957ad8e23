"""The size of a figure. A narrow one, for a phone, has the same font on fewer inches."""

from typing import Any

DEFAULT_SIZE, NARROW_SIZE = (8, 5.2), (4.4, 4.4)


def is_narrow(figure: Any) -> bool:
    return bool(figure.get_figwidth() <= NARROW_SIZE[0])


def enlarge_figure(figure: Any, width: float, height: float) -> None:
    if not is_narrow(figure):
        figure.set_size_inches(width, height)


def split_figure(figure: Any, main_fraction: float = 0.5) -> Any:
    """Return two cells, which are side by side, or stacked in a narrow figure."""
    ratios = [main_fraction, 1 - main_fraction]
    if is_narrow(figure):
        figure.set_figheight(6.8)
        return figure.add_gridspec(2, 1, height_ratios=ratios)
    figure.set_size_inches(11, 4.5)
    return figure.add_gridspec(1, 2, width_ratios=ratios)
