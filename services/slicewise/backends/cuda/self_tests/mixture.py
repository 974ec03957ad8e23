"""The optimal mixture of potentials, for USW."""

import numpy as np
import torch

from slicewise.backends.cuda import mixture
from slicewise.backends.cuda.reweighting_cases import INVERSE_RHO, ReweightingCase, assert_at_most
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    sizes, atom_count = (301, 20), 4
    case = ReweightingCase.from_sizes(*sizes, 2, use_float32=False)
    weights = case.get_weights()
    atoms = torch.from_numpy(np.random.default_rng(0).normal(size=(atom_count, len(weights))) / 4)
    optimizer = mixture.MixtureOptimizer(sizes, weights.log().to(device), INVERSE_RHO)
    state, device_atoms = optimizer.create_state(), atoms.to(device)
    for _ in range(2):  # each call stops once a step gains little relative to the earlier ones
        results = optimizer.optimize_weights(device_atoms, atom_count, state, 4)
    potentials, marginals, state = (tensor.cpu() for tensor in (*results, state))
    value, expected_marginals = case.evaluate_dual(potentials)
    assert_close(potentials * (weights > 0), state[:atom_count] @ atoms * (weights > 0), 1e-12)
    assert_close(marginals, expected_marginals, 1e-12)
    assert_close(state[mixture.VALUE], value, 1e-10)
    assert_close(state[mixture.PENALTY], value - marginals @ potentials, 1e-10)
    assert_at_most(
        "the largest directional derivative", ((atoms - potentials) @ marginals).max(), 1e-3
    )
