"""USW: one reweighting for all slices, equation (8.5), solved through its dual, (8.12).

The method is Frank-Wolfe, with the best mixture of its last few vertices instead of a fixed step.
Its iterations are cheap, but stall when ρ is tiny. The mixture then also receives the potentials
from a sweep, which optimizes each slice exactly in turn. A sweep costs about 100 iterations.
"""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from slicewise.backends import get_host_backend
from slicewise.backends.interface import Problem
from slicewise.backends.presorted import (
    OracleResult,
    PairLayout,
    PresortedPair,
    SliceOptions,
    Vector,
)
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.unbalanced.mass_normalization import PairResult, PairWeights

_STALL_WINDOW = 20  # the initial number of iterations in which Frank-Wolfe must halve the gap
_DAMPED_STEP = 0.15
_MIN_GAP = 1e-14  # smaller gaps are rounding errors


class _DualityBounds:
    """The best lower and upper bounds so far, and the history of their gap."""

    def __init__(
        self, weights: PairWeights, options: Unbalanced, progress: Progress | None
    ) -> None:
        self._weights, self._progress = weights, progress
        self._target_gap = max(options.tolerance, _MIN_GAP)
        self._max_iterations = options.iteration_limit
        self.lower, self.upper, self.iterations, self.gaps = 0.0, math.inf, 0, [1.0]

    @property
    def is_finished(self) -> bool:
        return not (self.gaps[-1] > self._target_gap and self.iterations < self._max_iterations)

    def record_iteration(self, oracle_result: OracleResult, lower: float) -> None:
        costs = oracle_result.costs
        upper = max(float(costs.sum()) / len(costs), 0) + oracle_result.penalty
        # No potential exceeds twice max_cost, which usually avoids reading the vertex.
        is_tiny = not self.iterations and upper < 4e-15 * self._weights.max_cost
        if is_tiny and upper < 1e-15 * float(abs(oracle_result.vertex).max()):
            # This is the rounding error between equal measures.
            upper, oracle_result = 0, oracle_result._replace(costs=0 * costs)
        if upper < self.upper:
            self.upper, self.best = upper, oracle_result
        self.lower, self.iterations = max(self.lower, lower), self.iterations + 1
        self.gaps.append(self._weights.compute_gap(self.lower, self.upper))
        if self._progress:  # the fraction of the required digits
            gap = min(max(self.gaps[-1], self._target_gap), 1)
            self._progress(math.log(gap) / math.log(self._target_gap))

    def build_result(self, potentials: Vector) -> PairResult:
        costs, marginals, gap = self.best.costs, self.best.marginals, self.gaps[-1]
        cost = float(self._weights.compute_cost(self.upper))
        mass = float(self._weights.compute_transported_mass(self.upper))
        slice_costs, converged = cost + mass * (costs - costs.mean()), gap <= self._target_gap
        return PairResult(
            cost, gap, converged, self.iterations, slice_costs, mass, marginals, potentials
        )


def _iterate_sweeps(
    pair: PresortedPair, weights: PairWeights, progress: Progress | None
) -> Iterator[np.ndarray]:
    """As a generator, this copies a GPU's pair to the host only when the first sweep is needed."""
    rng = create_substream_rng(0, RngPurpose.SWEEPS)
    yield from pair.on_host.iterate_sweeps(weights.on_host.log_vector, rng, progress)


def solve_usw(
    pair: PresortedPair, weights: PairWeights, options: Unbalanced, progress: Progress | None
) -> PairResult:
    """Iterate until the duality gap is within `options.tolerance`, or to the iteration limit."""
    bounds = _DualityBounds(weights, options, progress)
    mixture = pair.create_mixture(weights.objective, weights.vector)
    sweeps, gaps = _iterate_sweeps(pair, weights, progress), bounds.gaps
    last_sweep, window, is_full_step = 0, _STALL_WINDOW, True
    while True:
        previous_upper, potentials = bounds.upper, None
        is_stalled = len(gaps) > last_sweep + window and gaps[-1] > gaps[-1 - window] / 2
        # Between large, nearly identical measures, a sweep has thousands of ties and is slow.
        if is_stalled and (
            pair.point_count < 2000 or previous_upper * sum(weights.inverse_rho) > 1e-3
        ):
            *_, sweep_potentials = islice(sweeps, min(16, -(-256 // pair.slice_count)))
            mixture.add_atom(sweep_potentials)
            potentials, last_sweep = weights.copy_from_host(sweep_potentials), len(gaps)
            window = min(2 * window, 3 * _STALL_WINDOW)
        elif not is_full_step:
            # With a small ρ the mixture's marginals overshoot, so stay near the best potentials.
            best_potentials = bounds.best.potentials
            potentials = best_potentials + _DAMPED_STEP * (mixture.potentials - best_potentials)
        oracle_result = mixture.add_vertex(potentials, progress)
        is_first_on_device = weights.is_on_device and not bounds.iterations
        if is_first_on_device and weights.is_near_rounding(oracle_result.costs.mean()):
            return solve_usw(pair.on_host, weights.on_host, options, progress)
        bounds.record_iteration(oracle_result, mixture.value)
        if bounds.is_finished:
            return bounds.build_result(mixture.potentials)
        is_full_step = len(gaps) % 3 == 0 or (is_full_step and bounds.upper < previous_upper)


def solve_stochastic_usw(
    initial_pair: PresortedPair,
    resampled_pairs: Iterator[PresortedPair],
    weights: PairWeights,
    options: Unbalanced,
    progress: Progress | None,
) -> PairResult:
    """Average potentials over new directions, until doubling their number changes little."""
    layout, objective, max_iterations = weights.layout, weights.objective, options.iteration_limit
    initial_options = Unbalanced(
        tolerance=max(options.tolerance, 1e-3), max_iterations=max_iterations
    )
    f = weights.copy_from_host(
        solve_usw(initial_pair, weights, initial_options, progress).potentials
    )
    value, marginals = objective.evaluate_potentials(f)
    costs: list[float] = []
    previous_f, converged = f, False
    a, b = layout.split(weights.vector)
    inverse_rho = layout.join(0 * a + weights.inverse_rho[0], 0 * b + weights.inverse_rho[1])
    while not converged and len(costs) < max_iterations:
        vertex, slice_costs = next(resampled_pairs).compute_potentials(marginals, progress)
        costs.append(float(slice_costs.mean()))
        # No step may multiply a mass by much, or a small ρ would make the next vertex diverge.
        max_log_growth = -(inverse_rho * _subtract_means(vertex - f, marginals, layout)).min()
        f = f + (vertex - f) / (max_log_growth / 2).clip(min=len(costs) + 1)
        value, marginals = objective.evaluate_potentials(f)
        if not len(costs) & (len(costs) - 1):  # at each power of two
            change = _subtract_means(f - previous_f, marginals, layout)
            error = (inverse_rho * marginals) @ change**2 / 2
            gap, previous_f = weights.compute_gap(max(float(value - error), 0), float(value)), f
            converged = len(costs) >= 16 and gap <= options.tolerance
    value = max(float(value), 0)
    cost, mass = float(weights.compute_cost(value)), float(weights.compute_transported_mass(value))
    samples = cost + mass * (np.array(costs) - np.mean(costs)) if len(costs) > 1 else None
    return PairResult(cost, None, converged, len(costs), samples, mass, marginals, f)


def _subtract_means(vector: Vector, marginals: Vector, layout: PairLayout) -> Vector:
    """Center each measure's entries of `vector`, with `marginals` as the weights."""
    (f, g), (alpha, beta) = layout.split(vector), layout.split(marginals)
    return layout.join(f - alpha @ f, g - beta @ g)


def compile_usw_kernels() -> None:
    """Run each kernel directly, because no small problem is certain to need a sweep."""
    point, ones = Measures.from_points(torch.zeros(1, 1).double()), np.ones(1)
    problem = Problem(point, point, np.ones((1, 1)), 2.0, False)
    weights = PairWeights(ones, ones, (1, 1), (1, 1), 1)
    options = SliceOptions(weights.inverse_rho)
    pair = get_host_backend().presort_pairs(problem, point, point, options)(0, 0)
    solve_usw(pair, weights, Unbalanced(), None)
    next(_iterate_sweeps(pair, weights, None))
