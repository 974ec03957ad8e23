"""Solves many pairs without gradients: it sorts a batch of panels, then distributes the pairs."""

import math
from functools import partial

import numpy as np
import torch

from slicewise.backends.cpu.base_solver import BATCH_BYTES, BaseSolver
from slicewise.backends.cpu.gram import GramBatch, is_gram_applicable, split_gram_tiles
from slicewise.backends.cpu.pairwise import (
    EMPTY_3D,
    CostOutputs,
    Tile,
    allocate_scratch,
    compare_slices,
)
from slicewise.backends.cpu.simd import LANES
from slicewise.backends.cpu.slice_sorter import SliceSorter
from slicewise.backends.cpu.slices import SortedPanels
from slicewise.backends.cpu.threads import run_tasks, split_range
from slicewise.backends.interface import Problem, Solution

_TASK_SECONDS = 3e-3
# A matrix product's batch stays in the cache if it can, but each batch also costs a pass over the
# pairs, which needs enough features to amortize it.
_CACHED_BATCH_BYTES, _MIN_FEATURE_COUNT = 16 << 20, 4096


class TileSolver(BaseSolver):
    shares_support = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._uses_gram = is_gram_applicable(problem, self.x, self.y)
        self._batch_size = self._choose_batch_size()
        self._panels = [sorter.allocate_panels(self._batch_size) for sorter in self._get_sorters()]
        self._totals = np.zeros((self.x.measure_count, self.y.measure_count, 2))

    def _choose_batch_size(self) -> int:
        panel_bytes = sum(sorter.panel_bytes for sorter in self._get_sorters())
        size = min(self.panel_count, BATCH_BYTES // panel_bytes)
        if self._uses_gram:
            min_size = -(-_MIN_FEATURE_COUNT // (int(self.x.starts[1]) * LANES))
            size = min(size, max(min_size, _CACHED_BATCH_BYTES // panel_bytes & -2))
        return max(1, size)

    def solve(self) -> Solution:
        thread_count = torch.get_num_threads()
        tiles = self._split_pairs()
        for batch in split_range(self.panel_count, self._batch_size):
            self._sort_batch(batch)
            direction_count = len(self._get_directions(batch))
            gram = GramBatch(self._panels, direction_count) if self._uses_gram else None
            run_tasks(
                partial(self._compare_tile, gram),
                [tile._replace(direction_count=direction_count) for tile in tiles],
                thread_count,
                self._scale_progress(batch),
            )
        distances = np.empty(self._totals.shape[:2])
        run_tasks(partial(self._fill_distances, distances), tiles, thread_count)
        return Solution(distances, None, ())

    def _fill_distances(self, distances: np.ndarray, tile: Tile, _: int) -> None:
        rows, columns = slice(*tile[:2]), slice(*tile[2:4])
        totals = self._totals[rows, columns]
        block = (totals[..., 1] / len(self.directions)) ** (1 / self.problem.p) * totals[..., 0]
        if self.is_symmetric:
            if tile.row_start == tile.column_start:  # only the upper triangle has been summed
                square = block[:, : len(block)]
                square += square.T
            distances[columns, rows] = block.T
        distances[rows, columns] = block

    def _split_pairs(self) -> list[Tile]:
        row_count, column_count = self.x.measure_count, self.y.measure_count
        if self._uses_gram:
            return split_gram_tiles(row_count, column_count, self.is_symmetric)
        side = max(1, int(math.sqrt(_TASK_SECONDS / (self.pair_seconds * self._batch_size))))
        height = min(side, row_count)
        return [
            Tile(rows.start, rows.stop, columns.start, columns.stop, self.is_symmetric, 0)
            for rows in split_range(row_count, height)
            for columns in split_range(
                column_count, side * side // height, rows.start if self.is_symmetric else 0
            )
        ]

    def _sort_batch(self, batch: range) -> None:
        def sort_measures(task: tuple[SliceSorter, SortedPanels, range, range], _: int) -> None:
            sorter, slices, measure_indices, panels = task
            directions = self._get_directions(panels)
            sorter.fill_panels(slices, directions, measure_indices, panels.start - batch.start)

        tasks = [
            (sorter, slices, measure_indices, panels)
            for sorter, slices in zip(self._get_sorters(), self._panels, strict=True)
            for panels in split_range(batch.stop, sorter.panels_per_pass, batch.start)
            for measure_indices in split_range(
                sorter.measure_count, sorter.get_measures_per_task(2 * _TASK_SECONDS / len(panels))
            )
        ]
        run_tasks(sort_measures, tasks, torch.get_num_threads(), self._scale_progress(batch[:0]))

    def _compare_tile(self, gram: GramBatch | None, tile: Tile, _: int) -> None:
        if gram:
            tile = tile._replace(mask=gram.add_costs(tile, self._totals))
            if not tile.mask.any():
                return
        compare_slices(
            self._panels[0],
            self._panels[-1],
            tile,
            self.is_weighted,
            self.problem.circular,
            self.problem.p,
            CostOutputs(self._totals, EMPTY_3D, 0),
            EMPTY_3D,
            self.no_gradient,
            self.no_gradient,
            allocate_scratch(self._panels[0], self._panels[-1], self.problem.circular),
        )
