"""Sliced distances for a list of pairs of measures, rather than for all pairs, on the line."""

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cuda.jit import encode_float64
from slicewise.backends.cuda.slices import create_sorters
from slicewise.backends.cuda.statistics import iterate_direction_blocks
from slicewise.backends.cuda.triton_kernels import transport as transport_kernels
from slicewise.backends.devices import copy_to_device
from slicewise.backends.interface import Problem
from slicewise.backends.reference.transport_1d import compute_weighted_norm

_BLOCK, _WARPS = 64, 1


@torch.no_grad()
def compute_pair_distances(problem: Problem, pairs: np.ndarray, max_entries: int) -> Tensor:
    """See `Backend.compute_pair_distances`."""
    sides = list(zip(create_sorters(problem), copy_to_device(pairs, problem.x.points), strict=True))
    # The points of the larger measures have the shorter intervals.
    sides.sort(key=lambda side: side[0].layout.total / side[0].layout.count)
    (v_sorter, v_indices), (u_sorter, u_indices) = sides
    pair_count, point_count = pairs.shape[1], u_sorter.layout.total + v_sorter.layout.total
    memory_factor = problem.projection.autograd_memory_factor if problem.projection else 1
    block_distances, slice_weight = [], 1 / len(problem.directions)
    entries_per_direction = point_count * -(-memory_factor // 4) + pair_count
    for _, block in iterate_direction_blocks(problem, entries_per_direction, max_entries):
        u, v = (sorter.sort(block, with_order=False) for sorter in (u_sorter, v_sorter))
        slice_distances = u.projected_centers.new_empty(len(block), pair_count)
        transport_kernels.compute_pair_distances(
            slice_distances.numel(),
            *(*u.arguments, *v.arguments, u_indices, v_indices, pair_count),
            *(encode_float64(problem.p), slice_distances, _BLOCK),
            num_warps=_WARPS,
        )
        block_distances.append(compute_weighted_norm(slice_distances.T, slice_weight, problem.p))
    if len(block_distances) == 1:
        return block_distances[0]
    return compute_weighted_norm(torch.stack(block_distances, 1), 1.0, problem.p)
