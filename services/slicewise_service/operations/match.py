"""The `match` operation."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, PlainValidator, ValidationInfo

import slicewise
from slicewise.core import Progress
from slicewise.gromov import CouplingKind, MatchMethod, MatchOptions, MatchProblem, solve_match
from slicewise_service.cost_model.shapes import estimate_match_workload
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.matching import plot_matching
from slicewise_service.schemas.arrays import (
    IDENTITY_SERIALIZER,
    AnyMeasure,
    Array,
    RequestModel,
    ResultArray,
    WeightedPoints,
    get_resolver,
)
from slicewise_service.schemas.distributions import (
    Distribution,
    parse_measure_or_distribution,
    to_cloud_or_distribution,
)
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext


class Mesh(RequestModel):
    points: Array = Field(description="The vertices, (n, 3).")
    faces: Array = Field(description="The triangles as zero-based indices into `points`, (f, 3).")


def _parse_shape(value: Any, info: ValidationInfo) -> Any:
    """A reference to a whole dataset is a mesh if that dataset has points and faces."""
    reference = value.get("points", value) if isinstance(value, dict) and len(value) == 1 else None
    if (
        isinstance(reference, dict)
        and reference.keys() == {"dataset"}
        and isinstance(reference["dataset"], str)
    ):
        columns = get_resolver(info).load_dataset(reference["dataset"]).columns
        if {"points", "faces"} <= set(columns or ()):
            value = {column: reference | {"columns": [column]} for column in ("points", "faces")}
    if isinstance(value, dict) and "faces" in value:
        return Mesh.model_validate(value, context=info.context)
    return parse_measure_or_distribution(value, info)


Shape = Annotated[
    WeightedPoints | Distribution | Mesh,
    PlainValidator(_parse_shape, json_schema_input_type=AnyMeasure | Distribution | Mesh),
    IDENTITY_SERIALIZER,
]


class MatchRequest(RequestModel):
    x: Shape = Field(description="A point cloud of shape (n, p), a Gaussian or a mesh.")
    y: Shape = Field(description="A shape of the same kind as `x`, in any dimension q.")
    method: MatchMethod = Field(
        "subspace_detour",
        description="`subspace_detour` matches projections and lifts that coupling. `inner_gw_1d` "
        "is exact in one dimension. `hadamard` compares products coordinate by coordinate. "
        "`gromov_wasserstein` is the full problem, for small inputs.",
    )
    coupling: CouplingKind | None = Field(
        None,
        description="How a subspace detour couples points that share a projection; "
        "`monge_knothe` by default.",
    )
    subspace_dimension: int | None = Field(
        None, lt=2**63, description="The number of principal axes in each subspace; 1 by default."
    )
    x_subspace: Array | None = Field(
        None, description="Rows that span the subspace of `x`, (k, p), instead of principal axes."
    )
    y_subspace: Array | None = Field(
        None, description="Rows that span the subspace of `y`, (k, q), instead of principal axes."
    )
    degeneracy: float | None = Field(
        None,
        description="For `hadamard`, the ratio in (0, 1] between the weights of consecutive "
        "coordinates; 1 by default.",
    )


class MatchResult(BaseModel):
    cost: float = Field(description="The method's objective at the coupling.")
    rows: ResultArray | None = Field(description="Indices of points of `x`, (K,).")
    columns: ResultArray | None = Field(description="The matched indices of points of `y`, (K,).")
    mass: ResultArray | None = Field(description="The mass of each pair, (K,). It sums to 1.")
    cross_covariance: ResultArray | None = Field(
        description="Between Gaussians, Cov(x, y) under the coupling, (p, q)."
    )
    matrix: ResultArray | None = Field(
        description="If that coupling is the map from x to matrix x + offset, its matrix, (q, p)."
    )
    offset: ResultArray | None = Field(description="The translation of that map, (q,).")


def _create_task(request: MatchRequest, context: ExecutionContext) -> SingleStepTask:
    x, y = (
        slicewise.Mesh(shape.points, shape.faces)
        if isinstance(shape, Mesh)
        else to_cloud_or_distribution(shape, field, "cpu")
        for field, shape in (("x", request.x), ("y", request.y))
    )
    options = MatchOptions(**{name: value for name, value in request if name not in ("x", "y")})
    problem = MatchProblem(x, y, options)

    def compute_result(progress: Progress | None) -> MatchResult:
        return MatchResult(**to_serializable(solve_match(problem, progress)))

    return SingleStepTask(estimate_match_workload(problem), compute_result)


_CLOUD_2D = [[0, 0], [1, 0], [4, 1], [2, 3]]
_CLOUD_3D = [[1, 4, 7], [0, 0, 7], [3, 2, 7], [0, 1, 7]]
_TRIANGLE_STRIP = {
    "points": [[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 1], [2, 0, 0], [2, 1, 0]],
    "faces": [[0, 2, 1], [1, 2, 3], [2, 4, 3], [3, 4, 5]],
}

MATCH = Operation(
    name="match",
    summary="Compute a coupling between shapes that may lie in different spaces",
    request_schema=MatchRequest,
    result_schema=MatchResult,
    create_task=_create_task,
    plot=plot_matching,
    examples={
        "From the plane into space": {"x": _CLOUD_2D, "y": _CLOUD_3D},
        "Full Gromov-Wasserstein": {"x": _CLOUD_2D, "y": _CLOUD_3D, "method": "gromov_wasserstein"},
        "On the line": {"x": [-3, 1, 2], "y": [4, -1], "method": "inner_gw_1d"},
        "Hadamard": {
            "x": _CLOUD_2D,
            "y": [[1, 1], [-2, 3]],
            "method": "hadamard",
            "degeneracy": 0.1,
        },
        "Gaussians": {
            "x": {"kind": "gaussian", "mean": [0, 0, 0], "covariance": [3, 2, 1]},
            "y": {"kind": "gaussian", "mean": [1, 1], "covariance": [[2, 1], [1, 2]]},
        },
        "Meshes": {"x": _TRIANGLE_STRIP, "y": _TRIANGLE_STRIP},
    },
)
