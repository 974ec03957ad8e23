"""Rotating a loss's directions."""

import numpy as np
import torch

from slicewise.backends.cuda.rotation import rotate_directions
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    for width in (3, 70):
        rows = np.random.default_rng(0).normal(size=(20, width))
        directions = torch.from_numpy(rows).to(device)
        first, second = (
            rotate_directions(directions, width, 1 << 61, torch.full((), count, device=device))
            for count in range(2)
        )
        assert_close(first @ first.T, rows @ rows.T, 1e-12)
        if torch.equal(first, second):
            raise ArithmeticError("call counts 0 and 1 give the same directions")
