"""The validated terms of a functional, and their evaluation on the moving measure."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.deferred_checks import DeferredChecks
from slicewise.backends.interface import MAX_CIRCULAR_P
from slicewise.core.errors import InputError, is_finite_number
from slicewise.core.inference_mode import call_with_inference_tensors
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.distributions.densities import LogDensity, build_log_density, sum_curvatures
from slicewise.distributions.families import Distribution, Mixture, as_cloud_or_distribution
from slicewise.distributions.sampling import sample_valid_points
from slicewise.flows.grid import ResolvedGrid
from slicewise.flows.interaction import build_grid_energy, compute_interaction_energy
from slicewise.flows.terms import (
    AnyTerm,
    Interaction,
    Potential,
    SlicedWasserstein,
    Term,
    Wasserstein,
)
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import CAPTURABLE_SPACES
from slicewise.spaces.isometries import compute_frechet_mean
from slicewise.unbalanced.solver import PairSolver
from slicewise.validation.arrays import check_finite
from slicewise.validation.measures import MeasureInput, check_compatible_points, validate_measures

MIN_TARGET_SAMPLE_SIZE = 1000
_PROGRESS_INTERVAL_SECONDS = 0.05
_DEFAULT_UNBALANCED_MAX_ITERATIONS = 20  # for one evaluation of a sliced term

#: Above this number of coordinates or pairs, kernel launches are a small fraction of a step, and a
#: CUDA graph would only occupy memory.
_MAX_GRAPH_ENTRIES = 1 << 25

type DirectionArray = np.ndarray | Tensor
#: Maps the measure, the directions and a progress callback to a 0-d tensor.
type Energy = Callable[[Measures, Any, Progress | None], Tensor]


def validate_or_sample_measure(
    source: MeasureInput | Distribution,
    field: str,
    options: SlicedOptions,
    sample_size: int,
    substream: int,
) -> Measures:
    """Validate points, or sample `sample_size` points from a distribution with RNG `substream`."""
    if isinstance(source, MeasureInput):
        return validate_measures([source], options.space, options.dtype).detach()
    rng = create_substream_rng(options.seed, RngPurpose.FLOW_POINTS, substream)
    dtype = options.dtype or torch.float64
    return Measures.from_points(
        sample_valid_points(source, options.space, sample_size, rng, field, dtype)
    )


class Functional:
    """A weighted sum of energies, plus an entropy term that each scheme handles differently.

    Attributes:
        template: A measure with the size, weights and device of those that will be evaluated.
        energies: Every term but the entropy, with its weight. The other lists describe subsets.
        proximal_estimator: Compares the measure with an earlier iterate. Its directions are used
            by every sliced term.
        relative_error: A bound on the relative error of a value.
    """

    def __init__(
        self,
        terms: Sequence[AnyTerm],
        template: Measures,
        options: SlicedOptions,
        grid: ResolvedGrid | None,
    ) -> None:
        if not terms:
            raise InputError("functional", "is empty; it needs at least one term")
        self.template, self.options, self.space, self.grid = template, options, options.space, grid
        self.proximal_estimator = SlicedEstimator(
            template, template, replace(options, p=2), compute_intervals=False
        )
        self.dtype = self.proximal_estimator.dtype
        self.relative_error = 16 * torch.finfo(self.dtype).eps
        self.entropy_weight, self.is_unbalanced = 0.0, False
        self.energies: list[tuple[float, Energy]] = []
        self.transport_terms: list[tuple[float, SlicedEstimator]] = []
        self.potential_terms: list[tuple[float, LogDensity]] = []
        self.mixture_terms: list[tuple[float, Mixture]] = []
        self.user_energies: list[Energy] = []
        self.interaction_count = 0
        # A line search needs the previous step's directions again.
        self._resample_directions = lru_cache(1)(self.proximal_estimator.resample_directions)
        self._placeholder_directions = template.points.new_zeros(1, 1)
        for index, term in enumerate(terms):
            self._add_term(term, index, f"functional[{index}]")

    def _add_term(self, term: AnyTerm, index: int, field: str) -> None:
        if not isinstance(term, Term):
            self.user_energies.append(_wrap_user_function(term, field, self.dtype))
            self.energies.append((1, self.user_energies[-1]))
        elif not (is_finite_number(term.weight) and term.weight > 0):
            if term.weight != 0:
                raise InputError(f"{field}.weight", f"is {term.weight!r}; it must be at least 0")
        elif isinstance(term, SlicedWasserstein):
            self.energies.append((term.weight / 2, self._add_transport(term, index, field)))
        elif isinstance(term, Potential):
            self.energies.append((term.weight, self._add_potential(term, f"{field}.distribution")))
        elif isinstance(term, Interaction):
            self.energies.append((term.weight, self._add_interaction(term, field)))
        else:
            self.entropy_weight += term.weight

    def _add_transport(self, term: SlicedWasserstein, index: int, field: str) -> Energy:
        options, points, unbalanced = self.options, self.template.points, term.unbalanced
        target_field = f"{field}.target"
        # The service passes a `MeasureInput`, which has the field names of its request.
        source = (
            term.target
            if isinstance(term.target, MeasureInput)
            else as_cloud_or_distribution(term.target, term.target_weights, target_field)
        )
        sample_size = max(len(points), MIN_TARGET_SAMPLE_SIZE)
        target = validate_or_sample_measure(source, target_field, options, sample_size, 1 + index)
        if isinstance(source, Distribution):
            target = replace(target, points=target.points.to(points.device))
        check_compatible_points(points, "initial", target.points, target_field)
        if isinstance(term, Wasserstein):
            options = replace(options, method="exact", directions=None)
        try:
            options = replace(options, unbalanced=unbalanced)
        except InputError as error:
            raise InputError(f"{field}.{error.field}", error.cause) from None
        if unbalanced and unbalanced.max_iterations is None and options.method == "sliced":
            # Near the target the cost is tiny, so closing its relative gap is slow and unnecessary.
            unbalanced = replace(unbalanced, max_iterations=_DEFAULT_UNBALANCED_MAX_ITERATIONS)
            options = replace(options, unbalanced=unbalanced)
        estimator = SlicedEstimator(self.template, target, options, compute_intervals=False)
        estimator.validate_cost_range()
        self.transport_terms.append((term.weight, estimator))
        if unbalanced is None:
            return estimator.compute_cost
        if unbalanced.stochastic:
            message = "does not apply to a flow, which samples new directions at each step; omit it"
            raise InputError(f"{field}.unbalanced.stochastic", message)
        self.is_unbalanced = True
        self.relative_error = max(self.relative_error, unbalanced.tolerance)
        return PairSolver(estimator).compute_cost

    def _add_potential(self, term: Potential, field: str) -> Energy:
        density = build_log_density(term.distribution, self.space, field)
        points = self.template.points
        check_compatible_points(points, "initial", points.new_empty(0, *density.point_shape), field)
        self.potential_terms.append((term.weight, density))
        if isinstance(term.distribution, Mixture):
            self.mixture_terms.append((term.weight, term.distribution))
        block_size = max(64, int(_PROGRESS_INTERVAL_SECONDS / density.seconds_per_point))
        grid_cache: list[Tensor] = []  # grid nodes do not move, so they are evaluated only once

        def compute_energy(x: Measures, _: DirectionArray, progress: Progress | None) -> Tensor:
            log_densities = grid_cache if self.grid and x.points is points else []
            if not log_densities:
                for block in x.points.split(block_size):
                    log_densities.append(density.evaluate(block))
                    if progress:
                        progress(0)
            return -x.get_weights() @ torch.cat(log_densities)

        return compute_energy

    def _add_interaction(self, term: Interaction, field: str) -> Energy:
        for name, value in (("attraction", term.attraction), ("repulsion", term.repulsion)):
            if not (is_finite_number(value) and abs(value) <= 100):
                raise InputError(f"{field}.{name}", f"is {value!r}; it must be from -100 to 100")
        exponents = attraction, repulsion = float(term.attraction), float(term.repulsion)
        if attraction <= repulsion:
            message = (
                f"is {attraction:g}; it must exceed repulsion, {repulsion:g}, "
                "or the points disperse without bound"
            )
            raise InputError(f"{field}.attraction", message)
        if self.grid and repulsion <= 0:
            message = f"is {repulsion:g}; on a grid it must be above 0, so that W(0) is finite"
            raise InputError(f"{field}.repulsion", message)
        self.interaction_count += 1
        compute_grid_energy = self.grid and build_grid_energy(self.grid, exponents)

        def compute_energy(x: Measures, _: DirectionArray, progress: Progress | None) -> Tensor:
            if compute_grid_energy and x.points is self.template.points:
                return compute_grid_energy(x.get_weights())
            return compute_interaction_energy(x, self.space, exponents, progress)

        return compute_energy

    @property
    def dimension(self) -> int:
        """The intrinsic dimension of the space."""
        return self.space.get_dimension(self.proximal_estimator.point_shape)

    @property
    def has_only_transport_energies(self) -> bool:
        return len(self.transport_terms) == len(self.energies)

    @property
    def is_stochastic(self) -> bool:
        """Whether the value depends on the random directions of each step."""
        return any(
            not estimator.is_exact and estimator.user_directions is None
            for _, estimator in self.transport_terms
        )

    def estimate_curvature(self) -> Tensor | None:
        """Approximate the Hessian for one point, if all energies are potentials that have one."""
        curvatures = [(weight, density.curvature) for weight, density in self.potential_terms]
        return sum_curvatures(curvatures) if len(curvatures) == len(self.energies) else None

    def compute_stable_step_size(self) -> float | None:
        """Return 1 / the maximum curvature, if all energies are quadratic costs in a flat space."""
        is_quadratic = self.space.is_linear and self.options.p == 2 and not self.is_unbalanced
        if not (is_quadratic and self.energies and self.has_only_transport_energies):
            return None
        # For a fixed matching the cost is quadratic, and a new matching can only decrease it.
        directions = torch.tensor(self.proximal_estimator.resample_directions(0))
        is_tall = len(directions) > directions.shape[1]
        gram = directions.T @ directions if is_tall else directions @ directions.T
        sliced_curvature = float(torch.linalg.eigvalsh(gram)[-1]) / len(directions)
        return 1 / sum(
            weight * (1 if estimator.is_exact else sliced_curvature)
            for weight, estimator in self.transport_terms
        )

    def compute_target_center(self, tolerance: float) -> Tensor | None:
        """Return the Fréchet mean of the targets, if all terms are balanced transport."""
        if self.is_unbalanced or self.entropy_weight or not self.has_only_transport_energies:
            return None
        targets = [
            (weight, estimator.y) for weight, estimator in self.transport_terms if estimator.y
        ]
        points = torch.cat([target.points.double() for _, target in targets])
        masses = torch.cat([weight * target.get_weights() for weight, target in targets])
        return compute_frechet_mean(
            self.space, points, masses / masses.sum(), "functional", tolerance
        )

    def _validate_points(self, points: Tensor) -> None:
        check_finite(points, "points", self.dtype)
        self.space.validate_points(points.detach(), "points")

    def get_validation_error(self, points: Tensor) -> str | None:
        """Return the reason why `points` are invalid in the space, or None if they are valid."""
        validate = partial(self._validate_points, points)
        try:
            with nullcontext() if points.is_cpu else DeferredChecks(validate):
                validate()
        except InputError as error:
            return str(error)
        return None

    def compute_validity(self, points: Tensor) -> Tensor:
        """Return whether `points` on a GPU are valid, as a 0-d tensor, without synchronizing."""
        validate = partial(self._validate_points, points)
        try:
            with DeferredChecks(validate) as checks:
                validate()
                return checks.compute_validity_flag()
        except InputError:  # from a check that cannot be deferred
            return points.new_zeros((), dtype=torch.bool)

    def is_capturable(self) -> bool:
        """Return whether a CUDA graph can capture the value and gradient, and would be faster."""
        points, estimators = self.template.points, [term[1] for term in self.transport_terms]
        direction_count = self.proximal_estimator.initial_projection_count
        entry_counts = [
            (len(points) + len(estimator.y.points)) * direction_count
            for estimator in estimators
            if estimator.y
        ]
        entry_counts.append(points.numel() * (len(points) if self.interaction_count else 1))
        synchronizes = (
            self.is_unbalanced
            or any(estimator.is_unsliced for estimator in estimators)
            or (self.space.is_circular and self.options.p > MAX_CIRCULAR_P)
        )
        return (
            not (points.is_cpu or synchronizes or self.user_energies)
            and type(self.space) in CAPTURABLE_SPACES
            and max(entry_counts) <= _MAX_GRAPH_ENTRIES
            and get_backend(points).can_capture_graphs(points)
        )

    def get_directions(self, step: int, *, always_sample: bool = False) -> DirectionArray:
        """Return the directions of `step`, or a placeholder if no term needs them."""
        if not (always_sample or self.transport_terms):
            return self._placeholder_directions
        if self.template.points.is_cpu or self.is_unbalanced or self.grid:
            return self._resample_directions(step)
        return self.proximal_estimator.get_step_directions(step)

    def fix_directions(
        self, step: int, progress: Progress | None, *, always_sample: bool = False
    ) -> "DeterministicFunctional":
        directions = self.get_directions(step, always_sample=always_sample)
        return DeterministicFunctional(self, directions, progress)


@dataclass(frozen=True)
class DeterministicFunctional:
    """The energies of a functional, evaluated along fixed directions."""

    functional: Functional
    directions: DirectionArray
    progress: Progress | None

    def __call__(self, x: Measures) -> Tensor:
        """Return the value, which is infinite if a point is outside the space."""
        if self.functional.get_validation_error(x.points):
            return x.points.new_full((), math.inf)
        return self.sum_terms(x)

    def sum_terms(self, x: Measures) -> Tensor:
        """Return the value, without validating the points."""
        if self.progress:
            self.progress(0)
        energies = self.functional.energies
        values = [weight * energy(x, self.directions, self.progress) for weight, energy in energies]
        if not energies or self.functional.user_energies:  # ensures that the sum has a gradient
            values.insert(0, 0 * x.points.flatten()[0])
        return reduce(torch.add, values)

    def build_proximal_cost(self, center: Measures) -> Callable[[Measures], Tensor]:
        """Return the function x ↦ SW₂²(x, center)."""
        options = self.functional.proximal_estimator.options
        estimator = SlicedEstimator(center, center, options, compute_intervals=False)
        return lambda x: estimator.compute_cost(x, self.directions, self.progress)


def _wrap_user_function(function: Callable[..., Tensor], field: str, dtype: torch.dtype) -> Energy:
    if not callable(function):
        raise InputError(field, "must be a term, such as Potential(…), or a torch function")
    try:
        inspect.signature(getattr(function, "forward", function)).bind(None, None)
    except (TypeError, ValueError):
        accepts_weights = False
    else:
        accepts_weights = True

    def compute_energy(x: Measures, *_: object) -> Tensor:
        points = x.points.to(dtype)
        args = (points, x.get_weights().to(dtype)) if accepts_weights else (points,)
        value = call_with_inference_tensors(function, *args)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(field, "must return a tensor with one element")
        return value.reshape(())

    return compute_energy
