"""Distances and their gradients on a GPU, against the CPU."""

import numpy as np
import pytest
import torch

import slicewise as sw
from slicewise.backends import devices
from slicewise.backends.selection import select_kernels
from tests.support.cuda_comparison import (
    assert_matches_cpu,
    build_pair_computation,
    count_launches,
    count_synchronizations,
)
from tests.support.geometries import GEOMETRIES

pytest.importorskip("triton")

from slicewise.backends.cuda import transport
from slicewise.backends.cuda.merge import MergeSolver
from slicewise.backends.cuda.slices import build_uniform_slices
from slicewise.backends.cuda.uniform_pair import UniformPairSolver
from slicewise.backends.layout import get_layout


@pytest.mark.parametrize(("p", "scale"), [(1, 1), (2, 1e-140), (2, 1e140), (40, 1e-3)])
def test_cuda_handles_ties_zero_weights_and_extreme_scales(device, rng, p, scale):
    x, y = (scale * rng.integers(0, 4, (n, 1)) + scale * rng.random(1) for n in (12, 6))
    weights = np.array([0, 1, 1, 0, 0, 2, 1, 1, 0, 3, 3, 0.0])

    def compute_results(*inputs):
        distance, _, _, weight_gradient = build_pair_computation(p=p)(*inputs)
        return [distance, weight_gradient]  # among equal points, each gradient is one of many

    assert_matches_cpu(device, compute_results, x, y, weights)


def test_cuda_float32_is_accurate_with_large_offset(device, rng):
    x, y = (rng.normal(size=(n, 5)).astype(np.float32) + 1000 for n in (300, 270))
    assert_matches_cpu(device, build_pair_computation(), x, y, rtol=1e-3)
    assert_matches_cpu(
        device, lambda x, y: sw.distance(x, y, n_projections=12).interval, x[:9], y[:9], rtol=1e-4
    )


@pytest.mark.parametrize("space", ["euclidean", "sphere", "circle"])
def test_cuda_equal_measures_have_distance_0(device, rng, space):
    x = torch.tensor(GEOMETRIES[space].sample_points(rng, 7), device=device)
    weights = torch.tensor(rng.random(7), device=device)
    options = {"x_weights": weights, "y_weights": weights, "space": space, "n_projections": 2}
    assert sw.distance(x, x, **options).distance.item() == 0


@pytest.mark.parametrize(
    ("space", "is_self_comparison"), [("euclidean", True), ("euclidean", False), ("circle", True)]
)
def test_cuda_ragged_matrix_in_blocks_matches_cpu(
    device, rng, monkeypatch, space, is_self_comparison
):
    monkeypatch.setattr(devices, "get_block_entries", lambda _: 600)
    width, grad_output = 2 if space == "euclidean" else 1, rng.random((3, 3))

    size = 277 if width == 2 and is_self_comparison else 12  # 270 points are two chunks

    def compute_results(points, weights):
        clouds, cloud_weights = (tensor.split([size - 7, 1, 6]) for tensor in (points, weights))
        others = None if is_self_comparison else [cloud[:4] * 2 for cloud in clouds]
        options = {
            "x_weights": cloud_weights if width == 2 else None,
            "space": space,
            "n_projections": 3,
        }
        distances = sw.distance_matrix(clouds, others, **options).distances
        total = (distances * distances.new_tensor(grad_output)).sum()
        return [distances, *torch.autograd.grad(total, [points, weights][:width])]

    assert_matches_cpu(device, compute_results, rng.random((size, width)), rng.random(size))


@pytest.mark.parametrize("y_size", [20, 15])
def test_cuda_results_do_not_depend_on_the_tf32_setting(device, rng, request, y_size):
    x = rng.normal(size=(20, 64)).astype(np.float32)
    y = (x + 1e-4 * rng.normal(size=x.shape)).astype(np.float32)[:y_size]
    clouds = [torch.tensor(cloud, device=device, requires_grad=True) for cloud in (x, y)]
    expected = build_pair_computation()(*clouds)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    actual = build_pair_computation()(*clouds)
    assert all(map(torch.equal, actual, expected))
    with select_kernels(None):
        exact = sw.distance(x, y, n_projections=2, precision="float64").distance
    assert actual[0].item() == pytest.approx(exact.item(), rel=2e-3)  # TF32 would be off by half


def create_normal_clouds(rng, *sizes, dimension=3):
    return [rng.normal(size=(size, dimension)).astype(np.float32) for size in sizes]


@pytest.mark.parametrize(("p", "dimension"), [(1, 3), (2, 40), (3.5, 2), (60, 2)])
def test_cuda_uniform_pair_matches_cpu(device, rng, p, dimension):
    x, y = (cloud + 1000 for cloud in create_normal_clouds(rng, 70, 70, dimension=dimension))
    assert_matches_cpu(device, build_pair_computation(p=p), x, y, rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cuda_uniform_pair_interval_matches_cpu(device, rng, dtype):
    def compute_results(x, y):
        result = sw.distance(x.detach(), y.detach(), n_projections=26)
        return [result.distance, result.standard_error, result.interval]

    x, y = (cloud.astype(dtype) for cloud in create_normal_clouds(rng, 8, 8, dimension=30))
    assert_matches_cpu(device, compute_results, x + 50, 2 * y + 51, rtol=1e-4)


def test_cuda_permuted_copy_has_distance_and_gradient_0(device, rng):
    (x,) = create_normal_clouds(rng, 30)
    # The interpreter multiplies through BLAS, whose rounding depends on a point's index.
    y = rng.permutation(x) if device.type == "cuda" else x
    clouds = (torch.tensor(cloud, device=device, requires_grad=True) for cloud in (x, y))
    assert not any(result.any() for result in build_pair_computation()(*clouds))


@pytest.mark.parametrize(("y_size", "p"), [(20, 2), (20, 1), (13, 30)])
def test_cuda_retries_in_smaller_blocks_when_memory_runs_out(device, rng, monkeypatch, y_size, p):
    solver_class = UniformPairSolver if y_size == 20 else MergeSolver
    clouds, block_sizes = create_normal_clouds(rng, 20, y_size), []
    compute_results, solve_block = (
        build_pair_computation(n_projections=5, p=p),
        solver_class.solve_block,
    )
    assert_matches_cpu(device, compute_results, *clouds, rtol=1e-4)  # runs the self-tests

    def solve_small_block(solver, directions):
        solver.entries_per_direction = 1 << 14
        block_sizes.append(len(directions))
        if len(directions) > 2:
            raise torch.OutOfMemoryError
        return solve_block(solver, directions)

    monkeypatch.setattr(solver_class, "solve_block", solve_small_block)
    assert_matches_cpu(device, compute_results, *clouds, rtol=1e-4)
    assert (block_sizes[0], block_sizes[-3:]) == (5, [2, 2, 1])


@pytest.mark.parametrize("is_self_comparison", [True, False])
def test_cuda_gram_matrix_is_accurate_for_close_and_distant_measures(
    device, rng, is_self_comparison
):
    clouds = np.stack(create_normal_clouds(rng, *[12] * 5))
    clouds[1] = clouds[0] + 1e-3 * clouds[1]
    clouds[2], clouds[3], clouds[4] = clouds[0], clouds[0] + 1e4, clouds[1] + 1e4
    tensor = torch.tensor(clouds, device=device)
    actual = sw.distance_matrix(
        tensor, None if is_self_comparison else tensor, n_projections=3
    ).distances
    with select_kernels(None):
        expected = sw.distance_matrix(clouds, n_projections=3, precision="float64").distances
    atol = 0 if device.type == "cuda" else 1e-7  # the interpreter's rounding depends on the index
    np.testing.assert_allclose(actual.numpy(force=True), expected, rtol=2e-4, atol=atol)


@pytest.mark.parametrize(("p", "is_self_comparison"), [(2, True), (1, False)])
def test_cuda_many_ragged_pairs_match_cpu(device, rng, p, is_self_comparison):
    sizes = [3, 7, 1, 5, 6, 2, 4, 4, 6]

    def compute_results(points, weights):
        clouds, cloud_weights = (tensor.detach().split(sizes) for tensor in (points, weights))
        others = None if is_self_comparison else [2 * cloud for cloud in clouds[:4]]
        options = {"x_weights": cloud_weights, "p": p, "n_projections": 2}
        with_intervals = sw.distance_matrix(clouds, others, intervals=True, **options)
        return [sw.distance_matrix(clouds, others, **options).distances, with_intervals.intervals]

    (points,) = create_normal_clouds(rng, sum(sizes))
    assert_matches_cpu(device, compute_results, points, rng.random(sum(sizes)) ** 9, rtol=1e-5)


@pytest.mark.parametrize("variant", ["uniform", "weighted", "float64", "line", "matrix"])
def test_cuda_distance_synchronizes_at_most_once(device, rng, variant):
    clouds = create_normal_clouds(rng, 8, 8, dimension=1 if variant == "line" else 3)
    x, y = (torch.tensor(cloud, device=device, requires_grad=True) for cloud in clouds)
    weights = torch.tensor(rng.random(8), device=device) if variant == "weighted" else None
    options = {"n_projections": 2, "precision": "float64" if variant == "float64" else None}
    for seed in (101, 102):  # the first call runs the self-tests
        with count_synchronizations(device) as get_count:
            if variant == "matrix":
                result = sw.distance_matrix([x, y, y[:3]], seed=seed, **options).distances.sum()
            else:
                result = sw.distance(x, y, x_weights=weights, seed=seed, **options).cost
            torch.autograd.grad(result, x)
    assert get_count() == 1


@pytest.mark.parametrize("through_loss", [False, True])
def test_cuda_cost_with_gradient_takes_at_most_20_launches(device, rng, through_loss):
    x, y = (torch.tensor(cloud, device=device) for cloud in create_normal_clouds(rng, 256, 256))
    x.requires_grad_()
    loss = sw.SlicedWassersteinLoss(n_projections=2)
    for _ in range(2):
        with count_launches(device) as get_count:
            cost = loss(x, y) if through_loss else sw.distance(x, y, n_projections=2).cost
            torch.autograd.grad(cost, x)
    assert 5 < get_count() <= 20


@pytest.mark.parametrize("y_size", [6, 4])
@pytest.mark.parametrize(
    ("value", "weights", "message"),
    [
        (np.nan, None, r"y\[2\]\[1\] is nan"),
        (-np.inf, None, r"y\[2\]\[1\] is -inf"),
        (1e35, None, "beyond the limit"),
        (0, [1, -1, 1, 1, 1, 1], r"x_weights\[1\] is -1"),
        (0, [0] * 6, "x_weights are all zero"),
        (0, [1, np.nan, 1, 1, 1, 1], r"x_weights\[1\] is nan"),
    ],
)
def test_cuda_distance_names_the_invalid_value(device, rng, y_size, value, weights, message):
    x, y = create_normal_clouds(rng, 6, y_size)
    y[2, 1] = value
    x, y = (torch.tensor(cloud, device=device) for cloud in (x, y))
    weights = weights and torch.tensor(weights, dtype=torch.float32, device=device)
    with pytest.raises(sw.InputError, match=message):
        sw.distance(x, y, x_weights=weights, n_projections=2)


def test_cuda_matrix_names_the_invalid_cloud(device, rng):
    clouds = torch.tensor(np.stack(create_normal_clouds(rng, 4, 4, 4)), device=device)
    weights = torch.ones(3, 4, device=device)
    weights[2] = 0
    with pytest.raises(sw.InputError, match=r"x_weights\[2\] are all zero"):
        sw.distance_matrix(clouds, x_weights=weights, n_projections=2)
    clouds[1, 3, 0] = np.nan
    with pytest.raises(sw.InputError, match=r"xs\[1\]\[3\]\[0\] is nan"):
        sw.distance_matrix(clouds, n_projections=2)


@pytest.mark.parametrize(("y_size", "p"), [(50, 1), (50, 2), (50, 3), (37, 1), (37, 2)])
def test_cuda_circle_matches_cpu(device, rng, y_size, p):
    def compute_results(x, y):
        return [sw.distance(x.detach(), y.detach(), space="circle", p=p).distance]

    for shift in rng.random(3):
        assert_matches_cpu(
            device, compute_results, rng.beta(2, 5, 50), rng.beta(1, 3, y_size) + shift
        )


def test_cuda_circle_finds_its_shift_in_few_evaluations(device, rng):
    sides = []
    for size in (120, 90):
        values = np.sort((rng.beta(2, 3, (4, size)) + rng.random((4, 1))) % 1)
        values = torch.tensor(values, device=device)
        sides.append(build_uniform_slices(get_layout(np.array([0, size]), values), values, None))
    assert transport.find_shifts(*sides, 2.0)[1].max().item() <= 16


@pytest.mark.parametrize(("dtype", "fill_value"), [(np.float32, 1e12), (np.float64, 1e20)])
def test_cuda_shared_fill_value_does_not_erase_the_distance(device, rng, dtype, fill_value):
    x, y = (cloud.astype(dtype) for cloud in create_normal_clouds(rng, 8, 8))
    with select_kernels(None):
        expected = 0.5**0.5 * sw.distance(x[4:], y[4:], n_projections=2).distance.item()
    x[:4] = y[:4] = fill_value
    x, y = (torch.tensor(cloud, device=device) for cloud in (x, y))
    distances = [
        sw.distance(x, y, n_projections=2).distance,
        sw.distance(x, y, x_weights=np.ones(8), n_projections=2).distance,
        sw.distance_matrix([x, y, x], n_projections=2).distances[0, 1],
    ]
    assert [distance.item() for distance in distances] == pytest.approx([expected] * 3, rel=1e-5)


def test_layout_cached_in_inference_mode_can_be_saved_for_backward():
    starts, totals = np.array([0, 2, 1234]), torch.ones(2, requires_grad=True)
    with torch.inference_mode():
        get_layout(starts, totals)
    totals[get_layout(starts, totals).segment_indices].sum().backward()
    assert totals.grad.tolist() == [2, 1232]
