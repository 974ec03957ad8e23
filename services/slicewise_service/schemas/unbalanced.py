"""The request options and result fields of unbalanced transport."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

import slicewise
from slicewise.core import UnbalancedMethod
from slicewise_service.schemas.arrays import RequestModel

_DEFAULTS = slicewise.Unbalanced()


def _normalize_rho(value: Any) -> Any:
    """Return a list. A gRPC list cannot hold null, so a fixed marginal arrives as infinity."""
    if isinstance(value, np.ndarray):
        return [None if entry == math.inf else entry for entry in value.tolist()]
    return value if isinstance(value, list) else [value]


_RhoList = list[float | None]
_RequestRho = Annotated[
    _RhoList, BeforeValidator(_normalize_rho, json_schema_input_type=_RhoList | float)
]
ResultRho = Annotated[
    _RhoList | None,
    Field(description="If unbalanced, the rho of each of the two marginals; null for a fixed one."),
]


class Unbalanced(RequestModel):
    """Allows mass to be created and destroyed. Weights are then masses, and are not normalized."""

    method: UnbalancedMethod = Field(
        _DEFAULTS.method,
        description="`usw` reweights the points once for all slices, and `suot` on each slice "
        "separately.",
    )
    rho: _RequestRho | None = Field(
        None,
        description="The weight of the KL penalties, in units of the cost: one number, or one for "
        "each marginal, where null fixes that marginal. By default, the median cost between two "
        "points along a slice.",
    )
    tolerance: float = Field(
        _DEFAULTS.tolerance, description="The relative duality gap at which the solver stops."
    )
    max_iterations: int | None = Field(
        None,
        le=10**9,
        description="The solver's iteration limit. By default 5,000, or 20 for each evaluation in "
        "a flow.",
    )
    stochastic: bool = Field(
        _DEFAULTS.stochastic, description="Whether each iteration of `usw` samples new directions."
    )

    def to_domain(self) -> slicewise.Unbalanced:
        return slicewise.Unbalanced(**dict(self))


class UnbalancedResult(BaseModel):
    gap: float | None = Field(
        description="If certified or unbalanced, the largest relative duality gap of any pair."
    )
    iterations: int | None = Field(
        description="If unbalanced, the largest iteration count of any pair."
    )
    rho: ResultRho
