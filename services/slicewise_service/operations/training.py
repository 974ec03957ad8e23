"""The operations that train a network: `density`, `autoencoder` and `prototypes`."""

from typing import Annotated

import torch
from pydantic import BaseModel, Field

from slicewise import InputError, learning
from slicewise_service.cost_model.learning import (
    estimate_autoencoder_workload,
    estimate_density_workload,
    estimate_prototypes_workload,
)
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.models import plot_autoencoder, plot_density, plot_prototypes
from slicewise_service.schemas.arrays import Measure, RequestModel, ResultArray, WeightedPoints
from slicewise_service.schemas.labels import Values
from slicewise_service.schemas.sliced import SpaceRequest, to_measure_input
from slicewise_service.schemas.spaces import Space, SpaceOptions
from slicewise_service.tasks.iterative import IterativeTask
from slicewise_service.tasks.task import ExecutionContext
from slicewise_service.tasks.training import ModelId

_BatchSize = Annotated[int, Field(le=10**9, description="The number of points in each step.")]
_LearningRate = Annotated[float, Field(description="The peak learning rate of Adam.")]
_Steps = Annotated[int, Field(le=10**9, description="The number of Adam steps.")]
_HiddenWidths = Annotated[
    list[Annotated[int, Field(le=10**9)]],
    Field(max_length=16, description="The widths of the hidden layers."),
]
_Losses = Annotated[
    ResultArray, Field(description="The loss on each step's batch, from step 0 on.")
]
_ROWS_DESCRIPTION = "Unweighted points of any shape, with one in each row."


class _TrainingRequest(RequestModel):
    batch_size: _BatchSize = learning.DEFAULT_BATCH_SIZE
    learning_rate: _LearningRate = learning.DEFAULT_LEARNING_RATE
    validation: float = Field(
        learning.DEFAULT_VALIDATION,
        description="The fraction of points that is held out to select and score the parameters.",
    )
    seed: int = Field(0, lt=2**63, description="The same seed gives the same model.")

    def build_training_options(self) -> learning.TrainingOptions:
        return learning.TrainingOptions(
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            validation=self.validation,
            seed=self.seed,
        )


class DensityRequest(_TrainingRequest, SpaceRequest):
    space: Space = Field(
        SpaceOptions(kind="sphere"),
        validate_default=True,
        description="The sphere, with either kind of coordinates.",
    )
    x: Measure = Field(description="Points on the sphere, of shape (n, d), and their weights.")
    sliced_steps: int = Field(
        learning.DEFAULT_SLICED_STEPS,
        le=10**9,
        description="The number of Adam steps on the sliced cost, which come first.",
    )
    steps: int = Field(
        learning.DEFAULT_DENSITY_STEPS,
        le=10**9,
        description="The number of Adam steps on the likelihood.",
    )
    n_layers: int = Field(
        learning.DEFAULT_N_LAYERS, le=1000, description="The number of spline layers."
    )
    batch_size: _BatchSize = learning.DEFAULT_DENSITY_BATCH_SIZE
    learning_rate: _LearningRate = learning.DEFAULT_DENSITY_LEARNING_RATE


class DensityResult(BaseModel):
    model: ModelId
    nll: float | None = Field(
        description="The mean negative log-likelihood of the validation points, if there are any."
    )
    sliced_nll: float | None = Field(
        description="The value of `nll` after the sliced steps alone, if there are any."
    )
    values: _Losses


class AutoencoderRequest(_TrainingRequest):
    x: Measure = Field(description=_ROWS_DESCRIPTION)
    latent_dim: int = Field(
        learning.DEFAULT_LATENT_DIM, le=10**9, description="The number of entries in a code."
    )
    latent_space: learning.LatentSpace = Field(
        "sphere", description="The prior is uniform on the sphere, or a euclidean standard normal."
    )
    hidden: _HiddenWidths = Field(list(learning.DEFAULT_AUTOENCODER_HIDDEN))
    prior_weight: float = Field(
        1, description="A larger weight brings the codes closer to the prior."
    )
    steps: _Steps = learning.DEFAULT_AUTOENCODER_STEPS


class AutoencoderResult(BaseModel):
    model: ModelId
    reconstruction_error: float | None = Field(
        description="The mean squared error on the validation points, if there are any."
    )
    prior_distance: float | None = Field(
        description="The sliced distance between the codes of the validation points and the prior."
    )
    values: _Losses


class PrototypesRequest(_TrainingRequest):
    x: Measure = Field(description=_ROWS_DESCRIPTION)
    labels: Values = Field(description="The class of each point, as a string or a number.")
    dimension: int = Field(
        learning.DEFAULT_PROTOTYPES_DIMENSION,
        le=10**9,
        description="The dimension of the hyperbolic space.",
    )
    regularizer: learning.Regularizer = Field(
        "horospherical", description="The term that keeps the embeddings away from the boundary."
    )
    regularizer_weight: float = Field(1, description="The factor of the regularizer, above 0.")
    hidden: _HiddenWidths = Field(list(learning.DEFAULT_PROTOTYPES_HIDDEN))
    steps: _Steps = learning.DEFAULT_PROTOTYPES_STEPS


class PrototypesResult(BaseModel):
    model: ModelId
    accuracy: float | None = Field(
        description="The accuracy on the validation points, if there are any."
    )
    values: _Losses


def _to_unweighted_tensor(x: WeightedPoints, device: str) -> torch.Tensor:
    if x.weights is not None:
        raise InputError("x.weights", "are not supported by this operation; omit them")
    return torch.as_tensor(x.points, device=device)


def _create_density_task(request: DensityRequest, context: ExecutionContext) -> IterativeTask:
    problem = learning.DensityProblem(
        to_measure_input(request.x, "x", context.device),
        request.build_training_options(),
        space=request.space.build_space(),
        sliced_steps=request.sliced_steps,
        steps=request.steps,
        n_layers=request.n_layers,
    )
    trainer, workload = learning.DensityTrainer(problem), estimate_density_workload(problem)
    return IterativeTask(trainer, workload, context.device, DensityResult, request.x.names)


def _create_autoencoder_task(
    request: AutoencoderRequest, context: ExecutionContext
) -> IterativeTask:
    problem = learning.AutoencoderProblem(
        _to_unweighted_tensor(request.x, context.device),
        request.build_training_options(),
        steps=request.steps,
        latent_dim=request.latent_dim,
        latent_space=request.latent_space,
        hidden=request.hidden,
        prior_weight=request.prior_weight,
    )
    trainer, workload = (
        learning.AutoencoderTrainer(problem),
        estimate_autoencoder_workload(problem),
    )
    return IterativeTask(trainer, workload, context.device, AutoencoderResult, request.x.names)


def _create_prototypes_task(request: PrototypesRequest, context: ExecutionContext) -> IterativeTask:
    problem = learning.PrototypesProblem(
        _to_unweighted_tensor(request.x, context.device),
        request.labels,
        request.build_training_options(),
        steps=request.steps,
        dimension=request.dimension,
        hidden=request.hidden,
        regularizer=request.regularizer,
        regularizer_weight=request.regularizer_weight,
    )
    trainer, workload = learning.PrototypesTrainer(problem), estimate_prototypes_workload(problem)
    return IterativeTask(trainer, workload, context.device, PrototypesResult, request.x.names)


_EXAMPLE_POINTS = [[0, 0], [1, 2], [0, 1], [5, 4], [6, 6], [5, 7]]

DENSITY = Operation(
    name="density",
    summary="Estimate the density of points on a sphere",
    request_schema=DensityRequest,
    result_schema=DensityResult,
    create_task=_create_density_task,
    plot=plot_density,
    examples={
        "Locations on the globe": {
            "space": {"kind": "sphere", "coordinates": "lat_lon"},
            "x": [[48.9, 2.4], [51.5, -0.1], [52.5, 13.4], [35.7, 139.7]],
            "n_layers": 2,
            "sliced_steps": 3,
            "steps": 5,
        }
    },
)

AUTOENCODER = Operation(
    name="autoencoder",
    summary="Train an autoencoder whose latent codes follow a prior",
    request_schema=AutoencoderRequest,
    result_schema=AutoencoderResult,
    create_task=_create_autoencoder_task,
    plot=plot_autoencoder,
    examples={
        "Codes on a circle": {"x": _EXAMPLE_POINTS, "latent_dim": 2, "hidden": [8], "steps": 10}
    },
)

PROTOTYPES = Operation(
    name="prototypes",
    summary="Train a classifier in hyperbolic space",
    request_schema=PrototypesRequest,
    result_schema=PrototypesResult,
    create_task=_create_prototypes_task,
    plot=plot_prototypes,
    examples={
        "Two classes": {
            "x": _EXAMPLE_POINTS,
            "labels": ["a", "a", "a", "b", "b", "b"],
            "dimension": 2,
            "hidden": [8],
            "steps": 10,
        }
    },
)
