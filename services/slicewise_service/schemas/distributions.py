"""The request schemas of distributions."""

from dataclasses import MISSING, fields
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

import slicewise
from slicewise import InputError
from slicewise.validation import MeasureInput
from slicewise_service.schemas.arrays import (
    IDENTITY_SERIALIZER,
    AnyArray,
    AnyMeasure,
    Array,
    RequestModel,
    WeightedPoints,
    coerce_weighted_points,
)
from slicewise_service.schemas.sliced import to_measure_input

_DISTRIBUTION_TYPES: dict[str, Any] = {
    distribution_type.kind: distribution_type
    for distribution_type in (
        slicewise.Gaussian,
        slicewise.LogisticPosterior,
        slicewise.Mixture,
        slicewise.Uniform,
        slicewise.VonMisesFisher,
        slicewise.Wishart,
        slicewise.WrappedNormal,
    )
}

#: An array, or one number.
Numbers = Annotated[
    Array,
    BeforeValidator(
        lambda value: [value] if type(value) in (int, float) else value,
        json_schema_input_type=float | AnyArray,
    ),
]


class Component(RequestModel):
    """A distribution that can be a component of a mixture. Set only the fields of its `kind`."""

    kind: Literal["gaussian", "uniform", "von_mises_fisher", "wrapped_normal", "wishart"] = Field(
        description="The family of the distribution."
    )
    mean: Numbers | None = Field(
        None,
        description="For gaussian, wrapped_normal and von_mises_fisher: one point of the space.",
    )
    covariance: Numbers | None = Field(
        None,
        description="For gaussian and wrapped_normal: one variance (1 by default), d variances, "
        "or a matrix of shape (d, d).",
    )
    low: Numbers | None = Field(
        None, description="For uniform: the lower bound, or d of them. The default is 0."
    )
    high: Numbers | None = Field(
        None, description="For uniform: the upper bound, or d of them. The default is 1."
    )
    dimension: int | None = Field(
        None, le=10**9, description="For uniform: the number of coordinates."
    )
    concentration: float | None = Field(
        None, description="For von_mises_fisher: a number that is at least 0."
    )
    scale: Array | None = Field(
        None, description="For wishart: a positive definite matrix of shape (d, d)."
    )
    degrees_of_freedom: float | None = Field(None, description="For wishart: a number above d - 1.")

    def to_domain(self, field: str) -> slicewise.Distribution:
        distribution_type = _DISTRIBUTION_TYPES[self.kind]
        description = f"a {self.kind} distribution"
        arguments = collect_arguments(self, distribution_type, field, description)
        if components := arguments.get("components"):
            arguments["components"] = [
                component.to_domain(f"{field}.components[{index}]")
                for index, component in enumerate(components)
            ]
        distribution: slicewise.Distribution = distribution_type(**arguments)
        return distribution


class Distribution(Component):
    """A parametric distribution. Set only the fields of its `kind`."""

    kind: Literal[
        "gaussian",
        "mixture",
        "uniform",
        "von_mises_fisher",
        "wrapped_normal",
        "wishart",
        "logistic_posterior",
    ] = Field(description="The family of the distribution.")  # type: ignore[assignment]
    components: list[Component] | None = Field(
        None, max_length=10_000, fail_fast=True, description="For mixture: its K distributions."
    )
    weights: Array | None = Field(
        None, description="For mixture: the weights, of shape (K,). Equal by default."
    )
    features: Array | None = Field(
        None, description="For logistic_posterior: the observations, of shape (n, d)."
    )
    labels: Array | None = Field(
        None, description="For logistic_posterior: n labels, which are -1 and 1, or 0 and 1."
    )
    intercept: bool | None = Field(
        None, description="For logistic_posterior: whether it has an intercept. True by default."
    )


def collect_arguments(
    request: RequestModel, dataclass_type: Any, field: str, description: str
) -> dict[str, Any]:
    """Return the fields of `request` that are set, as the arguments of an exported dataclass.

    The names are released on both sides, and a name that the dataclass lacks is never ignored.

    Raises:
        InputError: If a field is not a parameter of `dataclass_type`, or a required one is unset.
    """
    arguments = {name: value for name, value in request if value is not None and name != "kind"}
    parameters = {parameter.name: parameter for parameter in fields(dataclass_type)}
    for name in arguments:
        if name not in parameters:
            raise InputError(f"{field}.{name}", f"is not a parameter of {description}; omit it")
    for name, parameter in parameters.items():
        if parameter.default is MISSING and name not in arguments:
            raise InputError(f"{field}.{name}", f"is required for {description}")
    return arguments


def parse_measure_or_distribution(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict) and ("kind" in value or "mean" in value):
        return Distribution.model_validate({"kind": "gaussian"} | value, context=info.context)
    return WeightedPoints.model_validate(coerce_weighted_points(value, info), context=info.context)


MeasureOrDistribution = Annotated[
    WeightedPoints | Distribution,
    PlainValidator(parse_measure_or_distribution, json_schema_input_type=AnyMeasure | Distribution),
    IDENTITY_SERIALIZER,
]


def to_cloud_or_distribution(
    value: WeightedPoints | Distribution, field: str, device: str
) -> MeasureInput | slicewise.Distribution:
    if isinstance(value, Distribution):
        return value.to_domain(field)
    return to_measure_input(value, field, device)
