"""Kernels that solve each slice independently: SUOT, and sliced transport plans."""

import math
from typing import Any

from slicewise.backends.cpu.jit import kernel
from slicewise.backends.cpu.power import scalar_power
from slicewise.backends.cpu.simd import (
    LANES,
    broadcast,
    get_pointer,
    load,
    multiply_add,
    reduce_sum,
)
from slicewise.backends.cpu.unbalanced.slice_workspace import (
    SliceProblem,
    compute_dual_value,
    compute_plan,
    gather_weights,
    get_plan_entry,
    open_slice,
    scatter_add,
    solve_slice,
)
from slicewise.backends.cpu.unbalanced.softmin import pad_length


@kernel
def solve_unbalanced_slices(
    problem: SliceProblem,
    slice_range: tuple[int, int],
    input_weights: Any,
    workspace: Any,
    bounds: Any,
    f: Any,
    grad_coordinates: Any,
) -> None:
    """Solve the slices in `slice_range`. Each fills one row of the outputs, from row 0.

    `input_weights` has two rows: the weights and their logarithms. `bounds` receives the dual and
    the primal value. The potentials are added to `f`, and the gradient to `grad_coordinates`,
    unless those are empty.
    """
    y_start = pad_length(problem.x.size)
    for index in range(slice_range[0], slice_range[1]):
        state, row = open_slice(problem, index, (0.0, 0.0), workspace), index - slice_range[0]
        gather_weights(state, get_pointer(input_weights, 0))
        cost = solve_slice(problem, index, state, 0.0)
        penalized = open_slice(problem, index, problem.inverse_rho, workspace)
        gather_weights(penalized, get_pointer(input_weights, input_weights.shape[1]))
        lower = compute_dual_value(penalized, penalized.v)
        # With a large ρ, or equal measures, the balanced plan is already optimal.
        if cost > 0 and not cost - lower <= problem.accuracy * cost:
            solve_slice(problem, index, penalized, state.u.potentials[0])
            lower = compute_dual_value(penalized, penalized.v)
            state = penalized
        else:
            gather_weights(state, get_pointer(input_weights, 0))  # both views share the workspace
        if f.size and cost > 0:
            scatter_add(state, state.u.potentials, 1.0, get_pointer(f, row * f.shape[1]))
        bounds[row, 0], bounds[row, 1] = max(lower, 0.0), compute_plan(problem, index, state)
        for k in range(state.u.size + state.unrolled_v.size - 1 if grad_coordinates.size else 0):
            i, j, displacement = get_plan_entry(problem, index, state, k)
            if displacement != 0:
                slope = (
                    math.copysign(
                        problem.p * scalar_power(abs(displacement), problem.p - 1), displacement
                    )
                    * state.masses[k]
                )
                grad_coordinates[row, i] += slope
                grad_coordinates[row, y_start + j] -= slope


@kernel
def fill_plans(
    problem: SliceProblem,
    slice_range: tuple[int, int],
    weights: Any,
    workspace: Any,
    rows: Any,
    columns: Any,
    masses: Any,
) -> None:
    """Write each slice's balanced plan into its row of `rows`, `columns` and `masses`."""
    for index in range(slice_range[0], slice_range[1]):
        state = open_slice(problem, index, (0.0, 0.0), workspace)
        gather_weights(state, get_pointer(weights, 0))
        solve_slice(problem, index, state, 0.0)
        if problem.is_circular:
            compute_plan(problem, index, state)
        for k in range(state.u.size + state.unrolled_v.size - 1):
            rows[index, k], columns[index, k], _ = get_plan_entry(problem, index, state, k)
            masses[index, k] = state.masses[k]


@kernel
def fill_squared_distances(x: Any, y: Any, rows: Any, columns: Any, out: Any) -> None:
    """Write ‖x[rows[k]] - y[columns[k]]‖² into `out[k]`. The dimension is padded to LANES."""
    d = x.shape[1]
    for k in range(len(out)):
        x_point = get_pointer(x, rows[k] * d)
        y_point = get_pointer(y, columns[k] * d)
        sums = broadcast(0.0)
        for index in range(0, d, LANES):
            difference = load(x_point, index) - load(y_point, index)
            sums = multiply_add(difference, difference, sums)
        out[k] = reduce_sum(sums)
