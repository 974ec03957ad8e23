"""Transport plans, and the maps and interpolations that they define."""

from slicewise.plans.api import PlanMethod, PlanProblem
from slicewise.plans.displacement import interpolate_geodesics
from slicewise.plans.result import Plan

__all__ = ["Plan", "PlanMethod", "PlanProblem", "interpolate_geodesics"]
