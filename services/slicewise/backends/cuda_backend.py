"""The backend for NVIDIA GPUs: the Triton kernels of `cuda/`, each after its self-test.

The kernels' modules are imported on first use, so that importing slicewise does not import Triton.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from slicewise.backends.cuda import self_test
from slicewise.backends.cuda.graphs import GraphedFunction
from slicewise.backends.deferred_checks import defer_check, drop_finite_check, is_deferring
from slicewise.backends.devices import run_with_oom_retry
from slicewise.backends.interface import MAX_JACOBI_SIZE, FusedProjection, Problem, SliceTable
from slicewise.backends.log_pivots import LogPivotKernels
from slicewise.backends.manifolds import LORENTZ, ManifoldModel
from slicewise.backends.presorted import (
    DualObjective,
    InverseRho,
    PairFactory,
    PairLayout,
    SliceOptions,
    Vector,
)
from slicewise.backends.protocol import TensorFunction
from slicewise.backends.reference_backend import ReferenceBackend
from slicewise.backends.selection import (
    FEATURE_KERNELS,
    PROJECTION_KERNELS,
    has_kernel,
    has_merge_kernels,
)
from slicewise.core.measures import MAX_FLOAT32_MAGNITUDE, Measures

_MIN_NORMAL_COUNT = 4096  # the host samples fewer in less time than the launches take
_MAX_FRAME_DIMENSION = 128
_MAX_LOG_PIVOT_SIZE = 256


def _can_launch(kernel_name: str, tensor: Tensor) -> bool:
    return tensor.numel() > 0 and has_kernel(kernel_name, tensor)


class CudaBackend(ReferenceBackend):
    is_asynchronous = True

    def compute_distances(self, problem: Problem) -> tuple[Tensor, SliceTable | None]:
        from slicewise.backends.cuda.autograd import try_compute_distances

        return try_compute_distances(problem) or super().compute_distances(problem)

    def has_pair_list_kernel(self, problem: Problem) -> bool:
        return not problem.circular and has_kernel("listed_pairs", problem.x.points)

    def compute_pair_distances(
        self, problem: Problem, pairs: np.ndarray, max_entries: int
    ) -> Tensor:
        if not self.has_pair_list_kernel(problem):
            return super().compute_pair_distances(problem, pairs, max_entries)
        from slicewise.backends.cuda.listed_pairs import compute_pair_distances

        return compute_pair_distances(problem, pairs, max_entries)

    def compute_block_means(self, problem: Problem, block_count: int) -> Tensor:
        if not has_merge_kernels(problem):
            return super().compute_block_means(problem, block_count)
        from slicewise.backends.cuda.statistics import compute_block_means

        compute_in_blocks = partial(compute_block_means, problem, block_count)
        return run_with_oom_retry(compute_in_blocks, problem.x.points.device)

    def compute_split_distances(self, problem: Problem, labels: np.ndarray) -> np.ndarray:
        if not (has_merge_kernels(problem) and has_kernel("splits", problem.x.points)):
            return super().compute_split_distances(problem, labels)
        from slicewise.backends.cuda.statistics import compute_split_distances

        compute_in_blocks = partial(compute_split_distances, problem, labels)
        return run_with_oom_retry(compute_in_blocks, problem.x.points.device)

    def can_presort_on_device(
        self, like: Tensor, *, is_circular: bool, with_mixture: bool = False
    ) -> bool:
        if is_circular or not has_kernel("potentials", like):
            return False
        return not with_mixture or has_kernel("mixture", like)

    def presort_pairs(
        self, problem: Problem, xs: Measures, ys: Measures, options: SliceOptions
    ) -> PairFactory:
        from slicewise.backends.cuda.presorted_pair import presort_pairs

        return presort_pairs(problem, xs, ys, options)

    def create_dual_objective(
        self, layout: PairLayout, log_weights: Vector, inverse_rho: InverseRho
    ) -> DualObjective:
        from slicewise.backends.cuda.dual_objective import DeviceDualObjective

        return DeviceDualObjective(layout, log_weights, inverse_rho)

    def sample_normals(
        self, generators: Sequence[np.random.Generator], size: int, like: Tensor
    ) -> Tensor:
        if not (size >= _MIN_NORMAL_COUNT and has_kernel("normals", like)):
            return super().sample_normals(generators, size, like)
        from slicewise.backends.cuda.normals import compute_normals

        return compute_normals(generators, size, like)

    def orthonormalize_rows(self, vectors: Tensor) -> Tensor:
        if not (vectors.shape[2] <= _MAX_FRAME_DIMENSION and has_kernel("frames", vectors)):
            return super().orthonormalize_rows(vectors)
        from slicewise.backends.cuda.frames import orthonormalize_with_triton

        return orthonormalize_with_triton(vectors)

    def get_rotation_kernel(
        self, like: Tensor
    ) -> Callable[[Tensor, int, int, Tensor], Tensor] | None:
        if not has_kernel("rotation", like):
            return None
        from slicewise.backends.cuda.rotation import rotate_directions

        return rotate_directions

    def defer_manifold_check(self, model: ManifoldModel, points: Tensor) -> bool:
        if not (is_deferring() and _can_launch(FEATURE_KERNELS[model.kind], points)):
            return False
        from slicewise.backends.cuda.manifold_features import flag_invalid_points

        if model.kind != LORENTZ and model.radius <= MAX_FLOAT32_MAGNITUDE:
            drop_finite_check(points)
        return defer_check(points, partial(flag_invalid_points, model, points))

    def compute_manifold_features(
        self, model: ManifoldModel, points: Tensor, reference: Callable[[Tensor], Tensor]
    ) -> Tensor:
        if not (points.ndim == 2 and _can_launch(FEATURE_KERNELS[model.kind], points)):
            return reference(points)
        from slicewise.backends.cuda.manifold_features import compute_features

        return compute_features(model, points, reference)

    def try_project(
        self, projection: FusedProjection, features: Tensor, directions: Tensor
    ) -> Tensor | None:
        requires_grad = features.requires_grad or directions.requires_grad
        if requires_grad or not _can_launch(PROJECTION_KERNELS[projection[0]], features):
            return None
        from slicewise.backends.cuda.manifold_projection import project_fused

        return project_fused(projection, directions, features.dtype, features)

    def try_pull_back(
        self,
        projection: FusedProjection,
        features: Tensor,
        directions: Tensor,
        grad_coordinates: Tensor,
    ) -> Tensor | None:
        if not _can_launch(PROJECTION_KERNELS[projection[0]], features):
            return None
        from slicewise.backends.cuda.manifold_projection import back_project_fused

        gradient = back_project_fused(projection, features, directions, grad_coordinates)
        return gradient.to(features.dtype)

    def has_asynchronous_eigensolver(self, matrices: Tensor) -> bool:
        return matrices.shape[-1] <= MAX_JACOBI_SIZE and _can_launch("jacobi", matrices)

    def _try_orthogonalize_columns(self, factors: Tensor) -> Tensor | None:
        if not self.has_asynchronous_eigensolver(factors):
            return None
        from slicewise.backends.cuda.factorizations import orthogonalize_columns

        return orthogonalize_columns(factors)

    def _get_log_pivot_kernels(self, size: int, like: Tensor) -> LogPivotKernels | None:
        if not (size <= _MAX_LOG_PIVOT_SIZE and _can_launch("log_pivots", like)):
            return None
        from slicewise.backends.cuda.factorizations import compute_log_pivots, compute_pivot_moments

        return LogPivotKernels(compute_log_pivots, compute_pivot_moments)

    def can_capture_graphs(self, like: Tensor) -> bool:
        return has_kernel("graphs", like) and not self_test.has_failures(like.device)

    def create_graphed_function(
        self, function: TensorFunction, warmup_calls: float
    ) -> TensorFunction:
        return GraphedFunction(function, warmup_calls)
