"""USW's operations on a pair whose slices have importance weights.

The backends only take plain means over slices, and angles on a circle cannot be scaled. So this
requests each slice's potentials separately, and weights them.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import log_softmax

from slicewise.backends.presorted import (
    DualObjective,
    HostPair,
    InverseRho,
    Mixture,
    OracleResult,
    SliceSolutions,
)
from slicewise.core.progress import Progress, scale_progress


class WeightedPair(HostPair):
    """The cost of slice l is multiplied by `slice_weights[l]`.

    `presort_slices` creates an unweighted pair from a range of the slices, with a given 1 / ρ.
    """

    def __init__(
        self,
        presort_slices: Callable[[slice, InverseRho], HostPair],
        slice_weights: np.ndarray,
        inverse_rho: InverseRho,
    ) -> None:
        self._pair = presort_slices(slice(None), (0.0, 0.0))
        super().__init__(len(slice_weights), *self._pair.layout.sizes)
        self.p, self._presort_slices = self._pair.p, presort_slices
        self._slice_weights, self._inverse_rho = slice_weights, inverse_rho

    def compute_max_ground_cost(self) -> float:
        return self._pair.compute_max_ground_cost() * max(float(self._slice_weights.mean()), 1)

    def compute_potentials(
        self, weights: np.ndarray, progress: Progress | None
    ) -> tuple[np.ndarray, np.ndarray]:
        total, costs = np.zeros_like(weights), np.empty(self.slice_count)
        # With both marginals fixed, the solver reads plain weights instead of their logarithms.
        for rows, bounds, potentials, _ in self._pair.solve_slices(
            weights,
            weights,
            scale_progress(progress, 0, 0),
            with_potentials=True,
            with_gradients=False,
        ):
            total += self._slice_weights[rows] @ potentials
            costs[rows] = self._slice_weights[rows] * bounds[:, 1]
        return total / self.slice_count, costs

    def create_mixture(self, objective: DualObjective, weights: np.ndarray) -> Mixture:
        return _WeightedMixture(self, self._pair.create_mixture(objective, weights), objective)

    def iterate_sweeps(
        self, log_weights: np.ndarray, rng: np.random.Generator, progress: Progress | None
    ) -> Iterator[np.ndarray]:
        """For one slice, the others act as a change of the weights, and its own weight scales ρ."""
        layout, (x_inverse, y_inverse) = self.layout, self._inverse_rho
        fractions = (self._slice_weights / self.slice_count).tolist()
        pairs = [
            self._presort_slices(
                slice(index, index + 1), (x_inverse * fraction, y_inverse * fraction)
            )
            for index, fraction in enumerate(fractions)
        ]
        inverse_rho = layout.join(*map(np.full, layout.sizes, self._inverse_rho))
        potentials, terms = np.zeros(layout.length), np.zeros((len(pairs), layout.length))
        while True:
            for index in rng.permutation(len(pairs)):
                potentials -= terms[index]
                tilted = layout.split(log_weights - inverse_rho * potentials)
                logs = log_softmax(tilted[0]), log_softmax(tilted[1])
                [solution] = pairs[index].solve_slices(
                    layout.join(*map(np.exp, logs)),
                    layout.join(*logs),
                    scale_progress(progress, 0, 0),
                    with_potentials=True,
                    with_gradients=False,
                )
                pairs[index].release_workspaces()
                terms[index] = fractions[index] * solution.potentials[0]
                potentials += terms[index]
            yield potentials

    def release_workspaces(self) -> None:
        self._pair.release_workspaces()

    def compute_plans(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._pair.compute_plans(weights)

    def solve_slices(self, *_: object, **__: object) -> Iterator[SliceSolutions]:
        raise NotImplementedError("SUOT weights the solutions of an unweighted pair")


class _WeightedMixture(Mixture):
    """Optimizes the backend's `mixture` over the vertices of a weighted pair."""

    def __init__(self, pair: WeightedPair, mixture: Mixture, objective: DualObjective) -> None:
        self._pair, self._mixture, self._objective = pair, mixture, objective
        self.potentials, self.value = mixture.potentials, mixture.value

    def add_atom(self, atom: np.ndarray) -> None:
        self._mixture.add_atom(atom)
        self.potentials, self.value = self._mixture.potentials, self._mixture.value

    def add_vertex(self, potentials: np.ndarray | None, progress: Progress | None) -> OracleResult:
        potentials = (self.potentials if potentials is None else potentials).copy()
        value, marginals = self._objective.evaluate_potentials(potentials)
        vertex, costs = self._pair.compute_potentials(marginals, progress)
        self.add_atom(vertex)
        penalty = max(value - marginals @ potentials, 0)
        return OracleResult(potentials, marginals, penalty, costs, vertex)
