"""Reference results from independent solvers and formulas."""

import cvxpy as cp
import numpy as np
import ot
from scipy.optimize import linprog

import slicewise as sw


def normalize_weights(weights, n):
    weights = np.ones(n) if weights is None else np.asarray(weights, float)
    return weights / weights.sum()


def compute_pot_distance(x, y, directions, a=None, b=None, p=2):
    x, y, directions = (np.asarray(array, float) for array in (x, y, directions))
    a, b = normalize_weights(a, len(x)), normalize_weights(b, len(y))
    return ot.sliced_wasserstein_distance(x, y, a, b, p=p, projections=directions.T)


def compute_lp_cost(u, v, a, b, p):
    """Compute W_p^p on the line, as a linear program over all couplings."""
    n, m = len(u), len(v)
    marginals = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    masses = np.concatenate([normalize_weights(a, n), normalize_weights(b, m)])
    costs = np.abs(np.subtract.outer(u, v)) ** p
    return linprog(costs.ravel(), A_eq=marginals, b_eq=masses).fun


def compute_finite_differences(function, array, step=1e-6):
    gradient = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        perturbation = np.zeros(array.shape)
        perturbation[index] = step
        gradient[index] = (function(array + perturbation) - function(array - perturbation)) / (
            2 * step
        )
    return gradient


def compute_circle_cost(u, v, a, b, p, period=1.0):
    """Compute W_p^p on the circle, by the network simplex."""
    differences = np.abs(np.subtract.outer(u, v)) % period
    costs = np.minimum(differences, period - differences) ** p
    return ot.emd2(normalize_weights(a, len(u)), normalize_weights(b, len(v)), costs)


def solve_convex_unbalanced(cost_matrices, a, b, rho):
    """Minimize the mean cost of one plan per matrix, with shared marginals, by a conic solver."""
    marginals = [
        weights if penalty is None else cp.Variable(len(weights), nonneg=True)
        for weights, penalty in zip((a, b), rho, strict=True)
    ]
    plans = [cp.Variable(matrix.shape, nonneg=True) for matrix in cost_matrices]
    cost = sum(cp.sum(cp.multiply(*pair)) for pair in zip(plans, cost_matrices, strict=True)) / len(
        plans
    )
    for marginal, weights, penalty in zip(marginals, (a, b), rho, strict=True):
        cost += 0 if penalty is None else penalty * cp.sum(cp.kl_div(marginal, weights))
    constraints = [cp.sum(plan, 1 - axis) == marginals[axis] for plan in plans for axis in range(2)]
    value = cp.Problem(cp.Minimize(cost), constraints).solve("CLARABEL")
    return value, [getattr(marginal, "value", marginal) for marginal in marginals]


def compute_slice_costs(x, y, space, directions, p):
    """Return one (n, m) cost matrix for each direction."""
    u, v = (sw.project(z, space=space, directions=directions).coordinates.numpy() for z in (x, y))
    differences = np.abs(u[:, :, None] - v[:, None])
    return (
        np.minimum(differences, space.length_unit - differences)
        if space.is_circular
        else differences
    ) ** p
