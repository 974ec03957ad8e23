"""The sliced Wasserstein distance, for one pair of measures or for all pairs of two sets."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from slicewise import compat
from slicewise.core.errors import check_integer, warn_if_unconverged
from slicewise.core.progress import Progress
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.distances.pair_functions import compute_under_transform, create_pairs_problem
from slicewise.distances.pairs import PairComparison
from slicewise.distances.problems import (
    Distance,
    DistanceMatrix,
    DistanceMatrixProblem,
    DistanceProblem,
)
from slicewise.sliced.options import (
    DEFAULT_AGGREGATE,
    DEFAULT_METHOD,
    DEFAULT_N_PROJECTIONS,
    DEFAULT_P,
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    Aggregate,
    Method,
    Precision,
    SlicedOptions,
    check_sampling_options,
    defer_checks_if_safe,
    document_shared_options,
)
from slicewise.spaces import SPD, Sampling, Space, as_space
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import align_measure_sets, create_pair_inputs
from slicewise.validation.measures import PointClouds, PointCloudWeights, validate_measure_sets


@document_shared_options
def distance(
    x: Array,
    y: Array | Literal["uniform"],
    *,
    x_weights: Array | None = None,
    y_weights: Array | None = None,
    space: Space | str = DEFAULT_SPACE,
    p: float = DEFAULT_P,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    standardize: bool = False,
    tolerance: float | None = None,
    max_projections: int | None = None,
    method: Method = DEFAULT_METHOD,
    aggregate: Aggregate = DEFAULT_AGGREGATE,
    unbalanced: Unbalanced | None = None,
    progress: Progress | None = None,
) -> Distance:
    """Compute the sliced Wasserstein distance between two weighted point clouds.

    Both measures are projected onto each of L = `n_projections` directions θ. There the
    one-dimensional Wasserstein distance W_p is computed exactly, by sorting:

        SW_p(μ, ν) = (1/L · Σ_θ W_p^p(θ♯μ, θ♯ν))^(1/p)

    This is a Monte Carlo estimate of the mean over all directions, so the result includes its
    standard error. Data on a line or a circle needs no projection, and its distance is exact.
    With `tolerance`, `n_projections` is the initial number of directions.

    The result is differentiable twice in the points, the weights and `directions`. Under a
    `torch.func` transform or forward mode, it has only `distance`, `cost` and `n_projections`.

    Reference: Bonneel, Rabin, Peyré and Pfister (2015).

    Args:
        x: The points of μ, of shape (n, d): a tensor, an array, nested lists or a data frame.
            Shape (n,) means points on a line, and SPD matrices have shape (n, d, d).
        y: The points of ν, of shape (m, d). The columns of two data frames are matched by name.
            On the circle and the sphere, "uniform" means the uniform distribution.
        x_weights: Non-negative weights of shape (n,); uniform by default. They are normalized to
            sum to 1, so they may be counts.
        y_weights: The same for `y`, of shape (m,).

    Returns:
        The distance, its p-th power and its sampling error. Tensors are on the device of `x`.

    Raises:
        InputError: If the points are empty, not finite, outside `space` or of different
            dimensions; if a weight is negative or all are zero; or if an option is out of range
            or conflicts with another.

    Examples:
        A translation by a vector v gives SW_2 = ‖v‖ / √d, here 5 / √2:

        >>> x = np.array([[0.0, 0.0], [1.0, 2.0], [3.0, 1.0]])
        >>> result = sw.distance(x, x + [3, 4])
        >>> round(result.distance.item(), 3), round(result.cost.item(), 3)
        (3.536, 12.5)

        The unsliced distance is ‖v‖:

        >>> round(sw.distance(x, x + [3, 4], method="exact").distance.item(), 3)
        5.0

        With `method="certified"`, it comes with a lower bound, and needs only linear memory:

        >>> result = sw.distance(x, x + [3, 4], method="certified")
        >>> round(result.lower_bound, 3), round(result.cost.item(), 3), result.converged
        (25.0, 25.0, True)

        Gradients come from autograd:

        >>> points = torch.tensor([0.0, 1.0], requires_grad=True)
        >>> sw.distance(points, [3, 5]).cost.backward()
        >>> points.grad
        tensor([-3., -4.])
    """
    options = SlicedOptions(
        space=as_space(space),
        p=p,
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
        standardize=standardize,
        tolerance=tolerance,
        max_projections=max_projections,
        method=method,
        aggregate=aggregate,
        unbalanced=unbalanced,
    )
    measures = x, y, x_weights, y_weights
    if compat.has_active_transform():
        distances, costs, count = compute_under_transform(measures, options, is_batch=False)
        return Distance(distances[0], costs[0], n_projections=count)
    result = compute_distance(*measures, options, progress, importance_sampling=True)
    return warn_if_unconverged(result, options.limit_field)


def compute_distance(
    x: Array,
    y: Array | Literal["uniform"],
    x_weights: Array | None,
    y_weights: Array | None,
    options: SlicedOptions,
    progress: Progress | None = None,
    *,
    importance_sampling: bool,
) -> Distance:
    """Validate and solve a pair. Training losses disable `importance_sampling`."""
    inputs = create_pair_inputs(x, y, x_weights, y_weights, options.space)
    create_problem = partial(
        DistanceProblem, *inputs, options, importance_sampling=importance_sampling
    )
    with defer_checks_if_safe(x, options, create_problem):
        return create_problem().solve(progress)


@document_shared_options
def distance_matrix(
    xs: PointClouds,
    ys: PointClouds | None = None,
    *,
    x_weights: PointCloudWeights | None = None,
    y_weights: PointCloudWeights | None = None,
    space: Space | str = DEFAULT_SPACE,
    p: float = DEFAULT_P,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    standardize: bool = False,
    intervals: bool = False,
    tolerance: float | None = None,
    max_projections: int | None = None,
    method: Method = DEFAULT_METHOD,
    unbalanced: Unbalanced | None = None,
    progress: Progress | None = None,
) -> DistanceMatrix:
    """Compute the sliced Wasserstein distance for every pair of measures from two sets.

        distances[i, j] = SW_p(xs[i], ys[j])

    All pairs use the same directions, so each measure is projected and sorted only once. This is
    much faster than calling `distance` in a loop. `standardize` is fitted once to all measures,
    and `tolerance` applies to every entry.

    Args:
        xs: M measures: a list of point clouds of shapes (n_i, d), one array of shape (M, n, d),
            or a `SharedSupport`.
        ys: K measures, in any of these forms. By default, `xs` is compared with itself.
        x_weights: One entry for each point cloud of `xs`: its non-negative weights, of shape
            (n_i,), or None for uniform weights. A `SharedSupport` has its own weights.
        y_weights: The same for `ys`.
        intervals: Whether to compute the standard error and the 95% confidence interval of each
            entry. `tolerance` implies it.

    Returns:
        The distances, of shape (M, K), and optionally their sampling errors.

    Raises:
        InputError: If a measure or an option is invalid, as in `distance`. Its `field` includes
            the index of the measure, such as "xs[3]".

    Examples:
        >>> sw.distance_matrix([[0, 1], [2, 3], [10]], p=1).distances.numpy().round(3)
        array([[0. , 2. , 9.5],
               [2. , 0. , 7.5],
               [9.5, 7.5, 0. ]])
        >>> clouds = np.random.default_rng(0).normal(size=(5, 20, 3))
        >>> result = sw.distance_matrix(clouds[:2], clouds, intervals=True)
        >>> tuple(result.distances.shape), tuple(result.intervals.shape)
        ((2, 5), (2, 5, 2))
    """
    options = SlicedOptions(
        space=as_space(space),
        p=p,
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
        standardize=standardize,
        tolerance=tolerance,
        max_projections=max_projections,
        method=method,
        unbalanced=unbalanced,
    )
    if compat.has_active_transform():
        raise NotImplementedError("distance_matrix does not support torch.func; map `distance`")
    result = compute_distance_matrix(
        xs,
        ys,
        x_weights,
        y_weights,
        options,
        progress,
        intervals=intervals,
        importance_sampling=True,
    )
    return warn_if_unconverged(result, options.limit_field)


def compute_distance_matrix(
    xs: PointClouds,
    ys: PointClouds | None,
    x_weights: PointCloudWeights | None,
    y_weights: PointCloudWeights | None,
    options: SlicedOptions,
    progress: Progress | None = None,
    *,
    intervals: bool = False,
    importance_sampling: bool,
) -> DistanceMatrix:
    """Validate and solve all pairs of two sets."""
    xs, ys = align_measure_sets(xs, ys, options.space)

    def create_problem() -> DistanceMatrixProblem:
        x, y = validate_measure_sets(xs, x_weights, ys, y_weights, options.space, options.dtype)
        return DistanceMatrixProblem(
            x, y, options, intervals=intervals, importance_sampling=importance_sampling
        )

    with defer_checks_if_safe(xs, options, create_problem):
        return create_problem().solve(progress)


@document_shared_options
def compare_pairs(
    xs: PointClouds,
    ys: PointClouds | Literal["uniform"],
    *,
    x_weights: PointCloudWeights | None = None,
    y_weights: PointCloudWeights | None = None,
    space: Space | str = DEFAULT_SPACE,
    p: float = DEFAULT_P,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    standardize: bool = False,
    intervals: bool = False,
    tolerance: float | None = None,
    max_projections: int | None = None,
    method: Method = DEFAULT_METHOD,
    aggregate: Aggregate = DEFAULT_AGGREGATE,
    unbalanced: Unbalanced | None = None,
    progress: Progress | None = None,
) -> PairComparison:
    """Compute the sliced Wasserstein distance for each of a batch of pairs.

        distances[i] = SW_p(xs[i], ys[i])

    Each entry equals that of `distance`, but the whole batch shares its validation and its kernel
    calls. `standardize` and the default `rho` are fitted once to all measures, so that the entries
    are comparable. The result is differentiable as that of `distance` is.

    Args:
        xs: B measures: one array of shape (B, n, d), a list of point clouds of shapes (n_i, d),
            or a `SharedSupport`.
        ys: B measures, in any of these forms. On the circle and the sphere, "uniform" compares
            each of `xs` with the uniform distribution.
        x_weights: The non-negative weights of each point cloud of `xs`: an array of shape (B, n),
            or a list in which None means uniform weights.
        y_weights: The same for `ys`.
        intervals: Whether to compute the standard error and the 95% confidence interval of each
            distance. `tolerance` implies it.

    Returns:
        The distances and the costs, each of shape (B,), and optionally their sampling errors.

    Raises:
        InputError: If `xs` and `ys` differ in length, or if a measure or an option is invalid, as
            in `distance`. Its `field` includes the index of the measure, such as "xs[3]".

    Examples:
        >>> xs = np.random.default_rng(0).normal(size=(3, 20, 2))
        >>> shifts = np.array([[0, 0], [1, 1], [2, 2]])
        >>> sw.compare_pairs(xs, xs + shifts[:, None]).distances.numpy().round(3)
        array([0., 1., 2.])
    """
    options = SlicedOptions(
        space=as_space(space),
        p=p,
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
        standardize=standardize,
        tolerance=tolerance,
        max_projections=max_projections,
        method=method,
        aggregate=aggregate,
        unbalanced=unbalanced,
    )
    measures = xs, ys, x_weights, y_weights
    if compat.has_active_transform():
        distances, costs, count = compute_under_transform(measures, options, is_batch=True)
        return PairComparison(distances, costs, n_projections=count)
    create_problem = partial(create_pairs_problem, *measures, options, intervals=intervals)
    with defer_checks_if_safe(xs, options, create_problem):
        result = create_problem().solve(progress)
    return warn_if_unconverged(result, options.limit_field)


@document_shared_options
def draw_directions(
    dimension: int,
    *,
    space: Space | str = DEFAULT_SPACE,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
) -> Tensor:
    """Sample the directions that the sliced operations use with these options.

    In Euclidean space, each direction θ is uniformly distributed on the unit sphere ‖θ‖ = 1. Any
    operation accepts the result as its `directions`.

    Where a few directions dominate the cost, `distance` and `distance_matrix` instead sample
    weighted directions that depend on the data. This happens for data that is concentrated on the
    sphere or far from the origin in hyperbolic space, and for a large p.

    Args:
        dimension: The size of the last axis of the points: their number of columns, or d for
            d × d matrices.

    Returns:
        A float64 CPU tensor whose first axis has length `n_projections`. In Euclidean space, its
            shape is (n_projections, dimension).

    Raises:
        InputError: If `dimension` or an option is out of range.

    Examples:
        >>> directions = sw.draw_directions(3, n_projections=6)
        >>> tuple(directions.shape)
        (6, 3)
        >>> frame = directions[:3].numpy()
        >>> np.allclose(frame @ frame.T, np.eye(3))
        True
    """
    check_integer("dimension", dimension, 1)
    check_sampling_options(n_projections, seed, sampling)
    space = as_space(space)
    point_shape = (dimension,) * (2 if isinstance(space, SPD) else 1)
    directions = space.sample_directions(point_shape, n_projections, seed, sampling)
    return space.export_directions(torch.tensor(directions.vectors), point_shape)
