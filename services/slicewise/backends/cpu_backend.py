"""The backend for host tensors: the numba kernels of `cpu/`."""

from torch import Tensor

from slicewise.backends import cpu_fallback
from slicewise.backends.cpu import factor_projection, interaction, matrices
from slicewise.backends.cpu.logistic import LogisticLikelihood
from slicewise.backends.interface import MAX_JACOBI_SIZE, LogisticData, Problem, Solution
from slicewise.backends.log_pivots import LogPivotKernels
from slicewise.backends.reference_backend import ReferenceBackend
from slicewise.core.progress import Progress

_LOG_PIVOT_KERNELS = LogPivotKernels(
    factor_projection.compute_weighted_log_pivots, factor_projection.sum_pivot_moments
)


class CpuBackend(ReferenceBackend):
    def solve(self, problem: Problem) -> Solution:
        return cpu_fallback.solve(problem)

    def _try_orthogonalize_columns(self, factors: Tensor) -> Tensor | None:
        is_supported = factors.shape[-1] <= MAX_JACOBI_SIZE
        return matrices.orthogonalize_matrix_columns(factors) if is_supported else None

    def _get_log_pivot_kernels(self, size: int, like: Tensor) -> LogPivotKernels:
        return _LOG_PIVOT_KERNELS

    def try_compute_interaction_sums(
        self,
        points: Tensor,
        weights: Tensor,
        exponents: tuple[float, float],
        progress: Progress | None,
    ) -> tuple[Tensor, Tensor]:
        return interaction.compute_interaction_sums(points, weights, exponents, progress)

    def compute_logistic_likelihood(
        self, data: LogisticData, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        if LogisticLikelihood not in data.cache:
            data.cache[LogisticLikelihood] = LogisticLikelihood(data.rows)
        likelihood: LogisticLikelihood = data.cache[LogisticLikelihood]
        return likelihood(weights)
