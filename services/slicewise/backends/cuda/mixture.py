"""The dual of unbalanced transport over mixtures of potentials: launches the mixture kernels."""

import torch
from torch import Tensor

from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.presorted_pair import get_vector_layout
from slicewise.backends.cuda.triton_kernels import mixture as mixture_kernels

STATE_SIZE = mixture_kernels.STATE_SIZE
#: Indices in a state, which starts with the weights. FINAL_ROUND is 0 if it has not converged.
VALUE: int = mixture_kernels.VALUE.value
PENALTY: int = mixture_kernels.PENALTY.value
FINAL_ROUND: int = mixture_kernels.FINAL_ROUND.value

_BLOCK = 128


class MixtureOptimizer:
    """Takes both measures' log weights in one vector. It never synchronizes."""

    def __init__(
        self, sizes: tuple[int, int], log_weights: Tensor, inverse_rho: tuple[float, float]
    ) -> None:
        self._log_weights, self._layout = log_weights, get_vector_layout(*sizes, len(log_weights))
        self._inverse_rho_bits = tuple(map(encode_float64, inverse_rho))
        self._partial_count = min(-(-max(sizes) // _BLOCK), mixture_kernels.MAX_PARTIALS.value)
        self._partials = log_weights.new_empty(
            2 * self._partial_count + 1, mixture_kernels.PARTIAL_SIZE.value
        )

    def create_state(self, extra_size: int = 0) -> Tensor:
        """Give the first atom weight 1. The state has `extra_size` more entries for the caller."""
        state = self._log_weights.new_zeros(STATE_SIZE + extra_size)
        state[:1].fill_(1)
        return state

    def optimize_weights(
        self, atoms: Tensor, atom_count: int, state: Tensor, max_rounds: int
    ) -> tuple[Tensor, Tensor]:
        """Increase the dual value in `state`. Return the mixed potentials and their marginals.

        The first round only evaluates the current weights.
        """
        log_weights, partials, bits = self._log_weights, self._partials, self._inverse_rho_bits
        for round_index in range(max_rounds):
            counts = atom_count, self._partial_count, round_index
            mixture_kernels.sum_moments(
                2 * self._partial_count,
                *(atoms, log_weights, state, partials, *counts, *self._layout, *bits, _BLOCK),
            )
            mixture_kernels.update_weights(1, partials, state, *counts, *bits, num_warps=8)
        potentials, marginals = torch.empty_like(log_weights), torch.empty_like(log_weights)
        mixture_kernels.store_mixture(
            -(-len(log_weights) // _BLOCK),
            *(atoms, log_weights, state, potentials, marginals, atom_count),
            *(*self._layout, *bits, _BLOCK),
        )
        return potentials, marginals

    def compute_marginals(self, potentials: Tensor, state: Tensor) -> Tensor:
        """Also store the dual value and the penalty in `state`, which is from `create_state`."""
        return self.optimize_weights(potentials, 1, state, 1)[1]
