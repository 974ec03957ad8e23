"""Distances between the two subsets of each split of a pooled measure."""

from dataclasses import replace

import numpy as np
import torch

from slicewise.backends.cuda.self_test_cases import assert_close, create_problem, move_problem
from slicewise.backends.cuda.statistics import compute_split_distances, partition_splits
from slicewise.backends.devices import BLOCK_ENTRIES
from slicewise.backends.reference import solver as reference_solver
from slicewise.backends.selection import select_kernels
from slicewise.core.measures import Measures


def run_self_test(device: torch.device) -> None:
    values = torch.tensor([[1, 2, 3, 4]], dtype=torch.float32, device=device)
    words = torch.tensor([[[3, 2, 0, 1]]], dtype=torch.int32, device=device)
    assert_close(partition_splits(values, words, 2, 2), np.array([[2, 3, 1, 4], [3, 4, 1, 2]]), 0)
    rng = np.random.default_rng(0)
    cases = (1100, 550, 2, True, False), (1100, 700, 2.5, False, False), (9, 4, 2, True, True)
    for size, marked_count, p, use_float32, circular in cases:
        problem = create_problem([size], None, p, use_float32=use_float32, circular=circular)
        problem = replace(problem, with_slice_table=False)
        labels = np.array([rng.permutation(size) < marked_count for _ in range(3)])
        with select_kernels(frozenset()):
            actual = compute_split_distances(move_problem(problem, device), labels, BLOCK_ENTRIES)
        for distance, mask in zip(actual, torch.from_numpy(labels), strict=True):
            x, y = (Measures.from_points(problem.x.points[subset]) for subset in (mask, ~mask))
            expected = reference_solver.solve_problem(
                replace(problem, x=x, y=y), BLOCK_ENTRIES
            ).distances
            assert expected is not None
            assert_close(distance, expected, 1e-4 if use_float32 else 1e-9)
