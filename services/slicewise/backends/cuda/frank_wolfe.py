"""Unbalanced transport on each slice separately: launches the Frank-Wolfe kernel."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.presorted_pair import DevicePair, get_vector_layout
from slicewise.backends.cuda.transport import Transport
from slicewise.backends.cuda.triton_kernels import frank_wolfe as frank_wolfe_kernels
from slicewise.backends.devices import copy_to_device
from slicewise.backends.interface import FIXED_POINT_SCALE

_BLOCK, _WARPS = 2048, 16


class SliceSolver:
    """Bounds for every slice of `pair`, which each call of `tighten_bounds` improves.

    Args:
        log_weights: A vector over both measures.
        is_uniform: Whether each measure's weights are all equal, so that they need no sorting.
    """

    def __init__(self, pair: DevicePair, log_weights: Tensor, is_uniform: bool) -> None:
        self._pair, self._layout = pair, get_vector_layout(*pair.sizes, len(log_weights))
        n, m, v_start, width = self._layout
        self._columns = slice(n), slice(v_start, v_start + m)
        self._vectors = log_weights.new_empty(3, pair.slice_count, width).unbind()
        self._cdf = log_weights.new_empty(pair.slice_count, width, dtype=torch.int64)
        self._states = log_weights.new_zeros(pair.slice_count, frank_wolfe_kernels.STATE_SIZE.value)
        self._log_weights, self._stride = log_weights, 0 if is_uniform else width
        if not is_uniform:
            self._log_weights = log_weights.new_empty(pair.slice_count, width)
            for columns, order in zip(self._columns, pair.orders, strict=True):
                self._log_weights[:, columns] = log_weights[columns][order]

    def tighten_bounds(
        self, max_iterations: int, tolerance: float, max_gaps: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """Iterate until each slice has upper - lower <= its max_gap + tolerance * upper.

        Returns:
            The (slices, 2) lower and upper bounds, and the largest iteration count so far.
        """
        pair, kernels = self._pair, frank_wolfe_kernels
        kernels.solve_slices(
            pair.slice_count,
            *(pair.u.values, pair.v.values, pair.offsets, self._log_weights, *self._vectors),
            *(self._cdf, self._states, copy_to_device(max_gaps, self._states), self._stride),
            *(max_iterations, encode_float64(tolerance), *self._layout),
            *map(encode_float64, (*pair.inverse_rho, pair.problem.p)),
            *(_BLOCK, 32 * _WARPS),
            num_warps=_WARPS,
        )
        states = self._states.numpy(force=True)
        bounds = states[:, [kernels.LOWER.value, kernels.UPPER.value]].clip(min=0)
        return bounds, int(states[:, kernels.ITERATIONS.value].max()) - 1

    def get_potentials(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the lower bounds' potentials, and u's and v's (slices, 1) terms of the bounds."""
        potentials = torch.zeros_like(self._vectors[0])
        for columns, order in zip(self._columns, self._pair.orders, strict=True):
            potentials[:, columns].scatter_(1, order.long(), self._vectors[0][:, columns])
        u_values = self._states[:, frank_wolfe_kernels.U_VALUE.value, None]
        v_values = self._states[:, frank_wolfe_kernels.LOWER.value, None] - u_values
        return potentials, u_values, v_values

    def compute_coordinate_gradients(self) -> Tensor:
        """Return the upper bounds' gradients in the coordinates, with the marginals held fixed."""
        pair, reweighted = self._pair, []
        for slices, columns, inverse_rho in zip(
            (pair.u, pair.v), self._columns, pair.inverse_rho, strict=True
        ):
            exponents = self._log_weights[..., columns] - inverse_rho * self._vectors[1][:, columns]
            cdf = (exponents.softmax(1) * FIXED_POINT_SCALE).long().cumsum(1).double()
            reweighted.append(replace(slices, cdf=cdf / cdf[:, -1:]))
        transport = Transport(reweighted[0], reweighted[1], pair.problem.p)
        grad_coordinates = torch.zeros_like(self._vectors[0])
        units = grad_coordinates.new_ones(1)
        factors = grad_coordinates.new_full((1,), pair.problem.p)
        transports = transport, transport.swap_sides()
        for columns, oriented_transport in zip(self._columns, transports, strict=True):
            gradient, _ = oriented_transport.compute_gradients(units, factors, (True, False))
            grad_coordinates[:, columns] = gradient
        return grad_coordinates
