"""The request and result fields that sliced operations share."""

from dataclasses import fields
from typing import Any, Self

import torch
from pydantic import BaseModel, Field, ValidationInfo, model_validator

from slicewise.sliced import (
    DEFAULT_SPACE,
    OPTION_DESCRIPTIONS,
    Method,
    Precision,
    SlicedOptions,
)
from slicewise.spaces import Sampling
from slicewise.validation import MeasureInput
from slicewise_service.errors import LimitExceededError
from slicewise_service.schemas.arrays import (
    Array,
    RequestModel,
    ResultArray,
    WeightedPoints,
    get_resolver,
)
from slicewise_service.schemas.spaces import Space, SpaceOptions
from slicewise_service.schemas.unbalanced import Unbalanced, UnbalancedResult
from slicewise_service.settings import Limits

_OPTION_DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(SlicedOptions)}


def create_option_field(name: str, **overrides: Any) -> Any:
    """Create a pydantic field with the default and the description of the library's option.

    An unknown `name` raises a KeyError on import, so a rename in the library cannot go unnoticed.
    """
    arguments = {"default": _OPTION_DEFAULTS[name], "description": OPTION_DESCRIPTIONS[name]}
    return Field(**arguments | overrides)


class SpaceRequest(RequestModel):
    """`space` is the first field, because it determines how the columns of a table are read."""

    space: Space = create_option_field("space", default=SpaceOptions(kind=DEFAULT_SPACE))

    @model_validator(mode="after")
    def _infer_geographic_space(self, info: ValidationInfo) -> Self:
        if info.context is None or not get_resolver(info).detected_degrees:
            return self
        return self.model_copy(update={"space": SpaceOptions(kind="sphere", coordinates="lat_lon")})


class SeededRequest(SpaceRequest):
    n_projections: int = create_option_field("n_projections")
    seed: int = create_option_field("seed", lt=2**63)

    def build_options(self, limits: Limits, **overrides: Any) -> SlicedOptions:
        """Convert each field that has the name of a field of `EstimationRequest`.

        A subclass in which such a name has another meaning must pass the option in `overrides`.
        """
        values = {name: value for name, value in vars(self).items() if name in _OPTION_NAMES}
        values |= overrides
        for name in ("n_projections", "max_projections"):
            if (values.get(name) or 0) > limits.max_projections:
                message = f"is {values[name]:,}, over the limit of {limits.max_projections:,}"
                raise LimitExceededError.for_field(name, f"{message}; use fewer directions")
        if values.get("unbalanced"):
            values["unbalanced"] = values["unbalanced"].to_domain()
        values["space"] = values["space"].build_space()
        return SlicedOptions(**values)


class SamplingRequest(SeededRequest):
    sampling: Sampling = create_option_field("sampling")


class ProjectionRequest(SamplingRequest):
    p: float = create_option_field("p")
    directions: Array | None = create_option_field("directions")
    precision: Precision | None = create_option_field("precision")


class ComparisonRequest(ProjectionRequest):
    standardize: bool = create_option_field("standardize")


class EstimationRequest(ComparisonRequest):
    method: Method = create_option_field("method")
    tolerance: float | None = create_option_field("tolerance")
    max_projections: int | None = create_option_field("max_projections")
    unbalanced: Unbalanced | None = create_option_field("unbalanced")


# Taken from the schema, so that a name which `SlicedOptions` lacks raises instead of being ignored.
_OPTION_NAMES = frozenset(EstimationRequest.model_fields)


class Standardization(BaseModel):
    """The map that was applied to each point: (point - mean) / scale."""

    mean: ResultArray = Field(description="The mean of each coordinate, of shape (d,).")
    scale: ResultArray = Field(
        description="The standard deviation of each coordinate, of shape (d,); 1 if it is constant."
    )


STANDARDIZATION_DESCRIPTION = "The fitted mean and scale. Null without `standardize`."


class EstimationResult(UnbalancedResult):
    n_projections: int = Field(description="The number of directions that were used.")
    converged: bool | None = Field(
        description="Whether `tolerance` or `unbalanced.tolerance` was met, if either applies."
    )
    standardization: Standardization | None = Field(description=STANDARDIZATION_DESCRIPTION)


def to_measure_input(measure: WeightedPoints, field: str, device: str) -> MeasureInput:
    """Move the points to `device`. Validation later moves the weights to the points' device."""
    weights = measure.weights
    if weights is not None and weights.shape[1:] == (1,):  # one column of a table
        weights = weights[:, 0]
    points = torch.from_numpy(measure.points)
    return MeasureInput(
        points if device == "cpu" else points.to(device),
        None if weights is None else torch.from_numpy(weights),
        f"{field}.points",
        f"{field}.weights",
    )
