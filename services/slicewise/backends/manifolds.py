"""Descriptions of the manifolds for which a backend may have its own kernels."""

from typing import NamedTuple

SPHERE, POINCARE, LORENTZ, LAT_LON = range(4)
#: The largest time coordinate of a point on the hyperboloid, in units of the radius.
MAX_TIME = 1e303


class ManifoldModel(NamedTuple):
    """A manifold, and the coordinate system in which its points are given."""

    kind: int
    radius: float = 1.0
    tolerance: float = 0.0  # relative: of the norm on the sphere, of the time on the hyperboloid
