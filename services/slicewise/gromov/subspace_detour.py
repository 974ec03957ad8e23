"""Subspace detours: match the projections of two clouds, and lift that coupling (§10.3)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy

from slicewise.core.errors import InputError
from slicewise.core.progress import Progress, scale_progress
from slicewise.gromov.conditional_gradient import match_clouds
from slicewise.gromov.couplings import Coupling, WeightedCloud, compute_distortion
from slicewise.gromov.inner_product_1d import solve_inner_product_1d
from slicewise.validation.arrays import Array, as_finite_tensor

CouplingKind = Literal["monge_knothe", "monge_independent"]

_MERGE_TOLERANCE = 2.0**-32  # relative to the cloud's extent: projections this close are equal


def compute_principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances in decreasing order, and their axes as rows with a canonical sign."""
    variances, columns = np.linalg.eigh(covariance)
    axes = columns.T[::-1]
    return variances[::-1], axes * np.sign(axes[range(len(axes)), np.abs(axes).argmax(1), None])


def build_basis(
    subspace: Array | None, covariance: np.ndarray, principal_dimension: int, shape_name: str
) -> np.ndarray:
    """Return orthonormal rows that span `subspace`, or else the leading principal axes."""
    dimension, field = len(covariance), f"{shape_name}_subspace"
    if subspace is None:
        if principal_dimension > dimension:
            message = f"is {principal_dimension}, but {shape_name} has dimension {dimension}"
            raise InputError("subspace_dimension", message)
        return compute_principal_axes(covariance)[1][:principal_dimension]
    rows = np.atleast_2d(as_finite_tensor(subspace, field).numpy())
    if rows.ndim != 2 or rows.shape[1] != dimension:
        raise InputError(field, f"has shape {rows.shape}; expected (k, {dimension})")
    if np.linalg.matrix_rank(rows := rows / (np.abs(rows).max() or 1)) < len(rows):
        raise InputError(field, "has linearly dependent rows; remove the redundant ones")
    return np.asarray(np.linalg.qr(rows.T).Q.T)


@dataclass(frozen=True)
class Disintegration:
    """A cloud as its projection onto a subspace, and the fiber of points over each projection."""

    cloud: WeightedCloud  # centered
    basis: np.ndarray
    projection: WeightedCloud
    order: np.ndarray  # the indices of the points, fiber by fiber
    fiber_starts: np.ndarray  # offsets into `order`

    @property
    def complement_dimension(self) -> int:
        return int(self.cloud.points.shape[1] - len(self.basis))

    @cached_property
    def fiber_sizes(self) -> np.ndarray:
        return np.diff(self.fiber_starts)

    @cached_property
    def conditional_weights(self) -> np.ndarray:
        """Each point's fraction of the mass of its fiber, in `order`."""
        fiber_weights = self.projection.weights.repeat(self.fiber_sizes)
        return np.asarray(self.cloud.weights[self.order] / fiber_weights)

    @cached_property
    def _complement_basis(self) -> np.ndarray:
        return np.asarray(scipy.linalg.null_space(self.basis))

    def get_fiber(self, index: int) -> tuple[np.ndarray, WeightedCloud]:
        """Return a fiber's point indices, and its measure on the orthogonal complement."""
        span = slice(*self.fiber_starts[index : index + 2])
        rows = self.order[span]
        points = self.cloud.points[rows] @ self._complement_basis
        return rows, WeightedCloud(points, self.conditional_weights[span])


def disintegrate_cloud(
    cloud: WeightedCloud, subspace: Array | None, principal_dimension: int, shape_name: str
) -> Disintegration:
    points, weights = centered = cloud.subtract_mean()
    basis = build_basis(subspace, (points.T * weights) @ points, principal_dimension, shape_name)
    projected, tolerance = points @ basis.T, _MERGE_TOLERANCE * np.abs(points).max() or 1
    if len(basis) == 1:
        order = np.argsort(projected[:, 0], kind="stable")
    else:
        order = np.lexsort(np.round(projected / tolerance).T)
    is_boundary = np.abs(np.diff(projected[order], axis=0)).max(1) > tolerance
    starts = np.concatenate([[0], 1 + np.flatnonzero(is_boundary), [len(order)]])
    fiber_weights = np.add.reduceat(weights[order], starts[:-1])
    projection = WeightedCloud(projected[order[starts[:-1]]], fiber_weights)
    return Disintegration(centered, basis, projection, order, starts)


def _find_couplings(
    x: WeightedCloud, y: WeightedCloud, progress: Progress | None
) -> list[Coupling]:
    """Return the best coupling, or two that tie. One dimension uses centered inner products."""
    if x.points.shape[1] == y.points.shape[1] == 1:
        (u, a), (v, b) = x.subtract_mean(), y.subtract_mean()
        return [plan.coupling for plan in solve_inner_product_1d(u[:, 0], a, v[:, 0], b)]
    return [match_clouds(x, y, progress)[0]]


def _lift_coupling(
    x: Disintegration,
    y: Disintegration,
    plan: Coupling,
    kind: CouplingKind,
    progress: Progress | None,
) -> Coupling:
    """Extend a coupling of the projections to the points, one pair of fibers at a time."""
    n, m = x.fiber_sizes[plan.rows], y.fiber_sizes[plan.columns]
    has_complement = min(x.complement_dimension, y.complement_dimension) > 0
    needs_solver = (n > 1) & (m > 1) & (kind == "monge_knothe" and has_complement)
    # All other pairs of fibers get the product coupling.
    counts = n * m * ~needs_solver
    entries = np.arange(len(counts)).repeat(counts)
    i, j = np.divmod(np.arange(len(entries)) - (counts.cumsum() - counts)[entries], m[entries])
    i, j = i + x.fiber_starts[plan.rows[entries]], j + y.fiber_starts[plan.columns[entries]]
    mass = plan.mass[entries] * x.conditional_weights[i] * y.conditional_weights[j]
    blocks = [(x.order[i], y.order[j], mass)]
    for index in np.flatnonzero(needs_solver):
        if report := scale_progress(progress, index / len(needs_solver), 0):
            report(0)
        rows, x_fiber = x.get_fiber(plan.rows[index])
        columns, y_fiber = y.get_fiber(plan.columns[index])
        inner = _find_couplings(x_fiber, y_fiber, report)[0]
        blocks.append((rows[inner.rows], columns[inner.columns], plan.mass[index] * inner.mass))
    return Coupling(*map(np.concatenate, zip(*blocks, strict=True)))


def solve_subspace_detour(
    x: Disintegration, y: Disintegration, kind: CouplingKind, progress: Progress | None
) -> tuple[Coupling, float]:
    """Return the lifted coupling and its distortion, which also breaks a tie on the subspaces."""
    plans = _find_couplings(x.projection, y.projection, scale_progress(progress, 0, 0.5))
    report = scale_progress(progress, 0.5, 0.5)
    couplings = (_lift_coupling(x, y, plan, kind, report) for plan in plans)
    candidates = ((plan, compute_distortion(x.cloud, y.cloud, plan)) for plan in couplings)
    return min(candidates, key=lambda candidate: candidate[1])
