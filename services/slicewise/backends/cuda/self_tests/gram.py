"""The matrix between uniform measures of one size, as a matrix product."""

import torch

from slicewise.backends.cuda.gram import GramSolver
from slicewise.backends.cuda.self_test_cases import check_solver, create_problem


def run_self_test(device: torch.device) -> None:
    for y_sizes in (None, [5] * 3):
        problem = create_problem([5] * 19, y_sizes, 2)
        for side in filter(None, (problem.x, problem.y)):  # a shared outlier cancels in the product
            side.points[::5] = 1e9
        check_solver(GramSolver, problem, device)
    check_solver(GramSolver, create_problem([5] * 19, None, 2), device)
