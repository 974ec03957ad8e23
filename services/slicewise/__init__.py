"""Sliced optimal transport on torch tensors."""

from slicewise.backends import portable_kernels
from slicewise.barycenters.api import Barycenter, barycenter
from slicewise.core.errors import ConvergenceWarning, DivergenceError, InputError
from slicewise.core.standardization import Standardization
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.distances.api import compare_pairs, distance, distance_matrix, draw_directions
from slicewise.distances.loss import SlicedWassersteinLoss
from slicewise.distances.pairs import PairComparison
from slicewise.distances.problems import Distance, DistanceMatrix
from slicewise.distributions.families import (
    Distribution,
    Gaussian,
    LogisticPosterior,
    Mixture,
    Uniform,
    VonMisesFisher,
    Wishart,
    WrappedNormal,
)
from slicewise.distributions.sampling import Sample, sample
from slicewise.drift.api import Reference, fit_reference
from slicewise.drift.column_kinds import ReferenceColumn
from slicewise.drift.model import ReferenceModel
from slicewise.drift.results import BatchDrift, ColumnDrift, Drift, DriftDirection
from slicewise.flows.api import Flow, flow
from slicewise.flows.generator import NeuralModel
from slicewise.flows.grid import Grid
from slicewise.flows.terms import Entropy, Interaction, Potential, SlicedWasserstein, Wasserstein
from slicewise.geodesics.busemann import BusemannResult, busemann
from slicewise.geodesics.pca import PCAModel, PCAResult, PrincipalComponent, pca
from slicewise.geodesics.rays import DistributionBatch
from slicewise.gromov.api import MatchResult, match
from slicewise.gromov.meshes import Mesh
from slicewise.learning.adaptation import Adaptation, AdaptationModel, adapt
from slicewise.learning.autoencoder import Autoencoder, AutoencoderModel, autoencoder
from slicewise.learning.density import Density, DensityModel, density
from slicewise.learning.prototypes import Prototypes, PrototypesModel, prototypes
from slicewise.learning.regression import Regression, regress
from slicewise.learning.regression_model import RegressionModel
from slicewise.optim.iterative_solver import Snapshot
from slicewise.plans.api import plan
from slicewise.plans.result import Plan
from slicewise.retrieval.collection import Collection
from slicewise.retrieval.documents import Document
from slicewise.retrieval.indexing import AddResult
from slicewise.retrieval.knn_classifier import (
    ClassificationResult,
    EvaluationResult,
    Misclassification,
)
from slicewise.retrieval.matrix import CollectionMatrix
from slicewise.retrieval.search import Hit, SearchResult
from slicewise.retrieval.wmd import WordMatch
from slicewise.retrieval.word_embeddings import WordVectors
from slicewise.sliced.embedding import Embedding, embed
from slicewise.sliced.gaussian_kernel import Kernel, kernel
from slicewise.sliced.projection import ProjectionResult, project
from slicewise.sliced.two_sample import TwoSampleTest, two_sample_test
from slicewise.spaces import SPD, Circle, Euclidean, Lorentz, Poincare, Product, Space, Sphere
from slicewise.storage.model import Model, load_model
from slicewise.validation.measures import SharedSupport
from slicewise.warmup import warm_up

__version__ = "0.3.0"  # a source tree that is not installed has no package metadata

__all__ = [
    "SPD",
    "Adaptation",
    "AdaptationModel",
    "AddResult",
    "Autoencoder",
    "AutoencoderModel",
    "Barycenter",
    "BatchDrift",
    "BusemannResult",
    "Circle",
    "ClassificationResult",
    "Collection",
    "CollectionMatrix",
    "ColumnDrift",
    "ConvergenceWarning",
    "Density",
    "DensityModel",
    "Distance",
    "DistanceMatrix",
    "Distribution",
    "DistributionBatch",
    "DivergenceError",
    "Document",
    "Drift",
    "DriftDirection",
    "Embedding",
    "Entropy",
    "Euclidean",
    "EvaluationResult",
    "Flow",
    "Gaussian",
    "Grid",
    "Hit",
    "InputError",
    "Interaction",
    "Kernel",
    "LogisticPosterior",
    "Lorentz",
    "MatchResult",
    "Mesh",
    "Misclassification",
    "Mixture",
    "Model",
    "NeuralModel",
    "PCAModel",
    "PCAResult",
    "PairComparison",
    "Plan",
    "Poincare",
    "Potential",
    "PrincipalComponent",
    "Product",
    "ProjectionResult",
    "Prototypes",
    "PrototypesModel",
    "Reference",
    "ReferenceColumn",
    "ReferenceModel",
    "Regression",
    "RegressionModel",
    "Sample",
    "SearchResult",
    "SharedSupport",
    "SlicedWasserstein",
    "SlicedWassersteinLoss",
    "Snapshot",
    "Space",
    "Sphere",
    "Standardization",
    "TwoSampleTest",
    "Unbalanced",
    "Uniform",
    "VonMisesFisher",
    "Wasserstein",
    "Wishart",
    "WordMatch",
    "WordVectors",
    "WrappedNormal",
    "adapt",
    "autoencoder",
    "barycenter",
    "busemann",
    "compare_pairs",
    "density",
    "distance",
    "distance_matrix",
    "draw_directions",
    "embed",
    "fit_reference",
    "flow",
    "kernel",
    "load_model",
    "match",
    "pca",
    "plan",
    "portable_kernels",
    "project",
    "prototypes",
    "regress",
    "sample",
    "two_sample_test",
    "warm_up",
]
