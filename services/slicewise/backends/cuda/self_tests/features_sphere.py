"""The features of points on the sphere, their adjoint, and their check."""

import torch

from slicewise.backends.cuda import manifold_test_cases as cases
from slicewise.backends.manifolds import SPHERE, ManifoldModel


def run_self_test(device: torch.device) -> None:
    points = 1.001 * cases.sample_unit_vectors(cases.POINT_COUNT)
    cases.check_features(ManifoldModel(SPHERE, tolerance=0.01), points, device)
