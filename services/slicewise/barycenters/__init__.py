"""Barycenters: the measure that minimizes the weighted mean of the costs to the input measures."""

from slicewise.barycenters.api import create_barycenter_solver
from slicewise.barycenters.free_support import FreeSupportSolver
from slicewise.barycenters.problem import BarycenterProblem

__all__ = ["BarycenterProblem", "FreeSupportSolver", "create_barycenter_solver"]
