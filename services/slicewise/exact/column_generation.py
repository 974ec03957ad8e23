"""The network simplex on a growing set of candidate edges.

It is slower than the auction on ordinary data. But a pivot moves a price by any amount, so it is
not slowed by heavy tails, distant clusters or skewed weights.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, depth_first_order, dijkstra

from slicewise.backends.host import SpanningTree, sparse_simplex
from slicewise.exact.ground_cost import Candidates, GroundCost
from slicewise.exact.supports import Coupling, DualSolution, Support, couple_greedily

_INITIAL_WIDTH, _WIDTH = 15, 7  # the candidates of each row and column in a round
_RETAINED_EDGES_PER_NODE = 12
_PIVOTS_PER_NODE, _PIVOT_SECONDS_PER_NODE = 7, 1e-9
_BATCH_SECONDS = 0.05  # bounds the latency of a cancellation


def estimate_simplex_seconds(n: int, m: int, row_seconds: float) -> float:
    """Estimate the time of three rounds of searches, and of all pivots."""
    return 6 * n * row_seconds + _PIVOTS_PER_NODE * _PIVOT_SECONDS_PER_NODE * (n + m) ** 2


def _list_edges(candidates: Candidates) -> np.ndarray:
    rows, ranks = np.isfinite(candidates.costs).nonzero()
    return np.stack([rows, candidates.columns[rows, ranks]])


class ColumnGeneration:
    """The nodes of the tree are the rows, followed by the columns."""

    def __init__(
        self, x: Support, y: Support, cost: GroundCost, max_cost: float, tolerance: float
    ) -> None:
        """Costs are clipped at `max_cost`, which bounds the rounding error of the prices."""
        self._x, self._y, self._n = x, y, len(x.masses)
        self._cost, self._reverse_cost = cost, cost.transpose()
        self._max_cost, self._tolerance = max_cost, tolerance

    def _compute_costs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        costs: np.ndarray = np.minimum(self._cost.compute_costs(rows, columns), self._max_cost)
        return costs

    def _compute_slacks(
        self, tree: SpanningTree, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        slacks: np.ndarray = self._compute_costs(rows, columns) + tree.prices[rows]
        return np.asarray(slacks - tree.prices[self._n + columns])

    def _find_edges(
        self, prices: np.ndarray, row_prices: np.ndarray | None, width: int, accuracy: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' minima, and the (2, k) best edges of each row and of each column."""
        candidates = self._cost.search_all_rows(prices, width, accuracy)
        minima = candidates.compute_minima(prices)
        row_prices = -minima if row_prices is None else row_prices
        reverse = self._reverse_cost.search_all_rows(row_prices - row_prices.min(), width, accuracy)
        return minima, np.hstack([_list_edges(candidates), _list_edges(reverse)[::-1]])

    def iterate_solutions(self, start: Coupling, prices: np.ndarray) -> Iterator[DualSolution]:
        """Start from a plan of cost 1, and end where no edge gains enough, or at the work limit."""
        n, shape, min_gain = self._n, (self._n, len(prices)), self._tolerance / 4
        minima, edges = self._find_edges(prices, None, _INITIAL_WIDTH, min_gain)
        slacks = self._compute_costs(*edges) + prices[edges[1]] - minima[edges[0]]
        edges, slacks = edges[:, slacks.argsort()], np.sort(slacks)
        all_edges = np.hstack([np.stack(start[:2])[:, np.argsort(-start.masses)], edges])
        tree = self._build_tree(couple_greedily(self._x, self._y, *all_edges), edges, slacks)
        keys = np.ravel_multi_index(tuple(all_edges), shape)
        while True:
            keys.sort()
            keys = keys[np.diff(keys, prepend=-1) > 0]
            rows, columns = np.divmod(keys, shape[1])
            self._run_pivots(tree, rows, columns, min_gain)
            rows, columns, masses = self._get_tree_edges(tree)
            cost = (self._compute_costs(rows, columns) * (masses / masses.sum())).sum()
            previous_min_gain, min_gain = min_gain, min(min_gain, self._tolerance * cost / 4)
            prices = tree.prices[n:].max() - tree.prices[n:]
            minima, edges = self._find_edges(prices, tree.prices[:n], _WIDTH, min_gain)
            coupling = Coupling(rows[masses > 0], columns[masses > 0], masses[masses > 0])
            yield DualSolution(coupling, prices, minima)
            edges = edges[:, self._compute_slacks(tree, *edges) < -min_gain]
            new_keys = np.ravel_multi_index(tuple(edges), shape)
            is_optimal = min_gain > 0.9 * previous_min_gain and np.isin(new_keys, keys).all()
            if is_optimal or self._cost.meter.is_exhausted():
                return
            if len(keys) > 2 * (retained_count := _RETAINED_EDGES_PER_NODE * sum(shape)):
                slacks = self._compute_slacks(tree, *np.divmod(keys, shape[1]))
                keys = keys[slacks.argpartition(retained_count)[:retained_count]]
            keys = np.concatenate([keys, new_keys])

    def _build_tree(self, forest: Coupling, edges: np.ndarray, slacks: np.ndarray) -> SpanningTree:
        """Join the components by shortest paths in the sorted `slacks`, so that few edges gain.

        A row of each component gets a parent column, so the tree is strongly feasible.
        """
        n, size = self._n, self._n + len(self._y.masses)
        count, labels = connected_components(
            _create_graph(forest.rows, n + forest.columns, size), directed=False
        )
        root = int(self._y.masses.argmax())
        component_rows = np.unique(labels[:n], return_index=True)[1]
        # The last resort of each component is an edge to the root.
        rows, columns = (
            np.append(edges[0], component_rows),
            np.append(edges[1], np.full(count, root)),
        )
        weights = np.append(np.maximum(slacks, 0), np.full(count, abs(slacks[-1]) * count)) + 1e-200
        sources, targets = labels[n + columns].astype(np.int64), labels[rows]
        keys, first = np.unique(sources * count + targets, return_index=True)
        graph = csr_array((weights[first], (sources[first], targets[first])), (count, count))
        predecessors = dijkstra(graph, indices=labels[n + root], return_predecessors=True)[1]
        children = np.flatnonzero(predecessors >= 0)
        links = first[keys.searchsorted(predecessors[children].astype(np.int64) * count + children)]
        rows, nodes = (
            np.append(forest.rows, rows[links]),
            n + np.append(forest.columns, columns[links]),
        )
        order, parents = depth_first_order(
            _create_graph(rows, nodes, size), n + root, directed=False
        )
        flows = np.zeros(size, np.int64)
        flows[np.where(parents[rows] == nodes, rows, nodes)[: len(forest.masses)]] = forest.masses
        parents, order = parents.astype(np.int64), order.astype(np.int64)
        return SpanningTree(
            parents,
            flows,
            np.empty_like(order),
            order.argsort(),
            order,
            np.empty_like(order),
            np.empty(size),
        )

    def _get_tree_edges(self, tree: SpanningTree) -> Coupling:
        nodes = tree.order[1:]
        parents = tree.parents[nodes]
        return Coupling(
            np.minimum(nodes, parents), np.maximum(nodes, parents) - self._n, tree.flows[nodes]
        )

    def _run_pivots(
        self, tree: SpanningTree, rows: np.ndarray, columns: np.ndarray, min_gain: float
    ) -> None:
        """The prices are recomputed first, because every pivot adds rounding errors to them."""
        size, meter = len(tree.order), self._cost.meter
        tree_costs, costs = np.empty(size), self._compute_costs(rows, columns)
        tree_costs[tree.order[1:]] = self._compute_costs(*self._get_tree_edges(tree)[:2])
        sparse_simplex.fill_sizes_and_prices(tree, self._n, tree_costs)
        pivot_seconds = _PIVOT_SECONDS_PER_NODE * size + 2e-7
        count = max_pivots = 1 + int(_BATCH_SECONDS / pivot_seconds)
        edge = 0
        while count == max_pivots and not meter.is_exhausted():
            count, edge = sparse_simplex.run_pivots(
                tree, self._n, rows, columns, costs, edge, min_gain, max_pivots
            )
            meter.seconds += count * pivot_seconds + 2e-8 * len(costs)


def _create_graph(sources: np.ndarray, targets: np.ndarray, size: int) -> csr_array:
    return csr_array((np.ones(len(sources)), (sources, targets)), (size, size))
