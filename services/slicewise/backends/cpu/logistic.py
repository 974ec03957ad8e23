"""The log-likelihood of logistic regression and its gradient, for many weight vectors."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cpu.jit import kernel
from slicewise.backends.cpu.power import exp2, log2
from slicewise.backends.cpu.projection import project_points
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    allocate_on_stack,
    broadcast,
    get_pointer,
    load,
    minimum,
    pack_panels,
    select_if_less,
    store,
)
from slicewise.backends.cpu.threads import run_tasks

_BLOCK_ROWS = 240
_MARGIN_BUFFER_SIZE = (_BLOCK_ROWS + LANES) * LANES
_TASK_ENTRIES = 1 << 22


@kernel
def _fill_log_likelihoods(
    blocks: Any, columns: Any, n: int, weights: Any, zeros: Any, block_gradient: Any, out: Any
) -> None:
    """Use log σ(m) = min(m, 0) - log(1 + e^-|m|), with one logarithm for each block."""
    d, margins = weights.shape[1], allocate_on_stack(np.float64, _MARGIN_BUFFER_SIZE)
    for panel in range(len(weights)):
        sums = get_pointer(out, panel * (d + 1) * LANES)
        for block in range(len(blocks)):
            row_count = min(_BLOCK_ROWS, n - block * _BLOCK_ROWS)
            panel_weights = get_pointer(weights, panel * d * LANES)
            project_points(
                get_pointer(blocks, block * _BLOCK_ROWS * d),
                _BLOCK_ROWS,
                d,
                get_pointer(zeros, 0),
                panel_weights,
                1,
                margins,
                0,
            )
            product, linear_sum = broadcast(1.0), load(sums, d * LANES)
            for k in range(0, row_count * LANES, LANES):
                margin = load(margins, k)
                exponential = exp2(absolute(margin) * (-1 / math.log(2)))
                product, linear_sum = product * (exponential + 1), linear_sum + minimum(margin, 0)
                store(margins, k, select_if_less(0, margin, exponential, 1) / (exponential + 1))
            store(sums, d * LANES, linear_sum - log2(product) * math.log(2))
            block_columns = get_pointer(columns, block * _BLOCK_ROWS * d)
            project_points(
                block_columns,
                d,
                _BLOCK_ROWS,
                get_pointer(zeros, 0),
                margins,
                1,
                get_pointer(block_gradient, 0),
                0,
            )
            for k in range(0, d * LANES, LANES):
                store(sums, k, load(sums, k) + load(block_gradient, k))


class LogisticLikelihood:
    """Computes Σ log σ(⟨row, w⟩) over the rows, and its gradient, for each weight vector w."""

    def __init__(self, rows: Tensor) -> None:
        self._n, d = rows.shape
        self._blocks = np.pad(rows.numpy(), ((0, -self._n % _BLOCK_ROWS), (0, 0))).reshape(
            -1, _BLOCK_ROWS, d
        )
        self._columns = self._blocks.swapaxes(1, 2).copy()

    def __call__(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        panels, (count, d) = pack_panels(weights.numpy(force=True)), weights.shape
        out, zeros = np.zeros((len(panels), d + 1, LANES)), np.zeros(max(d, _BLOCK_ROWS) + LANES)
        panels_per_task = max(1, _TASK_ENTRIES // (self._blocks.size * LANES))

        def run_task(start: int, _: int) -> None:
            panel_range = slice(start, start + panels_per_task)
            block_gradient = np.empty((d + LANES) * LANES)
            _fill_log_likelihoods(
                self._blocks,
                self._columns,
                self._n,
                panels[panel_range],
                zeros,
                block_gradient,
                out[panel_range],
            )

        run_tasks(run_task, range(0, len(panels), panels_per_task), torch.get_num_threads())
        results = torch.from_numpy(out.swapaxes(1, 2).reshape(-1, d + 1)[:count])
        return results[:, d], results[:, :d]
