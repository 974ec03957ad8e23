"""Unbalanced transport without slicing, equation (8.6).

POT's network simplex gives the initial plan, and the cost of the final marginals. POT's unbalanced
solvers give no bound, and fail with a fixed marginal or a weight of 0.
"""

import numpy as np
import torch

from slicewise.backends import get_host_backend
from slicewise.backends.interface import NEGLIGIBLE_MASS
from slicewise.backends.presorted import Vector
from slicewise.core.progress import Progress
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.unbalanced.mass_normalization import PairResult, PairWeights

_MIN_GAP = 1e-9  # rounding can leave this gap in an exact solution


def solve_unsliced(
    costs: np.ndarray, weights: PairWeights, options: Unbalanced, progress: Progress | None
) -> PairResult:
    """Solve exactly for the (n, m) ground `costs`. `weights` must be on the host."""
    import ot  # it takes a second to import, and few calls need it

    layout, objective = weights.layout, weights.objective

    def solve_balanced(marginals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unit = max(costs.max(), 1e-300)
        plan, log = ot.emd(*layout.split(marginals), costs / unit, numItermax=2**62, log=True)
        return plan * (plan > NEGLIGIBLE_MASS), log["u"] * unit

    # With so large a ρ no weight changes in float64, and pivots would follow rounding errors.
    is_optimal, iterations = max(weights.inverse_rho) * costs.max() < 1e-17, 0
    marginals = weights.vector
    if not is_optimal:
        marginals = objective.evaluate_potentials(_run_sinkhorn(costs, weights, progress))[1]
    plan, f = solve_balanced(marginals)
    potentials = np.concatenate([f, (costs - f[:, None]).min(0)])
    pivots = get_host_backend().iterate_pivots(costs, objective, potentials, np.argwhere(plan))
    while not is_optimal and iterations < options.iteration_limit:
        is_optimal, iterations = next(pivots), iterations + 1
        if progress:
            progress(0)
    potentials = layout.join(potentials[: len(f)], potentials[len(f) :])
    lower, marginals = objective.evaluate_potentials(potentials)
    upper = np.vdot(solve_balanced(marginals)[0], costs) + max(lower - marginals @ potentials, 0)
    # Between equal measures, or with a huge ρ, the penalties add only rounding errors.
    if weights.compute_gap(max(lower, 0), upper) > _MIN_GAP:
        balanced_cost = np.vdot(solve_balanced(weights.vector)[0], costs)
        if balanced_cost < upper:
            upper, marginals = balanced_cost, weights.vector
    gap, cost = weights.compute_gap(max(lower, 0), upper), float(weights.compute_cost(upper))
    converged = gap <= max(options.tolerance, _MIN_GAP)
    mass = float(weights.compute_transported_mass(upper))
    return PairResult(cost, gap, converged, iterations, None, mass, marginals, potentials)


def _run_sinkhorn(costs: np.ndarray, weights: PairWeights, progress: Progress | None) -> Vector:
    """Return approximate potentials, by ε-scaling. They save nearly all of the pivots."""
    table, (x_inverse_rho, y_inverse_rho) = torch.from_numpy(costs), weights.inverse_rho
    log_a, log_b = map(torch.from_numpy, weights.layout.split(weights.log_vector))
    f, g = torch.zeros_like(log_a), torch.zeros_like(log_b)
    median_cost = float(table[::7, ::3].median())
    for epsilon in median_cost / 4 * 3.0 ** -np.arange(6 * (median_cost > 0)):
        x_damping, y_damping = 1 / (1 + epsilon * x_inverse_rho), 1 / (1 + epsilon * y_inverse_rho)
        f = -x_damping * epsilon * ((g - table) / epsilon + log_b).logsumexp(1)
        kernel = (f[:, None] - table) / epsilon + log_a[:, None]
        g = -y_damping * epsilon * kernel.logsumexp(0)
        kernel.add_(g / epsilon + log_b).clamp_(-200, 200).exp_()
        row_sums = (log_a - x_inverse_rho * f).clamp(-200, 200).exp()
        column_sums = (log_b - y_inverse_rho * g).clamp(-200, 200).exp()
        v = torch.ones_like(log_b)
        for _ in range(min(25, 2 + costs.size // 2000)):
            u = (row_sums / (kernel @ v)) ** x_damping
            v = (column_sums / (u @ kernel)) ** y_damping
        f, g = f + epsilon * u.log(), g + epsilon * v.log()
        if progress:
            progress(0)
    return weights.layout.join(f.nan_to_num(0, 0, 0).numpy(), g.nan_to_num(0, 0, 0).numpy())


def compile_pivot_kernel() -> None:
    """Run the kernel directly, because `solve_unsliced` would import POT, which is slow."""
    objective = PairWeights(np.ones(1), np.ones(1), (1, 1), (1, 1), 1).objective
    costs, tight_pairs = np.zeros((1, 1)), np.zeros((1, 2), np.int64)
    next(get_host_backend().iterate_pivots(costs, objective, np.zeros(2), tight_pairs))
