"""Solves one pair, or any problem with gradients or a slice table, a few panels at a time."""

import math

import numpy as np
import torch

from slicewise.backends.cpu.base_solver import BATCH_BYTES, BaseSolver
from slicewise.backends.cpu.gradients import GradientAccumulator
from slicewise.backends.cpu.pairwise import (
    EMPTY_3D,
    CostOutputs,
    Tile,
    allocate_scratch,
    compare_slices,
)
from slicewise.backends.cpu.simd import LANES
from slicewise.backends.cpu.slice_sorter import WORKSPACE_BYTES
from slicewise.backends.cpu.slices import MomentOutputs, SortedPanels
from slicewise.backends.cpu.threads import run_tasks, split_range
from slicewise.backends.interface import SliceTable, Solution, compute_power_mean

_GRADIENT_BYTES = 4 << 20  # of coordinate gradients at once, so that they stay in the cache
_EAGER_CACHE_BYTES = 16 << 20
_CACHE_BYTES = 1 << 20  # of sorted panels in one task
_NONLINEAR_TASK_BYTES = 4 << 20  # the same with a nonlinear projection, which has more overhead
# The minimum work for a thread. On a busy core, as after a NumPy product, one starts 4 ms late.
_MIN_THREAD_SECONDS = 6e-4


class PanelSolver(BaseSolver):
    """Each task sorts a few panels of every measure, and compares them."""

    def _plan_tasks(self) -> tuple[int, int, int]:
        """Return the thread count, the panels in a task, and the panels in a batch."""
        sorters = self._get_sorters()
        pair_count = math.prod(self.problem.shape)
        seconds = sum(sorter.panel_seconds for sorter in sorters) + pair_count * self.pair_seconds
        if seconds * self.panel_count < _MIN_THREAD_SECONDS / 2:  # too small to split
            return 1, self.panel_count, self.panel_count
        row_bytes = LANES * np.dtype(self.dtype).itemsize
        gradient_bytes = sum(
            sorter.row_count * (row_bytes * self.needs_grad[2 * i] + 8 * self.needs_grad[2 * i + 1])
            for i, sorter in enumerate(sorters)
        )
        panel_bytes = sum(sorter.panel_bytes for sorter in sorters) + gradient_bytes
        max_panels = WORKSPACE_BYTES // panel_bytes
        useful_threads = seconds * self.panel_count / _MIN_THREAD_SECONDS
        thread_count = max(1, min(torch.get_num_threads(), max_panels, int(useful_threads)))
        # A task of several panels amortizes its overhead, and reads the points only once.
        preferred_size = max(_CACHE_BYTES // panel_bytes, self.x.panels_per_pass)
        panels_per_thread = -(-self.panel_count // thread_count)
        task_size = max(1, min(preferred_size, panels_per_thread, max_panels // thread_count))
        # torch's rounding depends on a block's shape, so the thread count must not affect it.
        if self.problem.projection:
            task_count = min(4, math.ceil(useful_threads / 3))
            max_size = _NONLINEAR_TASK_BYTES // panel_bytes
            task_size = max(1, min(max_size, -(-self.panel_count // task_count)))
        if not gradient_bytes:
            return thread_count, task_size, self.panel_count
        round_size = thread_count * task_size  # one task for each thread
        round_count = max(1, _GRADIENT_BYTES // (round_size * gradient_bytes))
        return thread_count, task_size, round_size * round_count

    def _split_batch(self, batch: range, max_size: int, thread_count: int) -> list[range]:
        """Give each thread equal work, unless a nonlinear projection needs fixed blocks."""
        if self.problem.projection or len(batch) <= max_size:
            return split_range(batch.stop, max_size, batch.start)
        count = min(len(batch), -(-len(batch) // (max_size * thread_count)) * thread_count)
        return [
            batch[i * len(batch) // count : (i + 1) * len(batch) // count] for i in range(count)
        ]

    def _find_cached_panels(self, cache_key: tuple[bool, int]) -> tuple[SortedPanels | None, bool]:
        """Return the array of all of y's panels if they are to be cached, and whether it is filled.

        Many panels are cached from the second request on, because they evict the CPU's cache.
        """
        byte_count = self.y.panel_bytes * self.panel_count
        if self.sort_cache is None or byte_count > BATCH_BYTES:
            return None, False
        cache = self.sort_cache.sorted_panels
        if panels := cache.get(cache_key):
            return panels, True
        if cache_key not in cache and byte_count > _EAGER_CACHE_BYTES:
            cache[cache_key] = None
            return None, False
        return self.y.allocate_panels(self.panel_count), False

    def solve(self) -> Solution:
        y, problem, sorters = self.y, self.problem, self._get_sorters()
        thread_count, task_size, batch_size = self._plan_tasks()
        padded_count = self.panel_count * LANES
        row_count, column_count = problem.shape
        table = np.zeros((row_count * problem.with_distances, column_count, padded_count))
        moment_tables = [
            np.zeros((2, sorter.measure_count if problem.with_slice_table else 0, padded_count))
            for sorter in sorters
        ]
        request = problem.gradient_request
        gradient_scales = np.stack([request.units, request.factors], -1) if request else EMPTY_3D
        if self.is_symmetric and request:
            gradient_scales[..., 1] += request.factors.T
        accumulators = [
            GradientAccumulator(
                sorter,
                self.needs_grad[2 * input_index : 2 * input_index + 2],
                min(batch_size, self.panel_count),
            )
            for input_index, sorter in enumerate(sorters if request else ())
        ]
        workspaces: dict[int, list[SortedPanels]] = {}
        cache_key = (self.is_weighted, task_size if problem.projection else 0)
        cached_panels, is_cache_filled = self._find_cached_panels(cache_key)
        sorters = sorters[:1] if cached_panels else sorters

        def process_panels(panels: range, thread_index: int, side_thread_count: int = 1) -> None:
            if thread_index not in workspaces:
                workspaces[thread_index] = [sorter.allocate_panels(task_size) for sorter in sorters]
            directions, workspace = self._get_directions(panels), workspaces[thread_index]

            def sort_side(side: int, _: int) -> None:
                measure_indices = range(sorters[side].measure_count)
                moments = MomentOutputs(moment_tables[side], panels.start * LANES)
                sorters[side].fill_panels(workspace[side], directions, measure_indices, 0, moments)

            run_tasks(sort_side, range(len(sorters)), side_thread_count)
            y_panels = (
                workspace[-1] if cached_panels is None else cached_panels.select_panels(panels)
            )
            if cached_panels and not is_cache_filled:
                y.fill_panels(y_panels, directions, range(y.measure_count))
            tile = Tile(
                0, row_count, 0, column_count, self.is_symmetric, len(directions), problem.is_paired
            )
            costs = CostOutputs(EMPTY_3D, table, panels.start * LANES)
            first = panels.start % batch_size
            gradients = [
                accumulator.clear_outputs(first, first + len(panels))
                for accumulator in accumulators
            ]
            gradients = gradients or [self.no_gradient]
            compare_slices(
                workspace[0],
                y_panels,
                tile,
                self.is_weighted,
                problem.circular,
                problem.p,
                costs,
                gradient_scales,
                gradients[0],
                gradients[-1],
                allocate_scratch(workspace[0], y_panels, problem.circular),
            )

        may_split_sides = not problem.projection and y.panel_seconds > _MIN_THREAD_SECONDS
        for batch in split_range(self.panel_count, batch_size):
            # A long last panel that would run alone sorts x and y on a thread each.
            splits_sides = may_split_sides and len(batch) % thread_count == 1
            tasks = self._split_batch(
                batch[:-1] if splits_sides else batch, task_size, thread_count
            )
            run_tasks(process_panels, tasks, thread_count, self._scale_progress(batch))
            if splits_sides:
                process_panels(batch[-1:], 0, len(sorters))
            for accumulator in accumulators:
                accumulator.accumulate_batch(self._get_directions(batch))
        if self.sort_cache and cached_panels:
            self.sort_cache.sorted_panels[cache_key] = cached_panels

        gradients = tuple(
            None if gradient is None else gradient.contiguous()
            for accumulator in accumulators
            for gradient in accumulator.gradients
        )
        if not problem.with_distances:
            return Solution(None, None, gradients)
        direction_count = len(self.directions)
        table = table[..., :direction_count]
        if self.is_symmetric:
            table = table + table.transpose(1, 0, 2)
        x_moments, y_moments = (moment_tables[i][..., :direction_count] for i in (0, -1))
        slices = SliceTable(table, x_moments[0], y_moments[0], x_moments[1], y_moments[1])
        return Solution(compute_power_mean(table, problem.p), slices, gradients)
