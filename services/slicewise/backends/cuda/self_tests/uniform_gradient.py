"""The gradients of the distance between two uniform measures of one size."""

import torch

from slicewise.backends.cuda.self_test_cases import check_solver, create_problem, require_kernels
from slicewise.backends.cuda.uniform_pair import UniformPairSolver


def run_self_test(device: torch.device) -> None:
    require_kernels(device, "project", "sort", "sort_indices")
    for p, needs_grad in ((2, (True, False, False, False)), (2.5, (True, False, True, False))):
        check_solver(UniformPairSolver, create_problem([600], [600], p), device, needs_grad)
