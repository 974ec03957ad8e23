"""Frank-Wolfe on the dual of unbalanced transport, with one program for each slice.

A slice has three vectors in sorted order, laid out as in `potentials`:

- `potentials` is a mixture of feasible potentials, so its dual value is a lower bound.
- `best` are the potentials whose marginals have given the least primal cost, an upper bound.
- `vertex` are the balanced potentials of the latest query.

An iteration queries a point between `best` and `potentials`, and moves `potentials` toward that
query's vertex by a line search. The marginals of `potentials` itself would overshoot, so its weight
in the query falls like 1 / iteration, as in an accelerated gradient method.
"""

import triton
import triton.language as tl

from slicewise.backends.cuda.jit import Kernel
from slicewise.backends.cuda.triton_kernels.arithmetic import decode_float64
from slicewise.backends.cuda.triton_kernels.potentials import (
    compute_increments,
    locate_side,
    locate_slice,
    store_cdf,
)
from slicewise.backends.cuda.triton_kernels.softmin import (
    accumulate_sums,
    compute_softmin,
    create_sums,
    load_log_weights,
)

# The columns of a slice's state, which starts as zeros. U_VALUE is u's term of LOWER.
LOWER, UPPER, U_VALUE, ITERATIONS, _QUERY_PENALTY, _LOG_TOTALS, STATE_SIZE = (
    tl.constexpr(offset) for offset in (0, 1, 2, 3, 4, 5, 7)
)


@triton.jit
def _get_query_weight(iteration):
    """The constants took the fewest iterations on Gaussian and bimodal clouds."""
    return 5 / (iteration + 6).to(tl.float64)


@triton.jit
def _load_step(vectors, indices, mask, steps):
    """`potentials` and `best` after a step, and the next query."""
    potentials, best, vertex = vectors
    vertex_weight, best_weight, query_weight = steps
    old = tl.load(potentials + indices, mask, 0)
    new = old + vertex_weight * (tl.load(vertex + indices, mask, 0) - old)
    new_best = tl.load(best + indices, mask, 0)
    new_best += best_weight * (old - new_best)
    return new, new_best, new_best + query_weight * (new - new_best)


@triton.jit
def _evaluate_step(
    vectors, log_weights, start, size, inverse_rho, steps, has_vectors,
    BLOCK: tl.constexpr, THREADS: tl.constexpr,
):  # fmt: skip
    """One side's dual value and log total after a step, and its query's penalty and log total."""
    rows = tl.arange(0, BLOCK // THREADS)[:, None]  # a thread sums its column by itself
    sums, query_sums, first = create_sums(THREADS), create_sums(THREADS), size * 0
    while first < size:
        ranks = first + rows * THREADS + tl.arange(0, THREADS)[None, :]
        logs = load_log_weights(log_weights + start + ranks, ranks < size)
        new, _, query = _load_step(vectors, start + ranks, ranks < size * has_vectors, steps)
        sums = accumulate_sums(sums, logs, new, inverse_rho)
        query_sums = accumulate_sums(query_sums, logs, query, inverse_rho)
        first += BLOCK
    value, _penalty, log_total = compute_softmin(sums, inverse_rho)
    _value, query_penalty, query_log_total = compute_softmin(query_sums, inverse_rho)
    return value, log_total, query_penalty, query_log_total


@triton.jit
def _apply_step(
    vectors, log_weights, cdf, start, size, inverse_rho, steps, has_vectors, query_log_total,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Store one side of a step, and the CDF of the next query's marginal."""
    first, carry = size * 0, tl.zeros([], tl.int64)
    while first < size:
        ranks = first + tl.arange(0, BLOCK)
        indices, mask = start + ranks, ranks < size
        logs = load_log_weights(log_weights + indices, mask)
        new, new_best, query = _load_step(vectors, indices, ranks < size * has_vectors, steps)
        marginal = tl.exp(logs - inverse_rho * query - query_log_total)
        carry = store_cdf(cdf + indices, marginal, mask, carry)
        tl.store(vectors[0] + indices, new, mask)
        tl.store(vectors[1] + indices, new_best, mask)
        first += BLOCK


@triton.jit
def _find_vertex(
    vectors, log_weights, operand, opposite, offset, start, inverse_rho, log_total, p,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Store one side of the vertex. Return its terms of the query's transport cost, and of the
    dual's slope and curvature toward the vertex."""
    size, zeros = operand[2], tl.zeros([BLOCK], tl.float64)
    first, carry, costs, slopes, squares = size * 0, p * 0, zeros, zeros, zeros
    while first < size:
        ranks = first + tl.arange(0, BLOCK)
        indices, mask = start + ranks, ranks < size
        potentials = tl.load(vectors[0] + indices, mask, 0)
        logs = load_log_weights(log_weights + indices, mask)
        increments, block_costs = compute_increments(operand, opposite, offset, ranks, p)
        vertex = carry + tl.cumsum(increments, 0)
        tl.store(vectors[2] + indices, vertex, mask)
        weighted = tl.exp(logs - inverse_rho * potentials - log_total) * (vertex - potentials)
        slopes, squares = slopes + weighted, squares + weighted * (vertex - potentials)
        first, carry, costs = first + BLOCK, carry + tl.sum(increments, 0), costs + block_costs
    slope = tl.sum(slopes, 0)
    return tl.sum(costs, 0), slope, inverse_rho * (tl.sum(squares, 0) - slope * slope)


@Kernel
def solve_slices(
    u_values, v_values, offsets, log_weights, potentials, best, vertex, cdf, states, max_gaps,
    log_weights_stride, max_iterations, tolerance_bits, n, m, v_start, width,
    u_inverse_rho_bits, v_inverse_rho_bits, p_bits, BLOCK: tl.constexpr, THREADS: tl.constexpr,
):  # fmt: skip
    """Start or resume each slice, until upper - lower <= its max_gap + tolerance * upper.

    Iteration 0 only initializes the vectors. ITERATIONS counts it too.
    """
    row, p = tl.program_id(0).to(tl.int64), decode_float64(p_bits)
    vectors = potentials + row * width, best + row * width, vertex + row * width
    log_weights += row * log_weights_stride
    cdf += row * width
    state, offset = states + row * STATE_SIZE, tl.load(offsets + row)
    u_inverse_rho = decode_float64(u_inverse_rho_bits)
    v_inverse_rho = decode_float64(v_inverse_rho_bits)
    max_gap, tolerance = tl.load(max_gaps + row), decode_float64(tolerance_bits)
    lower, upper, u_value = tl.load(state + LOWER), tl.load(state + UPPER), tl.load(state + U_VALUE)
    query_penalty = tl.load(state + _QUERY_PENALTY)
    u_log_total, v_log_total = tl.load(state + _LOG_TOTALS), tl.load(state + _LOG_TOTALS + 1)
    iteration, zero = tl.load(state + ITERATIONS).to(tl.int32), p * 0
    while (iteration <= max_iterations) & (
        (iteration < 2) | (upper - lower > max_gap + tolerance * upper)
    ):
        cost, slope, curvature = query_penalty, zero, zero
        has_vectors = tl.minimum(iteration, 1)
        side = 2 - 2 * has_vectors
        while side < 2:
            operand, opposite, side_offset = locate_slice(
                u_values, v_values, offset, cdf, row, side, n, m, v_start
            )
            side_cost, side_slope, side_curvature = _find_vertex(
                vectors, log_weights, operand, opposite, side_offset, side * v_start,
                tl.where(side == 0, u_inverse_rho, v_inverse_rho),
                tl.where(side == 0, u_log_total, v_log_total), p, BLOCK,
            )  # fmt: skip
            cost, slope, side = cost + side_cost, slope + side_slope, side + 1
            curvature += side_curvature
        tl.debug_barrier()

        improved = (iteration < 2) | (cost < upper)
        upper = tl.where(improved, tl.maximum(cost, 0), upper)
        best_weight = tl.where(improved, _get_query_weight(iteration - 1), 0)
        query_weight = _get_query_weight(iteration)
        step = tl.where(slope > 0, slope / tl.maximum(curvature, tl.where(slope > 0, slope, 1)), 0)

        # Backtrack from Newton's step. Both sides share a loop, which halves the code.
        u_query_log_total, v_query_log_total, value, side = zero, zero, zero, side * 0
        while side < 2:
            start, size = locate_side(side, n, m, v_start)
            side_value, log_total, penalty, query_log_total = _evaluate_step(
                vectors, log_weights, start, size,
                tl.where(side == 0, u_inverse_rho, v_inverse_rho),
                (step, best_weight, query_weight), has_vectors, BLOCK, THREADS,
            )  # fmt: skip
            if side == 0:
                u_value, u_log_total, u_query_log_total = side_value, log_total, query_log_total
                query_penalty, side = penalty, side + 1
            else:
                value, v_log_total = u_value + side_value, log_total
                v_query_log_total, query_penalty = query_log_total, query_penalty + penalty
                is_negligible = (step * slope <= 1e-14 * tl.abs(lower)) | (step < 1e-15)
                backtracks = (value < lower + 0.2 * step * slope) & ~is_negligible
                step, side = tl.where(backtracks, step / 3, step), tl.where(backtracks, 0, 2)
        lower, side = value, side * 0
        tl.debug_barrier()

        while side < 2:
            start, size = locate_side(side, n, m, v_start)
            _apply_step(
                vectors, log_weights, cdf, start, size,
                tl.where(side == 0, u_inverse_rho, v_inverse_rho),
                (step, best_weight, query_weight), has_vectors,
                tl.where(side == 0, u_query_log_total, v_query_log_total), BLOCK,
            )  # fmt: skip
            side += 1
        tl.debug_barrier()
        iteration += 1
    tl.store(state + LOWER, lower)
    tl.store(state + UPPER, upper)
    tl.store(state + U_VALUE, u_value)
    tl.store(state + ITERATIONS, iteration.to(tl.float64))
    tl.store(state + _QUERY_PENALTY, query_penalty)
    tl.store(state + _LOG_TOTALS, u_log_total)
    tl.store(state + _LOG_TOTALS + 1, v_log_total)
