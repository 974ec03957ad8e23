"""Angles on great circles, and their adjoint."""

import torch
from torch.nn.functional import normalize

from slicewise.backends.cuda import manifold_test_cases as cases
from slicewise.backends.interface import ANGLE


def run_self_test(device: torch.device) -> None:
    vectors = cases.sample_normal(cases.DIRECTION_COUNT, 2, cases.DIMENSION)
    features = cases.sample_unit_vectors(cases.POINT_COUNT)
    vectors[0, :, 0], features[0, 1:], features[0, 0] = 0, 0, 1  # a point on a circle's axis
    first = normalize(vectors[:, 0])
    second = normalize(vectors[:, 1] - (vectors[:, 1] * first).sum(1, keepdim=True) * first)
    cases.check_projection((ANGLE, 1.0), features, torch.cat([first, second], 1), device)
