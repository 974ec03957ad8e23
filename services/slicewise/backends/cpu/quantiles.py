"""Each slice's quantile function, averaged over blocks of equal mass."""

from typing import Any

import numpy as np
import torch

from slicewise.backends.cpu.jit import kernel
from slicewise.backends.cpu.simd import LANES, get_pointer
from slicewise.backends.cpu.slice_sorter import create_sorter
from slicewise.backends.cpu.slices import SortedPanels
from slicewise.backends.cpu.threads import run_tasks
from slicewise.backends.interface import Problem


@kernel
def _fill_block_means(
    slices: SortedPanels, is_circular: bool, first_direction: int, out: Any
) -> None:
    width, block_count = slices.width, out.shape[2]
    for measure in range(len(out)):
        start = slices.starts[measure]
        end = (slices.starts[measure + 1] - start) * width
        for lane in range(min(width, out.shape[1] - first_direction)):
            start_offset = (start + measure) * width + lane
            values = get_pointer(slices.values, start_offset)
            cdf = get_pointer(slices.cdf, start_offset)
            origin = level = 0.0
            if is_circular:
                # The optimal shift from the uniform distribution is 1/2 minus the slice's mean.
                for i in range(0, end, width):
                    origin -= (cdf[i] - level) * values[i]
                    level = cdf[i]
                origin += 0.5
            i, turns, level = 0, np.floor(origin), origin
            while cdf[i] + turns <= origin:
                i += width
            for block in range(block_count):
                stop, area = origin + (block + 1) / block_count, 0.0
                while cdf[i] + turns < stop:
                    area += (cdf[i] + turns - level) * (values[i] + turns)
                    level, i = cdf[i] + turns, i + width
                    if i == end:
                        i, turns = 0, turns + 1
                mean = (area + (stop - level) * (values[i] + turns)) * block_count
                level = stop
                offset = (
                    -(block + 0.5) / block_count
                    if is_circular
                    else slices.projected_centers[0, measure, lane]
                )
                out[measure, first_direction + lane, block] = mean + offset


def compute_block_means(problem: Problem, block_count: int) -> np.ndarray:
    """Return the block means of `problem.x`, with shape (M, L, block_count).

    On the circle they are the displacements of the optimal map from the uniform distribution.
    """
    dimension = problem.x.points.shape[1]
    sorter = create_sorter(
        problem, problem.x, origin=np.zeros(dimension), with_cdf=True, share_support=True
    )
    out = np.empty((sorter.measure_count, len(problem.directions), block_count))

    def process_panel(first_direction: int, _: int) -> None:
        slices = sorter.allocate_panels(1)
        sorter.fill_panels(
            slices,
            problem.host_directions[first_direction : first_direction + LANES],
            range(sorter.measure_count),
        )
        _fill_block_means(slices, problem.circular, first_direction, out)

    panel_starts = range(0, len(problem.directions), LANES)
    run_tasks(
        process_panel,
        panel_starts,
        sorter.limit_thread_count(torch.get_num_threads()),
        problem.progress,
    )
    return out
