"""SW-JKO on a neural generator (Bonet, 2023, Algorithm 7.1).

A step uses one fixed batch of latent points for both measures. Its problem is then deterministic,
and L-BFGS needs no learning rate. Early stopping on a validation batch prevents overfitting.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import ClassVar, Self

import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.distributions.densities import factorize_covariance
from slicewise.distributions.families import Distribution, WrappedNormal, validate_point
from slicewise.flows.euler import EulerStepper
from slicewise.flows.functional import DeterministicFunctional
from slicewise.flows.generator import (
    Architecture,
    NeuralModel,
    compute_normal_log_density,
    get_network,
)
from slicewise.flows.jko import JkoState, JkoStepper
from slicewise.optim.lbfgs import Objective, iterate_lbfgs
from slicewise.spaces.directions import sample_shifted_sobol
from slicewise.spaces.isometries import compute_frechet_mean

_VALIDATION_INTERVAL = 4  # in L-BFGS iterations
_MAX_VALIDATION_COUNT = 15
_MIN_VALIDATION_RATIO = 0.1  # of the decrease in validation loss to that in training loss
_NETWORK_PARAMETER_SCALE = 0.3
_INITIAL_FIT_ROUNDS = 12
_LANGEVIN_STEPS, _LANGEVIN_BATCH_COUNT = 100, 8
# The first index of the RNG substream for each use of latent points.
_VALUE_STREAM, _STEP_STREAM, _INITIAL_FIT_STREAM, _LANGEVIN_STREAM = range(4)

#: Maps the generated points and their mean log-density to a 0-d tensor.
type Loss = Callable[[Measures, Tensor], Tensor]


def get_batch_size(dimension: int) -> int:
    return max(512, 8 * dimension)


def get_initial_sample_size(dimension: int) -> int:
    """Return the size of the sample from an initial distribution that a network is fitted to."""
    return 4 * get_batch_size(dimension)


@dataclass(frozen=True, kw_only=True)
class NeuralJkoState(JkoState):
    """The tensors are those of `NeuralModel`."""

    base_point: Tensor
    mean: Tensor
    cholesky_factor: Tensor
    parameters: Tensor

    stored_keys: ClassVar = {
        **JkoState.stored_keys,
        "base_point": "base",
        "cholesky_factor": "root",
    }

    def scale_columns(self, factors: Tensor) -> Self:
        return replace(
            self,
            base_point=self.base_point * factors,
            mean=self.mean * factors,
            cholesky_factor=self.cholesky_factor * factors[:, None],
        )


@dataclass(frozen=True)
class NeuralJkoStepper(JkoStepper):
    initial_distribution: Distribution | None  # that `initial_measure` was sampled from
    n_points: int

    state_type = NeuralJkoState

    @property
    def _architecture(self) -> Architecture:
        return "realnvp" if self.functional.entropy_weight else "plain"

    def get_model(self, state: NeuralJkoState) -> NeuralModel:
        tensors = state.base_point, state.mean, state.cholesky_factor, state.parameters
        return NeuralModel(self.functional.space, self._architecture, *tensors)

    def get_measure(self, state: NeuralJkoState) -> Measures:
        """Every step uses the same latent points, so that snapshots show trajectories."""
        points = self.get_model(state).sample(self.n_points, seed=self.functional.options.seed)
        return Measures.from_points(points.to(self.initial_measure.points.device))

    def _sample_latents(self, *substream: int) -> Tensor:
        """Sample quasi-random normals, whitened to exact moments, which removes most noise."""
        dimension = self.functional.dimension
        rng = create_substream_rng(self.functional.options.seed, RngPurpose.LATENTS, *substream)
        uniforms = sample_shifted_sobol(dimension, get_batch_size(dimension), 1, rng)
        normals = torch.special.ndtri(torch.from_numpy(uniforms))
        normals -= normals.mean(0)
        factor = torch.linalg.cholesky(normals.T @ normals / len(normals))
        whitened: Tensor = torch.linalg.solve_triangular(factor, normals.T, upper=False).T
        return whitened.to(self.initial_measure.points.device, torch.float32).contiguous()

    def _generate_measure(
        self,
        model: NeuralModel,
        latents: Tensor,
        network_output: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Measures, Tensor]:
        """Return the points and their mean log-density, reusing `network_output` if it is given."""
        space, factor = model.space, model.cholesky_factor
        outputs, log_det_jacobian = network_output or _apply_network(model, latents)
        points = space.exp_from_frame(model.base_point, model.mean + outputs @ factor.T)
        log_densities = (
            compute_normal_log_density(latents) - log_det_jacobian - factor.diag().log().sum()
        )
        if self.functional.entropy_weight and not space.is_linear and points.isfinite().all():
            log_densities = log_densities - space.log_to_frame(model.base_point, points)[1]
        return Measures.from_points(points), log_densities.mean()

    def _compute_value(
        self, functional: DeterministicFunctional, x: Measures, mean_log_density: Tensor
    ) -> Tensor:
        weight = self.functional.entropy_weight
        return functional(x) + weight * mean_log_density if weight else functional(x)

    def _create_state(
        self,
        model: NeuralModel,
        functional: DeterministicFunctional,
        step: int,
        initial_step_size: float,
    ) -> NeuralJkoState:
        x, mean_log_density = self._generate_measure(model, self._sample_latents(_VALUE_STREAM))
        return NeuralJkoState(
            base_point=model.base_point,
            mean=model.mean,
            cholesky_factor=model.cholesky_factor,
            parameters=model.parameters,
            value=self._validate_value(self._compute_value(functional, x, mean_log_density), step),
            initial_step_size=initial_step_size,
        )

    def _fit_affine_map(
        self, sample: Measures, distribution: Distribution | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the base point, mean and Cholesky factor of a wrapped normal approximation."""
        space, points, weights = self.functional.space, sample.points, sample.get_weights()
        if isinstance(distribution, WrappedNormal):
            dimension = self.functional.dimension
            factor = factorize_covariance(distribution, dimension, "initial").to(points)
            base_point = validate_point(distribution.mean, space, "initial.mean").to(points)
            mean = 0 * factor[0].expand(dimension)
            return base_point, mean, factor if factor.ndim == 2 else factor.diag()
        base_point = compute_frechet_mean(space, points, weights, "initial")
        tangents = space.log_to_frame(base_point, points)[0]
        mean = weights @ tangents
        covariance = (tangents - mean).T * weights @ (tangents - mean)
        if not covariance.trace() > 0:
            message = "is a single point; a neural flow needs at least two distinct points"
            raise InputError("initial", message)
        variances = covariance.diag()
        ridge = 1e-6 * torch.where(variances > 0, variances, variances.mean())
        return base_point, mean, torch.linalg.cholesky(covariance + ridge.diag())

    def _fit_model(
        self, sample: Measures, distribution: Distribution | None, progress: Progress | None
    ) -> NeuralModel:
        """Fit a new generator to `sample`. For a normal `distribution`, the affine map is exact."""
        base_point, mean, factor = self._fit_affine_map(sample, distribution)
        rng = create_substream_rng(self.functional.options.seed, RngPurpose.GENERATOR)
        network = get_network(self._architecture, self.functional.dimension)
        parameters = network.create_identity_parameters(rng).to(mean)
        model = NeuralModel(
            self.functional.space, self._architecture, base_point, mean, factor, parameters
        )
        for index in range(0 if isinstance(distribution, WrappedNormal) else _INITIAL_FIT_ROUNDS):
            step = self.steps + 1 + index  # selects directions that no step of the flow uses
            functional = self.functional.fix_directions(step, progress, always_sample=True)
            loss = partial(_compute_fit_loss, functional, functional.build_proximal_cost(sample))
            model = self._optimize_model(
                model,
                (_INITIAL_FIT_STREAM, index),
                lambda _, loss=loss: loss,  # type: ignore[misc]
            )
        return model

    def create_initial_state(self, progress: Progress | None) -> NeuralJkoState:
        model = self._fit_model(self.initial_measure, self.initial_distribution, progress)
        sample, _ = self._generate_measure(model, self._sample_latents(_VALUE_STREAM))
        step_size = self._compute_initial_step_size(sample, progress)
        return self._create_state(model, self.functional.fix_directions(0, progress), 0, step_size)

    def _fit_langevin_sample(self, model: NeuralModel, progress: Progress | None) -> NeuralModel:
        """Gradient steps move little mass between separated modes, but mode jumps do."""
        batch_indices = range(_LANGEVIN_BATCH_COUNT)
        latents = torch.cat([self._sample_latents(_LANGEVIN_STREAM, i) for i in batch_indices])
        sample, _ = self._generate_measure(model, latents)
        stepper = EulerStepper(self.functional, sample, _LANGEVIN_STEPS, None)
        if not stepper.mode_jumps:
            return model
        state = stepper.create_initial_state(progress)
        for step in range(1, _LANGEVIN_STEPS + 1):
            state = stepper.take_step(state, step, progress)
        return self._fit_model(stepper.get_measure(state), None, progress)

    def take_step(
        self, state: NeuralJkoState, step: int, progress: Progress | None
    ) -> NeuralJkoState:
        model = self.get_model(state)
        if step == 1 and not self.step_size and self.functional.entropy_weight:
            model = self._fit_langevin_sample(model, progress)
        functional = self.functional.fix_directions(step, progress, always_sample=True)
        proximal_weight = self._get_proximal_weight(self._get_step_size(state, step))

        def build_loss(previous: Measures) -> Loss:
            proximal_cost = functional.build_proximal_cost(previous)

            def compute_loss(x: Measures, mean_log_density: Tensor) -> Tensor:
                value = self._compute_value(functional, x, mean_log_density)
                if not math.isfinite(value.item()):
                    return value
                return value + proximal_weight * proximal_cost(x)

            return compute_loss

        model = self._optimize_model(model, (_STEP_STREAM, step), build_loss)
        return self._create_state(model, functional, step, state.initial_step_size)

    def _optimize_model(
        self, model: NeuralModel, substream: tuple[int, int], build_loss: Callable[[Measures], Loss]
    ) -> NeuralModel:
        """Optimize the affine map first, so that the network learns only the nonlinear part.

        `build_loss` receives the points that `model` generates from a batch.
        """
        batches = [self._sample_latents(*substream, index) for index in range(2)]
        losses = [build_loss(self._generate_measure(model, latents)[0]) for latents in batches]
        network_outputs = [_apply_network(model, latents) for latents in batches]

        def compute_objective(origin: NeuralModel, index: int, variables: Tensor) -> Tensor:
            candidate = _update_model(origin, variables)
            output = network_outputs[index] if candidate.parameters is model.parameters else None
            return losses[index](*self._generate_measure(candidate, batches[index], output))

        affine_count = len(model.mean) * (len(model.mean) + 1)
        best_model, total_decrease = model, 0.0
        for variable_count in (affine_count, affine_count + len(model.parameters)):
            variables, total_decrease = self._minimize_with_early_stopping(
                partial(compute_objective, best_model, 0),
                partial(compute_objective, best_model, 1),
                model.mean.new_zeros(variable_count),
                total_decrease,
            )
            best_model = _update_model(best_model, variables)
        return best_model

    def _minimize_with_early_stopping(
        self,
        training_objective: Objective,
        validation_objective: Objective,
        start: Tensor,
        total_decrease: float,
    ) -> tuple[Tensor, float]:
        """Return the best variables, and `total_decrease` plus their gain in validation loss."""
        best_variables, iterates = start, iterate_lbfgs(training_objective, start)
        best_validation_loss = validation_objective(start).item()
        _, best_training_loss = next(iterates)
        for _ in range(_MAX_VALIDATION_COUNT):
            if not (new_iterates := list(islice(iterates, _VALIDATION_INTERVAL))):
                break
            variables, training_loss = new_iterates[-1]
            decrease = best_validation_loss - validation_objective(variables).item()
            if not decrease > _MIN_VALIDATION_RATIO * (best_training_loss - training_loss):
                break
            best_variables, best_training_loss = variables, training_loss
            best_validation_loss -= decrease
            total_decrease += decrease
            if decrease < _VALIDATION_INTERVAL * self.tolerance * total_decrease:
                break
        return best_variables, total_decrease


def _apply_network(model: NeuralModel, latents: Tensor) -> tuple[Tensor, Tensor]:
    network = get_network(model.architecture, len(model.mean))
    return network.call_with_parameters(model.parameters, latents)


def _update_model(model: NeuralModel, variables: Tensor) -> NeuralModel:
    """Apply an update, whose affine part is in whitened units and so independent of the scale."""
    dimension, factor, parameters = len(model.mean), model.cholesky_factor, model.parameters
    shift, matrix, network_update = variables.tensor_split([dimension, dimension * (dimension + 1)])
    matrix = matrix.view(dimension, dimension)
    new_factor = factor @ (matrix.tril(-1) + torch.eye(dimension).to(factor)) * matrix.diag().exp()
    if len(network_update):
        parameters = parameters + _NETWORK_PARAMETER_SCALE * network_update
    mean = model.mean + factor @ shift
    return replace(model, mean=mean, cholesky_factor=new_factor, parameters=parameters)


def _compute_fit_loss(
    functional: DeterministicFunctional,
    compute_cost: Callable[[Measures], Tensor],
    x: Measures,
    _mean_log_density: Tensor,
) -> Tensor:
    if functional.functional.get_validation_error(x.points):
        return x.points.new_tensor(math.inf)
    return compute_cost(x)
