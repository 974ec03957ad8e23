"""SUOT: the mean over slices of unbalanced transport on each slice, equation (8.4).

The CPU solves each slice exactly, by a sequential method. A GPU runs Frank-Wolfe on all slices at
once, which takes about ten iterations at the default ρ but stalls at a small one. The slices that
keep the duality gap above the tolerance then go to the exact solver.
"""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from slicewise.backends.devices import run_with_oom_retry
from slicewise.backends.presorted import (
    AcceleratorPair,
    FrankWolfeSolver,
    HostPair,
    PresortedPair,
    Vector,
)
from slicewise.core.progress import Progress, scale_progress
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.unbalanced.mass_normalization import PairResult, PairWeights

_MIN_GAP = 1e-9  # rounding can leave this gap in an exact solution
_INITIAL_ITERATIONS = 6
# A GPU makes this many iterations on a slice while a CPU core solves one exactly, and it takes 6
# times as many slices at once as 16 cores. They are constants, so that results do not depend on the
# machine.
_ITERATIONS_PER_EXACT_SOLVE, _CORE_COUNT, _MAX_PARALLEL_RATIO = 16, 16, 6

#: Receives the indices of some slices, and the gradients of the sum of their costs with respect to
#: each slice's coordinates and to the masses.
type GradientCallback = Callable[[np.ndarray, Vector, Vector], None]


def solve_suot(
    pair: PresortedPair,
    weights: PairWeights,
    options: Unbalanced,
    progress: Progress | None,
    add_gradients: GradientCallback | None = None,
    slice_weights: np.ndarray | None = None,
) -> PairResult:
    """Solve every slice. The result has marginals and potentials only if there is one slice.

    `slice_weights` need a `HostPair`. They multiply each slice's cost above the minimum that the
    total masses impose, because weighting that constant would only add variance.
    """
    bounds = np.empty((pair.slice_count, 2))
    unsolved_indices, iterations = np.arange(pair.slice_count), 1
    is_exact = pair.slice_count == 1 or options.tolerance <= _MIN_GAP
    if isinstance(pair, AcceleratorPair) and not is_exact and pair.has_frank_wolfe_kernel():
        solver = _DeviceSolver(pair, weights, options, bounds)
        unsolved_indices = solver.solve_blocks(scale_progress(progress, 0, 0), add_gradients)
        iterations = solver.iterations
        if 0 < len(unsolved_indices) < pair.slice_count:
            pair = pair.select_slices(weights.copy_from_host(unsolved_indices))
    if len(unsolved_indices):
        weights = weights.on_host
        potentials = _solve_exactly(
            pair.on_host, unsolved_indices, weights, bounds, progress, add_gradients, slice_weights
        )
    costs, gap = weights.compute_cost(bounds[:, 1]), weights.compute_gap(*bounds.T)
    if slice_weights is not None:
        min_cost, slice_bounds = weights.compute_cost(0.0), weights.compute_cost(bounds.T)
        lower, costs = min_cost + slice_weights * (slice_bounds - min_cost)
        gap = max(0.0, float(1 - lower.sum() / costs.sum())) if costs.any() else 0.0
    cost, converged = float(costs.mean()), gap <= max(options.tolerance, _MIN_GAP)
    if len(bounds) > 1:
        return PairResult(cost, gap, converged, iterations, costs)
    mass = float(weights.compute_transported_mass(bounds[0, 1]))
    marginals = weights.objective.evaluate_potentials(potentials[0])[1]
    return PairResult(cost, gap, converged, iterations, costs, mass, marginals, potentials[0])


def _solve_exactly(
    pair: HostPair,
    indices: np.ndarray,
    weights: PairWeights,
    bounds: np.ndarray,
    progress: Progress | None,
    add_gradients: GradientCallback | None,
    slice_weights: np.ndarray | None,
) -> np.ndarray:
    """Fill `bounds[indices]` from the slices of `pair`. Return the last batch's potentials."""
    with_gradients = add_gradients is not None
    rounding_error = 1e-13**pair.p * weights.max_cost  # the cost between equal measures
    for rows, batch_bounds, potentials, grad_coordinates in pair.solve_slices(
        weights.vector,
        weights.log_vector,
        progress,
        with_potentials=with_gradients or len(bounds) == 1,
        with_gradients=with_gradients,
    ):
        upper = batch_bounds[:, 1:]
        if add_gradients:
            grad_coordinates *= weights.compute_transported_mass(upper)
            slice_grad_masses = map(weights.compute_mass_gradient, potentials)
            if slice_weights is None:
                grad_masses = sum(slice_grad_masses)
            else:
                factors = slice_weights[rows]
                grad_coordinates *= factors[:, None]
                grad_masses = sum(map(np.multiply, factors, slice_grad_masses))
                grad_masses += (1 - factors).sum() * weights.compute_mass_gradient(
                    0 * potentials[0]
                )
            add_gradients(indices[rows], grad_coordinates, grad_masses)
        bounds[indices[rows]] = np.where(upper < rounding_error, 0, batch_bounds)
    return potentials


class _DeviceSolver:
    """Fills `bounds` by Frank-Wolfe, in blocks of slices that each meet the tolerance."""

    def __init__(
        self, pair: AcceleratorPair, weights: PairWeights, options: Unbalanced, bounds: np.ndarray
    ) -> None:
        self._pair, self._weights, self._options, self._bounds = pair, weights, options, bounds
        self.iterations = 1

    def solve_blocks(
        self, progress: Progress | None, add_gradients: GradientCallback | None
    ) -> np.ndarray:
        """Return the indices of the slices that need the exact solver."""
        start, unsolved_indices = 0, []
        while start < self._pair.slice_count:
            solve_block = partial(self._solve_block, start, progress, add_gradients is not None)
            is_solved, gradients = run_with_oom_retry(solve_block, self._weights.vector.device)
            indices = start + np.arange(len(is_solved))
            if add_gradients and gradients:
                add_gradients(indices, *gradients)
            unsolved_indices.append(indices[~is_solved])
            start += len(indices)
        return np.concatenate(unsolved_indices)

    def _solve_block(
        self, start: int, progress: Progress | None, with_gradients: bool, max_entries: int
    ) -> tuple[np.ndarray, tuple[Vector, Vector] | None]:
        pair, weights = self._pair, self._weights
        rows = slice(start, start + max(1, max_entries // pair.point_count))
        block = pair if rows.stop - start >= pair.slice_count else pair.select_slices(rows)
        solver = block.create_frank_wolfe_solver(weights.log_vector, weights.is_uniform)
        bounds = self._bounds[rows]
        is_solved = self._run_frank_wolfe(solver, bounds, progress)
        if not (with_gradients and is_solved.any()):
            return is_solved, None
        masses = weights.compute_transported_mass(bounds[:, 1:]) * is_solved[:, None]
        factors = weights.copy_from_host(masses)
        slice_grad_masses = weights.compute_mass_gradient(*solver.get_potentials())
        grad_masses = slice_grad_masses[weights.copy_from_host(np.flatnonzero(is_solved))].sum(0)
        return is_solved, (solver.compute_coordinate_gradients() * factors, grad_masses)

    def _run_frank_wolfe(
        self, solver: FrankWolfeSolver, bounds: np.ndarray, progress: Progress | None
    ) -> np.ndarray:
        """Iterate while that is faster than solving exactly. Return which slices are solved."""
        weights, options, tolerance = self._weights, self._options, self._options.tolerance
        limit = min(_INITIAL_ITERATIONS, options.iteration_limit)
        slice_tolerance, history = tolerance, [(0, 1.0)]
        max_gaps = np.full(len(bounds), sys.float_info.epsilon * weights.max_cost)
        while True:
            bounds[:], iterations = solver.tighten_bounds(limit, slice_tolerance, max_gaps)
            self.iterations = max(self.iterations, iterations)
            if weights.is_near_rounding(bounds[:, 1].mean()):
                return np.zeros(len(bounds), bool)
            if (gap := weights.compute_gap(*bounds.T)) <= tolerance:
                return np.ones(len(bounds), bool)
            if progress:
                progress(0)
            lower, upper = weights.compute_cost(bounds.T)
            # The exact solver may use the other half of the tolerance.
            order = np.argsort(upper - lower)
            is_solved = np.empty(len(bounds), bool)
            is_solved[order] = (upper - lower)[order].cumsum() <= tolerance / 2 * lower.sum()
            history.append((limit, gap))
            unsolved_count = int((~is_solved).sum())
            if limit == options.iteration_limit or _is_stalled(history, tolerance, unsolved_count):
                return is_solved
            # From now on the tolerance is divided equally, so slices of low cost stop early.
            min_mass = 1e-300 * weights.compute_transported_mass(0)
            masses = np.maximum(weights.compute_transported_mass(bounds[:, 0]), min_mass)
            slice_tolerance, max_gaps = 0, tolerance * lower.mean() / masses
            limit = min(limit + limit // 2, options.iteration_limit)


def _is_stalled(history: list[tuple[int, float]], tolerance: float, unsolved_count: int) -> bool:
    """Return whether the exact solver is faster, if the gap keeps decreasing at its latest rate.

    `history` has the iteration count and the gap at each check.
    """
    (previous_iterations, previous_gap), (iterations, gap) = history[-2:]
    rate = math.log(previous_gap / gap) / (iterations - previous_iterations)
    parallel_ratio = min(-(-unsolved_count // _CORE_COUNT), _MAX_PARALLEL_RATIO)
    return not rate * _ITERATIONS_PER_EXACT_SOLVE * parallel_ratio > math.log(gap / tolerance)
