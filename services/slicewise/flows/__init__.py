"""Gradient flows in the space of measures (Bonet, 2023, chapter 7)."""

from slicewise.flows.functional import MIN_TARGET_SAMPLE_SIZE
from slicewise.flows.grid import resolve_grid
from slicewise.flows.jko_neural import get_initial_sample_size
from slicewise.flows.options import (
    DEFAULT_N_POINTS,
    DEFAULT_TOLERANCE,
    FlowOptions,
    Parameterization,
    Scheme,
)
from slicewise.flows.problem import FlowProblem
from slicewise.flows.solver import FlowSolver
from slicewise.flows.terms import Term

__all__ = [
    "DEFAULT_N_POINTS",
    "DEFAULT_TOLERANCE",
    "MIN_TARGET_SAMPLE_SIZE",
    "FlowOptions",
    "FlowProblem",
    "FlowSolver",
    "Parameterization",
    "Scheme",
    "Term",
    "get_initial_sample_size",
    "resolve_grid",
]
