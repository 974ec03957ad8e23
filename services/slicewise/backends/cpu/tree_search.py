"""Searches a tree of boxes for the points with the smallest (unit · |x - y|)^p plus price.

Within a box with center c, the prices are at least α + ⟨g, y - c⟩ + κ|y - c|², and the cost is at
least its tangent at c, because it is convex. Near a row's best columns the two slopes cancel, so
their sum bounds the box far better than the smallest cost plus the smallest price would.
"""

from typing import Any, NamedTuple

import numpy as np

from slicewise.backends.cpu.candidates import insert_sorted
from slicewise.backends.cpu.jit import inline, kernel, limit_interpretation
from slicewise.backends.cpu.power import power
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    allocate_on_stack,
    broadcast,
    get_pointer,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
)

LEAF_SIZE = 2 * LANES
ROUNDING_MARGIN = 1e-13
_MAX_COST = 1e200
_STACK_SIZE = 16 * LANES


class BoxTree(NamedTuple):
    """A node has LANES children. Ids from `len(nodes)` on are leaves."""

    nodes: np.ndarray  # (count, 3d + 2, LANES): each child's center, half-widths, g, κ and α
    first_children: np.ndarray  # the id of each node's first child
    leaf_points: np.ndarray  # (count, d, LEAF_SIZE)
    leaf_indices: np.ndarray  # (count, LEAF_SIZE), padded with -1
    unit: float  # multiplies every difference of coordinates


@inline
def _compute_squares(points: Any, stride: int, point: Any, d: int, unit: float) -> Any:
    squares = broadcast(0.0)
    for axis in range(d):
        difference = (load(points, axis * stride) - point[axis]) * unit
        squares = multiply_add(difference, difference, squares)
    return squares


@inline
def _bound_children(node: Any, point: Any, d: int, unit: float, p: float) -> Any:
    squares = _compute_squares(node, LANES, point, d, unit)
    costs = minimum(power(squares, p / 2), _MAX_COST)
    slopes = costs * (p * unit) / maximum(squares, 1e-300)
    curvature = load(node, 3 * d * LANES)
    inverse_curvature, decrease = 0.5 / curvature, broadcast(0.0)
    for axis in range(d):
        gradient = slopes * (load(node, axis * LANES) - point[axis])
        slope = absolute(gradient + load(node, (2 * d + axis) * LANES))
        slope = multiply_add(absolute(gradient), ROUNDING_MARGIN, slope)
        offset = minimum(slope * inverse_curvature, load(node, (d + axis) * LANES))
        decrease = multiply_add(slope - curvature * offset, offset, decrease)
    return costs * (1 - p * ROUNDING_MARGIN) - decrease + load(node, (3 * d + 1) * LANES)


@limit_interpretation(0)
@kernel
def select_in_tree(tree: BoxTree, x: Any, prices: Any, p: float, values: Any, indices: Any) -> None:
    """Fill `values`, which start infinite, and `indices` for each row of `x`."""
    (node_count, node_rows, _), d, width = tree.nodes.shape, x.shape[1], values.shape[1]
    ids = allocate_on_stack(tree.first_children, _STACK_SIZE)
    hits = allocate_on_stack(tree.leaf_indices, LEAF_SIZE)
    bounds, entries = allocate_on_stack(x, _STACK_SIZE), allocate_on_stack(x, LEAF_SIZE)
    for row in range(len(x)):
        point, row_values = get_pointer(x, row * d), get_pointer(values, row * width)
        row_indices = get_pointer(indices, row * width)
        ids[0], bounds[0], size, threshold = 0, 0, 1, np.inf
        while size:
            size -= 1
            if bounds[size] >= threshold:
                continue
            node = ids[size]
            if node < node_count:
                children = get_pointer(tree.nodes, node * node_rows * LANES)
                store(entries, 0, _bound_children(children, point, d, tree.unit, p))
                first = size
                for lane in range(LANES):  # sorted, so that the best child is searched first
                    if entries[lane] < threshold:
                        rank, size = size, size + 1
                        while rank > first and bounds[rank - 1] < entries[lane]:
                            ids[rank], bounds[rank] = ids[rank - 1], bounds[rank - 1]
                            rank -= 1
                        ids[rank], bounds[rank] = tree.first_children[node] + lane, entries[lane]
                continue
            leaf = node - node_count
            for start in range(0, LEAF_SIZE, LANES):
                points = get_pointer(tree.leaf_points, leaf * d * LEAF_SIZE + start)
                squares = _compute_squares(points, LEAF_SIZE, point, d, tree.unit)
                store(entries, start, minimum(power(squares, p / 2), _MAX_COST))
            columns, hit_count = get_pointer(tree.leaf_indices, leaf * LEAF_SIZE), 0
            for lane in range(LEAF_SIZE):  # compacts the hits without a branch
                value = entries[lane] + prices[max(columns[lane], 0)]
                entries[hit_count], hits[hit_count] = value, columns[lane]
                hit_count += (value < threshold) & (columns[lane] >= 0)
            for hit in range(hit_count):
                if entries[hit] < threshold:
                    threshold = insert_sorted(
                        row_values, row_indices, width, entries[hit], hits[hit]
                    )
