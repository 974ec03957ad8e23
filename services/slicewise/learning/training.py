"""The training loop that all networks use: resumable AdamW on one flat tensor of parameters."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.optim.adamw import adamw

from slicewise.core.errors import (
    DivergenceError,
    InputError,
    check_integer,
    check_positive,
    is_finite_number,
)
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.distances.api import compute_distance
from slicewise.optim.iterative_solver import IterativeSolver
from slicewise.optim.solver_state import SolverState
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import Space

DEFAULT_BATCH_SIZE, DEFAULT_LEARNING_RATE, DEFAULT_VALIDATION = 256, 2e-3, 0.1
_EVALUATION_COUNT = 30  # of the selection score, in each stage
_WARMUP_FRACTION = 0.03
_MAX_VALIDATION_ROWS = 5000
_ADAM_BETA1, _ADAM_BETA2, _ADAM_EPSILON = 0.9, 0.99, 1e-10


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """See `slicewise.autoencoder` for the meaning of each field."""

    learning_rate: float
    seed: int
    batch_size: int = DEFAULT_BATCH_SIZE
    validation: float = DEFAULT_VALIDATION

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size, 2)
        check_integer("seed", self.seed, 0)
        check_positive("learning_rate", self.learning_rate)
        if self.learning_rate > 1e30:
            message = f"is {self.learning_rate:g}; it must be at most 1e30, for float32 parameters"
            raise InputError("learning_rate", message)
        if not (is_finite_number(self.validation) and 0 <= self.validation <= 0.5):
            raise InputError("validation", f"is {self.validation!r}; it must be from 0 to 0.5")

    def split_rows(
        self, count: int, field: str, labels: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the training rows and of the validation rows, which are disjoint.

        At least one row is held out if `validation` is above 0. Two rows always remain in the
        training set, as does one row of each class in `labels`.
        """
        if count < 2:
            raise InputError(field, "has one point; training needs at least two")
        order = create_substream_rng(self.seed, RngPurpose.VALIDATION).permutation(count)
        is_eligible = np.ones(count, bool)
        if labels is not None:
            is_eligible[count - 1 - np.unique(labels[order[::-1]], return_index=True)[1]] = False
        size = max(int(self.validation * count), 1) if self.validation else 0
        positions = np.flatnonzero(is_eligible)[: min(size, _MAX_VALIDATION_ROWS, count - 2)]
        return np.delete(order, positions), order[positions]


class TrainingProblem:
    """The number of steps, the options, and the split of the data. A subclass adds the data.

    Attributes:
        validation_indices: The rows that reported scores must come from. There may be none.
        selection_indices: The rows on which the best parameters are selected.
    """

    #: With fewer validation rows than this, parameters are selected on the training rows.
    min_selection_count = 1

    def __init__(
        self,
        options: TrainingOptions,
        steps: int,
        indices: np.ndarray,
        field: str,
        labels: np.ndarray | None = None,
    ) -> None:
        """Split the rows with these `indices`. Errors name them as `field`."""
        check_integer("steps", steps, 1)
        self.options, self.steps = options, steps
        self.training_indices, validation_indices = (
            indices[subset] for subset in options.split_rows(len(indices), field, labels)
        )
        self.validation_indices = self.selection_indices = torch.from_numpy(validation_indices)
        if len(validation_indices) < self.min_selection_count:
            self.selection_indices = torch.from_numpy(self.training_indices[:_MAX_VALIDATION_ROWS])
        self.batch_size = min(options.batch_size, len(self.training_indices))


@dataclass(frozen=True, kw_only=True)
class TrainingState(SolverState):
    """`value` is the loss on the last batch. A step updates Adam's three tensors in place."""

    best_parameters: Tensor
    best_score: float
    stage_scores: list[float]  # `best_score` at the end of each completed stage
    # Adam's state, which does not exist before the first step.
    parameters: Tensor | None = None
    first_moment: Tensor | None = None
    second_moment: Tensor | None = None

    stored_keys: ClassVar = {
        "best_parameters": "best",
        "best_score": "lowest",
        "stage_scores": "stages",
        "first_moment": "mean",
        "second_moment": "square",
    }


class Trainer[ProblemT: TrainingProblem, ResultT](IterativeSolver[TrainingState, ResultT]):
    """Minimizes `compute_loss`, and selects the parameters with the lowest `compute_score`."""

    state_type = TrainingState
    weight_decay = 0.0

    def __init__(self, problem: ProblemT) -> None:
        self.problem, self.steps = problem, problem.steps

    @abstractmethod
    def initialize_parameters(self, rng: Generator) -> Tensor: ...

    @abstractmethod
    def compute_loss(
        self, parameters: Tensor, indices: Tensor, step: int, rng: Generator
    ) -> Tensor:
        """Return the loss on the batch of rows with these `indices`."""

    @abstractmethod
    def compute_score(self, parameters: Tensor) -> float:
        """Return the score on `problem.selection_indices`. Lower is better."""

    def get_stage(self, step: int) -> range:
        """Return the steps of the stage that contains `step`.

        Each stage restarts Adam and the learning-rate schedule from the best parameters so far.
        """
        return range(1, self.steps + 1)

    def get_peak_learning_rate(self, step: int) -> float:
        """Return the learning rate without the linear warmup and the cosine decay."""
        return self.problem.options.learning_rate

    def get_loss_scale(self) -> float:
        """Return the typical loss. Adam's second moment and epsilon need gradients of about 1."""
        return 1

    def compute_state(
        self, previous: TrainingState | None, step: int, progress: Progress | None
    ) -> TrainingState:
        if progress:
            progress(0)
        rng = create_substream_rng(self.problem.options.seed, RngPurpose.TRAINING_STEP, step)
        if previous is None:
            return self._create_initial_state(rng)
        state, stage = previous, self.get_stage(step)
        if step == stage.start:
            state = replace(
                state,
                parameters=state.best_parameters.clone(),
                first_moment=torch.zeros_like(state.best_parameters),
                second_moment=torch.zeros_like(state.best_parameters),
            )
        parameters = state.parameters
        assert parameters is not None
        with torch.enable_grad():
            variables, indices = parameters.detach().requires_grad_(), self._sample_batch(rng)
            loss = self._require_finite(
                lambda: self.compute_loss(variables, indices, step, rng), step
            )
            (gradient,) = torch.autograd.grad(loss / self.get_loss_scale(), variables)
        stage_step, stage_length = step - stage.start + 1, len(stage)
        warmup = min(1, stage_step / (_WARMUP_FRACTION * stage_length))
        decay = (1 + math.cos(math.pi * (stage_step - 1) / stage_length)) / 2
        self._apply_adam(
            state, gradient, self.get_peak_learning_rate(step) * warmup * decay, stage_step
        )
        state, is_stage_end = replace(state, value=loss.item()), stage_step == stage_length
        if is_stage_end or stage_step % math.ceil(stage_length / _EVALUATION_COUNT) == 0:
            with torch.no_grad():
                score = self._require_finite(
                    lambda: torch.tensor(self.compute_score(parameters), dtype=torch.float64), step
                ).item()
            if score <= state.best_score:
                state = replace(state, best_parameters=parameters.clone(), best_score=score)
        if is_stage_end:
            state = replace(state, stage_scores=[*state.stage_scores, state.best_score])
        return state

    def _create_initial_state(self, rng: Generator) -> TrainingState:
        parameters = self.initialize_parameters(rng)
        with torch.no_grad():
            loss = self.compute_loss(parameters, self._sample_batch(rng), 1, rng).item()
            score = self.compute_score(parameters)
        return TrainingState(
            value=loss, best_parameters=parameters, best_score=score, stage_scores=[]
        )

    def _apply_adam(
        self, state: TrainingState, gradient: Tensor, learning_rate: float, stage_step: int
    ) -> None:
        assert state.parameters is not None
        assert state.first_moment is not None
        assert state.second_moment is not None
        adamw(
            params=[state.parameters],
            grads=[gradient],
            exp_avgs=[state.first_moment],
            exp_avg_sqs=[state.second_moment],
            max_exp_avg_sqs=[],
            state_steps=[torch.tensor(stage_step - 1, dtype=torch.float64)],
            foreach=False,
            amsgrad=False,
            beta1=_ADAM_BETA1,
            beta2=_ADAM_BETA2,
            lr=learning_rate,
            weight_decay=self.weight_decay,
            # torch adds `eps` after the bias correction, and `_ADAM_EPSILON` applies before it.
            eps=_ADAM_EPSILON / math.sqrt(1 - _ADAM_BETA2**stage_step),
            maximize=False,
        )

    def _sample_batch(self, rng: Generator) -> Tensor:
        indices = rng.choice(self.problem.training_indices, self.problem.batch_size, replace=False)
        return torch.from_numpy(indices)

    def _require_finite(self, compute_value: Callable[[], Tensor], step: int) -> Tensor:
        try:
            if (value := compute_value()).isfinite():
                return value
        except (InputError, torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            pass  # the network's outputs are outside their space
        learning_rate = self.problem.options.learning_rate
        message = f"is {learning_rate:g}, and training diverged at step {step}; reduce it"
        raise DivergenceError("learning_rate", message, step)


def compute_sliced_loss(
    x: Tensor,
    y: Tensor | Literal["uniform"],
    space: Space,
    n_projections: int,
    rng: Generator,
    x_weights: Tensor | None = None,
) -> Tensor:
    """Return SW₂²(x, y) along new directions, without importance sampling."""
    options = SlicedOptions(space=space, n_projections=n_projections, seed=int(rng.integers(2**63)))
    return compute_distance(x, y, x_weights, None, options, importance_sampling=False).cost
