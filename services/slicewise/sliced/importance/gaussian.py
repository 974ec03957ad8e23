"""A proposal that favors the directions of the largest displacements, for a large p.

A slice's cost is a mean of |⟨Δ, θ⟩|ᵖ over displacements Δ. Weighting a standard normal vector by
that cost adds p to the trace of its covariance, along the dominant Δ. So the proposal normalizes a
normal vector with covariance I + BᵀB (an angular central Gaussian), where the rows of B are
gradients of pilot slices with respect to their directions, and trace(BᵀB) = p.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import copy_to_device
from slicewise.core.inference_mode import exit_inference_mode
from slicewise.core.progress import Progress
from slicewise.sliced.device_directions import DeviceDirections
from slicewise.sliced.evaluator import SliceEvaluator
from slicewise.sliced.importance.mixture import PILOT_SEED, UNIFORM_FRACTION, compute_weight_roots
from slicewise.spaces.base import Shape, Space, compute_norm
from slicewise.spaces.directions import sample_shifted_sobol, sample_unit_vectors

# For a smaller p or dimension, uniform directions are accurate and their intervals are valid.
_MIN_P = 4
_MIN_DIMENSION = 4
_RANK = 32
_POWER_ITERATIONS = 2
_MAX_PILOT_MEASURES = 16  # of each operand
_MAX_PILOT_COORDINATES = 1 << 22  # in memory at a time


def benefits_from_gaussian_proposal(space: Space, shape: Shape, p: float) -> bool:
    return (
        p >= _MIN_P
        and space.has_uniform_directions
        and space.get_dimension(shape) >= _MIN_DIMENSION
    )


@dataclass(frozen=True)
class GaussianProposal:
    factors: Tensor  # B, with shape (rank, d)

    @classmethod
    def fit(
        cls, evaluator: SliceEvaluator, shape: Shape, progress: Progress | None
    ) -> "GaussianProposal":
        """Fit B on the device of the points, without a host synchronization."""
        x, *y = (
            measures.slice_measures(0, _MAX_PILOT_MEASURES).detach()
            for measures in evaluator.operands
        )
        pilot = replace(evaluator, x=x, y=y[0] if y else None, use_float32=False)
        dimension, p = pilot.options.space.get_dimension(shape), float(pilot.options.p)
        initial = sample_unit_vectors(dimension, _RANK, PILOT_SEED, "orthogonal").vectors
        point_count = sum(len(measures.points) for measures in pilot.operands)
        block_size = _RANK if point_count * _RANK <= _MAX_PILOT_COORDINATES else 8
        blocks = copy_to_device(initial, x.points).split(block_size)
        factors = torch.cat([_run_power_iteration(pilot, block, progress) for block in blocks])
        factors = factors * (math.sqrt(p) / factors.norm().clamp(min=1e-100))
        grid_spacing = math.sqrt(p / factors.numel()) / 4  # a quarter of the typical entry
        return cls((factors / grid_spacing).round() * grid_spacing)

    def sample(
        self, count: int, rng: np.random.Generator, p: float, template: Tensor
    ) -> DeviceDirections:
        """Sample directions and their weights on the device of `template`."""
        factors = copy_to_device(self.factors, template)
        rank, dimension = factors.shape
        is_uniform = sample_shifted_sobol(1, count, 1, rng)[:, 0] < UNIFORM_FRACTION
        normals = rng.standard_normal((count, dimension + rank))
        normals[is_uniform, dimension:] = 0
        isotropic, latent = copy_to_device(normals, template).split([dimension, rank], 1)
        directions = torch.nn.functional.normalize(isotropic + latent @ factors)
        # The density ratio is det(Σ)^(-1/2) (θᵀΣ⁻¹θ)^(-d/2), computed by the Woodbury identity.
        identity = torch.eye(rank, dtype=factors.dtype, device=factors.device)
        cholesky = torch.linalg.cholesky_ex(identity + factors @ factors.T).L
        whitened = torch.linalg.solve_triangular(cholesky, factors, upper=False) @ directions.T
        log_quadratic_forms = whitened.square().sum(0).neg().log1p()
        log_ratios = -cholesky.diagonal().log().sum() - dimension / 2 * log_quadratic_forms
        return DeviceDirections(directions, 1, 0, compute_weight_roots(log_ratios, p))


@exit_inference_mode
def _run_power_iteration(
    pilot: SliceEvaluator, directions: Tensor, progress: Progress | None
) -> Tensor:
    """Repeatedly replace each direction by its gradient, and scale it by its squared distance."""
    relative_norms = directions.new_ones(len(directions), 1)
    for _ in range(_POWER_ITERATIONS):
        with torch.enable_grad():
            variables = directions.detach().requires_grad_()
            distances, _ = pilot.compute_distances(variables, False, progress)
            # The logarithm gives every pair of a matrix the same influence.
            objective = torch.where(distances > 0, distances, 1).log().sum()
        gradients = torch.autograd.grad(objective, variables)[0].nan_to_num(0, 0, 0)
        norms = compute_norm(gradients)[:, None]
        directions = torch.where(norms > 1e-200, gradients / norms, directions)
        relative_norms = norms / norms.max().clamp(min=1e-200)
    # The norm of a slice's gradient is proportional to its distance to the power p - 1.
    return directions * relative_norms ** (2 / (float(pilot.options.p) - 1))
