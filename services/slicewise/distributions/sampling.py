"""The `sample` operation."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from slicewise.core.errors import InputError, check_choice, check_integer
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.distributions.families import Distribution
from slicewise.sliced.options import Precision
from slicewise.spaces import Space, as_space
from slicewise.validation.arrays import check_finite


@dataclass(frozen=True)
class Sample:
    """The result of `sample`.

    Attributes:
        points: The sampled points, shape (n, *point_shape).

    Examples:
        >>> sw.sample(sw.Uniform(dimension=2), 4).points.shape
        torch.Size([4, 2])
    """

    points: Tensor


class SampleProblem:
    """The validated arguments of `sample`. The distribution validates its own parameters."""

    def __init__(
        self,
        distribution: Distribution,
        n: int,
        *,
        space: Space | str | None,
        seed: int,
        precision: Precision | None,
    ) -> None:
        check_integer("n", n, 1)
        check_integer("seed", seed, 0)
        check_choice("precision", precision or "float64", get_args(Precision))
        self.distribution, self.n, self.seed = distribution, n, seed
        self.space = distribution.default_space if space is None else as_space(space)
        self.dtype: torch.dtype = getattr(torch, precision or "float64")

    def validate_distribution(self) -> None:
        """Raise the error that `solve` would raise for invalid parameters, without sampling."""
        self.distribution.sample_points(self.space, 0, np.random.default_rng(0), "distribution")

    def solve(self) -> Sample:
        rng = create_substream_rng(self.seed, RngPurpose.SAMPLE)
        return Sample(
            sample_valid_points(
                self.distribution, self.space, self.n, rng, "distribution", self.dtype
            )
        )


def sample(
    distribution: Distribution,
    n: int,
    *,
    space: Space | str | None = None,
    seed: int = 0,
    precision: Precision | None = None,
) -> Sample:
    """Sample independent points from a distribution.

    Args:
        distribution: A distribution such as `Gaussian`, `VonMisesFisher` or `Mixture`.
        n: The number of points, at least 1.
        space: The space of the points, or its name. The default is the sphere for
            `VonMisesFisher`, SPD matrices for `Wishart`, and otherwise Euclidean space.
        seed: The same seed gives the same points.
        precision: "float32" or "float64" (the default).

    Returns:
        A `Sample` whose `points`, shape (n, *point_shape), are valid points of `space`.

    Raises:
        InputError: If an argument or a parameter of `distribution` is invalid, or if a sampled
            point is not representable in `space` at this precision.

    Examples:
        >>> points = sw.sample(sw.Gaussian([3, -2], covariance=0.01), 100).points
        >>> points.mean(0).round().tolist()
        [3.0, -2.0]
    """
    return SampleProblem(distribution, n, space=space, seed=seed, precision=precision).solve()


def sample_valid_points(
    distribution: Distribution,
    space: Space,
    n: int,
    rng: np.random.Generator,
    field: str,
    dtype: torch.dtype,
) -> Tensor:
    """Sample points, and check that they are valid in `space` after rounding to `dtype`."""
    points = distribution.sample_points(space, n, rng, field).to(dtype)
    try:
        check_finite(points, "point ")
        return space.validate_points(points, "point ")
    except InputError as error:
        precision = str(dtype).removeprefix("torch.")
        raise InputError(field, f"is too wide for this space in {precision}: {error}") from None
