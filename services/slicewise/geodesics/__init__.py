"""Geodesic rays between measures: Busemann functions and PCA (Bonet, 2023, chapter 9)."""

from slicewise.geodesics.busemann import BusemannProblem, solve_busemann
from slicewise.geodesics.pca import PCAMethod, PCAProblem, solve_pca
from slicewise.geodesics.quantiles import MeasureSet
from slicewise.geodesics.rays import build_geodesic

__all__ = [
    "BusemannProblem",
    "MeasureSet",
    "PCAMethod",
    "PCAProblem",
    "build_geodesic",
    "solve_busemann",
    "solve_pca",
]
