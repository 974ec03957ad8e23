"""The interfaces for pairs of measures that are sorted once, and then only reweighted.

The unbalanced solvers, fixed-support barycenters and sliced plans use them. `Backend.presort_pairs`
and `Backend.create_dual_objective` create the implementations.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from slicewise.backends.cpu.simd import LANES
from slicewise.core.progress import Progress

#: A NumPy array on the host, or a float64 tensor on a GPU.
type Vector = Any
#: 1 / ρ for x's and for y's marginal. It is 0 for a marginal that is fixed.
type InverseRho = tuple[float, float]
#: Creates the pair of x's measure i and y's measure j.
type PairFactory = Callable[[int, int], PresortedPair]


class PairLayout:
    """The layout of a vector over two measures' points. Every backend uses the same padding."""

    def __init__(self, n: int, m: int) -> None:
        self.sizes = n, m
        self.y_start = n + -n % LANES
        self.length = self.y_start + m + -m % LANES

    def join(self, x_entries: Vector, y_entries: Vector) -> Vector:
        """Return a new float64 vector with these entries along its last axis, and zero padding."""
        n, m = self.sizes
        shape = *x_entries.shape[:-1], self.length
        vector = x_entries.new_zeros(shape) if isinstance(x_entries, Tensor) else np.zeros(shape)
        vector[..., :n], vector[..., self.y_start : self.y_start + m] = x_entries, y_entries
        return vector

    def split(self, vector: Vector) -> tuple[Vector, Vector]:
        """Return views of x's and y's entries along the last axis."""
        n, m = self.sizes
        return vector[..., :n], vector[..., self.y_start : self.y_start + m]


class SliceOptions(NamedTuple):
    """How the slices of a presorted pair are solved."""

    inverse_rho: InverseRho = (0.0, 0.0)
    accuracy: float = 1e-15  # the relative duality gap at which one slice counts as solved
    thread_count: int | None = None  # on the host; None uses all of torch's threads


class DualObjective(ABC):
    """The dual of the KL penalties: the sum over both measures of -ρ log Σ a exp(-f / ρ)."""

    def __init__(self, layout: PairLayout, log_weights: Vector, inverse_rho: InverseRho) -> None:
        self.layout, self.log_weights, self.inverse_rho = layout, log_weights, inverse_rho

    @abstractmethod
    def evaluate_potentials(self, potentials: Vector) -> tuple[Any, Vector]:
        """Return the dual value, a 0-d tensor on a GPU, and the marginals ∝ a exp(-f / ρ)."""


class OracleResult(NamedTuple):
    """Balanced transport between the marginals of some potentials, which gives an upper bound."""

    potentials: Vector
    marginals: Vector
    penalty: float  # of the marginals
    costs: np.ndarray  # of each slice
    vertex: Vector  # the balanced potentials; valid only until the next atom is added


class Mixture(ABC):
    """USW's dual variable: the best convex combination of a few feasible potentials, its atoms.

    Its first atom is 0.
    """

    potentials: Vector
    value: float  # of the dual objective, and so a lower bound

    def __init__(self, atoms: Vector) -> None:
        self._atoms, self._atom_weights, self._atom_count = atoms, np.eye(1, len(atoms))[0], 1

    @abstractmethod
    def add_atom(self, atom: np.ndarray) -> None:
        """Add feasible potentials from the host, and optimize the atoms' weights."""

    @abstractmethod
    def add_vertex(self, potentials: Vector | None, progress: Progress | None) -> OracleResult:
        """Call the oracle at `potentials`, by default the mixture, and add its vertex."""

    def _allocate_atom(self) -> int:
        """Return the index of a new atom of weight 0. If none is free, merge the two smallest."""
        atoms, weights, index = self._atoms, self._atom_weights, self._atom_count
        if index == len(weights):
            merged, freed = sorted(weights.argsort()[:2].tolist())
            total, index = weights[merged] + weights[freed], index - 1
            fraction = weights[freed] / total if total else 0
            atoms[merged] += (atoms[freed] - atoms[merged]) * fraction
            weights[merged] = total
            atoms[freed], weights[freed] = atoms[index], weights[index]
        weights[index], self._atom_count = 0, index + 1
        return index


class SliceSolutions(NamedTuple):
    """Exact solutions of consecutive slices. An array that was not requested has no columns."""

    rows: slice
    bounds: np.ndarray  # (slices, 2): the dual and the primal value
    potentials: np.ndarray  # (slices, layout.length)
    grad_coordinates: np.ndarray  # (slices, layout.length)


class FrankWolfeSolver(Protocol):
    """Frank-Wolfe on every slice of a pair separately, all at once."""

    def tighten_bounds(
        self, max_iterations: int, tolerance: float, max_gaps: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """Continue until each slice has upper - lower <= its max_gap + tolerance * upper.

        Return the (slices, 2) bounds, and the largest iteration count so far.
        """

    def get_potentials(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the potentials of the lower bounds, and x's and y's terms of those bounds."""

    def compute_coordinate_gradients(self) -> Tensor:
        """Return the gradients of the upper bounds, with the marginals held fixed."""


class PresortedPair(ABC):
    """The sorted slices of two measures. It is a `HostPair` or an `AcceleratorPair`."""

    def __init__(self, slice_count: int, n: int, m: int) -> None:
        self.slice_count, self.point_count, self.layout = slice_count, n + m, PairLayout(n, m)

    @property
    @abstractmethod
    def on_host(self) -> "HostPair":
        """This pair, or its copy on the host."""

    @abstractmethod
    def compute_max_ground_cost(self) -> float:
        """Return an upper bound on the cost between two points, or infinity if it overflows."""

    @abstractmethod
    def compute_potentials(
        self, weights: Vector, progress: Progress | None
    ) -> tuple[Vector, Vector]:
        """Solve balanced transport. Return the mean potentials, and each slice's cost."""

    @abstractmethod
    def create_mixture(self, objective: DualObjective, weights: Vector) -> Mixture:
        """`objective` must come from this pair's backend, and have the logs of `weights`."""

    @abstractmethod
    def release_workspaces(self) -> None:
        """Free any scratch memory, for a caller that holds many pairs."""


class HostPair(PresortedPair):
    """A pair whose vectors are NumPy arrays. It also has the sequential, exact algorithms."""

    p: float

    @property
    def on_host(self) -> "HostPair":
        return self

    @abstractmethod
    def compute_plans(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the x indices, y indices and masses of balanced plans, with one row a slice."""

    @abstractmethod
    def solve_slices(
        self,
        weights: np.ndarray,
        log_weights: np.ndarray,
        progress: Progress | None,
        *,
        with_potentials: bool,
        with_gradients: bool,
    ) -> Iterator[SliceSolutions]:
        """Solve unbalanced transport on each slice, in batches of bounded memory."""

    @abstractmethod
    def iterate_sweeps(
        self, log_weights: np.ndarray, rng: np.random.Generator, progress: Progress | None
    ) -> Iterator[np.ndarray]:
        """Run block coordinate ascent on USW's dual, and yield the potentials after each sweep.

        A sweep optimizes every slice exactly, in random order. The same array is yielded each time.
        """


class AcceleratorPair(PresortedPair):
    """A pair whose vectors are tensors on a GPU."""

    @abstractmethod
    def select_slices(self, rows: slice | Tensor) -> "AcceleratorPair": ...

    @abstractmethod
    def has_frank_wolfe_kernel(self) -> bool: ...

    @abstractmethod
    def create_frank_wolfe_solver(self, log_weights: Tensor, is_uniform: bool) -> FrankWolfeSolver:
        """`is_uniform` states that each measure's weights are equal, and so need no sorting."""
