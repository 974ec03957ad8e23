"""The tensor arithmetic of an explicit step. `EulerStepper` has the control flow.

On a GPU, scalars are 0-d tensors and nothing here synchronizes, so a step can be captured as a CUDA
graph. On the CPU, scalars are floats.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.flows.functional import DeterministicFunctional, DirectionArray, Functional
from slicewise.optim.solver_state import Scalar

type Statistics = list[float] | Tensor

_MAX_MOMENTUM = 0.9


class StepInput(NamedTuple):
    points: Tensor
    gradient: Tensor
    momentum: Tensor | None
    directions: DirectionArray
    step_size: Scalar
    noise: Tensor | None
    noise_scale: Scalar | None


class StepOutput(NamedTuple):
    points: Tensor
    gradient: Tensor | None
    momentum: Tensor | None
    #: The value and the squared gradient norm, followed by those that each method documents.
    statistics: Statistics


class ParticleDynamics:
    def __init__(
        self,
        functional: Functional,
        initial_measure: Measures,
        curvature: Tensor | None,
        *,
        has_fixed_step_size: bool,
        is_adaptive: bool,
    ) -> None:
        """`curvature`, a matrix or a diagonal, is used as a constant metric."""
        self._functional, self._space = functional, functional.space
        self._initial_measure, self._is_on_host = initial_measure, initial_measure.points.is_cpu
        self._has_fixed_step_size, self._is_adaptive = has_fixed_step_size, is_adaptive
        self.weights = initial_measure.get_weights()
        self._inverse_weights = torch.where(self.weights > 0, 1 / self.weights, 0)[:, None]
        self._rounding_error = 8 * torch.finfo(functional.dtype).eps
        #: An inverse square root of `curvature`.
        self.preconditioner: Tensor | None = None
        if curvature is not None and curvature.ndim == 2:
            self.preconditioner = torch.linalg.cholesky(curvature).inverse().to(self.weights)
        elif curvature is not None:
            self.preconditioner = curvature.rsqrt().to(self.weights)

    def evaluate_functional(
        self, progress: Progress | None, points: Tensor, directions: DirectionArray
    ) -> StepOutput:
        """Compute the value and the gradient at `points`, without moving them."""
        gradient, statistics = self._compute_gradient(progress, points, directions)
        return StepOutput(points, gradient, None, self._pack_statistics(statistics))

    def take_step(self, progress: Progress | None, *args: Any) -> StepOutput:
        """Move the points. `args` are the fields of a `StepInput`.

        With a fixed step size, the statistics end with the inner product of the two gradients.
        """
        step = StepInput._make(args)
        displacement, momentum = self._compute_displacement(step)
        points = self._move_points(step.points, displacement)
        gradient, statistics = self._compute_gradient(progress, points, step.directions)
        if self._has_fixed_step_size:
            product = 0 if gradient is None else self._compute_dot(step.gradient, gradient)
            statistics.append(product)
        return StepOutput(points, gradient, momentum, self._pack_statistics(statistics))

    def try_step(self, progress: Progress | None, with_gradient: bool, *args: Any) -> StepOutput:
        """Like `take_step`, for a trial step that may be rejected.

        The statistics end with the squared norm of the displacement, its inner product with the
        previous gradient, and whether it is within the rounding error of the points.
        """
        step = StepInput._make(args)
        displacement, momentum = self._compute_displacement(step)
        points = self._move_points(step.points, displacement)
        gradient, statistics = self._compute_gradient(
            progress, points, step.directions, with_gradient
        )
        max_change = (points - step.points).abs().amax(0)
        is_negligible = (max_change <= self._rounding_error * step.points.abs().amax(0)).all()
        statistics += (
            self._compute_dot(displacement, displacement),
            self._compute_dot(step.gradient, displacement),
            bool(is_negligible) if self._is_on_host else is_negligible.double(),
        )
        return StepOutput(points, gradient, momentum, self._pack_statistics(statistics))

    def _compute_gradient(
        self,
        progress: Progress | None,
        points: Tensor,
        directions: DirectionArray,
        with_gradient: bool = True,
    ) -> tuple[Tensor | None, list[Scalar]]:
        """Return the Wasserstein gradient in each particle's frame, and [value, squared norm].

        The value is infinite outside the space. Without a gradient, the norm is a placeholder.
        """
        functional, is_valid = DeterministicFunctional(self._functional, directions, progress), None
        if not self._is_on_host:
            # No term may receive invalid points, and the host does not know yet whether they are.
            is_valid = self._functional.compute_validity(points)
            points = torch.where(is_valid, points, self._initial_measure.points)
        with torch.set_grad_enabled(with_gradient):
            variables = points.detach().requires_grad_(with_gradient)
            x = Measures.from_points(variables, self._initial_measure.weights)
            total = functional(x) if is_valid is None else functional.sum_terms(x)
        value = total.item() if is_valid is None else total.detach().where(is_valid, math.inf)
        if not with_gradient or (isinstance(value, float) and not math.isfinite(value)):
            return None, [value, value]
        (euclidean_gradient,) = torch.autograd.grad(total, variables)
        gradient = self._space.gradient_to_frame(points, euclidean_gradient) * self._inverse_weights
        if (matrix := self.preconditioner) is not None:
            gradient = gradient @ matrix.T if matrix.ndim == 2 else gradient * matrix
        return gradient, [value, self._compute_dot(gradient, gradient)]

    def _compute_displacement(self, step: StepInput) -> tuple[Tensor, Tensor | None]:
        """Return the displacement in each particle's frame, and the updated momentum."""
        descent = self._clip_displacement(step.gradient * -step.step_size)
        if step.noise is not None and step.noise_scale is not None:
            return _add_scaled(descent, step.noise, step.noise_scale), None
        if self._has_fixed_step_size:
            return descent, None
        if (previous := step.momentum) is None:
            return descent, descent
        # Nesterov momentum, whose coefficient falls to 0 when the gradient stops agreeing with it.
        alignment = self._compute_dot(previous, descent) / (
            self._compute_dot(previous, previous) + 1e-300
        )
        coefficient = _clamp_scalar(alignment / (1 - _MAX_MOMENTUM), 0, _MAX_MOMENTUM)
        momentum = _add_scaled(descent, previous, coefficient)
        return self._clip_displacement(_add_scaled(descent, momentum, coefficient)), momentum

    def _clip_displacement(self, displacement: Tensor) -> Tensor:
        """The adaptive test averages over the particles, so a few of them could move too far."""
        max_norm = self._space.curvature_radius
        if not self._is_adaptive or max_norm == math.inf:
            return displacement
        factors = (max_norm / displacement.norm(dim=1, keepdim=True)).clamp(max=1)
        return torch.mul(displacement, factors)

    def _move_points(self, points: Tensor, displacement: Tensor) -> Tensor:
        if (matrix := self.preconditioner) is not None:
            displacement = displacement @ matrix if matrix.ndim == 2 else displacement * matrix
        return self._space.exp_from_frame(points, displacement)

    def _compute_dot(self, u: Tensor, v: Tensor) -> Scalar:
        """Return the inner product of two vector fields in L² of the measure."""
        is_uniform = self._initial_measure.weights is None
        total = u.flatten() @ v.flatten() if is_uniform else self.weights @ (u * v).sum(1)
        result = total.item() if self._is_on_host else total
        return result / len(u) if is_uniform else result

    def _pack_statistics(self, scalars: list[Any]) -> Statistics:
        return scalars if self._is_on_host else torch.stack(scalars)


def _add_scaled(target: Tensor, other: Tensor, factor: Scalar) -> Tensor:
    if isinstance(factor, Tensor):
        return target.addcmul(other, factor)
    return target.add(other, alpha=factor)


def _clamp_scalar(value: Scalar, low: float, high: float) -> Scalar:
    return value.clamp(low, high) if isinstance(value, Tensor) else min(max(value, low), high)
