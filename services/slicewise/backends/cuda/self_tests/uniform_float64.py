"""The float64 distance between two uniform measures of one size."""

import torch

from slicewise.backends.cuda.self_test_cases import check_solver, create_problem, require_kernels
from slicewise.backends.cuda.uniform_pair import UniformPairSolver


def run_self_test(device: torch.device) -> None:
    require_kernels(device, "sort_float64")
    check_solver(UniformPairSolver, create_problem([600], [600], 2.5, use_float32=False), device)
