"""The sliced Wasserstein autoencoder (Bonet, 2023, equation 6.31)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import mse_loss, normalize

from slicewise.core.column_scales import compute_column_factors
from slicewise.core.errors import check_choice, check_integer, check_positive
from slicewise.core.inference_mode import exit_inference_mode
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.learning.mlp import (
    apply_mlp,
    check_hidden_widths,
    count_parameters,
    initialize_mlp,
    map_blocks,
)
from slicewise.learning.preprocessing import compute_mean_and_scale, standardize_rows, validate_rows
from slicewise.learning.training import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_LEARNING_RATE,
    DEFAULT_VALIDATION,
    Trainer,
    TrainingOptions,
    TrainingProblem,
    TrainingState,
    compute_sliced_loss,
)
from slicewise.optim.iterative_solver import SolverRun
from slicewise.sliced.options import document_shared_options
from slicewise.spaces import Euclidean, Sphere
from slicewise.storage.model import Model
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment

LatentSpace = Literal["sphere", "euclidean"]

DEFAULT_AUTOENCODER_STEPS, DEFAULT_AUTOENCODER_HIDDEN, DEFAULT_LATENT_DIM = 3000, (256, 128), 10
_TRAINING_N_PROJECTIONS, _VALIDATION_N_PROJECTIONS = 64, 512
# These give the two prior costs a similar magnitude. The spherical cost is in turns of 2π radians,
# and an angle has a smaller variance than a standard normal.
_PRIOR_COST_FACTORS = {"sphere": 30.0, "euclidean": 1.0}


@dataclass(frozen=True)
class AutoencoderModel(Model):
    """The encoder and decoder that `autoencoder` trains.

    Attributes:
        latent_space: "sphere" or "euclidean".
        point_shape: The shape of one point, which has D entries.
        layer_widths: The widths of the encoder, from D to `latent_dim`. The decoder's are reversed.
        mean: The mean of each feature in the training data, shape (D,).
        scale: The divisor that standardizes each feature, shape (D,).
        bounds: The minimum and maximum of each feature in the training data, shape (2, D).
        parameters: The flattened parameters of the encoder, followed by those of the decoder.

    Examples:
        >>> model = sw.autoencoder(np.eye(4), latent_dim=2, hidden=[8], steps=2).model
        >>> codes = model.encode(np.eye(4))
        >>> codes.shape, model.decode(codes).shape, model.sample(5).shape
        (torch.Size([4, 2]), torch.Size([4, 4]), torch.Size([5, 4]))
    """

    latent_space: LatentSpace
    point_shape: list[int]
    layer_widths: list[int]
    mean: Tensor
    scale: Tensor
    bounds: Tensor
    parameters: Tensor

    model_kind = "autoencoder"
    stored_keys: ClassVar = {"point_shape": "shape", "layer_widths": "widths"}

    @property
    def actions(self) -> list[str]:
        return ["encode", "decode", "sample"]

    def encode(self, x: Array) -> Tensor:
        """Map points to their latent codes.

        Args:
            x: Points, shape (n, *point_shape) or (n, D).

        Returns:
            The codes, shape (n, latent_dim). On the sphere they are unit vectors.

        Raises:
            InputError: If `x` is empty, is not finite or has the wrong shape.
        """
        rows = validate_rows(self.create_alignment().align_points(x, "x"), "x", self.point_shape)
        return map_blocks(
            lambda block: _apply_encoder(self, standardize_rows(block, self.mean, self.scale)), rows
        )

    def decode(self, x: Array) -> Tensor:
        """Map latent codes to points.

        Args:
            x: Codes, shape (n, latent_dim). On the sphere they are first normalized.

        Returns:
            Points, shape (n, *point_shape), clamped to `bounds`.

        Raises:
            InputError: If `x` is empty, is not finite or has the wrong shape.
        """
        latent_dim = self.layer_widths[-1]
        codes = validate_rows(x, "x", [latent_dim]).reshape(-1, latent_dim)

        def decode_block(block: Tensor) -> Tensor:
            outputs = _apply_decoder(self, block.clamp(-1e6, 1e6).to(self.parameters))
            return (outputs * self.scale + self.mean).clamp(*self.bounds).to(self.bounds.dtype)

        return map_blocks(decode_block, codes).view(-1, *self.point_shape)

    def sample(self, n: int, *, seed: int = 0) -> Tensor:
        """Sample codes from the prior, and decode them.

        Args:
            n: The number of points, at least 1.
            seed: The same seed gives the same points.

        Returns:
            Points, shape (n, *point_shape).

        Raises:
            InputError: If `n` or `seed` is invalid.
        """
        check_integer("n", n, 1)
        check_integer("seed", seed, 0)
        rng = create_substream_rng(seed, RngPurpose.MODEL_SAMPLE)
        return self.decode(rng.standard_normal((n, self.layer_widths[-1])))


def _apply_encoder(model: AutoencoderModel, inputs: Tensor) -> Tensor:
    parameters = model.parameters[: count_parameters(model.layer_widths)]
    codes = apply_mlp(model.layer_widths, parameters, inputs)
    return normalize(codes) if model.latent_space == "sphere" else codes


def _apply_decoder(model: AutoencoderModel, codes: Tensor) -> Tensor:
    if model.latent_space == "sphere":  # gives each coordinate a variance of about 1
        codes = normalize(codes) * codes.shape[1] ** 0.5
    parameters = model.parameters[count_parameters(model.layer_widths) :]
    return apply_mlp(model.layer_widths[::-1], parameters, codes)


@dataclass(frozen=True)
class Autoencoder:
    """The result of `autoencoder`.

    Attributes:
        model: The model with the parameters that had the lowest validation loss.
        reconstruction_error: The mean squared error for each entry of the validation points, in
            the units of the data. None if there are no validation points.
        prior_distance: The sliced Wasserstein distance between the codes of the validation points
            and the prior. None if there are no validation points.
        values: The loss on each step's batch, from step 0 on, shape (steps + 1,).

    Examples:
        >>> result = sw.autoencoder(np.eye(4), hidden=[8], steps=2, validation=0)
        >>> result.reconstruction_error, result.values.shape
        (None, torch.Size([3]))
    """

    model: AutoencoderModel
    reconstruction_error: float | None
    prior_distance: float | None
    values: Tensor


class AutoencoderProblem(TrainingProblem):
    """The validated arguments of `autoencoder`, and the standardized data."""

    def __init__(
        self,
        x: Array,
        options: TrainingOptions,
        *,
        steps: int,
        latent_dim: int,
        latent_space: LatentSpace,
        hidden: Sequence[int],
        prior_weight: float,
    ) -> None:
        check_choice("latent_space", latent_space, get_args(LatentSpace))
        check_integer("latent_dim", latent_dim, 2 if latent_space == "sphere" else 1)
        check_positive("prior_weight", prior_weight)
        check_hidden_widths(hidden)
        self.x, self.latent_space = validate_rows(x, "x"), latent_space
        rows = self.x.reshape(len(self.x), -1)
        self.layer_widths = [rows.shape[1], *hidden, latent_dim]
        # A pooled scale keeps the error proportional to that in the units of the data, but the
        # narrow columns of a table would then be ignored.
        factors = compute_column_factors([Measures.from_points(rows)]) if self.x.ndim == 2 else None
        rescaled_rows = rows if factors is None else rows * factors
        self.mean, self.scale = compute_mean_and_scale(rescaled_rows, per_feature=False)
        if factors is not None:
            self.mean, self.scale = self.mean / factors, self.scale / factors
        self.bounds = torch.stack(rows.aminmax(dim=0))
        self.inputs = standardize_rows(rows, self.mean, self.scale)
        self.prior_cost_weight = prior_weight * _PRIOR_COST_FACTORS[latent_space]
        super().__init__(options, steps, np.arange(len(rows)), "x")


class AutoencoderTrainer(Trainer[AutoencoderProblem, Autoencoder]):
    weight_decay = 0.1

    def _build_model(self, parameters: Tensor) -> AutoencoderModel:
        problem = self.problem
        return AutoencoderModel(
            latent_space=problem.latent_space,
            point_shape=list(problem.x.shape[1:]),
            layer_widths=problem.layer_widths,
            mean=problem.mean,
            scale=problem.scale,
            bounds=problem.bounds,
            parameters=parameters,
        )

    def initialize_parameters(self, rng: Generator) -> Tensor:
        widths = self.problem.layer_widths
        encoder, decoder = initialize_mlp(widths, rng), initialize_mlp(widths[::-1], rng)
        return torch.cat([encoder, decoder]).to(self.problem.inputs.device)

    def _compute_prior_cost(self, codes: Tensor, rng: Generator, n_projections: int) -> Tensor:
        if self.problem.latent_space == "sphere":
            return compute_sliced_loss(codes, "uniform", Sphere(), n_projections, rng)
        prior = torch.from_numpy(rng.standard_normal((4 * len(codes), codes.shape[1]))).to(codes)
        return compute_sliced_loss(codes, prior, Euclidean(), n_projections, rng)

    def compute_loss(
        self, parameters: Tensor, indices: Tensor, step: int, rng: Generator
    ) -> Tensor:
        model, inputs = self._build_model(parameters), self.problem.inputs[indices]
        codes = _apply_encoder(model, inputs)
        error = mse_loss(_apply_decoder(model, codes), inputs)
        prior_cost = self._compute_prior_cost(codes, rng, _TRAINING_N_PROJECTIONS)
        return error + self.problem.prior_cost_weight * prior_cost

    def _create_evaluation_rng(self) -> Generator:
        return create_substream_rng(self.problem.options.seed, RngPurpose.EVALUATION)

    def compute_score(self, parameters: Tensor) -> float:
        rng = self._create_evaluation_rng()
        return self.compute_loss(parameters, self.problem.selection_indices, 0, rng).item()

    def build_result(self, run: SolverRun[TrainingState]) -> Autoencoder:
        model = self._build_model(run.state.best_parameters)
        if not len(points := self.problem.x[self.problem.validation_indices]):
            return Autoencoder(model, None, None, run.values)
        codes, rng = model.encode(points), self._create_evaluation_rng()
        error = (model.decode(codes).double() - points).square().mean()
        prior_cost = self._compute_prior_cost(codes, rng, _VALIDATION_N_PROJECTIONS)
        return Autoencoder(model, error.item(), prior_cost.sqrt().item(), run.values)


@exit_inference_mode
@document_shared_options
def autoencoder(
    x: Array,
    *,
    latent_dim: int = DEFAULT_LATENT_DIM,
    latent_space: LatentSpace = "sphere",
    hidden: Sequence[int] = DEFAULT_AUTOENCODER_HIDDEN,
    prior_weight: float = 1,
    steps: int = DEFAULT_AUTOENCODER_STEPS,
    batch_size: int = DEFAULT_BATCH_SIZE,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    validation: float = DEFAULT_VALIDATION,
    seed: int = 0,
    progress: Progress | None = None,
) -> Autoencoder:
    """Train an autoencoder whose latent codes follow a prior distribution.

        loss = mean (decode(encode(x)) - x)² + c · prior_weight · SW₂²(encode(x), prior)

    The error is computed on standardized data, and c is 30 on the sphere and otherwise 1.
    Reference: Bonet (2023), equation 6.31.

    Args:
        x: Points of any shape, such as images, shape (n, *point_shape).
        latent_dim: The number of entries in a code. On the sphere, a code is a unit vector.
        latent_space: "sphere" for a uniform prior, or "euclidean" for a standard normal prior.
        hidden: The widths of the encoder's hidden layers. The decoder's are reversed.
        prior_weight: A larger weight brings the codes closer to the prior, and a smaller one
            reduces the reconstruction error.
        steps: The number of Adam steps.
        batch_size: The number of points in each step.
        learning_rate: The peak learning rate, between a linear warmup and a cosine decay.
        validation: The fraction of points, from 0 to 0.5, that is held out to select and score the
            best parameters.
        seed: Determines the initialization, the validation split and the batches.

    Returns:
        An `Autoencoder` with the model and its validation scores.

    Raises:
        InputError: If an argument is invalid.
        DivergenceError: If the loss is not finite, because `learning_rate` is too large.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(50, 6))
        >>> model = sw.autoencoder(x, latent_dim=3, hidden=[16], steps=5).model
        >>> model.encode(x[:2]).norm(dim=1).round(decimals=3).tolist()
        [1.0, 1.0]
    """
    options = TrainingOptions(
        batch_size=batch_size, learning_rate=learning_rate, validation=validation, seed=seed
    )
    alignment = FrameAlignment()
    problem = AutoencoderProblem(
        alignment.align_points(x, "x"),
        options,
        steps=steps,
        latent_dim=latent_dim,
        latent_space=latent_space,
        hidden=hidden,
        prior_weight=prior_weight,
    )
    result = AutoencoderTrainer(problem).solve(progress)
    result.model.record_columns(alignment)
    return result
