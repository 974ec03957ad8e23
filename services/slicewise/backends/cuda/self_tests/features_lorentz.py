"""The features of points on the hyperboloid, their adjoint, and their check."""

import torch

from slicewise.backends.cuda import manifold_test_cases as cases
from slicewise.backends.manifolds import LORENTZ, ManifoldModel


def run_self_test(device: torch.device) -> None:
    points = cases.sample_normal(cases.POINT_COUNT, cases.DIMENSION + 1)
    points[:, 0] = (4 + points[:, 1:].square().sum(1)).sqrt()
    cases.check_features(ManifoldModel(LORENTZ, 2, 1e-3), points, device)
