"""Feature vectors of measures, whose Euclidean distances approximate the sliced distance."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Final

import numpy as np
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.core.errors import InputError, check_integer
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import (
    DEFAULT_N_PROJECTIONS,
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    Precision,
    SlicedOptions,
    defer_checks_if_safe,
    document_shared_options,
)
from slicewise.spaces import Sampling, Space, as_space
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import PointClouds, PointCloudWeights, validate_measure_set

DEFAULT_N_QUANTILES: Final = 64


@dataclass(frozen=True)
class Embedding:
    """The result of `embed`.

    Attributes:
        features: One row for each of the M measures, of shape (M, L · n_quantiles) for L
            directions. It has no gradient.

    Examples:
        >>> sw.embed([[2, 4, 6, 8]], n_quantiles=4).features.numpy().round(3).tolist()
        [[1.0, 2.0, 3.0, 4.0]]
    """

    features: Tensor


@document_shared_options
def embed(
    xs: PointClouds,
    *,
    x_weights: PointCloudWeights | None = None,
    space: Space | str = DEFAULT_SPACE,
    n_quantiles: int = DEFAULT_N_QUANTILES,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    progress: Progress | None = None,
) -> Embedding:
    """Map each measure to a feature vector, such that Euclidean distances approximate SW_2.

    For each of L directions θ, the quantile function of the projected measure is averaged over
    Q = `n_quantiles` equal intervals:

        φ(μ)[θ, k] = (mean of the quantile function of θ♯μ over [k/Q, (k + 1)/Q]) / √(L·Q)

    Then ‖φ(μ) − φ(ν)‖ ≤ SW_2(μ, ν), and the two converge as Q grows. A row depends on no other
    measure, so the rows of separate calls with the same options are comparable.

    On the circle and the sphere, the features are the linear circular embedding. It defines a
    different distance, which is at least SW_2 if Q is large enough.

    Args:
        xs: M measures: a list of point clouds of shapes (n_i, d), one array of shape (M, n, d),
            or a `SharedSupport`.
        x_weights: One entry for each point cloud: its non-negative weights, of shape (n_i,), or
            None for uniform weights.
        n_quantiles: The number of features for each direction, at least 1.

    Returns:
        The features, of shape (M, L · n_quantiles). Data on a line or a circle has L = 1.

    Raises:
        InputError: If a measure or an option is invalid, as in `distance_matrix`.

    Examples:
        >>> x = np.array([[0.0, 0.0], [1.0, 2.0], [3.0, 1.0]])
        >>> features = sw.embed([x, x + [3, 4]], n_projections=8, n_quantiles=3).features
        >>> tuple(features.shape)
        (2, 24)
        >>> round((features[0] - features[1]).norm().item(), 3)  # SW_2 = 5 / √2
        3.536
    """
    options = SlicedOptions(
        space=as_space(space),
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
    )
    xs = FrameAlignment(options.space).align_point_clouds(xs, "xs")
    validate = partial(
        validate_measure_set, xs, x_weights, ("xs", "x_weights"), options.space, options.dtype
    )
    with defer_checks_if_safe(xs, options, validate):
        measures = validate()
    return EmbeddingProblem(measures, options, n_quantiles).solve(progress)


class EmbeddingProblem:
    """Validated measures to embed."""

    def __init__(self, x: Measures, options: SlicedOptions, n_quantiles: int) -> None:
        check_embedding_options(options, n_quantiles)
        self.estimator = SlicedEstimator(x, None, options, compute_intervals=False)
        self.n_quantiles = n_quantiles

    def solve(self, progress: Progress | None = None) -> Embedding:
        return compute_embedding(self.estimator, self.n_quantiles, progress)


def check_embedding_options(options: SlicedOptions, n_quantiles: int) -> None:
    check_integer("n_quantiles", n_quantiles, 1)
    if options.p != 2:
        raise InputError("p", f"must be 2 for embeddings and kernels, got {options.p:g}")


def compute_embedding(
    estimator: SlicedEstimator, n_quantiles: int, progress: Progress | None
) -> Embedding:
    check_embedding_options(estimator.options, n_quantiles)
    features = compute_quantile_features(estimator, estimator.evaluator.x, n_quantiles, progress)
    return Embedding(features.to(estimator.dtype))


def compute_quantile_features(
    estimator: SlicedEstimator, measures: Measures, n_quantiles: int, progress: Progress | None
) -> Tensor:
    """Return the float64 embedding of `measures`, which is the evaluator's `x` or `y`."""
    problem = estimator.evaluator.build_problem(estimator.get_host_directions(), progress=progress)
    backend = get_backend(measures.points)
    block_means = backend.compute_block_means(replace(problem, x=measures), n_quantiles)
    features = block_means.reshape(len(measures), -1)
    return features.mul_(estimator.options.space.length_unit / np.sqrt(features.shape[1]))
