import numpy as np
import pytest
from numpy.testing import assert_allclose

import slicewise as sw


@pytest.mark.parametrize("p", [2, 300])
def test_exact_distance_is_accurate_far_below_diameter_of_data(rng, p):
    small_clouds = rng.normal(size=(2, 20, 2)) * 1e-9
    x, y = (np.concatenate([cloud, cloud + np.eye(2)[0]]) for cloud in small_clouds)
    expected = sw.distance(*(small_clouds * 1e9), method="exact", p=p).distance * 1e-9
    assert_allclose(sw.distance(x, y, method="exact", p=p).distance, expected, 1e-5)
