"""The Monte Carlo estimator of sliced distances, for a pair or a matrix in any space."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.deferred_checks import fetch_to_host
from slicewise.backends.device_sampling import StepBatch
from slicewise.backends.devices import copy_to_device, is_on_host
from slicewise.backends.first_order import mark_first_order
from slicewise.backends.interface import Projection, SliceTable, SortCache
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, make_monotonic, scale_progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.core.standardization import Standardization, fit_standardization
from slicewise.sliced.device_directions import (
    DeviceDirections,
    get_device_directions,
    sample_direction_batch,
)
from slicewise.sliced.evaluator import SliceEvaluator, UnslicedEvaluator
from slicewise.sliced.importance.sampler import ImportanceSampler, Proposal, serialize_proposal
from slicewise.sliced.max_sliced import find_max_direction
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces.directions import Directions, bypass_direction_cache

# With fewer directions, an interval can meet a tolerance by chance.
_MIN_TOLERANCE_PROJECTIONS = 64
_IDENTITY_DIRECTION = np.ones((1, 1))


@dataclass(frozen=True)
class Estimate:
    """Float64 results for every pair of measures."""

    distances: Tensor  # (M, K)
    #: (M, K, 3): the standard error, and the lower and upper bounds of the 95% interval.
    error_estimates: np.ndarray | None
    n_projections: int
    converged: bool | None
    standardization: Standardization | None
    direction: Tensor | None = None  # the maximizer, with aggregate="max"
    gap: float | None = None
    # The remaining fields are set by unbalanced transport only.
    iterations: int | None = None
    rho: tuple[float | None, float | None] | None = None
    marginals: tuple[Tensor, Tensor] | tuple[None, None] = (None, None)

    def get_pair_errors(self) -> tuple[float | None, tuple[float, float] | None]:
        """Return the standard error and the interval of a single pair."""
        if self.error_estimates is None:
            return None, None
        standard_error, lower, upper = self.error_estimates[0, 0].tolist()
        return standard_error, (lower, upper)


class SlicedEstimator:
    """Estimates the distance from each measure of `x` to each of `y`, or of `x` if `y` is None.

    `run` computes the estimate in rounds, and only a tolerance needs more than one. A caller that
    distributes a round evaluates the slices itself, and then calls `finish_round`.

    With `importance_sampling`, directions may be weighted and depend on the data. It must be off
    where results from different data have to share their directions, as in a kernel matrix.

    Attributes:
        is_paired: Each measure of `x` is compared only with the one of `y` at the same index.
        is_one_dimensional: The data lies on a line or a circle, and needs no slicing.
        is_unsliced: The distance is the unsliced one, exact or certified.
        is_exact: Either of the above, so the result has no sampling error.
        estimates_sampling_error: Each round computes standard errors and intervals.
    """

    def __init__(
        self,
        x: Measures,
        y: Measures | None,
        options: SlicedOptions,
        *,
        compute_intervals: bool,
        importance_sampling: bool = False,
        is_paired: bool = False,
    ) -> None:
        self.x, self.y, self.options, self.compute_intervals = x, y, options, compute_intervals
        self.is_paired = is_paired
        self.dtype = options.dtype or torch.promote_types(x.points.dtype, (y or x).points.dtype)
        self.point_shape = tuple(x.points.shape[1:])
        self.user_directions = options.validate_directions(self.point_shape)
        space = options.space
        self.is_one_dimensional = space.is_linear and space.get_feature_count(x.points) == 1
        self.is_unsliced = options.method != "sliced" and not self.is_one_dimensional
        if self.is_unsliced and y is not None and not len(y.points):
            message = (
                f"{options.method!r} needs points in y; pass a sample of the uniform distribution"
            )
            raise InputError("method", message)
        self.is_exact = self.is_one_dimensional or self.is_unsliced
        self.initial_projection_count, self.max_projection_count = self._get_projection_counts()
        self.estimates_sampling_error = (
            compute_intervals
            and self.user_directions is None
            and self.max_projection_count > 1
            and options.aggregate == "mean"
        )
        self.importance_sampler: ImportanceSampler | None = None
        if importance_sampling and self.can_weight_directions:
            self.importance_sampler = ImportanceSampler.from_options(options, self.point_shape)
        self._proposal: Proposal | None = None
        self._evaluator: SliceEvaluator | None = None
        self._directions: Directions | DeviceDirections | None = None
        self._sort_cache_directions, self._sort_cache = np.empty(0), SortCache()

    def _get_projection_counts(self) -> tuple[int, int]:
        """Return the number of directions in the first round, and the maximum in any round."""
        if self.is_exact:
            return 1, 1
        if self.user_directions is not None:
            return len(self.user_directions), len(self.user_directions)
        options, max_count = self.options, self.options.max_projection_count
        min_count = _MIN_TOLERANCE_PROJECTIONS if options.tolerance else 1
        return min(max(options.n_projections, min_count), max_count), max_count

    @property
    def can_weight_directions(self) -> bool:
        """Whether the estimate is a mean over sampled directions, between discrete measures."""
        return (
            not self.is_exact
            and self.user_directions is None
            and self.options.aggregate == "mean"
            and (self.options.unbalanced is None or self.initial_projection_count > 1)
            and (self.y is None or self.y.points.shape[0] > 0)
        )

    @property
    def evaluator(self) -> SliceEvaluator:
        """Built on first use, because it may copy points that the caller will reject."""
        if self._evaluator is None:
            self._evaluator = self._build_evaluator()
        return self._evaluator

    def _build_evaluator(self) -> SliceEvaluator:
        operands = [self.x] if self.y is None else [self.x, self.y]
        options, space, standardization, projection = self.options, self.options.space, None, None
        if options.standardize:
            standardization = fit_standardization(operands)
            operands = [standardization.transform_measures(measures) for measures in operands]
        if not space.is_linear:
            cost = space.estimate_cost(self.x.points)
            projection = Projection(
                space.project,
                space.project_vjp,
                cost.projection_seconds,
                cost.autograd_memory_factor,
                space.fused_projection,
                space.list_projection_factors(self.point_shape),
            )
        x = self.compute_features(operands[0])
        y = None if self.y is None else self.compute_features(operands[1])
        evaluator_class = UnslicedEvaluator if self.is_unsliced else SliceEvaluator
        use_float32 = self.dtype == torch.float32
        # A single pair has all directions to itself, so it needs no bound on an unsampled tail.
        sampler, is_matrix = self.importance_sampler, sum(map(len, operands)) > 2
        tail_factors = list(sampler.singular_factors.values()) if sampler and is_matrix else []
        return evaluator_class(
            x,
            y,
            options,
            use_float32,
            standardization,
            projection,
            tail_factors,
            is_paired=self.is_paired,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the distances."""
        return len(self.x), 1 if self.is_paired else len(self.y or self.x)

    def select_pairs(self, rows: range, options: SlicedOptions | None = None) -> "SlicedEstimator":
        """Restrict a batch of pairs, or of measures with one y. `options` may change only ρ."""
        assert self.y is not None
        selected = copy.copy(self)
        selected.options, selected._evaluator = options or self.options, None
        selected.x = self.x.slice_measures(rows.start, rows.stop)
        selected.y = self.y.slice_measures(rows.start, rows.stop) if self.is_paired else self.y
        selected.is_paired = self.is_paired and len(rows) > 1
        return selected

    def compute_features(self, measures: Measures) -> Measures:
        """Return `measures` with each point replaced by its features."""
        space, points = self.options.space, measures.points
        if points.shape[0]:
            features = space.compute_features(points)
        else:  # the uniform distribution
            feature_count = space.get_feature_count(self.x.points)
            features = points.new_empty(0, feature_count, dtype=torch.float64)
        if not space.is_linear:
            allows_float32 = space.supports_float32 and not self.is_unsliced
            features = features.to(self.dtype if allows_float32 else torch.float64)
        return Measures(features, measures.weights, measures.starts, measures.total_masses)

    def sample_directions(self, count: int) -> Directions | DeviceDirections:
        """Return the seed's first `count` directions, on the device of the points."""
        if self._directions is None or self._directions.vectors.shape[0] != count:
            options, points = self.options, self.x.points
            arguments = self.point_shape, count, options.seed, options.sampling
            if self._proposal:
                rng = create_substream_rng(options.seed, RngPurpose.IMPORTANCE)
                self._directions = self._proposal.sample(count, rng, float(options.p), points)
            elif is_on_host(points):
                self._directions = options.space.sample_directions(*arguments)
            else:
                self._directions = get_device_directions(options.space, *arguments, points)
        return self._directions

    def replace_directions(self, directions: Directions) -> None:
        """Use `directions` in place of the seed's, which are as many."""
        self._directions = directions

    def get_directions(self, count: int) -> np.ndarray | Tensor:
        """Return the user's directions if there are any, and otherwise `count` sampled ones."""
        if self.is_exact:
            if (points := self.x.points).is_cpu:
                return _IDENTITY_DIRECTION
            return points.new_ones(1, 1, dtype=torch.float64)
        if self.user_directions is not None:
            return self.user_directions
        return self.sample_directions(count).vectors

    def get_host_directions(self) -> np.ndarray:
        """Return the first round's directions, detached from autograd."""
        directions = self.get_directions(self.initial_projection_count)
        return directions.numpy(force=True) if isinstance(directions, Tensor) else directions

    def export_directions(self, vectors: Tensor) -> Tensor:
        """Convert internal directions to the format of the `directions` argument."""
        exported = self.options.space.export_directions(vectors, self.point_shape)
        return exported.to(self.x.points.device, copy=True)

    def resample_directions(self, step: int) -> np.ndarray:
        """Return new directions for one step of an iterative solver, unless they are fixed."""
        if self.is_exact or self.user_directions is not None:
            return self.get_host_directions()
        space, sampling = self.options.space, self.options.sampling
        count, seed = self.initial_projection_count, self._derive_seed(step)
        with bypass_direction_cache():
            return space.sample_directions(self.point_shape, count, seed, sampling).vectors

    def resample_weighted_directions(self, step: int) -> DeviceDirections:
        """As `resample_directions`, from the fitted proposal and on the host."""
        assert self._proposal
        rng = create_substream_rng(self._derive_seed(step), RngPurpose.IMPORTANCE)
        count, like = self.initial_projection_count, torch.empty(0, device="cpu")
        return self._proposal.sample(count, rng, float(self.options.p), like)

    def get_step_directions(self, step: int) -> Tensor:
        """Return `resample_directions(step)` on the points' GPU, without a synchronization."""
        if self.is_exact or self.user_directions is not None:
            return self._fixed_device_directions
        return self._step_directions.get_samples(step, self._sample_step_directions)

    def _derive_seed(self, step: int) -> int:
        rng = create_substream_rng(self.options.seed, RngPurpose.RESAMPLED_DIRECTIONS, step)
        return int(rng.integers(2**62))

    def _sample_step_directions(self, steps: range) -> Tensor:
        options, count = self.options, self.initial_projection_count
        seeds = [self._derive_seed(step) for step in steps]
        return sample_direction_batch(
            options.space, self.point_shape, count, seeds, options.sampling, self.x.points
        ).vectors

    @cached_property
    def _step_directions(self) -> StepBatch:
        return StepBatch(self.initial_projection_count * math.prod(self.point_shape))

    @cached_property
    def _fixed_device_directions(self) -> Tensor:
        directions = self.get_directions(self.initial_projection_count)
        return copy_to_device(directions, self.x.points).detach()

    @torch.no_grad()
    def validate_cost_range(self) -> None:
        """Check that distance**p is within [1e-120, 1e305] for a subsample of the points.

        Solvers that work on costs need this, because they cannot rescale as a distance does.
        """
        space, p = self.options.space, self.options.p
        # Building the evaluator computes the features of every point, which can be slow.
        source = self.evaluator if self.options.standardize else self
        clouds = [measures.points for measures in (source.x, source.y) if measures is not None]
        subsample = torch.cat([points[:: 1 + len(points) // 16] for points in clouds])
        features = space.compute_features(subsample).double()
        distances = space.compute_feature_distance(features[:1], features)
        max_distance = float(distances.max()) * space.length_unit
        if max_distance and not -120 < p * math.log10(max_distance) < 305:
            failure = "overflow" if max_distance > 1 else "underflow"
            message = f"is {p:g}, and at distances near {max_distance:.3g} costs {failure}"
            raise InputError("p", f"{message}; rescale the points, or lower p")

    def compute_cost(
        self, x: Measures, directions: np.ndarray | Tensor, progress: Progress | None
    ) -> Tensor:
        """Return the cost between the measure `x` and the estimator's `y`.

        The sorted slices of `y` are cached for as long as `directions` is unchanged.
        """
        previous = self._sort_cache_directions
        if isinstance(directions, Tensor):
            self._sort_cache_directions, self._sort_cache = np.empty(0), SortCache()
        elif not (directions is previous or np.array_equal(directions, previous)):
            self._sort_cache_directions, self._sort_cache = directions, SortCache()
        evaluator = replace(self.evaluator, x=self.compute_features(x), sort_cache=self._sort_cache)
        distances, _ = evaluator.compute_distances(directions, False, progress)
        return distances.view(()) ** float(self.options.p)

    def run(self, progress: Progress | None) -> Estimate:
        """Compute the estimate in this process."""
        if self.options.aggregate == "max":
            return self._maximize_over_directions(progress)
        if sampler := self.importance_sampler:
            progress = make_monotonic(progress)
            if (
                sampler.singular_factors
                and not is_on_host(self.x.points)
                and not self.options.tolerance
            ):
                return self._run_speculatively(sampler, progress)
            self.fit_proposal(progress)
        return self._run_rounds(progress)

    def _run_speculatively(self, sampler: ImportanceSampler, progress: Progress | None) -> Estimate:
        """Assume that the data needs no singular proposal, and start again if it does.

        The decision reaches the host with the result, so ordinary data costs one synchronization.
        """
        pilot_progress = scale_progress(progress, 0, 0)
        summary = sampler.summarize_measures(self.evaluator, pilot_progress)
        host_summary = summary.to("cpu", non_blocking=True)
        self._set_proposal(sampler.fit_gaussian(self.evaluator, pilot_progress))
        estimate = self._run_rounds(progress)
        if not self.estimates_sampling_error:  # otherwise, fetching the slices has synchronized
            host_summary = torch.from_numpy(fetch_to_host(summary))
        if (proposal := sampler.fit_singular(host_summary.numpy())) is None:
            return estimate
        self._set_proposal(proposal)
        return self._run_rounds(progress)

    def fit_proposal(self, progress: Progress | None) -> None:
        """Adapt the distribution of directions to the data, if importance sampling applies."""
        if (sampler := self.importance_sampler) is None:
            return
        proposal, progress = None, scale_progress(progress, 0, 0)
        if sampler.may_be_concentrated(self.evaluator):
            summary = sampler.summarize_measures(self.evaluator, progress)
            proposal = sampler.fit_singular(fetch_to_host(summary))
        self._set_proposal(proposal or sampler.fit_gaussian(self.evaluator, progress))

    def export_proposal(self) -> dict[str, Any] | None:
        """Return the arrays that `load_proposal` needs, or None if directions are uniform."""
        return serialize_proposal(self._proposal) if self._proposal else None

    def load_proposal(self, stored: dict[str, Any] | None) -> None:
        """Use the proposal that another estimator of the same problem has fitted."""
        if stored and self.importance_sampler and not self._proposal:
            self._set_proposal(self.importance_sampler.deserialize_proposal(stored))

    def _set_proposal(self, proposal: Proposal | None) -> None:
        self._proposal, self._directions = proposal, None

    def compute_range(
        self,
        evaluator: SliceEvaluator,
        count: int,
        indices: slice,
        return_slices: bool,
        progress: Progress | None,
    ) -> tuple[Tensor, SliceTable | None]:
        """Run `evaluator` on `indices` of a round's `count` directions, with their weights."""
        if self._proposal:
            directions = self.sample_directions(count)
            return evaluator.compute_sampled_distances(directions, indices, return_slices, progress)
        return evaluator.compute_distances(
            self.get_directions(count)[indices], return_slices, progress
        )

    def _run_rounds(self, progress: Progress | None) -> Estimate:
        count, completed, previous, errors = self.initial_projection_count, 0.0, None, None
        while True:
            fraction = self.get_round_fraction(completed)
            round_progress = scale_progress(progress, completed, fraction)
            if self.estimates_sampling_error:
                distances, errors, previous = self.evaluator.compute_with_errors(
                    self.sample_directions(count), previous, round_progress
                )
            else:
                distances, _ = self.compute_range(
                    self.evaluator, count, slice(None), False, round_progress
                )
            result = self.finish_round(count, distances, errors)
            if isinstance(result, Estimate):
                return result
            count, completed = result, completed + fraction

    def get_round_fraction(self, completed_fraction: float) -> float:
        """Return the fraction of progress to assign to the next round.

        With a tolerance, the number of rounds is not known in advance.
        """
        if self.initial_projection_count == self.max_projection_count:
            return 1
        return (1 - completed_fraction) * (0.7 if completed_fraction else 0.1)

    def finish_round(
        self, count: int, distances: Tensor, error_estimates: np.ndarray | None
    ) -> Estimate | int:
        """Return the estimate after `count` directions, or the count for another round."""
        tolerance, converged = self.options.tolerance, None
        if self.is_exact:
            converged = True if tolerance else None
            if self.compute_intervals and self.user_directions is None:
                error_estimates = fetch_to_host(distances)[..., None] * [0, 1, 1]
        elif tolerance:
            assert error_estimates is not None
            error = _compute_relative_error(distances.numpy(force=True), error_estimates)
            error_ratio = error / tolerance
            if not (converged := error_ratio <= 1) and count < self.max_projection_count:
                next_count = _choose_next_count(count, error_ratio, self.sample_directions(count))
                return min(next_count, self.max_projection_count)
        count, standardization = 0 if self.is_unsliced else count, self.evaluator.standardization
        return Estimate(distances, error_estimates, count, converged, standardization)

    def _maximize_over_directions(self, progress: Progress | None) -> Estimate:
        """By the envelope theorem, the gradients are those of the maximizing slice."""
        evaluator, count = self.evaluator, self.initial_projection_count
        maximizer = find_max_direction(
            evaluator,
            self.point_shape,
            self.get_host_directions(),
            optimize=self.user_directions is None and not self.is_exact,
            progress=progress,
        )
        distances, _ = evaluator.compute_distances(maximizer, False, None)
        distances = mark_first_order(distances)  # a second derivative would omit its change
        direction = self.export_directions(torch.tensor(maximizer))[0]
        return Estimate(distances, None, count, None, evaluator.standardization, direction)


def _compute_relative_error(distances: np.ndarray, error_estimates: np.ndarray) -> float:
    """Return the largest relative deviation of an interval bound from its distance."""
    lower, upper = error_estimates[..., 1], error_estimates[..., 2]
    half_widths = np.maximum(upper - distances, distances - lower)
    return float((half_widths / np.where(distances > 0, distances, 1)).max())


def _choose_next_count(
    count: int, error_ratio: float, directions: Directions | DeviceDirections
) -> int:
    """Assume that the error decreases as 1 / √count, and round up to complete frames.

    A complete frame has a far smaller error than a partial one.
    """
    target_count = math.ceil(count * min(max(1.1 * min(error_ratio, 3) ** 2, 1.5), 8))
    group_size = directions.replicate_count or directions.frame_size
    if 2 * target_count < group_size:
        return target_count
    return -(-target_count // group_size) * group_size
