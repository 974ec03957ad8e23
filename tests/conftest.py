import contextlib
import gc
import os
import warnings

import numpy as np
import pytest
import torch
from hypothesis import settings

import slicewise as sw
from slicewise.backends.selection import select_kernels
from tests.support import fake_cuda
from tests.support.processes import Deployment

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is first imported

gc.set_threshold(50_000)  # every full garbage collection traverses all of torch

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

_FAST_TEST_DIRECTORIES = {
    *("library", "barycenters", "distances", "exact", "retrieval", "sliced", "spaces"),
    *("validation", "service"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the slowest modules first, so that none of them runs alone at the end."""
    for item in items:
        if (mark := item.get_closest_marker("slow_in")) and mark.args[0] in item.callspec.id:
            item.add_marker("slow")
    items.sort(key=lambda item: item.path.parent.name in _FAST_TEST_DIRECTORIES)
    items.sort(key=lambda item: item.path.parent.name != "jobs")


@pytest.fixture(scope="session", autouse=True)
def _compile_kernels():
    sw.warm_up()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def thread_count(request):
    previous_count = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(previous_count)


@pytest.fixture(params=["compiled", "portable"])
def backend(request):
    with sw.portable_kernels() if request.param == "portable" else contextlib.nullcontext():
        yield


@pytest.fixture
def device():
    """A real GPU, on which a failed self-test is an error, or else the fake CUDA device."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "the CUDA kernel")
            yield torch.device("cuda:0")
        return
    with fake_cuda.fake_cuda_mode(), select_kernels(fake_cuda.KERNELS):
        yield fake_cuda.DEVICE


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """An embedded deployment with default settings, shared by the session."""
    with Deployment(tmp_path_factory.mktemp("service")) as deployment:
        yield deployment
