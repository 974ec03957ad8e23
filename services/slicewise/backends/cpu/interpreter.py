"""Runs a kernel's own source as Python, so that a small call need not wait for its compilation.

A vector is a NumPy array of `LANES` entries, and scalars are NumPy's, which give infinities and
NaNs where Python's would raise. Projecting and sorting are each replaced by one NumPy call. Results
equal the compiled kernel's up to rounding and the order of ties.
"""

import math
import sys
from collections.abc import Callable
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from slicewise.backends.compilation import charge_fallback_budget
from slicewise.backends.cpu import projection, simd, sorting
from slicewise.backends.cpu.simd import LANES
from slicewise.compat import Dispatcher


class _Pointer:
    """An offset into a flat array. A negative index reads before the offset, as in C."""

    __slots__ = ("array", "offset")

    def __init__(self, array: np.ndarray, offset: int) -> None:
        self.array, self.offset = array, offset

    def __getitem__(self, index: int) -> Any:
        return self.array[self.offset + index]

    def __setitem__(self, index: int, value: Any) -> None:
        self.array[self.offset + index] = value


type _Memory = _Pointer | np.ndarray


def _offset_pointer(memory: _Memory, offset: int) -> _Pointer:
    if isinstance(memory, _Pointer):
        return _Pointer(memory.array, memory.offset + int(offset))
    return _Pointer(memory.reshape(-1, copy=False), int(offset))


def _view_entries(memory: _Memory, offset: int, count: int) -> np.ndarray:
    if isinstance(memory, _Pointer):
        start = memory.offset + offset
        return memory.array[start : start + count]
    return memory.reshape(-1, copy=False)[offset : offset + count]


def _view_panel(memory: _Memory, row_count: int, offset: int = 0) -> np.ndarray:
    return _view_entries(memory, offset, row_count * LANES).reshape(row_count, LANES)


def _get_dtype(template: Any) -> np.dtype:
    """Return the element type of a pointer, an array or a NumPy scalar type."""
    template = template.array if isinstance(template, _Pointer) else template
    return np.result_type(template)


def _store_vector(memory: _Memory, offset: int, vector: Any) -> None:
    _view_entries(memory, offset, LANES)[:] = vector


def _reinterpret_bits(value: _Memory, template: Any) -> _Memory:
    dtype = _get_dtype(template)
    if isinstance(value, np.ndarray):
        return value.view(dtype)
    return _Pointer(value.array.view(dtype), value.offset * value.array.itemsize // dtype.itemsize)


def _transpose_block(
    source: _Pointer, source_stride: int, _: int, target: _Pointer, target_stride: int, __: int
) -> None:
    """Only the sort rotates the vectors, and it is replaced as a whole."""
    rows = [_view_entries(source, k * source_stride, LANES) for k in range(LANES)]
    for k, column in enumerate(np.transpose(rows)):
        _store_vector(target, k * target_stride, column)


def _project_points(
    points: _Pointer,
    n: int,
    d: int,
    center: _Pointer,
    directions: _Pointer,
    panel_count: int,
    out: _Pointer,
    stride: int,
) -> None:
    centered = _view_entries(points, 0, n * d).reshape(n, d) - _view_entries(center, 0, d)
    for panel in range(panel_count):
        # Unlike a BLAS product, einsum rounds equal points equally in every row.
        products = np.einsum("nd,dl->nl", centered, _view_panel(directions, d, panel * d * LANES))
        _view_panel(out, n, panel * stride)[:] = products


def _sort_with_order(values: _Pointer, order: _Pointer, n: int, _scratch: _Pointer) -> None:
    _view_panel(order, n)[:] = _view_panel(values, n).argsort(0, kind="stable")
    _view_panel(values, n).sort(0)


_NUMPY_MATH = SimpleNamespace(
    **vars(math) | {name: getattr(np, name) for name in ("exp", "log", "log1p", "sqrt")}
)
_REPLACEMENTS: list[tuple[Any, Any]] = [
    (simd.get_pointer, _offset_pointer),
    (simd.load, lambda memory, offset: _view_entries(memory, offset, LANES).copy()),
    (simd.store, _store_vector),
    (
        simd.allocate_on_stack,
        lambda template, size: _Pointer(np.zeros(size, _get_dtype(template)), 0),
    ),
    (simd.is_float32, lambda memory: _get_dtype(memory).itemsize == 4),
    (simd.broadcast, lambda scalar: np.array([scalar] * LANES)),
    (simd.extract_lane, lambda vector, index: vector[index]),
    (simd.convert, lambda vector, template: vector.astype(_get_dtype(template))),
    (simd.reinterpret, _reinterpret_bits),
    (simd.transpose_block, _transpose_block),
    (simd.prefetch, lambda _memory, _offset: None),
    (
        simd.as_sort_keys,
        lambda values: (
            _reinterpret_bits(values, np.int32) if _get_dtype(values).itemsize == 4 else values
        ),
    ),
    (simd.is_any_less, lambda a, b: (a < b).any()),
    (simd.absolute, np.abs),
    (simd.sqrt, np.sqrt),
    (simd.copy_sign, np.copysign),
    (simd.multiply_add, lambda a, b, c: a * b + c),
    (simd.minimum, lambda a, b: np.where(a < b, a, b)),
    (simd.maximum, lambda a, b: np.where(b < a, a, b)),
    (simd.select_if_less, lambda a, b, c, d: np.where(a < b, c, d)),
    (projection.project_points, _project_points),
    (sorting.sort_values, lambda values, n, _scratch: _view_panel(values, n).sort(0)),
    (sorting.sort_with_order, _sort_with_order),
    (math, _NUMPY_MATH),
]
_REPLACEMENT_BY_ID = {id(original): replacement for original, replacement in _REPLACEMENTS}


def _bind_function(function: Any, namespace: dict[str, Any]) -> FunctionType:
    return FunctionType(function.__code__, namespace, argdefs=function.__defaults__)


@cache
def _create_namespace(module_name: str) -> dict[str, Any]:
    """Return a module's globals, with interpreted counterparts of everything that is compiled."""
    namespace: dict[str, Any] = {"float": np.float64}
    for name, value in vars(sys.modules[module_name]).items():
        if id(value) in _REPLACEMENT_BY_ID:
            namespace[name] = _REPLACEMENT_BY_ID[id(value)]
        elif isinstance(value, Dispatcher):
            defining_module = value.py_func.__module__
            scope = (
                namespace if defining_module == module_name else _create_namespace(defining_module)
            )
            namespace[name] = _bind_function(value.py_func, scope)
        else:
            namespace[name] = value
    return namespace


def _convert_floats(value: Any) -> Any:
    if isinstance(value, tuple):
        items = [_convert_floats(item) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    return np.float64(value) if isinstance(value, float) else value


def interpret_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the Python source of a kernel."""
    interpreted = _bind_function(function, _create_namespace(function.__module__))
    with charge_fallback_budget(), np.errstate(all="ignore"):
        result = interpreted(*_convert_floats(arguments))
    return result.item() if isinstance(result, np.generic) else result
