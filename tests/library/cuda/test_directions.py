"""Directions and normal samples drawn on a GPU, against those of NumPy on the host."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch._subclasses import FakeTensorMode

import slicewise as sw
from slicewise.backends import get_backend
from slicewise.backends.selection import select_kernels
from slicewise.sliced.device_directions import get_device_directions, sample_direction_batch
from tests.support.cuda_comparison import count_synchronizations
from tests.support.geometries import GEOMETRIES


def test_normal_samples_equal_numpy(device):
    size = 5_000_000 if device.type == "cuda" else 4500
    like, seeds = torch.empty(0, device=device), (41, 57)
    generators = [np.random.default_rng(seed) for seed in seeds]
    actual = get_backend(like).sample_normals(generators, size, like)
    expected = np.stack([np.random.default_rng(seed).standard_normal(size) for seed in seeds])
    assert np.abs(expected).max() > 3.66  # a sample from beyond the ziggurat's last layer
    assert_allclose(actual.numpy(force=True), expected, 0, 1e-13)


@pytest.mark.parametrize(
    ("dimension", "count", "sampling"),
    [
        (2, 1, "orthogonal"),
        (3, 200, "orthogonal"),
        (9, 20, "orthogonal"),
        (100, 5, "orthogonal"),
        (300, 14, "orthogonal"),
        (5, 7, "random"),
        (5, 7, "qmc"),
    ],
)
def test_directions_equal_the_cpu_without_synchronization(device, dimension, count, sampling):
    space, like = sw.Euclidean(), torch.empty(0, device=device)
    get_device_directions(space, (dimension,), count, 1, sampling, like)  # runs the self-tests
    with count_synchronizations(device) as get_count:
        actual = get_device_directions(space, (dimension,), count, 2, sampling, like)
    expected = space.sample_directions((dimension,), count, 2, sampling)
    assert get_count() == 0
    assert actual[1:3] == (expected.frame_size, expected.replicate_count)
    assert_allclose(actual.vectors.numpy(force=True), expected.vectors, 0, 1e-11)


@pytest.mark.parametrize(("dimension", "count"), [(3, 8), (130, 130), (130, 270), (200, 150)])
def test_directions_without_kernels_equal_the_cpu(device, dimension, count):
    space, like = sw.Euclidean(), torch.empty(0, device=device)
    with select_kernels(frozenset()), count_synchronizations(device) as get_count:
        actual = sample_direction_batch(space, (dimension,), count, [3, 4], "orthogonal", like)
    expected = [
        space.sample_directions((dimension,), count, seed, "orthogonal").vectors for seed in (3, 4)
    ]
    assert get_count() == 0
    assert_allclose(actual.vectors.numpy(force=True), expected, 0, 1e-11)


@pytest.mark.parametrize("dimension", [8, 140])
def test_nearly_singular_frame_becomes_orthonormal(device, rng, dimension):
    frame = rng.normal(size=(dimension, dimension))
    frame[-1] = frame[0] + 1e-8 * frame[-1]
    vectors = torch.tensor(frame[None], device=device)
    actual = get_backend(vectors).orthonormalize_rows(vectors)[0].numpy(force=True)
    assert_allclose(actual @ actual.T, np.eye(dimension), 0, 1e-13)
    assert_allclose(np.triu(frame @ actual.T, 1), 0, 0, 1e-12)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_directions_of_each_space_equal_the_cpu(device, rng, name):
    space = GEOMETRIES[name].space
    shape = tuple(
        space.validate_points(torch.tensor(GEOMETRIES[name].sample_points(rng, 1)), "x").shape[1:]
    )
    arguments = shape, 7, 5, "orthogonal"
    actual = get_device_directions(space, *arguments, torch.empty(0, device=device))
    expected = space.sample_directions(*arguments)
    assert actual[1:3] == (expected.frame_size, expected.replicate_count)
    assert_allclose(actual.vectors.numpy(force=True), expected.vectors, 0, 1e-12)


@pytest.mark.parametrize(("space", "width"), [(sw.Euclidean(), 3), (sw.Sphere(), 6)])
def test_directions_of_fake_tensor_have_the_shape_of_real_ones(space, width):
    with FakeTensorMode() as mode:
        vectors = get_device_directions(space, (3,), 7, 123, "orthogonal", torch.empty(0)).vectors
    assert (vectors.shape, vectors.dtype, vectors.fake_mode) == ((7, width), torch.float64, mode)
