"""Compilation and launch of Triton kernels."""

import inspect
import struct
from collections.abc import Callable, Collection
from typing import Any

import torch
import triton
from torch import Tensor

from slicewise.compat import is_fake_tensor


def encode_float64(value: float) -> int:
    """Return the bits of `value`, for `decode_float64`. Triton would round a float to float32."""
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


class Kernel:
    """A Triton kernel on a 1-D grid, launched as `kernel(program_count, *arguments)`.

    Arguments are contiguous tensors, integers, and then constants, whose names are in capitals.
    The first is a tensor, which sets the device. Triton compiles anew for addresses and integers
    that are multiples of 16; here it does so only for the arguments named in `specialized`.
    """

    def __init__(self, function: Callable[..., None], specialized: Collection[str] = ()) -> None:
        names = list(inspect.signature(function).parameters)
        variables = [name for name in names if not name.isupper()]
        generic = [name for name in variables if name not in specialized]
        self.function = triton.jit(
            function, do_not_specialize=generic, do_not_specialize_on_alignment=generic
        )
        self._variable_count = len(variables)
        self._specialized_indices = [names.index(name) for name in specialized]
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, program_count: int, *arguments: Any, num_warps: int = 4) -> None:
        first = arguments[0]
        if is_fake_tensor(first):
            return
        index = first.get_device()
        if index >= 0 and index != torch.cuda.current_device():
            with torch.cuda.device(index):  # Triton launches on the current device
                self(program_count, *arguments, num_warps=num_warps)
            return
        # Triton's own lookup of the compiled variant takes longer than a small kernel runs.
        key = index, num_warps, *self._get_variant(arguments)
        if compiled := self._compiled.get(key):
            compiled[program_count, 1, 1](*arguments)
        else:
            self._compiled[key] = self.function[(program_count,)](*arguments, num_warps=num_warps)

    def _get_variant(self, arguments: tuple[Any, ...]) -> list[Any]:
        variant = [
            -(2**31) <= value < 2**31 if type(value) is int else value.dtype
            for value in arguments[: self._variable_count]
        ]
        for index in self._specialized_indices:
            value = arguments[index]
            number = value.data_ptr() if isinstance(value, Tensor) else value
            variant.append(1 if number == 1 else 16 * (number % 16 == 0))
        return [*variant, *arguments[self._variable_count :]]
