import numpy as np
import pytest
import torch

import slicewise as sw


@pytest.mark.parametrize("change", ["shift", "stretch"])
def test_max_sliced_finds_the_differing_axis_in_high_dimension(rng, change):
    x, axis = rng.normal(size=(400, 100)), np.eye(100)[17]
    y = x + 3 * axis if change == "shift" else x * (1 + 2 * axis)
    with torch.inference_mode():
        result = sw.distance(x, y, aggregate="max")
    assert abs(result.direction[17]) > 0.98
    assert result.distance >= sw.distance(x[:, 17], y[:, 17]).distance * (1 - 1e-6)
