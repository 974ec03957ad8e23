"""Arrays that are read in blocks of rows, so that their size does not affect a process's memory."""

import io
import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib import format as npy

_BLOCK_BYTES = 4 << 20


class LazyArray:
    """An array with at least one axis. `read_rows(start, stop)` may be called repeatedly."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        read_rows: Callable[[int, int], np.ndarray],
    ) -> None:
        self.dtype, self.shape, self.read_rows = dtype, shape, read_rows

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        return self.read_rows(start, max(start, stop))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read_rows(0, len(self)), dtype)


def concatenate_lazily(read_band: Callable[[int], np.ndarray], boundaries: list[int]) -> LazyArray:
    """Join arrays along their rows. `read_band(i)` starts at row `boundaries[i]`."""
    first_band = read_band(0)
    dtype, row_shape = first_band.dtype, first_band.shape[1:]

    def read_rows(start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *row_shape), dtype)
        for index, (band_start, band_stop) in enumerate(pairwise(boundaries)):
            if (low := max(start, band_start)) < (high := min(stop, band_stop)):
                rows[low - start : high - start] = read_band(index)[
                    low - band_start : high - band_start
                ]
        return rows

    return LazyArray(dtype, (boundaries[-1], *row_shape), read_rows)


def iterate_blocks(array: LazyArray | np.ndarray) -> Iterator[np.ndarray]:
    """Yield C-contiguous blocks of rows, each of a few megabytes or of a single row."""
    if not array.ndim:
        yield np.asarray(array).reshape(1)
    elif array.nbytes:
        row_count = max(1, _BLOCK_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), row_count):
            yield np.ascontiguousarray(array[start : start + row_count])


def iterate_bytes(array: LazyArray | np.ndarray) -> Iterator[memoryview]:
    """Yield the values as little-endian bytes, in row-major order."""
    for block in iterate_blocks(array):
        block = block.astype(block.dtype.newbyteorder("<"), copy=False)
        yield block.reshape(-1).view(np.uint8).data


def build_npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Return the start of an npy file of little-endian values in row-major order."""
    header = {"descr": dtype.newbyteorder("<").str, "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def iterate_npy(array: LazyArray | np.ndarray) -> Iterator[bytes | memoryview]:
    yield build_npy_header(array.dtype, array.shape)
    yield from iterate_bytes(array)


def count_lazy_bytes(content: Any) -> int:
    """Return the total size of the lazy arrays in nested dicts and lists."""
    if isinstance(content, dict | list):
        return sum(
            map(count_lazy_bytes, content.values() if isinstance(content, dict) else content)
        )
    return content.nbytes if isinstance(content, LazyArray) else 0
