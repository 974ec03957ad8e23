"""The coordinates of points along each direction."""

from dataclasses import dataclass

import torch
from torch import Tensor

from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import (
    DEFAULT_N_PROJECTIONS,
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    Precision,
    SlicedOptions,
    document_shared_options,
)
from slicewise.spaces import Sampling, Space, as_space
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import MeasureInput, validate_measures


@dataclass(frozen=True)
class ProjectionResult:
    """The result of `project`, for L directions and n points.

    Attributes:
        coordinates: The coordinate of each point along each direction, of shape (L, n).
        directions: The L directions, in the form that the `directions` option accepts. In
            Euclidean space, their shape is (L, d).

    Examples:
        >>> result = sw.project(np.zeros((10, 3)), n_projections=4)
        >>> tuple(result.coordinates.shape), tuple(result.directions.shape)
        ((4, 10), (4, 3))
    """

    coordinates: Tensor
    directions: Tensor


@document_shared_options
def project(
    x: Array,
    *,
    space: Space | str = DEFAULT_SPACE,
    n_projections: int = DEFAULT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
) -> ProjectionResult:
    """Project points onto the directions of a sliced distance.

    In Euclidean space:

        coordinates[l, i] = ⟨directions[l], x[i]⟩

    Every other space has its own projection. On the sphere, the coordinates are angles in turns,
    from 0 to 1. Data on a line or a circle has a single direction, and is its own coordinate. The
    coordinates are differentiable in `x`.

    Args:
        x: The points, of shape (n, d), in any form that `distance` accepts.

    Returns:
        The coordinates, of shape (n_projections, n), and the directions.

    Raises:
        InputError: If `x` is empty, not finite or outside `space`, or an option is out of range.

    Examples:
        >>> sw.project([[0, 0], [1, 2], [3, 1]], directions=[[1, 0], [0, 1]]).coordinates.tolist()
        [[0.0, 1.0, 3.0], [0.0, 2.0, 1.0]]
    """
    options = SlicedOptions(
        space=as_space(space),
        n_projections=n_projections,
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
    )
    x = FrameAlignment(options.space).align_points(x, "x")
    return ProjectionProblem(MeasureInput(x, None, "x", ""), options).solve()


class ProjectionProblem:
    """Validated points to project."""

    def __init__(self, x: MeasureInput, options: SlicedOptions) -> None:
        measure = validate_measures([x], options.space, options.dtype)
        self.estimator = SlicedEstimator(measure, None, options, compute_intervals=False)

    def solve(self) -> ProjectionResult:
        estimator = self.estimator
        space, features = estimator.options.space, estimator.evaluator.x.points
        directions = estimator.get_directions(estimator.initial_projection_count)
        vectors = torch.as_tensor(directions, device=features.device)
        coordinates = space.project(features.double(), vectors).to(estimator.dtype)
        if space.is_circular:
            coordinates = coordinates.remainder(1) * space.length_unit
        return ProjectionResult(coordinates, estimator.export_directions(vectors))
