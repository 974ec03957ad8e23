"""Sorting each measure's coordinates along each direction."""

import torch
from torch import Tensor

from slicewise.backends.cuda.triton_kernels import sort as sort_kernels
from slicewise.backends.layout import Layout
from slicewise.backends.selection import has_kernel

MAX_PACKED_LENGTH = 1 << sort_kernels.INDEX_BITS
MIN_TILE_BITS, MAX_TILE_BITS = 8, 10
MERGE_TILE_BITS = 9
_WARP_BITS = 5
_UNPACK_BLOCK = 1024


def sort_keys(values: Tensor, *, packed: bool, ragged: Layout | None = None) -> Tensor:
    """Sort each row of contiguous `values`, or each of its `ragged` segments. Overwrites `values`.

    With `packed`, float32 values give float64 keys that also hold their indices.
    """
    row_count, row_length = values.shape
    max_size = ragged.max_size if ragged else row_length
    tile_bits = min(max((max_size - 1).bit_length(), MIN_TILE_BITS), MAX_TILE_BITS)
    keys = torch.empty_like(values, dtype=torch.float64) if packed else values
    tables = (values,) * 3
    if ragged:
        tables = ragged.starts, ragged.chunks.segment_indices, ragged.chunks.ranks

    def count_row_programs(bits: int) -> int:
        return ragged.chunks.total if ragged else -(-row_length >> bits)

    row_programs = count_row_programs(tile_bits)
    sort_kernels.sort_tiles(
        row_count * row_programs,
        *(values, keys, *tables, row_length, row_programs, tile_bits, _WARP_BITS, bool(ragged)),
        num_warps=1,
    )
    run_length, row_programs = 1 << tile_bits, count_row_programs(MERGE_TILE_BITS)
    scratch = torch.empty_like(keys) if run_length < max_size else keys
    while run_length < max_size:
        sort_kernels.merge_runs(
            row_count * row_programs,
            *(keys, scratch, *tables, row_length, row_programs, run_length),
            *(MERGE_TILE_BITS, bool(ragged)),
            num_warps=1,
        )
        keys, scratch, run_length = scratch, keys, 2 * run_length
    return keys


def sort_with_triton(
    values: Tensor, layout: Layout, *, with_order: bool
) -> tuple[Tensor, Tensor | None]:
    if layout.has_equal_sizes:
        keys = sort_keys(values.view(-1, layout.max_size), packed=with_order).view(values.shape)
    else:
        keys = sort_keys(values, packed=with_order, ragged=layout)
    if not with_order:
        return keys, None
    order, count = torch.empty_like(values, dtype=torch.int32), values.numel()
    sort_kernels.unpack_keys(-(-count // _UNPACK_BLOCK), keys, values, order, count, _UNPACK_BLOCK)
    return values, order


def sort_with_torch(values: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The reference for `sort_with_triton`. It also gives the order of float64 values."""
    if layout.has_equal_sizes:
        values, order = values.unflatten(1, (layout.count, -1)).sort(stable=True)
        return values.flatten(1).contiguous(), order.flatten(1).int().contiguous()
    values, order = values.sort(stable=True)
    segment_indices, indices = layout.segment_indices[order].sort(stable=True)
    order = order.gather(1, indices) - layout.starts[segment_indices]
    return values.gather(1, indices).contiguous(), order.int().contiguous()


def sort_segments(
    values: Tensor, layout: Layout, *, with_order: bool
) -> tuple[Tensor, Tensor | None]:
    """Stably sort each measure in each row of (slices, points) `values`, which it may overwrite.

    Returns:
        The sorted values and, at least if `with_order`, each one's int32 index in its measure.
    """
    if values.dtype == torch.float64:
        is_supported = not with_order and has_kernel("sort_float64", values)
    elif with_order:
        is_supported = layout.max_size <= MAX_PACKED_LENGTH and has_kernel("sort_indices", values)
    else:
        is_supported = has_kernel("sort", values)
    if is_supported:
        return sort_with_triton(values, layout, with_order=with_order)
    return sort_with_torch(values, layout)
