"""The progress bar of a job."""

from typing import Any, Self

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


class ProgressBar:
    """A tqdm bar that appears only in a terminal or a notebook, and only after 0.3 seconds."""

    def __init__(self, description: str, *, enabled: bool) -> None:
        self._description, self._enabled = description, enabled
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update_progress(self, fraction: float, postfix: str | None = None) -> None:
        """Advance the bar to `fraction`. It never moves backwards."""
        if not self._enabled:
            return
        if self._bar is None:
            from tqdm.auto import tqdm  # most calls finish before they need it

            options = {"bar_format": _BAR_FORMAT, "delay": 0.3, "miniters": 0, "leave": False}
            self._bar = tqdm(desc=self._description, total=1, disable=None, **options)  # type: ignore[call-overload]
        if postfix is not None:
            self._bar.set_postfix_str(postfix, refresh=False)
        self._bar.update(max(0, min(fraction, 1) - self._bar.n))
