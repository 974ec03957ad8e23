"""The preparation that `panel_solver` and `tile_solver` share."""

from collections.abc import Callable

import numpy as np

from slicewise.backends.cpu.pairwise import (
    GradientOutputs,
)
from slicewise.backends.cpu.simd import LANES
from slicewise.backends.cpu.slice_sorter import SliceSorter, create_sorter
from slicewise.backends.interface import Problem
from slicewise.core.measures import Measures

BATCH_BYTES = 64 << 20  # of sorted panels that are kept in memory at once


class BaseSolver:
    """Prepares the sorters of a problem's inputs."""

    #: Whether a shared support is sorted once for all of its measures.
    shares_support = False

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.directions = problem.host_directions
        self.panel_count = -(-len(self.directions) // LANES)
        self.is_symmetric = problem.y is None
        self.needs_grad = (
            problem.gradient_request.needs_grad if problem.gradient_request else (False,) * 4
        )
        inputs = (problem.x, problem.x if problem.y is None else problem.y)
        self.is_weighted = any(measures.weights is not None for measures in inputs)
        self.sort_cache = None if any(self.needs_grad[2:]) else problem.sort_cache
        if self.sort_cache is None:
            self.x = self._create_sorter(problem.x, None, any(self.needs_grad[:2]))
            self.y = (
                self.x
                if self.is_symmetric
                else self._create_sorter(inputs[1], self.x.origin, any(self.needs_grad[2:]))
            )
        else:  # y sets the origin, so that its cached panels do not depend on x
            if self.is_weighted not in self.sort_cache.sorters:
                self.sort_cache.sorters[self.is_weighted] = self._create_sorter(
                    inputs[1], None, False
                )
            self.y = self.sort_cache.sorters[self.is_weighted]
            self.x = self._create_sorter(problem.x, self.y.origin, any(self.needs_grad[:2]))
        self.dtype = self.x.dtype
        self.no_gradient = GradientOutputs(np.empty((0, 0), self.dtype), np.empty((0, 0)))

        # The time to compare one pair on one panel.
        plan_size = (
            self.x.row_count / self.x.measure_count + self.y.row_count / self.y.measure_count
        )
        has_fast_path = not (self.is_weighted or problem.gradient_request) and problem.p in (1, 2)
        entry_seconds = (1e-10 if has_fast_path else 1.2e-9) * (30 if problem.circular else 1)
        self.pair_seconds = 2e-8 + plan_size * self.x.width * entry_seconds

    def _create_sorter(
        self, measures: Measures, origin: np.ndarray | None, with_order: bool
    ) -> SliceSorter:
        with_cdf = self.is_weighted or self.problem.circular
        return create_sorter(
            self.problem,
            measures,
            origin=origin,
            with_cdf=with_cdf,
            with_order=with_order,
            share_support=self.shares_support,
        )

    def _get_sorters(self) -> list[SliceSorter]:
        return [self.x] if self.is_symmetric else [self.x, self.y]

    def _get_directions(self, panels: range) -> np.ndarray:
        return self.directions[panels.start * LANES : panels.stop * LANES]

    def _scale_progress(self, panels: range) -> Callable[[float], None] | None:
        progress = self.problem.progress
        if progress is None:
            return None
        return lambda fraction: progress((panels.start + fraction * len(panels)) / self.panel_count)
