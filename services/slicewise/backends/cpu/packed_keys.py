"""Finds a panel's permutation, approximately, by sorting keys that have the row in their low bits.

Carrying the rows through the network beside the values would triple its cost.
"""

from typing import Any

import numpy as np

from slicewise.backends.cpu.bitonic_sort import MAX_KEY, sort_rows
from slicewise.backends.cpu.jit import inline
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    broadcast,
    convert,
    copy_sign,
    load,
    maximum,
    minimum,
    reinterpret,
    store,
)

_FLOAT32_ONE_BITS = int(np.float32(1).view(np.int32))


@inline
def _approximate_log2(absolute_value: Any) -> Any:
    """Approximate log2(1 + absolute_value) * 2**23 from the bits of a float32."""
    return convert(reinterpret(absolute_value + 1, np.int32) - _FLOAT32_ONE_BITS, np.float32)


@inline
def _pack_keys(values: Any, keys: Any, n: int, index_bits: int) -> None:
    """Write keys that have a coarse, monotone code of the value above the row index.

    The code is linear near 0 and logarithmic far from it, so that heavy tails do not compress most
    values into a few codes.
    """
    absolute_sum = absolute_max = broadcast(np.float32(1e-30))
    for row in range(0, n * LANES, LANES):
        absolute_value = absolute(convert(load(values, row), np.float32))
        absolute_sum = absolute_sum + absolute_value
        absolute_max = maximum(absolute_max, absolute_value)
    scale = n / absolute_sum
    max_code = (1 << (31 - index_bits)) - 2
    code_scale = max_code / _approximate_log2(absolute_max * scale)
    for row in range(n):
        value = convert(load(values, row * LANES), np.float32)
        # minimum() also turns the NaN of an overflow into a valid, if useless, code.
        code = copy_sign(
            minimum(_approximate_log2(absolute(value) * scale) * code_scale, max_code), value
        )
        store(keys, row * LANES, (convert(code * 0.999, np.int32) << index_bits) | row)
    store(keys, n * LANES, MAX_KEY)


@inline
def sort_by_packed_keys(values: Any, order: Any, n: int, scratch: Any) -> None:
    """Permute `values`, and fill `order`. Only values with the same code can be out of order."""
    index_bits = 4
    while 1 << index_bits < n:
        index_bits += 1
    _pack_keys(values, order, n, index_bits)
    sort_rows(order, None, 0, n, n)
    for row in range(0, n * LANES, LANES):
        store(scratch, row, load(values, row))
        store(order, row, load(order, row) & ((1 << index_bits) - 1))
    for row in range(0, n * LANES, LANES):
        for lane in range(LANES):
            values[row + lane] = scratch[np.int64(order[row + lane]) * LANES + lane]
