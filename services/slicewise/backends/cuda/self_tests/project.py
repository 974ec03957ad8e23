"""The float32 matrix product, with and without tensor cores."""

import torch

from slicewise.backends.cuda import matmul
from slicewise.backends.cuda.self_test_cases import assert_close


def run_self_test(device: torch.device) -> None:
    generator = torch.Generator().manual_seed(0)
    for dimension in (3, 48):
        directions = torch.randn(
            35, dimension, generator=generator, dtype=torch.float64, device="cpu"
        )
        points = torch.randn(130, dimension, generator=generator, dtype=torch.float32, device="cpu")
        actual = matmul.project_points(directions.to(device), points.to(device))
        assert_close(actual, directions @ points.double().T, 2e-6)
