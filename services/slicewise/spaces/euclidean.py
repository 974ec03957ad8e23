"""Euclidean space, sliced along lines through the origin."""

from dataclasses import dataclass

from torch import Tensor

from slicewise.spaces.base import Space, validate_point_shape


@dataclass(frozen=True)
class Euclidean(Space):
    """The space ℝᵈ, which is the default.

    Points have shape (n, d), or (n,) on the line. Directions have shape (L, d). The coordinate of
    x along the unit vector θ is ⟨x, θ⟩.

    Examples:
        >>> result = sw.distance([[0.0, 0.0]], [[3.0, 4.0]], space=sw.Euclidean())
        >>> round(float(result.distance), 2)  # 5 / √2
        3.54
    """

    kind = "euclidean"
    supports_standardization = True

    def validate_points(self, points: Tensor, field: str) -> Tensor:
        points = points[:, None] if points.ndim == 1 else points
        validate_point_shape(points, field, "(n, d)")
        return points

    def tangent_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        return components.view_as(points)

    def exp(self, points: Tensor, vectors: Tensor) -> Tensor:
        return points + vectors

    def gradient_to_frame(self, points: Tensor, gradient: Tensor) -> Tensor:
        return gradient
