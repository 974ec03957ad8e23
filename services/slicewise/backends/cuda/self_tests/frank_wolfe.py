"""Unbalanced transport on each slice, for SUOT: the bounds meet, at optimal potentials."""

import numpy as np
import torch

from slicewise.backends.cuda.frank_wolfe import SliceSolver
from slicewise.backends.cuda.reweighting_cases import ReweightingCase, assert_at_most
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    case, gap = ReweightingCase.from_sizes(2100, 60, 2, use_float32=True), 1e-3
    log_weights = case.get_weights().log().to(device)
    solver = SliceSolver(case.create_pair(device), log_weights, is_uniform=False)
    for max_iterations in (1, 12):  # the second call resumes the first
        bounds, _ = solver.tighten_bounds(max_iterations, gap, np.zeros(2))
    potentials = solver.get_potentials()[0].cpu()
    values, marginals = case.evaluate_dual(potentials)
    assert_close(bounds[:, 0], values, 1e-10)
    for index, weights in enumerate(marginals):  # optimal for their own marginals, or nearly
        gap_at_marginals = (
            case.compute_transport_costs(weights)[index] - weights @ potentials[index]
        )
        assert_at_most("the gap at their marginals", gap_at_marginals / values[index], 10 * gap)
    assert_at_most("the violation of a constraint", -case.compute_slacks(potentials).min(), 1e-5)
    gaps = 1 - bounds[:, 0] / bounds[:, 1]
    assert_at_most("the relative gap", gaps.max(), gap)
    assert_at_most("the excess of the lower bound", -gaps.min(), 1e-10)
