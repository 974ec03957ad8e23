"""One phase of the auction: from given prices to a feasible plan and its dual bound."""

import numpy as np

from slicewise.backends.host import auction
from slicewise.backends.interface import NEGLIGIBLE_MASS
from slicewise.exact.column_generation import estimate_simplex_seconds
from slicewise.exact.ground_cost import Candidates, GroundCost
from slicewise.exact.supports import (
    Coupling,
    DualSolution,
    Support,
    couple_remainders,
    join_couplings,
)

_CANDIDATE_COUNT = 31
_BID_SECONDS = 1e-7
#: Rows bid between batches, so that rows with tied costs do not all get the same candidates.
_BATCH_ROWS = 512
_BATCH_BIDS = 4 * _BATCH_ROWS
_MIN_BATCH_SECONDS = 4e-4  # about twice the overhead of a call
_MAX_REMAINDER_SLACK = 0.35  # in multiples of ε


class AuctionPhase:
    """Assigns all mass of `x` to `y`, to within about ε of each row's best cost plus price."""

    def __init__(self, x: Support, y: Support, cost: GroundCost, prices: np.ndarray) -> None:
        self._x, self._y, self._cost, self._total_mass = x, y, cost, int(x.masses.sum())
        n, m = len(x.masses), len(y.masses)
        shape, queue_size = (n, min(_CANDIDATE_COUNT, m)), 1 << n.bit_length()
        self._candidates = Candidates(np.zeros(shape, np.int32), np.zeros(shape), np.zeros(n))
        self._state = auction.AuctionState(
            prices=prices - prices.min(),
            capacities=y.masses.copy(),
            roots=np.full(m, -1, np.int32),
            potentials=np.zeros(n),
            masses=x.masses,
            excess=x.masses.copy(),
            candidates=self._candidates.columns,
            costs=self._candidates.costs,
            bounds=self._candidates.bounds,
            queue=np.empty(queue_size, np.int32),
            stale_rows=np.arange(n, dtype=np.int32),
            edges=np.empty(0, auction.EDGE),
            edge_cache=np.zeros(8 * queue_size, np.int32),
            counters=np.zeros(5, np.int64),
        )
        self._state.counters[[auction.STALE_COUNT, auction.UNASSIGNED_MASS]] = n, self._total_mass
        self._add_edges(n + m)
        self._waiting_rows = np.empty(0, np.int32)
        self._min_batch_rows = min(int(_MIN_BATCH_SECONDS / cost.row_seconds), n // 8)
        self._next_extra_row = 0
        simplex_seconds = estimate_simplex_seconds(n, m, cost.row_seconds)
        self._price_war_seconds = cost.meter.seconds + simplex_seconds / 2

    def _add_edges(self, count: int) -> None:
        first, edges = len(self._state.edges), np.zeros(count, auction.EDGE)
        edges["left"] = np.append(np.arange(first + 1, first + count), -1)
        self._state = self._state._replace(edges=np.concatenate([self._state.edges, edges]))
        self._state.counters[auction.FREE_EDGE] = first

    def _scan_stale_rows(self, epsilon: float) -> None:
        """Find new candidates for the next batch of stale rows, and append them to the queue."""
        state, counters = self._state, self._state.counters
        if len(self._waiting_rows) < _BATCH_ROWS:
            stale_rows = state.stale_rows[: counters[auction.STALE_COUNT]]
            self._waiting_rows = np.concatenate([self._waiting_rows, stale_rows])
            counters[auction.STALE_COUNT] = 0
        rows, self._waiting_rows = np.split(self._waiting_rows, [_BATCH_ROWS])
        end = counters[auction.QUEUE_START] + counters[auction.QUEUE_SIZE]
        state.queue.put(np.arange(end, end + len(rows)), rows, "wrap")
        counters[auction.QUEUE_SIZE] += len(rows)
        if (extra_count := self._min_batch_rows - len(rows)) > 0:
            # Prices rise everywhere, so other rows would soon become stale one at a time.
            extra_rows = np.arange(self._next_extra_row, self._next_extra_row + extra_count)
            rows = np.concatenate([rows, extra_rows % len(state.excess)])
            self._next_extra_row += extra_count
        candidates = self._cost.find_candidates(
            rows, state.prices, state.costs.shape[1], epsilon / 8
        )
        for stored, new in zip(self._candidates, candidates, strict=True):
            stored[rows] = new

    def run_bids(self, epsilon: float) -> DualSolution:
        """Bid until the unassigned mass is too small to matter, or until a price war.

        The last units of mass take the most bids, so they are coupled in spatial order instead.
        """
        meter, counters = self._cost.meter, self._state.counters
        target_mass = self._total_mass // 64
        while not (meter.is_exhausted() or self.is_price_war):
            if counters[auction.FREE_EDGE] < 0:
                self._add_edges(len(self._state.edges))
            stale_count = len(self._waiting_rows) + counters[auction.STALE_COUNT]
            if stale_count > min(_BATCH_ROWS - 1, counters[auction.QUEUE_SIZE]):
                self._scan_stale_rows(epsilon)
            count = auction.run_auction(self._state, epsilon, target_mass, _BATCH_BIDS)
            meter.seconds += _BID_SECONDS * count
            if (unassigned_mass := int(counters[auction.UNASSIGNED_MASS])) <= target_mass:
                if unassigned_mass <= NEGLIGIBLE_MASS * self._total_mass:
                    break
                ratio = self._compute_remainder_slack() / (_MAX_REMAINDER_SLACK * epsilon)
                if ratio <= 1:
                    break
                target_mass = int(unassigned_mass * max(0.7 / ratio, 0.1))
        edges, prices = self._state.edges, self._state.prices
        assigned = Coupling(edges["row"], edges["column"], edges["mass"])
        coupling = join_couplings(assigned, self._couple_remainder())
        return DualSolution(coupling, prices, self._candidates.compute_minima(prices))

    @property
    def is_price_war(self) -> bool:
        """Whether prices must rise by so many ε that the simplex would be faster."""
        return self._cost.meter.seconds > self._price_war_seconds

    def _couple_remainder(self) -> Coupling:
        return couple_remainders(self._x, self._y, self._state.excess, self._state.capacities)

    def _compute_remainder_slack(self) -> float:
        """Return what the unassigned mass would add to the duality gap."""
        (rows, columns, masses), prices = self._couple_remainder(), self._state.prices
        minima = Candidates(*(array[rows] for array in self._candidates)).compute_minima(prices)
        slacks = self._cost.compute_costs(rows, columns) + prices[columns] - minima
        return float((slacks * (masses / self._total_mass)).sum())
