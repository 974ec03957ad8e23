"""The Triton merge sort against NumPy's stable sort."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

pytest.importorskip("triton")

from slicewise.backends.cuda import sort
from slicewise.backends.layout import get_layout

EXTREMES = [0.0, -0.0, 1e-45, -1e-45, 3e38, -3e38, 1.0, -1.0]


@pytest.mark.parametrize("sizes", [[1], [257, 257], [2600], [3, 1100, 1, 256]], ids=str)
@pytest.mark.parametrize("with_order", [False, True])
def test_sort_is_stable_with_ties_and_extreme_values(device, rng, sizes, with_order):
    starts = np.cumsum([0, *sizes])
    values = rng.choice([*EXTREMES, *rng.normal(size=40)], (1, starts[-1])).astype(np.float32)
    tensor = torch.tensor(values, device=device)
    actual, order = sort.sort_with_triton(tensor, get_layout(starts, tensor), with_order=with_order)
    segments = np.split(values[0], starts[1:-1])
    assert_array_equal(actual.numpy(force=True)[0], np.concatenate(list(map(np.sort, segments))))
    if with_order:
        expected = [segment.argsort(kind="stable") for segment in segments]
        assert_array_equal(order.numpy(force=True)[0], np.concatenate(expected))


def test_sort_gives_a_permutation_for_non_finite_values(device, rng):
    values = rng.choice([np.nan, np.inf, -np.inf, 1], (1, 300)).astype(np.float32)
    tensor = torch.tensor(values, device=device)
    _, order = sort.sort_with_triton(
        tensor, get_layout(np.array([0, 300]), tensor), with_order=True
    )
    assert_array_equal(np.sort(order.numpy(force=True)[0]), np.arange(300))
