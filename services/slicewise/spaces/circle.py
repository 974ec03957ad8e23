"""The circle, on which transport is solved exactly."""

from dataclasses import dataclass

import torch
from torch import Tensor

from slicewise.core.errors import InputError, check_positive
from slicewise.spaces.base import Shape, Space, validate_point_shape


@dataclass(frozen=True)
class Circle(Space):
    """The circle ℝ / period, for angles, phases and times of day.

    Points have shape (n,), and are taken modulo `period`. The distance between two points is the
    shorter arc, min(|x - y|, period - |x - y|). Transport is solved exactly, without slicing.

    Args:
        period: The circumference, in the unit of the points and of the distances.

    Raises:
        InputError: If `period` is not a positive number.

    Examples:
        >>> round(float(sw.distance([23.0], [1.0], space=sw.Circle(period=24)).distance), 6)
        2.0
    """

    period: float = 1.0

    kind = "circle"
    is_circular = True

    def __post_init__(self) -> None:
        check_positive("space.period", self.period)

    @property
    def length_unit(self) -> float:
        return float(self.period)

    @property
    def geodesic_period(self) -> float:
        return float(self.period)

    def validate_points(self, points: Tensor, field: str) -> Tensor:
        points = points[:, None] if points.ndim == 1 else points
        expected = "a flat list of angles (for unit vectors, use the sphere)"
        validate_point_shape(points, field, expected, max_columns=1)
        return points

    def get_feature_count(self, points: Tensor) -> int:
        return 1

    def compute_features(self, points: Tensor) -> Tensor:
        return points.double().remainder(self.period) / self.period

    def validate_directions(self, directions: Tensor, shape: Shape) -> Tensor:
        raise InputError("directions", "is not used on the circle, which needs no slicing; omit it")

    def compute_feature_distance(self, x: Tensor, y: Tensor) -> Tensor:
        difference = (x - y)[..., 0].abs()
        return torch.minimum(difference, 1 - difference)

    def tangent_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        return components.view_as(points)

    def exp(self, points: Tensor, vectors: Tensor) -> Tensor:
        return (points + vectors).remainder(self.period)

    def log_to_frame(self, base: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        components = (points - base + self.period / 2).remainder(self.period) - self.period / 2
        return components, components.new_zeros(len(components))
