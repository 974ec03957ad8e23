"""A permutation test of whether two samples come from the same distribution."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, cast

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.host import run_tasks, sample_splits
from slicewise.core.errors import InputError, check_integer
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import (
    DEFAULT_N_PROJECTIONS,
    DEFAULT_P,
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    Precision,
    SlicedOptions,
    document_shared_options,
)
from slicewise.spaces import Sampling, Space, as_space
from slicewise.validation.arrays import Array, as_tensor, find_first_entry
from slicewise.validation.data_frames import create_pair_inputs
from slicewise.validation.measures import MeasureInput, check_compatible_points, validate_measures

DEFAULT_N_PERMUTATIONS: Final = 999
_RANDOM_BUFFER_SIZE = 1 << 16  # random numbers that one thread holds at a time
_MAX_EXPANDED_VALUES = 20_000_000  # coordinates, after each point is repeated by its count


@dataclass(frozen=True)
class TwoSampleTest:
    """The result of `two_sample_test`.

    Attributes:
        statistic: The sliced Wasserstein distance between the two samples.
        p_value: The fraction of splits, including the observed one, whose distance is at least
            `statistic`. It is at least 1 / (1 + n_permutations).
        n_permutations: The number of random splits.

    Examples:
        >>> result = sw.two_sample_test([1, 2, 3], [1, 2, 3], n_permutations=9)
        >>> result.statistic, result.p_value
        (0.0, 1.0)
    """

    statistic: float
    p_value: float
    n_permutations: int


@document_shared_options
def two_sample_test(
    x: Array,
    y: Array,
    *,
    x_weights: Array | None = None,
    y_weights: Array | None = None,
    space: Space | str = DEFAULT_SPACE,
    p: float = DEFAULT_P,
    n_permutations: int = DEFAULT_N_PERMUTATIONS,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    standardize: bool = False,
    progress: Progress | None = None,
) -> TwoSampleTest:
    """Test the null hypothesis that two samples come from the same distribution.

    The pooled points are split at random into samples (x', y') of the original sizes, and the
    sliced distance of each split is compared with the observed one:

        p_value = (1 + #{splits with SW_p(x', y') ≥ SW_p(x, y)}) / (1 + n_permutations)

    If the points are independent observations, the p-value is valid for any sample size.

    Args:
        x: The first sample, of shape (n, d), in any form that `distance` accepts.
        y: The second sample, of shape (m, d).
        x_weights: The number of times that each point of `x` was observed: non-negative integers
            of shape (n,). By default, each point counts once.
        y_weights: The same for `y`, of shape (m,).
        n_permutations: The number of random splits, at least 1.
        seed: The random seed for the directions and the splits, at least 0.

    Returns:
        The test statistic and its p-value.

    Raises:
        InputError: If the weights are neither integers nor all equal, if their sum is too large,
            or if a sample or an option is invalid, as in `distance`.

    Examples:
        >>> x, y = np.random.default_rng(1).normal(size=(2, 20, 2))
        >>> sw.two_sample_test(x, y + 3, n_permutations=99, n_projections=8).p_value
        0.01
        >>> sw.two_sample_test(x, y, n_permutations=99, n_projections=8).p_value > 0.05
        True
    """
    options = SlicedOptions(
        space=as_space(space),
        p=p,
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
        standardize=standardize,
    )
    inputs = create_pair_inputs(x, y, x_weights, y_weights, options.space)
    return TwoSampleProblem(*inputs, options, n_permutations).solve(progress)


class TwoSampleProblem:
    """A validated test. Its permutations run in batches, each of which sorts the slices once.

    A caller that distributes the work calls `run_batch` for each index, and then `build_result`.
    """

    def __init__(
        self, x: MeasureInput, y: MeasureInput, options: SlicedOptions, n_permutations: int
    ) -> None:
        check_integer("n_permutations", n_permutations, 1)
        x_points, y_points = _validate_sample(x, options), _validate_sample(y, options)
        check_compatible_points(x_points, x.points_field, y_points, y.points_field)
        pooled_sample = Measures.from_points(torch.cat([x_points, y_points]))
        self.estimator = SlicedEstimator(pooled_sample, None, options, compute_intervals=False)
        self.n_permutations = n_permutations
        self._x_count, self._y_count = len(x_points), len(y_points)

        # The batch size bounds the work and the label memory of a batch.
        point_count = self._x_count + self._y_count
        split_work = point_count * (self.estimator.initial_projection_count + 8)
        split_work *= 20 if options.space.is_circular else 1
        batch_size = min(max(32, 10**9 // split_work), (64 << 20) // point_count, 10_000)
        self._batch_size = max(1, batch_size)
        self.batch_count = -(-n_permutations // self._batch_size)

    def solve(self, progress: Progress | None = None) -> TwoSampleTest:
        fraction = 1 / self.batch_count
        return self.build_result(
            self.run_batch(index, scale_progress(progress, index * fraction, fraction))
            for index in range(self.batch_count)
        )

    def run_batch(self, batch_index: int, progress: Progress | None) -> tuple[float, int]:
        """Return the observed distance, and the number of splits whose distance is at least it."""
        estimator = self.estimator
        labels = self._sample_labels(batch_index)
        directions = estimator.get_host_directions()
        problem = estimator.evaluator.build_problem(directions, progress=progress)
        distances = get_backend(problem.x.points).compute_split_distances(problem, labels)
        distances = distances * estimator.options.space.length_unit
        # Splits that tie up to rounding must count, or the test would reject too often.
        threshold = distances[0] * (1 - (1e-6 if estimator.dtype == torch.float32 else 1e-12))
        return float(distances[0]), int(np.count_nonzero(distances[1:] >= threshold))

    def build_result(self, batch_results: Iterable[tuple[float, int]]) -> TwoSampleTest:
        statistics, counts = zip(*batch_results, strict=True)
        p_value = (1 + sum(counts)) / (1 + self.n_permutations)
        return TwoSampleTest(statistics[0], p_value, self.n_permutations)

    def _sample_labels(self, batch_index: int) -> np.ndarray:
        """Return one boolean row per split, True for the points of y. Row 0 is the observed one."""
        point_count, seed = self._x_count + self._y_count, self.estimator.options.seed
        split_count = min(self._batch_size, self.n_permutations - batch_index * self._batch_size)
        labels = np.empty((1 + split_count, point_count), bool)
        labels[0], random_labels = np.arange(point_count) >= self._x_count, labels[1:]
        thread_count = min(torch.get_num_threads(), 1 + random_labels.size // _RANDOM_BUFFER_SIZE)
        rows_per_task = -(-split_count // thread_count)
        rows_per_block = 1 + _RANDOM_BUFFER_SIZE // point_count

        def sample_rows(first_row: int, _: int) -> None:
            rng = create_substream_rng(seed, RngPurpose.PERMUTATIONS, batch_index)
            # A uniform float64 takes one step, so the splits do not depend on the thread count.
            cast(np.random.PCG64, rng.bit_generator).advance(first_row * point_count)
            rows = random_labels[first_row : first_row + rows_per_task]
            buffer = np.empty((rows_per_block, point_count))
            for start in range(0, len(rows), rows_per_block):
                block = rows[start : start + rows_per_block]
                sample_splits(rng.random(out=buffer[: len(block)]), self._y_count, block)

        run_tasks(sample_rows, range(0, split_count, rows_per_task), thread_count)
        return labels


def _validate_sample(sample: MeasureInput, options: SlicedOptions) -> Tensor:
    """Return the points, each repeated by its integer weight."""
    points = validate_measures([sample], options.space, options.dtype).points.detach()
    if sample.weights is None:
        return points
    field = sample.weights_field
    counts = as_tensor(sample.weights, field).detach()
    if (is_fractional := counts != counts.round()).any():
        if (counts == counts[0]).all():
            return points
        index_text, value = find_first_entry(is_fractional, counts)
        message = "a permutation test requires weights that are integer counts of observations"
        raise InputError(field + index_text, f"is {value:g}; {message}")
    max_count = max(len(points), _MAX_EXPANDED_VALUES // points[0].numel())
    if counts.sum() > max_count:
        message = f"sum to {counts.sum():,.0f} observations, but a test takes at most {max_count:,}"
        raise InputError(field, f"{message}; use a random subsample")
    return points.repeat_interleave(counts.long().to(points.device), 0)
