"""New directions for each training step, in one launch: a random rotation of a fixed set.

An orthogonal map preserves the set's distribution and its orthonormal frames, whereas a new QR
factorization at each step would take milliseconds.
In high dimensions, sign flips and a cyclic shift give enough distinct maps. In low dimensions,
reflections make the map nearly uniform.
"""

import torch
from torch import Tensor

from slicewise.backends.cuda.triton_kernels import rotation as rotation_kernels

_BLOCK_ROWS, _BLOCK_COLUMNS = 16, 64
_REFLECTIONS = 8


def rotate_directions(directions: Tensor, width: int, key: int, call_count: Tensor) -> Tensor:
    """Apply one map to each run of `width` entries. It is seeded by `key` + `call_count`."""
    output, row_count = torch.empty_like(directions), directions.numel() // width
    rotation_kernels.rotate_rows(
        -(-row_count // _BLOCK_ROWS) * -(-width // _BLOCK_COLUMNS),
        *(directions, output, call_count, key, row_count, width),
        *(_REFLECTIONS * (width <= _BLOCK_COLUMNS), _BLOCK_ROWS, _BLOCK_COLUMNS),
    )
    return output
