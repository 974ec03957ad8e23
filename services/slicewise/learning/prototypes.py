"""A hyperbolic classifier with an ideal point as each class's prototype (Bonet, 2023, §4.4.3).

The Busemann loss moves each embedding toward its prototype without bound. It is regularized by the
sliced distance to wrapped normals near the prototypes (4.31), or by a penalty (4.30).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import normalize

from slicewise.core.errors import check_choice, check_integer, check_positive
from slicewise.core.inference_mode import exit_inference_mode
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.learning.mlp import apply_mlp, check_hidden_widths, initialize_mlp, map_blocks
from slicewise.learning.preprocessing import (
    Label,
    Labels,
    compute_mean_and_scale,
    encode_labels,
    standardize_rows,
    validate_rows,
)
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
from slicewise.optim.lbfgs import minimize_lbfgs
from slicewise.sliced.options import document_shared_options
from slicewise.spaces import Lorentz
from slicewise.storage.model import Model
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment

Regularizer = Literal["geodesic", "horospherical", "penalty"]

DEFAULT_PROTOTYPES_STEPS, DEFAULT_PROTOTYPES_DIMENSION = 2000, 10
DEFAULT_PROTOTYPES_HIDDEN = (256, 128)
_PRIOR_MEAN_DISTANCE = 2 * math.atanh(0.75)  # from the origin
_PRIOR_VARIANCE = 0.1
_N_PROJECTIONS = 64
_MAX_EMBEDDING_DISTANCE = 12  # from the origin
_INPUT_NOISE_SCALE = 0.7  # during training, in standard deviations


def _generate_prototypes(count: int, dimension: int, rng: Generator) -> Tensor:
    """Return `count` unit vectors that are as far apart as possible."""
    if dimension == 2:
        angles = torch.arange(count, dtype=torch.float64) * (2 * math.pi / count)
        return torch.stack([angles.cos(), angles.sin()], 1)

    def compute_soft_max_similarity(variables: Tensor) -> Tensor:
        vectors = normalize(variables.view(count, dimension))
        return (10 * (vectors @ vectors.T - 3 * torch.eye(count))).flatten().logsumexp(0)

    start = torch.from_numpy(rng.standard_normal(count * dimension))
    solution = minimize_lbfgs(compute_soft_max_similarity, start, None, 1e-6)
    return normalize(solution.view(count, dimension))


def _map_to_hyperboloid(tangents: Tensor) -> Tensor:
    """Apply the exponential map at the origin, with a soft limit on the distance."""
    norms = (tangents.double().square().sum(1, keepdim=True) + 1e-12).sqrt()
    distances = _MAX_EMBEDDING_DISTANCE * (norms / _MAX_EMBEDDING_DISTANCE).tanh()
    return torch.cat([distances.cosh(), tangents * (distances.sinh() / norms)], 1)


@dataclass(frozen=True)
class PrototypesModel(Model):
    """The hyperbolic classifier that `prototypes` trains.

    Attributes:
        classes: The K labels, in sorted order.
        point_shape: The shape of one point, which has D entries.
        layer_widths: The widths of the network, from D to `dimension`.
        mean: The mean of each feature in the training data, shape (D,).
        scale: The divisor that standardizes each feature, shape (D,).
        prototypes: A unit vector for each class, shape (K, dimension).
        parameters: The flattened parameters of the network.

    Examples:
        >>> x, labels = [[0], [1], [8], [9]], ["low", "low", "high", "high"]
        >>> model = sw.prototypes(x, labels, dimension=2, hidden=[8], steps=2).model
        >>> model.classes, model.encode(x).shape
        (['high', 'low'], torch.Size([4, 2]))
    """

    classes: list[Label]
    point_shape: list[int]
    layer_widths: list[int]
    mean: Tensor
    scale: Tensor
    prototypes: Tensor
    parameters: Tensor

    model_kind = "prototypes"
    stored_keys: ClassVar = {"point_shape": "shape", "layer_widths": "widths"}

    @property
    def actions(self) -> list[str]:
        return ["predict", "encode"]

    def encode(self, x: Array) -> Tensor:
        """Embed points in the Poincaré ball.

        Args:
            x: Points, shape (n, *point_shape) or (n, D).

        Returns:
            The embeddings, shape (n, dimension), each with a norm below 1.

        Raises:
            InputError: If `x` is empty, is not finite or has the wrong shape.
        """
        rows = validate_rows(self.create_alignment().align_points(x, "x"), "x", self.point_shape)
        points = map_blocks(
            lambda block: _embed_inputs(self, standardize_rows(block, self.mean, self.scale)), rows
        )
        return points[:, 1:] / (1 + points[:, :1])

    def predict(self, x: Array) -> list[Label]:
        """Classify each point by the prototype at the smallest angle from its embedding.

        Args:
            x: Points, shape (n, *point_shape) or (n, D).

        Returns:
            The n predicted labels.

        Raises:
            InputError: If `x` is empty, is not finite or has the wrong shape.
        """
        indices = map_blocks(lambda block: (block @ self.prototypes.T).argmax(1), self.encode(x))
        return [self.classes[index] for index in indices.tolist()]


def _embed_inputs(model: PrototypesModel, inputs: Tensor) -> Tensor:
    """Map standardized rows to the hyperboloid."""
    return _map_to_hyperboloid(apply_mlp(model.layer_widths, model.parameters, inputs))


@dataclass(frozen=True)
class Prototypes:
    """The result of `prototypes`.

    Attributes:
        model: The model with the parameters that had the highest accuracy.
        accuracy: The accuracy on the validation points. None if there are none.
        values: The loss on each step's batch, from step 0 on, shape (steps + 1,).

    Examples:
        >>> result = sw.prototypes([[0], [9]], [0, 1], dimension=2, hidden=[8], steps=2)
        >>> result.accuracy, result.values.shape
        (None, torch.Size([3]))
    """

    model: PrototypesModel
    accuracy: float | None
    values: Tensor


class PrototypesProblem(TrainingProblem):
    """The validated arguments of `prototypes`, and the standardized data."""

    min_selection_count = 10  # on fewer rows, the best of 30 accuracies is mostly due to chance

    def __init__(
        self,
        x: Array,
        labels: Labels,
        options: TrainingOptions,
        *,
        steps: int,
        dimension: int,
        hidden: Sequence[int],
        regularizer: Regularizer,
        regularizer_weight: float,
    ) -> None:
        check_choice("regularizer", regularizer, get_args(Regularizer))
        check_integer("dimension", dimension, 2)
        check_positive("regularizer_weight", regularizer_weight)
        check_hidden_widths(hidden)
        self.regularizer, self.regularizer_weight = regularizer, regularizer_weight
        points = validate_rows(x, "x")
        self.classes, class_indices = encode_labels(labels, len(points), "labels")
        self.point_shape, rows = list(points.shape[1:]), points.reshape(len(points), -1)
        # The columns of a table have different units, whereas the pixels of an image share one.
        self.mean, self.scale = compute_mean_and_scale(rows, per_feature=points.ndim <= 2)
        self.inputs = standardize_rows(rows, self.mean, self.scale)
        self.layer_widths = [rows.shape[1], *hidden, dimension]
        self.class_indices = torch.from_numpy(class_indices).to(rows.device)
        super().__init__(options, steps, np.arange(len(rows)), "x", class_indices)


class PrototypesTrainer(Trainer[PrototypesProblem, Prototypes]):
    weight_decay = 0.1
    _prototypes: Tensor | None = None

    def _build_model(self, parameters: Tensor) -> PrototypesModel:
        problem = self.problem
        if self._prototypes is None:
            rng = create_substream_rng(problem.options.seed, RngPurpose.PROTOTYPES)
            vectors = _generate_prototypes(len(problem.classes), problem.layer_widths[-1], rng)
            self._prototypes = vectors.to(parameters.device)
        return PrototypesModel(
            classes=problem.classes,
            point_shape=problem.point_shape,
            layer_widths=problem.layer_widths,
            mean=problem.mean,
            scale=problem.scale,
            prototypes=self._prototypes,
            parameters=parameters,
        )

    def initialize_parameters(self, rng: Generator) -> Tensor:
        parameters = initialize_mlp(self.problem.layer_widths, rng, output_scale=0.1)
        return parameters.to(self.problem.inputs.device)

    def compute_loss(
        self, parameters: Tensor, indices: Tensor, step: int, rng: Generator
    ) -> Tensor:
        problem, model = self.problem, self._build_model(parameters)
        inputs, weight = problem.inputs[indices], problem.regularizer_weight
        noise = torch.from_numpy(rng.standard_normal(inputs.shape, np.float32)).to(inputs)
        points = _embed_inputs(model, inputs + _INPUT_NOISE_SCALE * noise)
        targets = model.prototypes[problem.class_indices[indices]]
        busemann_loss = (points[:, 0] - (points[:, 1:] * targets).sum(1)).log().mean()
        if problem.regularizer == "penalty":  # -log(1 - ‖z‖²), for z in the Poincaré ball
            return busemann_loss + weight * targets.shape[1] * ((1 + points[:, 0]) / 2).log().mean()
        space = Lorentz(problem.regularizer)
        tangents = torch.from_numpy(rng.normal(0, _PRIOR_VARIANCE**0.5, targets.shape)).to(targets)
        prior = space.exp_from_frame(_map_to_hyperboloid(_PRIOR_MEAN_DISTANCE * targets), tangents)
        cost = compute_sliced_loss(points, prior, space, _N_PROJECTIONS, rng)
        return busemann_loss + weight * cost

    def _compute_error_rate(self, parameters: Tensor, indices: Tensor) -> float:
        model = self._build_model(parameters)
        scores = _embed_inputs(model, self.problem.inputs[indices])[:, 1:] @ model.prototypes.T
        return (scores.argmax(1) != self.problem.class_indices[indices]).double().mean().item()

    def compute_score(self, parameters: Tensor) -> float:
        return self._compute_error_rate(parameters, self.problem.selection_indices)

    def build_result(self, run: SolverRun[TrainingState]) -> Prototypes:
        parameters, indices = run.state.best_parameters, self.problem.validation_indices
        accuracy = 1 - self._compute_error_rate(parameters, indices) if len(indices) else None
        return Prototypes(self._build_model(parameters), accuracy, run.values)


@exit_inference_mode
@document_shared_options
def prototypes(
    x: Array,
    labels: Labels,
    *,
    dimension: int = DEFAULT_PROTOTYPES_DIMENSION,
    regularizer: Regularizer = "horospherical",
    regularizer_weight: float = 1,
    hidden: Sequence[int] = DEFAULT_PROTOTYPES_HIDDEN,
    steps: int = DEFAULT_PROTOTYPES_STEPS,
    batch_size: int = DEFAULT_BATCH_SIZE,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    validation: float = DEFAULT_VALIDATION,
    seed: int = 0,
    progress: Progress | None = None,
) -> Prototypes:
    """Train a classifier that embeds points in hyperbolic space, near their class's prototype.

        loss = mean B_p(z) + regularizer_weight · R(z)

    Here z is a point's embedding, p is the prototype of its class on the boundary of the Poincaré
    ball, and B_p is the Busemann function. Reference: Bonet (2023), section 4.4.3.

    Args:
        x: Points of any shape, such as feature vectors, shape (n, *point_shape).
        labels: A string or a number for each point, shape (n,), with at least two classes.
        dimension: The dimension of the hyperbolic space, at least 2.
        regularizer: The term R. "horospherical" and "geodesic" are the sliced costs to wrapped
            normal distributions near the prototypes. "penalty" is -dimension · mean log(1 - ‖z‖²).
        regularizer_weight: The factor of R, above 0.
        hidden: The widths of the network's hidden layers.
        steps: The number of Adam steps.
        batch_size: The number of points in each step.
        learning_rate: The peak learning rate, between a linear warmup and a cosine decay.
        validation: The fraction of points, from 0 to 0.5, that is held out to score the model.
            With at least 10 such points, they also select the best parameters.
        seed: Determines the initialization, the validation split and the batches.

    Returns:
        A `Prototypes` with the model and its validation accuracy.

    Raises:
        InputError: If an argument is invalid.
        DivergenceError: If the loss is not finite, because `learning_rate` is too large.

    Examples:
        >>> x, labels = [[0, 9], [1, 8], [9, 0], [8, 1]], ["a", "a", "b", "b"]
        >>> model = sw.prototypes(x, labels, hidden=[8], steps=30, learning_rate=0.05).model
        >>> model.predict([[0, 8], [8, 0]])
        ['a', 'b']
    """
    options = TrainingOptions(
        batch_size=batch_size, learning_rate=learning_rate, validation=validation, seed=seed
    )
    alignment = FrameAlignment()
    problem = PrototypesProblem(
        alignment.align_points(x, "x"),
        labels,
        options,
        steps=steps,
        dimension=dimension,
        hidden=hidden,
        regularizer=regularizer,
        regularizer_weight=regularizer_weight,
    )
    result = PrototypesTrainer(problem).solve(progress)
    result.model.record_columns(alignment)
    return result
