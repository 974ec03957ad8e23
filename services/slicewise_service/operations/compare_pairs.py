"""The `compare-pairs` operation."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from slicewise import InputError
from slicewise.core import Measures, Progress
from slicewise.distances import PairsProblem
from slicewise.sliced import Aggregate, Estimate
from slicewise.validation import check_compatible_points, create_uniform_measure
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.operations.distance import Variable, check_uniform_gradients
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.matrices import plot_pair_distances
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.measure_set_conversion import (
    MatrixLabels,
    convert_measure_set,
)
from slicewise_service.schemas.measure_sets import (
    MEASURE_SET_FORMATS,
    MeasureSetInput,
    MeasureSetOrUniform,
    get_measure_labels,
)
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.schemas.sliced import (
    EstimationRequest,
    EstimationResult,
    create_option_field,
)
from slicewise_service.tasks import tiling
from slicewise_service.tasks.task import Checkpoint, ExecutionContext, StepContext, Task


class ComparePairsRequest(EstimationRequest):
    x: MeasureSetInput = Field(
        description=f"The first measure of each pair: {MEASURE_SET_FORMATS}."
    )
    y: MeasureSetOrUniform = Field(
        description="The second measure of each pair, in the same order. On the circle and the "
        'sphere, "uniform" compares each measure of x with the uniform distribution.'
    )
    aggregate: Aggregate = create_option_field("aggregate")
    intervals: bool = Field(
        False,
        description="Whether to compute the standard error and the 95% confidence interval of "
        "each distance. `tolerance` implies it.",
    )
    gradients: list[Variable] = Field(
        [],
        fail_fast=True,
        description="The inputs with respect to which the sum of `costs` is differentiated.",
    )


# A separate base class, so that these fields come first in the response.
class _LeadingFields(BaseModel):
    distances: ResultArray = Field(description="SW_p for each of the B pairs, of shape (B,).")
    costs: ResultArray = Field(description="SW_p^p for each pair, of shape (B,).")
    standard_errors: ResultArray | None = Field(
        description="The Monte Carlo standard error of each distance, of shape (B,). Null without "
        "`intervals` or `tolerance`."
    )
    intervals: ResultArray | None = Field(
        description="The 95% confidence interval of each distance, of shape (B, 2). Null where "
        "`standard_errors` is."
    )
    gradients: dict[Variable, ResultArray] | None = Field(
        description="For each requested input, the gradient of the sum of `costs`. It has a row "
        "for each point, with the measures one after another."
    )


class ComparePairsResult(MatrixLabels, EstimationResult, _LeadingFields):
    lower_bound: ResultArray | None = Field(
        description='With the method "certified", a lower bound on each W_p^p, of shape (B,).'
    )


class ComparePairsTask(Task):
    """A short batch takes one step. A long one has a tile for each range of pairs."""

    def __init__(self, request: ComparePairsRequest, context: ExecutionContext) -> None:
        options = request.build_options(context.limits, aggregate=request.aggregate)
        self._variables: dict[Variable, Tensor] = {}
        x = convert_measure_set(request.x, "x", options, context.device)
        x_labels, y_labels = get_measure_labels(request.x), None
        if not isinstance(request.y, str):
            y = convert_measure_set(request.y, "y", options, context.device)
            check_compatible_points(x.points, "x", y.points, "y")
            y_labels = get_measure_labels(request.y)
        else:
            check_uniform_gradients(request.gradients)
            y = create_uniform_measure(x, request.y, options.space)
        if x_labels and y_labels:
            _check_label_order(x_labels, y_labels)
        self._labels = {"x_labels": x_labels, "y_labels": y_labels}
        x = self._enable_gradients(x, "x", "x_weights", request.gradients)
        y = self._enable_gradients(y, "y", "y_weights", request.gradients)
        self._problem = PairsProblem(x, y, options, intervals=request.intervals, fields=("x", "y"))
        cost_model = ComparisonCostModel(
            self._problem.estimator, with_gradients=bool(self._variables)
        )
        self.workload = cost_model.estimate_distance_workload()

    def _enable_gradients(
        self,
        measures: Measures,
        points_name: Variable,
        weights_name: Variable,
        requested: list[Variable],
    ) -> Measures:
        """Make the requested inputs autograd leaves. Uniform weights become explicit if needed."""
        if measures.has_shared_support and {points_name, weights_name} & set(requested):
            message = f"cannot include {points_name} or its weights, which share a support"
            raise InputError("gradients", f"{message}; pass a list of measures")
        if points_name in requested:
            self._variables[points_name] = measures.points.detach().requires_grad_()
            measures = replace(measures, points=self._variables[points_name])
        if weights_name not in requested:
            return measures
        masses = torch.cat([m.get_unnormalized_weights() for m in measures.split_measures()])
        self._variables[weights_name] = masses.requires_grad_()
        sizes = torch.from_numpy(np.diff(measures.starts)).to(masses.device)
        totals = torch.segment_reduce(masses, "sum", lengths=sizes)
        weights = masses / totals.repeat_interleave(sizes)
        return replace(measures, weights=weights, total_masses=totals)

    def run_step(
        self, state: Any, tiles: Iterable[dict[str, Any]], context: StepContext
    ) -> BaseModel | Checkpoint:
        pair_count = len(self._problem.estimator.x)
        if state is not None:
            return self._build_result(tiles)
        tile_count = min(
            int(self.workload.seconds / tiling.TILE_SECONDS), pair_count, tiling.MAX_TILE_COUNT
        )
        # With `standardize`, each pair has a gradient in the points of all others.
        if tile_count < 2 or (self._variables and self._problem.standardization):
            return self._build_result([self._solve_rows(range(pair_count), context.progress)])
        size = math.ceil(pair_count / tile_count)
        return Checkpoint({"pairs_per_tile": size}, math.ceil(pair_count / size), (0, 1))

    def run_tile(self, state: Any, index: int, progress: Progress | None) -> dict[str, Any]:
        size, rows = state["pairs_per_tile"], range(len(self._problem.estimator.x))
        return self._solve_rows(rows[index * size : (index + 1) * size], progress)

    def _solve_rows(self, rows: range, progress: Progress | None) -> dict[str, Any]:
        estimator, gradients = self._problem.estimator, {}
        estimate = self._problem.solve_rows(rows, progress)
        if self._variables:
            cost = (estimate.distances**estimator.options.p).sum()
            # Tiles share the graph that normalizes the weights.
            results = torch.autograd.grad(cost, list(self._variables.values()), retain_graph=True)
            for name, gradient in zip(self._variables, results, strict=True):
                starts = (estimator.y if estimator.y and name[0] == "y" else estimator.x).starts
                gradients[name] = gradient[starts[rows.start] : starts[rows.stop]].numpy(force=True)
        return {
            "distances": estimate.distances.numpy(force=True),
            "errors": estimate.error_estimates,
            "n_projections": estimate.n_projections,
            "converged": estimate.converged,
            "gap": estimate.gap,
            "iterations": estimate.iterations,
            "rho": estimate.rho,
            "gradients": gradients,
        }

    def _build_result(self, tiles: Iterable[dict[str, Any]]) -> ComparePairsResult:
        outputs = list(tiles)
        result = self._problem.build_result(list(map(_load_estimate, outputs)))
        p = self._problem.estimator.options.p
        gradients = {
            name: np.concatenate([output["gradients"][name] for output in outputs])
            for name in self._variables
        }
        fields = to_serializable(result)
        if not all(np.isfinite(array).all() for array in (fields["costs"], *gradients.values())):
            message = f"= {p:g} makes a cost or its gradient overflow"
            raise InputError("p", f"{message}; rescale the points or reduce p")
        return ComparePairsResult(**fields, **self._labels, gradients=gradients or None)


def _load_estimate(tile: dict[str, Any]) -> Estimate:
    return Estimate(
        *(torch.from_numpy(tile["distances"]), tile["errors"], tile["n_projections"]),
        *(tile["converged"], None),
        gap=tile["gap"],
        iterations=tile["iterations"],
        rho=tile["rho"],
    )


def _check_label_order(x_labels: list[str], y_labels: list[str]) -> None:
    """The same groups in another order would silently be paired with the wrong partners."""
    if x_labels != y_labels and sorted(x_labels) == sorted(y_labels):
        raise InputError("y", "has the labels of x in another order; sort both in the same way")


_X = [[[0, 0], [1, 2]], [[4, 4], [5, 1], [2, 6]]]
_Y = [[[1, 1], [2, 3]], [[3, 3]]]

COMPARE_PAIRS = Operation(
    name="compare-pairs",
    summary="The sliced Wasserstein distance for each of a batch of pairs",
    request_schema=ComparePairsRequest,
    result_schema=ComparePairsResult,
    create_task=ComparePairsTask,
    plot=plot_pair_distances,
    examples={
        "Two pairs of any sizes": {"x": _X, "y": _Y},
        "Intervals and gradients": {
            "x": _X,
            "y": _Y,
            "intervals": True,
            "gradients": ["x", "x_weights"],
        },
        "Angles, against the uniform distribution": {
            "x": [[0.1, 0.2], [0.1, 0.4, 0.8]],
            "y": "uniform",
            "space": "circle",
        },
        "Unbalanced": {"x": _X, "y": _Y, "unbalanced": {"rho": 2}},
    },
)
