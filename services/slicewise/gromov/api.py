"""`match`: its result, its entry point, and the choice of a solver."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.core.progress import Progress, scale_progress
from slicewise.distributions.families import Gaussian, as_cloud_or_distribution
from slicewise.distributions.gaussian_parameters import GaussianParameters
from slicewise.gromov.conditional_gradient import match_clouds, solve_gromov_wasserstein
from slicewise.gromov.couplings import Coupling, WeightedCloud
from slicewise.gromov.gaussians import (
    compute_detour_map,
    compute_gaussian_distortion,
    compute_principal_axis_map,
)
from slicewise.gromov.hadamard import solve_hadamard
from slicewise.gromov.inner_product_1d import solve_inner_product_1d
from slicewise.gromov.meshes import Mesh, ValidatedMesh, register_meshes
from slicewise.gromov.problem import MatchMethod, MatchOptions, MatchProblem, ShapeInput
from slicewise.gromov.subspace_detour import CouplingKind, build_basis, solve_subspace_detour
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import align_pair


@dataclass(frozen=True)
class MatchResult:
    """The result of `match`: a sparse coupling with K entries, or a coupling of two Gaussians.

    The fields that do not apply are None.

    Attributes:
        cost: The method's objective at the coupling.
        rows: Indices of points of x, shape (K,).
        columns: The index of the point of y that each is matched with, shape (K,).
        mass: The mass from point `rows[k]` to point `columns[k]`, shape (K,). It sums to 1.
        cross_covariance: Between Gaussians, Cov(x, y) under the coupling, shape (p, q).
        matrix: Between Gaussians, if the coupling is the map x ↦ matrix @ x + offset, its linear
            part, shape (q, p).
        offset: The translation of that map, shape (q,).

    Examples:
        >>> result = sw.match([1.0, 2.0], [-2.0, -1.0], method="inner_gw_1d")
        >>> result.rows.tolist(), result.columns.tolist(), result.mass.tolist()
        ([0, 1], [1, 0], [0.5, 0.5])
    """

    cost: float
    rows: Tensor | None = None
    columns: Tensor | None = None
    mass: Tensor | None = None
    cross_covariance: Tensor | None = None
    matrix: Tensor | None = None
    offset: Tensor | None = None


def solve_match(problem: MatchProblem, progress: Progress | None) -> MatchResult:
    if isinstance(problem.x, GaussianParameters) and isinstance(problem.y, GaussianParameters):
        return _match_gaussians(problem.x, problem.y, problem.options)
    (rows, columns, mass), cost = _compute_coupling(problem, progress)
    indices = problem.original_indices
    rows = indices["x"][rows] if "x" in indices else rows
    columns = indices["y"][columns] if "y" in indices else columns
    arrays = map(np.ascontiguousarray, (rows, columns, mass))
    return MatchResult(cost, *map(torch.from_numpy, arrays))


def _compute_coupling(problem: MatchProblem, progress: Progress | None) -> tuple[Coupling, float]:
    x, y, options = problem.x, problem.y, problem.options
    if isinstance(x, ValidatedMesh) and isinstance(y, ValidatedMesh):
        if options.method == "subspace_detour":
            return register_meshes(x, y)
        x_costs = x.compute_geodesic_distances(scale_progress(progress, 0, 0))
        y_costs = y.compute_geodesic_distances(scale_progress(progress, 0, 0))
        return solve_gromov_wasserstein(x_costs, x.weights, y_costs, y.weights, progress)
    assert isinstance(x, WeightedCloud)
    assert isinstance(y, WeightedCloud)
    if problem.disintegrations:
        return solve_subspace_detour(*problem.disintegrations, options.coupling_kind, progress)
    if options.method == "gromov_wasserstein":
        return match_clouds(x, y, progress)
    if x.points.shape[1] > 1:
        return solve_hadamard(x, y, options.degeneracy or 1, progress)
    plan = solve_inner_product_1d(x.points[:, 0], x.weights, y.points[:, 0], y.weights)[0]
    return plan.coupling, plan.compute_cost()


def _match_gaussians(
    x: GaussianParameters, y: GaussianParameters, options: MatchOptions
) -> MatchResult:
    maps_x_to_y = len(x.mean) >= len(y.mean)  # a map starts from the higher dimension
    source, target = (x.covariance, y.covariance) if maps_x_to_y else (y.covariance, x.covariance)
    if options.method == "gromov_wasserstein":
        matrix, is_map = compute_principal_axis_map(source, target), maps_x_to_y
    else:
        x_basis = build_basis(options.x_subspace, x.covariance, options.principal_dimension, "x")
        y_basis = build_basis(options.y_subspace, y.covariance, options.principal_dimension, "y")
        if len(x_basis) != len(y_basis):
            expected = f"between Gaussians it must equal that of x_subspace, {len(x_basis)}"
            raise InputError("y_subspace", f"has dimension {len(y_basis)}; {expected}")
        bases = (x_basis, y_basis) if maps_x_to_y else (y_basis, x_basis)
        matrix = compute_detour_map(source, target, *bases, options.coupling_kind)
        is_deterministic = options.coupling_kind == "monge_knothe" or len(y_basis) == len(y.mean)
        is_map = maps_x_to_y and is_deterministic
    cross_covariance = source @ matrix.T if maps_x_to_y else matrix @ source
    return MatchResult(
        cost=compute_gaussian_distortion(x.covariance, y.covariance, cross_covariance),
        cross_covariance=torch.from_numpy(cross_covariance),
        matrix=torch.from_numpy(matrix) if is_map else None,
        offset=torch.from_numpy(y.mean - matrix @ x.mean) if is_map else None,
    )


def _as_shape(shape: Array | Gaussian | Mesh, weights: Array | None, field: str) -> ShapeInput:
    if not isinstance(shape, Mesh):
        return as_cloud_or_distribution(shape, weights, field)
    if weights is not None:
        raise InputError(f"{field}_weights", "must be None for a mesh, whose weights are uniform")
    return shape


def match(
    x: Array | Gaussian | Mesh,
    y: Array | Gaussian | Mesh,
    *,
    x_weights: Array | None = None,
    y_weights: Array | None = None,
    method: MatchMethod = "subspace_detour",
    coupling: CouplingKind | None = None,
    subspace_dimension: int | None = None,
    x_subspace: Array | None = None,
    y_subspace: Array | None = None,
    degeneracy: float | None = None,
    progress: Progress | None = None,
) -> MatchResult:
    """Compute a coupling between two shapes that may lie in different spaces.

    The Gromov-Wasserstein cost of a coupling γ compares the distances within each shape:

        ∬ (‖x - x′‖² - ‖y - y′‖²)² dγ(x, y) dγ(x′, y′).

    The methods "inner_gw_1d" and "hadamard" instead use the integrand Σₖ tᵏ (xₖx′ₖ - yₖy′ₖ)², where
    t is `degeneracy`. For meshes, the integrand compares the products of the Fiedler vectors in a
    subspace detour, and the shortest paths along edges in "gromov_wasserstein".
    Reference: Bonet (2023), chapter 10.

    Args:
        x: A point cloud of shape (n, p), a `Gaussian` or a `Mesh`.
        y: A shape of the same kind. A point cloud has shape (m, q).
        x_weights: The weights of a point cloud x, shape (n,). Uniform by default.
        y_weights: The weights of a point cloud y, shape (m,). Uniform by default.
        method: "subspace_detour" matches the projections onto two subspaces, and lifts that
            coupling. A mesh's projection is its Fiedler vector. "inner_gw_1d" is exact for
            one-dimensional clouds. "hadamard" finds a local minimum for clouds with p = q.
            "gromov_wasserstein" finds a local minimum of the full problem, for small inputs.
        coupling: How a subspace detour couples the points that share two matched projections.
            "monge_knothe", the default, matches them on the orthogonal complement.
            "monge_independent" uses the product coupling.
        subspace_dimension: The number of principal axes that span each subspace. The default
            is 1, or the dimension of the other subspace if that is provided.
        x_subspace: Rows that span the subspace of x, shape (k, p), instead of principal axes.
        y_subspace: Rows that span the subspace of y, shape (k, q), instead of principal axes.
        degeneracy: For "hadamard", the ratio t in (0, 1] between the weights of consecutive
            coordinates. The default is 1.
        progress: Called with the completed fraction of the work.

    Returns:
        The coupling and its cost, on the CPU and without gradients.

    Raises:
        InputError: If x and y are of different kinds, if an option does not apply to the method,
            if the method does not support their dimensions, or if a mesh is disconnected or has
            no unique Fiedler vector.

    Examples:
        Match a plane cloud with a reversed and rotated copy in three dimensions.

        >>> x = [[0.0, 0.0], [1.0, 0.0], [4.0, 1.0]]
        >>> y = [[7.0, 1.0, 4.0], [7.0, 0.0, 1.0], [7.0, 0.0, 0.0]]
        >>> result = sw.match(x, y)
        >>> result.cost, sorted(zip(result.rows.tolist(), result.columns.tolist()))
        (0.0, [(0, 2), (1, 1), (2, 0)])
    """
    options = MatchOptions(
        method=method,
        coupling=coupling,
        subspace_dimension=subspace_dimension,
        x_subspace=x_subspace,
        y_subspace=y_subspace,
        degeneracy=degeneracy,
    )
    x, y = align_pair(x, y)
    problem = MatchProblem(_as_shape(x, x_weights, "x"), _as_shape(y, y_weights, "y"), options)
    return solve_match(problem, progress)
