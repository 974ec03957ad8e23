"""Allocates the kernels' working arrays, from memory that earlier calls have already touched.

The C library returns large freed blocks to the system, so every call would page-fault on them
again. In a virtual machine, that takes about as long as sorting their contents.
"""

import math
from collections import deque

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # with NumPy's alignment, every other vector would span two cache lines
_MIN_POOLED_BITS, _MAX_POOLED_BITS = 15, 24  # a larger array gets huge pages from NumPy
_MAX_BYTES_PER_SIZE, _MAX_BUFFERS_PER_SIZE = 16 << 20, 8

# A deque needs no lock, which a destructor could not take safely.
_free_buffers = {
    bits: deque[memoryview](maxlen=min(_MAX_BUFFERS_PER_SIZE, max(2, _MAX_BYTES_PER_SIZE >> bits)))
    for bits in range(_MIN_POOLED_BITS, _MAX_POOLED_BITS + 1)
}


class _Lease:
    """The base of an array and of its views. It frees the buffer when the last of them is gone."""

    __slots__ = ("_buffer", "_free_list")

    def __init__(self, buffer: memoryview, free_list: deque[memoryview]) -> None:
        self._buffer, self._free_list = buffer, free_list

    def __buffer__(self, flags: int) -> memoryview:
        return self._buffer

    def __del__(self) -> None:
        self._free_list.append(self._buffer)


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialized array. Unless it is small, it is aligned to a cache line."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    bits = (byte_count - 1).bit_length()
    if bits < _MIN_POOLED_BITS:
        return np.empty(shape, dtype)
    if bits > _MAX_POOLED_BITS:
        return np.ndarray(shape, dtype, _create_buffer(byte_count))
    try:
        buffer = _free_buffers[bits].pop()
    except IndexError:
        buffer = _create_buffer(1 << bits)
    return np.ndarray(shape, dtype, _Lease(buffer, _free_buffers[bits]))


def _create_buffer(byte_count: int) -> memoryview:
    memory = np.empty(byte_count + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:byte_count].data
