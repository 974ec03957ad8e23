"""The options of unbalanced transport."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from torch import Tensor

from slicewise.core.errors import InputError, check_choice, check_integer, is_finite_number

UnbalancedMethod = Literal["usw", "suot"]
Rho = tuple[float, float]

MAX_ITERATIONS = 5000
MIN_RHO, MAX_RHO = 1e-200, 1e200
#: Represents an infinite ρ for both marginals. The solvers divide by 1/ρ₁ + 1/ρ₂, so it is finite.
BALANCED_RHO: Rho = 1e201, 1e201
_MASS_TOLERANCE = 1e-5  # relative; float32 weights sum to within it


@dataclass(frozen=True)
class Unbalanced:
    """Options for unbalanced transport, in which mass may be created and destroyed.

    The weights a of x and b of y are masses, and are not normalized. The cost is

        min over α, β of  SW_p^p(α, β) + ρ₁ KL(α | a) + ρ₂ KL(β | b),

    where α and β are new weights of equal total mass, and KL is the generalized Kullback-Leibler
    divergence. Mass is transported while its ground cost is below about `rho`. Beyond that,
    creating or destroying it is cheaper.

    The options are validated by the function that receives them, which raises `InputError`.

    Attributes:
        method: "usw" finds one α and one β for all slices. "suot" minimizes on each slice
            separately and averages the results, so its cost is at most that of "usw".
        rho: The penalty weight, in units of the cost (distance to the power p): a number from
            1e-200 to 1e200, or a pair (ρ₁, ρ₂). An infinite value, or None within a pair, fixes
            that marginal. Fixing both gives balanced transport, which requires equal total masses.
            By default, the median cost between two points along a slice.
        tolerance: The solver stops when the duality gap is at most this fraction of the cost.
        max_iterations: The iteration limit. A result that reaches it without meeting `tolerance`
            has `converged=False`. By default 5,000, or 20 for each evaluation in a flow or a
            free-support barycenter.
        stochastic: Whether each iteration of "usw" samples new directions.

    Examples:
        With a ground cost of 1 and ρ = 0.5, the cost is 2ρ (1 - exp(-1 / (2ρ))):

        >>> result = sw.distance([0.0], [1.0], unbalanced=sw.Unbalanced(rho=0.5))
        >>> round(float(result.cost), 3)
        0.632
        >>> round(float(result.x_weights.sum()), 3)  # the transported mass
        0.368
    """

    method: UnbalancedMethod = "usw"
    rho: float | Sequence[float | None] | Tensor | np.ndarray | None = None
    tolerance: float = 1e-4
    max_iterations: int | None = None
    stochastic: bool = False

    @property
    def iteration_limit(self) -> int:
        """`max_iterations`, or its default."""
        return MAX_ITERATIONS if self.max_iterations is None else self.max_iterations

    def validate(self) -> None:
        """Check every option.

        Raises:
            InputError: If an option is out of range, or conflicts with another.
        """
        check_choice("unbalanced.method", self.method, get_args(UnbalancedMethod))
        check_integer("unbalanced.max_iterations", self.iteration_limit, 1)
        if not (is_finite_number(self.tolerance) and 0 <= self.tolerance < 1):
            reason = f"must be a relative gap with 0 <= tolerance < 1, got {self.tolerance!r}"
            raise InputError("unbalanced.tolerance", reason)
        if self.stochastic and self.method != "usw":
            reason = f"requires method='usw', got method={self.method!r}"
            raise InputError("unbalanced.stochastic", reason)
        self.parse_rho()

    def parse_rho(self) -> Rho | None:
        """Convert `rho` to a pair of floats.

        Returns:
            (ρ₁, ρ₂), with infinity for a fixed marginal, or `BALANCED_RHO` if both are fixed. None
            if `rho` has its default.

        Raises:
            InputError: If `rho` is out of range, has more than two entries, or requires a gradient.
        """
        if self.rho is None:
            return None
        rho = _to_builtin(self.rho)
        entries = list(rho) if hasattr(rho, "__len__") else [rho]
        values = [math.inf if entry is None else _to_builtin(entry) for entry in entries]
        if len(values) not in (1, 2):
            reason = f"has {len(values)} entries; expected one number, or one for each marginal"
            raise InputError("unbalanced.rho", reason)
        for value in values:
            if value != math.inf and not (is_finite_number(value) and MIN_RHO <= value <= MAX_RHO):
                reason = f"must be above 0 (from 1e-200 to 1e200) or infinite, got {value!r}"
                raise InputError("unbalanced.rho", reason)
        if all(value == math.inf for value in values):
            return BALANCED_RHO
        return float(values[0]), float(values[-1])


def _to_builtin(rho: Any) -> Any:
    if isinstance(rho, Tensor) and rho.requires_grad:
        reason = "requires a gradient, but the cost is not differentiated in rho; pass rho.detach()"
        raise InputError("unbalanced.rho", reason)
    return rho.tolist() if isinstance(rho, Tensor | np.ndarray) else rho


def validate_equal_masses(total_masses: Sequence[float]) -> None:
    """Raise an InputError unless balanced transport between these total masses is feasible."""
    min_mass, max_mass = min(total_masses), max(total_masses)
    if not math.isclose(min_mass, max_mass, rel_tol=_MASS_TOLERANCE):
        raise InputError(
            "unbalanced.rho",
            f"fixes both marginals, but total masses of {min_mass:g} and {max_mass:g} differ; "
            "normalize the weights, or pass a finite rho",
        )
