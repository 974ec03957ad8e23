"""Limited-memory BFGS with relative tolerances, which backtracks from non-finite values.

`torch.optim.LBFGS` has absolute tolerances, and cannot backtrack from a point outside the space.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

#: Maps a flat tensor to a 0-d tensor that autograd differentiates.
type Objective = Callable[[Tensor], Tensor]

_HISTORY_SIZE = 10
_MAX_LINE_SEARCH_TRIALS = 12
_MAX_ITERATIONS = 60


def _compute_value_and_gradient(objective: Objective, point: Tensor) -> tuple[float, Tensor]:
    """The value is infinite if it or the gradient is not finite."""
    with torch.enable_grad():
        value = objective(point := point.detach().requires_grad_())
        if not value.isfinite():
            return math.inf, torch.zeros_like(point)
        (gradient,) = torch.autograd.grad(value, point)
    return value.item() if gradient.isfinite().all() else math.inf, gradient


def iterate_lbfgs(
    objective: Objective, start: Tensor, inverse_hessian_scale: float | None = None
) -> Iterator[tuple[Tensor, float]]:
    """Yield `start` and each iterate, with decreasing values, until the line search fails.

    `inverse_hessian_scale` is an initial estimate of 1 / curvature. Without it, the variables
    should have a scale of about 1.
    """
    point = start
    value, gradient = _compute_value_and_gradient(objective, point)
    # Each entry has a step s, the change y of the gradient over that step, and ⟨s, y⟩.
    history: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_HISTORY_SIZE)
    scale = inverse_hessian_scale or 0.1 / max(float(gradient.norm()), 1e-300)
    yield point, value
    while True:
        direction, alphas = -gradient, []
        for s, y, curvature in reversed(history):
            alphas.append(float(s @ direction) / curvature)
            direction = direction.add(y, alpha=-alphas[-1])
        direction = direction * scale
        for s, y, curvature in history:
            direction = direction.add(s, alpha=alphas.pop() - float(y @ direction) / curvature)
        slope = float(gradient @ direction)
        for _ in range(_MAX_LINE_SEARCH_TRIALS):
            if not -slope > 1e-14 * abs(value):
                return
            next_value, next_gradient = _compute_value_and_gradient(objective, point + direction)
            if next_value <= value + 1e-4 * slope:
                break
            # Backtrack to the minimum of the interpolating parabola, within safeguards.
            factor = min(max(-slope / 2 / (next_value - value - slope), 0.02), 0.5)
            direction, slope = direction * factor, slope * factor
        else:
            return
        y = next_gradient - gradient
        if (curvature := float(direction @ y)) > -1e-3 * slope:
            history.append((direction, y, curvature))
            scale = curvature / float(y @ y)
        else:  # the objective is linear or concave along the step, so longer steps are safe
            scale *= 4
        point, value, gradient = point + direction, next_value, next_gradient
        yield point, value


def minimize_lbfgs(
    objective: Objective, start: Tensor, inverse_hessian_scale: float | None, tolerance: float
) -> Tensor:
    """Stop when the decrease in two iterations is at most `tolerance` × the total decrease."""
    values, solution = [], start
    for point, value in iterate_lbfgs(objective, start, inverse_hessian_scale):
        values.append(value)
        solution = point
        has_converged = len(values) > 3 and values[-3] - value <= tolerance * (values[0] - value)
        if has_converged or len(values) > _MAX_ITERATIONS:
            break
    return solution
