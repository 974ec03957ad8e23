"""The CPU's implementation of `backends.presorted`: threads and memory around the kernels."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from slicewise.backends.cpu.threads import run_tasks
from slicewise.backends.cpu.unbalanced.dual_ascent import (
    MAX_ATOM_COUNT,
    evaluate_dual,
    optimize_mixture,
    sweep_slices,
)
from slicewise.backends.cpu.unbalanced.oracle import add_potentials
from slicewise.backends.cpu.unbalanced.per_slice import fill_plans, solve_unbalanced_slices
from slicewise.backends.cpu.unbalanced.slice_workspace import SliceProblem, allocate_workspace
from slicewise.backends.cpu.unbalanced.sorted_projections import SortedProjections, sort_projections
from slicewise.backends.interface import Problem
from slicewise.backends.presorted import (
    DualObjective,
    HostPair,
    Mixture,
    OracleResult,
    PairFactory,
    SliceOptions,
    SliceSolutions,
)
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress

type _SliceRange = tuple[int, int]

# An entry is one point on one slice.
_ORACLE_TASK_ENTRIES = 1 << 21
_MIN_PARALLEL_ENTRIES = 1 << 15  # fewer do not amortize a second thread
_MAX_ORACLE_TASKS = 16
_EXACT_TASK_ENTRIES = 1 << 14
_EXACT_BATCH_ENTRIES = 1 << 21  # of gradients in memory at once
_SWEEP_ENTRIES = 1 << 20  # between progress reports


def presort_pairs(
    problem: Problem, xs: Measures, ys: Measures, options: SliceOptions
) -> PairFactory:
    projections = sort_projections(problem, [ys] if xs is ys else [xs, ys])
    return lambda i, j: CpuPair(projections[0][i], projections[-1][j], problem, options)


class CpuDualObjective(DualObjective):
    def evaluate_potentials(self, potentials: np.ndarray) -> tuple[float, np.ndarray]:
        sizes, marginals = self.layout.sizes, np.empty_like(potentials)
        value = evaluate_dual(sizes, self.inverse_rho, self.log_weights, potentials, marginals)
        return value, marginals


class CpuPair(HostPair):
    def __init__(
        self, x: SortedProjections, y: SortedProjections, problem: Problem, options: SliceOptions
    ) -> None:
        super().__init__(len(x.values), x.size, y.size)
        self.p = problem.p
        cuts = np.zeros(self.slice_count)
        self._problem = SliceProblem(
            x, y, problem.p, problem.circular, options.inverse_rho, options.accuracy, cuts
        )
        self._thread_count = options.thread_count or torch.get_num_threads()
        self._workspaces: dict[int, np.ndarray] = {}
        # Sums over slices must not depend on the thread count, so this partition does not either.
        entry_count = self.slice_count * self.point_count * (16 if problem.circular else 1)
        task_count = 1
        if entry_count > _MIN_PARALLEL_ENTRIES:
            task_count = min(max(entry_count // _ORACLE_TASK_ENTRIES, 2), _MAX_ORACLE_TASKS)
        self._oracle_ranges = self._split_slices(-(-self.slice_count // (4 * task_count)) * 4)

    def compute_max_ground_cost(self) -> float:
        measures = self._problem.x, self._problem.y
        low = min(rows.values[:, rows.start].min() for rows in measures)
        high = max(rows.values[:, rows.start + rows.size - 1].max() for rows in measures)
        with np.errstate(over="ignore"):
            return float(np.float64(3 if self._problem.is_circular else high - low) ** self.p)

    def compute_potentials(
        self, weights: np.ndarray, progress: Progress | None, *, resolve_ties: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        sums, costs = np.zeros((len(self._oracle_ranges), len(weights))), np.empty(self.slice_count)

        def solve_range(index: int, rows: _SliceRange, workspace: np.ndarray) -> None:
            add_potentials(
                self._problem, rows, weights, resolve_ties, workspace, sums[index], costs
            )

        self._run_ranges(solve_range, self._oracle_ranges, progress and (lambda _: progress(0)))
        return sums.sum(0) / self.slice_count, costs

    def create_mixture(self, objective: DualObjective, weights: np.ndarray) -> Mixture:
        return _CpuMixture(self, objective)

    def release_workspaces(self) -> None:
        self._workspaces.clear()

    def compute_plans(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x_indices, y_indices = np.zeros((2, self.slice_count, self.point_count), np.int32)
        masses = np.zeros(x_indices.shape)

        def solve_range(_: int, rows: _SliceRange, workspace: np.ndarray) -> None:
            fill_plans(self._problem, rows, weights, workspace, x_indices, y_indices, masses)

        self._run_ranges(solve_range, self._split_slices(-(-self.slice_count // 4)), None)
        return x_indices, y_indices, masses

    def solve_slices(
        self,
        weights: np.ndarray,
        log_weights: np.ndarray,
        progress: Progress | None,
        *,
        with_potentials: bool,
        with_gradients: bool,
    ) -> Iterator[SliceSolutions]:
        input_weights, length = np.stack([weights, log_weights]), len(weights)
        slices_per_task = max(1, _EXACT_TASK_ENTRIES // length)
        ranges = self._split_slices(slices_per_task)
        batch_size = max(2, _EXACT_BATCH_ENTRIES // (slices_per_task * length))
        widths = 2, length * with_potentials, length * with_gradients

        def solve_batch(batch: list[_SliceRange], progress: Progress | None) -> SliceSolutions:
            start, stop = batch[0][0], batch[-1][1]
            outputs = [np.zeros((stop - start, width)) for width in widths]

            def solve_range(_: int, rows: _SliceRange, workspace: np.ndarray) -> None:
                views = (output[rows[0] - start :] for output in outputs)
                solve_unbalanced_slices(self._problem, rows, input_weights, workspace, *views)

            self._run_ranges(solve_range, batch, progress)
            return SliceSolutions(slice(start, stop), *outputs)

        for first in range(0, len(ranges), batch_size):
            batch = ranges[first : first + batch_size]
            fractions = first / len(ranges), len(batch) / len(ranges)
            yield solve_batch(batch, scale_progress(progress, *fractions))

    def iterate_sweeps(
        self, log_weights: np.ndarray, rng: np.random.Generator, progress: Progress | None
    ) -> Iterator[np.ndarray]:
        potentials, scratch = np.zeros_like(log_weights), np.empty_like(log_weights)
        slice_potentials = np.zeros((self.slice_count, len(potentials)))
        chunk_count = 1 + slice_potentials.size // _SWEEP_ENTRIES
        arrays = log_weights, slice_potentials, potentials, self._get_workspace(0), scratch
        while True:
            for indices in np.array_split(rng.permutation(self.slice_count), chunk_count):
                sweep_slices(self._problem, indices, *arrays)
                if progress:
                    progress(0)
            yield potentials

    def _get_workspace(self, thread_index: int) -> np.ndarray:
        if thread_index not in self._workspaces:
            self._workspaces[thread_index] = allocate_workspace(*self.layout.sizes)
        return self._workspaces[thread_index]

    def _split_slices(self, size: int) -> list[_SliceRange]:
        count = self.slice_count
        return [(start, min(start + size, count)) for start in range(0, count, size)]

    def _run_ranges(
        self,
        solve_range: Callable[[int, _SliceRange, np.ndarray], None],
        ranges: list[_SliceRange],
        progress: Progress | None,
    ) -> None:
        """Call `solve_range(index, ranges[index], workspace)` for every range, in parallel."""

        def run_task(index: int, thread_index: int) -> None:
            solve_range(index, ranges[index], self._get_workspace(thread_index))

        run_tasks(run_task, range(len(ranges)), self._thread_count, progress)


class _CpuMixture(Mixture):
    def __init__(self, pair: CpuPair, objective: DualObjective) -> None:
        super().__init__(np.zeros((MAX_ATOM_COUNT, objective.layout.length)))
        self._pair, self._objective, self.potentials = pair, objective, self._atoms[0].copy()
        self.value, self._marginals = objective.evaluate_potentials(self.potentials)

    def add_atom(self, atom: np.ndarray) -> None:
        objective, index = self._objective, self._allocate_atom()
        self._atoms[index] = atom
        self.value = optimize_mixture(
            objective.layout.sizes,
            objective.inverse_rho,
            objective.log_weights,
            self._atoms,
            self._atom_weights[: index + 1],
            self.potentials,
            self._marginals,
            self.value,
        )

    def add_vertex(self, potentials: np.ndarray | None, progress: Progress | None) -> OracleResult:
        if potentials is None:
            potentials, value, marginals = self.potentials, self.value, self._marginals.copy()
        else:
            value, marginals = self._objective.evaluate_potentials(potentials)
        has_ties = self._atom_count == 1 and np.array_equal(*self._pair.layout.split(marginals))
        vertex, costs = self._pair.compute_potentials(marginals, progress, resolve_ties=has_ties)
        penalty = max(value - marginals @ potentials, 0)
        result = OracleResult(potentials.copy(), marginals, penalty, costs, vertex)
        self.add_atom(vertex)
        return result
