"""The `distance` operation."""

import math
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, Field

from slicewise import InputError
from slicewise.distances import DistanceProblem
from slicewise.sliced import Aggregate, Estimate
from slicewise.validation import MeasureInput
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.point_clouds import plot_distance
from slicewise_service.schemas.arrays import Measure, MeasureOrUniform, ResultArray
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import (
    EstimationRequest,
    EstimationResult,
    create_option_field,
    to_measure_input,
)
from slicewise_service.tasks.pairwise_distance import PairwiseDistanceTask
from slicewise_service.tasks.task import ExecutionContext, Task

Variable = Literal["x", "y", "x_weights", "y_weights"]


def check_uniform_gradients(gradients: list[Variable]) -> None:
    if {"y", "y_weights"} & set(gradients):
        message = "cannot include y or y_weights with y='uniform', which has no points"
        raise InputError("gradients", message)


class DistanceRequest(EstimationRequest):
    x: Measure = Field(
        description="The first measure: points of shape (n, d), optionally weighted."
    )
    y: MeasureOrUniform = Field(
        description="The second measure, of shape (m, d). On the circle and the sphere, "
        '"uniform" means the uniform distribution.'
    )
    aggregate: Aggregate = create_option_field("aggregate")
    gradients: list[Variable] = Field(
        [], fail_fast=True, description="The inputs with respect to which `cost` is differentiated."
    )


# A separate base class, so that these fields come first in the response.
class _LeadingFields(BaseModel):
    distance: float = Field(description="The distance SW_p, in the units of the points.")
    cost: float = Field(description="SW_p^p: the mean over directions of W_p^p.")
    standard_error: float | None = Field(
        description="The Monte Carlo standard error of `distance`. Null with explicit "
        '`directions`, a single direction or the aggregate "max".'
    )
    interval: tuple[float, float] | None = Field(
        description="A 95% confidence interval for the distance over all directions, with the "
        "points held fixed. Null where `standard_error` is."
    )


class DistanceResult(EstimationResult, _LeadingFields):
    gradients: dict[Variable, ResultArray] | None = Field(
        description="The gradient of `cost` for each requested input, in the shape of that input."
    )
    direction: ResultArray | None = Field(
        description='With the aggregate "max", the direction with the largest cost.'
    )
    x_weights: ResultArray | None = Field(
        description="The mass that unbalanced transport moved from each point of x, of shape "
        "(n,). For an outlier it is far below the input weight."
    )
    y_weights: ResultArray | None = Field(
        description="The mass that unbalanced transport moved to each point of y, of shape (m,)."
    )
    lower_bound: float | None = Field(
        None, description='With the method "certified", a lower bound on the true cost W_p^p.'
    )


class DistanceTask(PairwiseDistanceTask):
    def __init__(self, request: DistanceRequest, context: ExecutionContext) -> None:
        options = request.build_options(context.limits, aggregate=request.aggregate)
        self._gradient_inputs: dict[Variable, torch.Tensor] = {}
        x = to_measure_input(request.x, "x", context.device)
        x = self._enable_gradients(x, "x", "x_weights", request.gradients)
        if not isinstance(request.y, str):
            y = to_measure_input(request.y, "y", context.device)
            y = self._enable_gradients(y, "y", "y_weights", request.gradients)
        else:
            check_uniform_gradients(request.gradients)
            y = MeasureInput(request.y, None, "y", "y.weights")
        self._problem = DistanceProblem(x, y, options)
        super().__init__(self._problem.estimator, list(self._gradient_inputs.values()))

    def _enable_gradients(
        self,
        measure: MeasureInput,
        points_name: Variable,
        weights_name: Variable,
        requested: list[Variable],
    ) -> MeasureInput:
        """Make the requested inputs autograd leaves. Uniform weights become explicit if needed."""
        if not requested:
            return measure
        points = torch.as_tensor(measure.points)
        if points_name in requested:
            self._gradient_inputs[points_name] = points.requires_grad_()
        if weights_name not in requested or points.ndim == 0:
            return measure
        if measure.weights is None:
            weights = points.new_ones(len(points), dtype=torch.float64) / len(points)
        else:
            weights = torch.as_tensor(measure.weights)
        self._gradient_inputs[weights_name] = weights.requires_grad_()
        return measure._replace(weights=weights)

    def build_result(self, estimate: Estimate, gradients: list[np.ndarray]) -> DistanceResult:
        fields = to_serializable(self._problem.build_result(estimate, torch.float64))
        if not (math.isfinite(fields["cost"]) and all(np.isfinite(g).all() for g in gradients)):
            raise InputError(
                "p",
                f"= {self.estimator.options.p:g} makes the cost or its gradient overflow at a "
                f"distance of {fields['distance']:.6g}; rescale the points or reduce p",
            )
        named_gradients = dict(zip(self._gradient_inputs, gradients, strict=True))
        return DistanceResult(**fields, gradients=named_gradients or None)


def _create_task(request: DistanceRequest, context: ExecutionContext) -> Task:
    return DistanceTask(request, context).select_task()


_X, _Y = [[0, 0], [1, 2], [3, 1]], [[4, 4], [5, 1], [2, 6]]

DISTANCE = Operation(
    name="distance",
    is_zero_copy=True,
    summary="The sliced Wasserstein distance between two measures",
    request_schema=DistanceRequest,
    result_schema=DistanceResult,
    create_task=_create_task,
    plot=plot_distance,
    examples={
        "Two clouds": {"x": _X, "y": _Y},
        "Weights and gradients": {
            "x": {"points": _X, "weights": [1, 2, 1]},
            "y": _Y,
            "gradients": ["x", "x_weights"],
        },
        "To within 0.1%": {"x": _X, "y": _Y, "p": 1, "tolerance": 0.001, "sampling": "qmc"},
        "Exact, on the line": {"x": [0, 1, 3], "y": [5, 6], "p": 1},
        "The direction that differs most": {"x": _X, "y": _Y, "aggregate": "max"},
        "Unbalanced, with an outlier": {"x": [*_X, [40, 40]], "y": _Y, "unbalanced": {}},
        "SUOT, keeping x's weights": {
            "x": _X,
            "y": _Y,
            "unbalanced": {"method": "suot", "rho": [None, 5]},
            "gradients": ["x", "y_weights"],
        },
        "Without slicing": {"x": _X, "y": _Y, "method": "exact"},
        "Without slicing, to within 1%": {"x": _X, "y": _Y, "method": "certified"},
        "On the globe, against the uniform distribution": {
            "x": [[48.9, 2.4], [35.7, 139.7], [-33.9, 151.2]],
            "y": "uniform",
            "space": {"kind": "sphere", "coordinates": "lat_lon"},
        },
        "Covariance matrices": {
            "x": [[[2, 1], [1, 2]], [[1, 0], [0, 3]]],
            "y": [[[1, 0], [0, 1]]],
            "space": {"kind": "spd", "metric": "affine_invariant"},
        },
        "A packed array": {
            "x": {"dtype": "float32", "shape": [2, 2], "data": "AAAAAAAAgD8AAABAAABAQA=="},
            "y": _Y,
        },
    },
)
