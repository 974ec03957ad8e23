"""The GPU's `DualObjective` and `Mixture`, on top of `mixture.MixtureOptimizer`."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cpu.unbalanced.dual_ascent import MAX_ATOM_COUNT
from slicewise.backends.cuda import mixture
from slicewise.backends.cuda.presorted_pair import DevicePair
from slicewise.backends.devices import copy_to_device
from slicewise.backends.presorted import DualObjective, Mixture, OracleResult
from slicewise.core.progress import Progress

_INITIAL_ROUNDS, _EXTRA_ROUNDS, _MAX_ROUNDS = 4, 1, 48


class DeviceDualObjective(DualObjective):
    @cached_property
    def optimizer(self) -> mixture.MixtureOptimizer:
        return mixture.MixtureOptimizer(self.layout.sizes, self.log_weights, self.inverse_rho)

    def evaluate_potentials(self, potentials: Tensor) -> tuple[Tensor, Tensor]:
        state = self.optimizer.create_state()
        return state[mixture.VALUE], self.optimizer.compute_marginals(potentials, state)


class DeviceMixture(Mixture):
    """Adding an atom reads one small tensor: the atoms' weights, the bounds and the slice costs."""

    def __init__(self, pair: DevicePair, objective: DualObjective, weights: Tensor) -> None:
        assert isinstance(objective, DeviceDualObjective)
        super().__init__(weights.new_zeros(MAX_ATOM_COUNT, len(weights)))
        self._pair, self._optimizer = pair, objective.optimizer
        self.potentials, self._marginals = torch.zeros_like(weights), weights
        self.value = self._penalty = 0.0
        self._round_count = _INITIAL_ROUNDS
        self._scalars = self._optimizer.create_state(mixture.STATE_SIZE + 2 * pair.slice_count)
        self._state, self._oracle_state, self._cost_terms = self._scalars.split(
            [mixture.STATE_SIZE, mixture.STATE_SIZE, 2 * pair.slice_count]
        )
        self._oracle_state.copy_(self._state)

    def add_atom(self, atom: np.ndarray) -> None:
        self._atoms[self._allocate_atom()] = copy_to_device(atom, self._atoms)
        self._optimize_weights()

    def add_vertex(self, potentials: Tensor | None, progress: Progress | None) -> OracleResult:
        is_mixture = potentials is None
        if potentials is None:
            potentials, marginals = self.potentials, self._marginals
        else:
            marginals = self._optimizer.compute_marginals(potentials, self._oracle_state)
        vertex, penalty = self._atoms[self._allocate_atom()], self._penalty
        self._pair.store_potentials(marginals, vertex, self._cost_terms)
        scalars = self._optimize_weights()[mixture.STATE_SIZE :]
        penalty = penalty if is_mixture else float(scalars[mixture.PENALTY])
        costs = scalars[mixture.STATE_SIZE :: 2] + scalars[mixture.STATE_SIZE + 1 :: 2]
        return OracleResult(potentials, marginals, penalty, costs, vertex)

    def _allocate_atom(self) -> int:
        is_full = self._atom_count == MAX_ATOM_COUNT
        index = super()._allocate_atom()
        if is_full:  # two atoms were merged on the host
            atom_weights = torch.from_numpy(self._atom_weights)
            self._state[:MAX_ATOM_COUNT].copy_(atom_weights, non_blocking=True)
        return index

    def _optimize_weights(self) -> np.ndarray:
        """Launch as many rounds as the previous call needed, without synchronizing between them.

        Too few rounds only leave a worse mixture, which is still feasible.
        """
        self.potentials, self._marginals = self._optimizer.optimize_weights(
            self._atoms, self._atom_count, self._state, self._round_count
        )
        scalars = self._scalars.numpy(force=True)
        self._atom_weights[:] = scalars[:MAX_ATOM_COUNT]
        self.value, self._penalty = float(scalars[mixture.VALUE]), float(scalars[mixture.PENALTY])
        if used_rounds := int(scalars[mixture.FINAL_ROUND]):
            round_count = max(used_rounds + _EXTRA_ROUNDS, self._round_count - 1)
        else:
            round_count = 2 * self._round_count
        self._round_count = min(round_count, _MAX_ROUNDS)
        return scalars
