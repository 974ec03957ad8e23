"""The decorators that compile CPU kernels and the routines that they call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np

from slicewise.backends import compilation
from slicewise.backends.cpu.cache import KernelCache
from slicewise.compat import KernelDispatcher, RoutineDispatcher

_MAX_INTERPRETED_SIZE = 1 << 18  # array elements, which take about a second to interpret


@contextmanager
def _enter_routine_compilation() -> Iterator[None]:
    compilation.raise_if_cancelled()
    yield


@contextmanager
def _enter_kernel_compilation() -> Iterator[None]:
    compilation.raise_if_cancelled()
    with compilation.report_compilation():
        yield


class Kernel(KernelDispatcher):
    """A kernel that is cached on disk. Until it is compiled, small calls are interpreted."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._disk_cache = KernelCache(function)
        super().__init__(function, _enter_kernel_compilation, self._disk_cache)
        self.max_interpreted_size = _MAX_INTERPRETED_SIZE

    def is_available(self, *arguments: Any) -> bool:
        """Return whether a call with arguments of these types needs no compilation."""
        signature = self.get_signature(arguments)
        return self.is_loaded(signature) or self._disk_cache.find_file(signature) is not None

    def find_fallback(self, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
        if _count_elements(arguments) < self.max_interpreted_size and (
            compilation.should_use_fallback(partial(self.is_available, *arguments))
        ):
            from slicewise.backends.cpu.interpreter import interpret_kernel  # a circular import

            return partial(interpret_kernel, self.py_func)
        return None


def _count_elements(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_count_elements, value))
    return value.size if isinstance(value, np.ndarray) else 0


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    return cast(Function, Kernel(function))


def limit_interpretation[Function](max_size: int) -> Callable[[Function], Function]:
    """Interpret a kernel only below `max_size` array elements, for one that is slow per element."""

    def decorate(function: Function) -> Function:
        cast(Kernel, function).max_interpreted_size = max_size
        return function

    return decorate


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other compiled code calls."""
    return cast(Function, RoutineDispatcher(function, _enter_routine_compilation, inline=False))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `routine`, but always inlined: for the body of a hot loop."""
    return cast(Function, RoutineDispatcher(function, _enter_routine_compilation, inline=True))
