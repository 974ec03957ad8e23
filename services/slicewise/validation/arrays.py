"""Conversion of user input to tensors of finite floating-point numbers."""

import contextlib
import math
import numbers
import reprlib
import sys
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.masked import MaskedTensor

from slicewise.backends.deferred_checks import defer_check
from slicewise.core.errors import InputError
from slicewise.core.measures import MAX_FLOAT32_MAGNITUDE

Array = Tensor | ArrayLike

#: Sums of products of such values stay finite in any dimension that fits in memory.
MAX_MAGNITUDE = {torch.float32: MAX_FLOAT32_MAGNITUDE, torch.float64: 1e302}
_MAX_QUARTIC_MAGNITUDE = 1e60  # for algorithms that take fourth powers
_MAX_NESTING_DEPTH = 8
_FLOAT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


def as_tensor(value: Array, field: str) -> Tensor:
    """Convert to float32 or float64. Lists and integers become float64, and half floats float32."""
    if not isinstance(value, Tensor):
        return torch.from_numpy(as_numpy(value, field))
    if type(value) is not Tensor and isinstance(value, MaskedTensor):
        check_unmasked(value, field)
        return as_tensor(value.get_data(), field)
    if value.is_complex() or value.is_nested:
        kind = "a nested tensor" if value.is_nested else value.dtype
        raise InputError(field, f"must be a rectangular tensor of real numbers, got {kind}")
    if value.layout != torch.strided:
        return as_tensor(value.to_dense(), field)
    if value.dtype in MAX_MAGNITUDE:
        return value
    return value.float() if value.is_floating_point() else value.double()


def check_unmasked(value: Any, field: str, depth: int = 0) -> None:
    """Reject masked entries. Conversion to an array drops the mask, and keeps the fill values."""
    if isinstance(value, list | tuple) and depth < _MAX_NESTING_DEPTH:
        if not set(map(type, value)) <= {float, int, str}:
            for index, item in enumerate(value):
                check_unmasked(item, f"{field}[{index}]", depth + 1)
    elif (isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)) or (
        isinstance(value, MaskedTensor) and not value.get_mask().all()
    ):
        raise InputError(field, "has masked entries; drop or fill them")


def as_numpy(value: Any, field: str) -> np.ndarray:
    """Convert to a C-contiguous array, with the same types as `as_tensor`."""
    if type(value) is np.ndarray and value.dtype in _FLOAT_DTYPES and value.flags.carray:
        return value
    if isinstance(value, list | tuple) and (converted := convert_number_lists(value)) is not None:
        return converted
    check_unmasked(value, field)
    if hasattr(type(value), "toarray"):  # a SciPy sparse matrix
        value = value.toarray()
    if isinstance(value, list | tuple):
        # This must come first: given a string, NumPy makes every entry as wide as the longest one.
        _validate_nested_lists(value, field)
    try:
        array = np.asarray(value)
    except ValueError:
        _validate_nested_lists(value, field)
        raise InputError(field, "must be a rectangular array of numbers") from None
    if array.dtype.kind not in "fiub":
        check_unmasked(entries := array.tolist(), field)
        _validate_nested_lists(entries, field)
    if array.dtype.kind not in "fiubO":
        raise InputError(field, f"has dtype {array.dtype.name}; expected real numbers")
    use_float32 = array.dtype.kind == "f" and array.itemsize <= 4
    # torch requires writable memory, although the library never writes to its input.
    copy = None if array.flags.behaved else True
    return np.array(array, np.float32 if use_float32 else np.float64, copy=copy, order="C")


def convert_number_lists(items: Sequence[Any]) -> np.ndarray | None:
    """A fast path for rectangular lists of numbers, which NumPy reads faster once flattened."""
    shape = [len(items)]
    while (item_types := set(map(type, items))) == {list}:
        if len(lengths := set(map(len, items))) > 1 or len(shape) >= _MAX_NESTING_DEPTH:
            return None
        shape, items = [*shape, *lengths], list(chain.from_iterable(items))
    with contextlib.suppress(OverflowError):
        if item_types <= {float, int}:
            return np.fromiter(items, np.float64, len(items)).reshape(shape)
    return None


def _validate_nested_lists(value: Any, field: str, depth: int = 0) -> tuple[int, ...]:
    """Return the shape of nested lists, or raise for the first non-numeric or ragged entry."""
    if isinstance(value, np.ndarray | Tensor):
        return tuple(value.shape)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise InputError(field, "is too large for float64; rescale the data")
    if isinstance(value, numbers.Real | np.bool_ | Decimal):
        return ()
    if not isinstance(value, list | tuple):
        description = "missing (null)" if value is None else reprlib.repr(value)
        raise InputError(field, f"is {description}; it must be a number")
    if depth >= _MAX_NESTING_DEPTH:
        raise InputError(field, f"is nested too deeply; the limit is {_MAX_NESTING_DEPTH} levels")
    first_shape: tuple[int, ...] = ()
    for index, item in enumerate(value):
        shape = _validate_nested_lists(item, f"{field}[{index}]", depth + 1)
        first_shape = first_shape if index else shape
        if shape != first_shape:
            raise InputError(
                f"{field}[{index}]",
                f"{_describe_shape(shape)} but the first entry {_describe_shape(first_shape)}; "
                "ragged arrays are not supported, so all rows must have the same length",
            )
    return (len(value), *first_shape)


def _describe_shape(shape: tuple[int, ...]) -> str:
    if len(shape) == 1:
        return f"has length {shape[0]}"
    return f"has shape {shape}" if shape else "is a number"


def check_finite(tensor: Tensor, field: str, precision: torch.dtype | None = None) -> None:
    """Reject NaN, infinities, and values that would overflow in `precision`."""
    limit = min(MAX_MAGNITUDE[tensor.dtype], MAX_MAGNITUDE[precision or tensor.dtype])
    if tensor.numel() and defer_check(
        tensor, partial(_compute_max_magnitude, tensor), limit, finite=True
    ):
        return
    # On the CPU, a torch reduction would leave its threads spinning on the kernels' cores.
    values = tensor.numpy(force=True) if tensor.is_cpu else tensor.detach()
    if not tensor.numel() or (-limit <= values.min() and values.max() <= limit):
        return
    index_text, value = find_first_entry(~(tensor.detach().abs() <= limit), tensor)
    if not np.isfinite(value):
        raise InputError(field + index_text, f"is {value}; every value must be a finite number")
    hint = "rescale the data" + (", or use float64" if limit < 1e300 else "")
    message = f"is {value:.3g}, beyond the limit of ±{limit:g}; {hint}"
    raise InputError(field + index_text, message)


def _compute_max_magnitude(tensor: Tensor) -> Tensor:
    """Return the largest absolute value, or NaN if any value is NaN."""
    max_magnitude: Tensor = torch.linalg.vector_norm(tensor.detach(), math.inf)
    return max_magnitude


def as_finite_tensor(value: Array, field: str) -> Tensor:
    """Convert a parameter to a non-empty, finite, detached float64 tensor on the CPU."""
    tensor = as_tensor(value, field).detach().cpu().double()
    if not tensor.numel():
        raise InputError(field, "is empty; expected at least one number")
    check_finite(tensor, field)
    return tensor


def find_first_entry(mask: Tensor, tensor: Tensor) -> tuple[str, float]:
    """Return the index, formatted as `[3][1]`, and the value of the first entry in `mask`."""
    index = np.unravel_index(int(mask.flatten().byte().argmax()), mask.shape)
    return "".join(f"[{int(i)}]" for i in index), float(tensor.detach()[index])


def raise_on_first_invalid(is_invalid: Tensor, values: Tensor, field: str, template: str) -> None:
    """Raise an InputError for the first invalid entry, with `template.format(its value)`."""
    if not defer_check(is_invalid, is_invalid.any) and is_invalid.any():
        index_text, value = find_first_entry(is_invalid, values)
        raise InputError(field + index_text, template.format(value))


def check_magnitude(values: np.ndarray, field: str) -> None:
    """Reject data whose fourth powers would overflow or underflow."""
    magnitude = max(-values.min(), values.max())
    if magnitude > _MAX_QUARTIC_MAGNITUDE or 0 < magnitude < 1 / _MAX_QUARTIC_MAGNITUDE:
        message = f"has magnitude {magnitude:.3g}; rescale it to between 1e-60 and 1e60"
        raise InputError(field, message)
