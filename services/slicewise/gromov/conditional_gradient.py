"""Full Gromov-Wasserstein, by POT's conditional gradient solver.

That solver finds a stationary point near its initial coupling. For a symmetric shape the usual
one, the product coupling, is already stationary. So it also starts from matchings of landmarks.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy

from slicewise.core.progress import Progress, scale_progress
from slicewise.gromov.couplings import UNLIMITED_ITERATIONS, Coupling, WeightedCloud, clamp_roundoff

_LANDMARK_START_COUNT = 3  # candidate matches of the first landmark
_LANDMARK_COUNT = 24
_MAX_ROUNDS = 40
_ITERATIONS_PER_ROUND = 3  # progress is reported between rounds


def _compute_squared_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(scipy.spatial.distance.cdist(x, y, "sqeuclidean"))


def _generate_landmark_plans(
    x: np.ndarray, a: np.ndarray, y: np.ndarray, b: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield initial plans that preserve the costs to farthest-point landmarks."""
    import ot

    # The moments of a point's costs to all other points are invariant under isometries.
    x_moments, y_moments = (
        np.column_stack([costs @ weights, np.sqrt(np.square(costs) @ weights)])
        for costs, weights in ((x, a), (y, b))
    )
    moment_costs = _compute_squared_distances(x_moments, y_moments)
    first_landmark = int(x_moments[:, 0].argmax())
    for candidate in np.argsort(moment_costs[first_landmark])[:_LANDMARK_START_COUNT]:
        x_landmarks, y_landmarks = [first_landmark], [candidate]
        for _ in range(min(_LANDMARK_COUNT, len(a), len(b)) - 1):
            farthest = int(x[x_landmarks].min(0).argmax())
            errors = np.square(y[y_landmarks] - x[x_landmarks, farthest, None]).sum(0)
            x_landmarks.append(farthest)
            y_landmarks.append((errors + moment_costs[farthest]).argmin())
        costs = moment_costs + _compute_squared_distances(x[x_landmarks].T, y[y_landmarks].T)
        yield ot.emd(a, b, costs, UNLIMITED_ITERATIONS)


def solve_gromov_wasserstein(
    x: np.ndarray, a: np.ndarray, y: np.ndarray, b: np.ndarray, progress: Progress | None
) -> tuple[Coupling, float]:
    """Return a coupling and its cost ∬ (x - y)², for symmetric cost matrices with weights a, b."""
    import ot  # it takes a second to import, and few calls need it

    scale = max(x.max(), y.max()) or 1.0
    x, y = x / scale, y / scale
    marginal_term = a @ np.square(x) @ a + b @ np.square(y) @ b
    options = {
        "symmetric": True,
        "max_iter": _ITERATIONS_PER_ROUND,
        "numItermaxEmd": UNLIMITED_ITERATIONS,
        "tol_abs": 0,
    }

    def compute_cost(plan: np.ndarray) -> float:
        sparse = Coupling.from_dense(plan).to_sparse(len(a), len(b)).tocsr()
        cross_term = 2 * ((sparse.T @ x) * (sparse @ y).T).sum()
        return clamp_roundoff(marginal_term - cross_term, 10 * marginal_term)

    def refine_plan(
        plan: np.ndarray, cost: float, report: Progress | None
    ) -> tuple[float, np.ndarray]:
        for _ in range(_MAX_ROUNDS if cost else 0):
            if report:
                report(0)
            next_plan = ot.gromov.gromov_wasserstein(x, y, a, b, G0=plan, **options)
            if (next_cost := compute_cost(next_plan)) >= cost * (1 - 1e-7):
                break
            plan, cost = next_plan, next_cost
        return cost, plan

    if x.shape == y.shape and np.array_equal(a, b) and not compute_cost(np.diag(a)):
        return Coupling.from_dense(np.diag(a)), 0.0
    best_cost, best_plan = math.inf, np.outer(a, b)
    starts = [(compute_cost(plan), plan) for plan in _generate_landmark_plans(x, a, y, b)]
    starts = [*sorted(starts, key=lambda start: start[0]), (best_cost, best_plan)]
    for index, (cost, plan) in enumerate(starts):
        cost, plan = refine_plan(plan, cost, scale_progress(progress, index / len(starts), 0))
        if cost < best_cost:
            best_cost, best_plan = cost, plan
        if not best_cost:
            break
    return Coupling.from_dense(best_plan), best_cost * scale**2


def match_clouds(
    x: WeightedCloud, y: WeightedCloud, progress: Progress | None
) -> tuple[Coupling, float]:
    """Solve Gromov-Wasserstein for the squared Euclidean distances within each cloud."""
    x_costs, y_costs = (_compute_squared_distances(cloud.points, cloud.points) for cloud in (x, y))
    return solve_gromov_wasserstein(x_costs, x.weights, y_costs, y.weights, progress)
