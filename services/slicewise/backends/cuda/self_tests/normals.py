"""NumPy's normal samples. A NumPy release that changes its algorithm fails here."""

import numpy as np
import torch

from slicewise.backends.cuda.normals import compute_normals
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    # Each of these seeds has a sample in the tail whose first attempt is rejected.
    generators = [np.random.default_rng(seed) for seed in (41, 57)]
    actual = compute_normals(generators, 1500, torch.empty(0, device=device))
    assert_close(actual, np.stack([rng.standard_normal(1500) for rng in generators]), 1e-13)
