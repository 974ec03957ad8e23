"""Hadamard-Wasserstein: ∬ Σ_k A_k (x_k x'_k - y_k y'_k)² (Proposition 10.7).

Each matrix X_k of the proposition is x_k x_kᵀ, of rank one, so no n×n×d tensor is needed: the cost
is Σ A_k ((E x_k²)² + (E y_k²)² - 2 (E x_k y_k)²). It is concave, so the conditional gradient takes
full steps, each an exact transport. Local minima differ mostly in the signs of the cross moments
E x_k y_k.
"""

import itertools

import numpy as np

from slicewise.core.progress import Progress
from slicewise.gromov.couplings import UNLIMITED_ITERATIONS, Coupling, WeightedCloud
from slicewise.gromov.inner_product_1d import compute_inner_product_cost, generate_monotone_plans

_MAX_ENUMERATED_SIGNS = 4  # coordinates for which both signs of the cross moment are tried
_MAX_ITERATIONS = 100


def _build_initial_moments(x: WeightedCloud, y: WeightedCloud, scales: np.ndarray) -> np.ndarray:
    """Return one row of cross moments for each sign pattern, the most promising first."""
    # A coordinate's increasing and decreasing plans bound its cross moment under any plan.
    bounds = np.array(
        [
            [plan.cross_moment for plan in generate_monotone_plans(u, x.weights, v, y.weights)]
            for u, v in zip(x.points.T, y.points.T, strict=True)
        ]
    )
    sign_gaps = scales * np.abs(np.diff(bounds**2)[:, 0])
    ambiguous = np.argsort(sign_gaps, kind="stable")[:_MAX_ENUMERATED_SIGNS]
    largest = bounds[range(len(bounds)), np.abs(bounds).argmax(1)]
    moments = np.tile(largest, (2 ** len(ambiguous), 1))
    moments[:, ambiguous] = list(itertools.product(*bounds[ambiguous]))
    return np.asarray(moments[np.argsort(-(moments**2) @ scales, kind="stable")])


def solve_hadamard(
    x: WeightedCloud, y: WeightedCloud, degeneracy: float, progress: Progress | None
) -> tuple[Coupling, float]:
    """Return a coupling that locally maximizes Σ A_k (E x_k y_k)², and its cost."""
    import ot  # it takes a second to import, and few calls need it

    scales = degeneracy ** np.arange(x.points.shape[1])
    initial_moments = _build_initial_moments(x, y, scales)
    best, best_value = Coupling.from_dense(np.outer(x.weights[:1], y.weights[:1])), -1.0
    for index, moments in enumerate(initial_moments):
        previous_value, can_improve = -1.0, moments**2 @ scales > best_value * (1 + 1e-14)
        for _ in range(_MAX_ITERATIONS if can_improve else 0):
            if progress:
                progress(index / len(initial_moments))
            gains = (x.points * (scales * moments)) @ y.points.T
            costs = (gains.max() - gains) / (np.ptp(gains) or 1)
            plan = Coupling.from_dense(ot.emd(x.weights, y.weights, costs, UNLIMITED_ITERATIONS))
            moments = plan.mass @ (x.points[plan.rows] * y.points[plan.columns])
            if (value := moments**2 @ scales) > best_value:
                best, best_value = plan, value
            if value <= previous_value * (1 + 1e-14):
                break
            previous_value = value
    coordinate_costs = [
        compute_inner_product_cost(best, u, v) for u, v in zip(x.points.T, y.points.T, strict=True)
    ]
    return best, float(scales @ coordinate_costs)
