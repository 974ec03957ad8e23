"""Gromov-Wasserstein matching of measures in different spaces (Bonet, 2023, chapter 10)."""

from slicewise.gromov.api import solve_match
from slicewise.gromov.meshes import ValidatedMesh
from slicewise.gromov.problem import MatchMethod, MatchOptions, MatchProblem
from slicewise.gromov.subspace_detour import CouplingKind

__all__ = [
    "CouplingKind",
    "MatchMethod",
    "MatchOptions",
    "MatchProblem",
    "ValidatedMesh",
    "solve_match",
]
