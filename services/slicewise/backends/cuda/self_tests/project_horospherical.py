"""The horospherical projection of hyperbolic space, and its adjoint."""

import torch

from slicewise.backends.cuda.manifold_test_cases import check_hyperbolic_projection
from slicewise.backends.interface import HOROSPHERICAL


def run_self_test(device: torch.device) -> None:
    check_hyperbolic_projection(HOROSPHERICAL, device)
