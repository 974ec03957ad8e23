"""The validated input of domain adaptation, its recentering, and its result.

Sliced alignment alone moves each point to a nearby part of the target. After a large domain shift
that is often a different class, so the source is first translated to the center of the target.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
from torch import Tensor

from slicewise.core.column_scales import compute_column_factors
from slicewise.core.errors import check_choice, check_integer
from slicewise.core.measures import Measures
from slicewise.learning.adaptation_model import (
    AdaptationModel,
    check_factorizations,
    convert_linalg_errors,
    recenter_points,
)
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import SPD
from slicewise.spaces.isometries import compute_frechet_mean, get_isometry_space
from slicewise.validation.arrays import as_tensor
from slicewise.validation.measures import MeasureInput, check_compatible_points, validate_measures

AdaptationMethod = Literal["particles", "transform", "linear"]


@dataclass(frozen=True)
class Adaptation:
    """The result of `adapt`.

    Attributes:
        model: The learned map, which also transforms new points.
        points: The adapted source points, with the shape and precision of `source`.
        values: The sliced cost to the target after recentering and after each step, shape
            (steps + 1,).

    Examples:
        >>> result = sw.adapt([[0], [2]], [[10], [14]], steps=1)
        >>> result.values.round(decimals=3).tolist()
        [1.0, 0.0]
    """

    model: AdaptationModel
    points: Tensor
    values: Tensor


class Recentering(NamedTuple):
    model: AdaptationModel  # has only the translation
    source_points: Tensor  # after the translation
    target_tangents: Tensor  # at the model's base point


class AdaptationProblem:
    """The validated source x and target y. Every step uses the same directions."""

    def __init__(
        self,
        source: MeasureInput,
        target: MeasureInput,
        options: SlicedOptions,
        *,
        method: AdaptationMethod,
        recenter: bool,
        steps: int,
    ) -> None:
        self.options, self.space = options, options.space
        self.x = validate_measures([source], self.space, None).detach()
        self.y = validate_measures([target], self.space, None).detach()
        check_compatible_points(self.x.points, "source", self.y.points, "target")
        self.estimator = SlicedEstimator(self.x, self.y, options, compute_intervals=False)
        check_choice("method", method, get_args(AdaptationMethod))
        check_integer("steps", steps, 0)
        self.method, self.recenter, self.steps = method, recenter, steps
        self._raw_source = as_tensor(source.points, "source")
        self.is_flat = self.space.is_linear and not self.space.is_circular
        #: The entries of a matrix have one unit, unlike the columns of a table.
        self.has_columns = self.is_flat and not isinstance(self.space, SPD)

    def compute_column_factors(self, tangents: Tensor, weights: Tensor | None) -> Tensor | None:
        if not self.has_columns:
            return None
        return compute_column_factors([Measures.from_points(tangents, weights)])

    @cached_property
    def _directions(self) -> np.ndarray:
        return self.estimator.get_host_directions()

    def compute_cost(self, points: Tensor) -> Tensor:
        """Return the sliced cost to the target from `points` with the weights of the source."""
        x = Measures.from_points(points, self.x.weights)
        return check_factorizations(self.estimator.compute_cost(x, self._directions, None))

    @convert_linalg_errors("source")
    def compute_recentering(self, *, needs_central_base: bool) -> Recentering:
        """Without `needs_central_base` or `recenter`, any target point can be the base point."""
        self.estimator.validate_cost_range()
        x, y, y_weights = self.x.points.double(), self.y.points.double(), self.y.get_weights()
        isometry_space, base_point = get_isometry_space(self.space), y[:1]
        if needs_central_base or self.recenter:
            base_point = compute_frechet_mean(isometry_space, y, y_weights, "target")
        tangents, empty = self.space.log_to_frame(base_point, y)[0], x.new_empty(0)
        identity = AdaptationModel(
            space=self.space,
            source_center=base_point,
            base_point=base_point,
            length_scale=math.sqrt(y_weights @ tangents.square().sum(1)) or 1,
            motion_parameters=empty,
            anchors=empty,
            displacements=empty,
        )
        if self.recenter:
            center = compute_frechet_mean(isometry_space, x, self.x.get_weights(), "source")
            model = replace(identity, source_center=center)
            points = recenter_points(model, x)
            # The mean of points that cover a circle or a sphere is not meaningful.
            if not self.space.is_circular or self.compute_cost(points) < self.compute_cost(x):
                return Recentering(model, points, tangents)
        return Recentering(identity, x, tangents)

    def build_result(self, model: AdaptationModel, points: Tensor, values: Tensor) -> Adaptation:
        points = check_factorizations(points).reshape(self._raw_source.shape)
        return Adaptation(model, points.to(self._raw_source.dtype), values)
