"""Reads npy, npz and safetensors files from untrusted bytes."""

import io
import math
import mmap
import zipfile

import numpy as np
import safetensors.torch
import torch
from numpy.lib import format as npy

from slicewise import InputError
from slicewise_service.readers.columns import as_column, build_array_dataset, build_from_columns
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.number_parsing import DecimalMark

NPY_MAGIC = npy.MAGIC_PREFIX
_MAX_HEADER_BYTES = 1 << 16  # NumPy refuses a header of more than 10,000


def read_npy(data: bytes, decimal: DecimalMark | None) -> Dataset:
    array = parse_npy(data, "body", "fiubV")
    if array.dtype.names is None:
        return build_array_dataset(array)
    return _build_from_arrays({name: array[name] for name in array.dtype.names}, decimal)


def read_npz(archive: zipfile.ZipFile, decimal: DecimalMark | None) -> Dataset:
    members = {member.removesuffix(".npy"): member for member in archive.namelist()}
    arrays = {
        name: parse_npy(archive.read(member), f"body's {name[:64]!r}", "fiubUSM")
        for name, member in members.items()
    }
    return _build_from_arrays(arrays, decimal)


def is_safetensors(data: bytes) -> bool:
    return data[4:9] == b"\0\0\0\0{"


def read_safetensors(data: bytes) -> Dataset:
    return build_from_tensors(safetensors.torch.load(data))


def build_from_tensors(tensors: dict[str, torch.Tensor]) -> Dataset:
    arrays = {}
    for name, tensor in sorted(tensors.items()):
        if tensor.is_complex():
            raise InputError("body", f"has complex values in {name[:64]!r}; expected real numbers")
        # NumPy has no bfloat16.
        use_float32 = tensor.is_floating_point() and tensor.dtype != torch.float64
        arrays[name] = (tensor.float() if use_float32 else tensor).numpy()
    return _build_from_arrays(arrays, None)


def parse_npy(data: bytes | mmap.mmap, field_name: str, dtype_kinds: str) -> np.ndarray:
    """Return a view of `data`, after validating the header. `dtype_kinds` lists the valid kinds."""
    stream = io.BytesIO(data[:_MAX_HEADER_BYTES])
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(stream)
    if dtype.kind not in dtype_kinds or not dtype.itemsize:
        raise InputError(field_name, f"has dtype {dtype.name}; expected real numbers")
    if min(shape, default=1) < 1 or len(shape) > 8:
        raise InputError(field_name, f"has shape {shape}; expected at most 8 axes, none empty")
    # np.load would allocate the size that the header declares, without checking it.
    expected_bytes, actual_bytes = math.prod(shape) * dtype.itemsize, len(data) - stream.tell()
    if expected_bytes != actual_bytes:
        reason = f"has {actual_bytes} bytes of data, but shape {shape} requires {expected_bytes}"
        raise InputError(field_name, f"{reason}; the file is truncated, or its header is wrong")
    values = np.frombuffer(data, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if is_fortran_order else "C")


def _build_from_arrays(arrays: dict[str, np.ndarray], decimal: DecimalMark | None) -> Dataset:
    return build_from_columns({name: as_column(array) for name, array in arrays.items()}, decimal)
