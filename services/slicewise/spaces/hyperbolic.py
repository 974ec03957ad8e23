"""Hyperbolic space, in the Poincaré ball or on the Lorentz hyperboloid (Bonet, 2023, chapter 4).

Both models have the same features, taken at curvature -1: the Klein point k = x / x₀, and log x₀,
where x₀ is the time coordinate. Neither overflows. With τ = ⟨k, v⟩, the coordinate along v is
atanh τ for the geodesic projection. For the horospherical projection it is -log(x₀ (1 - τ)), the
negative Busemann function.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.devices import get_block_entries, is_on_host
from slicewise.backends.first_order import first_order_only
from slicewise.backends.interface import (
    GEODESIC,
    HOROSPHERICAL,
    NEAR_AXIS_THRESHOLD,
    FusedProjection,
    ProjectionFactor,
)
from slicewise.backends.manifolds import LORENTZ, MAX_TIME, POINCARE, ManifoldModel
from slicewise.core.errors import InputError, check_choice, is_finite_number
from slicewise.spaces.base import (
    Shape,
    Space,
    SpaceCost,
    compute_norm,
    get_product_error,
    log_sinhc,
    validate_point_shape,
)
from slicewise.spaces.singularities import IdealPointSingularity, SingularFactor
from slicewise.validation.arrays import raise_on_first_invalid

HyperbolicProjection = Literal["geodesic", "horospherical"]

# The smallest log x₀ at which τ can be within NEAR_AXIS_THRESHOLD of 1.
_NEAR_AXIS_LOG_TIME = -math.log(2 * NEAR_AXIS_THRESHOLD) / 2
_TIME_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Hyperbolic(Space):
    """The operations that both models share, because they depend only on the features."""

    projection: HyperbolicProjection = "geodesic"
    curvature: float = -1.0

    is_linear = False
    _model_kind: ClassVar[int]

    def __post_init__(self) -> None:
        check_choice("space.projection", self.projection, get_args(HyperbolicProjection))
        if not (is_finite_number(self.curvature) and -1e100 < self.curvature < -1e-100):
            raise InputError("space.curvature", f"is {self.curvature!r}; it must be negative")

    @property
    def radius(self) -> float:
        """1 / √(-curvature), the radius of the Poincaré ball."""
        return 1 / math.sqrt(-self.curvature)

    @property
    def curvature_radius(self) -> float:
        return self.radius

    @property
    def fused_projection(self) -> FusedProjection:
        return GEODESIC if self.projection == "geodesic" else HOROSPHERICAL, self.radius

    @property
    def _model(self) -> ManifoldModel:
        return ManifoldModel(self._model_kind, self.radius, _TIME_TOLERANCE)

    def compute_features(self, points: Tensor) -> Tensor:
        backend = get_backend(points)
        return backend.compute_manifold_features(self._model, points, self._compute_torch_features)

    @abstractmethod
    def _compute_torch_features(self, points: Tensor) -> Tensor: ...

    def estimate_cost(self, points: Tensor) -> SpaceCost:
        size = points.shape[1]
        return SpaceCost(5e-8 + 1e-8 * size, 4e-9 + 1e-10 * size, 2e-7 + 2e-8 * size)

    def list_singular_factors(self, shape: Shape) -> list[SingularFactor]:
        dimension, is_symmetric = self.get_dimension(shape), self.projection == "geodesic"
        singularity = IdealPointSingularity(dimension, is_symmetric)
        return [SingularFactor(singularity)] if dimension > 1 else []

    def list_projection_factors(self, shape: Shape) -> tuple[ProjectionFactor, ...]:
        kind, scale = self.fused_projection
        return (ProjectionFactor(kind, self.get_dimension(shape), scale=scale),)

    def project(self, features: Tensor, directions: Tensor) -> Tensor:
        if is_on_host(features):
            return self._project_with_torch(features, directions)
        coordinates = get_backend(features).try_project(self.fused_projection, features, directions)
        if coordinates is None:
            coordinates = _BlockwiseProjection.apply(features, directions, self._project_with_torch)
        return torch.as_tensor(coordinates)

    def _project_with_torch(self, features: Tensor, directions: Tensor) -> Tensor:
        klein, log_time = features[:, :-1], features[:, -1]
        cosines, is_geodesic = directions @ klein.T, self.projection == "geodesic"
        safe_cosines, is_near_axis = cosines, None
        if not is_on_host(features) or log_time.max() > _NEAR_AXIS_LOG_TIME:
            is_near_axis = (cosines.abs() if is_geodesic else cosines) > 1 - NEAR_AXIS_THRESHOLD
            safe_cosines = cosines.masked_fill(is_near_axis, 0)
        if is_geodesic:
            ratios = safe_cosines / torch.rsub(safe_cosines, 0.5, alpha=0.5)
            coordinates = ratios.log1p_().mul(0.5)
        else:
            coordinates = -log_time - safe_cosines.neg().log1p_()
        if is_near_axis is not None and is_on_host(features):
            direction_indices, point_indices = indices = is_near_axis.nonzero().unbind(1)
            accurate = self._project_near_axis(
                cosines[indices], features[point_indices], directions[direction_indices]
            )
            coordinates = coordinates.index_put(indices, accurate)
        elif is_near_axis is not None:  # `nonzero` would synchronize
            accurate = self._project_near_axis(cosines, features, directions[:, None])
            coordinates = torch.where(is_near_axis, accurate, coordinates)
        return coordinates if self.curvature == -1 else coordinates * self.radius

    def _project_near_axis(self, cosines: Tensor, features: Tensor, directions: Tensor) -> Tensor:
        """Project at curvature -1 with 1 - τ² = 1 / x₀² + |k - τv|², which has no cancellation."""
        orthogonal = features[..., :-1] - cosines[..., None] * directions
        log_time = features[..., -1].expand_as(cosines)
        inverse_time = log_time[..., None].neg().exp()
        log_sine = compute_norm(torch.cat([orthogonal, inverse_time], -1)).log()
        magnitude = cosines.abs().log1p() - log_sine
        if self.projection == "geodesic":
            return cosines.sign() * magnitude
        return magnitude - log_sine - log_time

    def project_vjp(self, features: Tensor, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
        gradient = get_backend(features).try_pull_back(
            self.fused_projection, features, directions, grad_coordinates
        )
        if gradient is not None:
            return gradient
        if not is_on_host(features) or features[:, -1].max() > _NEAR_AXIS_LOG_TIME:
            return super().project_vjp(features, directions, grad_coordinates)
        denominators, is_geodesic = directions @ features[:, :-1].T, self.projection == "geodesic"
        (denominators.square_() if is_geodesic else denominators).sub_(1)
        grad_klein = torch.div(grad_coordinates, denominators, out=denominators).T @ directions
        grad_log_time = (
            torch.zeros_like(grad_coordinates[0]) if is_geodesic else grad_coordinates.sum(0)
        )
        return torch.cat([grad_klein, grad_log_time[:, None]], 1).mul_(-self.radius)

    def compute_feature_distance(self, x: Tensor, y: Tensor) -> Tensor:
        # In the ball, sinh(d / 2) = |p - q| / √((1 - |p|²)(1 - |q|²)). Far from the origin p - q
        # cancels, so there the distance is split into a radial and an angular term.
        ball_points, scales, radii, unit_vectors = [], [], [], []
        is_far = torch.minimum(x[..., -1], y[..., -1]) > 1
        for features in (x, y):
            klein, log_time = features[..., :-1], features[..., -1]
            ball_points.append(klein * log_time.sigmoid()[..., None])
            scales.append(((1 + log_time.exp()) / 2).sqrt())
            norm = compute_norm(klein).clamp(min=0.5)
            radii.append(log_time + norm.log1p())
            unit_vectors.append(klein / norm[..., None])
        near_sinh = compute_norm(ball_points[0] - ball_points[1]) * scales[0] * scales[1]
        chord = compute_norm(unit_vectors[0] - unit_vectors[1])
        angular = chord * radii[0].sinh().sqrt() * radii[1].sinh().sqrt() / 2
        radial = ((radii[0] - radii[1]) / 2).sinh()
        far_sinh = compute_norm(torch.stack(torch.broadcast_tensors(radial, angular), -1))
        return torch.where(is_far, far_sinh, near_sinh).asinh() * (2 * self.radius)

    def bound_feature_distances(self, x: Tensor, y: Tensor) -> Tensor:
        # cosh d = x₀ y₀ (1 - ⟨k, l⟩), for the Klein coordinates k and l.
        cosh = (x[:, :-1] @ y[:, :-1].T).neg_().add_(1 - 8 * get_product_error(x))
        cosh = cosh.mul_(x[:, -1:].exp()).mul_(y[:, -1].exp()).clamp_(1, 1e150)
        # This is several times faster than `acosh`.
        return cosh.square().sub_(1).sqrt_().add_(cosh).log_().mul_(self.radius)

    def log_to_frame(self, base: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        # The boost that maps the base to the origin also maps its frame to the standard basis.
        base_features, features = self.compute_features(base), self.compute_features(points)
        base_time, time = base_features[:, -1:].exp(), features[:, -1:].exp()
        base_spatial, spatial = base_features[:, :-1] * base_time, features[:, :-1] * time
        inner_products = (spatial * base_spatial).sum(1, keepdim=True)
        boosted = spatial + base_spatial * (inner_products / (1 + base_time) - time)
        log_scale = log_sinhc(compute_norm(boosted).asinh())
        components = boosted * (self.radius / log_scale.exp())[:, None]
        return components, (spatial.shape[1] - 1) * log_scale


@dataclass(frozen=True)
class Poincare(Hyperbolic):
    """Hyperbolic space in the Poincaré ball model.

    Points have shape (n, d), and norm below 1 / √(-curvature). Directions have shape (L, d). At
    curvature -1, the coordinate of x along the unit vector v is

        geodesic:       atanh(2⟨x, v⟩ / (1 + |x|²))
        horospherical:  log((1 - |x|²) / |v - x|²)

    Args:
        projection: "geodesic" uses the nearest point on the geodesic (GHSW). "horospherical" uses
            the negative Busemann function (HHSW), which preserves the distance from the origin.
        curvature: A negative number.

    Raises:
        InputError: If `projection` is unknown, or `curvature` is not negative.

    Examples:
        >>> x, y = [[0.0, 0.0]], [[0.5, 0.0]]
        >>> round(float(sw.distance(x, y, space=sw.Poincare(), directions=[[1, 0]]).distance), 4)
        1.0986
    """

    kind = "poincare"
    _model_kind = POINCARE

    def validate_points(self, points: Tensor, field: str) -> Tensor:
        points = points[:, None] if points.ndim == 1 else points
        validate_point_shape(points, field, "(n, d)")
        if get_backend(points).defer_manifold_check(self._model, points):
            return points
        is_inside = _compute_boundary_margin(points.detach().double() / self.radius) > 0
        if not (is_on_host(points) and is_inside.all()):
            bound = f"{self.radius:.9g}"
            message = f"has norm {{:.9g}}; points in the Poincaré ball need norm < {bound}"
            norms = compute_norm(points.detach().double())
            raise_on_first_invalid(~is_inside, norms, field, message)
        return points

    def _compute_torch_features(self, points: Tensor) -> Tensor:
        points = points.double() / self.radius
        squared_norm = points.square().sum(1, keepdim=True)
        log_time = (2 * squared_norm / _compute_boundary_margin(points)[:, None]).log1p()
        return torch.cat([2 * points / (1 + squared_norm), log_time], 1)

    def tangent_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        margin = _compute_boundary_margin(points.double().view_as(components) / self.radius)
        return (components * margin[:, None].to(components.dtype) / 2).view_as(points)

    def gradient_to_frame(self, points: Tensor, gradient: Tensor) -> Tensor:
        return self.tangent_from_frame(points.detach(), gradient)  # the frame is diagonal

    def exp(self, points: Tensor, vectors: Tensor) -> Tensor:
        x, v = (rows.double().view(len(rows), -1) / self.radius for rows in (points, vectors))
        margin = _compute_boundary_margin(x)[:, None]
        half_length = (compute_norm(v)[:, None] / margin).clamp(min=1e-150)
        y = v / margin * (half_length.tanh() / half_length)
        # The Möbius sum x ⊕ y, written as x plus an increment.
        numerator = margin * (y + y.square().sum(1, keepdim=True) * x)
        denominator = (x + y).square().sum(1, keepdim=True) + margin / half_length.cosh().square()
        return ((x + numerator / denominator) * self.radius).to(points.dtype).view_as(points)


@dataclass(frozen=True)
class Lorentz(Hyperbolic):
    """Hyperbolic space in the Lorentz (hyperboloid) model.

    Points have shape (n, d + 1), with the time coordinate x₀ first and x₀² - |x|² = -1 / curvature.
    Directions have shape (L, d). At curvature -1, the coordinate along the unit vector v is

        geodesic:       atanh(⟨x, v⟩ / x₀)
        horospherical:  -log(x₀ - ⟨x, v⟩)

    After validation, x₀ is recomputed from the spatial coordinates, so its gradient is 0.

    Args:
        projection: "geodesic" or "horospherical", as in `Poincare`.
        curvature: A negative number.

    Raises:
        InputError: If `projection` is unknown, or `curvature` is not negative.

    Examples:
        >>> x, y = [[1.0, 0.0, 0.0]], [[np.cosh(2), np.sinh(2), 0.0]]
        >>> round(float(sw.distance(x, y, space=sw.Lorentz(), directions=[[1, 0]]).distance), 4)
        2.0
    """

    kind = "lorentz"
    _model_kind = LORENTZ

    def validate_points(self, points: Tensor, field: str) -> Tensor:
        validate_point_shape(points, field, "(n, d + 1), time first", 2)
        if get_backend(points).defer_manifold_check(self._model, points):
            return points
        values = points.detach().double()
        time = self._prepend_time(values[:, 1:])[:, 0]
        message = (
            "is not on the hyperboloid: its first coordinate is the time, and must be "
            f"√({self.radius**2:g} + the squared norm of the others), which is {{:.9g}}"
        )
        is_valid = (values[:, 0] / time - 1).abs() <= _TIME_TOLERANCE
        raise_on_first_invalid(~is_valid, time, field, message)
        message = "has time {:.3g}, which exceeds the range of float64 at this curvature"
        raise_on_first_invalid(time > MAX_TIME * self.radius, time, field, message)
        return points

    def get_dimension(self, shape: Shape) -> int:
        return shape[0] - 1

    def _prepend_time(self, spatial: Tensor) -> Tensor:
        time = compute_norm(torch.nn.functional.pad(spatial, (1, 0), value=self.radius))
        return torch.cat([time[:, None], spatial], 1)

    def _compute_torch_features(self, points: Tensor) -> Tensor:
        spatial = points[:, 1:].double() / self.radius
        scale = spatial.detach().abs().amax(1, keepdim=True).clamp(min=1)
        spatial = spatial / scale
        excess = spatial.square().sum(1, keepdim=True) + (scale**-2 - 1)  # (x₀ / scale)² - 1
        return torch.cat([spatial / (1 + excess).sqrt(), scale.log() + excess.log1p() / 2], 1)

    def tangent_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        # The frame is the parallel transport of the standard basis from the origin.
        x = self._prepend_time(points[:, 1:]) / self.radius
        time = (x[:, 1:] * components).sum(1, keepdim=True)
        return torch.cat([time, components + time * (x[:, 1:] / (1 + x[:, :1]))], 1)

    def exp(self, points: Tensor, vectors: Tensor) -> Tensor:
        x = self._prepend_time(points[:, 1:].double()) / self.radius
        spatial, v = x[:, 1:], vectors[:, 1:].double() / self.radius
        # |v|² - v₀² would cancel. Dividing the radial component of v by x₀ gives the same norm.
        outward = spatial / compute_norm(spatial)[:, None].clamp(min=1e-300)
        radial = (v * outward).sum(1, keepdim=True)
        speed = compute_norm(torch.cat([v - radial * outward, radial / x[:, :1]], 1))[:, None]
        speed = speed.clamp(min=1e-150)
        end = speed.cosh() * spatial + speed.sinh() / speed * v
        return self._prepend_time(end * self.radius).to(points.dtype)


class _BlockwiseProjection(torch.autograd.Function):
    """Applies `project` to blocks of points, and recomputes each block in the backward pass.

    This bounds the memory of a `project` that has an intermediate vector for each coordinate.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, directions: Tensor, project: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        ctx.save_for_backward(features, directions)
        ctx.project = project
        ctx.block_size = max(1, get_block_entries(features.device) // directions.numel())
        blocks = features.split(ctx.block_size)
        return torch.cat([project(block, directions) for block in blocks], 1)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        features, directions = (tensor.detach() for tensor in ctx.saved_tensors)
        blocks, grad_blocks = features.split(ctx.block_size), grad_output.split(ctx.block_size, 1)
        gradients = []
        for block, grad_block in zip(blocks, grad_blocks, strict=True):
            with torch.enable_grad():
                inputs = block.detach().requires_grad_(), directions.requires_grad_()
                total = (ctx.project(*inputs) * grad_block).sum()
                gradients.append(torch.autograd.grad(total, inputs))
        grad_features, grad_directions = zip(*gradients, strict=True)
        return torch.cat(grad_features), torch.stack(grad_directions).sum(0), None


def _compute_boundary_margin(points: Tensor) -> Tensor:
    """Return 1 - |x|², accurately up to the boundary of the unit ball.

    The high part is a multiple of 2⁻²⁶, so its squares and their sum are exact.
    """
    high = (points.detach() * 2**26).round() / 2**26
    low = points - high
    return (1 - high.square().sum(-1)) - (low * (2 * high + low)).sum(-1)
