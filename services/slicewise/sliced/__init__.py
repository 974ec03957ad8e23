"""Monte Carlo estimation of sliced distances, and the statistics built on slices."""

from slicewise.sliced.embedding import DEFAULT_N_QUANTILES, EmbeddingProblem
from slicewise.sliced.estimator import Estimate, SlicedEstimator
from slicewise.sliced.evaluator import get_max_table_pairs, merge_partial_results
from slicewise.sliced.gaussian_kernel import KernelProblem
from slicewise.sliced.max_sliced import MAX_SLICED_EVALUATION_LIMIT, MAX_SLICED_START_COUNT
from slicewise.sliced.options import (
    DEFAULT_SPACE,
    OPTION_DESCRIPTIONS,
    Aggregate,
    Method,
    Precision,
    SlicedOptions,
)
from slicewise.sliced.projection import ProjectionProblem
from slicewise.sliced.two_sample import DEFAULT_N_PERMUTATIONS, TwoSampleProblem

__all__ = [
    "DEFAULT_N_PERMUTATIONS",
    "DEFAULT_N_QUANTILES",
    "DEFAULT_SPACE",
    "MAX_SLICED_EVALUATION_LIMIT",
    "MAX_SLICED_START_COUNT",
    "OPTION_DESCRIPTIONS",
    "Aggregate",
    "EmbeddingProblem",
    "Estimate",
    "KernelProblem",
    "Method",
    "Precision",
    "ProjectionProblem",
    "SlicedEstimator",
    "SlicedOptions",
    "TwoSampleProblem",
    "get_max_table_pairs",
    "merge_partial_results",
]
