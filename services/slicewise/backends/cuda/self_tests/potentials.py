"""The dual potentials of presorted slices: feasible, and with the value of the transport cost."""

import torch

from slicewise.backends.cuda.reweighting_cases import ReweightingCase, assert_at_most
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    for n, m, p, use_float32, tolerance in ((1100, 30, 2.5, False, 1e-10), (7, 40, 2, True, 1e-5)):
        case = ReweightingCase.from_sizes(n, m, p, use_float32=use_float32)
        weights = case.get_weights()
        expected = case.compute_transport_costs(weights)
        potentials, costs = case.create_pair(device).compute_potentials(weights.to(device), None)
        assert_close(costs, expected, tolerance)
        assert_close(potentials.cpu() @ weights, expected.mean(), tolerance)
        slacks = case.compute_slacks(potentials.cpu()).mean(0)
        assert_at_most("the violation of a constraint", -slacks.min(), tolerance)
