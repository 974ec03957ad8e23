"""The reduction of unbalanced transport between masses to a problem between probability weights.

The solvers compute J, the minimum of cost + ρ₁ KL(α | a) + ρ₂ KL(β | b) over probability weights α
and β, with a and b normalized. The transported mass and the total cost follow in closed form.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from slicewise.backends import get_backend, get_host_backend
from slicewise.backends.devices import copy_to_device
from slicewise.backends.presorted import PairLayout, Vector
from slicewise.core.unbalanced_options import Rho
from slicewise.unbalanced.vectors import get_array_module, select_where


class MassScaling:
    """The closed forms in J for two total masses: numbers, or arrays that broadcast."""

    def __init__(self, total_masses: tuple[Any, Any], rho: Rho) -> None:
        self.total_masses, self.rho = total_masses, rho
        self.inverse_rho = x_inverse, y_inverse = 1 / rho[0], 1 / rho[1]
        self._decay_rate = 1 / (rho[0] + rho[1])  # of the transported mass, as J grows
        x_mass, y_mass = total_masses
        module = math if isinstance(x_mass, float | int) else get_array_module(x_mass)
        x_log_mass = module.log(x_mass)
        log_mass_ratio = module.log(y_mass) - x_log_mass
        # The log of the mass that is transported at J = 0, relative to x's and to y's total mass.
        log_scales = (
            log_mass_ratio * (x_inverse / (x_inverse + y_inverse)),
            -log_mass_ratio * (y_inverse / (x_inverse + y_inverse)),
        )
        self._max_mass = module.exp(x_log_mass + log_scales[0])
        marginals = zip(total_masses, log_scales, self.inverse_rho, strict=True)
        self._min_cost = sum(
            _compute_mass_divergence(self._max_mass, total_mass, log_scale) / inverse_rho
            for total_mass, log_scale, inverse_rho in marginals
            if inverse_rho
        )

    def compute_transported_mass(self, value: Any) -> Any:
        """Return the optimal mass to transport, for J = `value`."""
        return self._max_mass * get_array_module(value).exp(-self._decay_rate * value)

    def compute_cost(self, value: Any) -> Any:
        """Return the unbalanced cost, for J = `value`."""
        expm1, rate = get_array_module(value).expm1, self._decay_rate
        return self._min_cost + self._max_mass * (-expm1(-rate * value) / rate if rate else value)

    def compute_gap(self, lower: Any, upper: Any) -> float:
        """Return the relative gap between the costs at two bounds on J, summed over any slices."""
        lower_cost, upper_cost = self.compute_cost(lower), self.compute_cost(upper)
        if isinstance(lower_cost, np.ndarray):
            lower_cost, upper_cost = lower_cost.sum(), upper_cost.sum()
        return max(0.0, float(1 - lower_cost / upper_cost)) if upper_cost > 0 else 0.0


class PairWeights(MassScaling):
    """Two measures' normalized weights, in one vector, with their dual objective.

    Args:
        a: x's weights, which sum to 1: a NumPy array, or a tensor to work on its GPU.
        b: y's weights, of the same kind.
        total_masses: The sums of the weights before normalization.
        rho: In the units of `max_cost`.
        max_cost: An upper bound on the ground cost between any two points.
        is_uniform: Whether each measure's weights are known to be equal.
    """

    def __init__(
        self,
        a: Vector,
        b: Vector,
        total_masses: tuple[float, float],
        rho: Rho,
        max_cost: float,
        *,
        is_uniform: bool = False,
    ) -> None:
        super().__init__(total_masses, rho)
        self.max_cost, self.is_uniform = max_cost, is_uniform
        self.is_on_device = isinstance(a, Tensor)
        self.layout = PairLayout(len(a), len(b))
        self.vector = self.layout.join(a, b)
        self.log_vector = self.layout.join(
            compute_log_weights(a, max_cost * self.inverse_rho[0]),
            compute_log_weights(b, max_cost * self.inverse_rho[1]),
        )
        backend = get_backend(a) if self.is_on_device else get_host_backend()
        self.objective = backend.create_dual_objective(
            self.layout, self.log_vector, self.inverse_rho
        )

    @property
    def on_host(self) -> "PairWeights":
        return self._host_copy if self.is_on_device else self

    @cached_property
    def _host_copy(self) -> "PairWeights":
        a, b = self.layout.split(self.vector.numpy(force=True))
        return PairWeights(a, b, self.total_masses, self.rho, self.max_cost)

    def copy_from_host(self, array: Vector) -> Vector:
        """Copy `array` to the device of the weights. On the host, return it unchanged."""
        return copy_to_device(array, self.vector) if self.is_on_device else array

    def is_near_rounding(self, cost: float) -> bool:
        """Return whether a cost summed from potentials, as on a GPU, has under five digits left.

        That happens only between nearly identical measures.
        """
        return cost <= 1e-11 * self.max_cost

    def compute_mass_gradient(
        self, potentials: Vector, x_value: Any = None, y_value: Any = None
    ) -> Vector:
        """Return the cost's gradient in the masses: ρ (1 - exp(-f / ρ)), for optimally shifted f.

        `x_value` and `y_value` are the two terms of the dual value, which are computed if omitted.
        """
        f, g = self.layout.split(potentials)
        if x_value is None:
            x_value = self.objective.evaluate_potentials(self.layout.join(f, 0 * g))[0]
            y_value = self.objective.evaluate_potentials(potentials)[0] - x_value
        x_inverse, y_inverse = self.inverse_rho
        log_mass_ratio = math.log(self.total_masses[0]) - math.log(self.total_masses[1])
        shift = (log_mass_ratio - x_inverse * x_value + y_inverse * y_value) / (
            x_inverse + y_inverse
        )
        return self.layout.join(
            _compute_penalty_gradient(f + shift, x_inverse),
            _compute_penalty_gradient(g - shift, y_inverse),
        )


@dataclass(frozen=True)
class PairResult:
    """A solver's result for one pair."""

    cost: float
    gap: float | None  # None for the stochastic solver
    converged: bool
    iterations: int
    slice_costs: np.ndarray | None = None  # their mean is `cost`
    # The remaining fields are unset if they differ between slices, as in SUOT.
    transported_mass: float = 0
    marginals: Vector | None = None  # α and β
    potentials: Vector | None = None


def compute_log_weights(weights: Vector, max_exponent: float) -> Vector:
    """Return log(weights), with a finite value for a weight of 0.

    That value is too low to receive mass from any potential, if cost / ρ ≤ `max_exponent`.
    """
    min_log = -800 - 2 * max_exponent
    if isinstance(weights, Tensor):
        return weights.log().clamp_(min=min_log)
    log_weights = np.full_like(weights, min_log)
    np.log(weights, out=log_weights, where=weights > 0)
    return log_weights


def _compute_penalty_gradient(potentials: Vector, inverse_rho: float) -> Vector:
    if not inverse_rho:
        return potentials
    exponents = (-inverse_rho * potentials).clip(max=600)
    return -get_array_module(potentials).expm1(exponents) / inverse_rho


def _compute_mass_divergence(mass: Any, reference_mass: Any, log_ratio: Any) -> Any:
    """Return KL(mass | reference_mass), where `log_ratio` is the log of their ratio."""
    series = reference_mass * log_ratio**2 * (1 / 2 + log_ratio / 3)
    return select_where(abs(log_ratio) < 1e-4, series, mass * (log_ratio - 1) + reference_mass)
