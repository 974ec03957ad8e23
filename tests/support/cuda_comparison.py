"""Comparing a computation on a GPU, or on the fake CUDA device, with its result on the CPU."""

import contextlib
import warnings

import numpy as np
import torch
from numpy.testing import assert_allclose
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import _get_current_dispatch_mode

import slicewise as sw
from slicewise.backends.selection import select_kernels


def assert_matches_cpu(device, compute_results, *arrays, rtol=1e-9):
    """`compute_results` takes tensors that require gradients, and returns a list of results."""

    def compute_on_device(target):
        results = compute_results(
            *(torch.tensor(a, device=target, requires_grad=True) for a in arrays)
        )
        return [
            result.numpy(force=True) if torch.is_tensor(result) else result for result in results
        ]

    actual_results = compute_on_device(device)
    with select_kernels(None):
        expected_results = compute_on_device("cpu")
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert_allclose(actual, expected, rtol, rtol * np.abs(expected).max())


@contextlib.contextmanager
def _count_on_fake_device(counter_name):
    mode = _get_current_dispatch_mode()
    start = getattr(mode, counter_name)
    yield lambda: end - start
    end = getattr(mode, counter_name)


@contextlib.contextmanager
def count_synchronizations(device):
    """Yield a function that returns the count, to be called after the block."""
    if device.type != "cuda":
        with _count_on_fake_device("synchronization_count") as get_count:
            yield get_count
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lambda: sum("called a synchronizing" in str(item.message) for item in caught)
        finally:
            torch.cuda.set_sync_debug_mode("default")


@contextlib.contextmanager
def count_launches(device):
    """As `count_synchronizations`, for kernels and copies."""
    if device.type != "cuda":
        with _count_on_fake_device("launch_count") as get_count:
            yield get_count
        return
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        yield lambda: sum(event.device_type.name == "CUDA" for event in trace.events())
        torch.cuda.synchronize()


def build_pair_computation(**options):
    """Return a function that computes the distance, and the cost's gradients in all its inputs."""

    def compute_results(x, y, weights=None):
        result = sw.distance(x, y, x_weights=weights, **{"n_projections": 2} | options)
        assert result.cost.device == x.device
        variables = [x, y] if weights is None else [x, y, weights]
        return [result.distance, *torch.autograd.grad(result.cost, variables)]

    return compute_results
