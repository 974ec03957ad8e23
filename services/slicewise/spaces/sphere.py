"""The sphere, sliced along great circles (SSW: Bonet, 2023, chapter 6)."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from slicewise.backends import get_backend
from slicewise.backends.interface import ANGLE, FusedProjection
from slicewise.backends.manifolds import LAT_LON, SPHERE, ManifoldModel
from slicewise.core.errors import check_choice
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.spaces.base import (
    Shape,
    Space,
    SpaceCost,
    compute_norm,
    get_product_error,
    normalize_directions,
    validate_direction_shape,
    validate_point_shape,
)
from slicewise.spaces.directions import Directions, Sampling, cache_directions, sample_unit_vectors
from slicewise.spaces.singularities import GreatCircleSingularity, SingularFactor
from slicewise.validation.arrays import raise_on_first_invalid

SphereCoordinates = Literal["cartesian", "lat_lon"]

_NORM_TOLERANCE = 5e-3  # accepts unit vectors that were rounded to three decimals, or to bfloat16
_RADIANS_PER_DEGREE = math.pi / 180
_CARTESIAN_MODEL = ManifoldModel(SPHERE, tolerance=_NORM_TOLERANCE)
_LAT_LON_MODEL = ManifoldModel(LAT_LON)


@dataclass(frozen=True)
class Sphere(Space):
    """The unit sphere, sliced along great circles.

    A direction is an orthonormal pair (u, v), so directions have shape (L, 2, d). The coordinate
    of x is the angle atan2(⟨x, v⟩, ⟨x, u⟩) / 2π. Distances are in turns, so antipodal points are
    0.5 apart. `exp`, `log` and `riemannian_gradient` measure arcs in radians.

    Args:
        coordinates: "cartesian" takes unit vectors of shape (n, d), and corrects a norm within
            0.5% of 1. "lat_lon" takes latitudes and longitudes in degrees, with shape (n, 2).

    Raises:
        InputError: If `coordinates` is unknown.

    Examples:
        >>> globe, equator = sw.Sphere(coordinates="lat_lon"), [[[1, 0, 0], [0, 1, 0]]]
        >>> result = sw.distance([[0.0, 0.0]], [[0.0, 90.0]], space=globe, directions=equator)
        >>> round(float(result.distance), 6)
        0.25
    """

    coordinates: SphereCoordinates = "cartesian"

    kind = "sphere"
    is_linear = False
    is_circular = True

    def __post_init__(self) -> None:
        check_choice("space.coordinates", self.coordinates, get_args(SphereCoordinates))

    @property
    def fused_projection(self) -> FusedProjection:
        return ANGLE, 1.0

    @property
    def geodesic_period(self) -> float:
        return 2 * math.pi

    def validate_points(self, points: Tensor, field: str) -> Tensor:
        if self.coordinates == "lat_lon":
            _validate_degrees(points, field)
        else:
            _validate_unit_vectors(points, field)
        return points

    def widen_points(self, points: Tensor) -> Tensor:
        """Rescale vectors whose norm is 1 up to the rounding of half precision."""
        vectors = points.float()
        if self.coordinates == "lat_lon":
            return vectors
        norms = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
        is_unit = (norms - 1).abs() <= 2 * torch.finfo(points.dtype).eps
        return vectors / torch.where(is_unit, norms, 1)

    def get_dimension(self, shape: Shape) -> int:
        return 2 if self.coordinates == "lat_lon" else shape[0] - 1

    def compute_features(self, points: Tensor) -> Tensor:
        backend = get_backend(points)
        if self.coordinates == "cartesian":
            return backend.compute_manifold_features(_CARTESIAN_MODEL, points, _normalize_points)
        return backend.compute_manifold_features(_LAT_LON_MODEL, points, _convert_degrees)

    def convert_unit_vectors(self, vectors: Tensor) -> Tensor:
        """Convert unit `vectors` of shape (..., d) to this space's `coordinates`."""
        if self.coordinates == "cartesian":
            return vectors
        x, y, z = vectors.unbind(-1)
        return torch.stack([z.atan2(x.hypot(y)), y.atan2(x)], -1).rad2deg().clamp(-180, 180)

    def estimate_cost(self, points: Tensor) -> SpaceCost:
        size = points.shape[1]
        return SpaceCost(5e-8 + 4e-9 * size, 2e-9 + 2e-10 * size, 4e-8 + 1e-8 * size)

    def sample_directions(
        self, shape: Shape, count: int, seed: int, sampling: Sampling
    ) -> Directions:
        return _sample_great_circles(self.get_dimension(shape) + 1, count, seed, sampling)

    def validate_directions(self, directions: Tensor, shape: Shape) -> Tensor:
        validate_direction_shape(directions, (2, self.get_dimension(shape) + 1))
        u, v = normalize_directions(directions[:, 0]), normalize_directions(directions[:, 1])
        cosines = (u * v).sum(1)
        message = "has parallel vectors; a great circle needs two independent ones"
        raise_on_first_invalid(cosines.abs() > 1 - 1e-9, cosines, "directions", message)
        return torch.cat([u, normalize_directions(v - cosines[:, None] * u)], 1)

    def export_directions(self, vectors: Tensor, shape: Shape) -> Tensor:
        return vectors.reshape(len(vectors), 2, -1)

    def list_singular_factors(self, shape: Shape) -> list[SingularFactor]:
        dimension = self.get_dimension(shape)
        return [SingularFactor(GreatCircleSingularity(dimension + 1))] if dimension > 1 else []

    def project(self, features: Tensor, directions: Tensor) -> Tensor:
        # The angle of the antipode plus half a turn is in [0, 1] without a remainder. Subtracting
        # from 0 avoids -0, so that a point on the circle's axis has one well-defined angle.
        u, v = (0 - directions).unflatten(1, (2, -1)).transpose(0, 1) @ features.T
        if u.requires_grad:  # the angle has no derivative on the axis
            is_on_axis = v.square() + u.square() < (4 * torch.finfo(u.dtype).eps) ** 2
            v, u = (torch.where(is_on_axis, values.detach(), values) for values in (v, u))
        return torch.atan2(v, u).mul(0.5 / math.pi).add_(0.5)

    def project_vjp(self, features: Tensor, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
        first, second = directions.unflatten(1, (2, -1)).unbind(1)
        u, v = first @ features.T, second @ features.T
        squared_radii = u.square().addcmul_(v, v)
        # An infinite radius gives points on the axis a zero gradient.
        torch.threshold_(squared_radii, (4 * torch.finfo(u.dtype).eps) ** 2, math.inf)
        factors = torch.div(grad_coordinates, squared_radii, out=squared_radii)
        return torch.sub(u.mul_(factors).T @ second, v.mul_(factors).T @ first) / math.tau

    def compute_feature_distance(self, x: Tensor, y: Tensor) -> Tensor:
        return compute_norm(x - y).atan2(compute_norm(x + y)) / math.pi

    def bound_feature_distances(self, x: Tensor, y: Tensor) -> Tensor:
        cosines = normalize(x) @ normalize(y).T
        margin = get_product_error(x) + 1e-13  # the norms of float32 features differ from 1
        return cosines.add_(margin).clamp_(-1, 1).acos_().div_(2 * math.pi)

    def tangent_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        if self.coordinates == "lat_lon":
            north, east = components[:, 0], components[:, 1] / _compute_parallel_radius(points)
            return torch.stack([north, east], 1) / _RADIANS_PER_DEGREE
        # The Householder reflection that maps the last axis to ±x maps the others to a frame at x.
        reflector = normalize(points)
        reflector[:, -1] += torch.where(reflector[:, -1] < 0, -1, 1)
        factors = (reflector[:, :-1] * components).sum(1, keepdim=True) / reflector[:, -1:].abs()
        return pad(components, (0, 1)).addcmul(factors, reflector, value=-1)

    def exp(self, points: Tensor, vectors: Tensor) -> Tensor:
        start, velocity = self.compute_features(points), vectors.double()
        if self.coordinates == "lat_lon":
            _, north, east = _compute_local_axes(points.double())
            eastward = velocity[:, 1:] * _compute_parallel_radius(points)[:, None]
            velocity = (velocity[:, :1] * north + eastward * east) * _RADIANS_PER_DEGREE
        angle = velocity.norm(dim=1, keepdim=True)
        end = angle.cos() * start + (angle / math.pi).sinc() * velocity
        return self.convert_unit_vectors(normalize(end)).to(points.dtype)

    def log_to_frame(self, base: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        start, ends = self.compute_features(base), self.compute_features(points)
        if self.coordinates == "lat_lon":
            axes = torch.stack(_compute_local_axes(base.double())[1:], 1)
            tangential = (ends[:, None] * axes).sum(2)
        else:
            tangential = self.gradient_to_frame(start.expand_as(ends), ends)
        angle = self.compute_feature_distance(ends, start) * self.geodesic_period
        sinc = (angle / math.pi).sinc().clamp(min=1e-15)
        return tangential / sinc[:, None], (tangential.shape[1] - 1) * sinc.log()


def _validate_degrees(points: Tensor, field: str) -> None:
    validate_point_shape(points, field, "(n, 2), latitude and then longitude", 2, 2)
    if get_backend(points).defer_manifold_check(_LAT_LON_MODEL, points):
        return
    latitude, longitude = points.detach().T
    message = "has latitude {:g}; it must be from -90 to 90, in the column before the longitude"
    raise_on_first_invalid(latitude.abs() > 90, latitude, field, message)
    message = "has longitude {:g}; it must be in degrees, from -360 to 360"
    raise_on_first_invalid(longitude.abs() > 360, longitude, field, message)


def _validate_unit_vectors(points: Tensor, field: str) -> None:
    validate_point_shape(points, field, "(n, d) with d at least 2", 2)
    if get_backend(points).defer_manifold_check(_CARTESIAN_MODEL, points):
        return
    norms = points.detach().norm(dim=1)
    message = "has norm {:.4g}; points on the sphere need norm 1, so divide each by its norm"
    if points.shape[1] == 2:
        message += ", or set the space's coordinates to 'lat_lon'"
    raise_on_first_invalid((norms - 1).abs() > _NORM_TOLERANCE, norms, field, message)


def _normalize_points(points: Tensor) -> Tensor:
    return normalize(points.double(), dim=-1)


def _convert_degrees(points: Tensor) -> Tensor:
    return _compute_local_axes(points.double())[0]


def _compute_parallel_radius(points: Tensor) -> Tensor:
    """Return the radius of each point's circle of latitude, which is kept positive at the poles."""
    return (points[:, 0] * _RADIANS_PER_DEGREE).cos().clamp(min=1e-12)


def _compute_local_axes(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the unit vectors up, north and east at each latitude and longitude."""
    latitude, longitude = points.unbind(-1)
    # This cosine is exactly 0 at a pole, which is then the same point for every longitude.
    cos = ((90 - latitude.abs()) * _RADIANS_PER_DEGREE).sin()
    sin = (latitude * _RADIANS_PER_DEGREE).sin()
    longitude = longitude.remainder(360) * _RADIANS_PER_DEGREE
    x, y = longitude.cos(), longitude.sin()
    axes = ((cos * x, cos * y, sin), (-sin * x, -sin * y, cos), (-y, x, 0 * x))
    up, north, east = (torch.stack(axis, -1) for axis in axes)
    return up, north, east


@cache_directions
def _sample_great_circles(size: int, count: int, seed: int, sampling: Sampling) -> Directions:
    units = sample_unit_vectors(size, count, seed, sampling)
    normals = create_substream_rng(seed, RngPurpose.FRAMES).standard_normal((count, size))
    pairs = build_great_circles(units.vectors, normals)
    return Directions(pairs, units.frame_size, units.replicate_count)


def build_great_circles[Vectors: (np.ndarray, Tensor)](units: Vectors, normals: Vectors) -> Vectors:
    """Build orthonormal pairs from unit vectors and from normal samples, which are overwritten.

    In three dimensions a circle is determined by its axis, so `units` are used as the axes.
    """
    xp: Any = torch if isinstance(units, Tensor) else np
    for _ in range(2):  # the second pass removes the rounding error of the first
        normals -= xp.sum(normals * units, axis=-1, keepdims=True) * units
        normals /= xp.linalg.norm(normals, axis=-1, keepdims=True)
    first = xp.linalg.cross(normals, units) if units.shape[-1] == 3 else units
    pairs: Vectors = xp.concatenate([first, normals], axis=-1)
    return pairs


def compute_log_sphere_area(dimension: int) -> float:
    """Return the logarithm of the area of the unit sphere, a manifold of this `dimension`."""
    return math.log(2) + (dimension + 1) / 2 * math.log(math.pi) - math.lgamma((dimension + 1) / 2)
