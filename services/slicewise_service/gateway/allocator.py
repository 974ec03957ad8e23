"""Makes the allocators return the memory that a burst of large requests has freed."""

import ctypes

import pyarrow

_M_ARENA_MAX = -8  # from glibc's malloc.h
_LIBC = ctypes.CDLL(None)


def configure_allocators() -> None:
    """Use one heap. Otherwise each thread, and Arrow, retains the peak of its own."""
    pyarrow.set_memory_pool(pyarrow.system_memory_pool())
    if hasattr(_LIBC, "malloc_trim"):  # only glibc
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
