"""The result of `plan`."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from slicewise.core.errors import InputError, is_finite_number
from slicewise.plans.displacement import compute_barycentric_images, interpolate_geodesics
from slicewise.spaces import Space


class PlanPoints(NamedTuple):
    """The validated points that a plan couples, before any standardization."""

    space: Space
    x: Tensor
    y: Tensor
    point_shape: tuple[int, ...]  # as the caller passed it


@dataclass(frozen=True)
class Plan:
    """The result of `plan`: a sparse matrix with k nonzero entries, in coordinate format.

    Entry i moves `mass[i]` from `x[rows[i]]` to `y[columns[i]]`.

    Attributes:
        rows: Indices into `x`, of shape (k,), in ascending order.
        columns: Indices into `y`, of shape (k,).
        mass: Positive float64 masses of shape (k,), which sum to 1.
        cost: The transport cost of the plan, a 0-d tensor. It is an upper bound on W_p^p, and is
            differentiable in the points, with the plan held fixed.
        distance: The p-th root of `cost`.
        lower_bound: A lower bound on W_p^p. None unless the method is "certified".
        gap: (cost - lower_bound) / cost, or None where `lower_bound` is.
        converged: Whether `gap` is within `tolerance`, or None where `lower_bound` is.

    Examples:
        >>> result = sw.plan([0, 1], [5], x_weights=[1, 3])
        >>> dense = torch.zeros(2, 1, dtype=torch.float64)
        >>> dense[result.rows, result.columns] = result.mass
        >>> dense.numpy().round(3).tolist()
        [[0.25], [0.75]]
    """

    rows: Tensor
    columns: Tensor
    mass: Tensor
    cost: Tensor
    distance: Tensor
    lower_bound: float | None
    gap: float | None
    converged: bool | None
    _points: PlanPoints = field(repr=False)

    def map_points(self) -> Tensor:
        """Map each point of x to the mean of the points of y that receive its mass.

            T(x_i) = argmin_z Σ_j π_ij · d(z, y_j)²

        In Euclidean space this is the weighted mean. A point with weight 0 is not moved.

        Returns:
            The barycentric images, with the shape of `x`.

        Examples:
            >>> sw.plan([0, 1], [10, 12, 20, 22]).map_points().tolist()
            [11.0, 21.0]
        """
        space, x, y, point_shape = self._points
        images = compute_barycentric_images(space, x, y, self.rows, self.columns, self.mass)
        return images.reshape(-1, *point_shape)

    def interpolate_points(self, t: float) -> Tensor:
        """Move each entry's mass along its geodesic: the displacement interpolation.

        Args:
            t: The fraction of the way, from 0 at x to 1 at y.

        Returns:
            One point for each of the k entries. Their weights are `mass`.

        Raises:
            InputError: If `t` is not between 0 and 1.

        Examples:
            >>> sw.plan([0, 4], [10, 20]).interpolate_points(0.5).tolist()
            [5.0, 12.0]
        """
        if not (is_finite_number(t) and 0 <= t <= 1):
            raise InputError("t", f"must be a number from 0 to 1, got {t!r}")
        space, x, y, point_shape = self._points
        points = interpolate_geodesics(space, x[self.rows], y[self.columns], t)
        return points.reshape(-1, *point_shape)
