"""Gram-Schmidt on small frames, the last of which is incomplete."""

import numpy as np
import torch

from slicewise.backends.cuda.frames import orthonormalize_with_triton
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    vectors = np.random.default_rng(0).normal(size=(2, 6, 3))
    q, r = np.linalg.qr(vectors.reshape(4, 3, 3).mT)
    expected = (q * np.sign(r.diagonal(axis1=1, axis2=2))[:, None]).mT.reshape(2, 6, 3)
    actual = orthonormalize_with_triton(torch.tensor(vectors[:, :5].copy(), device=device))
    assert_close(actual, expected[:, :5], 1e-12)
