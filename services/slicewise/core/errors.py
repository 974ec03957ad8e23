"""The library's exceptions, and the checks of scalar parameters that raise them."""

import difflib
import math
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

_MAX_LISTED_CHOICES = 20
# The built-in types come first, because `isinstance` on an abstract class takes microseconds.
_REAL_TYPES, _INTEGER_TYPES = (int, float, numbers.Real), (int, numbers.Integral)


class InputError(ValueError):
    """An argument is invalid. The message is `field`, followed by `cause`.

    Args:
        field: The path of the invalid argument or entry, such as "x_weights[1]".
        cause: The rest of the message: what is wrong with the value, and how to fix it.

    Attributes:
        field: The path of the invalid argument or entry.
        cause: The message without the field.

    Examples:
        >>> try:
        ...     sw.distance([0, 1], [2, 3], x_weights=[1, -1])
        ... except sw.InputError as error:
        ...     print(error.field, "|", error.cause)
        x_weights[1] | is -1; weights must not be negative
    """

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(field, cause)
        self.field = field
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.field} {self.cause}"


class DivergenceError(InputError):
    """An iterative solver diverged. It is raised instead of returning NaN.

    Args:
        field: The argument to change, such as "step_size".
        cause: The rest of the message.
        step: The index of the step at which the divergence was detected.

    Attributes:
        step: The index of the step at which the divergence was detected.

    Examples:
        >>> error = sw.DivergenceError("step_size", "is too large; reduce it", step=12)
        >>> isinstance(error, sw.InputError), error.field, error.step
        (True, 'step_size', 12)
    """

    def __init__(self, field: str, cause: str, step: int = 0) -> None:
        super().__init__(field, cause)
        self.step = step


class ConvergenceWarning(UserWarning):
    """A solver stopped before it met its tolerance, so its result has `converged=False`.

    Examples:
        >>> import warnings
        >>> x, y = np.random.default_rng(0).normal(size=(2, 20, 5))
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     result = sw.distance(x, y, tolerance=1e-6, max_projections=64)
        >>> result.converged, caught[0].category is sw.ConvergenceWarning
        (False, True)
    """


def warn_if_unconverged[Result](
    result: Result, limit: str | None = "unbalanced.max_iterations"
) -> Result:
    """Return `result`. `limit` names the option that stopped the solver, if one did.

    The warning points to the caller of the public function that calls this.
    """
    if getattr(result, "converged") is False:  # noqa: B009  (the results share no base class)
        tolerance = "unbalanced.tolerance" if "unbalanced" in (limit or "") else "tolerance"
        hint = f"increase {limit} or {tolerance}" if limit else "`gap` is the gap that it reached"
        message = f"slicewise stopped before it met {tolerance}; {hint}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return result


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return the hint for an unknown `name`: the closest of `choices`, or a list of them."""
    names = list(choices)
    if matches := difflib.get_close_matches(name[:100].lower(), names, n=1):
        return f"did you mean {matches[0]!r}?"
    ellipsis = ", …" if len(names) > _MAX_LISTED_CHOICES else ""
    return f"choose from {', '.join(names[:_MAX_LISTED_CHOICES])}{ellipsis}"


def is_finite_number(value: Any) -> bool:
    return isinstance(value, _REAL_TYPES) and abs(value) < math.inf  # type: ignore[operator]


def check_positive(field: str, value: Any) -> None:
    if not (is_finite_number(value) and value > 0):
        raise InputError(field, f"must be a finite number above 0, got {value!r}")


def check_integer(field: str, value: object, minimum: int) -> None:
    if not isinstance(value, _INTEGER_TYPES) or int(value) < minimum:
        raise InputError(field, f"must be an integer of at least {minimum}, got {value!r}")


def check_choice(field: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(field, f"{value!r} is unknown; {format_suggestion(str(value), choices)}")
