"""The Gaussian kernel of the sliced distance, which is positive definite on measures."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from slicewise.core.errors import check_positive
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.core.standardization import Standardization
from slicewise.sliced.embedding import (
    DEFAULT_N_QUANTILES,
    check_embedding_options,
    compute_quantile_features,
)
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
from slicewise.validation.data_frames import align_measure_sets
from slicewise.validation.measures import PointClouds, PointCloudWeights, validate_measure_sets


@dataclass(frozen=True)
class Kernel:
    """The result of `kernel`, for M measures in `xs` and K in `ys`.

    Attributes:
        kernel: The kernel value of each pair, from 0 to 1, of shape (M, K).
        bandwidth: The bandwidth that was used.
        standardization: The mean and scale fitted to all measures. None without `standardize`.

    Examples:
        >>> result = sw.kernel([[0], [1]], bandwidth=1)
        >>> result.kernel.numpy().round(3).tolist()
        [[1.0, 0.607], [0.607, 1.0]]
    """

    kernel: Tensor
    bandwidth: float
    standardization: Standardization | None


@document_shared_options
def kernel(
    xs: PointClouds,
    ys: PointClouds | None = None,
    *,
    x_weights: PointCloudWeights | None = None,
    y_weights: PointCloudWeights | None = None,
    space: Space | str = DEFAULT_SPACE,
    bandwidth: float | None = None,
    n_quantiles: int = DEFAULT_N_QUANTILES,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    standardize: bool = False,
    progress: Progress | None = None,
) -> Kernel:
    """Compute a positive definite kernel between measures, for kernel methods such as SVMs.

        kernel[i, j] = exp(−SW_2(xs[i], ys[j])² / (2 · bandwidth²))

    On the circle and the sphere, SW_2 does not give a positive definite kernel. There the distance
    between the features of `embed` replaces it, and the result has no gradient.

    Args:
        xs: M measures: a list of point clouds of shapes (n_i, d), one array of shape (M, n, d),
            or a `SharedSupport`.
        ys: K measures, in any of these forms. By default, `xs` is compared with itself.
        x_weights: One entry for each point cloud of `xs`: its non-negative weights, of shape
            (n_i,), or None for uniform weights.
        y_weights: The same for `ys`.
        bandwidth: A positive length scale. By default, the median of the nonzero distances. To
            evaluate a trained model on new measures, pass the bandwidth of the training kernel.
        n_quantiles: The number of features for each direction, on the circle and the sphere only.

    Returns:
        The kernel matrix, of shape (M, K), and its bandwidth.

    Raises:
        InputError: If `bandwidth` is not positive, or a measure or an option is invalid, as in
            `distance_matrix`.

    Examples:
        >>> training = [[0, 1], [2, 3], [4, 5]]
        >>> result = sw.kernel(training)
        >>> result.bandwidth
        2.0
        >>> sw.kernel([[0, 1]], training, bandwidth=result.bandwidth).kernel.numpy().round(3)
        array([[1.   , 0.607, 0.135]])
    """
    options = SlicedOptions(
        space=as_space(space),
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
        standardize=standardize,
    )
    xs, ys = align_measure_sets(xs, ys, options.space)
    validate = partial(
        validate_measure_sets, xs, x_weights, ys, y_weights, options.space, options.dtype
    )
    with defer_checks_if_safe(xs, options, validate):
        x, y = validate()
    return KernelProblem(x, y, options, n_quantiles, bandwidth).solve(progress)


class KernelProblem:
    """All pairs of two validated measure sets. If `y` is None, `x` is compared with itself.

    Unless `uses_embedding`, a caller may run `estimator` itself, and then call `build_result`.
    """

    def __init__(
        self,
        x: Measures,
        y: Measures | None,
        options: SlicedOptions,
        n_quantiles: int,
        bandwidth: float | None,
    ) -> None:
        check_embedding_options(options, n_quantiles)
        if bandwidth is not None:
            check_positive("bandwidth", bandwidth)
        self.estimator = SlicedEstimator(x, y, options, compute_intervals=False)
        self.n_quantiles, self.bandwidth = n_quantiles, bandwidth
        self.uses_embedding = options.space.is_circular

    def solve(self, progress: Progress | None = None) -> Kernel:
        if self.uses_embedding:
            return self.build_result(self._compute_embedding_distances(progress))
        return self.build_result(self.estimator.run(progress).distances)

    def build_result(self, distances: Tensor) -> Kernel:
        bandwidth = self.bandwidth
        if bandwidth is None:
            values = distances.numpy(force=True)
            bandwidth = float(np.median(values[values > 0])) if values.any() else 1.0
        matrix = ((distances / bandwidth).square() * -0.5).exp().to(self.estimator.dtype)
        return Kernel(matrix, bandwidth, self.estimator.evaluator.standardization)

    def _compute_embedding_distances(self, progress: Progress | None) -> Tensor:
        def embed_measures(measures: Measures, progress_start: float) -> Tensor:
            set_progress = scale_progress(progress, progress_start, 0.45)
            return compute_quantile_features(
                self.estimator, measures, self.n_quantiles, set_progress
            )

        evaluator = self.estimator.evaluator
        x = embed_measures(evaluator.x, 0)
        y = embed_measures(evaluator.y, 0.45) if evaluator.y else x
        center = x.mean(0)
        for features in (x, y) if evaluator.y else (x,):
            features -= center
        squared_norms = x.square().sum(1)[:, None] + y.square().sum(1)
        squared_distances = squared_norms.addmm(x, y.T, alpha=-2)
        # The Gram matrix suffers from cancellation for close pairs, so those are recomputed.
        for close_pairs in (squared_distances < 1e-6 * squared_norms).nonzero().split(256):
            if progress:
                progress(0.9)
            rows, columns = close_pairs.T
            squared_distances[rows, columns] = (x[rows] - y[columns]).square().sum(1)
        if not evaluator.y:
            squared_distances = (squared_distances + squared_distances.T) / 2
        return squared_distances.sqrt()
