"""The features of latitudes and longitudes, their adjoint, and their check."""

import torch

from slicewise.backends.cuda import manifold_test_cases as cases
from slicewise.backends.manifolds import LAT_LON, ManifoldModel


def run_self_test(device: torch.device) -> None:
    points = cases.sample_normal(2 * cases.POINT_COUNT, 2).tanh() * 90
    points[:, 1] *= 4
    cases.check_features(ManifoldModel(LAT_LON), points, device)
