"""Merging many pairs, with one pair per lane."""

import torch

from slicewise.backends.cuda.merge import MergeSolver
from slicewise.backends.cuda.self_test_cases import check_solver, create_problem, require_kernels


def run_self_test(device: torch.device) -> None:
    require_kernels(device, "merge")
    for y_sizes, p in ((None, 2), ([3, 5, 4, 6], 1)):
        problem = create_problem([3, 1, 6, 4, 5, 2, 6, 4, 5], y_sizes, p, weighted=True)
        check_solver(MergeSolver, problem, device, kernels=frozenset({"merge_pairs"}))
