"""The fastest NumPy code that we know for equal sizes, uniform weights and p = 2.

It uses as many threads as torch, validates nothing, and gives no confidence interval.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

_THREAD_COUNT = torch.get_num_threads()
_EXECUTOR, _CONTROLLER = ThreadPoolExecutor(_THREAD_COUNT), ThreadpoolController()
_BLOCK_ENTRIES = 400_000  # coordinates in one task, which then stay in the cache


def _map_row_blocks[Result](
    function: Callable[[slice], Result], row_count: int, entries_per_row: int
) -> list[Result]:
    """`np.sort` releases the GIL, so each thread projects and sorts a block with serial BLAS."""
    size = max(1, min(_BLOCK_ENTRIES // entries_per_row, -(-row_count // _THREAD_COUNT)))
    blocks = [slice(start, start + size) for start in range(0, row_count, size)]
    with _CONTROLLER.limit(limits=1, user_api="blas"):
        return list(_EXECUTOR.map(function, blocks))


def compute_numpy_distance(x: np.ndarray, y: np.ndarray, directions: np.ndarray) -> float:
    def sum_squares(rows: slice) -> float:
        x_slices, y_slices = directions[rows] @ x.T, directions[rows] @ y.T
        x_slices.sort()
        y_slices.sort()
        differences = np.subtract(x_slices, y_slices, out=x_slices)
        return float(np.vdot(differences, differences))

    total = sum(_map_row_blocks(sum_squares, len(directions), len(x)))
    return (total / (len(x) * len(directions))) ** 0.5


def compute_numpy_distance_matrix(clouds: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Its uncentered Gram matrix loses the digits of close measures."""
    quantiles = np.empty((len(clouds), len(directions), clouds.shape[1]), clouds.dtype)

    def sort_clouds(rows: slice) -> None:
        np.matmul(directions, clouds[rows].mT, out=quantiles[rows]).sort()

    _map_row_blocks(sort_clouds, len(clouds), quantiles[0].size)
    features = quantiles.reshape(len(clouds), -1)
    products = features @ features.T
    squared_norms = products.diagonal()
    squared_distances = squared_norms[:, None] + squared_norms - 2 * products
    return np.sqrt(squared_distances.clip(0) / features.shape[1])
