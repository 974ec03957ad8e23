"""Domain adaptation by the optimal map between two Gaussians, in tangent coordinates."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from slicewise.core.progress import Progress
from slicewise.learning.adaptation_model import (
    AdaptationModel,
    apply_affine_map,
    convert_linalg_errors,
)
from slicewise.learning.adaptation_problem import Adaptation, AdaptationProblem, Recentering
from slicewise.optim.iterative_solver import IterativeSolver, SolverRun
from slicewise.optim.solver_state import SolverState

_MIN_SHRINKAGE = 1e-10


def _compute_moments(points: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Shifting by a point first gives a constant column a variance of exactly 0."""
    origin = points[weights.argmax()]
    offset = weights @ (points - origin)
    centered = points - origin - offset
    return origin + offset, centered.T @ (weights[:, None] * centered)


def fit_gaussian_map(x: Tensor, a: Tensor, y: Tensor, b: Tensor) -> Tensor:
    """Return the `affine_map` from the mean and covariance of (x, a) to those of (y, b).

    For Cholesky factors S and T of the covariances, and TᵀS = UΣVᵀ, its matrix is T·UVᵀ·S⁻¹. This
    needs no matrix square root, so it is accurate for columns of very different scales.
    """
    (x_mean, x_covariance), (y_mean, y_covariance) = _compute_moments(x, a), _compute_moments(y, b)
    # With few points for the dimension, the inverse would magnify directions that x barely covers.
    point_count = 1 / float(torch.maximum(a.square().sum(), b.square().sum()))
    shrinkage = min(max((x.shape[1] / point_count) ** 4, _MIN_SHRINKAGE), 1)
    x_variances, y_variances = x_covariance.diagonal(), y_covariance.diagonal()
    # A column that is constant in x is only translated.
    x_diagonal = x_variances.where(x_variances > 0, y_variances.where(y_variances > 0, 1))
    y_diagonal = y_variances.where(x_variances > 0, x_diagonal).maximum(1e-30 * x_diagonal)
    source, target = (
        torch.linalg.cholesky(((1 - shrinkage) * covariance).diagonal_scatter(diagonal))
        for covariance, diagonal in ((x_covariance, x_diagonal), (y_covariance, y_diagonal))
    )
    left, _, right = torch.linalg.svd(target.T @ source)
    matrix = torch.linalg.solve_triangular(source.T, (target @ left @ right).T, upper=True)
    return torch.cat([matrix, (y_mean - x_mean @ matrix)[None]])


class LinearAdaptationSolver(IterativeSolver[SolverState, Adaptation]):
    """The map has a closed form, so there is one step."""

    state_type, steps = SolverState, 1

    def __init__(self, problem: AdaptationProblem) -> None:
        self._problem = problem

    @cached_property
    def _recentering(self) -> Recentering:
        return self._problem.compute_recentering(needs_central_base=True)

    @cached_property
    def _solution(self) -> tuple[AdaptationModel, Tensor]:
        problem, (model, x, y_tangents) = self._problem, self._recentering
        x_tangents = problem.space.log_to_frame(model.base_point, x)[0]
        a, b = problem.x.get_weights(), problem.y.get_weights()
        model = replace(model, affine_map=fit_gaussian_map(x_tangents, a, y_tangents, b))
        return model, apply_affine_map(model, x)

    @convert_linalg_errors("source")
    def compute_state(
        self, previous: SolverState | None, step: int, progress: Progress | None
    ) -> SolverState:
        if progress:
            progress(0)
        points = self._solution[1] if step else self._recentering.source_points
        return SolverState(value=self._problem.compute_cost(points).item())

    def build_result(self, run: SolverRun[SolverState]) -> Adaptation:
        return self._problem.build_result(*self._solution, run.values)
