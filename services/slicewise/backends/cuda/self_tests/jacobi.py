"""Jacobi rotations, which make the columns of small matrices orthogonal."""

import torch

from slicewise.backends.cuda.factorizations import orthogonalize_columns
from slicewise.backends.cuda.manifold_test_cases import sample_normal
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    # Several programs of one warp, and a program of two. The interpreter would take long on that.
    for count, size in ((20, 3), (3, 22))[: 1 + (device.type == "cuda")]:
        factors = sample_normal(count, size, size)
        columns = orthogonalize_columns(factors.to(device)).cpu()
        assert_close(columns @ columns.mT, factors @ factors.mT, 1e-13)
        assert_close(columns.mT @ columns, columns.square().sum(1).diag_embed(), 1e-13)
