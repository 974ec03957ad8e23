"""The interface that a geometry implements. All other code is written once, for every space."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import is_on_host
from slicewise.backends.interface import FusedProjection, ProjectionFactor
from slicewise.core.errors import InputError
from slicewise.core.inference_mode import exit_inference_mode
from slicewise.spaces.directions import Directions, Sampling, sample_unit_vectors
from slicewise.spaces.singularities import SingularFactor
from slicewise.validation.arrays import raise_on_first_invalid

Shape = tuple[int, ...]  # of one validated point

_ZERO_DIRECTION_MESSAGE = "has norm 0; expected a nonzero vector"


class SpaceCost(NamedTuple):
    """Approximate times on one core, for sizing tasks and routing requests."""

    feature_seconds: float  # per point
    projection_seconds: float  # per point and direction, unless the backend projects
    distance_seconds: float  # per pair of points
    autograd_memory_factor: int = 1  # values that autograd retains per coordinate


class Space(ABC):
    """A geometry, which maps points to coordinates on a line or a circle, one per direction.

    Points pass through three stages:

        validate_points → compute_features (once) → project (for each block of directions)

    To add a space, subclass `Space` as a frozen dataclass whose fields are its options, and
    implement the following with differentiable torch operations.

    1. Always: set `kind`, and implement `validate_points`.
    2. If the space is Euclidean after a map of the points, implement that map as
       `compute_features`. Slices are then inner products with uniform unit vectors, on the
       compiled kernels, and every distance works.
    3. Otherwise, set `is_linear = False`, and implement `project` and `compute_feature_distance`.
       Set `is_circular = True` if the coordinates are angles. A closed form of `project_vjp`
       makes gradients faster.
    4. If the dimension of the manifold is not the number of columns, implement `get_dimension`.
       If a direction is not a uniform unit vector of that dimension, implement
       `sample_directions`, `validate_directions` and `export_directions`.
    5. For operations that move points, such as flows, implement `tangent_from_frame` and `exp`.
       A space that is not linear also needs `log_to_frame`.

    `geodesic_distance`, `log` and `riemannian_gradient` are derived from these. An instance can be
    passed as the `space` of any library function. To select it by name, or through the service,
    add the class to `slicewise.spaces.SPACES`.

    Attributes:
        kind: The name of the space in requests and in stored models.
        point_rank: The number of axes of one point. The loss recognizes a batch by it.
        is_linear: Whether `project` is the inner product of features and directions.
        is_circular: Whether coordinates are angles, in turns from 0 to 1.
        supports_float32: Whether `project` is accurate in float32. Otherwise a space that is not
            linear always receives float64 features.
        supports_standardization: Whether `standardize` may shift and scale each column.

    Examples:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class PositiveOrthant(sw.Space):
        ...     kind = "positive_orthant"
        ...
        ...     def validate_points(self, points, field):
        ...         if points.ndim != 2 or (points <= 0).any():
        ...             raise sw.InputError(field, "must be (n, d), with positive entries")
        ...         return points
        ...
        ...     def compute_features(self, points):
        ...         return points.log()
        >>> result = sw.distance([[1.0, 1.0]], [[np.e, np.e]], space=PositiveOrthant())
        >>> round(float(result.distance), 6)
        1.0
    """

    kind: ClassVar[str]
    point_rank: ClassVar[int] = 1
    is_linear: ClassVar[bool] = True
    is_circular: ClassVar[bool] = False
    supports_float32: ClassVar[bool] = False
    supports_standardization: ClassVar[bool] = False

    @property
    def length_unit(self) -> float:
        """The factor from lengths between coordinates or features to reported distances."""
        return 1.0

    @property
    def geodesic_period(self) -> float:
        """The length of a closed geodesic in the units of `exp`, or infinity if there is none."""
        return math.inf

    @property
    def curvature_radius(self) -> float:
        """The length over which the space is approximately flat, in the units of `exp`."""
        return self.geodesic_period / (2 * math.pi) if self.is_linear else 1.0

    @property
    def fused_projection(self) -> FusedProjection | None:
        """The backend kernel that is equivalent to `project` and its scale, if there is one."""
        return None

    @property
    def has_uniform_directions(self) -> bool:
        """Whether directions are uniformly distributed unit vectors of length `get_dimension`."""
        return type(self).sample_directions is Space.sample_directions

    @property
    def has_euclidean_distance(self) -> bool:
        """Whether `compute_feature_distance` is the norm of the difference."""
        return type(self).compute_feature_distance is Space.compute_feature_distance

    # Points

    @abstractmethod
    def validate_points(self, points: Tensor, field: str) -> Tensor:
        """Check that points lie in the space.

        Args:
            points: A non-empty floating-point tensor, as the caller passed it.
            field: The name of the argument, for error messages.

        Returns:
            The points, with shape (n, *point_shape).

        Raises:
            InputError: If the shape is wrong, or a point is outside the space.
        """

    def widen_points(self, points: Tensor) -> Tensor:
        """Convert half-precision `points`, of any shape, to float32 before they are validated."""
        return points.float()

    def get_dimension(self, shape: Shape) -> int:
        """Return the dimension of the manifold, given the `shape` of one validated point."""
        return shape[0]

    def compute_features(self, points: Tensor) -> Tensor:
        """Map validated points to the representation that `project` reads.

        Args:
            points: Shape (n, *point_shape).

        Returns:
            Shape (n, D). By default, the points themselves.
        """
        return points

    def get_feature_count(self, points: Tensor) -> int:
        """Return D, the number of features of each of the validated `points`."""
        if type(self).compute_features is Space.compute_features:
            return points.shape[1]
        return self.compute_features(points[:1]).shape[1]

    def estimate_cost(self, points: Tensor) -> SpaceCost:
        """Estimate the time of this space's operations on points shaped like `points`."""
        size = points.shape[1]
        return SpaceCost(0, 8e-9 + 1e-10 * size, 5e-9 + 1e-9 * size)

    # Directions and slices

    def sample_directions(
        self, shape: Shape, count: int, seed: int, sampling: Sampling
    ) -> Directions:
        """Sample from the distribution of directions that defines the sliced distance.

        Args:
            shape: The shape of one validated point.
            count: The number of directions, L. A larger count must extend the same sequence.
            seed: Determines the directions.
            sampling: "orthogonal", "qmc" or "random".

        Returns:
            Float64 vectors of shape (L, E), in whichever format `project` reads.
        """
        return sample_unit_vectors(self.get_dimension(shape), count, seed, sampling)

    def validate_directions(self, directions: Tensor, shape: Shape) -> Tensor:
        """Convert the caller's directions to the format of `sample_directions`.

        Args:
            directions: Finite values, with one direction per row.
            shape: The shape of one validated point.

        Returns:
            A float64 tensor of shape (L, E).

        Raises:
            InputError: If the shape is wrong, or a row is not a direction.
        """
        validate_direction_shape(directions, (self.get_dimension(shape),))
        return normalize_directions(directions)

    def export_directions(self, vectors: Tensor, shape: Shape) -> Tensor:
        """Invert `validate_directions` for (L, E) `vectors` and points of the given `shape`."""
        return vectors

    def list_singular_factors(self, shape: Shape) -> list[SingularFactor]:
        """Describe where `project` magnifies displacements without bound, for points of `shape`.

        The estimator samples those directions by importance. Most spaces have none.
        """
        return []

    def list_projection_factors(self, shape: Shape) -> tuple[ProjectionFactor, ...]:
        """Describe `project` as a sum of terms that a backend may have a kernel for.

        Args:
            shape: The shape of one validated point.

        Returns:
            The terms. By default there are none, and a nonlinear space runs `project` itself.
        """
        return ()

    def project(self, features: Tensor, directions: Tensor) -> Tensor:
        """Compute the coordinate of each point along each direction.

        Args:
            features: Shape (n, D).
            directions: Shape (L, E).

        Returns:
            Shape (L, n). By default, the inner products.
        """
        return directions @ features.T

    def project_vjp(self, features: Tensor, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
        """Compute the vector-Jacobian product of `project` with respect to the features.

        The default uses autograd. A closed form is several times faster.

        Args:
            features: Shape (n, D).
            directions: Shape (L, E).
            grad_coordinates: The gradient with respect to the coordinates, with shape (L, n).

        Returns:
            The gradient with respect to the features, with shape (n, D).
        """
        if self.is_linear:
            return grad_coordinates.T @ directions
        with torch.enable_grad():
            coordinates = self.project(leaf := features.detach().requires_grad_(), directions)
            # With `grad_outputs`, torch would spend half a second importing sympy.
            total = coordinates.flatten() @ grad_coordinates.to(coordinates.dtype).flatten()
        return torch.autograd.grad(total, leaf)[0]

    # Riemannian geometry

    def compute_feature_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute the geodesic distance from features, in multiples of `length_unit`.

        Args:
            x: Float64 features, with shape (..., D).
            y: Float64 features that broadcast against `x`.

        Returns:
            The distances, with the broadcast shape (...).
        """
        return compute_norm(x - y)

    def bound_feature_distances(self, x: Tensor, y: Tensor) -> Tensor:
        """Bound `compute_feature_distance` from below for all pairs, if a faster formula exists.

        Certified transport searches with this bound, and falls back to the distance where the two
        differ by too much.

        Args:
            x: Float64 features, with shape (n, D).
            y: Float64 features, with shape (m, D).

        Returns:
            Shape (n, m). No entry exceeds its distance, even by rounding.
        """
        if not self.has_euclidean_distance:
            return self.compute_feature_distance(x[:, None], y)
        x, y, shrinkage = x - y[0], y - y[0], 1 - get_product_error(x)
        norms = shrinkage * x.square().sum(1, keepdim=True) + shrinkage * y.square().sum(1)
        return norms.addmm_(x, y.T, alpha=-2).sub_(1e-300).nan_to_num_(0, 0, 0).relu_().sqrt_()

    def geodesic_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute the length of the shortest path between corresponding points.

        Args:
            x: n points, or one point that is paired with every point of `y`.
            y: n points, or one.

        Returns:
            Float64 distances of shape (n,), in the unit of `slicewise.distance`.

        Raises:
            InputError: If a point is outside the space.

        Examples:
            >>> pole, equator = torch.tensor([[90.0, 0.0]]), torch.tensor([[0.0, 30.0]])
            >>> round(float(sw.Sphere("lat_lon").geodesic_distance(pole, equator)), 6)
            0.25
        """
        x = self.compute_features(self.validate_points(x, "x")).double()
        y = self.compute_features(self.validate_points(y, "y")).double()
        return self.compute_feature_distance(x, y) * self.length_unit

    def exp(self, points: Tensor, vectors: Tensor) -> Tensor:
        """Apply the exponential map: follow the geodesic from each point for unit time.

        Args:
            points: n points, in the coordinates that the space takes as input.
            vectors: The initial velocity at each point, with the shape and the coordinates of
                `points`.

        Returns:
            The end points, with the shape of `points`.

        Examples:
            >>> sw.Circle(period=24).exp(torch.tensor([23.0]), torch.tensor([3.0]))
            tensor([2.])
        """
        raise NotImplementedError

    def log(self, points: Tensor, targets: Tensor) -> Tensor:
        """Apply the logarithmic map, so that `exp(points, log(points, targets))` is `targets`.

        Args:
            points: n base points, or one for all targets.
            targets: n points. On the sphere, none may be the antipode of its base point.

        Returns:
            The initial velocity of the shortest geodesic to each target, with the shape of
            `targets`.

        Raises:
            InputError: If a point is outside the space.

        Examples:
            >>> sw.Circle(period=24).log(torch.tensor([23.0]), torch.tensor([2.0]))
            tensor([3.])
        """
        bases = self.validate_points(points, "points")
        components, _ = self.log_to_frame(bases, self.validate_points(targets, "targets"))
        bases = bases.expand(len(components), *bases.shape[1:]).contiguous()
        return self.tangent_from_frame(bases, components.to(bases.dtype)).reshape(targets.shape)

    def tangent_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        """Build tangent vectors from their components in an orthonormal frame at each point.

        Args:
            points: n validated points.
            components: Shape (n, dimension).

        Returns:
            Vectors with the shape of `points`, as `exp` takes them.
        """
        raise NotImplementedError

    def log_to_frame(self, base: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the logarithmic map, in the frame of `tangent_from_frame`.

        The default is correct for a linear space.

        Args:
            base: One validated point, or n of them.
            points: n validated points.

        Returns:
            The (n, dimension) components, and the (n,) logarithms of the Jacobian determinant of
            `exp_from_frame` at those components. Both are differentiable in `points`.
        """
        components = self.compute_features(points) - self.compute_features(base)
        return components, components.new_zeros(len(components))

    def exp_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        """Apply `exp` to (n, dimension) frame `components`, from n `points` or from one."""
        points = points.expand(len(components), *points.shape[1:]).contiguous()
        return self.exp(points, self.tangent_from_frame(points, components))

    def gradient_to_frame(self, points: Tensor, gradient: Tensor) -> Tensor:
        """Convert a Euclidean `gradient` at validated `points` to (n, dimension) components."""
        points = points.detach()
        components = points.new_zeros(len(points), self.get_dimension(tuple(points.shape[1:])))
        with torch.enable_grad():
            total = (self.tangent_from_frame(points, components.requires_grad_()) * gradient).sum()
        return torch.autograd.grad(total, components, create_graph=gradient.requires_grad)[0]

    @exit_inference_mode
    def riemannian_gradient(self, points: Tensor, gradient: Tensor) -> Tensor:
        """Convert a Euclidean gradient to the tangent vector of steepest ascent, G⁻¹ · gradient.

        Args:
            points: n points, at which G is the metric tensor.
            gradient: The derivative with respect to `points`, with the same shape.

        Returns:
            Vectors with the shape of `points`, as `exp` takes them.

        Raises:
            InputError: If a point is outside the space.

        Examples:
            >>> sw.Poincare().riemannian_gradient(torch.zeros(1, 2), torch.ones(1, 2))
            tensor([[0.2500, 0.2500]])
        """
        validated = self.validate_points(points.detach(), "points")
        # G⁻¹ = T Tᵀ, where T is the matrix of `tangent_from_frame`.
        components = self.gradient_to_frame(validated, gradient.reshape(validated.shape))
        return self.tangent_from_frame(validated, components).reshape(points.shape)


def log_sinhc(x: Tensor) -> Tensor:
    """Return log(sinh(x) / x), which is smooth at 0."""
    is_small = x.abs() < 1e-3
    large = torch.where(is_small, 1, x.abs())
    return torch.where(is_small, x * x / 6, large + (-(-2 * large).expm1() / (2 * large)).log())


def get_product_error(features: Tensor) -> float:
    """Bound the relative rounding error of an inner product of rows, and of a few more steps."""
    return (features.shape[1] + 12) * torch.finfo(features.dtype).eps


def compute_norm(vectors: Tensor) -> Tensor:
    """Return the norm over the last axis, without overflow or underflow. Its gradient at 0 is 0."""
    scale = vectors.detach().abs().amax(-1).clamp(min=torch.finfo(vectors.dtype).tiny)
    return torch.as_tensor(torch.linalg.vector_norm(vectors / scale[..., None], dim=-1) * scale)


def validate_point_shape(
    points: Tensor, field: str, expected: str, min_columns: int = 1, max_columns: int = 1 << 62
) -> None:
    """Check that `points` is a matrix. `expected` describes its shape in the error message."""
    if points.ndim != 2 or not min_columns <= points.shape[1] <= max_columns:
        message = f"has shape {tuple(points.shape)}; it must be {expected}, with one point per row"
        raise InputError(field, message)


def validate_direction_shape(directions: Tensor, shape: Shape) -> None:
    if directions.shape[1:] != shape or directions.ndim < 2 or not len(directions):
        raise InputError(
            "directions",
            f"has shape {tuple(directions.shape)}; for these points it must be "
            f"(L, {', '.join(map(str, shape))}), with one direction per row",
        )


def normalize_directions(directions: Tensor) -> Tensor:
    """Scale each row to unit norm, in float64 on the same device, and reject zero rows."""
    if not is_on_host(directions):
        max_entries = directions.detach().abs().amax(1).double()
        raise_on_first_invalid(max_entries == 0, max_entries, "directions", _ZERO_DIRECTION_MESSAGE)
        return torch.nn.functional.normalize(directions / max_entries[:, None])
    # NumPy is used because torch's threads would keep spinning on the cores that the kernels need.
    rows = directions.numpy(force=True).astype(np.float64, order="C")
    squared_norms = np.einsum("ld,ld->l", rows, rows)
    for index in np.flatnonzero((squared_norms < 1e-200) | (squared_norms > 1e200)):
        if not (max_entry := np.abs(rows[index]).max()):
            raise InputError(f"directions[{index}]", _ZERO_DIRECTION_MESSAGE)
        rows[index] /= max_entry
        squared_norms[index] = rows[index] @ rows[index]
    if directions.requires_grad:
        return torch.nn.functional.normalize(directions.double(), eps=0)
    rows *= 1 / np.sqrt(squared_norms)[:, None]
    return torch.from_numpy(rows)
