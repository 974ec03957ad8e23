"""Unbalanced transport for one pair or a matrix of pairs, in blocks that workers can distribute."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_host_backend
from slicewise.backends.devices import copy_to_device
from slicewise.backends.host import run_tasks
from slicewise.backends.interface import SliceTable
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, make_monotonic, scale_progress
from slicewise.core.unbalanced_options import BALANCED_RHO, Rho
from slicewise.sliced.confidence_intervals import compute_error_estimates
from slicewise.sliced.estimator import Estimate
from slicewise.spaces.directions import Directions
from slicewise.unbalanced.mass_normalization import PairResult
from slicewise.unbalanced.outliers import find_outliers
from slicewise.unbalanced.solver import PairSolver

_MAX_BLOCK_ENTRIES = 1 << 23  # sorted coordinates of a block's rows, or of its columns
#: Up to this many points times directions, threads are assigned whole pairs instead of slices.
MAX_SMALL_PAIR_ENTRIES = 1 << 18

# A pair's *summary* has its cost, gap, iteration count and convergence flag, and its distance's
# standard error and interval. An unavailable value is NaN. Jobs store summaries in this layout.
_COST, _GAP, _ITERATIONS, _CONVERGED, _ERRORS, _SUMMARY_SIZE = 0, 1, 2, 3, slice(4, 7), 7


class UnbalancedSolver(PairSolver):
    """Computes the unbalanced distance between every measure of x and every measure of y.

    `run` does all of the work. To distribute it, call `solve_block` for each of `list_blocks`,
    write the results into `allocate_summaries()`, and pass that to `build_estimate`.
    """

    @property
    def is_symmetric(self) -> bool:
        rho = self.options.parse_rho()
        return self.estimator.y is None and (rho is None or rho[0] == rho[1])

    def run(self, progress: Progress | None) -> Estimate:
        x, y = self.estimator.evaluator.x, self.estimator.evaluator.y
        tensors = [x.points, x.weights, *((y.points, y.weights) if y else ())]
        needs_grad = torch.is_grad_enabled() and any(
            tensor is not None and tensor.requires_grad for tensor in tensors
        )
        if needs_grad or (y and len(x) == len(y) == 1):
            return self._solve_sequentially(progress)
        summaries, blocks = self.allocate_summaries(), self.list_blocks()
        for index, (rows, columns) in enumerate(blocks):
            block_progress = scale_progress(progress, index / len(blocks), 1 / len(blocks))
            summaries[np.ix_(rows, columns)] = self.solve_block(rows, columns, block_progress)
        return self.build_estimate(summaries)

    def list_blocks(self, max_size: float = math.inf) -> list[tuple[range, range]]:
        """Split the matrix into blocks that fit in memory, of up to `max_size` rows and columns."""
        estimator, ranges = self.estimator, []
        for measures in (estimator.x, estimator.y or estimator.x):
            entry_count = _get_max_size(measures) * estimator.initial_projection_count
            size = max(1, int(min(max_size, _MAX_BLOCK_ENTRIES / entry_count)))
            count = len(measures)
            ranges.append([range(i, min(i + size, count)) for i in range(0, count, size)])
        if estimator.is_paired:
            return [(rows, range(1)) for rows in min(ranges, key=lambda blocks: len(blocks[0]))]
        is_symmetric = self.is_symmetric
        return [
            (rows, columns)
            for rows, columns in product(*ranges)
            if not is_symmetric or rows.start <= columns.start
        ]

    def allocate_summaries(self) -> np.ndarray:
        """Return summaries for the whole matrix, in which every pair has cost 0."""
        return _allocate_summaries(*self.estimator.shape)

    @torch.no_grad()
    def solve_block(self, rows: range, columns: range, progress: Progress | None) -> np.ndarray:
        """Return a block's summaries, sorting each measure once. A skipped pair has cost 0."""
        progress = make_monotonic(progress)
        pair_progress = scale_progress(progress, 0, 0)
        pairs = self._list_pairs(rows, columns)
        summaries = _allocate_summaries(len(rows), len(columns))
        x, y = self._select_measures(rows, columns)
        xs, ys = x.split_measures(), y.split_measures()
        self.fit_proposal(progress)
        directions = self.estimator.get_host_directions()
        point_count = _get_max_size(x) + _get_max_size(y)
        is_small = point_count * len(directions) <= MAX_SMALL_PAIR_ENTRIES
        is_presorted = (
            not (self.estimator.is_unsliced or self.is_stochastic)
            and (self.slice_weights is None or self.options.method == "suot")
            and not (self._removes_outliers and find_outliers([x, y], self.rho, self.p))
            # Small pairs are faster in parallel on the CPU than in sequence on a GPU.
            and (is_small or not self._should_use_device(x.points, point_count, len(directions)))
        )
        is_parallel = is_presorted and is_small and len(pairs) > 1
        if is_presorted and pairs:
            problem = self._build_problem(directions, progress)
            options = self._get_slice_options(len(directions), 1 if is_parallel else None)
            create_pair = get_host_backend().presort_pairs(problem, x, y, options)

        def summarize_pair(indices: tuple[int, int], _: int) -> None:
            i, j = indices[0], indices[0 if self.estimator.is_paired else 1]
            if is_presorted:
                pair = create_pair(i, j)
                weights = self._create_weights(xs[i], ys[j], pair.compute_max_ground_cost())
                result = self._solve_presorted(pair, weights, pair_progress)
            else:
                result = self._solve_pair(xs[i], ys[j], directions, pair_progress)[1]
            summaries[indices] = self._summarize_result(result)

        run_tasks(summarize_pair, pairs, torch.get_num_threads() if is_parallel else 1, progress)
        return summaries

    def build_estimate(self, summaries: np.ndarray, costs: Tensor | None = None) -> Estimate:
        """Combine all pairs' summaries. `costs` replaces their costs with differentiable ones."""
        estimator, errors = self.estimator, summaries[..., _ERRORS]
        if costs is None:
            costs = torch.from_numpy(summaries[..., _COST])
        if self.is_symmetric:
            costs, errors = costs + costs.T, errors + errors.swapaxes(0, 1)
        distances = torch.where(costs > 0, costs, 1) ** (1 / self.p) * (costs > 0)
        has_errors = estimator.compute_intervals and not np.isnan(errors).any()
        if has_errors and estimator.estimates_sampling_error and estimator.evaluator.tail_factors:
            self.fit_proposal(None)
            directions = estimator.sample_directions(estimator.initial_projection_count)
            if tail_bound := estimator.evaluator.create_tail_bound(directions):
                errors[..., 2] *= tail_bound.compute_multipliers(self.p)
        return Estimate(
            copy_to_device(distances, estimator.x.points),
            errors if has_errors else None,
            0 if estimator.is_unsliced else estimator.initial_projection_count,
            bool(summaries[..., _CONVERGED].all()),
            estimator.evaluator.standardization,
            gap=None if self.is_stochastic else float(summaries[..., _GAP].max()),
            iterations=int(summaries[..., _ITERATIONS].max()),
            rho=to_public_rho(self.rho),
        )

    def _solve_sequentially(self, progress: Progress | None) -> Estimate:
        """Solve each pair separately, with gradients. A single pair also gets its marginals."""
        estimator, summaries = self.estimator, self.allocate_summaries()
        row_count, column_count, _ = summaries.shape
        costs = estimator.x.points.new_zeros(row_count, column_count, dtype=torch.float64)
        pairs, marginals = self._list_pairs(range(row_count), range(column_count)), (None, None)
        self.fit_proposal(progress)
        directions = (
            estimator.get_host_directions()
            if costs.is_cpu
            else estimator.get_directions(estimator.initial_projection_count)
        )
        for index, (i, j) in enumerate(pairs):
            x, y = self._select_measures(range(i, i + 1), range(j, j + 1))
            pair_progress = scale_progress(progress, index / len(pairs), 1 / len(pairs))
            costs[i, j], result, weights = self._solve_pair(
                x, y, directions, make_monotonic(pair_progress)
            )
            summaries[i, j] = self._summarize_result(result)
        if costs.numel() == len(pairs) == 1 and result.marginals is not None:
            weights = weights if isinstance(result.marginals, Tensor) else weights.on_host
            masses = result.marginals * result.transported_mass * (weights.vector > 0)
            x_masses, y_masses = weights.layout.split(copy_to_device(masses, costs))
            marginals = x_masses.to(estimator.dtype), y_masses.to(estimator.dtype)
        estimate = self.build_estimate(summaries, costs if costs.requires_grad else None)
        return replace(estimate, marginals=marginals)

    def _summarize_result(self, result: PairResult) -> list[float]:
        estimator, cost = self.estimator, result.cost * self.cost_unit
        if not math.isfinite(cost):
            message = f"= {to_public_rho(self.rho)} times the masses overflows; rescale the weights"
            raise InputError("unbalanced.rho", message)
        errors = [math.nan] * 3
        if estimator.estimates_sampling_error and result.slice_costs is not None:
            errors = self._estimate_errors(result.slice_costs)
        elif (
            estimator.is_exact and estimator.compute_intervals and estimator.user_directions is None
        ):
            errors = [0, *[cost ** (1 / self.p)] * 2]
        gap = math.nan if result.gap is None else result.gap
        return [cost, gap, result.iterations, result.converged, *errors]

    def _estimate_errors(self, slice_costs: np.ndarray) -> list[float]:
        """Return the distance's standard error, and the ends of its interval."""
        distances = (np.maximum(slice_costs, 0) * self.cost_unit)[None, None] ** (1 / self.p)
        table = SliceTable(distances, *[0 * distances[0]] * 4)
        # The stochastic solver's iterations are independent, so they have no frames.
        directions = (
            Directions(distances.T)
            if self.is_stochastic
            else self.estimator.sample_directions(distances.size)
        )
        use_float32 = self.estimator.evaluator.use_float32
        errors = compute_error_estimates(
            table, directions, self.p, use_float32=use_float32, is_linear=False
        )
        return list(errors[0, 0])

    def _select_measures(self, rows: range, columns: range) -> tuple[Measures, Measures]:
        x, y = self.estimator.evaluator.x, self.estimator.evaluator.y
        columns = rows if self.estimator.is_paired else columns
        return (
            x.slice_measures(rows.start, rows.stop).to_stacked(),
            (y or x).slice_measures(columns.start, columns.stop).to_stacked(),
        )

    def _list_pairs(self, rows: range, columns: range) -> list[tuple[int, int]]:
        """Return the pairs that must be solved, as indices relative to the block."""
        has_y, is_symmetric = self.estimator.y is not None, self.is_symmetric
        return [
            (i - rows.start, j - columns.start)
            for i, j in product(rows, columns)
            if has_y or i < j or (i > j and not is_symmetric)
        ]


def _allocate_summaries(row_count: int, column_count: int) -> np.ndarray:
    summaries = np.zeros((row_count, column_count, _SUMMARY_SIZE))
    summaries[..., _CONVERGED] = 1
    return summaries


def _get_max_size(measures: Measures) -> int:
    return int(np.diff(measures.starts).max())


def to_public_rho(rho: Rho) -> tuple[float | None, float | None]:
    """Return `rho` as results report it, with None for a fixed marginal."""
    x_rho, y_rho = (None if value >= BALANCED_RHO[0] else value for value in rho)
    return x_rho, y_rho
