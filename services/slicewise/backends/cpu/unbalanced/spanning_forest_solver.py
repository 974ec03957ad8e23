"""The exact solver for unsliced transport with KL penalties, by pivots on a spanning forest.

The forest's edges are tight pairs, and the potentials stay feasible. A tree's potentials are
translated until its two masses are equal, or until a new pair becomes tight and joins it to another
tree. A balanced tree drops the edge with the most negative flow. The nodes are x's points, followed
by y's. Edge e has the two links 2e and 2e + 1, one from each end.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.jit import inline, kernel, routine
from slicewise.backends.presorted import DualObjective


class Forest(NamedTuple):
    """Adjacency lists, and the scratch arrays of a pivot."""

    heads: np.ndarray  # each node's first link, or -1
    next_links: np.ndarray  # the next link from the same node, or the next free edge
    targets: np.ndarray
    free: np.ndarray  # the first link of the first free edge
    is_optimal: np.ndarray
    queue: np.ndarray  # the current tree's nodes
    outside: np.ndarray
    parent_links: np.ndarray  # the link from each node's parent, or -2 outside the tree
    excess: np.ndarray


def _create_forest(size: int) -> Forest:
    heads, next_links, parent_links = np.full(size, -1), np.arange(2 * size) + 2, np.full(size, -2)
    zeros = (np.zeros(count, np.int64) for count in (2 * size, 1, size, size, size))
    return Forest(heads, next_links, *zeros, parent_links, np.zeros(size))  # type: ignore[call-arg]


@routine
def _add_edge(forest: Forest, node_a: int, node_b: int) -> None:
    link = forest.free[0]
    forest.free[0] = forest.next_links[link]
    for half_edge, start, end in ((link, node_a, node_b), (link + 1, node_b, node_a)):
        forest.targets[half_edge], forest.next_links[half_edge] = end, forest.heads[start]
        forest.heads[start] = half_edge


@routine
def _remove_edge(forest: Forest, link: int) -> None:
    for half_edge in (link, link ^ 1):
        node = forest.targets[half_edge ^ 1]
        previous_link = forest.heads[node]
        if previous_link == half_edge:
            forest.heads[node] = forest.next_links[half_edge]
        else:
            while forest.next_links[previous_link] != half_edge:
                previous_link = forest.next_links[previous_link]
            forest.next_links[previous_link] = forest.next_links[half_edge]
    forest.next_links[link & -2], forest.free[0] = forest.free[0], link & -2


@routine
def _traverse_tree(forest: Forest, root: int) -> int:
    """List the tree of `root` in `forest.queue`, in breadth-first order. Return its size."""
    forest.queue[0], forest.parent_links[root] = root, -1
    count, visited_count = 1, 0
    while visited_count < count:
        link, visited_count = forest.heads[forest.queue[visited_count]], visited_count + 1
        while link >= 0:
            node = forest.targets[link]
            if forest.parent_links[node] == -2:
                forest.queue[count], forest.parent_links[node] = node, link
                count += 1
            link = forest.next_links[link]
    return count


@inline
def _normalize_masses(
    forest: Forest, count: int, n: int, log_weights: Any, f: Any, inverse_rho: Any
) -> float:
    """Normalize the tree's masses to +1 in x and -1 in y. Return the log of their former ratio."""
    log_ratio = 0.0
    for marginal in range(2):
        max_exponent, mass = -np.inf, 0.0
        for node in forest.queue[:count]:
            if (node >= n) == marginal:
                max_exponent = max(
                    max_exponent, log_weights[node] - inverse_rho[marginal] * f[node]
                )
        for node in forest.queue[:count]:
            if (node >= n) == marginal:
                forest.excess[node] = math.exp(
                    log_weights[node] - inverse_rho[marginal] * f[node] - max_exponent
                )
                mass += forest.excess[node]
        for node in forest.queue[:count]:
            if (node >= n) == marginal:
                forest.excess[node] *= (1 - 2 * marginal) / mass
        log_ratio += (1 - 2 * marginal) * (max_exponent + np.log(mass))
    return log_ratio


@inline
def _find_min_slack(
    forest: Forest, count: int, costs: Any, f: Any, row_offset: int, column_offset: int
) -> Any:
    """Return the smallest slack from a row in the tree to a column outside it, and its nodes."""
    outside_count, best = 0, (np.inf, 0, 0)
    for column in range(costs.shape[1]):
        forest.outside[outside_count] = column
        outside_count += forest.parent_links[column_offset + column] == -2
    for node in forest.queue[:count]:
        for column in forest.outside[: outside_count if 0 <= node - row_offset < len(costs) else 0]:
            slack = costs[node - row_offset, column] - f[node] - f[column_offset + column]
            if slack < best[0]:
                best = slack, node, column_offset + column
    return best


@kernel
def _run_pivots(
    costs: Any,
    transposed: Any,
    log_weights: Any,
    inverse_rho: Any,
    f: Any,
    forest: Forest,
    tight_pairs: Any,
    max_pivots: int,
) -> bool:
    """Add `tight_pairs`, then make up to `max_pivots` pivots. Return whether `f` is optimal."""
    n, size, root, optimal_count = len(costs), len(f), 0, 0
    for k in range(len(tight_pairs)):
        _add_edge(forest, tight_pairs[k, 0], n + tight_pairs[k, 1])
    while optimal_count < size and max_pivots:
        if forest.is_optimal[root]:
            root, optimal_count = (root + 1) % size, optimal_count + 1
            continue
        count, optimal_count, max_pivots = _traverse_tree(forest, root), 0, max_pivots - 1
        shift = _normalize_masses(forest, count, n, log_weights, f, inverse_rho) / (
            inverse_rho[0] + inverse_rho[1]
        )
        is_increasing = shift > 0
        slack, node_a, node_b = _find_min_slack(
            forest,
            count,
            costs if is_increasing else transposed,
            f,
            0 if is_increasing else n,
            n if is_increasing else 0,
        )
        is_blocked, min_flow, link = slack < abs(shift), -1e-12, -1
        shift = math.copysign(max(slack, 0.0), shift) if is_blocked else shift
        for k in range(count - 1, 0, -1):
            node = forest.queue[k]
            parent_link = forest.parent_links[node]
            flow = forest.excess[node] * (1 if node < n else -1)
            forest.excess[forest.targets[parent_link ^ 1]] += forest.excess[node]
            if flow < min_flow:
                min_flow, link = flow, parent_link
        for node in forest.queue[:count]:
            f[node] += shift if node < n else -shift
            forest.parent_links[node], forest.is_optimal[node] = -2, not is_blocked and link < 0
        if is_blocked:
            _add_edge(forest, node_a, node_b)
        elif link >= 0:
            _remove_edge(forest, link)
    return optimal_count >= size


def iterate_pivots(
    costs: np.ndarray, objective: DualObjective, potentials: np.ndarray, tight_pairs: np.ndarray
) -> Iterator[bool]:
    """See `Backend.iterate_pivots`. A round has up to one pivot for each node."""
    log_weights = np.concatenate(objective.layout.split(objective.log_weights))
    node_count, inverse_rho = len(log_weights), objective.inverse_rho
    forest, transposed, new_pairs = _create_forest(node_count), costs.T.copy(), tight_pairs.copy()
    while True:
        yield _run_pivots(
            costs, transposed, log_weights, inverse_rho, potentials, forest, new_pairs, node_count
        )
        new_pairs = new_pairs[:0]
