import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise.backends import devices
from slicewise.backends.cpu import (
    centers,
    factor_projection,
    gram,
    manifold_projection,
    matrices,
    pairwise,
    panel_solver,
    permutations,
    quantiles,
    slices,
    threads,
    tile_solver,
)
from slicewise.backends.cpu.jit import Kernel
from slicewise.sliced import confidence_intervals
from tests.support.geometries import GEOMETRIES


def compute_distance_and_gradients(arrays, **options):
    x, y, a = tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    result = sw.distance(x, y, x_weights=a, **options)
    return [result.distance.detach(), *torch.autograd.grad(result.cost, tensors)]


@pytest.mark.parametrize("p", [1, 2, 2.5])
@pytest.mark.parametrize(("n", "m", "d"), [(3000, 3000, 5), (2100, 900, 261), (1500, 4000, 1)])
def test_compiled_kernels_match_reference_backend(rng, monkeypatch, n, m, d, p):
    monkeypatch.setattr(devices, "BLOCK_ENTRIES", 50_000)
    arrays = rng.normal(size=(n, d)), rng.standard_t(3, size=(m, d)), rng.integers(4, size=n) * 1.0
    compiled = compute_distance_and_gradients(arrays, p=p, n_projections=77)
    with sw.portable_kernels():
        reference = compute_distance_and_gradients(arrays, p=p, n_projections=77)
    for actual, expected in zip(compiled, reference, strict=True):
        assert_allclose(actual, expected, atol=1e-9 * expected.abs().max())


@pytest.mark.parametrize("p", [1, 2])
def test_merge_network_matches_scalar_merge_at_every_size(rng, p):
    clouds = [rng.normal(size=(n, 2)).astype(np.float32) for n in range(1, 300, 7)]
    weights = [rng.integers(3, size=len(cloud)) + np.eye(len(cloud))[0] for cloud in clouds]
    float32_result, float64_result = (
        sw.distance_matrix(clouds, x_weights=weights, p=p, n_projections=8, precision=precision)
        for precision in ("float32", "float64")
    )
    assert_allclose(float32_result.distances, float64_result.distances, 2e-6)


def test_results_are_bitwise_independent_of_threads_and_block_sizes(rng, monkeypatch):
    clouds = [rng.normal(size=(n, 50)).astype(np.float32) for n in rng.integers(1, 900, 30)]
    x, y = rng.normal(size=(2, 5000, 50)).astype(np.float32)

    def compute_results(thread_count):
        monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
        pair = sw.distance(x, y, p=1.5)
        return sw.distance_matrix(clouds).distances.tolist(), pair.cost.item(), pair.interval

    expected = compute_results(1)
    assert compute_results(5) == expected
    monkeypatch.setattr(threads, "_HAS_OPENMP", False)
    monkeypatch.setattr(tile_solver, "BATCH_BYTES", 1)
    monkeypatch.setattr(tile_solver, "_TASK_SECONDS", 1e-5)
    monkeypatch.setattr(panel_solver, "_CACHE_BYTES", 1)
    assert compute_results(3) == expected


def test_concurrent_calls_return_correct_results(rng):
    x = rng.normal(size=(3000, 4))
    with ThreadPoolExecutor(6) as pool:
        result = list(pool.map(lambda shift: sw.distance(x, x + shift).distance, range(12)))
    assert_allclose(result, range(12))


def test_distance_works_in_forked_child(rng):
    x = rng.normal(size=(5000, 4))
    sw.distance(x, x + 1)
    context = multiprocessing.get_context("fork")
    shared_result = context.Value("d")

    def compute_in_child():
        shared_result.value = sw.distance(x, x + 2).distance.item()

    child = context.Process(target=compute_in_child, daemon=True)
    child.start()
    child.join(60)
    assert shared_result.value == pytest.approx(2)


def test_no_call_compiles_after_warm_up(rng):
    precision_kernels = [
        pairwise.compare_slices,
        slices.project_measures,
        slices.expand_shared_support,
        slices.sort_panels,
        slices.copy_coordinates,
        centers.compute_centers,
        factor_projection._process_points,
        quantiles._fill_block_means,
        manifold_projection.project_manifold,
        permutations._partition_sorted_values,
        gram._compute_mean_features,
        gram._center_features,
    ]
    (interval_kernel,) = (k for k in vars(confidence_intervals).values() if isinstance(k, Kernel))
    float64_kernels = [
        interval_kernel,
        matrices._run_jacobi_sweeps,
        permutations.sample_splits,
        gram._add_accurate_costs,
    ]
    for d, dtype, precision in np.ndindex(2, 2, 2):
        x = rng.normal(size=(6, d + 1)).astype(("f4", "f8")[dtype])
        options = {"precision": ("float32", "float64")[precision], "p": 3}
        compute_distance_and_gradients((x, x + 1, np.ones(6)), **options)
        sw.distance(np.asfortranarray(x), x[::2], directions=np.ones((d + 1, 3)).T, **options)
        sw.distance_matrix([x, x[:2]], standardize=True, tolerance=0.1, **options)
        sw.distance_matrix([x] * 40, precision=options["precision"])
        sw.distance_matrix([x], sw.SharedSupport(x, np.eye(6)), **options)
        for geometry in GEOMETRIES.values():
            points = geometry.sample_points(rng, 4).astype(x.dtype)
            space_options = {
                "space": geometry.space,
                "n_projections": 3,
                "precision": options["precision"],
            }
            compute_distance_and_gradients((points, points[:2], np.ones(4)), **space_options)
            sw.kernel(sw.SharedSupport(points, np.eye(4)), **space_options)
            sw.two_sample_test(points, points, n_permutations=2, **space_options)
    # One signature for each precision, whichever other tests have run.
    assert [len(kernel.signatures) for kernel in precision_kernels] == [2] * 12
    assert [len(kernel.signatures) for kernel in float64_kernels] == [1] * 4


@pytest.mark.parametrize("size", [1000, 2**18 + 77])
def test_matched_rank_gradients_match_numpy(rng, size):
    x, y = (torch.tensor(rng.normal(mean, size=(size, 2)), requires_grad=True) for mean in (5, 6))
    sw.distance(x, y, directions=np.eye(2)).cost.backward()
    for points, others in ((x, y), (y, x)):
        values = points.detach().numpy()
        partners = np.sort(others.detach().numpy(), 0)
        matched = np.take_along_axis(partners, values.argsort(0).argsort(0), 0)
        assert_allclose(points.grad * size, values - matched, atol=1e-12)


@pytest.mark.parametrize("direction_count", [5, 20])
def test_sides_sorted_on_separate_threads_give_the_same_result(rng, monkeypatch, direction_count):
    x, y = (torch.tensor(rng.normal(size=(size, 2)), requires_grad=True) for size in (5000, 4000))
    monkeypatch.setattr(panel_solver, "_MIN_THREAD_SECONDS", 1e-9)
    results = []
    for thread_count in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        result = sw.distance(x, y, n_projections=direction_count)
        results.append([result.cost, *torch.autograd.grad(result.cost, [x, y])])
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual.detach(), expected.detach(), rtol=1e-13, atol=1e-18)
