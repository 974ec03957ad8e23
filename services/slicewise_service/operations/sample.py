"""The `sample` operation."""

from pydantic import BaseModel, Field

from slicewise import spaces
from slicewise.distributions import SampleProblem
from slicewise.sliced import Precision
from slicewise_service.cost_model.flows import estimate_sample_workload
from slicewise_service.cost_model.workload import check_workload_limits
from slicewise_service.operations.operation import Operation
from slicewise_service.plots.point_clouds import plot_sample
from slicewise_service.schemas.arrays import RequestModel, ResultArray
from slicewise_service.schemas.distributions import Distribution
from slicewise_service.schemas.spaces import Space
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext


class SampleRequest(RequestModel):
    space: Space | None = Field(
        None,
        description="The space of the points. The default is the sphere for von_mises_fisher, spd "
        "for wishart, and otherwise euclidean.",
    )
    distribution: Distribution = Field(description="The distribution to sample from.")
    n: int = Field(ge=1, le=10**12, description="The number of points.")
    seed: int = Field(0, ge=0, lt=2**63, description="The same seed gives the same points.")
    precision: Precision | None = Field(
        None, description="The precision of the points. The default is float64."
    )

    def get_space(self) -> spaces.Space:
        if self.space:
            return self.space.build_space()
        return self.distribution.to_domain("distribution").default_space


class SampleResult(BaseModel):
    points: ResultArray = Field(description="The resulting points, with one in each row.")
    names: list[str] | None = Field(None, description="Their column names, if a model has any.")


def _create_task(request: SampleRequest, context: ExecutionContext) -> SingleStepTask:
    problem = SampleProblem(
        request.distribution.to_domain("distribution"),
        request.n,
        space=request.get_space(),
        seed=request.seed,
        precision=request.precision,
    )
    workload = estimate_sample_workload(problem)
    check_workload_limits(workload, context.limits)
    problem.validate_distribution()  # rejects invalid parameters before a job is created
    return SingleStepTask(workload, lambda _: SampleResult(points=problem.solve().points.numpy()))


SAMPLE = Operation(
    name="sample",
    summary="Sample independent points from a distribution",
    request_schema=SampleRequest,
    result_schema=SampleResult,
    create_task=_create_task,
    plot=plot_sample,
    examples={
        "A mixture of Gaussians": {
            "distribution": {
                "kind": "mixture",
                "components": [
                    {"kind": "gaussian", "mean": [0, 0], "covariance": 0.1},
                    {"kind": "gaussian", "mean": [3, 1], "covariance": [[1, 0.5], [0.5, 1]]},
                ],
                "weights": [3, 1],
            },
            "n": 5,
        },
        "Around a location on the globe": {
            "space": {"kind": "sphere", "coordinates": "lat_lon"},
            "distribution": {"kind": "von_mises_fisher", "mean": [48, 2], "concentration": 100},
            "n": 5,
        },
    },
)
