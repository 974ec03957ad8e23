"""Operations that train a model. Each has a module with its defaults, problem and solver."""

from slicewise.learning.adaptation import (
    DEFAULT_ADAPTATION_N_PROJECTIONS,
    DEFAULT_ADAPTATION_STEPS,
    create_adaptation_solver,
)
from slicewise.learning.adaptation_problem import AdaptationMethod, AdaptationProblem
from slicewise.learning.autoencoder import (
    DEFAULT_AUTOENCODER_HIDDEN,
    DEFAULT_AUTOENCODER_STEPS,
    DEFAULT_LATENT_DIM,
    AutoencoderProblem,
    AutoencoderTrainer,
    LatentSpace,
)
from slicewise.learning.density import (
    DEFAULT_DENSITY_BATCH_SIZE,
    DEFAULT_DENSITY_LEARNING_RATE,
    DEFAULT_DENSITY_STEPS,
    DEFAULT_N_LAYERS,
    DEFAULT_SLICED_STEPS,
    DensityProblem,
    DensityTrainer,
)
from slicewise.learning.mlp import count_parameters
from slicewise.learning.prototypes import (
    DEFAULT_PROTOTYPES_DIMENSION,
    DEFAULT_PROTOTYPES_HIDDEN,
    DEFAULT_PROTOTYPES_STEPS,
    PrototypesProblem,
    PrototypesTrainer,
    Regularizer,
)
from slicewise.learning.regression import (
    DEFAULT_REGRESSION_N_PROJECTIONS,
    RegressionProblem,
    RegressionSolver,
    RegressionTask,
)
from slicewise.learning.regression_model import PredictionProblem
from slicewise.learning.training import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_LEARNING_RATE,
    DEFAULT_VALIDATION,
    TrainingOptions,
    TrainingProblem,
)

__all__ = [
    "DEFAULT_ADAPTATION_N_PROJECTIONS",
    "DEFAULT_ADAPTATION_STEPS",
    "DEFAULT_AUTOENCODER_HIDDEN",
    "DEFAULT_AUTOENCODER_STEPS",
    "DEFAULT_BATCH_SIZE",
    "DEFAULT_DENSITY_BATCH_SIZE",
    "DEFAULT_DENSITY_LEARNING_RATE",
    "DEFAULT_DENSITY_STEPS",
    "DEFAULT_LATENT_DIM",
    "DEFAULT_LEARNING_RATE",
    "DEFAULT_N_LAYERS",
    "DEFAULT_PROTOTYPES_DIMENSION",
    "DEFAULT_PROTOTYPES_HIDDEN",
    "DEFAULT_PROTOTYPES_STEPS",
    "DEFAULT_REGRESSION_N_PROJECTIONS",
    "DEFAULT_SLICED_STEPS",
    "DEFAULT_VALIDATION",
    "AdaptationMethod",
    "AdaptationProblem",
    "AutoencoderProblem",
    "AutoencoderTrainer",
    "DensityProblem",
    "DensityTrainer",
    "LatentSpace",
    "PredictionProblem",
    "PrototypesProblem",
    "PrototypesTrainer",
    "RegressionProblem",
    "RegressionSolver",
    "RegressionTask",
    "Regularizer",
    "TrainingOptions",
    "TrainingProblem",
    "count_parameters",
    "create_adaptation_solver",
]
