"""The LDL pivots of PᵀCCᵀP, for a Cholesky factor C and eight orthogonal matrices P.

The pivots are the squared norms of the rows of PᵀC after Gram-Schmidt. That never forms the
product, so the error grows only with the square root of the condition number.

`direction` points to d eigenvalues, which weight the pivots, followed by P.
"""

import math
from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.power import log2
from slicewise.backends.cpu.simd import (
    LANES,
    allocate_on_stack,
    broadcast,
    convert,
    get_pointer,
    load,
    maximum,
    multiply_add,
    store,
)

#: Rows that share loads and hide each other's latency. The last group may read past P.
ROW_GROUP_SIZE = 4
_GROUP_ENTRIES = ROW_GROUP_SIZE * LANES
_SMALL_WORKSPACE_SIZE = 4 * 3 * LANES


def get_workspace_size(d: int) -> int:
    """Return how many zeros of the working precision a d×d matrix needs."""
    return (d + ROW_GROUP_SIZE) * d * LANES


@inline
def _clear_sums(sums: Any, group_size: int) -> None:
    for row in range(group_size):
        store(sums, row * LANES, 0)


@inline
def _add_rows(sums: Any, group_size: int, rows: Any, stride: int, factor: Any) -> None:
    for row in range(group_size):
        total = multiply_add(load(rows, row * stride), factor, load(sums, row * LANES))
        store(sums, row * LANES, total)


@inline
def _orthogonalize_rows(factor: Any, d: int, group_size: int, direction: Any, rows: Any) -> Any:
    """Write the orthogonal rows of PᵀC, and return a pointer to their squared norms."""
    stride, sums = d * LANES, allocate_on_stack(factor, _GROUP_ENTRIES)
    pivots = get_pointer(rows, (d + group_size - 1) * stride)
    for k in range(d):
        for i in range(0, d, group_size):
            _clear_sums(sums, group_size)
            for r in range(k, d):
                column = get_pointer(direction, (d + r * d + i) * LANES)
                _add_rows(sums, group_size, column, LANES, factor[r * d + k])
            for row in range(group_size):
                store(rows, (i + row) * stride + k * LANES, load(sums, row * LANES))
    for i in range(d):
        row_i, pivot = get_pointer(rows, i * stride), convert(broadcast(0.0), factor)
        for k in range(d):
            pivot = multiply_add(load(row_i, k * LANES), load(row_i, k * LANES), pivot)
        pivot = maximum(pivot, 1e-37)
        store(pivots, i * LANES, pivot)
        inverse = -1 / pivot
        for j in range(i + 1, d, group_size):
            _clear_sums(sums, group_size)
            for k in range(d):
                group = get_pointer(rows, j * stride + k * LANES)
                _add_rows(sums, group_size, group, stride, load(row_i, k * LANES))
            for row in range(group_size):
                store(sums, row * LANES, load(sums, row * LANES) * inverse)
            for k in range(d):
                value, group = load(row_i, k * LANES), get_pointer(rows, j * stride + k * LANES)
                for row in range(group_size):
                    entry = multiply_add(load(sums, row * LANES), value, load(group, row * stride))
                    store(group, row * stride, entry)
    return pivots


@inline
def _sum_log_pivots(factor: Any, d: int, group_size: int, direction: Any, rows: Any) -> Any:
    pivots, result = _orthogonalize_rows(factor, d, group_size, direction, rows), broadcast(0.0)
    for i in range(d):
        logarithm = log2(convert(load(pivots, i * LANES), np.float64))
        result = multiply_add(convert(load(direction, i * LANES), np.float64), logarithm, result)
    return result * math.log(2)


@inline
def _add_moments(
    factor: Any, d: int, group_size: int, direction: Any, rows: Any, weight: Any, out: Any
) -> None:
    scales = _orthogonalize_rows(factor, d, group_size, direction, rows)
    sums = allocate_on_stack(factor, _GROUP_ENTRIES)
    for i in range(d):
        store(scales, i * LANES, load(direction, i * LANES) / load(scales, i * LANES))
    for a in range(d):
        for b in range(0, a + 1, group_size):
            _clear_sums(sums, group_size)
            for i in range(d):
                scaled = load(rows, (i * d + a) * LANES) * load(scales, i * LANES)
                _add_rows(sums, group_size, get_pointer(rows, (i * d + b) * LANES), LANES, scaled)
            for column in range(group_size):
                if b + column <= a:
                    k = (a * d + b + column) * LANES
                    moment = convert(load(sums, column * LANES), np.float64)
                    store(out, k, multiply_add(moment, weight, load(out, k)))


# With a constant d and rows on the stack, LLVM unrolls the loops and keeps the rows in registers.


@routine
def sum_log_pivots(factor: Any, d: int, direction: Any, workspace: Any) -> Any:
    """Return Σ eigenvalue · log pivot."""
    rows = allocate_on_stack(factor, _SMALL_WORKSPACE_SIZE)
    if d == 2:
        return _sum_log_pivots(factor, 2, 1, direction, rows)
    if d == 3:
        return _sum_log_pivots(factor, 3, 1, direction, rows)
    return _sum_log_pivots(factor, d, ROW_GROUP_SIZE, direction, workspace)


@routine
def add_pivot_moments(
    factor: Any, d: int, direction: Any, workspace: Any, weight: Any, out: Any
) -> None:
    """Add the lower triangle of weight · Σ eigenvalue · q qᵀ, over the normalized rows q."""
    rows = allocate_on_stack(factor, _SMALL_WORKSPACE_SIZE)
    if d == 2:
        _add_moments(factor, 2, 1, direction, rows, weight, out)
    elif d == 3:
        _add_moments(factor, 3, 1, direction, rows, weight, out)
    else:
        _add_moments(factor, d, ROW_GROUP_SIZE, direction, workspace, weight, out)
