"""The backend in plain torch, for any device. The tuned backends inherit it as their fallback."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import cpu_fallback
from slicewise.backends.autograd import solve_with_autograd
from slicewise.backends.cpu import quantiles
from slicewise.backends.cpu.unbalanced import presorted_pair, spanning_forest_solver
from slicewise.backends.deferred_checks import resolve_checks
from slicewise.backends.devices import avoid_tf32, copy_to_device, run_with_oom_retry
from slicewise.backends.interface import LogisticData, Problem, SliceTable, Solution
from slicewise.backends.log_pivots import LogPivotKernels
from slicewise.backends.presorted import (
    DualObjective,
    InverseRho,
    PairFactory,
    PairLayout,
    SliceOptions,
    Vector,
)
from slicewise.backends.protocol import Backend
from slicewise.backends.reference import frames, solver
from slicewise.core.measures import Measures

_MAX_LOGIT_COUNT = 1 << 22  # in memory at once


class ReferenceBackend(Backend):
    """Block means, split distances and reweighting have no torch version, and use CPU kernels."""

    is_asynchronous = False

    def solve(self, problem: Problem) -> Solution:
        """Compute what `problem` requests, including gradients, without autograd."""
        solve_in_blocks = partial(solver.solve_problem, avoid_tf32(problem))
        return run_with_oom_retry(solve_in_blocks, problem.x.points.device)

    def compute_distances(self, problem: Problem) -> tuple[Tensor, SliceTable | None]:
        resolve_checks()
        return solve_with_autograd(self.solve, problem)

    def compute_pair_distances(
        self, problem: Problem, pairs: np.ndarray, max_entries: int
    ) -> Tensor:
        x_indices, y_indices = copy_to_device(pairs, problem.x.points)
        return self.compute_distances(problem)[0][x_indices, y_indices]

    def compute_block_means(self, problem: Problem, block_count: int) -> Tensor:
        means = quantiles.compute_block_means(problem, block_count)
        return torch.from_numpy(means).to(problem.x.points.device)

    def compute_split_distances(self, problem: Problem, labels: np.ndarray) -> np.ndarray:
        return cpu_fallback.compute_split_distances(problem, labels)

    def presort_pairs(
        self, problem: Problem, xs: Measures, ys: Measures, options: SliceOptions
    ) -> PairFactory:
        return presorted_pair.presort_pairs(problem, xs, ys, options)

    def create_dual_objective(
        self, layout: PairLayout, log_weights: Vector, inverse_rho: InverseRho
    ) -> DualObjective:
        return presorted_pair.CpuDualObjective(layout, log_weights, inverse_rho)

    def iterate_pivots(
        self,
        costs: np.ndarray,
        objective: DualObjective,
        potentials: np.ndarray,
        tight_pairs: np.ndarray,
    ) -> Iterator[bool]:
        return spanning_forest_solver.iterate_pivots(costs, objective, potentials, tight_pairs)

    def sample_normals(
        self, generators: Sequence[np.random.Generator], size: int, like: Tensor
    ) -> Tensor:
        samples = np.empty((len(generators), size))
        for generator, row in zip(generators, samples, strict=True):
            generator.standard_normal(out=row)
        return copy_to_device(samples, like)

    def orthonormalize_rows(self, vectors: Tensor) -> Tensor:
        return frames.orthonormalize_rows(vectors)

    def _try_orthogonalize_columns(self, factors: Tensor) -> Tensor | None:
        """Return C V with orthogonal columns, if the backend has a Jacobi kernel for `factors`."""
        return None

    def compute_eigendecomposition(self, factors: Tensor) -> tuple[Tensor, Tensor]:
        if (columns := self._try_orthogonalize_columns(factors)) is None:
            vectors, singular_values, _ = torch.linalg.svd(factors)
            return singular_values.square(), vectors
        values = columns.square().sum(-2)
        return values, columns.mul_(values.rsqrt()[..., None, :])

    def _get_log_pivot_kernels(self, size: int, like: Tensor) -> LogPivotKernels | None:
        return None

    def has_log_pivot_kernel(self, size: int, like: Tensor) -> bool:
        return self._get_log_pivot_kernels(size, like) is not None

    def compute_log_pivots(self, factors: Tensor, bases: Tensor, weights: Tensor) -> Tensor:
        if not (bases.requires_grad or weights.requires_grad) and (
            kernels := self._get_log_pivot_kernels(factors.shape[-1], factors)
        ):
            return kernels.compute_with_autograd(factors, bases, weights)
        roots = torch.linalg.qr(factors.mT @ bases[:, None]).R.diagonal(dim1=-2, dim2=-1)
        log_pivots: Tensor = 2 * roots.abs().log()
        return (log_pivots * weights[:, None]).sum(-1).double()

    def compute_log_pivot_gradient(
        self, factors: Tensor, bases: Tensor, weights: Tensor, grad_output: Tensor
    ) -> Tensor:
        kernels = self._get_log_pivot_kernels(factors.shape[-1], factors)
        assert kernels is not None
        return kernels.compute_gradient(factors, bases, weights, grad_output)

    def compute_logistic_likelihood(
        self, data: LogisticData, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        if (key := (weights.device, weights.dtype)) not in data.cache:
            data.cache[key] = data.rows.to(*key, non_blocking=True)
        total, gradient = weights.new_zeros(len(weights)), torch.zeros_like(weights)
        for block in data.cache[key].split(max(64, _MAX_LOGIT_COUNT // len(weights))):
            logits = weights @ block.T
            total += torch.nn.functional.logsigmoid(logits).sum(1)
            gradient += logits.neg_().sigmoid_() @ block
        return total, gradient
