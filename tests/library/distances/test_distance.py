import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from tests.support.oracles import compute_lp_cost, compute_pot_distance

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-6), (np.float64, 1e-11)])
@pytest.mark.parametrize("p", [1, 1.5, 2, 2.7, 3])
@pytest.mark.parametrize(
    ("n", "m", "d", "weighted"),
    [(64, 64, 3, ""), (101, 37, 9, ""), (50, 70, 300, "xy"), (700, 600, 2, "x"), (1, 5, 4, "y")],
)
def test_distance_matches_pot_with_same_directions(rng, dtype, rtol, p, n, m, d, weighted):
    x, y = rng.normal(size=(n, d)).astype(dtype), rng.gamma(2, size=(m, d)).astype(dtype)
    a = rng.random(n) if "x" in weighted else None
    b = rng.random(m) if "y" in weighted else None
    result = sw.distance(x, y, x_weights=a, y_weights=b, p=p, n_projections=21, seed=3)
    expected = compute_pot_distance(x, y, sw.draw_directions(d, n_projections=21, seed=3), a, b, p)
    assert result.distance.numpy().dtype == dtype
    assert_allclose([result.distance, result.cost ** (1 / p)], expected, rtol=rtol)


@pytest.mark.parametrize("p", [1, 2, 3.3])
def test_distance_1d_matches_linear_program(rng, p):
    x, y = rng.integers(5, size=9), rng.normal(size=13)
    a, b = rng.integers(3, size=9), rng.integers(3, size=13)
    result = sw.distance(x, y, x_weights=a, y_weights=b, p=p)
    assert_allclose(result.cost, compute_lp_cost(x, y, a, b, p), rtol=1e-9)
    assert result.standard_error == 0
    assert result.interval == (result.distance, result.distance)


def test_translation_cost_is_exact_with_complete_orthogonal_frames(rng):
    x, shift = rng.normal(size=(40, 16)), rng.normal(size=16)
    assert_allclose(sw.distance(x, x + shift).cost, shift @ shift / 16, rtol=1e-12)


@pytest.mark.parametrize("d", [1, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distance_between_identical_measures_is_exactly_zero(rng, d, dtype):
    x, a = rng.normal(3, size=(200, d)).astype(dtype), rng.random(200)
    assert sw.distance(x, x.copy()).distance == 0
    assert sw.distance(x, x, x_weights=a, y_weights=a, p=7.5).distance == 0


def test_integer_weights_equal_repeated_points_for_large_p(rng):
    x, counts = rng.normal(size=(30, 2)), rng.integers(5, size=30)
    assert sw.distance(x, x.repeat(counts, 0), x_weights=counts, p=50).distance < 1e-14


def test_distance_float32_is_accurate_with_large_offset(rng):
    x = rng.normal(size=(500, 4)) + 1e6
    result = sw.distance(x, x + 1e-3, precision="float32")
    assert result.distance.dtype == torch.float32
    assert_allclose(result.distance, 1e-3, rtol=1e-5)


def test_distance_of_float32_input_matches_pot_with_large_offset(rng):
    x, y = (rng.normal(size=(2, 300, 3)) + 1e6).astype(np.float32)
    expected = compute_pot_distance(x - 1e6, y - 1e6, sw.draw_directions(3))
    assert_allclose(sw.distance(x, y).distance, expected, rtol=1e-6)


def test_distance_1d_resolves_small_shift_of_fine_grid():
    grid = np.linspace(0, 1000, 10**6)
    result = sw.distance(grid, grid + 1e-3, p=1, precision="float32")
    assert_allclose(result.distance, 1e-3, rtol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("p", [1, 2, 300])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float64, 1e-250), (np.float64, 1e290), (np.float32, 1e-28), (np.float32, 1e28)],
)
def test_distance_and_interval_scale_linearly_with_data(rng, dtype, scale, p, weighted):
    x, y = rng.normal(size=(2, 20, 3)).astype(dtype)
    options = {"p": p, "x_weights": rng.random(20) if weighted else None}
    unscaled, scaled = sw.distance(x, y, **options), sw.distance(x * scale, y * scale, **options)
    assert_allclose(scaled.distance.item() / scale, unscaled.distance, rtol=1e-5)
    assert_allclose(np.array(scaled.interval) / scale, unscaled.interval, rtol=1e-4)


def test_distance_with_very_large_p_equals_max_displacement():
    assert_allclose(sw.distance([0, 1, 2], [0, 1.001, 2.003], p=1e9).distance, 0.003, rtol=1e-6)


def test_distant_point_with_small_weight_contributes_to_cost():
    x = np.array([[0, 0], [1e6, 0]], np.float32)
    result = sw.distance(x, x[:1], x_weights=[1, 1e-11], directions=[[1, 0]])
    assert_allclose(result.cost, 10, rtol=1e-4)


def test_zero_weight_point_does_not_change_distance(rng):
    x, y = rng.normal(size=(2, 20, 3)).astype(np.float32)
    padded = np.vstack([x, np.full((1, 3), 1e20, np.float32)])
    for standardize in (False, True):
        result = sw.distance(padded, y, x_weights=[1] * 20 + [0], standardize=standardize)
        assert_allclose(result.distance, sw.distance(x, y, standardize=standardize).distance, 1e-6)


def test_standardize_uses_pooled_mean_and_standard_deviation(rng):
    column_scales = np.array([1, 1e4, 0])
    x, y = (
        rng.normal(size=(30, 3)) * column_scales + 0.1,
        rng.normal(1, size=(50, 3)) * column_scales + 0.1,
    )
    pooled_points = np.vstack([x, y])
    scale = np.where(column_scales, pooled_points.std(0), 1)
    result = sw.distance(x, y, standardize=True)
    assert_allclose(
        result.distance, compute_pot_distance(x / scale, y / scale, sw.draw_directions(3))
    )
    assert_allclose(result.standardization.mean, pooled_points.mean(0))
    assert_allclose(result.standardization.scale, scale)


def test_explicit_directions_are_normalized_and_give_no_interval():
    result = sw.distance([[0, 0]], [[3, 4]], directions=[[1e200, 0], [0, 1e-200]])
    assert result.cost == pytest.approx(12.5)
    assert (result.standard_error, result.interval, result.n_projections) == (None, None, 2)


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        ([[0, 1]], [[1, 1]], torch.float64),
        (torch.tensor([[0, 1]]), torch.ones(1, 2), torch.float64),
        (torch.tensor([[0, 1]], dtype=torch.bfloat16), np.ones((1, 2), np.float16), torch.float32),
        (np.array([[1, 0]], ">f4")[:, ::-1], np.broadcast_to(np.float32(1), (1, 2)), torch.float32),
        (torch.tensor([[0.0, 9, 1]])[:, ::2], np.ones((1, 2), bool), torch.float64),
    ],
)
def test_result_dtype_follows_input_for_any_memory_layout(x, y, dtype):
    result = sw.distance(x, y)
    assert result.cost.dtype == dtype
    assert result.cost.item() == pytest.approx(0.5)


def test_progress_increases_to_one_and_callback_can_cancel(rng):
    x, y = rng.normal(size=(2, 3000, 3))
    fractions = []
    sw.distance(x, y, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1

    def cancel_computation(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sw.distance(x, y, progress=cancel_computation)
