"""Splits a sliced transport problem into tasks that bound memory and keep all threads busy.

Results do not depend on the thread count: every slice is computed separately, and slices are summed
in a fixed order.
"""

from typing import cast

import numpy as np

from slicewise.backends.cpu.jit import Kernel
from slicewise.backends.cpu.pairwise import (
    EMPTY_3D,
    CostOutputs,
    GradientOutputs,
    Tile,
    compare_slices,
)
from slicewise.backends.cpu.panel_solver import PanelSolver
from slicewise.backends.cpu.simd import LANES
from slicewise.backends.cpu.slices import SortedPanels
from slicewise.backends.cpu.tile_solver import TileSolver
from slicewise.backends.interface import Problem, Solution

_compiled_dtypes: set[type] = set()


def solve_problem(problem: Problem) -> Solution:
    """Compute the distances, slice table and gradients that `problem` requests."""
    has_one_partner = problem.is_paired or problem.shape == (1, 1)
    if has_one_partner or problem.gradient_request or problem.with_slice_table:
        return PanelSolver(problem).solve()
    return TileSolver(problem).solve()


def is_compiled(dtype: type) -> bool:
    """Return whether the transport kernel for this precision is loaded or in the disk cache."""
    if dtype not in _compiled_dtypes:
        values: np.ndarray = np.empty((0, 0), dtype)
        cdf, order, starts = np.empty((0, 0)), np.empty((0, 0), np.int32), np.zeros(1, np.int64)
        slices = SortedPanels(values, cdf, order, EMPTY_3D, starts, LANES)
        tile, costs = Tile(0, 0, 0, 0, False, 0), CostOutputs(EMPTY_3D, EMPTY_3D, 0)
        gradient = GradientOutputs(values, cdf)
        arguments = (slices, slices, tile, False, False, 2.0, costs, EMPTY_3D, gradient, gradient)
        if cast(Kernel, compare_slices).is_available(*arguments, np.empty(0)):
            _compiled_dtypes.add(dtype)
    return dtype in _compiled_dtypes
