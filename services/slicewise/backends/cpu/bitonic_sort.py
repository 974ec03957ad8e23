"""A bitonic sorting network that sorts the eight lanes of a panel at once.

A network compares the same positions for any data, so one vector minimum and maximum serve eight
slices, and there is no slow case. Three levels of comparators are applied for each load and store,
and blocks are completed depth first, while they are in the cache. A merge skips the rows that are
already in place, so nearly sorted keys are faster.

Every comparator moves the larger key to the higher row. Rows past the end can therefore be treated
as +infinity, and any size works: they all map to one padding row, which the caller fills.
"""

from itertools import product
from typing import Any

from numba import types
from numba.extending import intrinsic

from slicewise.backends.cpu.jit import inline, routine
from slicewise.backends.cpu.simd import (
    LANES,
    emit_less_than,
    emit_vector_address,
    get_pointer,
    is_any_less,
    load,
)

Comparators = list[tuple[int, int]]

MAX_KEY = 2**31 - 1  # of int32 keys, for the padding row

_MAX_TRANSPOSITION_PASSES = 8  # they cost about as much as a sort of each leaf
_CACHED_ROWS = 512  # a block that fits the L1 cache
_LEAF_ROWS = 32  # sorted by one straight-line network


def _build_half_cleaners(size: int, distance: int) -> Comparators:
    """Return the levels at `distance`, `distance` / 2, ... 1, which sort bitonic runs.

    The runs have length 2 * `distance`.
    """
    distances = [distance >> level for level in range(distance.bit_length())]
    return [(row, row + step) for step in distances for row in range(size) if not row & step]


def _build_merge_network(size: int) -> Comparators:
    """Return a merge of two sorted halves. Its first level compares mirrored rows."""
    return [(row, size - 1 - row) for row in range(size // 2)] + _build_half_cleaners(
        size, size // 4
    )


def _build_odd_even_merge(rows: range) -> Comparators:
    if len(rows) == 2:
        return [(rows[0], rows[1])]
    neighbors = list(zip(rows[1:-1:2], rows[2::2], strict=True))
    return _build_odd_even_merge(rows[::2]) + _build_odd_even_merge(rows[1::2]) + neighbors


def _build_sort_network(rows: range) -> Comparators:
    """Return Batcher's odd-even merge sort, depth first, so that few registers are spilled."""
    half = len(rows) // 2
    if not half:
        return []
    halves = _build_sort_network(rows[:half]) + _build_sort_network(rows[half:])
    return halves + _build_odd_even_merge(rows)


def _create_network_intrinsic(comparators: Comparators) -> Any:
    """Create an intrinsic that loads a few rows, applies `comparators`, and stores them.

    Half of the rows start at `low` and half at `high`, `stride` apart. `order` is permuted with the
    keys, unless it is None. Rows past `padding_row` map to it, unless it is None.
    """
    half_size = (max(map(max, comparators)) + 1) // 2

    @intrinsic
    def apply_network(
        _: Any, keys: Any, order: Any, low: Any, high: Any, stride: Any, padding_row: Any
    ) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            *arrays, first, second, step, end = values
            rows = [
                builder.add(start, builder.mul(step, step.type(index)))
                for start in (first, second)
                for index in range(half_size)
            ]
            if padding_row is not types.none:
                rows = [builder.select(builder.icmp_signed("<", r, end), r, end) for r in rows]
            offsets = [builder.mul(row, row.type(LANES)) for row in rows]
            addresses = [
                [
                    emit_vector_address(context, builder, array_type, array, offset)
                    for offset in offsets
                ]
                for array_type, array in zip((keys, order), arrays, strict=True)
                if array_type is not types.none
            ]
            _emit_network(builder, keys.dtype, addresses, comparators)
            return context.get_dummy_value()

        return types.none(keys, order, types.intp, types.intp, types.intp, padding_row), codegen

    return apply_network


def _emit_network(
    builder: Any, dtype: Any, addresses: list[list[Any]], comparators: Comparators
) -> None:
    """Load each row at its first comparator and store it after its last, to save registers."""
    vectors_by_array: list[dict[int, Any]] = [{} for _ in addresses]
    last_uses = {row: index for index, pair in enumerate(comparators) for row in pair}
    for index, pair in enumerate(comparators):
        entries = list(product(zip(addresses, vectors_by_array, strict=True), pair))
        for (column, vectors), row in entries:
            if row not in vectors:
                vectors[row] = builder.load(column[row], align=1)
        _emit_compare_exchange(builder, dtype, vectors_by_array, *pair)
        for (column, vectors), row in entries:
            if last_uses[row] == index:
                builder.store(vectors[row], column[row], align=1)


def _emit_compare_exchange(
    builder: Any, dtype: Any, vectors_by_array: list[dict[int, Any]], a: int, b: int
) -> None:
    keys, *payloads = vectors_by_array
    low, high = keys[a], keys[b]
    should_swap = emit_less_than(builder, dtype, high, low)
    keys[a] = builder.select(should_swap, high, low)
    # A separate comparison lets LLVM recognize a maximum.
    keys[b] = builder.select(emit_less_than(builder, dtype, low, high), high, low)
    for order in payloads:
        # An XOR swap measured faster than two blends.
        swap_bits = builder.and_(
            builder.xor(order[a], order[b]), builder.sext(should_swap, order[a].type)
        )
        order[a], order[b] = builder.xor(order[a], swap_bits), builder.xor(order[b], swap_bits)


_sort_leaf = _create_network_intrinsic(_build_sort_network(range(_LEAF_ROWS)))
_sort8 = _create_network_intrinsic(_build_sort_network(range(8)))
_clean2 = _create_network_intrinsic(_build_half_cleaners(2, 1))
_clean4 = _create_network_intrinsic(_build_half_cleaners(4, 2))
_clean8 = _create_network_intrinsic(_build_half_cleaners(8, 4))
_merge2 = _create_network_intrinsic(_build_merge_network(2))
_merge4 = _create_network_intrinsic(_build_merge_network(4))
_merge8 = _create_network_intrinsic(_build_merge_network(8))


@inline
def _start_merge(keys: Any, order: Any, size: int, stride: int, padding_row: Any) -> None:
    """Turn two sorted halves of `size` rows into ascending bitonic runs of `stride` rows."""
    mirror = size // 2 + stride - 1
    if size == 8 * stride:
        for row in range(stride):
            _merge8(keys, order, row, mirror - row, stride, padding_row)
    elif size == 4 * stride:
        for row in range(stride):
            _merge4(keys, order, row, mirror - row, stride, padding_row)
    else:
        for row in range(stride):
            _merge2(keys, order, row, mirror - row, stride, padding_row)


@inline
def _split_complete_runs(keys: Any, order: Any, start: int, stop: int, stride: int) -> None:
    while start < stop:
        for row in range(stride):
            _clean8(keys, order, start + row, start + row + 4 * stride, stride, None)
        start += 8 * stride


@inline
def _split_runs(keys: Any, order: Any, start: int, stop: int, size: int, n: int) -> None:
    """Split each bitonic run of `size` rows into eight bitonic runs in ascending order."""
    stride = size // 8
    complete_stop = min(stop, n & -size)
    # A stride known at compile time saves the address arithmetic, a third of the instructions.
    if stride == 1:
        _split_complete_runs(keys, order, start, complete_stop, 1)
    elif stride == 8:
        _split_complete_runs(keys, order, start, complete_stop, 8)
    elif stride == 64:
        _split_complete_runs(keys, order, start, complete_stop, 64)
    else:
        _split_complete_runs(keys, order, start, complete_stop, stride)
    if complete_stop < stop:
        for row in range(complete_stop, min(complete_stop + stride, n)):
            _clean8(keys, order, row, row + 4 * stride, stride, n)


@routine
def _merge_halves(keys: Any, order: Any, size: int, n: int) -> None:
    """Merge the two sorted halves of the first `size` rows."""
    stride = 1
    while 8 * stride < size:
        stride *= 8
    if size > n:
        _start_merge(keys, order, size, stride, n)
    elif stride == 8:
        _start_merge(keys, order, size, 8, None)
    else:
        _start_merge(keys, order, size, stride, None)
    for block in range(0, min(size, n), _CACHED_ROWS):
        run_length = stride
        while run_length > 1:
            if block & (run_length - 1) == 0:
                stop = min(size, block + max(run_length, _CACHED_ROWS))
                _split_runs(keys, order, block, stop, run_length, n)
            run_length //= 8


@inline
def _find_overlap(keys: Any, middle: int, run_length: int, n: int) -> int:
    """Return how many rows on each side of `middle` a merge may move: a power of two."""
    left_max, right_min = load(keys, (middle - 1) * LANES), load(keys, middle * LANES)
    while run_length > 4:
        left = load(keys, (middle - run_length // 2 - 1) * LANES)
        right = load(keys, min(middle + run_length // 2, n) * LANES)
        if is_any_less(right_min, left) or is_any_less(right, left_max):
            break
        run_length //= 2
    return run_length


@routine
def sort_rows(keys: Any, order: Any, start: int, stop: int, n: int) -> None:
    """Advance the sort of n rows from `start`, a multiple of 32, to `stop`. It ends at n.

    Row n of `keys` must hold the largest possible key. No other row from `stop` on is read.
    """
    for leaf_start in range(start, stop, _LEAF_ROWS):
        leaf_stop = leaf_start + _LEAF_ROWS
        if leaf_stop <= n:
            _sort_leaf(keys, order, leaf_start, leaf_start + _LEAF_ROWS // 2, 1, None)
        else:
            _sort_leaf(keys, order, leaf_start, leaf_start + _LEAF_ROWS // 2, 1, n)
        run_length = _LEAF_ROWS
        while run_length < n and (leaf_stop >= n or leaf_stop & run_length == 0):
            middle = (leaf_start & -2 * run_length) + run_length
            if middle < n:
                first = middle - _find_overlap(keys, middle, run_length, n)
                offset, size = first * LANES, 2 * (middle - first)
                _merge_halves(
                    get_pointer(keys, offset), get_pointer(order, offset), size, n - first
                )
            run_length *= 2


@routine
def sort_bitonic_rows(keys: Any, order: Any, n: int) -> None:
    """Sort n rows of keys that decrease and then increase, which takes a single merge."""
    run_length = 8
    while 8 * run_length < 2 * n:
        run_length *= 8
    if n > 2 * run_length:
        for row in range(run_length):
            _clean4(keys, order, row, row + 2 * run_length, run_length, n)
    elif n > run_length:
        for row in range(n - run_length):
            _clean2(keys, order, row, row + run_length, run_length, None)
    while run_length > 1:
        _split_runs(keys, order, 0, (n + run_length - 1) & -run_length, run_length, n)
        run_length //= 8


@inline
def _is_sorted(keys: Any, n: int) -> bool:
    for row in range(LANES, n * LANES, LANES):
        if is_any_less(load(keys, row), load(keys, row - LANES)):
            return False
    return True


@routine
def try_sort_locally(keys: Any, order: Any, n: int) -> bool:
    """Move keys by a few rows, and return whether that has sorted them. Row n is the padding."""
    if _is_sorted(keys, n):
        return True
    for row in range(0, n, 8):
        _sort8(keys, order, row, row + 4, 1, n)
    # Odd-even transposition of sorted blocks of four: a pass moves a key up to four rows.
    for pass_index in range(1, _MAX_TRANSPOSITION_PASSES):
        for row in range(4 * (pass_index & 1), n - 4, 8):
            _merge8(keys, order, row, row + 4, 1, n)
        if _is_sorted(keys, n):
            return True
    return False
