"""The optimal shift between measures of any sizes and weights on the circle."""

from dataclasses import replace

import torch

from slicewise.backends.cuda.merge import MergeSolver
from slicewise.backends.cuda.self_test_cases import check_solver, create_problem, require_kernels


def run_self_test(device: torch.device) -> None:
    require_kernels(device, "merge")
    for x_size, y_size, p, use_float32 in ((260, 3, 2.5, False), (4, 5, 2, True)):
        problem = create_problem(
            [x_size], [y_size], p, use_float32=use_float32, weighted=True, circular=True
        )
        check_solver(MergeSolver, problem, device, (True, False, True, False))
    pairs = replace(create_problem([4, 1], [3, 6], 2, circular=True), is_paired=True)
    check_solver(MergeSolver, pairs, device)
