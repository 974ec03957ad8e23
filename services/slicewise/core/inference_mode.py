"""Support for calling solvers that use autograd internally under `torch.inference_mode()`.

Inference mode disables autograd even inside `torch.enable_grad()`, and autograd cannot save a
tensor that was created in that mode. A solver therefore exits the mode and copies such tensors.
"""

import copy
import operator
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def exit_inference_mode[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` outside inference mode, on normal tensors, in the caller's grad mode."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        is_grad_enabled = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled):
            return function(*_copy_inference_tensors(args), **_copy_inference_tensors(kwargs))

    return call_function


def call_with_inference_tensors(function: Callable[..., Tensor], *args: Tensor) -> Tensor:
    """Call a user function whose closure or parameters may contain inference tensors."""
    try:
        return function(*args)
    except RuntimeError as error:
        if "inference tensor" not in str(error).lower():
            raise
    with _CopyingMode():  # only as a fallback, because the mode slows down every torch call
        return function(*args)


class _CopyingMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*_copy_inference_tensors(args), **_copy_inference_tensors(kwargs or {}))


def _copy_inference_tensors(value: Any) -> Any:
    """Copy the inference tensors in nested lists, tuples, dicts and dataclasses.

    A container without inference tensors is returned unchanged.
    """
    if isinstance(value, Tensor):
        return value.clone() if value.is_inference() else value
    if type(value) is dict:
        originals = list(value.values())
        items = _copy_inference_tensors(originals)
        return value if items is originals else dict(zip(value, items, strict=True))
    if type(value) in (list, tuple):
        if set(map(type, value)) <= {float, int}:
            return value
        items = list(map(_copy_inference_tensors, value))
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    result = value
    if is_dataclass(value) and not isinstance(value, type):
        for field in fields(value):
            item = getattr(value, field.name, None)
            if (item_copy := _copy_inference_tensors(item)) is not item:
                result = copy.copy(result)
                object.__setattr__(result, field.name, item_copy)
    return result
