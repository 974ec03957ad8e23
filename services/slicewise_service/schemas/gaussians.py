"""Lists of Gaussians, which some requests accept instead of measures."""

from typing import Annotated, Any

from pydantic import Field

import slicewise
from slicewise import InputError
from slicewise.distributions import stack_gaussian_parameters
from slicewise.geodesics import MeasureSet
from slicewise_service.schemas.arrays import RequestModel
from slicewise_service.schemas.distributions import Numbers
from slicewise_service.schemas.measure_set_conversion import convert_measure_set_in_space
from slicewise_service.schemas.measure_sets import MeasureSetInput


class Gaussian(RequestModel):
    mean: Numbers = Field(description="A number, or a vector of shape (d,).")
    covariance: Numbers = Field(
        description="One variance, variances of shape (d,), or a matrix of shape (d, d)."
    )


Gaussians = Annotated[list[Gaussian] | None, Field(min_length=1, fail_fast=True)]


def extract_gaussians(payload: Any, field: str) -> Any:
    """If a raw request's `field` is a list of Gaussians, move that list to `gaussians`."""
    items = payload.get(field) if isinstance(payload, dict) else None
    if not (isinstance(items, list) and items and "gaussians" not in payload):
        return payload
    if not all(isinstance(item, dict) and "mean" in item for item in items):
        return payload
    gaussians = [
        {key: value for key, value in item.items() if (key, value) != ("kind", "gaussian")}
        for item in items
    ]
    return payload | {field: None, "gaussians": gaussians}


def build_measure_set(
    measures: MeasureSetInput | None, gaussians: Gaussians, field: str
) -> MeasureSet:
    """Validate whichever of the two was provided. `field` is the name of `measures`."""
    if measures is not None and gaussians is None:
        members = convert_measure_set_in_space(measures, field, slicewise.Euclidean())
        return MeasureSet(members, field)
    if measures is not None or gaussians is None:
        raise InputError(field, "is required, or else gaussians; but not both")
    distributions = [slicewise.Gaussian(item.mean, item.covariance) for item in gaussians]
    return MeasureSet(stack_gaussian_parameters(distributions, "gaussians"), "gaussians")
