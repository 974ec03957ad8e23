"""The network simplex for the distance between two documents, several times faster than POT's.

The nodes are the rows, followed by the columns. Masses are integers, and each row has one extra
unit (Orden's perturbation), so that no flow in a spanning tree is 0 and pivots cannot cycle. The
tree is stored in preorder, so a subtree is a contiguous range of an array.

Masses are rounded, and costs are resolved, to about 1e-12. That suits costs between unit vectors.
`slicewise.exact.solver` handles costs of any range.
"""

from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.jit import inline, kernel, routine
from slicewise.backends.cpu.simd import LANES, broadcast, get_pointer, load, maximum, reduce_max

_ROWS_PER_PIVOT = 4  # rows priced to choose an entering edge
_TOLERANCE = 1e-12


class SparsePlan(NamedTuple):
    """The edges of the optimal spanning tree, in preorder."""

    rows: np.ndarray
    columns: np.ndarray
    masses: np.ndarray
    potentials: np.ndarray  # of the columns: the plan minimizes cost - potential in each row


class SpanningTree(NamedTuple):
    parents: np.ndarray
    flows: np.ndarray  # on the edge to the parent
    sizes: np.ndarray  # of each node's subtree
    positions: np.ndarray  # of each node in `order`
    order: np.ndarray
    scratch: np.ndarray
    #: A reduced cost is cost - column price + row price. The columns are padded to LANES.
    prices: np.ndarray


@inline
def _compute_max_gain(costs: Any, prices: Any, m: int) -> Any:
    best = broadcast(-np.inf)
    for j in range(0, m, LANES):
        best = maximum(load(prices, j) - load(costs, j), best)
    return reduce_max(best)


@inline
def _find_column(costs: Any, prices: Any, gain: float) -> int:
    j = 0
    while prices[j] - costs[j] < gain:
        j += 1
    return j


@routine
def _build_initial_tree(costs: Any, m: int, tree: SpanningTree) -> None:
    """Build a feasible tree greedily: each row fills its cheapest columns with capacity left.

    A node's parent is the node whose edge exhausted its mass.
    """
    n, (parents, flows, sizes, positions, order, closed_nodes, prices) = len(costs), tree
    column_prices = get_pointer(prices, n)
    for j in range(costs.shape[1]):  # a column's initial price is its minimum cost
        column_prices[j] = costs[0, j] if j < m else -np.inf
    for i in range(n):
        for j in range(m):
            column_prices[j] = min(column_prices[j], costs[i, j])
    sizes[:], i = 1, 0
    for count in range(n + m - 1):
        row = get_pointer(costs, i * costs.shape[1])
        j = n + _find_column(row, column_prices, _compute_max_gain(row, column_prices, m))
        child, parent = (i, j) if flows[i] <= flows[j] else (j, i)
        parents[child], closed_nodes[count], prices[child] = parent, child, -np.inf
        flows[parent] -= flows[child]
        sizes[parent] += sizes[child]
        i += child == i
    root = parents[closed_nodes[n + m - 2]]
    parents[root], positions[root], prices[root], order[root] = -1, 0, 0, 1
    for k in range(n + m - 2, -1, -1):  # `order` holds each node's next free position here
        node = closed_nodes[k]
        parent = parents[node]
        positions[node], order[node] = order[parent], order[parent] + 1
        order[parent] += sizes[node]
        cost = -costs[node, parent - n] if node < n else costs[parent, node - n]
        prices[node] = prices[parent] + cost
    for node in range(n + m):
        order[positions[node]] = node


@inline
def apply_pivot(tree: SpanningTree, n: int, row: int, column: int, gain: float) -> None:
    """Insert the edge (`row`, `column`), and remove the edge of its cycle whose flow reaches 0."""
    parents = get_pointer(tree.parents, 0)
    flows = get_pointer(tree.flows, 0)
    sizes = get_pointer(tree.sizes, 0)
    positions = get_pointer(tree.positions, 0)
    order = get_pointer(tree.order, 0)
    scratch = get_pointer(tree.scratch, 0)
    prices = get_pointer(tree.prices, 0)
    # Around the cycle, rows above the new edge's row lose flow, and so do columns above its column.
    # Of tied edges, the last one around the cycle leaves, which keeps the tree strongly feasible.
    apex, min_flow, leaving_node, inner_node = row, 1 << 62, 0, row
    while not 0 <= positions[column] - positions[apex] < sizes[apex]:
        if apex < n and flows[apex] < min_flow:
            min_flow, leaving_node = flows[apex], apex
        apex = parents[apex]
    node = column
    while node != apex:
        if node >= n and flows[node] <= min_flow:
            min_flow, leaving_node, inner_node = flows[node], node, column
        node = parents[node]
    outer_node = row + column - inner_node
    subtree_size = sizes[leaving_node]
    start = positions[leaving_node]
    for first, flow_change, size_change in (
        (inner_node, -min_flow, -subtree_size),
        (outer_node, min_flow, subtree_size),
    ):
        node, signed_change = first, flow_change if inner_node == row else -flow_change
        while node != apex:
            flows[node] += signed_change if node < n else -signed_change
            sizes[node] += size_change
            node = parents[node]
    # Reverse the path from `inner_node` to `leaving_node`. In the new preorder, each node of the
    # path is followed by its other children.
    node = inner_node
    parent = outer_node
    flow = min_flow
    filled = 0
    skip_start = positions[inner_node]
    skip_size = 0
    while parent != leaving_node:
        size, position, previously_filled = sizes[node] + subtree_size, positions[node], filled
        for k in range(position, skip_start):
            scratch[filled], filled = order[k], filled + 1
        for k in range(skip_start + skip_size, position + size):
            scratch[filled], filled = order[k], filled + 1
        sizes[node], skip_start, skip_size = subtree_size - previously_filled, position, size
        flows[node], flow = flow, flows[node]
        parents[node], parent, node = parent, node, parents[node]
    target = positions[outer_node] + 1  # the subtree's new position
    if target <= start:
        for k in range(start - 1, target - 1, -1):
            node = order[k]
            order[k + subtree_size], positions[node] = node, k + subtree_size
    else:
        target -= subtree_size
        for k in range(start, target):
            node = order[k + subtree_size]
            order[k], positions[node] = node, k
    shift = gain if inner_node == row else -gain
    for k in range(subtree_size):
        node = scratch[k]
        order[target + k], positions[node] = node, target + k
        prices[node] += shift


@routine
def _quantize_weights(weights: Any, total_units: int, step: int, flows: Any) -> None:
    """Round `weights` to multiples of `step` that sum to `total_units * step`."""
    scale, remaining_units = total_units / weights.sum(), total_units
    for k in range(len(weights)):
        unit_count = max(1, int(weights[k] * scale))
        flows[k], remaining_units = unit_count * step, remaining_units - unit_count
    flows[weights.argmax()] += remaining_units * step


@kernel
def _run_simplex(
    table: Any,
    column_indices: Any,
    a: Any,
    b: Any,
    costs: Any,
    tree: SpanningTree,
    plan: SparsePlan,
) -> float:
    n, m, stride, prices = len(a), len(b), costs.shape[1], get_pointer(tree.prices, 0)
    for i in range(n):
        for j in range(stride):
            costs[i, j] = table[i, column_indices[min(j, m - 1)]]
    step = 2 * n + 1
    total_units = min((1 << 61) // step, 1 << 50)
    _quantize_weights(a, total_units, step, get_pointer(tree.flows, 0))
    _quantize_weights(b, total_units, step, get_pointer(tree.flows, n))
    for i in range(n):
        tree.flows[i] += 1
    tree.flows[n + m - 1] += n
    _build_initial_tree(costs, m, tree)
    column_prices, i, optimal_row_count = get_pointer(prices, n), 0, 0
    while optimal_row_count < n:
        best, row, row_gain = _TOLERANCE, -1, 0.0
        for _ in range(_ROWS_PER_PIVOT):
            gain = _compute_max_gain(get_pointer(costs, i * stride), column_prices, m)
            if gain - prices[i] > best:
                best, row, row_gain = gain - prices[i], i, gain
            i = i + 1 if i + 1 < n else 0
        optimal_row_count = 0 if row >= 0 else optimal_row_count + _ROWS_PER_PIVOT
        if row >= 0:
            apply_pivot(
                tree,
                n,
                row,
                n + _find_column(get_pointer(costs, row * stride), column_prices, row_gain),
                best,
            )
    cost = 0.0
    for k in range(n + m - 1):
        node = tree.order[k + 1]
        i, j = min(node, tree.parents[node]), max(node, tree.parents[node]) - n
        plan.rows[k], plan.columns[k] = i, j
        plan.masses[k] = (tree.flows[node] + n) // step / total_units
        cost += plan.masses[k] * costs[i, j]
    return cost


def solve_transport(
    table: np.ndarray, column_indices: np.ndarray, a: np.ndarray, b: np.ndarray
) -> tuple[float, SparsePlan]:
    """Return the optimal cost and plan from weights `a` to `b`.

    The costs are `table[:, column_indices]`. The weights must be positive, and need not be
    normalized. Some masses of the plan may be 0.
    """
    n, m = len(a), len(b)
    stride, integers = m + -m % LANES, np.empty((8, n + m), np.int64)
    tree = SpanningTree(
        integers[0],
        integers[1],
        integers[2],
        integers[3],
        integers[4],
        integers[5],
        np.empty(n + stride),
    )
    plan = SparsePlan(integers[6, 1:], integers[7, 1:], np.empty(n + m - 1), tree.prices[n : n + m])
    return _run_simplex(table, column_indices, a, b, np.empty((n, stride)), tree, plan), plan
