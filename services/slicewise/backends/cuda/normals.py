"""The standard normal samples of NumPy generators, computed on a GPU."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.cuda.triton_kernels import normals as normal_kernels
from slicewise.backends.cuda.triton_kernels.normals import (
    BLOCK_SIZE,
    LAYER_COUNT,
    MULTIPLIER,
    OVERLAP,
)
from slicewise.backends.devices import DeviceCache, copy_to_device

_MODULUS = 1 << 128
_TAIL_START = 3.6541528853610088  # the radius at which 256 layers have equal areas
#: A sample takes 1.022 words on average. With one extra block, the margin is over 15 σ.
_WORDS_PER_SAMPLE = 1.03

_tables = DeviceCache(64)


def compute_normals(generators: Sequence[np.random.Generator], size: int, like: Tensor) -> Tensor:
    """Return a row of `standard_normal(size)` for each PCG64 generator, which is not advanced."""
    jumps, layers = _tables.get(
        None,
        like,
        lambda: (copy_to_device(_compute_jumps(), like), copy_to_device(_compute_layers(), like)),
    )
    states = [generator.bit_generator.state["state"] for generator in generators]
    numbers = [state[name] for state in states for name in ("state", "inc")]
    block_count = math.ceil(size * _WORDS_PER_SAMPLE / (BLOCK_SIZE - OVERLAP)) + 1
    program_count = len(generators) * block_count
    output = layers.new_empty((len(generators), size))
    samples = layers.new_empty(program_count * BLOCK_SIZE)
    counts = layers.new_empty((len(generators), block_count), dtype=torch.int64)
    halves = copy_to_device(_split_halves(numbers), like)
    normal_kernels.sample_blocks(program_count, halves, jumps, layers, samples, counts, block_count)
    normal_kernels.concatenate_blocks(
        program_count, samples, counts, counts.cumsum(1), output, block_count, size
    )
    return output


def _split_halves(numbers: list[int]) -> np.ndarray:
    """Return the high and the low 64 bits of each number."""
    return np.array([divmod(number, 1 << 64) for number in numbers], np.uint64).view(np.int64)


@cache
def _compute_jumps() -> np.ndarray:
    """Return the sums of MULTIPLIER^k over k < n, in the order that `sample_blocks` reads."""
    sums = list(accumulate([1] * BLOCK_SIZE, lambda total, _: (total * MULTIPLIER + 1) % _MODULUS))
    total = sums[BLOCK_SIZE - OVERLAP - 1]
    for _ in range(31):  # twice the steps multiply a sum by 1 + MULTIPLIER^n
        sums.append(total)
        total = total * (2 + (MULTIPLIER - 1) * total) % _MODULUS
    return _split_halves(sums)


@cache
def _compute_layers() -> np.ndarray:
    """Build the ziggurat of Marsaglia and Tsang (2000). Layer 0 is the base, and 1 the top."""

    def compute_height(x: float) -> float:
        return math.exp(-x * x / 2)

    tail_area = math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    area, widths = _TAIL_START * compute_height(_TAIL_START) + tail_area, [_TAIL_START]
    while len(widths) < LAYER_COUNT - 1:
        widths.insert(0, math.sqrt(-2 * math.log(area / widths[0] + compute_height(widths[0]))))
    return np.array(
        [
            [area / compute_height(_TAIL_START), *widths],
            [_TAIL_START, 0, *widths[:-1]],
            [1, *map(compute_height, widths)],
        ]
    )
