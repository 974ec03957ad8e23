"""The features of points in the Poincaré ball, their adjoint, and their check."""

import torch

from slicewise.backends.cuda import manifold_test_cases as cases
from slicewise.backends.manifolds import POINCARE, ManifoldModel


def run_self_test(device: torch.device) -> None:
    points = cases.sample_unit_vectors(cases.POINT_COUNT) * 1.5
    points[0] *= 1.33333  # near the boundary
    cases.check_features(ManifoldModel(POINCARE, 2), points, device)
