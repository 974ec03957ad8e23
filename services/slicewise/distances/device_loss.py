"""A step of `SlicedWassersteinLoss` on a GPU, with no host synchronization.

A small step would be bound by its launches, so one that repeats is replayed as a CUDA graph.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.deferred_checks import DeferredChecks
from slicewise.backends.devices import is_capturing
from slicewise.backends.first_order import first_order_only
from slicewise.backends.interface import MAX_CIRCULAR_P
from slicewise.backends.protocol import TensorFunction
from slicewise.compat import is_fake_tensor
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.distances.call_counter import CallCounter, derive_seed
from slicewise.distances.operator import scale_gradient
from slicewise.distances.pair_functions import create_loss_problem
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import CAPTURABLE_SPACES, Space, Sphere

WARMUP_CALLS = 3
_MAX_GRAPHS = 4  # each keeps the memory of one step
_MAX_GRAPH_ENTRIES = 1 << 23  # of coordinates and points; above it, launch overhead is negligible


@dataclass(frozen=True)
class DeviceStep:
    """The loss as a function of x, y and their weights. Invalid values make it NaN."""

    options: SlicedOptions
    root: bool
    counter: CallCounter | None  # None in evaluation mode
    is_batch: bool  # if so, the value has an entry for each pair

    @cached_property
    def _rotation_key(self) -> int:
        return int(create_substream_rng(self.options.seed, RngPurpose.LOSS).integers(2**61, 2**62))

    def __call__(self, x: Any, y: Any, x_weights: Any, y_weights: Any) -> Tensor:
        options, rotate, like = self.options, None, x if isinstance(x, Tensor) else x[0]
        if has_isotropic_directions(options.space):
            rotate = get_backend(like).get_rotation_kernel(like)
        if self.counter and not rotate:
            options = replace(options, seed=derive_seed(options.seed, self.counter.count_call()))
        measures = x, y, x_weights, y_weights
        create_problem = partial(create_loss_problem, measures, options, is_batch=self.is_batch)
        with torch.autocast("cuda", enabled=False), DeferredChecks(create_problem) as checks:
            estimator = create_problem().estimator
            directions = estimator.get_directions(estimator.initial_projection_count)
            if self.counter and rotate:
                call_count = self.counter.get_device_count(like)
                if not estimator.is_exact and estimator.user_directions is None:
                    assert isinstance(directions, Tensor)
                    width = get_rotation_width(options.space, directions.shape[1])
                    directions = rotate(directions, width, self._rotation_key, call_count)
                call_count.add_(1)
            distance = estimator.evaluator.compute_distances(directions, False, None)[0]
            distance = distance.view(-1 if self.is_batch else ())
            value = distance if self.root else distance ** float(options.p)
            return checks.mask_invalid(value.to(estimator.dtype))

    def is_capturable(self, x: Tensor, y: Tensor, *weights: Tensor) -> bool:
        options = self.options
        entry_count = (
            (x.numel() + y.numel()) // (x.shape[-1] if x.ndim > 1 else 1) * options.n_projections
            + x.numel()
            + y.numel()
        )
        # On the circle, these cases go to the reference backend, which synchronizes.
        needs_reference = options.p > MAX_CIRCULAR_P or any(
            tensor.requires_grad for tensor in weights
        )
        return (
            type(options.space) in CAPTURABLE_SPACES
            and not (options.space.is_circular and needs_reference)
            and entry_count <= _MAX_GRAPH_ENTRIES
            and get_backend(x).can_capture_graphs(x)
        )


def has_isotropic_directions(space: Space) -> bool:
    """Return whether the distribution of the directions is invariant under rotation."""
    return isinstance(space, Sphere) or space.has_uniform_directions


def get_rotation_width(space: Space, direction_size: int) -> int:
    """Return the length of the vectors in a direction. A great circle has two."""
    return direction_size // (2 if isinstance(space, Sphere) else 1)


class GraphCache:
    """The CUDA graphs of one loss. A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self._call_counts = LRUCache[Hashable, int](16)
        self._graphs: dict[Hashable, TensorFunction] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphCache, ()

    def run(
        self, settings: Hashable, create_step: Callable[[], DeviceStep], *arguments: Any
    ) -> Any:
        """Return `create_step()(*arguments)`. `settings` identifies the step; None disables graphs.

        Eager and replayed steps compute gradients in the same way, and so are bit-identical.
        """
        x = arguments[0]
        supplied = [argument for argument in arguments if argument is not None]
        on_device = all(
            isinstance(x, Tensor) and isinstance(tensor, Tensor) and tensor.device == x.device
            for tensor in supplied
        )
        if settings is None or not on_device or is_fake_tensor(x):
            return create_step()(*arguments)
        # A gradient in half precision would underflow before a `GradScaler`'s factor reaches it.
        tensors = [tensor.float() if tensor.itemsize == 2 else tensor for tensor in supplied]
        with_gradients = torch.is_grad_enabled()
        needs_grad = tuple(with_gradients and tensor.requires_grad for tensor in tensors)
        key = (
            *(settings, needs_grad, arguments[2] is None, threading.get_ident()),
            torch.cuda.current_stream(x.device) if x.is_cuda else None,
            *((tensor.shape, tensor.dtype) for tensor in tensors),
        )
        may_replay = not is_capturing(x)
        compute: TensorFunction | None = self._graphs.get(key) if may_replay else None
        if compute is None:
            step, is_present = create_step(), [argument is not None for argument in arguments]
            compute = partial(_compute_value_and_gradients, step, is_present, needs_grad)
            if may_replay and self._count_call(key) and step.is_capturable(*tensors):
                compute = self._graphs[key] = get_backend(x).create_graphed_function(compute, 0)
        if not any(needs_grad):
            return compute(*tensors)[0]
        return _PrecomputedLoss.apply(compute, needs_grad, *tensors)

    def _count_call(self, key: Hashable) -> bool:
        """Return whether the step is past its warm-up calls, and the cache is not full."""
        with self._lock:
            count = self._call_counts[key] = self._call_counts.get(key, 0) + 1
        return count > WARMUP_CALLS and len(self._graphs) < _MAX_GRAPHS


def _compute_value_and_gradients(
    step: DeviceStep, is_present: list[bool], needs_grad: tuple[bool, ...], *tensors: Tensor
) -> list[Tensor]:
    # These hooks hide the caller's, such as those of activation checkpointing.
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
    with torch.enable_grad(), hooks:
        leaves = [
            t.detach().requires_grad_(flag) for t, flag in zip(tensors, needs_grad, strict=True)
        ]
        remaining = iter(leaves[1:])
        value = step(leaves[0], *(next(remaining) if flag else None for flag in is_present[1:]))
        variables = [leaf for leaf in leaves if leaf.requires_grad]
        return [
            value.detach(),
            *(
                torch.autograd.grad(value.sum() if value.ndim else value, variables)
                if variables
                else ()
            ),
        ]


class _PrecomputedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, compute: TensorFunction, needs_grad: tuple[bool, ...], *tensors: Tensor
    ) -> Tensor:
        value, *gradients = compute(*tensors)
        remaining = iter(gradients)
        ctx.gradients = [next(remaining) if flag else None for flag in needs_grad]
        ctx.save_for_backward(value)
        return value

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (None if g is None else scale_gradient(g, grad_output) for g in ctx.gradients)
        return None, None, *gradients
