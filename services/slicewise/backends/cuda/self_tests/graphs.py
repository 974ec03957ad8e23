"""Capturing and replaying a CUDA graph."""

import torch

from slicewise.backends.cuda.graphs import GraphedFunction
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    replay = GraphedFunction(lambda values: [values.cumsum(0)], 1)
    for offset in range(3):
        values = torch.arange(offset, offset + 5, device="cpu")
        assert_close(replay(values.to(device))[0], values.cumsum(0), 0)
