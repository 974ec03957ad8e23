"""Measures as distinct points with integer masses, and couplings that follow a spatial order.

Integer masses keep every marginal exact, however often a solver moves them.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.host import sparse_simplex
from slicewise.core.rng import RngPurpose, create_substream_rng

_MAX_TOTAL_MASS = 1 << 61


class Coupling(NamedTuple):
    """Entry k moves `masses[k]` from `rows[k]` to `columns[k]`."""

    rows: np.ndarray
    columns: np.ndarray
    masses: np.ndarray


class DualSolution(NamedTuple):
    """A feasible plan, and prices that bound the cost of any other."""

    coupling: Coupling
    prices: np.ndarray
    row_minima: np.ndarray  # lower bounds on each row's smallest cost plus price


class Support(NamedTuple):
    """Distinct points with positive masses. They are shuffled, so each tile is a random sample."""

    points: Tensor
    masses: np.ndarray
    order: np.ndarray  # a permutation in which consecutive points are close


class Grouping(NamedTuple):
    """The points of the input with positive mass, sorted by their index in the `Support`."""

    indices: np.ndarray
    masses: np.ndarray


def _quantize_weights(weights: np.ndarray, total_mass: int) -> np.ndarray:
    if weights.min() == weights.max():
        return np.full(len(weights), total_mass // len(weights))
    masses: np.ndarray = np.rint(weights * total_mass).astype(np.int64)
    masses[masses.argmax()] += total_mass - masses.sum()
    return masses


def couple_in_order(row_masses: np.ndarray, column_masses: np.ndarray) -> Coupling:
    """Apply the north-west corner rule to positive masses with equal sums."""
    row_ends, column_ends = row_masses.cumsum(), column_masses.cumsum()
    ends = np.sort(np.concatenate([row_ends, column_ends]), kind="stable")
    masses = np.diff(ends, prepend=0)
    ends = ends[masses > 0]
    return Coupling(row_ends.searchsorted(ends), column_ends.searchsorted(ends), masses[masses > 0])


def couple_remainders(
    x: Support, y: Support, x_masses: np.ndarray, y_masses: np.ndarray
) -> Coupling:
    """Couple a part of the mass of each support, in their spatial orders."""
    rows, columns = x.order[x_masses[x.order] > 0], y.order[y_masses[y.order] > 0]
    coupling = couple_in_order(x_masses[rows], y_masses[columns])
    return Coupling(rows[coupling.rows], columns[coupling.columns], coupling.masses)


def couple_greedily(x: Support, y: Support, rows: np.ndarray, columns: np.ndarray) -> Coupling:
    """Fill the edges in turn, and couple the remaining mass in order. The plan has no cycle."""
    x_masses, y_masses, masses = x.masses.copy(), y.masses.copy(), np.empty(len(rows), np.int64)
    rows, columns = (np.ascontiguousarray(indices, np.int64) for indices in (rows, columns))
    sparse_simplex.fill_greedily(rows, columns, x_masses, y_masses, masses)
    return join_couplings(
        Coupling(rows, columns, masses), couple_remainders(x, y, x_masses, y_masses)
    )


def join_couplings(first: Coupling, second: Coupling) -> Coupling:
    """Return the entries of both that have mass."""
    rows, columns, masses = map(np.concatenate, zip(first, second, strict=True))
    return Coupling(rows[masses > 0], columns[masses > 0], masses[masses > 0])


def _choose_split_axes(x: np.ndarray, y: np.ndarray) -> list[int]:
    """Return the axis of each level of a k-d tree, for shuffled points."""
    samples = x[:256], y[:256]
    # The square root limits the effect of outliers.
    roots = [np.sqrt(np.abs(sample - np.median(sample, 0))).mean(0) for sample in samples]
    spreads, axes = np.square(roots).sum(0), []
    for _ in range(max(len(x), len(y)).bit_length()):
        axes.append(int(spreads.argmax()))
        spreads[axes[-1]] /= 2
    return axes


def _order_spatially(points: np.ndarray, masses: np.ndarray, axes: list[int]) -> np.ndarray:
    """Return the leaves of a k-d tree in which every split halves the mass."""
    n, fractions = len(points), masses / masses.sum()
    orders = {axis: points[:, axis].argsort(kind="stable") for axis in set(axes)}
    ranks = {axis: order.argsort() for axis, order in orders.items()}
    cells, order = np.zeros(n, np.int64), np.arange(n)
    for depth, axis in enumerate(axes):
        order = orders[axis][np.sort(cells * n + ranks[axis]) % n]
        cells[order] = (fractions[order].cumsum() - fractions[order] / 2) * 2 ** (depth + 1)
    return order


def _merge_points(
    points: np.ndarray, masses: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Grouping]:
    """Merge equal points, which would all have the same candidates, and drop those without mass."""
    indices = np.flatnonzero(masses)
    rows = np.ascontiguousarray(points[indices] + 0.0)  # turns -0.0 into 0.0
    _, first, groups = np.unique(rows.view(f"V{rows.strides[0]}")[:, 0], True, True)
    shuffle = rng.permutation(len(first))
    rows, groups = rows[first[shuffle]], shuffle.argsort()[groups]
    group_masses = np.zeros(len(rows), np.int64)
    np.add.at(group_masses, groups, masses[indices])
    indices = indices[groups.argsort(kind="stable")]
    return rows, group_masses, Grouping(indices, masses[indices])


def create_supports(
    points: list[np.ndarray], weights: list[np.ndarray]
) -> tuple[list[Support], list[Grouping]]:
    """Convert two measures. The supports do not depend on the order of their points."""
    pair_count = len(points[0]) * len(points[1])
    total_mass = _MAX_TOTAL_MASS // pair_count * pair_count  # so uniform weights need no rounding
    rng = create_substream_rng(0, RngPurpose.POINT_ORDER)
    sides = [
        _merge_points(side_points, _quantize_weights(side_weights, total_mass), rng)
        for side_points, side_weights in zip(points, weights, strict=True)
    ]
    axes = _choose_split_axes(sides[0][0], sides[1][0])  # shared, so that their cells correspond
    supports = [
        Support(torch.from_numpy(rows), masses, _order_spatially(rows, masses, axes))
        for rows, masses, _ in sides
    ]
    return supports, [grouping for *_, grouping in sides]


def expand_coupling(coupling: Coupling, x_grouping: Grouping, y_grouping: Grouping) -> Coupling:
    """Divide the entries between two supports among the points that they merged."""
    for grouping in (x_grouping, y_grouping):
        order = coupling.rows.argsort(kind="stable")
        members, entries, masses = couple_in_order(grouping.masses, coupling.masses[order])
        coupling = Coupling(coupling.columns[order[entries]], grouping.indices[members], masses)
    return coupling


def resample_support(support: Support, count: int) -> Support:
    """Return up to `count` points at equal steps of mass along the order: a stratified sample."""
    ends = support.masses[support.order].cumsum()
    positions = ((np.arange(count) + 0.5) * (ends[-1] / count)).astype(np.int64)
    sample = support.order[ends.searchsorted(positions)]
    indices, first, counts = np.unique(sample, return_index=True, return_counts=True)
    return Support(support.points[torch.from_numpy(indices)], counts, first.argsort())
