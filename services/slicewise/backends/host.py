"""Routines that run on the CPU wherever the input is, and so need no dispatch.

They are the thread pool, sequential algorithms, and the decorators that compile a small NumPy
loop. A kernel that reads whole SIMD vectors needs its last axis padded to `get_padded_length`.
"""

from slicewise.backends.cpu import auction, soft_counts, sparse_simplex, tree_search
from slicewise.backends.cpu.cache import find_cache_directories
from slicewise.backends.cpu.candidates import (
    SCAN_COLUMNS,
    SCAN_ROWS,
    select_by_products,
    select_in_table,
)
from slicewise.backends.cpu.gram import MIN_GRAM_MEASURES
from slicewise.backends.cpu.jit import kernel, routine
from slicewise.backends.cpu.permutations import sample_splits
from slicewise.backends.cpu.quantized_distances import fill_quantized_distances
from slicewise.backends.cpu.simd import LANES
from slicewise.backends.cpu.simplex import SpanningTree, solve_transport
from slicewise.backends.cpu.threads import run_tasks
from slicewise.backends.cpu.unbalanced.per_slice import fill_squared_distances

__all__ = [
    "LANES",
    "MIN_GRAM_MEASURES",
    "SCAN_COLUMNS",
    "SCAN_ROWS",
    "SpanningTree",
    "auction",
    "fill_quantized_distances",
    "fill_squared_distances",
    "find_cache_directories",
    "get_direction_batch_size",
    "get_padded_length",
    "kernel",
    "routine",
    "run_tasks",
    "sample_splits",
    "select_by_products",
    "select_in_table",
    "soft_counts",
    "solve_transport",
    "sparse_simplex",
    "tree_search",
]


def get_padded_length(length: int) -> int:
    """Round `length` up to a whole number of SIMD vectors."""
    return length + -length % LANES


def get_direction_batch_size(max_count: int) -> int:
    """Round `max_count` down to a positive number of directions that fills the sort's vectors."""
    return max(1, max_count // (2 * LANES)) * 2 * LANES
