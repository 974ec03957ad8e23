"""Real powers of eight numbers at once. libm's pow is scalar, and ten times slower."""

import math
from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.simd import (
    broadcast,
    convert,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    sqrt,
)

# log2(m) = 2 atanh(s) / ln 2 with s = (m - 1) / (m + 1), and 2**r = exp(r ln 2), as series that
# reach float64 accuracy for m in [1/√2, √2] and |r| ≤ 1/2. Highest power first.
_LOG_SERIES = tuple(2 / math.log(2) / k for k in range(19, 0, -2))
_EXP_SERIES = tuple(math.log(2) ** k / math.factorial(k) for k in range(12, -1, -1))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDING_OFFSET = 1.5 * 2**52


@inline
def evaluate_polynomial(x: Any, coefficients: Any) -> Any:
    result = multiply_add(x, coefficients[0], coefficients[1])
    for index in range(2, len(coefficients)):
        result = multiply_add(result, x, coefficients[index])
    return result


@inline
def log2(x: Any) -> Any:
    bits = reinterpret(x, np.int64)
    exponent_bits = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent_bits << 52), np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    integer_part = convert(convert(exponent_bits, np.int32), np.float64)
    return multiply_add(s, evaluate_polynomial(s * s, _LOG_SERIES), integer_part)


@inline
def exp2(x: Any) -> Any:
    y = minimum(maximum(x, -900), 1000)
    rounded = y + _ROUNDING_OFFSET
    fraction = evaluate_polynomial(y - (rounded - _ROUNDING_OFFSET), _EXP_SERIES)
    scaled = reinterpret(fraction, np.int64) + (reinterpret(rounded, np.int64) << 52)
    return reinterpret(scaled, np.float64)


@routine
def _compute_general_power(x: Any, exponent: float) -> Any:
    return exp2(log2(x) * exponent)


@inline
def power(x: Any, exponent: float) -> Any:
    """Return x ** exponent, for float64 x ≥ 0. It saturates at 2**-900 and 2**1000.

    Unless `exponent` is 0, 0.5, 1 or 2, an x of 0 is treated as the smallest normal number.
    """
    if exponent == 1:
        return x
    if exponent == 0:
        return broadcast(1.0)
    if exponent == 2:
        return x * x
    if exponent == 0.5:
        return sqrt(x)
    return _compute_general_power(x, exponent)


@inline
def scalar_power(x: float, exponent: float) -> float:
    return x * x if exponent == 2 else x if exponent == 1 else x**exponent
