"""The `barycenter` operation."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from slicewise.barycenters import BarycenterProblem, FreeSupportSolver, create_barycenter_solver
from slicewise_service.cost_model.flows import estimate_barycenter_workload, estimate_flow_workload
from slicewise_service.cost_model.workload import check_workload_limits
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.trajectories import plot_barycenter
from slicewise_service.schemas.arrays import Array
from slicewise_service.schemas.measure_set_conversion import convert_measure_set
from slicewise_service.schemas.measure_sets import (
    MEASURE_SET_FORMATS,
    MeasureSetInput,
    get_coordinate_names,
    list_measures,
)
from slicewise_service.schemas.sliced import ProjectionRequest
from slicewise_service.schemas.unbalanced import ResultRho, Unbalanced
from slicewise_service.tasks.iterative import IterativeTask, MeasureResult
from slicewise_service.tasks.task import ExecutionContext


class BarycenterRequest(ProjectionRequest):
    measures: MeasureSetInput = Field(description=f"The M input measures: {MEASURE_SET_FORMATS}.")
    weights: Array | None = Field(
        None, description="The weight of each measure, of shape (M,). Equal by default."
    )
    support: Array | None = Field(
        None, description="Fixed points whose weights are optimized, of shape (n, d)."
    )
    n_points: int | None = Field(
        None, le=10**12, description="The number of free points. It excludes `support`."
    )
    steps: int | None = Field(
        None,
        le=10**9,
        description="The number of steps: by default 500 on a support, and 200 on free points.",
    )
    unbalanced: Unbalanced | None = Field(
        None, description="Unbalanced transport, in which x is each input and y is the barycenter."
    )

    def get_fixed_points(self) -> np.ndarray:
        """Return the support of a barycenter whose weights are optimized."""
        return list_measures(self.measures)[0].points if self.support is None else self.support

    def get_column_names(self) -> list[str] | None:
        return get_coordinate_names(self.measures)


class BarycenterResult(MeasureResult):
    rho: ResultRho


def _create_task(request: BarycenterRequest, context: ExecutionContext) -> IterativeTask:
    options = request.build_options(context.limits)
    problem = BarycenterProblem(
        convert_measure_set(request.measures, "measures", options, context.device),
        options,
        weights=request.weights,
        support=request.support,
        n_points=request.n_points,
        steps=request.steps,
    )
    workload = estimate_barycenter_workload(problem)
    check_workload_limits(workload, context.limits)  # before the solver allocates its points
    solver = create_barycenter_solver(problem)
    if isinstance(solver, FreeSupportSolver):
        workload = replace(estimate_flow_workload(solver.problem), dominant_field="measures")
    build_response = partial(BarycenterResult, names=request.get_column_names())
    return IterativeTask(solver, workload, context.device, build_response)


_EXAMPLE_CLOUDS = [[[0, 0], [1, 2], [3, 1]], [[4, 4], [5, 1], [2, 6]]]

BARYCENTER = Operation(
    name="barycenter",
    summary="Compute the sliced Wasserstein barycenter of several measures",
    request_schema=BarycenterRequest,
    result_schema=BarycenterResult,
    create_task=_create_task,
    plot=plot_barycenter,
    examples={
        "Free points": {"measures": _EXAMPLE_CLOUDS, "weights": [3, 1], "steps": 20},
        "Exact, on the line": {"measures": [[0, 1, 3], [5, 6]]},
        "Unbalanced, on the inputs' support": {
            "measures": {"support": [0, 1, 2, 3, 4], "weights": [[4, 1, 0, 0, 0], [0, 0, 0, 1, 2]]},
            "unbalanced": {"rho": [20, None]},
            "steps": 50,
        },
    },
)
