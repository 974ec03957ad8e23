"""The soft minimum -ρ log Σ a exp(-f / ρ), which is the dual of the penalty ρ KL(α | a).

It equals the mean of f plus that penalty, both under the marginal α ∝ a exp(-f / ρ). Sums over
points are accumulated relative to a running maximum of the exponents, so none overflows.
"""

import triton
import triton.language as tl


@triton.jit
def load_log_weights(pointers, mask):
    """A masked point gets no mass under any potential."""
    return tl.load(pointers, mask, float("-inf"))


@triton.jit
def create_sums(WIDTH: tl.constexpr):
    """Empty sums, for `accumulate_sums`."""
    zeros = tl.zeros([WIDTH], tl.float64)
    return tl.full([WIDTH], -1e300, tl.float64), zeros, zeros, zeros, zeros


@triton.jit
def accumulate_sums(sums, log_weights, potentials, inverse_rho):
    """Add (rows, WIDTH) points to the sums of each column.

    The sums are the largest exponent; the mass and the first two moments of the potentials,
    relative to it; and the largest magnitude of a potential.
    """
    max_exponent, mass, first_moment, second_moment, magnitude = sums
    exponents = log_weights - inverse_rho * potentials
    new_max = tl.maximum(max_exponent, tl.max(exponents, 0))
    scale, masses = tl.exp(max_exponent - new_max), tl.exp(exponents - new_max[None, :])
    return (
        new_max,
        mass * scale + tl.sum(masses, 0),
        first_moment * scale + tl.sum(masses * potentials, 0),
        second_moment * scale + tl.sum(masses * potentials * potentials, 0),
        tl.maximum(magnitude, tl.max(tl.abs(potentials), 0)),
    )


@triton.jit
def compute_softmin(sums, inverse_rho):
    """From the sums of all columns: the soft minimum, the penalty, and log Σ a exp(-f / ρ)."""
    max_exponent, mass, first_moment, second_moment, magnitude = sums
    overall_max = tl.max(max_exponent, 0)
    scale = tl.exp(max_exponent - overall_max)
    total = tl.sum(mass * scale, 0)
    mean, log_total = tl.sum(first_moment * scale, 0) / total, overall_max + tl.log(total)
    variance = tl.maximum(tl.sum(second_moment * scale, 0) / total - mean * mean, 0)
    # At a large ρ the logarithm would cancel, and two cumulants are enough.
    is_large_rho = inverse_rho * tl.max(magnitude, 0) < 1e-4
    value = -log_total / tl.where(is_large_rho, 1, inverse_rho)
    value = tl.where(is_large_rho, mean + inverse_rho * variance / 2, value)
    return value, tl.maximum(value - mean, 0), log_total
