"""Parametric distributions: parameters, densities and sampling."""

from slicewise.distributions.gaussian_parameters import (
    GaussianParameters,
    stack_gaussian_parameters,
)
from slicewise.distributions.sampling import SampleProblem

__all__ = ["GaussianParameters", "SampleProblem", "stack_gaussian_parameters"]
