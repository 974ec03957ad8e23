"""Autograd for the kernels behind `Backend.compute_log_pivots`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from slicewise.backends.first_order import first_order_only


class LogPivotKernels(NamedTuple):
    """One backend's kernels. Both take the factors C, the bases and the weights."""

    #: Returns Σ weight · log pivot over the LDL pivots of PᵀCCᵀP, for each basis P: shape (L, n).
    compute_values: Callable[[Tensor, Tensor, Tensor], Tensor]
    #: Also takes the output's gradient, and returns S such that the gradient in C is 2 C⁻ᵀ S.
    compute_moments: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

    def compute_with_autograd(self, factors: Tensor, bases: Tensor, weights: Tensor) -> Tensor:
        """The result is differentiable in `factors` only."""
        values: Tensor = _LogPivots.apply(factors, bases, weights, self)
        return values

    def compute_gradient(
        self, factors: Tensor, bases: Tensor, weights: Tensor, grad_output: Tensor
    ) -> Tensor:
        moments = self.compute_moments(factors, bases, weights, grad_output)
        return convert_moments_to_gradient(factors, moments).to(factors.dtype)


def convert_moments_to_gradient(factors: Tensor, moments: Tensor) -> Tensor:
    """Return the lower triangle of 2 C⁻ᵀ S, in float64."""
    gradient: Tensor = torch.linalg.solve_triangular(factors.mT.double(), moments, upper=True)
    return 2 * gradient.tril()


class _LogPivots(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, factors: Tensor, bases: Tensor, weights: Tensor, kernels: LogPivotKernels
    ) -> Tensor:
        ctx.inputs, ctx.kernels = (factors.detach(), bases, weights), kernels
        ctx.save_for_backward(factors)
        return kernels.compute_values(*ctx.inputs)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.kernels.compute_gradient(*ctx.inputs, grad_output), None, None, None
