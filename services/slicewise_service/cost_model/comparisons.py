"""Time and memory estimates for the operations that run on a `SlicedEstimator`.

The constants are measured times of the CPU kernels on two cores. A plan entry is one nonzero entry
of a one-dimensional transport plan: a pair of measures has about n + m for each direction.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from slicewise import Unbalanced
from slicewise.core import Measures
from slicewise.distances import CertifiedEstimator
from slicewise.exact import MAX_WORK_SECONDS, estimate_solver_seconds
from slicewise.plans import PlanMethod
from slicewise.sliced import (
    MAX_SLICED_EVALUATION_LIMIT,
    MAX_SLICED_START_COUNT,
    SlicedEstimator,
    get_max_table_pairs,
)
from slicewise.unbalanced import MAX_SMALL_PAIR_ENTRIES
from slicewise_service.cost_model.workload import Workload

_CALL_OVERHEAD_SECONDS = 5e-4
_FEATURE_OVERHEAD_SECONDS = 8e-4  # torch's calls to compute the features of a curved space
_PROJECTION_OVERHEAD_SECONDS = 4e-4  # torch's calls for a projection that no kernel implements
# Launches and copies of one GPU call: from 0.4 ms for a plain pair to 3 ms with weights on an H200.
_GPU_CALL_SECONDS = 2e-3
_MIN_PRODUCT_MEASURES = 100  # from which a matrix product runs near its full rate
_MAX_BAND_VALUES = 8 << 20
_DIRECTION_BATCH_SIZE = 8  # the time of a pass grows in steps of this many directions


class MeasureSetCost(NamedTuple):
    sizes: list[int]  # the point count of each measure
    centering_nanoseconds: float
    sorting_nanoseconds: float  # to project and sort the points, per direction


def _list_sizes(measures: Measures) -> list[int]:
    if measures.weights is not None and measures.has_shared_support:
        return list(np.count_nonzero(measures.weights.numpy(force=True), axis=1).tolist())
    return [stop - start for start, stop in pairwise(measures.starts.tolist())]


class ComparisonCostModel:
    """Estimates for one estimator's measures and options, as a whole or split into tiles."""

    def __init__(
        self, estimator: SlicedEstimator, *, with_gradients: bool, may_stream: bool = False
    ) -> None:
        """With `may_stream`, a large result goes from its tiles to storage in bands of rows."""
        self.estimator, self._with_gradients = estimator, with_gradients
        x, y, space = estimator.x, estimator.y, estimator.options.space
        operands = [x] if y is None else [x, y]
        sizes = [_list_sizes(measures) for measures in operands]
        self._space_cost = space.estimate_cost(x.points)
        self.dimension = space.get_feature_count(x.points)
        self.pair_count = math.prod(estimator.shape)
        self.point_count = sum(map(sum, sizes))
        self.input_value_count = sum(measures.points.numel() for measures in operands)
        self.output_value_count = (
            self.pair_count * (1 + 3 * estimator.compute_intervals)
            + with_gradients * self.point_count * self.dimension
        )
        options = estimator.options
        is_single_pass = options.aggregate == "mean" and not (
            options.tolerance or options.unbalanced or options.method == "certified"
        )
        #: The minimum number of row ranges in the tiles. It exceeds 1 if the result is streamed.
        self.band_count = 1
        if may_stream and is_single_pass:
            self.band_count = min(len(x), math.ceil(self.output_value_count / _MAX_BAND_VALUES))
        row_counts = [measures.points.shape[0] for measures in operands]
        self.feature_seconds = (
            self._space_cost.feature_seconds / 2 * sum(row_counts) * (1 + with_gradients)
        )
        # With confidence intervals, each measure gets its own copy of a shared support.
        projected = list(map(sum, sizes)) if estimator.estimates_sampling_error else row_counts
        self.projected_point_count = sum(projected)

        self._is_weighted = any(measures.weights is not None for measures in operands)
        self._needs_argsort = with_gradients or self._is_weighted
        self._precision_factor = 1 if estimator.dtype == torch.float32 else 2
        max_size = max(map(max, sizes))
        self.x = self._estimate_set_cost(sizes[0], projected[0], max_size)
        self.y = None if y is None else self._estimate_set_cost(sizes[1], projected[1], max_size)
        has_equal_sizes = max_size == min(map(min, sizes))
        self._entry_nanoseconds = self._estimate_entry_nanoseconds(has_equal_sizes)

        x_sizes, y_sizes = sizes[0], sizes[-1]
        entry_count = sum(x_sizes) * len(y_sizes) + sum(y_sizes) * len(x_sizes)
        point_pair_count = sum(x_sizes) * sum(y_sizes)
        if estimator.is_paired:
            entry_count, point_pair_count = self.point_count, int(np.dot(x_sizes, y_sizes))
        if estimator.is_unsliced:
            self._max_cost_matrix_size = max(x_sizes) * max(y_sizes)
            simplex_nanoseconds = 15 * self._max_cost_matrix_size**0.16
            per_point_pair = self._space_cost.distance_seconds * 1e9 + simplex_nanoseconds
            transport = point_pair_count * per_point_pair + 4e5 * self.pair_count
        else:
            self._max_cost_matrix_size = 0
            per_pair = 3 + 25 * estimator.estimates_sampling_error
            transport = entry_count * self._entry_nanoseconds + self.pair_count * per_pair
        symmetry_factor = 1 if y else 2
        #: To solve the transport problems of all pairs, per direction.
        self.transport_nanoseconds: float = transport / symmetry_factor
        self._entry_count = entry_count / symmetry_factor
        self._max_pair_size = max(x_sizes) + max(y_sizes)

    def _estimate_set_cost(
        self, sizes: list[int], projected_count: int, max_size: int
    ) -> MeasureSetCost:
        is_linear, precision_factor = (
            self.estimator.options.space.is_linear,
            self._precision_factor,
        )
        sorting: float = 20 * (1 + 2 * self._needs_argsort)
        if not self.estimator.is_one_dimensional:  # a sorting network
            sorting = (math.log2(2 + max_size) / 13) ** 2 * precision_factor
            sorting *= 1.2 + self._needs_argsort
        if is_linear:
            projection = self.dimension * precision_factor * 0.015
        else:
            projection = self._space_cost.projection_seconds / 2e-9
        projection *= 1 + self._with_gradients * (1 if is_linear else 4)
        centering = projected_count * self.dimension * precision_factor
        return MeasureSetCost(sizes, centering, sum(sizes) * sorting + projected_count * projection)

    def _estimate_entry_nanoseconds(self, has_equal_sizes: bool) -> float:
        options = self.estimator.options
        if self._needs_argsort:
            nanoseconds = 0.8 + 1.5 * self._with_gradients
        else:
            nanoseconds = 0.05 * self._precision_factor if has_equal_sizes else 0.3
            measure_count = min(len(cost.sizes) for cost in (self.x, self.y) if cost)
            is_product = options.p == 2 and not self.estimator.estimates_sampling_error
            if (
                has_equal_sizes
                and is_product
                and not self.estimator.is_paired
                and measure_count >= _MIN_PRODUCT_MEASURES
            ):
                nanoseconds /= 5
        nanoseconds += 0 if options.p in (1, 2) else 0.7
        if options.space.is_circular:  # the search for the optimal cut visits each entry many times
            if self._is_weighted:
                nanoseconds = 10 * (1 + nanoseconds)
            else:
                nanoseconds += (0.7 if has_equal_sizes else 2.5) * (1 if options.p in (1, 2) else 4)
        return nanoseconds * (3 if self.estimator.is_one_dimensional else 1)

    def estimate_sampling_seconds(self, count: int) -> float:
        """Estimate the time to sample `count` directions."""
        if self.estimator.user_directions is not None or self.estimator.is_exact:
            return 0
        return 1e-9 * count * self.dimension * (20 + 0.08 * min(count, self.dimension))

    def estimate_slicing_seconds(
        self, count: int, row_blocks: int = 1, column_blocks: int = 1, direction_blocks: int = 1
    ) -> float:
        """Estimate the total time for `count` directions, split into these numbers of blocks."""
        padded_count = 1 if self.estimator.is_exact else count + -count % _DIRECTION_BATCH_SIZE
        # Each block sorts its measures again, and confidence intervals have blocks of their own.
        interval_blocks: float = 1
        if self.estimator.estimates_sampling_error and not self.estimator.is_paired:
            interval_blocks = self.pair_count / get_max_table_pairs(count)
        block_edge = math.sqrt(self.pair_count / interval_blocks)
        operands = [(self.x, column_blocks, self.y or self.x)]
        operands += [] if self.y is None else [(self.y, row_blocks, self.x)]
        sorting = sum(
            (
                cost.centering_nanoseconds * direction_blocks
                + cost.sorting_nanoseconds * padded_count
            )
            * max(repeats, min(interval_blocks, len(other.sizes), len(other.sizes) / block_edge))
            for cost, repeats, other in operands
        )
        output = 60 * self.output_value_count * direction_blocks
        return 1e-9 * (sorting + self.transport_nanoseconds * padded_count + output)

    def estimate_distance_workload(self) -> Workload:
        options, max_count = self.estimator.options, self.estimator.max_projection_count
        if options.method == "certified" and self.estimator.is_unsliced:
            return self._estimate_certified_workload()
        seconds = self.estimate_slicing_seconds(max_count)
        value_count = (
            8 * self.output_value_count // self.band_count + 6 * self._max_cost_matrix_size
        )
        if options.unbalanced:
            return self._estimate_unbalanced_workload(options.unbalanced, seconds, value_count)
        evaluation_count = 2 * MAX_SLICED_EVALUATION_LIMIT * (options.aggregate == "max")
        if evaluation_count and not self.estimator.is_exact:
            # The max-sliced ascent uses autograd, which stores every projected coordinate.
            has_large_graph = self._space_cost.autograd_memory_factor > 1
            slicing_seconds = self.estimate_slicing_seconds(MAX_SLICED_START_COUNT)
            seconds += evaluation_count * (
                1e-3 * self.pair_count + (3 + 10 * has_large_graph) * slicing_seconds
            )
            values_per_coordinate = 16 + 8 * self.dimension * has_large_graph
            value_count += (
                self.projected_point_count * MAX_SLICED_START_COUNT * values_per_coordinate
            )
        seconds += self._estimate_projection_overhead(max_count if self.pair_count > 1 else 0)
        # No GPU kernel compares with the uniform distribution, and plain torch loses to a CPU.
        y = self.estimator.y
        stays_on_cpu = self.estimator.is_unsliced or (y is not None and not len(y.points))
        gpu_call_count = math.inf if stays_on_cpu else 1 + evaluation_count
        is_plain = not (evaluation_count or self.estimator.is_exact or self._with_gradients)
        workload = self._build_workload(seconds, value_count, gpu_call_count, is_plain=is_plain)
        return replace(workload, requires_job=True) if self.band_count > 1 else workload

    def _estimate_certified_workload(self) -> Workload:
        """Estimate each pair by the root mean square sizes. The solver limits its own work."""
        certified = CertifiedEstimator(self.estimator)
        sizes = self.x.sizes, (self.y or self.x).sizes
        n, m = (round(math.sqrt(np.square(counts, dtype=float).mean())) for counts in sizes)
        pair_count = self.pair_count if self.y else len(self.x.sizes) * (len(self.x.sizes) - 1) / 2
        seconds, scan_seconds = estimate_solver_seconds(
            n, m, certified.pair_seconds, certified.tolerance, self._is_weighted
        )
        value_count = 12 * self.output_value_count + self._max_pair_size * (
            150 + 12 * self.dimension
        )
        value_count += 8 * min(self._max_cost_matrix_size, 1 << 22)
        workload = self._build_workload(pair_count * min(seconds, MAX_WORK_SECONDS), value_count)
        # On a GPU, every batch of rows is a call with a synchronization.
        saved_seconds = min(scan_seconds, MAX_WORK_SECONDS) - _GPU_CALL_SECONDS * max(n, m) / 20
        return replace(
            workload,
            is_open_ended=True,
            gpu_seconds_saved=max(0, pair_count * saved_seconds),
        )

    def _estimate_unbalanced_workload(
        self, unbalanced: Unbalanced, seconds: float, value_count: int
    ) -> Workload:
        """Extend the balanced estimate by typical iterations. A very small rho needs many more."""
        options, count = self.estimator.options, self.estimator.initial_projection_count
        if self.estimator.is_unsliced:
            pivoting = 5e-3 * self.pair_count + 1e-10 * self._entry_count * self._max_pair_size**1.5
            seconds, value_count = 3 * seconds + pivoting, 2 * value_count + 12 * self.pair_count
        else:
            circle_factor = 12 if options.space.is_circular else 1
            power_factor = 1 if options.p in (1, 2) else 6
            if unbalanced.method == "suot" or count == 1:
                entry_nanoseconds, pair_seconds = 120 * circle_factor * power_factor**0.5, 4e-4
            else:
                iterations = min(unbalanced.iteration_limit, 64 if unbalanced.stochastic else 12)
                per_iteration = 2 * circle_factor * power_factor + 6 * unbalanced.stochastic
                entry_nanoseconds, pair_seconds = iterations * per_iteration, 2e-3
            solver_seconds = 1e-9 * self._entry_count * count * entry_nanoseconds
            seconds += solver_seconds + self.pair_count * pair_seconds
            # Every slice stays sorted, and a stalled solver also stores each slice's potentials.
            value_count += 12 * self.pair_count + (3 * count + 60) * self._max_pair_size

        # At p = 1 or a very small tolerance, a GPU delegates SUOT to the CPU's exact solver.
        has_gpu_solver = unbalanced.method == "usw" or (
            options.p > 1 and unbalanced.tolerance > 1e-9
        )
        is_large = self.pair_count == 1 or self._max_pair_size * count > MAX_SMALL_PAIR_ENTRIES
        uses_gpu = has_gpu_solver and is_large and count > 1 and not options.space.is_circular
        gpu_call_count = 12 * self.pair_count if uses_gpu else math.inf
        workload = self._build_workload(seconds, value_count, gpu_call_count)
        return replace(workload, is_open_ended=True)

    def estimate_per_measure_workload(
        self, output_count: int, extra_seconds: float = 0
    ) -> Workload:
        """Estimate work that sorts each measure's slices, but compares no pairs."""
        count, measure_count = self.estimator.initial_projection_count, len(self.x.sizes)
        sorting = sum(cost.sorting_nanoseconds for cost in (self.x, self.y) if cost)
        seconds = 1e-9 * ((sorting + 2 * self.point_count) * count + 40 * output_count)
        if self.estimator.is_one_dimensional:  # the measures are sorted one by one
            seconds += 1.5e-5 * measure_count
        seconds += self._estimate_projection_overhead(count * (measure_count > 1))
        return self._build_workload(seconds + extra_seconds, 6 * output_count)

    def estimate_projection_workload(self) -> Workload:
        points = self.estimator.x.points
        values_per_direction = len(points) + 2 * points[0].numel()
        output_count = self.estimator.initial_projection_count * values_per_direction
        # Producing the output dominates the time, so a GPU does not help.
        return replace(self.estimate_per_measure_workload(output_count), gpu_seconds_saved=0)

    def estimate_embedding_workload(self, n_quantiles: int) -> Workload:
        feature_count = self.estimator.initial_projection_count * n_quantiles
        return self.estimate_per_measure_workload(len(self.x.sizes) * feature_count)

    def estimate_embedding_kernel_workload(self, n_quantiles: int) -> Workload:
        """Estimate a kernel that embeds each measure, and then multiplies the feature matrices."""
        feature_count = self.estimator.initial_projection_count * n_quantiles
        measure_count = len(self.estimator.x) + len(self.estimator.y or ())
        output_count = measure_count * feature_count // 2 + self.pair_count
        product_seconds = 4e-11 * self.pair_count * feature_count
        return self.estimate_per_measure_workload(output_count, product_seconds)

    def estimate_plan_workload(self, method: PlanMethod, cloud_count: int) -> Workload:
        """`cloud_count` is the number of interpolations and barycentric maps in the result."""
        assert self.y is not None
        space = self.estimator.options.space
        entry_count = self.point_count * self.estimator.initial_projection_count
        result_size, buffer_size = self.point_count, 16 * self.point_count
        if method == "expected":
            result_size = min(entry_count, self.x.sizes[0] * self.y.sizes[0])
            buffer_size = entry_count
        distance_count = entry_count * (method == "best") * (0.1 if space.is_linear else 1)
        distance_count += 3 * result_size
        seconds = 1e-3 + entry_count * (2e-7 if space.is_circular else 4e-8)
        seconds += distance_count * self._space_cost.distance_seconds / 3
        seconds += 2e-7 * result_size
        base = self.estimate_distance_workload()
        memory_bytes = base.memory_bytes + 120 * result_size + 60 * buffer_size
        # The float64 logarithm and exponential of one cloud, and the copies of all in the result.
        cloud_values = result_size * self.estimator.x.points[0].numel() * (cloud_count > 0)
        seconds += cloud_count * (
            4e-8 * cloud_values + 6 * result_size * self._space_cost.feature_seconds
        )
        memory_bytes += cloud_values * (160 + 32 * cloud_count)
        if method != "certified":
            base = replace(base, gpu_seconds_saved=0)
        return replace(base, seconds=base.seconds + seconds, memory_bytes=memory_bytes)

    def estimate_permutation_workload(self, split_count: int, batch_count: int) -> Workload:
        """Estimate `split_count` splits of one pooled sample, which each batch sorts once."""
        count = self.estimator.initial_projection_count
        # The pooled sample is one measure, but the two samples usually differ in size.
        circle_factor = 1 + 2 * self.estimator.options.space.is_circular
        point_nanoseconds = 8 + count * (0.5 + self._entry_nanoseconds * circle_factor)
        split_nanoseconds = self.point_count * point_nanoseconds + 40 * count
        sorting = 2 * batch_count * count * self.x.sorting_nanoseconds
        seconds = 1e-9 * (sorting + split_count * split_nanoseconds)
        seconds += batch_count * self._estimate_projection_overhead(count)
        label_values = min(split_count * self.point_count, 64 << 20) // 4
        return self._build_workload(seconds, label_values + 4 * count * split_count // batch_count)

    def _estimate_projection_overhead(self, count: int) -> float:
        """Estimate the seconds of torch's calls: a few, and one per batch of `count` directions."""
        space = self.estimator.options.space
        if space.is_linear or space.fused_projection:
            return 0
        return _PROJECTION_OVERHEAD_SECONDS * (4 + count / _DIRECTION_BATCH_SIZE)

    def _estimate_zero_copy_bytes(self) -> int:
        """Count the points, any copy to join or convert them, and a batch of sorted slices."""
        estimator, byte_count = self.estimator, 0
        for measures in filter(None, (estimator.x, estimator.y)):
            points = measures.points
            byte_count += points.nbytes * (1 + (len(measures) > 1))
            byte_count += (
                points.numel() * estimator.dtype.itemsize * (points.dtype != estimator.dtype)
            )
            if measures.has_shared_support and estimator.estimates_sampling_error:
                byte_count += 8 * self.projected_point_count * self.dimension
        slice_bytes = (
            8 * _DIRECTION_BATCH_SIZE * self._precision_factor * (2 + 2 * self._needs_argsort)
        )
        return byte_count + self.projected_point_count * slice_bytes

    def _build_workload(
        self, seconds: float, value_count: int, gpu_call_count: float = 1, *, is_plain: bool = False
    ) -> Workload:
        """Add the costs that every task has to its own `seconds` and its 8-byte values.

        `is_plain` means that only the CPU kernels of the sliced distance read the points.
        """
        estimator, count = self.estimator, self.estimator.max_projection_count
        has_features = self.feature_seconds > 0
        copy_count = 3 + 4 * estimator.options.standardize + 12 * has_features
        per_point = self.dimension * (estimator.estimates_sampling_error + 3 * self._with_gradients)
        per_point += 4 * (1 if estimator.is_exact else _DIRECTION_BATCH_SIZE)
        input_bytes = 8 * (
            self.input_value_count * copy_count + self.projected_point_count * per_point
        )
        if is_plain and estimator.options.space.is_linear and not estimator.options.standardize:
            input_bytes = min(input_bytes, self._estimate_zero_copy_bytes())
        data_seconds, data_bytes = self.feature_seconds + seconds, 8 * value_count + input_bytes
        direction_seconds = self.estimate_sampling_seconds(count)
        direction_bytes = count * (self.dimension * 40 + 200)
        # For the field that an error names, 1,000 seconds count as much as 1 GB.
        directions_dominate = (
            direction_seconds / 1e3 + direction_bytes / 1e9 > data_seconds / 1e3 + data_bytes / 1e9
        )
        total_seconds = data_seconds + direction_seconds
        total_seconds += _FEATURE_OVERHEAD_SECONDS * has_features * (1 + self._with_gradients)
        saved_seconds = (
            seconds - 60e-9 * self.output_value_count - gpu_call_count * _GPU_CALL_SECONDS
        )
        return Workload(
            _CALL_OVERHEAD_SECONDS + total_seconds,
            data_bytes + direction_bytes,
            "n_projections" if directions_dominate else "x",
            gpu_seconds_saved=max(0, saved_seconds),
        )
