"""Reads a file on disk. The arrays of an npy or safetensors file are mapped, and not loaded."""

import mmap
import os
from typing import IO, cast

import numpy as np
import safetensors
import torch

from slicewise.validation import as_numpy
from slicewise_service.readers.array_files import (
    NPY_MAGIC,
    build_from_tensors,
    is_safetensors,
    parse_npy,
)
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.dispatch import ReadOptions, read_file, translate_parser_errors
from slicewise_service.readers.size_budget import SizeBudget
from slicewise_service.storage.lazy_array import LazyArray
from slicewise_service.storage.local_files import map_file

_MAX_STREAMED_ROW_BYTES = 16 << 20


def _map_plain_npy(mapped: mmap.mmap) -> np.ndarray | None:
    """Return the array of an npy file, unless it is a scalar or has named fields."""
    if mapped[: len(NPY_MAGIC)] != NPY_MAGIC:
        return None
    with translate_parser_errors():
        array = parse_npy(mapped, "body", "fiubV")
    return array if array.ndim and array.dtype.kind != "V" else None


def is_streamable_npy(file: IO[bytes]) -> bool:
    """Whether `read_open_file` can read it lazily, in a few megabytes of memory."""
    array = _map_plain_npy(map_file(file))
    return (
        array is not None
        and array.flags.c_contiguous
        and array[:1].nbytes <= _MAX_STREAMED_ROW_BYTES
    )


def read_open_file(
    file: IO[bytes],
    options: ReadOptions,
    max_decompressed_bytes: int,
    max_memory_bytes: int,
    *,
    lazy: bool = False,
) -> Dataset:
    """As `read_file`. With `lazy`, the dataset of an npy file can only be stored."""
    if not (size := os.fstat(file.fileno()).st_size):  # a pipe cannot be mapped
        return read_file(file.read(), options, max_decompressed_bytes, max_memory_bytes)
    mapped, budget = map_file(file), SizeBudget(max_decompressed_bytes, max_memory_bytes)
    if (array := _map_plain_npy(mapped)) is not None:
        return Dataset(_convert_lazily(mapped, array) if lazy else as_numpy(array, "body"))
    if is_safetensors(mapped[:9]):
        with (
            translate_parser_errors(),
            safetensors.safe_open(f"/dev/fd/{file.fileno()}", "pt") as reader,
        ):
            tensors = {name: reader.get_tensor(name) for name in reader.keys()}  # noqa: SIM118
            copied = (
                t
                for t in tensors.values()
                if t.ndim < 2 or t.dtype not in (torch.float32, torch.float64)
            )
            budget.check_memory(
                sum((4 if t.is_floating_point() and t.ndim > 1 else 16) * t.numel() for t in copied)
            )
            return build_from_tensors(tensors)
    budget.check_memory(2 * size)
    file.seek(0)
    return read_file(file.read(), options, max_decompressed_bytes, max_memory_bytes)


def _convert_lazily(mapped: mmap.mmap, array: np.ndarray) -> np.ndarray:
    dtype = as_numpy(array.flat[:1], "body").dtype

    def read_rows(start: int, stop: int) -> np.ndarray:
        rows = np.array(array[start:stop], dtype, order="C")
        mapped.madvise(mmap.MADV_DONTNEED)  # pages that were read would count as resident
        return rows

    return cast(np.ndarray, LazyArray(dtype, array.shape, read_rows))
