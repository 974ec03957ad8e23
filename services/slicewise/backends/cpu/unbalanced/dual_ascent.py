"""Ascent on USW's dual objective: over mixtures of known potentials, or one slice at a time."""

from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import inline, kernel, routine
from slicewise.backends.cpu.simd import (
    LANES,
    allocate_on_stack,
    broadcast,
    get_pointer,
    load,
    multiply_add,
    reduce_sum,
    store,
)
from slicewise.backends.cpu.unbalanced.slice_workspace import (
    SliceProblem,
    gather_weights,
    open_slice,
    scatter_add,
    solve_slice,
)
from slicewise.backends.cpu.unbalanced.softmin import compute_dot, compute_softmin, pad_length

MAX_ATOM_COUNT = 16
_HESSIAN_SIZE = MAX_ATOM_COUNT * MAX_ATOM_COUNT


@kernel
def evaluate_dual(
    sizes: tuple[int, int], inverse_rho: tuple[float, float], log_weights: Any, f: Any, out: Any
) -> float:
    """Return the dual value of the potentials `f`, and write their marginals into `out`."""
    y_start = pad_length(sizes[0])
    value = compute_softmin(
        get_pointer(log_weights, 0),
        get_pointer(f, 0),
        sizes[0],
        inverse_rho[0],
        get_pointer(out, 0),
    )
    return value + compute_softmin(
        get_pointer(log_weights, y_start),
        get_pointer(f, y_start),
        sizes[1],
        inverse_rho[1],
        get_pointer(out, y_start),
    )


@inline
def _add_moments(
    atoms: Any,
    atom_count: int,
    entry_range: tuple[int, int],
    marginals: Any,
    inverse_rho: float,
    model: Any,
) -> None:
    """Add one measure's terms to `model`: the gradient, followed by the negated Hessian.

    Both are with respect to the weights of the atoms.
    """
    start, stop = entry_range
    stride = atoms.shape[1]
    means = allocate_on_stack(np.float64, MAX_ATOM_COUNT)
    for k in range(atom_count):
        means[k] = compute_dot(
            get_pointer(marginals, start), get_pointer(atoms, k * stride + start), stop - start
        )
        model[k] += means[k]
        for other in range(k + 1):
            sums = broadcast(0.0)
            for i in range(start, stop, LANES):
                weighted_deviation = (load(atoms, k * stride + i) - means[k]) * load(marginals, i)
                sums = multiply_add(
                    weighted_deviation, load(atoms, other * stride + i) - means[other], sums
                )
            model[MAX_ATOM_COUNT * (k + 1) + other] += inverse_rho * reduce_sum(sums)
            model[MAX_ATOM_COUNT * (other + 1) + k] = model[MAX_ATOM_COUNT * (k + 1) + other]


@routine
def _maximize_quadratic(model: Any, atom_count: int, atom_weights: Any) -> None:
    """Maximize a concave quadratic on the simplex, by greedy exchanges between two weights."""
    gradient = allocate_on_stack(np.float64, MAX_ATOM_COUNT)
    hessian = get_pointer(model, MAX_ATOM_COUNT)
    for k in range(atom_count):
        gradient[k] = model[k]
    total_gain = 0.0
    for _ in range(20 * atom_count):
        target = source = 0
        for k in range(atom_count):
            target = k if gradient[k] > gradient[target] else target
        gain = best_amount = 0.0
        for k in range(atom_count):
            slope = gradient[target] - gradient[k]
            curvature = (
                hessian[target * MAX_ATOM_COUNT + target]
                - 2 * hessian[target * MAX_ATOM_COUNT + k]
                + hessian[k * MAX_ATOM_COUNT + k]
            )
            amount = atom_weights[k] if curvature * atom_weights[k] <= slope else slope / curvature
            if slope > 0 and amount * (slope - amount * curvature / 2) > gain:
                gain, best_amount, source = amount * (slope - amount * curvature / 2), amount, k
        total_gain += gain
        if gain <= 1e-6 * total_gain:
            return
        atom_weights[target], atom_weights[source] = (
            atom_weights[target] + best_amount,
            atom_weights[source] - best_amount,
        )
        for k in range(atom_count):
            gradient[k] -= best_amount * (
                hessian[k * MAX_ATOM_COUNT + target] - hessian[k * MAX_ATOM_COUNT + source]
            )


_MODEL_SIZE = MAX_ATOM_COUNT + _HESSIAN_SIZE


@kernel
def optimize_mixture(
    sizes: tuple[int, int],
    inverse_rho: tuple[float, float],
    log_weights: Any,
    atoms: Any,
    atom_weights: Any,
    f: Any,
    marginals: Any,
    value: float,
) -> float:
    """Take Newton steps on `atom_weights`, and return the new dual value.

    `f` is the mixture, and `marginals` and `value` are its results from `evaluate_dual`. The arrays
    are updated in place.
    """
    atom_count, size, y_start = len(atom_weights), len(f), pad_length(sizes[0])
    model = allocate_on_stack(np.float64, _MODEL_SIZE)
    target_weights = allocate_on_stack(np.float64, MAX_ATOM_COUNT)
    initial_value = value
    for _ in range(6):
        for k in range(_MODEL_SIZE):
            model[k] = 0
        _add_moments(atoms, atom_count, (0, y_start), marginals, inverse_rho[0], model)
        _add_moments(atoms, atom_count, (y_start, size), marginals, inverse_rho[1], model)
        for k in range(atom_count):
            target_weights[k] = atom_weights[k]
        _maximize_quadratic(model, atom_count, target_weights)
        slope = 0.0
        for k in range(atom_count):
            slope += (target_weights[k] - atom_weights[k]) * (model[k] - model[0])
        if not slope > 0.02 * (value - initial_value):
            break
        step, previous_value = 1.0, value
        while True:
            for i in range(0, size, LANES):
                sums = broadcast(0.0)
                for k in range(atom_count):
                    atom_weight = atom_weights[k] + step * (target_weights[k] - atom_weights[k])
                    sums = multiply_add(load(atoms, k * size + i), atom_weight, sums)
                store(f, i, sums)
            value = evaluate_dual(sizes, inverse_rho, log_weights, f, marginals)
            if (
                value >= previous_value + 0.2 * step * slope
                or step * slope < 1e-14 * abs(previous_value)
                or step < 1e-15
            ):
                break
            step /= 3
        for k in range(atom_count):
            atom_weights[k] += step * (target_weights[k] - atom_weights[k])
    return value


@kernel
def sweep_slices(
    problem: SliceProblem,
    indices: Any,
    log_weights: Any,
    slice_potentials: Any,
    f: Any,
    workspace: Any,
    tilted_log_weights: Any,
) -> None:
    """Optimize the potentials of each slice in `indices` exactly, with the other slices fixed.

    `f` is the mean of `slice_potentials`, whose rows are each in their slice's sorted order. For
    one slice, the others act as a change of the weights, and ρ is multiplied by the slice count.
    """
    slice_count, y_start, size = len(slice_potentials), pad_length(problem.x.size), len(f)
    inverse_rho = problem.inverse_rho[0] / slice_count, problem.inverse_rho[1] / slice_count
    for index in indices:
        for k in range(size):
            tilted_log_weights[k] = log_weights[k] - problem.inverse_rho[int(k >= y_start)] * f[k]
        state = open_slice(problem, index, inverse_rho, workspace)
        potentials = get_pointer(slice_potentials, index * size)
        gather_weights(state, tilted_log_weights)
        for k in range(size):
            state.u.weights[k] += inverse_rho[int(k >= y_start)] * potentials[k]
        solve_slice(problem, index, state, potentials[0])
        scatter_add(state, potentials, -1 / slice_count, f)
        for k in range(size):
            potentials[k] = state.u.potentials[k]
        scatter_add(state, potentials, 1 / slice_count, f)
