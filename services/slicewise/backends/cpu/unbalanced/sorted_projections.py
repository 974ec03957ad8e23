"""Sorted coordinates in row-major layout, with one row for each direction."""

from typing import Any, NamedTuple

import numpy as np
import torch

from slicewise.backends.cpu.jit import kernel
from slicewise.backends.cpu.simd import LANES, get_pointer
from slicewise.backends.cpu.slice_sorter import SliceSorter
from slicewise.backends.cpu.slices import SortedPanels
from slicewise.backends.cpu.threads import run_tasks
from slicewise.backends.interface import Problem
from slicewise.core.measures import Measures

_TASK_ENTRIES = 1 << 16


class SortedProjections(NamedTuple):
    """One measure's slices: `size` columns of the arrays, from column `start`."""

    values: np.ndarray  # float64, ascending, relative to an origin that all measures share
    order: np.ndarray  # each value's point index
    start: int
    size: int


def sort_projections(problem: Problem, inputs: list[Measures]) -> list[list[SortedProjections]]:
    """Project and sort each input's stacked measures. The result is indexed [input][measure]."""
    direction_count, thread_count = len(problem.directions), torch.get_num_threads()
    projections, tasks, origin = [], [], None
    for measures in inputs:
        unweighted = Measures(measures.points, None, measures.starts)
        sorter = SliceSorter(problem, unweighted, origin=origin, with_cdf=False, with_order=True)
        origin = sorter.origin
        column_count = sorter.row_count + sorter.measure_count
        thread_count = sorter.limit_thread_count(thread_count)
        shape = (-(-direction_count // sorter.width), sorter.width, column_count)
        arrays = np.empty(shape), np.empty(shape, np.int32)
        panels_per_task = max(1, _TASK_ENTRIES // (LANES * column_count))
        tasks += [
            (sorter, arrays, slice(first, first + panels_per_task))
            for first in range(0, shape[0], panels_per_task)
        ]
        values, order = (array.reshape(-1, column_count)[:direction_count] for array in arrays)
        extents = zip(measures.starts.tolist(), np.diff(measures.starts).tolist(), strict=False)
        projections.append(
            [
                SortedProjections(values, order, start + padding_count, n)
                for padding_count, (start, n) in enumerate(extents)
            ]
        )

    def process_task(
        task: tuple[SliceSorter, tuple[np.ndarray, np.ndarray], slice], _: int
    ) -> None:
        sorter, (values, order), panel_range = task
        slices = sorter.allocate_panels(len(values[panel_range]))
        directions = problem.host_directions[
            panel_range.start * sorter.width : panel_range.stop * sorter.width
        ]
        sorter.fill_panels(slices, directions, range(sorter.measure_count))
        _transpose_panels(slices, values[panel_range], order[panel_range])

    run_tasks(process_task, tasks, thread_count, problem.progress)
    return projections


@kernel
def _transpose_panels(slices: SortedPanels, values: Any, order: Any) -> None:
    width = slices.width
    for panel in range(len(values)):
        for measure in range(len(slices.starts) - 1):
            first, last = slices.starts[measure] + measure, slices.starts[measure + 1] + measure
            for lane in range(width):
                center = slices.projected_centers[panel, measure, lane]
                start = panel * slices.values.shape[1] + lane
                lane_values = get_pointer(slices.values, start)
                lane_order = get_pointer(slices.order, start)
                start = (panel * width + lane) * values.shape[2]
                for k in range(first, last):
                    get_pointer(values, start)[k] = lane_values[k * width] + center
                    get_pointer(order, start)[k] = lane_order[k * width]
