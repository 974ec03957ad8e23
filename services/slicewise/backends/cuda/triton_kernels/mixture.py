"""Newton's method on the weights of a mixture of dual potentials, without the host.

The CPU's version is in `cpu/unbalanced/dual_ascent.py`. A round is two launches: many programs
sum over the points at the trial weights, and then one accepts the step or shortens it. Once the
method has finished, further rounds return at once. Vectors are laid out as in `potentials`.
"""

import triton
import triton.language as tl

from slicewise.backends.cpu.unbalanced import dual_ascent as ascent
from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.cuda.triton_kernels.arithmetic import decode_float64
from slicewise.backends.cuda.triton_kernels.potentials import locate_side
from slicewise.backends.cuda.triton_kernels.softmin import compute_softmin, load_log_weights

_ATOMS = tl.constexpr(ascent.MAX_ATOM_COUNT)
_MAX_STEPS = tl.constexpr(6)
MAX_PARTIALS = tl.constexpr(32)  # programs that divide one side's points

# Offsets in the state, which starts with the accepted weights. FINAL_ROUND is 0 until the end.
VALUE, PENALTY, FINAL_ROUND, _LOG_TOTALS, _INITIAL_VALUE, _SLOPE, _STEP, _STEPS, _DIRECTION = (
    tl.constexpr(ascent.MAX_ATOM_COUNT + offset) for offset in (0, 1, 2, 3, 5, 6, 7, 8, 9)
)
STATE_SIZE = 2 * ascent.MAX_ATOM_COUNT + 9

# Offsets in a program's partial sums, which start with those of `softmin`.
_SCALE, _FIRST_MOMENTS, _SECOND_MOMENTS = map(tl.constexpr, (5, 8, 8 + ascent.MAX_ATOM_COUNT))
PARTIAL_SIZE = tl.constexpr(8 + ascent.MAX_ATOM_COUNT + ascent.MAX_ATOM_COUNT**2)


@triton.jit
def _is_active(state, round_index):
    return (round_index == 0) | (tl.load(state + FINAL_ROUND) == 0)


@triton.jit
def _load_trial_weights(state, atom_count, round_index):
    indices = tl.arange(0, _ATOMS)
    direction = tl.load(state + _DIRECTION + indices, indices < atom_count, 0)
    weights = tl.load(state + indices, indices < atom_count, 0)
    return tl.where(round_index > 0, weights + tl.load(state + _STEP) * direction, weights)


@triton.jit
def _load_atoms(atoms, atom_count, width, columns, mask):
    rows = tl.arange(0, _ATOMS).to(tl.int64)[:, None]
    return tl.load(atoms + rows * width + columns[None, :], (rows < atom_count) & mask[None, :], 0)


@Kernel
def sum_moments(
    atoms, log_weights, state, partials, atom_count, partial_count, round_index,
    n, m, v_start, width, u_inverse_rho_bits, v_inverse_rho_bits, BLOCK: tl.constexpr,
):  # fmt: skip
    """For one chunk of one side: the moments of the mixture, and of the atoms minus the mixture."""
    if _is_active(state, round_index):
        side, first = tl.program_id(0) // partial_count, tl.program_id(0) % partial_count * BLOCK
        start, size = locate_side(side, n, m, v_start)
        inverse_rho = tl.where(
            side == 0, decode_float64(u_inverse_rho_bits), decode_float64(v_inverse_rho_bits)
        )
        weights, indices = _load_trial_weights(state, atom_count, round_index), tl.arange(0, _ATOMS)
        max_exponent, zeros = tl.full([], -1e300, tl.float64), tl.zeros([BLOCK], tl.float64)
        mass, first_moment, second_moment, magnitude = zeros, zeros, zeros, zeros
        means, products = tl.zeros([_ATOMS], tl.float64), tl.zeros([_ATOMS, _ATOMS], tl.float64)
        while first < size:
            ranks = first + tl.arange(0, BLOCK)
            block = _load_atoms(atoms, atom_count, width, start + ranks, ranks < size)
            mixture = tl.sum(block * weights[:, None], 0)
            exponents = load_log_weights(log_weights + start + ranks, ranks < size)
            exponents -= inverse_rho * mixture
            new_max = tl.maximum(max_exponent, tl.max(exponents, 0))
            scale, masses = tl.exp(max_exponent - new_max), tl.exp(exponents - new_max)
            mass, first_moment = mass * scale + masses, first_moment * scale + masses * mixture
            second_moment = second_moment * scale + masses * mixture * mixture
            magnitude = tl.maximum(magnitude, tl.abs(mixture))
            differences = block - mixture[None, :]
            weighted = differences * masses[None, :]
            means = means * scale + tl.sum(weighted, 1)
            products = products * scale + tl.dot(weighted, tl.trans(differences))
            first, max_exponent = first + partial_count * BLOCK, new_max
        partial = partials + tl.program_id(0) * PARTIAL_SIZE
        tl.store(partial, max_exponent)
        tl.store(partial + 1, tl.sum(mass, 0))
        tl.store(partial + 2, tl.sum(first_moment, 0))
        tl.store(partial + 3, tl.sum(second_moment, 0))
        tl.store(partial + 4, tl.max(magnitude, 0))
        tl.store(partial + _FIRST_MOMENTS + indices, means)
        tl.store(partial + _SECOND_MOMENTS + indices[:, None] * _ATOMS + indices[None, :], products)


@triton.jit
def _combine_values(partials, partial_count, inverse_rho):
    mask = tl.arange(0, MAX_PARTIALS) < partial_count
    rows = partials + tl.arange(0, MAX_PARTIALS) * PARTIAL_SIZE
    sums = (
        load_log_weights(rows, mask),
        tl.load(rows + 1, mask, 0),
        tl.load(rows + 2, mask, 0),
        tl.load(rows + 3, mask, 0),
        tl.load(rows + 4, mask, 0),
    )
    return compute_softmin(sums, inverse_rho)


@triton.jit
def _combine_moments(partials, partial_count, inverse_rho):
    """One side's term of the gradient in the weights, and of minus the Hessian."""
    mask = tl.arange(0, MAX_PARTIALS) < partial_count
    rows = partials + tl.arange(0, MAX_PARTIALS) * PARTIAL_SIZE
    max_exponents = load_log_weights(rows, mask)
    scales = tl.exp(max_exponents - tl.max(max_exponents, 0))
    # Broadcast through memory, or every thread would compute every partial's exponential.
    tl.store(rows + _SCALE, scales / tl.sum(scales * tl.load(rows + 1, mask, 0), 0), mask)
    tl.debug_barrier()
    rows, mask = rows[:, None], mask[:, None]
    scales = tl.load(rows + _SCALE, mask, 0)
    means = tl.load(rows + _FIRST_MOMENTS + tl.arange(0, _ATOMS)[None, :], mask, 0)
    products = tl.load(rows + _SECOND_MOMENTS + tl.arange(0, _ATOMS * _ATOMS)[None, :], mask, 0)
    means, products = tl.sum(means * scales, 0), tl.sum(products * scales, 0)
    covariance = tl.reshape(products, [_ATOMS, _ATOMS]) - means[:, None] * means[None, :]
    return means, inverse_rho * covariance


@triton.jit
def _maximize_quadratic(slopes, curvatures, weights, atom_count):
    """Maximize a concave quadratic on the simplex, by greedy exchanges between two weights."""
    indices = tl.arange(0, _ATOMS)
    diagonal = tl.load(curvatures + indices * (_ATOMS + 1))
    total_gain, remaining = tl.zeros([], tl.float64), 20 * atom_count
    while remaining > 0:
        max_slope, target = tl.max(
            tl.where(indices < atom_count, slopes, float("-inf")), 0, return_indices=True
        )
        target_row = tl.load(curvatures + target * _ATOMS + indices)
        pair_slopes = max_slope - slopes
        pair_curvatures = tl.load(curvatures + target * (_ATOMS + 1)) - 2 * target_row + diagonal
        is_clipped = (pair_curvatures * weights <= pair_slopes) | (pair_slopes <= 0)
        amounts = tl.where(
            is_clipped, weights, pair_slopes / tl.where(is_clipped, 1, pair_curvatures)
        )
        gains = tl.where(
            pair_slopes > 0, amounts * (pair_slopes - amounts * pair_curvatures / 2), 0
        )
        gain, source = tl.max(gains, 0, return_indices=True)
        total_gain += gain
        is_useful = gain > 1e-6 * total_gain
        amount = tl.where(is_useful, tl.sum(tl.where(indices == source, amounts, 0), 0), 0)
        weights += tl.where(indices == target, amount, 0) - tl.where(indices == source, amount, 0)
        slopes -= amount * (target_row - tl.load(curvatures + source * _ATOMS + indices))
        remaining = tl.where(is_useful, remaining - 1, 0)
    return weights


@Kernel
def update_weights(
    partials, state, atom_count, partial_count, round_index, u_inverse_rho_bits, v_inverse_rho_bits
):  # fmt: skip
    """One program: accept the trial weights and find Newton's next step, or else backtrack."""
    if _is_active(state, round_index):
        indices, v_partials = tl.arange(0, _ATOMS), partials + partial_count * PARTIAL_SIZE
        u_inverse_rho = decode_float64(u_inverse_rho_bits)
        v_inverse_rho = decode_float64(v_inverse_rho_bits)
        u_value, u_penalty, u_log_total = _combine_values(partials, partial_count, u_inverse_rho)
        v_value, v_penalty, v_log_total = _combine_values(v_partials, partial_count, v_inverse_rho)
        value, previous = u_value + v_value, tl.load(state + VALUE)
        initial_value = tl.where(round_index == 0, value, tl.load(state + _INITIAL_VALUE))
        weights, step = _load_trial_weights(state, atom_count, round_index), tl.load(state + _STEP)
        expected_gain = step * tl.load(state + _SLOPE)
        is_negligible = (expected_gain < 1e-14 * tl.abs(previous)) | (step < 1e-15)
        step_count = tl.where(round_index == 0, 0, tl.load(state + _STEPS) + 1)
        tl.debug_barrier()  # every thread has read the state before any writes it
        if (round_index == 0) | (value >= previous + 0.2 * expected_gain) | is_negligible:
            u_slopes, u_curvatures = _combine_moments(partials, partial_count, u_inverse_rho)
            v_slopes, v_curvatures = _combine_moments(v_partials, partial_count, v_inverse_rho)
            # Rows are read by a computed index, so the matrix goes through memory.
            curvatures = v_partials + partial_count * PARTIAL_SIZE
            offsets = indices[:, None] * _ATOMS + indices[None, :]
            tl.store(curvatures + offsets, u_curvatures + v_curvatures)
            tl.store(curvatures + _ATOMS * _ATOMS + indices, u_slopes + v_slopes)
            tl.debug_barrier()
            slopes = tl.load(curvatures + _ATOMS * _ATOMS + indices)
            direction = _maximize_quadratic(slopes, curvatures, weights, atom_count) - weights
            slope = tl.sum(direction * slopes, 0)
            continues = slope > 0.02 * tl.maximum(value - initial_value, 0)
            continues &= step_count < _MAX_STEPS
            tl.store(state + indices, weights)
            tl.store(state + _DIRECTION + indices, direction)
            tl.store(state + VALUE, value)
            tl.store(state + PENALTY, u_penalty + v_penalty)
            tl.store(state + FINAL_ROUND, tl.where(continues, 0, round_index + 1).to(tl.float64))
            tl.store(state + _LOG_TOTALS, u_log_total)
            tl.store(state + _LOG_TOTALS + 1, v_log_total)
            tl.store(state + _INITIAL_VALUE, initial_value)
            tl.store(state + _SLOPE, slope)
            tl.store(state + _STEPS, step_count)
            tl.store(state + _STEP, tl.full([], 1, tl.float64))
        else:
            tl.store(state + _STEP, step / 3)


@Kernel
def store_mixture(
    atoms, log_weights, state, potentials, marginals, atom_count,
    n, m, v_start, width, u_inverse_rho_bits, v_inverse_rho_bits, BLOCK: tl.constexpr,
):  # fmt: skip
    """The potentials at the accepted weights, and their marginals. Padding gets 0."""
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    in_v = columns >= v_start
    is_point = (columns < n) | (in_v & (columns < v_start + m))
    weights = tl.load(state + tl.arange(0, _ATOMS))
    mixture = tl.sum(_load_atoms(atoms, atom_count, width, columns, is_point) * weights[:, None], 0)
    inverse_rho = tl.where(
        in_v, decode_float64(v_inverse_rho_bits), decode_float64(u_inverse_rho_bits)
    )
    exponents = load_log_weights(log_weights + columns, is_point) - inverse_rho * mixture
    exponents -= tl.load(state + _LOG_TOTALS + in_v.to(tl.int32))
    tl.store(potentials + columns, mixture, columns < width)
    tl.store(marginals + columns, tl.exp(exponents), columns < width)
