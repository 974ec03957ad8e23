"""Geodesic principal component analysis of one-dimensional measures."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from slicewise.core.errors import InputError, check_choice, check_integer
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.geodesics.isotonic_power_method import find_leading_rays
from slicewise.geodesics.quantiles import MeasureSet, MeasuresOrGaussians
from slicewise.geodesics.rays import DistributionBatch, TimeRange, compute_time_range
from slicewise.storage.model import Model
from slicewise.validation.measures import PointCloudWeights

PCAMethod = Literal["busemann", "tangent"]

DEFAULT_N_QUANTILES = 500
_SAMPLE_TIMES = np.arange(-2, 3)  # in standard deviations of a component's scores
_INITIAL_AXIS_COUNT = 4  # principal axes from which the isotonic power method starts


@dataclass(frozen=True)
class PCAModel(Model):
    """The fitted components of `pca`, which compute the scores of new measures.

    Its coordinates are those in which W₂ is the Euclidean distance: the mean and the standard
    deviation of a Gaussian (q = 2), or else a quantile function's means over q blocks of equal
    mass, divided by √q.

    Attributes:
        gaussian: Whether the model was fitted to Gaussians.
        origin: The coordinates of the barycenter, shape (q,).
        directions: The orthonormal components, shape (n_components, q).

    Examples:
        >>> model = sw.pca([[0.0, 1.0], [2.0, 3.0]]).model
        >>> model.gaussian, tuple(model.directions.shape)
        (False, (1, 2))
    """

    gaussian: bool
    origin: Tensor
    directions: Tensor

    model_kind = "pca"

    @property
    def actions(self) -> list[str]:
        """The names of the actions that the service offers for this model."""
        return ["transform"]

    def transform(
        self, measures: MeasuresOrGaussians, *, weights: PointCloudWeights | None = None
    ) -> Tensor:
        """Compute the scores of measures: (coordinates - origin) · directionsᵀ.

        Args:
            measures: M one-dimensional measures, in any form that `pca` accepts.
            weights: For samples, one array of weights for each measure. Uniform by default.

        Returns:
            The scores, shape (M, n_components).

        Raises:
            InputError: If a measure is invalid or not one-dimensional.

        Examples:
            >>> model = sw.pca([[0.0, 1.0], [2.0, 3.0]]).model
            >>> model.transform([[5.0, 6.0]]).round(decimals=6).tolist()
            [[4.0]]
        """
        return self.compute_scores(MeasureSet.from_input(measures, weights), None)

    def compute_scores(self, measures: MeasureSet, progress: Progress | None) -> Tensor:
        """Run `transform` on measures that are already validated."""
        block_count = None if self.gaussian else len(self.origin)
        coordinates = _compute_coordinates(measures, block_count, progress)
        return (torch.from_numpy(coordinates) - self.origin) @ self.directions.T


@dataclass(frozen=True)
class PrincipalComponent:
    """A unit-speed geodesic through the barycenter, which is at time 0.

    Attributes:
        direction: The velocity: of the mean and the standard deviation for Gaussians, shape (2,),
            or else of each block of quantiles, shape (n_quantiles,).
        range: The first and the last time at which the curve is a geodesic. None means unbounded.
        times: -2, -1, 0, 1 and 2 standard deviations of the scores, clipped to `range`.
        distributions: The five measures at `times`.

    Examples:
        >>> component = sw.pca([[0.0, 1.0], [2.0, 3.0]]).components[0]
        >>> component.direction.round(decimals=6).tolist(), component.range
        ([1.0, 1.0], (None, None))
    """

    direction: Tensor
    range: TimeRange
    times: Tensor
    distributions: DistributionBatch


@dataclass(frozen=True)
class PCAResult:
    """The result of `pca` for M measures.

    Attributes:
        scores: Each measure's time on each component, shape (M, n_components). On a ray, that is
            minus its Busemann function.
        explained_variance: The variance of each component's scores, shape (n_components,).
        explained_variance_ratio: `explained_variance` as a fraction of the total variance.
        components: The geodesics, in the order of the columns of `scores`.
        model: Computes the scores of other measures, and can be saved.

    Examples:
        >>> result = sw.pca([sw.Gaussian(0, 1), sw.Gaussian(4, 1)])
        >>> result.explained_variance.round(decimals=6).tolist()
        [4.0]
    """

    scores: Tensor
    explained_variance: Tensor
    explained_variance_ratio: Tensor
    components: list[PrincipalComponent]
    model: PCAModel


class PCAProblem:
    """The validated input of `pca`. `block_count` is None for Gaussians."""

    def __init__(
        self,
        measures: MeasureSet,
        *,
        n_components: int | None,
        method: PCAMethod,
        n_quantiles: int | None,
    ) -> None:
        check_choice("method", method, get_args(PCAMethod))
        measures.check_one_dimensional()
        for field, value in (("n_components", n_components), ("n_quantiles", n_quantiles)):
            if value is not None:
                check_integer(field, value, 1)
        self.measures, self.n_components, self.method = measures, n_components, method
        self.block_count = _resolve_block_count(measures, n_quantiles)
        if len(measures) < 2:
            raise InputError(measures.field, "has one measure; PCA requires at least two")
        if method == "busemann" and (n_components or 0) > 2:
            reason = "in one dimension at most two rays are orthogonal; method 'tangent' gives more"
            raise InputError("n_components", f"is {n_components}, but {reason}")
        self.resolve_component_count(min(len(measures) - 1, self.block_count or 2))

    def resolve_component_count(self, max_count: int) -> int:
        """Apply the default of `n_components`, and check it against the available components."""
        if not max_count:
            raise InputError(self.measures.field, "are all the same, so they have no components")
        if (self.n_components or 0) > max_count:
            message = f"is {self.n_components}, but these measures have {max_count}; request fewer"
            raise InputError("n_components", message)
        return self.n_components or min(2, max_count)


def _resolve_block_count(measures: MeasureSet, n_quantiles: int | None) -> int | None:
    members = measures.members
    if not isinstance(members, Measures):
        if n_quantiles is not None:
            message = f"is {n_quantiles}, but Gaussians use a closed form; omit it"
            raise InputError("n_quantiles", message)
        return None
    if n_quantiles is not None:
        return n_quantiles
    sizes = np.diff(members.starts)
    is_uniform = members.weights is None and np.ptp(sizes) == 0
    return min(int(sizes[0]), DEFAULT_N_QUANTILES) if is_uniform else DEFAULT_N_QUANTILES


def _compute_coordinates(
    measures: MeasureSet, block_count: int | None, progress: Progress | None
) -> np.ndarray:
    """Return one row for each measure, in the coordinates of `PCAModel`."""
    if block_count is None:
        return measures.fit_gaussians(progress)
    return np.asarray(measures.compute_block_means(block_count, progress) / np.sqrt(block_count))


def _compute_directions(
    problem: PCAProblem, centered: np.ndarray, tolerance: float, progress: Progress | None
) -> np.ndarray:
    """Return the components as rows. Singular values up to `tolerance` count as 0."""
    _, singular_values, vectors = torch.linalg.svd(torch.from_numpy(centered), full_matrices=False)
    rank, axes = int((singular_values > tolerance).sum()), vectors.numpy()
    if problem.method == "tangent":
        directions = axes[: problem.resolve_component_count(min(rank, len(centered) - 1))]
        return np.asarray(directions * np.where(directions.sum(1, keepdims=True) < 0, -1, 1))
    max_count = min(len(centered) - 1, centered.shape[1]) if rank else 0
    count = problem.resolve_component_count(max_count)
    if problem.block_count is None:  # along a ray, the standard deviation must not decrease
        orientations = np.where(np.abs(axes[:, 1:]) > 1e-12, axes[:, 1:], axes[:, :1])
        return np.asarray(axes * np.sign(orientations))[:count]
    reduced = (singular_values[:rank, None] / singular_values[0] * vectors[:rank]).numpy()
    return find_leading_rays(reduced, axes[: min(rank, _INITIAL_AXIS_COUNT)], count, progress)


def _build_component(
    origin: np.ndarray, direction: np.ndarray, score_deviation: float, block_count: int | None
) -> PrincipalComponent:
    if block_count is None:
        time_range = compute_time_range(origin[1:], direction[1:], 1e-12)
    else:
        origin, direction = origin * np.sqrt(block_count), direction * np.sqrt(block_count)
        time_range = compute_time_range(np.diff(origin).clip(0), np.diff(direction), 1e-8)
    times = np.clip(_SAMPLE_TIMES * score_deviation, *time_range)
    path = torch.from_numpy(origin + times[:, None] * direction)
    if block_count is None:
        distributions = DistributionBatch(means=path[:, :1], covariances=path[:, 1:, None] ** 2)
    else:
        distributions = DistributionBatch(path, torch.full_like(path[0], 1 / block_count))
    return PrincipalComponent(
        torch.tensor(direction), time_range, torch.from_numpy(times), distributions
    )


def solve_pca(problem: PCAProblem, progress: Progress | None) -> PCAResult:
    block_count = problem.block_count
    rows = _compute_coordinates(problem.measures, block_count, scale_progress(progress, 0, 0.5))
    tolerance, origin = float(1e-13 * np.linalg.norm(rows)), rows.mean(0)
    rows -= origin
    directions = _compute_directions(problem, rows, tolerance, scale_progress(progress, 0.7, 0))
    scores = rows @ directions.T
    variances = scores.var(0)
    return PCAResult(
        scores=torch.from_numpy(scores),
        explained_variance=torch.from_numpy(variances),
        explained_variance_ratio=torch.from_numpy(variances / rows.var(0).sum()),
        components=[
            _build_component(origin, direction, deviation, block_count)
            for direction, deviation in zip(directions, np.sqrt(variances), strict=True)
        ],
        model=PCAModel(block_count is None, torch.from_numpy(origin), torch.tensor(directions)),
    )


def pca(
    measures: MeasuresOrGaussians,
    *,
    weights: PointCloudWeights | None = None,
    n_components: int | None = None,
    method: PCAMethod = "busemann",
    n_quantiles: int | None = None,
    progress: Progress | None = None,
) -> PCAResult:
    """Find the geodesics through the barycenter along which one-dimensional measures vary most.

    With quantile functions Q_i and their mean Q̄, each component is a unit vector v that maximizes

        Var_i ⟨v, Q_i - Q̄⟩

    and is orthogonal to the earlier components. Reference: Bonet (2023), §9.4.

    Args:
        measures: M ≥ 2 one-dimensional measures: a list of samples of shape (n_i,), a
            `SharedSupport` of histograms, or a list of `Gaussian`s.
        weights: For samples, one array of shape (n_i,) for each measure. Uniform by default.
        n_components: The number of components. The default is 2, or 1 if there is only one.
        method: "busemann" requires v to be non-decreasing, so that each component is a geodesic
            ray. At most two rays are orthogonal. "tangent" is the unconstrained PCA of the
            quantile functions: it has more components, but each may end in both directions.
        n_quantiles: The number of blocks of equal mass over which each quantile function is
            averaged. The default is 500, or the size of smaller unweighted samples of equal
            size, for which the result is exact. It must be None for Gaussians.
        progress: Called with the completed fraction of the work.

    Returns:
        The scores, the explained variance, the components and the fitted model, in float64 on
        the CPU.

    Raises:
        InputError: If the measures are not one-dimensional, are fewer than two or are all equal,
            or if they have fewer components than `n_components`.

    Examples:
        Translations of one sample have a single component, whose scores are the centered shifts.

        >>> result = sw.pca([[0.0, 1.0], [2.0, 3.0], [7.0, 8.0]], n_components=1)
        >>> result.scores[:, 0].round(decimals=6).tolist()
        [-3.0, -1.0, 4.0]
        >>> round(result.explained_variance_ratio.item(), 6)
        1.0
    """
    problem = PCAProblem(
        MeasureSet.from_input(measures, weights),
        n_components=n_components,
        method=method,
        n_quantiles=n_quantiles,
    )
    return solve_pca(problem, progress)
