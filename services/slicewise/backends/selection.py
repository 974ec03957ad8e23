"""Which CUDA kernels are enabled: those that pass their self-tests, unless a context overrides."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from slicewise.backends.cuda import self_test
from slicewise.backends.interface import MAX_CIRCULAR_P, Problem
from slicewise.compat import is_fake_tensor

#: Kernel names, indexed by `ManifoldModel.kind` and by the kind of a `FusedProjection`.
FEATURE_KERNELS = "features_sphere", "features_poincare", "features_lorentz", "features_lat_lon"
PROJECTION_KERNELS = "project_angle", "project_geodesic", "project_horospherical"

_selected_kernels: ContextVar[frozenset[str] | None] = ContextVar("selected_kernels", default=None)


@contextmanager
def select_kernels(names: frozenset[str] | None) -> Iterator[None]:
    """Use only the named CUDA kernels, without self-tests. None restores the default."""
    token = _selected_kernels.set(names)
    try:
        yield
    finally:
        _selected_kernels.reset(token)


def portable_kernels() -> AbstractContextManager[None]:
    """Use the plain PyTorch reference backend instead of the tuned CPU and CUDA kernels.

    This is the backend that any other device gets. It is slower, and its results agree with those
    of the tuned kernels up to rounding. Routines that have no PyTorch implementation, such as the
    exact and the unbalanced solvers, still run as compiled code on the CPU.

    Returns:
        A context manager. It applies to the current thread or asynchronous task.

    Examples:
        >>> with sw.portable_kernels():
        ...     result = sw.distance([0.0, 1.0], [2.0, 3.0])
        >>> round(float(result.distance), 6)
        2.0
    """
    return select_kernels(frozenset())


def has_default_selection() -> bool:
    return _selected_kernels.get() is None


def may_have_kernels(tensor: Tensor) -> bool:
    """Return whether `has_kernel` can be true for `tensor`, without running a self-test."""
    if (selected_kernels := _selected_kernels.get()) is not None:
        return bool(selected_kernels)
    return (tensor.is_cuda or is_fake_tensor(tensor)) and _has_triton()


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


def has_kernel(name: str, tensor: Tensor) -> bool:
    """Return whether the CUDA kernel `name` may process `tensor`. The first call tests it.

    Each name is a module of `cuda/self_tests`.
    """
    if (selected_kernels := _selected_kernels.get()) is not None:
        return name in selected_kernels
    if is_fake_tensor(tensor):  # only shapes are computed
        return True
    return tensor.is_cuda and self_test.get_failure(name, tensor.device) is None


def has_merge_kernels(problem: Problem) -> bool:
    """Return whether the general CUDA kernels, for any sizes and weights, may solve `problem`."""
    points = problem.x.points
    if not problem.circular:
        return has_kernel("merge", points)
    return problem.p <= MAX_CIRCULAR_P and has_kernel("circle", points)


def verify_cuda_kernels(device: torch.device) -> dict[str, str | None]:
    """Run every self-test on `device`. Map each kernel's name to its failure, or to None."""
    return {name: self_test.get_failure(name, device) for name in self_test.KERNEL_NAMES}
