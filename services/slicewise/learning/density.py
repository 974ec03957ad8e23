"""Density estimation on the sphere, by a normalizing flow to the uniform (Bonet, 2023, §6.5.1).

Under the uniform distribution, a point's angle in a plane is uniform and independent of its other
coordinates. Each layer rotates the sphere to a new plane, and transforms that angle by a spline
that is conditioned on the other coordinates. The Jacobian determinant is then the derivative of the
spline, the inverse has a closed form, and no pole is singular.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from slicewise.core.errors import InputError, check_integer
from slicewise.core.inference_mode import exit_inference_mode
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.learning.mlp import apply_mlp, initialize_mlp, map_blocks
from slicewise.learning.training import (
    DEFAULT_VALIDATION,
    Trainer,
    TrainingOptions,
    TrainingProblem,
    TrainingState,
    compute_sliced_loss,
)
from slicewise.optim.iterative_solver import SolverRun
from slicewise.sliced.options import document_shared_options
from slicewise.spaces import Space, Sphere, as_space
from slicewise.spaces.sphere import compute_log_sphere_area
from slicewise.storage.model import Model
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import MeasureInput, validate_measures

DEFAULT_DENSITY_STEPS, DEFAULT_SLICED_STEPS, DEFAULT_N_LAYERS = 1500, 300, 12
DEFAULT_DENSITY_BATCH_SIZE, DEFAULT_DENSITY_LEARNING_RATE = 512, 3e-3
_SPLINE_BIN_COUNT, _HIDDEN_WIDTH, _N_PROJECTIONS = 24, 64, 64
# The sliced cost is insensitive to high-frequency errors in a density, which large steps cause.
_SLICED_LEARNING_RATE_FACTOR = 0.3
_FOURIER_FREQUENCIES = (1.0, 2.0, 4.0, 8.0)


def _get_layer_widths(vector_size: int) -> list[int]:
    """Return the widths of the network that computes one layer's spline."""
    input_width = max(1, vector_size - 2) * (1 + 2 * len(_FOURIER_FREQUENCIES))
    return [input_width, _HIDDEN_WIDTH, _HIDDEN_WIDTH, 2 * _SPLINE_BIN_COUNT - 1]


def _apply_layer(parameters: Tensor, vectors: Tensor, *, inverse: bool) -> tuple[Tensor, Tensor]:
    """Return the transformed unit vectors and, unless `inverse`, the Jacobian's log-determinant."""
    from zuko.transforms import MonotonicRQSTransform  # imported lazily, because few calls need it

    plane, others = vectors[:, :2], vectors[:, 2:]
    context = others if others.numel() else vectors.new_zeros(len(vectors), 1)
    phases = torch.cat([context * (math.pi * frequency) for frequency in _FOURIER_FREQUENCIES], 1)
    inputs = torch.cat([2 * context, phases.sin() / 2, phases.cos() / 2], 1)
    outputs = apply_mlp(_get_layer_widths(vectors.shape[1]), parameters, inputs)
    height_logits, log_derivatives = outputs.split(_SPLINE_BIN_COUNT, 1)
    # The derivative at a knot is relative to the slopes of its two bins. Otherwise the density
    # would oscillate between the knots.
    log_slopes = height_logits.log_softmax(1) + math.log(_SPLINE_BIN_COUNT)
    log_derivatives = log_derivatives + (log_slopes[:, 1:] + log_slopes[:, :-1]) / 2
    spline = MonotonicRQSTransform(0 * height_logits, height_logits, log_derivatives, bound=math.pi)
    # The angle is undefined at the origin of the plane, which is a fixed point.
    plane = torch.where(plane.square().sum(1, keepdim=True) > 1e-24, plane, 1e-12)
    angles, radii = plane[:, 1].atan2(plane[:, 0]), plane.norm(dim=1)
    angles, log_det = (spline.inv(angles), radii) if inverse else spline.call_and_ladj(angles)
    plane = torch.stack([angles.cos(), angles.sin()], 1) * radii[:, None]
    return torch.cat([plane, others], 1), log_det


@dataclass(frozen=True)
class DensityModel(Model):
    """The normalizing flow on the sphere that `density` trains.

    Attributes:
        space: The sphere, whose points are unit vectors in ℝᵈ, or latitudes and longitudes.
        rotations: The fixed orthogonal matrix before each layer, shape (n_layers, d, d).
        parameters: The flattened parameters, with one row for each layer.

    Examples:
        >>> model = sw.density(np.eye(3), n_layers=1, sliced_steps=0, steps=1).model
        >>> points = model.sample(2)
        >>> points.shape, model.log_density(points).shape
        (torch.Size([2, 3]), torch.Size([2]))
    """

    space: Sphere
    rotations: Tensor
    parameters: Tensor

    model_kind = "density"

    @property
    def actions(self) -> list[str]:
        return ["sample", "log-density"]

    def map_to_uniform(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the flow, which maps the learned distribution to the uniform distribution.

        Args:
            vectors: Unit vectors, shape (n, d). They are not validated.

        Returns:
            The images of the vectors, shape (n, d), and the log-density at each, shape (n,).
        """
        log_densities = vectors.new_full((), -compute_log_sphere_area(vectors.shape[1] - 1))
        for rotation, parameters in zip(self.rotations.to(vectors), self.parameters, strict=True):
            vectors, log_det = _apply_layer(parameters, vectors @ rotation.T, inverse=False)
            log_densities = log_densities + log_det
        return vectors, log_densities

    def log_density(self, x: Array) -> Tensor:
        """Compute the log-density with respect to area on the sphere of radius 1.

        Args:
            x: Points of `space`, shape (n, d), or (n, 2) for latitudes and longitudes.

        Returns:
            The log-density at each point, shape (n,).

        Raises:
            InputError: If `x` has points that are not on the model's sphere.
        """
        x_input = MeasureInput(self.create_alignment().align_points(x, "x"), None, "x", "")
        points = validate_measures([x_input], self.space, None).points.detach()
        vectors = self.space.compute_features(points)
        if vectors.shape[1] != (size := self.rotations.shape[1]):
            message = f"has {vectors.shape[1]} columns; the model expects unit vectors of {size}"
            raise InputError("x", message)
        return map_blocks(lambda block: self.map_to_uniform(block)[1], vectors)

    def sample(self, n: int, *, seed: int = 0) -> Tensor:
        """Sample points from the learned density.

        Args:
            n: The number of points, at least 1.
            seed: The same seed gives the same points.

        Returns:
            Points of `space`, shape (n, d), or (n, 2) for latitudes and longitudes.

        Raises:
            InputError: If `n` or `seed` is invalid.
        """
        check_integer("n", n, 1)
        check_integer("seed", seed, 0)

        def invert_flow(normals: Tensor) -> Tensor:
            vectors = torch.nn.functional.normalize(normals)
            for index in reversed(range(len(self.rotations))):
                vectors, _ = _apply_layer(self.parameters[index], vectors, inverse=True)
                vectors = vectors @ self.rotations[index]
            return self.space.convert_unit_vectors(vectors)

        rng = create_substream_rng(seed, RngPurpose.MODEL_SAMPLE)
        normals = rng.standard_normal((n, self.rotations.shape[1]))
        return map_blocks(invert_flow, torch.from_numpy(normals).to(self.rotations))


@dataclass(frozen=True)
class Density:
    """The result of `density`.

    Attributes:
        model: The model with the parameters that had the lowest validation NLL.
        nll: The mean negative log-likelihood of the validation points. None if there are none.
        sliced_nll: The same after the sliced stage alone. None if `sliced_steps` is 0.
        values: The loss on each step's batch, from step 0 on: the sliced cost and then the NLL.
            Shape (sliced_steps + steps + 1,).

    Examples:
        >>> result = sw.density(np.eye(3), n_layers=1, sliced_steps=0, steps=2)
        >>> result.sliced_nll, result.values.shape
        (None, torch.Size([3]))
    """

    model: DensityModel
    nll: float | None
    sliced_nll: float | None
    values: Tensor


class DensityProblem(TrainingProblem):
    """The validated arguments of `density`. The attribute `steps` counts both stages."""

    def __init__(
        self,
        x: MeasureInput,
        options: TrainingOptions,
        *,
        space: Space,
        sliced_steps: int,
        steps: int,
        n_layers: int,
    ) -> None:
        check_integer("steps", steps, 0)
        check_integer("sliced_steps", sliced_steps, 0)
        if not isinstance(space, Sphere):
            raise InputError("space", f"is {space.kind}; density estimation requires the sphere")
        check_integer("n_layers", n_layers, 1)
        self.space, self.sliced_steps, self.n_layers = space, sliced_steps, n_layers
        measure = validate_measures([x], space, None).detach()
        self.vectors = space.compute_features(measure.points).float()
        self.weights, self.is_weighted = measure.get_weights(), measure.weights is not None
        self.layer_widths = _get_layer_widths(self.vectors.shape[1])
        indices = np.flatnonzero(self.weights.numpy(force=True))
        super().__init__(options, sliced_steps + steps, indices, x.points_field)


class DensityTrainer(Trainer[DensityProblem, Density]):
    _rotations: Tensor | None = None

    def _build_model(self, parameters: Tensor) -> DensityModel:
        problem = self.problem
        if self._rotations is None:
            size = problem.vectors.shape[1]
            rng = create_substream_rng(problem.options.seed, RngPurpose.ROTATIONS)
            normals = rng.normal(size=(problem.n_layers, size, size))
            self._rotations = torch.from_numpy(np.linalg.qr(normals).Q).to(parameters.device)
        return DensityModel(problem.space, self._rotations, parameters.view(problem.n_layers, -1))

    def get_stage(self, step: int) -> range:
        sliced_stage = range(1, self.problem.sliced_steps + 1)
        return sliced_stage if step in sliced_stage else range(sliced_stage.stop, self.steps + 1)

    def get_peak_learning_rate(self, step: int) -> float:
        factor = _SLICED_LEARNING_RATE_FACTOR if step <= self.problem.sliced_steps else 1
        return self.problem.options.learning_rate * factor

    def initialize_parameters(self, rng: Generator) -> Tensor:
        widths, n_layers = self.problem.layer_widths, self.problem.n_layers
        layers = [initialize_mlp(widths, rng, output_scale=0) for _ in range(n_layers)]
        return torch.cat(layers).to(self.problem.vectors.device)

    def _compute_nll(self, parameters: Tensor, indices: Tensor) -> Tensor:
        vectors, weights = self.problem.vectors[indices], self.problem.weights[indices]
        _, log_densities = self._build_model(parameters).map_to_uniform(vectors)
        return -(log_densities * weights).sum() / weights.sum()

    def compute_loss(
        self, parameters: Tensor, indices: Tensor, step: int, rng: Generator
    ) -> Tensor:
        problem = self.problem
        if step > problem.sliced_steps:
            return self._compute_nll(parameters, indices)
        images, _ = self._build_model(parameters).map_to_uniform(problem.vectors[indices])
        weights = problem.weights[indices] if problem.is_weighted else None
        return compute_sliced_loss(images, "uniform", Sphere(), _N_PROJECTIONS, rng, weights)

    def compute_score(self, parameters: Tensor) -> float:
        return self._compute_nll(parameters, self.problem.selection_indices).item()

    def build_result(self, run: SolverRun[TrainingState]) -> Density:
        model = self._build_model(run.state.best_parameters)
        if not len(self.problem.validation_indices):
            return Density(model, None, None, run.values)
        sliced_nll = run.state.stage_scores[0] if self.problem.sliced_steps else None
        return Density(model, run.state.best_score, sliced_nll, run.values)


@exit_inference_mode
@document_shared_options
def density(
    x: Array,
    *,
    x_weights: Array | None = None,
    space: Space | str = "sphere",
    sliced_steps: int = DEFAULT_SLICED_STEPS,
    steps: int = DEFAULT_DENSITY_STEPS,
    n_layers: int = DEFAULT_N_LAYERS,
    batch_size: int = DEFAULT_DENSITY_BATCH_SIZE,
    learning_rate: float = DEFAULT_DENSITY_LEARNING_RATE,
    validation: float = DEFAULT_VALIDATION,
    seed: int = 0,
    progress: Progress | None = None,
) -> Density:
    """Estimate the density of points on a sphere with a normalizing flow T.

        density(x) = |det ∂T(x)| / area of the sphere

    The first stage minimizes SW₂²(T(x), uniform), and the second minimizes the negative
    log-likelihood. Reference: Bonet (2023), section 6.5.1.

    Args:
        x: Unit vectors, shape (n, d), or with `Sphere("lat_lon")` degrees, shape (n, 2).
        x_weights: The weights of the points, shape (n,). Equal by default.
        space: "sphere", or a `Sphere`.
        sliced_steps: The number of Adam steps on the sliced cost. It may be 0.
        steps: The number of Adam steps on the likelihood. It may be 0 unless `sliced_steps` is.
        n_layers: The number of spline layers.
        batch_size: The number of points in each step.
        learning_rate: The peak learning rate. The sliced stage uses 0.3 times this rate.
        validation: The fraction of points, from 0 to 0.5, that is held out to select and score the
            best parameters.
        seed: Determines the initialization, the validation split and the batches.

    Returns:
        A `Density` with the model and its validation scores.

    Raises:
        InputError: If an argument is invalid, or `space` is not a sphere.
        DivergenceError: If the loss is not finite, because `learning_rate` is too large.

    Examples:
        >>> x = sw.sample(sw.VonMisesFisher([0, 0, 1], 10), 200).points
        >>> model = sw.density(x, n_layers=2, sliced_steps=0, steps=10).model
        >>> north, south = model.log_density([[0, 0, 1], [0, 0, -1]]).tolist()
        >>> north > south
        True
    """
    options = TrainingOptions(
        batch_size=batch_size, learning_rate=learning_rate, validation=validation, seed=seed
    )
    space = as_space(space)
    alignment = FrameAlignment(space)
    x_input = MeasureInput(alignment.align_points(x, "x"), x_weights, "x", "x_weights")
    problem = DensityProblem(
        x_input, options, space=space, sliced_steps=sliced_steps, steps=steps, n_layers=n_layers
    )
    result = DensityTrainer(problem).solve(progress)
    result.model.record_columns(alignment)
    return result
