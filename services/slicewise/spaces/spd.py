"""Symmetric positive definite matrices, under three metrics (Bonet, 2023, chapters 5 and 11)."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.deferred_checks import defer_check
from slicewise.backends.devices import is_on_host
from slicewise.backends.interface import LOG_PIVOTS, ProjectionFactor
from slicewise.core.errors import InputError, check_choice, is_finite_number
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.spaces.base import (
    Shape,
    Space,
    SpaceCost,
    compute_norm,
    log_sinhc,
    normalize_directions,
    validate_direction_shape,
)
from slicewise.spaces.directions import Directions, Sampling, cache_directions, sample_unit_vectors
from slicewise.spaces.matrices import (
    compute_cholesky,
    compute_exponential,
    compute_log_divided_differences,
    compute_logarithm,
    compute_scaled_cholesky,
    create_identity,
    decompose_positive_definite,
    decompose_symmetric,
    get_diagonal,
    pack_triangle,
    scale_in_eigenbasis,
    symmetrize,
    unpack_triangle,
)
from slicewise.validation.arrays import raise_on_first_invalid

SPDMetric = Literal["log_euclidean", "affine_invariant", "log_cholesky"]
SPDSlices = Literal["spectral", "frobenius"]

_SYMMETRY_TOLERANCE = 1e-4  # relative to the largest entry


@dataclass(frozen=True)
class SPD(Space):
    """Symmetric positive definite matrices, such as covariances.

    Points have shape (n, d, d), or (n, d²) with one flattened matrix per row. Directions are
    matrices A of unit Frobenius norm, with shape (L, d, d). The coordinate of X along A is

        log_euclidean:     ⟨A, log X⟩, for a symmetric A
        affine_invariant:  the negative Busemann function of the ray exp(tA), for a symmetric A
        log_cholesky:      ⟨A, C⟩, for a lower-triangular A, where C is the Cholesky factor of X
                           with the logarithm applied to its diagonal

    Args:
        metric: One of the three metrics above.
        ridge: This multiple of the identity is added to every matrix. Singular matrices need it.
        slices: "spectral" samples the eigenvalues of A uniformly from a sphere, with uniform
            eigenvectors. "frobenius" samples A itself uniformly, as "log_cholesky" always does.

    Raises:
        InputError: If `metric` or `slices` is unknown, or `ridge` is negative.

    Examples:
        >>> x, y = [np.eye(2)], [np.e * np.eye(2)]
        >>> round(float(sw.distance(x, y, space=sw.SPD(), method="exact").distance), 4)
        1.4142
    """

    metric: SPDMetric = "log_euclidean"
    ridge: float = 0.0
    slices: SPDSlices = "spectral"

    kind = "spd"
    point_rank = 2
    supports_float32 = True

    def __post_init__(self) -> None:
        check_choice("space.metric", self.metric, get_args(SPDMetric))
        check_choice("space.slices", self.slices, get_args(SPDSlices))
        if not (is_finite_number(self.ridge) and 0 <= self.ridge < 1e300):
            raise InputError("space.ridge", f"is {self.ridge!r}; it must be a number, at least 0")

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.metric != "affine_invariant"

    @property
    def is_isotropic(self) -> bool:
        """Whether directions are uniformly distributed among the unit tangent vectors."""
        return self.slices == "frobenius" or self.metric == "log_cholesky"

    @property
    def has_uniform_directions(self) -> bool:
        is_overridden = type(self).sample_directions is not SPD.sample_directions
        return self.is_linear and self.is_isotropic and not is_overridden

    def validate_points(self, points: Tensor, field: str) -> Tensor:
        shape, size = tuple(points.shape), math.isqrt(points.shape[-1])
        has_square_rows = points.ndim == 2 and size * size == shape[1]
        # A symmetric table is probably a single matrix without its list, and is rejected.
        if has_square_rows and (size == 1 or not _is_symmetric_table(points)):
            points = points.unflatten(1, (size, size))
        if points.ndim != 3 or points.shape[1] != points.shape[2]:
            expected = "a list of square matrices, (n, d, d), or (n, d²) with one matrix per row"
            raise InputError(field, f"has shape {shape}; it must be {expected}")
        _validate_symmetry(points.detach(), field)
        if defer_check(points, lambda: self._find_singular(points).any()):
            return points
        if (is_singular := self._find_singular(points)).any():
            index = int(is_singular.byte().argmax())
            values = torch.linalg.eigvalsh(self._add_ridge(points.detach()[index, None])[0].cpu())
            raise InputError(
                f"{field}[{index}]",
                f"is singular or not positive definite: its eigenvalues range from "
                f"{float(values[0]):.3g} to {float(values[-1]):.3g}. Set the space's ridge to add "
                "a multiple of the identity to every matrix",
            )
        return points

    def _find_singular(self, points: Tensor) -> Tensor:
        """Return which of the (n, d, d) `points` are not positive definite at their precision."""
        matrices = self._add_ridge(points.detach())
        factors, failures = torch.linalg.cholesky_ex(matrices)
        # The rounding error of a zero pivot, as in the covariance of too few samples.
        tolerance = 4 * points.shape[1] * torch.finfo(points.dtype).eps
        min_pivots = get_diagonal(matrices) * (min(tolerance, 1e-14) if self.ridge else tolerance)
        is_singular: Tensor = (failures > 0) | (get_diagonal(factors).square() <= min_pivots).any(1)
        return is_singular

    def _add_ridge(self, points: Tensor) -> Tensor:
        """Convert points to symmetric float64 matrices of shape (n, d, d), and add the ridge."""
        size = math.isqrt(points[0].numel())
        matrices = symmetrize(points.double().reshape(-1, size, size))
        return matrices + self.ridge * create_identity(matrices) if self.ridge else matrices

    def _remove_ridge(self, matrices: Tensor, template: Tensor) -> Tensor:
        """Invert `_add_ridge`, restoring the dtype and the point shape of `template`."""
        points = symmetrize(matrices)
        points = points - self.ridge * create_identity(points) if self.ridge else points
        return points.to(template.dtype).reshape(-1, *template.shape[1:])

    def get_dimension(self, shape: Shape) -> int:
        return shape[0] * (shape[0] + 1) // 2

    def get_feature_count(self, points: Tensor) -> int:
        size = points.shape[1]
        return self.get_dimension((size,)) if self.is_linear else size * size + 1

    def compute_features(self, points: Tensor) -> Tensor:
        matrices = self._add_ridge(points)
        if self.metric == "log_euclidean":
            return pack_triangle(compute_logarithm(matrices))
        if self.metric == "log_cholesky":
            factors = compute_cholesky(matrices)
            return pack_triangle(factors.diagonal_scatter(get_diagonal(factors).log(), 0, 1, 2), 1)
        factors, scales = compute_scaled_cholesky(matrices)
        return torch.cat([factors.flatten(1), scales.log()], 1)

    def estimate_cost(self, points: Tensor) -> SpaceCost:
        size, needs_logarithm = points.shape[1], self.metric == "log_euclidean"
        feature_seconds = 5e-7 + 1.5e-8 * size**2 + 2e-9 * size**3 * needs_logarithm
        if self.is_linear:
            return SpaceCost(feature_seconds, 1e-9 + 5e-11 * size**2, 5e-9 + 5e-10 * size**2)
        memory_factor = 4 if get_backend(points).has_log_pivot_kernel(size, points) else 8 * size**2
        projection_seconds = 5e-9 * size + 7e-11 * size**3
        return SpaceCost(feature_seconds, projection_seconds, 3e-6 + 1e-7 * size**2, memory_factor)

    def sample_directions(
        self, shape: Shape, count: int, seed: int, sampling: Sampling
    ) -> Directions:
        if self.is_linear and self.is_isotropic:
            return super().sample_directions(shape, count, seed, sampling)
        return _sample_matrix_directions(self, shape[0], count, seed, sampling)

    def validate_directions(self, directions: Tensor, shape: Shape) -> Tensor:
        validate_direction_shape(directions, shape)
        if self.metric == "log_cholesky":
            upper = directions.detach().triu(1).abs().amax((1, 2))
            message = "has {:g} above its diagonal; log-Cholesky directions are lower-triangular"
            raise_on_first_invalid(upper > 0, upper, "directions", message)
            return normalize_directions(pack_triangle(directions.double(), 1))
        _validate_symmetry(directions.detach(), "directions")
        tangents = normalize_directions(pack_triangle(symmetrize(directions.double())))
        return self.build_directions(tangents)

    def build_directions(self, tangents: Tensor) -> Tensor:
        """Convert packed unit `tangents` at the identity to the format that `project` reads."""
        if self.is_linear:
            return tangents
        values, vectors = decompose_symmetric(unpack_triangle(tangents))
        return torch.cat([values, vectors.flatten(1)], 1)

    def export_directions(self, vectors: Tensor, shape: Shape) -> Tensor:
        if self.metric == "log_cholesky":
            return unpack_triangle(vectors, 1).tril()
        if self.is_linear:
            return unpack_triangle(vectors)
        values, bases = vectors[:, : shape[0]], vectors[:, shape[0] :].unflatten(1, shape)
        return symmetrize((bases * values[:, None]) @ bases.mT)

    def list_projection_factors(self, shape: Shape) -> tuple[ProjectionFactor, ...]:
        return () if self.is_linear else (ProjectionFactor(LOG_PIVOTS, shape[0]),)

    def project(self, features: Tensor, directions: Tensor) -> Tensor:
        if self.is_linear:
            return super().project(features, directions)
        # With ascending eigenvalues, the UDU factorization in the Busemann function becomes LDL.
        factors, bases, values = _unpack_pivot_arguments(features, directions)
        coordinates = get_backend(features).compute_log_pivots(factors, bases, values)
        return coordinates + values.double().sum(1, keepdim=True) * features[:, -1].double()

    def project_vjp(self, features: Tensor, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
        backend, size = get_backend(features), math.isqrt(features.shape[1] - 1)
        if self.is_linear or not backend.has_log_pivot_kernel(size, features):
            return super().project_vjp(features, directions, grad_coordinates)
        factors, bases, values = _unpack_pivot_arguments(features, directions)
        grad_factors = backend.compute_log_pivot_gradient(
            factors, bases, values, grad_coordinates.double()
        )
        grad_log_scales = grad_coordinates.T @ values.sum(1, keepdim=True)
        return torch.cat([grad_factors.flatten(1), grad_log_scales], 1)

    @property
    def has_euclidean_distance(self) -> bool:
        return self.is_linear

    def compute_feature_distance(self, x: Tensor, y: Tensor) -> Tensor:
        if self.is_linear:
            return super().compute_feature_distance(x, y)
        size = math.isqrt(x.shape[-1])
        x_factors, y_factors = (rows[..., :-1].unflatten(-1, (size, size)) for rows in (x, y))
        quotients = torch.linalg.solve_triangular(x_factors, y_factors, upper=False)
        log_eigenvalues = 2 * torch.linalg.svdvals(quotients).log() + (y - x)[..., -1:]
        return compute_norm(log_eigenvalues) * (x != y).any(-1)

    def tangent_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        matrices, components = self._add_ridge(points), components.double()
        if self.metric == "log_euclidean":
            values, bases = decompose_positive_definite(matrices)
            scales = 1 / compute_log_divided_differences(values)
            vectors = scale_in_eigenbasis(bases, scales, unpack_triangle(components))
        elif self.metric == "affine_invariant":
            factors = compute_cholesky(matrices)
            vectors = factors @ unpack_triangle(components) @ factors.mT
        else:
            factors, delta = compute_cholesky(matrices), unpack_triangle(components, 1)
            delta = delta.tril(-1) + (get_diagonal(delta) * get_diagonal(factors)).diag_embed()
            vectors = 2 * delta @ factors.mT
        return symmetrize(vectors).to(points.dtype).reshape(points.shape)

    def exp(self, points: Tensor, vectors: Tensor) -> Tensor:
        matrices = self._add_ridge(points)
        velocity = symmetrize(vectors.double().reshape(matrices.shape))
        if self.metric == "log_euclidean":
            values, bases = decompose_positive_definite(matrices)
            delta = scale_in_eigenbasis(bases, compute_log_divided_differences(values), velocity)
            end = compute_exponential(compute_logarithm(matrices) + delta)
            return self._remove_ridge(end, points)
        factors = compute_cholesky(matrices)
        velocity = _whiten_matrices(velocity, factors)
        if self.metric == "affine_invariant":
            end = factors @ compute_exponential(velocity.contiguous()) @ factors.mT
        else:
            rates = get_diagonal(velocity) / 2
            delta = factors @ (velocity.tril(-1) + rates.diag_embed())
            diagonal = get_diagonal(factors) * rates.exp()
            factors = (factors + delta).tril(-1) + diagonal.diag_embed()
            end = factors @ factors.mT
        return self._remove_ridge(end, points)

    def exp_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        if self.metric == "log_cholesky":
            return super().exp_from_frame(points, components)
        if self.metric == "affine_invariant":  # the frame's vectors are whitened already
            factors = compute_cholesky(self._add_ridge(points))
            end = factors @ compute_exponential(unpack_triangle(components.double())) @ factors.mT
            return self._remove_ridge(end, points)
        # Adding the components to the logarithms saves two of three eigendecompositions.
        logarithms = compute_logarithm(self._add_ridge(points))
        end = compute_exponential(logarithms + unpack_triangle(components.double()))
        return self._remove_ridge(end, points)

    def gradient_to_frame(self, points: Tensor, gradient: Tensor) -> Tensor:
        if self.is_linear:
            return super().gradient_to_frame(points, gradient)
        factors = compute_cholesky(self._add_ridge(points.detach()))
        whitened = factors.mT @ symmetrize(gradient.double()) @ factors
        return pack_triangle(whitened).to(points.dtype)

    def log_to_frame(self, base: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_linear:
            return super().log_to_frame(base, points)
        whitened = _whiten_matrices(
            self._add_ridge(points), compute_cholesky(self._add_ridge(base))
        )
        logarithms = compute_logarithm(symmetrize(whitened))
        return pack_triangle(logarithms), _compute_log_volume_ratio(logarithms)

    def compute_log_volume(self, points: Tensor) -> Tensor:
        """Return the log-density of the Riemannian volume at `points`, per triangle entry."""
        matrices = self._add_ridge(points)
        size, log_diagonal = matrices.shape[1], get_diagonal(compute_cholesky(matrices)).log()
        if self.metric == "log_cholesky":
            exponents = torch.arange(size + 1, 1, -1, dtype=matrices.dtype, device=matrices.device)
            return -log_diagonal @ exponents - size * math.log(2)
        log_volume = size * (size - 1) / 4 * math.log(2) - (size + 1) * log_diagonal.sum(1)
        if self.metric == "affine_invariant":
            return log_volume
        return log_volume - _compute_log_volume_ratio(compute_logarithm(matrices))


def _whiten_matrices(matrices: Tensor, factors: Tensor) -> Tensor:
    """Return C⁻¹ M C⁻ᵀ, for symmetric matrices M and lower-triangular factors C."""
    for _ in range(2):
        matrices = torch.linalg.solve_triangular(factors, matrices, upper=False).mT
    return matrices


def _compute_log_volume_ratio(logarithms: Tensor) -> Tensor:
    """Return the logarithm of the affine-invariant volume divided by the log-Euclidean volume."""
    values = torch.linalg.eigvalsh(logarithms)
    return log_sinhc((values[:, None] - values[:, :, None]) / 2).sum((1, 2)) / 2


def _unpack_pivot_arguments(features: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the points' Cholesky factors, and the directions' eigenvectors and eigenvalues."""
    size = math.isqrt(directions.shape[1])
    factors = features[:, :-1].unflatten(1, (size, size))
    return factors, directions[:, size:].unflatten(1, (size, size)), directions[:, :size]


def _is_symmetric_table(table: Tensor) -> bool:
    """Return whether `table` is one symmetric matrix. A deferred check assumes that it is not."""
    if len(table) != table.shape[1] or defer_check(table, lambda: table.isclose(table.T).all()):
        return False
    return torch.allclose(table, table.T)


def _validate_symmetry(matrices: Tensor, field: str) -> None:
    asymmetry = (matrices - matrices.mT).abs_().amax((1, 2))
    if not is_on_host(matrices) or asymmetry.any():
        message = "is not symmetric: it differs from its transpose by {:.3g}; use (A + Aᵀ) / 2"
        is_invalid = asymmetry > _SYMMETRY_TOLERANCE * matrices.abs().amax((1, 2))
        raise_on_first_invalid(is_invalid, asymmetry, field, message)


@cache_directions
def _sample_matrix_directions(
    space: SPD, size: int, count: int, seed: int, sampling: Sampling
) -> Directions:
    if space.is_isotropic:
        tangents = sample_unit_vectors(space.get_dimension((size,)), count, seed, sampling)
        vectors = space.build_directions(torch.from_numpy(tangents.vectors))
        return Directions(vectors.numpy(), tangents.frame_size, tangents.replicate_count)
    # Orthogonal eigenvalue vectors reduce no variance, since each has independent eigenvectors.
    spectra = sample_unit_vectors(size, count, seed, "qmc" if sampling == "qmc" else "random")
    values = torch.from_numpy(np.sort(spectra.vectors))
    normals = create_substream_rng(seed, RngPurpose.FRAMES).standard_normal((count, size, size))
    # Q is uniform up to the signs of its columns, which cancel.
    bases = torch.linalg.qr(torch.from_numpy(normals)).Q
    if space.is_linear:
        vectors = pack_triangle((bases * values[:, None]) @ bases.mT)
    else:
        vectors = torch.cat([values, bases.flatten(1)], 1)
    return Directions(vectors.numpy(), replicate_count=spectra.replicate_count)
