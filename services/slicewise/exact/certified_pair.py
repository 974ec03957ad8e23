"""Converts two measures to the certified solver's supports, and its state back to a plan."""

import math
from dataclasses import replace

import numpy as np
import torch

from slicewise.backends.interface import NEGLIGIBLE_MASS
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.exact.certified import CertifiedSolver, CertifiedState, estimate_solver_seconds
from slicewise.exact.ground_cost import GroundCost
from slicewise.exact.solver import OptimalPlan
from slicewise.exact.supports import (
    Coupling,
    Support,
    create_supports,
    expand_coupling,
)
from slicewise.exact.work import PairSeconds, WorkMeter
from slicewise.spaces import Space

#: The work limit is this multiple of the typical time, within the following bounds in seconds.
_WORK_LIMIT_FACTOR, _MIN_WORK_SECONDS, MAX_WORK_SECONDS = 50, 60, 900
#: Subtracting a shift from coordinates up to this many times larger costs under 1e-10 of it.
_MAX_COORDINATE_RATIO, _TRANSLATION_ERROR = 1e5, 1e-10


class CertifiedPair:
    """The points of `x` and `y` are features."""

    def __init__(
        self,
        x: Measures,
        y: Measures,
        space: Space,
        p: float,
        tolerance: float,
        pair_seconds: PairSeconds,
    ) -> None:
        self.measures = x, y
        points = [measure.points.detach().double().numpy(force=True) for measure in (x, y)]
        weights = [measure.get_weights().numpy(force=True) for measure in (x, y)]
        supports, groupings = create_supports(points, weights)
        self._shift = np.zeros(points[0].shape[1])
        if p == 2 and space.has_euclidean_distance:
            self._shift = _find_shift(*supports)
            supports[1].points.numpy()[:] += self._shift
        self._points = points
        # A column can hold any number of rows, whereas a row needs a candidate for each column.
        concentrations = [np.square(support.masses * 1.0).sum() for support in supports]
        self._is_transposed = concentrations[0] > concentrations[1] * (1 + 1e-9)
        (rows, columns), self._groupings = self._order_sides(supports), self._order_sides(groupings)
        sizes = len(rows.masses), len(columns.masses)
        seconds = (
            _WORK_LIMIT_FACTOR * estimate_solver_seconds(*sizes, pair_seconds, tolerance, True)[0]
        )
        self._meter = WorkMeter(min(max(seconds, _MIN_WORK_SECONDS), MAX_WORK_SECONDS))
        cost = GroundCost(
            rows.points, columns.points, space, p, x.points.device, pair_seconds, self._meter
        )
        self._solver = CertifiedSolver(rows, columns, cost, tolerance, math.hypot(*self._shift))

    def _order_sides[Side](self, sides: list[Side]) -> list[Side]:
        """Map (x, y) to (rows, columns), or back."""
        return sides[::-1] if self._is_transposed else sides

    def compute_state(
        self, state: CertifiedState | None, progress: Progress | None
    ) -> CertifiedState:
        """Return the state after the next step, or the first state if `state` is None."""
        fraction = self.get_fraction(state) if state else 0
        self._bind_progress(progress, fraction)
        return self._solver.compute_state(state)

    def _bind_progress(self, progress: Progress | None, fraction: float) -> None:
        self._meter.check_cancellation = lambda: progress(fraction) if progress else None

    def is_finished(self, state: CertifiedState) -> bool:
        return self._solver.is_finished(state)

    def solve_to_tolerance(self, progress: Progress | None) -> CertifiedState:
        state = self.compute_state(None, progress)
        while not self.is_finished(state):
            state = self.compute_state(state, progress)
        if progress:
            progress(1)
        return state

    def get_lower_distance(self, state: CertifiedState) -> float:
        """Return the p-th root of the lower bound, in the unit of `slicewise.distance`."""
        offset, unit = self._solver.offset_distance, self._solver.cost.space.length_unit
        margin = _TRANSLATION_ERROR if offset else 0
        return math.hypot(state.lower_distance, offset) * (1 - margin) * unit

    def get_gap(self, state: CertifiedState) -> float:
        offset, p = self._solver.offset_distance, self._solver.cost.p
        distance = math.hypot(state.distance, offset)
        return distance and 1 - float((math.hypot(state.lower_distance, offset) / distance) ** p)

    def get_fraction(self, state: CertifiedState) -> float:
        """Estimate the completed fraction of the work. Each phase divides the gap by a few."""
        tolerance = self._solver.tolerance
        return 0.95 * math.log(max(self.get_gap(state), tolerance)) / math.log(tolerance)

    def build_coupling(self, state: CertifiedState) -> Coupling:
        """Return the plan between the points of x and y, with masses that sum to 1."""
        *indices, masses = expand_coupling(
            Coupling(state.rows, state.columns, state.masses), *self._groupings
        )
        rows, columns = self._order_sides(indices)
        fractions = masses / masses.sum()
        has_mass = fractions > NEGLIGIBLE_MASS
        return Coupling(rows[has_mass], columns[has_mass], fractions[has_mass])

    def build_plan(self, state: CertifiedState, progress: Progress | None) -> OptimalPlan:
        """The potentials take two more scans, so they are computed only for a weight's gradient."""
        potentials, scale = None, state.scale or self._solver.offset_distance
        if scale and any(measure.get_weights().requires_grad for measure in self.measures):
            self._bind_progress(progress, 1)
            potentials = self._compute_potentials(state, scale)
        return OptimalPlan(*self.build_coupling(state), potentials, scale)

    def _compute_potentials(
        self, state: CertifiedState, scale: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Extend the prices to all points, including those without weight, by c-transforms."""
        cost = self._solver.cost.get_rescaled(scale)
        sides = [self._points[0], self._points[1] + self._shift]
        row_points, column_points = map(torch.from_numpy, self._order_sides(sides))
        accuracy = self._solver.tolerance / 100
        row_values = replace(cost, x=row_points).compute_c_transform(state.prices, accuracy)
        reverse_cost = replace(cost, x=column_points, y=row_points)
        column_values = reverse_cost.compute_c_transform(-row_values, accuracy)
        x_values, y_values = self._order_sides([row_values, column_values])
        # |x - y|² = |x - (y + s)|² + 2⟨x, s⟩ - 2⟨y + s, s⟩ + |s|², and constants have no effect.
        origin, shift = self._points[0][0], 2 * self._shift / scale
        x_terms, y_terms = ((points - origin) / scale @ shift for points in sides)
        return x_values + x_terms, y_values - y_terms


def _find_shift(x: Support, y: Support) -> np.ndarray:
    """Return the translation of y that aligns the means, or 0 if rounding would make it unsafe.

    At p = 2 it lowers the cost of every plan by its squared norm.
    """
    sides = [(support.masses / support.masses.sum(), support.points.numpy()) for support in (x, y)]
    shift: np.ndarray = np.einsum("n,nd->d", *sides[0]) - np.einsum("n,nd->d", *sides[1])
    magnitude = max(float(np.abs(points).max()) for _, points in sides) * math.sqrt(len(shift))
    is_safe = magnitude < min(_MAX_COORDINATE_RATIO * math.hypot(*shift), 1e300)
    return shift if is_safe else np.zeros_like(shift)
