"""Gradients that autograd cannot differentiate again must raise when it tries.

torch's `once_differentiable` raises only in `.backward()`. Under `autograd.grad` it gives 0.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

type _Backward = Callable[..., Any]

NOT_DIFFERENTIABLE_MESSAGE = (
    "slicewise cannot differentiate this derivative again; detach it. Only balanced sliced "
    "distances have a second derivative, and none has a third"
)


class _Gradient(torch.autograd.Function):
    """A gradient, which depends on `sources` in a way that is not recorded."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise NotImplementedError(NOT_DIFFERENTIABLE_MESSAGE)


def first_order_only(backward: _Backward) -> _Backward:
    """Decorate the `backward` of a function that saves its output or all of its inputs."""

    @wraps(backward)
    def run_backward(ctx: Any, *grad_output: Tensor | None) -> Any:
        if not torch.is_grad_enabled():  # no `create_graph`
            return backward(ctx, *grad_output)
        with torch.no_grad():
            result = backward(ctx, *grad_output)
        sources = [tensor for tensor in (*ctx.saved_tensors, *grad_output) if tensor is not None]
        return tuple(
            None if gradient is None else _Gradient.apply(gradient, *sources)
            for gradient in (result if isinstance(result, tuple) else [result])
        )

    return run_backward


class _FirstOrderIdentity(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        ctx.save_for_backward(value)
        return value.clone()

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return grad_output


def mark_first_order(value: Tensor) -> Tensor:
    """Forbid second derivatives of a `value`, such as a linearization, where they are wrong."""
    return _FirstOrderIdentity.apply(value) if value.requires_grad else value
