"""One-dimensional inner-product Gromov-Wasserstein, in closed form (Proposition 10.5).

∬ (xx' - yy')² equals (E x²)² + (E y²)² - 2 (E xy)², so the optimal plan has the largest |E xy|.
It is either the increasing or the decreasing plan.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from slicewise.backends.host import run_tasks
from slicewise.backends.interface import NEGLIGIBLE_MASS
from slicewise.gromov.couplings import Coupling

_PARALLEL_SORT_THRESHOLD = 20_000  # points


class ScalarPlan(NamedTuple):
    """A coupling of two one-dimensional measures, with the coordinates of its entries."""

    coupling: Coupling
    cross_moment: float  # E xy
    x: np.ndarray
    y: np.ndarray

    def compute_cost(self) -> float:
        """Evaluate the cost through the residual of y on x, which avoids cancellation."""
        mass = self.coupling.mass
        x_moment = np.einsum("i,i,i", mass, self.x, self.x)
        y_moment = np.einsum("i,i,i", mass, self.y, self.y)
        residual = self.y - self.x * (self.cross_moment / x_moment if x_moment else 0)
        residual_moment = np.einsum("i,i,i", mass, residual, residual)
        return float((x_moment - y_moment) ** 2 + 2 * x_moment * residual_moment)


def compute_inner_product_cost(coupling: Coupling, x: np.ndarray, y: np.ndarray) -> float:
    """Return ∬ (xx' - yy')² under any coupling of the one-dimensional points x and y."""
    x, y = x[coupling.rows], y[coupling.columns]
    return ScalarPlan(coupling, coupling.mass @ (x * y), x, y).compute_cost()


def _apply_north_west_corner_rule(a: np.ndarray, b: np.ndarray) -> Coupling:
    """Couple two weight vectors in order, by merging their cumulative sums."""
    cdfs = [np.cumsum(weights) for weights in (a, b)]
    breakpoints = np.concatenate([cdf[:-1] / cdf[-1] for cdf in cdfs])
    order = np.argsort(breakpoints, kind="stable")  # it detects the two runs, and merges them
    mass = np.diff(breakpoints[order], prepend=0, append=1)
    entries = np.flatnonzero(mass > NEGLIGIBLE_MASS)
    rows = np.append(0, np.cumsum(order < len(a) - 1))[entries]
    return Coupling(rows, entries - rows, mass[entries])


def generate_monotone_plans(
    x: np.ndarray, a: np.ndarray, y: np.ndarray, b: np.ndarray
) -> Iterator[ScalarPlan]:
    """Yield the increasing plan, and then the decreasing one."""
    sorted_inputs: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def sort_input(index: int, _: int) -> None:
        order = np.argsort(points := (x, y)[index])
        sorted_inputs[index] = order, points[order]

    thread_count = torch.get_num_threads() if len(x) > _PARALLEL_SORT_THRESHOLD else 1
    run_tasks(sort_input, [0, 1], thread_count)
    (x_order, x_sorted), (y_order, y_sorted) = sorted_inputs[0], sorted_inputs[1]
    is_uniform = len(a) == len(b) and np.ptp(a) == np.ptp(b) == 0
    a, b = (a, b) if is_uniform else (a[x_order], b[y_order])
    identity = slice(None), slice(None), a
    for step in (1, -1):
        i, j, mass = identity if is_uniform else _apply_north_west_corner_rule(a, b[::step])
        u, v = x_sorted[i], y_sorted[::step][j]
        coupling = Coupling(x_order[i], y_order[::step][j], mass)
        yield ScalarPlan(coupling, float(np.einsum("i,i,i", mass, u, v)), u, v)


def solve_inner_product_1d(
    x: np.ndarray, a: np.ndarray, y: np.ndarray, b: np.ndarray
) -> list[ScalarPlan]:
    """Return the optimal plan, or both monotone plans if they tie."""
    plans = list(generate_monotone_plans(x, a, y, b))
    max_moment = max(abs(plan.cross_moment) for plan in plans)
    return [plan for plan in plans if abs(plan.cross_moment) >= max_moment * (1 - 1e-11)]
