"""Multilayer perceptrons whose parameters are one flat tensor, which is easy to store and update.

They are pure functions. A torch module would have its parameters replaced for each call, which is
not thread-safe when threads share a model.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, silu

from slicewise.core.errors import check_integer

_MAX_BLOCK_ROWS = 8192


def check_hidden_widths(widths: Sequence[int]) -> None:
    for index, width in enumerate(widths):
        check_integer(f"hidden[{index}]", width, 1)


def _get_parameter_sizes(widths: Sequence[int]) -> list[int]:
    """Return the sizes of the weight matrix and the bias of each layer, in storage order."""
    return [size for fan_in, fan_out in pairwise(widths) for size in (fan_out * fan_in, fan_out)]


def count_parameters(widths: Sequence[int]) -> int:
    return sum(_get_parameter_sizes(widths))


def initialize_mlp(
    widths: Sequence[int], rng: np.random.Generator, output_scale: float = 1
) -> Tensor:
    """Sample initial parameters. With `output_scale=0`, the network initially returns 0."""
    deviations = [deviation for fan_in in widths[:-1] for deviation in (fan_in**-0.5, 0)]
    deviations[-2] *= output_scale
    chunks = [
        rng.normal(0, deviation, size)
        for deviation, size in zip(deviations, _get_parameter_sizes(widths), strict=True)
    ]
    return torch.from_numpy(np.concatenate(chunks)).float()


def apply_mlp(widths: Sequence[int], parameters: Tensor, inputs: Tensor) -> Tensor:
    """Each layer stores its row-major weights and then its bias. The activation is SiLU."""
    chunks = parameters.to(inputs).split(_get_parameter_sizes(widths))
    for index, (weight, bias) in enumerate(zip(chunks[::2], chunks[1::2], strict=True)):
        inputs = linear(silu(inputs) if index else inputs, weight.view(len(bias), -1), bias)
    return inputs


@torch.no_grad()
def map_blocks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Apply `function` to blocks of rows, which bounds the memory for activations."""
    return torch.cat([function(block) for block in rows.split(_MAX_BLOCK_ROWS)])
