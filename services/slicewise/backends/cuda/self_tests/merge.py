"""Distances and gradients between measures of any sizes and weights, on the line."""

from dataclasses import replace

import torch

from slicewise.backends.cuda.merge import MergeSolver
from slicewise.backends.cuda.self_test_cases import check_solver, create_problem


def run_self_test(device: torch.device) -> None:
    needs_grad = True, True, True, False
    for x_size, y_size, p, use_float32 in (
        (1100, 300, 2.5, False),
        (7, 40, 2, True),
        (9, 30, 1, False),
    ):
        problem = create_problem([x_size], [y_size], p, use_float32=use_float32, weighted=True)
        check_solver(MergeSolver, problem, device, needs_grad)
    check_solver(MergeSolver, create_problem([4, 1], [3, 6], 2, weighted=True), device)
    pairs = replace(create_problem([4, 1], [3, 6], 2), is_paired=True)
    check_solver(MergeSolver, pairs, device)
