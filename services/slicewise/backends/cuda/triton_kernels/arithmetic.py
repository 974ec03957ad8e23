"""Float64 arithmetic that several Triton kernels share."""

import triton
import triton.language as tl


@triton.jit
def decode_float64(bits):
    """The inverse of `jit.encode_float64`."""
    return bits.to(tl.int64).to(tl.float64, bitcast=True)


@triton.jit
def raise_to_power(base, exponent):
    """For a base of 0 or more, where 0 to any power is 0."""
    if exponent == 2:
        result = base * base
    elif exponent == 1:
        result = base
    else:
        result = tl.where(base > 0, tl.exp2(exponent * tl.log2(tl.where(base > 0, base, 1))), 0)
    return result


@triton.jit
def take_root(base, exponent):
    return tl.sqrt(base) if exponent == 2 else raise_to_power(base, 1 / exponent)


@triton.jit
def propose_root(low, high, point, value, previous_point, previous_value):
    """The next point at which to evaluate an increasing function with a root in [low, high].

    It is the secant step if the last step halved |value|, and else the midpoint.
    """
    converging = 2 * tl.abs(value) < tl.abs(previous_value)
    change = tl.where(converging, value - previous_value, 1)
    secant = point - value * (point - previous_point) / change
    return tl.where(converging & (low < secant) & (secant < high), secant, (low + high) / 2)


@triton.jit
def log1p(x):
    """The second term restores the rounding error of 1 + x."""
    rounded = 1 + x
    return tl.log(rounded) + (x - (rounded - 1)) / rounded
