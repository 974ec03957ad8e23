"""When a call waits for the compiler, and when it uses a fallback that needs no compilation.

A CPU kernel takes seconds to compile, which a small call cannot amortize. While a kernel is not in
the cache, small calls run on the reference backend or in `cpu/interpreter.py`. Once they have used
about as much time as a compilation takes, the kernels that they need are compiled after all.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

FALLBACK_BUDGET_SECONDS = 5.0
_NOTICE_INTERVAL_SECONDS = 2.0  # compilations that follow each other this closely share one notice

_logger = logging.getLogger("slicewise")


class CompilationCancelledError(BaseException):
    """Not an `Exception`, because numba would convert one into a typing error."""


@dataclass
class _ProcessState:
    fallback_seconds_left: float = FALLBACK_BUDGET_SECONDS
    compiling_in_background: bool = False
    last_compilation_end: float = -math.inf


_state = _ProcessState()
_compilation_required = ContextVar("compilation_required", default=False)
_cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def should_use_fallback(is_cached: Callable[[], bool]) -> bool:
    """Return whether a small call should avoid a kernel that this process has not loaded."""
    if _compilation_required.get():
        return False
    # A background compilation holds numba's lock, which loading from the cache needs too.
    return _state.compiling_in_background or (_state.fallback_seconds_left > 0 and not is_cached())


@contextmanager
def charge_fallback_budget() -> Iterator[None]:
    """Subtract the time spent in this context from the fallback budget."""
    start = time.perf_counter()
    try:
        yield
    finally:
        _state.fallback_seconds_left -= time.perf_counter() - start


def disable_fallback() -> None:
    """Make every later call in this process use the compiled kernels."""
    _state.fallback_seconds_left = 0


@contextmanager
def require_compilation() -> Iterator[None]:
    """Make the calls in this context use the compiled kernels."""
    token = _compilation_required.set(True)
    try:
        yield
    finally:
        _compilation_required.reset(token)


def is_compiling_in_background() -> bool:
    return _state.compiling_in_background


def is_cancelled() -> bool:
    event = _cancellation.get()
    return event is not None and event.is_set()


def raise_if_cancelled() -> None:
    if is_cancelled():
        raise CompilationCancelledError


@contextmanager
def report_compilation() -> Iterator[None]:
    """Log why the caller waits. Python prints a warning on stderr unless logging is configured."""
    if time.monotonic() - _state.last_compilation_end > _NOTICE_INTERVAL_SECONDS:
        _logger.warning("slicewise is compiling CPU kernels for this machine…")
    try:
        yield
    finally:
        _state.last_compilation_end = time.monotonic()


def _run_until_cancelled(function: Callable[[], None], cancellation: threading.Event) -> bool:
    """Return whether `function` finished."""
    token = _cancellation.set(cancellation)
    try:
        function()
    except CompilationCancelledError:
        return False
    finally:
        _cancellation.reset(token)
    return True


@contextmanager
def compile_in_background(warm_up: Callable[[], None]) -> Iterator[None]:
    """Load the cached kernels that `warm_up` uses, and compile any others on a thread.

    Leaving the context cancels the thread and joins it: LLVM must not run while Python exits.
    """
    cancellation = threading.Event()
    cancellation.set()  # the first pass stops at the first kernel that is not cached
    if _run_until_cancelled(warm_up, cancellation):
        yield
        return

    def compile_kernels() -> None:
        try:
            _run_until_cancelled(warm_up, cancellation)
        finally:
            _state.compiling_in_background = False

    cancellation.clear()
    _state.compiling_in_background = True
    thread = threading.Thread(target=compile_kernels, name="kernel-compiler")
    thread.start()
    try:
        yield
    finally:
        cancellation.set()
        thread.join()
