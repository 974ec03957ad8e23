"""Runs a small call on the reference kernels while the CPU's are uncompiled: see `compilation`."""

import numpy as np

from slicewise.backends import compilation
from slicewise.backends.cpu import permutations, solver
from slicewise.backends.cpu.slice_sorter import get_working_dtype
from slicewise.backends.devices import BLOCK_ENTRIES
from slicewise.backends.interface import Problem, Solution
from slicewise.backends.reference import permutations as reference_permutations
from slicewise.backends.reference import solver as reference_solver

_MAX_REFERENCE_SECONDS = 1.0
# The reference backend's times, for one coordinate of one pair or split, and for one Python loop.
_LINE_ENTRY_SECONDS = 1.5e-7
_CIRCLE_ENTRY_SECONDS = 5e-6
_SPLIT_ENTRY_SECONDS = 1.5e-8
_BLOCK_SECONDS = 3e-4


def _estimate_reference_seconds(problem: Problem) -> float:
    x, y = problem.x, problem.x if problem.y is None else problem.y
    entry_count = int(x.starts[-1]) * len(y) + int(y.starts[-1]) * len(x)
    block_count = len(x) * len(np.unique(np.diff(y.starts)))
    if problem.is_paired:
        entry_count, block_count = entry_count // len(x), block_count // len(x)
    entry_seconds = _CIRCLE_ENTRY_SECONDS if problem.circular else _LINE_ENTRY_SECONDS
    block_seconds = _BLOCK_SECONDS * entry_seconds / _LINE_ENTRY_SECONDS
    return entry_count * len(problem.directions) * entry_seconds + block_count * block_seconds


def _should_use_fallback(problem: Problem) -> bool:
    return compilation.should_use_fallback(lambda: solver.is_compiled(get_working_dtype(problem)))


def solve(problem: Problem) -> Solution:
    if not _should_use_fallback(problem):
        return solver.solve_problem(problem)
    if _estimate_reference_seconds(problem) > _MAX_REFERENCE_SECONDS:
        with compilation.require_compilation():
            return solver.solve_problem(problem)
    with compilation.charge_fallback_budget():
        return reference_solver.solve_problem(problem, BLOCK_ENTRIES)


def compute_split_distances(problem: Problem, labels: np.ndarray) -> np.ndarray:
    if not _should_use_fallback(problem):
        return permutations.compute_split_distances(problem, labels)
    seconds = labels.size * len(problem.directions) * _SPLIT_ENTRY_SECONDS
    if problem.circular or seconds > _MAX_REFERENCE_SECONDS:
        with compilation.require_compilation():
            return permutations.compute_split_distances(problem, labels)
    with compilation.charge_fallback_budget():
        return reference_permutations.compute_split_distances(problem, labels)
