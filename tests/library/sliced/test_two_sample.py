import numpy as np
import pytest

import slicewise as sw


@pytest.mark.parametrize("data_kind", ["continuous", "tied", "1d"])
def test_two_sample_test_has_nominal_level_and_power(rng, data_kind):
    def compute_p_value(shift, seed):
        points = rng.standard_normal((55, 1 if data_kind == "1d" else 3), np.float32)
        points = points.round() if data_kind == "tied" else points
        options = {"n_permutations": 99, "n_projections": 16, "seed": seed}
        return sw.two_sample_test(points[:30] + shift, points[30:], **options).p_value

    null_p_values = np.array([compute_p_value(0, seed) for seed in range(600)])
    assert 0.025 < np.mean(null_p_values <= 0.05) < 0.075
    assert 0.44 < np.mean(null_p_values <= 0.5) < 0.56
    assert np.mean([compute_p_value(1, seed) <= 0.05 for seed in range(30)]) > 0.8


def test_two_sample_test_treats_weights_as_counts():
    weighted_result = sw.two_sample_test([0, 1], [0, 1], x_weights=[30, 10], y_weights=[10, 20])
    assert weighted_result == sw.two_sample_test([0] * 30 + [1] * 10, [0] * 10 + [1] * 20)
    assert sw.two_sample_test([1, 1], [1, 1, 1]).p_value == 1
    with pytest.raises(sw.InputError, match=r"x_weights\[0\] .* integer counts"):
        sw.two_sample_test([0, 1], [0, 1], x_weights=[0.3, 0.7])
