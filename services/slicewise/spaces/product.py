"""Products of spaces of non-positive curvature."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from slicewise.backends.interface import LINEAR, ProjectionFactor
from slicewise.core.errors import InputError, check_integer
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.spaces.base import (
    Shape,
    Space,
    SpaceCost,
    compute_norm,
    normalize_directions,
    validate_direction_shape,
    validate_point_shape,
)
from slicewise.spaces.directions import Directions, Sampling, cache_directions, sample_unit_vectors
from slicewise.spaces.euclidean import Euclidean
from slicewise.spaces.hyperbolic import Hyperbolic, Lorentz
from slicewise.spaces.singularities import SingularFactor
from slicewise.spaces.spd import SPD


class _Factor(NamedTuple):
    space: Space
    point_shape: Shape
    direction_shape: Shape  # in the format of the `directions` argument
    dimension: int
    feature_count: int
    vector_size: int  # of a direction, in the format that `project` reads


def _build_factor(space: Space, size: int, field: str) -> _Factor:
    check_integer(f"{field}.size", size, 1 + isinstance(space, Lorentz))
    if isinstance(space, SPD):
        if (d := math.isqrt(size)) ** 2 != size:
            raise InputError(f"{field}.size", f"is {size}; a d×d matrix takes d² columns")
        dimension = space.get_dimension((d,))
        sizes = (dimension, dimension) if space.is_linear else (size + 1, size + d)
        return _Factor(space, (d, d), (d, d), dimension, *sizes)
    if not isinstance(space, Euclidean | Hyperbolic):
        message = "must be euclidean, poincare, lorentz or spd, whose slices are lines"
        raise InputError(f"{field}.kind", message)
    dimension = space.get_dimension((size,))
    if isinstance(space, Hyperbolic):
        space = replace(space, projection="horospherical")
    feature_count = dimension + (not space.is_linear)
    return _Factor(space, (size,), (dimension,), dimension, feature_count, dimension)


@dataclass(frozen=True, init=False)
class Product(Space):
    """A product of Euclidean, hyperbolic and SPD spaces.

    A point is a row with the columns of each factor in order, and so is a direction. A direction
    gives factor k a speed λₖ and a direction θₖ, with Σ λₖ² = 1. The coordinate of x is

        Σₖ λₖ · (the coordinate of xₖ along θₖ)

    This is the negative Busemann function of that ray, so hyperbolic factors always use the
    horospherical projection.

    Args:
        factors: Pairs of a space and its number of columns, which is d + 1 for `Lorentz` and d²
            for `SPD`.

    Raises:
        InputError: If `factors` is empty, a space is not supported, or a size does not fit it.

    Examples:
        >>> space = sw.Product([(sw.Euclidean(), 1), (sw.Poincare(), 2)])
        >>> x, y = [[0.0, 0.0, 0.0]], [[3.0, np.tanh(2), 0.0]]
        >>> round(float(sw.distance(x, y, space=space, method="exact").distance), 4)
        5.0
    """

    _factors: tuple[_Factor, ...]

    kind = "product"
    is_linear = False

    def __init__(self, factors: Sequence[tuple[Space, int]] = ()) -> None:
        if not factors:
            raise InputError("space.factors", "is empty; give each factor's space and size")
        validated = tuple(
            _build_factor(space, size, f"space.factors[{index}]")
            for index, (space, size) in enumerate(factors)
        )
        object.__setattr__(self, "_factors", validated)

    @property
    def factors(self) -> list[tuple[Space, int]]:
        """Each factor's space and number of columns."""
        return [(factor.space, math.prod(factor.point_shape)) for factor in self._factors]

    @property
    def curvature_radius(self) -> float:
        return min(factor.space.curvature_radius for factor in self._factors)

    def _split_points(self, points: Tensor) -> Iterator[tuple[Space, Tensor]]:
        blocks = points.split([size for _, size in self.factors], 1)
        for factor, block in zip(self._factors, blocks, strict=True):
            yield factor.space, block.unflatten(1, factor.point_shape)

    def _split_directions(self, vectors: Tensor) -> Iterator[tuple[_Factor, Tensor, Tensor]]:
        """Yield each factor with its (L, 1) speeds and its directions."""
        blocks = vectors.split([1 + factor.vector_size for factor in self._factors], 1)
        for factor, block in zip(self._factors, blocks, strict=True):
            yield factor, block[:, :1], block[:, 1:]

    def _split_features(self, features: Tensor) -> tuple[Tensor, ...]:
        return tuple(features.split([factor.feature_count for factor in self._factors], -1))

    def validate_points(self, points: Tensor, field: str) -> Tensor:
        size = sum(size for _, size in self.factors)
        expected = f"(n, {size}), the sum of the factors' sizes"
        validate_point_shape(points, field, expected, size, size)
        for index, (space, block) in enumerate(self._split_points(points)):
            try:
                space.validate_points(block, field)
            except InputError as error:
                raise InputError(error.field, f"in factor {index} {error.cause}") from None
        return points

    def get_dimension(self, shape: Shape) -> int:
        return sum(factor.dimension for factor in self._factors)

    def get_feature_count(self, points: Tensor) -> int:
        return sum(factor.feature_count for factor in self._factors)

    def compute_features(self, points: Tensor) -> Tensor:
        blocks = self._split_points(points)
        return torch.cat([space.compute_features(block).double() for space, block in blocks], 1)

    def estimate_cost(self, points: Tensor) -> SpaceCost:
        costs = [space.estimate_cost(block) for space, block in self._split_points(points[:1])]
        return SpaceCost(*map(sum, zip(*costs, strict=True)))

    def sample_directions(
        self, shape: Shape, count: int, seed: int, sampling: Sampling
    ) -> Directions:
        return _sample_product_directions(self._factors, count, seed, sampling)

    def validate_directions(self, directions: Tensor, shape: Shape) -> Tensor:
        sizes = [math.prod(factor.direction_shape) for factor in self._factors]
        validate_direction_shape(directions, (sum(sizes),))
        blocks, columns = normalize_directions(directions).split(sizes, 1), []
        for factor, block in zip(self._factors, blocks, strict=True):
            speeds = compute_norm(block)[:, None]
            # At speed 0 the direction is arbitrary. The first basis vector is valid in any space.
            first_basis_vector = torch.arange(block.shape[1], device=block.device) == 0
            block = (block + (speeds == 0) * first_basis_vector).unflatten(
                1, factor.direction_shape
            )
            columns += [speeds, factor.space.validate_directions(block, factor.point_shape)]
        return torch.cat(columns, 1)

    def export_directions(self, vectors: Tensor, shape: Shape) -> Tensor:
        blocks = [
            speeds * factor.space.export_directions(directions, factor.point_shape).flatten(1)
            for factor, speeds, directions in self._split_directions(vectors)
        ]
        return torch.cat(blocks, 1)

    def list_singular_factors(self, shape: Shape) -> list[SingularFactor]:
        singular_factors, feature_start, vector_start = [], 0, 1  # a speed precedes each vector
        for factor in self._factors:
            feature_columns = slice(feature_start, feature_start + factor.feature_count)
            direction_columns = slice(vector_start, vector_start + factor.vector_size)
            singular_factors += [
                SingularFactor(singularity, feature_columns, direction_columns)
                for singularity, *_ in factor.space.list_singular_factors(factor.point_shape)
            ]
            feature_start, vector_start = feature_columns.stop, direction_columns.stop + 1
        return singular_factors

    def list_projection_factors(self, shape: Shape) -> tuple[ProjectionFactor, ...]:
        terms, feature_start, direction_start = [], 0, 1  # a speed precedes each vector
        for factor in self._factors:
            linear_terms = (ProjectionFactor(LINEAR, factor.dimension),)
            (term,) = factor.space.list_projection_factors(factor.point_shape) or linear_terms
            terms.append(
                term._replace(
                    feature_start=feature_start, direction_start=direction_start, has_speed=True
                )
            )
            feature_start += factor.feature_count
            direction_start += factor.vector_size + 1
        return tuple(terms)

    def project(self, features: Tensor, directions: Tensor) -> Tensor:
        coordinates = features.new_zeros(())
        blocks = zip(
            self._split_directions(directions), self._split_features(features), strict=True
        )
        for (factor, speeds, vectors), block in blocks:
            coordinates = coordinates.addcmul(speeds, factor.space.project(block, vectors))
        return coordinates

    def project_vjp(self, features: Tensor, directions: Tensor, grad_coordinates: Tensor) -> Tensor:
        blocks = zip(
            self._split_directions(directions), self._split_features(features), strict=True
        )
        gradients = [
            factor.space.project_vjp(block, vectors, grad_coordinates * speeds)
            for (factor, speeds, vectors), block in blocks
        ]
        return torch.cat(gradients, 1)

    def compute_feature_distance(self, x: Tensor, y: Tensor) -> Tensor:
        blocks = zip(self._factors, self._split_features(x), self._split_features(y), strict=True)
        distances = [factor.space.compute_feature_distance(a, b) for factor, a, b in blocks]
        return compute_norm(torch.stack(distances, -1))

    def bound_feature_distances(self, x: Tensor, y: Tensor) -> Tensor:
        blocks = zip(self._factors, self._split_features(x), self._split_features(y), strict=True)
        bounds = (factor.space.bound_feature_distances(a, b) for factor, a, b in blocks)
        first, *others = (bound.clamp_(max=1e150).square_() for bound in bounds)
        return sum(others, first).sqrt_()

    def tangent_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        blocks = components.split([factor.dimension for factor in self._factors], 1)
        vectors = [
            space.tangent_from_frame(x, block).flatten(1)
            for (space, x), block in zip(self._split_points(points), blocks, strict=True)
        ]
        return torch.cat(vectors, 1)

    def exp(self, points: Tensor, vectors: Tensor) -> Tensor:
        blocks = zip(self._split_points(points), self._split_points(vectors), strict=True)
        return torch.cat([space.exp(x, v).flatten(1) for (space, x), (_, v) in blocks], 1)

    def exp_from_frame(self, points: Tensor, components: Tensor) -> Tensor:
        blocks = components.split([factor.dimension for factor in self._factors], 1)
        pairs = zip(self._split_points(points), blocks, strict=True)
        return torch.cat([space.exp_from_frame(x, v).flatten(1) for (space, x), v in pairs], 1)

    def gradient_to_frame(self, points: Tensor, gradient: Tensor) -> Tensor:
        blocks = zip(self._split_points(points), self._split_points(gradient), strict=True)
        return torch.cat([space.gradient_to_frame(x, g) for (space, x), (_, g) in blocks], 1)

    def log_to_frame(self, base: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        blocks = zip(self._split_points(base), self._split_points(points), strict=True)
        results = [space.log_to_frame(x, y) for (space, x), (_, y) in blocks]
        components, log_determinants = zip(*results, strict=True)
        return torch.cat(components, 1), torch.stack(log_determinants).sum(0)


@cache_directions
def _sample_product_directions(
    factors: tuple[_Factor, ...], count: int, seed: int, sampling: Sampling
) -> Directions:
    """Sample uniform unit tangent vectors. A spectral SPD factor keeps its own distribution."""
    sizes = [factor.dimension for factor in factors]
    tangents, columns = sample_unit_vectors(sum(sizes), count, seed, sampling), []
    seeds = create_substream_rng(seed, RngPurpose.FACTORS).integers(2**62, size=len(factors))
    blocks = torch.from_numpy(tangents.vectors).split(sizes, 1)
    for (space, shape, *_), block, factor_seed in zip(factors, blocks, seeds.tolist(), strict=True):
        vectors = normalize_directions(block)
        if isinstance(space, SPD) and space.is_isotropic:
            vectors = space.build_directions(vectors)
        elif isinstance(space, SPD):
            spectral = space.sample_directions(shape, count, factor_seed, "random")
            vectors = torch.from_numpy(spectral.vectors)
        columns += [compute_norm(block)[:, None], vectors]
    return Directions(torch.cat(columns, 1).numpy(), tangents.frame_size, tangents.replicate_count)
