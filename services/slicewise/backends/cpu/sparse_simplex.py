"""The network simplex on a list of edges, for integer masses without a perturbation.

The tree must be strongly feasible: only a row may have a flow of 0 on the edge to its parent.
"""

from typing import Any

from slicewise.backends.cpu.jit import kernel, limit_interpretation
from slicewise.backends.cpu.simd import get_pointer
from slicewise.backends.cpu.simplex import SpanningTree, apply_pivot

_ROUNDING_ERROR = 1e-13


@kernel
def fill_greedily(rows: Any, columns: Any, x_masses: Any, y_masses: Any, flows: Any) -> None:
    """Give each edge in turn the mass that both of its ends have left. The result is a forest."""
    for edge in range(len(rows)):
        flows[edge] = min(x_masses[rows[edge]], y_masses[columns[edge]])
        x_masses[rows[edge]] -= flows[edge]
        y_masses[columns[edge]] -= flows[edge]


@limit_interpretation(0)
@kernel
def fill_sizes_and_prices(tree: SpanningTree, n: int, costs: Any) -> None:
    """`costs` has the cost of each node's edge to its parent."""
    order = tree.order
    tree.prices[order[0]] = 0
    for position in range(1, len(order)):
        node = order[position]
        tree.prices[node] = tree.prices[tree.parents[node]] + (
            -costs[node] if node < n else costs[node]
        )
    tree.sizes[:] = 1
    for position in range(len(order) - 1, 0, -1):
        tree.sizes[tree.parents[order[position]]] += tree.sizes[order[position]]


@limit_interpretation(0)
@kernel
def run_pivots(
    tree: SpanningTree,
    n: int,
    edge_rows: Any,
    edge_columns: Any,
    edge_costs: Any,
    edge: int,
    min_gain: float,
    max_pivots: int,
) -> tuple[int, int]:
    """Pivot on the best edge of each block from `edge` on, until no edge gains `min_gain`.

    Returns the number of pivots, and the edge at which to continue.
    """
    rows, columns = get_pointer(edge_rows, 0), get_pointer(edge_columns, 0)
    costs, edge_count = get_pointer(edge_costs, 0), len(edge_costs)
    row_prices, column_prices = get_pointer(tree.prices, 0), get_pointer(tree.prices, n)
    block_size, pivot_count, optimal_count = 64 + len(tree.order) // 8, 0, 0
    while optimal_count < edge_count and pivot_count < max_pivots:
        best, best_gain, stop = -1, min_gain, min(edge + block_size, edge_count)
        for index in range(edge, stop):
            price = column_prices[columns[index]]
            gain = price - row_prices[rows[index]] - costs[index]
            if gain > best_gain and gain > _ROUNDING_ERROR * (abs(price) + costs[index]):
                best, best_gain = index, gain
        optimal_count, edge = optimal_count + stop - edge, stop % edge_count
        if best >= 0:
            apply_pivot(tree, n, rows[best], n + columns[best], best_gain)
            pivot_count, optimal_count = pivot_count + 1, 0
    return pivot_count, edge
