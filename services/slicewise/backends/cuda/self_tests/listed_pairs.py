"""Distances for a list of pairs."""

import numpy as np
import torch

from slicewise.backends.cuda.listed_pairs import compute_pair_distances
from slicewise.backends.cuda.self_test_cases import (
    assert_close,
    create_problem,
    move_problem,
    require_kernels,
)
from slicewise.backends.devices import BLOCK_ENTRIES
from slicewise.backends.reference import solver as reference_solver
from slicewise.backends.selection import select_kernels


def run_self_test(device: torch.device) -> None:
    require_kernels(device, "merge")
    pairs = np.array([[1, 0, 1], [0, 1, 1]])
    for p, use_float32 in ((2, True), (2.5, False)):
        problem = create_problem([4, 150], [9, 70], p, use_float32=use_float32, weighted=True)
        with select_kernels(frozenset()):
            actual = compute_pair_distances(move_problem(problem, device), pairs, BLOCK_ENTRIES)
        expected = reference_solver.solve_problem(problem, BLOCK_ENTRIES).distances
        assert expected is not None
        assert_close(actual, expected[*pairs], 1e-4 if use_float32 else 1e-9)
