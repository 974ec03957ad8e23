"""Squared distances from one vector to many, whose entries are mostly quantized to bytes."""

from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import kernel
from slicewise.backends.cpu.simd import (
    LANES,
    broadcast,
    convert,
    get_pointer,
    load,
    multiply_add,
    reduce_sum,
)


@kernel
def fill_quantized_distances(query: Any, heads: Any, codes: Any, scales: Any, out: Any) -> None:
    """Write the squared distance from `query` to each vector into `out`.

    Vector m is `heads[m]` followed by `codes[m] * scales[m, :, None]`. The length of a row is a
    multiple of LANES.
    """
    width = query.shape[1]
    head_size = heads.shape[1] * query.shape[1]
    zero = broadcast(np.float32(0))
    for m in range(len(out)):
        sums, head = zero, get_pointer(heads, m * head_size)
        for k in range(0, head_size, LANES):
            difference = load(query, k) - load(head, k)
            sums = multiply_add(difference, difference, sums)
        for row in range(codes.shape[1]):
            # Each row has a separate sum, so that it does not depend on the previous row.
            row_sums = zero
            scale = -scales[m, row]
            query_row = get_pointer(query, head_size + row * width)
            code_row = get_pointer(codes, (m * codes.shape[1] + row) * width)
            for k in range(0, width, LANES):
                difference = multiply_add(
                    convert(load(code_row, k), query_row), scale, load(query_row, k)
                )
                row_sums = multiply_add(difference, difference, row_sums)
            sums = sums + row_sums
        out[m] = reduce_sum(sums)
