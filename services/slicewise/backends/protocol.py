"""The operations that every backend implements."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from slicewise.backends.interface import FusedProjection, LogisticData, Problem, SliceTable
from slicewise.backends.manifolds import ManifoldModel
from slicewise.backends.presorted import (
    DualObjective,
    InverseRho,
    PairFactory,
    PairLayout,
    SliceOptions,
    Vector,
)
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress

type TensorFunction = Callable[..., Sequence[Tensor]]


class Backend(Protocol):
    """The operations for one kind of device. Each selects a kernel, or falls back to torch.

    Where the torch formula belongs to the caller, such as a space, the method is named `try_…` and
    returns None if no kernel applies. A `has_…` method lets a caller plan its work. Its `like`
    argument is any tensor on the device, and its first call may run a kernel's self-test.

    A method with a body is optional. That body is the result for a backend without the kernel.
    """

    #: Whether operations are queued on a device, so that callers should avoid synchronizing.
    is_asynchronous: bool

    # Sliced distances

    def compute_distances(self, problem: Problem) -> tuple[Tensor, SliceTable | None]:
        """Return the (M, K) float64 distances, and the slice table if the problem requests it.

        The distances are differentiable in the points and the weights.
        """

    def has_pair_list_kernel(self, problem: Problem) -> bool:
        """Return whether `compute_pair_distances` skips the pairs that are not listed."""
        return False

    def compute_pair_distances(
        self, problem: Problem, pairs: np.ndarray, max_entries: int
    ) -> Tensor:
        """Return the distance from measure `pairs[0, k]` of x to measure `pairs[1, k]` of y.

        `max_entries` bounds the coordinates that are sorted at once.
        """

    def compute_block_means(self, problem: Problem, block_count: int) -> Tensor:
        """Return the means of x's quantile functions over `block_count` blocks of equal mass.

        The result has shape (M, L, block_count), in float64 on the device of the points.
        """

    def compute_split_distances(self, problem: Problem, labels: np.ndarray) -> np.ndarray:
        """For each row of boolean `labels`, compare the points of x that it marks with the rest."""

    # Reweighting of presorted slices, and unbalanced transport

    def can_presort_on_device(
        self, like: Tensor, *, is_circular: bool, with_mixture: bool = False
    ) -> bool:
        """Return whether `presort_pairs` can keep pairs on an accelerator.

        If it cannot, use the host backend. `with_mixture` also requires their `create_mixture`.
        """
        return False

    def presort_pairs(
        self, problem: Problem, xs: Measures, ys: Measures, options: SliceOptions
    ) -> PairFactory:
        """Project and sort the stacked measures `xs` and `ys` once, and return a pair factory.

        `xs` may be `ys` itself. Only the directions and options of `problem` are used.
        """

    def create_dual_objective(
        self, layout: PairLayout, log_weights: Vector, inverse_rho: InverseRho
    ) -> DualObjective:
        """Create the dual objective for `log_weights`, a vector of this backend's pairs."""

    def iterate_pivots(
        self,
        costs: np.ndarray,
        objective: DualObjective,
        potentials: np.ndarray,
        tight_pairs: np.ndarray,
    ) -> Iterator[bool]:
        """Solve unsliced unbalanced transport on the host. Yield whether each round has finished.

        `potentials` has x's and then y's feasible potentials, unpadded, and is updated in place.
        `tight_pairs` is a (k, 2) forest of pairs whose potentials sum to their cost.
        """

    # Directions

    def sample_normals(
        self, generators: Sequence[np.random.Generator], size: int, like: Tensor
    ) -> Tensor:
        """Return one row of `standard_normal(size)` for each generator, on the device of `like`.

        The rows equal NumPy's up to rounding. The generators must not be used afterwards.
        """

    def orthonormalize_rows(self, vectors: Tensor) -> Tensor:
        """Apply Gram-Schmidt to contiguous float64 (batch, rows, d) `vectors`, possibly in place.

        Each run of d rows is a frame, and the last frame may be shorter.
        """

    def get_rotation_kernel(
        self, like: Tensor
    ) -> Callable[[Tensor, int, int, Tensor], Tensor] | None:
        """Return `rotate(directions, width, key, call_count)`, or None if there is no kernel.

        It applies one pseudorandom orthogonal map, seeded by `key + call_count`, to each run of
        `width` entries.
        """
        return None

    # Spheres and hyperbolic spaces

    def defer_manifold_check(self, model: ManifoldModel, points: Tensor) -> bool:
        """Add the check that the (n, d) `points` lie on the manifold to the deferred checks.

        On a bounded manifold, it replaces their pending finiteness check. If the result is False,
        the caller must check the points itself.
        """
        return False

    def compute_manifold_features(
        self, model: ManifoldModel, points: Tensor, reference: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return `reference(points)`, from a single kernel where there is one."""
        return reference(points)

    def try_project(
        self, projection: FusedProjection, features: Tensor, directions: Tensor
    ) -> Tensor | None:
        """Return the (L, n) coordinates of `features`, unless an input requires a gradient."""
        return None

    def try_pull_back(
        self,
        projection: FusedProjection,
        features: Tensor,
        directions: Tensor,
        grad_coordinates: Tensor,
    ) -> Tensor | None:
        """Return the gradient in `features`, from the gradient in their (L, n) coordinates."""
        return None

    # Positive definite matrices, given by (n, d, d) lower-triangular factors C

    def has_asynchronous_eigensolver(self, matrices: Tensor) -> bool:
        """Return whether `compute_eigendecomposition` avoids torch's host synchronization."""
        return False

    def compute_eigendecomposition(self, factors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unordered eigenvalues and the eigenvectors of CCᵀ.

        `factors` is float64, with entries of order 1. Small eigenvalues keep their relative
        accuracy, because the product is never formed.
        """

    def has_log_pivot_kernel(self, size: int, like: Tensor) -> bool:
        """Return whether a kernel computes log pivots of matrices with `size` rows."""

    def compute_log_pivots(self, factors: Tensor, bases: Tensor, weights: Tensor) -> Tensor:
        """Return Σ weight · log pivot over the LDL pivots of PᵀCCᵀP, for each basis P and each C.

        The result has shape (L, n), and is differentiable in all three arguments.
        """

    def compute_log_pivot_gradient(
        self, factors: Tensor, bases: Tensor, weights: Tensor, grad_output: Tensor
    ) -> Tensor:
        """Return the gradient of `compute_log_pivots` in `factors`.

        It requires `has_log_pivot_kernel`. Otherwise, use autograd.
        """

    # Terms of a flow

    def try_compute_interaction_sums(
        self,
        points: Tensor,
        weights: Tensor,
        exponents: tuple[float, float],
        progress: Progress | None,
    ) -> tuple[Tensor, Tensor] | None:
        """Return Σⱼ wⱼ W(|xᵢ - xⱼ|) for each Euclidean point xᵢ, and its gradient in xᵢ.

        W(r) = rᵃ / a - rᵇ / b for `exponents` (a, b), where an exponent of 0 stands for log r.
        """
        return None

    def compute_logistic_likelihood(
        self, data: LogisticData, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return Σ log σ(⟨row, w⟩) over `data.rows` for each w in `weights`, and its gradient."""

    # Graph capture

    def can_capture_graphs(self, like: Tensor) -> bool:
        """Return whether graphs work on the device, and no self-test has failed there so far.

        A disabled kernel's fallback may synchronize, which a graph cannot record.
        """
        return False

    def create_graphed_function(
        self, function: TensorFunction, warmup_calls: float
    ) -> TensorFunction:
        """Wrap `function`, so that it is captured after `warmup_calls` calls and then replayed.

        It takes tensors of fixed shapes and must not synchronize. The wrapper serves one thread
        and stream. Unless `can_capture_graphs` is true, `warmup_calls` must be infinite.
        """
        return function
