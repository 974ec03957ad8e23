"""Batches of distances as `torch.library` operators, for `torch.compile` and `torch.func`.

Validation and the kernels read the values of their input, which a trace cannot. So an operator
encloses a whole call, and runs it on plain tensors. It returns each pair's gradients with its
distance, which makes both modes of differentiation a product with them. Their own derivative is a
second operator, the Hessian-vector product.

An operator takes only tensors and numbers, so a `PairFunction` is passed as its handle.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from slicewise import compat
from slicewise.backends.first_order import NOT_DIFFERENTIABLE_MESSAGE


class PairInputs(NamedTuple):
    """The differentiable inputs. The first axis of each indexes the pairs."""

    x: Tensor
    y: Tensor | None  # None for the uniform distribution
    x_weights: Tensor | None
    y_weights: Tensor | None
    directions: Tensor | None  # None unless they have a derivative or differ between pairs


class PairFunction(Protocol):
    @property
    def couples_pairs(self) -> bool:
        """Whether a pair's distance depends on the others, so that batches cannot be merged."""

    def compute_pair_distances(self, inputs: PairInputs, call_index: int | None) -> Tensor:
        """Return the (B,) distances, differentiable by autograd."""


_INPUT_COUNT = len(PairInputs._fields)
_functions = WeakValueDictionary[int, PairFunction]()
_handles = itertools.count()


def register_function(function: PairFunction) -> int:
    """Return a handle for `function`, which is valid for as long as that is alive."""
    _functions[handle := next(_handles)] = function
    return handle


def get_function(handle: int) -> Any:
    return _functions[handle]


def call_operator(handle: int, inputs: PairInputs, call_index: Tensor | None) -> Tensor:
    """Return the float64 distances of a registered function, under any transform."""
    if torch.compiler.is_compiling():
        flags = [torch.is_grad_enabled() and t is not None and t.requires_grad for t in inputs]
        distances: Tensor = compare_pairs(list(_fill_absent(inputs)), call_index, handle, flags)[0]
        return distances
    if compat.count_jvp_transforms() > 1:  # torch would return 0
        raise NotImplementedError("forward mode cannot be nested; use jacfwd(jacrev(…))")
    flags = [tensor is not None and compat.may_have_derivative(tensor) for tensor in inputs]
    arguments = _Arguments(_functions[handle], handle, flags)
    return torch.as_tensor(_Distances.apply(arguments, call_index, *_fill_absent(inputs))[0])


def _fill_absent(inputs: PairInputs) -> list[Tensor]:
    """Within the operators, an absent input is a tensor of shape (B, 0)."""
    return [inputs.x.new_empty(len(inputs.x), 0) if t is None else t for t in inputs]


@contextmanager
def _record_graph() -> Iterator[None]:
    """Enable autograd within an operator, hidden from hooks such as those of checkpointing."""
    hooks = partial(torch.autograd.graph.saved_tensors_hooks, Tensor.detach, Tensor.detach)
    with (
        compat.enable_autograd_dispatch(),
        torch.enable_grad(),
        hooks() if compat.has_saved_tensor_hooks() else nullcontext(),
    ):
        yield


def _evaluate_function(
    tensors: Sequence[Tensor], call_index: Tensor | None, handle: int, flags: Sequence[bool]
) -> tuple[Tensor, list[Tensor]]:
    """Return the distances, and the leaves that `flags` selects."""
    leaves = [t.detach().requires_grad_(flag) for t, flag in zip(tensors, flags, strict=True)]
    inputs = PairInputs(leaves[0], *(None if t.shape[1:] == (0,) else t for t in leaves[1:]))
    index = None if call_index is None else int(call_index)
    distances = _functions[handle].compute_pair_distances(inputs, index)
    return distances.double(), [leaf for leaf in leaves if leaf.requires_grad]


def _expand_results(
    results: Sequence[Tensor], tensors: Sequence[Tensor], flags: Sequence[bool]
) -> list[Tensor]:
    """Return one contiguous result for each input, of shape (B, 0) where it has no flag."""
    remaining = iter(results)
    return [
        next(remaining).detach().clone(memory_format=torch.contiguous_format)
        if flag
        else tensor.new_empty(len(tensor), 0)
        for tensor, flag in zip(tensors, flags, strict=True)
    ]


@torch.library.custom_op("slicewise::compare_pairs", mutates_args=())
def compare_pairs(
    inputs: list[Tensor], call_index: Tensor | None, handle: int, needs_grad: list[bool]
) -> list[Tensor]:
    """Return the distances, followed by their gradient in each input."""
    with _record_graph():
        distances, leaves = _evaluate_function(inputs, call_index, handle, needs_grad)
        gradients = torch.autograd.grad(distances.sum(), leaves) if leaves else ()
    return [distances.detach().clone(), *_expand_results(gradients, inputs, needs_grad)]


@torch.library.custom_op("slicewise::multiply_hessian", mutates_args=())
def multiply_hessian(
    tensors: list[Tensor], call_index: Tensor | None, handle: int, needs_grad: list[bool]
) -> list[Tensor]:
    """`tensors` has the inputs, and then a vector for each. Return a product for each input."""
    inputs, vectors = tensors[:_INPUT_COUNT], itertools.compress(tensors[_INPUT_COUNT:], needs_grad)
    with _record_graph():
        distances, leaves = _evaluate_function(inputs, call_index, handle, needs_grad)
        gradients = torch.autograd.grad(distances.sum(), leaves, create_graph=True)
        terms = [(g * v.detach()).sum() for g, v in zip(gradients, vectors, strict=True)]
        products = torch.autograd.grad(sum(terms[1:], terms[0]), leaves, materialize_grads=True)
    return _expand_results(products, inputs, needs_grad)


def _create_fake_gradients(tensors: list[Tensor], *arguments: Any) -> list[Tensor]:
    inputs, flags = tensors[:_INPUT_COUNT], arguments[-1]
    shapes = (t.shape if flag else (t.shape[0], 0) for t, flag in zip(inputs, flags, strict=True))
    return [tensor.new_empty(shape) for tensor, shape in zip(inputs, shapes, strict=True)]


@compare_pairs.register_fake
def _create_fake_outputs(inputs: list[Tensor], *arguments: Any) -> list[Tensor]:
    distances = inputs[0].new_empty(inputs[0].shape[0], dtype=torch.float64)
    return [distances, *_create_fake_gradients(inputs, *arguments)]


def _map_operator(
    operator: Any, info: Any, in_dims: Any, tensors: list[Tensor], *arguments: Any
) -> tuple[list[Tensor], list[int]]:
    """The vmap rule: merge the mapped axis into the axis of the pairs."""
    batches = [
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, in_dims[0], strict=True)
    ]
    if _functions[arguments[1]].couples_pairs:
        results = [operator(list(inputs), *arguments) for inputs in zip(*batches, strict=True)]
        outputs = [torch.stack(column) for column in zip(*results, strict=True)]
    else:
        merged = operator([batch.flatten(0, 1) for batch in batches], *arguments)
        outputs = [output.unflatten(0, batches[0].shape[:2]) for output in merged]
    return outputs, [0] * len(outputs)


@dataclass(frozen=True)
class _Arguments:
    function: PairFunction  # keeps the handle valid
    handle: int
    flags: list[bool]


def scale_gradient(gradient: Tensor, grad_output: Tensor) -> Tensor:
    """Multiply each pair's part of `gradient` by its entry of `grad_output`, or all by a scalar."""
    shape = (*grad_output.shape, *[1] * (gradient.ndim - grad_output.ndim))
    return gradient * grad_output.reshape(shape).to(gradient.dtype)


def _get_gradients(ctx: Any) -> Sequence[Tensor]:
    """Return the saved gradients, as functions of the saved inputs if a graph is being built."""
    call_index, *tensors = ctx.saved_tensors
    if not (torch.is_grad_enabled() or compat.has_active_transform()):
        return tuple(tensors[_INPUT_COUNT:])
    gradients: Sequence[Tensor] = _Gradients.apply(ctx.arguments, call_index, *tensors)
    return gradients


def _scale_gradients(ctx: Any, grad_output: Tensor) -> list[Tensor | None]:
    pairs = zip(_get_gradients(ctx), ctx.arguments.flags, strict=True)
    return [scale_gradient(g, grad_output) if flag else None for g, flag in pairs]


def _save_tensors(ctx: Any, arguments: _Arguments, *tensors: Tensor | None) -> None:
    ctx.arguments = arguments
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _set_up_operator(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, call_index, handle, flags = inputs
    ctx.mark_non_differentiable(*output[1:])
    arguments = _Arguments(_functions[handle], handle, flags)
    _save_tensors(ctx, arguments, call_index, *tensors, *output[1:])


def _backpropagate_operator(ctx: Any, grad_outputs: list[Tensor]) -> tuple[Any, ...]:
    return _scale_gradients(ctx, grad_outputs[0]), None, None, None


compare_pairs.register_autograd(_backpropagate_operator, setup_context=_set_up_operator)
compare_pairs.register_vmap(partial(_map_operator, compare_pairs))
multiply_hessian.register_fake(_create_fake_gradients)
multiply_hessian.register_vmap(partial(_map_operator, multiply_hessian))


class _Distances(torch.autograd.Function):
    """`compare_pairs` for `torch.func` and forward mode, which ignore its registered formula."""

    generate_vmap_rule = True

    @staticmethod
    def forward(arguments: _Arguments, call_index: Tensor | None, *inputs: Tensor) -> Any:
        return tuple(compare_pairs(list(inputs), call_index, arguments.handle, arguments.flags))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        _save_tensors(ctx, *inputs, *output[1:])

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_scale_gradients(ctx, grad_output)

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *tangents: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(_get_gradients(ctx), tangents, strict=True)
        terms = [
            (g * t).flatten(1).sum(1) for g, t in itertools.compress(pairs, ctx.arguments.flags)
        ]
        return sum(terms[1:], terms[0]).double(), *[None] * _INPUT_COUNT


class _Gradients(torch.autograd.Function):
    """Takes the inputs and their gradients, and makes the gradients a function of the inputs."""

    generate_vmap_rule = True

    @staticmethod
    def forward(_: _Arguments, __: Tensor | None, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(gradient.clone() for gradient in tensors[_INPUT_COUNT:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save_tensors(ctx, *inputs[:-_INPUT_COUNT])

    @staticmethod
    def backward(ctx: Any, *vectors: Tensor) -> tuple[Tensor | None, ...]:
        products = _HessianProduct.apply(ctx.arguments, *ctx.saved_tensors, *vectors)
        pairs = zip(products, ctx.arguments.flags, strict=True)
        return None, None, *(p if flag else None for p, flag in pairs), *[None] * _INPUT_COUNT

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *tangents: Tensor) -> Any:
        # The Hessian is symmetric.
        return _HessianProduct.apply(ctx.arguments, *ctx.saved_tensors, *tangents[:_INPUT_COUNT])


class _HessianProduct(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(arguments: _Arguments, call_index: Tensor | None, *tensors: Tensor) -> Any:
        return tuple(multiply_hessian(list(tensors), call_index, arguments.handle, arguments.flags))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise NotImplementedError(NOT_DIFFERENTIABLE_MESSAGE)

    jvp = backward
