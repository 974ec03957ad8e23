"""The affine-invariant Busemann function, by Gram-Schmidt."""

import torch

from slicewise.backends.cuda.factorizations import compute_log_pivots
from slicewise.backends.cuda.manifold_test_cases import sample_normal
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    for size in (3, 17):  # one warp, and two
        factors, bases = sample_normal(11, size, size), sample_normal(3, size, size)
        weights = sample_normal(3, size)
        roots = torch.linalg.qr(factors.mT @ bases[:, None]).R.diagonal(dim1=-2, dim2=-1)
        actual = compute_log_pivots(factors.to(device), bases.to(device), weights.to(device))
        assert_close(actual, (roots.square().log() * weights[:, None]).sum(-1), 1e-10)
