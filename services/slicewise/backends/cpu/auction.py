"""An auction for transport with integer masses, in which each row bids on a few candidates.

It is the push-relabel method (Goldberg and Tarjan, 1990). A row pushes its unassigned mass to the
column with the smallest cost plus price. Its bid on any column is its potential minus the cost. A
column that overflows raises its price above its lowest bid, and returns that mass. Prices and
potentials only rise, by about ε / 2 or more, and assigned mass stays within ε of its best column.

Each column keeps its edges in a skew heap that is ordered by bid.
"""

from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.jit import inline, kernel, limit_interpretation, routine
from slicewise.backends.cpu.simd import get_pointer

#: `left` also links the free edges. `key` is the bid with which the edge entered its heap.
EDGE = np.dtype(
    [(name, np.int32) for name in ("row", "column", "left", "right")]
    + [("mass", np.int64), ("cost", np.float64), ("key", np.float64)]
)
#: The indices into `AuctionState.counters`.
QUEUE_START, QUEUE_SIZE, STALE_COUNT, FREE_EDGE, UNASSIGNED_MASS = range(5)
#: In multiples of ε. A larger bid would gain nothing, and rounding would hide the costs.
_MAX_INCREMENT = 1e4


class AuctionState(NamedTuple):
    """A row with excess is either in `queue`, or stale: it waits for new candidates."""

    prices: np.ndarray
    capacities: np.ndarray  # the mass that each column still lacks
    roots: np.ndarray  # of each column's heap, or -1
    potentials: np.ndarray  # of the rows
    masses: np.ndarray  # of the rows
    excess: np.ndarray  # the unassigned part of `masses`
    candidates: np.ndarray
    costs: np.ndarray  # of the candidates
    bounds: np.ndarray  # a lower bound on cost plus price, over a row's other columns
    queue: np.ndarray  # circular
    stale_rows: np.ndarray
    edges: np.ndarray
    #: A direct-mapped cache of edges by row and column. A collision only leaves a duplicate edge.
    edge_cache: np.ndarray
    counters: np.ndarray


@routine
def _merge_heaps(edges: Any, first: Any, second: Any) -> Any:
    if first < 0 or second < 0:
        return max(first, second)
    if edges[second]["key"] < edges[first]["key"]:
        first, second = second, first
    root = first
    while True:
        parent, first = edges[first], edges[first]["right"]
        parent["right"] = parent["left"]
        if first < 0:
            parent["left"] = second
            return root
        if edges[second]["key"] < edges[first]["key"]:
            first, second = second, first
        parent["left"] = first


@inline
def _insert_edge(edges: Any, root: Any, index: Any, bid: float) -> Any:
    edge = edges[index]
    edge["key"], edge["left"], edge["right"] = bid, -1, -1
    return _merge_heaps(edges, root, index)


@inline
def _add_mass(state: AuctionState, row: int, column: int, mass: int, cost: float) -> None:
    slot = (np.int64(row) * 0x9E3779B1 + column) & (len(state.edge_cache) - 1)
    edge = state.edges[state.edge_cache[slot]]
    if edge["mass"] > 0 and edge["row"] == row and edge["column"] == column:
        edge["mass"] += mass
        return
    index = state.counters[FREE_EDGE]
    edge, state.edge_cache[slot] = state.edges[index], index
    state.counters[FREE_EDGE] = edge["left"]
    edge["row"], edge["column"], edge["mass"], edge["cost"] = row, column, mass, cost
    root, bid = np.int64(state.roots[column]), state.potentials[row] - cost
    state.roots[column] = _insert_edge(state.edges, root, index, bid)


@inline
def _return_overflow(state: AuctionState, column: int, overflow: int, step: float) -> None:
    """Return the mass with the lowest bids to its rows, and set the price of the full column."""
    edges, counters, root = state.edges, state.counters, np.int64(state.roots[column])
    while True:
        edge = edges[root]
        row = edge["row"]
        bid = state.potentials[row] - edge["cost"]
        if bid == edge["key"] and bid >= state.prices[column]:
            state.prices[column] = bid + step
        if bid == edge["key"] and overflow:
            mass = min(overflow, edge["mass"])
            if not state.excess[row]:
                state.queue[
                    (counters[QUEUE_START] + counters[QUEUE_SIZE]) & (len(state.queue) - 1)
                ] = row
                counters[QUEUE_SIZE] += 1
            state.excess[row] += mass
            edge["mass"] -= mass
            overflow -= mass
        if edge["mass"] and bid == edge["key"]:
            break
        index, root = root, _merge_heaps(edges, np.int64(edge["left"]), np.int64(edge["right"]))
        if edge["mass"]:  # its bid rose after it entered the heap
            root = _insert_edge(edges, root, index, bid)
        else:
            edge["left"], counters[FREE_EDGE] = counters[FREE_EDGE], index
    state.roots[column] = root


@limit_interpretation(0)
@kernel
def run_auction(state: AuctionState, epsilon: float, target_mass: int, max_bids: int) -> int:
    """Bid until at most `target_mass` is unassigned, or no row or no edge is left.

    Returns the number of bids, which is at most `max_bids`.
    """
    counters, prices, width = state.counters, get_pointer(state.prices, 0), state.costs.shape[1]
    step = epsilon / 2
    for bid_count in range(max_bids):
        is_blocked = counters[QUEUE_SIZE] == 0 or counters[FREE_EDGE] < 0
        if is_blocked or counters[UNASSIGNED_MASS] <= target_mass:
            return bid_count
        row = state.queue[counters[QUEUE_START]]
        counters[QUEUE_START] = (counters[QUEUE_START] + 1) & (len(state.queue) - 1)
        counters[QUEUE_SIZE] -= 1
        candidates = get_pointer(state.candidates, row * width)
        costs = get_pointer(state.costs, row * width)
        best, second, best_rank = np.inf, state.bounds[row], 0
        for rank in range(width):
            value = costs[rank] + prices[candidates[rank]]
            second = min(second, max(best, value))
            best_rank = rank if value < best else best_rank
            best = min(best, value)
        if best > second + step / 2:
            state.stale_rows[counters[STALE_COUNT]] = row
            counters[STALE_COUNT] += 1
            continue
        column, mass, state.excess[row] = candidates[best_rank], state.excess[row], 0
        if mass == state.masses[row]:  # no other edge restricts the potential
            state.potentials[row] = min(second, best + _MAX_INCREMENT * epsilon) + step
        elif best >= state.potentials[row]:
            state.potentials[row] = min(second, best) + step
        _add_mass(state, row, column, mass, costs[best_rank])
        accepted = min(mass, state.capacities[column])
        state.capacities[column] -= accepted
        counters[UNASSIGNED_MASS] -= accepted
        if state.capacities[column] == 0:
            _return_overflow(state, column, mass - accepted, step)
    return max_bids
