"""Optimal transport to a certified relative gap, in linear memory.

For any prices v on the columns, Σᵢ aᵢ minⱼ (cᵢⱼ + vⱼ) - Σⱼ bⱼ vⱼ is a lower bound on the optimal
cost. The solver improves a plan and the prices by auctions with a decreasing ε, until that bound
is close to the plan's cost. The first prices come from the same solver on a sample. Where an
auction is slow, the network simplex continues from its result.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from slicewise.backends.host import solve_transport
from slicewise.backends.interface import NEGLIGIBLE_MASS
from slicewise.exact.auction import AuctionPhase
from slicewise.exact.column_generation import ColumnGeneration
from slicewise.exact.ground_cost import MAX_COST, GroundCost
from slicewise.exact.supports import (
    Coupling,
    DualSolution,
    Support,
    couple_greedily,
    couple_remainders,
    resample_support,
)
from slicewise.exact.work import PairSeconds

_MAX_DENSE_PAIRS = 1 << 17
_MAX_COST_RATIO = 100  # of one edge's contribution to the cost of a whole plan
_SAMPLE_RATIO = 4
_SAMPLE_TOLERANCE = 0.02
_INITIAL_EPSILON = 1 / 4  # of the plan's cost
_EPSILON_TO_GAP_RATIO = 2  # as is typical after an auction
_MAX_COST_DECREASE = 1e4  # in one step of the simplex, whose clipping depends on the cost
_MIN_RELATIVE_EPSILON = 2.0**-44  # of the largest price; a smaller increment would round away


def _prefers_dense_simplex(n: int, m: int, pair_seconds: PairSeconds) -> bool:
    """The simplex evaluates each distance only once, which matters where that is slow."""
    return n * m <= _MAX_DENSE_PAIRS * (1 if pair_seconds.has_fast_bound else 32)


def estimate_solver_seconds(
    n: int, m: int, pair_seconds: PairSeconds, tolerance: float, is_weighted: bool
) -> tuple[float, float]:
    """Estimate the typical time on two cores, and the part of it that a GPU would run."""
    if _prefers_dense_simplex(n, m, pair_seconds):
        return 1e-3 + n * m * (pair_seconds.distance + 4e-8), 0
    work_factor = max(1, -math.log10(tolerance) / 2) * (1.5 if is_weighted or n != m else 1)
    n, m = max(n, m), min(n, m)
    search_seconds = work_factor * 5 * n * pair_seconds.estimate_row_seconds(m)
    return search_seconds + work_factor * 3e-5 * n, 0 if pair_seconds.prefers_tree(
        m
    ) else search_seconds


@dataclass(frozen=True)
class CertifiedState:
    """Everything that the next step depends on. Its fields are the keys of a checkpoint."""

    rows: np.ndarray  # of the best plan, as a `Coupling` between the supports
    columns: np.ndarray
    masses: np.ndarray
    distance: float  # the p-th root of that plan's cost
    lower_distance: float  # the p-th root of the best lower bound
    prices: np.ndarray
    scale: float  # `prices` and `epsilon` are for the cost (distance / scale)^p
    stage: Literal["initial", "auction", "simplex", "stalled"] = "initial"
    epsilon: float = 0  # of the next auction
    seconds: float = 0  # of the `WorkMeter`


@dataclass(frozen=True)
class CertifiedSolver:
    x: Support
    y: Support
    cost: GroundCost
    tolerance: float
    #: The p-th root of a cost that every plan has in addition, and that the gap is relative to.
    offset_distance: float

    def is_finished(self, state: CertifiedState) -> bool:
        is_exhausted = state.stage == "stalled" or state.seconds > self.cost.meter.max_seconds
        if is_exhausted or state.distance == 0:
            return True
        gap, allowed_gap = self._measure_gap(state)
        return gap <= allowed_gap

    def _measure_gap(self, state: CertifiedState) -> tuple[float, float]:
        """Return the gap and its target, relative to the plan's cost without the offset."""
        lower = (state.lower_distance / state.distance) ** self.cost.p
        offset = min(self.offset_distance / state.distance, 1e10) ** self.cost.p
        # Only a part of a large offset counts, or an arbitrary plan would be within the tolerance.
        return 1 - lower, self.tolerance * (lower + min(offset, 3 * lower + 1e-9 * offset))

    def compute_state(self, state: CertifiedState | None) -> CertifiedState:
        """Return the state after the next step."""
        meter = self.cost.meter
        if state is None:
            state = self._create_initial_state()
        else:
            meter.seconds = state.seconds
            steps = {"initial": self._initialize_prices, "auction": self._run_auction}
            state = steps.get(state.stage, self._run_sparse_simplex)(state)
        return replace(state, seconds=meter.seconds)

    def _create_initial_state(self) -> CertifiedState:
        x, y = self.x, self.y
        coupling = couple_remainders(x, y, x.masses, y.masses)
        distance = self._compute_plan_distance(coupling)
        state = CertifiedState(*coupling, distance, 0, np.zeros(len(y.masses)), distance)
        if len(y.masses) == 1:  # the plan is unique
            return replace(state, lower_distance=distance * (1 - 1e-13))
        if 2 * len(x.masses) * self.cost.row_seconds > self.cost.meter.max_seconds:
            return replace(state, stage="stalled")
        return state

    def _initialize_prices(self, state: CertifiedState) -> CertifiedState:
        x, y, cost = self.x, self.y, self.cost.get_rescaled(state.scale)
        n, m = len(x.masses), len(y.masses)
        if _prefers_dense_simplex(n, m, cost.pair_seconds):
            return self._run_dense_simplex(state)
        if self._has_distinct_neighbors(cost):
            return replace(state, stage="auction", epsilon=1e-3)
        count = max(n, m) // _SAMPLE_RATIO
        x_sample, y_sample = (resample_support(support, count) for support in (x, y))
        sample_cost = replace(cost, x=x_sample.points, y=y_sample.points)
        tolerance = max(self.tolerance, _SAMPLE_TOLERANCE)
        solver = replace(self, x=x_sample, y=y_sample, cost=sample_cost, tolerance=tolerance)
        sample = solver.compute_state(None)
        while not solver.is_finished(sample):
            sample = solver.compute_state(sample)
        if sample.distance == 0:
            return replace(state, stage="auction", epsilon=_INITIAL_EPSILON)
        # Two c-transforms carry the prices from the sample's columns to its rows, and on to y.
        sample_cost, level = sample_cost.get_rescaled(sample.scale), solver._get_cost(sample)
        row_prices = -sample_cost.compute_c_transform(sample.prices, 1e-3 * level)
        reverse_cost = replace(sample_cost, x=y.points, y=x_sample.points)
        prices = -reverse_cost.compute_c_transform(row_prices, 1e-3 * level)
        # An outlier that the sample missed would otherwise round all other prices away.
        prices = np.maximum(prices, np.median(prices) - _MAX_COST_RATIO * n * level)
        epsilon = _EPSILON_TO_GAP_RATIO * tolerance * level
        return replace(state, stage="auction", prices=prices, scale=sample.scale, epsilon=epsilon)

    def _has_distinct_neighbors(self, cost: GroundCost) -> bool:
        """Return whether nearest neighbors almost form a plan, as they do for a perturbed copy.

        Zero prices are then almost optimal, and those of a sample would only add noise.
        """
        n, m = len(self.x.masses), len(self.y.masses)
        if n != m:
            return False
        rows = np.arange(min(n, math.isqrt(64 * m)))  # random neighbors would collide 32 times
        neighbors = cost.find_candidates(rows, np.zeros(m), 1, 1e-6).columns
        return len(rows) - len(np.unique(neighbors)) <= 4

    def _get_max_cost(self) -> float:
        """Return a multiple of a plan's cost that no edge of a good plan exceeds."""
        min_mass = min(self.x.masses.min(), self.y.masses.min())
        return float(min(_MAX_COST_RATIO * (self.x.masses.sum() / min_mass), 1e10))

    def _run_dense_simplex(self, state: CertifiedState) -> CertifiedState:
        """Solve a small problem exactly. If rounding leaves a gap, the sparse simplex continues."""
        x, y = self.x, self.y
        costs = self.cost.get_rescaled(state.scale).compute_table()
        factor = min(costs.max(), self._get_max_cost())
        table = np.minimum(costs / factor, 1)
        plan = solve_transport(table, np.arange(len(y.masses)), x.masses * 1.0, y.masses * 1.0)[1]
        prices = (plan.potentials.max() - plan.potentials) * factor
        # From the leaves up, each edge of the tree gets its flow without rounding.
        coupling = couple_greedily(x, y, plan.rows[::-1], plan.columns[::-1])
        state = self._update_state(state, DualSolution(coupling, prices, (costs + prices).min(1)))
        return replace(state, stage="simplex")

    def _run_auction(self, state: CertifiedState) -> CertifiedState:
        phase = AuctionPhase(self.x, self.y, self.cost.get_rescaled(state.scale), state.prices)
        state = self._update_state(state, phase.run_bids(state.epsilon))
        if state.distance == 0:
            return state
        gap, allowed_gap = self._measure_gap(state)
        factor = min(max(0.7 * allowed_gap / max(gap, 1e-300), 1 / 5), 0.6)
        epsilon = min(state.epsilon * factor, _INITIAL_EPSILON * self._get_cost(state))
        is_slow = phase.is_price_war or epsilon < _MIN_RELATIVE_EPSILON * max(state.prices.max(), 1)
        return replace(state, epsilon=epsilon, stage="simplex" if is_slow else "auction")

    def _run_sparse_simplex(self, state: CertifiedState) -> CertifiedState:
        """Run until the gap or the cost has fallen far, so that a checkpoint keeps the progress."""
        initial_gap, _ = self._measure_gap(state)
        level, max_cost = self._get_cost(state), self._get_max_cost()
        prices = np.minimum(state.prices - state.prices.min(), max_cost * level)
        prices /= max(level, 1 / MAX_COST)
        state = replace(state, scale=state.distance, prices=prices)
        solver = ColumnGeneration(
            self.x, self.y, self.cost.get_rescaled(state.scale), max_cost, self.tolerance
        )
        start = Coupling(state.rows, state.columns, state.masses)
        for solution in solver.iterate_solutions(start, prices):
            state = self._update_state(state, solution)
            if self.is_finished(state) or self._get_cost(state) * _MAX_COST_DECREASE < 1:
                return state
            if self._measure_gap(state)[0] < initial_gap / 100:
                return state
        return replace(state, stage="stalled")

    def _get_cost(self, state: CertifiedState) -> float:
        """Return the plan's cost in the unit of the prices."""
        return float(
            self.cost.get_rescaled(state.scale).convert_distances(np.array(state.distance))
        )

    def _compute_plan_distance(self, coupling: Coupling) -> float:
        weights = coupling.masses / coupling.masses.sum()
        has_mass = weights > NEGLIGIBLE_MASS
        distances = self.cost.compute_distances(coupling.rows[has_mass], coupling.columns[has_mass])
        scale, p = distances.max(), self.cost.p
        return float(
            scale and scale * (weights[has_mass] * (distances / scale) ** p).sum() ** (1 / p)
        )

    def _update_state(self, state: CertifiedState, solution: DualSolution) -> CertifiedState:
        """Keep the better plan and the better bound."""
        coupling, prices, minima = solution
        if (distance := self._compute_plan_distance(coupling)) < state.distance:
            state = replace(state, distance=distance, **coupling._asdict())
        row_term, column_term = (
            (values * (support.masses / support.masses.sum())).sum()
            for values, support in ((minima, self.x), (prices, self.y))
        )
        # For the rounding of the distances and their powers, of the sums, and of the weights.
        margin = 1e-13 * self.cost.p * (row_term - column_term) + 1e-14 * (row_term + column_term)
        bound = max(row_term - column_term - margin - NEGLIGIBLE_MASS * prices.max(), 0)
        lower_distance = max(state.lower_distance, float(state.scale * bound ** (1 / self.cost.p)))
        return replace(state, prices=prices, lower_distance=min(lower_distance, state.distance))
