"""NumPy's `Generator(PCG64).standard_normal`, in parallel.

The ziggurat method makes one attempt after another. An attempt consumes one 64-bit word with
probability 0.985, and else two or more, after which it may yield no sample. A program makes an
attempt at every word of its block, and then drops those whose word an earlier attempt consumed.
That depends only on the last few words, so blocks that overlap slightly are independent.

A 128-bit integer is a pair (high, low) of uint64.
"""

import triton
import triton.language as tl

from slicewise.backends.cuda.jit import Kernel

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645  # of PCG64's linear congruential generator
LAYER_COUNT = 256
BLOCK_SIZE = 512
#: A block misidentifies its first attempt only after a run of this many extra words: under 1e-22.
OVERLAP = 32

_MULTIPLIER_HIGH, _MULTIPLIER_LOW = map(tl.constexpr, divmod(MULTIPLIER, 1 << 64))
_LAYER_COUNT, _BLOCK_SIZE, _OVERLAP = map(tl.constexpr, (LAYER_COUNT, BLOCK_SIZE, OVERLAP))


@triton.jit
def _load_pair(table, index):
    high, low = tl.load(table + 2 * index), tl.load(table + 2 * index + 1)
    return high.to(tl.uint64, bitcast=True), low.to(tl.uint64, bitcast=True)


@triton.jit
def _multiply_add(a_high, a_low, b_high, b_low, c_high, c_low):
    """a * b + c, modulo 2^128."""
    low = a_low * b_low + c_low
    high = tl.umulhi(a_low, b_low) + a_high * b_low + a_low * b_high + c_high
    return high + (low < c_low).to(tl.uint64), low


@triton.jit
def _step_state(high, low, increment_high, increment_low):
    multiplier_high = tl.full(low.shape, _MULTIPLIER_HIGH, tl.uint64)
    multiplier_low = tl.full(low.shape, _MULTIPLIER_LOW, tl.uint64)
    return _multiply_add(multiplier_high, multiplier_low, high, low, increment_high, increment_low)


@triton.jit
def _jump_state(high, low, increment_high, increment_low, sum_high, sum_low):
    """The state after n steps, given the sum of MULTIPLIER^k over k < n."""
    next_high, next_low = _step_state(high, low, increment_high, increment_low)
    change_high, change_low = next_high - high - (next_low < low).to(tl.uint64), next_low - low
    return _multiply_add(sum_high, sum_low, change_high, change_low, high, low)


@triton.jit
def _compute_word(high, low):
    """PCG64's output: the halves' exclusive or, rotated right by the top six bits."""
    folded, rotation = high ^ low, high >> 58
    return (folded >> rotation) | (folded << ((64 - rotation) & 63))


@triton.jit
def _compute_uniform(high, low):
    return (_compute_word(high, low) >> 11).to(tl.float64) * 2.0**-53


@triton.jit
def _mark_attempts(lengths):
    """Which words start an attempt, if an attempt at each would consume `lengths` words."""
    indices, max_length = tl.arange(0, _BLOCK_SIZE), tl.max(lengths)
    used, change_count = lengths, max_length
    while change_count > 0:  # each pass resolves one more link of every chain of long attempts
        is_consumed, distance = indices < 0, max_length - 1
        while distance > 0:
            earlier = tl.gather(used, tl.maximum(indices - distance, 0), 0)
            is_consumed |= (indices >= distance) & (earlier > distance)
            distance -= 1
        updated = tl.where(is_consumed, 0, lengths)
        used, change_count = updated, tl.sum((updated != used).to(tl.int32))
    return used > 0


@Kernel
def sample_blocks(states, jumps, layers, samples, counts, block_count):
    """Each block's samples, at the start of its row of `samples`, and their count.

    `states` has each generator's state and increment. `jumps` has the sums of `_jump_state` for 1
    to BLOCK_SIZE steps, and then for 1, 2, 4, … blocks. `layers` has the ziggurat's widths, inner
    widths and heights.
    """
    program, indices = tl.program_id(0).to(tl.int64), tl.arange(0, _BLOCK_SIZE)
    generator, block = program // block_count + tl.arange(0, 1), program % block_count
    high, low = _load_pair(states, 2 * generator)
    increment_high, increment_low = _load_pair(states, 2 * generator + 1)
    bits, jump_index = block, generator * 0 + _BLOCK_SIZE
    while bits > 0:
        if bits % 2 == 1:
            sum_high, sum_low = _load_pair(jumps, jump_index)
            high, low = _jump_state(high, low, increment_high, increment_low, sum_high, sum_low)
        bits, jump_index = bits // 2, jump_index + 1
    sum_high, sum_low = _load_pair(jumps, indices)
    high, low = _jump_state(high, low, increment_high, increment_low, sum_high, sum_low)

    word = _compute_word(high, low)
    layer, is_negative = (word & 255).to(tl.int32), (word & (1 << 8)) != 0
    values = ((word << 3) >> 12).to(tl.float64) * 2.0**-52 * tl.load(layers + layer)
    is_outer = values >= tl.load(layers + _LAYER_COUNT + layer)
    lengths, in_tail = 1 + is_outer.to(tl.int32), is_outer & (layer == 0)

    high, low = _step_state(high, low, increment_high, increment_low)
    heights = layers + 2 * _LAYER_COUNT + layer
    top, bottom = tl.load(heights - 1), tl.load(heights)
    height = (top - bottom) * _compute_uniform(high, low) + bottom
    is_accepted = ~is_outer | in_tail | (height < tl.exp(-0.5 * values * values))

    tail_start = tl.load(layers + _LAYER_COUNT - 1)
    is_negative = tl.where(in_tail, (word & (1 << 17)) != 0, is_negative)
    lengths = tl.where(in_tail, 1, lengths)
    while tl.max(in_tail.to(tl.int32)) > 0:  # Marsaglia's method, with two words per try
        excess = -tl.log(1 - _compute_uniform(high, low)) / tail_start
        high, low = _step_state(high, low, increment_high, increment_low)
        threshold = -2 * tl.log(1 - _compute_uniform(high, low))
        high, low = _step_state(high, low, increment_high, increment_low)
        values = tl.where(in_tail, tail_start + excess, values)
        lengths += 2 * in_tail.to(tl.int32)
        in_tail &= threshold <= excess * excess

    is_output = _mark_attempts(lengths) & is_accepted & (indices >= tl.minimum(block, 1) * _OVERLAP)
    ranks = tl.cumsum(is_output.to(tl.int32), 0) - 1
    values = tl.where(is_negative, -values, values)
    tl.store(samples + program * _BLOCK_SIZE + ranks, values, is_output)
    tl.store(counts + program, tl.max(ranks) + 1)


@Kernel
def concatenate_blocks(samples, counts, ends, output, block_count, size):
    """The first `size` samples of each generator. `ends` is the running sum of its `counts`."""
    program, indices = tl.program_id(0).to(tl.int64), tl.arange(0, _BLOCK_SIZE)
    count = tl.load(counts + program)
    positions = tl.load(ends + program) - count + indices
    mask = (indices < count) & (positions < size)
    values = tl.load(samples + program * _BLOCK_SIZE + indices, mask)
    tl.store(output + program // block_count * size + positions, values, mask)
