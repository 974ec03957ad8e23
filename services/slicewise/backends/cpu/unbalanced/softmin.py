"""The soft minimum -ρ log Σ a exp(-f / ρ), which is the dual of the penalty ρ KL(α | a)."""

import math
from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.power import exp2
from slicewise.backends.cpu.simd import (
    LANES,
    absolute,
    broadcast,
    load,
    maximum,
    multiply_add,
    reduce_max,
    reduce_sum,
    store,
)

_LOG_ZERO = -1e300  # a finite stand-in for log 0


@inline
def pad_length(count: int) -> int:
    """Round `count` up to a multiple of LANES."""
    return (count + LANES - 1) & -LANES


@inline
def compute_dot(left: Any, right: Any, size: int) -> float:
    sums = broadcast(0.0)
    for k in range(0, size, LANES):
        sums = multiply_add(load(left, k), load(right, k), sums)
    return float(reduce_sum(sums))


@inline
def _compute_softmax(log_weights: Any, f: Any, size: int, inverse_rho: float, out: Any) -> float:
    """Write softmax(log_weights - inverse_rho * f) into `out`. Return its log normalizer."""
    maxima = sums = broadcast(-np.inf)
    for k in range(0, size, LANES):
        maxima = maximum(maxima, load(log_weights, k) - load(f, k) * inverse_rho)
    max_exponent, sums = reduce_max(maxima), broadcast(0.0)
    for k in range(0, size, LANES):
        store(
            out,
            k,
            exp2(
                (load(log_weights, k) - load(f, k) * inverse_rho - max_exponent) * (1 / math.log(2))
            ),
        )
        sums = sums + load(out, k)
    for k in range(0, size, LANES):
        store(out, k, load(out, k) * (1 / reduce_sum(sums)))
    return float(max_exponent + math.log(reduce_sum(sums)))


@routine
def compute_softmin(log_weights: Any, f: Any, count: int, inverse_rho: float, out: Any) -> float:
    """Return the soft minimum for normalized a ∝ exp(log_weights), and `inverse_rho` ≥ 0.

    `out` receives α ∝ a exp(-f / ρ). All three arrays must be padded to a multiple of LANES.
    """
    size, max_deviation, sums = pad_length(count), broadcast(0.0), broadcast(0.0)
    for k in range(count, size):
        log_weights[k], f[k] = _LOG_ZERO, f[0]
    log_normalizer = _compute_softmax(log_weights, f, size, 0.0, out)
    mean = compute_dot(out, f, size)
    for k in range(0, size, LANES):
        deviation = load(f, k) - mean
        max_deviation = maximum(max_deviation, absolute(deviation))
        sums = multiply_add(load(out, k) * deviation, deviation, sums)
    tilted_log_normalizer = _compute_softmax(log_weights, f, size, inverse_rho, out)
    # The logarithms would cancel here, and an expansion in two cumulants is accurate.
    if inverse_rho * reduce_max(max_deviation) < 1e-4:
        return float(mean - inverse_rho * reduce_sum(sums) / 2)
    return (log_normalizer - tilted_log_normalizer) / inverse_rho
