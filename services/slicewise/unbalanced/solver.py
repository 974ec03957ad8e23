"""Unbalanced transport for one pair in any space: solver selection, and gradients."""

import itertools
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend, get_host_backend
from slicewise.backends.devices import copy_to_device
from slicewise.backends.first_order import mark_first_order
from slicewise.backends.interface import Problem
from slicewise.backends.presorted import (
    AcceleratorPair,
    HostPair,
    InverseRho,
    PresortedPair,
    SliceOptions,
    Vector,
)
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.core.unbalanced_options import BALANCED_RHO, Rho, validate_equal_masses
from slicewise.exact.solver import compute_distance_table
from slicewise.sliced.device_directions import DeviceDirections
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.spaces.directions import Directions
from slicewise.unbalanced import unsliced
from slicewise.unbalanced.default_rho import compute_default_rho
from slicewise.unbalanced.mass_normalization import PairResult, PairWeights
from slicewise.unbalanced.outliers import remove_outliers
from slicewise.unbalanced.suot import GradientCallback, solve_suot
from slicewise.unbalanced.usw import solve_stochastic_usw, solve_usw
from slicewise.unbalanced.weighted_pair import WeightedPair

#: With fewer points times directions, a GPU's launches take longer than the CPU's whole solve.
MIN_DEVICE_ENTRIES = {"usw": 1 << 16, "suot": 1 << 12}

type _Directions = np.ndarray | Tensor


class PairSolver:
    """Solves unbalanced transport between single measures, with the options of `estimator`.

    The solvers work on features. `cost_unit` converts their costs to the space's units.
    """

    def __init__(self, estimator: SlicedEstimator) -> None:
        options, user_directions = estimator.options, estimator.user_directions
        assert options.unbalanced
        self.estimator, self.options = estimator, options.unbalanced
        self.space, self.p = options.space, float(options.p)
        if estimator.y is not None and not len(estimator.y.points):
            message = "is 'uniform', but unbalanced transport needs points to reweight"
            raise InputError("y", f"{message}; pass a sample of the uniform distribution")
        if user_directions is not None and user_directions.requires_grad:
            message = "requires a gradient, which unbalanced transport does not provide"
            raise InputError("directions", f"{message}; pass directions.detach()")
        self.is_stochastic = self.options.stochastic and not estimator.is_exact
        # An outlier can project close to the other points on directions that the caller chose.
        may_hide_outliers = user_directions is not None and (
            self.options.method == "suot"
            or len(user_directions) < self.space.get_feature_count(estimator.x.points)
        )
        self._removes_outliers = (
            self.space.is_linear and not self.space.is_circular and not may_hide_outliers
        )
        with np.errstate(over="ignore"):
            self.cost_unit = float(np.float64(self.space.length_unit) ** self.p)
        self.slice_weights: np.ndarray | None = None
        self._is_proposal_fitted = False

    @cached_property
    def rho(self) -> Rho:
        self.estimator.validate_cost_range()
        return self.options.parse_rho() or (compute_default_rho(self.estimator),) * 2

    def fit_proposal(self, progress: Progress | None) -> None:
        """Set `slice_weights`, if the estimator samples its directions by importance."""
        estimator = self.estimator
        if estimator.importance_sampler and not self._is_proposal_fitted:
            estimator.fit_proposal(progress)
            directions = estimator.sample_directions(estimator.initial_projection_count)
            self.slice_weights, self._is_proposal_fitted = (
                _get_slice_weights(directions, self.p),
                True,
            )

    def compute_cost(
        self, x: Measures, directions: _Directions, progress: Progress | None
    ) -> Tensor:
        """Return the cost to y from `x`, which takes the total mass of the estimator's x."""
        estimator, y = self.estimator, self.estimator.evaluator.y
        assert y is not None
        features = replace(estimator.compute_features(x), total_masses=estimator.x.total_masses)
        return self._solve_pair(features, y, directions, progress)[0]

    def _solve_pair(
        self, x: Measures, y: Measures, directions: _Directions, progress: Progress | None
    ) -> tuple[Tensor, PairResult, PairWeights]:
        """Return the differentiable cost between two measures of features, with its details."""
        outlier_penalty = None
        if self._removes_outliers:
            x, y, outlier_penalty = remove_outliers(x, y, self.rho, self.p)
        inputs = [x.points, y.points, x.get_unnormalized_weights(), y.get_unnormalized_weights()]
        needs_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        gradients = [torch.zeros_like(t, dtype=torch.float64) for t in inputs if needs_grad]

        def split_vector(vector: Vector) -> tuple[Tensor, Tensor]:
            return weights.layout.split(copy_to_device(vector, x.points))

        def add_gradients(
            indices: np.ndarray, grad_coordinates: Vector, grad_masses: Vector
        ) -> None:
            block = copy_to_device(directions, x.points)[copy_to_device(indices, x.points)]
            slice_weight = 1 / len(directions)
            for index, grad_output in enumerate(split_vector(grad_coordinates)):
                if projection := self.estimator.evaluator.projection:
                    gradient = projection.pull_back(inputs[index].double(), block, grad_output)
                else:
                    gradient = grad_output.T @ block
                gradients[index].add_(gradient, alpha=slice_weight)
            for index, gradient in enumerate(split_vector(grad_masses)):
                gradients[2 + index].add_(gradient, alpha=slice_weight)

        if self.estimator.is_unsliced:
            features = x.points.detach().double(), y.points.detach().double()
            costs = compute_distance_table(*features, self.space, progress) ** self.p
            weights = self._create_weights(x, y, float(costs.max()))
            result = unsliced.solve_unsliced(costs.numpy(), weights, self.options, progress)
        else:
            pair = self._presort_pair(x, y, directions, self.slice_weights, progress)
            max_cost, on_device = pair.compute_max_ground_cost(), isinstance(pair, AcceleratorPair)
            weights = self._create_weights(x, y, max_cost, on_device=on_device)
            if self.is_stochastic:
                resampled_pairs = (
                    self._presort_pair(x, y, *self._resample_directions(step), progress)
                    for step in itertools.count()
                )
                result = solve_stochastic_usw(
                    pair, resampled_pairs, weights, self.options, progress
                )
            else:
                callback = add_gradients if needs_grad else None
                result = self._solve_presorted(pair, weights, progress, callback)

        cost = x.points.new_full((), result.cost * self.cost_unit, dtype=torch.float64)
        if needs_grad and result.marginals is not None:
            weights = weights if isinstance(result.potentials, Tensor) else weights.on_host
            gradients[2:] = split_vector(weights.compute_mass_gradient(result.potentials))
            if x.points.requires_grad or y.points.requires_grad:
                # By the envelope theorem, the marginals can be held fixed.
                u, v = map(Measures.from_points, inputs[:2], split_vector(result.marginals))
                evaluator = replace(self.estimator.evaluator, x=u, y=v)
                arguments = False, scale_progress(progress, 0, 0)
                if self.slice_weights is None:
                    distance, _ = evaluator.compute_distances(directions, *arguments)
                else:
                    distance, _ = self.estimator.compute_range(
                        evaluator, len(directions), slice(None), *arguments
                    )
                transport_cost = result.transported_mass * distance.view(()) ** self.p
                cost = cost + (transport_cost - transport_cost.detach())
        for tensor, gradient in zip(inputs, gradients, strict=False):
            cost = cost + self.cost_unit * ((tensor - tensor.detach()) * gradient).sum()
        cost = mark_first_order(cost)
        if outlier_penalty is None:
            return cost, result, weights
        return cost + outlier_penalty, _add_cost(result, float(outlier_penalty.detach())), weights

    def _solve_presorted(
        self,
        pair: PresortedPair,
        weights: PairWeights,
        progress: Progress | None,
        add_gradients: GradientCallback | None = None,
    ) -> PairResult:
        if pair.slice_count == 1:  # both methods coincide, and the result has marginals
            return solve_suot(pair, weights, self.options, progress)
        if self.options.method == "usw":
            return solve_usw(pair, weights, self.options, progress)
        return solve_suot(pair, weights, self.options, progress, add_gradients, self.slice_weights)

    def _resample_directions(self, step: int) -> tuple[_Directions, np.ndarray | None]:
        if self.slice_weights is None:
            return self.estimator.resample_directions(step), None
        directions = self.estimator.resample_weighted_directions(step)
        return directions.vectors, _get_slice_weights(directions, self.p)

    def _presort_pair(
        self,
        x: Measures,
        y: Measures,
        directions: _Directions,
        slice_weights: np.ndarray | None,
        progress: Progress | None,
    ) -> PresortedPair:
        options = self._get_slice_options(len(directions))

        def presort_slices(rows: slice, inverse_rho: InverseRho) -> HostPair:
            problem = self._build_problem(directions[rows], progress)
            slice_options = options._replace(inverse_rho=inverse_rho)
            return get_host_backend().presort_pairs(problem, x, y, slice_options)(0, 0).on_host

        if slice_weights is not None and self.options.method == "usw":
            return WeightedPair(presort_slices, slice_weights, options.inverse_rho)
        on_device = self._should_use_device(
            x.points, len(x.points) + len(y.points), len(directions)
        )
        backend = get_backend(x.points) if on_device else get_host_backend()
        problem = self._build_problem(directions, progress)
        return backend.presort_pairs(problem, x, y, options)(0, 0)

    def _build_problem(self, directions: _Directions, progress: Progress | None) -> Problem:
        evaluator = self.estimator.evaluator
        return evaluator.build_problem(directions, progress=scale_progress(progress, 0, 0))

    def _should_use_device(self, points: Tensor, point_count: int, direction_count: int) -> bool:
        """Return whether a pair with `point_count` points in total is solved on a GPU."""
        method = "suot" if direction_count == 1 else self.options.method
        is_weighted = self.slice_weights is not None  # only the host solvers apply weights
        if is_weighted or point_count * direction_count < MIN_DEVICE_ENTRIES[method]:
            return False
        return get_backend(points).can_presort_on_device(
            points, is_circular=self.space.is_circular, with_mixture=method == "usw"
        )

    def _get_slice_options(
        self, direction_count: int, thread_count: int | None = None
    ) -> SliceOptions:
        is_per_slice = self.options.method == "suot" or direction_count == 1
        accuracy = max(self.options.tolerance / (2 if is_per_slice else 100), 1e-13)
        inverse_rho = self.cost_unit / self.rho[0], self.cost_unit / self.rho[1]
        return SliceOptions(inverse_rho, accuracy, thread_count)

    def _create_weights(
        self, x: Measures, y: Measures, max_cost: float, *, on_device: bool = False
    ) -> PairWeights:
        rho = self.rho[0] / self.cost_unit, self.rho[1] / self.cost_unit
        scaled_cost = max_cost * self.cost_unit
        if not (min(rho) > 0 and max(max_cost, scaled_cost, max_cost / min(rho)) < 1e150):
            message = f"= {self.p:g} makes the costs overflow; rescale the points or reduce p"
            raise InputError("p", message)
        total_masses = get_total_mass(x), get_total_mass(y)
        if self.rho == BALANCED_RHO:
            validate_equal_masses(total_masses)
            total_masses = total_masses[0], total_masses[0]  # rho would amplify their difference
        a, b = x.get_weights().detach(), y.get_weights().detach()
        if on_device:
            is_uniform = x.weights is None and y.weights is None
            return PairWeights(a, b, total_masses, rho, max_cost, is_uniform=is_uniform)
        return PairWeights(a.numpy(force=True), b.numpy(force=True), total_masses, rho, max_cost)


def _get_slice_weights(directions: Directions | DeviceDirections, p: float) -> np.ndarray | None:
    if isinstance(directions, Directions) or directions.weight_roots is None:
        return None
    return np.asarray(directions.weight_roots.numpy(force=True) ** p)


def _add_cost(result: PairResult, cost: float) -> PairResult:
    slice_costs = None if result.slice_costs is None else result.slice_costs + cost
    return replace(result, cost=result.cost + cost, slice_costs=slice_costs)


def get_total_mass(x: Measures) -> float:
    """Return the sum of a single measure's weights before normalization."""
    return 1.0 if x.total_masses is None else x.total_masses.item()
