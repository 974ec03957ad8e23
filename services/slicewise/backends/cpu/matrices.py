"""Eigendecompositions of many small matrices, eight at a time. LAPACK handles only one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cpu.jit import inline, kernel, limit_interpretation
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    broadcast,
    copy_sign,
    get_pointer,
    load,
    multiply_add,
    reduce_max,
    select_if_less,
    sqrt,
    store,
)
from slicewise.backends.cpu.threads import run_tasks

_MAX_SWEEP_COUNT = 40


@inline
def _rotate_columns(first_column: Any, second_column: Any, size: int) -> bool:
    """Orthogonalize two columns. A lane in which they are already orthogonal is unchanged."""
    a = b = inner_product = broadcast(0.0)
    for k in range(0, size, LANES):
        x, y = load(first_column, k), load(second_column, k)
        a = multiply_add(x, x, a)
        b = multiply_add(y, y, b)
        inner_product = multiply_add(x, y, inner_product)
    squared_product, threshold = inner_product * inner_product, a * b * 1e-29
    if reduce_max(squared_product - threshold) <= 0:
        return False
    norm_difference = b - a
    denominator = copy_sign(
        absolute(norm_difference) + sqrt(norm_difference * norm_difference + squared_product * 4),
        norm_difference,
    )
    tangent = select_if_less(threshold, squared_product, inner_product * 2 / denominator, 0)
    cosine = 1 / sqrt(tangent * tangent + 1)
    sine = cosine * tangent
    for k in range(0, size, LANES):
        x, y = load(first_column, k), load(second_column, k)
        store(first_column, k, multiply_add(cosine, x, 0 - sine * y))
        store(second_column, k, multiply_add(sine, x, cosine * y))
    return True


@limit_interpretation(1 << 13)
@kernel
def _run_jacobi_sweeps(matrices: Any, workspace: Any) -> None:
    matrix_count, d, stride = len(matrices), matrices.shape[1], matrices.shape[1] * LANES
    for first in range(0, matrix_count, LANES):
        for lane in range(LANES):
            matrix = matrices[min(first + lane, matrix_count - 1)]
            for r in range(d):
                for c in range(d):
                    workspace[c * stride + r * LANES + lane] = matrix[r, c]
        for _ in range(_MAX_SWEEP_COUNT):
            has_rotated = False
            # By diagonals, so that consecutive rotations are independent.
            for diagonal in range(1, d):
                for c in range(d - diagonal):
                    has_rotated |= _rotate_columns(
                        get_pointer(workspace, c * stride),
                        get_pointer(workspace, (c + diagonal) * stride),
                        stride,
                    )
            if not has_rotated:
                break
        for lane in range(min(LANES, matrix_count - first)):
            for r in range(d):
                for c in range(d):
                    matrices[first + lane, r, c] = workspace[c * stride + r * LANES + lane]


def orthogonalize_matrix_columns(factors: Tensor) -> Tensor:
    """Return C V with orthogonal columns, by one-sided Jacobi, for float64 C of norm near 1.

    The columns are the eigenvectors of CCᵀ, and their squared norms are its eigenvalues.
    """
    matrices = np.array(factors.numpy(), order="C")

    def run_task(first: int, _: int) -> None:
        workspace = torch.empty(matrices[0].size * LANES, dtype=torch.float64, device="cpu")
        _run_jacobi_sweeps(matrices[first : first + 8 * LANES], workspace.numpy())

    run_tasks(run_task, range(0, len(matrices), 8 * LANES), torch.get_num_threads())
    return torch.from_numpy(matrices)
